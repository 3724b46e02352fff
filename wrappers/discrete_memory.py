"""Memory as one choice in four, for learners that take numbers."""

import itertools
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.hooks import Hooks
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import Info, Observation, View
from memgym_envs.memory_spaces.strategies.base import HEADING_TOKENS, Passive
from memgym_envs.memory_spaces.strategies.extraction import (
    TROUBLE,
    choose,
    key_terms,
    plain,
    statements,
    statements_in,
    words,
)
from memgym_envs.wrappers.base import Env, MemoryWrapper

KEEP, DROP, PIN, SAVE = range(4)
PINNED_SHARE = 0.5  # of the room that the task leaves
SAVED_SHARE = 0.3  # of a step
_LEAST_TO_SAVE = 4 * HEADING_TOKENS
FEATURES = (
    "context_used",
    "step_size",
    "names_from_task",
    "names_from_commands",
    "words_from_task",
    "words_beside_names",
    "new_command",
    "new_names_in_command",
    "trouble",
)
_FULL_MATCH = 3  # shared words in one statement
_FULL_SIZE = 2000  # characters


def step_features(obs: Observation) -> NDArray[np.float32]:
    """In the order of `FEATURES`, each from 0 to 1. A match is that of the best statement."""
    task, *history = map(text_of, obs["messages"][1:])
    said = [n for n, each in enumerate(obs["messages"][2:]) if each["role"] == "assistant"]
    *earlier, command = [plain(history[n]) for n in said] or [""]
    answer = "\n".join(history[said[-1] + 1 :]) if said else ""
    task_names, task_words = key_terms(plain(task)).keys(), set(words(plain(task)))
    earlier_names = set(itertools.chain(*map(key_terms, earlier)))
    command_names = earlier_names | key_terms(command).keys()
    name_words = {word for name in command_names | task_names for word in words(name)}

    matches = [(0, 0, 0, 0)]
    for statement in statements(answer):
        names, shared = key_terms(statement).keys(), task_words.intersection(words(statement))
        in_task, in_commands = len(names & task_names), len(names & command_names)
        others = len(shared - name_words)
        matches.append((in_task, in_commands, others, others * (max(in_task, in_commands) > 1)))
    used, limit = obs["budget"]
    values = [
        used / limit,
        len(answer) / _FULL_SIZE,
        *np.max(matches, axis=0) / _FULL_MATCH,
        bool(said) and command not in earlier,
        len(command_names - earlier_names) / _FULL_MATCH,
        bool(TROUBLE.search(answer)),
    ]
    return np.array(values, dtype=np.float32).clip(0, 1)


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
    """Makes memory a choice among four actions, for learners that work with numbers.

    The action space is `Discrete(4)`, and says what becomes of the newest step: keep it, drop it,
    pin it, or replace it with a pinned excerpt. The choice is carried out after the reasoner's next
    action. A choice that `action_masks()` rules out counts as keep. The observation is a `Box` of
    nine numbers from 0 to 1. Rewards and endings are unchanged.

    Args:
        env: A `FixedReasoner` whose memory no other wrapper manages.

    Attributes:
        features: The names of the nine numbers in an observation.
    """

    choices = ("keep", "drop", "pin", "save")
    features = FEATURES

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._check_sole_manager()
        if not isinstance(env.action_space, gym.spaces.Dict) or "task" in env.action_space.spaces:
            raise TypeError("DiscreteMemory wraps FixedReasoner(env, reasoner).")
        self.action_space = gym.spaces.Discrete(len(self.choices))
        self.observation_space = gym.spaces.Box(0, 1, (len(FEATURES),), np.float32)
        self._strategy = _Choice()

    def hooks(self) -> Hooks:
        return Hooks(self._strategy)

    def action_masks(self) -> NDArray[np.bool_]:
        """Return which of the four choices are allowed, as sb3-contrib's `MaskablePPO` expects.

        `info["action_mask"]` holds the same array.
        """
        memory = self._core.memory
        if len(blocks := memory.context.blocks) < 2 or memory.off_record:
            return np.array([True, False, False, False])
        room = memory.budget - memory.reserve - memory.tool_tokens - blocks[0].tokens
        size = blocks[-1].tokens
        return np.array([True, True, size <= room * PINNED_SHARE, size >= _LEAST_TO_SAVE])

    def _seen(self, obs: Observation, info: Info) -> tuple[Any, Info]:
        return step_features(obs), info | {"action_mask": self.action_masks()}

    def reset(self, **options: Any) -> tuple[Any, Info]:
        return self._seen(*super().reset(**options))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        if not self.action_space.contains(action):
            raise ValueError(
                f"The action is 0 to 3, for {', '.join(self.choices)}: not {action!r}."
            )
        self._strategy.choice = int(action) if self.action_masks()[int(action)] else KEEP
        obs, reward, terminated, truncated, info = super().step([])
        features, info = self._seen(obs, info)
        return features, reward, terminated, truncated, info

    def save_state(self) -> None:
        return None

    def load_state(self, state: Any, obs: Observation, info: Info) -> tuple[Any, Info]:
        return self._seen(obs, info)
