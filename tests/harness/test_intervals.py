import itertools
import math
import random
import time

import numpy as np
import pytest
from enumeration import chances, compositions, intervals_of, laws_on, worst_misses
from scipy import stats

from memgym_envs.harness.bench.scores import comparisons, paired_gain, summarise
from memgym_envs.training.reporting.figures import held_out_figures
from memgym_envs.utils.intervals import SHARE, detectable, mean_interval, stratified_interval

SUPPORTS = {
    "pass or fail": ((-1, 0, 1), (2, 3, 4, 5, 6, 7, 8, 12)),
    "thirds": ((-1 / 3, 0, 1 / 3, 1), (2, 3, 6)),
    "small gains and rare total losses": ((-1, 0.05, 0.2), (2, 3, 6, 12)),
    "a steady gain and rare total losses": ((-1, 0.1), (2, 5, 20, 60)),
    "a steady loss and rare total wins": ((-0.02, 1), (2, 5, 20)),
}


def gain_of(differences, **more):
    ours, theirs = (
        {(str(n), 0): {"score": max(sign * each, 0)} for n, each in enumerate(differences)}
        for sign in (1, -1)
    )
    return paired_gain(ours, theirs, **more)


def played(**scores):
    fixed = {"env": "E", "reasoner": "r", "steps": 1, "tokens": 1, "p_safe": [], "end_reason": "ok"}
    return [
        fixed | {"strategy": name, "task_id": str(task), "seed": 0, "score": score}
        for name, values in scores.items()
        for task, score in enumerate(values)
    ]


@pytest.mark.parametrize("name", SUPPORTS)
def test_each_end_of_a_gains_interval_is_wrong_once_in_40_at_most(name):
    support, sizes = SUPPORTS[name]
    laws = laws_on(len(support), {2: 2000, 3: 60, 4: 16}[len(support)])
    for size in sizes:
        found = intervals_of(lambda each: gain_of(each).gain_ci, support, size)
        below, above, _ = worst_misses(*found, support, laws)
        assert 0.015 < max(below, above) <= 0.025, size  # and so it is not needlessly wide


def test_the_enumeration_catches_an_interval_that_does_not_hold():
    def students(values):
        arm = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
        return np.mean(values) - arm, np.mean(values) + arm

    support = (-1, 0.05, 0.2)
    assert worst_misses(*intervals_of(students, support, 6), support, laws_on(3, 60))[2] > 0.3


