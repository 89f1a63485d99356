"""A vectorised table lookup at uniformly spaced positions: one load and one permutation instead of a gather."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload
from numpy.typing import NDArray

from gnssrx.core.simd import F32, I32, I64, emit_splat, get_data_pointer

LANE_COUNT = 8
FRACTION_BITS = 40

_LANE_FRACTION_BITS = 28  # leaves 32-bit lanes room for an index within the window


def sample_table(
    out: NDArray[np.float32], start: int, table: NDArray[np.int16], position: int, advance: int, scale: np.float32
) -> None:
    """Write `scale` times `table` at the fixed-point `position` + n * `advance` to `LANE_COUNT` items from `start`.

    It reads a window of `LANE_COUNT` items from `position` on. Results for positions beyond it are meaningless.
    """
    indices = (position % (1 << FRACTION_BITS) + advance * np.arange(LANE_COUNT) >> FRACTION_BITS) % LANE_COUNT
    out[start : start + LANE_COUNT] = scale * table[(position >> FRACTION_BITS) + indices]


@intrinsic  # type: ignore[untyped-decorator]
def _emit_sample_table(_typing: Any, out: Any, start: Any, table: Any, position: Any, advance: Any, scale: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        floats, integers = ir.VectorType(F32, LANE_COUNT), ir.VectorType(I32, LANE_COUNT)

        def get_address(argument_index: int, item_index: Any, item_type: Any) -> Any:
            pointer = get_data_pointer(context, builder, signature.args[argument_index], arguments[argument_index])
            return builder.bitcast(builder.gep(pointer, [item_index]), item_type.as_pointer())

        def broadcast_fraction(value: Any) -> Any:
            shortened = builder.trunc(builder.lshr(value, I64(FRACTION_BITS - _LANE_FRACTION_BITS)), I32)
            return emit_splat(builder, shortened, LANE_COUNT)

        _, start, _, position, advance, scale = arguments
        first_index = builder.lshr(position, I64(FRACTION_BITS))
        window = builder.load(get_address(2, first_index, ir.VectorType(ir.IntType(16), LANE_COUNT)), align=2)
        window = builder.fmul(builder.sitofp(window, floats), emit_splat(builder, scale, LANE_COUNT))
        offsets = builder.mul(broadcast_fraction(advance), integers(list(range(LANE_COUNT))))
        positions = builder.add(broadcast_fraction(builder.and_(position, I64((1 << FRACTION_BITS) - 1))), offsets)
        indices = builder.lshr(positions, integers([_LANE_FRACTION_BITS] * LANE_COUNT))
        indices = builder.and_(indices, integers([LANE_COUNT - 1] * LANE_COUNT))
        result = floats(ir.Undefined)
        for lane in map(I32, range(LANE_COUNT)):  # LLVM turns this pattern into one permutation
            value = builder.extract_element(window, builder.extract_element(indices, lane))
            result = builder.insert_element(result, value, lane)
        builder.store(result, get_address(0, start, floats), align=4)

    return numba.void(out, start, table, position, advance, scale), generate


@overload(sample_table, jit_options={"_nrt": False})
def _compile_sample_table(out, start, table, position, advance, scale):  # type: ignore[no-untyped-def]
    return lambda out, start, table, position, advance, scale: _emit_sample_table(
        out, start, table, position, advance, scale
    )
