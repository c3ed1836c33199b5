"""Exact duplicates among a corpus's training rows. The first of each stays."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from ..infra.places import Place
from ..infra.storage import atomic, write_text
from ..settings import digest
from ..shards.reader import map_batches
from .runner import Runner
from .selection import Unit
from .work import IndexWork, arrow_file

ROWS_AT_ONCE = 2**22
SCHEMA = pa.schema({"high": pa.uint64(), "low": pa.uint64(), "row": pa.int64()})


class DigestWork(IndexWork):
    """A 128-bit hash of each training row's texts, label and vectors. Each record batch is sorted by it."""

    kind = "digests"

    def run(self) -> None:
        done = 0
        with arrow_file(self.index, SCHEMA) as writer:
            for block in self.unit.training_blocks():
                vectors = [[v.tobytes() for v in block.columns[name]] for name in sorted(self.unit.settings.vectors)]
                rows = zip(*map(block.texts, self.unit.columns), block.labels, *vectors, strict=True)
                digests = b"".join([xxh3_128_digest(ascii(row).encode()) for row in rows])
                high, low = np.frombuffer(digests, "<u8").reshape(-1, 2).T
                order = np.argsort(high)
                writer.write_batch(pa.record_batch([high[order], low[order], order + done], SCHEMA))
                done += len(block)


def without_duplicates(units: Sequence[Unit], folder: Place, runner: Runner) -> list[Unit]:
    """A unit's shard then depends on other files only through the rows that they make it drop."""
    works = [DigestWork(unit, folder) for unit in units]
    outcome = folder / f"{digest([work.index.name for work in works])}.json"
    if not outcome.exists():
        runner.run("Looking for duplicates in", runner.unfinished(works, folder))
        names = [_store(mask, folder) if mask.any() else None for mask in _repeats([w.index for w in works])]
        write_text(outcome, json.dumps(names))
    names = json.loads(outcome.read_bytes())
    return [replace(unit, duplicates=name and folder / name) for unit, name in zip(units, names, strict=True)]


def _repeats(files: Sequence[Place]) -> list[np.ndarray]:
    """For each file, which rows repeat an earlier one. Hashes are compared a range at a time, to bound memory."""
    starts = np.cumsum([0, *(sum(map(len, map_batches(file))) for file in files)])
    repeated = np.zeros(starts[-1], bool)
    ranges = int(starts[-1]) // ROWS_AT_ONCE + 1
    for number in range(ranges):
        least, most = np.uint64(number * 2**64 // ranges), np.uint64((number + 1) * 2**64 // ranges - 1)
        parts = [np.zeros((3, 0), np.uint64)]
        for file, start in zip(files, starts, strict=False):
            for batch in map_batches(file):
                high, low, row = (column.to_numpy() for column in batch.columns)
                within = slice(np.searchsorted(high, least), np.searchsorted(high, most, side="right"))
                parts.append(np.stack([high[within], low[within], (row[within] + start).astype(np.uint64)]))
        high, low, row = np.concatenate(parts, axis=1)
        order = np.lexsort([row, low, high])
        high, low, row = high[order], low[order], row[order]
        repeated[row[1:][(high[1:] == high[:-1]) & (low[1:] == low[:-1])]] = True
    return np.split(repeated, starts[1:-1])


def _store(mask: np.ndarray, folder: Place) -> str:
    bits = np.packbits(mask).tobytes()
    name = f"{xxh3_128_hexdigest(bits)}.bits"
    with atomic(folder / name) as temporary:
        temporary.write_bytes(bits)
    return name
