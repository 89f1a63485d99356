import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnssrx.ingest.samples.gaps import Gap, SegmentStart, find_gaps

RATE_HZ = 4_000_000


def build_starts(excesses_s, resolution_ns=1000, interval_s=1.25):
    """Return segments of `interval_s` whose timestamps are late by the cumulative sum of `excesses_s`."""
    times_s = np.cumsum([0, *(interval_s + excess_s for excess_s in excesses_s)])
    return [
        SegmentStart(
            round(index * interval_s * RATE_HZ),
            None,
            round(time_s * 1e9) // resolution_ns * resolution_ns,
            resolution_ns,
        )
        for index, time_s in enumerate(times_s)
    ]


@given(resolution_ns=st.sampled_from([1, 10**3, 10**6, 10**9]), sample_count=st.integers(1000, 10**8))
def test_rounded_timestamps_of_contiguous_segments_are_no_gap(resolution_ns, sample_count):
    assert find_gaps(build_starts([0] * 9, resolution_ns, sample_count / RATE_HZ), RATE_HZ) == ()


@given(seed=st.integers(0, 999), jitter_s=st.sampled_from([1e-4, 0.02]))
def test_host_clock_jitter_is_no_gap_but_pause_is(seed, jitter_s):
    excesses_s = np.diff(np.random.default_rng(seed).uniform(0, jitter_s, 30))
    excesses_s[9] += 60
    (gap,) = find_gaps(build_starts(excesses_s), RATE_HZ)
    assert gap == (50_000_000, pytest.approx(60 * RATE_HZ, abs=(jitter_s + 1e-6) * RATE_HZ), True)


def test_host_clock_drift_is_no_gap():
    assert find_gaps(build_starts([30e-6] * 9), RATE_HZ) == ()


@pytest.mark.parametrize(
    ("excess_s", "resolution_ns", "expected"),
    [
        (0.0005, 1000, (2000, False)),
        (0.5, 10**6, (2_000_000, True)),
        (2, 1000, (8_000_000, True)),
        (-30, 1000, (0, True)),
        (1e9, 1000, (0, True)),
    ],
    ids=["exact", "uncertain", "long", "backwards", "clock set"],
)
def test_timestamp_step_is_classified(excess_s, resolution_ns, expected):
    assert find_gaps(build_starts([excess_s], resolution_ns), RATE_HZ) == (Gap(5_000_000, *expected),)


@pytest.mark.parametrize(
    ("lost_count", "excess_s", "expected"),
    [(100, 0.003, (100, False)), (0, 60, (240_000_000, True)), (-5_000_000, 60, (240_000_000, True))],
    ids=["jitter", "counter stopped", "counter restarted"],
)
def test_counter_overrules_timestamp_jitter_only(lost_count, excess_s, expected):
    first, second = build_starts([excess_s])
    starts = [first._replace(global_index=0), second._replace(global_index=second.stored_index + lost_count)]
    assert find_gaps(starts, RATE_HZ) == (Gap(5_000_000, *expected),)
