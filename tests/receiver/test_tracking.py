from dataclasses import replace

import numpy as np
import pytest
from truth import assert_tracks_scene, compute_lock_fraction, compute_tracking_errors, get_satellite_names, track_scene

from gnssrx.core.tracks import concatenate_tracks
from gnssrx.pipeline.stream import load_tracks, stream
from gnssrx.signals.gps_l1ca import GPS_L1CA
from gnssrx.synth.generate import generate_samples
from gnssrx.synth.scene import Jammer, Satellite, Scene, random_sky

RATE_HZ = 2.5e6


@pytest.mark.parametrize(
    "front_end",
    [
        {"rate_hz": 2e6, "format": "cu8", "dc_sigmas": 3},
        {"rate_hz": 2_718_281, "format": "c1"},
        {"rate_hz": 4e6, "format": "cf32_be", "if_hz": -420e3, "conjugate": True},
        {"rate_hz": 5.456e6, "format": "r2_lsb", "if_hz": -1.3e6},
        {"rate_hz": 5.714e6, "format": "ri16_le", "if_hz": 4.309e6},
        {"rate_hz": 2.048e6, "format": "ci8", "oscillator_error_hz": -157e3},
        {"rate_hz": 3e6, "tuner_error_hz": 30e3},
    ],
)
def test_tracks_every_satellite_from_first_period(front_end):
    scene = Scene(random_sky(4, seed=1, cn0_dbhz=(43, 48)), duration_s=1.5, **front_end)
    tracks = track_scene(scene)
    assert_tracks_scene(tracks, scene)
    for rows in tracks.satellites.values():
        assert rows["time_s"][0] < 1e-3
        np.testing.assert_allclose(np.diff(rows["time_s"]), 1e-3, rtol=5e-4)


@pytest.mark.parametrize(("cn0_dbhz", "dll_bandwidth_hz"), [(35, 4), (45, 4), (45, 10)])
def test_jitter_matches_textbook_formulas(cn0_dbhz, dll_bandwidth_hz):
    scene = Scene(random_sky(2, seed=2, cn0_dbhz=(cn0_dbhz, cn0_dbhz)), 2_543_210, 12, seed=2)
    tracks = track_scene(scene, dll_bandwidth_hz=dll_bandwidth_hz)
    code, carrier = np.sqrt(
        np.mean([np.var(compute_tracking_errors(tracks, scene, s, 2), axis=1) for s in scene.satellites], axis=0)
    )
    cn0_hz = 10 ** (cn0_dbhz / 10)
    assert code == pytest.approx(np.sqrt(dll_bandwidth_hz / (2 * cn0_hz) * (1 + 2 / (0.01 * cn0_hz))), rel=0.2)
    assert 2 * np.pi * carrier == pytest.approx(np.sqrt(18 / cn0_hz * (1 + 1 / (2e-3 * cn0_hz))), rel=0.2)
    for rows in tracks.satellites.values():
        assert np.median(rows["cn0_dbhz"]) == pytest.approx(cn0_dbhz, abs=0.4)


def test_taps_follow_autocorrelation_in_requested_order():
    offsets = [0.9, -0.3, 0.0, 0.3, -1.0, 0.6, 5.0]
    (rows,) = track_scene(Scene([Satellite(7, 55, 900, 10)], 5e6, 1), taps_chips=offsets).satellites.values()
    taps = rows["taps"][200:]
    shape = (taps * np.sign(taps[:, 2:3].real)).mean(axis=0)
    np.testing.assert_allclose(shape / shape[2], np.maximum(1 - np.abs(offsets), 0), atol=0.07)


def test_keeps_lock_at_26_dbhz():
    fading = Satellite(5, 42, 1500, 300, amplitude=((1, 1), (2, 10 ** (-16 / 20))))
    tracks = track_scene(Scene([fading], RATE_HZ, 12))
    assert compute_lock_fraction(tracks, fading, 0.2, 12) > 0.99
    assert np.median(tracks.satellites["G05"]["cn0_dbhz"][4000:]) == pytest.approx(26, abs=0.7)


def test_tracks_acceleration_of_4_g():
    sky = [
        replace(s, doppler_rate_hz_s=206 * (-1) ** n) for n, s in enumerate(random_sky(4, seed=5, cn0_dbhz=(38, 46)))
    ]
    scene = Scene(sky, RATE_HZ, 3)
    assert_tracks_scene(track_scene(scene), scene, start_s=1)


