"""Files as tables of named columns. Preparation and every inference command read through here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import DataError, suggest
from ..infra.places import Place
from .readers import columnar, delimited, lines, prose, records, trees
from .readers.base import LABEL, TEXT, BadRow, CutOffError, File, Format, Raw, ReadSettings, Span
from .readers.text import UNDECODED, undecoded
from .values import as_label, as_text, as_vector, find_column, is_missing, shown_name

READERS: dict[Format, Callable[[File], Iterator[Raw]]] = {
    "lines": lines.read_lines,
    "documents": lines.read_document,
    "jsonl": records.read_json_lines,
    "json": records.read_json,
    "csv": delimited.read_csv,
    "tsv": delimited.read_tsv,
    "parquet": columnar.read_parquet,
    "arrow": columnar.read_arrow,
    "trees": trees.read_trees,
    "prose": prose.read_prose,
}
UNNAMED: tuple[Format, ...] = "lines", "documents", "trees", "prose"
"""Formats in which the file does not name its columns."""
WHOLE_ROW = ""
"""As a text column: all of the row's values."""


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """The columns to read. Each is matched in any letter case, and comes back under the name given here."""

    texts: tuple[str, ...] = ()
    vectors: dict[str, int] = field(default_factory=dict)
    label: str | None = None
    others: bool = False
    """Also show every column as the file has it."""

    @property
    def required(self) -> tuple[str, ...]:
        """Not the label, since some files of a corpus may be unlabelled."""
        return tuple(filter(None, (*self.texts, *self.vectors)))


@dataclass(frozen=True, kw_only=True)
class Block:
    """Consecutive rows. A text is a string, a label a string or None, and a vector an array or None."""

    rows: np.ndarray
    lines: np.ndarray
    sources: np.ndarray
    """The place of each row's source in its unit."""
    columns: dict[str, list[Any]]
    labels: list[str | None]
    shown: dict[str, list[Any]] = field(default_factory=dict)
    """Every column as it was read, if `others` was wanted."""
    arrow: pa.RecordBatch | None = None
    """The same in their own types, if the file has types and no row has been left out."""
    bad: tuple[BadRow, ...] = ()
    """Rows that are in none of the above."""

    def __len__(self) -> int:
        return len(self.rows)

    def texts(self, columns: Sequence[str]) -> list[str]:
        """The columns' text, joined by spaces."""
        each = [self.columns[column] for column in columns]
        return each[0] if len(each) == 1 else [" ".join(filter(None, row)) for row in zip(*each, strict=True)]

    def select(self, mask: np.ndarray) -> "Block":
        if mask.all():
            return self
        chosen = mask.tolist()
        return self._part(mask, lambda values: list(compress(values, chosen)))

    def slice(self, start: int, stop: int) -> "Block":
        return self._part(np.s_[start:stop], lambda values: values[start:stop])

    def _part(self, index: Any, of_list: Callable[[list[Any]], list[Any]]) -> "Block":
        columns, shown = ({name: of_list(values) for name, values in d.items()} for d in (self.columns, self.shown))
        arrays = {name: getattr(self, name)[index] for name in ("rows", "lines", "sources")}
        return replace(self, **arrays, columns=columns, shown=shown, arrow=None, labels=of_list(self.labels))

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        return cls(
            rows=np.concatenate([block.rows for block in blocks]),
            lines=np.concatenate([block.lines for block in blocks]),
            sources=np.concatenate([block.sources for block in blocks]),
            columns={name: list(chain.from_iterable(b.columns[name] for b in blocks)) for name in blocks[0].columns},
            labels=list(chain.from_iterable(block.labels for block in blocks)),
            bad=tuple(chain.from_iterable(block.bad for block in blocks)),
        )


