"""CSV and TSV, as programs and spreadsheets save them. Every cell is text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from ...errors import DataError
from . import base
from .base import TEXT, BadRow, CutOffError, File, Raw, alike, too_long
from .text import TextLines

SEPARATORS = ",\t;|"
NO_SEPARATOR, LONE_CR = "\ud800", "\ud801"  # no decoded text holds these. The csv module would end a row at a CR
SAMPLE_LINES, MOST_TITLE_ROWS = 200, 10


class Record(NamedTuple):
    start: int
    end: int
    """Indices of its first line, and of the line after it."""
    cells: list[str]
    problem: str = ""


@dataclass
class Layout:
    separator: str
    quoting: bool | None
    """None until the file has shown a quotation mark."""
    padded: bool = False

    def records(self, lines: Sequence[str], *, more: bool) -> Iterator[Record]:
        """A broken record costs its first line alone. With `more` to come, one that is still open is left out."""
        quoting = csv.QUOTE_MINIMAL if self.quoting else csv.QUOTE_NONE
        start = 0
        while start < len(lines):
            first = start
            fed = (lines[index].replace("\r", LONE_CR) + "\n" for index in range(first, len(lines)))
            reader = csv.reader(
                fed, delimiter=self.separator, quoting=quoting, strict=True, skipinitialspace=self.padded
            )
            try:
                for cells in reader:
                    yield Record(start, start := first + reader.line_num, cells)
            except csv.Error as error:
                if more and "end of data" in str(error):
                    return
                problem = "a quotation mark is not closed, or text follows it. Double each mark inside a quoted cell"
                yield Record(start, start := start + 1, [], f"{problem}, or set `quoting: false`")


def read_csv(file: File) -> Iterator[Raw]:
    return _read(file, ",")


def read_tsv(file: File) -> Iterator[Raw]:
    return _read(file, "\t")


def _read(file: File, usual: str) -> Iterator[Raw]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * base.MAX_ROW_BYTES))
    cuts: list[CutOffError] = []
    yield from _table(file, usual, cuts)
    if cuts:
        raise cuts[0]


def _table(file: File, usual: str, cuts: list[CutOffError]) -> Iterator[Raw]:
    reader = TextLines(file, margin="")
    blocks, pending = _until_cut(reader, cuts), []
    while len(pending) < SAMPLE_LINES and sum(map(len, pending)) < base.MAX_ROW_BYTES and (more := next(blocks, [])):
        pending += more
    if not any(line.strip() for line in pending):
        return
    layout, names, done = _header(file, pending[:SAMPLE_LINES], usual)
    pending, count = pending[done:], 0
    for block in chain(blocks, [[]]):
        if layout.quoting is None:
            layout.quoting = _is_quoted(file, pending, len(names), more=bool(block or cuts))
        rows, lines, bad, used = [], [], [], 0
        for start, used, cells, problem in layout.records(pending, more=bool(block or cuts)):  # noqa: B007 (read after it)
            cells = [cell.strip(" ") for cell in cells] if layout.padded else cells
            if len(cells) != len(names) and not problem:
                if not any(map(str.strip, cells)):
                    continue
                if len(cells) < len(names) or any(cells[len(names) :]):
                    remedy = "Quote a cell that holds a separator" if len(cells) > len(names) else "Complete the row"
                    problem = f"the header has {len(names)} cells, and this row {len(cells)}. {remedy}"
            if problem:
                bad.append(BadRow(done + start + 1, problem))
            elif cells != names or len(names) == 1:  # files that were joined end to end repeat their header
                rows.append(cells)
                lines.append(done + start + 1)
        columns = {name: [row[index] for row in rows] for index, name in enumerate(names) if name.strip()}
        if any("\r" in line for line in pending):
            columns = {name: [cell.replace(LONE_CR, "\r") for cell in cells] for name, cells in columns.items()}
        yield Raw(range(count + 1, count + len(rows) + 1), columns, lines, bad, reader.damaged)
        pending, done, count = pending[used:], done + used, count + len(rows)
        if sum(map(len, pending)) > base.MAX_ROW_BYTES:
            raise too_long(file, done + 1, "the row", "Close its quotation mark, or split it")
        pending += block


def _until_cut(reader: TextLines, cuts: list[CutOffError]) -> Iterator[list[str]]:
    """The table's reader looks ahead, so an error raised here would lose the rows that it holds."""
    try:
        yield from (lines for _, lines in reader)
    except CutOffError as error:
        cuts.append(error)


