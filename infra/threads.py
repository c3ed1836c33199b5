"""Threads for work that spends its time outside the interpreter: in tokenizers, Arrow, numba or I/O."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

IO_THREADS = 16

_thread = threading.local()


def threaded_map[T, R](function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R]:
    """Results in order, and the first error first. Unlike an executor's `map`, it runs only a little ahead."""
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=setattr, initargs=(_thread, "abandoned", abandoned))
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def stop_if_abandoned() -> None:
    """A long function calls this now and then, so that Ctrl-C or an error elsewhere need not wait for it."""
    if (abandoned := getattr(_thread, "abandoned", None)) and abandoned.is_set():
        raise CancelledError
