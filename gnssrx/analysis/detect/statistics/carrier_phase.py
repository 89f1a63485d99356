"""Steps of carrier phase and amplitude, as a second signal causes when it is added to a tracked one.

An obstacle changes amplitude and not phase, and a reflection adds less than the direct signal. Motion changes phase
and not amplitude, and leaves a residual in the fit, as fading does.
"""

import numpy as np

from gnssrx.analysis.detect.arrays import Array, OrderStatistics, count_finite, fill_nan
from gnssrx.analysis.detect.statistics.features import Features, Statistic

# A phase step is fitted, with a quadratic, to epochs on both sides of a gap in which the second signal may ramp up.
_BEFORE_COUNT, _GAP_COUNT, _AFTER_COUNT = 8, 3, 2
LAG_EPOCH_COUNT = _AFTER_COUNT
_FIT_EPOCHS = np.r_[:_BEFORE_COUNT, _BEFORE_COUNT + _GAP_COUNT : _BEFORE_COUNT + _GAP_COUNT + _AFTER_COUNT]
_FIT_DESIGN = np.column_stack([np.vander(_FIT_EPOCHS, 3), _FIT_EPOCHS >= _BEFORE_COUNT])
_STEP_WEIGHTS = np.linalg.pinv(_FIT_DESIGN)[-1]
_RESIDUAL_PROJECTION = np.eye(len(_FIT_EPOCHS)) - _FIT_DESIGN @ np.linalg.pinv(_FIT_DESIGN)
_MAX_FIT_RESIDUAL_CYCLES = 0.015
_MIN_AMPLITUDE_CHANGE_DB = 2.0
_MAX_STEADY_RANGE_DB = 2.5
_STEP_ERROR_FACTOR = 2.0
_MAX_QUIET_CLOCK_CYCLES = 0.005
_MIN_DIFFERENTIAL_AMPLITUDE = 0.2
_MIN_SATELLITE_COUNT = 5


def compute_carrier_phase(features: Features) -> Statistic | None:
    """Return the quadrature amplitude of the added signal, relative to the old one, that a third of satellites reach.

    The fit is made only where C/N0 changes on enough satellites, and the statistic is 0 elsewhere.
    """
    if not features.has("carrier_phase_cycles", "cn0_dbhz"):
        return None
    select, channels, lag = features.select_current, features.block.channels, _GAP_COUNT + _AFTER_COUNT
    cn0_change_db = features.cn0_dbhz - select(features.cn0_history_dbhz, lag)
    count = count_finite(cn0_change_db + select(channels["carrier_phase_cycles"]).astype(np.float32))
    is_testable = (count >= _MIN_SATELLITE_COUNT) & features.layout.is_upper_band[:, None]
    has_changed = (np.abs(cn0_change_db) >= _MIN_AMPLITUDE_CHANGE_DB).sum(axis=1) >= np.maximum(3, 0.35 * count)
    group, epoch = np.nonzero(is_testable & has_changed & (cn0_change_db >= _MIN_AMPLITUDE_CHANGE_DB).any(axis=1))

    def gather_fit_epochs(values: Array) -> Array:
        """Return [candidate, slot, fit epoch]."""
        extended = select(values, history=int(_FIT_EPOCHS[-1]))
        return np.moveaxis(extended[group[:, None], :, epoch[:, None] + _FIT_EPOCHS], 1, -1)

    cn0_dbhz = gather_fit_epochs(features.cn0_history_dbhz)
    power_db = gather_fit_epochs(channels["prompt_power_db"]) if features.has("prompt_power_db") else cn0_dbhz
    amplitude = 10 ** ((power_db[..., -1] - power_db[..., _BEFORE_COUNT - 1]) / 20)
    amplitude[~(np.ptp(cn0_dbhz[..., :_BEFORE_COUNT], axis=-1) <= _MAX_STEADY_RANGE_DB)] = np.nan
    values = np.where(is_testable, 0.0, np.nan)
    phase_cycles = gather_fit_epochs(channels["carrier_phase_cycles"])
    values[group, epoch] = _fit_added_signal(phase_cycles, amplitude, count[group, epoch])
    return Statistic(values, lambda *_: "carrier phase and amplitude stepped together, as when a signal is added")


def _compute_rms_cycles(residual: Array) -> Array:
    return np.asarray(np.sqrt((residual**2).sum(axis=-1) / (len(_FIT_EPOCHS) - _FIT_DESIGN.shape[1])))


def _fit_added_signal(phase_cycles: Array, amplitude: Array, satellite_count: Array) -> Array:
    """Return the statistic of each candidate. `amplitude` is each satellite's ratio of after to before."""
    phase_cycles = phase_cycles - phase_cycles[..., :1]
    residual = phase_cycles @ _RESIDUAL_PROJECTION
    clock_residual = OrderStatistics(residual).get_median()
    rms_cycles = _compute_rms_cycles(residual - clock_residual[:, None])
    is_fitted = (rms_cycles < _MAX_FIT_RESIDUAL_CYCLES) & np.isfinite(amplitude)
    step_rad = np.where(is_fitted, 2 * np.pi * (phase_cycles @ _STEP_WEIGHTS), np.nan)
    error_rad = _STEP_ERROR_FACTOR * 2 * np.pi * np.linalg.norm(_STEP_WEIGHTS) * rms_cycles
    rank = np.maximum(3, np.ceil(satellite_count / 3).astype(np.intp))

    def compute_quadrature(reference_rad: Array | float) -> Array:
        sine = np.maximum(np.abs(np.sin(step_rad - reference_rad)) - error_rad, 0)
        return fill_nan(OrderStatistics(amplitude * sine, -1).get_largest(rank))

    # The receiver's clock or an amplifier steps all phases alike. Twice the phase is free of half-cycle slips.
    differential = compute_quadrature(np.angle(np.nansum(np.exp(2j * step_rad), axis=1, keepdims=True)) / 2)
    # Removing the common step also removes part of the signal, which a quiet clock makes unnecessary.
    is_clock_quiet = _compute_rms_cycles(clock_residual) < _MAX_QUIET_CLOCK_CYCLES
    absolute = compute_quadrature(0.0) * (is_clock_quiet & (differential >= _MIN_DIFFERENTIAL_AMPLITUDE))
    return np.asarray(np.maximum(differential, absolute) * (is_fitted.sum(axis=1) >= 0.6 * satellite_count))
