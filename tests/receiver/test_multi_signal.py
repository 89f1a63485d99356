from dataclasses import replace

import numpy as np
import pytest
from truth import assert_tracks_scene, compute_lock_fraction, compute_tracking_errors, get_satellite_names, track_scene

import gnssrx
from gnssrx.core.recording import SampleMetadata
from gnssrx.receiver.acquisition.second_peaks import TrackedSignal, survey_second_peaks
from gnssrx.receiver.acquisition.snapshot import Snapshot
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.settings import ReceiverSettings
from gnssrx.receiver.thread_pool import SINGLE_THREAD
from gnssrx.receiver.tracking.channel_pool import ChannelPool
from gnssrx.receiver.tracking.tracker import Tracker
from gnssrx.signals.bands import L1_HZ
from gnssrx.signals.registry import SIGNALS, register_signal
from gnssrx.signals.signal import Signal
from gnssrx.synth.generate import generate_samples
from gnssrx.synth.scene import Satellite, Scene, random_sky

RATE_HZ = 4_123_200.0


@pytest.mark.parametrize("front_end", [{"rate_hz": RATE_HZ}, {"rate_hz": 9e6, "format": "ri8", "if_hz": 2.2e6}])
def test_tracks_all_systems(front_end):
    scene = Scene(random_sky(2, seed=1, cn0_dbhz=(41, 46), systems="G,E,J,S"), duration_s=1.5, **front_end)
    tracks = track_scene(scene, prns=sorted(get_satellite_names(scene)))
    assert_tracks_scene(tracks, scene)
    assert tracks.tap_offsets_chips.tolist() == [-0.5, -0.15, 0, 0.15, 0.5]
    for satellite in scene.satellites:
        cn0_dbhz = np.median(tracks.satellites[satellite.name]["cn0_dbhz"])
        assert satellite.cn0_dbhz - 1.5 < cn0_dbhz < satellite.cn0_dbhz + 0.7


def test_galileo_pilot_resolves_the_sign_of_the_data_symbols():
    scene = Scene([Satellite("E11", 48, -1234, 3000.3)], RATE_HZ, 1)
    rows = track_scene(scene, prns=["E11"]).satellites["E11"]
    locked = rows["locked"]
    periods = np.rint(scene.code_phase_chips("E11", rows["time_s"][locked]) / 4092).astype(int)
    symbols = 1 - 2 * scene.get_data_bits(scene.satellites[0]).astype(int).take(periods, mode="wrap")
    assert locked.sum() > 170
    np.testing.assert_array_equal(np.sign(rows["data_prompt"][locked].real), symbols)


def test_galileo_is_the_default_only_without_gps():
    galileo, gps = Satellite("E11", 46, -1234, 3000.3), Satellite("G07", 35, 2100, 77)
    assert set(track_scene(Scene([galileo], RATE_HZ, 1)).satellites) == {"E11"}
    assert set(track_scene(Scene([galileo, gps], RATE_HZ, 1)).satellites) == {"G07"}


def test_galileo_jitter_matches_textbook_formulas():
    scene = Scene(random_sky(2, seed=2, cn0_dbhz=(42, 42), systems="E"), RATE_HZ, 10, seed=2)
    tracks = track_scene(scene, prns=sorted(get_satellite_names(scene)), dll_bandwidth_hz=3)
    code, carrier = np.sqrt(
        np.mean([np.var(compute_tracking_errors(tracks, scene, s, 2), axis=1) for s in scene.satellites], axis=0)
    )
    pilot_cn0_hz = 10**4.2 / 2
    assert code == pytest.approx(np.sqrt(3 * 0.3 / (6 * pilot_cn0_hz)), rel=0.2)
    assert 2 * np.pi * carrier == pytest.approx(np.sqrt(18 / pilot_cn0_hz), rel=0.2)


@pytest.mark.parametrize("offset_chips", [-0.5, 0.5])
def test_boc_side_peak_lock_is_corrected_within_one_second(offset_chips):
    scene = Scene([Satellite("E03", 38, 2222, 1500)], RATE_HZ, 1.5)
    samples = generate_samples(scene).view(np.float32).reshape(15, -1, 2)
    pool = ChannelPool(ReceiverSettings(("E03",)), RATE_HZ, 2)
    tracker = Tracker(pool, SampleMetadata("cf32_le", RATE_HZ), SINGLE_THREAD)
    pool.start(Acquisition("E03", 2222, 1500 + offset_chips, 38), 0)
    for chunk in samples:
        tracker.track_chunk(chunk)
    rows = pool.take_rows()["E03"]
    is_late = rows["time_s"] > 1
    assert abs(SIGNALS["E"].wrap_chips(scene.code_phase_chips("E03", rows["time_s"][is_late]))).max() < 0.05
    assert rows["locked"][is_late].all()


