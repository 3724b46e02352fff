import os
import threading
import time
from concurrent.futures.process import BrokenProcessPool
from functools import partial

import pytest

from memgym_envs.harness.workers import in_parallel
from memgym_envs.tracks.dr.track import DrTrack
from memgym_envs.tracks.synthetic.generator import Generator


def after(folder, item):
    """Waits until the job that it names has begun."""
    name, _, awaited = item.partition(">")
    (folder / name).touch()
    deadline = time.monotonic() + 60
    while not (folder / awaited).exists():
        assert time.monotonic() < deadline, item
        time.sleep(0.005)
    return os.getpid(), os.environ["OMP_NUM_THREADS"]


def in_processes(work, items, **options):
    return in_parallel(work, items, 2, lambda: None, True, **options)


def test_a_topic_stays_in_one_process_until_another_would_stand_idle(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 6)
    monkeypatch.syspath_prepend(os.path.dirname(__file__))
    items = ["a1>b1", "a2>b2", "b1>a1", "b2>a2", "c1>c2", "c2>c1"]
    found = in_processes(partial(after, tmp_path), items, topic=lambda item: item[0])
    (a1, a2, b1, b2, c1, c2), threads = zip(*found, strict=True)
    assert a1 == a2 != b1 == b2
    assert c1 != c2
    assert set(threads) == {"3"}


def test_a_workers_error_and_its_death_reach_the_caller():
    with pytest.raises(ValueError, match="invalid literal"):
        in_processes(int, ["one"])
    with pytest.raises(BrokenProcessPool, match="worker process died"):
        in_processes(os._exit, [1])


def test_episodes_that_start_together_make_each_task_once(monkeypatch):
    made, make, together = [], Generator.make, threading.Barrier(16)

    def slowly(self, task_id):
        made.append(task_id)
        time.sleep(0.02)
        return make(self, task_id)

    def start(number):
        track = DrTrack("train", difficulty="starter")
        together.wait()
        track.start(f"dr-train-{7770 + number % 8}", 0)
        return track

    monkeypatch.setattr(Generator, "make", slowly)
    in_parallel(start, range(16), 16, lambda: None)
    assert len(made) == len(set(made)) == 8
