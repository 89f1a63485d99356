"""The time tags of UBX messages, which give a time of week or none, and a false one during a cold start."""

import numpy as np

from gnssrx.ingest.logs.decoder import NO_OFFSET, WeekTags
from gnssrx.ingest.logs.frames import Frames, define_record
from gnssrx.navigation.gps_time import DAY_S, SECOND_NS, WEEK_S, convert_datetime64_to_gps_ns

RXM_RAW, RXM_MEASX, RXM_RAWX = 0x0210, 0x0214, 0x0215
NAV_POSLLH, NAV_STATUS, NAV_SOL, NAV_PVT, NAV_CLOCK = 0x0102, 0x0103, 0x0106, 0x0107, 0x0122
NAV_SVINFO, NAV_SAT, NAV_SIG, NAV2_SAT, NAV2_SIG = 0x0130, 0x0135, 0x0143, 0x2935, 0x2943
RAWX_HEADER = define_record(16, tow_s=("f8", 0), week=("u2", 8), status=("u1", 12))

_NAV_POSECEF, _NAV_DOP, _NAV_TIMEGPS, _NAV_TIMEUTC, _NAV_EOE = 0x0101, 0x0104, 0x0120, 0x0121, 0x0161
# These start with the time of week.
_TIMED_TYPES = (
    _NAV_POSECEF, NAV_POSLLH, _NAV_DOP, _NAV_TIMEGPS, _NAV_TIMEUTC, _NAV_EOE, NAV_STATUS, NAV_SOL, NAV_PVT, NAV_CLOCK,
    NAV_SVINFO, NAV_SAT, NAV_SIG, NAV2_SAT, NAV2_SIG,
)  # fmt: skip
_NAV_HEADER = define_record(4, tow_ms=("u4", 0))
_RAW_HEADER = define_record(8, tow_ms=("i4", 0), week=("i2", 4))
_MEASX_HEADER = define_record(44, tow_ms=("u4", 4))
_WEEK_HEADER = define_record(12, week=("i2", 8), valid=("u1", 11))
_PVT_DATE = define_record(12, year=("u2", 4), month=("u1", 6), day=("u1", 7), valid=("u1", 11))
_UTC_DATE = define_record(20, year=("u2", 12), month=("u1", 14), day=("u1", 15), valid=("u1", 19))
_MAX_WEEK = 9999


class UbxTagReader:
    """RXM-MEASX, and raw measurements without a week, give tags only until a message with a reliable time occurs."""

    def __init__(self) -> None:
        self._first_reliable_offset = NO_OFFSET

    def read_time_tags(self, frames: Frames, stream_offset: int) -> WeekTags:
        nav_start, nav = frames.select_type(*_TIMED_TYPES).read_headers(_NAV_HEADER)
        nav_tow_s, nav_week = nav["tow_ms"] / 1e3, np.zeros(len(nav))
        for message_type, mask in ((_NAV_TIMEGPS, 3), (NAV_SOL, 12)):
            start, header = frames.select_type(message_type).read_headers(_WEEK_HEADER)
            nav_week[np.searchsorted(nav_start, start)] = np.where(header["valid"] & mask == mask, header["week"], 0)
        for message_type, layout in ((NAV_PVT, _PVT_DATE), (_NAV_TIMEUTC, _UTC_DATE)):
            start, header = frames.select_type(message_type).read_headers(layout)
            months = (np.clip(header["year"].astype(np.int64), 1980, 2200) - 1970) * 12 + header["month"] - 1
            month_s = convert_datetime64_to_gps_ns(months.astype("datetime64[M]")) / SECOND_NS
            rows = np.searchsorted(nav_start, start)
            week = np.round((month_s + (header["day"] - 0.5) * DAY_S - nav_tow_s[rows]) / WEEK_S)
            nav_week[rows] = np.where(header["valid"] & 3 == 3, week, 0)
        rawx_start, rawx = frames.select_type(RXM_RAWX).read_headers(RAWX_HEADER)
        raw_start, raw = frames.select_type(RXM_RAW).read_headers(_RAW_HEADER)
        measx_start, measx = frames.select_type(RXM_MEASX).read_headers(_MEASX_HEADER)
        start = np.concatenate([nav_start, rawx_start, raw_start, measx_start])
        tow_s = np.concatenate([nav_tow_s, rawx["tow_s"], raw["tow_ms"] / 1e3, measx["tow_ms"] / 1e3])
        week = np.concatenate([nav_week, rawx["week"], raw["week"], np.zeros(len(measx))])
        week = np.where((week > 0) & (week <= _MAX_WEEK), week, 0)
        is_raw = np.arange(len(start)) >= len(nav)
        is_reliable = ~is_raw | (week > 0)
        self._first_reliable_offset = int((stream_offset + start[is_reliable]).min(initial=self._first_reliable_offset))
        is_tag = (
            (is_reliable | (stream_offset + start < self._first_reliable_offset)) & (tow_s >= 0) & (tow_s <= WEEK_S)
        )
        tow_ns = np.round(tow_s[is_tag] * SECOND_NS).astype(np.int64)
        return WeekTags(start[is_tag], tow_ns, week[is_tag].astype(np.int64), (is_raw & is_reliable)[is_tag])
