"""Files as tables of named columns. Preparation and every inference command read through here."""

import glob
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from ..errors import DataError, suggest
from .lines import content_suffix, read_lines

JSON_LINES = {".jsonl", ".ndjson", ".json"}
# Read as lines, these would train on their headers and separators without a word of warning.
TABLES = {".csv", ".tsv", ".parquet", ".arrow", ".xlsx"}
LINE_COLUMN = "text"


@dataclass(frozen=True)
class Block:
    """Consecutive rows of one source."""

    origin: str
    lines: np.ndarray
    columns: dict[str, list[Any]]

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, column: str) -> str | None:
        """The block's name for a column: the same, or failing that the only one that differs in case or margin."""
        if column in self.columns:
            return column
        alike = [name for name in self.columns if name.strip().casefold() == column.casefold()]
        return alike[0] if len(alike) == 1 else None

    def texts(self, columns: Sequence[str]) -> list[str]:
        """The columns' text, joined by spaces. A missing value, or one of white space alone, is empty."""
        each = [self._texts(column) for column in columns]
        return each[0] if len(each) == 1 else [" ".join(filter(None, row)) for row in zip(*each, strict=True)]

    def _texts(self, column: str) -> list[str]:
        name = self.find(column)
        if name is None:
            return [""] * len(self)
        return [
            ("" if value.isspace() else value) if type(value) is str else self._as_text(value, name, row)
            for row, value in enumerate(self.columns[name])
        ]

    def _as_text(self, value: Any, name: str, row: int) -> str:
        if isinstance(value, list | dict):
            found = "a list" if isinstance(value, list) else "an object"
            raise DataError(f"{self.origin}:{self.lines[row]}: {name!r} holds {found}. Store its text as one string.")
        return "" if value is None else str(value).lower()

    def select(self, mask: np.ndarray) -> "Block":
        if mask.all():
            return self
        columns = {name: list(compress(values, mask.tolist())) for name, values in self.columns.items()}
        return Block(self.origin, self.lines[mask], columns)


@dataclass(frozen=True)
class Source:
    """One file, or line files aligned row by row with a column each."""

    paths: tuple[Path, ...]
    columns: tuple[str, ...] = ()
    """The column of each aligned file."""

    def __str__(self) -> str:
        return " + ".join(map(str, self.paths))

    @property
    def format(self) -> str:
        return "jsonl" if not self.columns and content_suffix(self.paths[0]) in JSON_LINES else "lines"

    def blocks(self, required: Iterable[str] = ()) -> Iterator[Block]:
        """The source's rows. A required column is unknown if no row of the first block has it."""
        for path in self.paths:
            if content_suffix(path) in TABLES | (JSON_LINES if self.columns else set()):
                wanted = "Aligned files hold one text a line" if self.columns else "Convert it to JSON Lines"
                raise DataError(f"{path}: a {content_suffix(path)} file cannot be read here. {wanted}.")
        blocks = self._json_blocks() if self.format == "jsonl" else self._line_blocks()
        for first in blocks:
            for column in required:
                if first.find(column) is None:
                    raise DataError(f"{self}: unknown column {column!r}. {suggest(column, first.columns)}")
            yield first
            yield from blocks

    def _line_blocks(self) -> Iterator[Block]:
        names = self.columns or (LINE_COLUMN,)
        others = [chain.from_iterable(read_lines(path)) for path in self.paths[1:]]
        done = 0
        for lead in read_lines(self.paths[0]):
            columns = [lead, *(list(islice(other, len(lead))) for other in others)]
            # Blank lines at the end of one file and not of another shift nothing, and count as empty rows.
            if any(line.strip() for column in columns for line in column[min(map(len, columns)) :]):
                raise self._unequal()
            padded = {name: lines + [""] * (len(lead) - len(lines)) for name, lines in zip(names, columns, strict=True)}
            yield Block(str(self), np.arange(done + 1, done + len(lead) + 1), padded)
            done += len(lead)
        if any(line.strip() for line in chain(*others)):
            raise self._unequal()

    def _unequal(self) -> DataError:
        sizes = ", ".join(f"{path} has {sum(map(len, read_lines(path)))} lines" for path in self.paths)
        return DataError(f"Aligned files differ in length: {sizes}. Give them one line for each row, in one order.")

    def _json_blocks(self) -> Iterator[Block]:
        done = 0
        for lines in read_lines(self.paths[0]):
            numbers = [number for number, line in enumerate(lines, done + 1) if line and not line.isspace()]
            records = [self._record(lines[number - done - 1], number) for number in numbers]
            done += len(lines)
            if records:
                names = dict.fromkeys(chain.from_iterable(records))
                yield Block(str(self), np.array(numbers), {name: [r.get(name) for r in records] for name in names})

    def _record(self, line: str, number: int) -> dict[str, Any]:
        try:
            record = from_json(line, cache_strings="keys")
            if isinstance(record, dict):
                return record
            problem = "not a JSON object"
        except ValueError as error:
            problem = f"not valid JSON ({str(error).replace('line 1 ', '')})"
        raise DataError(f"{self}:{number}: {problem}. JSON Lines has one whole object on each line.")


Location = tuple[str, ...] | Mapping[str, tuple[str, ...]]
"""Files, folders or globs; or such a list for each column of aligned files."""


def find_sources(location: Location) -> list[Source]:
    if not isinstance(location, Mapping):
        return [Source((path,)) for path in _expand(location)]
    files = {column: _expand(patterns) for column, patterns in location.items()}
    if len({len(paths) for paths in files.values()}) > 1:
        sizes = ", ".join(f"{column} has {len(paths)}" for column, paths in files.items())
        raise DataError(f"Aligned columns need the same number of files, but {sizes}.")
    return [Source(paths, tuple(files)) for paths in zip(*files.values(), strict=True)]


def _expand(patterns: Iterable[str]) -> list[Path]:
    found: list[Path] = []
    for pattern in patterns:
        path = Path(pattern)
        if path.is_dir():
            matches = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
            if inner := next(filter(Path.is_dir, matches), None):
                raise DataError(f"{path} holds the folder {inner.name}. Name the files that you want with a glob.")
        else:
            matches = (
                [path] if path.exists() else sorted(filter(Path.is_file, map(Path, glob.glob(pattern, recursive=True))))
            )
        if not matches:
            raise DataError(f"{path}: {'the folder is empty' if path.is_dir() else 'no such file'}. Check the path.")
        found += matches
    return found
