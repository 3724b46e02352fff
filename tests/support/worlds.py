"""Small tracks and a small repository, made through the public interface."""

import json
import os
import random
import re
import signal
import zlib
from pathlib import Path

import gymnasium as gym

import memgym_envs
from memgym_envs import Fact, Outcome, Track
from memgym_envs.harness.episodes import play
from memgym_envs.memory_spaces.operations import function_tool


class Echo(Track):
    """Repeats commands. `big N` prints N words, and `answer CODE` ends the episode.

    It has no snapshot of its own, so it forks by replay.
    """

    task_ids = tuple(f"task-{number}" for number in range(12))

    def start(self, task_id, seed):
        self.random = random.Random(seed)
        self.code = f"ZX{self.random.randrange(1000, 9999)}Q"
        return f"{task_id}: find the booking code, look around, then answer with it."

    def act(self, command):
        verb, _, rest = command.partition(" ")
        if verb == "big":
            return Outcome(" ".join(["first", *["word"] * int(rest), "last"]))
        if verb == "look":
            return Outcome(f"Your booking code is {self.code}, on 2031-04-05, for $418.")
        if verb == "roll":
            return Outcome(str(self.random.random()))
        if verb == "break":
            return Outcome("The sandbox broke.", 0.0, "sandbox_error")
        if verb == "answer":
            right = rest == self.code
            return Outcome("Done.", float(right), "solved" if right else "wrong_answer")
        return Outcome(f"You said: {command.upper()}")

    def facts(self):
        return [Fact("code", (self.code,), "the answer")]


class Graded(Echo):
    """Has a task for each letter of its difficulty's name, and says that name in every answer."""

    difficulties = ("starter", "standard")

    def __init__(self, split, difficulty="standard"):
        super().__init__(split)
        self.set_difficulty(difficulty)

    @property
    def task_ids(self):
        return [f"task-{number}" for number in range(len(self.difficulty))]

    def act(self, command):
        outcome = super().act(command)
        return outcome._replace(text=f"{self.difficulty}: {outcome.text}")


class Deadly(Echo):
    """The first process to reach the fifth command with the file `fuse` in place is killed."""

    def __init__(self, split, fuse=None, is_steady=True):
        super().__init__(split)
        self.fuse, self.is_steady = fuse and Path(fuse), is_steady

    def start(self, task_id, seed):
        self.commands = 0
        return super().start(task_id, seed) + ("" if self.is_steady else f" {os.getpid()}")

    def act(self, command):
        self.commands += 1
        if self.commands == 5 and self.fuse:
            try:
                self.fuse.unlink()
            except FileNotFoundError:
                return super().act(command)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().act(command)


class EchoReader:
    """Looks, wanders until step 14, and answers with the code if that is still in sight."""

    name = "reader"

    def __init__(self, track=None):
        pass

    def __call__(self, obs):
        text = prompt(obs)
        step = max(map(int, re.findall(r"\[step (\d+)\]", text)))
        if step < 14:
            return "big 120" if step else "look"
        found = re.search(r"ZX\d+Q", text)
        return f"answer {found[0] if found else 'unknown'}"


def roller(track):
    return lambda obs: "roll"


class Chatter(Track):
    """Takes any words, and pays more for some than for others. Its answers fill a small budget."""

    task_ids = ("chat-0", "chat-1", "chat-2")
    talk_tool = "say"
    tools = (function_tool("say", "Talk.", {"message": {"type": "string"}}, ["message"]),)

    def __init__(self, split, breaks=False):
        super().__init__(split)
        self.breaks = breaks

    def start(self, task_id, seed):
        return f"{task_id}: talk."

    def act(self, command):
        if self.breaks and (self.breaks == "always" or len(command) % 2):
            return Outcome("The sandbox broke.", 0.0, "sandbox_error")
        return Outcome(f"Room {len(command)} is free. " * 14, zlib.crc32(command.encode()) % 7 / 7)


if "Test/Echo-v0" not in memgym_envs.env_ids():
    memgym_envs.register("Test/Echo-v0", "worlds:Echo", reasoner="worlds:EchoReader", budget=2000)
    memgym_envs.register("Test/Chatter-v0", "worlds:Chatter", budget=500, max_steps=5)
    memgym_envs.register("Test/Graded-v0", "worlds:Graded", budget=2000)
    memgym_envs.register("Test/Endless-v0", "worlds:Echo", reasoner="worlds:roller")


def make_echo(**options):
    return gym.make("Test/Echo-v0", **options)


def prompt(obs):
    return "\n".join(message["content"] for message in obs["messages"])


def run(env, op, **arguments):
    """The result of one operation, in a step of its own."""
    return env.step({"memory": [{"op": op, **arguments}]})[0]["memory"]["results"][0]


def say(env, *commands):
    for command in commands:
        step = env.step({"task": command})
    return step


def shell(env, command):
    return say(env, command)[0]["messages"][-1]["content"]


def play_out(env, reasoner, obs):
    while True:
        obs, reward, terminated, truncated, info = env.step({"task": reasoner(obs)})
        if terminated or truncated:
            return reward, info


SHOP = {
    "pyproject.toml": '[project]\nname = "shop"\nversion = "1"\n',
    "src/shop/__init__.py": "",
    "src/shop/prices.py": (
        "def total(price, count):\n    return price * count\n\n\n"
        "def discounted(price, cut):\n    if cut > price:\n        return 0\n"
        "    return price - cut\n\n\n"
        "def cheapest(prices):\n    return min(prices)\n"
    ),
    "src/shop/stock.py": (
        "def in_stock(item, shelf):\n    return item in shelf\n\n\n"
        "def after_sale(count):\n    return count - 1\n\n\n"
        "def can_ship(paid, packed):\n    return paid and packed\n\n\n"
        "def label(name):\n    return name.title()\n"
    ),
    "tests/test_prices.py": (
        "from shop.prices import *\n\n"
        "def test_total():\n    assert total(3, 4) == 12\n\n"
        "def test_discounted():\n    assert (discounted(5, 2), discounted(2, 5)) == (3, 0)\n\n"
        "def test_cheapest():\n    assert cheapest([4, 2]) == 2\n"
    ),
    "tests/test_stock.py": (
        "from shop.stock import *\n\n"
        "def test_in_stock():\n    assert in_stock('tea', ['tea'])\n\n"
        "def test_after_sale():\n    assert after_sale(3) == 2\n\n"
        "def test_can_ship():\n    assert can_ship(True, True) and not can_ship(True, False)\n\n"
        "def test_label():\n    assert label('tea') == 'Tea'\n"
    ),
}


def write_repo(folder, files=SHOP):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def newest(obs):
    """The text of the newest step, which a recall may follow."""
    texts = (message["content"] for message in reversed(obs["messages"]))
    return next(text for text in texts if text.startswith("[step"))


def begin(env, task_id):
    return env.reset(seed=0, options={"task_id": task_id})


def play_task(env, reasoner, task_id):
    """The episode's figures, as `bench` gets them."""
    return play(env, reasoner, *begin(env, task_id))


def in_turn(*commands):
    """A reasoner that sends these commands."""
    left = iter(commands)
    return lambda obs: next(left)


def as_people_save(rows, folder):
    """The rows in several files, each of which should read as the clean one does."""
    pretty, lines = json.dumps(rows, indent=1), "\n\n".join(map(json.dumps, rows))
    forms = [("\ufeff" + pretty.replace("\n", "\r\n")).encode(), pretty.encode("utf-16")]
    for number, form in enumerate([*forms, lines.encode()]):
        (file := folder / f"saved-{number}.json").write_bytes(form)
        yield file
