"""Ionospheric and tropospheric delays of the code at L1. The ionosphere advances the carrier by the same amount.

The functions share their parameters: the receiver's `latitude_rad`, `longitude_rad` and ellipsoidal `height_m`, the
satellite's `azimuth_rad` and `elevation_rad`, and the time `gps_s`. All are broadcast against each other.
"""

import numpy as np
from numpy.typing import ArrayLike

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.navigation.ephemeris import Ionosphere, NeQuick
from gnssrx.navigation.gps_time import DAY_S, SECOND_NS, Floats, convert_gps_ns_to_datetime64
from gnssrx.signals.bands import L1_HZ

_RELATIVE_HUMIDITY = 0.7
_TROPOPAUSE_HEIGHT_M = 11_000.0
_STRATOSPHERE_SCALE_HEIGHT_M = 6_342.0

_L1_DELAY_M_PER_TECU = 40.3e16 / L1_HZ**2
_SHELL_RADIUS_RATIO = 6371 / (6371 + 450)
_MAGNETIC_POLE_LATITUDE_RAD, _MAGNETIC_POLE_LONGITUDE_RAD = np.radians([79.74, -71.78])


def compute_ionosphere_delay_m(
    model: Ionosphere,
    latitude_rad: ArrayLike,
    longitude_rad: ArrayLike,
    azimuth_rad: ArrayLike,
    elevation_rad: ArrayLike,
    gps_s: ArrayLike,
) -> Floats:
    """Evaluate the Klobuchar `model` (IS-GPS-200, figure 20-4), whose angles are in semicircles."""
    elevation = np.maximum(elevation_rad, 0) / np.pi
    central_angle = 0.0137 / (elevation + 0.11) - 0.022
    latitude = np.clip(np.divide(latitude_rad, np.pi) + central_angle * np.cos(azimuth_rad), -0.416, 0.416)
    longitude = np.divide(longitude_rad, np.pi) + central_angle * np.sin(azimuth_rad) / np.cos(np.pi * latitude)
    magnetic_latitude = latitude + 0.064 * np.cos(np.pi * (longitude - 1.617))
    amplitude_s = np.maximum(np.polyval(model.alpha[::-1], magnetic_latitude), 0)
    period_s = np.maximum(np.polyval(model.beta[::-1], magnetic_latitude), 72_000)
    phase = 2 * np.pi * (np.add(DAY_S / 2 * longitude, gps_s) % DAY_S - 50_400) / period_s
    square = phase * phase
    daytime_s = np.where(np.abs(phase) < 1.57, amplitude_s * (1 - square / 2 + square * square / 24), 0)
    return np.asarray(SPEED_OF_LIGHT_M_S * (1 + 16 * (0.53 - elevation) ** 3) * (5e-9 + daytime_s))


def compute_ntcm_delay_m(
    model: NeQuick,
    latitude_rad: ArrayLike,
    longitude_rad: ArrayLike,
    azimuth_rad: ArrayLike,
    elevation_rad: ArrayLike,
    gps_s: ArrayLike,
) -> Floats:
    """Evaluate NTCM-G, the closed-form alternative to NeQuick-G that uses the same broadcast coefficients `model`."""
    zenith_angle = np.pi / 2 - np.maximum(elevation_rad, 0)
    central_angle = zenith_angle - np.arcsin(_SHELL_RADIUS_RATIO * np.sin(zenith_angle))
    sin_central, cos_central = np.sin(central_angle), np.cos(central_angle)
    latitude = np.arcsin(np.sin(latitude_rad) * cos_central + np.cos(latitude_rad) * sin_central * np.cos(azimuth_rad))
    longitude = longitude_rad + np.arcsin(np.clip(sin_central * np.sin(azimuth_rad) / np.cos(latitude), -1, 1))
    magnetic_latitude = np.arcsin(
        np.sin(latitude) * np.sin(_MAGNETIC_POLE_LATITUDE_RAD)
        + np.cos(latitude) * np.cos(_MAGNETIC_POLE_LATITUDE_RAD) * np.cos(longitude - _MAGNETIC_POLE_LONGITUDE_RAD)
    )
    date = convert_gps_ns_to_datetime64(np.multiply(gps_s, SECOND_NS))
    day_of_year = (date - date.astype("datetime64[Y]")) // np.timedelta64(1, "D") + 1
    declination = np.radians(23.44) * np.sin(np.radians(0.9856 * (day_of_year - 80.7)))
    hour_angle = 2 * np.pi * np.mod(gps_s, DAY_S) / DAY_S + longitude

    harmonics = 0.92519 * np.cos(hour_angle - 2 * np.pi * 14 / 24)
    harmonics += 0.16951 * np.cos(2 * hour_angle) + 0.00443 * np.sin(2 * hour_angle)
    harmonics += 0.06626 * np.cos(3 * hour_angle) + 0.00899 * np.sin(3 * hour_angle)
    noon_cosine = np.cos(latitude - declination)
    diurnal = noon_cosine + 0.4 + (noon_cosine - 2 / np.pi * latitude * np.sin(declination)) * harmonics
    day_rad = 2 * np.pi / 365.25
    seasonal = 1 + 0.21289 * np.cos(day_rad * (day_of_year - 18)) - 0.15414 * np.cos(2 * day_rad * (day_of_year - 6))
    geomagnetic = 1 - 0.38439 * np.cos(magnetic_latitude)
    magnetic_deg = np.degrees(magnetic_latitude)
    crests = 1 + 1.14023 * np.exp(-(((magnetic_deg - 16) / 12) ** 2) / 2)
    crests += 1.20556 * np.exp(-(((magnetic_deg + 10) / 13) ** 2) / 2)
    ai0, ai1, ai2 = model
    ionisation_sfu = np.sqrt(abs(ai0**2 + 1633.33 * ai1**2 + 4_802_000 * ai2**2 + 3266.67 * ai0 * ai2))
    vertical_tecu = diurnal * seasonal * geomagnetic * crests * (1.41808 + 0.13985 * ionisation_sfu)
    mapping = 1 / np.sqrt(1 - (_SHELL_RADIUS_RATIO * np.sin(0.9782 * zenith_angle)) ** 2)
    return np.asarray(_L1_DELAY_M_PER_TECU * mapping * vertical_tecu)


def compute_troposphere_delay_m(latitude_rad: ArrayLike, height_m: ArrayLike, elevation_rad: ArrayLike) -> Floats:
    """Evaluate Saastamoinen's zenith delays in a standard atmosphere, with the Black and Eisner mapping function."""
    clipped_height_m = np.clip(height_m, -500, _TROPOPAUSE_HEIGHT_M)
    temperature_k = 288.15 - 0.0065 * clipped_height_m
    pressure_hpa = 1013.25 * (temperature_k / 288.15) ** 5.2559
    vapour_hpa = _RELATIVE_HUMIDITY * 6.112 * np.exp(17.62 * (temperature_k - 273.15) / (temperature_k - 30.03))
    gravity_factor = 1 - 0.00266 * np.cos(np.multiply(2, latitude_rad)) - 2.8e-7 * clipped_height_m
    zenith_m = 0.0022768 * pressure_hpa / gravity_factor + 0.002277 * (1255 / temperature_k + 0.05) * vapour_hpa
    decay = np.exp(-np.maximum(np.subtract(height_m, _TROPOPAUSE_HEIGHT_M), 0) / _STRATOSPHERE_SCALE_HEIGHT_M)
    return np.asarray(zenith_m * decay * 1.001 / np.sqrt(0.002001 + np.sin(elevation_rad) ** 2))
