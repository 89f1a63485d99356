"""Collects rows, power, spectra and events into blocks of tracks."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.interference import INTERFERENCE_DTYPE
from gnssrx.core.recording import SampleMetadata
from gnssrx.core.tracks import SECOND_PEAK_DTYPE, Event, FrontEnd, Rows, Tracks
from gnssrx.receiver.acquisition.second_peaks import SecondPeak
from gnssrx.receiver.frontend.spectrum import compute_frequencies_hz
from gnssrx.receiver.frontend.stage import FrontEndOutput
from gnssrx.receiver.settings import SPANS_PER_CHUNK, compute_block_sizes


class TracksBuilder:
    def __init__(self, source: str, start_s: float, rate_hz: float, is_complex: bool) -> None:
        self._start_s, self._source, self._rate_hz = start_s, source, rate_hz
        self._sizes, self._frequencies_hz = compute_block_sizes(rate_hz), compute_frequencies_hz(rate_hz, is_complex)
        self._is_locked: dict[str, bool] = {}
        self._is_in_gap, self._next_sample = False, 0
        self.last_power = 0.0
        """The mean power of the last chunk."""
        self._start_block()

    def _start_block(self) -> None:
        self._first_sample = self._next_sample
        self._levels = [np.empty((0, SPANS_PER_CHUNK, 3))]
        self._spectra: list[NDArray[np.float32]] = []
        self._interference: list[NDArray[np.void]] = []
        self._second_peaks: list[tuple[float, str, float, float, float]] = []
        self._events: list[Event] = []

    @property
    def time_s(self) -> float:
        """The time of the next chunk."""
        return self._start_s + self._next_sample / self._rate_hz

    @property
    def is_empty(self) -> bool:
        return self._next_sample == self._first_sample

    def add_chunks(self, outputs: Sequence[FrontEndOutput], levels: NDArray[np.float64]) -> None:
        """`levels` has the energy, sample count and gap count of each span, as tracked: after any mitigation."""
        for index, output in enumerate(outputs):
            if output.span_power is not None:
                spans = levels[index, : len(output.span_power)]
                spans[:, 0], spans[:, 2] = output.span_power * spans[:, 1], output.span_gap
            if output.spectrum is not None:
                self._spectra.append(output.spectrum)
            self._interference.append(output.interference)
            self._next_sample += len(output.samples)
        self._levels.append(levels)
        energy, sample_count, _ = levels[-1].sum(axis=0).tolist()
        self.last_power = energy / sample_count

    def add_event(self, kind: str) -> None:
        self._events.append(Event(self.time_s, kind))

    def add_second_peaks(self, peaks: dict[str, SecondPeak]) -> None:
        self._second_peaks += [(self.time_s, satellite, *peak) for satellite, peak in peaks.items()]

    def take_block(
        self, description: SampleMetadata, taps_chips: Sequence[float], satellites: dict[str, Rows]
    ) -> Tracks:
        """Return everything since the last block."""
        start_s = self._start_s + self._first_sample / self._rate_hz
        levels = np.concatenate(self._levels).reshape(-1, 3)
        energy, sample_counts, gap_counts = levels[levels[:, 1] > 0].T
        time_s = start_s + np.arange(len(energy)) * (self._sizes.span_samples / self._rate_hz)
        front_end = FrontEnd(
            time_s=time_s,
            power=(energy / sample_counts).astype(np.float32),
            spectrum_time_s=start_s + np.arange(len(self._spectra)) * (self._sizes.chunk_samples / self._rate_hz),
            spectrum=np.array(self._spectra, np.float32).reshape(-1, len(self._frequencies_hz)),
            frequency_hz=self._frequencies_hz,
        )
        events = self._events
        for span in _find_changes(gap_counts > 0, self._is_in_gap):
            self._is_in_gap = not self._is_in_gap
            events.append(Event(float(time_s[span]), "gap" if self._is_in_gap else "resume"))
        for name, rows in satellites.items():
            for row in _find_changes(rows["locked"], self._is_locked.get(name, False)):
                kind = "loss" if self._is_locked.get(name) else "relock" if name in self._is_locked else "lock"
                self._is_locked[name] = kind != "loss"
                events.append(Event(float(rows["time_s"][row]), kind, name))
        block = Tracks(
            self._source,
            description,
            np.array(taps_chips),
            satellites,
            front_end,
            start_s,
            self.time_s,
            sorted(events),
            second_peaks=np.array(self._second_peaks, SECOND_PEAK_DTYPE),
            # Joining bytes is fifty times as fast as concatenating structured arrays.
            interference=np.frombuffer(
                bytearray().join(map(np.ndarray.tobytes, self._interference)), INTERFERENCE_DTYPE
            ),
        )
        self._start_block()
        return block


def _find_changes(flags: NDArray[np.bool_], previous: bool) -> list[int]:
    if np.count_nonzero(flags) == previous * len(flags):
        return []
    return list(np.flatnonzero(np.diff(flags, prepend=previous)))
