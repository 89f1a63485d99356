"""Manifests: TOML files that list a data set's files and label them."""

import itertools
import json
import math
import os
import re
import typing
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike, RecordingOptions
from gnssrx.ingest.datasets.jammertest import read_scenario_spans
from gnssrx.ingest.datasets.labelled import LabelledRecording, ReadRequest, Span, normalise_class_name
from gnssrx.ingest.datasets.manifest_files import format_relative_path, group_recordings, match_pattern
from gnssrx.ingest.tables.score_table import NOMINAL, normalise_label
from gnssrx.ingest.typed_toml import convert_table, read_toml

FORMAT_VERSION = 1
MAX_RECORDING_COUNT = 10_000

_TABLE_LIST = Sequence[dict[str, Any]]
_OPTION_TYPES = {key: kind for key, kind in typing.get_type_hints(RecordingOptions).items() if key != "threads"}
_LABEL_TYPES = {"class": str, "condition": str, "severity": float, "touches": Sequence[str]}
_SPAN_TYPES = _LABEL_TYPES | {"start_s": float, "end_s": float, "start": datetime, "end": datetime, "phase": str}
_ENTRY_TYPES = {
    "files": Sequence[str], **_LABEL_TYPES, "session": str, "onset_s": float, "spans": _TABLE_LIST,
    "only_spans": bool, "guard_s": float, "label_shift_s": float, "sky": str, "sky_offset_s": float,
    "path_labels": str, "join": Literal["none", "folder", "all"], "reader": Literal["jammertest", "yunnan"],
    "nav": Sequence[str], "optional": bool, **_OPTION_TYPES,
}  # fmt: skip
_SETTING_TYPES = {
    "name": str, "reference": str, "step_s": float, "baseline_s": float, "scoring": Literal["relative", "absolute"],
    "pooling": Literal["mean", "median", "max"], "channels": Sequence[str], "detect": bool, "separate_sessions": bool,
}  # fmt: skip
_TOP_LEVEL_TYPES = {"format_version": int, **_SETTING_TYPES, "root": str, "defaults": dict, "recording": _TABLE_LIST}
_RANGES = {"step_s": (1e-3, 86_400), "baseline_s": (1e-3, 1e7), "guard_s": (0, 1e7), "onset_s": (0, 1e9)}
_DEFAULT_RANGE = (-1e12, 1e12)
_NAME_KEYS = ("condition", "session", "sky", "reference")
_PATH_LABEL_KEYS = ("class", "condition", "severity", "session", "sky")


@dataclass(frozen=True)
class UnmatchedPattern:
    """A pattern of a manifest entry that matches no file."""

    entry: str
    pattern: str
    optional: bool


@dataclass(frozen=True)
class Manifest:
    """A manifest with its patterns matched. `content` is the TOML as written, and the fields after it its settings."""

    source: str
    root: Path
    recordings: list[LabelledRecording]
    missing: list[UnmatchedPattern]
    content: dict[str, Any]
    name: str = ""
    reference: str | None = None
    step_s: float = 1.0
    baseline_s: float = 30.0
    scoring: str = "relative"
    pooling: str = "mean"
    channels: Sequence[str] = ()
    detect: bool = False
    separate_sessions: bool = False


