"""Servers for agents that bring their own prompts, with embedded reasoners as their models."""

import contextlib
import json
import re
import threading
import zlib

from servers import call, completion

from memgym_envs.harness.outside.relay import Relay
from memgym_envs.memory_spaces.actions import text_tool
from memgym_envs.memory_spaces.messages import as_text


@contextlib.contextmanager
def relaying(answer):
    """A server that can stream, unlike `MockServer`."""
    with Relay(answer) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        yield relay
        relay.shutdown()


def unwrapped(message):
    """A model would read through the JSON in which mini-swe-agent puts an output."""
    text = as_text(message.get("content"))
    if found := re.match(r'(?s)\{\n  "returncode": \d+,\n  "output\w*": "(.*)', text):
        pieces = re.findall(r'\\u\w{4}|\\["\\bfnrt]|[^\\]+', found[1].removesuffix('"\n}'))
        text = "".join(json.loads(f'"{p}"') if p[0] == "\\" else p for p in pieces)  # if cut too
    return message | {"content": text}


def serving(reasoner, summarise=None, budget=4000):
    """For `MockServer.answer`. A lone message that is no task goes to `summarise`."""

    def answer(body):
        messages = list(map(unwrapped, body["messages"]))
        if len(messages) == 1:
            return completion(summarise(messages[0]["content"]), usage=None)
        command = reasoner({"messages": messages, "budget": (0, budget)})
        name, argument = text_tool(body.get("tools", ()))
        if not argument:
            return completion(command, usage=None)
        call_id = f"call_{zlib.crc32(json.dumps(messages).encode())}"
        return completion(None, calls=[call(name, {argument: command}, call_id)], usage=None)

    return answer
