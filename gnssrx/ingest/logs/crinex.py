"""Hatanaka's compact RINEX."""

import contextlib
import logging
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator
from importlib import resources
from typing import IO

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.compression import CHUNK_BYTES, ByteStream

_MAX_LINE_BYTES = 1 << 16


def is_compact_rinex(head: bytes) -> bool:
    return b"COMPACT RINEX FORMAT" in head[:160]


def expand_compact_rinex(stream: ByteStream) -> ByteStream:
    """Pipe `stream` through crx2rnx. The `hatanaka` wrapper is bypassed: it discards the output of damaged input."""
    return ByteStream(stream.name, _run_crx2rnx(stream))


def _write_whole_lines(chunks: Iterable[bytes], pipe: IO[bytes], faults: list[Exception | str]) -> None:
    rest = b""
    with contextlib.suppress(BrokenPipeError), pipe:
        try:
            for chunk in chunks:
                lines, line_feed, rest = (rest[-_MAX_LINE_BYTES:] + chunk).rpartition(b"\n")
                pipe.writelines([lines, line_feed])
                pipe.flush()
        except BrokenPipeError:
            raise
        except (GnssrxError, OSError) as error:
            faults.append(error)
        if rest:
            faults.append("it ends within a line")


def _run_crx2rnx(stream: ByteStream) -> Iterator[bytes]:
    program = next(file for file in resources.files("hatanaka.bin").iterdir() if file.name.startswith("crx2rnx"))
    faults: list[Exception | str] = []
    line_count = 0
    with tempfile.TemporaryFile() as messages:
        process = subprocess.Popen(
            [str(program), "-", "-s"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=messages
        )
        assert process.stdout is not None
        # The writer may be waiting for live input when the reader stops, so it is not joined.
        threading.Thread(target=_write_whole_lines, args=(stream.chunks, process.stdin, faults), daemon=True).start()
        try:
            while chunk := process.stdout.read(CHUNK_BYTES):
                line_count += chunk.count(b"\n")
                yield chunk
            process.wait()
        finally:
            process.kill()
            process.stdout.close()
            process.wait()
        messages.seek(0)
        cause = " ".join(messages.read(1000).decode("ascii", "replace").split())[:160]
    if faults and isinstance(faults[0], Exception):
        raise faults[0]
    if process.returncode or faults:
        logging.getLogger(__name__).warning(
            "%s: the Hatanaka compression is truncated or damaged; skipped what depends on that part, "
            "and kept %d lines (%s).", stream.name, line_count, re.sub(r"[^ -~]", "?", cause or str(*faults)),
        )  # fmt: skip
