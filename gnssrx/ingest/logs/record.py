"""The result of every log reader: epochs, and series of values that refer to them by index.

Satellites and signals are 16-bit codes, so that readers stay vectorised. A satellite code has the system letter in its
high byte and the number in its low byte. A signal code is the two characters of the RINEX code. Zero means none.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gnssrx.navigation.ephemeris import NavigationData
from gnssrx.navigation.gps_time import Floats

RAW_MEASUREMENTS = (
    "pseudorange_m", "pseudorange_sigma_m", "carrier_phase_cycles", "doppler_hz", "loss_of_lock", "frequency_channel",
    "discontinuity",
)  # fmt: skip
GPS = ord("G")
_SERIES_DTYPES = (np.int32, np.uint16, np.uint16, np.float64)

type Integers = NDArray[np.int64]


class Series(NamedTuple):
    """Values of one observable, each with its epoch index, satellite code and signal code."""

    observable: str
    epoch: NDArray[np.int32]
    satellite: NDArray[np.uint16]
    signal: NDArray[np.uint16]
    value: Floats

    @property
    def key(self) -> Integers:
        """A sort key that orders by epoch, satellite and signal."""
        return self.epoch.astype(np.int64) << 32 | self.satellite.astype(np.int64) << 16 | self.signal

    def take(self, rows: Any) -> Series:
        return Series(self.observable, self.epoch[rows], self.satellite[rows], self.signal[rows], self.value[rows])


class NavigationWords(NamedTuple):
    """Broadcast message words as a receiver logged them, ten per row, padded with zeros.

    GPS and QZSS LNAV rows hold 24-bit data words without parity. Galileo I/NAV, BeiDou D1/D2 and GLONASS rows hold
    the 32-bit words of RXM-SFRBX. Word 4 of a GLONASS row is the frequency channel plus 7.
    """

    epoch: NDArray[np.int32]
    satellite: NDArray[np.uint16]
    signal: NDArray[np.uint16]
    words: NDArray[np.uint32]


class Spectra(NamedTuple):
    """The receiver's RF spectra. `power_db[row, bin]` is measured after an amplifier of `gain_db[row]`."""

    epoch: NDArray[np.int32]
    centre_hz: Floats
    span_hz: Floats
    gain_db: Floats
    power_db: NDArray[np.float32]


@dataclass
class Log:
    """A whole log, or one chunk of a stream.

    Attributes:
        source: Name of the input.
        time_s: Elapsed time of each epoch. It never decreases.
        gps_ns: The receiver's clock at each epoch, to which its pseudoranges refer, or `UNKNOWN_NS`.
        series: The values.
        navigation_words: Undecoded broadcast messages.
        spectra: RF spectra.
        navigation: Ephemerides that the receiver decoded.
        skipped_byte_count: Bytes that belong to no readable message.
    """

    source: str
    time_s: Floats
    gps_ns: Integers
    series: list[Series] = field(default_factory=list)
    navigation_words: NavigationWords | None = None
    spectra: Spectra | None = None
    navigation: NavigationData | None = None
    skipped_byte_count: int = 0

    def add(
        self,
        observable: str,
        epoch: ArrayLike,
        satellite: ArrayLike,
        signal: ArrayLike,
        value: ArrayLike,
        where: Any = True,
    ) -> None:
        """Append the finite values that `where` selects. The arguments are broadcast against each other."""
        series = build_series(observable, epoch, satellite, signal, value, where)
        if len(series.value):
            self.series.append(series)

    def gather(self, observable: str) -> Series:
        """Return all values of `observable`, in the order of addition."""
        return concatenate_series(observable, [part for part in self.series if part.observable == observable])

    def get_values(self, observable: str, like: Series) -> Floats:
        """Return `observable` at the epoch, satellite and signal of each row of `like`, or NaN where it is absent."""
        series = sort_series(self.gather(observable))
        if not len(series.value):
            return np.full(len(like.value), np.nan)
        keys, expected_keys = series.key, like.key
        rows = np.searchsorted(keys, expected_keys).clip(None, len(keys) - 1)
        return np.where(keys[rows] == expected_keys, series.value[rows], np.nan)


def build_series(
    observable: str, epoch: ArrayLike, satellite: ArrayLike, signal: ArrayLike, value: ArrayLike, where: Any = True
) -> Series:
    """Broadcast the arguments, and keep the finite values that `where` selects."""
    *columns, is_kept = np.broadcast_arrays(epoch, satellite, signal, value, np.isfinite(value) & where)
    kept: list[Any] = [
        column[is_kept].astype(dtype, copy=False) for column, dtype in zip(columns, _SERIES_DTYPES, strict=True)
    ]
    return Series(observable, *kept)


def concatenate_series(observable: str, parts: Sequence[Series]) -> Series:
    if len(parts) == 1:
        return parts[0]
    columns: list[Any] = [
        np.concatenate([np.empty(0, dtype), *(part[index] for part in parts)])
        for index, dtype in enumerate(_SERIES_DTYPES, start=1)
    ]
    return Series(observable, *columns)


def sort_series(series: Series) -> Series:
    """Sort by epoch, satellite and signal, and keep the first of the values that share all three."""
    keys = series.key
    if np.all(keys[1:] > keys[:-1]):
        return series
    order = np.argsort(keys, kind="stable")
    return series.take(order[np.diff(keys[order], prepend=-1) != 0])


def concatenate_rows[Rows: (NavigationWords, Spectra)](parts: Sequence[Rows]) -> Rows | None:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


def merge_navigation(parts: Iterable[NavigationData | None]) -> NavigationData | None:
    merged = None
    for part in filter(None, parts):
        merged = merged or NavigationData()
        merged.merge(part)
    return merged


def concatenate_logs(chunks: Iterable[Log]) -> Log:
    """Join one or more consecutive chunks of a stream into one log."""
    logs = list(chunks)
    series: dict[str, list[Series]] = {}
    words, spectra, first_epoch = [], [], 0
    for log in logs:
        for part in log.series:
            series.setdefault(part.observable, []).append(part._replace(epoch=part.epoch + first_epoch))
        if log.navigation_words is not None:
            words.append(log.navigation_words._replace(epoch=log.navigation_words.epoch + first_epoch))
        if log.spectra is not None:
            spectra.append(log.spectra._replace(epoch=log.spectra.epoch + first_epoch))
        first_epoch += len(log.time_s)
    return Log(
        logs[0].source,
        np.concatenate([log.time_s for log in logs]),
        np.concatenate([log.gps_ns for log in logs]),
        [concatenate_series(name, series.pop(name)) for name in sorted(series)],
        concatenate_rows(words),
        concatenate_rows(spectra),
        merge_navigation(log.navigation for log in logs),
        sum(log.skipped_byte_count for log in logs),
    )


def encode_satellite(name: str) -> int:
    return ord(name[0]) << 8 | int(name[1:] or 0)


def decode_satellite(code: int) -> str:
    return (chr(code >> 8) if code >> 8 else "") + (f"{code & 255:02}" if code & 255 else "")


def encode_signal(name: str) -> int:
    return int.from_bytes(name.encode("ascii").ljust(2, b"\0"), "big")


def decode_signal(code: int) -> str:
    return code.to_bytes(2, "big").rstrip(b"\0").decode("ascii")
