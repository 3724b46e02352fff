import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from worlds import Echo, make_echo, prompt, say

from memgym_envs import Fact, MemoryEnv
from memgym_envs.memory_spaces import AnyText, Messages, Operations
from memgym_envs.memory_spaces.operations import OPERATIONS


def test_operations_run_in_order_and_before_the_task(env):
    operations = [
        {"op": "append", "path": "a", "text": "x"},
        {"op": "count", "path": "a", "query": "x"},
    ]
    obs, reward, terminated, truncated, info = env.step({"memory": operations, "task": "hi"})
    assert obs["messages"][-1]["content"].startswith(
        "[step 1]\nappend: Saved a.\ncount: 1\nYou said"
    )
    assert (reward, terminated, truncated) == (0.0, False, False)
    assert info.keys() == {"step", "task_id", "task_reward", "condensations", "end_reason"}


def test_the_reply_is_kept_verbatim_or_else_the_action_is_shown(env):
    reply = "  Hmm…\r\n<think>é</think> "
    assert env.step({"task": "a", "reply": reply})[0]["messages"][-2]["content"] == reply
    assert env.step({"task": "a"})[0]["messages"][-2]["content"] == "```action\na\n```"


@pytest.mark.parametrize(
    "action",
    [
        "ls",
        {"task": 3},
        {"reply": None},
        {"memory": {"op": "view", "path": "a"}},
        {"memory": ["view"]},
        {"memory": [{"op": "append", "path": "a", "text": "x"}, {"op": "pin", "step": "1"}]},
        {"memory": [{"op": "pin", "step": True}]},
        {"memory": [{"op": "view", "path": "a", "view_range": "1-2"}]},
    ],
)
def test_a_wrong_type_raises_before_anything_happens(env, action):
    with pytest.raises(TypeError):
        env.step(action)
    obs, *_, info = env.step({"memory": [{"op": "pin", "step": np.int64(1)}]})
    assert (info["step"], obs["memory"]["files"]) == (1, [])


def test_a_misspelt_key_is_not_ignored(env):
    with pytest.raises(ValueError, match="'tasks'"):
        env.step({"tasks": "ls"})


@pytest.mark.parametrize(
    ("actions", "reason", "is_terminal"),
    [
        ([{"task": "answer no"}], "wrong_answer", True),
        ([{"task": "a"}, {}, {"task": "b"}], "step_limit", False),
        ([{"task": "a"}, {"task": "answer no"}], "wrong_answer", True),
        ([{}, {"task": " "}, {}], "memory_step_limit", False),
        ([{"task": "break"}], "sandbox_error", False),
    ],
)
def test_endings(actions, reason, is_terminal):
    env = make_echo(max_steps=2)
    env.reset(seed=0)
    *earlier, (_, _, terminated, truncated, info) = map(env.step, actions)
    assert not any(step[2] or step[3] or step[4]["end_reason"] for step in earlier)
    assert (info["end_reason"], terminated, truncated) == (reason, is_terminal, not is_terminal)
    with pytest.raises(gym.error.ResetNeeded, match=reason):
        env.step({})


def test_tasks_are_picked_by_seed_or_by_id(env):
    assert len({env.reset(seed=seed)[1]["task_id"] for seed in range(20)}) > 5
    assert env.reset(options={"task_id": "task-3"})[1]["task_id"] == "task-3"
    with pytest.raises(ValueError, match="task_ids lists them"):
        env.reset(options={"task_id": "task-99"})
    with pytest.raises(ValueError, match="'task'"):
        env.reset(options={"task": "task-3"})


def test_impossible_budgets_are_refused():
    with pytest.raises(ValueError, match="reserve"):
        make_echo(budget=1000, reserve=1000)
    with pytest.raises(ValueError, match="at least 1"):
        make_echo(budget=0)
    with pytest.raises(ValueError, match=r"too small.*the tools \d+, the reserve 1500"):
        make_echo(budget=2000, reserve=1500).reset()


def test_used_is_the_messages_and_the_tools():
    env = make_echo(tokenizer=len, budget=9999)
    env.reset(seed=0)
    obs = say(env, *["big 100"] * 3)[0]
    counted = sum(len(message["content"]) + 4 for message in obs["messages"])
    assert obs["budget"].tolist() == [counted + len(json.dumps(env.unwrapped.tools)), 9999]


def test_changing_an_observation_does_not_change_the_environment(env):
    obs = say(env, "a")[0]
    obs["messages"][0]["content"] = "tampered"
    obs["messages"].clear()
    assert "tampered" not in prompt(say(env, "b")[0])


def test_rendering(capsys):
    for mode in ("ansi", "human"):
        env = make_echo(render_mode=mode)
        env.reset(seed=0)
        say(env, "hello")
        shown = env.render() or capsys.readouterr().out
        assert shown.count("--- system ---") == shown.count("You said: HELLO") == 1


@pytest.mark.parametrize(
    "space", [AnyText(), Messages(), Operations(), make_echo().observation_space]
)
def test_samples_are_seeded_and_contained(space):
    def draw(seed):
        space.seed(seed)
        return [space.sample() for _ in range(30)]

    assert repr(draw(1)) == repr(draw(1)) != repr(draw(2))
    assert all(sample in space for sample in draw(3))
    assert 3 not in space
    assert [3] not in space


def test_the_operations_space_covers_every_operation_and_no_other():
    space = Operations(seed=0)
    assert {each["op"] for _ in range(200) for each in space.sample()} == set(OPERATIONS)
    assert [{"op": "pin"}] not in space
    assert [{"op": "pin", "step": "1"}] not in space


def test_spawned_vector_workers_share_observations():
    envs = gym.make_vec("Test/Echo-v0", 2, "async", vector_kwargs={"context": "spawn"})
    envs.reset(seed=0)
    obs, *_ = envs.step({"memory": ([], []), "task": ("é", "记忆"), "reply": ("", "")})
    envs.close()
    assert [
        "É" in obs["messages"][0][-1]["content"],
        "记忆" in obs["messages"][1][-1]["content"],
    ] == [True] * 2


def test_importing_loads_no_heavy_package():
    used = "m.MemoryEnv, m.wrappers, m.rm.load('lite')"
    code = f"import sys, memgym_envs as m; {used}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "memgym_envs.env" in loaded
    assert not loaded & {"pydantic", "typer", "rich", "sklearn", "torch", "tokenizers", "networkx"}


class Furnished(Echo):
    def files(self):
        return {"given.md": "word " * 50}


@pytest.mark.parametrize("keep_files", [False, True])
def test_files_come_with_the_task_and_can_outlast_it(keep_files):
    env = MemoryEnv(Furnished, keep_files=keep_files)
    env.reset(seed=0)
    env.step({"memory": [{"op": "append", "path": "mine.md", "text": "a lesson"}]})
    paths = [file["path"] for file in env.reset(seed=1)[0]["memory"]["files"]]
    assert paths == ["given.md", "mine.md"][: 1 + keep_files]
    with pytest.raises(ValueError, match="memory_budget=20"):
        MemoryEnv(Furnished, memory_budget=20).reset()


def test_a_track_without_pictures_says_so():
    with pytest.raises(ValueError, match="ansi or human"):
        make_echo(render_mode="rgb_array")


def test_a_fact_given_as_one_text_is_not_taken_for_its_characters(env, monkeypatch):
    monkeypatch.setattr(env.unwrapped.track, "facts", lambda: [Fact("code", "ZX1Q", "it")])
    [fact] = env.unwrapped.facts()
    assert fact.visible_in("a ZX1Q") and not fact.visible_in("Z")