def test_mixer_retuning_corrupts_no_row():
    scene = Scene([Satellite(8, 52, 4000, 5)], RATE_HZ, 3, oscillator_error_hz=((0, 2800), (3, 3300)))
    tracks = track_scene(scene)
    assert_tracks_scene(tracks, scene, start_s=0.8)
    in_phase = abs(tracks.satellites["G08"]["taps"][800:, 1].real)
    assert in_phase.min() > 0.7 * in_phase.mean()


@pytest.mark.parametrize("gain", [((1, 1), (1.001, 100)), ((1, 1), (1.001, 0.01)), ((0.5, 1e-6), (0.6, 1e9))])
def test_gain_step_keeps_lock_and_tap_units(gain):
    scene = Scene(random_sky(3, seed=6), RATE_HZ, 2.5, format="cf32_le", gain=gain)
    tracks = track_scene(scene)
    assert_tracks_scene(tracks, scene)
    step = gain[1][1] / gain[0][1]
    assert np.sqrt(tracks.front_end.power[-5] / tracks.front_end.power[5].astype(float)) == pytest.approx(
        step, rel=0.03
    )
    for rows in tracks.satellites.values():
        assert abs(rows["taps"][-400:, 1]).mean() / abs(rows["taps"][:400, 1]).mean() == pytest.approx(step, rel=0.06)


def test_blocked_satellite_coasts_stops_and_is_reacquired():
    blocked = Satellite(4, 45, -2200, 40, amplitude=((1, 1), (1.001, 0), (9, 0), (9.001, 1)))
    tracks = track_scene(Scene([blocked, Satellite(6, 45, 300, 700)], RATE_HZ, 11.5))
    time_s = tracks.satellites["G04"]["time_s"]
    assert compute_lock_fraction(tracks, blocked, 1.1, 9) == 0
    assert compute_lock_fraction(tracks, blocked, 11, 11.5) > 0.99
    assert 5.5 < time_s[time_s < 9][-1] < 7.5
    assert [event.kind for event in tracks.events if event.satellite == "G04"] == ["lock", "loss", "relock"]


def test_rising_satellite_is_acquired():
    rising = Satellite(21, 42, 3100, 511, amplitude=((1, 0), (1.001, 1)))
    tracks = track_scene(Scene([rising, Satellite(6, 45, -2300, 700)], RATE_HZ, 6.5))
    assert compute_lock_fraction(tracks, rising, 5.5, 6.5) > 0.99


@pytest.mark.parametrize("power_db", [5, 30])
def test_cw_interference_gives_no_lock_and_no_cn0(power_db):
    vanishing = Satellite(5, 45, 1500, 300, amplitude=((1, 1), (1.001, 0)))
    tone = Jammer("tone", power_db, amplitude=((1, 0), (1.001, 1)), offset_hz=41_503)
    tracks = track_scene(Scene([vanishing], RATE_HZ, 3, format="cf32_le", jammers=[tone]), prns=[5])
    assert compute_lock_fraction(tracks, vanishing, 1.6, 3) == 0
    rows = tracks.satellites["G05"]
    assert rows["cn0_dbhz"][rows["time_s"] > 1.7].max() < 28.1


@pytest.mark.parametrize("cn0_dbhz", [32, 50])
def test_signal_without_data_keeps_lock(cn0_dbhz):
    bare = Satellite(5, cn0_dbhz, -4100, 1022.9, bits=np.zeros(1, np.uint8))
    assert compute_lock_fraction(track_scene(Scene([bare, Satellite(9, 45, 700, 20)], RATE_HZ, 4)), bare, 1, 4) > 0.99


@pytest.mark.parametrize("agc_s", [None, 0.01])
@pytest.mark.parametrize("kind", ["noise", "tone"])
def test_acquires_after_initial_jammer_stops(kind, agc_s):
    jammer = Jammer(kind, 35, amplitude=((2, 1), (2.001, 0)), offset_hz=20e3)
    scene = Scene(random_sky(4, seed=7), RATE_HZ, 6, format="cf32_le", jammers=[jammer], agc_s=agc_s)
    assert_tracks_scene(track_scene(scene), scene, start_s=4)


