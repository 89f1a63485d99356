"""Incremental reading of a tracks file that another process is writing."""

import math
from dataclasses import replace
from pathlib import Path

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.core.tracks import Tracks
from gnssrx.ingest.input_files import FileId, get_file_id
from gnssrx.ingest.tracks.reader import Cursors, TracksReader

_MAX_BLOCK_S = 10.0


class TracksFollower:
    """Returns each row of a growing tracks file once. If the file is replaced, it starts at the new one's beginning.

    Attributes:
        is_finished: The writer has marked the file complete, and all of it has been returned.
    """

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path)
        self._file_id: FileId | None = None
        self._cursors: Cursors = {}
        self._end_s = -math.inf
        self.is_finished = False

    def read_new_block(self) -> Tracks | None:
        """Return up to 10 s of new rows, or None if there are none or the file cannot be opened yet."""
        try:
            file_id = get_file_id(self._path)
            reader = TracksReader(self._path)
        except FileNotFoundError:
            return None
        except GnssrxError as error:
            if error.__cause__ is None:  # A readable file of another format or version.
                raise
            return None
        with reader:
            header = reader.header
            if file_id != self._file_id or header.end_s < self._end_s:
                self._file_id, self._cursors, self._end_s = file_id, {}, header.start_s
            start_s = self._end_s
            self._end_s = min(start_s + _MAX_BLOCK_S, header.end_s)
            self.is_finished = header.complete and self._end_s == header.end_s
            if self._end_s <= start_s:
                return None
            end_s = math.inf if self.is_finished else self._end_s
            return replace(reader.read_span(reader.channel_names, start_s, end_s, cursors=self._cursors), complete=True)
