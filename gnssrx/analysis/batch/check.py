"""Validate a manifest and list what it matches, before anything is tracked."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gnssrx.analysis.batch.cache import list_input_files
from gnssrx.analysis.batch.conditions import resolve_conditions
from gnssrx.analysis.batch.labels import TimeRange, get_time_range, resolve_spans
from gnssrx.analysis.batch.probes import is_raw_recording
from gnssrx.analysis.measurement.channels import OBSERVABLE_SIGNS
from gnssrx.analysis.measurement.windowing import measure_recording
from gnssrx.core.display import Displayable, Summary
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.datasets.labelled import LabelledRecording
from gnssrx.ingest.datasets.manifest import Manifest, UnmatchedPattern, read_manifest
from gnssrx.ingest.typed_toml import suggest_nearest_name
from gnssrx.pipeline.probe.describe import open_recording

_MAX_READ_BYTES = 50_000_000


@dataclass(frozen=True, repr=False)
class ManifestCheck(Displayable):
    """The result of `check_manifest`.

    Attributes:
        root: The directory that the patterns start from.
        matched: One record per recording. Its `duration_s` is None if only reading all of it would tell.
        missing: The patterns that match no file.
        faults: Errors that would stop the batch or exclude a recording.
    """

    root: str
    matched: list[dict[str, Any]]
    missing: list[UnmatchedPattern]
    faults: list[str]

    def to_dataframe(self) -> pd.DataFrame:
        """Return `matched` as a table."""
        return pd.DataFrame(self.matched)

    def summarise(self) -> Summary:
        facts = {"root": self.root, "missing": len(self.missing), "faults": len(self.faults)}
        rows = [(each["recording"], ", ".join(each["classes"]), each["duration_s"]) for each in self.matched]
        return Summary("ManifestCheck", facts, ("recording", "classes", "duration_s"), rows)


def check_manifest(manifest: PathLike | Mapping[str, Any], *, root: PathLike | None = None) -> ManifestCheck:
    """List what `batch` would read. Raw recordings are opened and small logs are read, to check that spans fit.

    Args:
        manifest: A TOML file, or its content as a dict.
        root: The directory that its patterns start from, instead of the manifest's own setting.
    """
    parsed, matched = read_manifest(manifest, root), []
    errors = list_manifest_errors(parsed)
    for recording in parsed.recordings:
        files, time_range = list_input_files(recording.request), None
        size_bytes = sum(file.stat().st_size for file in files)
        try:
            if time_range := _read_time_range(recording, size_bytes):
                resolve_spans(recording, time_range)
        except (GnssrxError, OSError) as error:
            errors.append(f"{recording.entry}: {error}")
        matched.append(
            {
                "entry": recording.entry,
                "recording": recording.name,
                "classes": list(dict.fromkeys(span.impairment for span in recording.spans)),
                "session": recording.session,
                "files": len(files),
                "bytes": size_bytes,
                "duration_s": time_range and time_range.end_s - time_range.start_s,
            }
        )
    return ManifestCheck(str(parsed.root), matched, parsed.missing, errors)


def list_manifest_errors(manifest: Manifest) -> list[str]:
    """Return the errors of `manifest` that are detectable without opening a recording."""
    errors = [
        f"{each.entry}: {each.pattern} matches no file under {manifest.root}. Correct it, or set `root`."
        for each in manifest.missing
        if not each.optional or not manifest.recordings
    ]
    errors += [
        f"channels has {name!r:.40}, which is not an observable."
        f"{suggest_nearest_name(name, OBSERVABLE_SIGNS) or ' Use ' + ', '.join(OBSERVABLE_SIGNS)}"
        for name in manifest.channels
        if name not in OBSERVABLE_SIGNS
    ]
    try:
        if not errors:
            resolve_conditions(manifest.recordings, manifest)
    except GnssrxError as error:
        errors.append(str(error))
    return errors


def _read_time_range(recording: LabelledRecording, size_bytes: int) -> TimeRange | None:
    request = recording.request
    if not is_raw_recording(request):
        return get_time_range(measure_recording(request), request.step_s) if size_bytes < _MAX_READ_BYTES else None
    samples = open_recording(request.paths[0], request.options)
    # Dates may come from the navigation message, which requires tracking.
    if not all(isinstance(time, float) for span in recording.spans for time in (span.start, span.end)):
        return None
    return TimeRange(samples.start_s, samples.start_s + (samples.duration_s or math.inf), None)
