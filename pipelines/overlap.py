"""How many validation and test rows have a text that some task trains on, ignoring case and spacing."""

from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from ..infra.places import Place
from ..settings import digest
from ..shards.reader import map_batches
from .selection import Selected, Unit, plain_texts
from .work import VERSION, arrow_file

NO_TEXT = np.uint64(xxh3_64_intdigest(b""))


@dataclass(frozen=True)
class TextHashWork:
    """A hash of each text of each selected row. It outlives a change of vocabulary or of another file."""

    unit: Unit
    folder: Place

    @property
    def results(self) -> list[Place]:
        return [self.folder / f"{digest(VERSION, 'texts', self.unit.describe())}.arrow"]

    def run(self) -> None:
        deque(self.passing(self.unit.select()), maxlen=0)

    def passing(self, rows: Iterable[Selected]) -> Generator[Selected]:
        """Do the work on rows that are being read anyway."""
        unit = self.unit
        schema = pa.schema([("split", pa.uint8()), *(("+".join(names), pa.uint64()) for names in unit.columns)])
        with arrow_file(self.results[0], schema) as writer:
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
            for batch in filter(len, map_batches(self.results[0])):
                if ((split := self.unit.splits[batch[0][0].as_py()]) == "train") == training:
                    for name, column in zip(batch.schema.names[1:], batch.columns[1:], strict=True):
                        yield split, name, np.array(column)


def count_overlap(works: Mapping[str, Sequence[TextHashWork]]) -> dict[tuple[str, str], dict[str, int]]:
    """By corpus and split, then by column. Only held-out hashes stay in memory."""
    held: defaultdict[tuple[str, str, str], list[np.ndarray]] = defaultdict(list)
    for corpus, found in works.items():
        for split, column, hashes in (each for work in found for each in work.hashes(training=False)):
            held[corpus, split, column].append(hashes)
    sought = np.unique(np.concatenate([[NO_TEXT], *(hashes for parts in held.values() for hashes in parts)]))
    seen = np.zeros(len(sought), bool)
    for work in (work for found in works.values() for work in found):
        for _, _, hashes in work.hashes(training=True):
            places = np.minimum(np.searchsorted(sought, hashes), len(sought) - 1)
            seen[places[sought[places] == hashes]] = True
    counts: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for (corpus, split, column), parts in held.items():
        counts[corpus, split][column] = int(seen[np.searchsorted(sought, np.concatenate(parts))].sum())
    return counts
