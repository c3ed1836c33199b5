"""Which split each row goes to, and which rows are dropped. Every decision depends on the row alone."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..settings import derive_seed
from ..shards.schema import Field, encode_rows
from ..shards.vocabulary import Vocabulary
from .sources import Block, Source


class Selected(NamedTuple):
    split: str
    kept: Block
    dropped: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Unit:
    """One source, with all that decides what becomes of its rows. It is what Beam hands to a worker."""

    source: Source
    content: tuple[str, ...]
    """A hash of each file."""
    index: int
    split: str
    fields: tuple[Field, ...]
    seed: int = 0
    held_out: dict[str, float] = field(default_factory=dict)
    group: tuple[str, ...] = ()
    last_priority: int | None = None
    """Set by `limit`: training rows with a higher priority are dropped."""

    @property
    def splits(self) -> list[str]:
        return [self.split, *self.held_out]

    @property
    def columns(self) -> list[tuple[str, ...]]:
        return sorted({columns for columns, _ in self.fields})

    def describe(self) -> list[Any]:
        """Everything that decides which rows are selected, and no file location."""
        holding = [self.seed, self.held_out, self.group] if self.held_out else None
        limiting = None if self.last_priority is None else [self.seed, self.index, self.last_priority]
        files = sorted(zip(self.source.columns or ("",), self.content, strict=True))
        return [self.source.format, files, self.split, self.columns, holding, limiting]

    def priorities(self, block: Block) -> np.ndarray:
        """A seeded number for each row, distinct from every other row's in the corpus (SplitMix64's finaliser)."""
        x = (block.lines.astype(np.uint64) | np.uint64(self.index << 40)) + np.uint64(derive_seed(self.seed, "limit"))
        x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return x ^ (x >> np.uint64(31))

    def blocks(self) -> Iterator[Block]:
        required = [column for columns in self.columns for column in columns]
        return self.source.blocks([*required, *(self.group if self.held_out else ())])

    def select(self) -> Iterator[Selected]:
        for block in self.blocks():
            filled = np.array([list(map(bool, block.texts(c))) for c in self.columns or [list(block.columns)]])
            # A training row needs all of its texts. Any other row is scored unless it has none at all.
            usable = filled.sum(axis=0) >= (len(filled) if self.split == "train" else 1)
            dropped = {"empty": int((~usable).sum())}
            block = block.select(usable)
            if self.held_out:
                place = self._places(block)
                low = 0.0
                for split, fraction in self.held_out.items():
                    yield Selected(split, block.select((low <= place) & (place < low + fraction)), {})
                    low += fraction
                block = block.select(place >= low)
            if self.last_priority is not None:
                within = self.priorities(block) <= self.last_priority
                dropped["limit"] = int((~within).sum())
                block = block.select(within)
            yield Selected(self.split, block, dropped)

    def training_blocks(self) -> Iterator[Block]:
        return (selected.kept for selected in self.select() if selected.split == "train")

    def encode(self, block: Block, split: str, vocabs: Mapping[str, Vocabulary]) -> pa.RecordBatch:
        """The block as a shard of that split holds it."""
        texts = {columns: block.texts(columns) for columns in self.columns}
        return encode_rows(block.lines, texts, self.fields, vocabs, keep_text=split != "train")

    def _places(self, block: Block) -> np.ndarray:
        """A place in [0, 1) for each row's group. Texts that differ only in case or spacing are one group."""
        groups = (" ".join(text.casefold().split()) for text in block.texts(self.group or list(block.columns)))
        return (text_hashes(groups, f"split {self.seed}") >> np.uint64(11)) / 2**53


def text_hashes(texts: Iterable[str], purpose: str) -> np.ndarray:
    key = hashlib.blake2b(purpose.encode(), digest_size=16).digest()
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=8, salt=key).digest() for text in texts)
    return np.frombuffer(digests, "<u8")
