"""Derive the class, condition and phase of a recording's windows from its spans."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd

from gnssrx.analysis.measurement.windowing import Measurement
from gnssrx.analysis.stats.metrics import Floats
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.datasets.labelled import LabelledRecording, Span
from gnssrx.ingest.tables.score_table import NOMINAL
from gnssrx.navigation.gps_time import convert_datetime_to_gps_s, convert_gps_s_to_datetime

BEFORE_ONSET = "before"


class TimeRange(NamedTuple):
    """The start and end of a recording in its own `time_s`, and the GPS time at which that is zero."""

    start_s: float
    end_s: float
    gps_origin_s: float | None


def get_time_range(measurement: Measurement, step_s: float) -> TimeRange:
    """Return the range of `measurement`, to the end of its last window of length `step_s`."""
    time_s = measurement.table["time_s"]
    return TimeRange(float(time_s.min()), float(time_s.max()) + step_s, measurement.gps_origin_s)


def resolve_spans(recording: LabelledRecording, time_range: TimeRange) -> tuple[LabelledRecording, list[str]]:
    """Return `recording` with its spans in seconds and in order, and notes on those outside `time_range`."""
    spans, notes = [], []
    for span in recording.spans:
        start_s, end_s = (_convert_to_s(time, time_range) + recording.label_shift_s for time in (span.start, span.end))
        if end_s <= start_s:
            raise GnssrxError(f"{_format_span(span)} does not end after it starts. Correct its times.")
        if start_s >= time_range.end_s or end_s <= time_range.start_s:
            notes.append(f"{_format_span(span)} lies outside the file, which runs {_format_range(time_range, span)}.")
            if not recording.optional or len(notes) == len(recording.spans):
                raise GnssrxError(f"{notes[-1]} Check its times, and that the file is complete.")
        else:
            spans.append(replace(span, start=start_s, end=end_s))
    spans.sort(key=_get_bounds_s)
    for earlier, later in itertools.pairwise(spans):
        if _get_bounds_s(later)[0] < _get_bounds_s(earlier)[1]:
            raise GnssrxError(f"{_format_span(earlier)} overlaps {_format_span(later)}. Give each time one class.")
    last = spans[-1]
    if time_range.end_s + recording.request.step_s + recording.guard_s < _get_bounds_s(last)[1] < math.inf:
        notes.append(f"{_format_span(last)} ends outside the file, which runs {_format_range(time_range, last)}.")
    return replace(recording, spans=tuple(spans)), notes


def label_windows(recording: LabelledRecording, time_s: Floats) -> pd.DataFrame:
    """Return `class`, `condition`, `severity` and `phase` of the windows that start at `time_s`.

    The spans of `recording` must be resolved. A window has no class if it overlaps a guard interval, or if no span
    covers it and the recording has `only_spans`.
    """
    end_s, attacks = time_s + recording.request.step_s, recording.attacks
    centre_s = (time_s + end_s) / 2
    phase = np.where(centre_s < _get_bounds_s(attacks[0])[0], BEFORE_ONSET, "after") if attacks else "clean"
    labels = pd.DataFrame(
        {"class": NOMINAL, "condition": recording.condition, "severity": np.nan, "phase": phase}, time_s
    )
    is_unlabelled = np.full(len(time_s), recording.only_spans)
    for span in recording.spans:
        span_start_s, span_end_s = _get_bounds_s(span)
        is_inside = (centre_s >= span_start_s) & (centre_s < span_end_s)
        is_unlabelled &= ~is_inside
        labels.loc[is_inside, ["class", "condition"]] = [span.impairment, span.condition]
        if span.impairment != NOMINAL:
            labels.loc[is_inside, "severity"] = np.nan if span.severity is None else span.severity
            labels.loc[is_inside, "phase"] = span.phase or "attack"
    is_guarded = np.zeros(len(time_s), bool)
    for edge_s in _list_attack_edges_s(attacks):
        is_guarded |= (time_s < edge_s + recording.guard_s - 1e-9) & (end_s > edge_s - recording.guard_s + 1e-9)
    labels.loc[is_unlabelled, "phase"] = "unlabelled"
    labels.loc[is_guarded, "phase"] = "guard"
    labels.loc[is_unlabelled | is_guarded, ["class", "condition", "severity"]] = np.nan
    return labels


def _list_attack_edges_s(attacks: Sequence[Span]) -> list[float]:
    """Return the times at which an attack starts or ends. A change of phase within one attack is not an edge."""
    starts, ends = ({(_get_bounds_s(span)[i], span.impairment, span.condition) for span in attacks} for i in (0, 1))
    return [edge_s for edge_s, *_ in starts ^ ends]


def _get_bounds_s(span: Span) -> tuple[float, float]:
    assert not isinstance(span.start, datetime) and not isinstance(span.end, datetime)
    return span.start, span.end


def _convert_to_s(time: float | datetime, time_range: TimeRange) -> float:
    if not isinstance(time, datetime):
        return time
    if time_range.gps_origin_s is None:
        raise GnssrxError(f"a span has the date {time}, but the file has no dates. Use start_s and end_s.")
    return convert_datetime_to_gps_s(time) - time_range.gps_origin_s


def _format_span(span: Span) -> str:
    bounds = [
        f" {word} {time}" if isinstance(time, datetime) else f" {word} {time:g} s"
        for word, time in (("from", span.start), ("to", span.end))
        if isinstance(time, datetime) or math.isfinite(time)
    ]
    return f"the span of {span.impairment}{''.join(bounds)}"


def _format_range(time_range: TimeRange, span: Span) -> str:
    """Use dates if `span` does."""
    origin_s = time_range.gps_origin_s
    if origin_s is None or not any(isinstance(time, datetime) for time in (span.start, span.end)):
        return f"from {time_range.start_s:g} to {time_range.end_s:g} s"
    first, last = (convert_gps_s_to_datetime(origin_s + time_s) for time_s in time_range[:2])
    return f"from {first:%Y-%m-%d %H:%M:%S} to {last:%Y-%m-%d %H:%M:%S} GPS time"
