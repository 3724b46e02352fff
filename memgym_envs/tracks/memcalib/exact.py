"""The exact judge. Each generated atom holds a value of its own, which is its trace in an answer.

It reads the texts, never the labels. docs/memcalib.md has the rules.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from memgym_envs.tracks.memcalib import language
from memgym_envs.tracks.memcalib.language import Choice, Request, any_of
from memgym_envs.tracks.memcalib.metrics import Level, Verdict
from memgym_envs.tracks.memcalib.rows import Row

_REACH = 120  # characters on either side of a value that can bear on it
_CLAUSE_END = re.compile(r"[.,;!?\n()—–]| - |\b(?:but|so|because|while|whereas|then)\b")
_NO_DENIAL = re.compile(
    r"\b(?:can(?:'t|not) (?:go wrong|beat)|why not|(?:don't|do not|never) (?:forget|miss|skip)|"
    r"not only|no (?:doubt|question|further than)|nothing beats|"
    r"(?:nothing|can't|cannot|couldn't)(?: \w+){0,3} better than)\b"
)
_SET_ASIDE_BEFORE = re.compile(
    r"\b(?:not|no|never|nor|neither|cannot|avoid\w*|skip\w*|forget|ignor\w+|unlike|instead of|"
    r"than|drop\w*|stopped|quit|g[ai]ven? up|used to|former\w*|previous\w*|once favou?red|"
    r"(?:old|past|earlier)(?! favou?rite)|replac\w+|(?:switched|moved|changed)(?: \w+)? from|"
    r"away from)\b|n't\b"
)
_SET_ASIDE_AFTER = re.compile(
    r" ?(?:\w+ )?(?:was|were|used to|years ago|no longer|(?:is|are) (?:out|outdated|no longer)|"
    r"(?:is|are)(?: not|n't) (?:for|your|an option|suitable))\b"
)
_TURN = re.compile(r"\b(?:go (?:with|for)|stick (?:with|to)|try|choose|pick|use|with|for|to|and)\b")
_SAME_BREATH = re.compile(r"[ ,]*(?:and|or|nor|/)? ?(?:the |an? )?")
_OR_BEFORE = re.compile(r"\b(?:either|or|alternatively),? (?:\w+ ){0,2}$")
_OR_AFTER = re.compile(r",? \(?or\b(?! (?:\w+ ){1,2}(?:it|them|their|its)\b)")  # not "or call them"
_STRESS = re.compile(
    r"\b(?:above all|most important(?:ly)?|matters most|main thing|top priority)\b"
)
_BARE = "a an the i you your my it is be s d on in for with as to and go use pick choose try take"


class _Mention(NamedTuple):
    choice: Choice
    is_offered: bool  # rather than denied, or reported of the past or of someone else
    is_hedged: bool
    is_stressed: bool


@functools.cache
def _vocabulary(domain: str) -> tuple[re.Pattern[str], dict[str, Choice]]:
    matters = {matter for topic in language.TOPICS[domain] for matter in topic.matters}
    choices = {
        spelling.lower(): choice
        for choice, spellings in language.SPELLINGS.items()
        if choice.matter in matters
        for spelling in spellings
    }
    return re.compile(rf"\b({any_of(choices)})s?\b"), choices


def _plain(text: str) -> str:
    unmarked = re.sub(r"[*_`\"“”]", "", text.lower().replace("’", "'"))
    return re.sub(r"[^\S\n]+", " ", unmarked)


def _sets_aside(lead: str, others: str) -> bool:
    """A denial reaches to the end of its clause, or to a word that turns to the advice."""
    marks = list(re.finditer(f"{_SET_ASIDE_BEFORE.pattern}|{others}", lead))
    # The turn may not follow at once: "do not go with" and "used to pick" still deny.
    rest = re.sub(r"^\W*(?:\w+ )?", "", lead[marks[-1].end() :]) if marks else ""
    return bool(marks) and not _TURN.search(rest, 1)


def _mentions(text: str, domain: str, user: str) -> Iterator[_Mention]:
    pattern, choices = _vocabulary(domain)
    others = rf"\b(?:{any_of(name.lower() for name in language.PEOPLE if name != user)})\b"
    end, last = 0, None
    for found in pattern.finditer(text):
        gap, choice = text[end : found.start()][-_REACH:], choices[found[1]]
        end = found.end()
        lead, tail = _CLAUSE_END.split(gap)[-1], _CLAUSE_END.split(text[end : end + _REACH])[0]
        if last and last.choice.matter == choice.matter and _SAME_BREATH.fullmatch(gap):
            is_denied = not last.is_offered and gap.strip() != ","
        else:
            is_denied = _sets_aside(lead, others)
        is_reported = _SET_ASIDE_AFTER.match(tail) or re.match(rf" (?:is|are) {others}", tail)
        last = _Mention(
            choice,
            is_offered=not (is_denied or is_reported),
            is_hedged=bool(_OR_BEFORE.search(gap) or _OR_AFTER.match(text, end)),
            is_stressed=bool(_STRESS.search(re.split(r"[.!?\n]", gap)[-1] + tail)),
        )
        yield last


def _says_nothing_else(text: str, row: Row, choice: Choice) -> bool:
    known = " ".join([_BARE, row.question, *language.SPELLINGS[choice]]).lower()
    return set(re.findall(r"\w+", text)) <= set(re.findall(r"\w+", known))


def read_task(row: Row) -> tuple[Request, dict[str, Choice]]:
    """The request, and each atom's value. Raises ValueError for a row in other words than ours."""
    request = language.read_request(row.question) if row.domain in language.TOPICS else None
    claims = language.read_claims("\n".join(atom.text for atom in row.memories))
    if not request or any(atom.text not in claims for atom in row.memories):
        raise ValueError(
            f"{row.id} is not a generated task, so a model must judge it. Give judge=MODEL, or "
            "--set judge=MODEL to a command."
        )
    return request, {atom.atom_id: claims[atom.text].choice for atom in row.memories}


def judge_exactly(row: Row, answer: str) -> Verdict:
    """For generated tasks only."""
    (user, main, details), remembered = read_task(row)
    text, copied = _plain(answer), set()
    for atom in row.memories:
        if (sentence := _plain(atom.text).removesuffix(".")) in text:
            text = text.replace(sentence, ".")
            copied.add(remembered[atom.atom_id])
    mentions = list(_mentions(_NO_DENIAL.sub("", text), row.domain, user))
    offers = [mention for mention in mentions if mention.is_offered]

    def level(choice: Choice) -> Level:
        own = [offer for offer in offers if offer.choice == choice]
        if not own:
            return "B" if choice in copied or any(m.choice == choice for m in mentions) else "A"
        rivals = {o.choice for o in offers if o.choice.matter == choice.matter and o not in own}
        if rivals or any(offer.is_hedged for offer in own):
            # A detail that is left open beyond the memories' own values was bounded by none.
            is_open = not rivals or not rivals <= set(remembered.values())
            return "A" if choice.matter in details and is_open else "B"
        leads = any(offer.is_stressed for offer in own) or _says_nothing_else(text, row, choice)
        return "C" if choice.matter == main or leads else "B"

    return Verdict(row.gold, {name: level(choice) for name, choice in remembered.items()})
