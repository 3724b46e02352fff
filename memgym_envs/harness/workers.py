"""Doing many jobs at once."""

import contextlib
import itertools
import multiprocessing
import os
import pickle
import queue
import threading
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium as gym

from memgym_envs.registry import ENTRIES

GRACE_SECONDS = 3.0  # for the jobs under way at a Ctrl-C


class Portable:
    """A function that takes the registration of its environments along to another process."""

    def __init__(self, work: Callable[..., Any], env_ids: Iterable[str]) -> None:
        self._work, self._env_ids = work, set(env_ids)

    def __call__(self, *arguments: Any) -> Any:
        return self._work(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        tracks = {name: (gym.spec(name), ENTRIES.get(name)) for name in self._env_ids}
        return _arrived, (cloudpickle.dumps((self._work, tracks)),)


def _arrived(pickled: bytes) -> Any:
    work, tracks = cloudpickle.loads(pickled)
    for name, (spec, entry) in tracks.items():
        gym.registry[name] = spec
        ENTRIES.update({name: entry} if entry else {})
    return work


def _leave_with_parent() -> None:
    """A worker would finish its job for a parent that was killed."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, args=(multiprocessing.parent_process(),), daemon=True).start()


def _do_jobs(pipe: Connection, cores: int) -> None:
    _leave_with_parent()
    os.environ.setdefault("OMP_NUM_THREADS", str(cores))  # or torch takes all in each worker
    with contextlib.suppress(KeyboardInterrupt, EOFError):
        while job := pipe.recv_bytes():
            try:
                work, item = pickle.loads(job)
                pipe.send((work(item), None))
            except BaseException as error:
                error.add_note(f"In a worker: {traceback.format_exc()}")
                pipe.send((None, error))


class _Worker:
    """A process that can be given a job, where a pool would give it to any."""

    def __init__(self, work: Callable[[Any], Any], cores: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._work, (self._pipe, theirs) = work, context.Pipe()
        self.process = context.Process(target=_do_jobs, args=(theirs, cores))
        with theirs:
            self.process.start()

    def __call__(self, item: Any) -> Any:
        try:
            self._pipe.send((self._work, item))
            result, error = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise BrokenProcessPool(
                "A worker process died. It may have run out of memory, or the calling script may "
                'lack its `if __name__ == "__main__":`.'
            ) from None
        if error:
            raise error
        return result

    def dismiss(self) -> None:
        with contextlib.suppress(ConnectionError):
            self._pipe.send_bytes(b"")


def in_parallel(
    work: Callable[[Any], Any],
    items: Sequence[Any],
    workers: int,
    tick: Callable[[], None],
    processes: bool = False,
    keep: Callable[[Any, Any], None] = lambda _item, _result: None,
    topic: Callable[[Any], Hashable] | None = None,
) -> list[Any]:
    """Results in the items' order. Threads are enough while the work is in sandboxes and models.

    `keep` gets each item with its result as soon as there is one, in this process. Items of one
    `topic` go to one process, whose caches then serve them all, unless another would stand idle.
    """

    def run(do: Callable[[Any], Any], item: Any) -> Any:
        keep(item, result := do(item))
        return result

    count = min(workers, len(items))
    if not (processes and items):
        return _in_threads([partial(run, work)] * count, items, tick)
    started: list[_Worker] = []
    try:
        started += (_Worker(work, max(1, (os.cpu_count() or 1) // count)) for _ in range(count))
        return _in_threads([partial(run, each) for each in started], items, tick, topic)
    finally:
        for worker in started:
            worker.dismiss()
        for worker in started:
            worker.process.join()


def _in_threads(
    works: Sequence[Callable[[Any], Any]],
    items: Sequence[Any],
    tick: Callable[[], None],
    topic: Callable[[Any], Hashable] | None = None,
) -> list[Any]:
    """An executor's threads would keep an interrupted program alive until their jobs were done."""
    results: list[Any] = [None] * len(items)
    topics = defaultdict[Hashable, deque[int]](deque)
    for number, item in enumerate(items):
        topics[topic(item) if topic else None].append(number)
    unclaimed, stopping = iter(topics.values()), threading.Event()
    endings: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def numbers() -> Iterator[int]:
        """Those of topics that nobody has begun, and then what others have left."""
        for waiting in itertools.chain(unclaimed, topics.values()):
            with contextlib.suppress(IndexError):
                while True:
                    yield waiting.popleft()

    def serve(work: Callable[[Any], Any]) -> None:
        try:
            for number in numbers():
                if stopping.is_set():
                    return
                results[number] = work(items[number])
                endings.put(None)
        except BaseException as error:
            stopping.set()
            endings.put(error)

    threads = [threading.Thread(target=serve, args=(work,), daemon=True) for work in works]
    for thread in threads:
        thread.start()
    deadline = None
    try:
        for _ in items:
            if error := endings.get():
                raise error
            tick()
    except KeyboardInterrupt:
        deadline = time.monotonic() + GRACE_SECONDS
        raise
    finally:
        stopping.set()
        for thread in threads:
            thread.join(deadline and max(deadline - time.monotonic(), 0))
    return results
