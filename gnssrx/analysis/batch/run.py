"""`batch`: measure the recordings of a manifest, resuming an interrupted run, and analyse them."""

import contextlib
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gnssrx.analysis.batch import cache
from gnssrx.analysis.batch.analyse import BatchData, analyse_batch
from gnssrx.analysis.batch.cases import MeasuredRecording
from gnssrx.analysis.batch.check import list_manifest_errors
from gnssrx.analysis.batch.conditions import resolve_conditions
from gnssrx.analysis.batch.labels import get_time_range, label_windows, resolve_spans
from gnssrx.analysis.batch.probes import PROBE_CONDITION, plan_probe_recordings, validate_probe
from gnssrx.analysis.batch.result import Batch
from gnssrx.analysis.batch.windows import FeatureFunction, write_windows
from gnssrx.analysis.measurement.windowing import Measurement, measure_recording
from gnssrx.analysis.notes import summarise_notes
from gnssrx.analysis.workers import WorkerPool
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.artifact import create_artifact, read_artifact, write_artifact
from gnssrx.ingest.datasets.labelled import LabelledRecording
from gnssrx.ingest.datasets.manifest import Manifest, read_manifest
from gnssrx.ingest.outputs import OutputTransaction
from gnssrx.ingest.tables.delimited import write_columns

_PARTIAL_DIRECTORY = "batch.partial"

_logger = logging.getLogger(__name__)


def batch(
    manifest: PathLike | Mapping[str, Any],
    output: PathLike | None = None,
    *,
    root: PathLike | None = None,
    features: FeatureFunction | None = None,
    detectors: Mapping[str, Any] | None = None,
    probe: float | None = None,
    probe_method: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    force: bool = False,
) -> Batch:
    """Track or read the recordings of a manifest, score every channel and the panel, and test H1 to H4.

    Args:
        manifest: A TOML file, or its content as a dict.
        output: A directory for batch.json, scores.csv, the windows, and a cache from which a later run resumes.
        root: The directory that the manifest's patterns start from, instead of its own setting.
        features: Maps each recording's `Windows` to one row of features per window and satellite.
        detectors: Further detectors by name: objects with `fit` and `score`, or scikit-learn estimators. They get
            the features as a DataFrame, and their scores are pooled over satellites as the manifest says.
        probe: Also track the reference condition's raw recordings with the attack's amplitude scaled by this
            factor, such as 0.7. `forecast_gap` uses that condition as its probe.
        probe_method: "noise" adds noise, "mix" mixes with the clean recording, and "auto" mixes if it can.
        workers: Local processes; by default one per core.
        scheduler: The address of a Dask cluster to use instead.
        executor: Any `concurrent.futures.Executor` to use instead.
        force: Replace the results of another manifest in `output`.
    """
    parsed, pool = read_manifest(manifest, root), WorkerPool(workers, scheduler, executor)
    if errors := list_manifest_errors(parsed):
        remainder = f" `gnssrx batch --check` lists {len(errors) - 1} more." if len(errors) > 1 else ""
        raise GnssrxError(f"{parsed.source}: {errors[0]}{remainder}")
    if features and not detectors:
        raise GnssrxError('`features` requires `detectors`, such as {"mine": LogisticRegression()}.')
    declared = resolve_conditions(parsed.recordings, parsed)
    validate_probe(probe, probe_method, declared.recordings, declared.reference)
    configuration: dict[str, Any] = {"manifest": parsed.content, "detectors": list(detectors or ())}
    if probe is not None:
        configuration |= {"probe": probe, "probe_method": probe_method}
    inputs = [manifest, *(cache.list_input_files(recording.request) for recording in parsed.recordings)]
    with OutputTransaction(force=force or _can_resume(output, configuration), inputs=inputs) as outputs:
        staging_directory = outputs.claim_directory(output, stale_patterns=[f"{_PARTIAL_DIRECTORY}/*"])
        run = _BatchRun(parsed, pool, None if output is None else cache.create_cache(Path(output)))
        try:
            data, probe_record = run.measure_data(probe, probe_method)
            results, scores, windows = analyse_batch(data, features, detectors or {})
        except GnssrxError as error:
            raise GnssrxError(f"{parsed.source}: {error}{run.format_failure_summary()}") from None
        results = {"name": parsed.name, "recordings": list(map(_describe_recording, data.measured)), **results}
        notes = [*summarise_notes(run.notes), *results["notes"]]
        results |= {"probe": probe_record, "failures": run.failures, "notes": notes}
        result = Batch(create_artifact("batch", configuration, results), scores, windows)
        if output is None or staging_directory is None:
            return result
        # Earlier results are replaced only by a run in which no recording failed.
        subdirectory = _PARTIAL_DIRECTORY if run.failures and Path(output, "batch.json").exists() else ""
        _write_results(result, staging_directory / subdirectory)
    if subdirectory:
        _logger.warning("The results in %s are unchanged. This run's are in %s.", output, Path(output, subdirectory))
    else:
        with contextlib.suppress(OSError):
            Path(output, _PARTIAL_DIRECTORY).rmdir()
    return replace(result, output_directory=Path(output, subdirectory))


