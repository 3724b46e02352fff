import ast
import itertools

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import data_equivalence
from paths import ROOT
from worlds import EchoReader, make_echo, prompt, say

from memgym_envs import LogPlanAgent, ModelReasoner, restore, snapshot
from memgym_envs.memory_spaces.strategies import Window
from memgym_envs.models import Reply
from memgym_envs.wrappers import (
    ChatActions,
    DiscreteMemory,
    FixedReasoner,
    Hooks,
    LogCondensation,
    ManagedMemory,
    MemoryWrapper,
    MemRMReward,
    Scaffolded,
    ToolsInPrompt,
)


class Listener:
    name = "listener"

    def chat(self, messages, tools=(), **options):
        self.request = messages, tools
        return Reply({"role": "assistant", "content": "DONE"})


MANAGERS = {
    "ManagedMemory": lambda env: ManagedMemory(env, "window"),
    "Scaffolded": Scaffolded,
    "DiscreteMemory": DiscreteMemory,
}
STACKS = {
    **MANAGERS,
    "DiscreteMemory": lambda env: DiscreteMemory(FixedReasoner(env, EchoReader())),
    "ChatActions": lambda env: ChatActions(env, tools_in_prompt=True),
    "ToolsInPrompt": ToolsInPrompt,
    "MemRMReward": lambda env: MemRMReward(env, gate=True),
}
AGENTS = {
    "ModelReasoner": lambda env: ModelReasoner(Listener(), env, text_actions=True),
    "LogPlanAgent": lambda env: LogPlanAgent(Listener(), Scaffolded(env)),
}


def names(tools):
    return [tool["function"]["name"] for tool in tools]


def conduct(env):
    played = [env.reset(seed=0), *(say(env, "look") for _ in range(12))]
    return played, env.unwrapped.tools, env.unwrapped.settings()


@pytest.mark.parametrize("name", STACKS | AGENTS)
def test_building_one_changes_nothing(name, env):
    before, snap = (env.unwrapped.tools, env.unwrapped.settings()), snapshot(env)
    (STACKS | AGENTS)[name](env)
    assert (env.unwrapped.tools, env.unwrapped.settings()) == before
    restore(env, snap)
    assert data_equivalence(conduct(env), conduct(make_echo()), exact=True)


@pytest.mark.parametrize("name", STACKS)
def test_a_reset_or_a_restore_of_the_inner_environment_takes_the_hooks_away(name, env):
    snap, stack = snapshot(env), STACKS[name](env)
    stack.reset(seed=0)
    assert data_equivalence(conduct(env), conduct(make_echo()), exact=True)
    stack.reset(seed=0)
    restore(env, snap)
    assert names(env.unwrapped.tools) == ["action", "memory"]


@pytest.mark.parametrize("name", STACKS)
def test_a_stack_that_was_never_reset_takes_a_snapshot(name):
    env = STACKS[name](make_echo())
    obs, _ = env.reset(seed=0)
    other = gym.make(env.spec)
    assert data_equivalence(restore(other, snapshot(env))[0], obs, exact=True)
    assert other.unwrapped.tools == env.unwrapped.tools
    assert other.unwrapped.settings() == env.unwrapped.settings()


def test_a_refused_snapshot_leaves_the_hooks_as_they_were(env):
    (managed := ManagedMemory(env, "window")).reset(seed=0)
    (other := make_echo(budget=3000)).reset(seed=0)
    with pytest.raises(ValueError, match="budget=3000"):
        restore(env, snapshot(other))
    assert env.unwrapped.memory.strategy is managed.strategy


def test_a_wrappers_tools_are_known_before_a_reset():
    assert names(LogCondensation(ManagedMemory(make_echo(), "none")).tools) == ["action"]
    assert names(FixedReasoner(make_echo(), EchoReader()).tools) == ["memory"]
    chat = ChatActions(FixedReasoner(make_echo(), EchoReader()))
    assert names(LogCondensation(chat).tools) == ["memory"]


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(MANAGERS, repeat=2)))
def test_two_managers_are_refused(outer, inner):
    between = gym.wrappers.TimeLimit(LogCondensation(STACKS[inner](make_echo())), 5)
    with pytest.raises(TypeError, match=f"{outer} cannot wrap {inner}: both"):
        MANAGERS[outer](between)


class Counter(Window):
    def reset(self):
        self.calls = 0

    def manage(self, view):
        self.calls += 1
        return [{"op": "recall", "text": f"call {self.calls}"}]


class Counted(MemoryWrapper):
    summed_info = ("turns",)

    def __init__(self, env):
        super().__init__(env)
        self.counter = Counter()

    def hooks(self):
        return Hooks(self.counter)

    def step(self, action):
        *rest, info = super().step(action)
        return *rest, info | {"turns": 1}


