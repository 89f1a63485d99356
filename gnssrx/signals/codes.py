"""`generate_code`: the spreading code of any supported satellite."""

import math

import numpy as np

from gnssrx.core.errors import GnssrxError
from gnssrx.signals.registry import get_signal
from gnssrx.signals.selection import select_satellites
from gnssrx.signals.signal import Code

_MAX_RATE_HZ = 1e10


def generate_code(satellite: str | int, *, data_component: bool = False, rate_hz: float | None = None) -> Code:
    """Return one period of a satellite's primary code, as int8: +1 for logic 0, and -1 for logic 1.

    Args:
        satellite: A name ("G05", "E11", "J02", "S23"), or a GPS, SBAS or QZSS PRN (5, 123, 194).
        data_component: For Galileo, return E1-B instead of the pilot E1-C. Other signals have one component.
        rate_hz: Sample the replica at this rate from the start of the code, with Galileo's BOC(1,1) subcarrier.
            Default: one value per chip, without subcarrier.
    """
    (name,) = select_satellites([satellite], None, parameter="satellite")
    signal = get_signal(name)
    if rate_hz is None:
        return signal.generate_code(signal.parse_prn(name), data_component=data_component).copy()
    if not signal.chip_rate_hz <= rate_hz <= _MAX_RATE_HZ:
        raise GnssrxError(f"Invalid rate_hz={rate_hz:g}: it must be from {signal.chip_rate_hz:g} to {_MAX_RATE_HZ:g}.")
    replica = signal.generate_replica(signal.parse_prn(name), data_component=data_component)
    sample_indices = np.arange(math.ceil(signal.code_length_chips * rate_hz / signal.chip_rate_hz))
    return replica[(sample_indices * (signal.chip_rate_hz * len(signal.subcarrier)) // rate_hz).astype(np.intp)]
