"""Exact grading: an answer in any ordinary spelling, among words that cannot change its sense.

Any other sentence is unclear, whether or not the answer is in it, and the track asks again.
"""

import itertools
import re
import unicodedata
from decimal import Decimal

from memgym_envs.tracks.synthetic.instances import HopQuestion

MAX_ANSWER_CHARACTERS = 2000
_TOKEN = re.compile(r"(?:(?<![\w-])-)?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?:e-?\d{1,2})?\b|\w+")
# A default value is stored as Python prints it, and may be copied as the code spells it.
_LITERAL = re.compile(r"\b(?:0x[0-9a-f]{1,16}|0o[0-7]{1,9}|[1-9]\d{0,2}(?:_\d{3}){1,6})\b")
_BARE_POINT = re.compile(r"(?<![\w.)])\.(?=\d)")
_A_HUNDRED = re.compile(r"\ba (?=(?:hundred|thousand)\b)")
_SECONDS = re.compile(r"(?<=\d)(?:s|secs?)\b")
_GLUED_ID = re.compile(r"\b([a-z]+)(\d{5})\b")
_WORKING = re.compile(r"\d+(?: [a-z]+)?(?:\s*\+\s*\d+(?: [a-z]+)?)+")
_COUNTED = re.compile(r"\b(?:(?:the|these|those|all) (?:two|three|four)|both) [a-z]+s\b", re.I)
_UNIT = re.compile(r"(?<=\d) (?!plus|minus|less|unless|perhaps)[a-z]{2,}s\b", re.I)
_UNEQUAL = re.compile("!=|≠")
_JOINT = re.compile(r"(?<=\w)[.-](?=\w)")  # utf-8 is one value, whatever the answer is
_LABEL = frozenset({"the", "answer", "is"})
_COPULAS = frozenset({"is", "was", "be", "to", "called", "named"})
_FILLER = (
    "the a an my final answer is was are were it its s that this there of i we they these their "
    "think believe found find get gives has have had would be called named by to at on for with "
    "from total totals sum in all add adds up come comes combined together altogether overall both "
    "between across them based according per notes records pages search searches results research "
    "signature function parameter argument default defaults value number people so thus therefore"
)
_HEDGES = frozenset(
    {"or", "not", "no", "nor", "but", "except", "over", "under", "plus", "out"}
    | {"hundred", "thousand", "million", "k"}
)
_ABSTAINING = re.compile(r"(?:i )?(?:(?:have )?no idea|(?:don t|do not) know)")
_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: value for value, word in enumerate(_UNITS.split())}
_NUMBERS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_BELOW_100 = rf"(?:(?:{_TENS})(?:[_-](?:{_UNITS}))?|{_UNITS})\b".replace(" ", "|").replace("_", " ")
_BELOW_1000 = rf"(?:{_BELOW_100} hundred(?: (?:and )?{_BELOW_100})?|{_BELOW_100})"
_SPELLED = re.compile(rf"\b{_BELOW_1000}(?: thousand(?:,? (?:and )?{_BELOW_1000})?)?")


def _in_digits(spelled: re.Match[str]) -> str:
    total = 0
    for word in re.findall("[a-z]+", spelled[0]):
        if word == "hundred":
            total += total % 100 * 99
        else:
            total = total * 1000 if word == "thousand" else total + _NUMBERS.get(word, 0)
    return str(total)


def words_of(text: str) -> list[str]:
    """Without case, accents or punctuation, and with each number in one spelling."""
    letters = unicodedata.normalize("NFKD", text.casefold().replace("\N{MINUS SIGN}", "-"))
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    plain = _LITERAL.sub(lambda found: str(int(found[0], 0)), _BARE_POINT.sub("0.", plain))
    plain = _SPELLED.sub(_in_digits, _A_HUNDRED.sub("one ", _GLUED_ID.sub(r"\1 \2", plain)))
    return [
        f"{Decimal(word.replace(',', '')).normalize():f}" if _is_number(word) else word
        for word in _TOKEN.findall(plain)
    ]


def _is_number(word: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9][0-9,.]*(?:e-?[0-9]{1,2})?", word))


def find_words(wanted: list[str], words: list[str]) -> int:
    places = range(len(words) - len(wanted) + 1) if wanted else ()
    return next((at for at in places if words[at : at + len(wanted)] == wanted), -1)


def is_right(reply: str, question: HopQuestion) -> bool:
    """The answer may sit among the question's own words, and a number may have its unit."""
    allowed = _allowed(question)
    for said, wanted in itertools.product(_readings(reply, question), _answers(question)):
        if (at := find_words(wanted, said)) >= 0:
            # An answer that is itself an everyday word could hide in a list of such words.
            around = _LABEL if set(wanted) <= allowed else allowed
            if around.issuperset(said[:at] + said[at + len(wanted) :]):
                return True
    return False


def is_clear(reply: str, question: HopQuestion) -> bool:
    """Whether the reply gives one answer, right or wrong. Only the answer's length bears on it."""
    allowed, size = _allowed(question), max(map(len, _answers(question)))
    for said in _readings(reply, question) + _readings(_JOINT.sub("_", reply), question):
        around = _LABEL if allowed.issuperset(said) else allowed
        own = [place for place, word in enumerate(said) if word not in around]
        if not own or _ABSTAINING.fullmatch(" ".join(said)):
            return True
        # In "the parameter of get() is default", the word that stands out is not the answer.
        is_subject = own[-1] < len(said) - 2 and said[-2] in _COPULAS
        if own[-1] - own[0] < size and not is_subject:
            return True
    return not any(map(str.isalnum, reply))


def _allowed(question: HopQuestion) -> frozenset[str]:
    return frozenset([*_FILLER.split(), *words_of(question.text)]) - _HEDGES


def _answers(question: HopQuestion) -> list[list[str]]:
    spelled = map(words_of, (question.answer, *question.aliases))
    return [each[1:] if each[1:] and each[0] in ("the", "a", "an") else each for each in spelled]


def _readings(reply: str, question: HopQuestion) -> list[list[str]]:
    """The reply's words, then those left without units and a sum's working."""
    if len(reply) > MAX_ANSWER_CHARACTERS:
        return []
    if "seconds" in question.text:  # elsewhere "1980s" is not 1980
        reply = _SECONDS.sub("", reply)
    reply = _UNEQUAL.sub(" not ", reply)
    bare = _UNIT.sub(" ", _COUNTED.sub(" ", _WORKING.sub(" ", reply)))
    return [words for each in dict.fromkeys([reply, bare]) if (words := words_of(each))]