def _write_results(result: Batch, directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    write_windows(result.windows, directory)
    write_columns(result.scores, directory / "scores.csv")
    write_artifact(result.artifact, directory)


@dataclass
class _BatchRun:
    """Measures recordings through the cache, and collects the failures and the notes by recording."""

    manifest: Manifest
    pool: WorkerPool
    cache_directory: Path | None
    failures: list[dict[str, str]] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)

    def measure_data(self, probe: float | None, probe_method: str) -> tuple[BatchData, dict[str, Any] | None]:
        """Return the usable recordings, and the artifact's record of the probe."""
        self.notes += [(each.pattern, "absent, and optional.") for each in self.manifest.missing]
        measurements, recordings = self._measure_recordings(self.manifest.recordings), []
        for recording in self.manifest.recordings:
            if measurement := measurements.get(recording.name):
                try:
                    resolved, span_notes = resolve_spans(recording, get_time_range(measurement, self.manifest.step_s))
                except GnssrxError as error:
                    self._record_failure(recording, error)
                    continue
                recordings.append(resolved)
                for note in (*measurement.warnings, *span_notes):
                    self.notes.append((recording.name, self._strip_root(note).removeprefix(f"{recording.name}: ")))
        if not recordings:
            raise GnssrxError("no recording could be used.")
        conditions = resolve_conditions(recordings, self.manifest)
        data = BatchData(self.manifest, conditions, _attach_labels(conditions.recordings, measurements), [], {})
        if probe is None:
            return data, None
        attenuated, method = plan_probe_recordings(data.measured, conditions.reference, probe, probe_method)
        _logger.info("Tracking the probe condition (%s).", method)
        probes = _attach_labels(attenuated, self._measure_recordings(attenuated, " (probe)"))
        record = {"condition": PROBE_CONDITION, "strength": probe, "method": method}
        return replace(data, probes=probes, probe_strengths={PROBE_CONDITION: probe}), record

    def format_failure_summary(self) -> str:
        if not self.failures:
            return ""
        first = self.failures[0]
        return f" {len(self.failures)} recording(s) failed, such as {first['entry']}: {first['error']}"

    def _measure_recordings(self, recordings: Sequence[LabelledRecording], suffix: str = "") -> dict[str, Measurement]:
        directory, by_name = self.cache_directory, {recording.name: recording for recording in recordings}
        paths = {
            name: directory / cache.compute_entry_name(each.request) for name, each in by_name.items() if directory
        }
        outcomes: dict[str, Measurement | BaseException] = {
            name: entry for name, path in paths.items() if (entry := cache.load_entry(path))
        }
        if outcomes:
            _logger.info("%d of %d recordings are cached.", len(outcomes), len(recordings))
        # Longest job first, which minimises the idle time of workers at the end.
        pending = sorted((each for each in recordings if each.name not in outcomes), key=_get_size_bytes, reverse=True)
        thread_count = self.pool.get_threads_per_job(len(pending))
        jobs = {each.name: functools.partial(measure_recording, each.request, thread_count) for each in pending}
        for name, outcome in self.pool.run_jobs(jobs):
            outcomes[name] = outcome
            if isinstance(outcome, Measurement) and directory:
                cache.store_entry(paths[name], outcome)
            status = "" if isinstance(outcome, Measurement) else " failed"
            _logger.info("[%d/%d] %s%s%s", len(outcomes), len(recordings), name, suffix, status)
        for name, recording in by_name.items():
            if isinstance(error := outcomes[name], BaseException):
                self._record_failure(replace(recording, name=name + suffix), error)
        return {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Measurement)}

    def _record_failure(self, recording: LabelledRecording, error: BaseException) -> None:
        message = str(error) if isinstance(error, GnssrxError) else f"cannot be read ({error!r:.200})."
        self.failures.append(
            {"entry": recording.entry, "recording": recording.name, "error": self._strip_root(message)}
        )

    def _strip_root(self, message: str) -> str:
        """Make an artifact independent of the location of the data."""
        return message.replace(f"{self.manifest.root}{os.sep}", "")


def _can_resume(output: PathLike | None, configuration: Mapping[str, Any]) -> bool:
    """An interrupted run, or one with the same configuration, is resumed without `force`."""
    if output is None or not cache.has_cache(Path(output)):
        return False
    with contextlib.suppress(GnssrxError):
        previous_hash = read_artifact(output, "batch").get("configuration_hash")
        return bool(previous_hash == create_artifact("batch", configuration, {})["configuration_hash"])
    return not Path(output, "batch.json").exists()


def _attach_labels(
    recordings: Sequence[LabelledRecording], measurements: Mapping[str, Measurement]
) -> list[MeasuredRecording]:
    return [
        MeasuredRecording(
            recording, measurement.table, label_windows(recording, np.unique(measurement.table["time_s"]))
        )
        for recording in recordings
        if (measurement := measurements.get(recording.name))
    ]


def _describe_recording(member: MeasuredRecording) -> dict[str, Any]:
    recording = member.recording
    return {
        "recording": recording.name,
        "entry": recording.entry,
        "session": recording.session,
        "sky": recording.base_scenario,
        "satellites": int(member.table["satellite"].drop_duplicates().str.len().gt(1).sum()),
        "windows": member.labels["class"].fillna("unscored").value_counts(sort=False).to_dict(),
    }


def _get_size_bytes(recording: LabelledRecording) -> int:
    return sum(path.stat().st_size for path in recording.request.paths if path.exists())
