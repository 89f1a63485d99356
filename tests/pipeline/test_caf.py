import io
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import gnssrx
from gnssrx.cli.main import main

SATELLITES = {
    "G05": gnssrx.Satellite("G05", 46, 3100.0, 300.3),
    "E11": gnssrx.Satellite("E11", 46, -2100.0, 3000.7),
    "S23": gnssrx.Satellite("S23", 46, 150.0, 1022.9),
}
SCENE = gnssrx.Scene(list(SATELLITES.values()), 4e6, 1.0, "ci8", seed=4)
OPTIONS = {"format": "ci8", "rate_hz": 4e6, "if_hz": 0, "conjugate": False}


def generate_bytes(scene):
    return b"".join(gnssrx.byte_blocks(scene))


def compute_code_error_chips(code_phase_chips, satellite, time_s, scene=SCENE):
    return abs(satellite.signal.wrap_chips(code_phase_chips + scene.code_phase_chips(satellite, time_s)))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("caf") / "scene.bin"
    path.write_bytes(generate_bytes(SCENE))
    return path


@pytest.mark.parametrize(
    ("name", "coherent_s", "noncoherent_count"),
    [("G05", 0.001, 400), ("G05", 0.007, 6), ("G05", 0.02, 4), ("S23", 0.002, 20), ("E11", 0.004, 4), ("E11", 0.06, 1)],
)
def test_peak_has_true_delay_doppler_and_processing_gain(path, name, coherent_s, noncoherent_count):
    satellite, start_s = SATELLITES[name], 0.3137
    caf = gnssrx.compute_caf(
        path, name, start_s=start_s, coherent_s=coherent_s, noncoherent_count=noncoherent_count,
        doppler_hz=satellite.doppler_hz, doppler_half_width_hz=2 / coherent_s, **OPTIONS,
    )  # fmt: skip
    peak = caf.find_peak()
    assert peak.doppler_hz == pytest.approx(satellite.doppler_hz)
    assert compute_code_error_chips(peak.code_phase_chips, satellite, start_s) < 0.6 * np.diff(caf.code_phase_chips)[0]
    expected_db = 46 + 10 * np.log10(coherent_s) - 3 * satellite.signal.has_pilot
    assert -3 < 10 * np.log10(peak.power) - expected_db < 0.7


@pytest.mark.parametrize(
    "changes", [{"conjugate": True}, {"format": "ri8", "rate_hz": 8e6, "if_hz": 2e6}, {"oscillator_error_hz": 31e3}]
)
def test_defaults_find_peak_for_any_front_end(changes):
    scene = replace(SCENE, satellites=[SATELLITES["G05"], *gnssrx.random_sky(3, seed=1)], duration_s=0.5, **changes)
    caf = gnssrx.compute_caf(generate_bytes(scene), 5, format=scene.format, rate_hz=scene.rate_hz, if_hz=scene.if_hz)
    peak = caf.find_peak()
    assert peak.doppler_hz == pytest.approx(scene.doppler_hz(SATELLITES["G05"], 0), abs=70)
    assert compute_code_error_chips(peak.code_phase_chips, SATELLITES["G05"], 0, scene) < 0.2


def test_mitigation_restores_peak():
    scene = replace(SCENE, duration_s=0.05, format="cf32_le", jammers=[gnssrx.Jammer("tone", 35, offset_hz=2e5)])
    options = OPTIONS | {"format": "cf32_le", "doppler_hz": 3100, "doppler_half_width_hz": 1000}
    powers = [gnssrx.compute_caf(generate_bytes(scene), 5, mitigate=on, **options).power.max() for on in (False, True)]
    assert powers[0] < 30 < 100 < powers[1]


def test_crop_wraps_around_code_period(path):
    caf = gnssrx.compute_caf(path, "S23", doppler_hz=150, doppler_half_width_hz=0, **OPTIONS)
    cropped = caf.crop(2)
    assert cropped.code_phase_chips[-1] > 1023 and cropped.find_peak() == pytest.approx(caf.find_peak())
    assert cropped.crop(1).power.tolist() == caf.crop(1).power.tolist()


def test_sequence_from_stream_follows_peak(path):
    frames = gnssrx.compute_caf_sequence(io.BytesIO(path.read_bytes()), "G05", step_s=0.2103, **OPTIONS)
    assert [caf.time_s for caf in frames] == pytest.approx(0.2103 * np.arange(5))
    for caf in frames:
        center_chips = caf.code_phase_chips[len(caf.code_phase_chips) // 2]
        assert compute_code_error_chips(center_chips, SATELLITES["G05"], caf.time_s) < 0.2


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"satellite": "G77"}, "`satellite`"),
        ({"coherent_s": 0.0025}, "coherent_s=0.0025"),
        ({"coherent_s": 0.04}, "up to 0.02 s"),
        ({"noncoherent_count": 0}, "noncoherent_count=0"),
        ({"start_s": 0.9, "noncoherent_count": 50}, "needs 0.2"),
        ({"doppler_hz": 0, "doppler_step_hz": 0.1}, "cells"),
    ],
)
def test_invalid_argument_is_named(path, keywords, message):
    with pytest.raises(gnssrx.GnssrxError, match=message):
        gnssrx.compute_caf(path, **{"satellite": "G05"} | keywords, **OPTIONS)


def run_caf(path, output_path, *options):
    flags = ["--format=ci8", "--rate=4e6", "--if=0", "--no-conjugate", "--doppler=3000", "--doppler-half-width=500"]
    run = CliRunner().invoke(main, ["caf", str(path), "--satellite=g5", "-o", str(output_path), *flags, *options])
    assert run.exit_code == 0, run.output
    return output_path


def test_command_writes_arrays_with_time_axis_for_sequence(path, tmp_path):
    assert np.load(run_caf(path, tmp_path / "one.npz"))["power"].shape == (9, 4096)
    arrays = np.load(run_caf(path, tmp_path / "many.npz", "--step=0.1", "--duration=0.3", "--code-half-width=2"))
    assert [arrays[name].shape for name in ("time_s", "doppler_hz", "power")] == [(3,), (3, 9), (3, 9, 17)]


@pytest.mark.parametrize("options", [(), ("--step=0.5",)])
def test_command_writes_figure(path, tmp_path, options):
    assert run_caf(path, tmp_path / "caf.png", *options).read_bytes().startswith(b"\x89PNG")