def test_a_users_own_manager_forks_and_is_the_only_one():
    env, other = Counted(make_echo()), Counted(make_echo())
    env.reset(seed=0)
    say(env, "a", "b")
    restore(other, snapshot(env))
    assert "call 3" in prompt(say(other, "c")[0])
    with pytest.raises(TypeError, match="ManagedMemory cannot wrap Counted"):
        ManagedMemory(env, "none")
    with pytest.raises(TypeError, match="Counter and Window would both"):
        Counted(ManagedMemory(make_echo(), "window")).reset()


def test_a_manager_takes_over_a_running_episode(env):
    say(env, "a")
    assert "call 2" in prompt(say(Counted(env), "b", "c")[0])


def test_a_second_manager_cannot_join_an_episode(env):
    first, second = Counted(env), Scaffolded(env)
    say(first, "a")
    with pytest.raises(TypeError, match="Counter manages this episode's memory"):
        say(second, "b")
    assert "call 2" in prompt(say(first, "c")[0])


class LookAhead(gym.Wrapper):
    def step(self, action):
        snap = snapshot(self.env)
        self.env.step({"task": "look"})
        restore(self.env, snap)
        return self.env.step(action)


@pytest.mark.parametrize("name", STACKS)
def test_restoring_an_inner_layer_keeps_the_outer_hooks(name):
    env = STACKS[name](make_echo())
    env.reset(seed=0)
    bare = env.unwrapped
    before = bare.memory.strategy, bare.tools, bare.settings()
    restore(bare, snapshot(bare))
    assert (bare.memory.strategy, bare.tools, bare.settings()) == before


def test_a_fork_within_a_step_does_not_reset_the_strategy():
    env = Counted(LookAhead(make_echo()))
    env.reset(seed=0)
    say(env, "a", "b", "c")
    assert env.counter.calls == 6


@pytest.mark.parametrize("name", ["ManagedMemory", "Scaffolded", "ChatActions", "ToolsInPrompt"])
def test_a_stack_that_was_built_in_mid_episode_takes_its_own_snapshot(name, env):
    stack, shown = STACKS[name](env), say(env, "a")[0]
    assert restore(stack, snapshot(stack))[0]["messages"] == shown["messages"]


def test_a_fixed_reasoner_adds_up_what_an_inner_wrapper_declares():
    env = FixedReasoner(Counted(make_echo()), EchoReader())
    env.reset(seed=0)
    assert env.step([{"op": "append", "path": "a", "text": "b"}])[4]["turns"] == 2


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_sends_its_instructions_once_whether_or_not_the_observation_has_them(name):
    def sent(is_wrapped):
        env, model = Scaffolded(make_echo()), Listener()
        if name == "LogPlanAgent":
            agent = LogPlanAgent(model, env)
            wrapped = ToolsInPrompt(env, agent.instructions)
        else:
            agent, wrapped = ModelReasoner(model, env, text_actions=True), ToolsInPrompt(env)
        env = wrapped if is_wrapped else env
        env.reset(seed=0)
        agent(obs := say(env, "look")[0])
        messages, tools = model.request
        assert (messages == obs["messages"], tools) == (is_wrapped, ())
        return messages[0]["content"]

    assert sent(False) == sent(True)
    assert sent(False).count("Act on the task.") == 1


CORE = {"env.py", "episode.py", "memory.py", "off_record.py", "message_memory.py", "vector_envs.py"}
PRIVATE = {"describe_tools", "max_memory_steps", "watchers", "gates", "visit_argument"}
PRIVATE |= {"_gates", "_lasting", "_attached"}


def reaches_in(node):
    """An assignment to a memory's field, or to what the hooks stand for."""
    if not isinstance(node, ast.Attribute):
        return False
    owner = ast.unparse(node.value)
    if isinstance(node.ctx, ast.Load):
        return owner != "self" and node.attr in PRIVATE - {"describe_tools", "max_memory_steps"}
    return owner != "self" and (node.attr in PRIVATE or owner.lower().endswith("memory"))


def test_only_the_core_changes_the_core():
    for line in ("core.memory.strategy = s", "memory.context, a = b", "env.watchers.append(w)"):
        assert any(map(reaches_in, ast.walk(ast.parse(line))))
    folders = ("memgym_envs", "memory_spaces", "wrappers", "rm", "benchmarks", "examples")
    found = [
        f"{file}:{node.lineno}"
        for folder in folders
        for file in (ROOT / folder).rglob("*.py")
        if file.name not in CORE or file.parent.name not in (*folders[:2], "utils")
        for node in ast.walk(ast.parse(file.read_text()))
        if reaches_in(node)
    ]
    assert found == []
