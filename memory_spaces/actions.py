"""An action as an ordered list of calls, and the messages that a step leaves in the context."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

from memgym_envs.memory_spaces.messages import Message, attachments, step_mark, without_status
from memgym_envs.memory_spaces.model import ModelError, RequestRefused
from memgym_envs.memory_spaces.operations import OPERATIONS, PLACED, Operation, Result, typed

NOTHING_DONE = "Nothing was done."
# A step's mark, and the lines of its operations' results.
_NOT_THE_WORLD = re.compile(
    rf"(?m)\A\[step \d+\]\n|^(?:\w+ failed: |(?:{'|'.join(OPERATIONS)}): ).*\n?"
    r"(?:(?:\d+\t|\S+:\d+: ).*\n?)*"
)
# Under the LOG/PLAN agent, who speaks next stands at the end of each step.
# ACT is the part of PLAN that falls to the task model, where there are two models.
CUE = re.compile(r"\n?\[(LOG|PLAN|ACT) (\d+)/\d+\]\Z")
_JSON_FIELD = re.compile(r'(?s)"(\w+)"\s*:\s*("[^"\\]*+(?:\\.[^"\\]*+)*+")')


class Call(TypedDict, total=False):
    """One of `memory`, `task` and `error`. A native tool call also has `id` and `function`."""

    memory: Operation
    task: str
    error: str  # or any other notice: it is shown as the call's answer
    ending: str  # beside `error`, where the policy's own model has failed
    id: str
    function: dict[str, str]
    attached: dict[str, Any]  # to a native call, by its provider


class Action(TypedDict):
    """`ChatActions` sends `calls` in place of `memory` and `task`, to keep a model's own order."""

    memory: list[Operation]
    task: str
    reply: str
    calls: NotRequired[list[Call]]
    attached: NotRequired[dict[str, Any]]  # to the reply, by its provider


class Exchange(NamedTuple):
    """A reply, its calls as they were run, and what came back."""

    reply: str
    calls: list[Call]
    answers: list[str]  # one for each call
    results: list[Result]  # of the memory operations
    attached: Mapping[str, Any] = {}


def checked_action(action: object) -> Action:
    """A plain copy with every key present. A value of the wrong type raises TypeError."""
    if not isinstance(action, (dict, Mapping)):
        raise TypeError(
            f'An action is a dict such as {{"task": "ls"}}, not {type(action).__name__}. '
            "For a model's raw output, wrap the environment in ChatActions."
        )
    if unknown := action.keys() - {"memory", "task", "reply", "calls", "attached"}:
        raise ValueError(f"Unknown action key {unknown.pop()!r}. Use memory, task and reply.")
    memory, task, reply = action.get("memory", ()), action.get("task", ""), action.get("reply", "")
    if not isinstance(memory, (list, tuple)):
        raise TypeError(f"memory must be a list of operations, not {type(memory).__name__}.")
    for name, value in (("task", task), ("reply", reply)):
        if not isinstance(value, str):
            raise TypeError(f"{name} must be a string, not {type(value).__name__}.")
    checked: Action = {"memory": list(map(typed, memory)), "task": str(task), "reply": str(reply)}
    if "calls" in action:
        if memory or task:
            raise ValueError("An action with calls cannot also have memory or task.")
        checked["calls"] = [
            call | {"memory": typed(call["memory"])} if "memory" in call else call.copy()
            for call in action["calls"]
        ]
    if "attached" in action:
        if not isinstance(attached := action["attached"], Mapping):
            raise TypeError(f"attached must be a dict, not {type(attached).__name__}.")
        checked["attached"] = attachments(attached)
    return checked


class _Ending(str):
    """No policy can write one, as it could the plain word, to have its failure left unscored."""


def failed_action(error: ModelError) -> dict[str, Any]:
    """Ends the episode as the error says."""
    return {"calls": [{"error": f"The model failed: {error}", "ending": _Ending(error.end_reason)}]}


def ending_of(call: Call) -> str | None:
    if ending := call.get("ending"):
        return str(ending) if isinstance(ending, _Ending) else RequestRefused.end_reason
    return None


def calls_in(action: Action) -> list[Call]:
    if "calls" in action:
        return action["calls"]
    calls: list[Call] = [{"memory": operation} for operation in action["memory"]]
    return [*calls, {"task": action["task"]}] if action["task"].strip() else calls


