"""Measurements on disk, each keyed by a digest of everything that it depends on."""

import contextlib
import hashlib
import uuid
from pathlib import Path

import pandas as pd
import pyarrow as pa

from gnssrx.analysis.measurement import windowing
from gnssrx.analysis.measurement.windowing import Measurement
from gnssrx.core.source_digest import compute_source_digest
from gnssrx.ingest.datasets.jammertest import find_scenario_files
from gnssrx.ingest.datasets.labelled import ReadRequest
from gnssrx.ingest.logs.registry import list_log_files
from gnssrx.ingest.sidecars import list_recording_files

_TAG_PATH = Path("cache", "CACHEDIR.TAG")
_HASHED_BYTE_COUNT = 1 << 20


def create_cache(output_directory: Path) -> Path:
    """Return the cache directory. Its tag excludes it from backups, and marks `output_directory` as a batch's."""
    tag_path = output_directory / _TAG_PATH
    tag_path.parent.mkdir(exist_ok=True)
    tag_path.write_text("Signature: 8a477f597d28d172789f06886806bc55\n", encoding="ascii")
    return tag_path.parent


def has_cache(output_directory: Path) -> bool:
    """Return whether a batch has run in `output_directory`."""
    return (output_directory / _TAG_PATH).is_file()


def compute_entry_name(request: ReadRequest) -> str:
    """Return a file name that depends on `request`, every file that it reads, and the source code that reads them."""
    digest = hashlib.sha256(f"{compute_source_digest(Path(windowing.__file__))}{request!r}".encode())
    for path in list_input_files(request):
        with contextlib.suppress(OSError), path.open("rb") as file:
            # A copy can preserve a file's size and mtime, but not its ctime.
            status = path.stat()
            digest.update(repr((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
            digest.update(file.read(_HASHED_BYTE_COUNT))
    return f"{digest.hexdigest()[:32]}.parquet"


def list_input_files(request: ReadRequest) -> list[Path]:
    """Return the files that `request` reads, with sidecars, navigation files and the content of directories."""
    paths = [*request.paths, *request.nav]
    if request.reader == "jammertest":
        paths = list(find_scenario_files(paths[0]))
    elif request.reader is None and len(request.paths) == 1:
        paths += [*list_recording_files(paths[0]), *list_log_files(paths[0])]
    if request.attenuation:
        paths += list_recording_files((request.attenuation.clean or request.attenuation.nominal).path)
    files = (file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]))
    return [file for file in dict.fromkeys(files) if file.is_file()]


def load_entry(path: Path) -> Measurement | None:
    """Return the measurement at `path`, or None if it is absent or corrupt."""
    try:
        table = pd.read_parquet(path)
        metadata, table.attrs = table.attrs, {}
        return Measurement(table, metadata["gps_origin_s"], metadata["warnings"])
    except OSError, KeyError, ValueError, pa.ArrowException:
        return None


def store_entry(path: Path, measurement: Measurement) -> None:
    """Write `measurement` to `path` atomically."""
    table = measurement.table.copy(deep=False)
    table.attrs = {"gps_origin_s": measurement.gps_origin_s, "warnings": measurement.warnings}
    temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.part")
    table.to_parquet(temporary_path)
    temporary_path.replace(path)
