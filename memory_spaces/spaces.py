"""Gymnasium spaces for text, messages and operations.

Gymnasium's own `Text` rejects most real text, and is silently constant in async vectors.
"""

import copy
import ctypes
import json
import multiprocessing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import (
    batch_space,
    create_shared_memory,
    iterate,
    read_from_shared_memory,
    write_to_shared_memory,
)

from memgym_envs.memory_spaces.operations import (
    ARGUMENTS,
    OPERATIONS,
    Refused,
    arguments_of,
    typed,
)

_WORDS = ("note", "plan", "42", "a b", "", "é", "记忆", "🙂", "\n", "'", '"', "\\", "{", "`")
_PATHS = ("notes.md", "/memories/plan.md", "log/today.txt")
_ROLES = ("system", "user", "assistant", "tool")


class JsonSpace(spaces.Space[Any]):
    """Plain JSON data. An async vector shares `capacity` bytes of it for each environment."""

    def __init__(self, capacity: int = 1 << 20, seed: int | None = None) -> None:
        super().__init__(seed=seed)
        self.capacity = capacity

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        if mask is not None or probability is not None:
            raise ValueError(f"{self} cannot be sampled with a mask or probabilities.")
        return self._draw()

    def _draw(self) -> Any:
        raise NotImplementedError

    def _pick(self, options: Sequence[Any]) -> Any:
        return options[self._number(len(options))]

    def _number(self, below: int) -> int:
        return int(self.np_random.integers(below))

    def _text(self) -> str:
        return " ".join(self._pick(_WORDS) for _ in range(self._number(6)))


class AnyText(JsonSpace):
    """The Gymnasium space of all strings."""

    def _draw(self) -> str:
        return self._text()

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class Messages(JsonSpace):
    """The Gymnasium space of lists of OpenAI chat messages."""

    def _draw(self) -> list[dict[str, str]]:
        roles = _ROLES[: 1 + self._number(3)]
        return [{"role": role, "content": self._text()} for role in roles]

    def contains(self, x: Any) -> bool:
        return isinstance(x, list | tuple) and all(
            isinstance(message, dict)
            and message.get("role") in _ROLES
            and isinstance(message.get("content"), str)
            for message in x
        )


class Records(JsonSpace):
    """A list of dicts that each have exactly these fields."""

    def __init__(self, fields: dict[str, type], capacity: int = 1 << 20) -> None:
        super().__init__(capacity)
        self.fields = fields

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Records) and other.fields == self.fields

    def __repr__(self) -> str:
        return f"Records({', '.join(self.fields)})"

    def _draw(self) -> list[dict[str, Any]]:
        fields = self.fields.items()
        return [
            {name: self._text() if kind is str else kind(self._number(3)) for name, kind in fields}
            for _ in range(self._number(3))
        ]

    def contains(self, x: Any) -> bool:
        return isinstance(x, list | tuple) and all(
            isinstance(record, dict)
            and record.keys() == self.fields.keys()
            and all(isinstance(record[name], kind) for name, kind in self.fields.items())
            for record in x
        )


class Operations(JsonSpace):
    """The Gymnasium space of lists of memory operations, each with the arguments that it takes."""

    def _draw(self) -> list[dict[str, Any]]:
        return [self._operation(self._pick(list(OPERATIONS))) for _ in range(self._number(4))]

    def _operation(self, name: str) -> dict[str, Any]:
        required, optional = OPERATIONS[name]
        operation: dict[str, Any] = {"op": name}
        step = 1 + self._number(6)
        for argument in required + optional[: self._number(2)]:
            if ARGUMENTS[argument] == "integer":
                operation[argument] = step
                step += self._number(3)
            elif ARGUMENTS[argument] == "array":
                operation[argument] = [1, step]
            else:
                operation[argument] = self._pick(_PATHS) if "path" in argument else self._text()
        return operation

    def contains(self, x: Any) -> bool:
        if not isinstance(x, list | tuple):
            return False
        try:
            for operation in x:
                arguments_of(typed(operation))
        except (TypeError, Refused):
            return False
        return True


class Actions(spaces.Dict):
    """A dict whose keys may each be left out, in a vector as in one environment."""

    def contains(self, x: Any) -> bool:
        known = isinstance(x, Mapping) and x.keys() <= self.spaces.keys()
        return known and all(x[key] in self.spaces[key] for key in x)


class _ActionBatch(Actions):
    """A dict of batches, or a list with an action for each environment."""


@batch_space.register(Actions)
def _batch(space: Actions, n: int = 1) -> _ActionBatch:
    parts = {key: batch_space(part, n) for key, part in space.items()}
    return _ActionBatch(parts, seed=copy.deepcopy(space.np_random))


def _actions_in(space: Any, batch: Any) -> Iterator[Any]:
    count = len(next(iter(space.values())))
    for part in batch.values() if isinstance(batch, Mapping) else [batch]:
        if isinstance(part, str | Mapping) or len(part) != count:
            raise ValueError(
                f"This vector takes a list of {count} actions, or a dict with {count} values under "
                f"each key, and not {str(part)[:80]!r}."
            )
    if isinstance(batch, Mapping):
        return ({key: part[number] for key, part in batch.items()} for number in range(count))
    return (action for action in batch)


iterate.register(_ActionBatch, _actions_in)


def action_space() -> spaces.Dict:
    return Actions({"memory": Operations(), "task": AnyText(), "reply": AnyText()})


def observation_space(budget: int) -> spaces.Dict:
    capacity = min((1 << 18) + 64 * budget, 32 << 20)
    memory: dict[str, spaces.Space[Any]] = {
        "files": Records({"path": str, "lines": int, "tokens": int}, 1 << 18),
        "results": Records({"op": str, "ok": bool, "text": str}, capacity),
    }
    return spaces.Dict(
        {
            "messages": Messages(capacity),
            "memory": spaces.Dict(memory),
            "budget": spaces.Box(0, budget, shape=(2,), dtype=np.int64),
        }
    )


class _SharedBatch(Sequence[Any]):
    """A live view. An async vector reads shared memory once, and deep-copies that at each step."""

    def __init__(self, buffers: tuple[Any, ...]) -> None:
        self._buffers = buffers

    def __len__(self) -> int:
        return len(self._buffers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self)[index]
        return json.loads(self._buffers[index].value.decode(errors="surrogatepass") or "null")

    def __deepcopy__(self, _memo: object) -> tuple[Any, ...]:
        return tuple(self)


@create_shared_memory.register(JsonSpace)
def _create(space: JsonSpace, n: int = 1, ctx: Any = multiprocessing) -> Any:
    return tuple(ctx.RawArray(ctypes.c_char, space.capacity) for _ in range(n))


@read_from_shared_memory.register(JsonSpace)
def _read(space: JsonSpace, shared_memory: Any, n: int = 1) -> Any:
    return _SharedBatch(shared_memory)


@write_to_shared_memory.register(JsonSpace)
def _write(space: JsonSpace, index: int, value: Any, shared_memory: Any) -> None:
    data = json.dumps(value, ensure_ascii=False).encode(errors="surrogatepass")
    if len(data) >= len(shared_memory[index]):
        raise ValueError(
            f"An observation of {len(data)} bytes does not fit in shared memory. "
            "Make the vector environment with shared_memory=False."
        )
    shared_memory[index].value = data  # ends at a NUL, which JSON never holds
