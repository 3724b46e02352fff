"""Exact grading: an answer in any ordinary spelling, and nothing else beside it."""

import re
import unicodedata
from decimal import Decimal

from memgym_envs.tracks.synthetic.instances import Question

MAX_ANSWER_CHARACTERS = 2000
_TOKEN = re.compile(r"(?:(?<![\w-])-)?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?:e-?\d{1,2})?\b|\w+")
# A default value is stored as Python prints it, and may be copied as the code spells it.
_LITERAL = re.compile(r"\b(?:0x[0-9a-f]{1,16}|0o[0-7]{1,9}|[1-9]\d{0,2}(?:_\d{3}){1,6})\b")
_BARE_POINT = re.compile(r"(?<![\w.)])\.(?=\d)")
_A_HUNDRED = re.compile(r"\ba (?=(?:hundred|thousand)\b)")
_SECONDS = re.compile(r"(?<=\d)(?:s|secs?)\b")
_GLUED_ID = re.compile(r"\b([a-z]+)(\d{5})\b")
_WORKING = re.compile(r"\d+(?: [a-z]+)?(?:\s*\+\s*\d+(?: [a-z]+)?)+")
_FILLER = frozenset(
    {"the", "a", "an", "my", "final", "answer", "is", "was", "it", "its", "s", "that", "of", "i"}
    | {"think", "believe", "would", "be", "called", "named", "total", "sum", "in", "all", "by"}
    | {"they", "these", "add", "up", "come", "to", "function"}
)
_HEDGES = frozenset(
    {"or", "not", "no", "nor", "but", "except", "over", "under", "plus"}
    | {"hundred", "thousand", "million", "k"}
)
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


def is_right(reply: str, question: Question) -> bool:
    """The answer may sit among the question's own words, and a number may have its unit."""
    if len(reply) > MAX_ANSWER_CHARACTERS:
        return False
    if "seconds" in question.text:  # elsewhere "1980s" is not 1980
        reply = _SECONDS.sub("", reply)
    spellings = dict.fromkeys([reply, _WORKING.sub(" ", reply)])
    return any(_says_answer(words_of(each), question) for each in spellings)


def _says_answer(said: list[str], question: Question) -> bool:
    allowed = (_FILLER | set(words_of(question.text))) - _HEDGES
    for answer in (question.answer, *question.aliases):
        wanted = words_of(answer)
        if wanted[1:] and wanted[0] in ("the", "a", "an"):
            wanted = wanted[1:]
        if (at := find_words(wanted, said)) < 0:
            continue
        before, after = said[:at], said[at + len(wanted) :]
        if _is_number(answer) and after and after[0].isalpha() and after[0] not in _HEDGES:
            after = after[1:]
        # An answer that is itself an everyday word could hide in a list of such words.
        if set(before + after) <= ({"the", "answer", "is"} if set(wanted) <= allowed else allowed):
            return True
    return False
