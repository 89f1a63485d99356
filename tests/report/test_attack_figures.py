"""The figures of mitigation, second peaks and several systems, against simulated truth, and `Tracks.plot`."""

from dataclasses import replace

import numpy as np
import pytest
from stored.sample_tracks import build_tracks

import gnssrx
from gnssrx.report.receiver_figures import plot_attack_caf, plot_interference
from gnssrx.report.route_figures import ground_track, plot_peak_solutions, plot_system_comparison


def get_lines(axes):
    return {line.get_label(): line.get_xydata() for line in axes.lines}


@pytest.fixture(scope="module")
def repeater_overview(tmp_path_factory):
    """From 18 s, a repeater of GPS alone adds 900 m."""
    sky = gnssrx.sky_scene(rate_hz=2.6e6, duration_s=31, format="ci8", systems="G,E", mask_deg=15)
    scene = gnssrx.attacked(sky, gnssrx.attack("meaconing", start_s=18, power_db=3, delay_m=900, systems="G"))
    path = gnssrx.simulate(scene, tmp_path_factory.mktemp("repeater") / "x").data_path
    result = gnssrx.overview(path, peaks=2, systems="G,E")
    path.unlink()
    return result


def test_both_solutions_are_drawn_on_one_clock(repeater_overview):
    clocks = get_lines(plot_peak_solutions(repeater_overview).axes[-1])
    assert clocks["authentic"][-1, 1] == pytest.approx(0, abs=20)
    assert clocks["spoofed"][-1, 1] == pytest.approx(900, abs=20) and np.isnan(clocks["spoofed"][:17, 1]).all()
    assert {"authentic", "spoofed"} <= get_lines(ground_track(repeater_overview).axes[0]).keys()


def test_caf_gains_second_peak_during_attack(repeater_overview):
    cafs = repeater_overview.samples.cafs
    assert cafs["Before"].time_s < 18 < cafs["During"].time_s and len(plot_attack_caf(repeater_overview).axes) == 3
    for label, expected_extent_chips in {"Before": 0, "During": 900 / 293}.items():
        power = cafs[label].power.max(axis=0)
        extent_chips = np.ptp(cafs[label].code_phase_chips[power > 0.25 * power.max()])
        assert extent_chips == pytest.approx(expected_extent_chips + 0.8, abs=0.5)


def test_system_comparison_shows_each_fix_and_inter_system_bias(repeater_overview):
    _, distances, biases, _ = map(get_lines, plot_system_comparison(repeater_overview).axes)
    assert distances.keys() == {"G", "E"} and np.nanmax(distances["E"][:, 1]) < 30
    assert np.nanmax(np.abs(biases["E-G"][:17, 1])) < 10


def test_interference_figure_shows_jammer_and_removed_power():
    scene = gnssrx.load_scene("tone-jammer", duration_s=3, onset_s=2, rate_hz=2.5e6)
    result = gnssrx.overview(gnssrx.byte_blocks(scene), mitigate=True, systems="G", **scene.options)
    ratio_axes, power_axes, _ = plot_interference(result).axes
    time_s, ratio_db = get_lines(ratio_axes)["cw"].T
    assert np.isnan(ratio_db[time_s < 2]).all() and ratio_db[-1] == pytest.approx(6, abs=1.5)
    assert power_axes.lines[0].get_ydata()[[0, -1]] == pytest.approx([0, 6.5], abs=1)


@pytest.mark.parametrize("kind", ["summary", "cn0", "doppler", "power", "spectrogram", "correlation", "prompt"])
@pytest.mark.filterwarnings("error")
def test_tracks_plot_renders(kind):
    assert build_tracks().plot(kind, satellite="e14")._repr_png_().startswith(b"\x89PNG")


def test_tracks_plot_draws_each_channel_and_explains_missing_data():
    tracks = build_tracks()
    lines = get_lines(tracks.plot("cn0").axes[0])
    assert lines.keys() == tracks.satellites.keys() and np.nanmean(lines["E14"][:, 1]) == 45
    assert len(replace(tracks, satellites={}).plot().axes) == 1
    for arguments, message in [({"kind": "x"}, "kind='x'"), ({"satellite": 3}, "3 was never in lock")]:
        with pytest.raises(gnssrx.GnssrxError, match=message):
            tracks.plot(**arguments)
