"""Received power, AGC and the spectrum."""

from typing import NamedTuple

import numpy as np

from gnssrx.analysis.detect.arrays import Array, compute_max, fill_nan, hold_last_value
from gnssrx.analysis.detect.baseline import Scope
from gnssrx.analysis.detect.epochs import get_band_centre_hz, is_upper_band
from gnssrx.analysis.detect.statistics.cn0_change import compute_cn0_drop, get_common_rise_db
from gnssrx.analysis.detect.statistics.features import Features, Statistic, sum_over_groups
from gnssrx.pipeline.tap_observables import JAMMER_TYPES

MAX_SENSOR_AGE = 10
_MIN_BANDWIDTH_HZ = 2e6  # The narrowest front end, in which the satellites' own power matters most.
_MAX_ANTENNA_NOISE_RISE_DB = 3.0  # A covered antenna sees 290 K instead of the cold sky.


class _Sensor(NamedTuple):
    """An observable that measures received power. `sign` is -1 for a gain, and `min_sigma` is its nominal spread."""

    observable: str
    label: str
    unit: str
    sign: int
    min_sigma: float


_POWER = _Sensor("power_db", "received power", " dB", 1, 0.1)
_POWER_SENSORS = (
    _POWER,
    _Sensor("spectrum_power_db", "spectrum power", " dB", 1, 0.7),
    _Sensor("agc_db", "AGC gain", " dB", -1, 1.3),
    _Sensor("agc_count", "the AGC count", "", -1, 200),
)
_PEAK_SENSORS = (
    _Sensor("spectrum_peak_db", "the highest spectral line", " dB", 1, 1.5),
    _Sensor("jam_indicator", "the CW jamming indicator", "", 1, 20),
)
SENSOR_OBSERVABLES = tuple(sensor.observable for sensor in (*_POWER_SENSORS, *_PEAK_SENSORS))


class _Reading(NamedTuple):
    """For each group and epoch, the change of the sensor in its band that shows the largest rise of power."""

    sensor: _Sensor
    rise: Array
    rise_z: Array


def _read_sensors(features: Features, sensors: tuple[_Sensor, ...], from_reference: bool = False) -> list[_Reading]:
    readings, layout = [], features.layout
    for sensor in (sensor for sensor in sensors if features.has(sensor.observable)):
        keys, values = features.block.keyed[sensor.observable]
        if sensor.observable == "agc_db":  # Phones write 0 for a gain that they do not know.
            values = np.where(values == 0, np.nan, values)
        values = features.select_current(hold_last_value(values, MAX_SENSOR_AGE))
        baseline_keys = keys + 1  # A sensor may have the key 0.
        if from_reference:
            level, sigma = features.get_reference_level(sensor.observable, baseline_keys), np.zeros(1)
        else:
            level, sigma = features.baselines.estimate(sensor.observable, Scope.RECEIVER, baseline_keys, values)
        rise = sensor.sign * (values - level)
        rise_z = rise / np.hypot(sensor.min_sigma, sigma)
        # A sensor without a system letter serves the whole upper or lower L band.
        is_in_band = np.where(
            keys >> 16,
            get_band_centre_hz(keys) == layout.carriers_hz[:, None],
            is_upper_band(keys) == layout.is_upper_band[:, None],
        )
        by_group = (np.stack([compute_max(part[row]) for row in is_in_band]) for part in (rise, rise_z))
        readings.append(_Reading(sensor, *by_group))
    return readings


def _combine_readings(readings: list[_Reading], remark: str = "") -> Statistic | None:
    if not readings:
        return None
    rise_z = np.stack([reading.rise_z for reading in readings])

    def describe(group: int, epoch: int) -> str:
        sensor, rise, _ = readings[int(np.nanargmax(rise_z[:, group, epoch]))]
        return f"{sensor.label} changed by {sensor.sign * rise[group, epoch]:+.1f}{sensor.unit}{remark}"

    return Statistic(compute_max(rise_z), describe)


def _read_power(features: Features) -> list[_Reading]:
    return _read_sensors(features, _POWER_SENSORS)


