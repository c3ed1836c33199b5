"""The fast path of fitted vocabularies. None of their tokens spans a space, so a text's ids are those of its words."""

from collections.abc import Callable, Sequence

import numba
import numpy as np

from .word_table import WordTable, grown

MOST_WORDS, MOST_BYTES = 2**20, 2**25

Ids = tuple[np.ndarray, np.ndarray]
"""The ids of several texts, and the offsets at which each text's begin and end."""


class WordCache:
    """Remembers each word's ids. One thread may use it at a time."""

    def __init__(self, encode: Callable[[Sequence[str]], Ids]) -> None:
        self._plain = encode
        ids, offsets = encode(["a", "a "])
        self._space = ids[2 * offsets[1] :]  # the ids of an empty word, which are not those of an empty text
        self._forget()

    def _forget(self) -> None:
        self._table = WordTable()
        self._table.number([" "])
        self._ids, self._ends = self._space, np.array([0, len(self._space)])

    def encode(self, texts: Sequence[str]) -> Ids:
        if self._table.size > MOST_WORDS or self._table.bytes > MOST_BYTES:
            self._forget()
        known = self._table.size
        numbers, offsets = self._table.number(texts)
        ids, ends = self._plain(self._table.words(known).to_pylist())
        used = self._ends[known]
        self._ids, self._ends = grown(self._ids, used + len(ids)), grown(self._ends, known + len(ends))
        self._ids[used : used + len(ids)], self._ends[known : known + len(ends)] = ids, used + ends
        return _gather(numbers, offsets, self._ids, self._ends)


@numba.njit(nogil=True, cache=True)
def _gather(numbers: np.ndarray, offsets: np.ndarray, ids: np.ndarray, ends: np.ndarray) -> Ids:
    total = 0
    for word in numbers:
        total += ends[word + 1] - ends[word]
    gathered, starts, at = np.empty(total, ids.dtype), np.zeros(len(offsets), np.int64), 0
    for text in range(len(offsets) - 1):
        for word in numbers[offsets[text] : offsets[text + 1]]:
            for source in range(ends[word], ends[word + 1]):
                gathered[np.uint64(at)] = ids[np.uint64(source)]
                at += 1
        starts[text + 1] = at
    return gathered, starts
