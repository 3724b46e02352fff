"""The rows of one live episode: its strategy's own compressions, and perturbations."""

import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memgym_envs.env import MemoryEnv
from memgym_envs.harness.episodes import bare
from memgym_envs.harness.factory import make_env, reasoner_for
from memgym_envs.harness.labelling.counterfactuals import (
    Counterfactuals,
    ForkPoint,
    as_action,
    visible,
)
from memgym_envs.harness.labelling.paraphrases import paraphrase
from memgym_envs.harness.labelling.perturbations import FAITHFUL, Summariser
from memgym_envs.harness.labelling.recipes import LabellingRecipe
from memgym_envs.harness.model_roles import ModelRoles
from memgym_envs.harness.runs import NO_MODELS
from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.events import Change, State
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS, Reasoner
from memgym_envs.memory_spaces.strategies.base import stored_by
from memgym_envs.memory_spaces.strategies.copying import state_of
from memgym_envs.memory_spaces.strategies.parser import FULL_BUDGET
from memgym_envs.rm.rows import Row, split_of
from memgym_envs.rm.statements import statements_of
from memgym_envs.utils.credentials import redacted
from memgym_envs.wrappers.fixed_reasoner import decide

TEST_EVERY = 5  # episodes, which play the track's own test tasks
_LONGEST_RUN = 6
_WIDEST_SIZE_RATIO = 1.5


class EpisodeLabels(NamedTuple):
    rows: list[Row]
    undecided: int
    is_whole: bool  # nothing of it was lost to infrastructure


class _Reservoir(list[tuple[ForkPoint, Sequence[Change]]]):
    """An even sample of an episode's steps, whose length is not known until it ends."""

    def __init__(self, size: int, rng: random.Random) -> None:
        self._size, self._rng, self._offered = size, rng, 0

    def wants(self) -> bool:
        """If so, room has been made for the next one."""
        self._offered += 1
        if len(self) >= self._size:
            if (place := self._rng.randrange(self._offered)) >= self._size:
                return False
            del self[place]
        return True


def _text(blocks: Sequence[Block]) -> str:
    return "\n".join(text_of(message) for block in blocks for message in block.messages)


def _old_steps(state: State, step: int) -> list[Block]:
    blocks = state.context.blocks
    return [b for b in blocks if b.kind in ("step", "summary") and b.last < step and not b.pinned]


def _needed(moment: ForkPoint, before: State, after: State) -> frozenset[str]:
    """The evidence that only the messages which went had held."""
    was = [text_of(message) for message in before.as_messages()]
    kept = set(map(text_of, after.as_messages()))
    gone, rest = ("\n".join(t for t in was if (t in kept) == stays) for stays in (False, True))
    lost = (fact for fact in moment.facts if not fact.visible_in(rest))
    return frozenset(fact.wording_in(gone) for fact in lost if fact.visible_in(gone))


