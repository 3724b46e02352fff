"""The one environment behind every MemGym id."""

import copy
import inspect
import json
from collections.abc import Callable, Container, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from memgym_envs.episode import (
    RESET_OPTIONS,
    EpisodeProgress,
    choose_task,
    return_to_difficulty,
    whole_number,
)
from memgym_envs.memory_spaces import spaces
from memgym_envs.memory_spaces.actions import (
    checked_action,
    step_messages,
    text_tool,
)
from memgym_envs.memory_spaces.events import State
from memgym_envs.memory_spaces.facts import Fact, with_tuples
from memgym_envs.memory_spaces.hooks import LASTING, Hooks, HookScope, lasting_hooks
from memgym_envs.memory_spaces.messages import copy_messages, step_mark, transcript
from memgym_envs.memory_spaces.off_record import OffRecordMemory
from memgym_envs.memory_spaces.operations import memory_tool
from memgym_envs.memory_spaces.protocols import (
    INFRASTRUCTURE_ENDINGS,
    GateHook,
    Info,
    Observation,
    Strategy,
    Transition,
)
from memgym_envs.memory_spaces.tokens import token_counter, tokenizer_name
from memgym_envs.track import Track
from memgym_envs.utils.imports import resolve
from memgym_envs.utils.vector_envs import own_option

_LIMITS = ("step_limit", "memory_step_limit")
_MEMORY_ADVICE = (
    "When the context is full, its oldest steps are lost. Use the memory tool to keep what you "
    "will need."
)
_FILES_ADVICE = "Your memory files last for the whole task, and hold up to {} tokens in all."


