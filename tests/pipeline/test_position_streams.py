from datetime import datetime, timedelta

import numpy as np
import pytest
from navigation_samples import build_ideal_tracks

from gnssrx.core.tracks import concatenate_tracks, slice_tracks
from gnssrx.ingest.compression import ByteStream
from gnssrx.ingest.logs.options import LogOptions
from gnssrx.ingest.logs.record import concatenate_logs
from gnssrx.ingest.logs.registry import stream_log
from gnssrx.navigation.pvt.solver import solve_pvt
from gnssrx.pipeline.positioning.measurement_generator import MeasurementGenerator
from gnssrx.pipeline.positioning.measurement_set import EphemerisStore
from gnssrx.pipeline.positioning.streams import LogMeasurementStream, TrackMeasurementStream
from gnssrx.synth.sky import sky_scene

START = datetime(2024, 6, 1, 11, 59, 57)


@pytest.fixture(scope="module")
def tracks():
    return build_ideal_tracks(
        sky_scene(time=START, duration_s=130, mask_deg=25, systems="G,E", oscillator_error_hz=15754.2)
    )


def read_stream(tracks, interval_s):
    stream, results = TrackMeasurementStream(EphemerisStore()), []
    for start_s in np.arange(0, tracks.end_s, interval_s):
        stream.process_block(slice_tracks(tracks, start_s, start_s + interval_s))
        results.append(stream.read_measurements())
    return [result for result in results if result]


def solve_position_m(measurement_sets):
    return np.concatenate([solve_pvt(each.ranges, each.navigation).position_m for each in measurement_sets if each])


def test_measurements_do_not_depend_on_the_block_size(tracks):
    whole, blockwise = MeasurementGenerator(1, EphemerisStore()), MeasurementGenerator(1, EphemerisStore())
    whole.process_block(tracks)
    for start_s in np.arange(0, 130, 0.75):
        blockwise.process_block(slice_tracks(tracks, start_s, start_s + 0.75))
    np.testing.assert_equal(blockwise.get_measurements().ranges, whole.get_measurements().ranges)


def test_track_stream_returns_each_epoch_once_with_a_continuous_clock(tracks):
    """At 10 ppm, the clock drifts by more than a code period."""
    results = read_stream(tracks, 10)
    assert np.concatenate([result.ranges.time_s for result in results]).tolist() == list(range(130))
    bias_m = np.concatenate([solve_pvt(result.ranges, result.navigation).system_clock_bias_m for result in results])
    assert np.isnan(bias_m[:20]).all() and not any(result.events for result in results)
    np.testing.assert_allclose(np.diff(bias_m[30:, :2], axis=0), -2997.9, atol=0.5)


def test_track_stream_reports_a_time_jump_once():
    first, second = (
        build_ideal_tracks(sky_scene(time=START + timedelta(seconds=k), duration_s=80, mask_deg=35)) for k in (0, 12)
    )
    results = read_stream(concatenate_tracks([slice_tracks(first, 0, 28), slice_tracks(second, 29, 80)]), 5)
    jumped = [event.satellite for result in results for event in result.events if "jumped by +12.0" in event.kind]
    assert sorted(jumped) == sorted(first.satellites)
    origins_s = [result.ranges.gps_ns[-1] / 1e9 - result.ranges.time_s[-1] for result in results]
    assert origins_s[-1] - origins_s[0] == pytest.approx(12, abs=0.02)


def test_log_stream_is_causal_and_independent_of_the_chunk_size(shared_data):
    data = (shared_data / "ubx/ubx_20080526.ubx").read_bytes()
    chunks = list(stream_log(ByteStream("x", (data[k : k + 9999] for k in range(0, len(data), 9999))), LogOptions()))
    whole_m = solve_position_m([LogMeasurementStream(EphemerisStore()).process_log(concatenate_logs(chunks))])
    chunked_m = solve_position_m(map(LogMeasurementStream(EphemerisStore()).process_log, chunks))
    assert len(chunks) > 10 and np.isnan(whole_m[:12]).all() and np.isfinite(whole_m[60:]).all()
    np.testing.assert_allclose(chunked_m, whole_m, rtol=0, atol=0.01)
