"""Limits are lowered here, and every command has a fixed size, so that a fault harms nothing."""

import json
import os
import time
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import pytest
from images import build, shop_row
from worlds import say, shell

from memgym_envs.agents.swe.repairs import _edit
from memgym_envs.sandbox import BACKENDS, Sandbox, SandboxLimits, container, probe
from memgym_envs.sandbox.limits import Written, surplus
from memgym_envs.tracks.swe.tasks import load_tasks
from memgym_envs.wrappers.scaffold_hook import SandboxedHook

LOW = {"memory": "64m", "processes": 30, "disk": "8m", "files": 200}
SOURCE = "x = 1\n" * 200_000  # larger than any file below, and never to be removed
WAIT = "; sleep 25"
HOLD = "python -S -c 'import time; held = b\"x\" * (25 << 20); time.sleep(25)'"
RUNAWAYS = {
    "processes": ("for n in {1..40}; do (setsid sleep 25 &); done", "30 processes"),
    "threads": (
        "python -S -c 'import threading as t, time\nfor _ in range(40): "
        "t.Thread(target=time.sleep, args=[25]).start()'",
        "30 processes",
    ),
    "memory": (f"for n in 1 2 3 4; do {HOLD} & done; true", "64 MiB of memory"),
    "one file": ("head -c 20M /dev/zero > /tmp/large", "8 MiB of disk"),
    "bytes": ("head -c 12M /dev/zero | split -b 1M - part", "8 MiB of disk"),
    "holes": ("truncate -s 1M hole{1..12}", "8 MiB of disk"),
    "files": ("mkdir -p ~/a/b; touch ~/a/b/{1..300}", "200 new files"),
    "deleted": (
        "exec 7>a 8>b; rm a b; head -c 5M /dev/zero >&7; head -c 5M /dev/zero >&8",
        "8 MiB of disk",
    ),
}


@pytest.fixture(scope="module", params=[*BACKENDS, "none", "docker"])
def sandbox(request):
    """One for all the tests, which also shows that it outlasts each."""
    if request.param == "docker":
        request.getfixturevalue("docker")
        made = container.DockerSandbox(
            build({"a.py": SOURCE}), limits=container.ContainerLimits(**LOW)
        )
    elif request.param != "none" and (reason := probe(request.param)):
        pytest.skip(f"{request.param}: {reason}")
    else:
        made = Sandbox(
            {"a.py": SOURCE.encode()}, backend=request.param, limits=SandboxLimits(**LOW)
        )
    with closing(made):
        made.run("export KEPT=yes", 20)
        yield made


@pytest.fixture
def low(backend):
    with closing(Sandbox({}, backend=backend, limits=SandboxLimits(**LOW))) as sandbox:
        yield sandbox


def goes_on(sandbox):
    look = sandbox.run("echo $KEPT; tail -n 1 a.py; echo room > /tmp/t; cat /tmp/t", 20)
    assert (look.text, look.ending, look.limit) == ("yes\n#\nroom\n", "finished", "")
    assert sandbox.run("rm -rf part* hole* ~/a", 20).exit_code == 0


@pytest.mark.parametrize("kind", RUNAWAYS)
def test_a_runaway_is_stopped_and_named_and_the_work_is_kept(sandbox, kind):
    command, limit = RUNAWAYS[kind]
    output = sandbox.run(f"echo '#' >> a.py; {command}{WAIT}; echo late", 40)
    assert output.ending == "limit"
    assert "late" not in output.text or kind == "files"  # which a container counts seldom
    assert f"limit of {limit}" in output.limit
    goes_on(sandbox)


def test_a_job_is_stopped_between_commands(sandbox):
    job = "(sleep 0.5; head -c 12M /dev/zero | split -b 1M - part; sleep 25) & echo '#' >> a.py"
    assert sandbox.run(job, 20).ending == "finished"
    deadline = time.monotonic() + 20
    is_docker = isinstance(sandbox, container.DockerSandbox)
    while not (sandbox._watch.passed if is_docker else sandbox._shells[0].has_ended):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    output = sandbox.run("echo ran", 20)
    assert (output.text, output.ending) == ("ran\n", "finished")
    assert "8 MiB of disk" in output.limit
    goes_on(sandbox)


def test_work_within_the_limits_is_left_alone(sandbox):
    """Memory that processes share counts once."""
    forks = 'held = b"x" * (20 << 20); os.fork(); os.fork(); time.sleep(0.3)'
    command = f"touch part{{1..150}}; python -S -c 'import os, time; {forks}' | cat; rm part*"
    output = sandbox.run(command, 20)
    assert (output.text, output.exit_code, output.limit) == ("", 0, "")


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("truncate -s 5M /dev/shm/{a,b}", "8 MiB of disk"),
        ("umask 477; mkdir locked; touch locked/{1..300}", "200 new files"),
        (f"mkdir -p {('d' * 50 + '/') * 100}", "1024 bytes in a path"),
    ],
    ids=["shm", "locked", "deep"],
)
def test_no_folder_hides_files(low, command, limit):
    if "shm" in command and low.backend == "landlock":
        assert low.run(command, 20).exit_code != 0
        return
    assert limit in low.run(command + WAIT, 24).limit
    assert low.run("exit", 20).ending == "shell_died"  # nothing is over its limit any more


