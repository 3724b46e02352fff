import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from images import COMMIT, build

from memgym_envs.conformance import _descendants
from memgym_envs.sandbox import BACKENDS, Sandbox, SandboxError, backends, choose_backend, probe
from memgym_envs.sandbox.container import DockerSandbox

FILES = {"pkg/a.py": b"x = 1\n", "gone/b.txt": b"b\n"}


@pytest.fixture(params=[*BACKENDS, "docker"])
def opened(request):
    """Makes sandboxes of one kind, each with FILES committed in /workspace."""
    if request.param == "docker":
        request.getfixturevalue("docker")
        files = {name: data.decode() for name, data in FILES.items()}
        make = partial(DockerSandbox, build(files, COMMIT, "/workspace"), folder="/workspace")
    elif reason := probe(request.param):
        pytest.skip(f"{request.param}: {reason}")
    else:
        make = partial(Sandbox, FILES, backend=request.param, commit=True)

    def opened(**options):
        request.addfinalizer((sandbox := make(**options)).close)
        return sandbox

    return opened


@pytest.fixture
def sandbox(opened):
    return opened()


def say(sandbox, command):
    return sandbox.run(command, 20).text


def test_one_shell_stays_open(sandbox):
    say(sandbox, "cd pkg; export A=1; b=2; f() { echo f; }")
    assert say(sandbox, "pwd; echo $A $b; f; echo e >&2") == "/workspace/pkg\n1 2\nf\ne\n"
    assert sandbox.run("cat; (exit 3)", 5).exit_code == 3
    assert say(sandbox, "echo $?; echo tmp | awk '/tmp/ {print}'") == "3\ntmp\n"
    assert say(sandbox, "cat <<'END'\n$é 记忆\nEND") == "$é 记忆\n"


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("echo start; sleep 100", "timeout"),
        ("trap '' TERM INT; while :; do :; done", "timeout"),
        ("yes", "flood"),
        ("exit", "shell_died"),
        ("exec true", "shell_died"),
        ("kill -9 $$", "shell_died"),
        ("set -e; false", "shell_died"),
        ("head -c 9999 /dev/urandom", "finished"),
        ("echo 'unclosed", "finished"),
        ("exec >/dev/null 2>&1; break; echo \0", "finished"),
        ("timeout 0.1 sleep 9", "finished"),
        ("sleep 100 &", "finished"),
        (": " + "x" * 300_000, "finished"),
    ],
    ids=lambda value: value[:20],
)
def test_the_shell_goes_on_after_any_command(sandbox, command, ending):
    say(sandbox, "cd pkg; export KEPT=yes")
    output = sandbox.run(command, 0.5 if ending == "timeout" else 30)
    assert output.ending == ending
    assert len(output.text) < 1_100_000
    assert say(sandbox, "pwd; echo $KEPT") == "/workspace/pkg\nyes\n"