def _header(file: File, sample: Sequence[str], usual: str) -> tuple[Layout, list[str], int]:
    """How the file is laid out, the names of its columns, and how many lines come before its rows."""
    settings = file.settings
    stated = re.fullmatch("sep=(.)", sample[0])  # Excel's own way to say it
    given = settings.separator or (stated and stated[1])
    candidates = [given] if given else [*dict.fromkeys(usual + SEPARATORS)]
    tables = {mark: _rows(sample, mark, settings.quoting, skip=int(bool(stated))) for mark in candidates}
    if settings.columns:
        names, before = list(settings.columns), int(bool(stated))
        fits = {mark: sum(len(row.cells) == len(names) for row in rows) for mark, rows in tables.items()}
        separator = max(fits, key=fits.__getitem__) if given or len(names) > 1 else NO_SEPARATOR
    else:
        separator, header = _find_header(file, tables) or (NO_SEPARATOR, _rows(sample, NO_SEPARATOR, True)[0])
        names, before = header.cells, header.end
    padded = any(name != name.strip(" ") for name in names)
    if padded:
        names = [name.strip(" ").strip('"') for name in names]
    for column in file.required:
        if names.count(column) > 1:
            raise DataError(f"{file}:{before}: two columns are called {column!r}. Rename one.")
    tabs = separator == "\t" or (separator == NO_SEPARATOR and usual == "\t")
    quoting = settings.quoting if tabs or settings.quoting is not None else True
    return Layout(separator, quoting, padded), names, before


def _rows(sample: Sequence[str], separator: str, quoting: bool | None, skip: int = 0) -> list[Record]:
    """The records that are not blank. A line with broken quoting is taken as it stands."""
    records = (
        record._replace(cells=sample[record.start].split(separator)) if record.problem else record
        for record in Layout(separator, quoting is not False).records(sample, more=False)
    )
    return [record for record in records if record.start >= skip and any(map(str.strip, record.cells))] or [
        Record(0, len(sample), [""])
    ]


def _find_header(file: File, tables: dict[str, list[Record]]) -> tuple[str, Record] | None:
    """Titles may stand above the header. It names the required columns, and is the first row to name every column."""
    found = []
    for order, (separator, rows) in enumerate(tables.items()):
        for index, row in enumerate(islice(rows, MOST_TITLE_ROWS + 1)):
            names = [cell.strip().strip('"') for cell in row.cells]
            known = all(any(alike(name, column) for name in names) for column in file.required or (TEXT,))
            widths = Counter(len(below.cells) for below in rows[index:])
            even = widths[len(names)] / widths.total()
            filled = {n for below in rows[index:] for n, cell in enumerate(below.cells[: len(names)]) if cell.strip()}
            complete = all(names[n] for n in filled if n)  # pandas leaves its index unnamed
            # With nothing else to go by, one column of sentences must not pass for a table that is split at commas.
            if known or (len(names) > 1 and complete and even >= 0.5 and (even > 0.9 or index == 0)):
                found.append((known, complete, len(names) > 1, even >= 0.5, -index, even, -order, separator, row))
    if not found:
        return None
    *_, separator, header = max(found)
    return separator if len(header.cells) > 1 else NO_SEPARATOR, header


_CELL = r'(?:"(?:[^"]++|"")*+"|[^"\t\n]*+)'
_QUOTED_TSV = re.compile(rf"{_CELL}(?:[\t\n]{_CELL})*+")


def _is_quoted(file: File, lines: Sequence[str], width: int, *, more: bool) -> bool | None:
    """Spreadsheets quote every TSV cell that holds a quotation mark. In most published TSV files, marks are text."""
    sample = "\n".join(lines)
    if '"' not in sample:
        return None
    if not (_QUOTED_TSV.fullmatch(sample) or (more and _QUOTED_TSV.fullmatch(sample + '"'))):
        return False
    joins_lines = any(line.count('"') % 2 for line in lines)
    if joins_lines and all(line.count("\t") == width - 1 for line in lines if line):
        raise DataError(
            f"{file}: a quotation mark opens on one line and closes on a later one, and each line could be a row of "
            "its own. Set `quoting: true` if marks enclose cells, or `quoting: false` if they are text."
        )
    return True
