"""Grouping and labelling, on exact measurements of an authentic and a spoofed solution plus noise."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from navigation_samples import NAVIGATION, POSITION_M, START_GPS_S, build_true_ranges

from gnssrx.core.tracks import SECOND_PEAK_DTYPE
from gnssrx.navigation.pvt.orbits import compute_broadcast_states
from gnssrx.pipeline.positioning.measurement_set import MeasurementSet
from gnssrx.pipeline.positioning.separation import separate_solutions

DURATION_S = 40
TIME_S = np.arange(float(DURATION_S))
WAVELENGTH_M = 0.190294
EAST = np.array([-0.191, 0.982, 0])


def separate_attack(
    push_m, *, direction=None, onset_s=0, seed=0, systems="G", captured_fraction=0.5, first_s=0, spoofed_cn0_dbhz=45
):
    """Spoof GPS from `onset_s` by `push_m` at each second: along `direction`, or in time if there is none.

    First peaks follow the spoofer on `captured_fraction` of the satellites. Second peaks exist from 440 m.
    """
    rng, ranges = np.random.default_rng(seed), build_true_ranges(len(push_m), systems=systems)
    satellite_m = compute_broadcast_states(
        NAVIGATION, ranges.satellite, START_GPS_S + ranges.time_s[ranges.epoch]
    ).position_m
    line_of_sight = (satellite_m - POSITION_M) / np.linalg.norm(satellite_m - POSITION_M, axis=1, keepdims=True)
    gain = np.strings.startswith(ranges.satellite, "G") * (ranges.epoch >= onset_s)
    gain = gain * (1 if direction is None else -line_of_sight @ direction)
    delay_m, rate_m_s = gain * push_m[ranges.epoch], gain * np.gradient(push_m)[ranges.epoch]
    names, name_index = np.unique(ranges.satellite, return_inverse=True)
    is_captured, is_resolved = (rng.random(len(names)) < captured_fraction)[name_index], np.abs(delay_m) > 440
    rows = np.repeat(np.arange(len(delay_m)), 1 + is_resolved)
    peak_index = (np.diff(rows, prepend=-1) == 0).astype(int)
    is_spoofed, peaks = is_captured[rows] ^ (peak_index == 1), ranges.select_rows(rows)
    peaks = peaks._replace(
        pseudorange_m=peaks.pseudorange_m + is_spoofed * delay_m[rows] + 30 * peaks.epoch + rng.normal(0, 2, len(rows)),
        doppler_hz=peaks.doppler_hz - (is_spoofed * rate_m_s[rows] + 30) / WAVELENGTH_M + rng.normal(0, 0.3, len(rows)),
        cn0_dbhz=np.where(is_spoofed & (gain[rows] != 0), spoofed_cn0_dbhz, 45),
        peak_index=peak_index,
    )
    searches = np.zeros(len(delay_m), SECOND_PEAK_DTYPE)
    searches["time_s"], searches["satellite"] = ranges.epoch, ranges.satellite
    searches["delay_chips"] = np.where(is_resolved, delay_m / 293, np.nan)
    measurements = MeasurementSet(
        "x",
        peaks.select_epochs(slice(first_s, None)),
        NAVIGATION,
        peak_searches=searches[searches["time_s"] >= first_s],
    )
    grouped, fixes, labels = separate_solutions(measurements)
    time_s = grouped.ranges.time_s
    clock_m = fixes.clock_bias_m - 30 * time_s
    clock_m -= clock_m[0]
    return time_s, np.linalg.norm(fixes.position_m - POSITION_M, axis=1), clock_m, labels


def build_ramp(start_s, rate_m_s):
    return rate_m_s * np.maximum(TIME_S - start_s, 0)


@settings(max_examples=10)
@given(st.integers(0, 999), st.floats(0, 1), st.floats(35, 100))
def test_time_push_is_separated_from_mixed_first_peaks(seed, captured_fraction, rate_m_s):
    push_m = build_ramp(12, rate_m_s)
    time_s, error_m, clock_m, labels = separate_attack(push_m, seed=seed, captured_fraction=captured_fraction)
    is_authentic, is_spoofed = labels.authenticity == "authentic", labels.authenticity == "spoofed"
    assert np.array_equal(time_s[is_spoofed], TIME_S[push_m > 440]) and is_authentic.sum() > is_spoofed.sum()
    assert error_m[is_authentic | is_spoofed].max() < 20 and np.abs(clock_m[is_authentic]).max() < 20
    np.testing.assert_allclose(clock_m[is_spoofed], push_m[push_m > 440], atol=20)


@pytest.mark.parametrize("seed", range(3))
def test_position_push_is_separated(seed):
    push_m = build_ramp(10, 100)
    time_s, error_m, _, labels = separate_attack(push_m, direction=EAST, seed=seed, captured_fraction=0.8)
    is_late = time_s >= 30
    assert labels.authenticity[is_late].tolist().count("authentic") == 10
    assert error_m[labels.authenticity == "authentic"].max() < 50
    np.testing.assert_allclose(error_m[is_late & (labels.authenticity == "spoofed")], push_m[30:], atol=30)


@pytest.mark.parametrize("delay_m", [900, -900, 3e5])
def test_step_onset_is_labelled_by_continuity_whichever_peak_is_earlier(delay_m):
    _, _, clock_m, labels = separate_attack(np.full(DURATION_S, float(delay_m)), onset_s=8, captured_fraction=1)
    assert np.count_nonzero(labels.authenticity == "spoofed") == DURATION_S - 8
    assert np.abs(clock_m[labels.authenticity == "authentic"]).max() < 20 and "other systems" not in labels.evidence


@pytest.mark.parametrize(
    ("push_m", "first_s"), [(np.full(DURATION_S, 900.0), 0), (build_ramp(0, 25), 2), (build_ramp(0, 25), 12)]
)
def test_attack_that_predates_the_recording_is_unknown(push_m, first_s):
    time_s, _, _, labels = separate_attack(push_m, captured_fraction=1, first_s=first_s)
    assert np.count_nonzero(np.diff(time_s) == 0) >= 20 and set(labels.authenticity) == {"unknown"}


@pytest.mark.parametrize(("start_s", "rate_m_s"), [(36, 5), (120, 4)])
def test_slow_time_push_is_labelled(start_s, rate_m_s):
    push_m = np.clip(rate_m_s * (np.arange(start_s + 170.0) - start_s), 0, 600)
    _, _, clock_m, labels = separate_attack(push_m, captured_fraction=1)
    assert np.count_nonzero(labels.authenticity == "spoofed") == np.count_nonzero(push_m > 440)
    assert np.abs(clock_m[labels.authenticity == "authentic"]).max() < 20


@settings(max_examples=10)
@example([13, 19, 0, 0], 9, 0)
@example([8.8, 11.4, 9, 65.4], 12, 0)
@given(st.lists(st.floats(0, 60), min_size=4, max_size=4), st.integers(0, 30), st.integers(0, 99))
def test_no_pull_off_profile_gets_a_spoofed_solution_labelled_authentic(rates_m_s, first_s, seed):
    """The rate changes every 20 s, and the recording may start during the pull-off."""
    push_m = np.cumsum(np.repeat([0, *rates_m_s], [10, 20, 20, 20, 10]))
    time_s, _, clock_m, labels = separate_attack(push_m, captured_fraction=1, first_s=first_s, seed=seed)
    is_pair = np.isin(time_s, time_s[:-1][np.diff(time_s) == 0])
    authentic_m, spoofed_m = (clock_m[is_pair & (labels.authenticity == name)] for name in ("authentic", "spoofed"))
    assert np.all(authentic_m < spoofed_m)


def test_weak_new_solution_is_unknown_because_earlier_searches_may_have_missed_it():
    push_m = np.full(DURATION_S, 900.0)
    time_s, _, _, labels = separate_attack(push_m, onset_s=8, captured_fraction=0, spoofed_cn0_dbhz=35)
    assert np.count_nonzero(np.diff(time_s) == 0) == DURATION_S - 8 and set(labels.authenticity) == {"unknown"}


def test_unspoofed_system_labels_an_attack_that_predates_the_recording():
    _, error_m, _, labels = separate_attack(
        np.full(DURATION_S, 2000.0), direction=EAST, systems="GE", captured_fraction=1
    )
    assert np.count_nonzero(labels.authenticity == "authentic") == DURATION_S and set(labels.evidence) == {
        "other systems"
    }
    assert error_m[labels.authenticity == "authentic"].max() < 15


def test_clean_measurements_give_one_unlabelled_solution():
    time_s, error_m, _, labels = separate_attack(np.zeros(DURATION_S))
    assert np.array_equal(time_s, TIME_S) and error_m.max() < 15 and set(labels.authenticity) == {"unknown"}
