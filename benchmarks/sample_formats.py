"""The CPU time that decoding takes, for 0.1 s at 25 Msps of each format that the receiver cannot read directly."""

import struct
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

from gnssrx.ingest.samples import SampleFormat, sample_format
from gnssrx.ingest.samples.multiplex import embed_format, make_bit_field_format
from gnssrx.ingest.sidecars.pocketsdr import read_tag
from gnssrx.ingest.sidecars.wav import read_wav

SAMPLE_COUNT = 2_500_000
NAMES = ("c1", "c2", "c4", "r1", "r2", "r4")


def list_formats(directory: Path) -> list[SampleFormat | None]:
    (directory / "x").touch()
    (directory / "x.tag").write_text("FMT = RAW32")
    header = struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", 0, b"WAVEfmt ", 16, 1, 2, 1, 6, 6, 24, b"data", 0)
    (directory / "x.wav").write_bytes(header)
    one_bit = np.array([[15], [14], [11], [10], [7], [6], [3], [2]])
    twelve_bits = np.arange(24).reshape(3, 8)[:, ::-1].reshape(2, 12)
    return [
        *map(sample_format, NAMES),
        read_wav(directory / "x.wav").format,
        read_tag(directory / "x.tag").format,
        embed_format(sample_format("ci16_le"), "ci16_le, 1 channel of 2", frame_bytes=8),
        embed_format(sample_format("c4"), "c4 in blocks with headers", frame_bytes=1024, offset_bytes=12, count=1012),
        make_bit_field_format(
            "1 bit, 1 stream of 2", is_complex=True, frame_bytes=2, addresses=one_bit, levels=np.array([1, -1])
        ),
        make_bit_field_format(
            "12-bit ION, in bytes", is_complex=True, frame_bytes=3, addresses=twelve_bits, levels=np.arange(-2048, 2048)
        ),
    ]


def main() -> None:
    out, rng = np.zeros(8 * SAMPLE_COUNT, np.uint8), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        for layout in filter(None, list_formats(Path(directory))):
            raw = rng.integers(0, 256, SAMPLE_COUNT // layout.frame_samples * layout.frame_bytes, np.uint8)
            cpu_s = min(timeit.repeat(partial(layout.decode, raw, out), timer=time.process_time, number=1, repeat=20))
            sample_ns, speed_gb_s = cpu_s / SAMPLE_COUNT * 1e9, raw.size / cpu_s / 1e9
            print(f"{layout.name:<30}{sample_ns:>6.2f} ns per sample{speed_gb_s:>7.1f} GB/s read")


if __name__ == "__main__":
    main()
