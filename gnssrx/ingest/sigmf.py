"""SigMF metadata and archives: reading recordings and their annotations, and writing both."""

import bisect
import dataclasses
import itertools
import json
import logging
import posixpath
import re
import tarfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PureWindowsPath
from typing import Any

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.samples import SampleFormat, sample_format
from gnssrx.ingest.samples.gaps import SegmentStart, find_gaps
from gnssrx.ingest.samples.multiplex import MAX_CHANNEL_COUNT, select_channel
from gnssrx.ingest.samples.sidecar_record import (
    Sidecar,
    check_size,
    compute_l1_if_hz,
    contains_l1,
    parse_integer,
    parse_number,
    parse_utc_time,
    read_bounded,
    resolve_data_path,
    resolve_sibling_path,
    translate_parse_errors,
)
from gnssrx.ingest.sidecars.signatures import WAV, match_signature
from gnssrx.ingest.sidecars.wav import read_wav
from gnssrx.signals.bands import L1_HZ

MAX_METADATA_BYTES = 64 * 2**20
MAX_MEMBER_COUNT = 10_000

# Besides our own: published extensions that only add descriptions, and so leave the samples' meaning unchanged.
_SUPPORTED_EXTENSIONS = re.compile(r"gnssrx|antenna|capture_details|signal|spatial|traceability|ntia-(?!algorithm).*")
_WAV_CONVERTER = "Official SigMF WAV converter"

_logger = logging.getLogger(__name__)

type _Json = dict[str, Any]


@dataclass(frozen=True)
class Annotation:
    """A labelled range of samples. Without a length, it lasts to the end of its capture."""

    start_sample: int
    length_samples: int | None
    label: str = ""
    comment: str = ""


@dataclass(frozen=True)
class _Capture:
    start_sample: int
    header_bytes: int
    centre_hz: float | None
    contains_l1: bool
    global_index: int | None
    timestamp: object


def write_sigmf(
    meta_path: PathLike,
    *,
    format: str,
    rate_hz: float,
    if_hz: float = 0.0,
    conjugate: bool | None = None,
    start_time: datetime | None = None,
    annotations: Iterable[Annotation] = (),
    description: str = "",
    data_name: str | None = None,
    extra: Mapping[str, Any] | None = None,
    segment_starts: Iterable[SegmentStart] = (),
) -> None:
    """Write the metadata of a data file in the same directory.

    Args:
        meta_path: The .sigmf-meta file to write.
        format: The sample format. One that SigMF lacks is stored as `gnssrx:datatype`.
        rate_hz: The sample rate.
        if_hz: The IF of L1, which sets `core:frequency`.
        conjugate: Whether the spectrum is inverted, stored as `gnssrx:conjugate`. None omits it.
        start_time: The time of the first sample; UTC if it is naive.
        annotations: Labelled ranges of samples.
        description: Free text for `core:description`.
        data_name: The data file's name. Default: that of `meta_path` with the suffix .sigmf-data.
        extra: More global fields, each stored with the prefix `gnssrx:`.
        segment_starts: The `stored_index` and `global_index` of each capture that follows a gap.
    """
    import sigmf

    path, layout = Path(meta_path), sample_format(format)
    is_standard = layout.word is not None
    header = {
        "core:datatype": layout.name if is_standard else "ru8",
        "core:sample_rate": float(rate_hz),
        "core:recorder": "gnssrx",
        "core:description": description or None,
        "core:dataset": None if data_name == path.with_suffix(".sigmf-data").name else data_name,
        # Other readers must not interpret packed bytes as samples, so the extension is then required.
        "core:extensions": [{"name": "gnssrx", "version": "1.0.0", "optional": is_standard}],
        "gnssrx:datatype": None if is_standard else layout.name,
        "gnssrx:conjugate": conjugate,
    } | {f"gnssrx:{key}": value for key, value in (extra or {}).items()}
    document = sigmf.SigMFFile(global_info=_drop_nulls(header))
    utc = start_time and (start_time.astimezone(UTC) if start_time.tzinfo else start_time)
    tuning = {"core:frequency": L1_HZ - if_hz}
    document.add_capture(0, _drop_nulls(tuning | {"core:datetime": utc and f"{utc:%Y-%m-%dT%H:%M:%S.%fZ}"}))
    for start in segment_starts:
        document.add_capture(start.stored_index, _drop_nulls(tuning | {"core:global_index": start.global_index}))
    for mark in annotations:
        document.add_annotation(
            int(mark.start_sample),
            None if mark.length_samples is None else int(mark.length_samples),
            _drop_nulls({"core:label": mark.label or None, "core:comment": mark.comment or None}),
        )
    path.write_text(document.dumps() + "\n", encoding="utf-8")


