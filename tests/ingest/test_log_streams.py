import gzip
import itertools
import os
import pty
import tracemalloc

import log_encoders as encoders
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from log_encoders import read_chunks
from navigation_samples import build_true_ranges

from gnssrx.ingest import compression, live
from gnssrx.ingest.compression import ByteStream, decompress_members
from gnssrx.ingest.logs.record import Series, encode_satellite, encode_signal
from gnssrx.ingest.logs.registry import stream_log, stream_logs
from gnssrx.ingest.logs.signal_codes import get_carrier_hz, select_l1_signals

LOGS = {
    "ubx": encoders.encode_ubx_log(5),
    "nmea": encoders.encode_nmea_log(5),
    "rtcm": encoders.encode_rtcm_log(5),
    "sbf": encoders.encode_sbf_log(5),
    "rinex2": encoders.encode_rinex2(5).encode(),
    "rinex3": encoders.encode_rinex3(5).replace("\n", "\r\n").encode(),
    "android": encoders.encode_android_log(build_true_ranges(5)).encode(),
}


def assert_logs_equal(actual, expected):
    assert (actual.skipped_byte_count, actual.navigation) == (expected.skipped_byte_count, expected.navigation)
    for name in ("time_s", "gps_ns", "series", "navigation_words", "spectra"):
        np.testing.assert_equal(getattr(actual, name), getattr(expected, name), err_msg=name)


def split_bytes(data, offsets):
    return [data[start:end] for start, end in itertools.pairwise([0, *sorted(offsets), len(data)])]


def read_until_idle(chunks):
    return b"".join(itertools.takewhile(bool, chunks))


@pytest.mark.parametrize("name", LOGS)
@settings(max_examples=10)
@given(st.lists(st.floats(0, 1), max_size=8), st.floats(0.5, 1), st.binary(max_size=12))
def test_split_damaged_log_equals_whole(name, split_fractions, damage_fraction, garbage):
    offset = int(damage_fraction * len(LOGS[name]))
    data = LOGS[name][:offset] + garbage + LOGS[name][offset:]
    offsets = [int(fraction * len(data)) for fraction in split_fractions] + [offset + 1]
    assert_logs_equal(read_chunks(*split_bytes(data, offsets)), read_chunks(data))


@pytest.mark.parametrize("name", ["ubx", "nmea", "rtcm", "sbf", "rinex3"])
def test_single_bytes_equal_whole(name):
    assert_logs_equal(read_chunks(*split_bytes(LOGS[name], range(1, 450))), read_chunks(LOGS[name]))


def test_real_logs_in_random_pieces_equal_whole(shared_data):
    rng = np.random.default_rng(0)
    for path in sorted((shared_data / "field/logs").iterdir())[::2]:
        data = next(decompress_members(path)).data[:100_000]
        assert_logs_equal(read_chunks(*split_bytes(data, rng.integers(len(data), size=5))), read_chunks(data))


@pytest.mark.parametrize("name", LOGS)
def test_all_epochs_but_the_last_are_released_before_end_of_input(name):
    logs = stream_log(ByteStream("stream", itertools.chain([b"", LOGS[name]], itertools.repeat(b""))))
    assert [len(log.time_s) for log in itertools.islice(logs, 3)] == [0, 4, 0]


def test_garbage_between_frames_is_counted():
    frames = LOGS["nmea"].splitlines(keepends=True)
    log = read_chunks(b"\xb5\x62\x01\x35\x00\x20\xd3\x01".join(frames))
    assert log.skipped_byte_count == 8 * (len(frames) - 1) and len(log.gather("cn0_dbhz").value) == 5


@pytest.mark.parametrize("name", ["nmea", "rinex2", "android"])
def test_blank_lines_need_bounded_memory(tmp_path, monkeypatch, name):
    monkeypatch.setattr(compression, "CHUNK_BYTES", 1 << 18)
    (tmp_path / "x.gz").write_bytes(gzip.compress(LOGS[name] + b"\n" * (16 << 20), 1))
    tracemalloc.start()
    epoch_count = sum(len(log.time_s) for log in stream_logs(tmp_path / "x.gz"))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert epoch_count == 5 and peak_bytes < 100 << 20


def test_followed_file_survives_empty_start_truncation_and_rotation(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "POLL_INTERVAL_S", 0)
    path = tmp_path / "receiver.log"
    path.touch()
    chunks = live.open_live_stream(path, follow=True).chunks
    assert read_until_idle(chunks) == b""
    path.write_bytes(b"first")
    assert read_until_idle(chunks) == b"first"
    path.write_bytes(b"rewritten and longer")
    assert read_until_idle(chunks) == b"rewritten and longer"
    with path.open("ab", buffering=0) as old_file:
        path.rename(tmp_path / "receiver.log.1")
        assert read_until_idle(chunks) == b""
        old_file.write(b"old tail, ")
        path.write_bytes(b"new file")
    assert read_until_idle(chunks) == b"old tail, new file"


def test_named_pipe_is_idle_until_written_and_ends_when_closed(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    chunks = live.open_live_stream(tmp_path / "pipe").chunks
    assert next(chunks) == b""
    (tmp_path / "pipe").write_bytes(b"data")
    assert list(chunks) == [b"data"]


def test_serial_device_passes_every_byte_value():
    controller, device = pty.openpty()
    chunks = live.open_live_stream(os.ttyname(device)).chunks
    assert next(chunks) == b""
    os.write(controller, bytes(range(256)))
    assert read_until_idle(chunks) == bytes(range(256))
    os.close(controller)
    os.close(device)
    assert list(chunks) == []


def test_l1_selection_prefers_the_open_legacy_signal():
    rows = [("G05", "1W"), ("G05", "1C"), ("G05", "2W"), ("C21", "1P"), ("C21", "2I"), ("E11", "1X"), ("R03", "2C")]
    satellite, signal = np.array([(encode_satellite(name), encode_signal(code)) for name, code in rows], np.uint16).T
    series = Series("cn0_dbhz", np.zeros(len(rows), np.int32), satellite, signal, np.arange(len(rows), dtype=float))
    assert select_l1_signals(series).value.tolist() == [4, 5, 1]
    assert get_carrier_hz(satellite, signal, -4)[[2, 4, 6]].tolist() == [1227.6e6, 1561.098e6, 1244.25e6]
