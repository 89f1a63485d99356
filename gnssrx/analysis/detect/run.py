"""`detect`: from any input to a verdict."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from gnssrx.analysis.detect.alarms import Transition
from gnssrx.analysis.detect.catalogue import DEFAULT_FALSE_ALARMS_PER_HOUR as DEFAULT_FALSE_ALARMS_PER_HOUR
from gnssrx.analysis.detect.monitoring import Monitor, Nav
from gnssrx.analysis.detect.result import Detection, Event
from gnssrx.analysis.detect.sources import Block, Progress, get_source_name
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike, RecordingOptions, Source
from gnssrx.core.tracks import Tracks
from gnssrx.ingest.logs.record import Log
from gnssrx.ingest.outputs import OutputTransaction

if TYPE_CHECKING:
    import pandas as pd


def detect(
    source: Source | Tracks | Log | pd.DataFrame,
    *,
    baseline: Source | Tracks | Log | pd.DataFrame | None = None,
    nav: Nav = None,
    false_alarms_per_hour: float = DEFAULT_FALSE_ALARMS_PER_HOUR,
    scores: PathLike | None = None,
    labels: Sequence[str] = (),
    condition: str | None = None,
    force: bool = False,
    on_alarm: Callable[[Event], None] | None = None,
    on_read: Callable[[Block], None] | None = None,
    progress: Progress | None = None,
    **options: Unpack[RecordingOptions],
) -> Detection:
    """Return whether, when and how the signal was jammed, spoofed or degraded. All systems are used by default.

    Args:
        source: A recording, a stream of samples, tracks, a receiver's log, or a table from `read_observables`.
        baseline: A clean input of the same receiver and settings. It reveals an attack that is on from the start.
        nav: RINEX navigation files, for the tests that need PVT.
        false_alarms_per_hour: Scales the thresholds that are in sigmas.
        scores: A CSV file to write with every test's score at every epoch, for `forecast_gap`.
        labels: The true classes for `scores`, such as "110:300=spoofing". Default: the SigMF annotations.
        condition: The condition in `scores`. Default: the name of `source`.
        force: Replace `scores` if it exists.
        on_alarm: Called with each event when its alarm is raised.
        on_read: Called with each block of tracks, or chunk of a log, before it is tested.
        progress: Called with the seconds of samples processed, and their total if it is known.
    """
    with open_score_output(source, [baseline, nav], scores, labels, condition, force, options) as write_scores:
        run = Monitor(
            source, baseline=baseline, nav=nav, false_alarms_per_hour=false_alarms_per_hour, on_read=on_read,
            progress=progress, options=options,
        )  # fmt: skip
        for item in run.run():
            if on_alarm and isinstance(item, Transition) and item.type == "alarm":
                on_alarm(item.event)
        detection = run.finish()
        write_scores(detection)
    return detection


@contextlib.contextmanager
def open_score_output(
    source: Any,
    other_inputs: list[Any],
    scores: PathLike | None,
    labels: Sequence[str],
    condition: str | None,
    force: bool,
    options: RecordingOptions,
) -> Iterator[Callable[[Detection], None]]:
    """Claim `scores` and resolve the labels before the work, and yield a function that writes the table."""
    if scores is None:
        if labels or condition:
            raise GnssrxError("`labels` and `condition` describe a table of scores. Name its file with `scores`.")
        yield lambda _: None
        return
    from gnssrx.analysis.detect.labels import build_score_table, parse_label, read_annotated_spans
    from gnssrx.ingest.tables.score_table import write_scores

    name, spans = get_source_name(source), [parse_label(text) for text in labels]
    inputs = [source, *(getattr(other, "paths", other) for other in other_inputs)]
    with OutputTransaction(force=force, inputs=inputs) as outputs:
        path: Any = outputs.claim_file(scores, parameter="scores")
        is_path = isinstance(source, str | os.PathLike) and Path(source).is_file()
        if not spans and not (is_path and (spans := read_annotated_spans(Path(source), options))):
            raise GnssrxError(
                f"`scores` needs labels, and {name} has no SigMF annotations. "
                "Give `labels` as START:END=CLASS, such as 110:=spoofing, or :=nominal for a clean file."
            )
        yield lambda detection: write_scores(build_score_table(detection, spans, condition or Path(name).stem), path)
