"""What an agent's message asks of the customer, and what it offers to do."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

TOPICS = {
    "identity": r"\b(?:your|full|first|last) name|\bzip\b|postal|e-?mail"
    r"|phone number|identi[tf]y|authenticat|who (?:am I|is|are)|of birth|\bname (?:and|\+|with)"
    r"|(?:user|customer|your) ?id\b|abroad|where are you",
    "order": r"(?:order|reservation|booking|confirmation) (?:id|number|code|#)"
    r"|(?:which|what) (?:\w+ ){0,3}(?:order|reservation|booking|trip)",
    "payment": r"payment|\bpay\b|refund (?:method|to|go|sent|be)|\bcard\b|paypal"
    r"|(?:where|how) .{0,80}(?:refund|difference)",
    "reason": r"\breason|\bwhy\b|by mistake|no longer need",
    "address": r"(?<!mail )\baddress|where .{0,80}(?:ship|sen[dt]|deliver)",
    "amount": r"how m\w+ (?:data|GB|gig)|amount of data",
    "bags": r"how many .{0,40}bag",
    "cabin": r"(?:which|what) (?:cabin|class)",
    "passengers": r"passenger",
    "title": r"\btitle|call(?:ed)? (?:it|the task)",
    "status": r"(?:which|what) status(?! bar)",
}
_ACTION = (
    r"\b(?:cancel|return|exchang|swap|replac|modif|chang|updat|switch|upgrad|downgrad|add\b|refuel"
    r"|enabl|resum|send|creat|mark|transfer|ship|pay\b.{0,40}\bbill)"
)
MAX_QUESTIONS, _LONGEST = 8, 300  # the characters of a heading. A flood must not stall a step
_LIST_ITEM = re.compile(r"\s*(?:[-•|]|\d+[.)])\s*")
_REQUEST = (
    r"\?|\b(?:please|kindly) (?!note|hold|wait|allow|be |keep|check your)|let me know|tell me"
    r"|\bI(?:'ll| will)?(?: \w+)? need\b(?! to)|^(?:reply|confirm|say|type)\b"
    r"|\b(?:reply|say) \W?yes|(?:once|if) you confirm"
)
_OPEN = (
    r"(?:^|[,:] |\b(?:and|know|me|confirm|to|for|in|on|ask|clarify) )"
    r"(?:which|what|why|who|where|how)\b(?! (?:you (?:want|asked)|does|is \$))"
    r"|\b(?:provide|share|specify|give me|tell me|choose|select|pick|verify your)\b"
    r"|\b(?:may|can|could) I (?:have|get)|do you (?:have|know|remember)"
    r"|\bneed (?:your|the|a)\b(?! (?:explicit |final )?(?:confirm|approv|go-ahead))"
    r"|\bconfirm (?:your|the) (?:e-?mail|full name|name|zip|identity|reason|payment method)"
    r"|^(?:and )?your \w+"
)
_NO_CHOICE = (
    r"yes\W* or \W*no\b|\bor not\b|(?:pay|charge|refund)\w* or (?:receive|refund|charge)\w*"
    r"|,? or (?:is there|would you like to (?:make|add|change) any|do you (?:want|need) any"
    r"|let me know|tell me|if ).*"
    r"|\b(?:modif|cancel|add|chang)\w* or (?:cancel|modif|chang|remov)\w*"
)
_ALSO_CONFIRM = (
    r"\b(?:and|then) (?:\w+ ){0,3}(?:confirm|proceed|go ahead)\b(?! (?:your|which|the reason))"
    r"|\(yes|\b(?:reply|say|with) \W?yes"
    r"|\bconfirm (?:that|this|these|the (?:details|above|return|exchange|cancel|change|modif))"
)
_CLOSING = (
    r"(?:any|some)thing (?:else|more|further)|(?:other|further) (?:questions|help|assist|request)"
    r"|any (?:other|more|additional) items|that (?:be )?all\W*$"
)
_LOOKUP = r"\b(?:me to|I) (?:\w+ )?(?:look|check|pull|search|list|show|find)\b"
_REFUSAL = (
    r"\b(?:can(?:no|')t|unable|not (?:possible|able|allowed|permitted|an option)|can only|must"
    r"|isn't (?:possible|allowed|an option)|unfortunately|has to go|only (?:go|be))\b"
)
# A clause that says what will not be done offers nothing.
_ASIDE = (
    r"\b(?:not(?! waterproof)|cannot|unable|unavailable|out of stock|remain\w*|stays?|unchanged"
    r"|untouched|kept"
    r"|already|ha(?:s|ve) been|contains|includes|no longer (?:be|able|avail\w+)"
    r"|no (?:further|other|more|changes?)|email)\b|n't\b"
)
# Nor does small talk, unless it is all that says what would be done.
_PREAMBLE = r"\b(?:you have|I (?:see|found)|understand|help|eligible|returnable|can be \w+ed)\b"
_CLAUSE_END = re.compile(r";|,? (?:but|while|so|since|because|although) |, (?:and|which) | [—–] ")
_EXCEPTION = re.compile(r"(?i)\b(?:instead of|rather than|except|keep|leav[ei])[^,)]*")
_FAREWELL = r"\b(?:good-? ?bye|bye|have a \w+ (?:day|evening|trip|flight))\b"


def has(pattern: str, text: str) -> bool:
    """An empty pattern is in no text."""
    return bool(pattern and re.search(pattern, text, re.IGNORECASE))


class Heard(NamedTuple):
    text: str
    questions: list[str]  # those that a yes does not answer
    offer: list[str]  # the clauses that say what would be done
    wants_yes: bool
    is_closing: bool  # it asks whether there is anything else
    offers_lookup: bool

    @property
    def refuses(self) -> bool:
        return has(_REFUSAL, self.text)

    @property
    def names_action(self) -> bool:
        return has(_ACTION, self.text)

    @property
    def is_farewell(self) -> bool:
        return has(_FAREWELL, self.text) and not ("?" in self.text or self.wants_yes)


def _sentences(text: str) -> Iterator[tuple[str, str]]:
    """Each with the heading of the list that it is in."""
    heading = ""
    for line in filter(str.strip, text.splitlines()):
        bullet = _LIST_ITEM.match(line)
        parts = re.split(r"(?<=[.!?])(?<!e\.g\.)\s+", line[bullet.end() if bullet else 0 :].strip())
        yield from ((part, heading if bullet else "") for part in parts)
        if not bullet:
            heading = parts[-1][-_LONGEST:] if parts[-1].endswith((":", "?")) else ""


def _is_open(request: str) -> bool:
    request = re.sub(_NO_CHOICE, "", request, flags=re.IGNORECASE)
    is_about_identity = has(TOPICS["identity"], request) and not has(_ACTION, request)
    return is_about_identity or has(rf"{_OPEN}|\bor\b", request)


def _kind(sentence: str, heading: str) -> str:
    """What a sentence asks for: an "answer", a "yes", a "lookup", "more" requests, or nothing."""
    is_listed = has(_REQUEST, heading) and _is_open(heading)
    if not (is_listed or has(_REQUEST, sentence)):
        return ""
    if has(_CLOSING, sentence) and not has("proceed|go ahead|confirm", sentence):
        return "more"
    if _is_open(sentence) or (is_listed and not has(r"confirm|\byes\b", sentence)):
        return "answer"
    if has(_LOOKUP, sentence):
        return "lookup"
    return "yes" if not sentence.endswith(":") or has("confirm", sentence) else ""


def _offer(sentences: Sequence[tuple[str, str, str]], aside: str) -> list[str]:
    """From the first clause that names an action."""
    offer: list[str] = []
    for sentence, heading, kind in sentences:
        is_under_aside = has(aside, _CLAUSE_END.split(heading)[-1]) and not has(_ACTION, sentence)
        if is_under_aside or kind == "more" or (offer and kind == "answer"):
            continue  # the choices that a question lists are not yet offered
        for clause in _CLAUSE_END.split(_EXCEPTION.sub("", sentence)):
            if (offer or has(_ACTION, clause)) and not has(aside, clause):
                offer.append(clause)
    return offer


def listen(message: str) -> Heard:
    text = re.sub(r"(?m)^( *)\* ", r"\1- ", message.replace("’", "'"))
    text = re.sub(r"[*`]|(?<=\d),(?=\d{3}\b)", "", text)
    sentences = [(each, heading, _kind(each, heading)) for each, heading in _sentences(text)]
    kinds = {kind for *_, kind in sentences}
    questions = [each for each, _, kind in sentences if kind == "answer"][:MAX_QUESTIONS]
    offer = _offer(sentences, f"{_ASIDE}|{_PREAMBLE}") or _offer(sentences, _ASIDE)
    wants_yes = "yes" in kinds or any(has(_ALSO_CONFIRM, each) for each in questions)
    return Heard(text, questions, offer, wants_yes, "more" in kinds, "lookup" in kinds)
