"""The test of two solutions against the position and clock that the receiver had before the attack."""

import math
from typing import Any, NamedTuple

import numpy as np

from gnssrx.navigation.gps_time import Floats
from gnssrx.navigation.separation.grouping import MIN_RESOLVED_SEPARATION_M

MIN_FIT_COUNT = 3

_FIT_WINDOW_S = 30.0
_DISCONTINUITY_HORIZON_S = 4.0
_MIN_SIGMA_M = 2.0
_SIGMA_MULTIPLE = 4.0
_DISCONTINUITY_MARGIN_M, _MATCH_MARGIN_M = 8.0, 30.0
_MIN_DISTANCE_RATIO = 4.0
_CLOCK_ACCELERATION_M_S2 = 0.02  # a TCXO whose frequency changes by 4 ppb per minute
_MIN_CLOCK_ACCELERATION_M_S2 = 0.003
_CLOCK_STABILITY_WINDOW_S = 300.0
_VEHICLE_ACCELERATION_M_S2 = 0.5
_MAX_STATIC_SPEED_M_S = 0.5
_MIN_PULL_DELAY_FRACTION, _PULL_GUARD_FRACTION = 0.1, 0.25
_MIN_PULL_GUARD_S = 6.0  # a pull-off accelerates before it reaches its rate
_DIFFERENCE_WINDOWS_S = (10, 20, 40, 80)
_CONFIRMATION_S = 10.0
_STEP_SEPARATION_MARGIN = 1.1


class LinearModel(NamedTuple):
    """A least-squares line through vectors. `acceleration_m_s2` bounds how fast the truth may depart from it."""

    mean_time_s: float
    end_s: float
    mean_m: Floats
    rate_m_s: Floats
    mean_sigma_m: float
    rate_sigma_m_s: float
    acceleration_m_s2: float

    def compute_distance_m(self, time_s: Any, value_m: Floats) -> Floats:
        """Return the distance of each vector in `value_m` from the prediction for `time_s`."""
        predicted_m = self.mean_m + np.multiply.outer(time_s - self.mean_time_s, self.rate_m_s)
        return np.asarray(np.linalg.norm(value_m - predicted_m, axis=-1))

    def compute_tolerance_m(self, time_s: Any) -> Any:
        """Return the largest plausible error of the prediction for `time_s`."""
        elapsed_s = time_s - self.mean_time_s
        sigma_m = np.hypot(self.mean_sigma_m, self.rate_sigma_m_s * elapsed_s)
        return _SIGMA_MULTIPLE * sigma_m + self.acceleration_m_s2 * elapsed_s * (time_s - self.end_s) / 2


class History(NamedTuple):
    """Single-solution fixes, about one per second. `state_m` has the columns x, y, z and clock bias."""

    time_s: Floats
    state_m: Floats
    speed_m_s: Floats


class Reference(NamedTuple):
    """The models of position and clock bias before the onset."""

    position: LinearModel
    clock: LinearModel


def fit_line(
    time_s: Floats, value_m: Floats, acceleration_m_s2: float = 0, *, is_constant: bool = False
) -> LinearModel:
    """Fit the rows of `value_m` over `time_s`. If `is_constant`, the rate is zero."""
    centred_s, mean_m = time_s - time_s.mean(), value_m.mean(axis=0)
    time_norm_s2 = math.inf if is_constant else float(centred_s @ centred_s)
    rate_m_s = centred_s @ (value_m - mean_m) / time_norm_s2
    residual_m = value_m - mean_m - np.outer(centred_s, rate_m_s)
    sigma_m = max(math.sqrt((residual_m**2).sum() / max(len(time_s) - 2, 1)), _MIN_SIGMA_M)
    sigmas = sigma_m / math.sqrt(len(time_s)), sigma_m / math.sqrt(time_norm_s2)
    return LinearModel(float(time_s.mean()), float(time_s[-1]), mean_m, rate_m_s, *sigmas, acceleration_m_s2)


