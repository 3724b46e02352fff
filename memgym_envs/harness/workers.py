"""Doing many jobs at once."""

import multiprocessing
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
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
    """A pool's worker would wait for ever for a parent that was killed."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, args=(multiprocessing.parent_process(),), daemon=True).start()


def in_parallel(
    work: Callable[[Any], Any],
    items: Sequence[Any],
    workers: int,
    tick: Callable[[], None],
    processes: bool = False,
    keep: Callable[[Any, Any], None] = lambda _item, _result: None,
) -> list[Any]:
    """Results in the items' order. Threads are enough while the work is in sandboxes and models.

    `keep` gets each item with its result as soon as there is one, in this process.
    """

    def run(do: Callable[[Any], Any], item: Any) -> Any:
        keep(item, result := do(item))
        return result

    if not (processes and items):
        return _in_threads(partial(run, work), items, workers, tick)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, _leave_with_parent) as pool:
        apart = partial(run, lambda item: pool.submit(work, item).result())
        return _in_threads(apart, items, workers, tick)


def _in_threads(
    work: Callable[[Any], Any], items: Sequence[Any], workers: int, tick: Callable[[], None]
) -> list[Any]:
    """An executor's threads would keep an interrupted program alive until their jobs were done."""
    results: list[Any] = [None] * len(items)
    waiting, stopping = enumerate(items), threading.Event()
    endings: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def serve() -> None:
        try:
            for number, item in waiting:
                if stopping.is_set():
                    return
                results[number] = work(item)
                endings.put(None)
        except BaseException as error:
            stopping.set()
            endings.put(error)

    threads = [threading.Thread(target=serve, daemon=True) for _ in range(min(workers, len(items)))]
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
