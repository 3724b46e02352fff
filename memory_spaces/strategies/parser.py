"""Every strategy name: `window(steps=4)`, `mask+summary`, `module:Class`, `files`, `full`..."""

import ast
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.model import Model
from memgym_envs.memory_spaces.protocols import Strategy
from memgym_envs.memory_spaces.strategies.amem import AMem
from memgym_envs.memory_spaces.strategies.assistants import Awe, Awi, ChatRag
from memgym_envs.memory_spaces.strategies.base import Passive
from memgym_envs.memory_spaces.strategies.focus import Focus
from memgym_envs.memory_spaces.strategies.graph import Graph
from memgym_envs.memory_spaces.strategies.libraries.langchain import LangChainSummary
from memgym_envs.memory_spaces.strategies.libraries.mem0 import Mem0Library
from memgym_envs.memory_spaces.strategies.mem0 import Mem0
from memgym_envs.memory_spaces.strategies.notes import Notes
from memgym_envs.memory_spaces.strategies.paper_api import ManagerStrategy
from memgym_envs.memory_spaces.strategies.pipeline import Pipeline
from memgym_envs.memory_spaces.strategies.rebuilding import TapedModel
from memgym_envs.memory_spaces.strategies.retrieval import MemoryBank, Rag, Retrieval
from memgym_envs.memory_spaces.strategies.summaries import Adaptive, Structured, Summary
from memgym_envs.memory_spaces.strategies.trimming import Mask, Window
from memgym_envs.utils.imports import resolve


def _bm25(
    top: int = Retrieval.top, share: float = Retrieval.share, *, limit_index: bool = False
) -> Retrieval:
    """Stores the steps that leave the context, and recalls passages by keyword search (BM25)."""
    # It takes no embedder, so that the name stays true.
    return Retrieval(top, share, limit_index=limit_index)


STRATEGIES: dict[str, Callable[..., Strategy]] = {
    "none": Passive,
    "window": Window,
    "mask": Mask,
    "notes": Notes,
    "adaptive": Adaptive,
    "summary": Summary,
    "structured": Structured,
    "bm25": _bm25,
    "rag": Rag,
    "memorybank": MemoryBank,
    "amem": AMem,
    "mem0": Mem0,
    "graph": Graph,
    "focus": Focus,
}
# Other people's packages, each of which needs an extra.
LIBRARIES: dict[str, Callable[..., Strategy]] = {
    "mem0ai": Mem0Library,
    "langchain": LangChainSummary,
}
# The AMemGym paper's four. They are for conversations, so sweeps over all strategies omit them.
ASSISTANTS: dict[str, Callable[..., Strategy]] = {
    "native": Passive,
    "chat_rag": ChatRag,
    "awe": Awe,
    "awi": Awi,
}
FULL_BUDGET = 100_000_000

_SCAFFOLD = "a scaffold, under which the policy keeps its own files. Use Scaffolded(env, scaffold)"
# Names that set up the environment, so that no strategy object can stand for them.
_SETUPS = {
    "full": f'a budget too large to bind. Use "none" with budget={FULL_BUDGET}',
    "self": "the policy managing its own memory. Use the environment without ManagedMemory",
    "files": _SCAFFOLD,
    "logplan": f"{_SCAFFOLD} with LogPlanAgent",
}
_SCAFFOLDED = re.compile(
    r"""(?is)(?:files|(?P<phases>logplan))(?:\s*\(\s*(?P<quote>['"]?)(?P<scaffold>.*?)(?P=quote)"""
    r"(?P<hooks>,\s*hooks\s*=\s*True)?\s*\))?"
)


class StrategyName(NamedTuple):
    """What a name means. With neither a strategy nor a scaffold, the policy manages memory."""

    strategy: str | None = None  # for `make_strategy`
    is_full: bool = False  # the budget is `FULL_BUDGET`
    scaffold: str | None = None
    hooks: bool = False  # the scaffold's code may run
    phases: bool = False  # an embedded reasoner too plays in LOG and PLAN turns

    @property
    def is_self(self) -> bool:
        return self.strategy is None and self.scaffold is None