@pytest.mark.parametrize(
    ("fault", "kinds"),
    [
        ("dropped", ["slip"]),
        ("silent", ["gap", "resume"]),
        ("infinite", ["gap", "resume"]),
        ("huge", ["gap", "resume"]),
    ],
)
def test_sample_faults_are_survived_and_recorded(fault, kinds):
    scene = Scene(random_sky(4, seed=8), RATE_HZ, 3.5)
    values, first = generate_samples(scene), int(1.2 * RATE_HZ)
    if fault == "dropped":
        values = np.delete(values, slice(first, first + 12_345))
    else:
        values[first : first + 1_000_000] = {"silent": 0, "infinite": np.inf, "huge": 3e38 + 3e38j}[fault]
    tracks = load_tracks(values, rate_hz=RATE_HZ, if_hz=0)
    assert set(tracks.satellites) == get_satellite_names(scene)
    assert [event.kind for event in tracks.events if not event.satellite] == kinds
    assert np.isfinite(tracks.front_end.spectrum).all() and np.isfinite(tracks.front_end.power).all()
    for satellite in scene.satellites:
        assert compute_lock_fraction(tracks, satellite, 1.3, 1.5) == 0
        assert compute_lock_fraction(tracks, satellite, 2.5, 3.4) > 0.99
    for rows in tracks.satellites.values():
        assert np.isfinite(rows["taps"]).all() and (np.diff(rows["time_s"]) > 0).all()


def test_power_and_spectrum_show_cw_in_file_units():
    values = generate_samples(Scene([], 4e6, 0.3, jammers=[Jammer("tone", 10, offset_hz=500e3)]))
    front_end = load_tracks(values + 5, rate_hz=4e6, if_hz=0, prns=[1]).front_end
    assert front_end.spectrum.shape == (3, 256) and len(front_end.power) == 30
    assert front_end.frequency_hz[front_end.spectrum[1].argmax()] == 500e3
    assert front_end.power.mean() == pytest.approx(values.var(), rel=0.01)
    assert front_end.spectrum[1].sum() == pytest.approx(values.var(), rel=0.03)


def test_dropped_samples_leave_no_side_lobe_lock():
    scene = Scene([Satellite(7, 56, 1500, 200)], 4.092e6, 4)
    code = GPS_L1CA.generate_code(7).astype(int)
    lag_chips = next(lag for lag in range(10, 1023) if abs(code @ np.roll(code, lag)) > 60)
    whole = generate_samples(scene)
    cut = np.delete(whole, slice(4_092_000, 4_092_000 + 4 * lag_chips), axis=0)
    (rows,) = load_tracks(cut, rate_hz=scene.rate_hz, if_hz=0).satellites.values()
    late = rows["time_s"] > 3
    assert rows["locked"][late].all()
    assert rows["cn0_dbhz"][late].min() > 53


@pytest.mark.parametrize("bandwidth_hz", [5, 50])
def test_cn0_excludes_pll_jitter(bandwidth_hz):
    scene = Scene([Satellite(7, 48, 1500, 200)], RATE_HZ, 20)
    (rows,) = track_scene(scene, prns=[7], pll_bandwidth_hz=bandwidth_hz).satellites.values()
    assert np.median(rows["cn0_dbhz"][1000:]) == pytest.approx(48, abs=0.13)


@pytest.mark.parametrize("systems", ["G", "G,E"])
def test_rows_do_not_depend_on_threads_or_block_length(systems):
    sky = random_sky(2, seed=9, systems=systems)
    sky[0] = replace(sky[0], amplitude=((1.2, 1), (1.201, 0), (2.3, 0), (2.301, 1)))
    scene = Scene(sky, RATE_HZ, 4.55)
    options = {"rate_hz": RATE_HZ, "if_hz": 0, "prns": [*get_satellite_names(scene), "G01"]}
    samples = generate_samples(scene)
    expected = load_tracks(samples, threads=1, **options)
    for block_s, threads in ((0.1, 1), (0.3, 2), (60, 5)):
        tracks = concatenate_tracks(list(stream(samples, block_s=block_s, threads=threads, **options)))
        np.testing.assert_equal(tracks.satellites, expected.satellites)
        np.testing.assert_equal(tracks.front_end.power, expected.front_end.power)
        assert tracks.events == expected.events
        assert tracks.second_peaks.tobytes() == expected.second_peaks.tobytes()
