"""The signals at an antenna, the front end that samples them, and their exact truth.

Sample n is taken at n / rate_hz. A spoofing signal or a reflection is one more `Satellite` with the same name.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal

import numpy as np
import pymap3d
from numpy.typing import ArrayLike, NDArray

from gnssrx.core.argument_types import check_argument_type
from gnssrx.core.display import Displayable, Summary
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import RecordingOptions
from gnssrx.signals.gps_l1ca import GPS_L1CA
from gnssrx.signals.registry import SIGNALS, parse_systems
from gnssrx.signals.selection import select_satellites
from gnssrx.signals.signal import Signal
from gnssrx.synth.curves import (
    Curve,
    Floats,
    add_curves,
    evaluate_curve,
    get_breakpoints,
    integrate_curve,
    merge_breakpoint_times,
)
from gnssrx.synth.labels import Label
from gnssrx.synth.validation import (
    require,
    require_choice,
    require_positive,
    require_range,
    validate_fields,
)

MIN_RELATIVE_BANDWIDTH = 0.005
"""The narrowest filter, as a fraction of the sample rate."""

MAX_DURATION_S = 7 * 86400
_RANDOM_BIT_COUNT = 1 << 15
_HEADING_STEP_DEG = 2.0
_MAX_HEADING_STEPS = 100_000


def _format_record(record: Any) -> str:
    """Return a dataclass's fields that are not at their defaults, with each curve or array reduced to its length."""
    parts = []
    for entry in fields(record):
        value = getattr(record, entry.name)
        if entry.type == Curve and len(get_breakpoints(value)) > 1:
            parts.append(f"{entry.name}=<{len(value)} breakpoints>")
        elif entry.type == Curve or isinstance(value, float):
            number = get_breakpoints(value)[0, 1]
            parts += [f"{entry.name}={number:.8g}"] * bool(number != entry.default)
        elif entry.repr and value != entry.default:
            parts.append(f"{entry.name}={value!r}")
    return f"{type(record).__name__}({', '.join(parts)})"


@dataclass(frozen=True, eq=False)
class Satellite:
    """One signal at the antenna. A `Curve` is a number or [[seconds, value], ...] breakpoints.

    Attributes:
        prn: A PRN (5, 123) or a satellite name ("E11"). After construction it is the PRN.
        cn0_dbhz: C/N0 of all components against thermal noise alone, at an `amplitude` of 1, before any filter.
        doppler_hz: Moves carrier and code together.
        delay_chips: Moves the code alone. At time 0, the chips until data symbol 0 and the secondary code begin.
        doppler_rate_hz_s: A linear drift that is added to `doppler_hz`.
        phase_cycles: Carrier phase at time 0.
        amplitude: Scales the signal; 0 turns it off.
        carrier_offset_hz: Moves the carrier alone.
        bandwidth_hz: Two-sided width of the transmitter's own filter.
        bits: Data symbols, 0 or 1, repeated as needed. By default they are random, and fixed by satellite and seed.
        azimuth_deg: Direction of arrival, clockwise from north.
        elevation_deg: Direction of arrival, above the horizon.
        system: RINEX letter of a registered signal. By default, that of the name or the first system with this PRN.
        origin: Whether this is the direct signal, a reflection, or a spoofer's or repeater's signal.
    """

    prn: int | str
    cn0_dbhz: float = 45.0
    doppler_hz: Curve = 0.0
    delay_chips: Curve = 0.0
    doppler_rate_hz_s: float = 0.0
    phase_cycles: float = 0.0
    amplitude: Curve = 1.0
    carrier_offset_hz: Curve = 0.0
    bandwidth_hz: float | None = None
    bits: NDArray[np.uint8] | Sequence[int] | None = field(default=None, repr=False)
    azimuth_deg: Curve = 0.0
    elevation_deg: Curve = 90.0
    system: str | None = None
    origin: Literal["authentic", "reflected", "spoofed"] = "authentic"

    __repr__ = _format_record

    def __post_init__(self) -> None:
        validate_fields(self)
        require_range("cn0_dbhz", self.cn0_dbhz, -1000, 120)
        require_range("bandwidth_hz", self.bandwidth_hz, 1e5)
        require_choice("origin", self.origin, ("authentic", "reflected", "spoofed"))
        object.__setattr__(self, "system", self.signal.system)
        object.__setattr__(self, "prn", self.signal.parse_prn(self.name))
        if self.bits is not None:
            bits = np.asarray(self.bits)
            is_binary = (
                bits.dtype.kind in "biuf" and bits.ndim == 1 and len(bits) > 0 and 0 <= bits.min() <= bits.max() <= 1
            )
            require(is_binary, "Invalid `bits`: it must be a non-empty sequence of 0 and 1.")
            object.__setattr__(self, "bits", np.asarray(bits, np.uint8))

    @functools.cached_property
    def name(self) -> str:
        """The RINEX name, such as "G05"."""
        is_name = isinstance(self.prn, str) and not self.prn.strip().isdigit()
        try:
            return select_satellites(self.prn, None if is_name else self.system)[0]
        except GnssrxError as error:
            raise GnssrxError(str(error).replace("`prns`", f"prn={self.prn!r}")) from None

    @functools.cached_property
    def signal(self) -> Signal:
        """The definition of the signal that this satellite transmits."""
        return SIGNALS[self.name[0]]


