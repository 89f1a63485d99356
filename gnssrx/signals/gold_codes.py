"""The 1023-chip Gold codes of IS-GPS-200 (3.3.2.3), which GPS, QZSS and SBAS share."""

import functools

import numpy as np

from gnssrx.signals.signal import Code

GOLD_CODE_LENGTH_CHIPS = 1023
_G1_FEEDBACK = 0b10_0000_0100  # stages 3 and 10
_G2_FEEDBACK = 0b11_1010_0110  # stages 2, 3, 6, 8, 9 and 10


@functools.cache
def _run_shift_register(feedback_mask: int) -> Code:
    """Return the output of a ten-stage register that has stage n in bit n - 1."""
    states = [0x3FF]
    for _ in range(GOLD_CODE_LENGTH_CHIPS - 1):
        states.append((states[-1] << 1 | (states[-1] & feedback_mask).bit_count() & 1) & 0x3FF)
    return np.array([1 - 2 * (state >> 9) for state in states], np.int8)


def generate_gold_code(g2_delay_chips: int) -> Code:
    return _run_shift_register(_G1_FEEDBACK) * np.roll(_run_shift_register(_G2_FEEDBACK), g2_delay_chips)
