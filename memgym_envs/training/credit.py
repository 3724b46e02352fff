"""Which segment of an episode earned each part of its shaping."""

import itertools
import re
from bisect import bisect_left
from collections.abc import Sequence

from memgym_envs.training.rollouts import Rollout, Segment

_LEAST_SHARED = 0.5  # of a fact's words, for a reply to count as a note of it


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.lower().replace("\\n", " ")))


def segment_shaping(
    rollout: Rollout, found: Sequence[Segment], replies: Sequence[str]
) -> list[float]:
    """For each of the rollout's segments. `replies` has the text of each sample.

    A fact is paid for when its source is lost and when it is needed, which may be many rewrites
    after its note was written. So that pay goes to the first reply that has the most of the fact's
    words. Charges, and pay for which no note is found, stay with the reply that they followed.
    """
    ends = list(itertools.accumulate(sum(each.loss_mask) for each in found))
    written = itertools.accumulate(len(each.completion_ids) for each in rollout.samples)
    places = [bisect_left(ends, tokens) for tokens in written]
    said, earned = list(map(_words, replies)), [0.0] * len(found)
    for latest, info in rollout.infos if found else ():
        for reason in info.get("memrm_reasons", ()):
            author = latest
            if reason["part"] == "carried" and reason["reward"] > 0:
                fact = _words(reason["text"].partition(": ")[2])
                shared = [len(fact & each) for each in said[: latest + 1]]
                if max(shared) >= max(_LEAST_SHARED * len(fact), 1):
                    author = shared.index(max(shared))
            earned[places[author]] += reason["reward"]
    return earned
