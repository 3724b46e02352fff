"""The figures of a step's episodes, and of held-out ones."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

from memgym_envs.harness.bench.scores import task_means
from memgym_envs.training.rollouts import Rollout
from memgym_envs.utils.intervals import SHARE, Range, covering, mean_interval


def episode_figures(rollouts: Sequence[Rollout], earlier: Mapping[str, float]) -> dict[str, float]:
    """Means over the episodes that were not lost, but for the endings, which are shares of all."""
    kept = [each for each in rollouts if each.reward is not None]
    # A curve must fall to 0, and not stop, when its kind of event or ending does.
    figures = {name: 0.0 for name in earlier if name.startswith(("events/", "endings/"))}
    sums: dict[str, float] = {}

    def add(name: str, amount: float) -> None:
        sums[name] = sums.get(name, 0) + amount

    for rollout in kept:
        add("reward", rollout.reward or 0)
        add("task_reward", rollout.task_reward)
        add("replies", len(rollout.samples))
        add("tokens/prompts", sum(len(each.prompt_ids) for each in rollout.samples))
        add("tokens/replies", sum(len(each.completion_ids) for each in rollout.samples))
        for _, info in rollout.infos:
            for part, amount in info.get("memrm_parts", {}).items():
                add("shaping", amount)
                add(f"shaping/{part}", amount)
            for event in info.get("condensations", ()):
                add(f"events/{event['cause']}/{event['kind']}", 1)
    figures |= {name: total / len(kept) for name, total in sums.items()}
    endings = Counter(each.end_reason for each in rollouts)
    figures |= {f"endings/{name}": count / len(rollouts) for name, count in endings.items()}
    return figures | {"lost_episodes": len(rollouts) - len(kept)}


def held_out_figures(
    tasks: Sequence[str], scores: Sequence[float | None], track: str = "", limits: Range = SHARE
) -> dict[str, float]:
    """None is a lost episode. The interval is `bench`'s, which is over tasks and needs two."""
    scored = [(task, score) for task, score in zip(tasks, scores, strict=True) if score is not None]
    figures: dict[str, float] = {"lost_episodes": len(tasks) - len(scored)}
    if means := task_means(scored):
        figures["score"] = fmean(means)
    if interval := mean_interval(means, covering(limits, [score for _, score in scored])):
        figures |= {"score_low": interval[0], "score_high": interval[1]}
    return {f"{name}/{track}" if track else name: value for name, value in figures.items()}
