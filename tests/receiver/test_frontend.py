"""The front-end stage on synthetic chunks: monitor, classifier and mitigation."""

import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.signal

from gnssrx.receiver.frontend.excision import ExcisionFilter, apply_filter
from gnssrx.receiver.frontend.spectrum import compute_frequencies_hz
from gnssrx.receiver.frontend.stage import process_chunk
from gnssrx.receiver.settings import compute_block_sizes
from gnssrx.synth.generate import generate_samples
from gnssrx.synth.scene import Scene, random_sky

RATE_HZ = 8e6
SAMPLE_COUNT = 400_000
TIME_S = np.arange(SAMPLE_COUNT) / RATE_HZ


def generate_noise(seed=0):
    return np.random.default_rng(seed).standard_normal(2 * SAMPLE_COUNT, np.float32).view(np.complex64) / 2**0.5


def generate_chirp(span_hz, period_s, jitter_s=0.0):
    sweeps = (TIME_S + jitter_s * np.sin(2 * np.pi * 411 * TIME_S)) / period_s
    frequency_hz = span_hz * (sweeps % 1 - 0.5)
    return np.exp(2j * np.pi * frequency_hz.cumsum() / RATE_HZ) * (abs(frequency_hz) < RATE_HZ / 2)


@functools.cache
def generate_jammer(name):
    """Unit power while it is on and in band."""
    match name.split(" + "):
        case ["cw"]:
            return np.exp(2j * np.pi * -271e3 * TIME_S)
        case ["narrowband"]:
            noise = np.fft.ifft(np.fft.fft(generate_noise(1)) * (abs(np.fft.fftfreq(SAMPLE_COUNT) - 0.05) < 0.005))
            return noise / noise.std()
        case ["pulsed"]:
            return generate_noise(2) * (TIME_S % 2.1e-3 < 0.21e-3)
        case ["wide chirp"]:
            return generate_chirp(28e6, 11e-6, 1e-5)
        case ["fast chirp"]:
            return generate_chirp(5e6, 31e-6, 1e-5)
        case ["slow chirp"]:
            return generate_chirp(5e6, 0.9e-3)
        case names:
            return sum(map(generate_jammer, names))


def to_columns(values):
    if np.isrealobj(values):
        return values.astype(np.float32)[:, None]
    return values.astype(np.complex64).view(np.float32).reshape(-1, 2)


def get_record(values, rate_hz=RATE_HZ, **keywords):
    return process_chunk(to_columns(values), rate_hz, **keywords).interference[0]


@pytest.mark.parametrize("word", ["i1", "u1", "<i2", ">i2", ">u2", "<i4", "<f4", ">f8"])
@pytest.mark.parametrize("column_count", [1, 2])
def test_spectrum_sums_to_power_without_dc(word, column_count):
    dtype = np.dtype(word)
    offset = 5 + (dtype.kind == "u") * 2 ** (8 * dtype.itemsize - 1)
    samples = np.ascontiguousarray(np.rint(20 * to_columns(generate_noise())[:, :column_count] + offset), dtype)
    result = process_chunk(samples, RATE_HZ, time_s=3.5, mitigate=True)
    assert result.samples is samples and result.span_power is None
    assert len(result.spectrum) == len(compute_frequencies_hz(RATE_HZ, column_count == 2))
    assert result.spectrum.sum() == pytest.approx(200 * column_count, rel=0.06)
    assert result.interference[["time_s", "jammer_type", "removed_power_db"]].tolist() == [(3.5, b"", 0)]
    assert result.interference["kurtosis"] == pytest.approx(3, abs=0.2)


def test_spectrum_peaks_at_cw_frequency():
    spectrum = process_chunk(to_columns(generate_noise() + generate_jammer("cw")), RATE_HZ).spectrum
    assert compute_frequencies_hz(RATE_HZ, True)[spectrum.argmax()] == pytest.approx(-271e3, abs=16e3)


