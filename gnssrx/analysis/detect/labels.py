"""Scores as a table for `gap`, with classes from the user's labels and never from our own verdicts."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gnssrx.analysis.detect.result import Detection
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import RecordingOptions
from gnssrx.ingest.sigmf import read_annotations
from gnssrx.ingest.tables.score_table import NOMINAL

_BENIGN_LABELS = ("antenna", "blockage", "gain")


class Span(NamedTuple):
    start_s: float
    end_s: float
    label: str


def parse_label(text: str) -> Span:
    """START:END=CLASS, in seconds. An empty START or END is the start or end of the input."""
    try:
        match = re.fullmatch(r"([^:=]*):([^:=]*)=\s*(\S.*?)\s*", text)
        start, end, label = (part.strip() for part in (match.groups() if match else ()))
        span = Span(float(start or "-inf"), float(end or "inf"), label)
    except ValueError:
        raise GnssrxError(f"Invalid `labels`: {text} is not START:END=CLASS, such as 110:300=spoofing.") from None
    if not span.start_s < span.end_s:
        raise GnssrxError(f"Invalid `labels`: {text} ends before it starts.")
    return span


def read_annotated_spans(path: Path, options: RecordingOptions) -> list[Span]:
    """Return the labelled SigMF annotations of a recording. The simulator's benign impairments are nominal."""
    if not (path.suffix.lower() == ".sigmf" or path.with_suffix(".sigmf-meta").is_file()):
        return []
    from gnssrx.pipeline.probe.describe import open_recording

    rate_hz, spans = open_recording(path, options).description.rate_hz, []
    for annotation in (annotation for annotation in read_annotations(path) if annotation.label):
        start_s = annotation.start_sample / rate_hz
        end_s = math.inf if annotation.length_samples is None else start_s + annotation.length_samples / rate_hz
        spans.append(Span(start_s, end_s, NOMINAL if annotation.label in _BENIGN_LABELS else annotation.label))
    return sorted(spans, key=lambda span: span.label != NOMINAL)


def build_score_table(detection: Detection, spans: Iterable[Span], condition: str) -> pd.DataFrame:
    """Return one row per test and epoch. Unlabelled time is nominal; an epoch on a label's edge is omitted."""
    end_s = detection.time_s
    start_s = end_s - (np.median(np.diff(end_s)) if len(end_s) > 1 else 0)
    classes, is_on_edge = np.full(len(end_s), NOMINAL, object), np.zeros(len(end_s), bool)
    for span in spans:  # Where labels overlap, the later one holds.
        is_inside = (start_s >= span.start_s - 1e-6) & (end_s <= span.end_s + 1e-6)
        is_on_edge = ~is_inside & (is_on_edge | ((end_s > span.start_s + 1e-6) & (start_s < span.end_s - 1e-6)))
        classes[is_inside] = span.label
    columns = {"class": classes, "condition": condition, "session": detection.source, "time_s": end_s}
    parts = [
        pd.DataFrame({"detector": name, "score": score.values} | columns)[~is_on_edge & np.isfinite(score.values)]
        for name, score in detection.scores.items()
    ]
    if not sum(map(len, parts)):
        raise GnssrxError(f"{detection.source}: too short for any score. Give a longer input.")
    return pd.concat(parts, ignore_index=True)
