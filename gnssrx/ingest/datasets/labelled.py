"""The records of a labelled data set: which files to read, and the labels of their time spans."""

import math
import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from gnssrx.core.recording import RecordingOptions
from gnssrx.ingest.tables.score_table import NOMINAL, normalise_label


def normalise_class_name(text: object) -> str:
    """Return the canonical spelling of a class: "Time spoofing" is time_spoofing."""
    return re.sub(r"[\s_-]+", "_", normalise_label(text))


@dataclass(frozen=True)
class Span:
    """A time interval of one class.

    Attributes:
        impairment: The class, which may be nominal.
        start: Seconds of the recording's `time_s`, or a date, which is GPS time if it has no zone.
        end: Likewise.
        condition: The condition's name.
        severity: The attack's strength, on the manifest's own scale.
        phase: The attack's stage, such as "takeover".
        affected_signals: Systems, bands or both, such as "E", "1" or "G1". Empty is all.
    """

    impairment: str
    start: float | datetime = -math.inf
    end: float | datetime = math.inf
    condition: str | None = None
    severity: float | None = None
    phase: str | None = None
    affected_signals: tuple[str, ...] = ()


@dataclass(frozen=True)
class SampleExcerpt:
    """The samples from `time_s` on of the raw recording at `path`."""

    path: Path
    options: RecordingOptions
    time_s: float


@dataclass(frozen=True)
class Attenuation:
    """How to weaken the attack in a raw recording.

    Attributes:
        strength: The factor on the attack's amplitude.
        nominal: Samples without an attack, which set the noise power or the clean recording's gain.
        clean: The same samples as `nominal` in a clean recording to mix with. Without it, noise is added.
        seed: Seeds the noise.
    """

    strength: float
    nominal: SampleExcerpt
    clean: SampleExcerpt | None = None
    seed: int = 0


@dataclass(frozen=True)
class ReadRequest:
    """Everything that determines the measurements of one recording. Labels do not."""

    paths: tuple[Path, ...]
    step_s: float = 1.0
    reader: str | None = None
    nav: tuple[Path, ...] = ()
    options: RecordingOptions = field(default_factory=RecordingOptions)
    run_detect: bool = False
    attenuation: Attenuation | None = None


@dataclass(frozen=True)
class LabelledRecording:
    """One recording of a data set.

    Attributes:
        entry: Identifies its manifest entry in messages.
        name: Its path relative to the root, unique in the manifest.
        request: What to read.
        spans: Its labelled intervals.
        condition: The condition of its nominal time.
        severity: The severity that names that condition, if `condition` is None.
        session: Shared by recordings that are not independent.
        base_scenario: Shared by replays of the same satellite signals; `sky` in manifests and tables.
        scenario_offset_s: Added to `time_s`, it gives the time of the base scenario.
        guard_s: Unscored time on each side of an attack's start and end.
        label_shift_s: Added to the times of all spans.
        only_spans: Whether time outside the spans is unlabelled instead of nominal.
        optional: Whether some spans may lie outside the file.
    """

    entry: str
    name: str
    request: ReadRequest
    spans: tuple[Span, ...]
    condition: str | None
    severity: float | None
    session: str
    base_scenario: str
    scenario_offset_s: float
    guard_s: float
    label_shift_s: float
    only_spans: bool
    optional: bool

    @property
    def attacks(self) -> list[Span]:
        return [span for span in self.spans if span.impairment != NOMINAL]

    @property
    def has_nominal_time(self) -> bool:
        is_fully_attacked = any((span.start, span.end) == (-math.inf, math.inf) for span in self.attacks)
        return len(self.attacks) < len(self.spans) or not (is_fully_attacked or self.only_spans)