def parse_name(name: str) -> StrategyName:
    """Any text is taken, since a run may give its strategies labels. `make_strategy` checks it."""
    if found := _SCAFFOLDED.fullmatch(name):
        scaffold = found["scaffold"] or "default"
        return StrategyName(None, False, scaffold, bool(found["hooks"]), bool(found["phases"]))
    if name == "full":
        return StrategyName("none", is_full=True)
    return StrategyName(None if name == "self" else name)


def split_names(text: str, separator: str) -> list[str]:
    """Split where the separator stands outside all brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r"""(?s)'[^']*'|"[^"]*"|.""", text):
        depth += (token == "(") - (token == ")")
        if token == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


def parse(name: str) -> tuple[Any, list[Any], dict[str, Any]]:
    """What one stage's name stands for, and its arguments."""
    target, bracket, rest = (part.strip() for part in name.partition("("))
    known = STRATEGIES | LIBRARIES | ASSISTANTS
    if meaning := _SETUPS.get(target.lower()):
        raise ValueError(f"{target} stands for {meaning}, or give the name alone to bench.")
    if ":" not in target and target.lower() not in known:
        names = ", ".join([*known, *_SETUPS])
        raise ValueError(f"Unknown strategy {target!r}. Use {names} or module:Class.")
    maker = resolve(target) if ":" in target else known[target.lower()]
    try:
        call: Any = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        named = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
        return maker, [ast.literal_eval(each) for each in call.args], named
    except (SyntaxError, ValueError, AttributeError):
        raise ValueError(
            f"Cannot read the arguments of {name!r}. Write numbers and quoted text, as in "
            "window(steps=4) or notes(path='log.md')."
        ) from None


def _module_of(maker: Any) -> str:
    return str(getattr(maker, "func", maker).__module__)


def make_strategy(strategy: Any, *, model: Model | None = None, embedder: Any = None) -> Strategy:
    """Make a strategy from its name, its class or an instance.

    Args:
        strategy: A name such as "summary", "window(steps=4)+bm25" or "module:Class", or a class or
            an instance of a `Strategy` or a `BaseMemoryManager`.
        model: The writer. It is passed to every class that has an argument `model`.
        embedder: It is passed to every class that has an argument `embedder`.

    Raises:
        ValueError: The name is unknown, or is one that only `compare` takes, such as "full".
        TypeError: The arguments do not fit the class, or the object is not a strategy.
    """
    made = strategy
    positional: list[Any] = []
    named: dict[str, Any] = {}
    if isinstance(strategy, str):
        if len(stages := split_names(strategy, "+")) > 1:
            return Pipeline(*(make_strategy(s, model=model, embedder=embedder) for s in stages))
        made, positional, named = parse(strategy)
    is_maker = isinstance(made, type | functools.partial) or inspect.isfunction(made)
    if is_maker:
        signature = inspect.signature(made)
        if model is not None and not _module_of(made).startswith("memgym_envs."):
            model = TapedModel(model)  # it may be handed on to a library, out of a fork's sight
        for name, value in (("model", model), ("embedder", embedder)):
            if value is not None and name in signature.parameters:
                named.setdefault(name, value)
        try:
            signature.bind(*positional, **named)
        except TypeError as error:
            known = ", ".join(signature.parameters) or "no arguments"
            raise TypeError(f"The strategy {strategy!r} {error}. It takes {known}.") from None
        made = made(*positional, **named)
    if hasattr(made, "manage_context") and not hasattr(made, "manage"):
        return ManagerStrategy(
            made, takes_budget=is_maker and not positional and "max_tokens" not in named
        )
    if not (hasattr(made, "reset") and hasattr(made, "manage")):
        raise TypeError(f"A strategy needs reset() and manage(view), which {made!r} lacks.")
    found: Strategy = made
    return found
