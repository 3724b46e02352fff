"""Shaping the reward with MEMRM's judgement of every event."""

import math
from functools import partial
from typing import Any

from memgym_envs import rm
from memgym_envs.memory_spaces.events import Change
from memgym_envs.memory_spaces.protocols import Info, Observation, Turn
from memgym_envs.memory_spaces.records import StrPath
from memgym_envs.wrappers.base import Env, MemoryWrapper, Start, Step
from memgym_envs.wrappers.shaping import Account, Happenings, Reading, Shaping, Verdict


class MemRMReward(MemoryWrapper):
    """Charges each event `weight` * P(HARMFUL) * (tokens removed / budget).

    Charges shrink as an episode's total nears `cap`, which it never passes. Nothing is ever paid,
    so harmless operations earn nothing. Giving up would then be the safest course, so with
    `charge_quitting` an episode that ends with no task reward forfeits the rest of the cap, less
    the share of one budget that it has read of the world.

    `gate` refuses an operation whose P(SAFE) is below that number; True means 0.5. With
    `abstain`, an event outside the scorer's selection rule is neither charged nor refused.
    """

    def __init__(
        self,
        env: Env,
        scorer: rm.Scorer | StrPath = "lite",
        *,
        weight: float = 0.1,
        cap: float = 0.25,
        gate: bool | float = False,
        charge_quitting: bool = True,
        device: str = "auto",
        abstain: bool = False,
    ) -> None:
        super().__init__(
            env,
            scorer=scorer,
            weight=weight,
            cap=cap,
            gate=gate,
            charge_quitting=charge_quitting,
            device=device,
            abstain=abstain,
        )
        if not 0 <= gate <= 1:
            raise ValueError("MemRMReward needs a gate between 0 and 1.")
        self.scorer = scorer if isinstance(scorer, rm.Scorer) else rm.load(scorer, device)
        self._shaping = Shaping(self.scorer, weight, cap, charge_quitting, abstain)
        self._threshold = 0.5 if gate is True else float(gate)
        self._account, self._reading = Account(cap), Reading()

    def reset(self, **options: Any) -> Start:
        obs, info = self.env.reset(**options)
        self._account, self._reading = Account(self._shaping.cap), Reading()
        return obs, self._annotated(info)

    def step(self, action: Any) -> Step:
        turns: list[Turn] = []
        admitted: list[tuple[Change, Verdict]] = []
        gates = [partial(self._objection, admitted)] if self._threshold else []
        memory = self._core.memory
        memory.gates += gates
        try:
            obs, reward, terminated, truncated, info = self._watched_step(action, turns.append)
        finally:
            memory.gates = [gate for gate in memory.gates if gate not in gates]

        changes = [change for turn in turns for change in turn.changes]
        judged = {id(change): verdict for change, verdict in admitted}  # by the gate
        others = [change for change in changes if id(change) not in judged]
        verdicts = self._shaping.judge([change.pair() for change in others])
        judged.update(zip(map(id, others), verdicts, strict=True))
        self._reading = self._reading.after(turns, memory)
        self._account = self._shaping.charged(
            self._account,
            Happenings.of(turns, self._reading, memory.budget),
            [judged[id(change)] for change in changes],
            info,
            terminated or truncated,
        )
        shaped = float(reward) + self._account.shaped
        return obs, shaped, terminated, truncated, self._annotated(info)

    def _objection(self, admitted: list[tuple[Change, Verdict]], change: Change) -> str:
        [own] = self._shaping.judge([change.pair()])
        earlier = (verdict.p_safe for _, verdict in admitted if verdict.trusted)
        p_safe = math.prod(earlier, start=self._account.compression.p_safe) * own.p_safe
        if p_safe >= self._threshold or not own.trusted:
            admitted.append((change, own))
            return ""
        return (
            f"Refused: this would probably lose something that you need (P(SAFE) {p_safe:.2f}). "
            "Say what it holds, with its names, numbers and paths, in the summary or a file first."
        )

    def _annotated(self, info: Info) -> Info:
        return info | {
            "condensations": self._shaping.annotated(info["condensations"], self._account.verdicts),
            "memrm_reward": self._account.shaped,
            "memrm_scorer": self._shaping.scorer_name,
        }

    def save_state(self) -> Any:
        return self._account, self._reading

    def load_state(self, state: Any, obs: Observation, info: Info) -> Start:
        self._account, self._reading = state
        return obs, self._annotated(info)