@pytest.mark.parametrize(
    ("name", "expected_type", "duty_cycle", "center_hz", "bandwidth_hz", "period_s"),
    [
        ("cw", b"cw", 1, -271e3, 0, np.nan),
        ("narrowband", b"narrowband", 1, 400e3, 80e3, np.nan),
        ("pulsed", b"pulsed", 0.1, 0, 8e6, 2.1e-3),
        ("wide chirp", b"chirp", 0.29, 0, 8e6, 11e-6),
        ("fast chirp", b"chirp", 1, 0, 5e6, 31e-6),
        ("slow chirp", b"chirp", 1, 0, 5e6, 0.9e-3),
    ],
)
def test_classifier_estimates_jammer_parameters(name, expected_type, duty_cycle, center_hz, bandwidth_hz, period_s):
    record = get_record(generate_noise() + 10 * generate_jammer(name))
    assert record["jammer_type"] == expected_type
    assert record["jammer_to_noise_db"] == pytest.approx(20 + 10 * np.log10(duty_cycle), abs=3.5)
    assert record["duty_cycle"] == pytest.approx(duty_cycle, rel=0.35)
    assert record["center_frequency_hz"] == pytest.approx(center_hz, abs=3e3 + 0.08 * bandwidth_hz)
    assert record["bandwidth_hz"] == pytest.approx(bandwidth_hz, rel=0.2, abs=8e3)
    assert record["sweep_period_s"] == pytest.approx(period_s, rel=0.04, nan_ok=True)


def test_classifier_finds_chirp_in_one_bit_samples():
    record = get_record(np.sign(to_columns(generate_noise() + 3 * generate_jammer("fast chirp"))) @ [1, 1j])
    assert (record["jammer_type"], record["sweep_period_s"]) == (b"chirp", pytest.approx(31e-6, rel=0.04))


BENIGN_FRONT_ENDS = {
    "narrow filter": lambda noise: scipy.signal.lfilter(*scipy.signal.butter(7, 1.1e6, fs=RATE_HZ), noise),
    "real passband": lambda noise: scipy.signal.lfilter(*scipy.signal.butter(5, (0.25, 0.75), "bandpass"), noise.real),
    "dc offset": lambda noise: noise + 30 - 20j,
    "weak spur": lambda noise: noise + 0.1 * generate_jammer("cw"),
    "spur at the band edge": lambda noise: noise + 0.3 * np.exp(2j * np.pi * 3.6e6 * TIME_S),
    "one bit": lambda noise: np.sign(noise.real + 0.2) + 1j * np.sign(noise.imag),
    "two bits": lambda noise: np.clip(2 * np.floor(noise.real / 0.7) + 1, -3, 3),
    "dead channel": lambda noise: noise.real + 0j,
    "zero-filled gap": lambda noise: noise * (abs(TIME_S - 0.02) > 0.01),
    "NaN gap": lambda noise: np.where(abs(TIME_S - 0.02) > 0.01, noise, np.nan),
    "silence": lambda noise: 0 * noise,
    "tiny scale": lambda noise: 1e-12 * noise,
}


@pytest.mark.parametrize("name", BENIGN_FRONT_ENDS)
def test_benign_front_end_is_not_classified_or_changed(name):
    for seed in range(5):
        samples = to_columns(BENIGN_FRONT_ENDS[name](generate_noise(seed)))
        result = process_chunk(samples, RATE_HZ, 2e6 * (samples.shape[1] == 1), mitigate=True)
        assert result.interference["jammer_type"] == b"" and result.samples is samples


@pytest.mark.parametrize("step_s", [0.005, 0.025, 0.045])
@pytest.mark.parametrize("gain", [0.1, 0.5, 3, 10])
def test_gain_step_is_not_classified_or_changed(step_s, gain):
    record = get_record(generate_noise() * np.where(step_s > TIME_S, 1, gain), mitigate=True)
    assert (record["jammer_type"], record["removed_power_db"]) == (b"", 0)


def test_zero_filled_gap_under_dc_offset_is_not_classified():
    assert get_record((generate_noise() + 4) * (abs(TIME_S - 0.02) > 0.01))["jammer_type"] == b""


