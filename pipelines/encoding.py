"""From selected rows to the record batches of a shard, through the filters that count tokens."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from ..infra.threads import stop_if_abandoned
from ..shards.schema import IMAGE, LABEL, VECTOR, encode_texts, stored_name
from ..shards.vocabulary import Vocabulary
from .images import ImageStore
from .readers.base import BadRow
from .selection import Selected, Unit
from .sources import Block

PIXEL_BYTES_AT_ONCE = 32 * 2**20


class Encoded(NamedTuple):
    split: str
    rows: pa.RecordBatch
    dropped: dict[str, int]
    bad: tuple[BadRow, ...]


@dataclass(frozen=True)
class Encoder:
    unit: Unit
    vocabs: Mapping[str, Vocabulary]
    images: Mapping[str, ImageStore] = field(default_factory=dict)

    def schema(self, split: str) -> pa.Schema:
        return self._batch(self.unit.pieces[0].source.empty(self.unit.wanted()), split)[0].schema

    def select(self) -> Iterator[Selected]:
        """The unit's rows, in runs whose pixels fit in memory."""
        step = max(1, PIXEL_BYTES_AT_ONCE // (3 * self.unit.settings.image_size**2 * max(1, len(self.images))))
        for split, block, dropped in self.unit.select():
            for start in range(0, max(1, len(block)), step) if self.images else [0]:
                stop_if_abandoned()
                part = block.slice(start, start + step) if self.images else block
                yield Selected(split, replace(part, bad=()), {}) if start else Selected(split, part, dropped)

    def encode(self, selected: Selected) -> Encoded:
        split, block, dropped = selected
        rows, problems = self._batch(block, split)
        bad = [
            BadRow(int(block.lines[row]), text, 0, int(block.sources[row])) for row, text in sorted(problems.items())
        ]
        failing = {"bad": np.isin(np.arange(len(block)), list(problems))}
        kept, dropped = np.ones(len(block), bool), dict(dropped)
        for reason, mask in (failing | (self._unfit(rows) if split == "train" else {})).items():
            dropped[reason] = dropped.get(reason, 0) + int(np.count_nonzero(kept & mask))
            kept &= ~mask
        return Encoded(split, rows if kept.all() else rows.filter(kept), dropped, (*block.bad, *bad))

    def _batch(self, block: Block, split: str) -> tuple[pa.RecordBatch, dict[int, str]]:
        unit, problems = self.unit, {}
        firsts = np.ones_like(block.rows) if unit.is_prose or unit.settings.document else block.rows
        documents = firsts | block.sources << np.uint64(40)
        if column := unit.settings.document:  # a row that names none is a document of its own
            named = zip(block.columns[column], block.rows.tolist(), strict=True)
            documents = np.array([xxh3_64_intdigest(name.encode()) if name else row for name, row in named], np.uint64)
        texts = {columns: block.texts(columns) for columns, _ in unit.fields}
        arrays = {
            "row": pa.array(block.rows),
            "document": pa.array(documents),
            "position": pa.array((block.rows - firsts).astype(np.uint32)),
            **encode_texts(texts, unit.fields, self.vocabs, keep_text=split != "train"),
            LABEL: pa.array(block.labels, pa.string()),
        }
        for name, size in sorted(unit.settings.vectors.items()):
            numbers = np.array(block.columns[name], np.float32).ravel()
            arrays[name + VECTOR] = pa.LargeListArray.from_arrays(np.arange(len(block) + 1) * size, numbers)
        for name, store in sorted(self.images.items()):
            arrays[name + IMAGE], unread = store.read(block.columns[name], unit.settings.image_size)
            problems |= unread
            if split != "train":
                arrays[stored_name([name])] = pa.array(block.columns[name], pa.large_string())
        return pa.record_batch(arrays), problems

    def _unfit(self, rows: pa.RecordBatch) -> dict[str, np.ndarray]:
        settings = self.unit.settings
        if not self.unit.fields:
            return {}
        lengths_FB = np.array([np.diff(rows[stored_name(*field)].offsets) for field in self.unit.fields])
        shortest_B, longest_B = lengths_FB.min(axis=0), lengths_FB.max(axis=0)
        return {
            "empty": shortest_B == 0,  # nothing but stop words, for one
            "too_long": longest_B > (settings.max_tokens or np.inf),
            "length_ratio": longest_B / np.maximum(shortest_B, 1) > (settings.max_length_ratio or np.inf),
        }
