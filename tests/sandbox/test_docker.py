"""The Docker sandbox's own promises. Those that it shares are in test_sandbox.py."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing

import pytest
from images import BASE, build

from memgym_envs.sandbox import SandboxError, Wrecked, engine
from memgym_envs.sandbox.container import Container, ContainerLimits, DockerSandbox

pytestmark = pytest.mark.usefixtures("docker")


@pytest.fixture
def opened():
    sandboxes = []

    def opened(**options):
        sandboxes.append(DockerSandbox(build({"a.py": "x = 1\n", "d/b": "b"}), **options))
        return sandboxes[-1]

    yield opened
    for sandbox in sandboxes:
        sandbox.close()


def say(sandbox, command):
    return sandbox.run(command, 30).text


def exists(kind, name):
    try:
        return bool(getattr(engine.api(), f"inspect_{kind}")(name))
    except OSError:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_the_images_environment_is_active(opened):
    assert say(opened(), "which python") == "/opt/miniconda3/envs/testbed/bin/python\n"


def test_output_is_whole_and_belongs_to_its_command(opened):
    sandbox = opened()
    for lines in (1, 30_000, 0, 5) * 10:
        assert say(sandbox, f"seq {lines}") == "".join(f"{n + 1}\n" for n in range(lines))


@pytest.mark.parametrize(
    "command",
    [
        "for signal in {1..64}; do kill -$signal 1; done",
        "echo report 1 > /proc/1/fd/1",
        "cd /; rm -rf /testbed /tmp /etc/passwd /opt",
        "touch /opt/bin; mkdir -p /opt/output.txt/a; echo exit > ~/.bashrc",
        "rm /usr/bin/{cat,find,head,stat,tar}",
    ],
)
def test_the_shell_outlasts_damage_to_its_container(opened, command):
    sandbox = opened()
    say(sandbox, command)
    sandbox.share("output.txt", b"paged")
    assert sandbox.run("exit", 30).ending == "shell_died"
    assert say(sandbox, "echo on") == "on\n"


def test_a_script_that_fills_the_disk_is_stopped():
    stopped = pytest.raises(Wrecked, match="limit of 4 MiB of disk")
    with closing(Container(BASE, ContainerLimits(disk="4m"))) as container, stopped:
        container.execute("for n in 1 2 3; do head -c 3M /dev/zero > /$n; done; sleep 20")


def test_a_snapshot_of_files_follows_changes_of_kind_and_runs_nothing_again(opened):
    first = opened()
    say(first, "rm -r d a.py; echo $RANDOM$RANDOM > d; mkdir a.py; echo x > /etc/outside")
    second = opened(state=first.snapshot())
    third = opened(state=second.snapshot())
    look = "cat d; stat -c '%F %Y' a.py d"
    assert say(third, look) == say(first, look)
    assert third.read("/etc/outside") is None


def test_a_whole_container_is_kept_until_its_last_user_is_gone(opened):
    images, first = engine.Images(), opened()
    say(first, "echo x > /etc/outside; cd d; export A=1")
    state = first.snapshot(images)
    second = opened(state=state)
    images.close()
    assert say(second, "cat /etc/outside b; echo $A") == "x\nb1\n"
    second.close()
    wait_for(lambda: not exists("image", state.image))
    with pytest.raises(SandboxError, match="has been closed"):
        opened(state=state)


def test_close_removes_the_container_and_the_images_at_once(opened):
    images, sandbox = engine.Images(), opened()
    made = [sandbox.snapshot(images).image for _ in range(2)]
    sandbox.close()
    images.close()
    assert not exists("container", sandbox.id)
    assert not any(exists("image", each) for each in made)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_its_owner(ending):
    code = (
        "from memgym_envs.sandbox import container, engine; images = engine.Images(); "
        f"s = container.DockerSandbox({BASE!r}, folder='/opt'); "
        "print(s.id, s.snapshot(images).image, flush=True); s.run('sleep 100', 100)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [sys.executable, "-c", code], text=True, process_group=0, **pipes
    ) as owner:
        container, image = owner.stdout.readline().split()
        assert exists("container", container) and exists("image", image)
        os.killpg(owner.pid, ending)
    wait_for(lambda: not exists("container", container) and not exists("image", image))


def test_clean_removes_only_what_has_our_label(monkeypatch):
    # Other tests are using the real label on this engine.
    monkeypatch.setattr(engine, "LABEL", f"memgym.test{os.getpid()}")
    api = engine.api()
    ours, theirs = (
        api.create_container(BASE, "true", labels=labels)["Id"] for labels in ([engine.LABEL], [])
    )
    left, tagged = api.commit(ours)["Id"], api.commit(ours, "memgym-test/kept")["Id"]
    assert engine.clean() == (1, 1)
    assert [exists("container", each) for each in (ours, theirs)] == [False, True]
    assert [exists("image", each) for each in (left, tagged, BASE)] == [False, True, True]
    api.remove_container(theirs)
    api.remove_image(tagged)


def test_a_pull_shows_progress_and_a_missing_image_is_named(tmp_path, capsys):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    storage = f"storage: {{filesystem: {{rootdirectory: {tmp_path}}}}}"
    (tmp_path / "config").write_text(f"version: 0.1\n{storage}\nhttp: {{addr: '{address}'}}\n")
    command = ["docker-registry", "serve", tmp_path / "config"]
    api, name = engine.api(), f"{address}/small:latest"
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as registry:
        try:
            (tmp_path / "noise").write_bytes(os.urandom(3 << 20))
            subprocess.run(["tar", "cf", "small.tar", "noise"], cwd=tmp_path, check=True)
            api.import_image_from_file(str(tmp_path / "small.tar"), name)
            wait_for(lambda: "error" not in api.push(name))
            api.remove_image(name)
            engine.ensure_image(name)
            assert exists("image", name)
            assert "MiB. Status: Downloaded" in capsys.readouterr().err
            api.remove_image(name)
            with pytest.raises(SandboxError, match=r"(?s)Cannot pull .*/absent.*image="):
                engine.ensure_image(f"{address}/absent")
        finally:
            registry.kill()
