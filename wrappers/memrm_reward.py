"""Shaping the reward, so that it pays for what memory carries."""

import copy
from collections.abc import Sequence
from typing import Any

from memgym_envs import rm
from memgym_envs.memory_spaces.protocols import Info, Observation, Transition
from memgym_envs.utils.json_files import StrPath
from memgym_envs.wrappers.base import Env, MemoryWrapper, ResetReturn, StepReturn
from memgym_envs.wrappers.shaping.account import Reason
from memgym_envs.wrappers.shaping.episode import (
    CAP,
    WEIGHT,
    EpisodeShaping,
    Judge,
    Rules,
    SafetyScore,
    has_summary,
)
from memgym_envs.wrappers.shaping.gate import Gate


class MemRMReward(MemoryWrapper):
    """Adds a small reward for keeping memory well to the task's reward.

    It pays once for each needed fact that memory still holds after the step that gave the fact has
    left the context. It charges for false notes and for wasted room, and never for playing on.
    Spaces and endings are unchanged.

    `info` gains `memrm_reward` (what was added), `memrm_parts` (the same by kind), `memrm_reasons`
    (a text for each amount, which can give answers away) and `memrm_scorer`. Each event gains
    `p_safe`, and an event with a summary also gains an `explanation`.

    Args:
        env: A MemGym environment.
        scorer: A MEMRM scorer, or the name, path or URL of one.
        weight: The most that one fact earns. A fact earns less as the episode's sum nears `cap`.
        cap: The most by which the added rewards of two episodes can differ.
        facts: Whether the track's declared facts say what is needed. If this is false, or the track
            declares none, the scorer estimates what is needed.
        gate: An operation whose P(SAFE) is below this number is refused. True means 0.5.
        device: Where the scorer runs, if it is loaded here.
        abstain: Whether to ignore the scores that the scorer itself does not trust. Such a score
            then neither pays nor refuses.
    """

    summed_info = ("memrm_reward", "memrm_parts", "memrm_reasons")

    def __init__(
        self,
        env: Env,
        scorer: rm.Scorer | StrPath = "auto",
        *,
        weight: float = WEIGHT,
        cap: float = CAP,
        facts: bool = True,
        gate: bool | float = False,
        device: str = "auto",
        abstain: bool = False,
    ) -> None:
        given = {"weight": weight, "cap": cap, "facts": facts, "gate": gate}
        super().__init__(env, scorer=scorer, **given, device=device, abstain=abstain)
        if not 0 <= gate <= 1:
            raise ValueError("MemRMReward needs a gate between 0 and 1.")
        self._rules, self._judge = Rules(weight, cap, facts), Judge(scorer, device, abstain)
        self.scorer = self._judge.scorer
        self._threshold = 0.5 if gate is True else float(gate)
        self._episode: EpisodeShaping | None = None
        self._admitted_p_safe = 1.0
        self._latest: tuple[Sequence[SafetyScore], Sequence[Reason]] = (), ()

    def reset(self, **options: Any) -> ResetReturn:
        obs, info = super().reset(**options)
        self._episode, self._admitted_p_safe, self._latest = None, 1.0, ((), ())
        return obs, self._annotated(info)

    def step(self, action: Any) -> StepReturn:
        core, turns = self._core, list[Transition]()

        def watch(turn: Transition) -> None:
            self._episode = self._episode or EpisodeShaping(self._rules, core, turn.before)
            self._episode.watch(turn, core)
            turns.append(turn)

        facts = core.facts if self._rules.facts else tuple
        gate = Gate(self._judge, self._threshold, self._admitted_p_safe, facts)
        step = self._watched_step(action, watch, gate if self._threshold else None)
        obs, reward, terminated, truncated, info = step
        assert self._episode
        self._admitted_p_safe = 1.0 if turns[-1].observed else gate.p_safe

        changes, judged = self._episode.changes, {id(c): verdict for c, verdict in gate.admitted}
        others = [change for change in changes if id(change) not in judged]
        pairs = [change.pair() for change in others] + self._episode.questions()
        verdicts = self._judge(pairs, [n for n, each in enumerate(others) if has_summary(each)])
        judged.update(zip(map(id, others), verdicts, strict=False))
        scores = [judged[id(change)] for change in changes]
        self._latest = scores, self._episode.settle(scores, verdicts[len(others) :])
        info = self._annotated(info)
        return obs, float(reward) + info["memrm_reward"], terminated, truncated, info

    def _annotated(self, info: Info) -> Info:
        verdicts, reasons = self._latest
        events = self._judge.annotated(info["condensations"], verdicts)
        return info | {"condensations": events} | self._judge.info(reasons)

    def save_state(self) -> Any:
        return copy.deepcopy(self._episode), self._admitted_p_safe, self._latest

    def load_state(self, state: Any, obs: Observation, info: Info) -> ResetReturn:
        episode, self._admitted_p_safe, self._latest = state
        self._episode = copy.deepcopy(episode)
        return obs, self._annotated(info)
