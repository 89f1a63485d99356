"""The solver's input, from a log or from tracks."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gnssrx.navigation.gps_time import Floats
from gnssrx.navigation.systems import Names

NEAREST_EPHEMERIS = -1
NO_EPHEMERIS = -2

_EPOCH_FIELD_COUNT = 2


class RangeMeasurements(NamedTuple):
    """Measurements of one signal per system. `time_s` and `gps_ns`, the receiver clock, have one entry per epoch.

    The other fields have one row per epoch and channel, in order of epoch, and are NaN where not measured. `sigma_m` is
    the receiver's own estimate of its code noise. `slipped` marks a possible cycle slip. `ephemeris_index` is the index
    in `NavigationData.records` of the ephemeris that the signal itself was broadcasting, `NEAREST_EPHEMERIS` or
    `NO_EPHEMERIS`. `peak_index` is 1 for a satellite's second correlation peak.
    """

    time_s: Floats
    gps_ns: NDArray[np.int64]
    epoch: NDArray[np.intp]
    satellite: Names
    pseudorange_m: Floats
    carrier_phase_cycles: Floats
    doppler_hz: Floats
    cn0_dbhz: Floats
    sigma_m: Floats
    slipped: NDArray[np.bool_]
    ephemeris_index: NDArray[np.intp]
    peak_index: NDArray[np.intp]

    def select_rows(self, rows: Any) -> RangeMeasurements:
        """Return the rows that the mask, slice or ascending indices `rows` select. All epochs are kept."""
        return RangeMeasurements._make(
            [*self[:_EPOCH_FIELD_COUNT], *(column[rows] for column in self[_EPOCH_FIELD_COUNT:])]
        )

    def select_systems(self, systems: Iterable[str]) -> RangeMeasurements:
        """Return the rows of the system letters in `systems`. All epochs are kept."""
        return self.select_rows(np.isin(self.satellite.astype("U1"), list(systems)))

    def select_epochs(self, epochs: Any) -> RangeMeasurements:
        """Return the epochs that the mask, slice or ascending indices `epochs` select, renumbered from zero."""
        time_s, new_epoch = self.time_s[epochs], np.full(len(self.time_s), -1)
        new_epoch[epochs] = np.arange(len(time_s))
        renumbered = self._replace(time_s=time_s, gps_ns=self.gps_ns[epochs], epoch=new_epoch[self.epoch])
        return renumbered.select_rows(renumbered.epoch >= 0)


def build_range_measurements(
    time_s: ArrayLike,
    gps_ns: ArrayLike,
    epoch: ArrayLike,
    satellite: ArrayLike,
    pseudorange_m: ArrayLike,
    **columns: ArrayLike,
) -> RangeMeasurements:
    """Build `RangeMeasurements` from its first five fields. `columns` are other fields, as arrays or scalars."""
    defaults = dict.fromkeys(("carrier_phase_cycles", "doppler_hz", "cn0_dbhz", "sigma_m"), np.nan)
    defaults |= {"slipped": False, "ephemeris_index": NEAREST_EPHEMERIS, "peak_index": 0}
    optional: dict[str, Any] = {
        name: np.full(np.shape(epoch), value, type(defaults[name])) for name, value in (defaults | columns).items()
    }
    return RangeMeasurements(
        np.asarray(time_s, np.float64),
        np.asarray(gps_ns, np.int64),
        np.asarray(epoch, np.intp),
        np.asarray(satellite, "U3"),
        np.asarray(pseudorange_m, np.float64),
        **optional,
    )
