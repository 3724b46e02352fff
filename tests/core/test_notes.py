import random
import re

import pytest
from worlds import prompt

from memgym_envs import MemoryEnv, Outcome, Track
from memgym_envs.agents.notes import NOTES, Finder, Finding, NoteTaker, Restater
from memgym_envs.harness.episodes import play

BOXES = 20


class Boxes(Track):
    """Shows a box at each step, changes box 0 on the way, and then asks about the first two."""

    task_ids = ("boxes",)

    def start(self, task_id, seed):
        values = random.Random(seed).sample(range(1000, 9999), BOXES + 1)
        self.shown = list(zip([0, 1, 0, *range(2, BOXES)], values, strict=True))
        self.answer = f"{values[2]} {values[1]}"
        return "Look into every box."

    def act(self, command):
        if command != "next":
            return Outcome("Done.", float(command == self.answer), "done")
        if not self.shown:
            return Outcome("Which numbers are in the first two?")
        return Outcome("box {}: {}\n".format(*self.shown.pop(0)) + "dust " * 60)


class BoxReader:
    name = "reader"

    def __init__(self, has_keys=True):
        self._has_keys = has_keys

    def _held(self, obs):
        return dict(re.findall(r"(box \d+): (\d+)", prompt(obs)))

    def __call__(self, obs):
        asked = [self._held(obs).get(f"box {n}", "?") for n in range(2)]
        return " ".join(asked) if "Which numbers" in prompt(obs) else "next"

    def findings(self, obs):
        held = self._held(obs).items()
        return [Finding(k, v) if self._has_keys else Finding("", f"{k}: {v}") for k, v in held]

    def queries(self, obs):
        missing = (f"box {n}:" for n in range(2) if f"box {n}" not in self._held(obs))
        return list(missing)[:1] if "Which numbers" in prompt(obs) else []


@pytest.fixture
def boxes():
    return MemoryEnv(Boxes, budget=1400, memory_budget=400)


def score(env, reasoner):
    return play(env, reasoner, *env.reset(seed=0))["score"]


def test_restating_carries_what_its_limit_holds(boxes):
    reader = BoxReader()
    assert isinstance(reader, Finder)
    players = reader, Restater(reader, boxes), Restater(reader, boxes, limit=40)
    assert [score(boxes, player) for player in players] == [0, 1, 0]
    assert not boxes.memory.files


@pytest.mark.parametrize(("has_keys", "lines"), [(True, BOXES), (False, BOXES + 1)])
def test_a_note_taker_files_each_finding_once_and_searches_before_it_answers(
    boxes, has_keys, lines
):
    assert score(boxes, NoteTaker(BoxReader(has_keys))) == 1
    assert boxes.memory.files[NOTES].lines == lines
    assert boxes.memory.step == boxes.task_steps + 2  # one query led to another


def test_a_note_taker_goes_on_when_its_files_are_full():
    env = MemoryEnv(Boxes, budget=1400, memory_budget=12)
    assert play(env, NoteTaker(BoxReader()), *env.reset(seed=0))["end_reason"] == "done"
