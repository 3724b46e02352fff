"""AutoMem's second loop: training a model to keep the memory, beside a frozen task model."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from memgym_envs.evolution import gate
from memgym_envs.evolution.protocols import Brief, Proposal, Tested, Version
from memgym_envs.evolution.specialist_examples import PhaseTurn, turns_in
from memgym_envs.evolution.specialist_recipe import GUIDE, SpecialistRecipe, parse_recipe
from memgym_envs.evolution.task_splits import TaskSplits
from memgym_envs.harness.runs import Episode
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.memory_spaces.scaffold import Scaffold, scaffold_text
from memgym_envs.models import Client
from memgym_envs.models.client import load as load_model
from memgym_envs.training.sft_trainer import train_adapter

_BASE = "# The base model, untrained.\n"
_SHOWN_TURNS = 40


class ExampleLimits(NamedTuple):
    examples: int
    reply_tokens: int
    turns: int  # held out


class Specialist:
    """A version is a recipe. Its adapter is trained when it is first played."""

    suffix = ".toml"
    figures: Sequence[str] = (*gate.WASTE, "writes_per_search")
    start = _BASE

    def __init__(
        self,
        splits: TaskSplits,
        base: str,
        scaffold: Scaffold,
        limits: ExampleLimits,
        training: dict[str, str],
    ) -> None:
        self._splits, self._base, self._scaffold, self._limits = splits, base, scaffold, limits
        self._training, self._allowed = training, scaffold.memory.operations

    @cached_property
    def _strategy(self) -> str:
        file = self._splits.out / (name := "versions/scaffold.toml")
        self._splits.output.write({name: scaffold_text(self._scaffold)})
        return f"logplan('{file}')"

    @cached_property
    def _turns(self) -> list[PhaseTurn]:
        """The teacher's, collected once."""
        played = self._splits.play("teacher", self._strategy, "review")
        ended = [each for each in played if each["end_reason"] not in INFRASTRUCTURE_ENDINGS]
        return [turn for each in self._splits.recordings(ended) for turn in turns_in(each)]

    def checked(self, proposed: str, current: Version, number: int) -> str:
        recipe = parse_recipe(proposed)
        recipe = recipe.model_copy(update={"examples": min(recipe.examples, self._limits.examples)})
        return recipe.text

    def _folder(self, version: Version) -> Path:
        return self._splits.out / "versions" / version.name

    def _model(self, version: Version) -> Client:
        name = self._base if version.text == _BASE else self._folder(version)
        if version.text != _BASE and not (self._folder(version) / "training.json").exists():
            self._train(version)
        cache = self._splits.out / ".cache"
        return load_model(
            f"hf:{name}", temperature=0, max_tokens=self._limits.reply_tokens, cache=cache
        )

    def _train(self, version: Version) -> None:
        recipe, folder, splits = parse_recipe(version.text), self._folder(version), self._splits
        turns = recipe.select(self._turns, self._allowed, splits.seed)
        examples = [
            {"prompt": turn.prompt, "completion": [{"role": "assistant", "content": turn.reply}]}
            for turn in turns
        ]
        lines = "".join(json.dumps(each) + "\n" for each in examples)
        splits.output.write({f"versions/{version.name}/examples.jsonl": lines})
        train_adapter(
            self._base,
            examples,
            folder,
            recipe.model_dump() | {"seed": splits.seed} | self._training,
            lambda done, total: splits.progress(f"{version.name}, training", done, total),
            splits.output,
        )

    def play(self, version: Version, stage: str) -> list[Episode]:
        models = replace(self._splits.models, writer=self._model(version))
        return self._splits.play(version.name, self._strategy, stage, models)

    def _statistics(self) -> dict[str, int]:
        counts = Counter[str]()
        for turn in self._turns:
            counts.update([turn.phase if turn.calls else "only DONE", *turn.flaws(self._allowed)])
        return {"turns": len(self._turns), **counts}

    def brief(self, current: Version, number: int) -> Brief:
        shown = self._turns[:: len(self._turns) // _SHOWN_TURNS + 1]
        told = (
            f"{text_of(t.prompt[-1])}\n{t.phase} reply, score {t.score:.2f}:\n{t.reply}"
            for t in shown
        )
        figures = self._statistics() | {"most examples allowed": self._limits.examples}
        return Brief(GUIDE, current.text, figures, [told])

    def suggestions(self, current: Version, number: int) -> Iterator[Proposal]:
        counts = self._statistics()
        diagnosis = ", ".join(f"{name}: {count}" for name, count in counts.items()) + "."
        if current.text == _BASE:
            # Few examples make few updates, which must then be larger.
            is_small = min(counts["turns"], self._limits.examples) < 500
            recipe = SpecialistRecipe(leave_out=("redundant", "empty_search"))
            recipe = recipe.model_copy(
                update={"learning_rate": 1e-3, "batch": 2} if is_small else {}
            )
            yield Proposal(recipe.text, diagnosis, "Train on the turns that have no flaw.")
        else:
            recipe = parse_recipe(current.text)
        for change, fields in (
            ("Train twice as long.", {"epochs": 2 * recipe.epochs}),
            ("Learn from the better half.", {"top_share": recipe.top_share / 2}),
            ("Give the adapter four times the rank.", {"rank": 4 * recipe.rank}),
            ("Keep the flawed turns too.", {"leave_out": ()}),
        ):
            yield Proposal(recipe.model_copy(update=fields).text, diagnosis, change)

    def final_test(self, first: Version, best: Version) -> dict[str, Tested]:
        """Beside the teacher, with the share of its working turns in which each is valid."""
        taught = self._splits.play("teacher", self._strategy, "test", record=True)
        turns = (turn for each in self._splits.recordings(taught) for turn in turns_in(each))
        working = [t for t in turns if t.calls and "invalid" not in t.flaws(self._allowed)]
        count = min(self._limits.turns, len(working))
        held_out = [working[number * len(working) // count] for number in range(count)]
        found = {
            v.name: Tested(self.play(v, "test"), self._valid(v, held_out)) for v in (first, best)
        }
        return found | {"teacher": Tested(taught)}

    def _valid(self, version: Version, turns: Sequence[PhaseTurn]) -> dict[str, int]:
        """Valid is at least one operation, and nothing that would not run."""
        model, valid = self._model(version), 0
        for number, turn in enumerate(turns, 1):
            own = turn._replace(reply=model.chat(turn.prompt).text)
            valid += bool(own.calls) and "invalid" not in own.flaws(self._allowed)
            self._splits.progress(f"{version.name}, held-out turns", number, len(turns))
        return {"valid_turns": valid, "held_out_turns": len(turns)}