def _fit_separation(time_s: Floats, separation_m: Floats, window_s: float) -> LinearModel:
    count = max(np.count_nonzero(time_s <= time_s[0] + window_s), MIN_FIT_COUNT)
    return fit_line(time_s[:count], separation_m[:count, None])


def estimate_pull_off_start_s(time_s: Floats, distance_m: Floats, start_s: float) -> float | None:
    """Return a time before the start of a pull-off, or None unless that start is well after `start_s`.

    `distance_m` is the distance between the two solutions at `time_s`, from when they first appear. It is traced back
    to zero over the shortest interval that gives its rate precisely enough.
    """
    for window_s in _DIFFERENCE_WINDOWS_S:
        line = _fit_separation(time_s, distance_m, window_s)
        min_rate_m_s = line.rate_m_s[0] - _SIGMA_MULTIPLE * line.rate_sigma_m_s
        if min_rate_m_s * (line.mean_time_s - start_s) > (1 + _MIN_PULL_DELAY_FRACTION) * line.mean_m[0]:
            coincidence_s = float(line.mean_time_s - line.mean_m[0] / line.rate_m_s[0])
            guarded_s = coincidence_s - max(_PULL_GUARD_FRACTION * (time_s[0] - coincidence_s), _MIN_PULL_GUARD_S)
            return max(guarded_s, (start_s + coincidence_s) / 2)
    return None


def is_pulled_off_after(reference: Reference, time_s: Floats, state_m: Floats) -> bool:
    """Return whether one solution, the rows of `state_m` at `time_s`, left `reference` well after it was fitted.

    If the recording starts during a pull-off, the reference is the spoofer's, and the authentic solution has been
    leaving it from the start.
    """
    position_m = reference.position.compute_distance_m(time_s, state_m[:, :3])
    distance_m = np.hypot(position_m, reference.clock.compute_distance_m(time_s, state_m[:, 3:]))
    reference_s = max(reference.position.mean_time_s, reference.clock.mean_time_s)
    return estimate_pull_off_start_s(time_s, distance_m, reference_s) is not None


def is_resolvable_at(earlier_s: float, time_s: Floats, distance_m: Floats, separation_m: float) -> bool:
    """Return whether peaks that are `separation_m` apart when they first appear were resolvable at `earlier_s`.

    `time_s` and `distance_m`, as for `estimate_pull_off_start_s`, extrapolate their separation.
    """
    line = _fit_separation(time_s, distance_m, _DIFFERENCE_WINDOWS_S[0])
    remaining_fraction = 1 - max(line.rate_m_s[0], 0) * (line.mean_time_s - earlier_s) / line.mean_m[0]
    return bool(remaining_fraction * separation_m > _STEP_SEPARATION_MARGIN * MIN_RESOLVED_SEPARATION_M)


def _estimate_clock_acceleration_m_s2(history: History, end_s: float) -> float:
    """Return a bound on the clock's change of drift: twice that seen up to `end_s`, plus what cannot be ruled out."""
    rows = (history.time_s <= end_s) & (history.time_s > end_s - _CLOCK_STABILITY_WINDOW_S)
    if rows.sum() < MIN_FIT_COUNT:
        return _CLOCK_ACCELERATION_M_S2
    elapsed_s, bias_m = history.time_s[rows] - end_s, history.state_m[rows, 3]
    weights = np.linalg.pinv(np.vander(elapsed_s, 3))[0] * 2
    sigma_m_s2 = _MIN_SIGMA_M * float(np.linalg.norm(weights))
    observed_m_s2 = max(abs(float(weights @ (bias_m - bias_m[0]))) - _SIGMA_MULTIPLE * sigma_m_s2, 0)
    unresolved_m_s2 = min(_SIGMA_MULTIPLE * sigma_m_s2, _CLOCK_ACCELERATION_M_S2)
    return max(2 * observed_m_s2 + unresolved_m_s2, _MIN_CLOCK_ACCELERATION_M_S2)


