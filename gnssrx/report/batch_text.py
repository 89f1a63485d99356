"""A batch's artifact, and the check of a manifest, as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from gnssrx.analysis.batch.check import ManifestCheck
from gnssrx.analysis.notes import format_names, summarise_notes
from gnssrx.ingest.artifact import Artifact
from gnssrx.report.study_text import list_comparison_rows
from gnssrx.report.text import (
    TextTable,
    format_number,
    format_table,
    format_verdicts,
    format_with_interval,
    wrap_paragraph,
)


def build_main_table(artifact: Artifact) -> TextTable:
    """Return each detector's AUC on each class of `artifact`, with its interval in the reference condition."""
    reference, aucs = artifact["reference"], artifact["aucs"]
    others = list(dict.fromkeys(row["condition"] for row in aucs if row["condition"] != reference))
    keys = ["replicate", "class", "detector"] if len({row["replicate"] for row in aucs}) > 1 else ["class", "detector"]
    pairs: dict[tuple[str, ...], dict[str, Any]] = {}
    for row in aucs:
        pairs.setdefault(tuple(row[key] for key in keys), {})[row["condition"]] = row
    rows = [
        [
            *labels,
            _format_auc(records[reference]),
            *(format_number(records.get(name, {}).get("auc")) for name in others),
        ]
        for labels, records in sorted(pairs.items(), key=lambda pair: pair[0][:-1])
    ]
    return [*map(str.capitalize, keys), f"AUC at {reference} [95 %]", *(f"at {name}" for name in others)], rows


def format_artifact(artifact: Artifact) -> str:
    """Return what `gnssrx batch` prints for `artifact`."""
    recordings = [
        (each["recording"], str(each["satellites"]), ", ".join(f"{n} {name}" for name, n in each["windows"].items()))
        for each in artifact["recordings"]
    ]
    parts = [
        format_table(("Recording", "Satellites", "Windows"), recordings),
        format_table(*build_main_table(artifact)),
    ]
    if caption := _format_caption(artifact):
        parts.append(wrap_paragraph(caption))
    if artifact["summary"]:
        parts.append(format_table(("", "Paper, simulated", "These data"), list_comparison_rows(artifact)))
    if left_out := artifact["leave_one_recording_out"]:
        rows = [(row["detector"], row["recording"], row["class"], _format_auc(row)) for row in left_out]
        parts.append(format_table(("Your detector", "Recording held out", "Class", "AUC [95 %]"), rows))
    parts.append(_format_pre_onset_controls(artifact["controls"]["before_onset"]))
    if unaffected := artifact["controls"]["untouched"]:
        parts.append(_format_unaffected_controls(unaffected))
    notes = [*artifact["notes"], *format_failures(artifact)]
    return "\n\n".join([*parts, format_verdicts(artifact["verdicts"]), *map(wrap_paragraph, notes)])


def format_failures(artifact: Artifact) -> list[str]:
    """Return one note for each cause for which recordings of `artifact` were excluded."""
    causes = (
        (each["recording"], each["error"].removeprefix(f"{each['recording']}: ")) for each in artifact["failures"]
    )
    return [f"Excluded {note}" for note in summarise_notes(causes)]


def format_manifest_check(check: ManifestCheck) -> str:
    """Return what `gnssrx batch --check` prints for `check`."""
    rows = [
        (
            each["entry"].partition(" (")[0],
            each["recording"],
            ", ".join(each["classes"]),
            str(each["files"]),
            format_number(each["bytes"] / 1e6, 1),
            format_number(each["duration_s"], 1),
        )
        for each in check.matched
    ]
    lines = [f"{len(rows)} recording(s) matched under {check.root}."]
    if rows:
        lines.append(format_table(("", "Recording", "Classes", "Files", "MB", "Seconds"), rows))
    lines += [f"Missing{' (optional)' * each.optional}: {each.pattern}, of {each.entry}" for each in check.missing]
    return "\n".join([*lines, *(f"Error: {error}" for error in check.faults)])


def _format_caption(artifact: Artifact) -> str:
    sentences = []
    if pooling := artifact.get("pooling"):
        sentences.append(f"A case is one window. Per-satellite scores are pooled by their {pooling} over satellites.")
    if probe := artifact.get("probe"):
        operation = "added noise" if probe["method"] == "noise" else "mixing with the clean recording"
        sentences.append(f"The probe is the reference at strength {probe['strength']:g}, by {operation}.")
    return " ".join(sentences)


def _format_auc(record: Mapping[str, Any]) -> str:
    return format_with_interval(record["auc"], record["interval"])


def _format_pre_onset_controls(records: Sequence[Mapping[str, Any]]) -> str:
    if not records:
        return wrap_paragraph("Control: none. It requires a clean recording, and an attacked one with pre-onset time.")
    heading = "Control: attacked files before their onset, against a clean file."
    if not (flagged := [record for record in records if record["flagged"]]):
        return wrap_paragraph(f"{heading} None of {len(records)} AUCs is significantly far from 0.5.")
    warning = (
        f"{len(flagged)} of {len(records)} AUCs are far from 0.5: these detectors respond to the file, not the attack."
    )
    rows = [(each["detector"], each["recording"], each["clean"], _format_auc(each)) for each in flagged]
    table = format_table(("Detector", "Before the onset of", "Against", "AUC [99 %]"), rows)
    return f"{wrap_paragraph(f'{heading} {warning}')}\n{table}"


def _format_unaffected_controls(records: Sequence[Mapping[str, Any]]) -> str:
    flagged = format_names(
        f"{row['detector']} on {row['class']} ({row['auc']:.2f})" for row in records if row["flagged"]
    )
    outcome = f"These respond nevertheless: {flagged}." if flagged else "None is significantly far from an AUC of 0.5."
    return wrap_paragraph(f"Control: {len(records)} channel(s) that an attack should not affect. {outcome}")