@dataclass(frozen=True)
class Source:
    """One file, a span of one, or line files aligned row by row with a column each."""

    places: tuple[Place, ...]
    format: Format
    settings: ReadSettings
    aligned: tuple[str, ...] = ()
    """The column of each aligned file."""
    label: str | None = None
    """Of a file in a folder per label."""
    span: Span | None = None

    def __str__(self) -> str:
        return " + ".join(str(File(place, self.settings)) for place in self.places)

    def explain(self, bad: BadRow) -> str:
        return f"{File(self.places[bad.side], self.settings)}:{bad.line}: {bad.problem}."

    def blocks(self, wanted: Wanted, number: int = 0) -> Iterator[Block]:
        """The source's rows, bad ones included. A required column is unknown if no row of the first block has it."""
        checked = bool(self.span and self.span.start)
        for raw in self._read(wanted):
            if not checked and len(raw.numbers):
                checked = True
                for column in wanted.required:
                    if find_column(raw.columns, column) is None:
                        headerless = " If the file has no header, set `columns`." * (self.format in ("csv", "tsv"))
                        known = [name[:40] for name in raw.columns]
                        raise DataError(f"{self}: unknown column {column!r}. {suggest(column, known)}{headerless}")
            yield self._block(raw, wanted, number)

    def empty(self, wanted: Wanted) -> Block:
        return self._block(Raw((), {}), wanted, 0)

    def _read(self, wanted: Wanted) -> Iterator[Raw]:
        optional = None if wanted.others or WHOLE_ROW in wanted.texts else tuple(filter(None, [wanted.label]))
        files = [File(place, self.settings, self.span, wanted.required, optional) for place in self.places]
        if self.aligned:
            yield from lines.read_aligned(dict(zip(self.aligned, files, strict=True)))
            return
        try:
            for raw in READERS[self.format](files[0]):
                labels = {} if self.label is None else {LABEL: [self.label] * len(raw.numbers)}
                yield replace(raw, columns={**raw.columns, **labels}) if labels else raw
        except CutOffError as error:
            yield Raw((), {}, bad=[error.row])

    def _block(self, raw: Raw, wanted: Wanted, number: int) -> Block:
        rows = _array(raw.numbers)
        starts = rows if raw.lines is None else _array(raw.lines)
        bad = self._undecoded(raw, starts) if raw.damaged else {}

        def column(name: str | None, convert: Callable[[Any], Any], usual: set[type]) -> list[Any]:
            values = (name and find_column(raw.columns, name)) or [None] * len(rows)
            if set(map(type, values)) <= usual and not any(map(str.isspace, filter(None, values))):
                return values
            converted = []
            for index, value in enumerate(values):
                try:
                    converted.append(convert(value))
                except ValueError as error:
                    side = self.aligned.index(name) if name in self.aligned else 0
                    bad.setdefault(index, BadRow(int(starts[index]), f"{name!r} {error}", side))
                    converted.append(None)
            return converted

        columns = {name: column(name, as_text, {str}) for name in wanted.texts if name != WHOLE_ROW}
        if WHOLE_ROW in wanted.texts:
            values = zip([None] * len(rows), *raw.columns.values(), strict=True)
            columns[WHOLE_ROW] = [" ".join(str(value) for value in row if not is_missing(value)) for row in values]
        columns |= {name: column(name, lambda v, n=n: as_vector(v, n), set()) for name, n in wanted.vectors.items()}
        labels = column(wanted.label, as_label, {type(None)})
        names = [*wanted.required, *filter(None, [wanted.label]), TEXT]
        shown = (
            {shown_name(name, names, raw.columns): raw.columns[name] for name in raw.columns} if wanted.others else {}
        )
        failed = tuple(sorted(row._replace(source=number) for row in (*raw.bad, *bad.values())))
        sources = np.full(len(rows), number, np.uint64)
        block = Block(rows=rows, lines=starts, sources=sources, columns=columns, labels=labels, shown=shown, bad=failed)
        if bad:
            return block.select(~np.isin(np.arange(len(rows)), list(bad)))
        return replace(block, arrow=raw.arrow) if wanted.others else block

    def _undecoded(self, raw: Raw, starts: np.ndarray) -> dict[int, BadRow]:
        bad: dict[int, BadRow] = {}
        for side, values in enumerate(raw.columns.values()):
            for index, value in enumerate(values):
                if isinstance(value, str) and (found := UNDECODED.search(value)):
                    line = int(starts[index]) + value.count("\n", 0, found.start())
                    problem = undecoded(File(self.places[0], self.settings), found)
                    bad.setdefault(index, BadRow(line, problem, side if self.aligned else 0))
        return bad


def allowing(most: int, sources: Sequence[Source], blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks, until they have had more than that many bad rows."""
    seen: list[tuple[Source, BadRow]] = []
    for block in blocks:
        seen += [(sources[row.source], row) for row in block.bad]
        check_bad_rows(most, seen)
        yield block


def check_bad_rows(most: int, found: Sequence[tuple[Source, BadRow]]) -> None:
    if len(found) > most:
        source, row = found[most]
        if most:
            raise DataError(f"{source.explain(row)} That is one more bad row than the {most:,} of `max_bad_rows`.")
        raise DataError(f"{source.explain(row)} In a corpus, `max_bad_rows` lets such rows be left out.")


def _array(numbers: Sequence[int]) -> np.ndarray:
    if isinstance(numbers, range):
        return np.arange(numbers.start, numbers.stop, dtype=np.uint64)
    return np.array(numbers, np.uint64)
