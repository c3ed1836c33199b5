"""SIGTERM and Ctrl-C as a request that training answers with a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

SIGNALS = signal.SIGINT, signal.SIGTERM

_reasons: list[BaseException] = []


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int = signal.SIGINT) -> None:
        super().__init__(number)
        self.number = number


def stop_now(number: int, _: FrameType | None) -> NoReturn:
    """A signal handler."""
    raise Stopped(number)


def requested() -> bool:
    return bool(_reasons)


def check() -> None:
    if _reasons:
        raise _reasons[0]


def fail(error: BaseException) -> None:
    """From any thread: end the training of this process with that error."""
    _reasons.append(error)


@contextmanager
def deferred() -> Iterator[None]:
    """The first signal is raised when the block ends, which should watch `requested`. A second Ctrl-C is at once.

    Only the main thread gets signals. The others see the requests of a block that it has open.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        check()
        return

    def note(number: int, _: FrameType | None) -> None:
        if _reasons and number == signal.SIGINT:
            raise Stopped(number)
        _reasons.append(Stopped(number))

    with handlers_restored():
        for number in SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, note)
        try:
            yield
            check()
        finally:
            _reasons.clear()


@contextmanager
def handlers_restored() -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) is not handler:
                signal.signal(number, handler)
