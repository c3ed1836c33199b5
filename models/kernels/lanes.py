"""Arithmetic on short float32 vectors, eight numbers an instruction.

LLVM's own vectoriser spends as long on checks and remainders as on a vector of 100. These loops have neither, so every
vector must be contiguous and a multiple of LANES long.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
f32 = np.float32

_FAST: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False}
"""Without reference counts, which threads would fight over. Such a function cannot allocate."""
inlined: Any = numba.njit(forceinline=True, **_FAST)
compiled: Any = numba.njit(nogil=True, cache=True, **_FAST)

_LLVM = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):
    pass


_TYPE = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LLVM))


def _instruction(result: types.Type, emit: Callable[..., Any]) -> Any:
    """A compiled function. `emit` gets LLVM's builder and the arguments, an array as the address of its data."""

    def build(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        arguments = zip(signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True)
        values = [
            context.make_array(k)(context, builder, v).data if isinstance(k, types.Array) else v for k, v in arguments
        ]
        return emit(builder, *values)

    return intrinsic(lambda _, *kinds: (result(types.StarArgTuple(kinds)), build))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments, fastmath=() if result == ir.VoidType() else ("fast",))


def _at(builder: Any, data: Any, index: Any, kind: Any = _LLVM) -> Any:
    return builder.bitcast(builder.gep(data, [index]), kind.as_pointer())


def _emit_splat(builder: Any, x: Any) -> Any:
    first = builder.insert_element(_LLVM(None), x, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


def _emit_prefetch(builder: Any, data: Any, index: Any) -> None:
    flags = map(cgutils.int32_t, (0, 3, 1))  # for reading, into every cache, as data
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), _at(builder, data, index, cgutils.int8_t), *flags)


load = _instruction(_TYPE, lambda b, data, index: b.load(_at(b, data, index), align=4))
store = _instruction(types.void, lambda b, data, index, x: b.store(x, _at(b, data, index), align=4) and None)
splat = _instruction(_TYPE, _emit_splat)
least = _instruction(_TYPE, lambda b, *xy: _call(b, f"llvm.minnum.v{LANES}f32", _LLVM, *xy))
most = _instruction(_TYPE, lambda b, *xy: _call(b, f"llvm.maxnum.v{LANES}f32", _LLVM, *xy))
total = _instruction(
    types.float32, lambda b, x: _call(b, f"llvm.vector.reduce.fadd.v{LANES}f32", ir.FloatType(), ir.FloatType()(0), x)
)
product = _instruction(
    types.float32, lambda b, x: _call(b, f"llvm.vector.reduce.fmul.v{LANES}f32", ir.FloatType(), ir.FloatType()(1), x)
)
_prefetch = _instruction(types.void, _emit_prefetch)
assume = _instruction(types.void, lambda b, truth: _call(b, "llvm.assume", ir.VoidType(), truth) and None)


def _operator(function: Any, name: str) -> None:
    apply = _instruction(_TYPE, lambda b, x, y: getattr(b, name)(x, y, flags=("fast",)))
    overload(function, inline="always")(lambda x, y: (lambda x, y: apply(x, y)) if x == y == _TYPE else None)


for _pair in (operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul"), (operator.truediv, "fdiv"):
    _operator(*_pair)


def padded(width: int) -> int:
    return -(-width // LANES) * LANES


def aligned_zeros(rows: int, width: int) -> np.ndarray:
    """A matrix that starts on a cache line. NumPy asks the system for huge pages, which random rows need."""
    flat = np.zeros(rows * width + 16, f32)
    start = -flat.ctypes.data % 64 // 4
    return flat[start : start + rows * width].reshape(rows, width)


@inlined
def dot(a: np.ndarray, b: np.ndarray) -> np.float32:
    sums = splat(f32(0))
    for k in range(0, len(a), LANES):
        sums = sums + load(a, k) * load(b, k)
    return total(sums)


@inlined
def add(into: np.ndarray, times: np.float32, a: np.ndarray) -> None:
    factor = splat(times)
    for k in range(0, len(into), LANES):
        store(into, k, load(into, k) + factor * load(a, k))


@inlined
def assign(into: np.ndarray, times: np.float32, a: np.ndarray) -> None:
    factor = splat(times)
    for k in range(0, len(into), LANES):
        store(into, k, factor * load(a, k))


@inlined
def prefetch(row: np.ndarray) -> None:
    for k in range(0, len(row), 2 * LANES):
        _prefetch(row, k)


@inlined
def exp(x: Any) -> Any:
    """Of lanes, cut off at -20 and 20: a Taylor polynomial of x / 32, squared five times."""
    x, one = least(most(x, splat(f32(-20))), splat(f32(20))) * splat(f32(1 / 32)), splat(f32(1))
    y = one + x * (one + x * (splat(f32(1 / 2)) + x * (splat(f32(1 / 6)) + x * splat(f32(1 / 24)))))
    for _ in range(5):
        y = y * y
    return y
