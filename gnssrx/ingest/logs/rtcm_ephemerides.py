"""RTCM 3 ephemeris messages and dates, parsed by pyrtcm."""

import math
from typing import Any, NamedTuple

from pyrtcm import RTCMMessage, RTCMMessageError, RTCMParseError, RTCMTypeError

from gnssrx.ingest.logs import decoded_ephemerides as records
from gnssrx.ingest.logs.rinex_nav import build_ephemeris
from gnssrx.navigation.ephemeris import EphemerisRecord
from gnssrx.navigation.gps_time import DAY_S, WEEK_S, get_leap_seconds, resolve_week
from gnssrx.navigation.messages.inav import INAV_DATA_SOURCES, convert_sisa_m

GLONASS_EPHEMERIS, SYSTEM_PARAMETERS = 1020, 1013
MOSCOW_OFFSET_S = 3 * 3600
_GPS_EPOCH_MJD = 44_244
_WEEK_BOUNDARY_MARGIN_S = 1800


class _KeplerianFields(NamedTuple):
    """Numbers of RTCM data fields. `orbit` is in RINEX order, and `first_week` is None for a ten-bit week."""

    system: str
    satellite: int
    week: int
    first_week: int | None
    toc: int
    orbit: tuple[int, ...]


_GALILEO = _KeplerianFields("E", 252, 289, 1024, 293, (296, 295, 294, 290, *range(297, 312), 292))
_KEPLERIAN_MESSAGES = {
    1019: _KeplerianFields("G", 9, 76, None, 81, (84, 83, 82, 71, *range(86, 101), 79)),
    1042: _KeplerianFields("C", 488, 489, 1356, 493, (496, 495, 494, 492, *range(498, 513), 491)),
    1044: _KeplerianFields("J", 429, 452, None, 430, (433, 432, 431, *range(434, 451))),
    1045: _GALILEO,
    1046: _GALILEO,
}


class RtcmNavigationMessage:
    """One message of type 1013, 1019, 1020, 1042, 1044, 1045 or 1046. Raises ValueError if it is malformed."""

    def __init__(self, message_type: int, payload: bytes) -> None:
        self._type = message_type
        try:
            self._message = RTCMMessage(payload)
        except (RTCMMessageError, RTCMParseError, RTCMTypeError) as error:
            raise ValueError(str(error)) from error

    def __getitem__(self, field_number: int) -> Any:
        return getattr(self._message, f"DF{field_number:03}")

    def estimate_gps_s(self, near_gps_s: float | None) -> float | None:
        """Return the time within hours, if the message gives it. `near_gps_s` selects the era of a ten-bit week."""
        if self._type == SYSTEM_PARAMETERS:
            return float((self[51] - _GPS_EPOCH_MJD) * DAY_S + self[52]) if self[51] > _GPS_EPOCH_MJD else None
        if (fields := _KEPLERIAN_MESSAGES.get(self._type)) is None:
            return None
        # Near the week's boundary, the week field may refer to either side of it.
        if not _WEEK_BOUNDARY_MARGIN_S < (toc_s := self[fields.toc]) < WEEK_S - _WEEK_BOUNDARY_MARGIN_S:
            return None
        week = self[fields.week]
        return float(
            (resolve_week(week, near_gps_s) if fields.first_week is None else fields.first_week + week) * WEEK_S + toc_s
        )

    def build_record(self, gps_s: float) -> EphemerisRecord | None:
        """Return the ephemeris, which was received at about `gps_s`. Raises ValueError if it is implausible."""
        if self._type == GLONASS_EPHEMERIS:
            return self._build_glonass_record(gps_s)
        if (fields := _KEPLERIAN_MESSAGES.get(self._type)) is None:
            return None
        toc_s, sent_s = gps_s + math.remainder(self[fields.toc] - gps_s, WEEK_S), gps_s % WEEK_S
        match self._type:
            case 1019:
                accuracy_m, fit_h = records.convert_ura_m(self[77]), 6 if self[137] else 4
                rest = [self[78], 0, self[103], accuracy_m, self[102], self[101], self[85], sent_s, fit_h]
            case 1044:
                rest = [
                    self[451],
                    0,
                    0,
                    records.convert_ura_m(self[453]),
                    self[454],
                    self[455],
                    self[456],
                    sent_s,
                    self[457],
                ]
            case 1042:
                rest = [
                    0,
                    0,
                    0,
                    records.convert_ura_m(self[490]),
                    self[515],
                    self[513] / 1e9,
                    self[514] / 1e9,
                    sent_s,
                    self[497],
                ]
            case 1045:
                health = self[314] << 4 | self[315] << 3
                rest = [
                    records.GALILEO_FNAV_SOURCES,
                    0,
                    0,
                    convert_sisa_m(self[291]),
                    health,
                    self[312],
                    0,
                    sent_s,
                ]
            case _:
                health, accuracy_m = (
                    self[316] << 7 | self[317] << 6 | self[287] << 1 | self[288],
                    convert_sisa_m(self[286]),
                )
                rest = [INAV_DATA_SOURCES, 0, 0, accuracy_m, health, self[312], self[313], sent_s]
        satellite = f"{fields.system}{self[fields.satellite]:02}"
        return records.build_keplerian_record(satellite, round(toc_s), [self[number] for number in fields.orbit], rest)

    def _build_glonass_record(self, gps_s: float) -> EphemerisRecord:
        utc_s = gps_s - int(get_leap_seconds(gps_s))
        toe_utc_s = round(utc_s + math.remainder(self[110] * 900 - MOSCOW_OFFSET_S - utc_s, DAY_S))
        values = [
            -self[124] * 2.0**-30, self[121] * 2.0**-40, utc_s % WEEK_S,
            self[112], self[111], self[113], self[108],
            self[115], self[114], self[116], self[40] - 7,
            self[118], self[117], self[119], self[126],
        ]  # fmt: skip
        return build_ephemeris(f"R{self[38]:02}", toe_utc_s, values)
