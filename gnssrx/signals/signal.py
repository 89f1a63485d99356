"""The record that describes one GNSS signal."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.channel import ChannelId
from gnssrx.core.errors import GnssrxError

type Code = NDArray[np.int8]
"""One primary code period: +1 for a chip of logic 0, and -1 for a chip of logic 1."""


@dataclass(frozen=True, eq=False)
class Signal:
    """One signal of one system.

    Attributes:
        name: Identifier, such as "gps_l1ca".
        label: Name for messages, such as "GPS L1 C/A".
        system: RINEX system letter.
        rinex_code: RINEX band and attribute of the tracked component.
        carrier_hz: Nominal carrier frequency.
        chip_rate_hz: Nominal rate of the primary code.
        code_length_chips: Length of the primary code.
        prns: PRNs that have a code.
        generate_primary_code: Maps a PRN to the code of the tracked component, which is the pilot if there is one.
        symbol_periods: Primary code periods per data symbol.
        prn_offset: PRN minus the number in the RINEX satellite name.
        generate_data_code: Maps a PRN to the code of a separate data component of equal power, if there is one.
        subcarrier: Signs of the equal parts of one chip: (1,) for BPSK, (1, -1) for BOC(1,1).
        secondary_code: Sign of the pilot in successive code periods, relative to a data symbol of +1.
        loop_spacing_chips: Default early-to-late spacing of the DLL.
        max_doppler_hz: Largest Doppler that the satellites' motion causes at a static antenna.
    """

    name: str
    label: str
    system: str
    rinex_code: str
    carrier_hz: float
    chip_rate_hz: float
    code_length_chips: int
    prns: tuple[int, ...]
    generate_primary_code: Callable[[int], Code]
    symbol_periods: int
    prn_offset: int = 0
    generate_data_code: Callable[[int], Code] | None = None
    subcarrier: tuple[int, ...] = (1,)
    secondary_code: tuple[int, ...] = ()
    loop_spacing_chips: float = 1.0
    max_doppler_hz: float = 5e3

    @property
    def code_period_s(self) -> float:
        return self.code_length_chips / self.chip_rate_hz

    @property
    def cycles_per_chip(self) -> float:
        return self.carrier_hz / self.chip_rate_hz

    @property
    def peak_slope(self) -> float:
        """The slope of the normalised autocorrelation beside its main peak, per chip."""
        return 2 * len(self.subcarrier) - 1

    @property
    def side_peak_chips(self) -> float:
        """The offset of a BOC signal's nearest side peaks."""
        return 1 / len(self.subcarrier)

    @property
    def has_pilot(self) -> bool:
        return self.generate_data_code is not None

    def format_satellite(self, prn: int) -> str:
        """Return the RINEX name of `prn`, such as "G05" or "S23"."""
        return f"{self.system}{prn - self.prn_offset:02}"

    def parse_prn(self, satellite: str) -> int:
        """Return the PRN of a RINEX satellite name or a channel name of this system."""
        return int(satellite[1:3]) + self.prn_offset

    def get_channel_id(self, prn: int, peak_index: int = 0) -> ChannelId:
        return ChannelId(self.format_satellite(prn), self.name, peak_index)

    def generate_code(self, prn: int, *, data_component: bool = False) -> Code:
        """Return the primary code of `prn`, without subcarrier. `data_component` selects the one that carries data."""
        if prn not in self.prns:
            raise GnssrxError(f"Invalid prn={prn}: {self.label} has PRNs {self.prns[0]} to {self.prns[-1]}.")
        return ((data_component and self.generate_data_code) or self.generate_primary_code)(prn)

    def generate_replica(self, prn: int, *, data_component: bool = False) -> Code:
        """Return `generate_code` times the subcarrier, at `len(subcarrier)` values per chip."""
        return np.outer(
            self.generate_code(prn, data_component=data_component), np.array(self.subcarrier, np.int8)
        ).ravel()

    def wrap_chips(self, chips: float) -> float:
        """Reduce a code phase difference to within half a code period."""
        return (chips + self.code_length_chips / 2) % self.code_length_chips - self.code_length_chips / 2
