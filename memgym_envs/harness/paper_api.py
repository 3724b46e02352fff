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
    """What `BaseAgent.act` returns.

    Attributes:
        action: The action for `env.step`.
        metadata: Any notes of your own.
    """

    action: Any  # a command, or an action dict
    metadata: dict[str, Any] = field(default_factory=dict)


class BaseAgent(ABC):
    """An agent in the MemGym paper's interface. Calling one with an observation gives its action.

    A subclass defines `act`, in which `context.content` is the prompt's messages.
    """

    @abstractmethod
    def act(self, context: FilteredContext) -> AgentAction:
        """Choose the next action from the messages in `context.content`."""

    def reset(self) -> None:  # noqa: B027
        """Forget the last episode. It is called before each episode."""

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
        """Play one episode.

        Args:
            task_config: The options of `reset`, such as `task_id`.
            seed: The seed of `reset`.

        Returns:
            The episode's figures, including `task_id`, `score`, `end_reason`, `steps` and `tokens`.
        """
        if hasattr(self.agent, "reset"):
            self.agent.reset()
        obs, info = self.env.reset(seed=seed, options=dict(task_config or {}))
        return {"task_id": info["task_id"], "seed": seed, **play(self.env, self.agent, obs, info)}

    def run(
        self, episodes: int | Sequence[Mapping[str, Any]] = 1, seed: int = 0
    ) -> list[dict[str, Any]]:
        """Play several episodes, and return what `run_episode` does for each.

        Args:
            episodes: The number of episodes, or a `task_config` for each.
            seed: The first episode's seed. The seeds count up from it.
        """
        configs = [{}] * episodes if isinstance(episodes, int) else episodes
        return [self.run_episode(config, seed + n) for n, config in enumerate(configs)]
