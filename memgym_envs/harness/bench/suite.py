"""Comparing strategies on the fixed tasks of a suite."""

from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym

from memgym_envs.harness.bench.compare import BenchSettings, FollowUp, run_bench
from memgym_envs.harness.bench.dry_run import estimate_run
from memgym_envs.harness.bench.headline import suite_report, suite_results
from memgym_envs.harness.tables import Section
from memgym_envs.registry import SUITES, is_as_shipped
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.outputs import RunOutput

_FIXED = ("env_ids", "episodes", "options", "seed", "trials", "budgets")


def run_suite(
    name: str, strategies: Iterable[Any] | Mapping[str, Any], out: StrPath, **settings: Any
) -> dict[str, Any]:
    """Play memory strategies on a suite's fixed test tasks, and give each one a headline score.

    Making the same call again resumes a run that was killed. If a track cannot run on this machine,
    the error says what to install.

    Args:
        name: "standard", or "quick", which needs no extra.
        strategies: Names, classes or instances, in a list or in a dict that names them.
        out: The folder for the results.
        **settings: The keywords of `compare`, such as `model`, `workers` and `dry_run`, except
            those that would change the tasks. `noise` is off by default.

    Returns:
        What `compare` returns, with one more key, `suite`. That holds the suite's `name`, `digest`
        and `tracks`, and `rows` with each strategy's `score`, its `gain` over `none`, and their
        intervals.
    """
    if given := [each for each in _FIXED if each in settings]:
        raise ValueError(
            f"A suite's tasks are fixed, so leave out {', '.join(given)}, or call compare()."
        )
    fixed = suite_settings(name, strategies, out, **settings)
    return estimate_run(fixed) if fixed.dry_run else play_suite(name, fixed)


def suite_settings(
    name: str, strategies: Iterable[Any] | Mapping[str, Any], out: StrPath, **settings: Any
) -> BenchSettings:
    if (tasks := SUITES.get(str(name).lower())) is None:
        raise ValueError(f"Unknown suite {name!r}. Use {' or '.join(SUITES)}.")
    settings = {"noise": False} | settings
    fixed = BenchSettings(list(tasks), strategies, tasks, out, {"split": "test"}, **settings)
    _check_tracks(name.lower())
    return fixed


def play_suite(name: str, settings: BenchSettings) -> dict[str, Any]:
    def add_headline(_: RunOutput, results: dict[str, Any]) -> list[Section]:
        results["suite"] = suite_results(name.lower(), results)
        return suite_report(results)

    return run_bench(settings, FollowUp({"suite": name.lower()}, add_headline))


def _check_tracks(name: str) -> None:
    """Before anything is spent, since a score without one of its tracks is not the suite's."""
    problems = {}
    for env_id in SUITES[name]:
        if not is_as_shipped(env_id):
            raise ValueError(
                f"{env_id} was registered anew, so it is no longer the {name} suite's. Give your "
                "own track another id."
            )
        try:
            with gym.make(env_id, split="test") as env:
                env.reset(seed=0)
        except (RuntimeError, OSError, ImportError) as error:
            problems[env_id] = str(error).partition(" was raised from")[0]
    if problems:
        others = [other for other, tasks in SUITES.items() if problems.keys().isdisjoint(tasks)]
        lines = [f"The {name} suite has a score only with all its tracks, and these do not run:"]
        lines += (f"- {env_id}: {problem}" for env_id, problem in problems.items())
        lines += (f"The {other} suite does without them." for other in others)
        raise RuntimeError("\n".join(lines))
