"""Cutting steps into statements and passages, and choosing among them without a model."""

import functools
import heapq
import re
import unicodedata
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
_BREAKS = ("\n", ". ", "。", "}, ", ", ", "，", "、", " ")
_SENTENCE_END = re.compile(r"\n|(?<=[^\s.]{2}[.!?]) +(?=[A-Z\"])|(?<=[。！？；।။។])(?![」』”）])")
_CAPITALISED = re.compile(r"\b[A-Z][a-z]{2,}\b")
# `\w` leaves out the vowel signs of the Indic scripts.
_WORD = re.compile(r"(?:[^\W_]|[\u0900-\u0963\u0966-\u0dff])+")
_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# Han, kana, Thai, Lao, Tibetan, Burmese and Khmer, and Hangul, whose particles join their words.
_UNSPACED = re.compile(
    f"[{_HAN}\u3041-\u30fa\u30fc-\u30ff\uff66-\uff9f\u0e00-\u0fff\u1000-\u1049\u104c-\u109f"
    "\u1780-\u17d3\uac00-\ud7a3]+"
)
_IDEOGRAPH = re.compile(f"[{_HAN}]")
_WIDE_PUNCTUATION = re.compile("[\u3000-\u3004\u3008-\u303f\u30fb“”]")
_WIDTH = 4  # a character of those scripts takes as many tokens as this many English ones


def spaced(text: str) -> str:
    """With spaces in place of the scripts that have none, so that values stand out of them."""
    if text.isascii() or not _UNSPACED.search(text):
        return text
    return unicodedata.normalize("NFKC", _WIDE_PUNCTUATION.sub(" ", _UNSPACED.sub(" ", text)))


def _pairs(text: str) -> list[str]:
    """Neighbouring characters stand for the words of such scripts, as in Lucene's CJK analyser."""
    runs = () if text.isascii() else _UNSPACED.findall(text)
    return [run[n : n + 2] for run in runs for n in range(max(len(run) - 1, 1))]


def narrowed(length: int, text: str) -> int:
    """How many characters of this text take the tokens that `length` of English do."""
    wide = 0 if text.isascii() else sum(map(len, _UNSPACED.findall(text)))
    return (
        length * len(text) // (len(text) + (_WIDTH - 1) * wide) if 10 * wide > len(text) else length
    )


@functools.lru_cache(maxsize=1024)
def words(text: str) -> tuple[str, ...]:
    found = [word for word in _WORD.findall(spaced(text).lower()) if word not in COMMON_WORDS]
    return tuple(found if text.isascii() else found + _pairs(text) + _IDEOGRAPH.findall(text))


@functools.lru_cache(maxsize=1024)
def key_terms(text: str) -> Mapping[str, float]:
    """What could not be guessed again, with a weight: values count for more than names."""
    terms = dict.fromkeys(_pairs(text), 0.1)  # no capital tells which of these are names
    text = spaced(text)
    terms |= {name: 0.5 for name in _CAPITALISED.findall(text) if name.lower() not in COMMON_WORDS}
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
    return [piece for part in parts for piece in passages(part, narrowed(STATEMENT_LENGTH, part))]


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
