"""A recording's metadata, and the options of every function that reads one."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, BinaryIO, TypedDict

from numpy.typing import NDArray

type PathLike = str | os.PathLike[str]

type Source = PathLike | BinaryIO | NDArray[Any] | Iterable[NDArray[Any] | bytes]
"""A path ("-" is standard input), an open binary file, an array of samples, or blocks of samples or bytes."""

type Samples = NDArray[Any]
"""C-contiguous words, as `core.words` decodes them: one row per sample, with one column or two (I, Q)."""


class RecordingOptions(TypedDict, total=False):
    """Keywords of every function that takes a recording. One that is omitted, or None, is detected or defaulted.

    Attributes:
        format: Sample format, such as "ci16_le", "ci8", "cu8", "cf32_le", "ri8", "c1" or "r2".
        rate_hz: Sample rate.
        if_hz: Intermediate frequency of L1, after any spectral inversion is corrected.
        conjugate: Whether the spectrum is inverted.
        dataset: The published sample layout of a data set: "texbat", "oakbat", "fgi" or "tuni2025".
        channel: Which channel of a multi-channel recording to read, from 1.
        channel_count: Number of interleaved channels in a file without metadata.
        start_s: Seconds to skip. Times still count from the first sample.
        duration_s: Seconds to process.
        prns: Only these satellites, as PRNs (5) or names ("G05", "E11").
        systems: RINEX letters, such as "G,E", or "all": G (GPS), E (Galileo), J (QZSS), S (SBAS), and in logs also
            C (BeiDou) and R (GLONASS).
        peaks: Correlation peaks to track per satellite: 1 or 2.
        mitigate: Whether to remove interference before acquisition and tracking.
        taps_chips: Offsets of the correlator taps. Positive is late. Default: those of the code loops.
        threads: Thread count. Results do not depend on it. Default: all cores.
        pll_bandwidth_hz: Noise bandwidth of the PLL. Default: 18.
        fll_bandwidth_hz: Noise bandwidth of the FLL, which is used while the PLL is unlocked. Default: 4.
        dll_bandwidth_hz: Noise bandwidth of the DLL. Default: 1.
        spacing_chips: Early-to-late spacing of the DLL. Default: 1, and less for Galileo.
    """

    format: str | None
    rate_hz: float | None
    if_hz: float | None
    conjugate: bool | None
    dataset: str | None
    channel: int | None
    channel_count: int | None
    start_s: float | None
    duration_s: float | None
    prns: Sequence[int | str] | int | str | None
    systems: str | Sequence[str] | None
    peaks: int | None
    mitigate: bool | None
    taps_chips: Sequence[float] | None
    threads: int | None
    pll_bandwidth_hz: float | None
    fll_bandwidth_hz: float | None
    dll_bandwidth_hz: float | None
    spacing_chips: float | None


@dataclass(frozen=True)
class SampleMetadata:
    """How to interpret a recording's samples.

    Attributes:
        format: Name of the sample format, followed by the channel if several are interleaved.
        rate_hz: Sample rate.
        if_hz: Intermediate frequency of L1, after any spectral inversion is corrected.
        conjugate: Whether complex samples have an inverted spectrum. None until that is determined.
        start_time: UTC time of the first sample, if the metadata states it.
        decided_by: The sources of these values, in words.
    """

    format: str
    rate_hz: float
    if_hz: float = 0.0
    conjugate: bool | None = None
    start_time: datetime | None = None
    decided_by: str = "flags"

    @property
    def flags(self) -> str:
        """The equivalent command-line options. A format that only a sidecar can state is omitted."""
        layout = "" if " " in self.format else f"--format={self.format} "
        if match := re.fullmatch(r"(\w+), channel (\d+) of (\d+)", self.format):
            layout = "--format={} --channel={} --channels={} ".format(*match.groups())
        inversion = {None: "", True: " --conjugate", False: " --no-conjugate"}[self.conjugate]
        return f"{layout}--rate={self.rate_hz:.12g} --if={self.if_hz:.12g}{inversion}"
