import os
import subprocess

import gymnasium as gym
import pytest
from worlds import Echo, EchoReader

import memgym_envs
from memgym_envs import Outcome, conformance

# The trainers' fixture has no room for the memory tools, so it runs only under a strategy.
ENV_IDS = [each for each in memgym_envs.env_ids() if each != "Test/Chatter-v0"]


@pytest.mark.parametrize("check", conformance.CHECKS)
@pytest.mark.parametrize("env_id", ENV_IDS)
def test_every_registered_id(env_id, check):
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
        del gym.registry["Test/Faulty-v0"], memgym_envs.registry.ENTRIES["Test/Faulty-v0"]
        for child in LeaksAProcess.children:
            child.kill()
            child.wait()
