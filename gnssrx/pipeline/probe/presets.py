"""Partial sample metadata, and the presets of data sets and common front ends."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.samples import SampleFormat, sample_format
from gnssrx.receiver.settings import MAX_RATE_HZ, MIN_RATE_HZ


@dataclass(frozen=True)
class PartialSampleMetadata:
    """What is known of a recording so far."""

    format: SampleFormat | None = None
    rate_hz: float | None = None
    if_hz: float | None = None
    conjugate: bool | None = None


class FrontEndPreset(NamedTuple):
    is_complex: bool
    rate_hz: float
    if_hz: float = 0.0


class DatasetPreset(NamedTuple):
    """A data set's published layout. `file_names` maps a pattern to the system of the files that match it."""

    name: str
    format: str
    rate_hz: float
    if_hz: float
    conjugate: bool | None
    file_names: dict[str, str]

    def get_metadata(self) -> PartialSampleMetadata:
        return PartialSampleMetadata(sample_format(self.format), self.rate_hz, self.if_hz, self.conjugate)


# From the data sets' descriptions and from third-party loaders. None has been run on the real files.
DATASETS = (
    DatasetPreset("texbat", "ci16_le", 25e6, 0.0, False, {r"(ds\d|clean(static|dynamic)(80)?)\.bin": "G"}),
    DatasetPreset(
        "oakbat",
        "ci16_le",
        5e6,
        0.0,
        False,
        {
            r"(os[1-8]a?|clean(static|dynamic)_gps)\.bin": "G",
            r"(os(9|1\d)a?|clean(static|dynamic)_gal(ileo)?)\.bin": "E",
        },
    ),
    DatasetPreset("fgi", "ri8", 26e6, 6.39e6, None, {r"(tgs|tgd|utd|mcd)_l1_e1\.dat": "G"}),
    DatasetPreset("tuni2025", "ci16_be", 50e6, 0.0, None, {r"(.*[_-])?(c|ss)-\d+\.bin": "GE"}),
)

_BASEBAND_MSPS = (4, 5, 25, 2.048, 10, 50, 2.6, 8, 20, 2, 2.4, 2.5, 12.5, 6.25, 4.092, 2.046, 16, 12, 6, 3, 2.56)
FRONT_ENDS = (
    *(FrontEndPreset(True, round(msps * 1e6)) for msps in _BASEBAND_MSPS),
    FrontEndPreset(True, 8.1838e6, 38.4e3),
    FrontEndPreset(False, 16.368e6, 4.092e6),
    FrontEndPreset(False, 26e6, 6.39e6),
    FrontEndPreset(False, 16.3676e6, 4.1304e6),
    FrontEndPreset(False, 38.192e6, 9.548e6),
    FrontEndPreset(False, 12e6, 3e6),
    FrontEndPreset(False, 24e6, 6e6),
    FrontEndPreset(False, 53e6, 14.58e6),
)
"""Of each kind, the most common first."""


def is_rate_supported(rate_hz: float) -> bool:
    """Oscillator error may put a measured rate just outside the nominal range."""
    return 0.998 * MIN_RATE_HZ <= rate_hz <= 1.002 * MAX_RATE_HZ


def get_dataset(name: str) -> DatasetPreset:
    for dataset in DATASETS:
        if dataset.name == name.lower():
            return dataset
    hint = " SatGrid's raw layout is not published: omit the option, and it is probed." * (name.lower() == "satgrid")
    raise GnssrxError(f"Invalid dataset={name!r}: the presets are {', '.join(each.name for each in DATASETS)}.{hint}")


def match_dataset(file_name: str) -> tuple[DatasetPreset, str] | None:
    """Return the data set that has a file of this name, and that file's systems."""
    for dataset in DATASETS:
        for pattern, systems in dataset.file_names.items():
            if re.fullmatch(pattern, file_name, re.IGNORECASE):
                return dataset, systems
    return None
