"""Galileo E1 Open Service, from the Galileo OS SIS ICD: the pilot E1-C and the data component E1-B.

The replica is BOC(1,1), which holds 10/11 of the power of the transmitted CBOC.
"""

import functools
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gnssrx.signals.bands import L1_HZ
from gnssrx.signals.signal import Code, Signal

_CODE_LENGTH_CHIPS = 4092
_CS25 = f"{0x380AD90 >> 3:025b}"


@functools.cache
def _load_memory_codes() -> dict[str, NDArray[np.uint8]]:
    """Return the codes of the ICD's annex C by component: one row per PRN, eight chips per byte."""
    with np.load(Path(__file__).with_name("galileo_e1_codes.npz")) as archive:
        return dict(archive)


def _unpack_code(component: str, prn: int) -> Code:
    return 1 - 2 * np.unpackbits(_load_memory_codes()[component][prn - 1], count=_CODE_LENGTH_CHIPS).view(np.int8)


GALILEO_E1 = Signal(
    name="galileo_e1",
    label="Galileo E1",
    system="E",
    rinex_code="1C",
    carrier_hz=L1_HZ,
    chip_rate_hz=1.023e6,
    code_length_chips=_CODE_LENGTH_CHIPS,
    prns=tuple(range(1, 37)),
    generate_primary_code=functools.partial(_unpack_code, "E1C"),
    generate_data_code=functools.partial(_unpack_code, "E1B"),
    symbol_periods=1,
    subcarrier=(1, -1),
    secondary_code=tuple(2 * int(chip) - 1 for chip in _CS25),  # the composite signal is E1-B minus E1-C
    loop_spacing_chips=0.3,
    max_doppler_hz=4e3,
)