@pytest.mark.parametrize("dropped_count", [12_345, 32_986])  # the second is two code periods
def test_galileo_and_sbas_recover_from_dropped_samples(dropped_count):
    scene = Scene([Satellite("E11", 44, -1234, 3000.3), Satellite("S23", 42, 150, 20)], RATE_HZ, 3.2)
    samples = np.delete(generate_samples(scene), slice(4_000_000, 4_000_000 + dropped_count))
    tracks = gnssrx.load_tracks(samples, rate_hz=RATE_HZ, if_hz=0, prns=["E11", "S23"])
    assert min(compute_lock_fraction(tracks, satellite, 2.6, 3.1) for satellite in scene.satellites) > 0.99


@pytest.mark.parametrize("symbol_periods", [1, 4])
def test_toy_signal_is_simulated_acquired_tracked_written_and_read(symbol_periods, tmp_path, request):
    toy = Signal(
        name="toy",
        label="Toy",
        system="Y",
        rinex_code="1X",
        carrier_hz=L1_HZ,
        chip_rate_hz=1.023e6,
        code_length_chips=1500,
        prns=(1, 2, 3),
        generate_primary_code=lambda prn: np.random.default_rng(prn).choice(np.array([-1, 1], np.int8), 1500),
        symbol_periods=symbol_periods,
    )
    register_signal(toy)
    request.addfinalizer(lambda: SIGNALS.pop("Y"))
    scene = Scene([Satellite("Y02", 46, 1700, 1234.5), Satellite("G05", 45, -900, 10)], RATE_HZ, 1.5)
    gnssrx.simulate(scene, tmp_path / "toy.sigmf-data")
    found = gnssrx.acquire(tmp_path / "toy.sigmf-data", systems="Y").satellites
    assert [(each.satellite, round(each.code_phase_chips * 2) / 2) for each in found] == [("Y02", 1234.5)]
    gnssrx.track(tmp_path / "toy.sigmf-data", tmp_path / "toy.h5", systems="G,Y")
    assert_tracks_scene(gnssrx.read_tracks(tmp_path / "toy.h5"), scene)


def add_second_signal(satellite, delay_chips, doppler_offset_hz, power_db, **changes):
    return replace(
        satellite,
        cn0_dbhz=satellite.cn0_dbhz + power_db,
        delay_chips=satellite.delay_chips + delay_chips,
        doppler_hz=satellite.doppler_hz + doppler_offset_hz,
        amplitude=((0.5, 0), (0.501, 1)),
        **changes,
    )


@pytest.mark.parametrize(
    ("delay_chips", "doppler_offset_hz", "power_db"),
    [(1.5, 0, -6), (0, 50, -2), (0.2, -50, -15), (5, 0, -15), (300, 400, 10)],
)
def test_second_peak_is_tracked(delay_chips, doppler_offset_hz, power_db):
    first = Satellite("G09", 50 if power_db < 0 else 42, 1300, 200.2)
    second = add_second_signal(first, delay_chips, doppler_offset_hz, power_db, phase_cycles=0.3)
    scene = Scene([first, second], 2_543_210, 5)
    tracks = track_scene(scene, peaks=2, prns=[9])
    for name, satellite in (("G09", first), ("G09_2", second)):
        code_chips, carrier_cycles = compute_tracking_errors(tracks, scene, satellite, 4, name)
        assert tracks.satellites[name]["locked"][-1000:].all()
        assert np.sqrt(np.mean(code_chips**2)) < 0.08
        assert carrier_cycles.std() < 0.05


@pytest.mark.parametrize("seed", [66, 119, 123, 129])
def test_survey_rejects_cross_correlation_of_strong_satellites(seed):
    scene = Scene(random_sky(10, seed=seed, cn0_dbhz=(38, 50 + seed % 6)), 2.5e6, 0.042, seed=seed)
    snapshot = Snapshot(generate_samples(scene).view(np.float32).reshape(-1, 2), SampleMetadata("cf32_le", 2.5e6))
    signals = [
        TrackedSignal(each.name, each.delay_chips % 1023 / 1.023e6, each.doppler_hz, 0, each.cn0_dbhz)
        for each in scene.satellites
    ]
    peaks = survey_second_peaks(snapshot, signals)
    assert len(peaks) == 10 and np.isnan(list(peaks.values())).all()


def test_survey_records_second_peak_and_no_side_lobe():
    repeated, strong = Satellite("G09", 44, 1300, 200.2), Satellite("G21", 58, -2650, 900)
    scene = Scene([repeated, strong, add_second_signal(repeated, 5, 200, 3)], 2.5e6, 3.2)
    tracks = track_scene(scene, peaks=2)
    assert set(tracks.satellites) == {"G09", "G09_2", "G21"}
    peaks = {name: tracks.second_peaks[tracks.second_peaks["satellite"] == name][0] for name in (b"G09", b"G21")}
    assert np.isnan(peaks[b"G21"]["delay_chips"])
    assert peaks[b"G09"]["delay_chips"] == pytest.approx(5, abs=0.6)
    assert peaks[b"G09"]["doppler_offset_hz"] == pytest.approx(200, abs=40)
    assert peaks[b"G09"]["relative_power_db"] == pytest.approx(3, abs=3)
