"""Cutting steps into statements and passages, and choosing among them without a model."""

import functools
import heapq
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.literals import COMMON_WORDS, VALUE_SHAPES, literals
from memgym_envs.memory_spaces.messages import STATUS, step_mark
from memgym_envs.memory_spaces.tokens import Count

TROUBLE = re.compile(r"error|fail|exception", re.IGNORECASE)
ACTION = re.compile(r"\[step \d+\] ")
STATEMENT_LENGTH = 240
_OWN_LINES = re.compile(
    rf"^(```\w*|\[step \d+\]( masked)?|{STATUS}|\[summary of .*\])$\n?", re.MULTILINE
)
_BREAKS = ("\n", ". ", "}, ", ", ", " ")
_SENTENCE_END = re.compile(r"\n|(?<=[^\s.]{2}[.!?]) +(?=[A-Z\"])")
_CAPITALISED = re.compile(r"\b[A-Z][a-z]{2,}\b")
_WORD = re.compile(r"[^\W_]+")


@functools.lru_cache(maxsize=1024)
def words(text: str) -> tuple[str, ...]:
    return tuple([word for word in _WORD.findall(text.lower()) if word not in COMMON_WORDS])


@functools.lru_cache(maxsize=1024)
def key_terms(text: str) -> Mapping[str, float]:
    """What could not be guessed again, with a weight: values count for more than names."""
    terms = {name: 0.5 for name in _CAPITALISED.findall(text) if name.lower() not in COMMON_WORDS}
    return terms | {k: 1.0 if shape in VALUE_SHAPES else 0.5 for k, shape in literals(text).items()}


def plain(text: str) -> str:
    """Without step marks, counters and fences."""
    return _OWN_LINES.sub("", text).strip("\n")


def passages(text: str, length: int) -> Iterator[str]:
    """Pieces of at most `length` characters, parted at the best break that each has."""
    start = 0
    while start < len(text):
        end = start + length
        if end < len(text):
            found = ((text.rfind(mark, start + length // 4, end), mark) for mark in _BREAKS)
            end = next((at + len(mark) for at, mark in found if at >= 0), end)
        if piece := text[start:end].rstrip():
            yield piece
        start = end


def statements(text: str) -> list[str]:
    """Lines and sentences."""
    parts = _SENTENCE_END.split(plain(text))
    return [piece for part in parts for piece in passages(part, STATEMENT_LENGTH)]


def statements_in(blocks: Iterable[Block]) -> list[str]:
    """Those of an action start with its step's mark."""
    found = []
    for block in blocks:
        found += [f"{step_mark(block.first)} {each}" for each in statements(block.action)]
        found += statements(block.observation)
    return found


def choose(candidates: Sequence[str], cue_text: str, tokens: int, count: Count) -> list[str]:
    """The statements that say most for their size, in their own order.

    A statement is worth its terms that no chosen one has, and more if it names something that the
    task or an action names. Of equals, the newer wins.
    """
    lines = list(reversed(dict.fromkeys(reversed(candidates))))
    bodies = [ACTION.sub("", line) for line in lines]
    actions = (body for line, body in zip(lines, bodies, strict=True) if body != line)
    cues = key_terms("\n".join((cue_text, *actions)))
    terms = [{**dict.fromkeys(words(body), 0.05), **key_terms(body)} for body in bodies]
    sizes = [count(line + "\n") for line in lines]
    covered: Counter[str] = Counter()

    def worth(n: int) -> float:
        new = sum(weight for term, weight in terms[n].items() if term not in covered)
        cued = sum(1 / (1 + covered[term]) for term in terms[n] if term in cues)
        return (min(new, 6) + 0.5 * bool(TROUBLE.search(bodies[n]))) * (1 + 3 * cued) / sizes[n]

    # Worth only falls as others are chosen, so just the best one needs working out again.
    queue = [(-worth(n), -n) for n in range(len(lines))]
    heapq.heapify(queue)
    chosen = []
    while queue:
        n = -heapq.heappop(queue)[1]
        if sizes[n] > tokens or not (now := worth(n)):
            continue
        if queue and (-now, -n) > queue[0]:
            heapq.heappush(queue, (-now, -n))
            continue
        chosen.append(n)
        covered.update(terms[n].keys())
        tokens -= sizes[n]
    return [lines[n] for n in sorted(chosen)]


def fitted(lines: Iterable[str], tokens: int, count: Count) -> str:
    """As many of the first lines as fit."""
    kept = []
    left = tokens
    for line in lines:
        if (left := left - count(line + "\n") + 1) < 0:
            break
        kept.append(line)
    while kept and count("\n".join(kept)) > tokens:  # counts do not add up exactly
        kept.pop()
    return "\n".join(kept)
