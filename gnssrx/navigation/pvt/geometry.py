"""Measurements and satellite states, arranged as (epoch, measurement) matrices for least squares."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.navigation.ephemeris import EphemerisTable, NavigationData
from gnssrx.navigation.gps_time import SECOND_NS, Floats
from gnssrx.navigation.measurements.record import NEAREST_EPHEMERIS, NO_EPHEMERIS, RangeMeasurements
from gnssrx.navigation.pvt.orbits import compute_record_states
from gnssrx.navigation.systems import (
    CARRIER_HZ,
    GLONASS_CHANNEL_SPACING_HZ,
    PVT_SYSTEMS,
    Names,
    get_system_index,
    get_system_value,
    is_beidou_geo,
)
from gnssrx.signals.bands import L1_HZ

MIN_SATELLITE_COUNT = 4

# One-sigma orbit and clock error as a fraction of URA or SISA, which are upper bounds.
_ACCURACY_FRACTION = {"G": 0.5, "E": 0.25, "J": 0.5, "C": 0.75, "R": 1.0}
_MIN_ACCURACY_M = 2.0
_GEO_SIGMA_FACTOR = 2.0
_GLONASS_ACCURACY_M = 4.0  # includes the receiver's inter-channel code biases
_CODE_NOISE_M2_HZ = 4.3e4  # (293 m)^2 B d / 2, for a DLL bandwidth B of 1 Hz and a spacing d of 1 chip


class SatelliteGeometry(NamedTuple):
    """`time_s` and `gps_s` have one entry per epoch. The other fields are shaped (epoch, measurement, ...).

    `row` indexes the `RangeMeasurements`, and is -1 for padding. `system_index` indexes `PVT_SYSTEMS`. Satellite clocks
    are already removed from `range_m` and `range_rate_m_s`. `ionosphere_factor` scales a delay at L1 to the carrier.
    """

    time_s: Floats
    gps_s: Floats
    row: NDArray[np.intp]
    satellite: Names
    system_index: NDArray[np.intp]
    position_m: Floats
    velocity_m_s: Floats
    range_m: Floats
    range_rate_m_s: Floats
    variance_m2: Floats
    ionosphere_factor: Floats

    def select_epochs(self, epochs: Any) -> SatelliteGeometry:
        return SatelliteGeometry._make(column[epochs] for column in self)


def compute_transmit_time_s(ranges: RangeMeasurements) -> Floats:
    """Return each row's transmit time by the satellite's clock, which does not depend on the receiver clock bias."""
    return np.asarray(ranges.gps_ns[ranges.epoch] / SECOND_NS - ranges.pseudorange_m / SPEED_OF_LIGHT_M_S)


def resolve_ephemeris_index(ranges: RangeMeasurements, table: EphemerisTable) -> NDArray[np.intp]:
    """Return the index in `table` for each row of `ranges`, or `NO_EPHEMERIS` if none is valid and healthy."""
    transmit_s, index = compute_transmit_time_s(ranges), ranges.ephemeris_index.copy()
    assigned = np.flatnonzero(index >= 0)
    index[assigned[~table.is_valid_at(index[assigned], transmit_s[assigned])]] = NEAREST_EPHEMERIS
    unassigned = np.flatnonzero(index == NEAREST_EPHEMERIS)
    index[unassigned] = table.select_records(ranges.satellite[unassigned], transmit_s[unassigned])
    is_healthy = np.append(table.get_column("is_healthy"), False)[np.maximum(index, -1)]
    return np.where(is_healthy, index, NO_EPHEMERIS)


def build_geometry(ranges: RangeMeasurements, navigation: NavigationData, table: EphemerisTable) -> SatelliteGeometry:
    """Arrange the rows of `ranges` that have an ephemeris.

    Args:
        ranges: Measurements whose `ephemeris_index` comes from `resolve_ephemeris_index`.
        navigation: The source of the GPS-Galileo time offset.
        table: The ephemerides of `navigation`.
    """
    row = np.flatnonzero(ranges.ephemeris_index >= 0)
    ranges = ranges.select_rows(row)
    index, system_index = ranges.ephemeris_index, get_system_index(ranges.satellite)
    transmit_s = compute_transmit_time_s(ranges) - table.get_column("af0")[index]
    state = compute_record_states(table, index, transmit_s)
    clock_s = state.clock_s
    if ggto := navigation.ggto:
        applies = system_index == PVT_SYSTEMS.index("E")
        applies &= ranges.time_s[ranges.epoch] >= navigation.received_s.get("ggto", -np.inf)
        clock_s = clock_s + applies * (ggto.a0_s + ggto.a1 * (transmit_s - ggto.reference_gps_s))
    carrier_hz, orbit_sigma_m = _compute_carrier_hz(table)[index], _compute_orbit_sigma_m(table)[index]
    noise_m2 = np.fmax(_CODE_NOISE_M2_HZ * 10 ** (-ranges.cn0_dbhz.clip(10, 70) / 10), ranges.sigma_m**2)
    column = np.arange(len(row)) - np.searchsorted(ranges.epoch, ranges.epoch)
    shape = len(ranges.time_s), max(column.max(initial=0) + 1, MIN_SATELLITE_COUNT)

    def arrange_rows(values: Any) -> Any:
        matrix = np.zeros((*shape, *values.shape[1:]), values.dtype)
        matrix[ranges.epoch, column] = values
        return matrix

    return SatelliteGeometry(
        time_s=ranges.time_s,
        gps_s=ranges.gps_ns / SECOND_NS,
        row=arrange_rows(row + 1) - 1,
        satellite=arrange_rows(ranges.satellite),
        system_index=arrange_rows(system_index),
        position_m=arrange_rows(state.position_m),
        velocity_m_s=arrange_rows(state.velocity_m_s),
        range_m=arrange_rows(ranges.pseudorange_m + SPEED_OF_LIGHT_M_S * clock_s),
        range_rate_m_s=arrange_rows(SPEED_OF_LIGHT_M_S * (state.clock_rate - ranges.doppler_hz / carrier_hz)),
        variance_m2=arrange_rows(np.nan_to_num(noise_m2) + orbit_sigma_m**2),
        ionosphere_factor=arrange_rows((L1_HZ / carrier_hz) ** 2),
    )


def _compute_carrier_hz(table: EphemerisTable) -> Floats:
    channel = np.append(np.zeros(len(table.keplerian.satellite)), table.glonass.frequency_channel)
    return np.asarray(get_system_value(CARRIER_HZ, table.satellite) + GLONASS_CHANNEL_SPACING_HZ * channel)


def _compute_orbit_sigma_m(table: EphemerisTable) -> Floats:
    accuracy_m = np.append(table.keplerian.accuracy_m, np.full(len(table.glonass.satellite), _GLONASS_ACCURACY_M))
    sigma_m = get_system_value(_ACCURACY_FRACTION, table.satellite) * np.maximum(accuracy_m, _MIN_ACCURACY_M)
    return np.asarray(sigma_m * np.where(is_beidou_geo(table.satellite), _GEO_SIGMA_FACTOR, 1))
