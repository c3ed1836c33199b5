"""Numbers the distinct words of texts, so that each is counted or tokenised once, however often it occurs.

A word here is whatever stands between two spaces, even nothing. An empty text has no words.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute

pc: Any = pyarrow.compute  # its functions are generated at import, out of a type checker's sight

U = np.uint64
ONES, LOW_BITS, SPACES = U(0x0101010101010101), U(0x7F7F7F7F7F7F7F7F), U(0x2020202020202020)
GOLDEN, LONG = U(0x9E3779B97F4A7C15), U(1 << 63)
SPACE, RUN = ord(" "), 256


class WordTable:
    """An open-addressing hash table over UTF-8 bytes. One thread may use it at a time."""

    def __init__(self) -> None:
        self.size = 0
        self._slots = np.zeros((0, 2), np.uint64)
        self._ends = np.zeros(1, np.int64)
        self._letters = np.zeros(0, np.uint8)

    @property
    def bytes(self) -> int:
        return int(self._ends[self.size])

    def words(self, start: int = 0) -> pa.Array:
        """From that number on, in order."""
        buffers = [None, pa.py_buffer(self._ends), pa.py_buffer(self._letters)]
        return pc.ascii_rtrim(pa.Array.from_buffers(pa.large_string(), self.size, buffers)[start:], " ")

    def number(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of all the texts' words, and the offsets at which each text's begin and end."""
        encoded = list(map(str.encode, texts))
        bounds = np.append(0, np.cumsum(np.fromiter(map(len, encoded), np.int64, len(texts)) + 1))
        data = np.frombuffer(b" ".join([*encoded, b" " * 8]), np.uint8)
        eights = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))  # the eight bytes from each byte on
        keys, starts, offsets = _split(eights, bounds, int(np.count_nonzero(data == SPACE)))
        numbers, done = np.empty(len(keys), np.int32), 0
        self._letters = grown(self._letters, self.bytes + len(data))
        while done < len(keys):
            if self.size == len(self._ends) - 1:
                self._ends = grown(self._ends, max(self.size + 2, 2**14))
                self._slots = _rehashed(self._slots, np.zeros((2 * len(self._ends), 2), np.uint64))
            table = self._slots, self._ends, self._letters
            self.size, done = _look_up(table, self.size, data, keys, starts, numbers, done)
        return numbers, offsets


def grown(array: np.ndarray, size: int) -> np.ndarray:
    """The array, or if it is shorter than `size`, a copy with at least twice the room."""
    if len(array) >= size:
        return array
    larger = np.zeros(max(size, 2 * len(array)), array.dtype)
    larger[: len(array)] = array
    return larger


@numba.njit(nogil=True, cache=True)
def _split(eights: np.ndarray, bounds: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each word's key and first byte, and the texts' offsets among the words. A space follows every text.

    A word of up to seven bytes is its own key, with its length on top. A longer one has a hash, marked LONG.
    """
    keys, starts, offsets = np.empty(most, np.uint64), np.empty(most, np.uint32), np.zeros(len(bounds), np.int64)
    count = U(0)
    for text in range(len(bounds) - 1):
        start, end = U(bounds[text]), U(bounds[text + 1])
        while start < end and bounds[text] + 1 < bounds[text + 1]:
            key, length = _before_space(eights[start])
            key, more = key | length << U(56), length
            while more == 8:
                part, more = _before_space(eights[start + length])
                key, length = (_mixed(key) ^ part) | LONG, length + more
            keys[count], starts[count] = key, start
            count, start = count + U(1), start + length + U(1)
        offsets[text + 1] = count
    return keys[: offsets[-1]], starts, offsets


@numba.njit(nogil=True, cache=True)
def _look_up(
    table: tuple[np.ndarray, np.ndarray, np.ndarray],
    size: int,
    data: np.ndarray,
    keys: np.ndarray,
    starts: np.ndarray,
    numbers: np.ndarray,
    done: int,
) -> tuple[int, int]:
    """Number words until all are done or the table is full. Returns the table's size, and how many are done.

    A slot holds a key, and its word's number plus one; 0 is free. Letters keep the space after each word.
    """
    slots, ends, letters = table
    mask = U(len(slots) - 1)
    for first in range(done, len(keys), RUN):
        last = min(first + RUN, len(keys))
        for word in range(first, last):  # no branch here, so the cache misses of a whole run overlap
            numbers[U(word)] = slots[_mixed(keys[U(word)]) & mask, 1]
        for word in range(first, last):
            key, start = keys[U(word)], U(starts[U(word)])
            slot = _mixed(key) & mask
            while slots[slot, 1]:
                if slots[slot, 0] == key:
                    if key < LONG:
                        break
                    at, i = U(ends[slots[slot, 1] - U(1)]), U(0)
                    while letters[at + i] == data[start + i] != SPACE:
                        i += U(1)
                    if letters[at + i] == data[start + i]:
                        break
                slot = (slot + U(1)) & mask
            if not slots[slot, 1]:
                if size == len(ends) - 1:
                    return size, word
                at, i = U(ends[size]), U(0)
                while data[start + i] != SPACE:
                    letters[at + i] = data[start + i]
                    i += U(1)
                letters[at + i] = SPACE
                size += 1
                ends[size], slots[slot, 0], slots[slot, 1] = at + i + U(1), key, size
            numbers[U(word)] = slots[slot, 1] - U(1)
    return size, len(keys)


@numba.njit(inline="always")
def _before_space(eight: Any) -> tuple[Any, Any]:
    """Those of eight bytes that come before the first space, and how many they are."""
    others = eight ^ SPACES
    spaces = ~(((others & LOW_BITS) + LOW_BITS) | others | LOW_BITS) >> U(7)  # the low bit of each byte that is one
    before = (spaces - U(1)) & ~spaces
    return eight & before, ((before & ONES) * ONES) >> U(56)


@numba.njit(inline="always")
def _mixed(key: Any) -> Any:
    product = (key ^ (key >> U(32))) * GOLDEN
    return product ^ (product >> U(32))


@numba.njit(nogil=True, cache=True)
def _rehashed(old: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """The new slots are a power of two. They come from NumPy, which asks for huge pages."""
    mask = U(len(slots) - 1)
    for index in range(len(old)):
        if old[index, 1]:
            slot = _mixed(old[index, 0]) & mask
            while slots[slot, 1]:
                slot = (slot + U(1)) & mask
            slots[slot, 0], slots[slot, 1] = old[index, 0], old[index, 1]
    return slots
