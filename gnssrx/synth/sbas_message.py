"""The SBAS L1 message stream (RTCA DO-229, appendix A), with a type 9 GEO navigation message every second."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from pyrtcm import calc_crc24q

from gnssrx.navigation.messages.bit_fields import BitField, define_signed, pack_fields
from gnssrx.navigation.messages.convolutional_code import encode_convolutional
from gnssrx.navigation.pvt.orbits import SatelliteState
from gnssrx.synth.curves import Floats

_PREAMBLES = (0x53, 0x9A, 0xC6)
_PROTECTED_BIT_COUNT, _CRC_BIT_COUNT = 226, 24
_MESSAGE_BIT_COUNT = _PROTECTED_BIT_COUNT + _CRC_BIT_COUNT
_REFERENCE_TIME_STEP_S = 16
_STATE_FIELDS = [
    BitField(f"{quantity}_{axis}", bit_count, scale, signed=True)
    for quantity, formats in {
        "position": ((30, 0.08), (30, 0.08), (25, 0.4)),
        "velocity": ((17, 0.000625), (17, 0.000625), (18, 0.004)),
        "acceleration": ((10, 0.0000125), (10, 0.0000125), (10, 0.0000625)),
    }.items()
    for axis, (bit_count, scale) in zip("xyz", formats, strict=True)
]
GEO_NAVIGATION_LAYOUT = (
    BitField("preamble", 8), BitField("message_type", 6), BitField("", 8),
    BitField("time_of_day_s", 13, _REFERENCE_TIME_STEP_S), BitField("accuracy_index", 4), *_STATE_FIELDS,
    define_signed("clock_s", 12, -31), define_signed("clock_rate", 8, -40),
)  # fmt: skip


def encode_sbas_symbols(
    compute_state: Callable[[Floats], SatelliteState], start_gps_s: int, duration_s: int
) -> NDArray[np.uint8]:
    """Return 500 symbols per second for `duration_s` from `start_gps_s`. `compute_state` maps GPS times to states."""
    seconds = start_gps_s + np.arange(duration_s)
    reference_s = (seconds - seconds % _REFERENCE_TIME_STEP_S).astype(np.float64)
    before, state, after = (compute_state(reference_s + lag_s) for lag_s in (-0.5, 0, 0.5))
    vectors = np.hstack([state.position_m, state.velocity_m_s, after.velocity_m_s - before.velocity_m_s]).tolist()
    messages = bytearray()
    for index, second in enumerate(seconds.tolist()):
        values = dict(zip((field.name for field in _STATE_FIELDS), vectors[index], strict=True)) | {
            "preamble": _PREAMBLES[second % len(_PREAMBLES)],
            "message_type": 9,
            "time_of_day_s": reference_s[index] % 86400,
            "accuracy_index": 2,
            "clock_s": state.clock_s[index],
            "clock_rate": state.clock_rate[index],
        }
        protected = pack_fields(GEO_NAVIGATION_LAYOUT, values, _PROTECTED_BIT_COUNT).to_bytes(29)
        messages += protected + calc_crc24q(protected).to_bytes(3)  # leading zero bits do not change the CRC
    bits = np.unpackbits(np.frombuffer(messages, np.uint8).reshape(duration_s, -1), axis=1)[:, -_MESSAGE_BIT_COUNT:]
    symbols = encode_convolutional(bits.reshape(1, -1))[0]
    symbols[1::2] ^= 1  # Galileo's encoder inverts the second generator's output, and that of SBAS does not.
    return np.asarray(symbols)
