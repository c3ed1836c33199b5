"""Random access to the rows of a split, straight from memory-mapped shards."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import cache, cached_property

import numpy as np
import pyarrow as pa

from ..errors import ConfigError, DamagedError
from ..infra import copies
from ..infra.places import Place
from ..infra.threads import IO_THREADS, threaded_map
from .paging import Pager, Shard, Thin, batches_in
from .schema import LABEL, Field, encode_texts, stored_name
from .vocabulary import Vocabulary

THINNING_THREADS = 3  # each has a whole shard in the temporary folder


class Rows:
    """Rows numbered from 0 across a series of record batches. Lookups cost array operations, once a batch touched."""

    def __init__(self, segments: Iterable[pa.RecordBatch], thin: Sequence[Thin] = ()) -> None:
        """`thin` are the copies that all the segments lie in, if they have holes."""
        self._thin, self._pager = thin, Pager(thin) if thin else None
        self._segments = [segment for segment in segments if segment.num_rows]
        self._starts = np.cumsum([0, *(segment.num_rows for segment in self._segments)])
        self._arrays = cache(self._view)
        self._addresses = cache(self._find_addresses)
        self._moved: dict[str, np.ndarray] = {}

    @classmethod
    def open(cls, shards: Iterable[tuple[Place, str | None]]) -> "Rows":
        """Each with its checksum. A remote shard is first copied to this machine, once."""
        mapped = threaded_map(lambda shard: map_batches(*shard), shards, IO_THREADS)
        return cls(segment for segments in mapped for segment in segments)

    @classmethod
    def paged(cls, shards: Iterable[Shard]) -> "Rows":
        thin, room = [], copies.limit()
        for copy in threaded_map(Thin, shards, THINNING_THREADS):
            thin.append(copy)
            if (room := room - copy.bytes_on_disk) < 0:
                raise ConfigError(
                    f"Even without their tokens, the shards need more than the {copies.limit() / 1e9:.3g} GB that this "
                    f"machine may keep. Raise {copies.LIMIT_VARIABLE}."
                )
        return cls((segment for copy in thin for segment in copy.batches), thin)

    @property
    def is_paged(self) -> bool:
        return self._pager is not None

    def request(self, column: str, rows: np.ndarray) -> list[Future[None]]:
        """Begin to fetch what paged rows hold in the column."""
        if self._pager is None or not len(rows):
            return []
        spans = []
        for segment, _, local in self._locate(column, rows):
            (offsets, values), lists = self._arrays(segment, column), self._segments[segment][column]
            stops = offsets[local + 1] if len(offsets) > len(lists) else offsets[local] + len(lists[0])
            spans.append(values.ctypes.data + np.stack([offsets[local], stops]).astype(np.int64) * values.itemsize)
        return self._pager.request(*np.concatenate(spans, axis=1))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __add__(self, other: "Rows") -> "Rows":
        return Rows([*self._segments, *other._segments], [*self._thin, *other._thin])

    def redealt(self, column: str, givers: np.ndarray) -> "Rows":
        """These rows, each with its giver's ids or numbers in one column."""
        rows = Rows(self._segments, self._thin)
        rows._moved[column] = givers
        return rows

    def recoded(self, fields: Sequence[Field], vocabs: Mapping[str, Vocabulary]) -> "Rows":
        """Held-out rows, which keep their text, with these fields tokenised anew."""
        segments = []
        for segment in self._segments:
            texts = {columns: segment[stored_name(columns)].to_pylist() for columns, _ in fields}
            stored = dict(zip(segment.schema.names, segment.columns, strict=True))
            segments.append(pa.record_batch(stored | encode_texts(texts, fields, vocabs, keep_text=False)))
        return Rows(segments)

    def occurrences(self, column: str, token: int) -> int:
        return sum(int(np.count_nonzero(s[column].flatten().to_numpy() == token)) for s in self._segments)

    def lengths(self, column: str, rows: np.ndarray) -> np.ndarray:
        lengths = np.empty(len(rows), np.int64)
        for segment, where, local in self._locate(column, rows):
            offsets, _ = self._arrays(segment, column)
            lengths[where] = offsets[local + 1] - offsets[local]
        return lengths

    def ids(self, column: str, rows: np.ndarray, positions_BT: np.ndarray) -> np.ndarray:
        """Each row's ids at the given positions. A position outside its row gives an arbitrary id."""
        self._await(column, rows)
        ids_BT = np.zeros(positions_BT.shape, np.int64)
        for segment, where, local in self._locate(column, rows):
            offsets, values = self._arrays(segment, column)
            if len(values):
                ids_BT[where] = values.take(offsets[local, None] + positions_BT[where], mode="clip")
        return ids_BT

    def joined(self, column: str, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The rows' ids end to end, at a cost that does not depend on the number of shards."""
        from .gather import gather

        self._await(column, rows)
        return gather(self._addresses(column)[rows], lengths, self._arrays(0, column)[1].dtype)

    @cached_property
    def labels(self) -> tuple[list[str], np.ndarray]:
        """The distinct labels, and each row's place among them: -1 if it has none."""
        coded = pa.chunked_array([s[LABEL] for s in self._segments], pa.string()).dictionary_encode().combine_chunks()
        return coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy()

    def follows(self, rows: np.ndarray) -> np.ndarray:
        """Whether each row comes right after the one before it, in one document. A row that is not there does not."""
        inside = (rows > 0) & (rows < len(self))
        pairs = np.stack([rows - 1, rows]).clip(0, len(self) - 1)
        documents, positions = (self.scalars(name, pairs.ravel()).reshape(2, -1) for name in ("document", "position"))
        return inside & (documents[0] == documents[1]) & (positions[0] + 1 == positions[1])

    def scalars(self, column: str, rows: np.ndarray) -> np.ndarray:
        found = np.empty(len(rows), np.uint64)
        for segment, where, local in self._locate(column, rows):
            found[where] = self._segments[segment][column].to_numpy()[local]
        return found

    def texts(self, column: str) -> list[str]:
        return [text for segment in self._segments for text in segment[column].to_pylist()]

    def numbers(self, column: str, rows: np.ndarray) -> np.ndarray:
        """A vector or image column as a matrix, with one line a row. There must be at least one row."""
        self._await(column, rows)
        first = self._segments[0][column][0].values.to_numpy()
        numbers_BN = np.empty((len(rows), len(first)), first.dtype)
        for segment, where, local in self._locate(column, rows):
            offsets, values = self._arrays(segment, column)
            numbers_BN[where] = values.reshape(-1, len(first))[offsets[local] // len(first)]
        return numbers_BN

    def longest(self, column: str) -> int:
        return max((int(np.diff(self._arrays(i, column)[0]).max()) for i in range(len(self._segments))), default=0)

    def _await(self, column: str, rows: np.ndarray) -> None:
        for page in self.request(column, rows):
            page.result()

    def _view(self, segment: int, column: str) -> tuple[np.ndarray, np.ndarray]:
        lists = self._segments[segment][column]
        return lists.offsets.to_numpy(), lists.values.to_numpy()

    def _find_addresses(self, column: str) -> np.ndarray:
        views = (self._arrays(segment, column) for segment in range(len(self._segments)))
        return np.concatenate([values.ctypes.data + offsets[:-1] * values.itemsize for offsets, values in views])

    def _locate(self, column: str, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each segment touched: its index, the places in `rows` that fall in it, and their rows within it."""
        rows = self._moved[column][rows] if column in self._moved else rows
        segments = np.searchsorted(self._starts, rows, side="right") - 1
        order = np.argsort(segments, kind="stable")
        touched, firsts = np.unique(segments[order], return_index=True)
        for segment, where in zip(touched.tolist(), np.split(order, firsts[1:]), strict=False):
            yield segment, where, rows[where] - self._starts[segment]


def map_batches(path: Place, checksum: str | None = None) -> list[pa.RecordBatch]:
    try:
        # The batches keep the mapping, but not the file descriptor.
        with pa.memory_map(str(copies.fetched(path, checksum))) as file:
            return batches_in(file)
    except (FileNotFoundError, pa.ArrowInvalid) as error:
        message = f"The shard {path} cannot be read ({error}). Delete its folder and prepare again."
        raise DamagedError(message, path) from None
