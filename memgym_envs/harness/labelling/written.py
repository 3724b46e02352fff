"""Rows from the model-written summaries that ship, joined to the spans that they point at."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from memgym_envs.harness.labelling.corpus import CorpusEpisode, read_corpus
from memgym_envs.harness.labelling.logged_episodes import with_summary
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.rm.rows import FAITHFUL_EDITS, WRITTEN, Row
from memgym_envs.rm.statements import statements_of
from memgym_envs.utils.digests import data_digest
from memgym_envs.utils.json_files import FormatError, check_version, read_records

FORMAT, VERSION = "memgym-summaries", 1
_OWN = "generated"
FOLDER = Path(__file__).with_name("summaries")

Pointer = Sequence[int]  # a message, and the start and the end of some of its text


def _statements_at(passages: Sequence[Pointer], texts: Sequence[str]) -> frozenset[str]:
    """Those that lie mostly in one of the passages, or hold most of it."""
    found = set()
    for message, start, end in passages:
        for each in statements_of(texts[message]):
            at = texts[message].find(each.text, max(0, start - len(each.text)))
            shared = min(end, at + len(each.text)) - max(start, at)
            if at >= 0 and 2 * shared >= min(end - start, len(each.text)):
                found.add(each.text)
    return frozenset(found)


def _rows(record: Any, episode: CorpusEpisode, rng: random.Random) -> Iterator[Row]:
    first, last, now = record["span"]
    before = episode.messages[:now]
    texts, passages = [text_of(each) for each in before], record["passages"]

    def statements(numbers: set[int]) -> frozenset[str]:
        return _statements_at([passages[number] for number in numbers], texts)

    drop = Row(before, before[:first] + before[last:], frozenset(), "", "", kind=WRITTEN)
    drop, needs = episode.row(drop._replace(reasoner="model-written")), set(record["needs"])
    for note in record["notes"]:
        lines, sources = zip(*note["lines"], strict=True)
        cited, place = set[int]().union(*sources), rng.random()
        edits: list[Any] = [{"kind": "faithful", "lines": {}}, *note["edits"]]
        for edit in edits:
            changed = {int(number): text for number, text in edit["lines"].items()}
            text = note["joint"].join(changed.get(n, line) for n, line in enumerate(lines))
            is_faithful = edit["kind"] in FAITHFUL_EDITS
            about = cited if is_faithful else set[int]().union(*(sources[n] for n in changed))
            if edit["kind"] == "omit":
                others = (each for n, each in enumerate(sources) if n not in changed)
                about = about.difference(edit["rests_on"], *others) or about
            yield drop._replace(
                after=with_summary(drop, text, place),
                needed=statements(about & needs or about),
                verdict=not is_faithful,
                method=edit["kind"],
            )


def written_rows(corpus: Path | None) -> Iterator[list[Row]]:
    """For each span, its faithful summaries, each followed by its edits. With no corpus, only the
    spans of our own tracks."""
    files, rng = read_corpus(corpus) if corpus else {}, random.Random(0)
    for file in sorted(FOLDER.glob("*.jsonl")):
        for place, record in read_records(file):
            check_version(record, FORMAT, VERSION, place)
            episode: CorpusEpisode | None
            if "messages" in record:  # of one of our own tracks
                episode = CorpusEpisode(_OWN, record["task"], record["messages"])
            elif not corpus:
                continue
            else:
                episode = next(iter(files.get(record["file"], [])[record["episode"] :]), None)
            texts = map(text_of, episode.messages[slice(*record["span"][:2])] if episode else ())
            if not episode or data_digest(list(texts)) != record["digest"]:
                raise FormatError(
                    f"{corpus} lacks the text of {record['task']} that {place} summarises. "
                    "docs/reference/memrm-training.md has the corpus's sources and commits."
                )
            yield [row._replace(split=record["split"]) for row in _rows(record, episode, rng)]
