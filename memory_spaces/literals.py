"""Literals: the identifiers, dates, amounts and names in a text, which cannot be guessed again."""

import functools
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


def words(text: str) -> list[bytes]:
    # Tool calls and results are often JSON, in which a newline is glued to the next word.
    data = text.replace("\\n", " ").encode(errors="replace")
    return data.translate(_SEPARATORS).split()


@functools.lru_cache(maxsize=1 << 16)
def literal(word: bytes) -> tuple[str, str] | None:
    """The literal in a word, in one spelling, and its shape."""
    if len(word) > MAX_LITERAL_LENGTH:
        return None
    text = word.decode().strip(".-@")
    text = re.sub(r"(?<=^\d{4}-\d\d-\d\d)T\d\d$|(?<=\d)\.0+$", "", text)
    match = _SHAPE.fullmatch(text)
    return (text, match.lastgroup) if match and match.lastgroup else None


def literals(text: str) -> dict[str, str]:
    """Each literal's shape, in order of first appearance."""
    return dict(filter(None, map(literal, dict.fromkeys(words(text)))))
