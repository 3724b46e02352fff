"""What generated DR and CodeQA tasks are like."""

import functools
import itertools
import random
import re
from statistics import fmean

import pytest

from memgym_envs.tracks.codeqa.repository import modules
from memgym_envs.tracks.codeqa.track import CodeQaTrack
from memgym_envs.tracks.dr.track import DrTrack
from memgym_envs.tracks.synthetic.names import Names
from memgym_envs.tracks.synthetic.solving import read_question, read_sentence, readings, solve
from memgym_envs.utils.json_files import FormatError

both_tracks = pytest.mark.parametrize("kind", [DrTrack, CodeQaTrack])
CODE = CodeQaTrack.generator_class.language


@functools.cache
def made(kind, split="test", count=20, **options):
    track = kind(split, **{"length": 10_000, "difficulty": "medium"} | options)
    return [track.generator.make(task_id)[0] for task_id in track.task_ids[:count]]


def links_of(language, question):
    relations = [r for chain in read_question(language, question.text) for r in chain.relations]
    for relation, fact in zip(relations, question.facts, strict=True):
        yield relation, read_sentence(language, relation, fact.text)


@both_tracks
def test_every_phrasing_reads_as_its_own_claim_and_no_other(kind):
    language = kind.generator_class.language
    names = Names(language, "test", random.Random(0), ["fix_not_traced()"])
    frames = [
        (frame, stance == "denies")
        for genre in language.genres
        for stance in ("states", "corrects", "denies")
        for frame in getattr(genre, stance)
    ]
    date = language.dates[-1]
    for relations in language.subjects.values():
        for relation, (frame, denied) in itertools.product(relations, frames):
            for phrase in (*relation.phrases, f"{{s}}, {relation.noun}: {{v}}"):
                subject, value = names.fresh(relation.source), names.fresh(relation.target)
                claim = phrase.format(s=subject, v=value)
                sentence = frame.format(claim=claim, date=language.date.format(date))
                found = {r.noun: read_sentence(language, r, sentence) for r in relations}
                assert {noun: each[:4] for noun, each in found.items() if each} == {
                    relation.noun: (subject, value, date, denied)
                }, sentence


@both_tracks
def test_the_splits_share_no_name_or_module_and_some_phrasings_are_test_only(kind):
    language = kind.generator_class.language
    train, test = (
        "\f".join(page for task in made(kind, split) for turn in task.turns for page in turn.pages)
        for split in ("train", "test")
    )

    assert not invented(language, train) & invented(language, test)
    assert not set(re.findall("# File: .*", train)) & set(re.findall("# File: .*", test))
    train_lines = train.split("\n")
    lists = [each.phrases for relations in language.subjects.values() for each in relations]
    for phrasings in (*lists, *(part for genre in language.genres for part in genre)):
        pattern = re.compile(re.sub(r"\\\{\w+\\\}", "[^\n]+", re.escape(phrasings[-1].strip())))
        words = max(re.split(r"\{\w+\}", phrasings[-1]), key=len)
        lines = [line for line in train_lines if words in line] if words in train else []
        assert not any(map(pattern.search, lines)), phrasings[-1]
        assert words in test


def invented(language, text):
    prose = "\n".join(page for page in text.split("\f") if not page.startswith("# File"))
    return {name[0] for name in language.names.finditer(prose) if name.lastgroup != "function"}


def share_below(value, others):
    return fmean((other < value) + (other == value) / 2 for other in others)


@pytest.mark.parametrize("split", ["train", "test"])
@both_tracks
def test_neither_place_nor_length_tells_a_fact_from_its_rivals(kind, split):
    language, places, lengths = kind.generator_class.language, [], []
    for task in made(kind, split, 40 if kind is DrTrack else 16, difficulty="hard"):
        text = task.text
        for relation, gold in (link for q in task.questions for link in links_of(language, q)):
            if rivals := [r for r in readings(language, relation, text, gold.subject) if r != gold]:
                at = [text.index(each.sentence) for each in (gold, *rivals)]
                places.append(share_below(at[0], at[1:]))
                lengths.append(share_below(len(gold.sentence), [len(r.sentence) for r in rivals]))
    assert len(places) > 250
    assert fmean(places) == pytest.approx(0.5, abs=0.07)
    assert fmean(lengths) == pytest.approx(0.5, abs=0.07)


def test_in_codeqa_what_will_be_asked_is_mentioned_no_more_than_the_rest():
    asked, others = [], []
    for task in made(CodeQaTrack, count=8, length=30_000, distractors=0, corrections=0.7):
        text, links = task.text, [link for q in task.questions for link in links_of(CODE, q)]
        for relation, gold in (link for link in links if not link[0].read):
            subjects = dict.fromkeys(each.subject for each in readings(CODE, relation, text))
            asked.append(text.count(gold.subject))
            others.append(fmean(map(text.count, subjects)))
    assert fmean(asked) == pytest.approx(fmean(others), rel=0.2)


