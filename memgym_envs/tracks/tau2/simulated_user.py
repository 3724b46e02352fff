"""tau2's own user simulator, on our model client, and with a memory strategy if one is given."""

import copy
import hashlib
import json
from collections.abc import Sequence
from typing import Any

from memgym_envs.memory_spaces.memory import BudgetTooSmall
from memgym_envs.memory_spaces.message_memory import MessageMemory
from memgym_envs.memory_spaces.messages import Message, calls_of, native_calls, with_attachments
from memgym_envs.memory_spaces.model import ContextOverflow, Model, ModelError, Reply
from memgym_envs.memory_spaces.tokens import estimate_tokens, message_tokens
from memgym_envs.tracks.tau2 import upstream
from memgym_envs.tracks.tau2.commands import ToolCommand, checked
from memgym_envs.tracks.tau2.domains import schemas, tools
from memgym_envs.tracks.tau2.tasks import digest, history_of


def openai_form(message: Any) -> Message:
    """Of one of tau2's messages."""
    plain = {"role": message.role, "content": message.content or ""}
    if message.role == "tool":
        return plain | {"tool_call_id": message.id}
    calls = [call.model_dump() for call in getattr(message, "tool_calls", None) or ()]
    return plain | {"tool_calls": native_calls({"tool_calls": calls})} if calls else plain


class _WritesOnce:
    """The customer's memory is rebuilt for each turn, from what was written the first time."""

    def __init__(self, model: Model, written: dict[str, Reply]) -> None:
        self._model, self._written, self.name = model, written, model.name

    def chat(self, messages: Sequence[Message], **options: Any) -> Reply:
        if (asked := json.dumps(messages)) not in self._written:
            self._written[asked] = self._model.chat(messages, **options)
        return self._written[asked]


class SimulatedUser:
    """`written` belongs to the call, so that a fork holds the same summaries and attachments."""

    def __init__(
        self, domain: str, model: Model, memory: Any, budget: int, written: dict[str, Reply]
    ) -> None:
        self._domain, self._model = domain, model
        self._memory, self._budget, self._written = memory, budget, written

    @property
    def name(self) -> str:
        return f"{self._model.name}, prompt {digest(self._simulator('').system_prompt)}"

    def _simulator(self, scenario: str) -> Any:
        return upstream.module("user.user_simulator").UserSimulator(
            llm=self._model.name, instructions=scenario, tools=tools(self._domain, "user") or None
        )

    def reply(self, task: Any, messages: Sequence[Message]) -> Message:
        simulator = self._simulator(str(task.user_scenario))
        is_heard = upstream.module("user.user_simulator").is_valid_user_history_message
        *earlier, newest = filter(is_heard, map(upstream.message, [*history_of(task), *messages]))
        with upstream.answered_by(self._generate):
            said, _ = simulator.generate_next_message(newest, simulator.get_init_state(earlier))
        if not said.tool_calls:
            return {"role": "user", "content": said.content}
        calls = [{"name": call.name, "arguments": call.arguments} for call in said.tool_calls]
        return {"role": "user", "tool_calls": calls}

    def _generate(self, messages: Sequence[Any]) -> Any:
        # tau2's messages have no place for attachments, so replies are kept by what they answered.
        prompt, so_far = [], hashlib.sha256()
        for message in map(openai_form, messages):
            own = self._written.get(so_far.hexdigest()) if message["role"] == "assistant" else None
            prompt.append(with_attachments(message, own.message) if own else message)
            so_far.update(json.dumps(message).encode())
        reply = self._within_window(self._remembered(prompt))
        calls = [_command(*call)._asdict() | {"id": ""} for call in calls_of(reply.message)]
        if not calls and not reply.text:
            raise ModelError(f"The simulated user, {self._model.name}, said nothing.")
        self._written[so_far.hexdigest()] = reply
        text = reply.text.encode(errors="replace").decode()
        return upstream.message({"role": "assistant", "content": text, "tool_calls": calls or None})

    def _within_window(self, prompt: list[Message]) -> Reply:
        """While the model overflows, the customer forgets the earlier half of what is left."""
        opening, *talk = (message_tokens(message, estimate_tokens) for message in prompt)
        shown, room = prompt, sum(talk)
        while True:
            try:
                return self._model.chat(shown, role="user", tools=schemas(self._domain, "user"))
            except ContextOverflow as overflow:
                room //= 2
                try:
                    shown = MessageMemory("none", opening + room)(prompt)
                except BudgetTooSmall:
                    raise overflow from None

    def _remembered(self, prompt: list[Message]) -> list[Message]:
        if self._memory is None:
            return prompt
        writer = _WritesOnce(self._model, self._written)
        try:
            return MessageMemory(copy.deepcopy(self._memory), self._budget, model=writer)(prompt)
        except BudgetTooSmall:
            raise ValueError(
                f"user_budget={self._budget} does not hold the simulator's instructions. Raise it."
            ) from None


def _command(name: str, arguments: str) -> ToolCommand:
    try:
        return checked(name, json.loads(arguments or "{}"))
    except (ValueError, RecursionError):
        return ToolCommand(
            ascii(name)[1:-1], {"unreadable_arguments": True}
        )  # the tool will say so
