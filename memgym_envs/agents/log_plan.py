"""AutoMem's agent: after each observation a model first logs, then plans and acts."""

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from memgym_envs.agents.model import chat_within_window
from memgym_envs.memory_spaces.actions import CUE, Call, text_tool
from memgym_envs.memory_spaces.messages import Message, as_text, without_status
from memgym_envs.memory_spaces.model import Model
from memgym_envs.memory_spaces.operations import READS, memory_tool, signature
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.wrappers.base import Core, Env
from memgym_envs.wrappers.tool_calls import MAX_CALLS, format_advice, text_calls

if TYPE_CHECKING:
    from memgym_envs.memory_spaces.scaffold import Scaffold

_DONE = re.compile(r"(?m)^\W*DONE\W*$")


class LogPlanAgent:
    """A reasoner for a `Scaffolded` environment. Make it before `reset`.

    Each turn of a model is one step. With a `memory_model`, that one logs and consults the files,
    and only `model` commits actions. `overflows` counts the prompts that a model found too long.
    """

    def __init__(self, model: Model, env: Env, memory_model: Model | None = None) -> None:
        if not env.has_wrapper_attr("scaffold"):
            raise TypeError("LogPlanAgent needs a scaffold. Wrap the environment in Scaffolded.")
        self.model, self.memory_model, self.overflows = model, memory_model, 0
        self.name = model.name + (f" with memory by {memory_model.name}" if memory_model else "")
        self._scaffold: Scaffold = env.get_wrapper_attr("scaffold")
        self._turns = self._scaffold.memory.turns
        self._core = cast(Core, env.unwrapped)
        self._core.describe_tools = self._instructions

    def __call__(self, obs: Observation) -> dict[str, Any]:
        messages = obs["messages"]
        phase, turn = cue_in(messages)
        if not phase:  # nothing has happened that could be logged, and the files are yet to come
            return self._action("Ready.", [], "PLAN")
        if phase == "LOG":
            return self._log(messages, turn)
        if phase == "PLAN" and self.memory_model:
            reply, calls = self._ask(self.memory_model, messages)
            if reads := [call for call in calls if _reads(call)]:
                if any("task" in call for call in calls):
                    return self._action("", reads, "ACT")  # the reply would show the stripped move
                following = ("PLAN", turn + 1) if turn < self._turns else ("ACT", 1)
                return self._action(reply, list(map(_read_only, calls)), *following)
            phase, turn = "ACT", 1
        return self._plan(messages, phase, turn)

    def _log(self, messages: Sequence[Message], turn: int) -> dict[str, Any]:
        reply, calls = self._ask(self.memory_model or self.model, messages)
        attempts = any("task" in call for call in calls)
        goes_on = calls and not attempts and turn < self._turns and not _DONE.search(reply)
        following = ("LOG", turn + 1) if goes_on else ("PLAN", 1)
        kept = [call for call in calls if "task" not in call]
        return self._action(_logged(kept) if attempts else reply, kept, *following)

    def _plan(self, messages: Sequence[Message], phase: str, turn: int) -> dict[str, Any]:
        reply, calls = self._ask(self.model, messages)
        calls = list(map(_read_only, calls))
        if any("task" in call for call in calls):
            return self._action(reply, calls, "LOG")
        if (fallback := self._scaffold.play.fallback) and (not calls or turn >= self._turns):
            notice: Call = {"error": f"No action was given, so {fallback} was taken."}
            return self._action(reply, [*calls, notice, {"task": fallback}], "LOG")
        calls = calls or [{"error": f"No action was found. {format_advice(self._core.tools)}"}]
        return self._action(reply, calls, phase, min(turn + 1, self._turns))

    def _ask(self, model: Model, messages: Sequence[Message]) -> tuple[str, list[Call]]:
        reply, shortened = chat_within_window(model, messages, ())
        self.overflows += shortened
        text = as_text(reply.message.get("content"))
        return text, text_calls(text, [*self._core.tools, memory_tool()])[:MAX_CALLS]

    def _action(self, reply: str, calls: list[Call], phase: str, turn: int = 1) -> dict[str, Any]:
        cue: Call = {"error": f"[{phase} {turn}/{self._turns}]"}
        return {"reply": reply, "calls": [*(calls or [{"error": "Noted."}]), cue]}

    def _instructions(self) -> str:
        rules, tools = self._scaffold.memory, self._core.tools
        name, argument = text_tool(tools)
        example = {"op": "search", "query": "..."}
        if rules.files and (first := rules.files[0]).write in rules.operations:
            key = {"key": "..."} if first.write == "upsert" else {}
            example = {"op": first.write, "path": first.path, **key, "text": "..."}
        files = (
            f"- {file.path}: {file.holds}" + " Write it with upsert." * (file.write == "upsert")
            for file in rules.files
        )
        acting = f"Act like this:\n```{name}\n{argument}\n```" if argument else format_advice(tools)
        parts = [
            "Earlier steps leave your context, and only your files last.",
            *files,
            f"The file operations are {' '.join(map(signature, rules.operations))}. Run one so:",
            f"```memory\n{json.dumps(example)}\n```",
            "Each step ends with the phase that you are in.",
            f"LOG: {rules.log} Take no action. End with a line that says DONE.",
            f"PLAN or ACT: {rules.plan} You may read files, but not write. {acting}",
            *(json.dumps(tool["function"]) for tool in tools),
            self._scaffold.play.advice,
        ]
        return "\n".join(filter(None, parts))


def cue_in(messages: Sequence[Message]) -> tuple[str, int]:
    """The phase and its turn. They stand in the prompt, so that the observation stays exact."""
    for message in reversed(messages[2:]):
        if message["role"] == "user" and message["content"].startswith("[step"):
            cue = CUE.search(without_status(message["content"]))
            return (cue[1], int(cue[2])) if cue else ("PLAN", 1)
    return "", 0


def _reads(call: Call) -> bool:
    return "memory" in call and call["memory"].get("op") in READS


def _read_only(call: Call) -> Call:
    if "memory" in call and not _reads(call):
        return {"error": "Not run. Files are only read in this phase: write in LOG."}
    return call


def _logged(calls: Sequence[Call]) -> str:
    """A reply without the action that it tried. An empty one stands for its operations."""
    return "" if any("memory" in call for call in calls) else "DONE"
