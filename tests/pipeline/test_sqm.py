from dataclasses import replace

import numpy as np
import pytest

import gnssrx
from gnssrx.receiver.signal_quality import compute_ideal_correlation
from gnssrx.synth.generate import generate_samples

SCENE = gnssrx.Scene([gnssrx.Satellite("G05", 47, 1200.0, 10.3), gnssrx.Satellite("E11", 47, -900.0, 77.7)], 8e6, 1.5)
OPTIONS = {"rate_hz": 8e6, "if_hz": 0, "conjugate": False, "prns": ["G05", "E11"]}


@pytest.fixture(scope="module")
def samples():
    return generate_samples(SCENE)


@pytest.fixture(scope="module")
def tracks(samples):
    return gnssrx.load_tracks(samples, taps_chips=[-0.5, -0.25, 0, 0.25, 0.5], **OPTIONS | {"prns": ["G05"]})


def test_undistorted_peaks_have_nominal_metrics_at_default_spacing(samples):
    metrics = gnssrx.compute_sqm_metrics(samples, **OPTIONS).query("time_s >= 0.5")
    means = metrics.groupby("satellite").mean()
    assert means["spacing_chips"].to_dict() == pytest.approx({"G05": 1, "E11": 1 / 3})
    assert means["ratio"].tolist() == pytest.approx([0.5, 0.5], abs=0.04)
    assert np.abs(means[["delta", "early_late_phase_rad", "double_delta"]].to_numpy()).max() < 0.04
    assert np.sqrt(np.mean(metrics["symmetric_difference_sigma"] ** 2)) == pytest.approx(1, abs=0.4)


def test_recording_is_tracked_at_requested_spacing(samples):
    metrics = gnssrx.compute_sqm_metrics(samples, spacing_chips=0.62, step_s=0.5, **OPTIONS).query("time_s == 1")
    expected = {s.name: float(compute_ideal_correlation(s.signal, 0.31)) for s in SCENE.satellites}
    assert metrics.set_index("satellite")["ratio"].to_dict() == pytest.approx(expected, abs=0.04)


def test_formulas_on_known_taps(tracks):
    rows = tracks.satellites["G05"]
    shape = np.array([0.6 + 0.3j, 0.8, 1, 0.7, 0.3 - 0.1j], np.complex64)
    known = replace(tracks, satellites={"G05": rows | {"taps": rows["taps"][:, 2:3] * shape}})
    expected = {
        "delta": 0.15, "ratio": 0.45, "early_late_phase_rad": np.arctan(1 / 2) + np.arctan(1 / 3),
        "double_delta": 0.1, "symmetric_difference": 0.5,
    }  # fmt: skip
    assert gnssrx.compute_sqm_metrics(known).iloc[7][list(expected)].to_dict() == pytest.approx(expected, abs=1e-5)


def test_double_delta_is_nan_without_narrower_pair(tracks):
    metrics = gnssrx.compute_sqm_metrics(tracks, spacing_chips=0.5)
    assert metrics["double_delta"].isna().all() and metrics["ratio"].median() == pytest.approx(0.75, abs=0.03)


def test_missing_spacing_lists_available_spacings(tracks):
    with pytest.raises(gnssrx.GnssrxError, match=r"spacing_chips=0.2: .* 0.5, 1 chips"):
        gnssrx.compute_sqm_metrics(tracks, spacing_chips=0.2)


def test_figures_draw_every_row(tracks):
    metrics = gnssrx.compute_sqm_metrics(tracks)
    assert len(gnssrx.plot_power_distortion(metrics).axes[0].collections[0].get_offsets()) == len(metrics)
    assert [len(axes.lines[0].get_xdata()) for axes in gnssrx.plot_sqm_metrics(metrics).axes] == [len(metrics)] * 5
