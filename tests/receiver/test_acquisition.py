import numpy as np
import pytest
from scipy import stats
from truth import generate_scene_bytes, get_satellite_names

from gnssrx import acquire
from gnssrx.core.recording import SampleMetadata
from gnssrx.core.simd import HALF_LANES
from gnssrx.receiver.acquisition.cold_start import acquire_cold_start
from gnssrx.receiver.acquisition.fft_search import compute_detection_threshold
from gnssrx.receiver.acquisition.search_kernel import (
    MAX_MAP_BIN_COUNT,
    allocate_search_buffers,
    get_power_map,
    search_bins,
)
from gnssrx.receiver.acquisition.sky_search import NEAR_LONG, NEAR_SHORT, predict_dopplers
from gnssrx.receiver.settings import ReceiverSettings
from gnssrx.synth.generate import generate_samples
from gnssrx.synth.scene import Jammer, Satellite, Scene, random_sky


def acquire_scene(scene, **options):
    return {each.satellite: each for each in acquire(generate_scene_bytes(scene), **scene.options | options).satellites}


@pytest.mark.parametrize("noncoherent_count", [1, 2, 4, 16, 30])
def test_threshold_has_its_false_alarm_probability(noncoherent_count):
    threshold = compute_detection_threshold(1e-3, 10**5, noncoherent_count)
    assert 1e5 * stats.gamma.sf(threshold, noncoherent_count) == pytest.approx(1e-3)


@pytest.mark.parametrize("length", [128, 256, 1024, 2048, 16384])
def test_power_map_matches_numpy_fft(length):
    rng, bins_per_line, first_bin = np.random.default_rng(length), 3, -7
    lines = rng.standard_normal((2, 2, bins_per_line * length), np.float32)
    code_spectrum = np.exp(2j * np.pi * rng.random(length)).astype(np.complex64)
    buffers, spectra = allocate_search_buffers(length), np.dstack([lines, lines[..., :HALF_LANES]])
    level, best_bin, lag = search_bins(spectra, code_spectrum, first_bin, MAX_MAP_BIN_COUNT, 1.2, 0.0, buffers)
    indices = bins_per_line * np.arange(length)[:, None] + first_bin + np.arange(MAX_MAP_BIN_COUNT)
    products = (lines[:, 0] + 1j * lines[:, 1]).take(indices, axis=1, mode="wrap") * code_spectrum[:, None]
    first, second = abs(length * np.fft.ifft(products, axis=1)) ** 2
    expected = first + np.roll(second, 1, axis=0)
    np.testing.assert_allclose(get_power_map(buffers, MAX_MAP_BIN_COUNT), expected, rtol=1e-3)
    levels = 2 * expected / expected.mean(axis=0)
    assert (lag, best_bin) == np.unravel_index(levels.argmax(), levels.shape)
    assert level == pytest.approx(levels.max(), rel=1e-3)


@pytest.mark.parametrize(("oscillator_error_hz", "systems"), [(0, "G"), (-9e3, "G"), (155e3, "G"), (-30e3, "G,E,J,S")])
def test_doppler_code_phase_and_cn0_are_refined(oscillator_error_hz, systems):
    sky = random_sky(6 if systems == "G" else 2, seed=3, systems=systems)
    scene = Scene(sky, 5e6, 0.1, oscillator_error_hz=oscillator_error_hz)
    found = acquire_scene(scene, prns=sorted(get_satellite_names(scene) | {"G01", "E01", "J01", "S20"}))
    assert set(found) == get_satellite_names(scene)
    for satellite in scene.satellites:
        each = found[satellite.name]
        assert each.doppler_hz == pytest.approx(scene.doppler_hz(satellite, 0), abs=3)
        assert abs(each.signal.wrap_chips(scene.code_phase_chips(satellite, each.code_phase_chips / 1.023e6))) < 0.1
        assert each.cn0_dbhz == pytest.approx(satellite.cn0_dbhz, abs=2.5)


@pytest.mark.parametrize("seed", range(4))
def test_gps_is_acquired_at_33_dbhz_without_stronger_satellites(seed):
    scene = Scene(random_sky(3, seed=seed, cn0_dbhz=(33, 33)), 4e6, 0.1, seed=seed)
    assert set(acquire_scene(scene)) == get_satellite_names(scene)


def test_galileo_is_acquired_at_35_dbhz():
    scene = Scene(random_sky(8, seed=1, cn0_dbhz=(35, 35), systems="E"), 5e6, 0.1, seed=1)
    assert len(acquire_scene(scene, prns=sorted(get_satellite_names(scene)))) >= 7


@pytest.mark.parametrize("seed", range(4))
def test_cross_correlation_of_strong_satellite_is_rejected(seed):
    scene = Scene(random_sky(2, seed=seed, cn0_dbhz=(44, 62)), 4e6, 0.1, seed=seed)
    assert set(acquire_scene(scene, systems="G,J,S")) == get_satellite_names(scene)


@pytest.mark.parametrize(
    "jammers", [[], [Jammer("tone", 10, offset_hz=31e3)], [Jammer("chirp", 10)], [Jammer("noise", 20, duty=0.05)]]
)
def test_noise_and_jammers_are_not_acquired(jammers):
    samples = generate_samples(Scene([], 4e6, 0.1, jammers=jammers)).view(np.float32).reshape(-1, 2)
    description, satellites = SampleMetadata("cf32_le", 4e6, conjugate=False), ReceiverSettings().satellites
    searches = [NEAR_SHORT, NEAR_LONG]
    result = acquire_cold_start(lambda: [samples], description, (*satellites, "E01", "S20"), searches, thorough=True)
    assert result.satellites == []


def test_known_dopplers_narrow_the_search_of_other_systems():
    galileo, sbas = predict_dopplers(["E01", "S20"], {"G01": 23e3, "G02": 16.5e3}, is_static=True)
    assert (galileo[1:], sbas[1:]) == ((14e3, 25.5e3), (17e3, 22.5e3))


def test_geostationary_satellite_is_found_at_the_doppler_of_a_fast_antenna():
    sky = [Satellite(3, 45, 3900, 100), Satellite(9, 45, -3800, 800), Satellite(123, 41, 3500, 333, system="S")]
    assert set(acquire_scene(Scene(sky, 4e6, 0.1), systems="G,S")) == {"G03", "G09", "S23"}


def test_code_phases_are_those_before_dropped_samples():
    scene = Scene([Satellite(3, 48, 1200, 100), Satellite(9, 44, -700, 800), Satellite(12, 40, 2500, 333)], 4e6, 0.11)
    samples = np.delete(generate_samples(scene), slice(60_000, 61_234))
    found = acquire(samples, rate_hz=4e6, if_hz=0, conjugate=False).satellites
    assert [each.code_phase_chips for each in found] == pytest.approx([100, 800, 333], abs=0.15)


def test_weak_real_satellite_500_hz_from_strong_one_is_kept(shared_data):
    """G24 is no cross-correlation: it has one peak, which jumps with the others where samples are dropped."""
    path = shared_data / "iq/pocketsdr/L1_20211125_004000_12MHz_I.bin"
    found = {each.satellite: each for each in acquire(path, format="ri8", rate_hz=12e6, if_hz=3e6).satellites}
    assert found["G24"].code_phase_chips == pytest.approx(325.14, abs=0.25)
    assert found["G15"].doppler_hz == pytest.approx(1744, abs=3)
