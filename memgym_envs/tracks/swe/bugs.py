"""Small, plausible mistakes that can be made in a Python file. Each changes part of one line."""

import ast
import warnings
from collections.abc import Iterator

from memgym_envs.tracks.swe.tasks import Bug

Function = ast.FunctionDef | ast.AsyncFunctionDef
Span = tuple[int, int, int, int]  # first line, start column, last line, end column
Edit = tuple[str, Span, str]

_WRONG_OPERATOR: dict[type[ast.AST], tuple[str, str, str]] = {
    ast.Lt: ("comparison", "<", "<="),
    ast.LtE: ("comparison", "<=", "<"),
    ast.Gt: ("comparison", ">", ">="),
    ast.GtE: ("comparison", ">=", ">"),
    ast.Eq: ("comparison", "==", "!="),
    ast.NotEq: ("comparison", "!=", "=="),
    ast.Is: ("comparison", "is", "is not"),
    ast.IsNot: ("comparison", "is not", "is"),
    ast.In: ("comparison", "in", "not in"),
    ast.NotIn: ("comparison", "not in", "in"),
    ast.Add: ("arithmetic", "+", "-"),
    ast.Sub: ("arithmetic", "-", "+"),
    ast.Mult: ("arithmetic", "*", "+"),
    ast.Div: ("arithmetic", "/", "*"),
    ast.FloorDiv: ("arithmetic", "//", "%"),
    ast.BitOr: ("arithmetic", "|", "&"),
    ast.BitAnd: ("arithmetic", "&", "|"),
    ast.And: ("logic", "and", "or"),
    ast.Or: ("logic", "or", "and"),
}
_WRONG_NAME = {"min": "max", "max": "min", "any": "all", "all": "any", "sorted": "list"}


def _span(node: ast.expr | ast.stmt | ast.keyword) -> Span:
    return node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0


def _between(left: ast.expr | ast.keyword, right: ast.expr | ast.keyword) -> Span:
    return *_span(left)[2:], right.lineno, right.col_offset


def _text(lines: list[bytes], span: Span) -> str:
    return lines[span[0] - 1][span[1] : span[3]].decode(errors="replace")


def _operator_edits(node: ast.AST, lines: list[bytes]) -> Iterator[Edit]:
    match node:
        case (
            ast.Compare(left=left, ops=[operator], comparators=[right])
            | ast.BinOp(left=left, op=operator, right=right)
            | ast.BoolOp(op=operator, values=[left, right, *_])
            | ast.AugAssign(target=left, op=operator, value=right)
        ) if type(operator) in _WRONG_OPERATOR:
            kind, old, new = _WRONG_OPERATOR[type(operator)]
            gap = _between(left, right)
            yield kind, gap, _text(lines, gap).replace(old, new, 1)


def _value_edits(node: ast.AST, lines: list[bytes], parameters: list[str]) -> Iterator[Edit]:
    match node:
        case ast.Constant(value=bool(value)):
            yield "flipped_flag", _span(node), str(not value)
        case ast.Constant(value=int(value)):
            yield "off_by_one", _span(node), str(value + 1)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            if _text(lines, gap := (*_span(node)[:2], *_span(operand)[:2])).strip() == "not":
                yield "logic", gap, ""
        case ast.Break():
            yield "control_flow", _span(node), "continue"
        case ast.Continue():
            yield "control_flow", _span(node), "break"
        case ast.Name(id=name, ctx=ast.Load()) if name in _WRONG_NAME:
            yield "wrong_name", _span(node), _WRONG_NAME[name]
        case ast.Name(id=name, ctx=ast.Load()) if name in parameters:
            yield "wrong_name", _span(node), parameters[parameters.index(name) - 1]


def _call_edits(node: ast.AST, lines: list[bytes]) -> Iterator[Edit]:
    if not isinstance(node, ast.Call):
        return
    if len(node.args) >= 2 and not any(isinstance(arg, ast.Starred) for arg in node.args):
        first, second = node.args[:2]
        if _text(lines, _between(first, second)).strip() == ",":
            swapped = f"{_text(lines, _span(second))}, {_text(lines, _span(first))}"
            yield "swapped_arguments", (*_span(first)[:2], *_span(second)[2:]), swapped
    if node.args and len(node.keywords) == 1:
        last, keyword = node.args[-1], node.keywords[0]
        if _text(lines, _between(last, keyword)).strip() == ",":
            yield "missing_argument", (*_span(last)[2:], *_span(keyword)[2:]), ""


def _bodies(node: ast.AST, function: Function | None) -> Iterator[tuple[ast.AST, Function]]:
    """Every node inside a function's body, with the innermost function that holds it."""
    if isinstance(node, Function):
        for statement in node.body:
            yield from _bodies(statement, node)
    elif not isinstance(node, ast.JoinedStr):  # positions in f-strings differ between Pythons
        if function:
            yield node, function
        for child in ast.iter_child_nodes(node):
            yield from _bodies(child, function)


def possible_bugs(path: str, source: bytes) -> list[Bug]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(_bodies(ast.parse(source.decode("utf-8-sig")), None))
    except (SyntaxError, ValueError, RecursionError):
        return []
    lines = source.splitlines()
    bugs = []
    for node, function in nodes:
        parameters = [arg.arg for arg in function.args.args if arg.arg not in ("self", "cls")]
        edits = (
            *_operator_edits(node, lines),
            *_value_edits(node, lines, parameters),
            *_call_edits(node, lines),
        )
        bugs += [
            Bug(
                kind=kind,
                path=path,
                line=span[0],
                start=span[1],
                end=span[3],
                text=text,
                function=function.name,
                function_line=function.lineno,
            )
            for kind, span, text in edits
            if span[0] == span[2] and text != _text(lines, span)
        ]
    return bugs