@pytest.mark.parametrize("onset_s", [0.005, 0.025, 0.04])
@pytest.mark.parametrize("name", ["cw", "pulsed", "wide chirp", "fast chirp", "slow chirp"])
def test_jammer_is_mitigated_in_chunk_of_its_onset(name, onset_s):
    samples = to_columns(generate_noise() + 30 * generate_jammer(name) * (onset_s < TIME_S))
    assert process_chunk(samples, RATE_HZ, mitigate=True).samples.var() < 0.6


@pytest.mark.parametrize("rate_hz", [2.046e6, 5e6, 25e6, 60e6])
@pytest.mark.parametrize("satellite_count", [1, 6])
def test_noiseless_simulation_is_not_classified_or_changed(rate_hz, satellite_count):
    samples = to_columns(generate_samples(Scene(random_sky(satellite_count, seed=3), rate_hz, 0.01, noise=0.0)))
    result = process_chunk(samples, rate_hz, mitigate=True)
    assert result.interference["jammer_type"] == b"" and result.samples is samples


@pytest.mark.parametrize(
    ("path", "word", "column_count", "rate_hz", "if_hz"),
    [
        ("pocketsdr/L1_20211202_084700_4MHz_IQ.bin", "i1", 2, 4e6, 0),
        ("pocketsdr/L1_20211125_004000_12MHz_I.bin", "i1", 1, 12e6, 3e6),
        ("ion/CODC/20170911_1118Z.dat", "<i2", 2, 5e6, 0),
        ("ion/JRC/ref_1.dat", "i1", 2, 5e6, -48750),
    ],
)
def test_clean_capture_is_not_classified_or_changed(shared_data, path, word, column_count, rate_hz, if_hz):
    samples = np.fromfile(shared_data / "iq" / path, word).reshape(-1, column_count)
    for chunk in np.array_split(samples, round(len(samples) / rate_hz / 0.02)):
        result = process_chunk(chunk, rate_hz, if_hz, mitigate=True)
        assert result.interference["jammer_type"] == b"" and result.samples is chunk


@pytest.mark.parametrize(("name", "period_s"), [("JamData400.bin", 9.1e-6), ("JammerData.bin", 8.9e-6)])
def test_real_jammer_is_classified_as_chirp(shared_data, name, period_s):
    record = process_chunk(np.fromfile(shared_data / "field/iq" / name, "i1").reshape(-1, 2), 10e6).interference[0]
    assert (record["jammer_type"], record["sweep_period_s"]) == (b"chirp", pytest.approx(period_s, rel=0.02))


def measure_snr_db(samples, signal):
    """The correlation with `signal`, over the mean correlation power at other lags."""
    values = samples @ np.array([1, 1j])[: samples.shape[1]]
    power = abs(np.fft.ifft(np.fft.fft(values) * np.fft.fft(signal).conj())) ** 2
    return 10 * np.log10(power[0] / power[50:-50].mean())


