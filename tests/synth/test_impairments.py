from dataclasses import replace

import numpy as np
import pytest

from gnssrx.core.errors import GnssrxError
from gnssrx.synth.attacks import attack, attacked
from gnssrx.synth.curves import evaluate_curve
from gnssrx.synth.generate import generate_samples
from gnssrx.synth.geometry import get_chip_length_m, get_wavelength_m
from gnssrx.synth.impairments import apply_impairments, make_impairment
from gnssrx.synth.scene import Place, Satellite, Scene, random_sky


def compute_gain_db(satellite, time_s):
    return 20 * np.log10(evaluate_curve(satellite.amplitude, time_s))


def measure_powers_db(scene, interval):
    """Return the power of the signals and that of the noise, from generated samples."""
    parts = (replace(scene, noise=0), replace(scene, satellites=[]))
    return np.array([10 * np.log10(np.mean(abs(generate_samples(part)[interval]) ** 2)) for part in parts])


@pytest.mark.parametrize(
    ("kind", "signal_db", "noise_db"),
    [("gain-change", 6, 6), ("lna-change", -15, 10 * np.log10(0.95 * 10**-1.5 + 0.05)), ("tunnel", -60, 1.5)],
)
def test_signal_and_noise_powers_change_and_recover(kind, signal_db, noise_db):
    clean = Scene([Satellite(3, delay_chips=0.3)], 2e6, 0.06, "cf32_le")
    scene = apply_impairments(clean, make_impairment(kind, start_s=0.02, rise_s=0.001, end_s=0.04))
    before, during, after = (
        measure_powers_db(scene, interval) - measure_powers_db(clean, interval)
        for interval in (slice(0, 38_000), slice(44_000, 78_000), slice(84_000, None))
    )
    assert during == pytest.approx([signal_db, noise_db], abs=0.01)
    assert np.r_[before, after] == pytest.approx(0, abs=0.01)


def test_obstruction_attenuates_only_its_sector():
    directions_deg = [(350, 30), (350, 70), (170, 30)]
    satellites = [Satellite(1 + n, azimuth_deg=az, elevation_deg=el) for n, (az, el) in enumerate(directions_deg)]
    scene = apply_impairments(Scene(satellites), make_impairment("obstruction", start_s=2, spread_db=0))
    assert [compute_gain_db(satellite, 5) for satellite in scene.satellites] == pytest.approx([-20, 0, 0])


def test_full_turn_sweeps_the_antenna_pattern_and_winds_up_one_cycle():
    satellites = [Satellite(1, elevation_deg=0), Satellite(2, elevation_deg=90)]
    place = Place(48, 11, speed_m_s=5, heading_deg=[[1, 0], [9, 360]])
    scene = apply_impairments(Scene(satellites, place=place), make_impairment("antenna-pattern", ripple_db=8))
    time_s = np.linspace(0, 10, 500)
    assert [np.ptp(compute_gain_db(each, time_s)) for each in scene.satellites] == pytest.approx([8, 0], abs=0.05)
    assert [scene.carrier_phase_cycles(each, 10) for each in scene.satellites] == pytest.approx([-1, -1], abs=1e-3)
    assert place.compute_displacement_m(9) == pytest.approx([0, 5, 0], abs=0.01)


def test_antenna_pattern_moves_all_spoofing_signals_together_but_not_authentic_ones():
    spoofed = attacked(Scene(random_sky(4)), attack("meaconing", start_s=0))
    scene = apply_impairments(spoofed, make_impairment("antenna-pattern", heading_deg=[[0, 0], [10, 360]]))
    correlation = np.corrcoef([compute_gain_db(each, np.linspace(0, 10, 100)) for each in scene.satellites])
    assert correlation[4:, 4:].min() > 0.9999
    assert correlation[:4, :4].min() < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_urban_reflections_are_late_weak_and_consistent_in_code_and_carrier(seed):
    place = Place(48, 11, speed_m_s=10, heading_deg=[[30, 0], [36, 90]])
    clean = Scene(random_sky(10, seed=seed), duration_s=60, place=place, seed=seed)
    scene = apply_impairments(clean, make_impairment("urban-multipath", start_s=5))
    time_s = np.arange(0, 60, 0.05)
    assert len(scene.satellites) > 20
    for reflection in scene.satellites[10:]:
        amplitude = evaluate_curve(reflection.amplitude, time_s)
        assert not amplitude[time_s < 5].any() and amplitude.max() < 0.8
        chips, cycles = np.subtract(
            clean.compute_phases(reflection.name, time_s), scene.compute_phases(reflection, time_s)
        )
        code_m, carrier_m = chips * get_chip_length_m(reflection), cycles * get_wavelength_m(reflection)
        is_on = amplitude > 1e-6
        assert np.all((code_m[is_on] > 0) & (code_m[is_on] < 700))
        assert np.allclose(np.diff(code_m - carrier_m)[is_on[1:] & is_on[:-1]], 0, atol=0.05)


def test_street_shadows_low_satellites_across_it_and_not_along_it():
    satellites = [Satellite(1, azimuth_deg=90, elevation_deg=10), Satellite(2, elevation_deg=30), Satellite(3)]
    clean = Scene(satellites, duration_s=60, place=Place(48, 11, north_m_s=10))
    scene = apply_impairments(clean, make_impairment("urban-multipath", start_s=0))
    across, along, zenith = (np.median(compute_gain_db(each, np.arange(60))) for each in scene.satellites[:3])
    assert across < -20
    assert (along, zenith) == pytest.approx((0, 0), abs=0.01)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [("tunel", {}, "Did you mean tunnel"), ("tunnel", {"atenuation_db": 3}, "Did you mean attenuation_db"),
     ("tunnel", {"end_s": 3}, "end_s=3"), ("gain-change", {"gain_db": "6"}, "gain_db='6'"),
     ("urban-multipath", {"reflection_db": 3}, "reflection_db=3"), ("antenna-pattern", {}, "limit of 3600 s")],
)  # fmt: skip
def test_invalid_impairment_is_rejected_with_its_cause(kind, settings, message):
    with pytest.raises(GnssrxError, match=message):
        apply_impairments(Scene([], duration_s=7200), make_impairment(kind, **settings))
