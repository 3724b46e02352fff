"""A scenario, which is written to direct a language model, as lines that a customer can say."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_BREAK = re.compile(
    r"(?<=[.!?])\s+|\n+(?![\n-])|,? but (?=(?:if|when) the agent)|, and (?=if the agent)"
)
# How to behave, and not what to want. These are passed over.
_MANNER = re.compile(
    r"^(?:Be |Make (?:sure|everything)|Mention all|Try to make|Do not end|Continue the conv)"
    r"(?!.*\b(?:ask|use|if|when)\b)|tool call|express mild frustration|^Always check"
    r"|for clarification|^If the agent asks you to pay a bill, you accept"
)
_CHARACTER = re.compile(
    r"(?:You are|You['’]re|You like to|Your approach)\b"
    r"(?!.*(?:\d|\b(?:willing|ok|okay|fine|happy with|if|when)\b))"
)
_ASKED = r"(?:But )?(?:if|when) (?:the (?:service )?agent asks|asked)\b[^,]*?"
_CUES = {
    "second confirmation": rf"{_ASKED}\bconfirm[^,]* again, ",
    "confirmation": rf"{_ASKED}\bconfirm[^,]*, ",
    "payment": rf"{_ASKED}\bpayment[^,]*, ",
    "reason": rf"{_ASKED}\breason[^,]*, ",
    "which": rf"{_ASKED}\bwhich\b[^,]*, ",
    "refusal": r"(?=If the agent says .*(?:not possible|can only)|If [^,]*, you become angry)",
    "done": r"(?:After the \w+ is (?:complete|done)|At the end of the day),? ",
}
CHANGES_OF_MIND = ("confirmation", "second confirmation")
_YOU = "\0"  # stands for the agent, while "you" is still the customer
_BEFORE_OBJECT = "to|for|with|from|tells?|gives?|offers?|helps?|lets?|allows?|charges?|saves?|told"
_REWORDING = [
    (re.compile(direction, re.IGNORECASE), speech)
    for direction, speech in (
        (r"^you change your mind to using\b", "use"),
        (r"^(?:you (?:change your mind|regret|add another request) and) ", ""),
        (r"^do not say yes immediately, because ", ""),
        (r"^(?:you )?(?:say|mention) (?:that )?| initially$|\bdecide to ", ""),
        (r"^(?=(?:also )?want )", "you "),
        (r"^If the agent says they\b", f"If {_YOU}"),
        (r"^Request that\b", "you request that"),
        (r"\b(and|but) are(?= in a| not sure| willing)", r"\1 am"),
        (r"(?<=^If )the agent says |you become angry and ", ""),
        (r"\band ask for\b", "and give me"),
        (r"\b(?:you )?(?:ask the agent|want to ask) (?=how|which|what)", "you want to know "),
        (r"\b(?:you )?ask the agent about\b", "you want to know"),
        (
            r"(?:which )?you (?:do not want to|don't want to|prefer not to|won't) "
            r"(?:reveal|mention)(?: it)?(?: yourself| for private reasons)?,? but (?:it )?",
            "it ",
        ),
        (r"\bit (?=it's|the address)", ""),
        (r" the agent can look up", ""),
        (r"\b(?:the )?agent (?=can\b|to (?:calculate|fix|use))", f"{_YOU} "),
        (r"\bGC\b", "my gift card"),
        (r"\bwant the material,", "want the same material,"),  # the source lacks the word
        (r"\byou(?: are|['’]re)\b", "I am"),
        (r"\byou were\b", "I was"),
        (r"\byourself\b", "myself"),
        (r"\byours\b", "mine"),
        (r"\b(?:your|you(?= name is| mobile data))\b", "my"),
        (rf"\b({_BEFORE_OBJECT}) you\b(?! (?:want|have|need|can|will))", r"\1 me"),
        (r"\byou\b", "I"),
        (_YOU, "you"),
    )
]
# What is left of a direction that no rule above has turned into speech.
_DIRECTION = re.compile(
    r"(?i)\b(?:agent|representative|mention\w*|reveal\w*|says?|ask\w*|tell|insist\w*|swear|pretend"
    r"|make up|regret|admit|conversation|interaction|inquire|suddenly|volunteer|negotiat\w+"
    r"|change my mind|forgot|end the call|(?:be|become) angry)\b"
)


class Line(NamedTuple):
    cue: str  # what it waits for: a key of `_CUES`, or "" to open the call
    text: str


class Scenario(NamedTuple):
    lines: list[Line]
    identity: str
    unspoken: list[str]  # the directions that only a language model can follow

    def on(self, *cues: str) -> list[str]:
        return [line.text for line in self.lines if line.cue in cues]


def _sentences(text: str | None) -> Iterator[str]:
    parts = (" ".join(each.split()).lstrip(". ") for each in _BREAK.split(text or ""))
    return filter(None, parts)


def _spoken(text: str) -> str:
    for direction, speech in _REWORDING:
        text = direction.sub(speech, text)
    text = text.rstrip(";, ")
    return text[:1].upper() + text[1:] + "." * (not text.endswith((".", "!", "?")))


def _line(sentence: str, earlier: list[Line]) -> Line:
    for cue, opening in _CUES.items():
        if found := re.match(opening, sentence, re.IGNORECASE):
            return Line(cue, _spoken(sentence[found.end() :]))
    goes_on = earlier and sentence.startswith("You then ")
    return Line(earlier[-1].cue if goes_on else "", _spoken(sentence))


def read_scenario(task: Any) -> Scenario:
    given = task.user_scenario.instructions
    if isinstance(given, str):
        sentences, about = list(_sentences(given)), []
    else:
        rest = (each for each in _sentences(given.task_instructions) if not _CHARACTER.match(each))
        sentences = [*_sentences(given.reason_for_call), *rest]
        about = [*_sentences(given.known_info), *_sentences(given.unknown_info)]
    lines: list[Line] = []
    unspoken = [each for each in about if _DIRECTION.search(_spoken(each))]
    identity = " ".join(_spoken(each) for each in about if each not in unspoken)
    for sentence in sentences:
        if _MANNER.search(sentence):
            continue
        if _DIRECTION.search((line := _line(sentence, lines)).text):
            unspoken.append(sentence)
        else:
            lines.append(line)
    return Scenario(lines, identity, unspoken)
