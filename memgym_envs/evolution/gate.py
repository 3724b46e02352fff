"""Whether a revision has earned its place."""

from collections.abc import Sequence
from typing import Any

from memgym_envs.harness.bench.scores import Gain, Pairs, paired_gain
from memgym_envs.harness.runs import Episode
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.utils.stats import mean

MOST_LOST = 0.2  # beyond this share, the episodes that are left may be the easy ones
WASTE = ("redundant_writes", "unproductive")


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


def change_in(name: str, ours: Sequence[Episode], theirs: Sequence[Episode]) -> Gain:
    return paired_gain(scored(ours, name), scored(theirs, name))


def summary(
    ours: Sequence[Episode], theirs: Sequence[Episode] | None, figures: Sequence[str]
) -> dict[str, Any]:
    """Each figure's mean, and its paired change from `theirs` with a 95% interval."""
    found: dict[str, Any] = {"episodes": len(scored(ours))}
    found["lost_episodes"] = len(ours) - found["episodes"]
    for name in ("score", *figures):
        change = Gain() if theirs is None else change_in(name, ours, theirs)
        average = mean(each["score"] for each in scored(ours, name).values())
        found[name] = {"mean": average, "change": change.gain, "change_ci": change.gain_ci}
    return found


def _told(change: Gain) -> str:
    low, high = change.gain_ci or (0, 0)
    return f"{change.gain:+.3f} ({low:+.3f} to {high:+.3f})"


def judge(
    ours: Sequence[Episode], theirs: Sequence[Episode], waste: Sequence[str]
) -> tuple[bool, str]:
    """It wins on score. Or it scores no less, wins on a kind of waste, and loses on none."""
    score = change_in("score", ours, theirs)
    if not score.gain_ci:
        return False, "Too few tasks were scored for both versions."
    reason = f"The score changed by {_told(score)}"
    if score.gain_ci[0] > 0:
        return True, f"{reason}."
    changes = {name: change_in(name, ours, theirs) for name in waste}
    spans = {name: each.gain_ci for name, each in changes.items() if each.gain_ci}
    fallen = [name for name, (_, high) in spans.items() if high < 0]
    if (score.gain or 0) >= -1e-9 and fallen and all(low <= 0 for low, _ in spans.values()):
        return True, f"{reason}, and {fallen[0].replace('_', ' ')} by {_told(changes[fallen[0]])}."
    return False, f"{reason}, which is {'a loss' if score.gain_ci[1] < 0 else 'no clear gain'}."
