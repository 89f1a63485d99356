import numpy as np
import pytest

from gnssrx.core.errors import GnssrxError
from gnssrx.synth.attacks import attack, attacked
from gnssrx.synth.curves import evaluate_curve
from gnssrx.synth.generate import generate_samples
from gnssrx.synth.geometry import compute_unit_vector, get_chip_length_m, get_wavelength_m
from gnssrx.synth.scene import Place, Satellite, Scene, random_sky
from gnssrx.synth.sky import sky_scene

BERN = (46.948, 7.4474, 540)


def compute_excess_ranges_m(reference, scene, signals, time_s):
    """Return the code range and the carrier range of `signals` minus those of their namesakes in `reference`."""
    phases = [np.subtract(reference.compute_phases(s.name, time_s), scene.compute_phases(s, time_s)) for s in signals]
    chips, cycles = np.moveaxis(phases, 1, 0)
    return chips * get_chip_length_m(signals[0]), cycles * get_wavelength_m(signals[0])


def list_spoofed(scene):
    return [satellite for satellite in scene.satellites if satellite.origin == "spoofed"]


@pytest.mark.parametrize(
    ("settings", "severity", "gain"),
    [({"phase_deg": 0}, 1, 3), ({"phase_deg": 180}, 1, -1), ({"phase_deg": 0}, 0.25, 2),
     ({"phase_deg": 0, "genuine_amplitude": 0}, 1, 2), ({"phase_deg": 90, "turn_deg": 90}, 1, -1)],
)  # fmt: skip
def test_spoofing_signal_has_its_power_and_phase_from_start_to_end(settings, severity, gain):
    clean = Scene([Satellite(4, doppler_hz=700, delay_chips=5.3)], 2.5e6, 0.04, "cf32_le", noise=0)
    spoofer = attack("time-push", power_db=6.0206, start_s=0.01, rise_s=0.005, end_s=0.03, **settings)
    ratio = generate_samples(attacked(clean, spoofer, severity=severity)) / generate_samples(clean)
    assert ratio[[20_000, 60_000, 90_000]] == pytest.approx([1, gain, 1], abs=1e-3)


@pytest.mark.parametrize("carrier_locked", [False, True])
def test_time_push_delays_every_code_alike_and_the_carrier_unless_locked(carrier_locked):
    clean = sky_scene(duration_s=200)
    scene = attacked(clean, attack("time-push", carrier_locked=carrier_locked, phase_deg=0))
    time_s = np.array([30, 77.7, 190])
    code_m, carrier_m = compute_excess_ranges_m(clean, scene, list_spoofed(scene), time_s)
    expected_m = scene.labels[0].trajectory.compute_clock_offset_m(time_s)
    assert expected_m[[0, 2]] == pytest.approx([0, 600])
    assert np.allclose(code_m, expected_m, atol=1e-3)
    assert np.allclose(carrier_m, 0 if carrier_locked else expected_m, atol=1e-3)


def test_position_push_gives_the_pseudoranges_of_the_spoofed_position():
    clean = sky_scene(Place(*BERN), systems="G,E", duration_s=200)
    moved = sky_scene(Place(*BERN, east_m_s=((0, 8), (99, 8), (101, 0))), systems="G,E", duration_s=200)
    scene = attacked(clean, attack("position-push", azimuth_deg=90, offset_m=200))
    assert scene.labels[0].trajectory.compute_position_offset_m(190) == pytest.approx([800, 0, 0], abs=1e-6)
    assert np.allclose(compute_excess_ranges_m(moved, scene, list_spoofed(scene), 190)[0], 0, atol=0.3)


def test_stationary_repeater_gives_a_moving_antenna_a_fixed_position_and_a_drifting_clock():
    static, moving = (sky_scene(Place(*BERN, north_m_s=speed_m_s), duration_s=40) for speed_m_s in (0, 10))
    repeater = attack("meaconing", stationary=True, phase_deg=0, source_azimuth_deg=180, source_elevation_deg=0)
    scene = attacked(moving, repeater)
    code_m, carrier_m = compute_excess_ranges_m(static, scene, list_spoofed(scene), np.array([0, 30]))
    assert scene.labels[0].trajectory.compute_clock_offset_m(30) == pytest.approx(1200)
    assert np.allclose(code_m, [900, 1200], atol=0.1)
    assert np.allclose(np.diff(carrier_m), 300, atol=0.1)


def test_spoofing_signals_arrive_from_the_transmitter():
    scene = attacked(
        Scene(random_sky(3)), attack("meaconing", start_s=0, source_azimuth_deg=90, source_elevation_deg=0)
    )
    directions = [
        compute_unit_vector(each.azimuth_deg, each.elevation_deg) for each in list_spoofed(scene) + scene.jammers
    ]
    assert np.allclose(directions, [[1, 0, 0]] * 4)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, "G05 E05 S23"), ({"systems": "G"}, "G05"), ({"systems": "e,s"}, "E05 S23"),
     ({"prns": ["e05", 123]}, "E05 S23"),
     ({"prns": 5}, "G05"), ({"prns": [5], "systems": "G,E"}, "G05 E05")],
)  # fmt: skip
def test_attack_targets_the_selected_satellites(settings, expected):
    scene = attacked(Scene(map(Satellite, ("G05", "E05", "S23"))), attack("time-push", start_s=1, **settings))
    assert [satellite.name for satellite in list_spoofed(scene)] == expected.split()


def test_later_attack_replicates_only_authentic_signals_and_can_block_them():
    first = attacked(Scene(random_sky(3)), attack("meaconing", start_s=1, end_s=2, genuine_amplitude=0.5))
    scene = attacked(first, attack("time-push", start_s=3, genuine_amplitude=0))
    assert len(list_spoofed(scene)) == 6
    assert evaluate_curve(scene.satellites[0].amplitude, [0, 1.5, 2.5, 5]) == pytest.approx([1, 0.5, 1, 0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"systems": "E"}, "system E, which the scene lacks"), ({"prns": ["G07"]}, "G07 is not in view"),
     ({"power_db": "3"}, "power_db='3'"), ({"push": 3}, "Did you mean push_m"), ({"prns": [1.5]}, "prns")],
)  # fmt: skip
def test_invalid_attack_is_rejected_with_its_cause(settings, message):
    with pytest.raises(GnssrxError, match=message):
        attacked(Scene([Satellite(5)]), attack("time-push", start_s=1, **settings))
