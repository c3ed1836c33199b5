"""What every reader is given, and what it gives back."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import pyarrow as pa
from pydantic import AfterValidator, NonNegativeInt

from ...errors import DataError
from ...infra.places import Place
from ...settings import Columns, Settings

MAX_ROW_BYTES = 64 * 2**20
TEXT, LABEL = "text", "label"
STANDARD_INPUT = Place("-")

Format = Literal["lines", "jsonl", "json", "csv", "tsv", "parquet", "arrow", "trees", "prose", "documents"]


def _codec(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"unknown encoding {name!r}. Use a name such as utf-16, cp1252 or latin-1.") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _separator(given: str) -> str:
    mark = "\t" if given in ("tab", r"\t") else given
    if len(mark) != 1 or mark in '"\r\n':
        raise ValueError(f"{given!r} cannot stand between cells. Give one character, or `tab`.")
    return mark


class ReadSettings(Settings):
    format: Format | None = None
    encoding: Annotated[str, AfterValidator(_codec)] = "utf-8"
    max_bad_rows: NonNegativeInt = 0
    separator: Annotated[str, AfterValidator(_separator)] | None = None
    quoting: bool | None = None
    columns: Columns | None = None
    language: str = "en"
    pos_tags: bool = True


class Span(NamedTuple):
    """Whole lines of a plain file."""

    start: int
    end: int
    lines_before: int


@dataclass(frozen=True)
class File:
    place: Place
    settings: ReadSettings
    span: Span | None = None
    required: tuple[str, ...] = ()
    """Columns that it must have, which helps to find its header."""
    optional: tuple[str, ...] | None = None
    """The other columns that are worth reading; None means all."""

    def __str__(self) -> str:
        return "stdin" if self.place == STANDARD_INPUT else str(self.place)


class BadRow(NamedTuple):
    line: int
    problem: str
    side: int = 0
    """Which of its aligned files."""
    source: int = 0
    """Which of its unit's sources."""


class CutOffError(DataError):
    """A compressed file ends too soon. The rows before that point have been read."""

    def __init__(self, message: str, row: BadRow) -> None:
        super().__init__(message)
        self.row = row


@dataclass(frozen=True)
class Raw:
    """Consecutive rows, with their columns as the file names them."""

    numbers: Sequence[int]
    """Distinct within the file."""
    columns: Mapping[str, list[Any]]
    lines: Sequence[int] | None = None
    """Where each row starts, if that is not its number."""
    bad: Sequence[BadRow] = ()
    """Rows that are not in the columns."""
    damaged: bool = False
    """Texts may hold surrogates, each in place of a byte that could not be decoded."""
    arrow: pa.RecordBatch | None = None
    """The columns in their own types, if the file has types."""


def alike(name: str, wanted: str) -> bool:
    return name.strip().casefold() == wanted.casefold()


def too_long(file: object, line: int, what: str, remedy: str = "Split it") -> DataError:
    return DataError(f"{file}:{line}: {what} is longer than {MAX_ROW_BYTES >> 20} MB. {remedy}.")
