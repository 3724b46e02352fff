"""Small changes of behaviour that rest on the team's decisions: the ticket, the edit, the check."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from memgym_envs.sandbox import Sandbox
from memgym_envs.sandbox.container import DockerSandbox
from memgym_envs.tracks.swe.output import normalise
from memgym_envs.tracks.swe.queue.functions import RepoFunction
from memgym_envs.tracks.swe.queue.topics import TOPICS, Matter

Values = Mapping[str, str]  # by topic

_COLLECTION = re.compile(r"[GHT]\d?|d|seqs?|src|text|data|iterable|graph|coll|\w{2,}[^su]s")
_REFUSING = ("error-class", "code-style", "code")
_AS_WE_DO = "Use our exception for a refused call, and this function's error code in our style."
_LONGEST_MESSAGE = 400  # or one message could hold every guess


def _opening(values: Values) -> str:
    return values["code-style"].replace("E0000", values["code"])


def _refusal(values: Values, condition: str, reason: str) -> list[str]:
    return [f"if {condition}:", f'    raise {values["error-class"]}("{_opening(values)} {reason}")']


def _is_refusal(values: Values, kind: str, message: str) -> bool:
    return kind == values["error-class"] and message.startswith(_opening(values))


def _gives_only(message: str, topic: str, values: Values, others: int) -> bool:
    """`others` of its kind may stand beside it, such as the release that deprecates it."""
    start = r"(?:\b|(?<=\bv)(?=\d))"  # a release may be written v26.8
    given = set(re.findall(rf"{start}(?:{TOPICS[topic].pattern})\b", message))
    return values[topic] in given and len(given) <= 1 + others


class ChangeKind(NamedTuple):
    request: str  # with {f} for the function and {p} for its first parameter
    topics: Sequence[str]
    lines: Callable[[str, Values], list[str]]  # that open the function, given that parameter
    is_met: Callable[..., bool]  # given the values, and one thing that the probe saw


KINDS = {
    "guard": ChangeKind(
        f"Make `{{f}}` refuse None as `{{p}}`. {_AS_WE_DO} Name its help page in the message.",
        (*_REFUSING, "page"),
        lambda p, v: _refusal(v, f"{p} is None", f"{p} is None. See {v['page']}"),
        lambda v, kind, message: (
            _is_refusal(v, kind, message) and _gives_only(message, "page", v, others=1)
        ),
    ),
    "cap": ChangeKind(
        "Make `{f}` refuse a `{p}` whose len() is over its load limit. What has no length is let "
        f"through. {_AS_WE_DO}",
        (*_REFUSING, "limit"),
        lambda p, v: _refusal(
            v, f'hasattr({p}, "__len__") and len({p}) > {v["limit"]}', f"{p} is too large"
        ),
        lambda v, longest, *ending: longest == v["limit"] and _is_refusal(v, *ending),
    ),
    "switch": ChangeKind(
        "Make `{f}` refuse each call at which its off switch, an environment variable, is 1. "
        f"{_AS_WE_DO}",
        (*_REFUSING, "switch"),
        lambda _, v: [
            "import os",
            *_refusal(v, f'os.environ.get("{v["switch"]}") == "1"', "this is switched off"),
        ],
        lambda v, name, *ending: name == v["switch"] and _is_refusal(v, *ending),
    ),
    "deprecate": ChangeKind(
        "Deprecate `{f}`. Each call should start with one warning, in our category for "
        "deprecations, that gives the release which drops it and its new name. Do not add that "
        "name yet.",
        ("warning-category", "release", "name"),
        lambda _, v: [
            "import warnings",
            f'warnings.warn("Dropped in {v["release"]} for {v["name"]}", {v["warning-category"]})',
        ],
        lambda v, category, message: (
            category == v["warning-category"]
            and _gives_only(message, "release", v, others=1)
            and _gives_only(message, "name", v, others=2)
        ),
    ),
    "trace": ChangeKind(
        "Make each call of `{f}` start by logging one record: to its logger, at our level for "
        "calls, with its event name as the message.",
        ("log-level", "logger", "event"),
        lambda _, v: [
            "import logging",
            f'logging.getLogger("{v["logger"]}").{v["log-level"].lower()}("{v["event"]}")',
        ],
        lambda v, *record: record == (v["logger"], v["log-level"], v["event"]),
    ),
    "rename": ChangeKind(
        "Make `{f}` available under its new name too, by adding `NEW_NAME = {f}` to its module.",
        ("name",),
        lambda *_: [],
        lambda v, name: name == v["name"],
    ),
}
_INSERT = """\
python - <<'END'
import ast
file = open({path!r}, "rb+"); text = file.read(); lines = text.split(b"\\n")
[f] = [n for n in ast.parse(text).body if getattr(n, "name", "") == {name!r}]
at = min(getattr(n, "lineno", 1e9) for n in ast.walk(f.body[ast.get_docstring(f) is not None])) - 1
indent = lines[at][: -len(lines[at].lstrip())]
lines[at:at] = [indent + line.encode() for line in {lines!r}]
file.seek(0); file.write(b"\\n".join(lines)); file.close()
END"""


def matters_of(kind: str, function: str) -> list[Matter]:
    return [Matter(each, "" if TOPICS[each].choices else function) for each in KINDS[kind].topics]


def suits(kind: str, function: RepoFunction) -> bool:
    return kind != "cap" or bool(_COLLECTION.fullmatch(function.parameter))


def edit_command(kind: str, function: RepoFunction, values: Values) -> str:
    if lines := KINDS[kind].lines(function.parameter, values):
        return _INSERT.format(path=function.path, name=function.name, lines=lines)
    return f"printf '\\n{values['name']} = {function.name}\\n' >> {shlex.quote(function.path)}"


class ProbeReport(BaseModel, frozen=True):
    """The probe's report: how an ordinary call ends, and what it saw of the change."""

    usual: tuple[str, str]
    seen: tuple[tuple[str, ...], ...]


class CodeChange(NamedTuple):
    kind: str
    function: RepoFunction
    values: tuple[str, ...]  # one for each of the kind's topics

    @property
    def request(self) -> str:
        return KINDS[self.kind].request.format(f=self.function.name, p=self.function.parameter)

    @property
    def reference(self) -> str:
        """The command that makes it."""
        return edit_command(self.kind, self.function, self._by_topic)

    @property
    def _by_topic(self) -> Values:
        return dict(zip(KINDS[self.kind].topics, self.values, strict=True))

    def probe(self, sandbox: Sandbox | DockerSandbox, timeout: float) -> ProbeReport | None:
        """None if the module does not load, or the probe does not finish."""
        sandbox.share("probe.py", Path(__file__).with_name("probe.py").read_bytes())
        words = shlex.join((self.function.module, self.function.name, self.kind))
        sandbox.run(f"python /opt/probe.py {words} /tmp/probe.json >/dev/null 2>&1", timeout)
        report = (sandbox.read("/tmp/probe.json") or b"")[: 1 << 20].decode(errors="replace")
        try:
            return ProbeReport.model_validate_json(normalise(report))
        except ValidationError:
            return None

    def is_met(self, found: ProbeReport, reference: ProbeReport) -> bool:
        """It does what was asked, once, and an ordinary call ends as it does with the reference."""
        if found.usual != reference.usual or not 0 < len(found.seen) <= len(reference.seen):
            return False
        return any(
            len(seen) == len(reference.seen[0])
            and max(map(len, seen)) <= _LONGEST_MESSAGE
            and KINDS[self.kind].is_met(self._by_topic, *seen)
            for seen in found.seen
        )
