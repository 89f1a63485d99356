"""A `Log` from values that each carry their own date, as in the JSON and CSV files of public data sets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.compression import FileContent, normalise_text
from gnssrx.ingest.logs.record import Log
from gnssrx.navigation.gps_time import SECOND_NS, UNKNOWN_NS, convert_datetime64_to_gps_ns, get_leap_seconds


class DatedValues(NamedTuple):
    """Values of one observable. The arrays are broadcast against each other, and NaN means no value."""

    observable: str
    gps_ns: NDArray[np.int64]
    satellite: ArrayLike
    signal: ArrayLike
    value: ArrayLike


def parse_dates_gps_ns(texts: Any, utc_offset_h: float | None) -> NDArray[np.int64]:
    """Parse ISO dates that are `utc_offset_h` ahead of UTC, or in GPS time for None. An unreadable one is unknown."""
    dates = pd.to_datetime(pd.Series(texts, dtype=object), format="ISO8601", utc=True, errors="coerce")
    is_known = (dates > "1980-01-06") & (dates < "2200-01-01")
    clock_ns = convert_datetime64_to_gps_ns(dates.where(is_known, dates[is_known].min()).dt.tz_localize(None))
    if utc_offset_h is not None:
        clock_ns = clock_ns - round(utc_offset_h * 3600) * SECOND_NS
        clock_ns += get_leap_seconds(clock_ns / SECOND_NS) * SECOND_NS
    return np.where(is_known, clock_ns, UNKNOWN_NS)


def build_dated_log(source: str, parts: Sequence[DatedValues]) -> Log:
    """Return a log with one epoch per distinct date. Values without a date are omitted."""
    gps_ns = np.setdiff1d(np.concatenate([[UNKNOWN_NS], *(part.gps_ns.ravel() for part in parts)]), [UNKNOWN_NS])
    log = Log(source, (gps_ns - gps_ns[:1]) / SECOND_NS, gps_ns)
    for part in parts:
        log.add(part.observable, gps_ns.searchsorted(part.gps_ns), *part[2:], part.gps_ns != UNKNOWN_NS)
    if not log.series:
        raise GnssrxError(f"{source}: holds no measurement with a readable date, such as 2024-09-10 12:00:00.")
    return log


def parse_json_object(content: FileContent) -> dict[str, Any]:
    try:
        document = orjson.loads(normalise_text(content.data))
    except orjson.JSONDecodeError as error:
        raise GnssrxError(f"{content.name}: is not JSON, or is truncated ({error}). Fetch the file again.") from None
    if not isinstance(document, dict):
        raise GnssrxError(f"{content.name}: holds no JSON object. Check that the pattern matches the right files.")
    return document
