"""Locks on folders that no dead process keeps: the kernel's on a disk, and leases on remote storage as well."""

import fcntl
import json
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from filelock import FileLock, Timeout

from ..errors import ConfigError, TrainingError
from . import stopping
from .places import Place
from .storage import mirror, write_text

log = logging.getLogger(__name__)

LEASES = "leases"
BEAT_SECONDS, DEAD_SECONDS, LOOK_SECONDS = 2.0, 20.0, 0.5


@contextmanager
def in_use(folder: Place, *, alone: bool = False) -> Iterator[None]:
    """A lock that any number of jobs share. Asking for it `alone` raises BlockingIOError meanwhile."""
    mirror(folder).mkdir(parents=True, exist_ok=True)
    lock = mirror(folder) / "lock"
    with suppress(OSError):
        lock.touch()
    if not (alone or lock.exists()):  # a read-only copy
        yield
        return
    with lock.open("a" if alone else "r") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        with _leased(folder, alone=alone, wait=not alone):
            yield


@contextmanager
def exclusive(folder: Place, doing: str, *, wait: bool = False) -> Iterator[None]:
    """Refuse a second process that would do the same in the folder, or make it wait."""
    mirror(folder).mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(mirror(folder) / "driver.lock").acquire(blocking=wait))
            held.enter_context(_leased(folder, alone=True, wait=wait))
        except (Timeout, BlockingIOError):
            raise ConfigError(f"Another process is {doing}. Wait for it, or stop it.") from None
        yield


class _Claim(NamedTuple):
    alone: bool
    held: bool
    beat: int


class _Lease:
    """A file that its owner keeps rewriting. One that stops changing is a dead job's, so no two clocks are compared.

    Everyone writes before looking at the others', so of two who come at once at least one sees the other.
    """

    def __init__(self, folder: Place, *, alone: bool) -> None:
        self.folder, self.claim = folder / LEASES, _Claim(alone, held=False, beat=0)
        self.place = self.folder / f"{uuid.uuid4().hex}.json"
        self.notes = mirror(self.folder)
        """The names of the leases taken on this machine, where the kernel's lock tells at once who is dead."""
        self.notes.mkdir(exist_ok=True)
        (self.notes / self.place.name).touch()
        self.released = threading.Event()

    def beat(self, **changes: bool) -> None:
        self.claim = self.claim._replace(beat=self.claim.beat + 1, **changes)
        write_text(self.place, json.dumps(self.claim))

    def acquire(self) -> None:
        first_seen: dict[Place, tuple[_Claim, float]] = {}
        self.beat()
        while rivals := dict(self._rivals()):
            for place, claim in rivals.items():
                if place not in first_seen and not (self.notes / place.name).exists():
                    log.info("Another machine has locked %s. Seeing whether its job is alive", self.folder.parent)
                before, since = first_seen.setdefault(place, (claim, time.monotonic()))
                if claim != before:
                    first_seen[place] = claim, time.monotonic()
                    if claim.held or place < self.place:
                        raise BlockingIOError
                elif (self.notes / place.name).exists() or time.monotonic() > since + DEAD_SECONDS:
                    self._remove(place)
            time.sleep(LOOK_SECONDS)
            self.beat()
        self.beat(held=True)

    def keep(self) -> None:
        while not self.released.wait(BEAT_SECONDS):
            with suppress(OSError):  # the store may be back for the next beat
                if not self.place.exists():
                    stopping.fail(TrainingError(f"This job stalled, and another took over {self.folder.parent}."))
                    return
                self.beat()

    def release(self) -> None:
        with suppress(OSError):
            self._remove(self.place)

    def _rivals(self) -> Iterator[tuple[Place, _Claim]]:
        for place, _ in self.folder.glob("[0-9a-f]*.json"):
            with suppress(FileNotFoundError):
                claim = _Claim(*json.loads(place.read_bytes())) if place != self.place else None
                if claim and (claim.alone or self.claim.alone):
                    yield place, claim

    def _remove(self, place: Place) -> None:
        with suppress(FileNotFoundError):
            place.remove()
        (self.notes / place.name).unlink(missing_ok=True)


@contextmanager
def _leased(folder: Place, *, alone: bool, wait: bool) -> Iterator[None]:
    with ExitStack() as held:
        while not folder.is_local:
            held.callback((lease := _Lease(folder, alone=alone)).release)
            try:
                lease.acquire()
            except BlockingIOError:
                if not wait:
                    raise
                held.close()
                time.sleep(BEAT_SECONDS)
                continue
            except OSError:
                if alone:
                    raise
                break  # a store that this user may only read
            (keeper := threading.Thread(target=lease.keep, daemon=True)).start()
            held.callback(keeper.join)
            held.callback(lease.released.set)
            break
        yield