def read_annotations(path: PathLike) -> tuple[Annotation, ...]:
    """Return a recording's annotations. Indices count from the first sample read, and include declared gaps.

    Args:
        path: A .sigmf-meta file, a .sigmf archive, or a data file that has a .sigmf-meta of the same name.
    """
    path = Path(path)
    if path.suffix.lower() not in (".sigmf", ".sigmf-meta"):
        path = path.with_suffix(".sigmf-meta")
    with translate_parse_errors(path, "SigMF"):
        is_archive = path.suffix.lower() == ".sigmf"
        meta = _search_archive(path)[0] if is_archive else _parse_document(read_bounded(path, MAX_METADATA_BYTES))
        captures, rate_hz = _parse_captures(meta), _parse_rate_hz(meta)
        captures = captures[_select_l1_captures(captures)]
        origin = _get_index_origin(meta) + captures[0].start_sample
        gaps = find_gaps(_list_segment_starts(captures, path), rate_hz) if rate_hz else ()
        gap_indices = [gap.stored_index for gap in gaps]
        lost_totals = [0, *itertools.accumulate(gap.length_samples for gap in gaps)]
        annotations = []
        for fields in _get_objects(meta, "annotations"):
            start, length = parse_integer(fields.get("core:sample_start", 0), "core:sample_start") - origin, None
            lost_before = lost_totals[bisect.bisect_right(gap_indices, start)]
            if "core:sample_count" in fields:
                length = parse_integer(fields["core:sample_count"], "core:sample_count")
                length += max(lost_totals[bisect.bisect_left(gap_indices, start + length)] - lost_before, 0)
            label, comment = (str(fields.get(key, "")) for key in ("core:label", "core:comment"))
            annotations.append(Annotation(start + lost_before, length, label, comment))
        return tuple(annotations)


def read_sigmf(path: Path, given: Path | None = None, channel: int | None = None) -> Sidecar:
    """Read the .sigmf-meta file `path`. `given` is the data file, if the caller named that; `channel` counts from 1."""
    with translate_parse_errors(path, "SigMF metadata"):
        meta = _parse_document(read_bounded(path, MAX_METADATA_BYTES))
        name = meta["global"].get("core:dataset")
        named = resolve_sibling_path(path, str(name)) if name else path.with_suffix(".sigmf-data")
        data_path = resolve_data_path(path, named, given)
        whole_file = ((0, data_path.stat().st_size),)
        sidecar = _build_sidecar(meta, Sidecar(path, f"SigMF metadata {path.name}", data_path, whole_file), channel)
        with data_path.open("rb") as file:
            is_wav = match_signature(file.read(12)) is WAV
    if not (is_wav and str(meta["global"].get("core:datatype")).startswith("r")):
        return sidecar
    # Converters describe a WAV file's I and Q as two real channels, and omit its auxi chunk.
    wav = read_wav(data_path, channel)
    centre_hz = sidecar.centre_hz or wav.centre_hz
    return dataclasses.replace(
        sidecar,
        format=wav.format,
        spans=wav.spans,
        channel_count=1,
        if_hz=compute_l1_if_hz(centre_hz, wav.format),
        centre_hz=centre_hz,
        start_time=wav.start_time or sidecar.start_time,
    )


def read_archive(path: Path, channel: int | None = None) -> Sidecar:
    """Read the .sigmf archive `path` without extracting it. `channel` counts from 1."""
    with translate_parse_errors(path, "a SigMF archive"):
        meta, member = _search_archive(path)
        whole_member = ((member.offset_data, min(member.size, path.stat().st_size - member.offset_data)),)
        return _build_sidecar(meta, Sidecar(path, f"SigMF archive {path.name}", path, whole_member), channel)


def _drop_nulls(fields: Mapping[str, Any]) -> _Json:
    return {key: value for key, value in fields.items() if value is not None}