def test_there_is_no_network(sandbox, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as local:
        local.bind(name := f"\0memgym-test-{os.getpid()}")
        local.listen()
        for family, address in (("AF_INET", server.getsockname()), ("AF_UNIX", name)):
            code = f"from socket import *; socket({family}).connect({address!r})"
            assert subprocess.run([sys.executable, "-c", code]).returncode == 0
            assert "Error: [Errno" in say(sandbox, f'python -c "{code}"')


def test_the_host_can_be_neither_read_nor_written(backend, monkeypatch, request):
    home = Path.home() / f".memgym-test-{os.getpid()}"
    home.write_text("private")
    request.addfinalizer(home.unlink)
    mode = home.stat().st_mode
    monkeypatch.setenv("MY_TOKEN", "private")
    sandbox = Sandbox(FILES, backend=backend)
    request.addfinalizer(sandbox.close)
    assert "private" not in say(sandbox, f"env; cat {home} /proc/*/environ; ls -a ~")
    assert home.name not in say(sandbox, f"ls -a {home.parent}")
    say(sandbox, f"echo changed > {home}; chmod 0 {home}; rm -f {home}")
    assert (home.read_text(), home.stat().st_mode) == ("private", mode)
    for path in ("/usr/lib/memgym-test", "/opt/bin/python", "/memgym-test"):
        assert sandbox.run(f"echo x >> {path}", 5).exit_code != 0
    assert say(sandbox, "echo ok > /tmp/x && cat /tmp/x") == "ok\n"


def test_processes_outside_are_out_of_reach(sandbox):
    with subprocess.Popen(["sleep", "60"]) as bystander:
        assert sandbox.run(f"kill -9 {bystander.pid}", 5).exit_code != 0
        assert bystander.poll() is None
        bystander.kill()


def test_the_host_never_follows_the_agents_links(backend, tmp_path, request):
    sandbox = Sandbox(FILES, backend=backend, commit=True)
    request.addfinalizer(sandbox.close)
    (tmp_path / "a.py").write_text("private")
    say(sandbox, "mkfifo pipe; rm -r pkg")
    for name, target in (("pkg", tmp_path), ("link", tmp_path / "a.py")):
        (sandbox._root / "workspace" / name).symlink_to(target)
    assert [sandbox.read(path) for path in ("pkg/a.py", "link", "pipe")] == [None] * 3
    state = sandbox.snapshot()
    assert b"private" not in [node.data for node in state.files.values() if node]
    Sandbox(FILES, backend=sandbox.backend, commit=True, state=state).close()
    assert (tmp_path / "a.py").read_text() == "private"


def test_a_snapshot_holds_files_git_and_the_shell(sandbox, opened):
    say(sandbox, "rm -r gone; echo 'x = 2' > pkg/a.py; git commit -qam edit; mkdir -p new/empty")
    say(sandbox, "ln -s ../pkg/a.py new/link; echo t > /tmp/t; cd new; export A='a\nb'; unset TZ")
    say(sandbox, "echo 'cat /tmp/t' > script")
    assert sandbox.read("new/script") == b"cat /tmp/t\n"
    look = 'pwd; echo "$A"; cat link /tmp/t; git log --format=%H%s; git status -s; ls . ..; '
    look += "echo $TZ; sh script"
    copy = opened(state=sandbox.snapshot())
    assert "x = 2\nt\n" in say(copy, look)
    expected = say(sandbox, look)
    sandbox.close()
    assert say(copy, look) == expected


def test_a_snapshot_holds_links_in_a_loop_and_a_shell_that_cannot_be_rebuilt(sandbox, opened):
    say(sandbox, "ln -s loop loop; rm -r gone; ln -s gone gone; cd() { exit; }")
    state = sandbox.snapshot()
    copy = opened(state=replace(state, shell=f"{state.shell}\ncd"))
    assert say(copy, "readlink loop gone") == "loop\ngone\n"


def test_closing_ends_every_process_and_removes_the_files(backend):
    earlier = _descendants()
    with ThreadPoolExecutor() as pool:  # the thread that started it may end first
        sandbox = pool.submit(Sandbox, FILES, backend=backend).result()
    say(sandbox, "setsid sleep 100 & (nohup sleep 100 &); mkdir -p a/b; chmod 0 a")
    started = _descendants() - earlier
    sandbox.close()
    sandbox.close()
    assert len(started) >= 4
    assert not [pid for pid in started if Path("/proc", pid).exists()]
    assert not sandbox._root.exists()


def test_nothing_outlives_a_killed_owner(backend):
    code = (
        f"from memgym_envs.sandbox import Sandbox; s = Sandbox({{}}, backend={backend!r}); "
        "print(s._root, flush=True); s.run('touch busy; sleep 100', 100)"
    )

    def wait_for(condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    earlier = _descendants()
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as owner:
        root = Path(owner.stdout.readline().strip())
        wait_for((root / "workspace/busy").exists)
        started = _descendants() - earlier
        owner.kill()
    wait_for(lambda: not root.exists())
    wait_for(lambda: not any(Path("/proc", pid, "cwd").exists() for pid in started))


def test_with_no_sandbox_the_error_names_the_options(monkeypatch):
    monkeypatch.setattr(backends, "probe", lambda backend: "forbidden")
    with pytest.raises(SandboxError, match=r'(?s)bubblewrap.*landlock: forbidden.*sandbox="none"'):
        choose_backend()
    assert choose_backend("none") == "none"
    monkeypatch.setattr(backends, "probe", lambda backend: "no" * (backend == "bubblewrap"))
    assert choose_backend() == "namespaces"
