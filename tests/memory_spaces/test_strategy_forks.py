"""A fork of a user's strategy is exact, or it raises."""

import itertools
import pickle
import sqlite3
import threading
from collections import deque

import gymnasium as gym
import pytest
from servers import Scripted
from worlds import make_echo, prompt, say

from memgym_envs import BaseMemoryManager, FilteredContext, ReplayDiverged, restore, snapshot
from memgym_envs.memory_spaces.strategies import Mask, Pipeline
from memgym_envs.models import ModelError
from memgym_envs.wrappers import ManagedMemory


class Keeper:
    """Recalls every action that it has seen."""

    def reset(self):
        self.items = []

    def add(self, text):
        self.items.append(text)

    def read(self):
        return self.items

    def manage(self, view):
        self.add(view.newest.action)
        return [{"op": "recall", "text": " ".join(self.read())[-600:]}]


class Library(list):
    name = "library"

    def chat(self, query):
        raise NotImplementedError


class WithChat(Keeper):
    def reset(self):
        self.items = Library()


class InSqlite(Keeper):
    def reset(self):
        self.db = sqlite3.connect(":memory:")
        self.db.execute("create table items (text)")

    def add(self, text):
        self.db.execute("insert into items values (?)", [text])

    def read(self):
        return [text for (text,) in self.db.execute("select text from items")]


class InClosure(Keeper):
    def reset(self):
        items = []
        self.add, self.read = lambda text: items.append(text), lambda: items


class InClass(Keeper):
    items = []

    def reset(self):
        self.items.clear()


class ObjectInClass(Keeper):
    items = deque()

    def reset(self):
        self.items.clear()


class InSlots(Keeper):
    __slots__ = ("items",)


ELSEWHERE = []


class InGlobal(Keeper):
    items = property(lambda self: ELSEWHERE)

    def reset(self):
        ELSEWHERE.clear()

    def stored(self):
        return " ".join(ELSEWHERE)


class HandsOver(Keeper):
    def save_state(self):
        return self.items

    def load_state(self, state):
        self.items = state


class LockedManager(BaseMemoryManager):
    def reset(self):
        self.lock, self.calls = threading.Lock(), 0

    def manage_context(self, original_context, current_observation, metadata=None):
        self.calls += 1
        return FilteredContext([*original_context, current_observation, f"call {self.calls}"])


def in_pipeline():
    return Pipeline(Mask(), InSqlite())


def started(strategy, model=None):
    env = ManagedMemory(make_echo(), strategy, model)
    env.reset(seed=0)
    say(env, "one", "two")
    return env


@pytest.mark.parametrize(
    "strategy",
    [
        WithChat,
        InSqlite,
        InClosure,
        InClass,
        ObjectInClass,
        InSlots,
        InGlobal,
        HandsOver,
        LockedManager,
        in_pipeline,
    ],
)
def test_a_branch_knows_nothing_of_an_abandoned_one(strategy):
    expected = prompt(say(started(strategy), "three")[0])
    env = started(strategy)
    snap = snapshot(env)
    other = ManagedMemory(make_echo(), strategy)
    for target, saved in ((env, snap), (env, snap), (other, pickle.loads(pickle.dumps(snap)))):
        say(env, "abandoned")
        restore(target, saved)
        restore(target, snapshot(target))
        assert prompt(say(target, "three")[0]) == expected


class Asking(InSqlite):
    def __init__(self, model):
        self.model = model

    def add(self, text):
        super().add(self.model.chat([{"role": "user", "content": text}]).text)


class HandsOn(InSqlite):
    def __init__(self, model):
        self.ask = lambda text: model.chat([{"role": "user", "content": text}]).text

    def add(self, text):
        super().add(self.ask(text))


@pytest.mark.parametrize("make", [lambda model: HandsOn, Asking])
def test_a_rebuild_is_given_the_models_first_answers_and_asks_nothing(make):
    model = Scripted(lambda asked: f"answer{len(model.asked)}")
    env = started(make(model), model)
    snap = snapshot(env)
    say(env, "abandoned")
    restore(env, snap)
    assert len(model.asked) == 3
    assert "answer1 answer2 answer4" in prompt(say(env, "three")[0])
    model.answer = ModelError("down")
    assert say(env, "four")[4]["end_reason"] == "model_error"
    assert restore(env, snapshot(env))[1]["end_reason"] == "model_error"


class NeverForgets(InSqlite):
    __init__ = InSqlite.reset

    def reset(self):
        pass


class AsksTheTime(Asking):
    TICKS = itertools.count()

    def add(self, text):
        super().add(str(next(self.TICKS)))


@pytest.mark.parametrize(
    ("strategy", "complaint"), [(NeverForgets, "other operations"), (AsksTheTime, "something else")]
)
def test_a_rebuild_that_differs_raises_and_so_does_going_on(strategy, complaint):
    env = started(strategy, Scripted("same"))
    with pytest.raises(ReplayDiverged, match=f"{complaint}.*save_state"):
        restore(env, snapshot(env))
    with pytest.raises(ReplayDiverged):
        say(env, "three")


def test_an_instance_that_cannot_be_copied_serves_one_environment():
    with pytest.raises(TypeError, match="Give its class"):
        gym.make(started(NeverForgets()).spec)


def test_questions_off_the_record_leave_no_trace_in_a_strategy_that_is_rebuilt():
    def prompts(strategy):
        env = gym.make("MemGym/AMemGym-v0", difficulty="starter", quiz=True)
        env, seen, asked = ManagedMemory(env, strategy), [], 0
        info = env.reset(seed=0)[1]
        while not info["end_reason"]:
            obs, *_, info = env.step(f"reply {len(seen)}")
            seen.append(prompt(obs))
            asked += bool(env.unwrapped.memory.off_record)
        assert asked > 1
        return seen

    assert prompts(InSqlite) == prompts(Keeper)
