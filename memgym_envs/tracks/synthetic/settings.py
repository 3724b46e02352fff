"""The arguments that shape a generated task."""

import random
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from memgym_envs.tracks.synthetic.instances import PAGE_TOKENS
from memgym_envs.utils.validation import complaint

DEFAULT_DIFFICULTY = "standard"
_PLAIN_PAGE_TOKENS = 80


def _with_suffix(length: object) -> object:
    if isinstance(length, str) and (found := re.fullmatch(r"(?i)(\d+\.?\d*) ?([km])", length)):
        return round(float(found[1]) * (1000 if found[2] in "kK" else 1_000_000))
    return length


class QaSettings(BaseModel, frozen=True):
    """docs/environments/synthetic.md says what each means."""

    length: Annotated[int, BeforeValidator(_with_suffix), Field(ge=400, le=1_000_000)]
    hops: int = Field(ge=1, le=8)
    chains: int = Field(ge=1, le=4)
    distractors: float = Field(ge=0, le=0.9)
    corrections: float = Field(ge=0, le=1)
    span: int = Field(default=14, ge=1)  # 13 pages are more than the default budget holds
    max_span: int | None = Field(default=None, ge=1)
    questions: int = Field(default=1, ge=1, le=16)
    candidates: int = Field(default=0, ge=0, le=10_000)
    plain: bool = False

    @property
    def page_tokens(self) -> int:
        return _PLAIN_PAGE_TOKENS if self.plain else PAGE_TOKENS

    @property
    def is_dated(self) -> bool:
        """A claim needs its date only where it may have rivals."""
        return not self.plain or bool(self.corrections or self.distractors)

    @property
    def claims_for_a_fact(self) -> float:
        """On average: itself, its older versions and its near misses."""
        return 1 + self.corrections + self.corrections**2 + self.near_misses

    @property
    def near_misses(self) -> float:
        """For each fact, on average."""
        return self.distractors / (1 - self.distractors)

    def pages_for(self, count: int, held: bool) -> range:
        """Where among `count` pages a fact may lie. Each question has one fact that is `held`."""
        first = max(0, count - (self.max_span or count))
        return range(first, count - self.span + 1 if held else count)

    def chain_lengths(self, rng: random.Random) -> list[int]:
        """The hops, shared among a drawn number of chains. Several have at least two each."""
        chains = rng.randint(1, min(self.chains, self.hops // 2) or 1)
        return [self.hops // chains + (chain < self.hops % chains) for chain in range(chains)]

    def check(self) -> None:
        """Refuses arguments that cannot go together."""
        if self.max_span is not None and self.max_span < self.span:
            raise ValueError(f"max_span={self.max_span} is under span={self.span}. Set both.")

    def too_short(self, needed: int) -> ValueError:
        return ValueError(
            f"length={self.length} has no room for span={self.span} with hops={self.hops}. "
            f"Use a length of at least {needed}, or a smaller span."
        )


def choose_settings(preset: QaSettings, given: Mapping[str, Any]) -> QaSettings:
    """A preset, with each argument that is not None in place of its own."""
    values = preset.model_dump()
    if unknown := [name for name in given if name not in values]:
        raise TypeError(
            f"The track got an unexpected argument {unknown[0]!r}. Use those of every track, such "
            f"as budget, or: tasks, task_count, judge, difficulty, {', '.join(values)}."
        )
    values |= {name: value for name, value in given.items() if value is not None}
    try:
        settings = type(preset)(**values)
    except ValidationError as error:
        fault = complaint(error, shown=lambda name: f"{name}={values[name]!r}")
        raise ValueError(f"{fault}.") from None
    settings.check()
    return settings
