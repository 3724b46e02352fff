"""Memory as one choice in four, for learners that take numbers."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import Info, Observation, View
from memgym_envs.memory_spaces.strategies.base import HEADING_TOKENS, Passive
from memgym_envs.memory_spaces.strategies.extraction import choose, statements_in
from memgym_envs.wrappers.base import Env, MemoryWrapper
from memgym_envs.wrappers.step_features import FEATURES, step_features

KEEP, DROP, PIN, SAVE = range(4)
PINNED_SHARE = 0.5  # of the room that the task leaves
SAVED_SHARE = 0.3  # of a step
_LEAST_TO_SAVE = 4 * HEADING_TOKENS


class _Choice(Passive):
    """Carries out the choice after the reasoner's next action, which still needs that step."""

    def __init__(self) -> None:
        self.choice = KEEP

    def manage(self, view: View) -> list[Operation]:
        step = view.newest.first - 1
        if self.choice == KEEP or not view.steps or view.steps[-1].first != step:
            return []
        condense, block = {"op": "condense", "first": step, "last": step}, view.steps[-1]
        if self.choice == DROP:
            return [condense]
        if self.choice == PIN:
            return _pin(view, block)
        cues = "\n".join([view.task, *(each.action for each in view.steps)])
        lines = choose(statements_in([block]), cues, int(block.tokens * SAVED_SHARE), view.count)
        saving = [condense | {"summary": "\n".join(lines)}]
        after = view.after(saving)
        return saving + (_pin(after, after.steps[-1]) if lines else [])


def _pin(view: View, block: Block) -> list[Operation]:
    """The oldest pins give way."""
    pinned = [each for each in view.steps if each.pinned]
    held = sum(each.tokens for each in pinned)
    excess = held + block.tokens - (view.limit - view.fixed + held) * PINNED_SHARE
    operations: list[Operation] = []
    while excess > 0 and pinned:
        excess -= pinned[0].tokens
        operations.append({"op": "unpin", "step": pinned.pop(0).first})
    return [*operations, {"op": "pin", "step": block.first}]


class DiscreteMemory(MemoryWrapper):
    """Over `FixedReasoner`: keep, drop, pin or save the newest step, given `features` of it.

    A choice that `action_masks()` rules out counts as keep. See docs/wrappers.md.
    """

    choices = ("keep", "drop", "pin", "save")
    features = FEATURES

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        if not isinstance(env.action_space, gym.spaces.Dict) or "task" in env.action_space.spaces:
            raise TypeError("DiscreteMemory wraps FixedReasoner(env, reasoner).")
        self.action_space = gym.spaces.Discrete(len(self.choices))
        self.observation_space = gym.spaces.Box(0, 1, (len(FEATURES),), np.float32)
        self._core.memory.strategy = self._strategy = _Choice()

    def action_masks(self) -> NDArray[np.bool_]:
        """As sb3-contrib's `MaskablePPO` asks for them. `info["action_mask"]` has the same."""
        memory = self._core.memory
        if len(blocks := memory.context.blocks) < 2 or memory.off_record:
            return np.array([True, False, False, False])
        room = memory.budget - memory.reserve - memory.tool_tokens - blocks[0].tokens
        size = blocks[-1].tokens
        return np.array([True, True, size <= room * PINNED_SHARE, size >= _LEAST_TO_SAVE])

    def _seen(self, obs: Observation, info: Info) -> tuple[Any, Info]:
        return step_features(obs), info | {"action_mask": self.action_masks()}

    def reset(self, **options: Any) -> tuple[Any, Info]:
        return self._seen(*self.env.reset(**options))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        if not self.action_space.contains(action):
            raise ValueError(
                f"The action is 0 to 3, for {', '.join(self.choices)}: not {action!r}."
            )
        self._strategy.choice = int(action) if self.action_masks()[int(action)] else KEEP
        obs, reward, terminated, truncated, info = self.env.step([])
        features, info = self._seen(obs, info)
        return features, reward, terminated, truncated, info

    def load_state(self, state: Any, obs: Observation, info: Info) -> tuple[Any, Info]:
        return self._seen(obs, info)
