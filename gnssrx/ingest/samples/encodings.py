"""Binary encodings of sample values, under their names in the ION GNSS SDR metadata standard."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def compute_levels(encoding: str, bit_count: int) -> NDArray[Any]:
    """Return the value of each code of `bit_count` bits.

    `encoding` is "sign", "tc" (two's complement), "ob" (offset binary), "og" (offset Gray), "sm" (sign, magnitude) or
    "ms" (magnitude, sign). The suffix "a" (adjusted) maps magnitude v to 2 v + 1, which is symmetric about zero.
    """
    code, half = np.arange(2**bit_count), 2 ** (bit_count - 1)
    sign, value = 1, code
    match encoding.removesuffix("a"):
        case "sign":
            return np.where(code & 1, -1, 1)
        case "tc":
            value = (code ^ half) - half
        case "ob":
            value = code - half
        case "og":
            value = np.argsort(code ^ code >> 1) - half
        case "sm":
            sign, value = 1 - 2 * (code // half), code % half
        case "ms":
            sign, value = 1 - 2 * (code % 2), code // 2
        case _:
            raise ValueError(f"<encoding> is {encoding[:40].upper()!r}, which is undefined for {bit_count} bits")
    return np.asarray(sign * (2 * value + 1 if encoding.endswith("a") else value))
