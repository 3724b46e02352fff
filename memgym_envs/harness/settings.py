"""What `compare`, `replay` and `evolve` share in their settings, and how they take them."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from memgym_envs.harness.model_roles import ModelRoles, load_roles
from memgym_envs.memory_spaces.model import Model
from memgym_envs.models import Client
from memgym_envs.utils.json_files import StrPath

Fields = ParamSpec("Fields")
Settings = TypeVar("Settings")
Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """The models of a run, and how it is carried out.

    Args:
        model: The model that works on the task: a `Model`, or a name for `models.load`. Without
            one, the track's embedded reasoner plays any live episodes.
        writer: The model that writes the strategies' summaries and notes, or "extractive" to copy
            key sentences instead. The default is `model`.
        embedder: The embedding model of retrieval strategies: a sentence-transformers name, or a
            function from texts to vectors.
        text_actions: Whether to describe the tools in the prompt, in place of sending schemas.
        load: A function that makes the models that are given by name. The default caches their
            replies in `out/.cache`.
        workers: How many episodes run at once. It changes no result.
        restart: Whether to discard the run that `out` already holds.
    """

    model: Model | str | None = None
    writer: Model | str | None = None
    embedder: Any = None
    text_actions: bool = False
    load: Callable[[str], Client] | None = None
    workers: int = 1
    restart: bool = False

    def __post_init__(self) -> None:
        at_least(1, workers=self.workers)

    def roles(self, out: StrPath | None) -> ModelRoles:
        cache = None if out is None else Path(out, ".cache")
        given = self.model, self.writer, self.embedder, self.text_actions
        return load_roles(*given, cache, self.load)


def at_least(least: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < least:
            raise ValueError(f"{name} must be at least {least}, not {value}.")


def takes(
    kind: Callable[Fields, Settings],
) -> Callable[[Callable[[Settings], Result]], Callable[Fields, Result]]:
    """Turns a function of a settings object into a function of that object's fields.

    Type checkers and `help` see the fields, and `help` shows the `Args` of the class and its bases.
    """
    signature = inspect.signature(kind)
    classes = inspect.getmro(kind)  # type: ignore[arg-type]
    described = (inspect.cleandoc(each.__doc__ or "").partition("\nArgs:")[2] for each in classes)
    arguments_doc = "".join(described)

    def decorate(run: Callable[[Settings], Result]) -> Callable[Fields, Result]:
        @functools.wraps(run, assigned=("__module__", "__name__", "__qualname__"))
        def called(*arguments: Fields.args, **keywords: Fields.kwargs) -> Result:
            try:
                signature.bind(*arguments, **keywords)
            except TypeError as error:
                known = ", ".join(signature.parameters)
                raise TypeError(f"{run.__name__}(): {error}. It takes: {known}.") from None
            return run(kind(*arguments, **keywords))

        returned = inspect.signature(run).return_annotation
        vars(called)["__signature__"] = signature.replace(return_annotation=returned)
        called.__doc__ = f"{inspect.getdoc(run)}\n\nArgs:{arguments_doc}"
        return called

    return decorate
