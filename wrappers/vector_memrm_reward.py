"""Shaping a vector of environments, with all that they ask the scorer in one batch."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from memgym_envs import rm
from memgym_envs.memory_spaces.hooks import Hooks
from memgym_envs.memory_spaces.protocols import Info, Transition
from memgym_envs.rm.rows import Pair
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.vector_envs import visit_each
from memgym_envs.wrappers.base import Core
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


class _Report(NamedTuple):
    events: Sequence[Pair] = ()
    questions: Sequence[Pair] = ()
    summaries: Sequence[int] = ()  # places among the events
    reasons: Sequence[Reason] = ()  # where the scorer does not have to be asked first


class _Tap:
    """Watches one environment, in its own process. The episode's shaping is kept with the
    environment, so that it goes into a snapshot of that environment alone."""

    def __init__(self, rules: Rules, core: Core) -> None:
        self._rules, self._core = rules, core
        self.unsettled: EpisodeShaping | None = None  # the environment may have been reset since

    def __call__(self, turn: Transition) -> None:
        if "shaping" not in (kept := self._core.episode_state):
            kept["shaping"] = EpisodeShaping(self._rules, self._core, turn.before)
        self.unsettled = kept["shaping"]
        kept["shaping"].watch(turn, self._core)


def _attach(core: Core, rules: Rules) -> None:
    core.attach(__name__, Hooks(watch=_Tap(rules, core)))


def _tap(core: Core) -> _Tap:
    return cast(_Tap, core.attached(__name__).watch)


def _report(core: Core) -> _Report:
    if (episode := _tap(core).unsettled) is None:
        return _Report()
    events, questions = [change.pair() for change in episode.changes], episode.questions()
    summaries = [place for place, change in enumerate(episode.changes) if has_summary(change)]
    reasons = () if questions or summaries else _settle(core, ((), ()))
    return _Report(events, questions, summaries, reasons)


def _settle(core: Core, verdicts: tuple[Sequence[SafetyScore], ...]) -> Sequence[Reason]:
    tap = _tap(core)
    episode, tap.unsettled = tap.unsettled, None
    return episode.settle(*verdicts) if episode else ()


class VectorMemRMReward(VectorWrapper):
    """Gives each environment of a vector the rewards and `info` of `MemRMReward`.

    One scorer in this process scores for all the environments in one batch. Spaces and endings are
    unchanged. The arguments after `envs` are those of `MemRMReward`, except that there is no
    `gate`, since a gate must answer in the middle of a step.

    Args:
        envs: Gymnasium's sync or async vector of MemGym environments that are not shaped yet.
    """

    def __init__(
        self,
        envs: VectorEnv[Any, Any, Any],
        scorer: rm.Scorer | StrPath = "auto",
        *,
        weight: float = WEIGHT,
        cap: float = CAP,
        facts: bool = True,
        device: str = "auto",
        abstain: bool = False,
    ) -> None:
        if not (isinstance(envs, VectorEnv) and hasattr(envs.unwrapped, "call")):
            raise TypeError(f"VectorMemRMReward wraps gym.make_vec(id, n), not {envs}.")
        super().__init__(envs)
        self._rules, self._judge = Rules(weight, cap, facts), Judge(scorer, device, abstain)
        self.scorer = self._judge.scorer
        self._latest: Info = {}
        self._is_attached = False

    def _attach(self) -> None:
        visit_each(self.env, _attach, [self._rules] * self.num_envs)
        self._is_attached = True

    def _noted(self, infos: Info) -> Info:
        own = ("memrm_", "condensations")
        self._latest = copy.deepcopy({k: infos[k] for k in infos if k.lstrip("_").startswith(own)})
        return infos

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        restarted = (options or {}).get("reset_mask", np.ones(self.num_envs, dtype=bool))
        self._attach()
        obs, infos = self.env.reset(seed=seed, options=options)
        if "memrm_reward" in infos:
            raise ValueError("These environments are shaped already. Take MemRMReward off them.")
        for number in np.flatnonzero(restarted):
            self._add_info(infos, self._judge.info(()), int(number))
        return obs, self._noted(infos)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        if not self._is_attached:
            self._attach()
        obs, rewards, terminated, truncated, infos = self.env.step(actions)
        reports: list[_Report] = visit_each(self.env, _report)
        pairs, summaries, answers = list[Pair](), set[int](), []
        for report in reports:
            summaries.update(len(pairs) + place for place in report.summaries)
            pairs += (*report.events, *report.questions)
        verdicts = iter(self._judge(pairs, summaries))
        for number, report in enumerate(reports):
            ends = terminated[number] or truncated[number]
            events = (infos.get("final_info", infos) if ends else infos)["condensations"]
            judged = list(itertools.islice(verdicts, len(report.events)))
            events[number] = self._judge.annotated(events[number], judged)
            answers.append((judged, list(itertools.islice(verdicts, len(report.questions)))))
        is_open = summaries or any(each.questions for each in reports)
        settled = visit_each(self.env, _settle, answers) if is_open else [()] * self.num_envs
        for number, (report, later) in enumerate(zip(reports, settled, strict=True)):
            own = self._judge.info([*report.reasons, *later])
            self._add_info(infos, own, number)
            if "final_info" in infos and infos["_final_info"][number]:
                self._add_info(infos["final_info"], own, number)
        return obs, rewards + infos["memrm_reward"], terminated, truncated, self._noted(infos)

    def save_state(self) -> Info:
        """What it added to the latest infos. Each environment keeps its own episode's shaping."""
        return self._latest

    def load_state(self, state: Info, obs: Any, infos: Info) -> tuple[Any, Info]:
        return obs, self._noted(infos | copy.deepcopy(state))