@pytest.mark.parametrize("size", [2, 7, 100, 10_000])
@pytest.mark.parametrize("risk", [0.05, 0.001])
def test_on_passes_it_is_the_clopper_pearson_interval(size, risk):
    for passes in (0, 1, size // 3, size - 1, size):
        found = mean_interval([1] * passes + [0] * (size - passes), SHARE, risk)
        exact = stats.binomtest(passes, size).proportion_ci(1 - risk)
        assert found == pytest.approx(list(exact), abs=3e-7)


def test_on_wins_and_losses_the_verdict_is_that_of_the_exact_sign_test():
    for wins, losses, ties in itertools.product(range(2, 13), range(3), (0, 3)):
        low, _ = gain_of([1] * wins + [-1] * losses + [0] * ties).gain_ci
        assert (low > 0) == (stats.binom.sf(wins - 1, wins + losses, 0.5) < 0.025)
    assert gain_of([1, 1, 1, 0, 0, 0]).gain_ci[0] < 0 and gain_of([1, 1]).gain_ci[0] < 0


def test_on_many_distinct_shares_it_matches_its_definition_in_any_order():
    rng = np.random.default_rng(0)
    values = rng.beta(2, 8, 300).tolist()
    weights = rng.dirichlet(np.ones(301), 4000)
    drawn = np.quantile(weights @ [*values, 0], 0.025), np.quantile(weights @ [*values, 1], 0.975)
    assert mean_interval(values, SHARE) == pytest.approx(drawn, abs=1e-3)
    assert gain_of(values) == gain_of(random.Random(0).sample(values, 300))


def test_ten_thousand_tasks_are_quick_and_near_the_normal_interval():
    gains = np.random.default_rng(0).uniform(-0.6, 0.7, 10_000).tolist()
    started = time.process_time()
    gain, (low, high), _ = gain_of(gains)
    assert time.process_time() - started < 2
    assert (gain - low, high - gain) == pytest.approx([1.96 * stats.sem(gains)] * 2, rel=0.03)


def test_runs_of_one_task_count_once():
    ours, theirs = (
        {(task, seed): {"score": score} for task in "ab" for seed in range(50)} for score in (1, 0)
    )
    assert paired_gain(ours, theirs) == gain_of([1, 1])
    found = held_out_figures(["a", "b"] * 50, [1.0] * 100)
    assert (found["score_low"], found["score_high"]) == pytest.approx((0.025**0.5, 1), abs=1e-6)


@pytest.mark.parametrize("sizes", [(2, 2), (2, 5), (2, 2, 2)])
@pytest.mark.parametrize("support", [(-1, 1), (-1, 0.1), (0, 1)])
def test_a_suites_interval_holds_when_its_tracks_differ(sizes, support):
    each = [compositions(size, 2) for size in sizes]
    intervals = np.array(
        [
            stratified_interval([(np.repeat(support, own).tolist(), (-1, 1)) for own in sample])
            for sample in itertools.product(*each)
        ]
    )
    laws = laws_on(2, 40 if len(sizes) == 2 else 12)
    weights, means = np.ones((1, 1)), np.zeros(1)
    for samples in each:
        weights = np.kron(weights, chances(samples, laws))
        means = np.add.outer(means, laws @ support / len(sizes)).ravel()
    inside = (intervals[:, 0] - 1e-12 <= means[:, None]) & (
        means[:, None] <= intervals[:, 1] + 1e-12
    )
    assert (weights * inside).sum(1).min() >= 0.95


def test_the_best_of_several_must_win_more_often_than_a_single_strategy():
    def rows(wins, others):
        mine = [1] * wins + [0] * (10 - wins)
        idle = {f"idle{n}": [0] * 10 for n in range(others)}
        return summarise(played(none=[0] * 10, full=mine, mine=mine, **idle))

    # Six wins have the chance 1/64 by luck: under 2.5%, but not when there were four tries.
    assert [row["established"] for row in rows(6, 0)] == [False, True, True]
    assert [row["established"] for row in rows(6, 3)[:3]] == [False, True, False]
    assert rows(8, 3)[2]["established"] and rows(8, 3)[2]["gain_level"] == 1 - 0.05 / 4
    episodes = played(none=[0] * 6, full=[1] * 6, a=[1] * 6, b=[0, 1] * 3)
    paired = {(e["strategy"], e["baseline"]): e["gain_ci"] for e in comparisons(episodes)}
    assert all(paired[r["strategy"], "none"] == r["gain_ci"] for r in summarise(episodes)[1:])


def test_intervals_follow_the_range_of_the_scores():
    episodes = played(none=[0] * 8, full=[5] * 8)
    unit = gain_of([0.5] * 8).gain_ci
    declared, assumed, endless = (
        summarise(episodes, declared=each)[1] for each in ((0, 10), SHARE, (0, math.inf))
    )
    assert declared["gain_ci"] == pytest.approx([10 * edge for edge in unit])
    assert (declared["score_range"], declared["range_assumed"]) == ([0, 10], False)
    assert (assumed["score_range"], assumed["range_assumed"]) == ([0, 5], True)
    assert (endless["gain"], endless["gain_ci"], endless["established"]) == (5, None, False)


@pytest.mark.parametrize(("size", "losses"), [(6, 0), (10, 1), (40, 0), (40, 4), (400, 40)])
def test_a_gain_of_the_detectable_size_is_found_about_4_times_in_5(size, losses):
    gain = detectable([1, -1] * losses + [0] * (size - 2 * losses), 1)
    loses = (1 - gain) * losses / size
    differing = np.arange(size + 1)
    needed = stats.binom.isf(0.025, differing, 0.5)
    found = stats.binom.sf(needed, differing, (loses + gain) / (2 * loses + gain))
    assert 0.75 < stats.binom.pmf(differing, size, 2 * loses + gain) @ found < 0.85
    assert detectable([1] * 5, 1) is None
