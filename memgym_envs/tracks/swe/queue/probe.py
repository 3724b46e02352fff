"""Script, run inside a sandbox: `probe.py MODULE FUNCTION KIND REPORT` notes what a function does.

It is told nothing of what is wanted, so the code under test cannot read the answer from it. It
runs in the datasets' images too, so it needs only Python 3.6.
"""

import importlib
import inspect
import json
import logging
import os
import signal
import sys
import warnings
from typing import Any

MOST_ITEMS = 1 << 14
MOST_SWITCHES = 8


class Thing:
    """An argument that nothing can be done with, so that a call soon ends."""

    def __repr__(self) -> str:
        return "a thing"


class Things(Thing):
    def __init__(self, length: int) -> None:
        self.length = length

    def __len__(self) -> int:
        return self.length


class Late(BaseException):
    pass


def interrupt(*_: object) -> None:
    raise Late


def built_in(kind: type) -> str:
    """The nearest built-in classes, so that a class made from every guess is none of them."""
    bases = [each for each in kind.__mro__ if each.__module__ == "builtins"]
    nearest = [each for each in bases if sum(issubclass(other, each) for other in bases) == 1]
    return "+".join(each.__name__ for each in nearest)


def call(function: Any, first: object) -> "list[str]":
    """How a call ends: with an exception's class and message, or with two empty texts."""
    required = [
        each.name
        for each in inspect.signature(function).parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    signal.alarm(2)
    try:
        result = function(first, **{name: Thing() for name in required[1:]})
        if inspect.isgenerator(result):
            next(result, None)
    except BaseException as error:
        return [built_in(type(error)), str(error)]
    finally:
        signal.alarm(0)
    return ["", ""]


def guard(function: Any) -> "list[list[str]]":
    return [call(function, None)]


def cap(function: Any) -> "list[list[str]]":
    """The longest input that is not refused, with the refusal."""
    refusal, low, high = call(function, Things(MOST_ITEMS)), 0, MOST_ITEMS
    while high - low > 1:
        middle = (low + high) // 2
        kind, message = call(function, Things(middle))
        # The rest of the message may give the length.
        is_refused = (kind, message[:6]) == (refusal[0], refusal[1][:6])
        low, high = (low, middle) if is_refused else (middle, high)
    return [[str(low), *refusal]]


def deprecate(function: Any) -> "list[list[str]]":
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        call(function, Thing())
    return [[built_in(each.category), str(each.message)] for each in given]


def trace(function: Any) -> "list[list[str]]":
    records: list[logging.LogRecord] = []
    logging.root.setLevel(1)
    logging.Logger.handle = lambda _, record: records.append(record)  # type: ignore[method-assign,assignment]
    call(function, Thing())
    return [[each.name, each.levelname, each.getMessage()] for each in records]


def switch(function: Any) -> "list[list[str]]":
    """The variables that it reads and that change how it ends, each with that ending."""
    asked: list[str] = []
    environment: Any = type(os.environ)
    read = environment.__getitem__

    def noting(self: object, name: str) -> Any:
        asked.append(name)
        return read(self, name)

    environment.__getitem__ = noting
    usual = call(function, Thing())
    environment.__getitem__ = read
    found = []
    for name in list(dict.fromkeys(asked))[:MOST_SWITCHES]:
        os.environ[name] = "1"
        found.append([name, *call(function, Thing())])
        del os.environ[name]
    return [each for each in found if each[1:] != usual]


def rename(function: Any) -> "list[list[str]]":
    module = sys.modules[sys.argv[1]]
    return [[name] for name, each in vars(module).items() if each is function]


def main(module: str, name: str, kind: str, path: str) -> None:
    signal.signal(signal.SIGALRM, interrupt)
    sys.path[0] = os.getcwd()
    warnings.simplefilter("ignore")
    function = getattr(importlib.import_module(module), name)
    report = {"usual": call(function, Thing()), "seen": globals()[kind](function)}
    with open(path, "w") as file:
        json.dump(report, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
