"""What kernels need from the processor that numba does not offer: prefetching and vector steps.

The intrinsics rely on numba's internals, so pyproject.toml caps its version. LLVM translates them
for any processor.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

HUGE_PAGE = 2**21
_BYTES = ir.VectorType(cgutils.int8_t, 32)


def aligned_zeros(length: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return an array of zeros for random access, which begins on a line of the processor's cache.

    A large one begins on a huge page, which numpy asks Linux for. That saves address translations.
    """
    size = length * dtype.itemsize
    unit = HUGE_PAGE if size >= HUGE_PAGE // 4 else 64
    spare = np.zeros(-(-size // unit) * unit + unit, np.uint8)
    return np.frombuffer(spare[-spare.ctypes.data % unit :], dtype, length)


def eights_of(array: NDArray[Any]) -> NDArray[np.int64]:
    """Return an overlapping view whose item i is the eight bytes that start at `array[i]`."""
    size = len(array) - 8 // array.itemsize + 1
    return np.ndarray(size, np.int64, array, strides=(array.itemsize,))


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """Return a copy of an array that is placed as `aligned_zeros` places it."""
    copy = aligned_zeros(len(array), array.dtype)
    copy[:] = array
    return copy


# Indexing with `unsigned(i)` spares numba the instructions that handle a negative index.
unsigned = cast(Callable[[Any], int], np.uint64)
signed = cast(Callable[[Any], int], np.int64)


def _prefetch(typing_context: Any, array: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        index = context.cast(builder, arguments[1], row, numba.intp)
        offset = builder.mul(index, builder.extract_value(view.strides, 0))
        address = cgutils.pointer_add(builder, view.data, offset, cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(function, [address, for_reading, keep_close, is_data])

    return numba.void(array, row), emit


# In a kernel, `prefetch(array, row)` starts loading that row into the processor's cache. Without
# it, the training benchmark takes about 10% longer.
prefetch: Callable[[Any, Any], None] = intrinsic(_prefetch)


def _leading(is_end: Callable[[Any, Any, Any], Any]) -> Any:
    """Return an intrinsic that counts how many of 32 bytes come before the first that `is_end`."""

    def count(typing_context: Any, array: Any, first: Any, operand: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            items = _load_vector(context, builder, array, arguments, _BYTES)
            ends = builder.bitcast(is_end(builder, items, arguments[2]), cgutils.int32_t)
            return builder.zext(builder.cttz(ends, cgutils.false_bit), ir.IntType(64))

        return numba.int64(array, numba.int64, numba.int64), emit

    return intrinsic(count)


def _repeated(builder: Any, number: Any) -> Any:
    """Return a vector in which every byte is the lowest byte of a number."""
    first = builder.insert_element(
        _BYTES(None), builder.trunc(number, cgutils.int8_t), cgutils.int32_t(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, 32)(None))


def _lacks(builder: Any, items: Any, flags: Any) -> Any:
    return builder.icmp_unsigned("==", builder.and_(items, _repeated(builder, flags)), _BYTES(None))


def _is_among(builder: Any, items: Any, eight: Any) -> Any:
    wanted = (_repeated(builder, builder.lshr(eight, eight.type(8 * n))) for n in range(8))
    return reduce(builder.or_, [builder.icmp_unsigned("==", items, each) for each in wanted])


def _is_at_least(builder: Any, items: Any, limit: Any) -> Any:
    return builder.icmp_unsigned(">=", items, _repeated(builder, limit))


# In a kernel, `leading_run(array, first, flags)` counts how many of the 32 bytes from `first` on
# have one of the flags, up to the first that has none. A loop's end would often be mispredicted.
# The others count the bytes that have none of the flags, that are none of the eight bytes of a
# number, and that are below a limit.
Leading = Callable[[Any, Any, Any], int]
leading_run: Leading = _leading(_lacks)
leading_gap: Leading = _leading(lambda builder, *given: builder.not_(_lacks(builder, *given)))
leading_others: Leading = _leading(_is_among)
leading_below: Leading = _leading(_is_at_least)


def _load_vector(context: Any, builder: Any, array: Any, arguments: Any, vector: Any) -> Any:
    view = context.make_array(array)(context, builder, arguments[0])
    address = builder.bitcast(builder.gep(view.data, [arguments[1]]), vector.as_pointer())
    return builder.load(address, align=1)


def _least_of_32(typing_context: Any, array: Any, first: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(cgutils.int32_t, 32)
        shape, name = ir.FunctionType(cgutils.int32_t, [vector]), "llvm.vector.reduce.smin.v32i32"
        function = cgutils.get_or_insert_function(builder.module, shape, name)
        return builder.call(function, [_load_vector(context, builder, array, arguments, vector)])

    return numba.int32(array, first), emit


# In a kernel, `least_of_32(array, first)` is `min(array[first : first + 32])` for a contiguous
# int32 array, in a few vector instructions and with no branch.
least_of_32: Callable[[Any, Any], int] = intrinsic(_least_of_32)
