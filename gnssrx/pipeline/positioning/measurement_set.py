"""Measurements with their navigation data, and the fixes that follow from them."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.core.tracks import SECOND_PEAK_DTYPE, Event
from gnssrx.ingest.logs.record import Log
from gnssrx.ingest.logs.rinex_nav import read_navigation
from gnssrx.navigation.ephemeris import EphemerisTable, NavigationData
from gnssrx.navigation.gps_time import SECOND_NS, Floats, convert_gps_s_to_datetime
from gnssrx.navigation.measurements.record import NEAREST_EPHEMERIS, NO_EPHEMERIS, RangeMeasurements
from gnssrx.navigation.messages.assembly import EPHEMERIS_CHANGE, MessageDecoder
from gnssrx.navigation.pvt.geometry import MIN_SATELLITE_COUNT, compute_transmit_time_s, resolve_ephemeris_index
from gnssrx.navigation.pvt.raim import DEFAULT_FALSE_ALARM
from gnssrx.navigation.pvt.solver import DEFAULT_MASK_DEG, Fixes, solve_pvt
from gnssrx.navigation.systems import PVT_SYSTEMS, SYSTEM_NAMES, Systems, list_systems, select_pvt_systems
from gnssrx.pipeline.positioning.log_measurements import extract_frames, extract_ranges
from gnssrx.signals.bands import L1_HZ

RANGING_OBSERVABLES = ("pseudorange_m", "pseudorange_sigma_m", "doppler_hz", "cn0_dbhz")
"""The observables of a log that a fix uses."""

_RINEX_TIME_RESOLUTION_NS = 100

_logger = logging.getLogger(__name__)


class NoFixError(GnssrxError):
    """The input is valid, but has too few measurements or ephemerides for a position."""


class EphemerisStore:
    """The navigation files of a run: `nav`, one path or several, and those found among its other inputs."""

    def __init__(self, nav: PathLike | Sequence[PathLike] | None = None) -> None:
        self.paths = [] if nav is None else [nav] if isinstance(nav, str | os.PathLike) else list(nav)
        self.navigation = read_navigation(*self.paths)
        self.names = [str(path) for path in self.paths]


@dataclass(frozen=True)
class MeasurementSet:
    """`week_source` says what gave the week. `clock_segment` is set for tracks, and counts clock resets by epoch.

    `peak_searches` is `Tracks.second_peaks`, if second peaks are included.
    """

    source: str
    ranges: RangeMeasurements
    navigation: NavigationData
    events: list[Event] = field(default_factory=list)
    week_source: str = "the log"
    clock_segment: NDArray[np.intp] | None = None
    peak_searches: NDArray[np.void] = field(default_factory=lambda: np.empty(0, SECOND_PEAK_DTYPE))


def extract_measurements(log: Log, store: EphemerisStore, systems: Systems | None = None) -> MeasurementSet:
    """Return the L1 measurements of `log`, with the navigation data in it and in `store`.

    `systems` is as for `select_pvt_systems`. `NoFixError` is raised if there is no pseudorange.
    """
    ranges = extract_ranges(log)
    if not len(ranges.epoch):
        raise NoFixError(
            f"{log.source}: holds no L1 pseudoranges with a time. A position needs RINEX code observations, "
            "UBX RXM-RAWX, RTCM MSM, SBF MeasEpoch, GRID channel.mat or Android Raw rows."
        )
    selected = select_pvt_systems(systems, list_systems(ranges.satellite), log.source)
    ranges, decoder, navigation = ranges.select_systems(selected), MessageDecoder(), NavigationData()
    decoder.process_frames(extract_frames(log, {*selected, "G"}))  # GPS supplies the ionosphere model for all
    navigation.merge(log.navigation or NavigationData())
    navigation.merge(store.navigation)
    ranges, navigation = attach_navigation(ranges, decoder, navigation)
    check_navigation_files(log.source, ranges, store)
    return MeasurementSet(log.source, ranges, navigation, [e for e in decoder.events if e.satellite[0] in selected])


def attach_navigation(
    ranges: RangeMeasurements, decoder: MessageDecoder, external: NavigationData, *, causal: bool = False
) -> tuple[RangeMeasurements, NavigationData]:
    """Return `ranges` with its `ephemeris_index`, and the navigation data to which that refers.

    What a satellite itself broadcast, in `decoder`, has priority, because that is what a victim receiver would use.
    `external` supplies the rest. If `causal`, no row uses decoded data that was received after its epoch.
    """
    navigation = NavigationData()
    navigation.merge(external)
    decoder.add_ephemerides(navigation)
    decoder.add_corrections(navigation, causal=causal)
    time_s = ranges.time_s[ranges.epoch]
    index = decoder.find_ephemeris_index(navigation, ranges.satellite, ranges.peak_index, time_s, causal=causal)
    if causal and len(rows := np.flatnonzero(index == NEAREST_EPHEMERIS)):
        selected = EphemerisTable(external).select_records(
            ranges.satellite[rows], compute_transmit_time_s(ranges)[rows]
        )
        glonass_shift = len(navigation.ephemerides) - len(external.ephemerides)
        index[rows] = np.where(
            selected < 0, NO_EPHEMERIS, selected + glonass_shift * (selected >= len(external.ephemerides))
        )
    return ranges._replace(ephemeris_index=index), navigation


def check_navigation_files(source: str, ranges: RangeMeasurements, store: EphemerisStore) -> None:
    """Raise `GnssrxError` if the files named for `store` cover no epoch of `ranges`, which come from `source`."""
    if not (store.paths and len(ranges.epoch)):
        return
    table, gps_s = EphemerisTable(store.navigation), np.unique(ranges.gps_ns[ranges.epoch]) / SECOND_NS
    start_s, end_s = table.get_column("validity_gps_s")
    if np.all(np.searchsorted(gps_s, start_s) == np.searchsorted(gps_s, end_s)):
        raise GnssrxError(
            f"{', '.join(store.names)}: its ephemerides are for {_format_span(table.get_column('toe_gps_s'))}, "
            f"and none is valid for {source}, of {_format_span(gps_s)}. Give the navigation file of that day."
        )


def _format_span(gps_s: Floats) -> str:
    return " to ".join(f"{convert_gps_s_to_datetime(limit_s):%Y-%m-%d %H:%M}" for limit_s in (gps_s.min(), gps_s.max()))


def compute_pvt(
    measurements: MeasurementSet, mask_deg: float = DEFAULT_MASK_DEG, false_alarm: float = DEFAULT_FALSE_ALARM
) -> tuple[MeasurementSet, Fixes]:
    """Solve `measurements` as `solve_pvt` does, after `check_measurements` and followed by `set_receiver_clock`."""
    check_measurements(measurements)
    fixes = solve_pvt(measurements.ranges, measurements.navigation, mask_deg=mask_deg, false_alarm=false_alarm)
    return set_receiver_clock(measurements, fixes)


def check_measurements(measurements: MeasurementSet) -> None:
    """Raise `NoFixError` if no epoch of `measurements` can have a fix, and log what is missing otherwise."""
    source, navigation = measurements.source, measurements.navigation
    ranges = measurements.ranges.select_rows(np.isfinite(measurements.ranges.pseudorange_m))
    systems = ", ".join(SYSTEM_NAMES[system] for system in list_systems(ranges.satellite) if system in PVT_SYSTEMS)
    if (max_count := np.bincount(ranges.epoch).max(initial=0)) < MIN_SATELLITE_COUNT:
        raise NoFixError(
            f"{source}: at most {max_count} {systems or 'GNSS'} satellite(s) have a pseudorange at one epoch, "
            f"and a position needs {MIN_SATELLITE_COUNT}."
        )
    has_ephemeris = resolve_ephemeris_index(ranges, EphemerisTable(navigation)) >= 0
    if (max_count := np.bincount(ranges.epoch[has_ephemeris]).max(initial=0)) < MIN_SATELLITE_COUNT:
        hint = "" if measurements.clock_segment is None else " Decoding an ephemeris takes up to 37 s of lock."
        day = convert_gps_s_to_datetime(ranges.gps_ns[ranges.epoch[0]] / SECOND_NS).date()
        raise NoFixError(
            f"{source}: {max_count} of its satellites have a healthy ephemeris, and a position needs "
            f"{MIN_SATELLITE_COUNT}.{hint} Give a RINEX navigation file ({systems}) of {day} with `nav`."
        )
    for system in sorted(set(list_systems(ranges.satellite)) - set(list_systems(ranges.satellite[has_ephemeris]))):
        _logger.warning(
            "%s: %s is not used, because it has no ephemeris. Give one with `nav`.", source, SYSTEM_NAMES[system]
        )
    if len(missing := ranges.satellite[~has_ephemeris]):
        names = ", ".join(np.unique(missing))
        _logger.info(
            "%s: excluded %d pseudorange(s) of %s, which have no healthy ephemeris.", source, len(missing), names
        )
    if not (navigation.ionosphere or any(navigation.nequick or ())):
        _logger.info("%s: no ionosphere model, so only the night-time delay is corrected. `nav` supplies one.", source)
    if change_count := sum(event.kind.startswith(EPHEMERIS_CHANGE) for event in measurements.events):
        _logger.info("%s: a satellite's ephemeris changed %d time(s).", source, change_count)
    for event in measurements.events:
        if not event.kind.startswith(EPHEMERIS_CHANGE):
            _logger.warning("%s: at %.1f s, %s: %s.", source, event.time_s, event.satellite, event.kind)


def set_receiver_clock(measurements: MeasurementSet, fixes: Fixes, where: Any = True) -> tuple[MeasurementSet, Fixes]:
    """Shift the clock of `measurements` from tracks, and of their `fixes`, so that its bias starts near zero.

    The clock is set at the first fix without a RAIM alarm in each clock segment, among those that `where` selects.
    It then runs free, so a time push shows in its bias. The clock of a log is left unchanged.
    """
    if (segment := measurements.clock_segment) is None:
        return measurements, fixes
    valid_epochs = np.flatnonzero(np.isfinite(fixes.clock_bias_m) & ~fixes.raim_alarm & where)
    segments, first = np.unique(segment[valid_epochs], return_index=True)
    bias_ns = fixes.clock_bias_m[valid_epochs[first]] / SPEED_OF_LIGHT_M_S * SECOND_NS
    shifts_ns = np.zeros(segment.max() + 1, np.int64)
    shifts_ns[segments] = np.round(bias_ns / _RINEX_TIME_RESOLUTION_NS) * _RINEX_TIME_RESOLUTION_NS
    shift_ns, ranges = shifts_ns[segment], measurements.ranges
    shift_s: Any = shift_ns / SECOND_NS
    ranges = ranges._replace(
        gps_ns=ranges.gps_ns - shift_ns,
        pseudorange_m=ranges.pseudorange_m - SPEED_OF_LIGHT_M_S * shift_s[ranges.epoch],
        carrier_phase_cycles=ranges.carrier_phase_cycles - np.round(L1_HZ * shift_s[ranges.epoch]),
    )
    return replace(measurements, ranges=ranges), fixes._replace(
        clock_bias_m=fixes.clock_bias_m - SPEED_OF_LIGHT_M_S * shift_s,
        system_clock_bias_m=fixes.system_clock_bias_m - SPEED_OF_LIGHT_M_S * shift_s[:, None],
    )
