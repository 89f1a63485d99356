"""The cross-ambiguity function of one satellite at one time."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.display import Displayable, Summary
from gnssrx.core.errors import GnssrxError


class CafPeak(NamedTuple):
    """One cell of a CAF. `power` is relative to the noise floor."""

    doppler_hz: float
    code_phase_chips: float
    power: float


@dataclass(frozen=True, repr=False)
class Caf(Displayable):
    """Correlation power over Doppler and code phase.

    Attributes:
        satellite: The satellite's name.
        time_s: The start of the integration, from the start of the recording.
        doppler_hz: The Doppler of each row.
        code_phase_chips: For each column, the chips from `time_s` to the next code start. After `crop`, it can
            pass the ends of the code.
        power: `power[Doppler, code phase]`, linear. The noise floor, the mean of the uncropped function, is 1.
        coherent_s: The coherent integration time.
        noncoherent_count: The number of coherent integrations that were added in power.
        code_length_chips: The period of the code phase.
    """

    satellite: str
    time_s: float
    doppler_hz: NDArray[np.float64]
    code_phase_chips: NDArray[np.float64]
    power: NDArray[np.float32]
    coherent_s: float
    noncoherent_count: int
    code_length_chips: int

    def find_peak(self) -> CafPeak:
        """Return the strongest cell."""
        row, column = np.unravel_index(self.power.argmax(), self.power.shape)
        return CafPeak(float(self.doppler_hz[row]), float(self.code_phase_chips[column]), float(self.power.max()))

    def crop(self, half_width_chips: float, center_chips: float | None = None) -> Caf:
        """Return the columns within `half_width_chips` of `center_chips`, which defaults to the strongest cell."""
        if not 0 < half_width_chips < np.inf:
            raise GnssrxError(f"Invalid half_width_chips={half_width_chips:g}: it must be above 0.")
        if center_chips is None:
            center_chips = self.find_peak().code_phase_chips
        step_chips = self.code_phase_chips[1] - self.code_phase_chips[0]
        period_count = round(self.code_length_chips / step_chips)
        half_count = min(max(round(half_width_chips / step_chips), 1), (period_count - 1) // 2)
        center = round((center_chips - self.code_phase_chips[0]) / step_chips)
        columns = np.arange(center - half_count, center + half_count + 1)
        columns = columns[columns % period_count < len(self.code_phase_chips)]
        code_phase_chips = self.code_phase_chips[0] + columns * step_chips
        return replace(self, code_phase_chips=code_phase_chips, power=self.power[:, columns % period_count])

    def summarise(self) -> Summary:
        peak = self.find_peak()
        return Summary(
            f"CAF of {self.satellite} at {self.time_s:g} s",
            {
                "integration": f"{self.noncoherent_count} x {self.coherent_s * 1e3:g} ms",
                "cells": f"{len(self.doppler_hz)} Dopplers x {len(self.code_phase_chips)} code phases",
                "strongest cell": f"{peak.doppler_hz:.0f} Hz, {peak.code_phase_chips:.2f} chips, "
                f"{10 * np.log10(peak.power or np.nan):.1f} dB over the noise floor",
            },
        )
