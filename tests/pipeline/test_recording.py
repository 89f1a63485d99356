"""Declared gaps, `read_samples`, and live input."""

import io
import json
import wave

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnssrx import GnssrxError, load_tracks
from gnssrx.core.recording import SampleMetadata
from gnssrx.ingest.samples import sample_format
from gnssrx.ingest.samples.byte_sources import MemoryBytes
from gnssrx.ingest.samples.gaps import Gap
from gnssrx.ingest.samples.stream_bytes import StreamBytes, make_block_reader
from gnssrx.pipeline import read_samples as read_samples_module
from gnssrx.pipeline.read_samples import read_samples
from gnssrx.pipeline.samples import read_ahead
from gnssrx.pipeline.samples.recording import Recording
from gnssrx.synth.generate import byte_blocks
from gnssrx.synth.scene import Scene, random_sky

SCENE = Scene(random_sky(4, seed=3, cn0_dbhz=(44, 48)), 2.1e6, 2, format="ci8")
DATA = np.random.default_rng(0).integers(1, 100, 80_000, np.uint8)


@given(
    name=st.sampled_from(["ci8", "r2", "ri16_be"]),
    gaps=st.dictionaries(st.integers(1, 39), st.integers(0, 30), max_size=4),
    first=st.integers(0, 150),
    count=st.integers(1, 400),
)
def test_declared_gaps_read_as_zeros(name, gaps, first, count):
    layout = sample_format(name)
    declared = tuple(Gap(index, length, False) for index, length in sorted(gaps.items()))
    recording = Recording("", MemoryBytes(DATA[:80]), layout, SampleMetadata(name, 4e6), gaps=declared)
    expected = np.insert(layout.decode(DATA[:80]), np.repeat(np.array(list(gaps), int), list(gaps.values())), 0, axis=0)
    assert recording.get_end_sample() == len(expected)
    np.testing.assert_array_equal(recording.read_samples(first, count), expected[first : first + count])


def write_split_recording(directory, second_capture, lost_count):
    """Write SCENE without `lost_count` samples after its first second."""
    data = b"".join(byte_blocks(SCENE))
    (directory / "x.sigmf-data").write_bytes(data[:4_200_000] + data[4_200_000 + 2 * lost_count :])
    first_capture = {"core:sample_start": 0, "core:frequency": 1575.42e6, "core:datetime": "2024-01-01T00:00:00Z"}
    header = {"core:datatype": "ci8", "core:sample_rate": 2.1e6}
    captures = [first_capture, {"core:sample_start": 2_100_000} | second_capture]
    (directory / "x.sigmf-meta").write_text(json.dumps({"global": header, "captures": captures}))
    return directory / "x.sigmf-meta"


def get_pause_times_s(tracks):
    return [event.time_s for event in tracks.events if event.kind in ("pause", "unpause")]


def test_tracking_coasts_through_declared_sample_loss(tmp_path):
    tracks = load_tracks(write_split_recording(tmp_path, {"core:global_index": 2_101_996}, 1996))
    assert get_pause_times_s(tracks) == pytest.approx([1, 1 + 1996 / 2.1e6])
    for satellite in SCENE.satellites:
        rows = tracks.satellites[satellite.name]
        late = rows["time_s"] > 1.2
        assert rows["locked"][late].all() and late.sum() > 790
        errors_chips = satellite.signal.wrap_chips(SCENE.code_phase_chips(satellite, rows["time_s"][late]))
        assert abs(errors_chips).max() < 0.1


@pytest.mark.parametrize(("start_s", "expected_pause_s"), [(0, [1, 18_000]), (100, [100, 18_000]), (18_000.2, [])])
def test_tracking_restarts_after_declared_pause(tmp_path, start_s, expected_pause_s):
    tracks = load_tracks(write_split_recording(tmp_path, {"core:datetime": "2024-01-01T05:00:00Z"}, 0), start_s=start_s)
    assert get_pause_times_s(tracks) == expected_pause_s
    assert tracks.end_s == pytest.approx(18_001) and len(tracks.front_end.time_s) <= 202
    assert not any(event.kind == "loss" for event in tracks.events)
    for satellite in SCENE.satellites:
        rows = tracks.satellites[satellite.name]
        assert (rows["time_s"][rows["locked"]] > 18_000).sum() > 500


@pytest.mark.parametrize("is_stream", [False, True])
def test_read_samples_centres_conjugates_and_selects(is_stream):
    source = io.BytesIO(DATA) if is_stream else DATA
    samples, metadata = read_samples(source, format="cu8", rate_hz=2e6, if_hz=0, conjugate=True, start_s=0.01)
    assert samples.dtype == np.complex64 and metadata.rate_hz == 2e6
    np.testing.assert_array_equal(samples, (DATA[40_000:].reshape(-1, 2) - 127.5) @ [1, -1j])


def test_read_samples_returns_short_real_range():
    samples, _ = read_samples(DATA, format="ri8", rate_hz=4e6, if_hz=1e6, duration_s=1e-3)
    assert samples.dtype == np.float32 and samples.tolist() == DATA[:4000].tolist()


@pytest.mark.parametrize("is_stream", [False, True])
def test_read_samples_rejects_excess_length(is_stream, monkeypatch):
    monkeypatch.setattr(read_samples_module, "MAX_SAMPLE_COUNT", 30_000)
    with pytest.raises(GnssrxError, match=r"duration_s=0\.015"):
        read_samples(io.BytesIO(DATA) if is_stream else DATA, format="ci8", rate_hz=2e6, if_hz=0)


def test_stream_skips_wav_header_and_rejects_npy():
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 2_000_000, 0, "NONE", ""))
        file.writeframes(DATA)
    options = {"format": "ri16_le", "rate_hz": 2e6, "if_hz": 5e5}
    np.testing.assert_array_equal(read_samples(iter([buffer.getvalue()]), **options)[0], DATA.view("<i2"))
    np.save(buffer := io.BytesIO(), DATA)
    with pytest.raises(GnssrxError, match=r"NumPy \.npy file"):
        read_samples(iter([buffer.getvalue()]), **options)


@pytest.mark.parametrize(("chunk_wall_s", "warning_count"), [(0.2, 1), (0.05, 0)])
def test_slower_than_real_time_warns_once(chunk_wall_s, warning_count, monkeypatch, caplog):
    clock_s = iter(np.arange(0, 100, chunk_wall_s))
    monkeypatch.setattr(read_ahead.time, "monotonic", lambda: next(clock_s))
    monkeypatch.setattr(StreamBytes, "is_backlogged", True)
    list(read_ahead.warn_if_behind(iter([np.empty(100)] * 100), StreamBytes(make_block_reader([]), drain=False), 1000))
    assert caplog.text.count("falling behind") == warning_count
