import pytest

from memgym_envs.memory_spaces import make_strategy
from memgym_envs.memory_spaces.strategies import ASSISTANTS, STRATEGIES
from memgym_envs.memory_spaces.strategies.parser import StrategyName, parse_name


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("mask+summary", StrategyName("mask+summary")),
        ("full", StrategyName("none", is_full=True)),
        ("self", StrategyName()),
        ("files", StrategyName(scaffold="default")),
        ("Files('a b.toml', hooks=True)", StrategyName(scaffold="a b.toml", hooks=True)),
        ("logplan(tuned)", StrategyName(scaffold="tuned", phases=True)),
    ],
)
def test_a_name_says_how_memory_is_managed(name, meaning):
    assert parse_name(name) == meaning
    assert meaning.is_self == (name == "self")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("full", "budget=100000000"),
        ("self", "without ManagedMemory"),
        ("files(tuned)", r"Scaffolded\(env, scaffold\)"),
        ("mask+logplan", "LogPlanAgent"),
    ],
)
def test_a_name_that_is_no_strategy_says_what_to_use(name, advice):
    with pytest.raises(ValueError, match=advice):
        make_strategy(name)


def test_an_unknown_name_is_answered_with_every_known_one():
    with pytest.raises(ValueError, match="Unknown strategy") as caught:
        make_strategy("magic")
    listed = set(str(caught.value).replace(",", "").split())
    assert listed >= {*STRATEGIES, *ASSISTANTS, "full", "self", "files", "logplan"}
