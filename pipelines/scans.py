"""What each file holds, as hashes. A file is read for this only if its stamp has changed since it was last read."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from xxhash import xxh3_128

from ..errors import DataError
from ..infra.places import Place
from ..infra.storage import write_text
from ..infra.threads import IO_THREADS, stop_if_abandoned, threaded_map
from ..settings import digest
from ..shards.manifest import HASHES
from .readers.base import Span
from .readers.text import check_line_length, compression, count_lines, unreadable
from .sources import Source

SPAN_BYTES = 32 * 2**20
CHUNK_BYTES = 4 * 2**20
SETTLED_SECONDS = 2
"""A second edit this soon after the first may leave the same times, on a filesystem with a coarse clock."""


class Scan(NamedTuple):
    """Of one file, or one span of it."""

    place: Place
    span: Span
    content: str
    stamp: str | None

    def verify(self, *, whole: bool) -> None:
        """Call this after reading, so that nothing is stored under the hash of what the file held before."""
        if self.stamp is not None and stamp_of(self.place) == self.stamp:
            return
        hashed = xxh3_128()  # on another machine, the same file may have another stamp
        with self.place.open() as file:
            end = file.size() if whole else min(self.span.end, file.size())
            for at in range(self.span.start, end, CHUNK_BYTES):
                hashed.update(file.read_at(min(CHUNK_BYTES, end - at), at))
        if hashed.hexdigest() != self.content:
            raise DataError(f"{self.place} changed while it was being read. Run the command again.")


class Piece(NamedTuple):
    source: Source
    scans: tuple[Scan, ...]
    number: int
    """The place of its file in the split."""

    @property
    def size(self) -> int:
        return sum(scan.span.end - scan.span.start for scan in self.scans)

    def verify(self) -> None:
        for scan in self.scans:
            scan.verify(whole=self.source.span is None)

    def describe(self) -> list[object]:
        source = self.source
        contents = sorted(zip(source.aligned or ("",), (scan.content for scan in self.scans), strict=True))
        return [source.format, contents, source.label, source.span.lines_before if source.span else 0]


def scan_sources(sources: Sequence[Source], name: object, cache: Place) -> list[Piece]:
    """The sources in order, with each large plain file cut into spans."""
    wanted = [(place, _splits(source)) for source in sources for place in source.places]
    scanned, pieces = iter(scan_files(wanted, name, cache)), []
    for number, source in enumerate(sources):
        files = [next(scanned) for _ in source.places]
        for scans in zip(*files, strict=True):
            pieces.append(Piece(replace(source, span=scans[0].span) if _splits(source) else source, scans, number))
    return pieces


def _splits(source: Source) -> bool:
    """In these, every LF byte ends a row."""
    plain = not source.aligned and not compression(source.places[0]) and source.settings.encoding == "utf-8"
    return plain and source.format in ("lines", "jsonl")


def scan_files(files: Sequence[tuple[Place, bool]], name: object, cache: Place) -> list[list[Scan]]:
    """`name` tells this list of files from the others that the cache remembers."""
    memory, known = cache / HASHES / f"{digest(name)}.json", {}
    with suppress(FileNotFoundError, ValueError):
        known = json.loads(memory.read_bytes())

    def scan(index: int) -> tuple[str | None, str | None, list[list]]:
        place, split = files[index]
        stamp = stamp_of(place)
        key = stamp and f"{place} {stamp} {SPAN_BYTES if split else 0}"
        return stamp, key, known.get(key) or _hash(place, split)

    local = all(place.is_local for place, _ in files)
    indices = range(len(files))
    results = list(map(scan, indices) if local else threaded_map(scan, indices, IO_THREADS))
    if (now := {key: spans for _, key, spans in results if key}) != known:
        write_text(memory, json.dumps(now))
    return [
        [Scan(place, Span(*span), content, stamp) for *span, content in spans]
        for (place, _), (stamp, _, spans) in zip(files, results, strict=True)
    ]


def stamp_of(place: Place) -> str | None:
    """Something that any edit changes, if there is such a thing. No program can set a file's ctime."""
    try:
        if place.is_local:
            found = os.stat(place)
            settled = time.time() - found.st_ctime > SETTLED_SECONDS
            return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns} {found.st_ino}" if settled else None
        with place.open() as file:
            tag = {key.lower(): value for key, value in file.metadata().items()}.get("etag")
            return tag and f"{file.size()} {tag.decode()}"
    except OSError as error:
        raise unreadable(place, error) from None


def _hash(place: Place, split: bool) -> list[list]:
    """A span ends with the first line that reaches SPAN_BYTES, so appending to a file changes its last span alone."""
    spans, hashed = [], xxh3_128()
    start = at = lines_before = lines = line_bytes = 0
    try:
        with place.open() as file:
            size = file.size()
            while at < size and (chunk := file.read_at(min(CHUNK_BYTES, size - at), at)):
                stop_if_abandoned()
                cut = chunk.find(b"\n", max(0, start + SPAN_BYTES - 1 - at)) + 1 if split else 0
                chunk = chunk[:cut] if cut else chunk
                hashed.update(chunk)
                at += len(chunk)
                if split and size > SPAN_BYTES:
                    check_line_length(place, lines + 1, line_bytes, chunk)
                    last = chunk.rfind(b"\n")
                    lines += count_lines(chunk)
                    line_bytes = line_bytes + len(chunk) if last < 0 else len(chunk) - last - 1
                if cut and at < size:
                    spans.append([start, at, lines_before, hashed.hexdigest()])
                    start, lines_before, hashed = at, lines, xxh3_128()
    except OSError as error:
        raise unreadable(place, error) from None
    return [*spans, [start, at, lines_before, hashed.hexdigest()]]