def _parse_document(text: bytes) -> _Json:
    try:
        meta = json.loads(text)
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from None
    if not (isinstance(meta, dict) and isinstance(meta.get("global"), dict)):
        raise ValueError('it has no "global" object')
    return meta | {"global": _drop_nulls(meta["global"])}


def _get_objects(parent: _Json, key: str) -> list[_Json]:
    items = parent.get(key) or []
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        raise ValueError(f'"{key}" is not a list of objects')
    return list(map(_drop_nulls, items))


def _search_archive(path: Path) -> tuple[_Json, tarfile.TarInfo]:
    """Return the metadata and data member of an archive's first recording of L1, or else of its first."""
    members: dict[str, tarfile.TarInfo] = {}
    try:
        with tarfile.open(path, "r:") as archive:
            for index, member in enumerate(archive):
                if index == MAX_MEMBER_COUNT:
                    raise ValueError(f"it has over {MAX_MEMBER_COUNT:,} members")
                if member.isfile() and not member.issparse() and not posixpath.basename(member.name).startswith("._"):
                    members[member.name] = member
    except tarfile.TarError as error:
        if not members:  # otherwise it is a truncated download, whose start is still valid
            raise ValueError(f"it is not a plain tar file ({error}); decompress it if it is compressed") from None
    meta_members = [member for name, member in members.items() if name.endswith(".sigmf-meta")]
    check_size(sum(member.size for member in meta_members), MAX_METADATA_BYTES)
    recordings = []
    with path.open("rb") as file:
        for member in meta_members:
            file.seek(member.offset_data)
            meta = _parse_document(file.read(member.size))
            dataset = PureWindowsPath(str(meta["global"].get("core:dataset", ""))).name
            names = (posixpath.join(posixpath.dirname(member.name), dataset), member.name[:-4] + "data")
            recordings += [(meta, members[name]) for name in names if name in members][:1]
    if not recordings:
        raise ValueError("it holds no .sigmf-meta together with its data file")
    meta, data = max(recordings, key=lambda pair: any(capture.contains_l1 for capture in _parse_captures(pair[0])))
    if len(recordings) > 1:
        _logger.info("%s holds %d recordings; reading %s. Extract it for another.", path, len(recordings), data.name)
    return meta, data


def _parse_rate_hz(meta: _Json) -> float | None:
    rate = meta["global"].get("core:sample_rate")
    return None if rate is None else parse_number(rate, "core:sample_rate", positive=True)


def _get_index_origin(meta: _Json) -> int:
    """Return the index of the file's first sample. Writers differ on whether indices include core:offset."""
    offset = parse_integer(meta["global"].get("core:offset", 0), "core:offset")
    starts = [capture.get("core:sample_start", 0) for capture in _get_objects(meta, "captures")[:1]]
    return offset if all(parse_integer(start, "core:sample_start") >= offset for start in starts) else 0


def _parse_captures(meta: _Json) -> list[_Capture]:
    """Return at least one capture, indexed from the file's first sample. A frequency holds until the next one."""
    origin, rate_hz, centre_hz = _get_index_origin(meta), _parse_rate_hz(meta), None
    is_complex = _parse_datatype(meta["global"])[0].is_complex
    captures: list[_Capture] = []
    for fields in _get_objects(meta, "captures") or [{}]:
        start = parse_integer(fields.get("core:sample_start", origin), "core:sample_start")
        if captures and start - origin < captures[-1].start_sample:
            raise ValueError("its captures are not in the order of core:sample_start")
        centre_hz = parse_number(fields.get("core:frequency", 0), "core:frequency") or centre_hz
        global_index = fields.get("core:global_index", None if captures else start)
        captures.append(
            _Capture(
                start - origin,
                parse_integer(fields.get("core:header_bytes", 0), "core:header_bytes"),
                centre_hz,
                contains_l1(centre_hz, rate_hz, is_complex),
                None if global_index is None else parse_integer(global_index, "core:global_index"),
                fields.get("core:datetime"),
            )
        )
    return captures


def _select_l1_captures(captures: list[_Capture]) -> slice:
    """Return the first run of captures that contains L1, up to the next retuning."""
    first = next((index for index, capture in enumerate(captures) if capture.contains_l1), 0)
    for index in range(first + 1, len(captures)):
        if captures[index - 1].centre_hz not in (None, captures[index].centre_hz):
            return slice(first, index)
    return slice(first, len(captures))


