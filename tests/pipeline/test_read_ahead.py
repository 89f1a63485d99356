import threading

import numpy as np
import pytest

from gnssrx.pipeline.probe.describe import open_recording
from gnssrx.pipeline.samples import read_ahead, recording


@pytest.mark.parametrize(
    ("thread_count", "max_reading_fraction", "expected_inline_count"), [(1, 0, 5), (2, 1, 5), (2, 0, 1), (3, 1, 0)]
)
def test_reader_thread_takes_over_without_losing_chunks(
    thread_count, max_reading_fraction, expected_inline_count, monkeypatch
):
    samples = np.arange(2_000_000, dtype=np.float32).reshape(-1, 2)
    opened = open_recording(samples, {"rate_hz": 2e6, "if_hz": 0, "conjugate": False})
    read_samples, reading_threads = recording.Recording.read_samples, []

    def record_thread(*arguments, **keywords):
        reading_threads.append(threading.current_thread())
        return read_samples(*arguments, **keywords)

    monkeypatch.setattr(recording.Recording, "read_samples", record_thread)
    monkeypatch.setattr(recording, "_BATCH_BYTES", 1)
    monkeypatch.setattr(read_ahead, "_MAX_READING_FRACTION", max_reading_fraction)
    assert np.array_equal(np.concatenate(list(read_ahead.prefetch_chunks(opened, thread_count))), samples)
    assert reading_threads.count(threading.current_thread()) == expected_inline_count
