"""Sparse matrices of counts on a CPU. NumPy would sort every batch to make one, and torch again for its gradient."""

import numba
import numpy as np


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


@numba.njit(nogil=True, cache=True)
def transpose(rows_N: np.ndarray, ids_N: np.ndarray, counts_N: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    """Where each word's pairs begin, and their rows and counts, once they are in order of word."""
    starts_V = np.zeros(size, np.int64)
    for word in ids_N:
        starts_V[word] += 1
    starts_V, new_rows_N, new_counts_N = starts_V.cumsum(), np.empty_like(rows_N), np.empty_like(counts_N)
    for pair in range(len(ids_N) - 1, -1, -1):
        starts_V[ids_N[pair]] -= 1
        place = starts_V[ids_N[pair]]
        new_rows_N[place], new_counts_N[place] = rows_N[pair], counts_N[pair]
    return starts_V, new_rows_N, new_counts_N
