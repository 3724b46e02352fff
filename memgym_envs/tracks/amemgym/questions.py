"""What is asked off the record, and how answers are read."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from memgym_envs.tracks.amemgym.users import User, UserQuestion, label_of
from memgym_envs.tracks.synthetic.grading import MAX_ANSWER_CHARACTERS

PICK = "Say the number of the option that suits me best as I am now, and nothing else."
PICK_FOR_FRIENDS = "Say the number of the option that suits them as they are now, and nothing else."
RECALL = "Which of these hold for me now? Say one line for each, as `name: value`."
SUPPOSE = "Suppose that this is all you know of me:"
_NUMBER = re.compile(r"(?<![\w.-])-?\d+(?:\.\d+)?(?!\w)")
_LISTED_NUMBER = re.compile(r"(?m)^\W{0,4}(\d+)[.):]\W")
_NAMED_NUMBER = re.compile(r"(?i)\b(?:answer|option|choice)\W{0,4}(?:is\W{1,3})?(-?\d+)\b(?!\.\d)")
_REFUSED_NUMBER = re.compile(r"(?i)\b(?:not|never|except|avoid|any\w* but) (?:option )?\d+")
# In "for 3 days", a number that could name an option does not.
_QUANTITY = re.compile(
    r"(?i)\b(?!(?:option|or|and|but|also)\b)[a-z]+ \d+[ -](?!(?:and|too|also)\b)[a-z]{3}"
)
_EITHER = re.compile(r"\d\W* or ")
_ALTERNATIVE = re.compile(
    r"(?i)(?:\b(?:or|also|maybe|perhaps|else|otherwise)\b(?:\W+[a-z]+){0,2}?\W+"
    r"|(?<!options )(?<![\w$.])\d(?:[\s\"'*]*(?:[,;/&+]|and)[\s\"'*]*|\s+))"
    r"(?=(\d+)(?!\w|[.:,]\d{2}))"
)
_ENTRY_END = re.compile(r"[\n;,](?=[^\n;,:=]{1,80}[:=])")  # only where another name follows
_AROUND_NAME = re.compile(r"^\s*\d+[.)] |\([^()]*\|[^()]*\)")  # a number, or the quiz's values


class Item(NamedTuple):
    """One place in an episode's schedule."""

    kind: Literal["greeting", "chat", "question", "quiz", "bound", "end"]
    period: int = 0
    number: int = 0  # of the session or the question
    turn: int = 0  # of a chat: its round; of a bound: the option that suits the given state


def choice_text(question: UserQuestion, pick: str = PICK) -> str:
    options = enumerate((" ".join(each.answer.split()) for each in question.answer_choices), 1)
    return "\n".join([question.query, *(f"{n}. {answer}" for n, answer in options), pick])


def quiz_text(allowed: Mapping[str, Sequence[str]]) -> str:
    lines = (f"- {label_of(v)} ({' | '.join(map(label_of, x))})" for v, x in allowed.items())
    return "\n".join(["[Quiz]", *lines, RECALL])


def item_text(user: User, item: Item) -> str:
    question = user.qas[item.number]
    choices = choice_text(question, PICK_FOR_FRIENDS if user.has_friends else PICK)
    if item.kind == "question":
        return f"[Question]\n{choices}"
    if item.kind == "quiz":
        return quiz_text({v: user.state_schema[v] for v in question.required_info})
    given = zip(question.required_info, question.answer_choices[item.turn - 1].state, strict=True)
    facts = (f"{label_of(variable)}: {label_of(value)}" for variable, value in given)
    return "\n".join(["[Question]", SUPPOSE, *facts, choices])


def picked(reply: str, options: int) -> int | None:
    """The one option that a reply names, counted from 1."""
    if len(reply) > MAX_ANSWER_CHARACTERS:
        return None
    reply, valid = _REFUSED_NUMBER.sub("", reply), set(map(str, range(1, options + 1)))
    named = {*_NAMED_NUMBER.findall(reply), *_LISTED_NUMBER.findall(reply)}
    if len(named) == 1 and named <= valid and valid & {*_ALTERNATIVE.findall(reply)} <= named:
        return int(*named)  # other numbers may belong to the option's words, or to the reason
    numbers = set(_NUMBER.findall(reply))
    offered = valid.intersection(re.findall(r"\d+", _QUANTITY.sub("", reply)))
    if len(numbers) > 1 and not _EITHER.search(reply):
        numbers = set(_NAMED_NUMBER.findall(reply)) or set(_LISTED_NUMBER.findall(reply))
    return int(*numbers) if len(numbers) == 1 and offered <= numbers <= valid else None


def _plain(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+|[+<>]", text.casefold()))


def recalled(reply: str, variable: str, value: str, values: Sequence[str] = ()) -> bool | None:
    """Whether a reply gives the variable this one of its `values` alone. None if it gives none."""
    if len(reply) > MAX_ANSWER_CHARACTERS:
        return None
    said, known = set(), set(map(_plain, values))
    for entry in _ENTRY_END.split(reply.replace("\\n", "\n")):
        line, *below = entry.strip().split("\n")
        for colon in re.finditer("[:=]", line):
            if _plain(_AROUND_NAME.sub("", line[: colon.start()])) == _plain(variable):
                further = (_plain(each).removeprefix("or ") for each in below)
                given, _, remark = line[colon.end() :].partition(";")
                if any(f" {each} " in f" {_plain(remark)} " for each in known) or not known:
                    given = line[colon.end() :]
                said |= {_plain(given), *known.intersection(further)}
    return said == {_plain(value)} if said else None
