"""The innermost loop of the prefix sums, as portable LLVM vector code for every word type."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from gnssrx.core.recording import Samples
from gnssrx.core.simd import (
    F32,
    FLOATS,
    I32,
    I64,
    INTEGERS,
    LANES,
    emit_address,
    emit_shuffle,
    emit_splat,
    emit_swap_pairs,
    emit_transpose,
    get_data_pointer,
)
from gnssrx.core.words import get_unsigned_offset

SEGMENT_COUNT = LANES // 2
_PREFETCH_BYTES = 1024
_MAX_VALUE = 2.0**50  # a larger float is damage, like NaN, and its taps would overflow
_BYTE, _BIT, _DOUBLE = ir.IntType(8), ir.IntType(1), ir.DoubleType()
# The common words have loads of their own. The others share loads that are given byte order and offset.
_LOADS = [(np.dtype(name), True) for name in ("i1", "u1", "i2", "f4")]
_LOADS += [(np.dtype(name), False) for name in ("i2", "i4", "f4", "f8")]

CHUNK_DTYPE = np.dtype(
    [
        ("address", np.int64),
        ("sample_count", np.int64),
        ("sample_bytes", np.int64),
        ("variant", np.int64),  # twice the index in _LOADS, plus one for complex samples
        ("top_bit", np.int64),  # flipping it centres an unsigned word
        ("is_swapped", np.int64),
        ("is_float", np.int64),
        ("q_sign", np.int64),
    ]
)
TILE_DTYPE = np.dtype(
    [
        ("addresses", np.int64, SEGMENT_COUNT),
        ("counts", np.int32, LANES),  # valid samples of the segment in this tile
        ("dc", np.complex64, SEGMENT_COUNT),
        ("totals", np.float32, LANES),  # this and the next two accumulate over tiles
        ("energies", np.float32, LANES),
        ("fault_counts", np.float32, LANES),
        ("starts", np.int64, SEGMENT_COUNT),
        ("lengths", np.int64, SEGMENT_COUNT),
    ]
)


@functools.cache
def _describe_words(word: np.dtype[Any], column_count: int, conjugate: bool) -> tuple[int, ...]:
    shared = np.dtype(f"{word.kind.replace('u', 'i')}{word.itemsize}")
    variant = 2 * _LOADS.index((word, True) if (word, True) in _LOADS else (shared, False)) + column_count - 1
    layout = word.itemsize * column_count, variant, get_unsigned_offset(word), not word.isnative
    return *layout, word.kind == "f", -1 if conjugate else 1


def describe_chunks(chunks: Sequence[Samples], conjugate: bool) -> NDArray[np.void]:
    """Return a `CHUNK_DTYPE` record for each C-contiguous chunk. The caller keeps the chunks alive."""
    records = [(each.ctypes.data, len(each), *_describe_words(each.dtype, each.shape[1], conjugate)) for each in chunks]
    return np.array(records, CHUNK_DTYPE)


def _get_field(builder: Any, record: Any, dtype: np.dtype[Any], name: str, target_type: Any, index: int = 0) -> Any:
    assert dtype.fields
    offset_bytes = dtype.fields[name][1] + index * dtype[name].base.itemsize
    return emit_address(builder, record, I64(offset_bytes // 4), target_type)


def _emit_load(builder: Any, pointer: Any, variant: int, chunk: dict[str, Any]) -> Any:
    """Load eight samples as interleaved complex float32: `core.words.read_words` for one vector."""
    (word, is_common), count = _LOADS[variant // 2], SEGMENT_COUNT * (1 + variant % 2)
    bits = ir.IntType(8 * word.itemsize)
    words = builder.load(builder.bitcast(pointer, ir.VectorType(bits, count).as_pointer()), align=1)
    if not is_common:
        octets = builder.bitcast(words, ir.VectorType(_BYTE, count * word.itemsize))
        swapped = emit_shuffle(builder, octets, octets, [n ^ word.itemsize - 1 for n in range(octets.type.count)])
        words = builder.select(builder.trunc(chunk["is_swapped"], _BIT), builder.bitcast(swapped, words.type), words)
        words = builder.xor(words, emit_splat(builder, builder.trunc(chunk["top_bit"], bits), count))
    floats = ir.VectorType(F32, count)
    if word == np.float64:
        values = builder.fptrunc(builder.bitcast(words, ir.VectorType(_DOUBLE, count)), floats)
    elif word == np.float32:
        values = builder.bitcast(words, floats)
    else:
        extend = builder.sext if word.kind == "i" else builder.zext
        values = builder.sitofp(extend(words, ir.VectorType(I32, count)), floats)
    if count == LANES:
        return values
    return emit_shuffle(builder, values, floats(None), [lane // 2 + count * (lane % 2) for lane in range(LANES)])


def _emit_loads(builder: Any, pointers: list[Any], chunk: dict[str, Any]) -> list[Any]:
    """Load one vector from each pointer. The branch on the word type is predicted perfectly."""
    blocks = [builder.append_basic_block() for _ in range(2 * len(_LOADS))]
    merge_block = builder.append_basic_block()
    switch = builder.switch(chunk["variant"], blocks[0])
    with builder.goto_block(merge_block):
        vectors = [builder.phi(FLOATS) for _ in pointers]
    for variant, block in enumerate(blocks):
        switch.add_case(I64(variant), block)
        builder.position_at_end(block)
        for vector, pointer in zip(vectors, pointers, strict=True):
            vector.add_incoming(_emit_load(builder, pointer, variant, chunk), block)
        builder.branch(merge_block)
    builder.position_at_end(merge_block)
    return vectors


def _emit_complex_transpose(builder: Any, vectors: list[Any]) -> list[Any]:
    """Transpose an 8 x 8 matrix of complex values."""
    rows = [builder.bitcast(vector, ir.VectorType(_DOUBLE, SEGMENT_COUNT)) for vector in vectors]
    return [builder.bitcast(row, FLOATS) for row in emit_transpose(builder, rows)]


def _emit_if(builder: Any, condition: Any, vectors: list[Any], transform: Any) -> list[Any]:
    """Replace each vector by `transform(index, vector)` if `condition` holds."""
    entry_block = builder.block
    with builder.if_then(condition):
        transformed, then_block = [transform(*item) for item in enumerate(vectors)], builder.block
    results = [builder.phi(FLOATS) for _ in vectors]
    for result, old, new in zip(results, vectors, transformed, strict=True):
        result.add_incoming(old, entry_block)
        result.add_incoming(new, then_block)
    return results


def _emit_tile_loop(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    chunk_record, tile, width, min_count, _, carrier_index, is_mixed, _, first_row = arguments
    carrier, sums = (get_data_pointer(context, builder, signature.args[n], arguments[n]) for n in (4, 7))
    chunk = {
        name: builder.load(_get_field(builder, chunk_record, CHUNK_DTYPE, name, I64))
        for name in CHUNK_DTYPE.names or ()
    }
    get_field = functools.partial(_get_field, builder, tile, TILE_DTYPE)
    bases = [builder.inttoptr(builder.load(get_field("addresses", I64, n)), _BYTE.as_pointer()) for n in range(8)]
    counts, dc = builder.load(get_field("counts", INTEGERS), align=4), builder.load(get_field("dc", FLOATS), align=4)
    q_signs = emit_splat(builder, builder.sitofp(chunk["q_sign"], F32))
    gains = emit_shuffle(builder, FLOATS([1.0] * LANES), q_signs, [0, LANES] * SEGMENT_COUNT)
    # Two accumulators for the energy, so that successive multiply-adds need not wait for each other.
    running, total, faults, *energies = (cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(5))
    prefetch_type = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), I32, I32, I32])
    prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=prefetch_type)

    def multiply(first: Any, second: Any) -> Any:
        return builder.fmul(first, second, flags=["contract"])

    def accumulate(variable: Any, addend: Any) -> Any:
        builder.store(result := builder.fadd(builder.load(variable), addend, flags=["contract"]), variable)
        return result

    def zero_beyond_count(offset: int, row: Any) -> Any:
        columns = emit_splat(builder, builder.trunc(builder.add(column, I64(offset)), I32))
        return builder.select(builder.icmp_signed("<", columns, counts), row, FLOATS(None))

    def zero_non_finite(_offset: int, row: Any) -> Any:
        is_finite = builder.fcmp_ordered("<", builder.fmul(row, row), FLOATS([_MAX_VALUE**2] * LANES))
        accumulate(faults, builder.select(is_finite, FLOATS(None), FLOATS([1.0] * LANES)))
        return builder.select(is_finite, row, FLOATS(None))

    def mix(offset: int, row: Any) -> Any:
        accumulate(total, row)  # without mixing, the running sum is the total
        index = builder.mul(builder.add(builder.add(carrier_index, column), I64(offset)), I64(2))
        cosine, sine = (
            emit_splat(builder, builder.load(emit_address(builder, carrier, builder.add(index, I64(part)), F32)))
            for part in (0, 1)
        )
        rotated = multiply(emit_swap_pairs(builder, row), FLOATS([-1.0, 1.0] * SEGMENT_COUNT))
        return builder.fadd(multiply(row, cosine), multiply(rotated, sine), flags=["contract"])

    with cgutils.for_range_slice(builder, I64(0), width, I64(SEGMENT_COUNT)) as (column, _):
        pointers = [builder.gep(base, [builder.mul(column, chunk["sample_bytes"])]) for base in bases]
        for pointer in pointers:
            builder.call(prefetch, [builder.gep(pointer, [I64(_PREFETCH_BYTES)]), I32(0), I32(3), I32(1)])
        rows = _emit_complex_transpose(builder, _emit_loads(builder, pointers, chunk))
        rows = [builder.fsub(multiply(row, gains), dc, flags=["contract"]) for row in rows]
        is_partial = builder.icmp_signed(">", builder.add(column, I64(SEGMENT_COUNT)), min_count)
        rows = _emit_if(builder, is_partial, rows, zero_beyond_count)
        rows = _emit_if(builder, builder.trunc(chunk["is_float"], _BIT), rows, zero_non_finite)
        for offset, row in enumerate(rows):
            accumulate(energies[offset % 2], multiply(row, row))
        for offset, row in enumerate(_emit_if(builder, is_mixed, rows, mix)):
            index = builder.mul(builder.add(builder.add(first_row, column), I64(offset)), I64(LANES))
            builder.store(accumulate(running, row), emit_address(builder, sums, index))

    builder.store(builder.select(is_mixed, builder.load(total), builder.load(running)), total)
    for name, variables in (("totals", [total]), ("energies", energies), ("fault_counts", [faults])):
        for variable in variables:
            accumulate(get_field(name, FLOATS), builder.load(variable))


@intrinsic  # type: ignore[untyped-decorator]
def accumulate_tile(
    _typing: Any, chunk: Any, tile: Any, width: Any, min_count: Any, carrier: Any, carrier_index: Any, is_mixed: Any,
    sums: Any, first_row: Any,
) -> Any:  # fmt: skip
    """Write `width` rows of running sums from `first_row` on, and add to the moments in `tile`, which is aligned."""
    integer = types.int64
    return types.void(chunk, tile, integer, integer, carrier, integer, types.boolean, sums, integer), _emit_tile_loop


@intrinsic  # type: ignore[untyped-decorator]
def copy_bytes(_typing: Any, target: Any, row: Any, address: Any, size_bytes: Any) -> Any:
    """Copy from `address` to a row of the 2-D byte array `target`, and return that row's address."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array = context.make_array(target)(context, builder, arguments[0])
        pointer = builder.gep(array.data, [builder.mul(arguments[1], builder.extract_value(array.strides, 0))])
        cgutils.raw_memcpy(builder, pointer, builder.inttoptr(arguments[2], pointer.type), arguments[3], 1)
        return builder.ptrtoint(pointer, I64)

    return types.int64(target, types.int64, types.int64, types.int64), generate
