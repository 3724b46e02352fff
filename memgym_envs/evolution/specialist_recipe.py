"""A specialist's recipe: which turns it learns from, and its LoRA settings."""

import random
from collections.abc import Sequence
from typing import Literal

import tomli_w
from pydantic import BaseModel, Field, ValidationError

from memgym_envs.evolution.specialist_examples import PhaseTurn, check_examples
from memgym_envs.memory_spaces.scaffold import parse_settings
from memgym_envs.utils.validation import complaint

FORMAT, VERSION = "memgym-recipe", 1
GUIDE = """You write the recipe by which a small model learns to keep an agent's memory files, \
from recorded turns. It is TOML with these keys:
- phases: a list of "LOG" (writing) and "PLAN" (reading)
- top_share: the share of turns to take, from the best episodes first, above 0 and up to 1
- leave_out: a list of "redundant" and "empty_search"
- done_share: the most of the examples that may say only DONE, 0 to 0.9
- examples: the most to train on
- modules: "attention" or "all"
- rank (1 to 256), epochs (1 to 10), learning_rate (up to 0.01), batch (1 to 64)"""


class SpecialistRecipe(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    phases: tuple[Literal["LOG", "PLAN"], ...] = ("LOG", "PLAN")
    top_share: float = Field(default=1.0, gt=0, le=1)
    leave_out: tuple[Literal["redundant", "empty_search"], ...] = ()
    done_share: float = Field(default=0.2, ge=0, le=0.9)
    examples: int = Field(default=1000, ge=1)
    rank: int = Field(default=16, ge=1, le=256)
    epochs: int = Field(default=1, ge=1, le=10)
    learning_rate: float = Field(default=2e-4, gt=0, le=0.01)
    batch: int = Field(default=8, ge=1, le=64)
    modules: Literal["attention", "all"] = "all"

    @property
    def text(self) -> str:
        return tomli_w.dumps({"format": FORMAT, "version": VERSION, **self.model_dump()})

    def select(
        self, turns: Sequence[PhaseTurn], allowed: Sequence[str], seed: int
    ) -> list[PhaseTurn]:
        rng, unwanted = random.Random(seed), {"invalid", *self.leave_out}
        good = [t for t in turns if t.phase in self.phases and not t.flaws(allowed) & unwanted]
        good = sorted(rng.sample(good, len(good)), key=lambda turn: -turn.score)
        good = good[: max(round(self.top_share * len(good)), 1)]
        rng.shuffle(good)
        working, idle = [t for t in good if t.calls], [t for t in good if not t.calls]
        most_idle = min(self.examples, len(working) / (1 - self.done_share)) * self.done_share
        idle = idle[: int(most_idle)]
        check_examples(chosen := working[: self.examples - len(idle)] + idle)
        return chosen


def parse_recipe(text: str) -> SpecialistRecipe:
    if not isinstance(data := parse_settings(text, "The recipe"), dict) or not data:
        raise ValueError("No recipe was given. End with its keys in a fenced block.")
    try:
        return SpecialistRecipe.model_validate(
            {k: v for k, v in data.items() if k not in ("format", "version")}
        )
    except ValidationError as error:
        raise ValueError(f"The recipe: {complaint(error)}.") from None
