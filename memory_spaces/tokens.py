"""Counting tokens: an offline estimate, or any Hugging Face tokenizer."""

import functools
import string
from collections.abc import Callable
from pathlib import Path
from typing import Any

from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.utils.imports import require

Count = Callable[[str], int]

# What a chat template adds around a message, and around each tool call in it.
MESSAGE_TOKENS = 4
CALL_TOKENS = 8


def _byte_classes() -> bytes:
    table = bytearray(b"." * 128 + b"u" * 64 + b"L" * 32 + b"M" * 16 + b"H" * 16)
    classes = {
        "a": string.ascii_lowercase,
        "A": string.ascii_uppercase,
        "0": string.digits,
        " ": " ",
        "n": "\n\r\t",
        "c": "".join(map(chr, (*range(9), 11, 12, *range(14, 32), 127))),
    }
    for name, members in classes.items():
        for member in members:
            table[ord(member)] = ord(name)
    return bytes(table)


_CLASSES = _byte_classes()
# Tokens for each run of byte classes. `benchmarks/tokens.py --fit` gives these numbers.
WEIGHTS = {
    b"a": 0.052,
    b"A": 0.565,
    b"0": 1.511,
    b".": 0.099,
    b"n": 1.258,
    b" ": 0.022,
    b" a": 0.874,
    b".a": 1.988,
    b" 0": 1.013,
    b" .": 0.883,
    b"Aa": 0.666,
}
# Control bytes, and the first bytes of two-, three- and four-byte characters. Vocabularies differ
# too much here for a fit to carry over, so these are round figures.
_RARE_WEIGHTS = {b"c": 1.0, b"L": 0.7, b"M": 1.5, b"H": 3.0}
# No word is this long. Without a price on it, a policy could stretch its budget by dropping spaces.
_ASCII_WEIGHTS = WEIGHTS | {b"a" * 16: 4.0}
_ALL_WEIGHTS = _ASCII_WEIGHTS | _RARE_WEIGHTS


def classify(text: str) -> bytes:
    return text.encode(errors="replace").translate(_CLASSES)


def estimate_tokens(text: str) -> int:
    """Estimate the number of tokens in a text. Environments use this unless given a tokenizer.

    It is a linear model over counts of character classes, so it needs no vocabulary.
    """
    if not text:
        return 0
    classes = classify(text)
    weights = _ASCII_WEIGHTS if text.isascii() and b"c" not in classes else _ALL_WEIGHTS
    total = 1.0
    for pattern, weight in weights.items():
        total += weight * classes.count(pattern)
    return max(int(total), len(text) // 16)


def message_tokens(message: Message, count: Count) -> int:
    calls = len(message.get("tool_calls", ()))
    return MESSAGE_TOKENS + CALL_TOKENS * calls + count(text_of(message))


def token_counter(tokenizer: Any = None) -> Count:
    """Accepts None, a Hub id, a path, a `transformers` or `tokenizers` object, or a function."""
    if tokenizer is None:
        return estimate_tokens
    if isinstance(tokenizer, str | Path):
        return lambda text: _named_counter(str(tokenizer))(text)  # loaded at first use
    if hasattr(tokenizer, "encode") or hasattr(tokenizer, "compile"):
        return _counter_of(tokenizer)
    if callable(tokenizer):
        return lambda text: int(tokenizer(text))
    raise TypeError(f"tokenizer must be a name, a tokenizer or a function, not {tokenizer!r}.")


def tokenizer_name(tokenizer: Any) -> str:
    if tokenizer is None or isinstance(tokenizer, str | Path):
        return str(tokenizer or "estimate")
    fallback = getattr(tokenizer, "__name__", type(tokenizer).__name__)
    return str(getattr(tokenizer, "name_or_path", fallback))


def _counter_of(tokenizer: Any) -> Count:
    # Many tokenizers are saved with a length limit or padding, which would falsify the counts.
    options: dict[str, Any] = {"truncation": None, "padding": False}
    if hasattr(tokenizer, "no_truncation"):  # tokenizers before 1.0
        tokenizer, options = type(tokenizer).from_str(tokenizer.to_str()), {}
        tokenizer.no_truncation()
        tokenizer.no_padding()
    elif type(tokenizer).__module__.startswith("tokenizers"):
        tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        options["padding"] = None

    def count(text: str) -> int:
        valid = text.encode(errors="replace").decode()  # a lone surrogate would raise
        return len(tokenizer.encode(valid, add_special_tokens=False, **options))

    return count


@functools.lru_cache(maxsize=4)
def _named_counter(name: str) -> Count:
    tokenizers = require("tokenizers", "llm")
    hub = require("huggingface_hub", "llm")
    file = Path(name, "tokenizer.json") if Path(name).is_dir() else Path(name)
    try:
        found = file if file.is_file() else hub.hf_hub_download(name, "tokenizer.json")
        return _counter_of(tokenizers.Tokenizer.from_file(str(found)))
    except Exception as error:  # tokenizers raises nothing narrower
        raise ValueError(
            f"Cannot load the tokenizer {name!r}: {error}\nGive a Hub id or a folder that has a "
            "tokenizer.json, or pass a loaded tokenizer."
        ) from error
