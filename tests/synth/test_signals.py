"""Generated samples against each signal's definition, evaluated sample by sample."""

from dataclasses import replace

import numpy as np
import pytest

from gnssrx.signals.galileo_e1 import GALILEO_E1
from gnssrx.signals.gps_l1ca import GPS_L1CA
from gnssrx.signals.registry import SIGNALS, register_signal
from gnssrx.synth.generate import generate_samples
from gnssrx.synth.scene import Satellite, Scene, random_sky

CS25 = np.array([1 - 2 * int(chip) for chip in "0011100000001010110110010"])


def generate_baseband(satellite, rate_hz, duration_s, **settings):
    """Return the samples without carrier at unit power, the code phase of each, and the data symbol of each."""
    scene = Scene([satellite], rate_hz, duration_s, "cf32_le", noise=0, **settings)
    time_s = np.arange(scene.sample_count) / rate_hz
    carrier = np.exp(2j * np.pi * scene.carrier_phase_cycles(satellite, time_s))
    baseband = generate_samples(scene) / carrier / np.sqrt(2 * 10 ** (satellite.cn0_dbhz / 10) / rate_hz)
    chips, signal = scene.code_phase_chips(satellite, time_s), satellite.signal
    symbol_index = (chips // (signal.code_length_chips * signal.symbol_periods)).astype(int)
    return baseband, chips, 1 - 2 * scene.get_data_bits(satellite).astype(int).take(symbol_index, mode="wrap")


def sample_sequence(sequence, index):
    return np.take(sequence, np.floor(index).astype(int) % len(sequence))


@pytest.mark.parametrize(
    ("rate_hz", "duration_s", "boc61_fraction"), [(4e6, 0.12, 0), (1.3e6, 0.05, 0), (15e6, 0.03, 1 / 11)]
)
def test_galileo_e1_equals_the_icd_formula(rate_hz, duration_s, boc61_fraction):
    baseband, chips, symbols = generate_baseband(Satellite("E11", 45, -1234.5, 9000.37), rate_hz, duration_s)
    boc11 = np.sqrt(1 - boc61_fraction) * np.sign(np.sin(2 * np.pi * chips))
    boc61 = np.sqrt(boc61_fraction) * np.sign(np.sin(12 * np.pi * chips))
    e1b = symbols * sample_sequence(GALILEO_E1.generate_code(11, data_component=True), chips)
    e1c = sample_sequence(CS25, chips / 4092) * sample_sequence(GALILEO_E1.generate_code(11), chips)
    expected = (e1b * (boc11 + boc61) - e1c * (boc11 - boc61)) / np.sqrt(2)
    assert np.mean(abs(baseband - expected) > 2e-3) < 1e-4


def test_filtered_cboc_correlates_with_boc11_at_ten_elevenths_of_its_power():
    satellite = Satellite("E02", 45, 800.0, 0.3, bits=[0, 1])  # two opposite symbols cancel the cross-correlation
    baseband, chips, _ = generate_baseband(satellite, 100e6, 0.008, bandwidth_hz=100e6)
    pilot = -sample_sequence(CS25, chips / 4092) * sample_sequence(GALILEO_E1.generate_replica(2), 2 * chips)
    assert 2 * np.mean(baseband.real * pilot) ** 2 == pytest.approx(10 / 11, abs=0.02)


@pytest.mark.parametrize(("name", "prn"), [("G07", 7), ("J02", 194), ("S23", 123)])
def test_bpsk_signal_equals_its_code_times_its_symbols(name, prn):
    satellite = Satellite(name, 45, 321.0, 77.7)
    assert (satellite.prn, satellite.name, Satellite(prn).name) == (prn, name, name)
    baseband, chips, symbols = generate_baseband(satellite, 2.5e6, 0.1)
    assert np.mean(abs(baseband - symbols * sample_sequence(satellite.signal.generate_code(prn), chips)) > 2e-3) < 1e-4


def test_registered_signal_with_another_code_length_and_a_secondary_code_is_simulated(request):
    code = np.random.default_rng(0).choice(np.int8([1, -1]), 511)
    toy = replace(
        GPS_L1CA, name="toy", system="Y", code_length_chips=511, chip_rate_hz=511e3, symbol_periods=5,
        secondary_code=(1, 1, 1, -1, 1), generate_primary_code=lambda prn: code,
    )  # fmt: skip
    register_signal(toy)
    request.addfinalizer(lambda: SIGNALS.pop("Y"))
    baseband, chips, symbols = generate_baseband(random_sky(1, systems="Y")[0], 2e6, 0.05)
    expected = symbols * sample_sequence(code, chips) * sample_sequence(toy.secondary_code, chips / 511)
    assert np.mean(abs(baseband - expected) > 2e-3) < 1e-4


def test_random_sky_draws_each_system_independently():
    mixed = random_sky(3, seed=4, systems="G,E")
    assert [satellite.system for satellite in mixed] == list("GGGEEE")
    assert [(s.name, s.doppler_hz) for s in mixed[:3]] == [(s.name, s.doppler_hz) for s in random_sky(3, seed=4)]
