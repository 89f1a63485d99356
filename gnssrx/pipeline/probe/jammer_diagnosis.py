"""The diagnosis of a recording in which a jammer hides every satellite."""

import itertools

import numpy as np

from gnssrx.core.interference import describe_jammer
from gnssrx.pipeline.samples.recording import Recording
from gnssrx.receiver.frontend.stage import process_chunk

_CHUNK_COUNT = 3


def explain_jammer(recording: Recording, *, mitigate: bool) -> str | None:
    """Describe the jammer at the start of `recording`, or return None if it has none.

    Args:
        recording: A recording in which no satellite was found.
        mitigate: Whether the search already used mitigation.
    """
    rate_hz, if_hz = recording.description.rate_hz, recording.description.if_hz
    chunks = itertools.islice(recording.iterate_chunks(), _CHUNK_COUNT)
    records = [process_chunk(chunk, rate_hz, if_hz).interference for chunk in chunks]
    if not records or not (jammer := describe_jammer(np.concatenate(records))):
        return None
    if mitigate:
        return f"the samples hold {jammer}, and after mitigation the signals are too weak or too short"
    return f"the samples hold {jammer}, a type that can be mitigated: try mitigate=True"
