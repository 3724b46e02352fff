"""An agent on a thread of its own, so that its own loop can run one action at a time."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, NamedTuple

STOP_SECONDS = 5.0


@dataclass(frozen=True)
class AgentTask:
    """What an agent is made from. See docs/reference/your-agent.md."""

    instructions: str
    tools: list[dict[str, Any]]
    files: Mapping[str, str]
    budget: int
    model: str
    base_url: str
    call: Callable[[str, Mapping[str, Any] | str], str]
    api_key: str = "unused"


class ToolUse(NamedTuple):
    name: str
    arguments: Any


class AgentRaised(Exception):
    """Its cause is the agent's own exception."""


class _EpisodeOver(BaseException):
    """Unwinds an agent that waits for a tool. Agents pass any `Exception` on to their model."""


class AgentThread:
    def __init__(self) -> None:
        self._agent: Any = None
        self._jobs = SimpleQueue[Callable[[], Any] | None]()
        # A result, a tool's use or an error, with the place for the answer to a tool's use.
        self._moves = SimpleQueue[tuple[Any, SimpleQueue[str | None] | None]]()
        self._asker: SimpleQueue[str | None] | None = None
        self._waiting: set[SimpleQueue[str | None]] = set()
        self._is_stopped = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with asyncio.Runner() as runner:
            while job := self._jobs.get():
                try:
                    result = job()
                    result = runner.run(result) if inspect.iscoroutine(result) else result
                except BaseException as error:
                    result = AgentRaised(f"{type(error).__name__}: {error}")
                    result.__cause__ = error
                self._moves.put((result, None))

    def _next(self) -> Any:
        move, self._asker = self._moves.get()
        if isinstance(move, Exception):
            raise move
        return move

    def _run(self, job: Callable[[], Any]) -> Any:
        self._jobs.put(job)
        return self._next()

    def start(self, make: Callable[[AgentTask], Any], task: AgentTask) -> None:
        self._agent = self._run(lambda: make(task))
        if not callable(self._agent):
            raise TypeError(
                "make(task) must return the agent, a function of an observation, and call no "
                f"tool itself. It gave {self._agent!r:.80}."
            )

    def see(self, observation: str) -> Any:
        """What the agent does next: a `ToolUse`, or what it returns."""
        if self._asker is None:
            return self._run(lambda: self._agent(observation))
        self._asker.put(observation)
        return self._next()

    def call(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """The agent's side, on any of its threads."""
        self._waiting.add(answers := SimpleQueue[str | None]())
        self._moves.put((ToolUse(name, arguments), answers))
        if self._is_stopped or (answer := answers.get()) is None:
            raise _EpisodeOver
        self._waiting.discard(answers)
        return answer

    def interrupt(self, error: Exception) -> None:
        self._moves.put((error, None))

    @property
    def can_save(self) -> bool:
        """No method can save a call stack."""
        is_between_turns = self._asker is None
        return is_between_turns and all(
            hasattr(self._agent, n) for n in ("save_state", "load_state")
        )

    def ask(self, method: str, *arguments: Any) -> Any:
        """On the agent's thread if that is free, since a database may be bound to it."""
        bound = getattr(self._agent, method, lambda: None)
        return bound(*arguments) if self._asker else self._run(lambda: bound(*arguments))

    def stop(self) -> None:
        if self._is_stopped:
            return
        self._is_stopped = True
        for answers in list(self._waiting):
            answers.put(None)
        self._jobs.put(getattr(self._agent, "close", None))
        self._jobs.put(None)
        self._thread.join(STOP_SECONDS)
