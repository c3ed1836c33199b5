"""Copies of a matrix that learn apart, on threads or on workers, and how they become one again."""

from typing import Any

import numba
import numpy as np

from .lanes import aligned_zeros

MOST_OVERSHOOT = 0.8


@numba.njit(cache=True)
def share(apart: Any, together: Any, copies: int) -> Any:
    """What the sum of the copies' changes to a row is multiplied by.

    `apart` is the sum of their squared lengths, and `together` the squared length of their sum. Unrelated changes are
    added, as they would have been in one copy. Like ones repeat a single correction, so they are averaged.
    Two copies learn best with some overshoot, and many would swing ever wider.
    """
    return np.minimum(1.0, (1 + MOST_OVERSHOOT / (copies - 1)) * (apart + 1e-30) / (together + 1e-30))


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

    def merge(self, part: int) -> None:
        """Merge one thread's part of the rows, and hand the result out."""
        threads, rows, _ = self.copies_TRD.shape
        _merge(self.matrix_VD, self.copies_TRD, rows * part // threads, rows * (part + 1) // threads)


@numba.njit(nogil=True, fastmath=True, cache=True)
def _merge(matrix_VD: np.ndarray, copies_TRD: np.ndarray, start: int, stop: int) -> None:
    width = matrix_VD.shape[1]
    change_D = np.empty(width, np.float32)
    for row in range(np.uint64(start), np.uint64(stop)):
        for k in range(width):
            change_D[k] = 0
        apart = together = np.float32(0)
        for thread in range(len(copies_TRD)):
            for k in range(width):
                change = copies_TRD[thread, row, k] - matrix_VD[row, k]
                change_D[k] += change
                apart += change * change
        for k in range(width):
            together += change_D[k] * change_D[k]
        factor = np.float32(share(apart, together, len(copies_TRD)))
        for k in range(width):
            matrix_VD[row, k] += factor * change_D[k]
        for thread in range(len(copies_TRD)):
            for k in range(width):
                copies_TRD[thread, row, k] = matrix_VD[row, k]