@dataclass(frozen=True, eq=False)
class Jammer:
    """An interference source.

    Attributes:
        kind: Gaussian noise, a CW tone or a sawtooth chirp.
        power_db: Power while on, at an `amplitude` of 1, over the thermal noise in the front end's band.
        amplitude: Scales the waveform; 0 turns it off.
        offset_hz: Centre frequency relative to the carrier. White noise has none.
        bandwidth_hz: Two-sided width of the noise or of the sweep. By default, the sample rate.
        sweep_s: Period of the chirp.
        duty: Fraction of each `pulse_period_s` during which it is on.
        pulse_period_s: Pulse repetition period.
        azimuth_deg: Direction of arrival, clockwise from north.
        elevation_deg: Direction of arrival, above the horizon.
    """

    kind: Literal["noise", "tone", "chirp"]
    power_db: float
    amplitude: Curve = 1.0
    offset_hz: float = 0.0
    bandwidth_hz: float | None = None
    sweep_s: float = 10e-6
    duty: float = 1.0
    pulse_period_s: float = 3.7e-3
    azimuth_deg: float = 135.0
    elevation_deg: float = 5.0

    __repr__ = _format_record

    def __post_init__(self) -> None:
        validate_fields(self)
        require_choice("kind", self.kind, ("noise", "tone", "chirp"))
        require_range("power_db", self.power_db, -1000, 100)
        require_range("duty", self.duty, 0, 1)
        for name in ("duty", "sweep_s", "pulse_period_s"):
            require_positive(name, getattr(self, name))


@dataclass(frozen=True, eq=False)
class Place:
    """An antenna's initial position on WGS 84, and its motion in the local horizontal plane.

    Attributes:
        latitude_deg: Geodetic latitude.
        longitude_deg: Longitude, positive east.
        height_m: Height above the ellipsoid.
        east_m_s: Eastward velocity.
        north_m_s: Northward velocity.
        speed_m_s: Speed along `heading_deg`, which is added to the two velocities.
        heading_deg: Clockwise from north, and not wrapped: 0 to 720 is two right turns.
    """

    latitude_deg: float
    longitude_deg: float
    height_m: float = 0.0
    east_m_s: Curve = 0.0
    north_m_s: Curve = 0.0
    speed_m_s: Curve = 0.0
    heading_deg: Curve = 0.0

    __repr__ = _format_record

    def __post_init__(self) -> None:
        validate_fields(self)
        require_range("latitude_deg", self.latitude_deg, -90, 90)
        require_range("longitude_deg", self.longitude_deg, -360, 360)
        require_range("height_m", self.height_m, -1e3, 2e6)
        max_turn_deg = _MAX_HEADING_STEPS * _HEADING_STEP_DEG
        turn_deg = float(abs(np.diff(get_breakpoints(self.heading_deg)[:, 1])).sum())
        require(turn_deg <= max_turn_deg, f"Invalid `heading_deg`: it must turn by at most {max_turn_deg:g} in total.")

    @functools.cached_property
    def velocity_m_s(self) -> tuple[Curve, Curve]:
        """The total eastward and northward velocity."""
        times_s = merge_breakpoint_times(self.speed_m_s, self.heading_deg)
        step_counts = np.maximum(
            np.ceil(abs(np.diff(evaluate_curve(self.heading_deg, times_s))) / _HEADING_STEP_DEG), 1
        )
        step_indices = np.r_[0, np.cumsum(step_counts)]
        times_s = np.unique(np.interp(np.arange(step_indices[-1] + 1), step_indices, times_s))
        speed_m_s = evaluate_curve(self.speed_m_s, times_s)
        heading_rad = np.radians(evaluate_curve(self.heading_deg, times_s))
        return (
            add_curves(self.east_m_s, np.column_stack([times_s, speed_m_s * np.sin(heading_rad)])),
            add_curves(self.north_m_s, np.column_stack([times_s, speed_m_s * np.cos(heading_rad)])),
        )

    def compute_displacement_m(self, time_s: ArrayLike) -> Floats:
        """Return the displacement from the initial position at `time_s`, with east, north, up on the last axis."""
        return np.stack([integrate_curve(velocity, time_s) for velocity in (*self.velocity_m_s, 0.0)], axis=-1)

    def convert_to_ecef_m(self, displacement_m: Floats) -> Floats:
        """Return the ECEF position at an east, north, up `displacement_m` from the initial position."""
        origin = (self.latitude_deg, self.longitude_deg, self.height_m)
        return np.stack(pymap3d.enu2ecef(*np.moveaxis(displacement_m, -1, 0), *origin), axis=-1)

    def position_m(self, time_s: ArrayLike) -> Floats:
        """Return the ECEF position at `time_s`, with x, y, z on the last axis."""
        return self.convert_to_ecef_m(self.compute_displacement_m(time_s))


