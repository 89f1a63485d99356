"""Scenes from a position, a time and broadcast ephemerides, with true navigation messages."""

import functools
import logging
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.argument_types import check_argument_type
from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.core.recording import PathLike
from gnssrx.ingest.logs.rinex_nav import read_navigation
from gnssrx.navigation.ephemeris import Ephemeris, Ionosphere, NavigationData, select_ephemerides, stack_ephemerides
from gnssrx.navigation.gps_time import WEEK_S, convert_datetime_to_gps_s, convert_gps_s_to_datetime, get_leap_seconds
from gnssrx.navigation.messages.formats import FRAME_S, encode_message_symbols, quantise_ephemeris, quantise_ionosphere
from gnssrx.navigation.pvt.atmosphere import compute_ionosphere_delay_m, compute_troposphere_delay_m
from gnssrx.navigation.pvt.geodesy import compute_azimuth_elevation, convert_ecef_to_geodetic
from gnssrx.navigation.pvt.orbits import compute_satellite_state, compute_state_at_transmit_time
from gnssrx.signals.registry import SIGNALS, get_signal, parse_systems
from gnssrx.synth.constellation import SBAS_LONGITUDES_DEG, build_nominal_navigation_data, build_sbas_ephemeris
from gnssrx.synth.curves import Floats, evaluate_curve, integrate_curve, merge_breakpoint_times
from gnssrx.synth.geometry import get_breakpoint_times
from gnssrx.synth.labels import Label
from gnssrx.synth.options import FrontEndOptions
from gnssrx.synth.scene import Jammer, Place, Satellite, Scene
from gnssrx.synth.validation import require, require_keywords, require_range

DEFAULT_PLACE = Place(48.0, 11.0, 500.0)
DEFAULT_TIME = datetime(2024, 6, 1, 11, 59, 57)
"""Just before a frame, so that GPS ephemerides are complete after 21 s, and those of Galileo after 30 s."""

_ZENITH_CN0_DBHZ = {"G": 48.0, "E": 48.0, "J": 47.0, "S": 46.0}
_HORIZON_LOSS_DB = 11.0
_MASK_EDGE_DEG = 0.25
_ZERO_IONOSPHERE = Ionosphere((0.0,) * 4, (0.0,) * 4)

_logger = logging.getLogger(__name__)


class _Propagation(NamedTuple):
    """Pseudorange and carrier range with a perfect receiver clock, and the direction of arrival."""

    code_m: Floats
    carrier_m: Floats
    azimuth_rad: Floats
    elevation_rad: Floats


def sky_scene(
    place: Place = DEFAULT_PLACE,
    time: datetime = DEFAULT_TIME,
    nav: PathLike | Sequence[PathLike] | None = None,
    *,
    systems: str | Sequence[str] = "G",
    mask_deg: float = 7.0,
    jammers: Sequence[Jammer] = (),
    labels: Sequence[Label] = (),
    **settings: Unpack[FrontEndOptions],
) -> Scene:
    """Build the scene at an antenna from ephemerides, with satellite clocks, ionosphere and troposphere.

    Args:
        place: The antenna's position and motion.
        time: The first sample: GPS time, or civil time if it has a zone.
        nav: One or more RINEX navigation files. By default the constellations are nominal, as SBAS always is.
        systems: RINEX letters among G, E, J and S, such as "G,E", or "all" for every one that has ephemerides.
        mask_deg: Elevation mask.
        jammers, labels: As in `Scene`.
        **settings: The other fields of `Scene`, which `FrontEndOptions` lists.
    """
    check_argument_type("place", place, Place)
    check_argument_type("time", time, datetime)
    check_argument_type("systems", systems, str | Sequence[str])
    require_range("mask_deg", mask_deg, -90, 90)
    require_keywords(settings, FrontEndOptions.__annotations__, "a scene")
    given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    scene, start_gps_s = (
        Scene((), jammers=jammers, place=place, labels=labels, **given),
        convert_datetime_to_gps_s(time),
    )
    require(WEEK_S <= start_gps_s < 9000 * WEEK_S, f"Invalid time={time.isoformat()}: it must be from 1980 to 2150.")
    selected = parse_systems(systems, _ZENITH_CN0_DBHZ)
    is_required = "".join(systems).lower() != "all"
    if nav_paths := list_navigation_paths(nav):
        navigation = _read_navigation_files(nav_paths, selected, is_required, start_gps_s)
    else:
        end_gps_s = start_gps_s + math.ceil(scene.duration_s)
        navigation = build_nominal_navigation_data(start_gps_s - FRAME_S, end_gps_s + FRAME_S, selected)
    satellites = _SkyBuilder(navigation, place, start_gps_s, scene.duration_s, mask_deg).build_satellites(selected)
    absent = [system for system in selected if all(satellite.system != system for satellite in satellites)]
    message = (
        f"No {' or '.join(SIGNALS[system].label for system in absent)} satellite is above mask_deg={mask_deg:g} at"
        f" {place.latitude_deg:g}, {place.longitude_deg:g}.{' QZSS is visible at 35.7, 139.7.' * ('J' in absent)}"
    )
    require(bool(satellites), message)
    if absent and is_required:
        _logger.warning(message)
    leap_s = int(get_leap_seconds(start_gps_s - get_leap_seconds(start_gps_s)))
    start_time = convert_gps_s_to_datetime(start_gps_s - leap_s).replace(tzinfo=UTC)
    return replace(scene, satellites=satellites, start_time=start_time)


