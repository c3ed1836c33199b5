"""Line files, alone or aligned; and files that are one row each."""

from collections.abc import Iterator, Mapping
from itertools import chain

from ...errors import DataError
from . import base
from .base import TEXT, CutOffError, File, Raw, too_long
from .text import TextLines, byte_lines


def read_lines(file: File) -> Iterator[Raw]:
    reader = TextLines(file)
    for first, lines in reader:
        yield Raw(range(first, first + len(lines)), {TEXT: lines}, damaged=reader.damaged)


def read_aligned(files: Mapping[str, File]) -> Iterator[Raw]:
    try:
        yield from _aligned(files)
    except CutOffError as error:  # the other files go on, so this is more than one bad row
        raise DataError(str(error)) from None


def _aligned(files: Mapping[str, File]) -> Iterator[Raw]:
    readers = {name: TextLines(file) for name, file in files.items()}
    blocks = {name: (lines for _, lines in reader) for name, reader in readers.items()}
    pending: dict[str, list[str]] = {name: [] for name in files}
    done = 0
    while True:
        pending = {name: lines or next(blocks[name], []) for name, lines in pending.items()}
        if not (count := min(map(len, pending.values()))):
            break
        columns = {name: lines[:count] for name, lines in pending.items()}
        yield Raw(range(done + 1, done + count + 1), columns, damaged=any(r.damaged for r in readers.values()))
        pending, done = {name: lines[count:] for name, lines in pending.items()}, done + count
    # Blank lines at the end of one file and not of another shift nothing.
    if any(line.strip() for name in files for line in chain(pending[name], chain.from_iterable(blocks[name]))):
        sizes = [f"{file} has {sum(len(lines) for _, lines in byte_lines(file))} lines" for file in files.values()]
        raise DataError(
            f"Aligned files differ in length: {', '.join(sizes)}. Give them one line for each row, in one order."
        )


def read_document(file: File) -> Iterator[Raw]:
    """The whole file is one row."""
    reader, lines, size = TextLines(file, margin=""), [], 0
    for _, block in reader:
        lines += block
        if (size := size + sum(map(len, block)) + len(block)) > base.MAX_ROW_BYTES:
            raise too_long(file, 1, "the document", "Split it, or set `format: lines`")
    yield Raw([1], {TEXT: ["\n".join(lines).rstrip()]}, damaged=reader.damaged)
