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
    def __init__(self, path: Path) -> None:
        self.path = path
        self._position, self._last_line = 0, b""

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
        """The whole lines written since the last call; or all of them, if the journal was truncated meanwhile."""
        with self.path.open("rb") as file:
            file.seek(self._position - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:
                self._position, self._last_line = file.seek(0), b""
            lines = [line for line in file if line.endswith(b"\n")]
        records = [Record(**json.loads(line)) for line in lines]
        self._position += sum(map(len, lines))
        self._last_line = lines[-1] if lines else self._last_line
        return records
