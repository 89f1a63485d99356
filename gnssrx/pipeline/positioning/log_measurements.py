"""The measurements and the navigation message frames in a receiver log."""

from collections.abc import Collection
from typing import Any

import numpy as np

from gnssrx.ingest.logs.record import Log, decode_satellite, encode_signal
from gnssrx.ingest.logs.signal_codes import select_l1_signals
from gnssrx.navigation.gps_time import SECOND_NS, UNKNOWN_NS
from gnssrx.navigation.measurements.record import RangeMeasurements, build_range_measurements
from gnssrx.navigation.messages.assembly import MESSAGE_PARSERS, ReceivedFrame
from gnssrx.navigation.systems import RANGING_CODES, Names

_OBSERVABLE_BY_FIELD = {
    "carrier_phase_cycles": "carrier_phase_cycles",
    "doppler_hz": "doppler_hz",
    "cn0_dbhz": "cn0_dbhz",
    "sigma_m": "pseudorange_sigma_m",
}
_RANGING_KEYS = [ord(system) << 16 | encode_signal(code) for system, codes in RANGING_CODES.items() for code in codes]


def _decode_satellites(codes: Any) -> Names:
    unique_codes, index = np.unique(codes, return_inverse=True)
    return np.array([decode_satellite(code) for code in unique_codes.tolist()], "U3")[index]


def extract_ranges(log: Log) -> RangeMeasurements:
    """Return one L1 measurement per epoch and satellite of `log`, for each of `PVT_SYSTEMS`."""
    code = log.gather("pseudorange_m")
    is_ranging = np.isin(code.satellite.astype(np.int64) >> 8 << 16 | code.signal, _RANGING_KEYS)
    code = code.take(is_ranging & (code.satellite & 255 < 100) & (log.gps_ns[code.epoch] != UNKNOWN_NS))
    code = select_l1_signals(code)
    columns = {name: log.get_values(observable, code) for name, observable in _OBSERVABLE_BY_FIELD.items()}
    satellite = _decode_satellites(code.satellite)
    return build_range_measurements(log.time_s, log.gps_ns, code.epoch, satellite, code.value, **columns)


def extract_frames(log: Log, systems: Collection[str]) -> list[ReceivedFrame]:
    """Return the frames in `log` of the letters in `systems` that pass their integrity check, in log order."""
    timed_epochs = np.flatnonzero(log.gps_ns != UNKNOWN_NS)
    if log.navigation_words is None or not len(timed_epochs):
        return []
    epoch, codes, _, words = log.navigation_words
    is_valid = np.zeros(len(epoch), bool)
    for system in MESSAGE_PARSERS.keys() & systems:
        rows, check_frames = codes >> 8 == ord(system), MESSAGE_PARSERS[system].check_frames
        is_valid[rows] = check_frames(words[rows]) if check_frames else True
    epoch = epoch[is_valid]
    near_gps_s = log.gps_ns[timed_epochs[np.searchsorted(timed_epochs, epoch).clip(None, len(timed_epochs) - 1)]]
    columns = _decode_satellites(codes[is_valid]), log.time_s[epoch], near_gps_s / SECOND_NS, words[is_valid]
    return [ReceivedFrame(*values) for values in zip(*(column.tolist() for column in columns), strict=True)]
