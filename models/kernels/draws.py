"""Random numbers for kernels: a counter and a hash, so that a document's draws depend on its seed alone."""

import numba
import numpy as np

from .lanes import inlined

u64 = np.uint64
GOLDEN = u64(0x9E3779B97F4A7C15)
"""What the state grows by for each number."""


@inlined
def mix(x: np.uint64) -> np.uint64:
    """SplitMix64's number for a state."""
    x = (x ^ (x >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> u64(27))) * u64(0x94D049BB133111EB)
    return x ^ (x >> u64(31))


@numba.njit(cache=True)
def alias_table(weights_V: np.ndarray) -> np.ndarray:
    """For `draw` (Walker 1977). Each entry is a 32-bit threshold, above the index to take if a draw reaches it."""
    left_V = weights_V * (len(weights_V) / weights_V.sum())
    table_V = np.arange(len(left_V)).astype(u64)
    small, large = list(np.flatnonzero(left_V < 1)), list(np.flatnonzero(left_V >= 1))
    while small and large:
        poor, rich = small.pop(), large[-1]
        table_V[poor] = u64(left_V[poor] * 2.0**32) << u64(32) | u64(rich)
        left_V[rich] -= 1 - left_V[poor]
        if left_V[rich] < 1:
            small.append(large.pop())
    return table_V


@inlined
def draw(aliases_V: np.ndarray, bits: np.uint64) -> np.uint64:
    """An index, in proportion to the table's weights."""
    low = u64(2**32 - 1)
    index = (bits >> u64(32)) * u64(len(aliases_V)) >> u64(32)
    entry = aliases_V[index]
    return index ^ (index ^ entry & low) * u64(bits & low >= entry >> u64(32))  # a branch would be a coin toss
