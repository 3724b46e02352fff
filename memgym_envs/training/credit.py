"""Which segment of an episode earned each part of its shaping."""

import itertools
from bisect import bisect_left
from collections.abc import Sequence

from memgym_envs.training.rollouts import Rollout, Segment


def segment_shaping(rollout: Rollout, found: Sequence[Segment]) -> list[float]:
    """For each of the rollout's segments.

    A fact is paid for when its source is lost and when it is needed, which may be many rewrites
    after its note was written. That pay goes to the reply that wrote the note, and to none if the
    rollout began later. All else stays with the reply that it followed.
    """
    ends = list(itertools.accumulate(sum(each.loss_mask) for each in found))
    written = itertools.accumulate(len(each.completion_ids) for each in rollout.samples)
    places, earned = [bisect_left(ends, tokens) for tokens in written], [0.0] * len(found)
    authors: dict[int, int] = {}  # by step. Beside a fixed reasoner, a reply is followed by two
    for latest, info in rollout.infos if found else ():
        for step in range(rollout.first_step + len(authors), info.get("step", 0) + 1):
            authors[step] = latest
        for reason in info.get("memrm_reasons", ()):
            author = authors.get(reason["written_at"]) if "written_at" in reason else latest
            if author is not None:
                earned[places[author]] += reason["reward"]
    return earned
