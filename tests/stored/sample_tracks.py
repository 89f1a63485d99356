"""Deterministic tracks with every kind of channel and record. `tracks-v2.h5.gz` holds `build_tracks()`."""

import numpy as np

from gnssrx.core.interference import INTERFERENCE_DTYPE
from gnssrx.core.recording import SampleMetadata
from gnssrx.core.tracks import SECOND_PEAK_DTYPE, Event, FrontEnd, Tracks

PERIODS_S = {"E14": 4e-3, "G14": 1e-3, "G14_2": 1e-3, "J02": 1e-3, "S23": 1e-3}
SETTINGS = {"systems": "G,E,J,S", "peaks": 2, "mitigate": True, "pll_bandwidth_hz": 18.0}


def build_rows(name, duration_s, tap_count):
    index = np.arange(round(duration_s / PERIODS_S[name]))
    values = (index + sum(name.encode())) / 8
    rows = {
        "time_s": (index + ord(name[0]) / 128) * PERIODS_S[name],
        "taps": np.outer(values, np.arange(tap_count) - 1j).astype(np.complex64),
        "doppler_hz": -values.astype(np.float32),
        "carrier_phase_cycles": values * 1e6 / 3,
        "cn0_dbhz": np.full(len(index), 45, np.float32),
        "locked": index >= 5,
    }
    return rows | ({"data_prompt": (values * (2 + 1j)).astype(np.complex64)} if name[0] == "E" else {})


def build_tracks(duration_s=0.2, names=tuple(PERIODS_S), offsets_chips=(-0.5, 0.0, 0.5)):
    satellites = {name: build_rows(name, duration_s, len(offsets_chips)) for name in names}
    time_s = np.arange(round(duration_s * 100)) / 100
    spectrum = np.outer(1 + time_s[::10], np.arange(4)).astype(np.float32)
    interference = np.zeros(len(spectrum), INTERFERENCE_DTYPE)
    interference["time_s"], interference["jammer_type"] = time_s[::10], b"narrowband"
    return Tracks(
        "sky.bin",
        SampleMetadata("ci8", 4e6, 0.0, False),
        np.array(offsets_chips),
        satellites,
        FrontEnd(time_s, (1 + time_s).astype(np.float32), time_s[::10].copy(), spectrum, np.arange(-2, 2) * 1e6),
        0.0,
        duration_s,
        sorted(Event(float(rows["time_s"][5]), "lock", name) for name, rows in satellites.items()),
        second_peaks=np.array([(0.1, "G14", 1.5, 25, -3), (0.1, "E14", 2, 0, -9)], SECOND_PEAK_DTYPE),
        interference=interference,
        settings=SETTINGS,
    )


def assert_tracks_equal(actual, expected):
    np.testing.assert_equal(vars(actual.front_end), vars(expected.front_end))
    np.testing.assert_equal(actual.satellites, expected.satellites)
    np.testing.assert_equal(actual.tap_offsets_chips, expected.tap_offsets_chips)
    assert actual.second_peaks.tobytes() == expected.second_peaks.tobytes()
    assert actual.interference.tobytes() == expected.interference.tobytes()
    assert (actual.events, actual.start_s, actual.end_s) == (expected.events, expected.start_s, expected.end_s)
