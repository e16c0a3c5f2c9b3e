"""Work on several cores. NumPy, Arrow and XLA all release Python's lock while they compute."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# More would queue for Python's lock, each with a batch in memory.
THREADS = min(CORES, 8)
_WAITING = 2


def in_order[Item, Answer](
    work: Callable[[Item], Answer], items: Iterable[Item], threads: int = THREADS
) -> Iterator[Answer]:
    """Like `map`. It keeps only a few items ahead of its caller, which bounds the memory."""
    running: collections.deque[Future[Answer]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads + _WAITING:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def each[Item](work: Callable[[Item], None], items: Iterable[Item]) -> None:
    """For work that writes its own part of an array."""
    collections.deque(in_order(work, items), maxlen=0)
