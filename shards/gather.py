"""Copying many short runs of ids out of many mapped shards in one compiled loop."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic


def gather(addresses: np.ndarray, lengths: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The runs that begin at those addresses in memory, which the caller keeps alive."""
    ids = np.empty(int(lengths.sum()), np.uint32)
    _gather(addresses, np.ascontiguousarray(lengths), np.empty(0, dtype), ids)
    return ids


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), build


@numba.njit(nogil=True, cache=True)
def _gather(addresses: np.ndarray, lengths: np.ndarray, like: np.ndarray, ids: np.ndarray) -> None:
    at = 0
    for row, length in enumerate(lengths):
        run = numba.carray(_pointer(addresses[row]), length, like.dtype)  # pyright: ignore[reportCallIssue]
        into = ids[at : at + length]
        for index in range(length):
            into[index] = run[index]
        at += length