@both_tracks
def test_tasks_have_corrections_denials_look_alikes_and_sums(kind):
    language, seen = kind.generator_class.language, set()
    for task in made(kind, count=6, difficulty="hard"):
        for question in task.questions:
            seen.add(len(read_question(language, question.text)) > 1 and "sum")
            for relation, gold in links_of(language, question):
                for each in readings(language, relation, task.text):
                    if each.subject != gold.subject:
                        twins = each.subject[:5] == gold.subject[:5]
                        seen.add((twins or each.subject[-3:] == gold.subject[-3:]) and "twin")
                    elif each != gold:
                        is_earlier = task.text.index(each.sentence) < task.text.index(gold.sentence)
                        seen.add("denied" if each.denied else ("stale", is_earlier))
    assert seen >= {"sum", "twin", "denied", ("stale", True), ("stale", False)}


@pytest.mark.parametrize("hops", range(2, 9))
@both_tracks
def test_a_question_needs_as_many_facts_as_hops(kind, hops):
    assert {len(q.facts) for task in made(kind, count=2, hops=hops) for q in task.questions} == {
        hops
    }


@pytest.mark.parametrize("span", [6, 20])
def test_the_longest_span_is_the_one_asked_for(span):
    for task in made(DrTrack, count=2, span=span, max_span=span, chains=1):
        assert max(fact.retention_span for fact in task.questions[0].facts) == span
    for task in made(CodeQaTrack, count=2, span=span, max_span=span):
        for waited, question in enumerate(task.questions, 1):
            assert max(fact.retention_span for fact in question.facts) == span + waited


def test_some_codeqa_questions_need_the_code_and_the_code_alone_answers_none():
    for task in made(CodeQaTrack):
        pages = task.turns[0].pages
        code, prose = (
            "\n".join(p for p in pages if p.startswith("#") == is_code) for is_code in (1, 0)
        )
        assert not any(solve(CODE, question.text, code) for question in task.questions)
        solved = [solve(CODE, q.text, prose) == q.answer for q in task.questions]
        assert sorted(solved) == [False, False, True, True]


def test_codeqa_reads_any_folder(tmp_path):
    for module in range(8):
        body = '"""Not shown."""\r\n    return 0\r\n'
        functions = (f"def f{module}_{n}(a, p{module}{n}={n}):\r\n    {body}" for n in range(6))
        (tmp_path / f"m{module}.py").write_bytes("".join(functions).encode("utf-8-sig"))
    (tmp_path / "binary.py").write_bytes(b"def \xff\xfe")
    (tmp_path / "test_m.py").write_text("def test_hidden(a): pass")
    [task] = made(CodeQaTrack, "train", 1, repo=tmp_path)
    assert task.tokens() == pytest.approx(10_000, rel=0.05)
    assert "# File: m" in task.text
    assert not re.search("Not shown|test_hidden|\r", task.text)


def test_a_repository_with_too_little_code_is_refused(tmp_path):
    (tmp_path / "only.py").write_text("def f(a): pass")
    with pytest.raises(FormatError, match="none for the test split"):
        made(CodeQaTrack, "test", 1, repo=tmp_path)
    with pytest.raises(ValueError, match="a larger repository"):
        made(CodeQaTrack, "train", 1, repo=tmp_path)
    with pytest.raises(FormatError, match="neither a folder nor an installed"):
        made(CodeQaTrack, "train", 1, repo=tmp_path / "missing")


def test_a_copied_module_stays_in_one_split(tmp_path):
    for folder, module in itertools.product(("lib", "vendored"), range(12)):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / f"m{module}.py").write_text(f"def f{module}(a): pass")
    train, test = ({data for _, data in modules((str(tmp_path),), s)} for s in ("train", "test"))
    assert (len(train), len(test), train & test) == (9, 3, set())


@pytest.mark.parametrize("repo", ["", [], ["toolz", ""]])
def test_an_empty_repository_name_is_refused(repo):
    with pytest.raises(ValueError, match="name a folder or an installed distribution"):
        CodeQaTrack("train", repo=repo)


def test_codeqa_meets_its_length_when_the_facts_crowd_the_last_pages():
    for task in made(CodeQaTrack, count=2, difficulty="hard", span=5, max_span=5):
        assert task.tokens() == pytest.approx(10_000, rel=0.05)
    with pytest.raises(ValueError, match=r"max_span=1 has no room .* at least 4"):
        made(CodeQaTrack, count=1, difficulty="hard", span=1, max_span=1)


def test_the_questions_on_code_seldom_share_an_answer():
    tasks = made(CodeQaTrack, count=40, difficulty="easy")
    assert sum(len({q.answer for q in task.questions}) < 4 for task in tasks) <= 3
