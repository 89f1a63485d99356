"""The keywords of the functions that build scenes. One that is omitted, or None, keeps its default."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, TypedDict

from gnssrx.core.recording import PathLike
from gnssrx.synth.curves import Curve
from gnssrx.synth.scene import Place


class FrontEndOptions(TypedDict, total=False):
    """The fields of `Scene` that describe the recording.

    Attributes:
        duration_s: Length of the recording.
        rate_hz: Sample rate.
        format: Sample format, such as "ci8", "cf32_le" or "r2".
        if_hz: Intermediate frequency.
        conjugate: Spectral inversion.
        bandwidth_hz: Two-sided width of the front end's filter.
        oscillator_error_hz: The Doppler that the receiver's oscillator adds to every carrier and code.
        tuner_error_hz: Moves every carrier and no code.
        noise: Scales the amplitude of thermal noise.
        gain: Scales signals and noise before the ADC.
        agc_s: Time constant of an AGC.
        adc_bits: Quantise to this many bits.
        dc_sigmas: DC offset, in standard deviations of thermal noise.
        seed: Seeds the noise and everything else that is random.
    """

    duration_s: float | None
    rate_hz: float | None
    format: str | None
    if_hz: float | None
    conjugate: bool | None
    bandwidth_hz: float | None
    oscillator_error_hz: Curve | None
    tuner_error_hz: float | None
    noise: Curve | None
    gain: Curve | None
    agc_s: float | None
    adc_bits: int | None
    dc_sigmas: float | None
    seed: int | None


class SceneOptions(FrontEndOptions, total=False):
    """Overrides for a preset or a scene file.

    Attributes:
        place: The antenna's position. One without motion keeps the scene's motion.
        time: The first sample: GPS time, or civil time if it has a zone.
        nav: One or more RINEX navigation files, instead of the nominal constellations.
        systems: RINEX letters of the simulated systems, such as "G,E", or "all".
        attack_systems: The systems that every spoofer, repeater and reflector replicates.
        severity: Multiplies every attacker's power: 0 is no attack.
        onset_s: Moves the first attack, or without attacks the first impairment, to this time, and the others with it.
        random_satellites: This many random satellites of each system, instead of ephemerides.
        sky, satellite, attack, impairment: Replace these tables of the scene file.
        bandwidth_hz: Two-sided width of the front end's filter. By default the scene's, narrowed to fit a lower rate.
        duration_s, rate_hz, format, if_hz, conjugate, seed: As in `Scene`.
        oscillator_error_hz, tuner_error_hz, noise, gain, agc_s, adc_bits, dc_sigmas: As in `Scene`.
    """

    place: Place | None
    time: date | str | None
    nav: PathLike | Sequence[PathLike] | None
    systems: str | Sequence[str] | None
    attack_systems: str | Sequence[str] | None
    severity: float | None
    onset_s: float | None
    random_satellites: int | None
    sky: Mapping[str, Any] | None
    satellite: Sequence[Mapping[str, Any]] | None
    attack: Sequence[Mapping[str, Any]] | None
    impairment: Sequence[Mapping[str, Any]] | None
