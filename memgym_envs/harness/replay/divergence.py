"""Whether a policy would still take the recorded action, asked only where the context changed."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from memgym_envs.agents.model import chat_within_window
from memgym_envs.harness.replay.diagnosis import canonical, commands_in
from memgym_envs.harness.replay.recorded_episodes import (
    DEFAULT_BUDGET,
    Frame,
    RecordedEpisode,
    as_recorded_episode,
)
from memgym_envs.memory_spaces.actions import calls_in, checked_action
from memgym_envs.memory_spaces.messages import Message, calls_of, copy_messages
from memgym_envs.memory_spaces.model import Model, Reply, Tools
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.memory_spaces.strategies import make_strategy
from memgym_envs.memory_spaces.tokens import token_counter
from memgym_envs.models.backend import calls_as_text
from memgym_envs.wrappers.chat_actions import reply_action
from memgym_envs.wrappers.tools_in_prompt import describe_tools

ASKS = ("events", "first", "changed")
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def inferred_tools(recorded: RecordedEpisode) -> Tools:
    """Most logs hold no schemas. The calls in them show the tools' names and arguments."""
    found: dict[str, dict[str, Any]] = {}
    for name, text in (call for step in recorded.steps for each in step for call in calls_of(each)):
        properties = found.setdefault(name, {})
        try:
            for key, value in json.loads(text).items():
                properties[key] = {"type": _JSON_TYPES.get(type(value), "string")}
                properties[key] |= {"items": {}} if isinstance(value, list) else {}
        except (ValueError, AttributeError, RecursionError):
            continue
    return [function_tool(name, "", properties, []) for name, properties in found.items()]


def _actions(action: Mapping[str, Any]) -> list[str]:
    calls = calls_in(checked_action(action))
    done = (call.get("task") or call.get("memory") or call.get("function") for call in calls)
    return [canonical(each) for each in done if each]


def _actions_in(reply: Message | Reply, tools: Tools, talk_tool: str | None) -> list[str]:
    """Two replies in prose alone are the same action, since no wording is the right one."""
    called = _actions(reply_action(reply, tools, 0, talk_tool)) if tools else []
    message = reply.message if isinstance(reply, Reply) else reply
    return called or ([canonical(commands_in(message))] if message["content"].strip() else [])


class Divergence:
    """Watches one episode's frames. With `control` it also asks with the recorded prompt."""

    def __init__(
        self,
        recorded: RecordedEpisode,
        policy: Any,
        budget: int,
        ask: str,
        control: bool,
        text_actions: bool,
    ) -> None:
        if ask not in ASKS:
            raise ValueError(f"ask must be one of {', '.join(ASKS)}, not {ask!r}.")
        self._episode, self._policy, self._budget, self._ask = recorded, policy, budget, ask
        self._tools = recorded.tools or inferred_tools(recorded)
        self._talk_tool = recorded.talk_tool
        self._as_text = text_actions or not getattr(policy, "takes_tools", True)
        self._recorded = recorded.prompts() if control else None
        self._total, self._changed = 0, False
        self._judged: list[dict[str, Any]] = []

    def see(self, frame: Frame) -> None:
        recorded = next(self._recorded)[0] if self._recorded else None
        self._changed = bool(frame.losses) or (self._changed and self._ask == "changed")
        action = self._episode.action_after(frame.step)
        if not action or frame.step < self._episode.copied.steps:
            return
        self._total += 1
        if not self._changed or (self._ask == "first" and self._judged):
            return
        expected, chosen = (
            _actions_in(action, self._tools, self._talk_tool),
            self._choice(frame.messages, frame),
        )
        verdict = {"step": frame.step + 1, "recorded": expected, "chosen": chosen}
        verdict["diverged"] = chosen != expected
        if recorded:
            verdict["control_diverged"] = self._choice(recorded, frame) != expected
        self._judged.append(verdict)

    def _choice(self, prompt: list[Message], frame: Frame) -> list[str]:
        if not hasattr(self._policy, "chat"):
            budget = np.array([frame.tokens, self._budget], dtype=np.int64)
            memory: dict[str, Any] = {"files": [], "results": []}
            action = self._policy(
                {"messages": copy_messages(prompt), "memory": memory, "budget": budget}
            )
            return _actions({"task": action} if isinstance(action, str) else action)
        tools = () if self._episode.settings.get("tools_in_prompt") else self._tools
        if self._as_text and tools:
            first, *rest = calls_as_text(prompt)
            first["content"] += f"\n\n{describe_tools(tools)}"
            prompt, tools = [first, *rest], ()
        return _actions_in(
            chat_within_window(self._policy, prompt, tools)[0], self._tools, self._talk_tool
        )

    def result(self) -> dict[str, Any]:
        return rates([{"total_steps": self._total, "judged": self._judged}]) | {
            "judged": self._judged
        }


def rates(episodes: list[dict[str, Any]]) -> dict[str, Any]:
    """Savings are against asking the policy at every step, as a rerun of the same length would."""
    judged = [verdict for episode in episodes for verdict in episode["judged"]]
    total = sum(episode["total_steps"] for episode in episodes)
    controls = [verdict["control_diverged"] for verdict in judged if "control_diverged" in verdict]
    calls = len(judged) + len(controls)
    return {
        "total_steps": total,
        "policy_calls": calls,
        "policy_call_savings": 1 - calls / total if total else None,
        "divergence_rate": sum(each["diverged"] for each in judged) / len(judged)
        if judged
        else None,
        "control_divergence_rate": sum(controls) / len(controls) if controls else None,
    }


class ObservationReplayRunner:
    """Measures how often a strategy would change the actions of a recorded episode.

    It feeds the recorded observations to the strategy, asks the policy what it would do with the
    resulting prompt, and then always goes on with the recorded action.

    Args:
        policy: A `Model`, or a function from an observation to a command.
        strategy: A strategy's name, class or instance.
        budget: The most tokens in the context.
        ask: When to ask the policy: after all "events", after the "first" event only, or at every
            step once the context has "changed".
        control: Whether to ask with the recorded prompt too, which shows how often the policy
            differs from the recording by chance.
        writer: The model that writes the strategy's summaries and notes.
        tokenizer: What counts tokens, as the `tokenizer` of `MemoryEnv`.
        text_actions: Whether to describe the tools in the prompt, in place of sending schemas.
    """

    def __init__(
        self,
        policy: Any,
        strategy: Any = "none",
        budget: int = DEFAULT_BUDGET,
        *,
        ask: str = "events",
        control: bool = False,
        writer: Model | None = None,
        tokenizer: Any = None,
        text_actions: bool = False,
    ) -> None:
        self._strategy = make_strategy(strategy, model=writer)
        self._budget, self._count = budget, token_counter(tokenizer)
        self._options = (policy, budget, ask, control, text_actions)

    def run(self, recording: Any) -> dict[str, Any]:
        """Replay one episode.

        Args:
            recording: A `Trajectory`, a list of messages, a file, or an item of `read_episodes`.

        Returns:
            A dict with `divergence_rate`, `control_divergence_rate`, `total_steps`, `policy_calls`,
            `policy_call_savings`, and the verdict at each step that was `judged`.
        """
        recorded = as_recorded_episode(recording)
        divergence = Divergence(recorded, *self._options)
        for frame in recorded.under(self._strategy, self._budget, self._count):
            divergence.see(frame)
        return divergence.result()
