"""The identity of a tracking channel."""

from typing import NamedTuple


class ChannelId(NamedTuple):
    """A RINEX satellite name, a `Signal.name`, and the index of the correlation peak: 0 for the first."""

    satellite: str
    signal: str
    peak_index: int = 0

    @property
    def name(self) -> str:
        """The key in `Tracks.satellites` and the group in a tracks file: "G05", or "G05_2" for a second peak."""
        return f"{self.satellite}_{self.peak_index + 1}" if self.peak_index else self.satellite


def parse_channel_name(name: str) -> tuple[str, int]:
    """Return the satellite and the peak index of a `ChannelId.name`."""
    satellite, _, peak_number = name.partition("_")
    return satellite, int(peak_number or 1) - 1
