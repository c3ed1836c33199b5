"""Threads for work that spends its time outside the interpreter: in tokenizers, Arrow, numba or I/O."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

IO_THREADS = 16


def threaded_map(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Results in order, and the first error first. Unlike an executor's `map`, it runs only a little ahead."""
    pool = ThreadPoolExecutor(threads)
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
