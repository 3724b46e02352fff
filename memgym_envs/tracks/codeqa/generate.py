"""Drafting a CodeQA task: pages of code among the documents of a debugging effort."""

import itertools
import math
import os
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.tracks.codeqa.repository import IN_CODE, code_pages, modules
from memgym_envs.tracks.synthetic.generator import Generator
from memgym_envs.tracks.synthetic.instances import (
    PAGE_TOKENS,
    HopQuestion,
    PageRun,
    QaTask,
    with_facts,
)
from memgym_envs.tracks.synthetic.language import QaLanguage
from memgym_envs.tracks.synthetic.settings import QaSettings
from memgym_envs.tracks.synthetic.solving import shortcuts
from memgym_envs.tracks.synthetic.writing import Link, Writer

_LANGUAGE = QaLanguage(Path(__file__).with_name("language.toml"), IN_CODE)
_CODE_SHARE = 0.4  # of the pages, if the repository has that much and the facts leave room
_CLAIMS_ON_A_PAGE = 7  # of those planted, which fall unevenly
_MOST_CLAIMS_ON_A_PAGE = 40  # more would make pages that the default budget cuts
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
        versions = 1 + self.corrections + self.corrections**2
        return self.questions * self.hops * (versions + self.near_misses)


class _Signature(NamedTuple):
    link: Link
    line: str
    page: int


def _signatures(code: Mapping[int, str]) -> Iterator[_Signature]:
    """What can be asked: a plain value, in the one definition of its function's name."""
    defined = Counter(name for page in code.values() for name in re.findall(r"def (\w+)", page))
    for number, page in code.items():
        for line in re.findall(r"(?m)^\s*((?:async )?def [^_\W]\w*\(.*)", page):
            for relation in IN_CODE:
                function, value = (relation.read and relation.read(line)) or ("", "")
                if defined[function.removesuffix("()")] == 1 and _PLAIN_VALUE.fullmatch(value):
                    yield _Signature(Link(function, relation, value), line, number)


def _hard_to_guess(signatures: list[_Signature], code: Mapping[int, str]) -> list[_Signature]:
    """Without the values for which the verifier is sure to reject the whole draft."""
    text = "\n".join(code.values())
    obvious = {each: shortcuts(_LANGUAGE, each, text) for each in IN_CODE}
    return [each for each in signatures if each.link.value not in obvious[each.link.relation]]


class CodeQaGenerator(Generator):
    name = "codeqa"
    language = _LANGUAGE
    presets = {
        "easy": CodeSettings(length=10_000, hops=2, chains=1, distractors=0.3, corrections=0.2),
        "medium": CodeSettings(length=20_000, hops=3, chains=1, distractors=0.4, corrections=0.3),
        "hard": CodeSettings(length=50_000, hops=6, chains=2, distractors=0.8, corrections=0.8),
    }
    settings: CodeSettings

    def _code(self, count: int, split: str, rng: random.Random) -> dict[int, str]:
        """By page number. The newest page that a held fact may take is left for a document."""
        settings = self.settings
        claims = settings.questions * settings.hops * (2.5 + settings.near_misses)
        share = min(_CODE_SHARE, max(_CODE_SHARE / 3, 1 - claims / _CLAIMS_ON_A_PAGE / count))
        free = [number for number in range(count) if number != count - settings.span]
        pages = code_pages(modules(settings.repo, split), PAGE_TOKENS - _PROMPT_TOKENS, rng)
        taken = list(itertools.islice(pages, int(count * share)))
        return dict(zip(sorted(rng.sample(free, len(taken))), taken, strict=True))

    def draft(self, task_id: str, split: str, rng: random.Random) -> QaTask | None:
        settings = self.settings
        if (count := settings.length // PAGE_TOKENS) < settings.span:
            raise settings.too_short(settings.span * PAGE_TOKENS)
        crowding = settings.claims / settings.max_span if settings.max_span else 0
        if crowding > _MOST_CLAIMS_ON_A_PAGE:
            raise ValueError(
                f"max_span={settings.max_span} has no room for {settings.claims:.0f} claims. Use "
                f"at least {math.ceil(settings.claims / _MOST_CLAIMS_ON_A_PAGE)}, or fewer "
                "questions, hops or distractors."
            )
        code = self._code(count, split, rng)
        signatures = list(_signatures(code))
        functions = list(dict.fromkeys(each.link.subject for each in signatures))
        reach = settings.pages_for(count, False)
        in_reach = [each for each in _hard_to_guess(signatures, code) if each.page in reach]
        if len(functions) < 3 or not (in_reach or settings.max_span):
            return None
        writer = Writer(self.language, settings, split, rng, functions, 1 - len(code) / count)
        anywhere, early = (
            [number for number in settings.pages_for(count, held) if number not in code]
            for held in (False, True)
        )

        questions: list[HopQuestion] = []
        planted = []
        first = rng.randrange(2)
        for number in range(first, first + settings.questions):
            joined = [self._draw(in_reach, rng)] if number % 2 and in_reach else []
            if joined:
                # Otherwise repeating an earlier answer pays. Only a repeat is drawn again.
                asked = {question.answer for question in questions}
                unasked = [each for each in in_reach if each.link.value not in asked]
                if unasked and joined[0] not in unasked:
                    joined = [self._draw(unasked, rng)]
                last = rng.choice([each for each in writer.relations if each.target == "function"])
                chains = [writer.chain(settings.hops - 1, last, joined[0].link.subject)]
            else:
                chains = writer.chains(writer.relations)
            links = [link for chain in chains for link in chain]
            held = rng.choice(links)
            claims = [writer.plant(link, early if link is held else anywhere) for link in links]
            chains[-1] += [each.link for each in joined]
            questions.append(writer.question(chains))
            planted.append((claims, [(each.line, each.line) for each in joined]))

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
            brief=f"Read the code of {names}, and the records of a team that debugged it.",
            window=settings.span - 1,
            turns=(PageRun(pages=tuple(pages[number] for number in range(count))),),
            questions=tuple(questions),
        )
        gold = [[*map(writer.written.__getitem__, claims), *lines] for claims, lines in planted]
        return with_facts(instance, gold)

    @staticmethod
    def _draw(signatures: list[_Signature], rng: random.Random) -> _Signature:
        """Every value is as likely as any other, so that a common one is no good guess."""
        value = rng.choice(list(dict.fromkeys(each.link.value for each in signatures)))
        return rng.choice([each for each in signatures if each.link.value == value])
