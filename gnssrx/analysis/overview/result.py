"""The result of `overview`. Times are seconds from the start of the recording or log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.analysis.detect.result import Detection
from gnssrx.analysis.overview.grid import Grid, Image
from gnssrx.core.caf import Caf
from gnssrx.core.display import Displayable, Summary
from gnssrx.core.recording import SampleMetadata
from gnssrx.core.tracks import Event
from gnssrx.navigation.gps_time import Floats
from gnssrx.navigation.pvt.solver import Fixes


class SkyPositions(NamedTuple):
    """Satellite directions in order of time: one entry per satellite and epoch, decimated in a long input."""

    satellite: NDArray[np.str_]
    azimuth_deg: Floats
    elevation_deg: Floats
    cn0_dbhz: Floats


class Solution(NamedTuple):
    """One series of fixes, relative to the reference position and clock of its `Trajectory`."""

    time_s: Floats
    east_north_up_m: Floats
    clock_departure_m: Floats


class Trajectory(NamedTuple):
    """The fixes, relative to a reference position and clock: those before the first attack, or of the whole input.

    Attributes:
        systems: The systems in `fixes`: the spoofed ones if the verdict names some, and otherwise all.
        clock_departure_m: The clock bias, less the reference line and the 1 ms steps of receiver clock resets.
        reference_end_s: The end of the reference interval. It is infinite if that is the whole input.
        system_solutions: The independent fixes of each system, by letter, if there are several.
        inter_system_bias_m: Each other system's clock bias minus the first's, in the fix of all, by names like "E-G".
        inter_system_drift_m_s: The same for the clock drift.
        peak_solutions: With `peaks=2`, the fixes of each solution, by label, such as "authentic" and "spoofed".
    """

    time_s: Floats
    fixes: Fixes
    systems: tuple[str, ...]
    latitude_deg: float
    longitude_deg: float
    height_m: float
    east_north_up_m: Floats
    clock_rate_m_s: float
    clock_departure_m: Floats
    reference_end_s: float
    sky: SkyPositions
    system_solutions: dict[str, Solution]
    inter_system_bias_m: dict[str, Floats]
    inter_system_drift_m_s: dict[str, Floats]
    peak_solutions: dict[str, Solution]


class SampleOverview(NamedTuple):
    """What only a recording or its tracks can give. Fields without a description are those of `Tracks`.

    Attributes:
        spectrum_db: By offset in hertz from the centre of the samples, relative to the initial median.
        l1_hz: The position of L1 on that axis.
        peaks: By channel, the mean power of each tap over that of the prompt.
        cafs: One satellite's cross-ambiguity function "Before" and "During" the first attack in a recording file.
    """

    description: SampleMetadata
    complete: bool
    settings: Mapping[str, Any]
    spectrum_db: Image | None
    l1_hz: float
    tap_offsets_chips: Floats
    peaks: dict[str, Image]
    second_peaks: NDArray[np.void]
    interference: NDArray[np.void]
    cafs: dict[str, Caf]


class SatelliteRow(NamedTuple):
    """The time with a C/N0, its median, the highest elevation or NaN, and the kinds of the events that name it."""

    satellite: str
    observed_s: float
    cn0_dbhz: float
    elevation_deg: float
    kinds: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Overview(Displayable):
    """A verdict with the series behind it.

    Attributes:
        source: Name of the input.
        detection: The result of `detect`.
        start_s: Start of the span that was read.
        end_s: Its end.
        gps_time: GPS time at `start_s`, if it is known.
        tests: Each test's score over its threshold.
        observables: L1-band observables by name, with one row per satellite, or one for the front end. Rows of tracks
            count only while locked.
        signals: The mean C/N0 of each system and band, such as "E5", if there are several.
        satellites: A summary of each satellite.
        samples: None for a receiver's log.
        route: The fixes from the input's pseudoranges, or None.
        sky: The satellites' directions: those of `route`, or else those that the receiver logged.
        reported_fixes: Without `route`, the fixes that the receiver logged.
        no_fix_reason: Why `route` is None.
        receiver_events: Changes of lock and of the navigation message.
    """

    source: str
    detection: Detection
    start_s: float
    end_s: float
    gps_time: datetime | None
    tests: Grid | None
    observables: dict[str, Grid]
    signals: Grid | None
    satellites: list[SatelliteRow]
    samples: SampleOverview | None
    route: Trajectory | None
    sky: SkyPositions | None
    reported_fixes: Solution | None
    no_fix_reason: str = ""
    receiver_events: list[Event] = field(default_factory=list)

    def summarise(self) -> Summary:
        route = self.route
        facts = {
            "verdict": self.detection.verdict,
            "time": f"{self.start_s:g} to {self.end_s:g} s",
            "position": f"{route.latitude_deg:.5f}°, {route.longitude_deg:.5f}°" if route else "none",
        }
        header = ("satellite", "observed (s)", "C/N0 (dB-Hz)", "elevation (°)", "events")
        rows = [(*row[:-1], ", ".join(row.kinds)) for row in self.satellites]
        return Summary(f"Overview of {self.source}", facts, header, rows)