@pytest.mark.parametrize("is_real", [False, True])
@pytest.mark.parametrize(
    ("name", "max_loss_db"),
    [
        ("cw", 0.4), ("narrowband", 0.8), ("pulsed", 1.1), ("slow chirp", 1.2), ("wide chirp", 3.5),
        ("fast chirp", 4), ("cw + pulsed", 2), ("cw + fast chirp", 8),
    ],
)  # fmt: skip
def test_mitigation_limits_loss_at_30_db_jammer_to_noise(name, max_loss_db, is_real):
    signal = 0.1 * np.random.default_rng(7).choice([-1, 1], SAMPLE_COUNT // 8).repeat(8) + 0j
    clean, jammer = generate_noise() + signal, 1000**0.5 * generate_jammer(name)
    if is_real:  # at twice the rate, on an IF of a quarter of that rate
        carrier = 1j ** np.arange(2 * SAMPLE_COUNT)
        signal, clean, jammer = (scipy.signal.resample_poly(x, 2, 1) * carrier for x in (signal, clean, jammer))
        clean, jammer = clean.real, jammer.real
    samples = to_columns(clean + jammer)
    result = process_chunk(samples, RATE_HZ * (1 + is_real), RATE_HZ / 2 * is_real, mitigate=True)
    assert (result.samples.dtype, result.samples.shape) == (np.float32, samples.shape)
    assert measure_snr_db(to_columns(clean), signal) - measure_snr_db(result.samples, signal) < max_loss_db
    assert result.interference["removed_power_db"] == pytest.approx(
        10 * np.log10(np.var(jammer) / np.var(clean)), abs=6
    )


def test_span_power_and_gaps_describe_unmitigated_samples():
    span_samples = compute_block_sizes(RATE_HZ).span_samples
    values = (generate_noise() + 10 * generate_jammer("cw") + 7)[: 4 * span_samples + 5000]
    values[span_samples : 2 * span_samples] = 0
    values[3 * span_samples + 9] = np.inf
    result = process_chunk(to_columns(values), RATE_HZ, mitigate=True)
    assert result.span_power == pytest.approx([101, 0, 101, 101, 101], rel=0.01)
    assert result.span_gap.tolist() == [False, True, False, True, False]
    assert np.isfinite(result.samples).all()


@pytest.mark.parametrize("sample_count", [0, 255, 256, 4096, 9000, 40_000])
def test_short_chunk_is_processed(sample_count):
    samples = to_columns(generate_noise() + 30 * generate_jammer("cw"))[:sample_count]
    result = process_chunk(samples, RATE_HZ, mitigate=True)
    assert result.samples.shape == samples.shape and len(result.interference) == (sample_count >= 256)
    assert sample_count < 9000 or np.var(result.samples) < 2


def test_threads_give_identical_results():
    chunks = [to_columns(generate_noise() + 20 * generate_jammer(name)) for name in ("cw", "fast chirp") * 2]
    process = functools.partial(process_chunk, rate_hz=RATE_HZ, mitigate=True)
    with ThreadPoolExecutor(4) as pool:
        for actual, expected in zip(pool.map(process, chunks), map(process, chunks), strict=True):
            assert np.array_equal(actual.samples, expected.samples)


@pytest.mark.parametrize("fft_size", [1, 4, 32, 128, 16384])
@pytest.mark.parametrize("sample_count", [4097, 16384, 50_001])
def test_filter_with_high_threshold_reconstructs_input(fft_size, sample_count):
    samples = generate_noise()[:sample_count]
    filtered, removed_fraction = apply_filter(samples, ExcisionFilter(fft_size, 1e9))
    assert removed_fraction == 0 and np.abs(filtered - samples).max() < 1e-4


@pytest.mark.parametrize("fft_size", [4, 8, 64, 128, 1024, 2048])
def test_filter_matches_numpy_stft(fft_size):
    samples, threshold = generate_noise()[:10_001], float(np.var(generate_noise()))
    window = np.sin(np.pi * (np.arange(fft_size) + 0.5) / fft_size) ** 2
    window /= np.linalg.norm(window)
    padded, overlap = np.pad(samples, fft_size), 2 if fft_size >= 128 else 3
    expected, gain, removed_count = np.zeros(len(padded), complex), np.zeros(len(padded)), 0
    for offset in fft_size * np.arange(1, overlap + 1) // overlap:
        for start in range(offset, len(samples) + fft_size, fft_size):
            cells = np.fft.fft(padded[start : start + fft_size] * window)
            ratios = abs(cells) ** 2 / threshold
            expected[start : start + fft_size] += np.fft.ifft(cells / (1 + ratios**2)) * window
            gain[start : start + fft_size] += window**2
            removed_count += np.count_nonzero(ratios > 1)
    filtered, removed_fraction = apply_filter(samples, ExcisionFilter(fft_size, threshold))
    interior = slice(fft_size, -fft_size)
    np.testing.assert_allclose(filtered, expected[interior] / gain[interior], atol=1e-4 * threshold**0.5)
    assert removed_fraction == pytest.approx(removed_count / overlap / len(samples), abs=1e-3)


def test_monitor_does_not_import_mitigation():
    code = "import sys, gnssrx.receiver.frontend.stage; sys.exit('gnssrx.receiver.frontend.excision' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
