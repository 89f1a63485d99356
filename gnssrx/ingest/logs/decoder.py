"""The interfaces of the incremental parsers, and the values that several of them share."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gnssrx.ingest.logs.epochs import EpochAssembler, EpochLookup
from gnssrx.ingest.logs.frames import Frames
from gnssrx.ingest.logs.record import Integers
from gnssrx.ingest.logs.skipped_input import SkippedInput
from gnssrx.navigation.gps_time import Floats
from gnssrx.navigation.pvt.geodesy import convert_ecef_to_geodetic

NO_OFFSET = 1 << 62
"""The stream offset of a message that has not occurred."""


class LogParser(Protocol):
    """Parses one format from consecutive buffers into `assembler`."""

    assembler: EpochAssembler

    def parse_buffer(self, data: bytes, is_final: bool) -> int:
        """Return the count of bytes consumed. The next buffer starts with the rest."""

    def finish_input(self) -> None:
        """Report what was skipped, after the last buffer."""


class WeekTags(NamedTuple):
    """Time tags of binary frames: payload offset, GPS time of week, week (0 if unknown), and whether each is raw."""

    offset: Integers
    tow_ns: Integers
    week: Integers
    is_raw: NDArray[np.bool_]


class FrameDecoder(Protocol):
    """Decodes one binary protocol. `stream_offset` is the position of `frames.data` in the stream."""

    unidentified: SkippedInput

    def read_time_tags(self, frames: Frames, stream_offset: int) -> WeekTags: ...

    def add_values(self, frames: Frames, stream_offset: int, get_epoch: EpochLookup) -> None: ...


def add_fix(
    assembler: EpochAssembler,
    epoch: ArrayLike,
    values: Mapping[str, Any],
    is_valid: Any,
    rank: int = 0,
    provider: str = "fix",
) -> None:
    """Add receiver-wide `values` as the observables `<provider>_<key>`."""
    for name, value in values.items():
        assembler.add(f"{provider}_{name}", epoch, 0, 0, value, is_valid, rank)


def convert_ecef_to_fix(position_m: Floats) -> dict[str, Floats]:
    """Return the values of `add_fix` for Earth-fixed positions, one per row."""
    if not len(position_m):
        return {}
    with np.errstate(all="ignore"):
        latitude_rad, longitude_rad, height_m = convert_ecef_to_geodetic(position_m)
    return {"latitude_deg": np.degrees(latitude_rad), "longitude_deg": np.degrees(longitude_rad), "height_m": height_m}


def add_direction(
    assembler: EpochAssembler, epoch: Any, satellite: Any, elevation_deg: Any, azimuth_deg: Any, rank: int = 0
) -> None:
    """Add elevation and azimuth. Receivers mark an unknown direction by a value out of range, or by two zeros."""
    is_known = (satellite > 0) & (np.abs(elevation_deg) <= 90) & ((elevation_deg != 0) | (np.abs(azimuth_deg) > 0))
    assembler.add("elevation_deg", epoch, satellite, 0, elevation_deg, is_known, rank)
    assembler.add("azimuth_deg", epoch, satellite, 0, azimuth_deg % 360, is_known & (np.abs(azimuth_deg) <= 360), rank)
