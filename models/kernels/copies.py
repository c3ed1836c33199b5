"""Copies of a matrix that learn apart, on threads or on workers, and how they become one again."""

import os

import numba
import numpy as np

from .lanes import aligned_zeros

STIFF, SOFT = 0.1, float(os.environ.get("STIFF", 0.005))
"""The share of its distance from its optimum that a row covers for a unit of learning rate, by direction."""
MOST_OVERSHOOT = 1.8


def shares(exposure_V: np.ndarray, copies: int) -> np.ndarray:
    """What the sum of the copies' changes to each row is multiplied by, given the learning rates that it met in all.

    A rare word's changes are added, as they would have been in one copy. A frequent word has settled in each copy, so
    its changes are averaged. In between, a row nears its optimum exponentially: slowly in most directions, and fast in
    a few. Those may overshoot, but by less than twice the distance, or they would swing ever wider.
    """
    stiff_V, soft_V = (
        np.expm1(-x_V) / np.expm1(-x_V / copies) for x_V in np.outer([STIFF, SOFT], exposure_V).clip(min=1e-6)
    )
    return (np.maximum(stiff_V, soft_V.clip(max=MOST_OVERSHOOT)) / copies).astype(np.float32)


class ThreadCopies:
    """A matrix, followed in memory by each thread's copy of its first rows."""

    def __init__(self, matrix_VD: np.ndarray, rows: int, threads: int) -> None:
        size, width = matrix_VD.shape
        rows = min(rows, size)
        self.all_VD = aligned_zeros(size + threads * rows, width)
        self.matrix_VD, self.copies_TRD = self.all_VD[:size], self.all_VD[size:].reshape(threads, rows, width)
        self.matrix_VD[:] = matrix_VD

    def hand_out(self) -> None:
        self.copies_TRD[:] = self.matrix_VD[: self.copies_TRD.shape[1]]

    def merge(self, shares_V: np.ndarray, part: int) -> None:
        """Merge one thread's part of the rows, and hand the result out."""
        threads, rows, _ = self.copies_TRD.shape
        _merge(self.matrix_VD, self.copies_TRD, shares_V, rows * part // threads, rows * (part + 1) // threads)


@numba.njit(nogil=True, fastmath=True, cache=True)
def _merge(matrix_VD: np.ndarray, copies_TRD: np.ndarray, shares_V: np.ndarray, start: int, stop: int) -> None:
    width = matrix_VD.shape[1]
    change_D = np.empty(width, np.float32)
    for row in range(np.uint64(start), np.uint64(stop)):
        for k in range(width):
            change_D[k] = 0
        for thread in range(len(copies_TRD)):
            for k in range(width):
                change_D[k] += copies_TRD[thread, row, k] - matrix_VD[row, k]
        for k in range(width):
            matrix_VD[row, k] += shares_V[row] * change_D[k]
        for thread in range(len(copies_TRD)):
            for k in range(width):
                copies_TRD[thread, row, k] = matrix_VD[row, k]
