"""Literals: the identifiers, dates, amounts and names in a text, which cannot be guessed again."""

import re
import string

_IN_WORDS = (string.ascii_letters + string.digits + "_.@-").encode()
_SEPARATORS = bytes(byte if byte in _IN_WORDS or byte > 127 else 32 for byte in range(256))
_SHAPES = {
    "date": r"\d{4}-\d\d-\d\d",
    "number": r"\d{2,4}",
    "decimal": r"\d+\.\d+",
    "digits": r"\d{5}",
    "email": r".+@.+",
    "id": r"\d{6,}|(?=.*\d)(?=.*[^\W\d]).{4,}|[A-Z]{6}|\d[\d.-]{5,}",
    "code": r"[A-Z]{3,5}",
    "file": r"[\w-]{2,}(\.[\w-]+)*\.[a-z]{1,4}",
    "name": r"(?=.*[^\W_])(.*_.*|.*[a-z][A-Z].*|\w{2,}(\.\w{2,})+)",
}
SHAPES = tuple(_SHAPES)
# Identifiers, dates and amounts, as against names that a reader might know or guess.
VALUE_SHAPES = frozenset(SHAPES) - {"code", "name"}
_SHAPE = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _SHAPES.items()))
MAX_LITERAL_LENGTH = 120
_NOISE = re.compile(r"(?<=^\d{4}-\d\d-\d\d)T\d\d$|(?<=\d)\.0+$")
_REMEMBERED_WORDS = 1 << 17
_COMMON = (
    "a about after all also an and any are as at be been before but by can could did do does for "
    "from had has have he her here his how i if in into is it its me my of on or our please s she "
    "so that the their them then there these they this to us was we were what when where which "
    "who will with would you your"
)
COMMON_WORDS = frozenset(_COMMON.split())
WORD = re.compile(r"[^\W\d_]{2,}")
_STEM = 5
# Those of `calendar` follow the locale.
MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August"),
    *("September", "October", "November", "December"),
)


def word_stems(text: str) -> list[str]:
    """Without the commonest words. The shipped scorers were trained on just these stems."""
    words = WORD.findall(text.lower())
    return [word.removesuffix("s")[:_STEM] for word in words if word not in COMMON_WORDS]


class _Words(dict[bytes, tuple[str, str] | None]):
    """The literal in each word, in one spelling, and its shape. Quicker than lru_cache."""

    def __missing__(self, word: bytes) -> tuple[str, str] | None:
        if len(word) > MAX_LITERAL_LENGTH:
            return None
        if len(self) > _REMEMBERED_WORDS:
            self.clear()
        text = _NOISE.sub("", word.decode().strip(".-@"))
        match = _SHAPE.fullmatch(text)
        self[word] = found = (text, match.lastgroup) if match and match.lastgroup else None
        return found


_words = _Words()


def literals(text: str) -> dict[str, str]:
    """Each literal's shape, in order of first appearance."""
    # Tool calls and results are often JSON, in which a newline is glued to the next word.
    words = text.replace("\\n", " ").encode(errors="replace").translate(_SEPARATORS).split()
    return dict(filter(None, map(_words.__getitem__, words)))
