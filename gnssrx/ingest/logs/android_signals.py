"""Per-signal values of Android rows: C/N0, raw measurements, direction and AGC."""

import string
from typing import Any, NamedTuple

import numpy as np

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.ingest.logs.android_rows import Rows
from gnssrx.ingest.logs.record import Integers
from gnssrx.ingest.logs.slips import HALF_CYCLE, SLIP
from gnssrx.navigation.gps_time import DAY_S, SECOND_NS, UNKNOWN_NS, WEEK_NS, Floats, get_leap_seconds
from gnssrx.signals.bands import L1_HZ

_GPS, _SBAS, _GLONASS, _QZSS, _BEIDOU, _GALILEO, _NAVIC = range(1, 8)
# Indexed by ConstellationType.
_LETTERS = np.array([0, *b"GSRJCEI"])
_SVID_OFFSET = np.array([0, 0, 100, 0, 192, 0, 0, 0])
_MAX_NUMBER = np.array([0, 32, 58, 32, 14, 63, 50, 18])  # A GLONASS Svid of 93 to 106 is a frequency channel.
_DEFAULT_HZ = np.array([np.nan, L1_HZ, L1_HZ, 1602e6, L1_HZ, 1561.098e6, L1_HZ, 1176.45e6])
_BANDS_MHZ = {
    1176.45: "5", 1191.795: "8", 1207.14: "7", 1227.6: "2", 1246: "2",
    1268.52: "6", 1278.75: "6", 1561.098: "2", 1575.42: "1", 1602: "1", 2492.028: "9",
}  # fmt: skip
_MAX_BAND_OFFSET_HZ = 8e6
_GLONASS_L1_HZ, _GLONASS_L1_SPACING_HZ = 1602e6, 562.5e3
_CODE_LOCK, _TOW, _MS_AMBIGUOUS, _GLONASS_DAY = 1 | 1024 | 2048 | 65536, 8 | 16384, 16, 128 | 32768
_ADR_VALID, _ADR_BREAK, _ADR_HALF_CYCLE_RESOLVED, _ADR_HALF_CYCLE_REPORTED = 1, 2 | 4, 8, 16
_MAX_TIME_UNCERTAINTY_NS = 500
METRES_PER_NS = SPEED_OF_LIGHT_M_S / SECOND_NS


class Signals(NamedTuple):
    """Per row: ConstellationType, stated frequency or NaN, band character, and codes. Zero means unknown."""

    system: Integers
    stated_hz: Floats
    band: Integers
    satellite: Integers
    signal: Integers

    @property
    def system_code(self) -> Integers:
        return np.asarray(_LETTERS[self.system] << 8)

    @property
    def is_identified(self) -> Any:
        return (self.satellite > 0) & (self.band > 0)


def identify_signals(rows: Rows) -> Signals:
    system = rows.read_integers("ConstellationType")
    system = np.where((system > 0) & (system < len(_LETTERS)), system, 0)
    stated_hz = rows.read_floats("CarrierFrequencyHz")
    frequency_hz = np.where(stated_hz > 0, stated_hz, _DEFAULT_HZ[system])
    centres_hz, bands = 1e6 * np.array(list(_BANDS_MHZ)), np.array([ord(band) for band in _BANDS_MHZ.values()])
    nearest = np.searchsorted((centres_hz[1:] + centres_hz[:-1]) / 2, frequency_hz)
    band = np.where(np.abs(frequency_hz - centres_hz[nearest]) < _MAX_BAND_OFFSET_HZ, bands[nearest], 0)
    number = rows.read_integers("Svid") - _SVID_OFFSET[system]
    satellite = np.where((number > 0) & (number <= _MAX_NUMBER[system]), _LETTERS[system] << 8 | number, 0)
    is_beidou = system == _BEIDOU
    cases = [system == _NAVIC, is_beidou & (band == ord("2")), is_beidou & (band != ord("7")), band == ord("1")]
    stated = rows.find_choices("CodeType", list(string.ascii_uppercase))
    attribute = np.where(stated >= 0, ord("A") + stated, np.select(cases, list(b"AIPC"), ord("Q")))
    return Signals(system, np.where(stated_hz > 0, stated_hz, np.nan), band, satellite, band << 8 | attribute)


