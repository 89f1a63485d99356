"""The receiver's settings and limits, and the division of a recording into chunks."""

import os
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from gnssrx.core.channel import ChannelId
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import RecordingOptions
from gnssrx.signals.galileo_e1 import GALILEO_E1
from gnssrx.signals.gps_l1ca import GPS_L1CA
from gnssrx.signals.registry import get_signal
from gnssrx.signals.selection import select_satellites
from gnssrx.signals.signal import Signal

MIN_RATE_HZ = 2e6
MAX_RATE_HZ = 125e6
MAX_TAP_COUNT = 1025
MAX_TAP_OFFSET_CHIPS = 512
CHUNKS_PER_S = 10
SPANS_PER_CHUNK = 10

_RANGES = {
    "pll_bandwidth_hz": (1, 100),
    "fll_bandwidth_hz": (0, 20),
    "dll_bandwidth_hz": (0.01, 10),
    "spacing_chips": (0.02, 1.5),
    "threads": (1, 1024),
    "peaks": (1, 2),
}


@dataclass(frozen=True)
class ReceiverSettings:
    """What to track, and how.

    Attributes:
        satellites: Names of the satellites to search for.
        fallback_satellites: Those to track instead, if the recording has some of them and none of `satellites`.
        requested_taps_chips: Tap offsets to write. Empty selects those of the code loops.
        pll_bandwidth_hz: One-sided noise bandwidth of the PLL; likewise `fll_bandwidth_hz` and `dll_bandwidth_hz`.
        spacing_chips: Early-to-late spacing of the DLL. A BOC signal limits it to its own `loop_spacing_chips`.
        peaks: Correlation peaks to track per satellite.
        mitigate: Whether to remove interference before acquisition and tracking.
        threads: Thread count. Results do not depend on it.
    """

    satellites: tuple[str, ...] = select_satellites(None, GPS_L1CA.system)
    fallback_satellites: tuple[str, ...] = ()
    requested_taps_chips: tuple[float, ...] = ()
    pll_bandwidth_hz: float = 18.0
    fll_bandwidth_hz: float = 4.0
    dll_bandwidth_hz: float = 1.0
    spacing_chips: float = 1.0
    peaks: int = 1
    mitigate: bool = False
    threads: int = os.process_cpu_count() or 1

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise GnssrxError(f"Invalid {name}={value:g}: it must be from {low:g} to {high:g}.")
        if (tap_count := len(self.requested_taps_chips)) > MAX_TAP_COUNT:
            raise GnssrxError(f"Invalid `taps_chips`: {tap_count} taps exceed the limit of {MAX_TAP_COUNT}.")
        for offset_chips in self.requested_taps_chips:
            if not abs(offset_chips) <= MAX_TAP_OFFSET_CHIPS:
                raise GnssrxError(
                    f"Invalid `taps_chips`: the offset {offset_chips:g} must be within ±{MAX_TAP_OFFSET_CHIPS} chips."
                )

    @classmethod
    def from_options(cls, options: RecordingOptions) -> Self:
        if unknown := options.keys() - RecordingOptions.__annotations__.keys():
            raise TypeError(f"Unknown keyword {min(unknown)!r}; see gnssrx.core.recording.RecordingOptions.")
        values: dict[str, Any] = {name: options.get(name) for name in (*_RANGES, "mitigate")}
        if (taps_chips := options.get("taps_chips")) is not None:
            values["requested_taps_chips"] = tuple(map(float, taps_chips))
        if options.get("prns") is None and options.get("systems") is None:
            values["fallback_satellites"] = select_satellites(None, GALILEO_E1.system)
        else:
            values["satellites"] = select_satellites(options.get("prns"), options.get("systems"))
        return cls(**{name: value for name, value in values.items() if value is not None})

    @property
    def signals(self) -> tuple[Signal, ...]:
        return tuple(map(get_signal, self.systems))

    @property
    def systems(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(satellite[0] for satellite in self.satellites))

    @property
    def channel_ids(self) -> tuple[ChannelId, ...]:
        """Every channel that may have rows, those of `fallback_satellites` included."""
        return tuple(
            ChannelId(satellite, get_signal(satellite).name, peak_index)
            for satellite in self.satellites + self.fallback_satellites
            for peak_index in range(self.peaks)
        )

    @property
    def taps_chips(self) -> tuple[float, ...]:
        """The tap offsets that every channel writes."""
        loop_taps_chips = {offset for signal in self.signals for offset in self.get_loop_taps_chips(signal)}
        return self.requested_taps_chips or tuple(sorted(loop_taps_chips))

    def get_loop_taps_chips(self, signal: Signal) -> tuple[float, ...]:
        """Return early, prompt and late; for a BOC signal, also very early and very late, on its side peaks."""
        if len(signal.subcarrier) == 1:
            return (-self.spacing_chips / 2, 0.0, self.spacing_chips / 2)
        half_spacing_chips = min(self.spacing_chips, signal.loop_spacing_chips) / 2
        return (-half_spacing_chips, 0.0, half_spacing_chips, -signal.side_peak_chips, signal.side_peak_chips)

    def select_fallback(self) -> Self:
        return replace(self, satellites=self.fallback_satellites, fallback_satellites=())


class BlockSizes(NamedTuple):
    """A span of about 10 ms gives one power value, and a chunk of about 0.1 s is one batch of the correlator.

    They depend on the rate alone, so that results do not depend on how the samples arrive.
    """

    span_samples: int
    chunk_samples: int


def compute_block_sizes(rate_hz: float) -> BlockSizes:
    span_samples = 8 * round(rate_hz / CHUNKS_PER_S / SPANS_PER_CHUNK / 8)
    return BlockSizes(span_samples, span_samples * SPANS_PER_CHUNK)
