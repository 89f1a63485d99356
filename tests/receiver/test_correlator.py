"""The run-sum kernel against a correlator that multiplies every sample."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnssrx.core.recording import SampleMetadata
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.frontend.resampler import resample
from gnssrx.receiver.settings import ReceiverSettings
from gnssrx.receiver.thread_pool import SINGLE_THREAD
from gnssrx.receiver.tracking.channel_pool import ChannelPool
from gnssrx.receiver.tracking.tracker import Tracker
from gnssrx.signals.registry import get_signal

# Amplitude and offset of each word type
WORDS = {
    "i1": (100, 0), "u1": (100, 128), "<i2": (30_000, 0), ">u2": (30_000, 2**15), "<i4": (1e9, 0),
    "<f4": (1e-7, 0), ">f4": (3.0, 0), "<f8": (1e6, 0),
}  # fmt: skip


def correlate_directly(values, rate_hz, if_hz, satellite, rows, row, offsets_chips):
    signal = get_signal(satellite)
    replica = signal.generate_replica(signal.parse_prn(satellite))
    start_s, end_s = rows["time_s"][row : row + 2] - rows["replica_lead_chips"][row : row + 2].astype(float) / 1.023e6
    indices = np.arange(np.ceil(start_s * rate_hz), np.ceil(end_s * rate_hz)).astype(int)
    time_s = indices / rate_hz
    cycles = rows["carrier_phase_cycles"][row] + float(rows["doppler_hz"][row]) * (time_s - rows["time_s"][row])
    baseband = values[indices] * np.exp(-2j * np.pi * (if_hz * time_s + cycles))
    chips = (time_s - start_s) / (end_s - start_s) * signal.code_length_chips
    cells = np.floor((chips - np.array(offsets_chips)[:, None]) * len(signal.subcarrier)).astype(int)
    return replica.take(cells, mode="wrap") @ baseband


@given(
    satellite=st.sampled_from(["G01", "G17", "G32", "S23", "E11"]),
    rate_hz=st.floats(2.1e6, 60e6) | st.sampled_from([2.046e6, 4.092e6, 5e6, 25e6, 2_000_003.0]),
    word=st.sampled_from(list(WORDS)),
    kind=st.sampled_from(["baseband", "offset", "inverted", "real"]),
    if_fraction=st.floats(0.15, 0.35),
    doppler_hz=st.floats(-6.9e3, 6.9e3) | st.floats(-160e3, 160e3),
    seed=st.integers(0, 1000),
    offsets_chips=st.lists(st.floats(-2, 2) | st.floats(-512, 512), max_size=4),
)
def test_taps_match_direct_correlator(satellite, rate_hz, word, kind, if_fraction, doppler_hz, seed, offsets_chips):
    rng, signal, (amplitude, word_offset) = np.random.default_rng(seed), get_signal(satellite), WORDS[word]
    if_hz, delay_chips = 0 if kind == "baseband" else if_fraction * rate_hz, rng.uniform(0, signal.code_length_chips)
    time_s = np.arange(int(rate_hz * (0.011 if satellite[0] != "E" else 0.017))) / rate_hz
    cells = (time_s * (1.023e6 + doppler_hz / 1540) - delay_chips) * len(signal.subcarrier)
    code = signal.generate_replica(signal.parse_prn(satellite)).take(np.floor(cells).astype(int), mode="wrap")
    values = float(amplitude) * code * np.exp(2j * np.pi * ((if_hz + doppler_hz) * time_s + rng.random()))
    columns = np.stack([values.real, values.imag][: 1 if kind == "real" else 2], axis=1)
    columns = columns if "f" in word else columns.round()
    values = columns @ np.array([1, 1j])[: columns.shape[1]]
    samples = (columns * ([1, -1] if kind == "inverted" else 1) + word_offset).astype(word)

    offsets_chips = (0.0, *offsets_chips)
    pool = ChannelPool(ReceiverSettings((satellite,), requested_taps_chips=offsets_chips), rate_hz, 1)
    tracker = Tracker(pool, SampleMetadata(word, rate_hz, if_hz, kind == "inverted"), SINGLE_THREAD)
    pool.start(Acquisition(satellite, doppler_hz, delay_chips, 50), 0)
    tracker.track_chunk(samples)
    (rows,) = pool.peek_rows().values()
    for row in range(len(rows["time_s"]) - 1):
        expected = correlate_directly(values, rate_hz, if_hz, satellite, rows, row, offsets_chips)
        assert abs(20 * np.log10(abs(rows["taps"][row, 0] / expected[0]))) < 0.03
        # Off the peak, one weight per run leaves a little in quadrature: up to half a chip's rotation of the carrier.
        rotation_rad = np.pi * abs(doppler_hz - tracker.mixer_doppler_hz) / 1.023e6
        assert abs(rows["taps"][row] - expected).max() < (0.006 + 1.1 * rotation_rad) * abs(expected[0])


@pytest.mark.parametrize("if_hz", [0, 1.1e6])
def test_resampler_integrates_samples_without_dc(if_hz):
    values = np.random.default_rng(0).standard_normal((300_001, 2)).astype(np.float32)
    points = resample(values + 40, SampleMetadata("cf32_le", 5e6, if_hz), 2.048e6)
    baseband = values.view(np.complex64)[:, 0] * np.exp(-2j * np.pi * if_hz / 5e6 * np.arange(len(values)))
    edges = np.arange(len(points) + 1) * 5 / 2.048
    expected = np.diff(np.interp(edges, np.arange(len(values) + 1), np.append(0, baseband.cumsum())))
    assert np.std(points - expected) < 0.02 * np.std(expected)