def list_navigation_paths(nav: PathLike | Sequence[PathLike] | None) -> list[str]:
    """Return the paths in the parameter `nav`, which may be a single one or None."""
    check_argument_type("nav", nav, PathLike | Sequence[PathLike] | None)
    return [os.fspath(path) for path in ([nav] if isinstance(nav, str | os.PathLike) else nav or ()) if path]


def _read_navigation_files(
    paths: list[str], systems: Sequence[str], is_required: bool, start_gps_s: float
) -> NavigationData:
    """Read `paths`, which must have ephemerides at `start_gps_s` for one of `systems`, or for each if `is_required`."""
    navigation, name = read_navigation(*paths), ", ".join(paths)
    navigation.ephemerides = [ephemeris for ephemeris in navigation.ephemerides if ephemeris.is_plausible]
    keplerian_systems = [system for system in systems if system != "S"]
    for group in keplerian_systems if is_required else [keplerian_systems]:
        label = " or ".join(SIGNALS[system].label for system in group)
        ephemerides = [ephemeris for ephemeris in navigation.ephemerides if ephemeris.satellite[0] in group]
        require(bool(ephemerides), f"{name} has no {label} ephemeris. Add a `nav` file, or change `systems`.")
        stacked = stack_ephemerides(ephemerides)
        first_s, last_s = stacked.validity_gps_s
        first_toe, last_toe = map(convert_gps_s_to_datetime, (stacked.toe_gps_s.min(), stacked.toe_gps_s.max()))
        require(
            bool(np.any((first_s <= start_gps_s) & (start_gps_s <= last_s))),
            f"{name} has no {label} ephemeris for time={convert_gps_s_to_datetime(start_gps_s).isoformat()}."
            f" Its ephemerides run from {first_toe:%Y-%m-%dT%H:%M} to {last_toe:%Y-%m-%dT%H:%M}.",
        )
    return navigation


