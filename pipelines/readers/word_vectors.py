"""Word vectors as word2vec saves them, in text or binary, and as GloVe and fastText do."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from ...errors import DataError
from ...infra.places import Place
from .base import File, ReadSettings
from .text import TextLines, content_suffix, raw_chunks

MOST_WIDTH, MOST_WORD_BYTES = 20_000, 10_000


def read_word_vectors(place: Place) -> Iterator[tuple[str, np.ndarray]]:
    """Each word and its vector. A file is binary if its name ends in .bin, which a compression's ending may follow."""
    file, count = File(place, ReadSettings()), 0
    entries = _binary(file) if content_suffix(place) == ".bin" else _text(file)
    for count, (word, vector) in enumerate(entries, 1):
        if not np.isfinite(vector).all():
            raise DataError(f"{file}: vector {count:,}, of {word!r}, holds a number that is not finite. Correct it.")
        yield word, vector
    if not count:
        raise DataError(f"{file} has no word vectors. Each line is a word and then its numbers.")


def _header(line: str) -> tuple[int, int] | None:
    """The number of words, and of numbers in a vector."""
    cells = line.split()
    return (int(cells[0]), int(cells[1])) if len(cells) == 2 and all(map(str.isdecimal, cells)) else None


def _text(file: File) -> Iterator[tuple[str, np.ndarray]]:
    reader, promised, width, count = TextLines(file), None, 0, 0
    for first, lines in reader:
        for number, line in enumerate(lines, first):
            if not (line := line.replace("\t", " ").strip(" ")):
                continue
            if not width and (header := _header(line)):
                promised, width = header
                continue
            cells = list(filter(None, line.split(" ")))  # other white space may be part of a word
            width = width or len(cells) - 1
            words, numbers = cells[:-width], cells[-width:]
            try:
                if not (width and words) or (len(words) > 1 and _is_number(words[-1])):
                    raise ValueError
                vector = np.array(numbers, np.float64).astype(np.float32)
            except ValueError:
                raise DataError(
                    f"{file}:{number}: expected a word and then {width or 'its'} numbers, with spaces between. Correct "
                    "the line; or, if the file is binary, end its name in .bin."
                ) from None
            count += 1
            yield " ".join(words), vector
    _check_count(file, promised, count)


def _binary(file: File) -> Iterator[tuple[str, np.ndarray]]:
    chunks = raw_chunks(file)
    line, _, data = next(chunks, b"").partition(b"\n")
    header, count, rest = _header(line[:100].decode("latin-1")), 0, b""
    if header is None or not 0 < header[1] <= MOST_WIDTH:
        raise DataError(f"{file} is not in word2vec's binary format. Of fastText's files, give the one ending in .vec.")
    promised, width = header
    try:
        for chunk in chain([data], chunks):
            data, at = rest + chunk, 0
            while 0 <= (space := data.find(b" ", at, at + MOST_WORD_BYTES)) < len(data) - 4 * width:
                word = data[at:space].lstrip(b"\n").decode(errors="replace")  # word2vec cuts long words at any byte
                at, count = space + 1 + 4 * width, count + 1
                yield word, np.frombuffer(data[space + 1 : at], "<f4")
            if len(rest := data[at:]) > MOST_WORD_BYTES + 4 * width:
                break
    except EOFError:
        pass
    _check_count(file, promised, count + bool(rest.strip() and count == promised))


def _is_number(text: str) -> bool:
    return text.lstrip("-").replace(".", "", 1).isdecimal()


def _check_count(file: File, promised: int | None, count: int) -> None:
    if promised not in (None, count):
        raise DataError(
            f"{file} promises {promised:,} vectors in its first line, and has {count:,}. If it was shortened on "
            "purpose, correct that line; otherwise fetch it again."
        )
