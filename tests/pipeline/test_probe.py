import logging
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnssrx import GnssrxError, Jammer, Scene, acquire, byte_blocks, info, load_tracks, random_sky
from gnssrx.ingest.samples import sample_format
from gnssrx.pipeline.probe.describe import open_recording
from gnssrx.pipeline.probe.diagnose import find_sample_faults
from gnssrx.pipeline.probe.tuning import Measurement, fit_tuning
from gnssrx.signals.bands import L1_HZ

SKY = random_sky(6, seed=11, cn0_dbhz=(42, 48))
GALILEO_SKY = random_sky(4, seed=2, cn0_dbhz=(43, 47), systems="E")


def generate_bytes(satellites=SKY, rate_hz=4e6, duration_s=0.5, **settings):
    return b"".join(byte_blocks(Scene(satellites, rate_hz, duration_s, **settings)))


def get_fields(description):
    return description.format, description.rate_hz, description.if_hz, description.conjugate


def describe(source, **options):
    return open_recording(source, options).description


@pytest.mark.parametrize(
    "front_end",
    [
        {"format": "ci16_be", "rate_hz": 100e6 / 38},
        {"format": "ci8", "rate_hz": 4e6 * (1 + 5e-6)},
        {"format": "cu8", "rate_hz": 2.048e6, "oscillator_error_hz": 110e3},
        {"format": "ri8", "rate_hz": 16.368e6, "if_hz": 4.092e6, "oscillator_error_hz": -60e3},
        {"format": "cf32_le", "rate_hz": 3.2e6, "conjugate": True},
        {"format": "ci16_le", "rate_hz": 5e6, "if_hz": -1.2e6, "conjugate": True},
        {"format": "ri16_le", "rate_hz": 7e6, "if_hz": -2.35e6},
        {"format": "c2", "rate_hz": 2.1e6},
        {"format": "r2_ms", "rate_hz": 9e6, "if_hz": 2.1e6},
        {"format": "r2_sm_unpacked", "rate_hz": 6e6, "if_hz": 1.4e6},
        {"format": "ci8", "rate_hz": 7.3e6, "if_hz": 1.2e6, "noise": 0},
        {"format": "ci16_le", "rate_hz": 3.3e6, "jammers": [Jammer("tone", 25, offset_hz=1e5)], "agc_s": 0.01},
    ],
    ids=lambda front_end: " ".join(f"{name}={value}"[:24] for name, value in front_end.items()),
)
def test_probe_identifies_bare_recording(front_end):
    scene = Scene(SKY, duration_s=0.5, **front_end)
    expected = (scene.format, pytest.approx(scene.rate_hz, rel=2e-7), scene.if_hz, scene.conjugate)
    assert get_fields(describe(b"".join(byte_blocks(scene)))) == expected


def test_half_of_the_code_period_is_not_reported_as_a_rate_under_the_limit():
    sky = random_sky(8, seed=5017, cn0_dbhz=(38, 45.538195))  # whose autocorrelation is ambiguous at this rate
    description = describe(generate_bytes(sky, 2_602_600, seed=5017))
    assert get_fields(description) == ("ci16_le", pytest.approx(2_602_600, rel=1e-6), 0, False)


@given(
    tuning=st.sampled_from([(4e6, 0), (4.004e6, 0), (100e6 / 38, 0), (5_000_040, 0), (4e6, 20e3), (6.25e6, 420e3)]),
    doppler_hz=st.floats(-2e3, 2e3),
    rate_error=st.floats(-1e-4, 1e-4),
    noise_hz=st.floats(-50, 50),
)
def test_tuning_fit_is_independent_of_assumed_rate(tuning, doppler_hz, rate_error, noise_hz):
    (rate_hz, if_hz), scale = tuning, 1 + rate_error
    code_doppler_hz = (L1_HZ + doppler_hz) * scale - L1_HZ + noise_hz
    fitted = fit_tuning(
        Measurement(rate_hz * scale, (if_hz + doppler_hz) * scale, code_doppler_hz, 40), True, None, None
    )
    assert (fitted.rate_hz, fitted.if_hz) == (pytest.approx(rate_hz, rel=1e-7), if_hz)


def interleave_channels(*channels):
    return np.column_stack([np.frombuffer(channel, "V4") for channel in channels]).tobytes()


@pytest.mark.parametrize("second_channel", ["identical", "other phases"])
def test_probe_separates_interleaved_channels(second_channel, caplog):
    rotated = [replace(each, phase_cycles=each.phase_cycles + 0.37 * index) for index, each in enumerate(SKY)]
    second = generate_bytes(SKY if second_channel == "identical" else rotated, 2.5e6)
    flags = describe(interleave_channels(generate_bytes(rate_hz=2.5e6), second)).flags
    assert flags == "--format=ci16_le --channel=1 --channels=2 --rate=2500000 --if=0 --no-conjugate"
    assert "interleaved channels" in caplog.text


@pytest.mark.parametrize(
    "options",
    [{}, {"channel": 2}, {"format": "ci16_le", "rate_hz": 2.5e6, "channel": 2}, {"channel_count": 2, "channel": 2}],
    ids=str,
)
def test_probe_finds_signal_in_second_channel(options):
    data = interleave_channels(generate_bytes([], 2.5e6, 0.3, seed=1), generate_bytes(SKY, 2.5e6, 0.3))
    assert get_fields(describe(data, **options))[:3] == ("ci16_le, channel 2 of 2", 2.5e6, 0)


