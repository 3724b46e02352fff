import pytest
from worlds import Echo, prompt, say

from memgym_envs import InfrastructureError, MemoryEnv
from memgym_envs.harness.episodes import play
from memgym_envs.memory_spaces import function_tool
from memgym_envs.sandbox import SandboxError, Wrecked
from memgym_envs.training.text_env import Setup, Start, TextEnv
from memgym_envs.wrappers import ChatActions


class DatabaseDown(InfrastructureError):
    end_reason = "infrastructure_database"


def failing(method, error):
    def fail(*_):
        raise error("It is gone.")

    return type("Failing", (Echo,), {method: fail})


@pytest.mark.parametrize(
    ("error", "ending", "is_scored"),
    [
        (DatabaseDown, "infrastructure_database", False),
        (InfrastructureError, "infrastructure_error", False),
        (SandboxError, "sandbox_error", False),
        (Wrecked, "sandbox_wrecked", True),
    ],
)
def test_a_failure_in_act_ends_the_episode_as_its_class_says(error, ending, is_scored):
    env = MemoryEnv(failing("act", error))
    env.reset(seed=0)
    _, _, terminated, truncated, info = say(env, "look")
    assert (terminated, truncated, info["end_reason"]) == (is_scored, not is_scored, ending)
    figures = play(env, lambda obs: "look", *env.reset(seed=0))
    assert ("It is gone." in figures["error"]) != is_scored


@pytest.mark.parametrize(
    ("error", "ending"), [(DatabaseDown, "infrastructure_database"), (Wrecked, "sandbox_error")]
)
def test_a_trainer_leaves_out_an_episode_that_cannot_start(error, ending):
    env = TextEnv(Setup("Test/Echo-v0", {"track": failing("start", error)}))
    step = env.begin(Start(0))
    assert (step.end_reason, step.truncated) == (ending, True)


def test_an_ending_that_would_be_scored_is_refused():
    with pytest.raises(TypeError, match="must start with infrastructure_"):
        type("Down", (InfrastructureError,), {"end_reason": "database_error"})


@pytest.mark.parametrize("talk_tool", ["tell", None])
def test_plain_text_goes_to_the_tool_that_the_track_names(talk_tool):
    tools = [function_tool("tell", "Talk.", {"text": {"type": "string"}}, ["text"])]
    env = ChatActions(MemoryEnv(type("Talker", (Echo,), {"tools": tools, "talk_tool": talk_tool})))
    env.reset(seed=0)
    assert ("You said: HELLO THERE." in prompt(env.step("Hello there.")[0])) == bool(talk_tool)
