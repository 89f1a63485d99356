"""What a sidecar or header says, and the checks that all their readers share.

A reader raises ValueError with the bare cause; `translate_parse_errors` adds the file's name and what to try.
"""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path, PureWindowsPath

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.samples import SampleFormat
from gnssrx.ingest.samples.byte_sources import ByteSource
from gnssrx.ingest.samples.gaps import SegmentStart
from gnssrx.ingest.samples.multiplex import check_channel
from gnssrx.signals.bands import L1_HZ

MAX_KEY_VALUE_BYTES = 65_536

_DEFAULT_BANDWIDTH_HZ = 100e6


@dataclass(frozen=True)
class Sidecar:
    """A recording as its metadata describes it. Fields that the metadata omits are None."""

    path: Path
    kind: str
    """A label for messages, such as "SigMF metadata x.sigmf-meta"."""
    data_path: Path
    spans: tuple[tuple[int, int], ...]
    """The (offset_bytes, length_bytes) that hold the samples, in order and within the file's real size."""
    format: SampleFormat | None = None
    rate_hz: float | None = None
    if_hz: float | None = None
    conjugate: bool | None = None
    start_time: datetime | None = None
    """UTC."""
    centre_hz: float | None = None
    """The centre frequency of the recorded band."""
    word_format: SampleFormat | None = None
    """The real format of a flat array, whose values may also be interleaved I and Q. `format` is then None."""
    channel_count: int = 1
    """The number of interleaved channels, if they all have one named format."""
    segment_starts: tuple[SegmentStart, ...] = ()
    """Sample counters and timestamps, which declare gaps."""
    other_data_paths: tuple[Path, ...] = ()
    """The other data files that the metadata lists."""
    open_samples: Callable[[], ByteSource] | None = field(default=None, compare=False, repr=False)
    """Opens the samples if they must be decompressed or interleaved. `spans` is then empty."""


@contextlib.contextmanager
def translate_parse_errors(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GnssrxError(f"{error.filename or path}: {error.strerror}. Check its name and permissions.") from None
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else " ".join(str(error).split())[:240]
        raise GnssrxError(
            f"{path} is not usable as {kind}: {cause.rstrip('.')}.\n"
            "Correct it, or pass the raw samples with `format`, `rate_hz` and `if_hz`."
        ) from None


def check_size(size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise ValueError(f"its {size_bytes:,} bytes are over the limit of {max_bytes:,}")


def read_bounded(path: Path, max_bytes: int) -> bytes:
    check_size(path.stat().st_size, max_bytes)
    return path.read_bytes()


def read_key_values(path: Path) -> dict[str, str]:
    """Return the `KEY = value` lines of a text file, in upper case."""
    lines = read_bounded(path, MAX_KEY_VALUE_BYTES).decode("utf-8-sig", "replace").upper().splitlines()
    return {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}


def parse_number(value: object, name: str, *, positive: bool = False) -> float:
    """Return a finite number from a number or a string. `name` is the field's name, for errors."""
    if value is None:
        raise ValueError(f"{name} is missing")
    with contextlib.suppress(ValueError):
        parsed = float(str(value))
        if abs(parsed) < 1e20 and (parsed > 0 or not positive):
            return parsed
    raise ValueError(f"{name} is {str(value)[:40]!r}, not a {'positive ' * positive}number")


def parse_integer(value: object, name: str, minimum: int = 0, maximum: int = 2**63) -> int:
    parsed = value if type(value) is int else parse_number(value, name)
    if parsed != math.floor(parsed) or not minimum <= parsed <= maximum:
        bounds = f"of {minimum} or more" if maximum == 2**63 else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} is {str(value)[:40]}, not an integer {bounds}")
    return int(parsed)


def parse_utc_time(text: object, path: Path) -> datetime | None:
    """Parse an ISO 8601 time, by default in UTC. Tracking does not need it, so an invalid one is only logged."""
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(str(text).upper())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        logging.getLogger(__name__).info("%s: the start time %r is invalid and is ignored.", path, text)
        return None


def resolve_sibling_path(path: Path, name: str) -> Path:
    """Return the file `name` in the directory of the sidecar `path`. A directory in `name` is ignored."""
    return path.with_name(PureWindowsPath(name).name or "?")


def resolve_data_path(path: Path, named: Path, given: Path | None) -> Path:
    """Return the data file of the sidecar `path`: `named`, or else `given` if it and the sidecar were both renamed."""
    if not named.is_file():
        if given is None or path.stem.lower() not in (given.stem.lower(), given.name.lower()):
            raise ValueError(f"its data file {named.name} is not in the same directory")
        return given
    if given is not None and not named.samefile(given):
        raise ValueError(f"it describes {named.name}, not {given.name}")
    return given or named


def contains_l1(centre_hz: float | None, rate_hz: float | None, is_complex: bool) -> bool:
    """Return whether the band can contain L1. Real samples may alias it from up to `rate_hz` away."""
    return centre_hz is None or abs(L1_HZ - centre_hz) < (rate_hz or _DEFAULT_BANDWIDTH_HZ) / (1 + is_complex)


def compute_l1_if_hz(centre_hz: float | None, layout: SampleFormat | None) -> float | None:
    """Return the IF of L1 if `centre_hz` maps to 0 Hz. A zero IF of real samples only names the band: None."""
    if centre_hz is None or (centre_hz == L1_HZ and not (layout and layout.is_complex)):
        return None
    return round(L1_HZ - centre_hz, 5)


def select_l1_channel(centres_hz: Sequence[float], channel: int | None) -> int:
    """Return the index of `channel`, which counts from 1, or by default that of the centre nearest to L1."""
    if channel is None:
        return min(range(len(centres_hz)), key=lambda index: abs(L1_HZ - centres_hz[index]))
    check_channel(channel, len(centres_hz))
    return channel - 1
