"""The MemGym paper's names for the agent, the runner and the environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from memgym_envs.env import MemoryEnv
from memgym_envs.harness.episodes import play
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.memory_spaces.strategies.paper_api import FilteredContext
from memgym_envs.utils.json_files import StrPath
from memgym_envs.wrappers import ManagedMemory, RecordTrajectory

BaseMemoryEnvironment = MemoryEnv


@dataclass
class AgentAction:
    """What `BaseAgent.act` returns: the action for `env.step`, and any notes of your own."""

    action: Any  # a command, or an action dict
    metadata: dict[str, Any] = field(default_factory=dict)


class BaseAgent(ABC):
    """An agent in the MemGym paper's interface. Calling one with an observation gives its action.

    A subclass defines `act`, in which `context.content` is the prompt's messages.
    """

    @abstractmethod
    def act(self, context: FilteredContext) -> AgentAction: ...

    def reset(self) -> None:  # noqa: B027
        """Called before each episode."""

    def __call__(self, obs: Observation) -> Any:
        chosen = self.act(FilteredContext(obs["messages"], {"tokens": int(obs["budget"][0])}))
        return getattr(chosen, "action", chosen)


class BaseRunner:
    """The MemGym paper's runner, which plays episodes as `memgym bench` does.

    Args:
        env: A MemGym environment whose memory nothing manages yet.
        agent: A `BaseAgent`, or any function from an observation to an action.
        memory: A `BaseMemoryManager`, or any strategy or its name.
        output_dir: Where the episodes are recorded, if anywhere.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        agent: Any,
        memory: Any = "none",
        output_dir: StrPath | None = None,
    ) -> None:
        self.agent = agent
        self.env: gym.Env[Any, Any] = ManagedMemory(env, memory or "none")
        if output_dir is not None:
            self.env = RecordTrajectory(self.env, output_dir)

    def run_episode(
        self, task_config: Mapping[str, Any] | None = None, seed: int | None = None
    ) -> dict[str, Any]:
        """`task_config` holds the options of `reset`, such as `task_id`."""
        if hasattr(self.agent, "reset"):
            self.agent.reset()
        obs, info = self.env.reset(seed=seed, options=dict(task_config or {}))
        return {"task_id": info["task_id"], "seed": seed, **play(self.env, self.agent, obs, info)}

    def run(
        self, episodes: int | Sequence[Mapping[str, Any]] = 1, seed: int = 0
    ) -> list[dict[str, Any]]:
        """A number of episodes, or one for each `task_config`. The seeds count up from `seed`."""
        configs = [{}] * episodes if isinstance(episodes, int) else episodes
        return [self.run_episode(config, seed + n) for n, config in enumerate(configs)]
