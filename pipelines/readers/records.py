"""JSON Lines, and a JSON array of objects."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from pydantic_core import from_json

from ...errors import DataError
from . import base, text
from .base import TEXT, BadRow, CutOffError, File, Raw, too_long
from .text import UNDECODED, byte_lines, undecoded, utf8_chunks

_parse = partial(from_json, cache_strings="keys")
_BLANK = re.compile(r"[ \t\r\n]*")


class Columns(Mapping[str, list[Any]]):
    """Gathers a column only when it is asked for."""

    def __init__(self, records: Sequence[dict[str, Any]]) -> None:
        self._records, self._names = records, dict.fromkeys(chain.from_iterable(records))

    def __getitem__(self, name: str) -> list[Any]:
        return [record.get(name) for record in self._records]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def read_json_lines(file: File) -> Iterator[Raw]:
    for first, lines in byte_lines(file):
        try:
            records = list(map(_parse, lines))
        except ValueError:
            records = []
        if set(map(type, records)) == {dict}:
            yield Raw(range(first, first + len(lines)), Columns(records))
            continue
        lines = [line.removeprefix(codecs.BOM_UTF8).rstrip() for line in lines]
        filled = [(number, number, line) for number, line in enumerate(lines, first) if line]
        rule = "JSON Lines has one whole object on each line"
        array = first == 1 and lines[0].startswith(b"[")
        yield _one_by_one(file, filled, f"{rule}. For one array of objects, set `format: json`" if array else rule)


def _one_by_one(file: File, rows: Iterable[tuple[int, int, bytes]], rule: str, *, strings: bool = False) -> Raw:
    numbers, lines, records, bad = [], [], [], []
    for number, line, data in rows:
        try:
            record, problem = _parse(data), f"not a JSON object. {rule}"
        except ValueError as error:
            record, problem = None, f"not valid JSON ({str(error).replace('line 1 ', '')}). {rule}"
            if found := UNDECODED.search(data.decode(errors="surrogateescape")):
                problem, line = undecoded(file, found), line + found.string.count("\n", 0, found.start())
        record = {TEXT: record} if strings and isinstance(record, str) else record
        if isinstance(record, dict):
            numbers.append(number)
            lines.append(line)
            records.append(record)
        else:
            bad.append(BadRow(line, problem))
    return Raw(numbers, Columns(records), lines, bad)


def read_json(file: File) -> Iterator[Raw]:
    """Files of either kind are named *.json."""
    chunks = utf8_chunks(file)
    opening = [next((chunk for chunk in chunks if chunk.strip()), b"")] if file.settings.format is None else []
    if opening and not opening[0].lstrip().startswith(b"["):
        yield from read_json_lines(file)
        return
    parsed = partial(_one_by_one, file, rule="The array holds one object a row", strings=True)
    rows, size = [], 0
    try:
        for number, (line, element) in enumerate(_ArrayReader(file).elements(), 1):
            rows.append((number, line, element.encode(errors="surrogateescape")))
            if (size := size + len(element)) > text.BLOCK_BYTES:
                yield parsed(rows)
                rows, size = [], 0
    except CutOffError:
        yield parsed(rows)
        raise
    yield parsed(rows)


class _ArrayReader:
    """Finds the elements of an array in a window that slides over the file."""

    def __init__(self, file: File) -> None:
        self._file, self._chunks = file, codecs.iterdecode(utf8_chunks(file), "utf-8", "surrogateescape")
        self._window, self._at, self._line = "", 0, 1
        self._decode = json.JSONDecoder(parse_int=len).raw_decode  # only the extent matters

    def elements(self) -> Iterator[tuple[int, str]]:
        """The line on which each starts, and its text."""
        self._expect("[")
        mark = self._expect("]") if self._peek() == "]" else ","
        while mark == ",":
            self._peek()
            yield self._line, self._take(self._element_end())
            mark = self._expect(",]")
        if self._peek():
            raise self._error(self._line, "more follows the array")

    def _element_end(self) -> int:
        while True:
            try:
                end = self._decode(self._window, self._at)[1]
                if end < len(self._window) or not self._extend():  # a number may go on
                    return end
            except json.JSONDecodeError as error:
                near_end = error.pos > len(self._window) - 12 or error.msg.startswith("Unterminated")
                line = self._line + self._window.count("\n", self._at, error.pos)
                if not (near_end and self._extend()):
                    raise self._error(line, error.msg.lower().removesuffix(" at")) from None
            except RecursionError:
                raise self._error(self._line, "nested too deeply") from None

    def _extend(self) -> bool:
        if len(self._window) - self._at > base.MAX_ROW_BYTES:
            raise too_long(self._file, self._line, "the row")
        if more := next(self._chunks, ""):
            self._window, self._at = self._window[self._at :] + more, 0
        return bool(more)

    def _take(self, end: int) -> str:
        taken, self._at = self._window[self._at : end], end
        self._line += taken.count("\n")
        return taken

    def _peek(self) -> str:
        """The next character that is not blank, or nothing at the end of the file."""
        while blank := _BLANK.match(self._window, self._at):
            self._take(blank.end())
            if self._at < len(self._window) or not self._extend():
                break
        return self._window[self._at : self._at + 1]

    def _expect(self, marks: str) -> str:
        if not (mark := self._peek()) or mark not in marks:
            raise self._error(self._line, f"expected {' or '.join(marks)}")
        return self._take(self._at + 1)

    def _error(self, line: int, problem: str) -> DataError:
        return DataError(f"{self._file}:{line}: not a valid JSON array ({problem}). Correct it; it cannot be skipped.")
