"""Reading logs of any format from files, archives, directories and live inputs, whole or in chunks."""

import io
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.compression import (
    CHUNK_BYTES,
    ByteStream,
    FileContent,
    check_content_size,
    expand_archives,
    is_compressed,
    normalise_text_stream,
    read_content,
)
from gnssrx.ingest.live import STANDARD_INPUT, is_live_path, open_live_stream
from gnssrx.ingest.logs import formats, gnss_sdr, grid
from gnssrx.ingest.logs.crinex import expand_compact_rinex, is_compact_rinex
from gnssrx.ingest.logs.decoder import LogParser
from gnssrx.ingest.logs.options import LogOptions
from gnssrx.ingest.logs.record import Log, concatenate_logs
from gnssrx.ingest.matlab import list_variables
from gnssrx.navigation.gps_time import SECOND_NS, UNKNOWN_NS

KNOWN_FORMATS = (
    "RINEX observations, UBX, NMEA, RTCM 3, SBF, Android GnssLogger, GNSS-SDR tracking dumps, GRID outputs "
    "and gnssrx tracks"
)
_TEXT_TEST_BYTES = 1 << 14
_CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0e-\x1a\x7f]")

type NavigationHandler = Callable[[FileContent], object]

_logger = logging.getLogger(__name__)


def is_log(path: PathLike) -> bool:
    """Return whether `path` is a directory, an archive or a file in a log format, and so neither tracks nor samples."""
    if not Path(path).is_file():
        return Path(path).is_dir()
    detector = formats.FormatDetector()
    with Path(path).open("rb") as file:
        while not (detector.format or detector.is_exhausted) and (chunk := file.read(formats.HEAD_BYTES)):
            if not detector.head and is_compressed(chunk):
                return True
            detector.add_chunk(chunk)
        if detector.format is formats.MAT_FILE and (variables := list_variables(file)) is not None:
            return gnss_sdr.is_mat_dump(variables) or grid.is_grid_file(str(path), variables)
    return detector.format is not None


def is_text(path: PathLike) -> bool:
    with Path(path).open("rb") as file:
        head = file.read(_TEXT_TEST_BYTES)
    return b"\n" in head and not _CONTROL_CHARACTER.search(head)


def list_log_files(path: PathLike) -> list[Path]:
    """Return the files that are read for `path`: the logs below a directory, or a file and its GRID companions."""
    if not Path(path).is_dir():
        return grid.list_grid_files(Path(path))
    return [file for file in _list_directory(Path(path)) if is_log(file)]


def stream_logs(
    source: PathLike, options: LogOptions | None = None, on_navigation: NavigationHandler | None = None
) -> Iterator[Log]:
    """Yield chunks of complete epochs, in constant memory. `Log.source` changes between files.

    Args:
        source: A file, an archive, a directory, a pipe, a serial device, or "-" for standard input. Among several
            files, one that cannot be read is skipped with a warning.
        options: What to read.
        on_navigation: Receives each RINEX navigation file. Without it, such a file is an error.
    """
    return _Reader(str(source), options or LogOptions(), on_navigation).read_streams(_open_streams(source))


def stream_log(
    stream: ByteStream, options: LogOptions | None = None, on_navigation: NavigationHandler | None = None
) -> Iterator[Log]:
    """Like `stream_logs`, for any source of bytes. Each empty chunk of `stream` gives a `Log` without epochs."""
    return _Reader(stream.name, options or LogOptions(), on_navigation).read_streams([stream])


def read_logs(
    source: PathLike, options: LogOptions | None = None, on_navigation: NavigationHandler | None = None
) -> Iterator[Log]:
    """Like `stream_logs`, with one whole `Log` per file. Epochs before the receiver knew the date are dated as well."""
    options = options or LogOptions()
    if options.observables is not None:
        options = replace(options, observables={*options.observables, "clock_step_s"})
    return _Reader(str(source), options, on_navigation, joins_chunks=True).read_streams(_open_streams(source))


