"""Whether a revision has earned its place."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from memgym_envs.harness.bench.scores import Pairs, differences, paired_gain
from memgym_envs.harness.runs import Episode
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.utils.intervals import SHARE, Range, is_established
from memgym_envs.utils.stats import mean, t_quantile

MOST_LOST = 0.2  # beyond this share, the episodes that are left may be the easy ones
WASTE = ("redundant_writes", "unproductive")
# The other figures are shares.
_RANGES = dict.fromkeys(("tokens_per_step", "writes_per_search"), (0.0, math.inf))
_ROUNDING = 1e-9


def value_of(episode: Episode, name: str) -> float | None:
    found = {"score": episode["score"], **episode["figures"], **(episode["failures"] or {})}
    if found.get("stuck") is not None:
        found["unproductive"] = found["stuck"] + found["oscillating"]
    return found.get(name)


def scored(episodes: Sequence[Episode], name: str = "score") -> Pairs:
    """With that figure in the score's place."""
    return {
        (each["task_id"], each["seed"]): {"score": value}
        for each in episodes
        if each["end_reason"] not in INFRASTRUCTURE_ENDINGS
        if (value := value_of(each, name)) is not None
    }


def complete(episodes: list[Episode]) -> list[Episode]:
    """An outage must stop the run, or it would use up rounds and reject good revisions."""
    if (lost := len(episodes) - len(scored(episodes))) > MOST_LOST * len(episodes):
        error = next((each["error"] for each in episodes if each.get("error")), "")
        raise RuntimeError(
            f"{lost} of {len(episodes)} episodes were lost, and the same command plays those "
            f"again. One said: {error}"
        )
    return episodes


def any_scored(episodes: list[Episode]) -> None:
    if not scored(episodes):
        complete(episodes)


def summary(
    ours: Sequence[Episode],
    theirs: Sequence[Episode] | None,
    figures: Sequence[str],
    score_range: Range = SHARE,
) -> dict[str, Any]:
    """Each figure's mean, and its paired change from `theirs`. Bounded ones get an interval."""
    found: dict[str, Any] = {"episodes": len(scored(ours))}
    found["tasks"] = len({task for task, _ in scored(ours)})
    found["lost_episodes"] = len(ours) - found["episodes"]
    for name in ("score", *figures):
        limits = score_range if name == "score" else _RANGES.get(name, SHARE)
        change = paired_gain(scored(ours, name), scored(theirs or (), name), limits)
        average = mean(each["score"] for each in scored(ours, name).values())
        found[name] = {"mean": average, "change": change.gain, "change_ci": change.gain_ci}
        found[name]["established"] = is_established(change.gain_ci)
    return found


class _Change(NamedTuple):
    """The gate's rule of thumb, which states no level.

    A valid interval must allow for a rare total loss that no selection task showed, and so would
    pass almost nothing on a dozen tasks. The final test has such an interval.
    """

    mean: float
    error: float
    margin: float

    @property
    def direction(self) -> int:
        return (self.mean > self.margin) - (self.mean < -self.margin)

    def __str__(self) -> str:
        return f"{self.mean:+.3f} (standard error {self.error:.3f})"


def _change(name: str, ours: Sequence[Episode], theirs: Sequence[Episode]) -> _Change | None:
    if (tasks := len(changes := differences(scored(ours, name), scored(theirs, name)))) < 2:
        return None
    error = stdev(changes) / math.sqrt(tasks)
    return _Change(fmean(changes), error, t_quantile(0.975, tasks - 1) * error + _ROUNDING)


def judge(
    ours: Sequence[Episode], theirs: Sequence[Episode], waste: Sequence[str]
) -> tuple[bool, str]:
    """It wins on score. Or it scores no less, wins on a kind of waste, and loses on none."""
    if (score := _change("score", ours, theirs)) is None:
        return False, "Too few tasks were scored for both versions."
    reason = f"The score changed by {score}"
    if score.direction > 0:
        return True, f"{reason}."
    changes = {name: each for name in waste if (each := _change(name, ours, theirs))}
    fallen = [name for name, each in changes.items() if each.direction < 0]
    if score.mean >= -_ROUNDING and fallen and all(e.direction <= 0 for e in changes.values()):
        return True, f"{reason}, and {fallen[0].replace('_', ' ')} by {changes[fallen[0]]}."
    return False, f"{reason}, which is {'a loss' if score.direction else 'no clear gain'}."
