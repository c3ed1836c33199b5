"""Remote shards that are too large for this machine's disk: their tokens stay in the store, and are read by range.

A thin copy is the shard with holes where its ids, vectors and pixels were, then a hash of every page, then a flag for
every page that is a hole. A process maps it privately, so the pages that it fills in are its own memory.
"""

import mmap
import os
import resource
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from ..errors import DamagedError
from ..infra import copies
from ..infra.places import Place
from ..infra.storage import local_file
from ..infra.threads import IO_THREADS

PAGE_BYTES = max(2**14, mmap.PAGESIZE)
MOST_HELD_BYTES = 2**29


class Shard(NamedTuple):
    place: Place
    size: int
    checksum: str | None
    """None for a shard that was written without one."""


def batches_in(file: pa.NativeFile | pa.Buffer) -> list[pa.RecordBatch]:
    reader = pa.ipc.open_file(file)
    return [reader.get_batch(index) for index in range(reader.num_record_batches)]


class Thin:
    def __init__(self, shard: Shard) -> None:
        self.shard, self.pages = shard, -(-shard.size // PAGE_BYTES)
        with copies.entry(shard.place, [shard.checksum, PAGE_BYTES], self._map) as (file, missing):
            if missing:
                self._write(file)
                self._map(file)
            self.bytes_on_disk = copies.bytes_used(file.stat())
        buffer = pa.py_buffer(self.memory)
        self.address, self.batches = buffer.address, batches_in(buffer.slice(0, shard.size))

    def load(self, page: int) -> None:
        span = self._span(page)
        content = self._remote.read_at(span.stop - span.start, span.start)
        if xxh3_64_intdigest(content) != self.hashes_P[page]:
            raise DamagedError(f"{self.shard.place} has changed or is damaged. Prepare it again.", self.shard.place)
        self.memory[span] = content

    def drop(self, page: int) -> None:
        self.memory.madvise(mmap.MADV_DONTNEED, page * PAGE_BYTES, PAGE_BYTES)

    @cached_property
    def _remote(self) -> pa.NativeFile:
        return self.shard.place.open()

    def _span(self, page: int) -> slice:
        return slice(page * PAGE_BYTES, min((page + 1) * PAGE_BYTES, self.shard.size))

    def _map(self, file: Path) -> bool:
        """Whether the copy is intact."""
        size = self.shard.size
        if file.stat().st_size != size + 9 * self.pages:
            return False
        with suppress(ValueError, OSError):  # Python keeps a file open for each mapping
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        with file.open("rb") as opened:
            self.memory = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_COPY)
        self.hashes_P = np.frombuffer(self.memory, "<u8", self.pages, size)
        self.holes_P = np.frombuffer(self.memory, np.uint8, self.pages, size + 8 * self.pages) > 0
        kept = np.flatnonzero(~self.holes_P).tolist()
        return all(xxh3_64_intdigest(self.memory[self._span(page)]) == self.hashes_P[page] for page in kept)

    def _write(self, file: Path) -> None:
        with local_file(self.shard.place) as whole:
            copies.verify(whole, self.shard.checksum, self.shard.place)
            content, holes_P = pa.memory_map(str(whole)).read_buffer(), np.zeros(self.pages, bool)
            for column in (column for batch in batches_in(content) for column in batch.columns):
                if pa.types.is_nested(column.type) and (values := column.values.buffers()[1]) and values.size:
                    start = values.address - content.address
                    holes_P[-(-start // PAGE_BYTES) : (start + values.size) // PAGE_BYTES] = True
            hashes_P = np.array([xxh3_64_intdigest(content[self._span(page)]) for page in range(self.pages)], "<u8")
            kept = np.flatnonzero(~holes_P).tolist()
            with copies.adding(file, len(kept) * PAGE_BYTES + 9 * self.pages) as partial, partial.open("r+b") as thin:
                for page in kept:
                    os.pwrite(thin.fileno(), content[self._span(page)], page * PAGE_BYTES)
                thin.seek(self.shard.size)
                thin.write(hashes_P.tobytes() + holes_P.tobytes())
                thin.truncate()


class Pager:
    """Fills the holes of some thin copies, and empties those that were asked for longest ago. For one thread."""

    def __init__(self, shards: Sequence[Thin]) -> None:
        self.shards = sorted(shards, key=lambda shard: shard.address)
        self._addresses = np.array([shard.address for shard in self.shards])
        self._held: OrderedDict[tuple[Thin, int], Future[None]] = OrderedDict()
        self._pool = ThreadPoolExecutor(IO_THREADS)

    def request(self, starts: np.ndarray, stops: np.ndarray) -> list[Future[None]]:
        """Begin to read those ranges of memory. Once they have come, they stay until the next request at least."""
        wanted: dict[tuple[Thin, int], None] = {}
        owners = np.searchsorted(self._addresses, starts, side="right") - 1
        for owner, start, stop in zip(owners.tolist(), starts.tolist(), stops.tolist(), strict=True):
            shard = self.shards[owner]
            first, last = ((address - shard.address) // PAGE_BYTES for address in (start, stop - 1))
            if start < stop:
                wanted.update({(shard, page): None for page in range(first, last + 1) if shard.holes_P[page]})
        for shard, page in wanted:
            self._held[shard, page] = self._held.pop((shard, page), None) or self._pool.submit(shard.load, page)
        while len(self._held) > max(MOST_HELD_BYTES // PAGE_BYTES, len(wanted)):
            (shard, page), loading = self._held.popitem(last=False)
            if not loading.cancel():
                wait([loading])
                shard.drop(page)
        return [self._held[key] for key in wanted]
