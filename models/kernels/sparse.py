"""Sparse matrices of counts on a CPU. NumPy would sort every batch to make one, and torch again for its gradient."""

import numba
import numpy as np


@numba.njit(nogil=True, cache=True, fastmath=True)
def add_rows(into: np.ndarray, into_N: np.ndarray, source: np.ndarray, from_N: np.ndarray, times_N: np.ndarray) -> None:
    for pair, times in enumerate(times_N):
        total, row = into[into_N[pair]], source[from_N[pair]]
        for column in range(len(row)):
            total[column] += times * row[column]


@numba.njit(nogil=True, cache=True)
def count_words(ids: np.ndarray, offsets: np.ndarray, size: int, unknown: int, end: int) -> tuple[np.ndarray, ...]:
    """The row, id and count of each row's distinct words; where each row's begin; and how many words it has."""
    rows_N, ids_N, counts_N = np.zeros((3, len(ids)), np.int64)
    starts_B, words_B = np.zeros((2, len(offsets) - 1), np.int64)
    place_V, pairs = np.full(size, -1), 0
    for row in range(len(starts_B)):
        starts_B[row] = pairs
        for word in ids[offsets[row] : offsets[row + 1]]:
            if word in (unknown, end):
                continue
            if place_V[word] < starts_B[row]:
                place_V[word], rows_N[pairs], ids_N[pairs] = pairs, row, word
                pairs += 1
            counts_N[place_V[word]] += 1
            words_B[row] += 1
    return rows_N[:pairs], ids_N[:pairs], counts_N[:pairs], starts_B, words_B
