"""The driver's side of a run, as its first worker sees it: the journal, and whether to stop.

Under Ray it is an actor on the driver's node. It dies with the driver, so workers that outlive theirs save nothing.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from . import stopping
from .journal import Journal, Record
from .places import Place
from .storage import copy

POLL_SECONDS = 0.3


class Desk:
    def __init__(self, journal: Path, stored: Place) -> None:
        """`stored` is the journal's place in the run, which on a disk is the journal itself."""
        self.journal, self.stored = Journal(journal), stored

    def record(self, record: Record) -> None:
        self.journal.append(record)

    def sync(self) -> int:
        """The journal's size in bytes."""
        return self.journal.sync()

    def store(self) -> None:
        if not self.stored.is_local:
            copy(self.journal.path, self.stored)

    def should_stop(self) -> bool:
        return stopping.requested()


class State(NamedTuple):
    arrived: int = 0
    """How many workers have met."""
    stop: bool = False
    error: Exception | None = None
    """The first that trying again would not cure."""


class Office(Desk):
    """The actor, for one attempt."""

    def __init__(self, journal: Path, stored: Place) -> None:
        super().__init__(journal, stored)
        self.state, self.closed, self.lost = State(), False, list[OSError]()

    def record(self, record: Record) -> None:
        try:
            if not self.closed:
                super().record(record)
        except OSError as error:  # nobody waits for this call
            self.lost.append(error)

    def sync(self) -> int:
        for error in self.lost:
            raise error
        return super().sync()

    def should_stop(self) -> bool:
        return self.state.stop

    def arrive(self) -> None:
        self.state = self.state._replace(arrived=self.state.arrived + 1)

    def fail(self, error: Exception) -> None:
        self.state = self.state._replace(error=self.state.error or error)

    def exchange(self, *, stop: bool, close: bool = False) -> State:
        """For the driver."""
        self.state, self.closed = self.state._replace(stop=stop), close
        return self.state


class RemoteDesk(Desk):
    def __init__(self, office: Any, *, listening: bool) -> None:
        self.office, self._stop = office, False
        if listening:
            threading.Thread(target=self._listen, daemon=True).start()

    def record(self, record: Record) -> None:
        self.office.record.remote(record)

    def sync(self) -> int:
        return answer(self.office.sync.remote())

    def store(self) -> None:
        answer(self.office.store.remote())

    def should_stop(self) -> bool:
        return self._stop

    def _listen(self) -> None:
        with suppress(Exception):  # the driver is gone
            while not answer(self.office.should_stop.remote()):
                time.sleep(POLL_SECONDS)
        self._stop = True


def answer(call: Any) -> Any:
    """What a remote call returned, or its own error."""
    import ray
    from ray.exceptions import RayTaskError

    try:
        return ray.get(call)
    except RayTaskError as error:
        raise error.cause from None
