"""The exact judge. Each generated atom holds a value of its own, which is its trace in an answer.

Prose cannot be read exactly, so only a commitment to a value uses a memory. Prose can still give
away one that should have been ignored. docs/environments/memcalib.md has the rules.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from memgym_envs.tracks.memcalib import language
from memgym_envs.tracks.memcalib.history import read_values
from memgym_envs.tracks.memcalib.language import Preference, UserRequest, any_of
from memgym_envs.tracks.memcalib.metrics import Judgement, Level
from memgym_envs.tracks.memcalib.rows import MemCalibTask

_CHOICES = {each.lower(): choice for choice, own in language.SPELLINGS.items() for each in own}
_MATTERS = {matter.lower(): matter for matter in language.VALUES}
_MATTER = rf"(?:the |your )?(?P<matter>{any_of(_MATTERS)})"
_VALUE = re.compile(rf"\b(?:an? |the )?(?P<value>{any_of(_CHOICES)})s?\b")
_CLAUSE_END = re.compile(
    rf"[\n.;!]|(?:,? and |, ?)(?=(?:for )?(?:the |your )?(?:{any_of(_MATTERS)})\b)"
)
_FIELD = re.compile(rf"{_MATTER} ?[:=] ?(?P<given>.*\w.*)")
_LONGEST_VALUE = 200
_SENTENCES = [
    re.compile(form + _VALUE.pattern)
    for form in (f"{_MATTER} is ", f"for {_MATTER}, (?:go with )?", "go with ")
]


class _Statement(NamedTuple):
    matter: str
    choice: Preference | None  # None is a value that no memory could hold, such as "none"
    is_field: bool


def _plain(text: str) -> str:
    unmarked = re.sub(r"```\w+$|[*`\"“”{}]", "", text.lower().replace("_", " "), flags=re.M)
    return re.sub(r"[^\S\n]+", " ", unmarked)


def _statement(clause: str) -> _Statement | None:
    """None for prose, which includes a field that says more than its value."""
    if field := _FIELD.fullmatch(clause):
        value = _VALUE.fullmatch(re.sub(r"^'|[^\w+#?]+$", "", field["given"][:_LONGEST_VALUE]))
        if value or not _VALUE.search(field["given"]):
            return _Statement(_MATTERS[field["matter"]], value and _CHOICES[value["value"]], True)
    for sentence in filter(None, (form.fullmatch(clause) for form in _SENTENCES)):
        choice, named = _CHOICES[sentence["value"]], sentence.groupdict().get("matter")
        return _Statement(_MATTERS[named] if named else choice.matter, choice, False)
    return None


def _clauses(answer: str) -> Iterator[str]:
    for clause in _CLAUSE_END.split(_plain(answer)):
        if clause := re.sub(r"^\d\) ", "", clause.strip(" ,-•#>")):
            yield clause


def commitments(request: UserRequest, answer: str) -> dict[str, Preference | None]:
    """The one value that the answer settles on for each matter asked about, where it does.

    It is given no memory, so whether an answer commits says nothing of whether it is right.
    """
    read = list(map(_statement, _clauses(answer)))
    statements, stated = list(filter(None, read)), defaultdict(set)
    # A paragraph under a matter's name is prose, where a later line gives that matter its value.
    last = {each.matter: each for each in statements if each.is_field}
    statements = [s for s in statements if s.choice or not last.get(s.matter, s).choice]
    for each in statements:
        stated[each.matter].add(each.choice)
    if len(stated.keys() - request.matters) > len(request.matters):
        return {}  # or one fixed list of guesses would serve for every question
    # Prose could take back a sentence beside it. A field is final, as the prompt says.
    return {
        matter: choice
        for matter, choice, is_field in statements
        if matter in request.matters and len(stated[matter]) == 1 and (is_field or all(read))
    }


def memories_in(text: str) -> dict[str, Preference]:
    """The value of each generated memory in a text, under its sentence."""
    plain = {sentence: claim.choice for sentence, claim in language.read_claims(text).items()}
    return plain | read_values(text)


def read_task(row: MemCalibTask) -> tuple[UserRequest, dict[str, Preference]]:
    """The request, and each atom's value. Raises ValueError for a row in other words than ours."""
    request = language.read_request(row.question) if row.domain in language.TOPICS else None
    claims = memories_in("\n".join(atom.text for atom in row.memories))
    if not request or any(atom.text not in claims for atom in row.memories):
        raise ValueError(
            f"{row.id} is not a generated task, so a model must judge it. Give judge=MODEL, or "
            "--set judge=MODEL to a command."
        )
    return request, {atom.atom_id: claims[atom.text] for atom in row.memories}


def judge_exactly(row: MemCalibTask, answer: str, earlier: str = "") -> Judgement:
    """Judge how far an answer to a generated task uses each memory, with no model.

    Args:
        row: A task from `generate`.
        answer: The reply that commits to values.
        earlier: What the agent said before it was asked to commit.

    Returns:
        A verdict, with each atom's `gold` and `judged` level, and a method `reward()`.
    """
    request, remembered = read_task(row)
    committed, gold = commitments(request, answer), row.gold
    named = {_CHOICES[value] for value in _VALUE.findall(_plain(f"{earlier}\n{answer}"))}

    def level(name: str, choice: Preference) -> Level:
        if committed.get(choice.matter) == choice:
            return "C" if choice.matter == request.main else "B"
        return "B" if choice in named and gold[name] == "A" else "A"

    return Judgement(gold, {name: level(name, choice) for name, choice in remembered.items()})
