"""Features that predict whether a message, or a literal in it, will be needed again.

Stored weights depend on these, so a change needs a new version of their format.
"""

import functools
import math
import re
import string
from collections import Counter
from collections.abc import Mapping
from typing import Any

from memgym_envs.memory_spaces.literals import SHAPES, literals
from memgym_envs.memory_spaces.messages import STATUS, as_text, calls_of, text_of, used_in_calls
from memgym_envs.rm.rows import MessageList
from memgym_envs.utils.caching import cached_by_text

KINDS = (*SHAPES, "text")
ONE_HOT = {kind: tuple(float(kind == other) for other in KINDS) for kind in KINDS}
OF_LITERAL = (
    *KINDS,
    *("from_user", "from_assistant", "from_call", "from_tool", "mentions", "neighbour_in_talk"),
    *("form_count", "form_rank", "form_in_calls", "form_in_talk", "is_recent_neighbour"),
    *("has_key", "key_names_id", "key_in_calls", "record_named_lately"),
)
OF_MESSAGE = (
    *("age", "is_newest", "holder_size", "holder_in_talk", "holder_talk_age", "holder_is_output"),
    *("closing", "agreeing", "asking"),
    *("calls_since", "replies_since", "turns", "calls", "in_call", "by_commands"),
)
_FORMS = str.maketrans(string.ascii_letters + string.digits, "a" * 26 + "A" * 26 + "0" * 10)
# Counters that the environment adds say nothing about the task.
_MARKS = re.compile(r"\A\[(?:step|summary of|recalled at|memory file) [^\]\n]*\]")
_STATUS = re.compile(STATUS)
# Whether a dialogue is about to end or about to act. English only; elsewhere they stay off.
_CLOSING = re.compile(r"thank|bye|that's all")
_AGREEING = re.compile(r"\byes\b|go ahead|proceed|confirm")
_ASKING = re.compile(r"confirm|proceed|provide")
_MEMORY_BLOCK = re.compile(r"(?m)^`{3,}memory\n.*\n`{3,}$|\A\(no action\)\Z")
_KEYED = re.compile(r"""([A-Za-z]\w{0,40})["']? ?[:=] ?\[?["']?#?([\w.@-]+)""")
_NAMES_ID = re.compile(r"(?:^|_)(?:id|number|code|path|file)s?$")
USER, ASSISTANT, CALL, TOOL = range(4)


class MessageText:
    """What is worked out once for a message."""

    def __init__(self, text: str) -> None:
        body, _, last = text.rpartition("\n")
        self.text = _MARKS.sub("", body if _STATUS.fullmatch(last) else text)
        self.shapes = literals(self.text)
        self.names = self.shapes.keys()
        self.lines = frozenset(filter(None, map(str.strip, self.text.split("\n"))))

    def forms(self) -> list[str]:
        return [_form(name) if shape == "id" else shape for name, shape in self.shapes.items()]

    @functools.cached_property
    def keys(self) -> dict[str, str]:
        """For each value in a record or among arguments, the name of its field."""
        return {value: key.lower().removesuffix("s") for key, value in _KEYED.findall(self.text)}

    @functools.cached_property
    def details(self) -> tuple[list[str], dict[str, tuple[str, int, int]], dict[str, int]]:
        """The literals; the form, rank in that form and place of each; each form's count."""
        found, counts = {}, dict[str, int]()
        for place, (name, form) in enumerate(zip(self.names, self.forms(), strict=True)):
            found[name] = (form, rank := counts.get(form, 0), place)
            counts[form] = rank + 1
        return list(self.names), found, counts


@functools.lru_cache(maxsize=4096)
def _form(name: str) -> str:
    """Identifiers of one form, like two order numbers, tend to be wanted for the same purpose."""
    return f"{len(name)}" if name.isalnum() else re.sub(r"(.)\1+", r"\1", name.translate(_FORMS))


analysed = cached_by_text(MessageText)