def _list_directory(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*") if path.is_file() and not path.name.startswith("."))


def _open_streams(source: PathLike) -> Iterator[ByteStream]:
    if is_live_path(source) or not Path(source).is_dir():
        paths = list_log_files(source)
        return map(open_live_stream, paths if len(paths) > 1 else [source])
    files = _list_directory(Path(source))
    logs = dict.fromkeys(filter(is_log, files))
    # GNSS-SDR writes each channel twice, and only the .dat is complete if it was killed.
    duplicates = {path for path in logs if path.suffix == ".mat" and path.with_suffix(".dat") in logs}
    if duplicates:
        _logger.info("%s: ignored %d .mat file(s) that repeat a .dat file.", source, len(duplicates))
    if others := [path.name for path in files if path not in logs]:
        _logger.info("%s: ignored %d file(s) that are not logs, such as %s.", source, len(others), others[0])
    return (open_live_stream(path) for path in logs if path not in duplicates)


@dataclass
class _Reader:
    """Reads the files of one source, and collects the errors of those that are unreadable."""

    source: str
    options: LogOptions
    on_navigation: NavigationHandler | None
    joins_chunks: bool = False
    _read_count: int = 0
    _errors: list[GnssrxError] = field(default_factory=list)
    _grid_files: dict[str, list[FileContent]] = field(default_factory=dict)
    _present_systems: set[str] = field(default_factory=set)

    def read_streams(self, streams: Iterable[ByteStream]) -> Iterator[Log]:
        required_systems = self.options.required_systems
        for log in self._read_files(streams):
            if required_systems:
                self._select_systems(log)
            if log.series or not self.joins_chunks:
                yield log
        if not self._read_count and len(self._errors) == 1:
            raise self._errors[0]
        for error in self._errors:
            _logger.warning("Skipped %s", error)
        if not self._read_count:
            raise GnssrxError(f"{self.source}: holds no log with measurements. {KNOWN_FORMATS} are read.")
        if self._present_systems and (absent := [one for one in required_systems if one not in self._present_systems]):
            raise GnssrxError(
                f"Invalid systems={','.join(required_systems)}: {self.source} holds no satellite of system "
                f"{', '.join(absent)}. It has {', '.join(sorted(self._present_systems - {''})) or 'none'}."
            )

    def _read_files(self, streams: Iterable[ByteStream]) -> Iterator[Log]:
        for stream in streams:
            yield from self._catch_error(self._read_stream(stream))
        for directory, contents in self._grid_files.items():
            yield from self._catch_error(self._read_grid(directory, contents))

    def _catch_error(self, logs: Iterator[Log]) -> Iterator[Log]:
        try:
            yield from logs
        except GnssrxError as error:
            self._errors.append(error)

    def _select_systems(self, log: Log) -> None:
        """Keep the required systems, and the values that belong to no system."""
        is_selected = np.zeros(256, bool)
        is_selected[[0, *map(ord, self.options.required_systems)]] = True
        for series in log.series:
            satellites = series.satellite[series.satellite & 255 > 0]
            self._present_systems.update(["", *map(chr, np.flatnonzero(np.bincount(satellites >> 8)))])
        selected = (series.take(is_selected[series.satellite >> 8]) for series in log.series)
        log.series = [series for series in selected if len(series.value)]

    def _read_stream(self, stream: ByteStream) -> Iterator[Log]:
        detector, chunks = formats.FormatDetector(), iter(stream.chunks)
        for chunk in chunks:
            if is_compressed(bytes(detector.head[:4]) + chunk[:4]):
                for member in expand_archives(
                    stream._replace(chunks=itertools.chain([bytes(detector.head), chunk], chunks))
                ):
                    yield from self._catch_error(self._read_stream(member))
                return
            detector.add_chunk(chunk)
            if detector.format or detector.is_exhausted:
                break
            if not chunk and not self.joins_chunks:
                yield Log(stream.name, np.empty(0), np.empty(0, np.int64))
        log_format, head = detector.format, bytes(detector.head)
        stream = stream._replace(chunks=itertools.chain([head], chunks))
        if log_format is None:
            advice = " If it is samples, give `format` and `rate_hz`." if stream.name == STANDARD_INPUT else ""
            raise GnssrxError(f"{stream.name}: the format is unknown. {KNOWN_FORMATS} are read.{advice}")
        if log_format.create_parser is None:
            yield from self._read_whole_file(log_format, read_content(stream))
            return
        stream = normalise_text_stream(stream) if log_format.is_text else stream
        stream = expand_compact_rinex(stream) if is_compact_rinex(head) else stream
        logs = _run_parser(log_format.create_parser(stream.name, self.options), stream, self.joins_chunks)
        yield from [_date_leading_epochs(concatenate_logs(logs))] if self.joins_chunks else logs
        self._read_count += 1

    def _read_whole_file(self, log_format: formats.LogFormat, content: FileContent) -> Iterator[Log]:
        if log_format is formats.RINEX_NAVIGATION and self.on_navigation:
            self.on_navigation(content)
        elif log_format is formats.MAT_FILE and grid.is_grid_file(
            content.name, list_variables(io.BytesIO(content.data)) or ()
        ):
            is_only_file = content.name == self.source and len(list_log_files(self.source)) == 1
            self._grid_files.setdefault(content.name if is_only_file else str(Path(content.name).parent), []).append(
                content
            )
            return
        elif log_format in (formats.MAT_FILE, formats.GNSS_SDR_DUMP):
            yield gnss_sdr.read_dump(content, self.options.step_s)
        else:
            raise GnssrxError(
                f"{content.name}: is {log_format.name}, which holds no measurements. Give the observation file."
            )
        self._read_count += 1

    def _read_grid(self, directory: str, contents: list[FileContent]) -> Iterator[Log]:
        yield _date_leading_epochs(grid.read_grid(directory, contents, self.options))
        self._read_count += 1


def _run_parser(parser: LogParser, stream: ByteStream, is_size_limited: bool) -> Iterator[Log]:
    pending, byte_count = b"", 0
    for chunk in stream.chunks:
        byte_count += len(chunk)
        if is_size_limited:
            check_content_size(stream.name, byte_count)
        if not chunk and not is_size_limited:
            yield Log(stream.name, np.empty(0), np.empty(0, np.int64))
        for start in range(0, len(chunk), 2 * CHUNK_BYTES):
            pending += chunk[start : start + 2 * CHUNK_BYTES]
            pending = pending[parser.parse_buffer(pending, False) :]
            yield parser.assembler.release_epochs()
    parser.parse_buffer(pending, True)
    parser.finish_input()
    if not parser.assembler.has_values:
        raise GnssrxError(f"{stream.name}: holds no measurements: no C/N0, AGC or range. Check what the receiver logs.")
    yield parser.assembler.release_epochs(is_final=True)


def _date_leading_epochs(log: Log) -> Log:
    """Date each undated epoch from the next dated one, unless the receiver's clock was set between them."""
    dated, undated = np.flatnonzero(log.gps_ns != UNKNOWN_NS), np.flatnonzero(log.gps_ns == UNKNOWN_NS)
    undated = undated[undated < dated.max(initial=0)]
    following, steps = dated[np.searchsorted(dated, undated)], log.gather("clock_step_s").epoch
    is_continuous = np.searchsorted(steps, undated, side="right") == np.searchsorted(steps, following, side="right")
    interval_ns = np.round((log.time_s[following] - log.time_s[undated]) * SECOND_NS).astype(np.int64)
    log.gps_ns[undated[is_continuous]] = (log.gps_ns[following] - interval_ns)[is_continuous]
    return log