def _list_segment_starts(captures: list[_Capture], path: Path) -> tuple[SegmentStart, ...]:
    starts = []
    for capture in captures:
        start = SegmentStart(capture.start_sample - captures[0].start_sample, capture.global_index)
        if len(captures) > 1 and (time := parse_utc_time(capture.timestamp, path)):
            # datetime keeps only microseconds, which is 300 m of range.
            digits = match[1][:9] if (match := re.search(r"[.,](\d+)", str(capture.timestamp))) else ""
            time_ns = int(time.replace(microsecond=0).timestamp()) * 10**9 + int(digits.ljust(9, "0"))
            start = start._replace(time_ns=time_ns, resolution_ns=10 ** (9 - len(digits)))
        starts.append(start)
    return tuple(starts)


def _parse_datatype(header: _Json) -> tuple[SampleFormat, int]:
    """Return the format of one channel, and the channel count."""
    if not (datatype := header.get("gnssrx:datatype") or header.get("core:datatype")):
        raise ValueError("core:datatype is missing")
    try:
        layout = sample_format(str(datatype))
    except GnssrxError:
        raise ValueError(f"core:datatype is {str(datatype)[:40]!r}, not a type such as ci16_le or cf32_le") from None
    channel_count = parse_integer(header.get("core:num_channels", 1), "core:num_channels", 1, MAX_CHANNEL_COUNT)
    if header.get("core:recorder") == _WAV_CONVERTER and not layout.is_complex and channel_count % 2 == 0:
        return sample_format("c" + layout.name[1:]), channel_count // 2
    return layout, channel_count


def _check_extensions(header: _Json) -> None:
    if isinstance(header.get("core:extensions"), dict):  # before SigMF 1.0: a version, or "optional", by name
        extensions = [{"name": name, "optional": use == "optional"} for name, use in header["core:extensions"].items()]
    else:
        extensions = _get_objects(header, "core:extensions")
    for extension in extensions:
        name = str(extension.get("name"))
        if extension.get("optional") is False and not _SUPPORTED_EXTENSIONS.fullmatch(name):
            raise ValueError(f"it requires the extension {name[:40]!r}, which is not supported")


def _build_sidecar(meta: _Json, location: Sidecar, channel: int | None) -> Sidecar:
    """Complete `location`, whose single span is the whole data set."""
    header, path = meta["global"], location.path
    _check_extensions(header)
    captures, (one_channel, channel_count) = _parse_captures(meta), _parse_datatype(header)
    if channel_count > 1 and channel is None:
        _logger.info("%s has %d channels; reading the first. `channel` selects another.", path, channel_count)
    layout, run = select_channel(one_channel, channel or 1, channel_count), _select_l1_captures(captures)
    skipped_bytes, size_bytes = location.spans[0]
    end = skipped_bytes + size_bytes - parse_integer(header.get("core:trailing_bytes", 0), "core:trailing_bytes")
    edges = [capture.start_sample // layout.frame_samples * layout.frame_bytes for capture in captures] + [end]
    spans: list[tuple[int, int]] = []
    for index, capture in enumerate(captures[: run.stop]):
        skipped_bytes += capture.header_bytes
        start, stop = skipped_bytes + edges[index], min(skipped_bytes + edges[index + 1], end)
        if index >= run.start and start < stop:
            if spans and sum(spans[-1]) == start:
                start = spans.pop()[0]
            spans.append((start, stop - start))
    selected = captures[run]
    if len(selected) < len(captures):
        note = "%s is retuned during the recording; reading captures %d to %d of %d."
        _logger.warning(note, path, run.start + 1, run.stop, len(captures))
    conjugate = header.get("gnssrx:conjugate")
    return dataclasses.replace(
        location,
        spans=tuple(spans),
        format=layout,
        rate_hz=_parse_rate_hz(meta),
        if_hz=compute_l1_if_hz(selected[-1].centre_hz, layout),
        conjugate=conjugate if isinstance(conjugate, bool) and layout.is_complex else None,
        start_time=parse_utc_time(selected[0].timestamp, path),
        centre_hz=selected[-1].centre_hz,
        channel_count=channel_count,
        segment_starts=_list_segment_starts(selected, path),
    )
