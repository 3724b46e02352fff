"""AutoMem's agent: after each observation a model first logs, then plans and acts."""

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from memgym_envs.agents.model import chat_within_window, with_instructions
from memgym_envs.memory_spaces.actions import CUE, Call
from memgym_envs.memory_spaces.messages import Message, without_status
from memgym_envs.memory_spaces.model import Model, Tools
from memgym_envs.memory_spaces.operations import READS, memory_tool, signature
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.track import Track
from memgym_envs.wrappers.base import Core, Env
from memgym_envs.wrappers.chat_actions import spoken
from memgym_envs.wrappers.tool_calls import MAX_CALLS, format_advice, text_calls
from memgym_envs.wrappers.tools_in_prompt import worked_example

if TYPE_CHECKING:
    from memgym_envs.memory_spaces.scaffold import Scaffold

_DONE = re.compile(r"(?m)^\W*DONE\W*$")
PhaseReply = dict[str, Any]  # an action without its calls


class LogPlanAgent:
    """An agent that writes to its files after each observation (LOG), then reads and acts (PLAN).

    Call it with an observation to get the next action. Each turn of a model is one step. The agent
    adds its `instructions` to any prompt that lacks them. Wrap the environment in
    `ToolsInPrompt(env, agent.instructions)` so that the budget counts them and recordings hold
    them.

    Args:
        model: The model that chooses the actions. It also keeps the files, unless there is a
            `memory_model`.
        env: An environment wrapped in `Scaffolded`. It is not changed.
        memory_model: A second model, which writes and reads the files and never acts.

    Attributes:
        overflows: The number of prompts that a model found too long.
    """

    def __init__(self, model: Model, env: Env, memory_model: Model | None = None) -> None:
        if not env.has_wrapper_attr("scaffold"):
            raise TypeError("LogPlanAgent needs a scaffold. Wrap the environment in Scaffolded.")
        self.model, self.memory_model, self.overflows = model, memory_model, 0
        self.name = model.name + (f" with memory by {memory_model.name}" if memory_model else "")
        self._scaffold: Scaffold = env.get_wrapper_attr("scaffold")
        self._turns = self._scaffold.memory.turns
        self._core = cast(Core, env.unwrapped)

    def __call__(self, obs: Observation) -> dict[str, Any]:
        messages = obs["messages"]
        phase, turn = cue_in(messages)
        if not phase:  # nothing has happened that could be logged, and the files are yet to come
            return self._action({"reply": "Ready."}, [], "PLAN")
        if phase == "LOG":
            return self._log(messages, turn)
        if phase == "PLAN" and self.memory_model:
            reply, calls = self._ask(self.memory_model, messages)
            if reads := [call for call in calls if _reads(call)]:
                if any("task" in call for call in calls):
                    return self._action({}, reads, "ACT")  # the reply would show the stripped move
                following = ("PLAN", turn + 1) if turn < self._turns else ("ACT", 1)
                return self._action(reply, list(map(_read_only, calls)), *following)
            phase, turn = "ACT", 1
        return self._plan(messages, phase, turn)

    def _log(self, messages: Sequence[Message], turn: int) -> dict[str, Any]:
        reply, calls = self._ask(self.memory_model or self.model, messages)
        attempts = any("task" in call for call in calls)
        is_done = _DONE.search(reply["reply"])
        goes_on = calls and not attempts and turn < self._turns and not is_done
        following = ("LOG", turn + 1) if goes_on else ("PLAN", 1)
        kept = [call for call in calls if "task" not in call]
        return self._action({"reply": _logged(kept)} if attempts else reply, kept, *following)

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

    def _ask(self, model: Model, messages: Sequence[Message]) -> tuple[PhaseReply, list[Call]]:
        tools = self._core.tools
        prompt = with_instructions(messages, self.instructions(tools))
        role = "reasoner" if model is self.model else "writer"
        reply, shortened = chat_within_window(model, prompt, (), role)
        self.overflows += shortened
        said = spoken(reply.message)
        calls = text_calls(said["reply"], [*tools, memory_tool()], is_whole=not reply.cut_off)
        return said, calls[:MAX_CALLS]

    def _action(
        self, reply: PhaseReply, calls: list[Call], phase: str, turn: int = 1
    ) -> dict[str, Any]:
        cue: Call = {"error": f"[{phase} {turn}/{self._turns}]"}
        return {"reply": "", **reply, "calls": [*(calls or [{"error": "Noted."}]), cue]}

    def instructions(self, tools: Tools) -> str:
        """Return the text that tells the models about the files, the two phases and the tools."""
        return log_plan_instructions(self._scaffold, self._core.track, tools)


def log_plan_instructions(scaffold: "Scaffold", track: Track, tools: Tools) -> str:
    rules = scaffold.memory
    example = {"op": "search", "query": "..."}
    if rules.files and (first := rules.files[0]).write in rules.operations:
        key = {"key": "..."} if first.write == "upsert" else {}
        example = {"op": first.write, "path": first.path, **key, "text": "..."}
    files = (
        f"- {file.path}: {file.holds}" + " Write it with upsert." * (file.write == "upsert")
        for file in rules.files
    )
    shown, reply = worked_example(tools, track)
    parts = [
        "Earlier steps leave your context, and only your files last.",
        *files,
        f"The file operations are {' '.join(map(signature, rules.operations))}. Run one so:",
        f"```memory\n{json.dumps(example)}\n```",
        "Each step ends with the phase that you are in.",
        f"LOG: {rules.log} Take no action. End with a line that says DONE.",
        f"PLAN or ACT: {rules.plan} You may read files, but not write.",
        f"For example, on seeing {json.dumps(shown, ensure_ascii=False)} you could act so:",
        reply,
        *(json.dumps(tool["function"]) for tool in tools),
        scaffold.play.advice,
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
