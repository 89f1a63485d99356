"""Find the sidecar or header that describes a recording."""

import contextlib
import dataclasses
import logging
import os
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.samples.multiplex import ChannelError
from gnssrx.ingest.samples.sidecar_record import Sidecar, contains_l1, translate_parse_errors
from gnssrx.ingest.sidecars import signatures
from gnssrx.signals.bands import L1_HZ

__all__ = ["Sidecar", "find_sidecar", "list_recording_files"]

# Readers are imported on first use, since most recordings are bare files. Sidecars are tried in this order.
_SIDECAR_READERS = {
    ".sigmf-meta": "sigmf:read_sigmf",
    **dict.fromkeys((".sdrx", ".smfx", ".usbx", ".tgx", ".xml"), "sidecars.ion:read_ion"),
    ".tag": "sidecars.pocketsdr:read_tag",
    ".hdr": "sidecars.gnuradio:read_gnuradio",
    ".ini": "sidecars.labsat:read_labsat",
}
_CONTAINER_READERS = {
    signatures.WAV: "sidecars.wav:read_wav",
    signatures.NPY: "sidecars.npy:read_npy",
    signatures.MAT: "sidecars.mat:read_mat",
    signatures.GNU_RADIO: "sidecars.gnuradio:read_gnuradio",
}
_ARCHIVE_SUFFIXES = (".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip")
_MAX_SIBLING_COUNT = 200
_SIBLING_HEAD_BYTES = 2**18
_BANDS_MHZ = {
    "GPS L2": 1227.6,
    "GPS L5 or Galileo E5a": 1176.45,
    "Galileo E5": 1191.795,
    "Galileo E5b": 1207.14,
    "Galileo E6": 1278.75,
    "GLONASS G1": 1602.0,
    "GLONASS G2": 1246.0,
    "BeiDou B1I": 1561.098,
    "BeiDou B3": 1268.52,
}


def find_sidecar(path: Path, *, any_band: bool = False, channel: int | None = None) -> Sidecar | None:
    """Return the metadata of a recording, or None for a bare file or a pipe.

    An invalid sidecar raises `GnssrxError` if it is `path` itself. Otherwise it is logged and skipped.

    Args:
        path: The data file, or its sidecar.
        any_band: Accept a stated band that cannot contain L1, and return an `if_hz` of None for it.
        channel: The channel or stream to read, counted from 1. Default: the one nearest to L1, or else the first.
    """
    sidecar = _read_metadata(Path(path), channel)
    if sidecar is None or sidecar.centre_hz is None:
        return sidecar
    if contains_l1(sidecar.centre_hz, sidecar.rate_hz, sidecar.format is not None and sidecar.format.is_complex):
        return sidecar
    if any_band:
        return dataclasses.replace(sidecar, if_hz=None)
    centre_mhz = sidecar.centre_hz / 1e6
    band = min(_BANDS_MHZ, key=lambda name: abs(_BANDS_MHZ[name] - centre_mhz))
    band_label = f" ({band})" if abs(_BANDS_MHZ[band] - centre_mhz) < 12 else ""
    raise GnssrxError(
        f"{sidecar.data_path}: the {sidecar.kind} states {centre_mhz:.9g} MHz{band_label}, not L1 at "
        f"{L1_HZ / 1e6} MHz.\nPass a recording of L1 or, if this is one, its IF as `if_hz`."
    )


def list_recording_files(path: Path) -> list[Path]:
    """Return every file that reading the recording at `path` may open, so that no output replaces one."""
    if not path.is_file():
        return [path]
    files = [path, *_iterate_candidates(path)]
    with contextlib.suppress(GnssrxError):
        if sidecar := _read_metadata(path, None):
            files += [sidecar.path, sidecar.data_path, *sidecar.other_data_paths]
    return files


def _call_reader(reader: str, path: Path, **keywords: Path | int | None) -> Sidecar:
    sidecar: Sidecar = pkgutil.resolve_name(f"gnssrx.ingest.{reader}")(path, **keywords)
    return sidecar


def _read_signature(path: Path) -> signatures.Signature | None:
    with translate_parse_errors(path, "a recording"), path.open("rb") as file:
        return signatures.match_signature(file.read(signatures.HEAD_BYTES))


def _read_metadata(path: Path, channel: int | None) -> Sidecar | None:
    if not path.is_file():
        return None
    if path.name.lower().endswith(_ARCHIVE_SUFFIXES):
        return _call_reader("sigmf:read_archive", path, channel=channel)
    if reader := _SIDECAR_READERS.get(path.suffix.lower()):
        return _call_reader(reader, path, channel=channel)
    signature, is_labsat = _read_signature(path), path.suffix.lower() == ".ls3w"
    container_reader = _CONTAINER_READERS.get(signature) if signature else None
    for candidate in _iterate_candidates(path):
        try:
            sidecar = _call_reader(_SIDECAR_READERS[candidate.suffix.lower()], candidate, given=path, channel=channel)
        except GnssrxError as error:
            if is_labsat or isinstance(error, ChannelError):
                raise
            logging.getLogger(__name__).info("%s Continuing without it.", str(error).splitlines()[0])
            continue
        if not (container_reader and sidecar.spans and sidecar.spans[0][0] == 0):  # it would read the header as samples
            return sidecar
    if is_labsat:
        raise GnssrxError(f"{path} is a LabSat 3 Wideband recording, but {path.with_suffix('.ini').name} is missing.")
    return _call_reader(container_reader, path, channel=channel) if container_reader else None


def _iterate_candidates(data_path: Path) -> Iterator[Path]:
    """Yield the sidecars named after `data_path`, in any letter case, then others in its directory that mention it."""
    # .ini and .hdr are common suffixes, so they count only under the name that their writers use.
    suffixes = [suffix for suffix in _SIDECAR_READERS if suffix not in (".hdr", ".ini")]
    name, stem = data_path.name.lower(), data_path.stem.lower()
    own_names = [prefix + suffix for suffix in suffixes for prefix in (name, stem)]
    own_names += [name + ".hdr", *[stem + ".ini"] * name.endswith(".ls3w")]
    siblings: list[str] = []
    with contextlib.suppress(OSError):
        siblings = os.listdir(data_path.parent)  # noqa: PTH208
    named_alike = sorted((own_names.index(each.lower()), each) for each in siblings if each.lower() in own_names)
    yield from filter(Path.is_file, (data_path.with_name(each) for _, each in named_alike))
    others = [each for each in siblings if each.lower().endswith(tuple(suffixes)) and each.lower() not in own_names]
    others.sort(key=lambda each: (not data_path.name.startswith(each.rpartition(".")[0]), each))
    for each in others[:_MAX_SIBLING_COUNT]:
        if _mentions_file(path := data_path.with_name(each), data_path):
            yield path


def _mentions_file(path: Path, data_path: Path) -> bool:
    """Return whether `path` has the name of `data_path` as a JSON string or as the text of an XML element."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                text = file.read(_SIBLING_HEAD_BYTES)
            return bool(re.search(rb'["/\\>]\s*' + re.escape(os.fsencode(data_path.name)) + rb'\s*["<]', text))
    return False
