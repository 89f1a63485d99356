import struct
import wave
from datetime import UTC, datetime

import numpy as np
import pytest

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.sidecars import find_sidecar

AUXI = struct.pack("<8H16xI", 2023, 7, 2, 4, 5, 6, 7, 500, 1_575_000_000)


def build_chunk(name, body, size=None):
    return name + struct.pack("<I", len(body) if size is None else size) + body + b"\0" * (len(body) % 2)


def build_fmt_chunk(coding=1, channels=2, bits=16, more=b""):
    return build_chunk(
        b"fmt ", struct.pack("<HHIIHH", coding, channels, 2_400_000, 0, channels * bits // 8, bits) + more
    )


def read_chunks(directory, *chunks, magic=b"RIFF"):
    (directory / "x.dat").write_bytes(magic + b"\xff\xff\xff\xffWAVE" + b"".join(chunks))
    return find_sidecar(directory / "x.dat")


@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize("channels", [1, 2, 4])
def test_wave_module_output_is_decoded(tmp_path, width, channels):
    limits = (0, 256) if width == 1 else (-(256**width) // 2, 256**width // 2)
    values = np.random.default_rng(0).integers(*limits, (101, channels))
    with wave.open(str(tmp_path / "x.wav"), "wb") as out:
        out.setparams((channels, width, 2_400_000, 0, "NONE", ""))
        out.writeframes(b"".join(int(v).to_bytes(width, "little", signed=width > 1) for v in values.flat))
    sidecar = find_sidecar(tmp_path / "x.wav")
    ((offset, length),) = sidecar.spans
    decoded = sidecar.format.decode(np.fromfile(sidecar.data_path, np.uint8, length, offset=offset))
    np.testing.assert_array_equal(decoded, values[:, :2].astype(np.float32))
    assert (sidecar.rate_hz, sidecar.if_hz, sidecar.conjugate) == (2.4e6, None, None)


def test_auxi_after_data_and_odd_sized_chunk_are_parsed(tmp_path):
    sidecar = read_chunks(
        tmp_path,
        build_chunk(b"JUNK", b"odd"),
        build_fmt_chunk(),
        build_chunk(b"data", bytes(40)),
        build_chunk(b"auxi", AUXI),
    )
    assert (sidecar.spans, sidecar.if_hz) == (((56, 40),), 420e3)
    assert sidecar.start_time == datetime(2023, 7, 4, 5, 6, 7, 500_000, UTC)


def test_xml_auxi_gives_centre_frequency(tmp_path):
    xml = '<?xml version="1.0"?><SDR-XML-Root><Definition RadioCenterFreq="1575920000"/></SDR-XML-Root>'
    assert (
        read_chunks(
            tmp_path, build_fmt_chunk(), build_chunk(b"auxi", xml.encode("utf-16-le")), build_chunk(b"data", bytes(8))
        ).if_hz
        == -500e3
    )


def test_extensible_floats_in_rf64(tmp_path):
    sizes, extension = build_chunk(b"ds64", struct.pack("<QQQI", 0, 80, 10, 0)), struct.pack("<HHIH14x", 22, 32, 3, 3)
    data = build_chunk(b"data", bytes(80), 0xFFFFFFFF)
    sidecar = read_chunks(
        tmp_path,
        sizes,
        build_fmt_chunk(0xFFFE, bits=32, more=extension),
        data,
        build_chunk(b"LIST", b"INFO"),
        magic=b"RF64",
    )
    assert (sidecar.format.name, sidecar.spans) == ("cf32_le", ((104, 80),))


@pytest.mark.parametrize("stated", [0, 16, 400, 404, 0x7FFFFFFF, 0xFFFFFFFF])
def test_incorrect_data_size_loses_no_samples(tmp_path, stated):
    assert read_chunks(tmp_path, build_fmt_chunk(), build_chunk(b"data", b"abcd" * 100, stated)).spans == ((44, 400),)


def test_data_size_overflow_at_4_gib_is_corrected(tmp_path):
    read_chunks(tmp_path, build_fmt_chunk(), build_chunk(b"data", b"", 400))
    with (tmp_path / "x.dat").open("r+b") as file:  # a sparse file
        file.seek(44 + 2**32 + 400)
        file.write(build_chunk(b"auxi", AUXI))
    sidecar = find_sidecar(tmp_path / "x.dat")
    (tmp_path / "x.dat").unlink()
    assert (sidecar.spans, sidecar.if_hz) == (((44, 2**32 + 400),), 420e3)


@pytest.mark.parametrize(
    ("chunks", "cause"),
    [
        ([build_fmt_chunk()], "no data chunk"),
        ([build_chunk(b"data", b"")], "fmt chunk"),
        ([build_fmt_chunk(85), build_chunk(b"data", b"")], "coding 85"),
    ],
)
def test_invalid_metadata_error_names_cause(tmp_path, chunks, cause):
    with pytest.raises(GnssrxError, match=cause):
        read_chunks(tmp_path, *chunks)
