"""The paper's figures, from the marks of one episode."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple

from memgym_envs.tracks.amemgym.questions import Item
from memgym_envs.tracks.amemgym.users import User
from memgym_envs.utils.stats import mean

# Below this gap between the bounds, the normalised score would be mostly noise, or upside down.
LEAST_GAP = 0.05
QUIZ_FAILURES = ("quiz_write_failure", "quiz_read_failure", "quiz_use_failure")


class Mark(NamedTuple):
    right: tuple[bool, ...]  # one for a question, and one for each variable of a quiz
    readable: bool


Marks = Mapping[Item, Mark]


def memory_score(accuracy: float, random: float, upper: float) -> float | None:
    """Not clipped. None where the bounds meet."""
    return (accuracy - random) / (upper - random) if upper - random >= LEAST_GAP else None


def _is_right(marks: Marks, item: Item, place: int = 0) -> bool:
    """What an episode never came to counts as wrong."""
    return item in marks and marks[item].right[place]


def _blame(user: User, marks: Marks, period: int, number: int) -> tuple[float, float, float]:
    """One wrong answer, shared among writing, reading and using."""
    written = [
        _is_right(marks, Item("quiz", user.written_in(variable, period), number), place)
        for place, variable in enumerate(user.qas[number].required_info)
        if not _is_right(marks, Item("quiz", period, number), place)
    ]
    return (1 - fmean(written), fmean(written), 0) if written else (0, 0, 1)


def _upper_bound(user: User, marks: Marks, period: int) -> float | None:
    state = user.periods[period].state
    items = [Item("bound", 0, n, question.gold(state)) for n, question in enumerate(user.qas)]
    return fmean(marks[i].right[0] for i in items) if all(i in marks for i in items) else None


def figures(user: User, marks: Marks, quiz: bool, bound: bool) -> dict[str, Any]:
    periods, numbers = range(len(user.periods)), range(len(user.qas))
    right = [[_is_right(marks, Item("question", p, n)) for n in numbers] for p in periods]
    accuracies = list(map(fmean, right))
    random = fmean(1 / len(question.answer_choices) for question in user.qas)
    uppers = [_upper_bound(user, marks, period) if bound else 1.0 for period in periods]
    scores = [
        None if upper is None else memory_score(accuracy, random, upper)
        for accuracy, upper in zip(accuracies, uppers, strict=True)
    ]
    found = {
        "accuracy": fmean(accuracies),
        "normalised_score": mean(scores),
        "random_bound": random,
        "upper_bound": mean(uppers),
        "periods_unscored": scores.count(None),
        "unreadable_answers": sum(not mark.readable for mark in marks.values()),
        "accuracy_by_period": accuracies,
        "normalised_by_period": scores,
        "upper_bound_is": "measured" if bound else "assumed",
    }
    if quiz:
        blames = [_blame(user, marks, p, n) for p in periods for n in numbers if not right[p][n]]
        for place, name in enumerate(QUIZ_FAILURES):
            found[name] = sum(blame[place] for blame in blames) / (len(periods) * len(numbers))
    return found
