"""Assign each label its condition, select the reference, and measure the other conditions' distance from it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from gnssrx.analysis.notes import format_names
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.datasets.labelled import LabelledRecording, Span
from gnssrx.ingest.datasets.manifest import Manifest
from gnssrx.ingest.tables.score_table import NOMINAL, normalise_label

_DEFAULT_CONDITION = "reference"


@dataclass(frozen=True)
class Conditions:
    """`recordings` have a condition in every label. `severities` is keyed by replicate, then by condition."""

    recordings: list[LabelledRecording]
    reference: str
    severities: dict[str, dict[str, float]]

    @property
    def shifts(self) -> dict[str, float]:
        """Each condition's distance in severity from the reference."""
        return {
            name: abs(severity - severities[self.reference])
            for severities in self.severities.values()
            for name, severity in severities.items()
            if self.reference in severities and name != self.reference
        }


def group_replicates(recordings: Sequence[LabelledRecording], manifest: Manifest) -> dict[str, list[LabelledRecording]]:
    """Return `recordings` by session if `manifest` has `separate_sessions`, and otherwise as one replicate."""
    replicates: dict[str, list[LabelledRecording]] = defaultdict(list)
    for recording in recordings:
        replicates[recording.session if manifest.separate_sessions else "all"].append(recording)
    return dict(replicates)


def resolve_conditions(recordings: Sequence[LabelledRecording], manifest: Manifest) -> Conditions:
    """A label without a condition is named by its severity, or else belongs to the reference."""
    replicates = group_replicates(recordings, manifest)
    severities = {key: _compute_mean_severities(members) for key, members in replicates.items()}
    references = {key: _select_reference(members, severities[key], manifest) for key, members in replicates.items()}
    # Replicates with different references are compared by the change in severity.
    is_relative = len(set(references.values())) > 1

    def resolve_name(replicate: str, name: str | None) -> str:
        reference, levels = references[replicate], severities[replicate]
        if is_relative and name in (None, reference):
            return _DEFAULT_CONDITION
        if is_relative and name in levels and reference in levels:
            return f"{levels[name] - levels[reference]:+g}"
        return name or reference

    def resolve_recording(replicate: str, recording: LabelledRecording) -> LabelledRecording:
        spans = tuple(replace(span, condition=resolve_name(replicate, _get_name(span))) for span in recording.spans)
        return replace(recording, spans=spans, condition=resolve_name(replicate, _get_name(recording)))

    resolved = {each.name: resolve_recording(key, each) for key, members in replicates.items() for each in members}
    return Conditions(
        [resolved[recording.name] for recording in recordings],
        resolve_name(next(iter(replicates)), None),
        {key: {resolve_name(key, name): level for name, level in each.items()} for key, each in severities.items()},
    )


def _get_name(label: LabelledRecording | Span) -> str | None:
    return label.condition or (None if label.severity is None else f"{label.severity:.12g}")


def _compute_mean_severities(recordings: Sequence[LabelledRecording]) -> dict[str, float]:
    severities: dict[str, list[float]] = defaultdict(list)
    for span in (span for recording in recordings for span in recording.attacks):
        if span.severity is not None:
            severities[str(_get_name(span))].append(span.severity)
    return {name: fmean(values) for name, values in severities.items()}


def _select_reference(
    recordings: Sequence[LabelledRecording], severities: Mapping[str, float], manifest: Manifest
) -> str:
    scope = f" in session {recordings[0].session}" if manifest.separate_sessions else ""
    entries = format_names(recording.entry for recording in recordings)
    names = list(dict.fromkeys(_get_name(span) or _DEFAULT_CONDITION for each in recordings for span in each.attacks))
    if not any(recording.has_nominal_time for recording in recordings):
        raise GnssrxError(
            f"there is no nominal data{scope}: all of {entries} is labelled as impaired. "
            f'Add a recording with class = "{NOMINAL}", or give the times of the attacks with onset_s or spans.'
        )
    if not names:
        raise GnssrxError(f"there is no impaired data{scope}: all of {entries} is {NOMINAL}. Add an attack to score.")
    requested = manifest.reference and normalise_label(manifest.reference)
    name_by_severity = {str(severity): name for name, severity in severities.items()}  # "1.0" finds the condition "1"
    if requested in names or (requested is None and _DEFAULT_CONDITION in names):
        return requested or _DEFAULT_CONDITION
    if requested in name_by_severity:
        return name_by_severity[requested]
    if severities and requested in (None, "highest", "lowest"):
        return (min if requested == "lowest" else max)(severities, key=severities.__getitem__)
    if requested is None:
        return names[0]
    raise GnssrxError(
        f"reference is {requested}, but no attack{scope} has that condition. Choose from {format_names(names, 12)}."
    )