def default_reserve(budget: int) -> int:
    return min(budget // 16, 1024)


def make_track(maker: Callable[..., Track], split: str, options: dict[str, Any]) -> Track:
    signature = inspect.signature(maker)
    try:
        signature.bind(split=split, **options)
    except TypeError as error:
        if "'split'" in str(error):
            raise TypeError("A track's __init__ must take split, and pass it to Track's.") from None
        known = [*list(inspect.signature(MemoryEnv).parameters)[1:-1], *signature.parameters]
        raise TypeError(f"The track {error}. Use: {', '.join(dict.fromkeys(known))}.") from None
    return maker(split=split, **options)


class MemoryEnv(gym.Env[Observation, Any]):
    """The environment behind every MemGym id: a world, seen through a context of limited size.

    Make one with `gym.make`, as in `gym.make("MemGym/DR-v0", budget=4000)`. The id chooses the
    track, which supplies the tasks, the tools and the reward. This class keeps the agent's context
    within a token budget, and holds its memory files. When the context is too large, the oldest
    steps that are not pinned are dropped.

    **Observation.** A dict with three keys.

    - `messages` is the exact prompt, as a list of OpenAI chat messages.
    - `memory` has `files`, which lists each file's `path`, `lines` and `tokens`, and `results`,
      which gives the `op`, `ok` and `text` of each operation in this step.
    - `budget` is an int64 array of the tokens used and the budget.

    **Action.** A dict with three keys, any of which may be left out.

    - `memory` is a list of operations, such as `{"op": "append", "path": "notes.md", "text":
      "..."}`. They run first, in order. One that fails changes nothing, and its result says why.
    - `task` is the command for the track. Without one, the world stands still for this step.
    - `reply` is the model's raw output, which the context shows in place of the action.

    **Reward.** The reward is the track's own, and a step with no command earns 0. The wrapper
    `MemRMReward` adds a reward for keeping memory well.

    **Episode end.** `info["end_reason"]` is None until the episode ends.

    - The episode is terminated by one of the track's own endings, such as `solved`, or by
      `model_refused`.
    - It is truncated by `step_limit`, by `memory_step_limit`, or by a failure of infrastructure:
      `sandbox_error`, `browser_error`, `model_error`, or an ending that starts with
      `infrastructure_`. Leave those failures out of any score.

    **Info.** A track may add keys of its own to these.

    - `step` counts the steps, and `task_id` names the task.
    - `difficulty` is the preset in force, on a track that generates its tasks.
    - `task_reward` is the track's reward for this step, which no wrapper changes.
    - `condensations` lists an `Event` for each change in this step that removed text.
    - `end_reason` is described above.

    Args:
        track: A `Track` class, or its "module:name". The id supplies it, and may also set other
            defaults for the budgets and the step limits.
        budget: The most tokens for the messages, the tool schemas and the reserve together.
        memory_budget: The most tokens for all memory files together, including their paths.
        reserve: Tokens kept free for the model's reply. The default is a 16th of the budget, up to
            1024.
        tokenizer: What counts tokens: a Hugging Face Hub id or a folder (extra `llm`), a loaded
            tokenizer, or a function from a text to its count. The default is `estimate_tokens`.
        max_steps: The most steps with a command. The default is the track's.
        max_memory_steps: The most steps without a command. The default is `max_steps`.
        split: Which of the track's tasks are played, such as "train" or "test".
        render_mode: "ansi" for the prompt as text, "rgb_array" for a picture on a track that has
            pictures, or "human" to print each step.
        keep_files: Whether the memory files are kept from one episode to the next.
        **options: The track's own arguments.

    Attributes:
        track: The `Track` that is being played.
    """

    metadata = {"render_modes": ["ansi", "human", "rgb_array"], "render_fps": 1}

    def __init__(
        self,
        track: str | Callable[..., Track],
        *,
        budget: int = 4000,
        memory_budget: int = 2000,
        reserve: int | None = None,
        tokenizer: Any = None,
        max_steps: int | None = None,
        max_memory_steps: int | None = None,
        split: str = "train",
        render_mode: str | None = None,
        keep_files: bool = False,
        **options: Any,
    ) -> None:
        budget = whole_number("budget", budget, 1)
        reserve = whole_number(
            "reserve", default_reserve(budget) if reserve is None else reserve, 0
        )
        if reserve >= budget:
            raise ValueError(f"reserve={reserve} is part of budget={budget}: it must be smaller.")
        memory_budget = whole_number("memory_budget", memory_budget, 0)
        self.memory = OffRecordMemory(budget, memory_budget, reserve, token_counter(tokenizer))
        self._tokenizer_name = tokenizer_name(tokenizer)
        self.track = make_track(resolve(track), split, options)
        max_steps = self.track.max_steps if max_steps is None else max_steps
        self.max_steps = whole_number("max_steps", max_steps, 1)
        self._max_memory_steps = whole_number(
            "max_memory_steps", max_steps if max_memory_steps is None else max_memory_steps, 0
        )
        self.memory.fields = self.track.summary_fields
        self._has_pictures = type(self.track).picture is not Track.picture
        modes = ["ansi", "human", *["rgb_array"] * self._has_pictures]
        if render_mode not in (None, *modes):
            raise ValueError(f"render_mode must be {' or '.join(modes)}, not {render_mode!r}.")
        self.metadata, self.render_mode = {**self.metadata, "render_modes": modes}, render_mode
        self.keep_files = keep_files
        self.observation_space = spaces.observation_space(budget)
        self.action_space = spaces.action_space()
        self._hooks: list[Hooks] = []  # of the calls under way, the outermost first
        self._attached: dict[str, Hooks] = {}
        self._lasting = Hooks()  # of this episode
        # For vector wrappers: what lasts for an episode and goes into its snapshots, and what is
        # handed to the next `visit`.
        self.episode_state: dict[str, Any] = {}
        self.visit_argument: Any = None
        self._episode: EpisodeProgress | None = None

    @property
    def task_ids(self) -> list[str]:
        """The ids of the tasks in this environment's split."""
        return list(self.track.task_ids)

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The tool schemas to send to a model, with `memory` unless a strategy manages memory."""
        tools = copy.deepcopy(list(self.track.tools))
        return [*tools, memory_tool()] if self.memory.strategy is None else tools

    @property
    def tools_in_prompt(self) -> bool:
        return self._lasting.describe_tools is not None

    @property
    def max_memory_steps(self) -> int:
        return self._memory_step_limit(self._lasting)

    def _memory_step_limit(self, hooks: Hooks) -> int:
        return self._max_memory_steps if hooks.max_memory_steps is None else hooks.max_memory_steps

    @property
    def world_seed(self) -> int:
        """What the track started from. With the task id, it fixes the episode."""
        return self._started().seed

    @property
    def task_steps(self) -> int:
        return self._started().task_steps

    @property
    def task_reward(self) -> float:
        """Of the latest step."""
        return self._started().reward

    @property
    def end_reason(self) -> str | None:
        return self._episode.end_reason if self._episode else None

    def facts(self) -> Sequence[Fact]:
        """Return the declared facts that are still needed. Keep them from the policy."""
        return [with_tuples(fact) for fact in self.track.facts()]

    def visit(self, visitor: Callable[["MemoryEnv"], Any]) -> Any:
        """For vector wrappers, which reach an environment in another process through `call`."""
        return visitor(self)

    def hooked(self, *hooks: Hooks) -> HookScope:
        """Return a context manager within which resets, steps and restores use these hooks too."""
        return HookScope(self._hooks, hooks)

    def adopt(self, kept: Container[str] = LASTING) -> None:
        """Makes the hooks of the calls under way last, beside the earlier ones that are `kept`."""
        self._run_under(lasting_hooks(self._hooks, self._lasting, kept))

    def _run_under(self, lasting: Hooks) -> None:
        self._lasting, self.memory.strategy = lasting, lasting.strategy

    def attach(self, name: str, hooks: Hooks) -> None:
        """For vector wrappers, which cannot surround a step: a gate or a watcher for all steps."""
        self._attached[name] = hooks

    def attached(self, name: str) -> Hooks:
        return self._attached[name]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        """Start an episode, and return its first observation and info.

        Args:
            seed: Decides which task is drawn, and the world's seed.
            options: `task_id` picks the task, and `world_seed` sets the track's own seed. On a
                generated track, `difficulty` chooses a preset for this episode and later ones. It
                changes the tasks, and leaves the budgets and the step limits as they are.

        Raises:
            ValueError: An option is unknown or wrong, or the instructions, the task, the tools and
                the reserve leave under 160 tokens of the budget for a step.
        """
        super().reset(seed=seed)
        self._episode, self.episode_state = None, {}
        self.adopt(kept=())
        options = dict(options or {})
        own = {
            name: own_option(self, name, options[name]) for name in RESET_OPTIONS if name in options
        }
        difficulty = self.track.difficulty
        try:
            episode = choose_task(self.track, self.np_random, options | own)
            statement = self.track.start(episode.task_id, episode.seed)
            describe = self._lasting.describe_tools
            advice = self._memory_advice()
            parts = [self.track.instructions, advice, describe(self.tools) if describe else ""]
            messages = [
                {"role": "system", "content": "\n\n".join(filter(None, parts))},
                {"role": "user", "content": f"{step_mark(0)}\n{statement}"},
            ]
            tools = "" if describe else json.dumps(self.tools)
            files = self.memory.on_record.files
            kept = {path: file.text for path, file in files.items() if self.keep_files}
            self.memory.start(messages, self.memory.count(tools), {**kept, **self.track.files()})
        except BaseException:
            self.track.close()
            return_to_difficulty(self.track, difficulty)
            raise
        self._episode = episode
        return self._observe(episode)

    def _memory_advice(self) -> str:
        strategy, files = self.memory.strategy, _FILES_ADVICE.format(self.memory.memory_budget)
        if strategy is None:
            return f"{_MEMORY_ADVICE} {files}"
        return files if getattr(strategy, "leaves_files_to_policy", False) else ""

    def _started(self) -> EpisodeProgress:
        if self._episode is None:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
        return self._episode

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, Info]:
        """Run the action's memory operations, and then its command.

        Returns:
            The observation, the reward, `terminated`, `truncated` and the info.

        Raises:
            TypeError: A part of the action has the wrong type. Nothing has been run.
            gymnasium.error.ResetNeeded: No episode is running.
        """
        checked, episode, memory = checked_action(action), self._started(), self.memory
        if episode.end_reason:
            raise gym.error.ResetNeeded(
                f"The episode is over ({episode.end_reason}). Call reset()."
            )
        (gates, watchers), before = self._step_hooks(), memory.on_record
        self._episode = None  # an exception from here on leaves half a step, so it needs a reset
        memory.begin_step(gates)

        # 1. The policy's operations run, then its task action.
        exchange = episode.run_calls(checked, self.track, memory)
        label = text_tool(self.track.tools)[0]
        messages = step_messages(memory.step, *exchange[:3], label, exchange.attached)
        newest = memory.add_step(messages)
        if keep_context := next(filter(None, (each.keep_context for each in self._hooks)), None):
            newest = keep_context(newest, bool(episode.end_reason or self._forced_ending(episode)))
        else:
            # 2. A strategy sees the uncut step, and its operations run.
            memory.run_strategy(newest)
            # 3. A step that could not fit even alone is cut.
            memory.cut_newest()
            # 4. Over budget, the oldest steps go.
            memory.evict_oldest()
            memory.show_status()

        episode.results = memory.as_shown(exchange.results)
        episode.end_reason = episode.end_reason or self._forced_ending(episode)
        self._episode = episode
        if watchers:
            happened = newest.messages, episode.observed, memory.changes
            transition = Transition(memory.step, checked, *happened, memory.state, before)
            for watch in watchers:
                watch(transition)
        truncated = episode.end_reason in _LIMITS or episode.end_reason in INFRASTRUCTURE_ENDINGS
        terminated = bool(episode.end_reason) and not truncated
        observation, info = self._observe(episode)
        return observation, episode.reward, terminated, truncated, info

    def _step_hooks(self) -> tuple[list[GateHook], list[Callable[[Transition], None]]]:
        gates, watchers = [], []
        for each in (*self._attached.values(), *self._hooks):
            if each.gate:
                gates.append(each.gate)
            if each.watch:
                watchers.append(each.watch)
            if each.strategy is not None and each.strategy is not self.memory.strategy:
                self._take_over(each.strategy)
        return gates, watchers

    def _take_over(self, strategy: Strategy) -> None:
        """A manager joins a running episode, if that has none. The prompt stays as it is."""
        if (running := self.memory.strategy) is not None:
            raise TypeError(
                f"{type(running).__name__} manages this episode's memory, so "
                f"{type(strategy).__name__} cannot. Reset through the wrapper that you step."
            )
        self.adopt()
        strategy.reset()

    def _forced_ending(self, episode: EpisodeProgress) -> str | None:
        if episode.task_steps >= self.max_steps:
            return "step_limit"
        if episode.memory_steps > self.max_memory_steps:
            return "memory_step_limit"
        return self.memory.failure.end_reason if self.memory.failure else None

    def _observe(self, episode: EpisodeProgress) -> tuple[Observation, Info]:
        memory = self.memory
        files = [
            {"path": path, "lines": file.lines, "tokens": file.tokens}
            for path, file in sorted(memory.files.items())
        ]
        observation = {
            "messages": copy_messages(memory.context.messages),
            "memory": {"files": files, "results": [result.copy() for result in episode.results]},
            "budget": np.array([memory.used, memory.budget], dtype=np.int64),
        }
        events = [change.event for change in memory.changes]
        info = {
            **self.track.info(),
            "step": memory.step,
            "task_id": episode.task_id,
            **({"difficulty": episode.difficulty} if self.track.difficulties else {}),
            "task_reward": episode.reward,
            "condensations": [{**event, "forgotten": event["forgotten"][:]} for event in events],
            "end_reason": episode.end_reason,
        }
        if self.render_mode == "human":
            newest = [block for block in memory.context.blocks[-2:] if block.last == memory.step]
            print(transcript([message for block in newest for message in block.messages]) + "\n")
        return observation, info

    def render(self) -> Any:
        """Return the track's picture, or else the prompt as text. Mode `human` returns None."""
        if self._has_pictures and self.render_mode in (None, "rgb_array"):
            self._started()
            return self.track.picture()
        return None if self.render_mode == "human" else transcript(self.memory.context.messages)

    def close(self) -> None:
        """Release what the track holds, such as a sandbox or a browser."""
        self._episode = None
        self.track.close()

    def settings(self) -> dict[str, Any]:
        """What two environments must share to be alike."""
        return self._settings(self._lasting)

    def _settings(self, hooks: Hooks) -> dict[str, Any]:
        memory = self.memory
        return {
            "track": type(self.track).__qualname__,
            "budget": memory.budget,
            "memory_budget": memory.memory_budget,
            "reserve": memory.reserve,
            "tokenizer": self._tokenizer_name,
            "tools_in_prompt": hooks.describe_tools is not None,
            "max_steps": self.max_steps,
            "max_memory_steps": self._memory_step_limit(hooks),
        }

    def save_state(self) -> dict[str, Any]:
        """This environment's part of `memgym_envs.snapshot`."""
        episode, hooks = self._started(), lasting_hooks(self._hooks, self._lasting, LASTING)
        return {
            "settings": self._settings(hooks),
            "hooks": [name for name in LASTING if getattr(hooks, name) is not None],
            "episode": episode.copy(),
            "memory": self.memory.save(),
            "episode_state": copy.deepcopy(self.episode_state),
            "world": self.track.snapshot(),
            "random": (copy.deepcopy(self.np_random), self.np_random_seed),
        }

    def load_state(self, state: dict[str, Any]) -> tuple[Observation, Info]:
        """This environment's part of `memgym_envs.restore`."""
        # Where only an inner layer is restored, the outer ones' hooks must stay as they were.
        hooks = lasting_hooks(self._hooks, self._lasting, state["hooks"])
        for name, value in self._settings(hooks).items():
            if (theirs := state["settings"][name]) != value:
                raise ValueError(f"The snapshot has {name}={theirs} and this environment {value}.")
        self._run_under(hooks)
        return self._load(state)

    def load_counterfactual(
        self, state: dict[str, Any], memory: State, budget: int, strategy: Strategy
    ) -> tuple[Observation, Info]:
        """Go on from a state of this environment with another memory, budget and strategy."""
        self._run_under(self._lasting._replace(strategy=strategy))
        self.memory.budget = budget
        return self._load(state | {"memory": state["memory"]._replace(state=memory)})

    def _load(self, state: dict[str, Any]) -> tuple[Observation, Info]:
        self._episode = None
        episode: EpisodeProgress = state["episode"].copy()
        episode.restore_world(self.track, state["world"])
        self.memory.load(state["memory"])
        self.episode_state = copy.deepcopy(state["episode_state"])
        self._np_random, self._np_random_seed = copy.deepcopy(state["random"])
        self._episode = episode
        return self._observe(episode)
