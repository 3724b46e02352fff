"""A short conversation that shows, before a run, whether a model can play its role."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence

from memgym_envs.memory_spaces.messages import Message, native_calls
from memgym_envs.memory_spaces.model import ModelError, ModelUnavailable, Reply, Tools
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.models.reasoning import GREETING

Ask = Callable[[Sequence[Message], Tools], Reply]

QUESTION = (
    "This is a test of the connection. Call the tool look_up for the city of Oslo, and when its "
    "result has come back, tell me in one short sentence what the code of that city is."
)
# So long that the count of the prompt's tokens shows whether the model was given it.
_DESCRIPTION = "Gives the code of a city, which cannot be known in any other way. " * 12
_TOOLS = [function_tool("look_up", _DESCRIPTION, {"city": {"type": "string"}}, ["city"])]
_CALL = {"id": "trial0001", "name": "look_up", "arguments": '{"city": "Oslo"}'}
_IN_TEXT = "Use --text-actions, or start the server with a template and a parser for tools."


@contextlib.contextmanager
def _stage(name: str, role: str, request: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except (ModelError, ModelUnavailable) as error:
        advice = f"\n{advice}" if advice and isinstance(error, ModelError) else ""
        raise ModelUnavailable(
            f"The {role} {name} failed its check, at {request}. {error}{advice}"
        ) from None


def try_answering(name: str, role: str, ask: Ask) -> None:
    with _stage(name, role, "a plain question"):
        reply = ask(GREETING, ())
        if reply.cut_off and reply.reasoning_tokens and not reply.text:
            raise ModelUnavailable("Its reasoning left no room. Raise --reasoning-tokens.")


def try_tools(name: str, role: str, ask: Ask) -> None:
    question = {"role": "user", "content": QUESTION}
    with _stage(name, role, "a request with tools", "If it takes no tools, use --text-actions."):
        reply = ask([question], _TOOLS)
        message, own = reply.message, estimate_tokens(QUESTION)
        if not message.get("tool_calls"):
            if own // 2 < reply.prompt_tokens < own + estimate_tokens(_DESCRIPTION) * 2 // 3:
                raise ModelUnavailable(f"Its server does not show it the tools. {_IN_TEXT}")
            warnings.warn(
                f"{name} was asked to call a tool, and wrote {reply.text[:100]!r}. {_IN_TEXT}",
                stacklevel=2,
            )
            calls = native_calls({"tool_calls": [_CALL]})
            message = {"role": "assistant", "content": "", "tool_calls": calls}
    calls = [call | {"id": call["id"] or _CALL["id"]} for call in message["tool_calls"]]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "K42"} for call in calls]
    with _stage(name, role, "the request after a tool's result", _IN_TEXT):
        ask([question, message | {"tool_calls": calls}, *results], _TOOLS)