def test_rate_below_limit_is_reported():
    every_other_sample = np.frombuffer(generate_bytes(SKY, 2.048e6, 1, format="cu8"), "V2")[::2]
    with pytest.raises(GnssrxError, match=r"cu8 at 1\.024 Msps, which is outside"):
        describe(every_other_sample.tobytes())


def test_stated_options_are_kept():
    description = describe(generate_bytes(if_hz=700e3), rate_hz=4.00001e6)
    assert (description.format, description.rate_hz) == ("ci16_le", 4.00001e6)
    assert description.if_hz == pytest.approx(696e3, abs=1e3) and description.decided_by == "flags and the signal"


@pytest.mark.parametrize(
    ("front_end", "stated_if_hz"),
    [({"conjugate": True, "if_hz": 420e3}, 420e3), ({"format": "ri8", "if_hz": -1e6}, 1e6)],
)
def test_inversion_is_resolved_with_stated_if_after_silent_start(front_end, stated_if_hz):
    scene = Scene(SKY, 4e6, 3, gain=((1.05, 0), (1.051, 1)), **front_end)
    tracks = load_tracks(byte_blocks(scene), format=scene.format, rate_hz=4e6, if_hz=stated_if_hz)
    assert get_fields(tracks.description) == (scene.format, 4e6, scene.if_hz, scene.conjugate)
    assert set(tracks.satellites) == {each.name for each in SKY}


def test_unresolved_inversion_is_logged(caplog):
    with caplog.at_level(logging.WARNING):
        assert acquire(generate_bytes(SKY[-1:], duration_s=0.012), format="ci16_le", rate_hz=4e6).satellites
    assert "conjugate" in caplog.text


@pytest.mark.parametrize(
    ("name", "satellites", "origin"),
    [("os2.bin", SKY, "OAKBAT"), ("os10.bin", GALILEO_SKY, "OAKBAT"), ("ds2.bin", SKY, "the signal")],
    ids=["gps", "galileo", "wrong name"],
)
def test_dataset_file_name_is_verified_on_signal(name, satellites, origin, tmp_path):
    (tmp_path / name).write_bytes(generate_bytes(satellites, 5e6, 0.15))
    description = describe(tmp_path / name)
    assert description.rate_hz == 5e6 and origin in description.decided_by


def test_info_describes_galileo_only_recording():
    result = info(generate_bytes(GALILEO_SKY, format="ci8"))
    assert get_fields(result.description) == ("ci8", 4e6, 0, False)
    assert [each.satellite for each in result.satellites] == sorted(each.name for each in GALILEO_SKY)
    assert "ci8 at 4 Msps" in repr(result)


def test_recording_that_begins_jammed_is_probed_further_on():
    jammer = Jammer("noise", 30, amplitude=((0.45, 1), (0.451, 0)))
    assert describe(generate_bytes(SKY, 2.4e6, 1, jammers=[jammer], agc_s=0.01)).rate_hz == 2.4e6


NOISE = np.random.default_rng(0).normal(0, 500, (100_000, 2))


@pytest.mark.parametrize(
    ("values", "fault"),
    [
        (0 * NOISE, "all zeros"),
        (np.clip(100 * NOISE, -32768, 32767), "clipped"),
        (NOISE + 20_000, "DC offset"),
        (NOISE * [1, 0], "Q channel has no signal"),
        (NOISE + 9000 * np.exp(0.05j * np.pi * np.arange(100_000)).view(float).reshape(-1, 2), "tone at +100 kHz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sample_fault_is_named(values, fault):
    (clause,) = find_sample_faults(values.astype(np.int16), sample_format("ci16_le"), 4e6)
    assert fault in clause


def test_diagnosis_of_wrong_options_gives_working_ones():
    result = acquire(generate_bytes(SKY, 5e6, 0.3), format="ci8", rate_hz=4e6, if_hz=0, prns=[SKY[0].prn])
    assert "--format=ci16_le --rate=5000000 --if=0" in result.diagnosis


def test_noise_is_rejected_with_advice():
    with pytest.raises(GnssrxError, match=r"(?s)no satellite.*plain noise.*`format`"):
        describe(NOISE.astype(np.int16).tobytes())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pocketsdr/L1_20211202_084700_4MHz_IQ.bin", ("ci8", 4e6, 0, True)),
        ("pocketsdr/L1_20211125_004000_12MHz_I.bin", ("ri8", 12e6, 3e6, False)),
        ("ion/CODC/20170911_1118Z.dat", ("ci16_le", 5e6, 0, False)),
        ("ion/IFEN/SX3_AltBOC_DualRF_Band1_FE0_ANT0_f1575420000.stream", ("r2_lsb", 20e6, 5e6, False)),
        ("gps-sdr-sim/bern_2.6Msps_1bit.bin", ("c1", 2.6e6, 0, False)),
    ],
)
def test_probe_identifies_external_capture(name, expected, shared_data):
    assert get_fields(describe((shared_data / "iq" / name).read_bytes())) == expected
