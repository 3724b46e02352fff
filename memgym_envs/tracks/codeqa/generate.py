"""Drafting a CodeQA task: pages of code among the documents of a debugging effort."""

import itertools
import math
import os
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.tracks.codeqa.repository import HEADING, IN_CODE, code_pages, modules
from memgym_envs.tracks.synthetic.announcement import announcement
from memgym_envs.tracks.synthetic.generator import Generator
from memgym_envs.tracks.synthetic.instances import HopQuestion, PageRun, QaTask, with_facts
from memgym_envs.tracks.synthetic.language import QaLanguage
from memgym_envs.tracks.synthetic.settings import QaSettings
from memgym_envs.tracks.synthetic.solving import shortcuts
from memgym_envs.tracks.synthetic.writing import Link, StatedLink, Writer

_LANGUAGE = QaLanguage(Path(__file__).with_name("language.toml"), IN_CODE)
_CODE_SHARE = 0.4  # of the pages, if the repository has that much and the facts leave room
_CLAIMS_ON_A_PAGE = 7  # of those planted, which fall unevenly
_MOST_CLAIMS_ON_A_PAGE = 40  # more would make pages that the default budget cuts
_VALUES_IN_NAMED_FILES = 16  # so that the signatures alone are no good guess
_PLAIN_VALUE = re.compile(r"(?!(?:None|True|False|self|cls|args|kwargs|kwds|_)$)-?\w[\w.-]*")
_PROMPT_TOKENS = estimate_tokens("\n[Page 10 of 100. Next: open]")


def _as_names(repo: object) -> object:
    given = repo if isinstance(repo, list | tuple) else [repo]
    if not given or "" in given:  # an unset variable would otherwise read the working folder
        raise ValueError("name a folder or an installed distribution")
    return tuple(os.fspath(each) if isinstance(each, os.PathLike) else each for each in given)


class CodeSettings(QaSettings, frozen=True):
    questions: int = Field(default=4, ge=1, le=16)
    repo: Annotated[tuple[str, ...], BeforeValidator(_as_names)] = ("networkx", "toolz")

    @property
    def claims(self) -> float:
        """How many are planted, on average: the facts, their older versions and near misses."""
        return self.questions * self.hops * self.claims_for_a_fact

    def check(self) -> None:
        super().check()
        if self.hops == 1 and not self.candidates:
            raise ValueError("hops=1 needs candidates, such as candidates=12.")


class _Signature(NamedTuple):
    link: Link
    line: str
    page: int
    file: str


class _Asked(NamedTuple):
    question: HopQuestion
    claims: list[StatedLink]
    signatures: list[_Signature]  # one or none


def _signatures(code: Mapping[int, str]) -> Iterator[_Signature]:
    """What can be asked: a plain value, in the one definition of its function's name."""
    defined = Counter(name for page in code.values() for name in re.findall(r"def (\w+)", page))
    for number, page in code.items():
        for line in re.findall(r"(?m)^\s*((?:async )?def [^_\W]\w*\(.*)", page):
            for relation in IN_CODE:
                function, value = (relation.read and relation.read(line)) or ("", "")
                if defined[function.removesuffix("()")] == 1 and _PLAIN_VALUE.fullmatch(value):
                    file = page.partition(line)[0].rpartition(HEADING)[2].partition("\n")[0]
                    yield _Signature(Link(function, relation, value), line, number, file)


def _hard_to_guess(signatures: list[_Signature], code: Mapping[int, str]) -> list[_Signature]:
    """Without the values for which the verifier is sure to reject the whole draft."""
    text = "\n".join(code.values())
    obvious = {each: shortcuts(_LANGUAGE, each, text) for each in IN_CODE}
    return [each for each in signatures if each.link.value not in obvious[each.link.relation]]


def _in_some_files(signatures: list[_Signature], rng: random.Random) -> list[_Signature]:
    """Those of drawn files, until they have enough different values."""
    files = list(dict.fromkeys(each.file for each in signatures))
    chosen: list[_Signature] = []
    for file in rng.sample(files, len(files)):
        if len({each.link.value for each in chosen}) < _VALUES_IN_NAMED_FILES:
            chosen += [each for each in signatures if each.file == file]
    return chosen


def _draw(signatures: list[_Signature], rng: random.Random) -> _Signature:
    """Every value is as likely as any other, so that a common one is no good guess."""
    value = rng.choice(list(dict.fromkeys(each.link.value for each in signatures)))
    return rng.choice([each for each in signatures if each.link.value == value])


