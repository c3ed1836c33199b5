"""How many validation and test rows have a text that some task trains on, ignoring case and spacing."""

from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from ..shards.reader import map_batches
from .selection import Selected, plain_texts
from .work import IndexWork, arrow_file


class TextHashWork(IndexWork):
    """A hash of each text of each selected row. It outlives a change of vocabulary or of another file."""

    kind = "texts"

    def run(self) -> None:
        deque(self.passing(self.unit.select()), maxlen=0)

    def passing(self, rows: Iterable[Selected]) -> Generator[Selected]:
        """Do the work on rows that are being read anyway."""
        unit = self.unit
        schema = pa.schema([("split", pa.uint8()), *(("+".join(names), pa.uint64()) for names in unit.columns)])
        with arrow_file(self.index, schema) as writer:
            for selected in rows:
                split, block, _ = selected
                texts = (plain_texts(block, names) for names in unit.columns)
                hashes = [np.fromiter(map(xxh3_64_intdigest, each), np.uint64, len(block)) for each in texts]
                splits = np.full(len(block), unit.splits.index(split), np.uint8)
                writer.write_batch(pa.record_batch([splits, *hashes], schema))
                yield selected

    def hashes(self, *, training: bool) -> Iterator[tuple[str, str, np.ndarray]]:
        """A split, a column and some of its hashes."""
        if any((split == "train") == training for split in self.unit.splits):
            for batch in filter(len, map_batches(self.index)):
                if ((split := self.unit.splits[batch[0][0].as_py()]) == "train") == training:
                    for name, column in zip(batch.schema.names[1:], batch.columns[1:], strict=True):
                        yield split, name, np.array(column)


def count_overlap(works: Mapping[str, Sequence[TextHashWork]]) -> dict[tuple[str, str], dict[str, int]]:
    """By corpus and split, then by column. Only held-out hashes stay in memory."""
    held: defaultdict[tuple[str, str, str], list[np.ndarray]] = defaultdict(list)
    for corpus, found in works.items():
        for split, column, hashes in (each for work in found for each in work.hashes(training=False)):
            held[corpus, split, column].append(hashes)
    if not held:
        return {}
    sought = np.unique(np.concatenate([hashes for parts in held.values() for hashes in parts]))
    seen = np.zeros(len(sought), bool)
    for work in (work for found in works.values() for work in found):
        for _, _, hashes in work.hashes(training=True):
            places = np.minimum(np.searchsorted(sought, hashes), len(sought) - 1)
            seen[places[sought[places] == hashes]] = True
    counts: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for (corpus, split, column), parts in held.items():
        counts[corpus, split][column] = int(seen[np.searchsorted(sought, np.concatenate(parts))].sum())
    return counts
