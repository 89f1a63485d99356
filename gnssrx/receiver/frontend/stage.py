"""The front-end stage: monitor one chunk of samples, then mitigate its interference."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.buffers import BufferPool
from gnssrx.core.interference import INTERFERENCE_DTYPE
from gnssrx.core.recording import Samples
from gnssrx.receiver.frontend.classifier import Classification, classify_jammer
from gnssrx.receiver.frontend.monitor import measure_chunk
from gnssrx.receiver.frontend.spectrum import BINS


class FrontEndOutput(NamedTuple):
    """The result of `process_chunk`.

    Attributes:
        samples: The input array itself if nothing was removed; otherwise float32 of the same shape and scale,
            with DC removed and non-finite values set to zero.
        spectrum: The unmitigated power in each bin of `compute_frequencies_hz`. None for under 256 samples.
        interference: One row of `INTERFERENCE_DTYPE`, or no row for under 256 samples.
        span_power: The mean unmitigated power, without DC, in each span of `compute_block_sizes`. None if
            nothing was removed.
        span_gap: Whether each of those spans is silent or has non-finite values. None if nothing was removed.
    """

    samples: Samples
    spectrum: NDArray[np.float32] | None
    interference: NDArray[np.void]
    span_power: NDArray[np.float32] | None = None
    span_gap: NDArray[np.bool_] | None = None


def process_chunk(
    samples: Samples,
    rate_hz: float,
    if_hz: float = 0.0,
    *,
    time_s: float = 0.0,
    mitigate: bool = False,
    pool: BufferPool | None = None,
) -> FrontEndOutput:
    """Measure the spectrum and the interference of one chunk. The function is stateless and thread-safe.

    Args:
        samples: Up to 0.1 s of real or complex samples, of any word type.
        rate_hz: The sample rate.
        if_hz: The intermediate frequency. Its sign is ignored.
        time_s: The time of the first sample, for the interference record.
        mitigate: Whether to remove the interference that is found.
        pool: Buffers for mitigation, to reuse between chunks.
    """
    if len(samples) < BINS:
        return FrontEndOutput(samples, None, np.empty(0, INTERFERENCE_DTYPE))
    measurement = measure_chunk(samples, rate_hz)
    jammer, interference_ratio = (
        classify_jammer(samples, measurement, rate_hz, if_hz) if measurement.is_anomalous else Classification()
    )
    statistics = measurement.kurtosis, measurement.spectral_kurtosis, 10 * math.log10(measurement.spectral_peak_ratio)
    if mitigate:
        from gnssrx.receiver.frontend.mitigation import mitigate_chunk, needs_mitigation

        is_suspect = needs_mitigation(samples, measurement, interference_ratio)
        if is_suspect and (result := mitigate_chunk(samples, rate_hz, if_hz, pool or BufferPool())):
            removed = result.blanked_fraction, result.excised_fraction, result.removed_power_db
            record = np.array([(time_s, *statistics, *jammer, *removed)], INTERFERENCE_DTYPE)
            return FrontEndOutput(result.samples, measurement.spectrum, record, result.span_power, result.span_gap)
    record = np.array([(time_s, *statistics, *jammer, 0, 0, 0)], INTERFERENCE_DTYPE)
    return FrontEndOutput(samples, measurement.spectrum, record)
