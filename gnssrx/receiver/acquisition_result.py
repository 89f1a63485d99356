"""What acquisition hands to tracking."""

from dataclasses import dataclass

from gnssrx.signals.registry import get_signal
from gnssrx.signals.signal import Signal


@dataclass(frozen=True)
class Acquisition:
    """One signal that a search has found and verified.

    Attributes:
        satellite: Its RINEX name.
        doppler_hz: Relative to the IF.
        code_phase_chips: From the first sample to the next code start.
        cn0_dbhz: Of both components together, for a signal with a pilot.
        code_bias_chips_s: The code rate that Doppler does not explain.
        unbroken_s: How much of the snapshot the signal lasted, before samples were dropped.
        power_fraction: Of the snapshot's power: a steadier measure of strength than C/N0.
    """

    satellite: str
    doppler_hz: float
    code_phase_chips: float
    cn0_dbhz: float
    code_bias_chips_s: float = 0.0
    unbroken_s: float = 0.1
    power_fraction: float = 0.0

    @property
    def signal(self) -> Signal:
        return get_signal(self.satellite)

    @property
    def prn(self) -> int:
        return self.signal.parse_prn(self.satellite)
