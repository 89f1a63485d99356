"""The receiver's output, for a whole recording or for one block of a stream."""

import bisect
import importlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.channel import parse_channel_name
from gnssrx.core.display import Displayable, Summary
from gnssrx.core.interference import INTERFERENCE_DTYPE
from gnssrx.core.recording import SampleMetadata

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

COLUMNS = ("time_s", "taps", "doppler_hz", "carrier_phase_cycles", "cn0_dbhz", "locked")
PILOT_COLUMNS = (*COLUMNS, "data_prompt")
"""The columns of a signal whose `taps` are a pilot. `data_prompt` is the prompt of its data component."""

FRONT_END_SERIES = ("time_s", "power", "spectrum_time_s", "spectrum")

SECOND_PEAK_DTYPE = np.dtype(
    [
        ("time_s", np.float64),
        ("satellite", "S3"),
        ("delay_chips", np.float32),
        ("doppler_offset_hz", np.float32),
        ("relative_power_db", np.float32),
    ]
)
"""One search of one satellite for a second correlation peak, relative to the tracked one. NaN if none was found."""

Rows = dict[str, NDArray[Any]]
"""One channel's columns by name, with one row per code period. `pandas.DataFrame` takes all but `taps` as they are."""


class Event(NamedTuple):
    """A channel's "lock", "loss" or "relock", or a discontinuity of the samples.

    "gap" and "resume" delimit constant or non-finite samples, and "pause" and "unpause" a discontinuity that the
    recording's metadata declares. "slip" is a sample drop: the satellites return with a common code phase shift.
    """

    time_s: float
    kind: str
    satellite: str = ""


@dataclass(frozen=True, repr=False)
class FrontEnd(Displayable):
    """Mean sample power, DC removed, and its spectrum, both linear and in the file's own units squared.

    Each time is the start of the span that its row averages. `frequency_hz` is the offset from the centre of
    the samples as the file has them, before any spectral inversion is corrected.
    """

    time_s: NDArray[np.float64]
    power: NDArray[np.float32]
    spectrum_time_s: NDArray[np.float64]
    spectrum: NDArray[np.float32]
    frequency_hz: NDArray[np.float64]

    def summarise(self) -> Summary:
        return Summary("FrontEnd", {"power": self.power.shape, "spectrum": self.spectrum.shape})