@dataclass(frozen=True, eq=False, repr=False)
class Scene(Displayable):
    """Signals, jammers and the front end that records them.

    Attributes:
        satellites: Every signal at the antenna. They must share one carrier frequency.
        rate_hz: Sample rate.
        duration_s: Length of the recording.
        format: Sample format, such as "ci8", "cf32_le" or "r2".
        if_hz: Frequency of the carrier in the samples.
        conjugate: Spectral inversion.
        oscillator_error_hz: The Doppler that the receiver's oscillator adds to every carrier and code.
        tuner_error_hz: Moves every carrier and no code.
        jammers: Interference sources.
        noise: Scales the amplitude of thermal noise; 0 gives noiseless signals.
        bandwidth_hz: Two-sided width of the front end's filter. By default chips are rectangular and noise is white.
        gain: Scales signals and noise before the ADC.
        agc_s: Time constant of an AGC that holds the total power at that of thermal noise.
        adc_bits: Quantise to this many bits, whatever the format could hold.
        dc_sigmas: DC offset in I and Q, in standard deviations of thermal noise.
        seed: Seeds the noise and everything else that is random.
        start_time: UTC of the first sample.
        place: The antenna's trajectory, if the satellites come from ephemerides.
        labels: The ground truth of each attack and impairment.
    """

    satellites: Sequence[Satellite]
    rate_hz: float = 4e6
    duration_s: float = 10.0
    format: str = "ci16_le"
    if_hz: float = 0.0
    conjugate: bool = False
    oscillator_error_hz: Curve = 0.0
    tuner_error_hz: float = 0.0
    jammers: Sequence[Jammer] = ()
    noise: Curve = 1.0
    bandwidth_hz: float | None = None
    gain: Curve = 1.0
    agc_s: float | None = None
    adc_bits: int | None = None
    dc_sigmas: float = 0.0
    seed: int = 0
    start_time: datetime | None = None
    place: Place | None = None
    labels: Sequence[Label] = ()

    def __post_init__(self) -> None:
        for name in ("satellites", "jammers", "labels"):
            if isinstance(items := getattr(self, name), Iterator):
                object.__setattr__(self, name, list(items))
        validate_fields(self)
        require_range("rate_hz", self.rate_hz, 1e6, 1e9)
        require(
            0 < self.duration_s <= MAX_DURATION_S,
            f"Invalid duration_s={self.duration_s:g}: it must be greater than 0 and at most a week ({MAX_DURATION_S}).",
        )
        require_range("seed", self.seed, 0)
        require_positive("agc_s", self.agc_s)
        require_range("adc_bits", self.adc_bits, 1, 7)
        carriers_hz = {satellite.signal.carrier_hz for satellite in self.satellites}
        require(len(carriers_hz) <= 1, "Invalid `satellites`: all signals of a scene must share one carrier frequency.")
        self._validate_band()

    def _validate_band(self) -> None:
        min_bandwidth_hz = MIN_RELATIVE_BANDWIDTH * self.rate_hz
        for bandwidth_hz in (self.bandwidth_hz, *(jammer.bandwidth_hz for jammer in self.jammers)):
            require_range("bandwidth_hz", bandwidth_hz, min_bandwidth_hz)
        if self.bandwidth_hz and self.bandwidth_hz > self.rate_hz:
            raise GnssrxError(
                f"Invalid bandwidth_hz={self.bandwidth_hz:g}: it must not exceed rate_hz={self.rate_hz:g}."
            )
        if self.is_real:
            require(
                not self.conjugate,
                "Invalid conjugate=True: invert the spectrum of real samples with a negative `if_hz`.",
            )
            bandwidth_hz = self.bandwidth_hz or GPS_L1CA.chip_rate_hz
            require(
                bandwidth_hz <= compute_alias_free_bandwidth_hz(self.rate_hz, self.if_hz),
                f"Invalid if_hz={self.if_hz:g}: real samples need an IF at least {bandwidth_hz / 2:g} Hz from 0 and"
                f" from half of rate_hz={self.rate_hz:g}. Try {self.rate_hz / 4:g}.",
            )

    @property
    def is_real(self) -> bool:
        return self.format.startswith("r")

    @property
    def sample_count(self) -> int:
        return round(self.duration_s * self.rate_hz)

    @property
    def options(self) -> RecordingOptions:
        """The keywords that describe this scene's samples to `track`, `detect` and the other functions."""
        return RecordingOptions(format=self.format, rate_hz=self.rate_hz, if_hz=self.if_hz, conjugate=self.conjugate)

    def get_satellite(self, name: int | str) -> Satellite:
        """Return the first signal with the satellite name or PRN `name`, which is the authentic one."""
        selected = select_satellites(name, None)
        for satellite in self.satellites:
            if satellite.name in selected:
                return satellite
        raise GnssrxError(f"The scene has no satellite {selected[0]}. It has {self._list_satellites()}.")

    def compute_phases(self, satellite: Satellite | int | str, time_s: ArrayLike) -> tuple[Floats, Floats]:
        """Return `code_phase_chips` and `carrier_phase_cycles` of `satellite` at `time_s`."""
        satellite, t = self._resolve_satellite(satellite), np.asarray(time_s, np.float64)
        cycles = integrate_curve(satellite.doppler_hz, t) + integrate_curve(self.oscillator_error_hz, t)
        cycles = cycles + satellite.doppler_rate_hz_s / 2 * t * t
        chips = satellite.signal.chip_rate_hz * t + cycles / satellite.signal.cycles_per_chip
        carrier_only_cycles = integrate_curve(satellite.carrier_offset_hz, t) + self.tuner_error_hz * t
        return chips - evaluate_curve(satellite.delay_chips, t), satellite.phase_cycles + cycles + carrier_only_cycles

    def code_phase_chips(self, satellite: Satellite | int | str, time_s: ArrayLike) -> Floats:
        """Return the chips of `satellite` at `time_s` since data symbol 0 and the secondary code began."""
        return self.compute_phases(satellite, time_s)[0]

    def carrier_phase_cycles(self, satellite: Satellite | int | str, time_s: ArrayLike) -> Floats:
        """Return the phase of `satellite` at `time_s`, without IF or spectral inversion. Positive Doppler raises it."""
        return self.compute_phases(satellite, time_s)[1]

    def doppler_hz(self, satellite: Satellite | int | str, time_s: ArrayLike) -> Floats:
        """Return the rate of `carrier_phase_cycles` of `satellite` at `time_s`, with oscillator and tuner errors."""
        satellite, t = self._resolve_satellite(satellite), np.asarray(time_s, np.float64)
        curves = (satellite.doppler_hz, satellite.carrier_offset_hz, self.oscillator_error_hz)
        linear_hz = satellite.doppler_rate_hz_s * t + self.tuner_error_hz
        return sum((evaluate_curve(curve, t) for curve in curves), linear_hz)

    def get_data_bits(self, satellite: Satellite | int | str) -> NDArray[np.uint8]:
        """Return the data symbols of `satellite`, which repeat. Symbol 0 starts at a `code_phase_chips` of 0."""
        satellite = self._resolve_satellite(satellite)
        if satellite.bits is not None:
            return np.asarray(satellite.bits, np.uint8)
        rng = _create_rng(satellite.signal, self.seed, int(satellite.prn))
        return rng.integers(0, 2, _RANDOM_BIT_COUNT, np.uint8)

    def _resolve_satellite(self, satellite: Satellite | int | str) -> Satellite:
        return satellite if isinstance(satellite, Satellite) else self.get_satellite(satellite)

    def _list_satellites(self) -> str:
        return " ".join(sorted({satellite.name for satellite in self.satellites})) or "none"

    def summarise(self) -> Summary:
        counts = Counter(satellite.origin for satellite in self.satellites)
        facts = {
            "satellites": self._list_satellites(),
            "signals": ", ".join(f"{count} {origin}" for origin, count in counts.items()),
            "jammers": len(self.jammers),
            "if_hz": self.if_hz,
            "bandwidth_hz": self.bandwidth_hz,
            "place": self.place,
            "start_time": self.start_time,
            "seed": self.seed,
        }
        return Summary(
            f"Scene: {self.duration_s:g} s of {self.format} at {self.rate_hz / 1e6:g} Msps",
            {name: value for name, value in facts.items() if value},
            ("start_s", "end_s", "kind", "comment"),
            [(label.start_s, label.end_s, label.kind, label.comment) for label in self.labels],
        )


