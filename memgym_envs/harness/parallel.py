"""Doing many jobs at once."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from typing import Any


def in_parallel(
    work: Callable[[Any], Any],
    items: Sequence[Any],
    workers: int,
    tick: Callable[[], None],
    processes: bool = False,
) -> list[Any]:
    """Results in the items' order. Threads are enough while the work is in sandboxes and models."""
    spawning = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, spawning) if processes else ThreadPoolExecutor(workers)
    try:
        futures = [pool.submit(work, item) for item in items]
        for future in as_completed(futures):
            future.result()
            tick()
    finally:
        pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]
