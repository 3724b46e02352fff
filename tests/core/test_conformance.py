import functools
import os
import subprocess

import pytest
from worlds import Echo, EchoReader, Graded

import memgym_envs
from memgym_envs import Outcome, conformance

CORE_TRACKS = ["SWE", "DR", "CodeQA", "AMemGym", "LongChat", "MemCalib"]
TRACKS_WITH_EXTRAS = ["Tau2", "WebArena", "Crafter", "MiniHack", "NetHack"]
ENV_IDS = [
    "Test/Echo-v0",
    "Test/Endless-v0",
    *(f"MemGym/{name}-v0" for name in CORE_TRACKS),
    *(pytest.param(f"MemGym/{name}-v0", marks=pytest.mark.heavy) for name in TRACKS_WITH_EXTRAS),
]


def test_every_shipped_id_is_checked():
    shipped = {each for each in memgym_envs.env_ids() if each.startswith("MemGym/")}
    assert shipped == {f"MemGym/{name}-v0" for name in CORE_TRACKS + TRACKS_WITH_EXTRAS}


@pytest.mark.parametrize("check", conformance.CHECKS)
@pytest.mark.parametrize("env_id", ENV_IDS)
def test_each_id_conforms(env_id, check):
    check(env_id)


class TellsItsProcess(Echo):
    def act(self, command):
        return Outcome(str(os.getpid()))


class GradesByItsProcess(Echo):
    def act(self, command):
        return Outcome("Done.", float(os.getpid()), "solved")


class ForgetsItsState(Echo):
    def act(self, command):
        return Outcome(str(self.random.random()))

    def snapshot(self):
        return None

    def restore(self, task_id, seed, state):
        self.start(task_id, seed)


class KeepsItsFirstTasks(Graded):
    task_ids = functools.cached_property(Graded.task_ids.fget)

    def start(self, task_id, seed):
        return f"One of {len(self.task_ids)} tasks."


class PaysForQuitting(Echo):
    quit_commands = ("leave",)

    def act(self, command):
        return Outcome("Bye.", 1.0, "solved") if command == "leave" else super().act(command)


class PaysForWaiting(Echo):
    def act(self, command):
        return Outcome("Time passes.", 0.01 * (command == "..."))


class BreaksOnLongCommands(Echo):
    def act(self, command):
        return super().act("break" if len(command) > 100_000 else command)


class LeaksAProcess(Echo):
    children = []

    def start(self, task_id, seed):
        self.children.append(subprocess.Popen(["sleep", "60"]))
        return super().start(task_id, seed)


@pytest.mark.parametrize(
    ("track", "check"),
    [
        (TellsItsProcess, conformance.repeats_in_another_process),
        (TellsItsProcess, conformance.agrees_with_vectors),
        (GradesByItsProcess, conformance.repeats_in_another_process),
        (ForgetsItsState, conformance.forks_exactly),
        (KeepsItsFirstTasks, conformance.plays_every_difficulty),
        (PaysForQuitting, conformance.pays_nothing_for_no_work),
        (PaysForWaiting, conformance.pays_nothing_for_no_work),
        (BreaksOnLongCommands, conformance.pays_nothing_for_no_work),
        (LeaksAProcess, conformance.leaves_no_process_behind),
    ],
)
def test_the_suite_catches_a_faulty_track(track, check):
    memgym_envs.register("Test/Faulty-v0", track, reasoner=EchoReader)
    try:
        with pytest.raises(AssertionError, match=r"differ|outlived|earns|not scored"):
            check("Test/Faulty-v0")
    finally:
        for child in LeaksAProcess.children:
            child.kill()
            child.wait()
