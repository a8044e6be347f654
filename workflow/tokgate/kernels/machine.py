"""What kernels need from the processor that numba does not offer: prefetching and vector steps.

The intrinsics rely on numba's internals, so pyproject.toml caps its version. LLVM translates them
for any processor.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray


def aligned_zeros(length: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return an array of zeros that begins on a line of the processor's cache."""
    spare = np.zeros(length * dtype.itemsize + 64, np.uint8)
    return np.frombuffer(spare[-spare.ctypes.data % 64 :], dtype, length)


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


def _leading(comparison: str) -> Any:
    """Return an intrinsic that counts bytes up to the first whose flags compare so with zero."""

    def count(typing_context: Any, array: Any, first: Any, flags: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = ir.VectorType(cgutils.int8_t, 32)
            items = _load_vector(context, builder, array, arguments, vector)
            byte = builder.trunc(arguments[2], cgutils.int8_t)
            wanted = builder.insert_element(vector(None), byte, cgutils.int32_t(0))
            wanted = builder.shuffle_vector(
                wanted, wanted, ir.VectorType(cgutils.int32_t, 32)(None)
            )
            ending = builder.icmp_unsigned(comparison, builder.and_(items, wanted), vector(None))
            leading = builder.cttz(builder.bitcast(ending, cgutils.int32_t), cgutils.false_bit)
            return builder.zext(leading, ir.IntType(64))

        return numba.int64(array, numba.int64, numba.int64), emit

    return intrinsic(count)


# In a kernel, `leading_run(array, first, flags)` counts how many of the 32 bytes from `first` on
# have one of the flags, up to the first that has none. A loop's end would often be mispredicted.
leading_run: Callable[[Any, Any, Any], int] = _leading("==")
leading_gap: Callable[[Any, Any, Any], int] = _leading("!=")  # counts those that have none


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
