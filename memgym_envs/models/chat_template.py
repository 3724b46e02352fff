"""A local model's own format: from messages to its prompt, and from its tokens to a message."""

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from memgym_envs.memory_spaces.messages import Message, with_example_turns, without_attachments
from memgym_envs.memory_spaces.model import Tools
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.models.backend import (
    alternating,
    calls_as_text,
    with_sound_calls,
    without_system_role,
)
from memgym_envs.utils.imports import require

_PROBE = "probed_tool"


class ChatTemplate:
    """`takes_tools` if the template shows them, and the calls that it teaches can be read.

    Training uses it too, so that a reply means there what it means in a test.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        tools, asked = [function_tool(_PROBE, "", {}, [])], [{"role": "user", "content": "?"}]
        self._takes_system = _PROBE in self._probed([{"role": "system", "content": _PROBE}, *asked])
        shows_tools = _PROBE in self._probed(asked, tools)
        if shows_tools and not getattr(tokenizer, "response_template", None):
            # Few tokenizers say how their replies are parsed. TRL knows it for most templates.
            with contextlib.suppress(ValueError, ImportError):
                require("trl.chat_template_utils", "local").add_response_schema(tokenizer)
        self._format = getattr(tokenizer, "response_template", None) or {"fields": {}}
        self.takes_tools = shows_tools and self._has_readable_calls()

    def _probed(self, turns: Sequence[Message], tools: Tools = ()) -> str:
        """Empty where the template refuses them."""
        try:
            return self._rendered(turns, tools, {})
        except (TypeError, require("jinja2", "local").TemplateError):
            return ""

    def _has_readable_calls(self) -> bool:
        function = {"name": _PROBE, "arguments": {}}
        call = {"id": "probe0001", "type": "function", "function": function}
        messages: list[Message] = [
            {"role": "user", "content": "?"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "!"},
        ]
        text = self._probed(messages)
        is_json = re.search(rf'"name":\s*"{_PROBE}"', text)  # as is found in a reply's text
        return bool(text and ("tool_calls" in self._format["fields"] or is_json))

    def _rendered(self, turns: Sequence[Any], tools: Tools, options: Mapping[str, Any]) -> str:
        # Training has reasoning off, so a model and its adapter are compared alike.
        fixed = {"tools": tools or None, "add_generation_prompt": True, "tokenize": False}
        options = {"enable_thinking": False, **options, **fixed}
        text: str = self._tokenizer.apply_chat_template(turns, **options)
        return text.encode(errors="replace").decode()  # a lone surrogate would raise

    def prompt(self, messages: Sequence[Message], tools: Tools, options: Mapping[str, Any]) -> str:
        """Without attachments, since earlier reasoning would be a memory outside the budget."""
        if self.takes_tools:
            messages = [with_sound_calls(without_attachments(m), as_objects=True) for m in messages]
        else:
            messages, tools = calls_as_text(messages), ()
        arrange = alternating if self._takes_system else without_system_role
        return self._rendered(arrange(with_example_turns(messages)), tools, options)

    def ends_turn(self, written: list[int]) -> bool:
        """Whether the last token is a special one. `all_special_ids` lacks some models' own."""
        decode, last = self._tokenizer.decode, written[-1:]
        return bool(decode(last) != decode(last, skip_special_tokens=True))

    def end_of_turn(self, stops: Collection[int]) -> int:
        """The stop token that the template puts after a reply, such as Gemma's `<end_of_turn>`."""
        asked, said = {"role": "user", "content": "?"}, {"role": "assistant", "content": _PROBE}
        after = self._probed([asked, said, asked]).partition(_PROBE)[2]
        tokens: list[int] = self._tokenizer.encode(after, add_special_tokens=False)
        return next((each for each in tokens if each in stops), self._tokenizer.eos_token_id)

    def message(self, prompt: list[int], written: list[int], tools: Tools) -> Message:
        """Calls stay text where no tools were sent, or where they are malformed."""
        tokenizer, fields = self._tokenizer, self._format["fields"]
        is_open = tokenizer.decode(prompt[-16:]).rstrip().endswith("<think>")
        if self.ends_turn(written):  # a parser knows only some of the tokens that end a turn
            written = written[:-1]
        elif is_open and "</think>" not in (thought := tokenizer.decode(written)):
            return {"content": f"<think>{thought}"}  # which GLM's parser would take for an answer
        talk = self._format | {"fields": {k: v for k, v in fields.items() if k != "tool_calls"}}
        for form in ([self._format] * bool(tools) + [talk]) if fields else ():
            with contextlib.suppress(ValueError, TypeError, LookupError):
                parsed = tokenizer.parse_response(written, form, prefix=prompt, tools=list(tools))
                if all(call["function"]["name"] for call in parsed.get("tool_calls", ())):
                    return {**parsed, "content": parsed.get("content") or ""}
        plainly = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return {"content": "<think>" * is_open + tokenizer.decode(written, **plainly)}
