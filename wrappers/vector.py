"""Shaping a vector of environments, with all their events scored in one batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from memgym_envs import rm
from memgym_envs.memory_spaces.protocols import Info, Turn
from memgym_envs.memory_spaces.records import StrPath
from memgym_envs.rm.rows import Pair
from memgym_envs.wrappers.base import Core
from memgym_envs.wrappers.shaping import Account, Happenings, Reading, Shaping


class _Report(NamedTuple):
    pairs: Sequence[Pair]
    step: Happenings


class _Tap:
    """Watches one environment, in its own process."""

    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self.reading = Reading()

    def __call__(self, turn: Turn) -> None:
        if turn.step == 1:
            self.turns, self.reading = [], Reading()
        self.turns.append(turn)


def _drain(core: Core) -> _Report | None:
    """What happened since the last call. None for an environment that did not step."""
    tap = next((each for each in core.watchers if isinstance(each, _Tap)), None)
    if tap is None:
        core.watchers.append(tap := _Tap())
    turns, tap.turns = tap.turns, []
    tap.reading = tap.reading.after(turns, core.memory)
    pairs = [change.pair() for turn in turns for change in turn.changes]
    return _Report(pairs, Happenings.of(turns, tap.reading, core.memory.budget)) if turns else None


class VectorMemRMReward(VectorWrapper):
    """Gives each environment the rewards of `MemRMReward`, from one scorer in this process.

    It has no gate, since a gate must answer in the middle of a step.
    """

    def __init__(
        self,
        envs: VectorEnv[Any, Any, Any],
        scorer: rm.Scorer | StrPath = "lite",
        *,
        weight: float = 0.1,
        cap: float = 0.25,
        charge_quitting: bool = True,
        device: str = "auto",
        abstain: bool = False,
    ) -> None:
        if not (isinstance(envs, VectorEnv) and hasattr(envs.unwrapped, "call")):
            raise TypeError(f"VectorMemRMReward wraps gym.make_vec(id, n), not {envs}.")
        super().__init__(envs)
        self.scorer = scorer if isinstance(scorer, rm.Scorer) else rm.load(scorer, device)
        self._shaping = Shaping(self.scorer, weight, cap, charge_quitting, abstain)
        self._accounts = [Account(cap)] * self.num_envs

    def _reports(self) -> Sequence[_Report | None]:
        vector: Any = self.env.unwrapped
        return list(vector.call("visit", _drain))

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        restarted = (options or {}).get("reset_mask", np.ones(self.num_envs, dtype=bool))
        obs, infos = self.env.reset(seed=seed, options=options)
        if "memrm_reward" in infos:
            raise ValueError("These environments are shaped already. Take MemRMReward off them.")
        self._reports()
        for number in np.flatnonzero(restarted):
            self._accounts[number] = Account(self._shaping.cap)
        return obs, self._with_rewards(infos, np.zeros(self.num_envs), restarted.copy())

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        obs, rewards, terminated, truncated, infos = self.env.step(actions)
        reports, shaped = self._reports(), np.zeros(self.num_envs)
        verdicts = iter(self._shaping.judge([p for each in reports if each for p in each.pairs]))
        for number, report in enumerate(reports):
            if report is None:
                continue
            ends = bool(terminated[number] or truncated[number])
            own = infos.get("final_info", infos) if ends else infos  # where a step also resets
            info = {key: own[key][number] for key in ("task_reward", "end_reason")}
            judged = [next(verdicts) for _ in report.pairs]
            account = self._shaping.charged(self._accounts[number], report.step, judged, info, ends)
            self._accounts[number] = Account(self._shaping.cap) if ends else account
            shaped[number], events = account.shaped, own["condensations"]
            events[number] = self._shaping.annotated(events[number], judged)
        infos = self._with_rewards(infos, shaped, np.ones(self.num_envs, dtype=bool))
        return obs, rewards + shaped, terminated, truncated, infos

    def _with_rewards(self, infos: Info, shaped: Any, mask: Any) -> Info:
        names = np.full(self.num_envs, self._shaping.scorer_name, dtype=object)
        added = {"memrm_reward": shaped, "memrm_scorer": names}
        return infos | added | {f"_{key}": mask for key in added}