def fit_reference(history: History, latest_s: float) -> Reference | None:
    """Fit `history` up to `latest_s` or its first discontinuity. Return None if it is too short."""
    if len(history.time_s) < MIN_FIT_COUNT:
        return None
    max_count = max(int(np.searchsorted(history.time_s, latest_s, side="right")), MIN_FIT_COUNT)

    def fit_model(count: int, is_position: bool) -> LinearModel:
        start = min(
            int(np.searchsorted(history.time_s, history.time_s[count - 1] - _FIT_WINDOW_S)), count - MIN_FIT_COUNT
        )
        time_s, state_m = history.time_s[start:count], history.state_m[start:count]
        if not is_position:
            return fit_line(time_s, state_m[:, 3:], _CLOCK_ACCELERATION_M_S2)
        is_static = bool(np.median(history.speed_m_s[start:count]) < _MAX_STATIC_SPEED_M_S)
        return fit_line(time_s, state_m[:, :3], 0 if is_static else _VEHICLE_ACCELERATION_M_S2, is_constant=is_static)

    def fit_until_discontinuity(is_position: bool) -> LinearModel:
        for count in range(MIN_FIT_COUNT, max_count + 1):
            model = fit_model(count, is_position)
            index = min(
                int(np.searchsorted(history.time_s, model.end_s + _DISCONTINUITY_HORIZON_S)), len(history.time_s) - 1
            )
            time_s, value_m = history.time_s[index], history.state_m[index, slice(3) if is_position else slice(3, 4)]
            if model.compute_distance_m(time_s, value_m) > model.compute_tolerance_m(time_s) + _DISCONTINUITY_MARGIN_M:
                break
        return model

    clock = fit_until_discontinuity(is_position=False)
    clock = clock._replace(acceleration_m_s2=_estimate_clock_acceleration_m_s2(history, clock.end_s))
    return Reference(fit_until_discontinuity(is_position=True), clock)


def _match_model(model: LinearModel, time_s: Floats, value_m: Floats) -> tuple[float, set[int]]:
    """Return when one of two solutions first matches `model` while the other is far from it, and its index."""
    distance_m = model.compute_distance_m(time_s[:, None], value_m)
    tolerance_m = model.compute_tolerance_m(time_s) + _MATCH_MARGIN_M
    near_m, far_m = np.sort(distance_m, axis=1).T
    is_evidence = (near_m <= tolerance_m) & (far_m > np.maximum(2 * tolerance_m, _MIN_DISTANCE_RATIO * near_m))
    if len(epochs := np.flatnonzero(is_evidence)[:MIN_FIT_COUNT]) < MIN_FIT_COUNT:
        return math.inf, set()
    # A solution that merely crosses the prediction soon leaves it.
    is_confirming = (time_s >= time_s[epochs[0]]) & (time_s <= time_s[epochs[0]] + _CONFIRMATION_S)
    miss_counts = np.count_nonzero((distance_m > tolerance_m[:, None])[is_confirming], axis=0)
    indices = distance_m[epochs].argmin(axis=1).tolist()
    return float(time_s[epochs[0]]), {index for index in indices if miss_counts[index] < MIN_FIT_COUNT}


def match_reference(reference: Reference, time_s: Floats, state_m: Floats) -> set[int]:
    """Return the indices of those of two solutions that continue `reference`, by the earliest evidence.

    `state_m` is shaped (time, solution, 4). The result is empty without evidence, and has both indices if position and
    clock contradict each other.
    """
    matches = [
        _match_model(reference.position, time_s, state_m[..., :3]),
        _match_model(reference.clock, time_s, state_m[..., 3:]),
    ]
    earliest_s = min(start_s for start_s, _ in matches)
    return {index for start_s, indices in matches if start_s <= earliest_s + _CONFIRMATION_S for index in indices}
