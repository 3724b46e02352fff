"""One customer's call: a task of tau2-bench, played without its orchestrator's thread."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.memory_spaces.model import ModelError, Reply, RequestRefused, with_control
from memgym_envs.track import ReplayDiverged
from memgym_envs.tracks.tau2 import domains
from memgym_envs.tracks.tau2.commands import (
    DONE,
    NEXT_PAGE,
    SAY,
    InvalidToolCall,
    Schemas,
    ToolCommand,
    read_command,
)
from memgym_envs.tracks.tau2.scripted_user import OUT_OF_SCOPE, STOP, TRANSFER
from memgym_envs.tracks.tau2.tasks import digest, history_of

MAX_ACTIONS = 100
MAX_ERRORS = 10  # as in tau2
MAX_USER_TURNS = 20  # with tools, before the customer must speak
PAGE_CHARACTERS = 6000
MORE = f"[There is more. Call {NEXT_PAGE}.]"
_GREETING = "Hello, how can I help you today?"
_ENDINGS = {OUT_OF_SCOPE: "user_abort", TRANSFER: "transfer", STOP: "user"}

Customer = Callable[[Sequence[Message]], Message]


@dataclass
class Record:
    """All that a fork needs, as plain data."""

    task_id: str
    messages: list[Message] = field(default_factory=list)  # in tau2's format, after any history
    actions: int = 0
    errors: int = 0
    unread: str = ""  # the pages still to come
    ended_by: str = ""
    written: dict[str, Reply] = field(default_factory=dict)  # by the customer's model


class CustomerCall:
    """Without a `user` the agent works alone on a ticket, with the customer's tools too."""

    def __init__(self, domain: str, task: Any, user: Customer | None, record: Record) -> None:
        self.task, self.record, self._user = task, record, user
        self._env = domains.prepared(domain, task, solo=user is None)
        answers = {each["id"]: each["content"] for each in record.messages if "id" in each}
        for call in (call for each in record.messages for call in each.get("tool_calls", ())):
            if domains.run(self._env, call).content != answers[call["id"]]:
                raise ReplayDiverged(f"The tool {call['name']} gave another answer on replay.")

    def open(self) -> str:
        """What the agent sees first."""
        history = history_of(self.task)
        seen = [
            f"{_speaker(message)}: {text_of(message)}"
            for message in history
            if message.get("requestor") != "user"
            and not (message["role"] == "user" and "tool_calls" in message)
        ]
        if self._user is None:
            return "\n".join([*seen, f"Ticket: {self.task.ticket}"])
        if not history:
            self.record.messages.append({"role": "assistant", "content": _GREETING})
        elif _speaker(history[-1]) != "You":
            return "\n".join(seen)
        try:
            return "\n".join([*seen, self._listen(self._user)])
        except RequestRefused as refusal:  # the agent has said nothing yet
            raise ModelError(str(refusal)) from None

    def act(self, text: str, tools: Schemas) -> str:
        record = self.record
        if record.ended_by:  # a simulator may hang up in its first message
            return "The customer has gone."
        record.actions += 1
        try:
            answer = self._answer(read_command(text, tools))
        except InvalidToolCall as error:
            record.errors += 1
            answer = f"Error: {error}"
        if not record.ended_by and record.errors >= MAX_ERRORS:
            record.ended_by = "too_many_errors"
        if not record.ended_by and record.actions >= MAX_ACTIONS:
            record.ended_by = "step_limit"
        return answer

    def _answer(self, command: ToolCommand) -> str:
        record = self.record
        if command.name == DONE:
            record.ended_by = "agent"
            return "You have ended the call."
        if command.name == NEXT_PAGE:
            return self._page(record.unread or "There is no more.")
        if command.name != SAY:
            (result,) = self._use_tools("assistant", [command._asdict()])
            record.errors += result["error"]
            return self._page(result["content"])
        if self._user is None:
            raise InvalidToolCall(f"Nobody is on the line. Use the tools, and then {DONE}.")
        return self._say(command.arguments["text"], self._user)

    def _say(self, text: str, user: Customer) -> str:
        """If the user fails on the agent's words and not on a greeting, that is its mistake."""

        def controlled(messages: Sequence[Message]) -> Message:
            return with_control(lambda: user(messages), lambda: user([greeting_for(messages)]))

        messages = self.record.messages
        messages.append(spoken := {"role": "assistant", "content": text})
        try:
            return self._listen(controlled)
        except RequestRefused:
            if messages[-1] is spoken:
                messages.pop()  # or the user would fail on it at every later turn
            else:
                messages.append({"role": "user", "content": "..."})
            raise InvalidToolCall("The customer did not answer. Say it another way.") from None

    def _page(self, text: str) -> str:
        end = len(text)
        if end > PAGE_CHARACTERS:
            end = text.rfind(" ", 0, PAGE_CHARACTERS) + 1 or PAGE_CHARACTERS
        self.record.unread = text[end:]
        return f"{text[:end]}\n{MORE}" if self.record.unread else text

    def _use_tools(self, side: str, requests: Sequence[dict[str, Any]]) -> list[Message]:
        messages = self.record.messages
        calls = [
            request | {"id": f"call{len(messages):03}{number:02}", "requestor": side}
            for number, request in enumerate(requests)
        ]
        results = [domains.answer(self._env, call) for call in calls]
        messages += [{"role": side, "tool_calls": calls}, *results]
        return results

    def _listen(self, user: Customer) -> str:
        for _ in range(MAX_USER_TURNS):
            if "tool_calls" not in (said := user(self.record.messages)):
                break
            self._use_tools("user", said["tool_calls"])
        else:
            raise RequestRefused(f"The user used tools {MAX_USER_TURNS} times in silence.")
        self.record.messages.append(said)
        text = said["content"]
        self.record.ended_by = next((who for mark, who in _ENDINGS.items() if mark in text), "")
        for mark in _ENDINGS:
            text = text.replace(mark, "")
        return f"Customer: {text.strip()}" + " (hangs up)" * bool(self.record.ended_by)


def greeting_for(messages: Sequence[Message]) -> Message:
    """A control for a model that failed on them. Its reference keeps a cache from answering it."""
    return {"role": "assistant", "content": f"{_GREETING} (Call {digest(ascii(messages))}.)"}


def _speaker(message: Message) -> str:
    return {"assistant": "You", "user": "Customer"}.get(message["role"], "Result")
