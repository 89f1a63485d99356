from dataclasses import replace

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.samples import sample_format
from gnssrx.signals.gps_l1ca import GPS_L1CA
from gnssrx.synth.curves import evaluate_curve, integrate_curve
from gnssrx.synth.generate import byte_blocks, generate_samples, get_noise_sigma
from gnssrx.synth.scene import Jammer, Satellite, Scene, random_sky
from gnssrx.synth.table_lookup import FRACTION_BITS, LANE_COUNT, sample_table


@numba.njit
def call_compiled_sample_table(out, start, table, position, advance, scale):
    sample_table(out, start, table, position, advance, scale)


def build_replica(scene, satellite, late_chips=0.0):
    """The signal, sample by sample, from the scene's stated truth."""
    t = np.arange(scene.sample_count) / scene.rate_hz
    chips = np.floor(scene.code_phase_chips(satellite, t) - late_chips).astype(int)
    bits = 1 - 2 * scene.get_data_bits(satellite).astype(int).take(chips // 20460, mode="wrap")
    carrier = np.exp(2j * np.pi * (scene.carrier_phase_cycles(satellite, t) + scene.if_hz * t))
    return GPS_L1CA.generate_code(satellite.prn)[chips % 1023] * bits * (carrier.conj() if scene.conjugate else carrier)


def measure_power_db(scene):
    return 10 * np.log10(np.mean(abs(generate_samples(scene)) ** 2) / (2 * get_noise_sigma(scene) ** 2))


@given(
    rate_hz=st.floats(1e6, 6e6),
    if_hz=st.floats(-9e6, 9e6),
    conjugate=st.booleans(),
    doppler_hz=st.floats(-2e4, 2e4),
    delay_chips=st.integers(-30_000, 30_000),
    error_hz=st.floats(-4e4, 4e4),
)
def test_samples_equal_the_truth(rate_hz, if_hz, conjugate, doppler_hz, delay_chips, error_hz):
    delay = ((0, delay_chips + 0.123), (0.05, delay_chips + 1.3))
    satellite = Satellite(9, 45, ((0, doppler_hz), (0.03, doppler_hz + 5)), delay, 30, 0.3, carrier_offset_hz=7)
    scene = Scene([satellite], rate_hz, 0.05, "cf32_le", if_hz, conjugate, error_hz, -error_hz / 3, noise=0)
    error = abs(generate_samples(scene) / np.sqrt(2 * 10**4.5 / rate_hz) - build_replica(scene, satellite))
    assert np.mean(error > 2e-3) < 1e-4  # A sample on a chip edge may fall to either side.


@pytest.mark.parametrize(
    ("format", "loss_db"),
    [("ci16_le", 0), ("ci16_be", 0), ("cu8", 0), ("ri8", 0), ("c1", 1.96),
     ("r2", 0.55), ("c4", 0.05)],
)  # fmt: skip
def test_cn0_equals_the_stated_value_minus_the_quantisation_loss(format, loss_db):
    satellite = Satellite(3, 46, 1234.0, 77.7)
    scene = Scene([satellite], 5e6, 0.5, format, 1.25e6)
    values = sample_format(format).decode(np.frombuffer(b"".join(byte_blocks(scene)), np.uint8)).astype(float)
    values -= 127.5 * (format == "cu8")
    wiped = (values @ [1, 1j][: values.shape[1]]) * build_replica(scene, satellite).conj()
    assert 10 * np.log10(abs(wiped.mean()) ** 2 / wiped.var() * 5e6) == pytest.approx(46 - loss_db, abs=0.2)


def test_noise_is_white_gaussian_and_seeded():
    scene = Scene([], 4e6, 0.25, "cf32_le")
    x = generate_samples(scene)
    assert np.mean(x.real**4) == pytest.approx(3, abs=0.03)
    assert abs(np.mean(x.real * x.imag)) < 0.004
    assert abs(np.fft.ifft(abs(np.fft.fft(x)) ** 2)[1:]).max() / len(x) < 0.012
    assert np.array_equal(x[:40_000], generate_samples(replace(scene, duration_s=0.01)))
    assert abs(np.vdot(x, generate_samples(replace(scene, seed=1)))) / len(x) < 0.01


def test_filter_rounds_the_correlation_peak_without_delay():
    satellite = Satellite(5, 45, 900.0, 10.3)
    scene = Scene([satellite], 5e6, 0.1, "cf32_le", noise=0, bandwidth_hz=2e6)
    early, prompt, late = (
        np.vdot(build_replica(scene, satellite, lag), generate_samples(scene)).real for lag in (-0.25, 0, 0.25)
    )
    assert early / late == pytest.approx(1, abs=0.003)
    assert 0.86 < early / prompt < 0.92  # 0.75 without the filter


@pytest.mark.parametrize(
    ("jammer", "in_band_fraction"),
    [(Jammer("noise", 10), 1), (Jammer("noise", 10, bandwidth_hz=3e5), 1), (Jammer("tone", 10, offset_hz=2e5), 1),
     (Jammer("chirp", 10, bandwidth_hz=1e6), 1), (Jammer("noise", 10, duty=0.2, pulse_period_s=1e-3), 0.2),
     (Jammer("tone", 10, offset_hz=3e6), 0)],
)  # fmt: skip
@pytest.mark.parametrize("bandwidth_hz", [None, 2.5e6])
def test_jammer_adds_its_stated_power(jammer, in_band_fraction, bandwidth_hz):
    scene = Scene([], 4e6, 0.1, jammers=[jammer], bandwidth_hz=bandwidth_hz)
    assert measure_power_db(scene) == pytest.approx(10 * np.log10(1 + 10 * in_band_fraction), abs=0.15)


@pytest.mark.parametrize("agc_s", [None, 0.01])
def test_samples_do_not_depend_on_the_thread_count(agc_s):
    jammers = [Jammer("chirp", 10, duty=0.3), Jammer("noise", 3, bandwidth_hz=5e5)]
    scene = Scene(
        random_sky(2, systems="G,E"), 2.5e6, 0.4, "ci16_le", 3e5, jammers=jammers, bandwidth_hz=2e6, agc_s=agc_s
    )
    assert len({b"".join(byte_blocks(scene, threads=threads)) for threads in (1, 2, 5)}) == 1


@given(position=st.floats(0, 20), advance=st.floats(0.001, 0.85))
def test_compiled_table_lookup_equals_indexing(position, advance):
    table, fixed_point = (
        np.arange(100, 140, dtype=np.int16),
        [int(x * 2**28) << FRACTION_BITS - 28 for x in (position, advance)],
    )
    expected = -table[(fixed_point[0] + fixed_point[1] * np.arange(LANE_COUNT)) >> FRACTION_BITS]
    for function in (sample_table, call_compiled_sample_table):
        out = np.zeros(LANE_COUNT + 3, np.float32)
        function(out, 3, table, *fixed_point, np.float32(-1))
        assert np.array_equal(out[3:], expected)


@given(
    values=st.lists(st.floats(-1e12, 1e12), min_size=4, max_size=4),
    name=st.sampled_from(["G01", "E01"]),
    bandwidth_hz=st.sampled_from([None, 1e6]),
)
def test_extreme_code_dynamics_stay_within_the_waveform_table(values, name, bandwidth_hz):
    satellite = Satellite(name, 60, values[0], ((0, values[1]), (0.002, values[2])), values[3])
    scene = Scene([satellite], 2e6, 0.003, "cf32_le", noise=0, bandwidth_hz=bandwidth_hz)
    assert abs(generate_samples(scene)).max() < 3


def test_narrowband_noise_is_centred_on_its_offset():
    scene = Scene([], 4e6, 0.05, noise=0, jammers=[Jammer("noise", 10, offset_hz=-6e5, bandwidth_hz=1e5)])
    spectrum = abs(np.fft.fft(generate_samples(scene))) ** 2
    assert np.average(np.fft.fftfreq(len(spectrum), 1 / 4e6), weights=spectrum) == pytest.approx(-6e5, abs=2e3)


def test_tone_lies_at_its_offset_from_the_if():
    scene = Scene([], 4e6, 0.001, if_hz=5e5, jammers=[Jammer("tone", 10, offset_hz=-2e5)])
    assert np.argmax(abs(np.fft.fft(generate_samples(scene)))) == 300


def test_agc_holds_the_power_under_a_jammer_and_adc_has_its_levels():
    scene = Scene([], 4e6, 0.2, jammers=[Jammer("noise", 15)], agc_s=0.001)
    assert measure_power_db(scene) == pytest.approx(0, abs=0.1)
    assert set(generate_samples(replace(scene, adc_bits=2)).real) == {-3, -1, 1, 3}


@given(
    st.lists(st.tuples(st.integers(-9, 9), st.floats(-9, 9)), min_size=1, unique_by=lambda p: p[0]), st.floats(-12, 12)
)
def test_curve_integral_matches_the_trapezoidal_rule(points, end_s):
    t = np.linspace(0, end_s, 20_001)
    assert integrate_curve(sorted(points), end_s) == pytest.approx(
        np.trapezoid(evaluate_curve(sorted(points), t), t), abs=1e-4
    )


def test_doppler_is_the_rate_of_carrier_phase():
    scene = Scene(random_sky(3), oscillator_error_hz=((0, 900), (8, 100)), tuner_error_hz=50)
    for satellite in scene.satellites:
        before, after = scene.carrier_phase_cycles(satellite, [2.9, 3.1])
        assert (after - before) / 0.2 == pytest.approx(scene.doppler_hz(satellite, 3))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"rate_hz": 4}, "rate_hz=4"), ({"format": "ri8"}, "IF"), ({"gain": ((2, 1), (1, 2))}, "order of time"),
     ({"if_hz": float("nan")}, "finite"), ({"oscillator_error_hz": 1e300}, "finite"),
     ({"bandwidth_hz": 9e6}, "exceed")],
)  # fmt: skip
def test_invalid_scene_is_rejected(settings, cause):
    with pytest.raises(GnssrxError, match=cause):
        Scene([], **settings)
