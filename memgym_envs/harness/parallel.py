"""Doing many jobs at once."""

import multiprocessing
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

GRACE_SECONDS = 3.0  # for the jobs under way at a Ctrl-C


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

    if not processes:
        return _in_threads(partial(run, work), items, workers, tick)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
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
