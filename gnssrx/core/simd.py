"""SIMD vectors of 16 or 8 float32 lanes for kernels. LLVM maps them to AVX-512, AVX, NEON or scalar code.

Vectors support `+`, `-`, `*` and `/`. Loads and stores index any contiguous array in units of float32, without checks.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

LANES, HALF_LANES = 16, 8
VECTOR_BYTES = 4 * LANES
I32, I64, F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
FLOATS, INTEGERS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)

Vector = Any
"""The annotation of a vector inside a kernel."""


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, lane_count: int) -> None:
        super().__init__(f"float32x{lane_count}")
        self.lane_count = lane_count


_VECTOR, _HALF_VECTOR = _VectorType(LANES), _VectorType(HALF_LANES)
register_model(_VectorType)(
    lambda manager, vector: models.PrimitiveModel(manager, vector, ir.VectorType(F32, vector.lane_count))
)


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    type_callable(function)(
        lambda _context: lambda first, second: first if isinstance(first, _VectorType) and first == second else None
    )
    lower_builtin(function, _VectorType, _VectorType)(
        lambda _context, builder, _signature, operands: getattr(builder, instruction)(*operands, flags=["contract"])
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return zeros whose first element is aligned to a vector."""
    size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size_bytes + VECTOR_BYTES, np.uint8)
    offset_bytes = -memory.ctypes.data % VECTOR_BYTES
    return memory[offset_bytes : offset_bytes + size_bytes].view(dtype).reshape(shape)


def emit_splat(builder: Any, scalar: Any, lane_count: int = LANES) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, lane_count)(ir.Undefined), scalar, I32(0))
    return emit_shuffle(builder, vector, vector, [0] * lane_count)


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """Select `lanes` from the concatenation of two vectors."""
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))


def emit_swap_pairs(builder: Any, vector: Any) -> Any:
    return emit_shuffle(builder, vector, vector, [lane ^ 1 for lane in range(LANES)])


def emit_transpose(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose eight vectors of eight lanes."""
    for size in (1, 2, 4):
        lower = [lane + (8 - size if lane & size else 0) for lane in range(8)]
        upper = [lane + size for lane in lower]
        rows = [
            emit_shuffle(builder, rows[row & ~size], rows[row | size], upper if row & size else lower)
            for row in range(8)
        ]
    return rows


def emit_address(builder: Any, pointer: Any, index: Any, target_type: Any = FLOATS) -> Any:
    """Return a pointer to `target_type` at `index` float32 values after `pointer`."""
    return builder.bitcast(builder.gep(builder.bitcast(pointer, F32.as_pointer()), [index]), target_type.as_pointer())


def get_data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def _define_load(vector: _VectorType, array: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointer = get_data_pointer(context, builder, array, arguments[0])
        return builder.load(emit_address(builder, pointer, arguments[1], context.get_value_type(vector)), align=4)

    return vector(array, types.int64), generate


def _define_broadcast(vector: _VectorType) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit_splat(builder, arguments[0], vector.lane_count)

    return vector(types.float32), generate


@intrinsic  # type: ignore[untyped-decorator]
def load_vector(_typing: Any, array: Any, index: Any) -> Any:
    return _define_load(_VECTOR, array)


@intrinsic  # type: ignore[untyped-decorator]
def load_half_vector(_typing: Any, array: Any, index: Any) -> Any:
    return _define_load(_HALF_VECTOR, array)


@intrinsic  # type: ignore[untyped-decorator]
def broadcast(_typing: Any, value: Any) -> Any:
    return _define_broadcast(_VECTOR)


@intrinsic  # type: ignore[untyped-decorator]
def broadcast_half(_typing: Any, value: Any) -> Any:
    return _define_broadcast(_HALF_VECTOR)


@intrinsic  # type: ignore[untyped-decorator]
def store_vector(_typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer = get_data_pointer(context, builder, array, arguments[0])
        builder.store(arguments[2], emit_address(builder, pointer, arguments[1], arguments[2].type), align=4)

    return types.void(array, types.int64, vector), generate


@intrinsic  # type: ignore[untyped-decorator]
def multiply_by_j(_typing: Any, vector: Any) -> Any:
    """Multiply eight interleaved complex values by the imaginary unit."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        signs = FLOATS([-1.0, 1.0] * (LANES // 2))
        return builder.fmul(emit_swap_pairs(builder, arguments[0]), signs, flags=["contract"])

    return _VECTOR(_VECTOR), generate


@intrinsic  # type: ignore[untyped-decorator]
def compute_maximum(_typing: Any, first: Any, second: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *operands), *operands)

    return first(first, first), generate


@intrinsic  # type: ignore[untyped-decorator]
def compare_greater(_typing: Any, first: Any, second: Any) -> Any:
    """Return 1 in each lane in which `first` exceeds `second`, and 0 in the others."""

    def generate(_context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        return builder.uitofp(builder.fcmp_ordered(">", *operands), operands[0].type)

    return first(first, first), generate


@intrinsic  # type: ignore[untyped-decorator]
def load_transposed(_typing: Any, array: Any, index: Any, stride: Any) -> Any:
    """Load eight half vectors, `stride` floats apart, and return the tuple of their columns."""
    columns = types.UniTuple(_HALF_VECTOR, HALF_LANES)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointer, row_type = get_data_pointer(context, builder, array, arguments[0]), ir.VectorType(F32, HALF_LANES)
        indices = (builder.add(arguments[1], builder.mul(arguments[2], I64(row))) for row in range(HALF_LANES))
        rows = [builder.load(emit_address(builder, pointer, each, row_type), align=4) for each in indices]
        return context.make_tuple(builder, columns, emit_transpose(builder, rows))

    return columns(array, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def select_above(_typing: Any, value: Any, thresholds: Any, if_above: Any, otherwise: Any) -> Any:
    """Select per lane by whether the int32 `value` exceeds the lane of `thresholds`, whose bits are read as int32."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        is_above = builder.icmp_signed(">", emit_splat(builder, arguments[0]), builder.bitcast(arguments[1], INTEGERS))
        return builder.select(is_above, *arguments[2:])

    return _VECTOR(types.int32, _VECTOR, _VECTOR, _VECTOR), generate