class _SkyBuilder:
    """Signals follow the ephemerides as the message quantises them, so that a receiver's model agrees exactly."""

    def __init__(
        self, navigation: NavigationData, place: Place, start_gps_s: float, duration_s: float, mask_deg: float
    ) -> None:
        self._navigation, self._place, self._start_gps_s, self._mask_deg = navigation, place, start_gps_s, mask_deg
        self._ionosphere = quantise_ionosphere(navigation.ionosphere or _ZERO_IONOSPHERE)
        time_s = get_breakpoint_times(duration_s)
        self._time_s = np.union1d(time_s, merge_breakpoint_times(*place.velocity_m_s).clip(0, time_s[-1]))
        first_frame_gps_s = int((start_gps_s - 1) // FRAME_S) * FRAME_S
        self._frames_gps_s = np.arange(first_frame_gps_s, start_gps_s + time_s[-1] + 1, FRAME_S, dtype=np.float64)
        self._receiver_m = place.position_m(self._time_s)
        velocity_m_s = np.stack([evaluate_curve(each, self._time_s) for each in (*place.velocity_m_s, 0.0)], axis=-1)
        self._velocity_m_s = place.convert_to_ecef_m(velocity_m_s) - place.position_m(0)

    def build_satellites(self, systems: Sequence[str]) -> list[Satellite]:
        """Return the satellites of `systems` that are above the mask at any time."""
        ephemerides_by_name = defaultdict(list)
        for ephemeris in self._navigation.ephemerides:
            ephemerides_by_name[ephemeris.satellite].append(ephemeris)
        satellites = []
        for signal in (SIGNALS[system] for system in systems):
            for name in map(signal.format_satellite, signal.prns):
                if name in SBAS_LONGITUDES_DEG:
                    satellites.append(self._build_sbas_satellite(name))
                elif name in ephemerides_by_name:
                    satellites.append(self._build_keplerian_satellite(name, ephemerides_by_name[name]))
        return [satellite for satellite in satellites if satellite]

    def _build_keplerian_satellite(self, name: str, ephemerides: list[Ephemeris]) -> Satellite | None:
        by_frame = select_ephemerides(ephemerides, np.full(len(self._frames_gps_s), name), self._frames_gps_s)
        by_time = by_frame[np.searchsorted(self._frames_gps_s, self._start_gps_s + self._time_s, "right") - 1]
        used, rows = np.unique(by_time, return_inverse=True)
        orbits = stack_ephemerides([quantise_ephemeris(ephemerides[index]) for index in used], rows)
        if not (satellite := self._build_signal(name, orbits, by_time >= 0)):
            return None
        frames = [
            encode_message_symbols(ephemerides[index], self._navigation, int(gps_s))
            for index, gps_s in zip(by_frame, self._frames_gps_s, strict=True)
        ]
        return replace(satellite, bits=np.concatenate(frames))

    def _build_sbas_satellite(self, name: str) -> Satellite | None:
        from gnssrx.synth.sbas_message import encode_sbas_symbols  # only SBAS scenes pay for its imports

        orbit = build_sbas_ephemeris(name, self._start_gps_s)
        if not (satellite := self._build_signal(name, orbit, True)):
            return None
        compute_state = functools.partial(compute_satellite_state, orbit)
        bits = encode_sbas_symbols(compute_state, int(self._frames_gps_s[0]), FRAME_S * len(self._frames_gps_s))
        return replace(satellite, bits=bits)

    def _build_signal(self, name: str, orbit: Ephemeris, is_valid: NDArray[np.bool_] | bool) -> Satellite | None:
        """Return the signal without its data symbols, or None if it is never above the mask."""
        signal, time_s, now = get_signal(name), self._time_s, self._propagate(orbit, 0)
        elevation_deg = np.degrees(now.elevation_rad)
        visibility = np.clip((elevation_deg - self._mask_deg) / _MASK_EDGE_DEG, 0, 1) * is_valid
        if not visibility.any():
            return None
        cn0_dbhz = _ZENITH_CN0_DBHZ[signal.system] - _HORIZON_LOSS_DB * (1 - np.sin(now.elevation_rad)) ** 2
        cn0_dbhz += math.sin(11 * signal.parse_prn(name))  # transmit powers differ
        cycles_per_m = signal.carrier_hz / SPEED_OF_LIGHT_M_S
        range_rate_m_s = self._propagate(orbit, 0.5).carrier_m - self._propagate(orbit, -0.5).carrier_m
        doppler_hz = np.column_stack([time_s, -range_rate_m_s * cycles_per_m])
        # The delay takes up what Doppler does not explain, so that the code phase is exact at every breakpoint.
        delay_chips = signal.chip_rate_hz * (
            self._frames_gps_s[0] - self._start_gps_s + now.code_m / SPEED_OF_LIGHT_M_S
        )
        delay_chips += integrate_curve(doppler_hz, time_s) / signal.cycles_per_chip
        return Satellite(
            name,
            float(cn0_dbhz.max()),
            doppler_hz,
            np.column_stack([time_s, delay_chips]),
            phase_cycles=float(-now.carrier_m[0] * cycles_per_m % 1),
            amplitude=np.column_stack([time_s, visibility * 10 ** ((cn0_dbhz - cn0_dbhz.max()) / 20)]),
            azimuth_deg=np.column_stack([time_s, np.degrees(np.unwrap(now.azimuth_rad))]),
            elevation_deg=np.column_stack([time_s, elevation_deg]),
        )

    def _propagate(self, orbit: Ephemeris, lag_s: float) -> _Propagation:
        """Evaluate `lag_s` after each breakpoint, with the antenna extrapolated at its instantaneous velocity."""
        receiver_m, gps_s = self._receiver_m + lag_s * self._velocity_m_s, self._start_gps_s + self._time_s + lag_s
        state, range_m = compute_state_at_transmit_time(orbit, receiver_m, gps_s)
        latitude, longitude, height_m = convert_ecef_to_geodetic(receiver_m)
        azimuth, elevation = compute_azimuth_elevation(state.position_m - receiver_m, latitude, longitude)
        troposphere_m = compute_troposphere_delay_m(latitude, height_m, elevation)
        ionosphere_m = compute_ionosphere_delay_m(self._ionosphere, latitude, longitude, azimuth, elevation, gps_s)
        common_m = range_m - SPEED_OF_LIGHT_M_S * state.clock_s + troposphere_m
        return _Propagation(common_m + ionosphere_m, common_m - ionosphere_m, azimuth, elevation)
