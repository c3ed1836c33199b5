"""The bytes and lines of a plain or compressed text file, a block at a time.

A line ends at LF or CRLF and nowhere else, so that no character inside a sentence shifts an aligned pair.
"""

import codecs
import io
import re
import sys
from collections.abc import Iterator
from posixpath import splitext

import numpy as np
import pyarrow as pa

from ...errors import DataError
from ...infra.places import Place
from . import base
from .base import STANDARD_INPUT, BadRow, CutOffError, File, too_long

BLOCK_BYTES = 4 * 2**20
COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
UNDECODED = re.compile("[\udc00-\udcff]")
CR_ALONE = "its lines end in CR alone. Save it with LF or CRLF line endings."
_PACKED = (b"\x1f\x8b", b"BZh91AY", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"PK\x03\x04")


def _keep_bad_bytes(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return chr(0xDC00 + error.object[error.start]), error.end


codecs.register_error("seqloom.mark", _keep_bad_bytes)  # unlike surrogateescape, it takes bytes below 0x80 too


def compression(place: Place) -> str | None:
    return COMPRESSIONS.get(splitext(place.path)[1].lower())


def content_suffix(place: Place) -> str:
    """The ending that names the format: `.jsonl` for `Train.JSONL.gz`."""
    stem, ending = splitext(place.path.lower())
    return splitext(stem)[1] if ending in COMPRESSIONS else ending


def unreadable(file: object, error: Exception) -> DataError:
    return DataError(f"{file} cannot be read: {str(error).rstrip('.')}. Check the path and the file.")


def undecoded(file: File, found: re.Match[str]) -> str:
    """What to say of a match of UNDECODED."""
    byte = f"byte 0x{ord(found[0]) - 0xDC00:02x}" if file.settings.encoding == "utf-8" else "a byte"
    return f"{byte} is not {file.settings.encoding.upper()}. Save the file as UTF-8, or set its `encoding`"


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))  # unlike bytes.count, it frees the GIL


def raw_chunks(file: File) -> Iterator[bytes]:
    """Decompressed. Raises EOFError after the last byte of a file that is cut off."""
    if file.place == STANDARD_INPUT:
        yield from iter(lambda: sys.stdin.buffer.read(BLOCK_BYTES), b"")
        return
    try:
        with file.place.open() as opened:
            if codec := compression(file.place):
                yield from _decompressed(pa.CompressedInputStream(opened, codec))
            elif opened.seekable():
                start, end, _ = file.span or (0, opened.size(), 0)
                yield from (opened.read_at(min(BLOCK_BYTES, end - at), at) for at in range(start, end, BLOCK_BYTES))
            else:
                yield from iter(lambda: opened.read(BLOCK_BYTES), b"")
    except OSError as error:
        raise unreadable(file, error) from None


def _decompressed(stream: pa.NativeFile) -> Iterator[bytes]:
    while True:
        buffer = np.zeros(BLOCK_BYTES, np.uint8)  # ours, so that what was read before a cut is not lost with the error
        try:
            size = stream.readinto(buffer)
        except OSError as error:
            if "Truncated" not in str(error):
                raise
            yield buffer.tobytes().rstrip(b"\0")
            raise EOFError from None
        if not size:
            return
        yield buffer[:size].tobytes()


def utf8_chunks(file: File) -> Iterator[bytes]:
    """With no byte-order mark. What is not valid in the file's own encoding is not valid UTF-8 here."""
    chunks, encoding = raw_chunks(file), file.settings.encoding
    if encoding != "utf-8":
        chunks = (text.encode(errors="surrogatepass") for text in codecs.iterdecode(chunks, encoding, "seqloom.mark"))
    lines, compressed = file.span.lines_before if file.span else 0, compression(file.place)
    try:
        for index, chunk in enumerate(chunks):
            yield _opening(file, chunk) if index == 0 and not lines else chunk
            lines += count_lines(chunk) if compressed else 0
    except UnicodeError as error:
        raise DataError(f"{file}:1: {error}. Check its `encoding`.") from None
    except EOFError:
        row = BadRow(lines + 1, "the compressed file is cut off here, and the rest is lost. Copy it again")
        raise CutOffError(f"{file}:{row.line}: {row.problem}.", row) from None


def _opening(file: File, chunk: bytes) -> bytes:
    if chunk.startswith(_PACKED):
        raise DataError(f"{file}:1: this is an archive or a spreadsheet. Unpack it, save it as CSV, or name it *.gz.")
    if b"\0" in chunk[:4] or chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DataError(f"{file}:1: this looks like UTF-16 or a binary file. Save it as UTF-8, or set its `encoding`.")
    return chunk.removeprefix(codecs.BOM_UTF8)


def check_line_length(file: object, line: int, so_far: int, chunk: bytes) -> None:
    """Refuse a line that has `so_far` bytes before this chunk, if it passes the limit within it."""
    room = base.MAX_ROW_BYTES - so_far
    if len(chunk) > room and chunk.find(b"\n", 0, room + 1) < 0:
        old_mac = b"\r" in chunk and b"\n" not in chunk
        raise DataError(f"{file}: {CR_ALONE}") if old_mac else too_long(file, line, "the line")


def byte_lines(file: File) -> Iterator[tuple[int, list[bytes]]]:
    """The number of each block's first line, and its lines, with their endings."""
    first, pending, size = (file.span.lines_before if file.span else 0) + 1, [], 0
    for chunk in utf8_chunks(file):
        check_line_length(file, first, size, chunk)
        lines = io.BytesIO(chunk).readlines()  # several times as fast as split
        rest = lines.pop() if lines and not chunk.endswith(b"\n") else b""
        if lines:
            lines[0] = b"".join([*pending, lines[0]])
            yield first, lines
            first, pending, size = first + len(lines), [], 0
        pending.append(rest)
        size += len(rest)
    if last := b"".join(pending):
        if first == 1 and b"\r" in last.rstrip(b"\r"):
            raise DataError(f"{file}: {CR_ALONE}")
        yield first, [last]


class TextLines:
    """Yields what `byte_lines` does, decoded, and without line endings or the margin before them."""

    def __init__(self, file: File, margin: str = " \t") -> None:
        self.file, self.margin = file, f"{margin}\r\n"
        self.damaged = False

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        for first, lines in byte_lines(self.file):
            try:
                texts = list(map(bytes.decode, lines))
            except UnicodeDecodeError:
                texts, self.damaged = [line.decode(errors="surrogateescape") for line in lines], True
            # Files that were joined end to end have a byte-order mark at each seam.
            yield first, [text.rstrip(self.margin).removeprefix("\ufeff") for text in texts]
