"""Sequentially consistent operations on one element of an int64 array, for kernels that share work."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from gnssrx.core.simd import get_data_pointer


def _get_element_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(get_data_pointer(context, builder, signature.args[0], arguments[0]), [arguments[1]])


@intrinsic  # type: ignore[untyped-decorator]
def atomic_load(_typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_get_element_pointer(context, builder, signature, arguments), "seq_cst", 8)

    return types.int64(array, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def atomic_add(_typing: Any, array: Any, index: Any, increment: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.atomic_rmw("add", _get_element_pointer(context, builder, signature, arguments), arguments[2], "seq_cst")

    return types.void(array, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def compare_and_swap(_typing: Any, array: Any, index: Any, expected: Any, replacement: Any) -> Any:
    """Store `replacement` if the element equals `expected`, and return whether it did."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_element_pointer(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(pointer, *arguments[2:], "seq_cst"), 1)

    return types.boolean(array, types.int64, types.int64, types.int64), generate
