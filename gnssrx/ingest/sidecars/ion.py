"""The ION GNSS SDR metadata standard: XML that describes packed and multiplexed streams."""

import itertools
import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from gnssrx.ingest.samples.sidecar_record import (
    Sidecar,
    contains_l1,
    parse_number,
    parse_utc_time,
    read_bounded,
    resolve_data_path,
    resolve_sibling_path,
    select_l1_channel,
    translate_parse_errors,
)
from gnssrx.ingest.sidecars.ion_packing import MAX_BLOCK_BYTES, get_child_integer, get_child_text, parse_packing
from gnssrx.signals.bands import L1_HZ

MAX_METADATA_BYTES = 4 * 2**20
MAX_STREAM_COUNT = 10_000
MAX_ELEMENT_COUNT = 1_000_000

_UNITS_HZ = {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}


@dataclass(frozen=True)
class _StreamEntry:
    """One band of one stream of one file."""

    data_path: Path
    file: Element
    lane: Element
    stream: Element
    band: Element
    rate_hz: float
    centre_hz: float

    @property
    def contains_l1(self) -> bool:
        return contains_l1(self.centre_hz, self.rate_hz, "q" in get_child_text(self.stream, "format"))


def read_ion(path: Path, given: Path | None = None, channel: int | None = None) -> Sidecar:
    """Read a stream of the data file `given`, or of any listed file.

    `channel` counts the streams from 1, in document order. The default is the one nearest to L1 whose file exists.
    """
    with translate_parse_errors(path, "ION metadata"):
        streams = _list_streams(_parse_document(read_bounded(path, MAX_METADATA_BYTES)), path)
        data_paths = tuple(dict.fromkeys(stream.data_path for stream in streams))
        if given is not None and len(data_paths) > 1:
            streams = [stream for stream in streams if stream.data_path.name.lower() == given.name.lower()]
            if not streams:
                raise ValueError(f"it does not list {given.name}")
        if channel is None:
            streams = [stream for stream in streams if stream.contains_l1] or streams[:1]
            streams = [stream for stream in streams if stream.data_path.is_file()] or streams[:1]
        selected = streams[select_l1_channel([stream.centre_hz for stream in streams], channel)]
        sidecar = _build_sidecar(selected, path, resolve_data_path(path, selected.data_path, given))
        if channel is None and len(streams) > 1:
            note = "%s lists %d streams near L1; reading %s in %s. `channel` selects another."
            logging.getLogger(__name__).info(
                note, path, len(streams), selected.stream.get("id"), sidecar.data_path.name
            )
        return replace(sidecar, other_data_paths=data_paths)


def _parse_document(document: bytes) -> Element:
    """Return the tree without namespaces, and with each reference by id resolved."""
    try:
        root: Element = ElementTree.fromstring(document.lstrip())  # Real files have a tab before <?xml.
    except (ParseError, LookupError) as error:
        raise ValueError(f"it is not XML ({error})") from None
    elements = list(root.iter())
    for element in elements:
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "metadata":
        raise ValueError(f"its root is <{root.tag[:40]}>, not <metadata>")
    defined = {(element.tag, element.get("id")): element for element in elements if len(element) and element.get("id")}
    remaining_count = MAX_ELEMENT_COUNT
    for element in elements:
        if not len(element) and (definition := defined.get((element.tag, element.get("id")))) is not None:
            if (remaining_count := remaining_count - len(definition)) < 0:
                break
            element.extend(definition)
    if remaining_count < 0 or next(itertools.islice(root.iter(), MAX_ELEMENT_COUNT, None), None) is not None:
        raise ValueError(f"its references are circular or expand to over {MAX_ELEMENT_COUNT:,} elements")
    return root


def _require_child(element: Element, tag: str) -> Element:
    if (child := element.find(tag)) is None:
        raise ValueError(f"<{element.tag}> {element.get('id', '')[:40]} has no <{tag}>")
    return child


def _parse_frequency_hz(element: Element, tag: str) -> float:
    child = _require_child(element, tag)
    unit = child.get("format", "Hz")
    if unit.lower() not in _UNITS_HZ:
        raise ValueError(f"the unit of <{tag}> is {unit[:40]!r}, not Hz, kHz, MHz or GHz")
    return round(parse_number(child.text, f"<{tag}>", positive=tag == "freqbase") * _UNITS_HZ[unit.lower()], 5)


def _list_streams(root: Element, path: Path) -> list[_StreamEntry]:
    streams: list[_StreamEntry] = []
    for file in root.iterfind("file"):
        url, lane = (_require_child(file, "url").text or "").strip(), _require_child(file, "lane")
        data_path = (
            resolve_sibling_path(path, url)
            if resolve_sibling_path(path, url).is_file()
            else resolve_sibling_path(path, unquote(url))
        )
        base_hz = _parse_frequency_hz(
            _require_child(lane if lane.find("system") is not None else root, "system"), "freqbase"
        )
        for stream in _require_child(lane, "block").iterfind("chunk/lump/stream"):
            rate_hz = base_hz * get_child_integer(stream, "ratefactor", 1, 2**20)
            for band in stream.findall("band") or [_require_child(stream, "band")]:
                streams.append(
                    _StreamEntry(data_path, file, lane, stream, band, rate_hz, _parse_frequency_hz(band, "centerfreq"))
                )
            if len(streams) > MAX_STREAM_COUNT:
                raise ValueError(f"it lists over {MAX_STREAM_COUNT:,} streams")
    if not streams:
        raise ValueError("it lists no <file> with a <stream>")
    return streams


def _build_sidecar(entry: _StreamEntry, path: Path, data_path: Path) -> Sidecar:
    block, *others = entry.lane.findall("block")
    if others:
        raise ValueError("lanes with more than one kind of <block> are not supported")
    packed = parse_packing(block, entry.stream)
    start, end = get_child_integer(entry.file, "offset", 0, 2**63, 0), data_path.stat().st_size
    if not get_child_integer(block, "cycles", 0, 2**63, 0):  # The file is one block.
        start += get_child_integer(block, "sizeheader", 0, MAX_BLOCK_BYTES, 0)
        end -= get_child_integer(block, "sizefooter", 0, MAX_BLOCK_BYTES, 0)
    inverted = get_child_text(entry.band, "inverted") in ("true", "1")
    above_centre_hz, translated_hz = L1_HZ - entry.centre_hz, _parse_frequency_hz(entry.band, "translatedfreq")
    # By the standard the centre maps to translatedfreq, but two of its own examples give the oscillator and L1's IF.
    if abs(translated_hz - above_centre_hz) < 1:
        above_centre_hz = 0
    stamp = re.sub(
        r":(\d)\b", r":0\1", get_child_text(entry.file, "timestamp")
    )  # Its own library writes one-digit seconds.
    start_time = parse_utc_time(stamp, path)
    return Sidecar(
        path,
        f"ION metadata {path.name}",
        data_path,
        ((start, end - start),) if start < end else (),
        packed.format,
        entry.rate_hz,
        round(above_centre_hz + (-translated_hz if inverted else translated_hz), 5),
        packed.is_inverted != inverted if packed.format.is_complex else None,
        start_time if start_time and start_time.year > 1970 else None,  # 1970 means unknown.
        entry.centre_hz,
    )