def compute_alias_free_bandwidth_hz(rate_hz: float, if_hz: float) -> float:
    """Return the widest band around `if_hz` that real sampling at `rate_hz` does not alias onto itself."""
    aliased_hz = if_hz % (rate_hz / 2)
    return 2 * min(aliased_hz, rate_hz / 2 - aliased_hz)


def _create_rng(signal: Signal, *seeds: int) -> np.random.Generator:
    """Return a generator per system, so that adding one system to a scene changes no other."""
    return np.random.default_rng(seeds if signal is GPS_L1CA else [*seeds, ord(signal.system)])


def random_sky(
    count: int = 8, *, seed: int = 0, cn0_dbhz: tuple[float, float] = (39, 48), systems: str | Sequence[str] = "G"
) -> list[Satellite]:
    """Draw satellites as a static antenna might see them, with random data symbols and no ephemerides.

    Args:
        count: Satellites of each system. They are returned by system, weakest first.
        seed: Seeds PRNs, Dopplers, delays and directions.
        cn0_dbhz: C/N0 of the weakest and of the strongest.
        systems: RINEX system letters, such as "G,E", or "all".
    """
    for name, value in (("count", count), ("seed", seed)):
        check_argument_type(name, value, int)
        require_range(name, value, 0)
    check_argument_type("cn0_dbhz", cn0_dbhz, Sequence[float])
    require(np.shape(cn0_dbhz) == (2,), f"Invalid cn0_dbhz={cn0_dbhz!r:.40}: it must be two numbers, as in (39, 48).")
    check_argument_type("systems", systems, str | Sequence[str])
    satellites = []
    for signal in (SIGNALS[system] for system in parse_systems(systems)):
        require(count <= len(signal.prns), f"Invalid count={count}: {signal.label} has {len(signal.prns)} PRNs.")
        rng = _create_rng(signal, seed, count)
        repeat_chips = max(signal.symbol_periods, len(signal.secondary_code)) * signal.code_length_chips
        satellites += [
            Satellite(
                prn=int(prn),
                cn0_dbhz=float(np.interp(rank, (0, 1), cn0_dbhz)),
                doppler_hz=rng.uniform(-4000, 4000) * (signal.max_doppler_hz / GPS_L1CA.max_doppler_hz),
                delay_chips=rng.uniform(0, repeat_chips),
                doppler_rate_hz_s=rng.uniform(-0.8, -0.1),
                phase_cycles=rng.uniform(),
                azimuth_deg=rng.uniform(0, 360),
                elevation_deg=10 + 70 * float(rank) ** 2,
                system=signal.system,
            )
            for prn, rank in zip(rng.permutation(signal.prns), np.linspace(1, 0, count)[::-1], strict=False)
        ]
    return satellites
