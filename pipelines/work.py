"""What Beam is given to do. A result is a file, named by a hash of everything that decides it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

import pyarrow as pa

from ..infra.places import Place
from ..infra.storage import atomic, checksum
from ..settings import digest
from .selection import Unit

VERSION = 2
"""Raise this when the same sources and settings would give other vocabularies or shards."""


class Work(Protocol):
    @property
    def results(self) -> list[Place]:
        """The files that exist once it is done."""
        ...

    def run(self) -> None: ...


@dataclass(frozen=True)
class IndexWork:
    """Work whose one result is a file of hashes, which depends on nothing but the unit's rows."""

    kind: ClassVar[str]

    unit: Unit
    folder: Place

    @cached_property
    def index(self) -> Place:
        return self.folder / f"{digest(VERSION, self.kind, self.unit.describe())}.arrow"

    @property
    def results(self) -> list[Place]:
        return [self.index]


@contextmanager
def arrow_file(
    place: Place, schema: pa.Schema, files: dict[str, tuple[int, str]] | None = None
) -> Iterator[pa.ipc.RecordBatchFileWriter]:
    """`files` gets its size and checksum, under its name."""
    with atomic(place) as temporary:
        with pa.OSFile(str(temporary), "wb") as file, pa.ipc.new_file(file, schema) as writer:
            yield writer
        if files is not None:
            files[place.name] = temporary.stat().st_size, checksum(temporary)
