"""Exact measurements and ideal tracks of simulated satellites, generated without samples."""

from datetime import datetime

import numpy as np

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.core.recording import SampleMetadata
from gnssrx.core.tracks import FrontEnd, Tracks
from gnssrx.navigation.ephemeris import select_ephemerides, stack_ephemerides
from gnssrx.navigation.gps_time import convert_datetime_to_gps_s
from gnssrx.navigation.measurements.record import build_range_measurements
from gnssrx.navigation.pvt.atmosphere import compute_ionosphere_delay_m, compute_troposphere_delay_m
from gnssrx.navigation.pvt.geodesy import compute_azimuth_elevation, convert_ecef_to_geodetic
from gnssrx.navigation.pvt.orbits import compute_state_at_transmit_time
from gnssrx.signals.bands import L1_HZ
from gnssrx.synth.constellation import build_nominal_navigation_data

START_GPS_S = int(convert_datetime_to_gps_s(datetime(2024, 6, 1, 12)))
POSITION_M = np.array([4197160.8, 815845.4, 4716876.3])
NAVIGATION = build_nominal_navigation_data(START_GPS_S, START_GPS_S + 3600, "GEJ")


def get_ephemeris(satellite):
    return next(ephemeris for ephemeris in NAVIGATION.ephemerides if ephemeris.satellite == satellite)


def build_true_ranges(epoch_count=5, velocity_m_s=(0, 0, 0), bias_m=0.0, seed=None, systems="G", position_m=POSITION_M):
    """Return the satellites above 12 degrees at 1 Hz. A `seed` adds 1.7 m of noise, about as RAIM's model expects."""
    names = sorted({ephemeris.satellite for ephemeris in NAVIGATION.ephemerides if ephemeris.satellite[0] in systems})
    epoch, satellite = np.repeat(np.arange(epoch_count), len(names)), np.tile(names, epoch_count)
    gps_s = START_GPS_S + epoch.astype(float)
    orbits = stack_ephemerides(NAVIGATION.ephemerides, select_ephemerides(NAVIGATION.ephemerides, satellite, gps_s))

    def compute_path(delay_s):
        receiver_m = position_m + np.outer(epoch + delay_s, velocity_m_s)
        state, range_m = compute_state_at_transmit_time(
            orbits, receiver_m, gps_s + delay_s - bias_m / SPEED_OF_LIGHT_M_S
        )
        return receiver_m, state.position_m, range_m - SPEED_OF_LIGHT_M_S * state.clock_s

    receiver_m, satellite_m, range_m = compute_path(0)
    latitude, longitude, height_m = convert_ecef_to_geodetic(receiver_m)
    azimuth, elevation = compute_azimuth_elevation(satellite_m - receiver_m, latitude, longitude)
    range_m += bias_m + compute_troposphere_delay_m(latitude, height_m, elevation)
    range_m += compute_ionosphere_delay_m(NAVIGATION.ionosphere, latitude, longitude, azimuth, elevation, gps_s)
    range_m += 0 if seed is None else np.random.default_rng(seed).normal(0, 1.7, len(epoch))
    doppler_hz = (compute_path(-0.5)[2] - compute_path(0.5)[2]) * L1_HZ / SPEED_OF_LIGHT_M_S
    time_s = np.arange(epoch_count)
    ranges = build_range_measurements(
        time_s, (START_GPS_S + time_s) * 10**9, epoch, satellite, range_m, doppler_hz=doppler_hz, cn0_dbhz=45
    )
    return ranges.select_rows(elevation > np.radians(12))


def build_ideal_rows(scene, satellite, noise_sigma=0.1):
    """Return the rows of a perfect tracking channel. Odd PRNs lock with inverted polarity."""
    signal, rng = satellite.signal, np.random.default_rng(satellite.prn)
    end_s = scene.duration_s - 2 * signal.code_period_s
    first, last = scene.code_phase_chips(satellite, [0, end_s]) // signal.code_length_chips
    period = np.arange(first + 1, last).astype(int)
    time_s = (period - first) * signal.code_period_s
    for _ in range(2):
        time_s -= (scene.code_phase_chips(satellite, time_s) - signal.code_length_chips * period) / signal.chip_rate_hz
    bits, polarity = scene.get_data_bits(satellite), 1 - 2 * (satellite.prn % 2)
    symbols = polarity * (1.0 - 2 * bits[period // signal.symbol_periods % len(bits)])
    noise = noise_sigma * rng.normal(size=(len(period), 8)).view(complex)
    prompt = polarity * np.take(signal.secondary_code, period, mode="wrap") if signal.has_pilot else symbols
    return {
        "time_s": time_s,
        "taps": (np.outer(prompt, [0.5, 1, 0.5]) + noise[:, :3]).astype(np.complex64),
        "doppler_hz": scene.doppler_hz(satellite, time_s).astype(np.float32),
        "carrier_phase_cycles": scene.carrier_phase_cycles(satellite, time_s) + satellite.prn % 2 / 2,
        "cn0_dbhz": np.full(len(period), 45, np.float32),
        "locked": np.ones(len(period), bool),
    } | ({"data_prompt": (symbols + noise[:, 3]).astype(np.complex64)} if signal.has_pilot else {})


def build_ideal_tracks(scene, noise_sigma=0.1):
    """Return the tracks of a perfect receiver."""
    channels = {satellite.name: build_ideal_rows(scene, satellite, noise_sigma) for satellite in scene.satellites}
    time_s = np.arange(round(scene.duration_s * 100)) / 100
    front_end = FrontEnd(time_s, np.full(len(time_s), 100, np.float32), np.empty(0), np.empty((0, 1)), np.zeros(1))
    return Tracks(
        "ideal", SampleMetadata("ci8", 4e6), np.array([-0.5, 0, 0.5]), channels, front_end, 0, scene.duration_s
    )
