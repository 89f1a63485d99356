"""The result of `detect`. Times are seconds from the start of the recording or log."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.display import Displayable, Summary

if TYPE_CHECKING:
    import pandas as pd

type Kind = Literal["jamming", "spoofing", "degradation", "multipath"]
type Status = Literal["attacked", "degraded", "clean", "unknown"]

ATTACK_KINDS: tuple[Kind, ...] = ("spoofing", "jamming")


@dataclass(frozen=True)
class Event:
    """One interval of jamming, spoofing, degradation or multipath.

    Attributes:
        kind: The classification.
        start_s: Estimated onset.
        alarm_s: End of the epoch that raised the alarm.
        end_s: End of the last epoch with evidence.
        ongoing: Whether the evidence was still present at the last epoch processed.
        satellites: RINEX names of the affected satellites.
        evidence: One line per test, with its value, threshold and time.
        systems: RINEX letters of the affected systems.
        utc_time: `alarm_s` in ISO 8601 by the receiver's clock, or None if the input has no date.
    """

    kind: Kind
    start_s: float
    alarm_s: float
    end_s: float
    ongoing: bool
    satellites: tuple[str, ...]
    evidence: tuple[str, ...]
    systems: tuple[str, ...] = ()
    utc_time: str | None = None


class Score(NamedTuple):
    """One test's statistic at each epoch: higher is more anomalous, and NaN is not computable."""

    meaning: str
    values: NDArray[np.float64]
    threshold: float
    unit: str = ""


@dataclass(frozen=True)
class Fix:
    """A WGS 84 position at `time_s`, solved from `systems` alone."""

    time_s: float
    latitude_deg: float
    longitude_deg: float
    height_m: float
    systems: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Detection(Displayable):
    """The verdict on one input, with its evidence.

    Attributes:
        source: Name of the input.
        status: "attacked", "degraded", "clean", or "unknown" if too little could be tested. Multipath alone is clean.
        verdict: The status in one or two sentences.
        events: Events in order of onset.
        unjudged: Tests that were skipped, and the input that each needs.
        notes: Benign occurrences, such as dropped samples or a gain step.
        false_alarms_per_hour: The setting that scaled the thresholds.
        time_s: End of each epoch.
        scores: The tests that the input allowed, by name.
        spoofed_systems: RINEX letters of the systems with evidence of spoofing.
        authentic_fix: The latest position during spoofing from the other systems, if they give one.
    """

    source: str
    status: Status
    verdict: str
    events: tuple[Event, ...]
    unjudged: tuple[str, ...]
    notes: tuple[str, ...]
    false_alarms_per_hour: float
    time_s: NDArray[np.float64]
    scores: dict[str, Score]
    spoofed_systems: tuple[str, ...] = ()
    authentic_fix: Fix | None = None

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row per epoch: `time_s`, and one column per score."""
        import pandas as pd

        return pd.DataFrame({"time_s": self.time_s} | {name: score.values for name, score in self.scores.items()})

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `--json` prints: `thresholds` replaces the per-epoch series."""
        record = {name: value for name, value in vars(self).items() if name not in ("time_s", "scores")}
        return record | {
            "events": [asdict(event) for event in self.events],
            "authentic_fix": self.authentic_fix and asdict(self.authentic_fix),
            "thresholds": {name: score.threshold for name, score in self.scores.items()},
        }

    def summarise(self) -> Summary:
        rows = [
            (event.kind, event.start_s, event.alarm_s, event.end_s, ",".join(event.systems)) for event in self.events
        ]
        facts = {"status": self.status, "verdict": self.verdict}
        return Summary(f"Detection of {self.source}", facts, ("kind", "start_s", "alarm_s", "end_s", "systems"), rows)

    def format_report(self) -> str:
        """Return the text that `gnssrx detect` prints: verdict, evidence, notes and skipped tests."""
        lines = [f"{self.source}: {self.verdict}"]
        for event in self.events:
            span = f"{event.start_s:g} to {event.end_s:g} s{' (ongoing)' if event.ongoing else ''}"
            alarm = f"alarm at {event.alarm_s:g} s" + (f" ({event.utc_time})" if event.utc_time else "")
            lines += ["", f"{event.kind.capitalize()}, {span}, {alarm}: {' '.join(event.satellites)}".rstrip(": ")]
            lines += [f"  {line}" for line in event.evidence]
        for title, entries in (("Notes:", self.notes), ("Not tested:", self.unjudged)):
            lines += ["", title, *(f"  {entry}" for entry in entries)] if entries else []
        return "\n".join(lines)
