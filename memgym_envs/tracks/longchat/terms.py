"""The words of an English text that carry its meaning, each in one spelling."""

import functools
import re

from memgym_envs.memory_spaces.literals import COMMON_WORDS
from memgym_envs.tracks.synthetic.grading import words_of

_EMPTY = (
    "t m d ll re ve am being him his hers its ours yours myself herself himself themselves those "
    "whom whose why not no yes some such very really just so too than while during because each "
    "both other own same up out off over again once more most much many should might must shall "
    "don didn doesn isn wasn get got uh um mm hmm oh yeah okay ok well answer"
)
_STOP_WORDS = COMMON_WORDS | frozenset(_EMPTY.split())
_FORMS = (
    "went:go gone:go bought:buy ran:run won:win made:make took:take taken:take met:meet saw:see "
    "seen:see gave:give given:give began:begin found:find lost:lose wrote:write written:write "
    "felt:feel told:tell said:say ate:eat flew:fly drove:drive broke:break broken:break paid:pay "
    "taught:teach thought:think sang:sing spent:spend sold:sell left:leave built:build grew:grow "
    "chose:choose came:come children:child kids:child kid:child twice:2 favourite:favorite"
)
_ROOTS = dict(pair.split(":") for pair in _FORMS.split())
_PRONOUN_ONE = re.compile(r"(?i)\b(?:(?:the|this|that|no|which|new|last|next) one|one(?= of))\b")
_AFTER_A_NUMBER = re.compile(r"(?i)(?<=\d)(?:(?:st|nd|rd|th|:00)\b|(?::00)?(?=[ap]m\b))")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:(?:ing|ed|ly)s?|(?<![su])s)$")
_LAST_LETTER = re.compile(r"(?<=[a-z]{3})(?:ie|[eiy])$|(?<=([b-z]))\1$")


@functools.lru_cache(maxsize=1 << 16)
def _stem(word: str) -> str:
    word = _ROOTS.get(word, word)
    return _LAST_LETTER.sub("", _ENDING.sub("", word)) if word.isalpha() else word


def terms_in_order(text: str) -> list[str]:
    found = words_of(_AFTER_A_NUMBER.sub(" ", _PRONOUN_ONE.sub(" ", text)))
    return [_stem(word) for word in found if word not in _STOP_WORDS]


@functools.lru_cache(maxsize=1 << 15)
def terms(text: str) -> frozenset[str]:
    return frozenset(terms_in_order(text))


def numbers_among(found: frozenset[str]) -> frozenset[str]:
    return frozenset(each for each in found if each.lstrip("-").replace(".", "").isdigit())