def text_tool(tools: Sequence[Mapping[str, Any]]) -> tuple[str, str]:
    """The name and the argument of a track's only tool, if it has just one of each."""
    if len(tools) == 1 and len(arguments := tools[0]["function"]["parameters"]["properties"]) == 1:
        return tools[0]["function"]["name"], next(iter(arguments))
    return "action", ""


def reworded(
    reply: str, call: Call, command: str, tools: Sequence[Mapping[str, Any]]
) -> tuple[str, Call]:
    """The reply and its call as if `command` had been sent, in the same manner."""
    new = call | {"task": command}
    if "function" in call:
        arguments = json.dumps({text_tool(tools)[1] or "command": command}, ensure_ascii=False)
        return reply, new | {"function": call["function"] | {"arguments": arguments}}
    return (command if reply.strip() == call["task"].strip() else ""), new


def placed_text(call: Call) -> str:
    """The summary or the recall that the call asks to have placed in the context."""
    operation = call.get("memory", {})
    name = PLACED.get(operation.get("op", ""))
    return str(operation.get(name, "")).strip() if name else ""


def without_placed_text(reply: str, call: Call, mark: str) -> tuple[str, Call]:
    """The reply and its call with a mark for that text. All else stays as it was sent."""
    operation = call["memory"]
    text = operation[name := PLACED[operation["op"]]]
    new = call | {"memory": operation | {name: mark}}
    if function := call.get("function"):
        arguments = _marked(function["arguments"], name, text, mark)
        return reply, new | {"function": function | {"arguments": arguments}}
    if (shorter := _marked(reply, name, text, mark)) == reply and len(text) > len(mark):
        # A format of the user's own. A shorter text could stand in the reply by chance.
        written = text if text in reply else json.dumps(text, ensure_ascii=False)[1:-1]
        shorter = mark.join(reply.rsplit(written, 1))
    return shorter, new


def _marked(written: str, name: str, text: str, mark: str) -> str:
    """Whatever its escapes, and also where `arguments` is a string that holds JSON."""

    def replaced(field: re.Match[str]) -> str:
        try:
            new = old = json.loads(field[2], strict=False)
        except ValueError:
            return field[0]
        if field[1] == "arguments":
            new = _marked(old, name, text, mark)
        elif (field[1], old) == (name, text):
            new = mark
        value = field[2] if new == old else json.dumps(new, ensure_ascii=False)
        return field[0].removesuffix(field[2]) + value

    return _JSON_FIELD.sub(replaced, written)


def _fenced(label: str, text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)))) if "`" in text else "```"
    return f"{fence}{label}\n{text}\n{fence}"


def written_calls(calls: list[Call], label: str) -> str:
    """The calls in the text format that `ChatActions` reads."""
    parts = []
    for call in calls:
        if "memory" in call:
            parts.append(_fenced("memory", json.dumps(call["memory"], ensure_ascii=False)))
        elif "task" in call:
            parts.append(_fenced(label, call["task"]))
    return "\n".join(parts) or "(no action)"


def step_messages(
    step: int,
    reply: str,
    calls: list[Call],
    answers: list[str],
    label: str,
    attached: Mapping[str, Any] = {},
) -> list[Message]:
    """The assistant's message, then one answer for each native tool call or one for them all."""
    if not calls or "id" not in calls[0]:
        answer = "\n".join(answers) if calls else NOTHING_DONE
        return [
            {"role": "assistant", "content": reply or written_calls(calls, label), **attached},
            {"role": "user", "content": f"{step_mark(step)}\n{answer}"},
        ]
    requests = [
        {"id": call["id"], "type": "function", "function": dict(call["function"])}
        | attachments(call.get("attached", {}))
        for call in calls
    ]
    return [
        {"role": "assistant", "content": reply, "tool_calls": requests, **attached},
        *(
            {"role": "tool", "tool_call_id": call["id"], "content": f"{step_mark(step)}\n{answer}"}
            for call, answer in zip(calls, answers, strict=True)
        ),
    ]


def world_text(answer: str) -> str:
    """Of the message that answers a step, what the world said."""
    return _NOT_THE_WORLD.sub("", without_status(answer))


def without_cue(text: str) -> str:
    return CUE.sub("", text)
