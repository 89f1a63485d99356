"""Plan the probe condition: copies of the reference condition's raw recordings with their attacks attenuated."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

from gnssrx.analysis.batch.cases import MeasuredRecording, compute_baseline_match_rank
from gnssrx.analysis.gap.forecasters import PROBE_STRENGTH_RANGE
from gnssrx.analysis.measurement.windowing import is_log_request
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.datasets.labelled import Attenuation, LabelledRecording, ReadRequest, SampleExcerpt
from gnssrx.ingest.tables.score_table import NOMINAL
from gnssrx.pipeline.attenuation import fit_clean_gain
from gnssrx.pipeline.stored_tracks import is_stored_tracks

PROBE_CONDITION = "probe"
PROBE_METHODS = ("auto", "noise", "mix")


def is_raw_recording(request: ReadRequest) -> bool:
    """Return whether `request` names samples, as opposed to logs or tracks."""
    return not is_log_request(request) and not is_stored_tracks(request.paths[0])


def validate_probe(
    strength: float | None, method: str, recordings: Sequence[LabelledRecording], reference: str
) -> None:
    """Raise unless a probe of `strength` can be made by `method` for the `reference` condition of `recordings`."""
    low, high = PROBE_STRENGTH_RANGE
    if method not in PROBE_METHODS:
        raise GnssrxError(f"Invalid probe_method={method!r}: expected {', '.join(PROBE_METHODS)}.")
    if strength is None:
        if method != "auto":
            raise GnssrxError(f"probe_method={method!r} requires `probe`, the strength.")
        return
    if not low <= strength <= high:
        raise GnssrxError(f"Invalid probe={strength!r}: expected a strength from {low} to {high}.")
    if any(PROBE_CONDITION in (each.condition, span.condition) for each in recordings for span in each.spans):
        raise GnssrxError(f"`probe` adds a condition called {PROBE_CONDITION}, so rename that of the manifest.")
    for recording in recordings:
        if _has_reference_attack(recording, reference) and not is_raw_recording(recording.request):
            raise GnssrxError(f"`probe` requires raw samples, but {recording.name} is a log or a tracks file.")


def plan_probe_recordings(
    members: Sequence[MeasuredRecording], reference: str, strength: float, method: str
) -> tuple[list[LabelledRecording], str]:
    """Return the recordings of the probe condition, under their original names, and the method that was used.

    The `method` "auto" is "mix" if every attacked recording of the `reference` condition starts as a copy of a clean
    one, and "noise" otherwise.
    """
    attacked = [member for member in members if _has_reference_attack(member.recording, reference)]
    nominal_sources = [member for member in members if _find_nominal_excerpt(member)]
    if not nominal_sources:
        raise GnssrxError("`probe` requires a raw recording with nominal time, which sets the noise power.")
    # Recordings without nominal time need another's baseline, under the same attenuation.
    baselines = {
        member.recording.name: member if _find_nominal_excerpt(member) else _select_best_match(member, nominal_sources)
        for member in attacked
    }
    unattacked = {each.recording.name: each for each in baselines.values() if each.recording.name not in baselines}
    if method != "noise":
        try:
            mixtures = [_plan_mixture(member, members, strength) for member in attacked]
            return [*mixtures, *(member.recording for member in unattacked.values())], "mix"
        except GnssrxError as error:
            if method == "mix":
                raise GnssrxError(f"probe_method='mix' is not possible: {error}") from None
    recordings = []
    for member in (*attacked, *unattacked.values()):
        nominal = _find_nominal_excerpt(baselines.get(member.recording.name, member))
        assert nominal
        seed = zlib.crc32(member.recording.name.encode())
        recordings.append(_attenuate(member.recording, Attenuation(strength, nominal, seed=seed)))
    return recordings, "noise"


def _plan_mixture(
    member: MeasuredRecording, members: Sequence[MeasuredRecording], strength: float
) -> LabelledRecording:
    recording = member.recording
    clean_members = [
        each for each in members if not each.recording.attacks and is_raw_recording(each.recording.request)
    ]
    if not clean_members:
        raise GnssrxError("the manifest has no clean raw recording.")
    clean = _select_best_match(member, clean_members).recording
    nominal = _find_nominal_excerpt(member) or _make_excerpt(recording, member.labels.index[0])
    clean_excerpt = _make_excerpt(clean, nominal.time_s + recording.scenario_offset_s - clean.scenario_offset_s)
    fit_clean_gain(nominal, clean_excerpt)
    return _attenuate(recording, Attenuation(strength, nominal, clean_excerpt))


def _attenuate(recording: LabelledRecording, attenuation: Attenuation) -> LabelledRecording:
    return replace(recording, request=replace(recording.request, attenuation=attenuation))


def _has_reference_attack(recording: LabelledRecording, reference: str) -> bool:
    return any(span.condition == reference for span in recording.attacks)


def _select_best_match(member: MeasuredRecording, candidates: Sequence[MeasuredRecording]) -> MeasuredRecording:
    return max(candidates, key=lambda other: compute_baseline_match_rank(member.recording, other.recording))


def _find_nominal_excerpt(member: MeasuredRecording) -> SampleExcerpt | None:
    """Return the middle of the nominal time of a raw recording."""
    nominal_s = member.labels.index[member.labels["class"] == NOMINAL]
    if len(nominal_s) < 2 or not is_raw_recording(member.recording.request):
        return None
    return _make_excerpt(member.recording, nominal_s[(len(nominal_s) - 1) // 2])


def _make_excerpt(recording: LabelledRecording, time_s: float) -> SampleExcerpt:
    return SampleExcerpt(recording.request.paths[0], recording.request.options, float(time_s))
