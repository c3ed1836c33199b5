"""What Beam is given to do. A result is a file, named by a hash of everything that decides its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import pyarrow as pa

from ..infra.places import Place
from ..infra.storage import atomic

VERSION = 2
"""Raise this when the same sources and settings would give other vocabularies or shards."""


class Work(Protocol):
    @property
    def results(self) -> list[Place]:
        """The files that exist once it is done."""
        ...

    def run(self) -> None: ...


@contextmanager
def arrow_file(place: Place, schema: pa.Schema) -> Iterator[pa.ipc.RecordBatchFileWriter]:
    with atomic(place) as temporary, pa.OSFile(str(temporary), "wb") as file, pa.ipc.new_file(file, schema) as writer:
        yield writer
