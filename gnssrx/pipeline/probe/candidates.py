"""Generate hypotheses about a recording from its periodicity and from common front ends."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from gnssrx.core.recording import Samples
from gnssrx.ingest.samples import SampleFormat, sample_format
from gnssrx.ingest.samples.multiplex import select_channel
from gnssrx.pipeline.probe.excerpt import Excerpt, Hypothesis
from gnssrx.pipeline.probe.layouts import CHANNEL_COUNTS, compute_penalty_db
from gnssrx.pipeline.probe.presets import FRONT_ENDS, PartialSampleMetadata, is_rate_supported
from gnssrx.receiver.acquisition.periodicity import BandCentre, Repetition, estimate_band_centre, estimate_value_rates
from gnssrx.receiver.acquisition.sky_search import NEAR_HZ
from gnssrx.receiver.settings import MAX_RATE_HZ, MIN_RATE_HZ
from gnssrx.signals.signal import Signal

_SHORT_VALUE_COUNT, _LONG_VALUE_COUNT = 2**21, 2**24
_MAX_VALUE_TYPE_COUNT, _MAX_MULTICHANNEL_FORMAT_COUNT = 3, 4
_MIN_CENTRE_S, _MAX_CENTRE_S, _CENTRE_SAMPLES = 0.035, 0.25, 2**20
_THREAD_COUNT = 2  # each holds a spectrum of up to 100 MB
_CENTRE_ERROR_HZ = 450e3  # a front-end filter can bias the estimated centre
_NOMINAL_IF_DISTANCE_HZ = 150e3
_RATE_ERROR = 3e-5  # of an estimate from the code period


@dataclass(frozen=True)
class Constraints:
    """What the caller or a container has stated.

    Attributes:
        known: Fields that the probe keeps.
        formats: The only formats to consider. Empty allows any.
        channel: The interleaved channel to read, from 1. None allows any.
        channel_count: The number of interleaved channels. None allows any.
        systems: Systems to try before the others.
    """

    known: PartialSampleMetadata = field(default_factory=PartialSampleMetadata)
    formats: tuple[SampleFormat, ...] = ()
    channel: int | None = None
    channel_count: int | None = None
    systems: tuple[str, ...] = ()


class Candidate(NamedTuple):
    """A hypothesis, and how far from its IF to search. `amplitude` is that of `estimate_band_centre`, if measured."""

    hypothesis: Hypothesis
    half_range_hz: float = NEAR_HZ
    amplitude: float = 0.0


@dataclass(frozen=True)
class CandidateGenerator:
    """`formats` are those of one channel, the likeliest first."""

    excerpt: Excerpt
    constraints: Constraints
    formats: Sequence[SampleFormat]
    _value_rates_hz: dict[tuple[str, Repetition, bool], list[float]] = field(default_factory=dict, init=False)

    def list_layouts(self, channel_counts: Sequence[int] = (1,)) -> list[SampleFormat]:
        """Return `formats` at each of `channel_counts` and each channel, as far as the constraints allow."""
        channel, stated_count = self.constraints.channel, self.constraints.channel_count
        if stated_count:
            channel_counts = [stated_count]
        elif channel and channel > max(channel_counts):
            channel_counts = [count for count in CHANNEL_COUNTS if count >= channel] or [channel]
        return [
            select_channel(layout, index, count)
            for count in channel_counts
            for layout in self.formats[: None if count == 1 else _MAX_MULTICHANNEL_FORMAT_COUNT]
            for index in range(1, count + 1)
            if channel in (None, index)
        ]

    def generate_measured(self, signal: Signal, *, is_long: bool) -> Iterator[list[Candidate]]:
        """Yield the candidates at each byte rate that the code period implies, or else at the stated rate."""
        if rate_hz := self.constraints.known.rate_hz:
            layouts = self.list_layouts(CHANNEL_COUNTS if is_long and not signal.secondary_code else (1,))
            yield self.locate_signal([Hypothesis(layout, rate_hz) for layout in layouts], signal)
            return
        for byte_rate, value_type in self._estimate_byte_rates(signal, is_long):
            # Two strong satellites 500 Hz apart cancel at odd multiples of the period, which then seems twice as long.
            # A period that is too short for a supported rate may instead be half of the true one.
            is_too_low = byte_rate / max(each.sample_bytes for each in self.formats[:2]) < MIN_RATE_HZ
            for divisor in (1, 0.5, 2) if is_too_low else (1, 2):
                hypotheses = [
                    Hypothesis(layout, _snap_rate(byte_rate / divisor / layout.sample_bytes))
                    for layout in self.list_layouts()
                ]
                same_type = [each for each in hypotheses if _get_value_type(each.format) == value_type]
                if len(same_type) < len(hypotheses) and not self.locate_signal(same_type, signal):
                    break  # a false alarm, on which the other layouts are not worth trying
                yield self.locate_signal(hypotheses, signal)

    def generate_presets(self, preset_count: int) -> Iterator[Candidate]:
        """Yield the `preset_count` commonest complex front ends and a third as many real ones, in the best formats."""
        stated_hz = self.constraints.known.rate_hz
        for layout in self.list_layouts()[:2]:
            rates_hz = [float(each.rate_hz) for each in FRONT_ENDS if each.is_complex == layout.is_complex]
            for rate_hz in [stated_hz] if stated_hz else rates_hz[: preset_count // (1 if layout.is_complex else 3)]:
                yield from map(Candidate, self._apply_nominal_ifs(Hypothesis(layout, rate_hz)))

    def list_rivals(self, hypothesis: Hypothesis, layouts: Sequence[SampleFormat], signal: Signal) -> list[Candidate]:
        """Return the candidates among `layouts` at the byte rate of `hypothesis`."""
        byte_rate, stated_hz = hypothesis.rate_hz * hypothesis.format.sample_bytes, self.constraints.known.rate_hz
        rivals = [
            Hypothesis(layout, stated_hz or rate_hz)
            for layout in layouts
            if is_rate_supported(rate_hz := byte_rate / layout.sample_bytes)
            and math.isclose(rate_hz, stated_hz or rate_hz, rel_tol=1e-3)
        ]
        return self.locate_signal(rivals, signal)

    def locate_signal(self, hypotheses: Sequence[Hypothesis], signal: Signal) -> list[Candidate]:
        """Estimate each hypothesis's IF, and return those in which the signal shows, the strongest first."""
        rates_hz = [each.rate_hz for each in hypotheses if is_rate_supported(each.rate_hz)]
        if signal.secondary_code:  # it repeats too slowly to locate, and a wide search for it costs too much
            supported = (each for each in hypotheses if is_rate_supported(each.rate_hz))
            return [Candidate(nominal) for each in supported for nominal in self._apply_nominal_ifs(each)]
        duration_s = max(_MIN_CENTRE_S, min(_MAX_CENTRE_S, _CENTRE_SAMPLES / max(rates_hz, default=1)))
        measured = [  # an unsupported rate is measured in order to report it
            hypothesis
            for rank, hypothesis in enumerate(hypotheses)
            if MIN_RATE_HZ / 8 < hypothesis.rate_hz < (2 if rank < 2 else 1.002) * MAX_RATE_HZ
        ]

        def estimate_centre(hypothesis: Hypothesis, samples: Samples) -> BandCentre | None:
            return estimate_band_centre(samples, hypothesis.rate_hz, signal) if len(samples) else None

        excerpts = (self.excerpt.read_samples(each, int(duration_s * each.rate_hz)) for each in measured)
        with ThreadPoolExecutor(_THREAD_COUNT) as executor:
            centres = list(executor.map(estimate_centre, measured, excerpts, buffersize=_THREAD_COUNT))
        candidates = []
        for hypothesis, centre in zip(measured, centres, strict=True):
            if centre:
                located = self._snap_if(hypothesis._replace(if_hz=round(centre.frequency_hz, -3)))
                penalty_db = compute_penalty_db(located) * is_rate_supported(located.rate_hz)
                amplitude = centre.amplitude * 10 ** (-penalty_db / 10)
                candidates.append(Candidate(located, _CENTRE_ERROR_HZ, amplitude))
        return sorted(candidates, key=lambda candidate: -candidate.amplitude)

    def _estimate_byte_rates(self, signal: Signal, is_long: bool) -> Iterator[tuple[float, str]]:
        # Neither the pairing of values, nor their order in a byte, nor interleaved channels change the period in bytes.
        formats = {_get_value_type(layout): layout for layout in reversed(self.formats)}
        value_types = sorted(formats.values(), key=self.formats.index)[: 1 if is_long else _MAX_VALUE_TYPE_COUNT]
        value_count, min_hz = (_LONG_VALUE_COUNT, 2 * MIN_RATE_HZ) if is_long else (_SHORT_VALUE_COUNT, MIN_RATE_HZ / 4)
        byte_rates: list[float] = []
        for layout in value_types:
            if layout.name.isidentifier() and not self.excerpt.mitigate:
                layout = sample_format("r" + layout.name[1:])
            column_count = 1 + layout.is_complex
            repetition = Repetition.from_signal(signal)
            if (key := (layout.name, repetition, is_long)) not in self._value_rates_hz:
                # Mitigation takes 0.1 s at most, so the rate is nominal.
                values = self.excerpt.read_samples(Hypothesis(layout, 10.0 * value_count), value_count // column_count)
                self._value_rates_hz[key] = estimate_value_rates(values.ravel(), repetition, min_hz, 4 * MAX_RATE_HZ)
            for value_rate in self._value_rates_hz[key][:2]:
                byte_rate = value_rate * layout.sample_bytes / column_count
                if not any(math.isclose(byte_rate, other, rel_tol=10 * _RATE_ERROR) for other in byte_rates):
                    byte_rates.append(byte_rate)
                    yield byte_rate, _get_value_type(layout)

    def _apply_nominal_ifs(self, hypothesis: Hypothesis) -> list[Hypothesis]:
        """Return `hypothesis` at the stated IF, or else at each usual one, on both sides if inversion is possible."""
        known, layout, rate_hz = self.constraints.known, hypothesis.format, hypothesis.rate_hz
        ifs_hz = [
            each.if_hz
            for each in FRONT_ENDS
            if each.is_complex == layout.is_complex and math.isclose(each.rate_hz, rate_hz, rel_tol=1e-5)
        ] or [0.0 if layout.is_complex else rate_hz / 4]
        signs = {None: (1, -1), False: (1,), True: (-1,)}[known.conjugate if layout.is_complex else False]
        signed_hz = [sign * if_hz for if_hz in (ifs_hz if known.if_hz is None else [known.if_hz]) for sign in signs]
        return [hypothesis._replace(if_hz=if_hz or 0.0) for if_hz in dict.fromkeys(signed_hz)]

    def _snap_if(self, hypothesis: Hypothesis) -> Hypothesis:
        """Move an estimated IF to a stated or usual one nearby, at which the search then starts."""
        limit_hz = _NOMINAL_IF_DISTANCE_HZ if self.constraints.known.if_hz is None else _CENTRE_ERROR_HZ

        def compute_distance_hz(nominal: Hypothesis) -> float:
            alias_hz = math.remainder(nominal.if_hz, nominal.rate_hz)
            return abs((alias_hz if nominal.format.is_complex else abs(alias_hz)) - hypothesis.if_hz)

        nearest = min(self._apply_nominal_ifs(hypothesis), key=compute_distance_hz)
        return nearest if compute_distance_hz(nearest) < limit_hz else hypothesis


def _get_value_type(layout: SampleFormat) -> str:
    return layout.name.partition(",")[0][1:].removesuffix("_lsb")


def _snap_rate(rate_hz: float) -> float:
    """Return a common or round rate within the error of an estimated one, since it usually is the true rate."""
    nominal_rates_hz = [*(float(each.rate_hz) for each in FRONT_ENDS), float(f"{rate_hz:.3g}")]
    nearest_hz = min(nominal_rates_hz, key=lambda nominal_hz: abs(nominal_hz - rate_hz))
    return nearest_hz if math.isclose(nearest_hz, rate_hz, rel_tol=_RATE_ERROR) else rate_hz