@dataclass(frozen=True, repr=False)
class Tracks(Displayable):
    """The receiver's output from `start_s` to `end_s`.

    Attributes:
        source: Name of the recording.
        description: How its samples were interpreted.
        tap_offsets_chips: Offset of each column of `taps`. Positive is late.
        satellites: Rows by channel name: "G05", "E11", or "G05_2" for a second correlation peak.
        front_end: Power and spectrum of the samples, before any mitigation.
        start_s: Start, in seconds from the recording's first sample.
        end_s: End, on the same clock.
        events: Changes of lock and discontinuities, in order of time.
        complete: False for a tracks file that is still being written, or whose run was interrupted.
        second_peaks: Results of the periodic second-peak searches, as `SECOND_PEAK_DTYPE`.
        interference: The front-end monitor's record for each 0.1 s, as `INTERFERENCE_DTYPE`.
        settings: The receiver's settings, named as the attributes of a tracks file.
    """

    source: str
    description: SampleMetadata
    tap_offsets_chips: NDArray[np.float64]
    satellites: dict[str, Rows]
    front_end: FrontEnd
    start_s: float
    end_s: float
    events: list[Event] = field(default_factory=list)
    complete: bool = True
    second_peaks: NDArray[np.void] = field(default_factory=lambda: np.empty(0, SECOND_PEAK_DTYPE))
    interference: NDArray[np.void] = field(default_factory=lambda: np.empty(0, INTERFERENCE_DTYPE))
    settings: Mapping[str, Any] = field(default_factory=dict)

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row per code period: `satellite`, the columns, and a complex column per tap, as in "tap_-0.5"."""
        from gnssrx.core.track_tables import build_dataframe

        return build_dataframe(self.satellites, self.tap_offsets_chips)

    def to_xarray(self) -> xr.Dataset:
        """Return the columns along the dimension `row`; `taps` also has the dimension `tap_offset_chips`.

        `satellite` and `time_s` are coordinates of `row`, so `.sel(satellite="G05")` selects a channel.
        """
        from gnssrx.core.track_tables import build_dataset

        attributes = {"source": self.source, "rate_hz": self.description.rate_hz, "if_hz": self.description.if_hz}
        dataset: xr.Dataset = build_dataset(self.satellites, self.tap_offsets_chips, attributes)
        return dataset

    def plot(self, kind: str = "summary", *, satellite: str | int | None = None) -> Figure:
        """Draw the tracks as a Matplotlib figure.

        Args:
            kind: "summary" (C/N0, Doppler and received power), "cn0", "doppler", "power", "spectrogram",
                "correlation" (tap power against offset and time) or "prompt" (I and Q).
            satellite: Draw only this channel, such as "G05" or 5. "correlation" and "prompt" default to the first.
        """
        # The plotting backend is loaded by name, because `core` must not depend on `report`.
        figure: Figure = importlib.import_module("gnssrx.report.track_figures").plot_tracks(self, kind, satellite)
        return figure

    def summarise(self) -> Summary:
        offsets_chips = self.tap_offsets_chips
        facts = {
            "samples": f"{self.description.format} at {self.description.rate_hz / 1e6:.9g} Msps",
            "time": f"{self.start_s:g} to {self.end_s:g} s{'' if self.complete else ' (incomplete)'}",
            "taps": f"{len(offsets_chips)}, from {offsets_chips.min():g} to {offsets_chips.max():g} chips",
            "events": len(self.events),
        }
        table = [(name, len(rows["time_s"]), *_summarise_lock(rows)) for name, rows in self.satellites.items()]
        return Summary(f"Tracks of {self.source}", facts, ("satellite", "rows", "locked", "C/N0 (dB-Hz)"), table)


def _summarise_lock(rows: Rows) -> tuple[str, str]:
    """Return the locked fraction and the mean C/N0 while locked, as far as their columns were loaded."""
    if "locked" not in rows or not rows["locked"].any():
        return "0%" if "locked" in rows else "", ""
    cn0_text = f"{rows['cn0_dbhz'][rows['locked']].mean():.1f}" if "cn0_dbhz" in rows else ""
    return f"{rows['locked'].mean():.0%}", cn0_text


def concatenate_tracks(blocks: Sequence[Tracks]) -> Tracks:
    """Join consecutive blocks of one stream."""
    if len(blocks) == 1:
        return blocks[0]
    satellites = {}
    for name in sorted({name for block in blocks for name in block.satellites}):
        parts = [block.satellites[name] for block in blocks if name in block.satellites]
        satellites[name] = {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}
    series = {name: np.concatenate([getattr(block.front_end, name) for block in blocks]) for name in FRONT_END_SERIES}
    return replace(
        blocks[-1],
        satellites=satellites,
        front_end=replace(blocks[-1].front_end, **series),
        start_s=blocks[0].start_s,
        second_peaks=np.concatenate([block.second_peaks for block in blocks]),
        interference=np.concatenate([block.interference for block in blocks]),
        events=sorted(event for block in blocks for event in block.events),
    )


def slice_tracks(tracks: Tracks, start_s: float, end_s: float) -> Tracks:
    """Return a view of the rows and records that begin from `start_s` up to `end_s`."""

    def find_span(time_s: NDArray[np.float64]) -> slice:
        return slice(*time_s.searchsorted((start_s, end_s)))

    spans = {name: find_span(rows["time_s"]) for name, rows in tracks.satellites.items()}
    front_end = tracks.front_end
    power_span, spectrum_span = find_span(front_end.time_s), find_span(front_end.spectrum_time_s)
    first_event, end_event = (bisect.bisect_left(tracks.events, (time_s,)) for time_s in (start_s, end_s))
    peak_time_s = tracks.second_peaks["time_s"]
    return replace(
        tracks,
        satellites={
            name: {column: values[span] for column, values in tracks.satellites[name].items()}
            for name, span in spans.items()
            if span.start < span.stop
        },
        front_end=FrontEnd(
            front_end.time_s[power_span],
            front_end.power[power_span],
            front_end.spectrum_time_s[spectrum_span],
            front_end.spectrum[spectrum_span],
            front_end.frequency_hz,
        ),
        start_s=max(start_s, tracks.start_s),
        end_s=min(end_s, tracks.end_s),
        events=tracks.events[first_event:end_event],
        second_peaks=tracks.second_peaks[(peak_time_s >= start_s) & (peak_time_s < end_s)],
        interference=tracks.interference[find_span(tracks.interference["time_s"])],
    )


def select_channels(tracks: Tracks, names: Collection[str]) -> Tracks:
    """Return a view with the rows, events and second-peak searches of only the channels in `names`."""
    satellites = np.array([parse_channel_name(name)[0] for name in names], "S")
    return replace(
        tracks,
        satellites={name: rows for name, rows in tracks.satellites.items() if name in names},
        events=[event for event in tracks.events if not event.satellite or event.satellite in names],
        second_peaks=tracks.second_peaks[np.isin(tracks.second_peaks["satellite"], satellites)],
    )
