import gzip
import io
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyubx2 import UBXReader

from gnssrx.analysis.overview import overview
from gnssrx.analysis.overview.grid import MAX_BIN_COUNT, build_grid, compute_bin_means
from gnssrx.core.errors import GnssrxError
from gnssrx.pipeline.stream import load_tracks
from gnssrx.synth.generate import byte_blocks
from gnssrx.synth.scene import Satellite, Scene


@given(st.integers(2, 5000), st.sampled_from([0.01, 0.1, 1, 30]), st.floats(0, 1e5), st.data())
def test_grid_has_no_empty_bin_and_preserves_spike(count, step_s, start_s, data):
    time_s, values = start_s + step_s * np.arange(count), np.zeros(count)
    values[spike := data.draw(st.integers(0, count - 1))] = 7
    grid = build_grid(["a"], np.zeros(count, int), time_s, values)
    column = grid.maximum[0].argmax()
    assert grid.mean.shape[1] <= MAX_BIN_COUNT and np.isfinite(grid.mean).all()
    assert grid.maximum[0, column] == 7
    assert grid.edges_s[column] <= time_s[spike] + step_s / 2 < grid.edges_s[column + 1]
    assert compute_bin_means(time_s, values[:, None])[1] == pytest.approx(grid.mean)


def test_irregular_epochs_leave_no_empty_bin():
    time_s = np.cumsum(np.random.default_rng(0).choice([1, 1, 1, 1.45], 200))
    assert np.isfinite(build_grid(["a"], np.zeros(200, int), time_s, time_s).mean).all()


def test_data_gap_leaves_empty_bins():
    time_s = np.array([0.0, 1, 2, 6, 7])
    grid = build_grid(["a", "b"], np.array([0, 0, 0, 1, 1]), time_s, time_s)
    assert np.isfinite(grid.mean).nonzero()[1].tolist() == [0, 1, 2, 6, 7]


@pytest.mark.parametrize(
    "layout",
    [
        {"if_hz": 1.2e6},
        {"if_hz": 1.2e6, "conjugate": True},
        {"if_hz": -2.5e6, "format": "ri16_le"},
        {"if_hz": 6.5e6, "format": "ri16_le"},
    ],
)
def test_l1_offset_matches_spectrum_peak(layout):
    scene = Scene([Satellite(5, 75, 100, 10)], rate_hz=9e6, duration_s=0.3, **layout)
    samples = overview(byte_blocks(scene), **scene.options).samples
    level = np.convolve(samples.spectrum_db.values.mean(axis=1), np.ones(15), "same")
    assert samples.spectrum_db.axis[level.argmax()] == pytest.approx(samples.l1_hz, abs=1.5e5)


@pytest.mark.parametrize("doppler_offset_hz", [0, 25])
def test_tap_power_shows_late_signal_at_any_doppler(doppler_offset_hz):
    direct = Satellite(5, 52, 800, 300)
    scene = Scene(
        [direct, replace(direct, delay_chips=302, amplitude=0.5, doppler_hz=800 + doppler_offset_hz)],
        rate_hz=4e6,
        duration_s=1.5,
    )
    tracks = load_tracks(byte_blocks(scene), taps_chips=[2, 0.5, 0, -0.5, -2], **scene.options)
    peak = overview(tracks).samples.peaks["G05"]
    assert peak.axis.tolist() == [-2, -0.5, 0, 0.5, 2]
    assert peak.values[:, -3:].mean(axis=1) == pytest.approx([0, 0.25, 1, 0.25, 0.25], abs=0.06)


def test_overview_of_station_rinex(shared_data):
    (log,), (nav,) = (list(shared_data.glob(f"rinex/NYA1*_{kind}.*")) for kind in ("MO", "GN"))
    result = overview(log, nav=nav, start_s=3600, duration_s=7200)
    assert (result.start_s, result.end_s, result.gps_time.isoformat()) == (3600, 10800, "2024-05-03T01:00:00")
    assert result.route.time_s[[0, -1]].tolist() == [3600, 10800]
    assert result.observables["cn0_dbhz"].edges_s[0] == 3600
    assert result.route.latitude_deg == pytest.approx(78.9296, abs=1e-4)
    # Orbits inclined by 55 degrees never pass overhead at 79 degrees north.
    assert -1 < result.route.sky.elevation_deg.min() < 10 < 45 < result.route.sky.elevation_deg.max() < 63
    assert {"G1", "E5", "R1"} <= set(result.signals.names)


def test_start_after_end_of_log_is_rejected(shared_data):
    with pytest.raises(GnssrxError, match="start"):
        overview(shared_data / "android" / "pixel6.txt", start_s=1e6)


def test_sky_positions_match_nav_sat(shared_data):
    log = shared_data / "ubx" / "16dBatt_no_interference_coldstart.ubx.gz"
    frames = UBXReader(io.BytesIO(gzip.decompress(log.read_bytes())[-30_000:]), quitonerror=0)
    fields = vars([message for _, message in frames if getattr(message, "identity", "") == "NAV-SAT"][-1])
    logged = {
        f"G{fields[f'svId_{n:02}']:02}": (fields[f"azim_{n:02}"], fields[f"elev_{n:02}"])
        for n in range(1, fields["numSvs"] + 1)
        if fields[f"gnssId_{n:02}"] == 0
    }
    sky = overview(log, systems="G").route.sky
    computed = {name: angles for name, *angles in zip(sky.satellite, sky.azimuth_deg, sky.elevation_deg, strict=True)}
    assert len(computed) == 9
    for name, (azimuth_deg, elevation_deg) in computed.items():  # The logged angles are in whole degrees.
        assert elevation_deg == pytest.approx(logged[name][1], abs=1)
        assert azimuth_deg == pytest.approx(logged[name][0], abs=1 / np.cos(np.radians(elevation_deg)))