def without_memory_calls(message: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """None if nothing else was done. Idle steps must not make what is then dropped look older."""
    if calls := message.get("tool_calls"):
        others = [
            c for c, (name, _) in zip(calls, calls_of(message), strict=True) if name != "memory"
        ]
        if len(others) == len(calls):
            return message
        return {**message, "tool_calls": others} if others else None
    rest, removed = _MEMORY_BLOCK.subn("", as_text(message.get("content")))
    if not removed:
        return message
    return {"content": rest} if "```" in rest else None


class Relevance:
    """Time is counted in the assistant's actions, so that adding a file changes no feature."""

    def __init__(self, messages: MessageList, texts: list[MessageText]) -> None:
        self.texts = texts
        self.speakers: list[int] = []
        self.clock: list[tuple[int, int]] = []  # turns and calls so far
        self.called: set[str] = set()
        self.talked: dict[str, int] = {}  # the last turn at which a literal was said, not printed
        self.call_forms: list[str] = []
        self.call_keys: set[str] = set()
        self.talk_forms: list[str] = []
        self.turns = self.calls = 0
        self.in_call = self.by_commands = answered = False
        said = reply = ""
        for message, text in zip(messages, texts, strict=True):
            role = message.get("role")
            if role == "assistant":
                speaker = CALL
                if (action := without_memory_calls(message)) is not None:
                    read = text if action is message else analysed(text_of(action))
                    speaker, answered = self._read_assistant(action, read), False
                    said = read.text if speaker == ASSISTANT else said
            elif role in ("system", "developer"):
                speaker = USER  # a memory file holds what somebody chose to write down
            else:
                speaker = TOOL if role != "user" or self.in_call else USER
                if speaker == USER and not answered:  # later ones are summaries and notes
                    reply = text.text
                    self.talked.update(dict.fromkeys(text.names, self.turns))
                answered = True
            self.speakers.append(speaker)
            self.clock.append((self.turns, self.calls))
        self.in_calls, self.in_talk = Counter(self.call_forms), Counter(self.talk_forms)
        task = next(
            (t for m, t in zip(messages, texts, strict=True) if m.get("role") == "user"), None
        )
        self.wanted = self.called.union(task.names if task else ())
        self.dialogue_acts = (
            bool(_CLOSING.search(reply[-300:].lower())),
            bool(_AGREEING.search(reply[:300].lower())),
            bool(_ASKING.search(said[-300:].lower())),
        )

    def _read_assistant(self, message: Mapping[str, Any], text: MessageText) -> int:
        used = used_in_calls(message)
        self.turns += 1
        self.in_call = bool(used)
        self.talked.update(dict.fromkeys(text.names, self.turns))
        if not used:
            self.talk_forms += set(text.forms())
            return ASSISTANT
        self.calls += 1
        self.by_commands |= not message.get("tool_calls") or "command" in used[:12]
        self.called.update((arguments := analysed(used)).names)
        self.call_forms += set(arguments.forms())
        self.call_keys.update(arguments.keys.values())
        return CALL

    def about_message(self, index: int) -> tuple[float, ...]:
        names = self.texts[index].names
        turns, calls = self.turns, self.calls
        turn, calls_then = self.clock[index]
        talked = [self.talked[name] for name in names if name in self.talked]
        later = [when for when in talked if when > turn]
        return (
            math.log1p(turns - turn),
            turns - turn <= 1,
            math.log1p(len(names)),
            len(later) / (len(names) + 1),
            math.log1p(turns - max(talked, default=0)),
            self.speakers[index] == TOOL,
            *self.dialogue_acts,
            math.log1p(calls - calls_then),
            math.log1p(turns - turn - (calls - calls_then)),
            math.log1p(turns),
            math.log1p(calls),
            self.in_call,
            self.by_commands,
        )

    def about_literal(self, name: str, holders: list[int]) -> list[float]:
        text = self.texts[holders[-1]]
        order, details, forms = text.details
        form, rank, place = details[name]
        speakers = {self.speakers[index] for index in holders}
        near = order[max(0, place - 2) : place + 3]
        said = [self.talked[other] for other in near if other != name and other in self.talked]
        key = text.keys.get(name, "")
        return [
            *ONE_HOT[text.shapes[name]],
            USER in speakers,
            ASSISTANT in speakers,
            name in self.called,
            TOOL in speakers,
            math.log(len(holders)),
            len(said) / 2,
            math.log(forms[form]),
            math.log1p(rank),
            math.log1p(self.in_calls.get(form, 0)),
            math.log1p(self.in_talk.get(form, 0)),
            bool(said) and self.turns - max(said) <= 2,
            bool(key),
            bool(_NAMES_ID.search(key)),
            key in self.call_keys,
            any(self.turns - self.talked.get(each, -9) <= 2 for each in order[:2] if each != name),
        ]