def compute_power(features: Features) -> Statistic | None:
    return _combine_readings(features.compute_once(_read_power))


def compute_reference_power(features: Features) -> Statistic | None:
    if features.reference is None:
        return None
    return _combine_readings(_read_sensors(features, _POWER_SENSORS, True), " against the baseline file")


def compute_spectral_peak(features: Features) -> Statistic | None:
    return _combine_readings(_read_sensors(features, _PEAK_SENSORS))


def compute_noise_floor(features: Features) -> Statistic | None:
    """Return the power test where the loss of C/N0 fits added noise, and at most 0 elsewhere.

    A gain step costs far less C/N0 than it adds power. A covered antenna costs far more, and adds little power.
    """
    drop_db, readings = features.compute_once(compute_cn0_drop).values, []
    for reading in features.compute_once(_read_power):
        if reading.sensor is _POWER:
            is_gain_step = drop_db < np.minimum(reading.rise / 4, 3)
            is_covered = (reading.rise < _MAX_ANTENNA_NOISE_RISE_DB) & ~(drop_db <= 2 * reading.rise + 1)
            reading = reading._replace(rise_z=np.where(is_gain_step | is_covered, 0, reading.rise_z))
        readings.append(reading)
    return _combine_readings(readings)


def compute_excess_power(features: Features) -> Statistic | None:
    """Return the power test without the part that stronger satellites explain, as after the removal of a cover."""
    if not (readings := features.compute_once(_read_power)):
        return None
    if readings[0].sensor is _POWER:
        _, rise_db, rise_z = readings[0]
        now, before = (
            sum_over_groups(features.layout.is_same_carrier, fill_nan(10 ** (cn0_dbhz / 10)).sum(axis=1))
            for cn0_dbhz in (features.cn0_dbhz, features.cn0_baseline.level)
        )
        explained_db = np.maximum(10 * np.log10((_MIN_BANDWIDTH_HZ + now) / (_MIN_BANDWIDTH_HZ + before)), 0)
        excess_z = rise_z * np.clip(1 - explained_db / np.maximum(rise_db, 1e-3), 0, 1)
        readings = [_Reading(_POWER, rise_db, excess_z), *readings[1:]]
    return _combine_readings(readings, ", more than the tracked signals explain")


def compute_power_fall(features: Features) -> Statistic | None:
    readings = features.compute_once(_read_power)
    return _combine_readings([_Reading(sensor._replace(sign=-sensor.sign), -rise, -z) for sensor, rise, z in readings])


def compute_interference_end(features: Features) -> Statistic | None:
    """Return the rise of C/N0 while power falls by more than an antenna's noise temperature explains."""
    if not (readings := features.compute_once(_read_power)):
        return None
    has_fallen = [(z <= -5) & (rise <= -_MAX_ANTENNA_NOISE_RISE_DB) for _, rise, z in readings]
    return Statistic(
        get_common_rise_db(features) * np.any(has_fallen, axis=0),
        lambda *_: "C/N0 rose on most satellites as received power fell, so a jammer had been on until then",
    )


def compute_spectrum(features: Features) -> Statistic | None:
    """The front-end monitor decides each 0.1 s, from spectrum shape, kurtosis and periodicity."""
    if not features.has("jammer_fraction"):
        return None

    def describe(_: int, epoch: int) -> str:
        def get_value(name: str) -> float:
            return float(features.get_receiver_series(f"jammer_{name}")[epoch])

        jammer_type, period_s = JAMMER_TYPES[int(get_value("type"))], get_value("sweep_period_s")
        parts = [
            f"{jammer_type} jammer at {get_value('center_frequency_hz') / 1e3:+.0f} kHz in the samples",
            f"bandwidth {get_value('bandwidth_hz') / 1e6:.3g} MHz",
            f"{'sweep' if jammer_type == 'chirp' else 'pulse'} period {period_s * 1e6:.4g} us" if period_s > 0 else "",
            f"J/N {get_value('to_noise_db'):+.1f} dB",
            f"kurtosis {get_value('kurtosis'):.2f}",
        ]
        return ", ".join(filter(None, parts))

    return Statistic(features.get_receiver_series("jammer_fraction"), describe)
