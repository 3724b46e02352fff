import inspect

import pytest

from memgym_envs import compare, evolve, replay
from memgym_envs.evolution.run import train_specialist

ECHO = "Test/Echo-v0"


@pytest.mark.parametrize(
    ("function", "positional"),
    [
        (compare, ["env_ids", "strategies", "episodes", "out", "options"]),
        (replay, ["paths", "strategies", "budget", "out"]),
        (evolve, ["env_id", "out"]),
        (train_specialist, ["env_id", "out"]),
    ],
)
def test_help_shows_and_explains_every_keyword(function, positional):
    parameters = inspect.signature(function).parameters
    assert [n for n, p in parameters.items() if p.kind is not p.KEYWORD_ONLY] == positional
    assert [name for name in parameters if f"\n    {name}: " not in function.__doc__] == []


def test_an_unknown_keyword_is_refused_with_the_known_ones(tmp_path):
    with pytest.raises(TypeError, match=r"compare\(\).*'trails'.*It takes: env_ids, .*trials"):
        compare(ECHO, [], 1, tmp_path, trails=2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda out: compare(ECHO, [], 1, out, budgets=[900, 0]), "budgets must be at least 1"),
        (lambda out: replay(out, out=out, workers=0), "workers must be at least 1"),
        (lambda out: evolve(ECHO, out, test=1), "test must be at least 2"),
        (lambda out: evolve(ECHO, out, options={"split": "test"}), "Leave out split"),
        (lambda out: evolve(ECHO, out, feedback="none"), "are for MemGym/AMemGym-v0"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, call, message):
    with pytest.raises(ValueError, match=message):
        call(tmp_path / "out")
    assert not (tmp_path / "out").exists()
