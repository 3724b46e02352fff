"""Making a command's output the same from run to run."""

import re

_REPLACEMENTS = [
    # Where Linux puts heaps and mappings, on x86-64 and on Arm64
    (re.compile(r"\b0x(?:7[0-9a-f]|5[5-9a-f]|6[0-5]|ff|aa)[0-9a-f]{10}\b"), "0x000000000000"),
    # pytest and unittest
    (
        re.compile(
            r"(?m)((?:passed|failed|errors?|skipped|deselected|warnings?|tests ran|collected"
            r"|^Ran \d+ tests?)\)? in )\d+\.\d+s(?: \(\d+:\d\d:\d\d\))?(?: =+$)?"
        ),
        r"\g<1>0.00s",
    ),
    (re.compile(r"(?m)^=+ (?=\d+ \w+[^\n=]{0,200} in 0\.00s$|no tests ran in 0\.00s$)"), ""),
    # the shell's `time`
    (re.compile(r"(?m)^(real|user|sys)\t\d+m\d+\.\d{3}s$"), r"\1\t0m0.000s"),
    # `ls -l`
    (
        re.compile(
            r"(?m)^([-dl][-rwxsStT]{9}[.+]? +\d+ +\S+ +\S+ +\S+ )"
            r"[A-Z][a-z]{2} [ \d]\d (?:\d\d:\d\d| \d{4})"
        ),
        r"\1Nov 14  2023",
    ),
    # `stat` and `diff -u`
    (
        re.compile(r"\b\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{9}(?= [+-]\d{4})"),
        "2023-11-14 22:13:20.000000000",
    ),
]
# A repr that pytest shortened may keep only the start or the end of an address.
_CUT_ADDRESS = re.compile(r"(?<=\.\.\.)x?[0-9a-f]{3,12}(?=>)|(?<= at 0x)[0-9a-f]{1,11}(?=\.\.\.)")


def brief(message: str) -> str:
    """A failure's message, as a task states it."""
    message = normalise(message)
    return f"{message[:120]}{'...' if len(message) > 120 else ''}"


def normalise(text: str) -> str:
    """Zero the memory addresses, durations and file times."""
    for pattern, replacement in _REPLACEMENTS:
        text = pattern.sub(replacement, text)
    return _CUT_ADDRESS.sub(lambda match: "0" * len(match[0]), text)
