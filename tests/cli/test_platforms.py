"""Other systems, as far as Linux can stand in for them."""

import subprocess
import sys

import pytest
import typer

from memgym_envs.cli import doctor
from memgym_envs.sandbox import backends

# Python on Windows lacks all these. Libraries come first, since they ask for the system by name.
WITHOUT_POSIX = """
import asyncio, importlib, multiprocessing.pool, os, pkgutil, signal, subprocess, sys, uuid
import concurrent.futures.process, filelock, gymnasium, numpy.random, pydantic, rich.progress, typer
for name in ("register_at_fork fork sysconf killpg setsid getpgid getuid geteuid uname fchmod "
             "sched_getaffinity O_NOFOLLOW O_DIRECTORY O_PATH O_CLOEXEC").split():
    delattr(os, name)
for name in "SIGKILL SIGCONT SIGHUP SIGALRM SIGCHLD SIGPIPE SIGQUIT".split():
    delattr(signal, name)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios", "pty"]))

from memgym_envs import cli, registry
for env_id, entry in registry.ENTRIES.items():
    for path in filter(None, (gymnasium.spec(env_id).kwargs["track"], entry.reasoner)):
        importlib.import_module(path.partition(":")[0])
words = "bench --env dr --set difficulty=starter --strategy notes --episodes 1 --workers 1"
cli.app(words.split())
"""


def test_a_comparison_needs_nothing_that_only_posix_has(tmp_path):
    command = [sys.executable, "-X", "warn_default_encoding", "-c", WITHOUT_POSIX]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "EncodingWarning" not in done.stderr
    assert (tmp_path / "runs/bench/results.json").exists()


def test_doctor_fails_for_a_missing_sandbox_only_where_there_could_be_one(monkeypatch, capsys):
    for module in (backends, doctor):
        monkeypatch.setattr(module, "probe", lambda backend: "it cannot start")
    with pytest.raises(typer.Exit):
        doctor.doctor(env="swe")
    monkeypatch.setattr(sys, "platform", "darwin")
    doctor.doctor(env="swe")
    assert "use Linux" in capsys.readouterr().out
