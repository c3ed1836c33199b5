"""The order of a task's examples, as a function of the seed and a small cursor.

A split is dealt once into windows, each a random set of short blocks from all over it, so that a file sorted by
label gives mixed batches. Every epoch takes the windows in a new order; within a window it shuffles the examples,
groups them by length and shuffles the batches. Only stored lengths are read here, and memory is that of one window.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..models.settings.streams import OUTPUT_SLACK_TOKENS, AnyField, BatchSettings, Census, NumberField, StreamSpec
from ..settings import derive_seed
from ..shards.manifest import Prepared
from ..shards.reader import Rows
from ..shards.schema import IMAGE, VECTOR, stored_name
from .labels import Labels

WINDOW_ROWS = 2**16
MOST_BLOCK_ROWS = 32
BATCHES_AHEAD = 64


class Cursor(NamedTuple):
    epoch: int = 0
    window: int = 0
    batch: int = 0


@dataclass(frozen=True)
class Examples:
    """Where examples lie in their rows. F: fields."""

    rows_B: np.ndarray
    words_BF: np.ndarray
    """The tokens of the row that are used: all, unless it was cut."""
    starts_B: np.ndarray
    """How many of the row's predictions earlier pieces make."""
    lengths_BF: np.ndarray
    """The predictions in the example, counting the end token."""
    targets: int = 1
    """How many of the last fields are predicted."""

    def __len__(self) -> int:
        return len(self.rows_B)

    def __getitem__(self, index: slice | np.ndarray) -> "Examples":
        arrays = self.rows_B[index], self.words_BF[index], self.starts_B[index], self.lengths_BF[index]
        return Examples(*arrays, self.targets)

    @property
    def tokens_B(self) -> np.ndarray:
        return self.lengths_BF[:, -self.targets :].sum(axis=1)

    @property
    def tokens(self) -> int:
        return int(self.tokens_B.sum())

    def batches(self, size: BatchSettings, *, packed: bool = False) -> list["Examples"]:
        """Cut into consecutive runs of that size. Packed, a row belongs to the run of tokens in which it ends."""
        if packed and size.tokens:
            _, starts = np.unique((self.lengths_BF[:, -1].cumsum() - 1) // size.tokens, return_index=True)
            return [self[start:stop] for start, stop in pairwise([*starts.tolist(), len(self)])]
        widths, found, start = self.lengths_BF.max(axis=1), [], 0
        while start < len(self):
            count = size.examples or 1
            if size.tokens:
                widest = np.maximum.accumulate(widths[start : start + size.tokens // widths[start]])
                count = max(size.min_examples, np.count_nonzero(widest * np.arange(1, len(widest) + 1) <= size.tokens))
            found.append(self[start : start + count])
            start += count
        return found


class Stream:
    def __init__(self, spec: StreamSpec, rows: Rows, seed: int, labels: Labels | None = None) -> None:
        self.spec, self.rows, self.seed, self.labels = spec, rows, seed, labels
        self.columns = list(map(stored_column, spec.fields.values()))
        self.shifts = (0, -1, 1) if spec.neighbours else (0,) * len(self.columns)
        """From an example's row to the row of each field."""
        self.size = len(labels.rows_N if labels else rows)
        # Windows are of equal size, and hold whole batches.
        multiple = spec.batch.examples or 1
        windows = max(1, _ceil_div(self.size, WINDOW_ROWS))
        self._window_rows = max(1, _ceil_div(self.size, windows * multiple)) * multiple
        self.windows = _ceil_div(self.size, self._window_rows)
        self._block_rows = min(max(1, self.windows), MOST_BLOCK_ROWS)

    def follow(self, cursor: Cursor) -> Iterator[tuple[Examples, Cursor]]:
        """Every batch from the cursor on, for ever, each with the cursor after it. The stream must not be empty."""
        epoch, window, batch = cursor
        while True:
            batches = self._batches(epoch, window)
            for index in range(batch, len(batches)):
                yield batches[index], Cursor(epoch, window, index + 1)
            epoch, window, batch = epoch + (window + 1) // self.windows, (window + 1) % self.windows, 0

    def fetching_ahead(self, cursor: Cursor, rank: int, ranks: int) -> Iterator[tuple[Examples, Cursor]]:
        """As `follow`, while the rank's part of the next batches comes from the store, if the rows are paged."""
        coming: deque[tuple[Examples, Cursor]] = deque()
        for batch in self.follow(cursor):
            coming.append(batch)
            if self.rows.is_paged:
                for column, shift in zip(self.columns, self.shifts, strict=True):
                    self.rows.request(column, self.share(batch[0], rank, ranks).rows_B + shift)
            if len(coming) > BATCHES_AHEAD * self.rows.is_paged:
                yield coming.popleft()

    def share(self, examples: Examples, rank: int, ranks: int) -> Examples:
        """A rank's slice of a batch, which may be empty."""
        return examples[examples.rows_B % ranks == rank] if self.spec.ragged else examples[rank::ranks]

    def epoch(self, epoch: int = 0) -> Iterator[Examples]:
        for window in range(self.windows):
            yield from self._batches(epoch, window)

    def in_order(self) -> Iterator[Examples]:
        """Every example once, grouped by length. Rows of one length come in their own order."""
        for start in range(0, self.size, WINDOW_ROWS):
            yield from self._cut(self.examples(np.arange(start, min(start + WINDOW_ROWS, self.size))))

    def examples(self, places: np.ndarray) -> Examples:
        return self._examples(*self._stored(places))

    def census(self) -> Census:
        """The same in every epoch, since a window always holds the same lengths."""
        kept = cut = tokens_cut = examples = tokens = batches = 0
        stretch = 0.0
        for window in range(self.windows):
            rows_B, stored_BF = self._window(window)
            found = self._examples(rows_B, stored_BF)
            if self.spec.long_rows == "cut":
                lost_BF = stored_BF - found.words_BF
                cut, tokens_cut = cut + int(lost_BF.any(axis=1).sum()), tokens_cut + int(lost_BF[:, -1].sum())
            kept += int(np.count_nonzero(found.starts_B == 0))
            examples, tokens = examples + len(found), tokens + found.tokens
            batches += len(self._cut(found))
            stretches_B = (found.lengths_BF[:, -1] - OUTPUT_SLACK_TOKENS) / found.lengths_BF[:, 0]
            stretch = max(stretch, float(stretches_B.max(initial=0)))
        others = self.labels.dropped if self.labels else {}
        dropped = others | {"no_neighbour" if self.spec.neighbours else "too_long": self.size - kept}
        return Census(
            read=len(self.rows),
            kept=kept,
            dropped={reason: count for reason, count in dropped.items() if count},
            cut=cut,
            tokens_cut=tokens_cut,
            examples=examples,
            tokens=tokens,
            batches=batches,
            stretch=stretch,
            classes=self.labels.classes if self.labels else (),
        )

    def _batches(self, epoch: int, place: int) -> list[Examples]:
        window = int(permute(np.array([place]), self.windows, derive_seed(self.seed, "windows", epoch))[0])
        random = np.random.default_rng(derive_seed(self.seed, "batches", epoch, window))
        examples = self._examples(*self._window(window))
        batches = self._cut(examples[random.permutation(len(examples))])
        return [batches[index] for index in random.permutation(len(batches))]

    def _cut(self, examples: Examples) -> list[Examples]:
        packed = self.spec.packed
        return (examples if packed else by_length(examples)).batches(self.spec.batch, packed=packed)

    def _window(self, window: int) -> tuple[np.ndarray, np.ndarray]:
        """A window's rows and their stored lengths."""
        places = np.arange(window * self._window_rows, min((window + 1) * self._window_rows, self.size))
        blocks, within = np.divmod(places, self._block_rows)
        whole_blocks = self.size // self._block_rows  # a short last block stays last
        moved = blocks < whole_blocks
        blocks[moved] = permute(blocks[moved], whole_blocks, derive_seed(self.seed, "blocks"))
        return self._stored(blocks * self._block_rows + within)

    def _stored(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows_B = self.labels.rows_N[places] if self.labels else places
        if self.spec.neighbours:
            rows_B = rows_B[self.rows.follows(rows_B) & self.rows.follows(rows_B + 1)]
        words_FB = [
            np.full(len(rows_B), field.tokens - 1)
            if isinstance(field, NumberField)
            else self.rows.lengths(name, rows_B + shift)
            for name, field, shift in zip(self.columns, self.spec.fields.values(), self.shifts, strict=True)
        ]
        if self.spec.halves:
            words_FB = [(words_FB[0] + 1) // 2, words_FB[0] // 2]
        return rows_B, np.stack(words_FB, axis=1)

    def _examples(self, rows_B: np.ndarray, words_BF: np.ndarray) -> Examples:
        most = self.spec.max_tokens
        if self.spec.long_rows == "split":
            pieces_B = words_BF[:, -1] // (most + 1) + 1
            source_B = np.repeat(np.arange(len(rows_B)), pieces_B)
            starts_B = (np.arange(len(source_B)) - (np.cumsum(pieces_B) - pieces_B)[source_B]) * (most + 1)
            lengths_BF = np.minimum(words_BF[source_B] - starts_B[:, None], most) + 1
            return Examples(rows_B[source_B], words_BF[source_B], starts_B, lengths_BF)
        if self.spec.long_rows == "cut":
            words_BF = np.minimum(words_BF, most)
        examples = Examples(rows_B, words_BF, np.zeros_like(rows_B), words_BF + 1, 2 if self.spec.neighbours else 1)
        is_text_F = [not isinstance(field, NumberField) for field in self.spec.fields.values()]
        return examples[words_BF[:, is_text_F].max(axis=1) <= most] if self.spec.long_rows == "drop" else examples


def stored_column(field: AnyField) -> str:
    if isinstance(field, NumberField):
        return field.column + (IMAGE if field.medium == "image" else VECTOR)
    return stored_name(*field)


def training_streams(task: str, specs: Mapping[str, StreamSpec], prepared: Prepared, seed: int) -> dict[str, Stream]:
    streams = {}
    for key, spec in specs.items():
        rows, labels = prepared.rows(corpus := spec.unlabelled_of or spec.corpus, "train"), None
        if spec.labelled or spec.unlabelled_of:
            # The choice of labels does not depend on the task, so that models which are compared get the same ones.
            labels = Labels.for_training(rows, corpus, spec.most_labels, derive_seed(seed, "labels"))
            rows = rows if corpus == spec.corpus else rows + prepared.rows(spec.corpus, "train")
            labels = labels if spec.labelled else labels.others(len(rows))
        streams[key] = Stream(spec, rows, derive_seed(seed, "stream", task, key), labels)
    return streams


def scoring_stream(spec: StreamSpec, rows: Rows, classes: Sequence[str]) -> Stream:
    return Stream(spec.for_scoring(), rows, 0, Labels.for_scoring(rows, classes) if spec.labelled else None)


def by_length(examples: Examples) -> Examples:
    """Sorted by target length. Other lengths rise and fall in turn, so a batch that spans a step pads little."""
    *others, target = examples.lengths_BF.T
    return examples[np.lexsort([*(np.where(target % 2, -other, other) for other in others), target])]


def permute(places: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Look up places in a seeded permutation of range(size) that is never stored: a Feistel network, cycle-walked."""
    half = np.uint64(max(1, _ceil_div((size - 1).bit_length(), 2)))
    mask = (np.uint64(1) << half) - np.uint64(1)
    keys = np.random.default_rng(seed).integers(2**63, size=6, dtype=np.uint64)
    result, outside = places.astype(np.uint64), np.ones(len(places), bool)
    while outside.any():
        left, right = result[outside] >> half, result[outside] & mask
        for key in keys:
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
            left, right = right, left ^ (mixed >> (np.uint64(64) - half))
        result[outside] = (left << half) | right
        outside = result >= size
    return result.astype(np.int64)


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)
