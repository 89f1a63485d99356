"""The tests: one record each, with its statistic, its required input and its thresholds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist

from gnssrx.analysis.detect import continuity
from gnssrx.analysis.detect.statistics import (
    carrier_phase,
    cn0_change,
    cn0_pattern,
    correlation_peak,
    front_end,
    navigation,
    ranges,
)
from gnssrx.analysis.detect.statistics.features import Features, Statistic

DEFAULT_FALSE_ALARMS_PER_HOUR = 0.01

_CN0 = "C/N0 of at least four satellites"
_CN0_PATTERN = "C/N0 of six satellites of one system"
_SYSTEMS = "C/N0 of two systems"
_ELEVATION = "elevations in the log"
_POWER = "received power or AGC, without which a jammer and a covered antenna are indistinguishable"
_SAMPLES = "samples or tracks"
_TAPS = "early, prompt and late taps of three satellites"
_CARRIER = "carrier phase of five satellites"
_PVT = "pseudoranges with ephemerides, from 40 s of signal or from a navigation file"
_PVT_SYSTEMS = "pseudoranges and ephemerides of two systems"


@dataclass(frozen=True)
class DetectionTest:
    """One statistic and its thresholds.

    Attributes:
        name: The name of its score.
        meaning: What a high value indicates.
        compute: Returns the statistic of a block, or None if the block lacks the observables.
        unit: Unit of the statistic.
        threshold: The level that counts as evidence.
        support: The lower level that corroborates another test, and that keeps an alarm active.
        requires: The input that it needs, for the list of skipped tests. Empty to leave it out of that list.
        sample_thresholds: `threshold` and `support` for our own receiver, if they differ from those for logs.
        uses_baseline: Whether it compares with the input's own past.
        lag_epoch_count: Epochs by which its response follows the onset.
        release_fraction: It also stops keeping an alarm active below this fraction of its peak.
    """

    name: str
    meaning: str
    compute: Callable[[Features], Statistic | None]
    unit: str
    threshold: float
    support: float
    requires: str = ""
    sample_thresholds: tuple[float, float] | None = None
    uses_baseline: bool = True
    lag_epoch_count: int = 0
    release_fraction: float = 0.0


def _make_absolute(*tests: DetectionTest) -> list[DetectionTest]:
    return [replace(test, uses_baseline=False) for test in tests]


# fmt: off
TESTS = (
    DetectionTest("cn0_drop", "C/N0 falls on three satellites in four", cn0_change.compute_cn0_drop,
                  "dB", 4, 2.5, _CN0, (2.5, 1)),
    DetectionTest("cn0_rise", "C/N0 rises on two satellites", cn0_change.compute_cn0_rise, "sigma", 4, 2.5, _CN0),
    DetectionTest("cn0_dispersion", "C/N0 changes differ between satellites", cn0_change.compute_cn0_dispersion,
                  "dB", 4, 3, _CN0, (2.5, 1.5)),
    DetectionTest("lock_loss", "Fraction of a carrier's signals that are lost", cn0_change.compute_lock_loss,
                  "", 0.7, 0.5, _CN0),
    DetectionTest("system_cn0_change", "One system's C/N0 rises while the others' falls",
                  cn0_change.compute_system_cn0_change, "sigma", 4, 2, _SYSTEMS),
    DetectionTest("power", "Received power rises, or AGC gain falls", front_end.compute_power,
                  "sigma", 5, 3, _POWER, release_fraction=0.25),
    DetectionTest("power_fall", "Received power falls, or AGC gain rises", front_end.compute_power_fall, "sigma", 5, 3),
    DetectionTest("noise_floor", "Power rises in proportion to the loss of C/N0", front_end.compute_noise_floor,
                  "sigma", 5, 3, _POWER, release_fraction=0.1),
    DetectionTest("excess_power", "Power rises more than the tracked signals explain", front_end.compute_excess_power,
                  "sigma", 5, 3, _POWER, release_fraction=0.25),
    DetectionTest("spectral_peak", "A spectral line appears", front_end.compute_spectral_peak, "sigma", 5, 3),
    DetectionTest("interference_end", "C/N0 rises as power falls", front_end.compute_interference_end, "dB", 3, 2),
    DetectionTest("distortion", "The correlation peak changes shape on half the satellites",
                  correlation_peak.compute_distortion, "sigma", 5, 3, _TAPS),
    DetectionTest("excess_distortion", "Most peaks change shape by more than reflections cause",
                  correlation_peak.compute_excess_distortion, "", 0.06, 0.03, _TAPS),
    DetectionTest("echo", "The correlation peak changes shape on one satellite", correlation_peak.compute_echo,
                  "sigma", 5, 3),
    DetectionTest("carrier_lock", "Phase noise rises on half the satellites", correlation_peak.compute_carrier_lock,
                  "sigma", 5, 3, _TAPS),
    DetectionTest("code_carrier", "Code diverges from carrier on most satellites", ranges.compute_code_carrier,
                  "sigma", 5, 3, _CARRIER),
    DetectionTest("code_step", "Code steps against carrier on one system", ranges.compute_code_step, "m", 200, 100),
    DetectionTest("carrier_phase", "Carrier phase and amplitude step as when a second signal is added",
                  carrier_phase.compute_carrier_phase, "", 0.45, 0.3, _CARRIER,
                  lag_epoch_count=carrier_phase.LAG_EPOCH_COUNT),
    DetectionTest("band_range", "Pseudoranges disagree between bands", ranges.compute_band_range,
                  "m", 100, 50, "pseudoranges of four satellites on two bands"),
    DetectionTest("system_clock_bias", "The inter-system clock bias changes", navigation.compute_system_clock_bias,
                  "sigma", 6, 3, _PVT_SYSTEMS),
    DetectionTest("system_clock_drift", "Clock drift differs between systems", navigation.compute_system_clock_drift,
                  "sigma", 6, 3, _PVT_SYSTEMS),
    DetectionTest("clock_drift", "The receiver clock changes its rate", navigation.compute_clock_drift,
                  "sigma", 5, 3, _PVT),
    DetectionTest("clock_ramp", "A clock that kept GNSS time runs away from it", navigation.compute_clock_ramp,
                  "m/s", 0.8, 0.5),
    *_make_absolute(
        DetectionTest("weak_sky", "The strongest C/N0 is this far below 50 dB-Hz", cn0_change.compute_weak_sky,
                      "dB", 15, 13, _CN0, (10, 9)),
        DetectionTest("cn0_uniformity", "Satellites share one C/N0, as -log10 of its probability",
                      cn0_pattern.compute_cn0_uniformity, "", 4.5, 2.5, _CN0_PATTERN),
        DetectionTest("cn0_level", "The highest C/N0 in the upper L band", cn0_pattern.compute_cn0_level,
                      "dB-Hz", 58, 54, _CN0, (56, 54)),
        DetectionTest("cn0_elevation", "C/N0 near the horizon, in a sky of equal levels",
                      cn0_pattern.compute_cn0_elevation, "dB-Hz", 47, 44, _ELEVATION),
        DetectionTest("cn0_correlation", "C/N0 fluctuates alike on one system's satellites",
                      cn0_pattern.compute_cn0_correlation, "", 0.8, 0.6, _CN0_PATTERN),
        DetectionTest("system_cn0", "One system is stronger than all others", cn0_pattern.compute_system_cn0,
                      "dB", 11, 7, _SYSTEMS),
        DetectionTest("system_fading", "Other systems fade individually, and this one does not",
                      cn0_pattern.compute_system_fading, "", 4, 3, _SYSTEMS),
        DetectionTest("missing_system", "Satellites in view of a system that is not tracked at all",
                      cn0_pattern.compute_missing_system, "", 4, 3, _ELEVATION),
        DetectionTest("spectrum", "Fraction of the time with a CW, narrowband, pulsed or chirp jammer",
                      front_end.compute_spectrum, "", 0.5, 0.2, _SAMPLES),
        DetectionTest("shape_spread", "The satellites' correlation peaks differ in shape",
                      correlation_peak.compute_shape_spread, "sigma", 5, 3, _TAPS),
        DetectionTest("second_peak", "Fraction of satellites with a second correlation peak",
                      correlation_peak.compute_second_peak, "", 0.5, 0.3, _SAMPLES),
        DetectionTest("reflection_geometry", "Satellites whose later peak is not the weaker",
                      correlation_peak.compute_reflection_geometry, "", 2, 1, _SAMPLES),
        DetectionTest("raim", "Pseudorange residuals that no single exclusion removes", navigation.compute_raim,
                      "dB", 40, 30, _PVT),
        DetectionTest("satellite_fault", "Pseudorange residuals that one satellite explains",
                      navigation.compute_satellite_fault, "dB", 15, 10),
        DetectionTest("system_position", "Single-system fixes disagree", navigation.compute_system_position,
                      "m", 200, 100, _PVT_SYSTEMS),
        DetectionTest("time_jump", "GNSS time runs backwards or jumps", navigation.compute_time_jump, "s",
                      continuity.MIN_LOG_TIME_JUMP_S, continuity.MIN_LOG_TIME_JUMP_S, "GNSS time",
                      (continuity.MIN_SAMPLE_TIME_JUMP_S,) * 2),
        DetectionTest("position_jump", "The fix moves at an impossible speed", navigation.compute_position_jump, "m",
                      continuity.MIN_POSITION_JUMP_M, continuity.MIN_POSITION_JUMP_M, "position fixes"),
        DetectionTest("network_position", "The GNSS fix is far from the network fix",
                      navigation.compute_network_position, "km", 20, 10),
        DetectionTest("data_gap", "An undeclared gap in the input", navigation.compute_data_gap,
                      "s", continuity.MIN_GAP_S, continuity.MIN_GAP_S),
        DetectionTest("baseline_power", "Power is above the baseline file's", front_end.compute_reference_power,
                      "sigma", 5, 3, release_fraction=0.25),
        DetectionTest("baseline_cn0_drop", "C/N0 is below the baseline file's", cn0_change.compute_reference_cn0_drop,
                      "dB", 5, 2.5),
        DetectionTest("baseline_cn0_rise", "C/N0 is above the baseline file's", cn0_change.compute_reference_cn0_rise,
                      "dB", 3, 2),
        DetectionTest("baseline_distortion", "Most correlation peaks differ from the baseline file's",
                      correlation_peak.compute_reference_distortion, "sigma", 5, 3),
    ),
)
# fmt: on


def configure_tests(is_from_samples: bool, false_alarms_per_hour: float) -> dict[str, DetectionTest]:
    """Return the tests by name, with the thresholds for one input.

    Thresholds in sigmas scale with the Gaussian quantile of the rate, and that of `cn0_uniformity` with its logarithm.
    """

    def compute_quantile(rate_per_hour: float) -> float:
        return -NormalDist().inv_cdf(rate_per_hour / 3600 / len(TESTS))

    scale = compute_quantile(false_alarms_per_hour) / compute_quantile(DEFAULT_FALSE_ALARMS_PER_HOUR)
    tests = {}
    for test in TESTS:
        levels = (is_from_samples and test.sample_thresholds) or (test.threshold, test.support)
        if test.unit == "sigma":
            levels = (levels[0] * scale, levels[1] * scale)
        elif test.name == "cn0_uniformity":
            shift = math.log10(DEFAULT_FALSE_ALARMS_PER_HOUR / false_alarms_per_hour)
            levels = (max(levels[0] + shift, 1), max(levels[1] + shift, 0.5))
        tests[test.name] = replace(test, threshold=round(levels[0], 2), support=round(levels[1], 2))
    return tests
