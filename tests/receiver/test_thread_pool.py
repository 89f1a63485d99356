import threading
import weakref

import numpy as np

from gnssrx.core.recording import SampleMetadata
from gnssrx.receiver.settings import ReceiverSettings
from gnssrx.receiver.thread_pool import ThreadPool
from gnssrx.receiver.tracking.channel_pool import ChannelPool
from gnssrx.receiver.tracking.tracker import Tracker


def test_calls_queued_behind_a_long_task_keep_no_samples():
    is_released, samples = threading.Event(), np.ones((250_000, 2), np.float32)
    with ThreadPool(2) as threads:
        threads.submit(is_released.wait)
        try:
            pool = ChannelPool(ReceiverSettings(("G01",)), 2.5e6, 1)
            tracker = Tracker(pool, SampleMetadata("cf32_le", 2.5e6), threads)
            tracker.track_chunk(samples)
            copies = threads.map_in_parallel(np.copy, [samples, samples])
            references = list(map(weakref.ref, [samples, *copies]))
            del samples, copies
            assert [reference() is None for reference in references] == [True] * 3
        finally:
            is_released.set()
