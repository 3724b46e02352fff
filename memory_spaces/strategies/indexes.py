"""Indexes that grow a few texts at a time, and say how near each text is to a query."""

import functools
import threading
import zlib
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memgym_envs.memory_spaces.strategies.extraction import words
from memgym_envs.utils.imports import require

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
K1, B = 1.5, 0.75
Scores = NDArray[np.floating[Any]]
_embedding = threading.Lock()  # fast tokenizers cannot be shared between threads


class Bm25:
    """Lucene's BM25. Libraries build their index whole, which at every step is quadratic."""

    def __init__(self) -> None:
        self._postings: dict[str, array[int]] = {}  # pairs of a text's number and a count
        self._lengths = array("i")

    def add(self, texts: Sequence[str]) -> None:
        for text in texts:
            counts = Counter(words(text))
            for word, count in counts.items():
                self._postings.setdefault(word, array("i")).extend((len(self._lengths), count))
            self._lengths.append(counts.total())

    def __deepcopy__(self, memo: object) -> "Bm25":
        """Quicker than the usual way. Every question off the record needs a copy."""
        twin = Bm25()
        twin._postings = {word: pairs[:] for word, pairs in self._postings.items()}
        twin._lengths = self._lengths[:]
        return twin

    def scores(self, query: str) -> Scores:
        lengths = np.array(self._lengths)
        lists = [self._postings[w] for w in dict.fromkeys(words(query)) if w in self._postings]
        if not lists:
            return np.zeros(len(lengths))
        texts, counts = np.frombuffer(b"".join(lists), np.intc).reshape(-1, 2).T
        holders = np.array([len(each) // 2 for each in lists])
        rarity = np.log(1 + (len(lengths) - holders + 0.5) / (holders + 0.5)).repeat(holders)
        saturated = counts / (counts + K1 * (1 - B + B * lengths[texts] / lengths.mean()))
        return np.bincount(texts, rarity * saturated, len(lengths)).astype(float)


def hashed_words(texts: Sequence[str]) -> list[Any]:
    """An embedder that needs no model: a text's vector counts its words."""
    slots = ([1 + zlib.crc32(word.encode()) % 511 for word in words(text)] for text in texts)
    return [np.bincount(each or [0], minlength=512) for each in slots]


@functools.lru_cache(maxsize=2)
def _loaded(name: str) -> Any:
    library = require("sentence_transformers", "local")
    try:
        return library.SentenceTransformer(name)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"Cannot load the embedder {name!r}: {error}\nGive a Hub id or a folder."
        ) from error


class Embedder:
    """A sentence-transformers name or model, or a function from texts to vectors."""

    def __init__(self, source: Any) -> None:
        self._source = source
        named = isinstance(source, str)
        self.name: str = source if named else getattr(source, "__name__", type(source).__name__)
        if named:
            with _embedding:
                _loaded(source)  # fail now, not in the middle of a run

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        valid = [text.encode(errors="replace").decode() for text in texts]
        with _embedding:
            model = _loaded(self._source) if isinstance(self._source, str) else self._source
            vectors = np.array(getattr(model, "encode", model)(valid), np.float32)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
        return vectors

    def __deepcopy__(self, memo: object) -> "Embedder":
        return self


class Vectors:
    """Cosines between embeddings."""

    def __init__(self, embed: Embedder) -> None:
        self._embed = embed
        self._values = array("f")
        self._queries: dict[str, NDArray[np.float32]] = {}

    def add(self, texts: Sequence[str]) -> None:
        if texts:
            self._values.frombytes(self._embed(texts).tobytes())

    def scores(self, query: str) -> Scores:
        if not self._values:
            return np.zeros(0)
        # The task is asked about at every step, so the latest queries are kept.
        vector = self._queries.pop(query) if query in self._queries else self._embed([query])[0]
        self._queries = dict([*self._queries.items(), (query, vector)][-4:])
        scores: Scores = np.frombuffer(self._values, np.float32).reshape(-1, len(vector)) @ vector
        return scores