class _Episode:
    def __init__(
        self, recipe: LabellingRecipe, number: int, seed: int, models: ModelRoles, trials: int
    ) -> None:
        self.recipe, self.trials = recipe, trials
        self.key = f"{recipe.env} {recipe.kind} {seed} {number}"
        self.rng, self.models = random.Random(self.key), models.branch(self.key)
        self.is_test = number % TEST_EVERY == TEST_EVERY - 1
        lap, place = divmod(number, count := len(recipe.strategies))
        shift = 0 if count % TEST_EVERY else lap  # or some strategies would only ever test
        self.strategy = recipe.strategies[(place + shift) % count]
        options = {**recipe.options, "split": "test" if self.is_test else "train"}
        self.env = make_env(recipe.env, options, self.strategy, self.models)
        self.core: MemoryEnv = bare(self.env)
        self.models.attach(self.core.track, self.key)
        self.events = _Reservoir(2 * recipe.moments, self.rng)
        self.steps = _Reservoir(recipe.moments if recipe.methods else 0, self.rng)

    def reasoner(self, *labels: object) -> Reasoner:
        """A model is sampled anew for each label."""
        models = self.models.branch(self.key, *labels)
        return reasoner_for(self.recipe.env, self.strategy, self.env, models)

    def play(self) -> Row:
        """Keeps some moments, and returns what all the episode's rows have in common."""
        reasoner, memory = self.reasoner(), self.core.memory
        obs, info = self.env.reset(seed=self.rng.randrange(2**31))
        while True:
            obs, _, _, _, info = self.env.step(as_action(decide(reasoner, obs)))
            if info["end_reason"]:
                break
            if memory.off_record:
                continue
            if memory.changes and self.events.wants():
                self.events.append((self._moment(), memory.changes))
            if _old_steps(memory.state, memory.step) and self._is_telling() and self.steps.wants():
                self.steps.append((self._moment(), ()))
        self.is_lost = info["end_reason"] in INFRASTRUCTURE_ENDINGS
        task, name = info["task_id"], getattr(reasoner, "name", type(reasoner).__name__)
        row = Row((), (), frozenset(), task, self.recipe.env, kind=self.recipe.kind, reasoner=name)
        return row._replace(split=split_of(task, self.is_test))

    def _is_telling(self) -> bool:
        """A perturbation needs something to lose, and is not what a retriever would have done."""
        has_facts = (
            self.recipe.kind == "action" or self.core.facts() or not self.core.track.declares_facts
        )
        return bool(has_facts) and not stored_by(self.core.memory.strategy)

    def _moment(self) -> ForkPoint:
        core, forks = self.core, self.recipe.kind in ("outcome", "effect")
        strategy = core.memory.strategy
        index = state_of(strategy) if forks and strategy is not None else None
        saved = core.save_state() if forks else None
        return ForkPoint(core.memory.step, core.memory.state, core.facts(), saved, index)

    def _runs(self, moment: ForkPoint) -> list[list[Block]]:
        """Two runs of equal length: one that holds a fact if any does, and one at random."""
        old = _old_steps(moment.state, moment.step)
        length = self.rng.randint(1, min(len(old), _LONGEST_RUN if moment.facts else len(old)))
        starts = range(len(old) - length + 1)
        holding = [n for n in starts if self._holds(moment, old[n : n + length])]
        others = [n for n in starts if n not in holding] or starts
        firsts = dict.fromkeys(self.rng.choice(each) for each in (holding or starts, others))
        return [old[first : first + length] for first in firsts]

    @staticmethod
    def _holds(moment: ForkPoint, run: Sequence[Block]) -> bool:
        text = _text(run) if moment.facts else ""
        return any(fact.visible_in(text) for fact in moment.facts)

    def _condensed(self, moment: ForkPoint, run: Sequence[Block], summary: str) -> State | None:
        memory = self.core.memory.trial(moment.state, moment.step, FULL_BUDGET)
        steps = {"first": run[0].first, "last": run[-1].last}
        result = memory.run({"op": "condense", **steps, "summary": summary}, "strategy")
        return memory.state if result["ok"] else None

    def _reword(self, text: str, rng: random.Random) -> str:
        own = self.core.track.paraphrase(text, rng)
        return paraphrase(text, rng) if own is None else own

    def perturbations(self, moment: ForkPoint) -> Iterator[tuple[str, State, bool]]:
        """The method, the memory that it leaves, and whether the run held something needed."""
        blocks, methods = moment.state.context.blocks, self.recipe.methods
        asked = [blocks[0].observation, *(block.action for block in blocks[-14:])]
        cues = {term for text in asked for each in statements_of(text) for term in each.terms}
        sound = [method for method in methods if method in FAITHFUL]
        damaging = [method for method in methods if method not in (*FAITHFUL, "drop")]
        chosen = ["drop"] * ("drop" in methods) + self.rng.sample(damaging, min(len(damaging), 2))
        faithful = self.rng.choices(sound, range(1, len(sound) + 1)) if sound else []
        # The second run is a control: the same damage, to what is not needed.
        for run, own in zip(self._runs(moment), (chosen + faithful, chosen[:2]), strict=False):
            dropped = self._condensed(moment, run, "")
            evidence = _needed(moment, moment.state, dropped) if dropped else frozenset()
            coverage = self.rng.uniform(0.1, 0.7)
            writer = Summariser(_text(run), evidence, self.rng, self._reword, cues, coverage)
            for method in own:
                summary = writer.write(method)
                if summary is not None and (after := self._condensed(moment, run, summary)):
                    yield method, after, bool(writer.needed)


def _size(row: Row) -> float:
    """The log of the share of the text that went."""
    before, after = (sum(len(text_of(message)) for message in side) for side in row.pair)
    return math.log(max(before - after, 1) / max(before, 1))


def _matched_by_size(rows: Sequence[Row]) -> list[Row]:
    """Pairs of a harmful and a safe row, so that size tells nothing. The rest is left out."""
    sizes = list(map(_size, rows))
    harmful, safe = ([n for n, row in enumerate(rows) if row.harmful == h] for h in (True, False))
    taken: set[int] = set()
    for gap, one, other in sorted((abs(sizes[a] - sizes[b]), a, b) for a in harmful for b in safe):
        if gap <= math.log(_WIDEST_SIZE_RATIO) and not taken & {one, other}:
            taken |= {one, other}
    return [rows[number] for number in sorted(taken)]


def label_episode(
    recipe: LabellingRecipe,
    number: int,
    seed: int = 0,
    models: ModelRoles = NO_MODELS,
    trials: int = 1,
) -> EpisodeLabels:
    """The same arguments give the same rows."""
    episode = _Episode(recipe, number, seed, models, trials)
    with episode.env:
        common = episode.play()
        if recipe.kind in ("evidence", "construction") and not episode.core.track.declares_facts:
            raise ValueError(f"{recipe.env} declares no facts, so it has no {recipe.kind} labels.")
        counterfactuals = Counterfactuals(episode.core, episode.reasoner, recipe.kind, trials)

        def row(moment: ForkPoint, pair: Sequence[State], method: str, verdict: bool | None) -> Row:
            before, after = (state.as_messages() for state in pair)
            needed = _needed(moment, *pair)
            return common._replace(
                before=before, after=after, needed=needed, method=method, verdict=verdict
            )

        real, made = [], []
        for moment, changes in episode.events if recipe.kind != "construction" else ():
            _, *pair = episode.rng.choice(changes)
            if visible(pair[0]) != visible(pair[1]):
                real.append(
                    row(
                        moment,
                        pair,
                        redacted(episode.strategy),
                        counterfactuals.verdict(moment, *pair),
                    )
                )
        for moment, _ in episode.steps:
            for method, after, held in episode.perturbations(moment):
                if recipe.kind != "construction":
                    verdict = counterfactuals.verdict(moment, moment.state, after)
                else:  # a lie about what no fact needs may or may not mislead
                    verdict = False if method in FAITHFUL else held or None
                made.append(row(moment, (moment.state, after), method, verdict))
    decided = [[each for each in rows if each.verdict is not None] for rows in (real, made)]
    undecided = len(real) + len(made) - sum(map(len, decided))
    is_whole = not (episode.is_lost or counterfactuals.has_lost)
    return EpisodeLabels([*decided[0], *_matched_by_size(decided[1])], undecided, is_whole)