class CodeQaGenerator(Generator):
    name = "codeqa"
    language = _LANGUAGE
    presets = {
        "starter": CodeSettings(
            length=700,
            hops=1,
            chains=1,
            distractors=0,
            corrections=0,
            span=4,
            questions=2,
            candidates=12,
            plain=True,
        ),
        "easy": CodeSettings(length=10_000, hops=2, chains=1, distractors=0.3, corrections=0.2),
        "medium": CodeSettings(length=20_000, hops=3, chains=1, distractors=0.4, corrections=0.3),
        "standard": CodeSettings(
            length=20_000,
            hops=2,
            chains=1,
            distractors=0.2,
            corrections=0.5,
            questions=8,
            candidates=70,
        ),
        "hard": CodeSettings(length=50_000, hops=6, chains=2, distractors=0.8, corrections=0.8),
    }
    settings: CodeSettings

    def _code(self, count: int, split: str, rng: random.Random) -> dict[int, str]:
        """By page number. The newest page that a held fact may take is left for a document."""
        settings = self.settings
        claims = settings.questions * settings.hops * (2.5 + settings.near_misses)
        share = min(_CODE_SHARE, max(_CODE_SHARE / 3, 1 - claims / _CLAIMS_ON_A_PAGE / count))
        free = [number for number in range(count) if number != count - settings.span]
        size = settings.page_tokens - _PROMPT_TOKENS
        pages = code_pages(modules(settings.repo, split), size, rng, outline=settings.plain)
        taken = list(itertools.islice(pages, int(count * share)))
        return dict(zip(sorted(rng.sample(free, len(taken))), taken, strict=True))

    def _plant(
        self,
        writer: Writer,
        signatures: list[_Signature],
        anywhere: Sequence[int],
        early: Sequence[int],
        rng: random.Random,
    ) -> tuple[str, list[_Asked]]:
        """The announcement, if any, and the questions. Every other one ends at a signature."""
        settings, hops, told, count = self.settings, self.settings.hops, "", 0
        to_functions = [each for each in writer.relations if each.target == "function"]
        if settings.candidates:
            last = rng.choice([each for each in writer.relations if each not in to_functions])
            in_records = writer.route(hops, last)
            to_code = writer.route(hops - 1, rng.choice(to_functions))
            count = writer.reserve([in_records, to_code], len(anywhere))
            ends = [r for r in IN_CODE if any(each.link.relation is r for each in signatures)]
            told = "\n" + announcement(
                f"The questions come after the last page, {settings.questions} in all.",
                [in_records, *([*to_code, relation] for relation in ends)],
                sorted({each.file for each in signatures}),
            )
        asked: list[_Asked] = []
        first = rng.randrange(2)
        for number in range(first, first + max(count, settings.questions)):
            joined = [_draw(signatures, rng)] if number % 2 and signatures else []
            is_asked = len(asked) < settings.questions
            if joined and is_asked:
                # Otherwise repeating an earlier answer pays. Only a repeat is drawn again.
                answers = {each.question.answer for each in asked}
                unasked = [each for each in signatures if each.link.value not in answers]
                if unasked and joined[0] not in unasked:
                    joined = [_draw(unasked, rng)]
            function = joined[0].link.subject if joined else ""
            if settings.candidates:
                chains = [writer.along(to_code if joined else in_records, function)]
            elif joined:
                chains = [writer.chain(hops - 1, rng.choice(to_functions), function)]
            else:
                chains = writer.chains(writer.relations)
            links = [link for chain in chains for link in chain]
            # Lone facts would crowd the early pages of a short task.
            claims = writer.plant_all(links, anywhere, early if is_asked or hops > 1 else ())
            if is_asked:
                chains[-1] += [each.link for each in joined]
                asked.append(_Asked(writer.question(chains), claims, joined))
        return told, asked

    def draft(self, task_id: str, split: str, rng: random.Random) -> QaTask | None:
        settings = self.settings
        if (count := settings.length // settings.page_tokens) < settings.span:
            raise settings.too_short(settings.span * settings.page_tokens)
        crowding = settings.claims / settings.max_span if settings.max_span else 0
        if crowding > _MOST_CLAIMS_ON_A_PAGE:
            raise ValueError(
                f"max_span={settings.max_span} has no room for {settings.claims:.0f} claims. Use "
                f"at least {math.ceil(settings.claims / _MOST_CLAIMS_ON_A_PAGE)}, or fewer "
                "questions, hops or distractors."
            )
        code = self._code(count, split, rng)
        signatures = list(_signatures(code))
        reach = settings.pages_for(count, held=settings.hops == 1)
        in_reach = [each for each in _hard_to_guess(signatures, code) if each.page in reach]
        if settings.candidates and in_reach:
            in_reach = _in_some_files(in_reach, rng)
            if settings.hops > 1:  # a rival that named any other function would stand out
                signatures = in_reach
        functions = list(dict.fromkeys(each.link.subject for each in signatures))
        if len(functions) < 3 or not (in_reach or settings.max_span):
            return None
        writer = Writer(self.language, settings, split, rng, functions, 1 - len(code) / count)
        anywhere, early = (
            [number for number in settings.pages_for(count, held) if number not in code]
            for held in (False, True)
        )
        told, asked = self._plant(writer, in_reach, anywhere, early, rng)
        questions = [each.question for each in asked]

        tokens = settings.length - count * _PROMPT_TOKENS - sum(map(estimate_tokens, code.values()))
        tokens -= sum(estimate_tokens(question.text) + _PROMPT_TOKENS for question in questions)
        pages, documents = dict(code), [number for number in range(count) if number not in code]
        if crowding > _CLAIMS_ON_A_PAGE:
            documents.reverse()  # the last pages overflow, so the others must come after to shrink
        for done, number in enumerate(documents):
            pages[number], used = writer.page(number, tokens / (len(documents) - done))
            tokens -= used
        names = " and ".join(Path(repo).expanduser().resolve().name for repo in settings.repo)
        instance = QaTask(
            id=task_id,
            track="codeqa",
            split=split,
            brief=f"Read the code of {names}, and the records of a team that debugged it.{told}",
            plain=not settings.is_dated,
            window=settings.span - 1,
            turns=(PageRun(pages=tuple(pages[number] for number in range(count))),),
            questions=tuple(questions),
        )
        gold = [
            [*(writer.written[claim] for claim in claims), *((s.line, s.line) for s in joined)]
            for _, claims, joined in asked
        ]
        return with_facts(instance, gold)