def read_clock_ns(rows: Rows) -> tuple[Integers, Floats]:
    """Return GPS time by the receiver's clock, as whole nanoseconds and a fraction to add."""
    full_bias_ns = rows.read_integers("FullBiasNanos")
    bias_ns = np.nan_to_num(rows.read_floats("BiasNanos")).clip(-1e15, 1e15)
    gps_ns = rows.read_integers("TimeNanos") - full_bias_ns - np.round(bias_ns).astype(np.int64)
    is_known = (full_bias_ns < 0) & (gps_ns > 1000 * WEEK_NS) & (gps_ns < 10_000 * WEEK_NS)
    return np.where(is_known, gps_ns, UNKNOWN_NS), np.round(bias_ns) - bias_ns


def compute_raw_measurements(rows: Rows, signals: Signals) -> dict[str, tuple[Any, Any]]:
    """Return the values of each observable, and which of them are valid."""
    gps_ns, fraction_ns = read_clock_ns(rows)
    state, uncertainty_ns = rows.read_integers("State"), rows.read_floats("ReceivedSvTimeUncertaintyNanos")
    is_glonass = signals.system == _GLONASS
    # GLONASS sends the time of day in Moscow, and BeiDou's week starts 14 s late.
    moscow_lead_s = 3 * 3600 - get_leap_seconds(gps_ns / SECOND_NS)
    lead_s = np.select([is_glonass, signals.system == _BEIDOU], [moscow_lead_s, -14], 0)
    period_ns = np.where(is_glonass, DAY_S * SECOND_NS, WEEK_NS)
    transit_ns = gps_ns + lead_s * SECOND_NS - rows.read_integers("ReceivedSvTimeNanos")
    transit_ns = (transit_ns + period_ns // 2) % period_ns - period_ns // 2
    range_m = (transit_ns + fraction_ns + np.nan_to_num(rows.read_floats("TimeOffsetNanos"))) * METRES_PER_NS
    if "RawPseudorangeMeters" in rows:  # That file rounds its clock fields, by hundreds of metres.
        range_m = rows.read_floats("RawPseudorangeMeters")
    has_time = (state & np.where(is_glonass, _GLONASS_DAY, _TOW) > 0) & (state & _MS_AMBIGUOUS == 0)
    has_range = (
        has_time & (gps_ns != UNKNOWN_NS) & (state & _CODE_LOCK > 0) & (uncertainty_ns <= _MAX_TIME_UNCERTAINTY_NS)
    )
    wavelength_m = SPEED_OF_LIGHT_M_S / np.where(
        np.isnan(signals.stated_hz), _DEFAULT_HZ[signals.system], signals.stated_hz
    )
    adr_state = rows.read_integers("AccumulatedDeltaRangeState")
    has_phase = adr_state & _ADR_VALID > 0
    is_ambiguous = adr_state & (_ADR_HALF_CYCLE_REPORTED | _ADR_HALF_CYCLE_RESOLVED) == _ADR_HALF_CYCLE_REPORTED
    indicator = SLIP * (adr_state & _ADR_BREAK > 0) + HALF_CYCLE * (is_ambiguous & has_phase)
    channel = np.round((signals.stated_hz - _GLONASS_L1_HZ) / _GLONASS_L1_SPACING_HZ) + 0.0
    return {
        "pseudorange_m": (range_m, has_range),
        "pseudorange_sigma_m": (uncertainty_ns * METRES_PER_NS, has_range),
        "carrier_phase_cycles": (rows.read_floats("AccumulatedDeltaRangeMeters") / wavelength_m, has_phase),
        "doppler_hz": (-rows.read_floats("PseudorangeRateMetersPerSecond") / wavelength_m, True),
        "loss_of_lock": (indicator, indicator > 0),
        "frequency_channel": (channel, is_glonass & (channel >= -7) & (channel <= 6)),
    }
