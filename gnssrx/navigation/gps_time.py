"""GPS time. A `gps_s` is float64 seconds since 1980-01-06, with 0.25 µs resolution; a `gps_ns` is the same in int64."""

from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]

GPS_EPOCH = datetime(1980, 1, 6)
DAY_S = 86_400
WEEK_S = 604_800
SECOND_NS = 1_000_000_000
WEEK_NS = WEEK_S * SECOND_NS
ERA_WEEKS = 1024
UNKNOWN_NS = np.iinfo(np.int64).min
"""The `gps_ns` of a time that is not known. It is NumPy's NaT."""

_EPOCH64 = np.datetime64(GPS_EPOCH, "ns")
# The UTC months that followed a leap second.
_LEAP_MONTHS = (
    "1981-07", "1982-07", "1983-07", "1985-07", "1988-01", "1990-01", "1991-01", "1992-07", "1993-07",
    "1994-07", "1996-01", "1997-07", "1999-01", "2006-01", "2009-01", "2012-07", "2015-07", "2017-01",
)  # fmt: skip
_LEAPS_S = (np.array(_LEAP_MONTHS, "datetime64[ns]") - _EPOCH64) / np.timedelta64(1, "s")


def get_leap_seconds(utc_s: ArrayLike) -> Any:
    """Return GPS time minus UTC at `utc_s`, a UTC date as calendar seconds since 1980-01-06."""
    return np.searchsorted(_LEAPS_S, np.asarray(utc_s), side="right")


def convert_gps_s_to_utc_s(gps_s: Any) -> Any:
    """Return the UTC date at `gps_s` as calendar seconds since 1980-01-06."""
    return gps_s - get_leap_seconds(gps_s - get_leap_seconds(gps_s))


def convert_datetime_to_gps_s(date: datetime) -> float:
    """Convert `date`, which is GPS time if it is naive. An aware one is civil time, and leap seconds are added."""
    if date.tzinfo is None:
        return (date - GPS_EPOCH).total_seconds()
    utc_s = convert_datetime_to_gps_s(date.astimezone(UTC).replace(tzinfo=None))
    return utc_s + int(get_leap_seconds(utc_s))


def convert_gps_s_to_datetime(gps_s: float) -> datetime:
    """Return `gps_s` as a naive datetime on the GPS time scale."""
    return GPS_EPOCH + timedelta(seconds=float(gps_s))


def convert_gps_ns_to_datetime64(gps_ns: ArrayLike) -> NDArray[np.datetime64]:
    return np.asarray(_EPOCH64 + np.asarray(gps_ns, np.int64).view("timedelta64[ns]"))


def convert_datetime64_to_gps_ns(dates: ArrayLike) -> NDArray[np.int64]:
    return np.asarray(np.asarray(dates, "datetime64[ns]") - _EPOCH64).view(np.int64)


def convert_unix_ms_to_gps_ns(unix_ms: NDArray[np.int64]) -> NDArray[np.int64]:
    """Convert `unix_ms`, which counts UTC, by adding leap seconds."""
    utc_ns = convert_datetime64_to_gps_ns(unix_ms.astype("datetime64[ms]"))
    return np.asarray(utc_ns + get_leap_seconds(utc_ns / SECOND_NS) * SECOND_NS, np.int64)


def wrap_week(difference_s: Any) -> Any:
    """Reduce `difference_s`, a difference of two times of week, to within half a week of zero."""
    return difference_s - WEEK_S * np.round(difference_s / WEEK_S)


def resolve_truncated_week(week: int, bit_count: int, near_week: int) -> int:
    """Return the week nearest to `near_week` whose low `bit_count` bits equal `week`."""
    half_range = 1 << bit_count - 1
    return near_week + (week - near_week + half_range) % (2 * half_range) - half_range


def resolve_week(week: int, near_gps_s: float | None = None) -> int:
    """Resolve the rollover of a ten-bit `week`: near to `near_gps_s`, or else the latest that is not in the future."""
    if near_gps_s is None:
        this_week = int(convert_datetime_to_gps_s(datetime.now(UTC)) // WEEK_S)
        return this_week - (this_week - week) % ERA_WEEKS
    week %= ERA_WEEKS
    return week + ERA_WEEKS * max(round((near_gps_s / WEEK_S - week) / ERA_WEEKS), 0)
