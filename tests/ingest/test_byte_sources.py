import io
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnssrx.ingest.samples.file_bytes import FileBytes
from gnssrx.ingest.samples.stream_bytes import StreamBytes, make_block_reader, make_file_reader

DATA = np.random.default_rng(0).bytes(300_000)


def open_pipe(block_bytes):
    reader, writer = os.pipe()

    def write_blocks():
        with io.FileIO(writer, "w") as file:
            for offset in range(0, len(DATA), block_bytes):
                file.write(DATA[offset : offset + block_bytes])

    stream = StreamBytes(make_file_reader(io.FileIO(reader)), drain=True)
    threading.Thread(target=write_blocks).start()
    return stream


def generate_blocks(block_bytes):
    """Yield one buffer again and again, as a radio's driver does."""
    buffer = bytearray(block_bytes)
    for offset in range(0, len(DATA), block_bytes):
        buffer[:] = DATA[offset : offset + block_bytes].ljust(block_bytes)
        yield memoryview(buffer)[: len(DATA) - offset]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("kind", ["pipe", "file object", "blocks"])
@given(block_bytes=st.integers(1000, 60_000), origin=st.integers(0, 9999), read_bytes=st.integers(3000, 200_000))
def test_stream_reads_stay_valid_after_release(kind, block_bytes, origin, read_bytes):
    if kind == "pipe":
        stream = open_pipe(block_bytes)
    else:
        reader = make_block_reader(generate_blocks(block_bytes)) if kind == "blocks" else None
        stream = StreamBytes(reader or make_file_reader(io.BytesIO(DATA)), drain=False)
    stream.align_buffers(origin, read_bytes)
    parts = []
    for offset in range(origin, len(DATA) + read_bytes, read_bytes):
        stream.release(offset)
        parts.append(stream.read(offset, read_bytes))
    assert b"".join(parts) == DATA[origin:]


@given(
    edges=st.lists(st.integers(0, len(DATA)), max_size=8), offset=st.integers(0, 200_000), count=st.integers(0, 99_999)
)
def test_file_spans_are_concatenated(tmp_path_factory, edges, offset, count):
    (path := tmp_path_factory.mktemp("spans") / "x.bin").write_bytes(DATA)
    edges.sort()
    spans = [(start, end - start) for start, end in zip(edges[::2], edges[1::2], strict=False)]
    expected = b"".join(DATA[start : start + length] for start, length in spans)[offset : offset + count]
    assert FileBytes(path, spans).read(offset, count).tobytes() == expected


def test_truncation_under_live_mapping_raises_instead_of_sigbus(tmp_path):
    script = """
import os, pathlib, sys
from concurrent.futures import ThreadPoolExecutor
from gnssrx.ingest.samples.file_bytes import FileBytes
for name in "ab":
    pathlib.Path(name).write_bytes(b"\\1" * 2**22)
truncated, intact = FileBytes(pathlib.Path("a")), FileBytes(pathlib.Path("b"))
views, intact_view = [truncated.read(n * 2**20, 2**20) for n in range(4)], intact.read(0, 2**20)
os.truncate("a", 0)
with ThreadPoolExecutor(4) as pool:
    assert not any(pool.map(lambda view: view.sum(), views))
assert intact_view.all()
intact.check_integrity()
truncated.check_integrity()
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 1 and "GnssrxError: a was truncated" in process.stderr
