"""The tracks file: HDF5 that can be read while it grows, and after its writer was killed."""

from gnssrx.ingest.tracks.reader import TracksReader, is_tracks_file, read_tracks
from gnssrx.ingest.tracks.writer import TracksWriter

__all__ = ["TracksReader", "TracksWriter", "is_tracks_file", "read_tracks"]
