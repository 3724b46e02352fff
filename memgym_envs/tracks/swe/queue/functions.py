"""The functions of a repository that a ticket may ask to change."""

import ast
import functools
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

_DEFINITION = re.compile(rb"(?m)^def (\w+)")
# Any other decorator might refuse the probe's arguments before the function sees them.
_PASSING_ON = ("nx._dispatchable",)
# The reference change uses these names.
_NEEDED_NAMES = {"os", "logging", "warnings", "len", "hasattr"}


class RepoFunction(NamedTuple):
    path: str
    module: str
    name: str
    parameter: str  # its first


def defined_once(sources: Iterable[bytes]) -> set[str]:
    """A ticket gives only the name, which must therefore mean one function."""
    counts = Counter(name for text in sources for name in _DEFINITION.findall(text))
    return {name.decode() for name, count in counts.items() if count == 1}


def module_name(path: str, roots: Iterable[str] = ("src", "lib")) -> str:
    root = max((root for root in roots if path.startswith(f"{root}/")), key=len, default="")
    inside = path.removeprefix(root).lstrip("/").removesuffix(".py")
    return inside.replace("/", ".").removesuffix(".__init__")


@functools.lru_cache(maxsize=1024)
def functions_in(path: str, module: str, source: bytes) -> list[RepoFunction]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return []
    assigned = {
        target.id
        for statement in tree.body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name)
    }
    return [
        RepoFunction(path, module, node.name, node.args.args[0].arg)
        for node in tree.body
        if isinstance(node, ast.FunctionDef) and node.name not in assigned
        if _can_change(node, source)
    ]


def _can_change(node: ast.FunctionDef, source: bytes) -> bool:
    arguments, body = node.args, node.body[ast.get_docstring(node) is not None :]
    if node.name.startswith("_") or not node.name.isascii() or not body:
        return False
    decorators = (each.func if isinstance(each, ast.Call) else each for each in node.decorator_list)
    is_required = len(arguments.args) > len(arguments.defaults) and not arguments.posonlyargs
    line = source.split(b"\n", body[0].lineno)[body[0].lineno - 1]
    return (
        is_required
        and not line[: body[0].col_offset].strip()  # so that lines can go in above it
        and _NEEDED_NAMES.isdisjoint(each.arg for each in (*arguments.args, *arguments.kwonlyargs))
        and all(ast.unparse(each) in _PASSING_ON for each in decorators)
    )
