"""Lines of a plain or compressed UTF-8 file, a block at a time."""

import codecs
import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from ..errors import DataError

BLOCK_BYTES = 4 * 2**20
MAX_LINE_BYTES = 64 * 2**20
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
MARGIN = "\r \t"  # dropped from the end of a line, where nobody can see it
STANDARD_INPUT = Path("-")


def content_suffix(path: Path) -> str:
    """The ending that names the format: `.jsonl` for `Train.JSONL.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def read_lines(path: Path) -> Iterator[list[str]]:
    """A line ends at LF or CRLF and nowhere else, so that no character inside a sentence shifts an aligned pair."""
    done, rest = 0, b""
    for chunk in _chunks(path):
        rest += chunk
        if len(rest) > MAX_LINE_BYTES and rest.find(b"\n", 0, MAX_LINE_BYTES + 1) < 0:
            raise DataError(f"{path}:{done + 1}: the line is longer than {MAX_LINE_BYTES >> 20} MB. Split it.")
        whole, newline, rest = rest.rpartition(b"\n")
        if newline:
            lines = [line.rstrip(MARGIN) for line in _decode(whole, path, done).split("\n")]
            done += len(lines)
            yield lines
    if last := _decode(rest, path, done):
        if done == 0 and "\r" in last.rstrip("\r"):
            raise DataError(f"{path}: its lines end in CR alone. Save it with LF or CRLF line endings.")
        yield [last.rstrip(MARGIN)]


def _chunks(path: Path) -> Iterator[bytes]:
    if path == STANDARD_INPUT:
        yield from iter(lambda: sys.stdin.buffer.read(BLOCK_BYTES), b"")
        return
    try:
        with path.open("rb") as file, pa.input_stream(file, COMPRESSIONS.get(path.suffix.lower())) as stream:
            yield from iter(lambda: stream.read(BLOCK_BYTES), b"")
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}. Check the path and the file.") from None


def _decode(data: bytes, path: Path, lines_before: int) -> str:
    if lines_before == 0:
        data = data.removeprefix(codecs.BOM_UTF8)
        if b"\0" in data[:4]:
            raise DataError(f"{path}:1: this looks like UTF-16 or a binary file. Save the file as UTF-8.")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        line = lines_before + data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}:{line}: byte 0x{data[error.start]:02x} is not UTF-8. Save the file as UTF-8."
        ) from None
