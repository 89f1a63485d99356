"""Files as streams of bytes, out of gzip, bzip2, compress or zip. A damaged archive yields what precedes the damage."""

import bz2
import codecs
import gzip
import io
import itertools
import logging
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import ncompress

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike

MAX_CONTENT_BYTES = 4 << 30
"""The limit for content that is held in memory whole."""
CHUNK_BYTES = 4 << 20
_MAX_NESTING_DEPTH = 3
_MAGIC_BYTES = 4
_ZIP_HEADER_BYTES = 30
_INFLATE_BYTES = 1 << 16  # A fault in the compressed data discards at most this much valid output.
_GZIP, _BZIP2, _ZIP = b"\x1f\x8b\x08", b"BZh", b"PK\x03\x04"
_COMPRESS = tuple(b"\x1f\x9d" + bytes([0x80 | bits]) for bits in range(9, 17))
_ARCHIVE_ERRORS = (EOFError, OSError, ValueError, RuntimeError, zlib.error, zipfile.BadZipFile)


class FileContent(NamedTuple):
    name: str
    data: bytes


class ByteStream(NamedTuple):
    """Consecutive chunks of one input. An empty chunk means that a live input has no new bytes yet."""

    name: str
    chunks: Iterable[bytes]


class _BoundedBuffer(io.BytesIO):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def write(self, chunk: Any) -> int:
        check_content_size(self._name, self.tell() + len(chunk))
        return super().write(chunk)


class _ChunkFile(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def check_content_size(name: str, byte_count: int) -> None:
    if byte_count > MAX_CONTENT_BYTES:
        raise GnssrxError(
            f"{name}: exceeds the limit of {MAX_CONTENT_BYTES >> 30} GiB, uncompressed. Split it by time."
        )


def is_compressed(head: bytes) -> bool:
    return head.startswith((_GZIP, _BZIP2, _ZIP, *_COMPRESS))


def open_file_stream(path: PathLike) -> ByteStream:
    if not Path(path).exists() or Path(path).is_dir():
        raise GnssrxError(f"{path}: there is no such file. Check the name.")

    def read_chunks() -> Iterator[bytes]:
        with Path(path).open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    return ByteStream(str(path), read_chunks())


def read_content(stream: ByteStream) -> FileContent:
    buffer = _BoundedBuffer(stream.name)
    for chunk in stream.chunks:
        buffer.write(chunk)
    return FileContent(stream.name, buffer.getvalue())


def decompress_members(path: PathLike) -> Iterator[FileContent]:
    """Return the content of the file at `path`, or of each file inside it."""
    return map(read_content, expand_archives(open_file_stream(path)))


def expand_archives(stream: ByteStream, depth: int = 0) -> Iterator[ByteStream]:
    """Yield `stream` itself, or each file inside it. Read each one before requesting the next."""
    name, chunks, head = stream.name, iter(stream.chunks), b""
    while len(head) < _MAGIC_BYTES and (chunk := next(chunks, None)) is not None:
        head += chunk
    stream = ByteStream(name, itertools.chain([head], chunks))
    if not is_compressed(head):
        yield stream
    elif depth == _MAX_NESTING_DEPTH:
        raise GnssrxError(f"{name}: archives are nested more than {_MAX_NESTING_DEPTH} deep. Extract it first.")
    elif head.startswith(_ZIP):
        for member in _open_zip_members(read_content(stream)):
            yield from expand_archives(member, depth + 1)
    else:
        file = io.BufferedReader(_ChunkFile(stream.chunks))
        if head.startswith(_COMPRESS):
            pieces = _decompress_lzw(name, file)
        else:
            pieces = _read_pieces((gzip.open if head.startswith(_GZIP) else bz2.open)(file))
        yield from expand_archives(_collect_chunks(name, pieces), depth + 1)


def _read_pieces(file: Any) -> Iterator[bytes]:
    while piece := file.read1(_INFLATE_BYTES):
        yield piece


def _decompress_lzw(name: str, file: IO[bytes]) -> Iterator[bytes]:
    buffer = _BoundedBuffer(name)
    try:
        ncompress.decompress(file, buffer)
    except _ARCHIVE_ERRORS:
        yield buffer.getvalue()
        raise
    yield buffer.getvalue()


def _open_zip_members(content: FileContent) -> Iterator[ByteStream]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(content.data))
    except _ARCHIVE_ERRORS:
        yield _collect_chunks(content.name, _recover_first_zip_member(content.data))
        return

    def read_member(member: zipfile.ZipInfo) -> Iterator[bytes]:
        yield from _read_pieces(archive.open(member))

    members = [one for one in archive.infolist() if not one.is_dir() and not one.filename.startswith("__MACOSX/")]
    check_content_size(content.name, sum(member.file_size for member in members))
    for member in members:
        name = content.name if len(members) == 1 else f"{content.name}/{member.filename}"
        yield _collect_chunks(name, read_member(member))


def _recover_first_zip_member(data: bytes) -> Iterator[bytes]:
    """A truncated zip archive has no central directory, but its first member can be inflated from its local header."""
    inflater, step = zlib.decompressobj(-zlib.MAX_WBITS), _INFLATE_BYTES // 16
    first = _ZIP_HEADER_BYTES + int.from_bytes(data[26:28], "little") + int.from_bytes(data[28:30], "little")
    for start in range(first, len(data), step):
        yield inflater.decompress(data[start : start + step])
        if inflater.eof:
            break
    raise zipfile.BadZipFile("it has no central directory")


def _collect_chunks(name: str, pieces: Iterator[bytes]) -> ByteStream:
    """Join `pieces` into chunks of about `CHUNK_BYTES`, and report an archive error after the last valid one."""

    def generate_chunks() -> Iterator[bytes]:
        chunk, byte_count = bytearray(), 0
        try:
            for piece in pieces:
                chunk += piece
                byte_count += len(piece)
                if len(chunk) >= CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
        except _ARCHIVE_ERRORS as error:
            if not byte_count:
                raise GnssrxError(f"{name}: cannot be decompressed ({error}). Fetch the file again.") from error
            logging.getLogger(__name__).warning(
                "%s: the archive is truncated or damaged (%s); skipped all after %d uncompressed bytes.",
                name, error, byte_count,
            )  # fmt: skip
        if chunk:
            yield bytes(chunk)

    return ByteStream(name, generate_chunks())


def normalise_text(data: bytes) -> bytes:
    """Return text without a byte-order mark, with a line feed for each line end."""
    data = data.removeprefix(codecs.BOM_UTF8)
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def normalise_text_stream(stream: ByteStream) -> ByteStream:
    """Apply `normalise_text` to a stream, whose chunks may split a CR LF pair."""

    def generate_chunks() -> Iterator[bytes]:
        follows_return = False
        for chunk in stream.chunks:
            yield normalise_text(chunk.removeprefix(b"\n") if follows_return else chunk)
            follows_return = chunk.endswith(b"\r") if chunk else follows_return

    return ByteStream(stream.name, generate_chunks())
