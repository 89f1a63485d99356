"""`read_samples`: part of any recording as a NumPy array."""

from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import RecordingOptions, SampleMetadata, Source
from gnssrx.pipeline.probe.describe import describe_recording, open_checked_source
from gnssrx.receiver.settings import ReceiverSettings

MAX_SAMPLE_COUNT = 500_000_000

_READ_SAMPLES = 2**21


def read_samples(source: Source, **options: Unpack[RecordingOptions]) -> tuple[NDArray[Any], SampleMetadata]:
    """Read samples into memory, and return them with their metadata.

    The samples are complex64, or float32 for a real recording, in the file's own units. Unsigned values are centred on
    zero, and declared gaps are zeros. Spectral inversion is undone if it is known, so the result can be passed on, as
    in `track(samples, rate_hz=metadata.rate_hz, if_hz=metadata.if_hz)`. `metadata.conjugate` is None if it is not.

    Args:
        source: A path, "-" for standard input, a binary file, an array, or an iterable of arrays or bytes.
        **options: `start_s` and `duration_s` select at most 500 million samples. `format`, `rate_hz`, `if_hz`,
            `conjugate`, `dataset`, `channel` and `channel_count` describe the recording, as for `track`.
    """
    ReceiverSettings.from_options(options)  # rejects unknown keywords
    recording = describe_recording(open_checked_source(source, options), options, min_duration_s=0)
    metadata, layout, end = recording.description, recording.format, recording.get_end_sample()
    limit = recording.first_sample + MAX_SAMPLE_COUNT
    too_long = GnssrxError(
        f"{recording.name} has over {MAX_SAMPLE_COUNT:,} samples. "
        f"Select at most duration_s={MAX_SAMPLE_COUNT / metadata.rate_hz:.4g} of it."
    )
    if end is not None and end > limit:
        raise too_long
    # Pages are allocated only when written, so a stream's unknown length costs address space alone.
    values = np.empty(((end or limit) - recording.first_sample, 1 + layout.is_complex), np.float32)
    count = 0
    while count < len(values):
        recording.release(first := recording.first_sample + count)
        if not len(part := recording.read_samples(first, min(_READ_SAMPLES, len(values) - count))):
            break
        values[count : count + len(part)] = part
        count += len(part)
    if end is None and count == len(values):
        raise too_long
    recording.source.check_integrity()
    values.resize((count, values.shape[1]), refcheck=False)
    if layout.dtype == np.uint8:
        values -= 127.5
    for gap in recording.gap_ranges:
        values[max(gap.first_sample - recording.first_sample, 0) : max(gap.end_sample - recording.first_sample, 0)] = 0
    if metadata.conjugate:
        values[:, 1] *= -1
    return (values.view(np.complex64) if layout.is_complex else values).ravel(), metadata