def test_a_command_cannot_mount_a_file_system_of_its_own(low):
    assert low.run("unshare -Urm mount -t tmpfs none /tmp", 20).exit_code != 0


def test_a_snapshot_is_within_the_limit_and_tells_the_fork(low):
    low.run("true", 20)
    for name in "abc":  # as a job would, a moment before
        with open(low._root / "workspace" / name, "wb") as file:
            file.truncate(5 << 20)
    state = low.snapshot()
    assert sum(len(node.data) for node in state.files.values()) == 5 << 20
    with closing(
        Sandbox({}, backend=low.backend, limits=SandboxLimits(**LOW), state=state)
    ) as fork:
        assert fork.run("ls", 20) == low.run("ls", 20)


def test_an_idle_sandbox_does_not_wake_its_supervisor(low):
    low.run("true", 20)
    time.sleep(0.2)
    status = Path(f"/proc/{low._shells[0]._supervisor.pid}/status")
    before = status.read_text().partition("voluntary")[2]
    time.sleep(0.3)
    assert status.read_text().partition("voluntary")[2] == before


def test_a_folder_is_removed_only_after_all_that_it_holds():
    written = [Written(b"d", 0, 99, True), Written(b"old", 0, 98, False)]
    written += [Written(b"d/%d" % n, 0, n, True) for n in range(10)]
    assert surplus(written, 0, 11, SandboxLimits(files=10)) == [b"d/9", b"d/8"]


@pytest.mark.parametrize(
    "option", [{"memory_limit": "lots"}, {"disk_limit": 5}, {"file_limit": 1.5}], ids=str
)
def test_a_bad_limit_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        gym.make("MemGym/SWE-v0", **option)


@pytest.fixture
def start(request, shop_tasks):
    def start(tasks=shop_tasks, **options):
        env = gym.make("MemGym/SWE-v0", split="all", tickets=1, tasks=tasks, **options)
        request.addfinalizer(env.close)
        return env, env.reset(seed=0)[1]["task_id"]

    return start


def test_with_no_arguments_an_episode_has_limits_and_can_be_solved_after_them(start, shop_tasks):
    env, name = start()
    task = load_tasks(shop_tasks)[name]
    say(env, *(_edit(task, bug) for bug in task.bugs))
    assert "limit of 512 MiB of disk" in shell(env, f"truncate -s 200M a b c{WAIT}")
    assert "limit of 200 processes" in shell(env, "for n in {1..210}; do sleep 25 & done; wait")
    assert say(env, "submit")[4]["end_reason"] == "solved"


def test_grading_has_the_same_limits(start, shop_tasks):
    env, name = start(disk_limit="8m")
    task = load_tasks(shop_tasks)[name]
    say(env, *(_edit(task, bug) for bug in task.bugs))
    say(env, 'echo \'open("junk", "w").write("x" * 20_000_000)\' >> src/shop/__init__.py')
    assert say(env, "submit")[4]["end_reason"] == "wrong_answer"


def test_a_hook_that_passes_a_limit_sits_out():
    source = "import time\nfor n in 'abc': open('/tmp/' + n, 'w').truncate(200 << 20)\n"
    with closing(SandboxedHook(source + "time.sleep(8)")) as hook, pytest.warns(match="512 MiB"):
        assert hook("seen", {}) == []


def test_an_unconfined_command_cannot_get_its_episode_left_out(start):
    env, _ = start(sandbox="none")
    sandbox = env.unwrapped.track._sandbox
    assert "shell exited" in shell(env, f"kill -9 {sandbox._shells[0]._supervisor.pid}; sleep 0.2")
    os.rename(sandbox._root / "opt", sandbox._root / "tmp/opt")
    assert "/opt/output.txt" in shell(env, "seq 9999")
    say(env, f"mv /workspace/../../{sandbox._root.name}{{,.moved}}")
    ending = say(env, "true")
    os.rename(f"{sandbox._root}.moved", sandbox._root)
    assert (ending[1], ending[2], ending[4]["end_reason"]) == (0, True, "sandbox_wrecked")


@pytest.mark.usefixtures("docker")
def test_a_wrecked_container_is_scored_unless_no_other_starts(start, tmp_path, monkeypatch):
    (tmp_path / "row.jsonl").write_text(json.dumps(shop_row()))
    env, _ = start(tmp_path / "row.jsonl")
    _, reward, terminated, _, info = say(env, "rm /bin/bash; exit")
    assert (reward, terminated, info["end_reason"]) == (0, True, "sandbox_wrecked")
    env.reset()
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{tmp_path}/gone.sock")
        assert say(env, "exit")[4]["end_reason"] == "sandbox_error"
