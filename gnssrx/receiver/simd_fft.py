"""Passes of eight FFTs at once, one in each SIMD lane, so that they need no shuffles.

An element is a vector of real parts and then one of imaginary parts. With eight lanes, a radix-4 butterfly fits the
registers of AVX2. The passes decimate in frequency with a positive exponent, and leave bit-reversed order. Their
adjoints, run in the opposite order, give the input again, times the size.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import inner_kernel
from gnssrx.core.simd import HALF_LANES, Vector, broadcast_half, load_half_vector, store_vector

ELEMENT_FLOATS = 2 * HALF_LANES
LEAF_POINTS = 256  # so many elements fit the first-level cache

type Element = tuple[Vector, Vector]
type Quartet = tuple[Element, Element, Element, Element]


@functools.cache
def compute_twiddles(length: int) -> NDArray[np.complex64]:
    return np.exp(2j * np.pi * np.arange(length) / length).astype(np.complex64)


@inner_kernel
def needs_radix2_pass(size: int) -> bool:
    """Whether the power of two `size` is no power of four."""
    return size & 0x5555_5555 == 0


@inner_kernel
def load_element(x: NDArray[np.float32], index: int) -> Element:
    return load_half_vector(x, index), load_half_vector(x, index + HALF_LANES)


@inner_kernel
def store_element(x: NDArray[np.float32], index: int, value: Element) -> None:
    store_vector(x, index, value[0])
    store_vector(x, index + HALF_LANES, value[1])


@inner_kernel
def load_quartet(x: NDArray[np.float32], index: int, stride: int) -> Quartet:
    a, b = load_element(x, index), load_element(x, index + stride)
    return a, b, load_element(x, index + 2 * stride), load_element(x, index + 3 * stride)


@inner_kernel
def store_quartet(x: NDArray[np.float32], index: int, stride: int, values: Quartet) -> None:
    store_element(x, index, values[0])
    store_element(x, index + stride, values[1])
    store_element(x, index + 2 * stride, values[2])
    store_element(x, index + 3 * stride, values[3])


@inner_kernel
def multiply_element(value: Element, factor: complex) -> Element:
    cosine, sine = broadcast_half(factor.real), broadcast_half(factor.imag)
    return value[0] * cosine - value[1] * sine, value[0] * sine + value[1] * cosine


@inner_kernel
def compute_radix2_butterfly(a: Element, b: Element) -> tuple[Element, Element]:
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


@inner_kernel
def compute_butterfly(values: Quartet) -> Quartet:
    """Return the DFT of four elements, in bit-reversed order."""
    even, a = compute_radix2_butterfly(values[0], values[2])
    odd, b = compute_radix2_butterfly(values[1], values[3])
    total, difference = compute_radix2_butterfly(even, odd)
    return total, difference, (a[0] - b[1], a[1] + b[0]), (a[0] + b[1], a[1] - b[0])


@inner_kernel
def compute_adjoint_butterfly(values: Quartet) -> Quartet:
    """Undo `compute_butterfly`, times four. Swapping real and imaginary parts reverses the sign of the exponent."""
    a, c, b, d = values
    a, c, b, d = compute_butterfly(((a[1], a[0]), (b[1], b[0]), (c[1], c[0]), (d[1], d[0])))
    return (a[1], a[0]), (b[1], b[0]), (c[1], c[0]), (d[1], d[0])


@inner_kernel
def _rotate_quartet(values: Quartet, single: complex, double: complex, triple: complex) -> Quartet:
    a, b, c, d = values
    return a, multiply_element(b, double), multiply_element(c, single), multiply_element(d, triple)


@inner_kernel
def run_radix4_pass(
    x: NDArray[np.float32], twiddles: NDArray[np.complex64], first: int, count: int, size: int, is_adjoint: bool
) -> None:
    """One pass over `count` elements from `first` on, in transforms of `size` points."""
    stride, twiddle_step = (size >> 2) * ELEMENT_FLOATS, np.uint64(len(twiddles) // size)
    end, twiddle_index = (first + count) * ELEMENT_FLOATS, np.uint64(0)
    for start in range(first * ELEMENT_FLOATS, first * ELEMENT_FLOATS + stride, ELEMENT_FLOATS):
        single, double = twiddles[twiddle_index], twiddles[np.uint64(2) * twiddle_index]
        triple, index = twiddles[np.uint64(3) * twiddle_index], start
        while index < end:
            values = load_quartet(x, index, stride)
            if is_adjoint:
                values = _rotate_quartet(values, single.conjugate(), double.conjugate(), triple.conjugate())
                store_quartet(x, index, stride, compute_adjoint_butterfly(values))
            else:
                store_quartet(x, index, stride, _rotate_quartet(compute_butterfly(values), single, double, triple))
            index += 4 * stride
        twiddle_index += twiddle_step


@inner_kernel
def run_radix2_pass(x: NDArray[np.float32], twiddles: NDArray[np.complex64], is_adjoint: bool) -> None:
    """The first pass over all of `x`, in transforms of as many points as there are `twiddles`."""
    half = len(twiddles) >> 1
    for pair in range(len(x) >> 1):
        k = pair & (half - 1)
        index, twiddle = (2 * pair - k) * ELEMENT_FLOATS, twiddles[np.uint64(k)]
        a, b = load_element(x, index), load_element(x, index + half * ELEMENT_FLOATS)
        a, b = compute_radix2_butterfly(a, multiply_element(b, twiddle.conjugate()) if is_adjoint else b)
        store_element(x, index, a)
        store_element(x, index + half * ELEMENT_FLOATS, b if is_adjoint else multiply_element(b, twiddle))


@inner_kernel
def transform_leaf(
    x: NDArray[np.float32], twiddles: NDArray[np.complex64], leaf: int, leaf_points: int, size: int
) -> None:
    """Depth first, run the passes that leave only the last butterflies of `leaf_points` elements from `leaf` on.

    The transforms have `size` points, a power of four. Leaves must be visited in order.
    """
    while size > 4:
        if leaf & (size - 1) == 0:
            run_radix4_pass(x, twiddles, leaf, max(size, leaf_points), size, False)
        size >>= 2