def read_manifest(source: PathLike | Mapping[str, Any], root: PathLike | None = None) -> Manifest:
    """Read and validate a manifest.

    Args:
        source: A TOML file, or its content as a dict.
        root: The directory that its patterns start from, instead of the manifest's own setting.
    """
    name, directory = ("The manifest", Path()) if isinstance(source, Mapping) else (str(source), Path(source).parent)
    try:
        if not isinstance(source, Mapping) and not Path(source).is_file():
            raise GnssrxError("there is no such file. A manifest is a TOML file that lists the recordings.")
        document = source if isinstance(source, Mapping) else read_toml(Path(source))
        top_level = _validate_table(document, _TOP_LEVEL_TYPES, "at the top")
        if (version := top_level.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise GnssrxError(f"format_version is {version}, and this gnssrx reads {FORMAT_VERSION}. Upgrade gnssrx.")
        if not top_level.get("recording"):
            raise GnssrxError('it lists nothing. Add [[recording]] entries, each with files = "..." and a class.')
        declared_root = directory / Path(top_level.pop("root", ".")).expanduser()
        settings = {key: value for key, value in top_level.items() if key in _SETTING_TYPES}
        content = json.loads(json.dumps(top_level, default=str))
        manifest = Manifest(name, Path(root or declared_root).resolve(), [], [], content, **settings)
        defaults = _validate_table(top_level.get("defaults", {}), _ENTRY_TYPES, "in [defaults]")
        for number, table in enumerate(top_level["recording"], start=1):
            entry_name = _format_entry_name(number, defaults | table)
            try:
                _add_entry(manifest, entry_name, defaults | _validate_table(table, _ENTRY_TYPES, "of a recording"))
            except GnssrxError as error:
                raise GnssrxError(f"{entry_name}: {error}") from None
    except GnssrxError as error:
        raise GnssrxError(f"{name}: {error}") from None
    return replace(manifest, recordings=_make_names_unique(manifest.recordings))


def _format_entry_name(number: int, entry: Mapping[str, Any]) -> str:
    files = entry.get("files") or "no files"
    first, *others = files if isinstance(files, list) else [files]
    return f"entry {number} ({first!s:.80}{', ...' if others else ''})"


def _validate_table(table: Mapping[str, Any], key_types: Mapping[str, Any], location: str) -> dict[str, Any]:
    """Check types and ranges. A name may be written as a number, and a path as a `Path`."""
    names = {key: str(table[key]) for key in _NAME_KEYS if type(table.get(key)) in (int, float)}
    paths = {key: os.fspath(value) for key, value in table.items() if isinstance(value, os.PathLike)}
    converted = convert_table({**table, **names, **paths}, key_types, location)
    for key, value in converted.items():
        if isinstance(value, str) and not value.strip():
            raise GnssrxError(f"{key} is empty. Give it a value or remove it.")
        low, high = _RANGES.get(key, _DEFAULT_RANGE)
        if isinstance(value, float) and not low <= value <= high:
            raise GnssrxError(f"Invalid {key}={value:g}: it must be from {low:g} to {high:g}.")
    return converted


def _add_entry(manifest: Manifest, entry_name: str, entry: dict[str, Any]) -> None:
    if not entry.get("files"):
        raise GnssrxError('it has no files. Add files = "name", a pattern such as "day1/*.ubx", or a list.')
    entry["spans"] = [_validate_table(span, _SPAN_TYPES, "of a span") for span in entry.get("spans", ())]
    label_pattern = _compile_path_labels(entry.get("path_labels", ""))
    label_matches: dict[Path, re.Match[str]] = {}
    for pattern in entry["files"]:
        matches = {
            path: match
            for path in match_pattern(manifest.root, pattern)
            if (match := label_pattern.search(format_relative_path(path, manifest.root)))
        }
        label_matches |= matches
        if not matches:
            manifest.missing.append(UnmatchedPattern(entry_name, pattern, entry.get("optional", False)))
    nav_matches = [match_pattern(manifest.root, pattern) for pattern in entry.get("nav", ())]
    if label_matches and not all(nav_matches):
        raise GnssrxError(f"nav matches no file under {manifest.root}. Correct it or remove it.")
    nav = tuple(itertools.chain(*nav_matches))
    options: Any = {key: value for key, value in entry.items() if key in _OPTION_TYPES}
    for name, paths in group_recordings(list(label_matches), entry.get("join", "none"), manifest.root):
        request = ReadRequest(tuple(paths), manifest.step_s, entry.get("reader"), nav, options, manifest.detect)
        labels = entry | _parse_path_labels(label_matches[paths[0]])
        manifest.recordings.append(_build_recording(entry_name, name, request, labels))
    if len(manifest.recordings) > MAX_RECORDING_COUNT:
        raise GnssrxError(f'there are over {MAX_RECORDING_COUNT:,} recordings. Split the batch, or use join = "all".')


def _compile_path_labels(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern, re.IGNORECASE)
    except (re.error, RecursionError, OverflowError) as error:
        raise GnssrxError(f"path_labels is not a regular expression ({error}).") from None
    if unknown := compiled.groupindex.keys() - set(_PATH_LABEL_KEYS):
        raise GnssrxError(f"path_labels has a group called {min(unknown)}. Use {', '.join(_PATH_LABEL_KEYS)}.")
    return compiled


def _parse_path_labels(match: re.Match[str]) -> dict[str, Any]:
    labels: dict[str, Any] = {key: text for key, text in match.groupdict().items() if text}
    if "severity" in labels:
        if not re.fullmatch(r"[+-]?\d{1,12}(\.\d+)?", labels["severity"]):
            raise GnssrxError(f"path_labels matches the severity {labels['severity']!r:.40}, which is not a number.")
        labels["severity"] = float(labels["severity"])
    return labels


def _build_recording(entry_name: str, name: str, request: ReadRequest, entry: Mapping[str, Any]) -> LabelledRecording:
    span_defaults = {key: value for key, value in entry.items() if key in _LABEL_TYPES}
    spans = list(entry["spans"])
    if "onset_s" in entry:
        if normalise_class_name(entry.get("class", NOMINAL)) == NOMINAL:
            raise GnssrxError("onset_s needs the class of the attack, such as jamming or time_spoofing.")
        spans.append({"start_s": entry["onset_s"]})
    if request.reader == "jammertest" and not spans:
        spans = _read_jammertest_spans(request.paths[0], entry.get("class"))
    base_scenario = normalise_label(entry["sky"]) if "sky" in entry else name
    return LabelledRecording(
        entry_name,
        name,
        request,
        spans=tuple(_build_span(span_defaults | span) for span in spans or [{}]),
        condition=normalise_label(entry["condition"]) if "condition" in entry else None,
        severity=entry.get("severity"),
        session=normalise_label(entry["session"]) if "session" in entry else base_scenario,
        base_scenario=base_scenario,
        scenario_offset_s=entry.get("sky_offset_s", 0.0),
        guard_s=entry.get("guard_s", 2.0),
        label_shift_s=entry.get("label_shift_s", 0.0),
        only_spans=entry.get("only_spans", False),
        optional=entry.get("optional", False),
    )


def _read_jammertest_spans(path: Path, impairment: str | None) -> list[dict[str, Any]]:
    try:
        return [span | ({"class": impairment} if impairment else {}) for span in read_scenario_spans(path)]
    except GnssrxError:  # Measuring the scenario raises the same error, which then excludes only this recording.
        return [{"class": NOMINAL}]


def _build_span(table: Mapping[str, Any]) -> Span:
    if "class" not in table:
        raise GnssrxError(f'it has no class. Add class = "{NOMINAL}" for clean data, or the name of the impairment.')
    for key in ("start", "end"):
        if key in table and f"{key}_s" in table:
            raise GnssrxError(f"a span has both {key} and {key}_s. Keep one.")
    affected_signals = tuple(name.upper() for name in table.get("touches", ()))
    if invalid := [name for name in affected_signals if not re.fullmatch(r"[GRECJSI]\d?|\d", name)]:
        raise GnssrxError(f'touches has {invalid[0]!r:.20}. Write a system, a RINEX band or both: "G", "1", "G1".')
    start_s, end_s = table.get("start_s", -math.inf), table.get("end_s", math.inf)
    if end_s <= start_s:
        raise GnssrxError(f"Invalid span: end_s={end_s:g} must be greater than start_s={start_s:g}.")
    return Span(
        normalise_class_name(table["class"]),
        table.get("start", start_s),
        table.get("end", end_s),
        normalise_label(table["condition"]) if "condition" in table else None,
        table.get("severity"),
        table.get("phase"),
        affected_signals,
    )


def _make_names_unique(recordings: Sequence[LabelledRecording]) -> list[LabelledRecording]:
    """One file may be listed twice, as for two parts of it."""
    counts: Counter[str] = Counter()
    renamed = []
    for recording in recordings:
        counts[recording.name] += 1
        count = counts[recording.name]
        renamed.append(recording if count == 1 else replace(recording, name=f"{recording.name} #{count}"))
    return renamed
