"""Identification of the files that a run reads, so that no output replaces one."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gnssrx.core.recording import PathLike
from gnssrx.ingest.sidecars import list_recording_files

type FileId = tuple[int, int]
"""Device and inode, which are the same under every name and link of a file."""


def get_file_id(file: PathLike | int) -> FileId:
    """Return the identity of a path or of an open descriptor."""
    status = os.stat(file)  # noqa: PTH116
    return status.st_dev, status.st_ino


def identify_input_files(sources: Iterable[Any]) -> set[FileId]:
    """Return the files behind `sources`, with each recording's sidecars and data files, and each directory's logs.

    A source is a path, "-" for standard input, an open file, or a list of these. Anything else is ignored.
    """
    file_ids = set()
    disabled_level = logging.root.manager.disable
    logging.disable()  # The run itself reads these sidecars, and logs their notes then.
    try:
        for file in _list_files(sources):
            with contextlib.suppress(OSError, ValueError):
                file_ids.add(get_file_id(file.fileno() if hasattr(file, "fileno") else file))
    finally:
        logging.disable(disabled_level)
    return file_ids


def _list_files(sources: Iterable[Any]) -> Iterator[Any]:
    for source in sources:
        if isinstance(source, list | tuple):
            yield from _list_files(source)
        elif not isinstance(source, str | os.PathLike):
            yield from [source] if hasattr(source, "fileno") else []
        elif source == "-":
            yield 0
        else:
            if Path(source).is_dir() or ".mat" in Path(source).suffixes:
                from gnssrx.ingest.logs.registry import (
                    list_log_files,  # `gnssrx track` does not import the log readers.
                )

                yield from list_log_files(source)
            if not Path(source).is_dir():
                yield from list_recording_files(Path(source))
