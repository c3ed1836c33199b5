"""A run's metrics, one JSON object a line. Training only appends to it; the display and MLflow follow it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

Kind = Literal["train", "valid", "final"]


class Record(NamedTuple):
    kind: Kind
    update: int
    time: float
    metrics: Mapping[str, float]


class Journal:
    def __init__(self, path: Path, *, read_from: int = 0) -> None:
        self.path = path
        self._position = read_from

    def append(self, record: Record) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record._asdict()) + "\n")

    def sync(self) -> int:
        """Make the journal durable, and return its size in bytes."""
        with self.path.open("ab") as file:
            os.fsync(file.fileno())
            return file.tell()

    def truncate(self, size: int) -> None:
        """Forget what happened after a checkpoint, since it will happen again."""
        os.truncate(self.path, min(size, self.sync()))

    def read_new(self) -> list[Record]:
        """The whole lines written since the last call."""
        with self.path.open("rb") as file:
            file.seek(self._position)
            lines = [line for line in file if line.endswith(b"\n")]
        self._position += sum(map(len, lines))
        return [Record(**json.loads(line)) for line in lines]
