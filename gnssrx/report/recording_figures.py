"""The figures of a recording, tracks or a log, in the order and under the headings of its report."""

import contextlib
from collections.abc import Callable
from typing import Literal, NamedTuple

from matplotlib.figure import Figure

from gnssrx.analysis.overview.result import Overview
from gnssrx.report.receiver_figures import plot_attack_caf, plot_interference, plot_second_peaks
from gnssrx.report.route_figures import (
    ground_track,
    plot_peak_solutions,
    plot_system_comparison,
    position_and_clock,
    sky_plot,
)
from gnssrx.report.signal_figures import cn0, correlation, peaks, power, signals, spectrogram, timeline
from gnssrx.report.time_axes import NothingToDrawError


class Panel(NamedTuple):
    """A figure's function and caption. A "time" figure is also rendered narrow, and two "square" ones share a row."""

    draw_figure: Callable[[Overview], Figure]
    caption: str
    layout: Literal["time", "square", "wide"] = "time"

    @property
    def name(self) -> str:
        return self.draw_figure.__name__.removeprefix("plot_")


# The page explains the absence of a section's first panel. The others are added where the input allows.
SECTIONS = {
    "Timeline": [
        Panel(
            timeline,
            "A test turns from blue to orange at its threshold, and is grey where it could not be computed. One test "
            "above its threshold is not always an event.",
        )
    ],
    "C/N0": [
        Panel(
            cn0,
            "The L1 band. Grey strips are out of lock or out of view. A jammer or an obstruction lowers all satellites "
            "together. A spoofer may raise or lower them, make them oscillate, or make them equal.",
        ),
        Panel(
            signals,
            "Each system and band relative to its own median. A band that is constant while another falls indicates "
            "interference, and not a covered antenna.",
        ),
    ],
    "Systems": [
        Panel(
            plot_system_comparison,
            "Most spoofers transmit GPS only. From the top: the median change in each system's C/N0; the distance of "
            "each system's own fix from the reference position; and inter-system clock bias and drift, which are "
            "constant unless one system's time is pushed. G is GPS, E Galileo, C BeiDou, R GLONASS, J QZSS and S SBAS.",
        )
    ],
    "Power": [
        Panel(power, "The line is the mean, and the band spans minimum to maximum. It is measured before mitigation."),
        Panel(
            plot_interference,
            "The jammer-to-noise ratio by jammer type, from the front-end monitor. With --mitigate, also the power "
            "removed, the samples blanked, and the time-frequency cells excised.",
        ),
    ],
    "Spectrogram": [
        Panel(
            spectrogram,
            "CW interference is a line. Noise, fast chirps and pulses raise the whole band. Frequencies are as in the "
            "file, before any spectral inversion is corrected.",
        )
    ],
    "Correlation shape": [
        Panel(
            correlation,
            "E, P and L are the early, prompt and late taps, in phase with the prompt. A second signal within two "
            "chips distorts the peak: on one satellite if it is multipath, and on most if it is a spoofer. The DLL "
            "drives E - L to zero.",
        ),
        Panel(
            peaks,
            "The peaks that change most, by tap offset in chips; late is positive. Power also shows a second signal at "
            "another Doppler, which the coherent sums above cancel. It includes noise, so its floor moves with C/N0. "
            "--taps -2:2:0.25 draws the whole peak, but --peaks 2 cancels the other signal from it.",
        ),
        Panel(plot_second_peaks, "Second correlation peaks that the receiver's periodic searches found."),
        Panel(
            plot_attack_caf,
            "The cross-ambiguity function (CAF). A spoofer that has moved away from the authentic signal is a second "
            "peak, and a jammer lowers the peak towards the noise floor.",
            "wide",
        ),
    ],
    "Sky and ground": [
        Panel(sky_plot, "Satellites by azimuth and elevation. In an open sky, low ones are weaker.", "square"),
        Panel(ground_track, "Each fix, relative to the reference position.", "square"),
    ],
    "Position and clock": [
        Panel(
            position_and_clock,
            "300 m of clock bias is one microsecond; receiver clock resets of 1 ms are removed. A bias that changes "
            "while the drift does not means that code and carrier diverge. These fixes use every ephemeris in the "
            "input, so they may begin before the tests could use them. Without pseudoranges and ephemerides, only "
            "the position that the receiver logged is drawn.",
        ),
        Panel(
            plot_peak_solutions,
            "The two solutions that --peaks 2 separates. They share one receiver clock. A solution is labelled unknown "
            "unless it can be tied to the fixes before the attack or to a system that is not spoofed.",
        ),
    ],
}


def figures(overview: Overview) -> dict[str, Figure]:
    """Return every figure that the input allows, by its name on the page."""
    result = {}
    for panels in SECTIONS.values():
        for panel in panels:
            with contextlib.suppress(NothingToDrawError):
                result[panel.name] = panel.draw_figure(overview)
    return result
