"""Which split each row goes to, and which rows are dropped before they are tokenised."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..infra.places import Place
from ..infra.threads import stop_if_abandoned
from ..settings import derive_seed
from ..shards.schema import Field
from .exclusion import Exclusion
from .readers import text as reading
from .readers.base import LABEL, BadRow, ReadSettings
from .recipe import RowSettings
from .scans import Piece
from .sources import WHOLE_ROW, Block, Source, Wanted, allowing

DOCUMENT = "\0document"
OPENING_SENTENCES = 200
"""A document is known by this much of its text, so that it keeps its split when it is renamed or saved another way."""


class Selected(NamedTuple):
    split: str
    kept: Block
    dropped: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Unit:
    """The source of one shard, with all that decides what becomes of its rows. It is what Beam hands to a worker."""

    pieces: tuple[Piece, ...]
    """One, unless its split has very many small files."""
    split: str
    settings: RowSettings
    fields: tuple[Field, ...]
    image_columns: tuple[str, ...] = ()
    held_out: dict[str, float] = field(default_factory=dict)
    group: tuple[str, ...] = ()
    exclusion: Exclusion | None = None
    duplicates: Place | None = None
    """A bit for each training row, set if the row repeats an earlier one. The file is named by its content."""
    last_priority: int | None = None
    """Set by `limit`: training rows with a higher priority are dropped."""

    @property
    def splits(self) -> list[str]:
        return [self.split, *self.held_out]

    @property
    def columns(self) -> list[tuple[str, ...]]:
        """The texts that make up a row. An image is known by its name."""
        used = {columns for columns, _ in self.fields} | {(name,) for name in self.image_columns}
        return sorted(used) or [(WHOLE_ROW,)]

    @property
    def is_prose(self) -> bool:
        return self.settings.format == "prose"

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)

    def describe(self) -> list[Any]:
        """Everything that decides which rows are selected, and no file location."""
        seed, numbers = self.settings.seed, [piece.number for piece in self.pieces]
        how = self.settings.only(ReadSettings).model_dump(exclude_defaults=True, exclude={"max_bad_rows"})
        return [
            [piece.describe() for piece in self.pieces],
            [how, self.split, self.columns, self.image_columns, self.settings.vectors, self.settings.label],
            [seed, self.held_out, self.group] if self.held_out else None,
            self.duplicates and self.duplicates.name,
            None if self.last_priority is None else [seed, numbers, self.last_priority],
            *([self.exclusion.content] if self.exclusion else []),
            *([{"document": self.settings.document}] if self.settings.document else []),
        ]

    def priorities(self, block: Block) -> np.ndarray:
        """A seeded number for each row, distinct from every other row's in the corpus (SplitMix64's finaliser)."""
        files = np.array([piece.number for piece in self.pieces], np.uint64)[block.sources]
        x = (block.rows | files << np.uint64(40)) + np.uint64(derive_seed(self.settings.seed, "limit"))
        x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return x ^ (x >> np.uint64(31))

    def locate(self, bad: BadRow) -> tuple[Source, BadRow]:
        return self.pieces[bad.source].source, bad

    def wanted(self, *, others: bool = False) -> Wanted:
        names = [name for columns in [*self.columns, self.group if self.held_out else ()] for name in columns]
        names += filter(None, [self.exclusion and self.exclusion.column, self.settings.document])
        return Wanted(
            texts=tuple(dict.fromkeys(names)),
            vectors=self.settings.vectors,
            label=self.settings.label or LABEL,
            others=others,
        )

    def blocks(self, *, others: bool = False) -> Iterator[Block]:
        blocks = self._read(self.wanted(others=others))
        sources = [piece.source for piece in self.pieces]
        return allowing(self.settings.max_bad_rows, sources, blocks if others or len(sources) == 1 else _joined(blocks))

    def _read(self, wanted: Wanted) -> Iterator[Block]:
        for number, piece in enumerate(self.pieces):
            opening = b""
            for block in piece.source.blocks(wanted, number):
                stop_if_abandoned()
                if self.is_prose and self.held_out:
                    opening = opening or b" ".join(plain_texts(block.slice(0, OPENING_SENTENCES), self.columns[0]))
                    name = hashlib.blake2b(opening).hexdigest()
                    block = replace(block, columns=block.columns | {DOCUMENT: [name] * len(block)})
                yield block
            piece.verify()

    def select(self, *, others: bool = False) -> Iterator[Selected]:
        repeats = self.duplicates and np.unpackbits(np.frombuffer(self.duplicates.read_bytes(), np.uint8))
        for block in self.blocks(others=others):
            dropped = {"bad": len(block.bad)}
            block = _keep(block, self._filled(block), "empty", dropped)
            if self.held_out:
                group = self.group or (DOCUMENT if self.is_prose else WHOLE_ROW,)
                groups = plain_texts(block, group)
                block = replace(block, columns=block.columns | {_plain_name(group): groups})  # for the overlap count
                place = self._places(groups)
                low = 0.0
                for split, fraction in self.held_out.items():
                    yield Selected(split, replace(block.select((low <= place) & (place < low + fraction)), bad=()), {})
                    low += fraction
                block = block.select(place >= low)
            if self.exclusion:
                block = _keep(block, self.exclusion.allows(block), "excluded", dropped)
            if repeats is not None:
                first, repeats = repeats[: len(block)] == 0, repeats[len(block) :]
                block = _keep(block, first, "duplicate", dropped)
            if self.last_priority is not None:
                block = _keep(block, self.priorities(block) <= self.last_priority, "limit", dropped)
            yield Selected(self.split, block, dropped)

    def training_blocks(self, *, others: bool = False) -> Iterator[Block]:
        return (selected.kept for selected in self.select(others=others) if selected.split == "train")

    def _filled(self, block: Block) -> np.ndarray:
        """A training row needs all of its texts. Any other row is scored if it has one, and its images and vectors."""
        filled = {names: np.fromiter(map(bool, block.texts(names)), bool, len(block)) for names in self.columns}
        needed = list(filled.values()) if self.split == "train" else [np.any(list(filled.values()), axis=0)]
        needed += [filled[name,] for name in self.image_columns]
        needed += [np.array([v is not None for v in block.columns[name]], bool) for name in self.settings.vectors]
        return np.all(needed, axis=0)

    def _places(self, groups: Sequence[bytes]) -> np.ndarray:
        """A place in [0, 1) for each row's group."""
        salt = hashlib.blake2b(f"split {self.settings.seed}".encode(), digest_size=16).digest()
        fresh, digests = hashlib.blake2b(digest_size=8, salt=salt).copy, []
        for group in groups:
            (hashed := fresh()).update(group)
            digests.append(hashed.digest())
        return (np.frombuffer(b"".join(digests), "<u8") >> np.uint64(11)) / 2**53


