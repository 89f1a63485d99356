"""Satellite and signal codes of u-blox identifiers."""

import numpy as np
from numpy.typing import NDArray

from gnssrx.ingest.logs.record import encode_satellite, encode_signal

GNSS_GPS, GNSS_GALILEO, GNSS_BEIDOU, GNSS_QZSS, GNSS_GLONASS = 0, 2, 3, 5, 6
_SYSTEMS = {0: "G", 1: "S", 2: "E", 3: "C", 5: "J", 6: "R", 7: "I"}
_SIGNALS = {
    0: {0: "1C", 3: "2L", 4: "2S", 6: "5I", 7: "5Q"},
    1: {0: "1C"},
    2: {0: "1C", 1: "1B", 3: "5I", 4: "5Q", 5: "7I", 6: "7Q", 8: "6B", 9: "6C", 10: "6A"},
    3: {0: "2I", 1: "2I", 2: "7I", 3: "7I", 4: "6I", 5: "1P", 6: "1D", 7: "5P", 8: "5D", 10: "6I"},
    5: {0: "1C", 1: "1Z", 4: "2S", 5: "2L", 8: "5I", 9: "5Q", 12: "1E"},
    6: {0: "1C", 2: "2C"},
    7: {0: "5A"},
}
# Older messages number all systems in one range: (first, last, gnssId, svId of the first).
_LEGACY_RANGES = (
    (1, 32, 0, 1), (33, 64, 3, 6), (65, 96, 6, 1), (120, 158, 1, 120),
    (159, 163, 3, 1), (193, 202, 5, 1), (211, 246, 2, 1),
)  # fmt: skip


def _build_tables() -> tuple[NDArray[np.uint16], NDArray[np.uint16], NDArray[np.uint8]]:
    satellites, signals = np.zeros((2, 256, 256), np.uint16)
    for gnss_id, letter in _SYSTEMS.items():
        for number in range(1, 100):
            satellites[gnss_id, number + (100 if letter == "S" else 0)] = encode_satellite(f"{letter}{number}")
        for signal_id, name in _SIGNALS[gnss_id].items():
            signals[gnss_id, signal_id] = encode_signal(name)
    legacy = np.zeros((2, 256), np.uint8)
    for first, last, gnss_id, sv_id in _LEGACY_RANGES:
        legacy[0, first : last + 1], legacy[1, first : last + 1] = gnss_id, np.arange(sv_id, sv_id + last + 1 - first)
    return satellites, signals, legacy


# Indexed by [gnssId, svId], by [gnssId, sigId], and by [0 for gnssId or 1 for svId, legacy number].
SATELLITE_CODES, SIGNAL_CODES, LEGACY_IDS = _build_tables()
