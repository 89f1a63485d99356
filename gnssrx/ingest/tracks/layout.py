"""What the reader and the writer of tracks files share. docs/tracks-format.md specifies the format."""

FORMAT, FORMAT_VERSION = "gnssrx.tracks", 2
SETTING_NAMES = (
    "systems", "satellites", "prns", "peaks", "mitigate",
    "spacing_chips", "pll_bandwidth_hz", "fll_bandwidth_hz", "dll_bandwidth_hz",
)  # fmt: skip
