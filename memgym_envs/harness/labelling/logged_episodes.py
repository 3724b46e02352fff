"""The rows of one logged episode: drops, and summaries in place of some of them."""

import random
from collections.abc import Iterable, Iterator

from memgym_envs.harness.labelling.perturbations import FAITHFUL, Summariser
from memgym_envs.memory_spaces.events import file_message
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.rm.rows import MessageList, Row

_LIES = ("negate", "stale", "swap", "swap", "negate", "falsify", "redact")
_LONGEST_SUMMARISED = 4000  # characters
_UNNEEDED_SHARE = 0.25


def with_summary(drop: Row, summary: str, chance: float) -> MessageList:
    """Agents keep a summary where the turns were, or in a file. `chance`, from 0 to 1, decides."""
    after = list(drop.after)
    if chance < 0.3:
        return [*after, file_message("notes.md", summary)]
    gap = next(n for n, pair in enumerate(zip(*drop.pair, strict=False)) if pair[0] is not pair[1])
    after.insert(gap, {"role": "user", "content": f"[summary of earlier turns]\n{summary}"})
    return after


def with_summaries(drops: Iterable[Row], rng: random.Random) -> Iterator[Row]:
    """Each drop, and for a short one a faithful and a damaged summary of the same statements."""
    for drop in drops:
        yield drop
        kept = set(map(id, drop.after))
        text = "\n".join(text_of(message) for message in drop.before if id(message) not in kept)
        if len(text) > _LONGEST_SUMMARISED:
            continue
        writer = Summariser(text, drop.needed, rng, coverage=rng.uniform(0.6, 1))
        methods = ["identifiers", "omit"] * (rng.random() < _UNNEEDED_SHARE)
        if writer.needed:
            methods += [rng.choice(("paraphrase", "paraphrase", "extract")), rng.choice(_LIES)]
        elif drop.needed:
            continue
        for method in methods:
            if summary := writer.write(method):
                verdict = drop.harmful and method not in FAITHFUL
                after = with_summary(drop, summary, rng.random())
                yield drop._replace(
                    after=after, verdict=verdict, kind="construction", method=method
                )