def _keep(block: Block, mask: np.ndarray, reason: str, dropped: dict[str, int]) -> Block:
    dropped[reason] = int(np.count_nonzero(~mask))
    return block.select(mask)


def _joined(blocks: Iterable[Block]) -> Iterator[Block]:
    """Small files would each pay the fixed costs of tokenising and of a record batch."""
    pending, size = [], 0
    for block in blocks:
        pending.append(block)
        size += sum(len(value) for values in block.columns.values() for value in values if value is not None)
        if size >= reading.BLOCK_BYTES // 2:
            yield Block.joined(pending)
            pending, size = [], 0
    if pending:
        yield Block.joined(pending)


def plain_texts(block: Block, columns: Sequence[str]) -> list[bytes]:
    """The columns' text without differences of case and spacing."""
    if (known := block.columns.get(_plain_name(columns))) is not None:
        return known
    texts = block.texts(columns)
    encoded = list(map(str.encode, texts))
    # Printable ASCII with single spaces needs only lower-casing, and array operations can tell which rows are so.
    data = np.frombuffer(b" ".join([b"", *encoded, b""]), np.uint8)
    odd = (data[1:] - np.uint8(ord(" ")) >= 95) | ((data[1:] == ord(" ")) & (data[:-1] == ord(" ")))
    sizes = np.fromiter(map(len, encoded), np.int64, len(encoded)) + 1
    plain = list(map(bytes.lower, encoded))
    for row in np.flatnonzero(np.logical_or.reduceat(odd, np.cumsum(sizes) - sizes)).tolist():
        plain[row] = " ".join(texts[row].casefold().split()).encode()
    return plain


def _plain_name(columns: Sequence[str]) -> str:
    return "\0".join(["\0plain", *columns])
