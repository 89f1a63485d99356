import io
import json
import logging
import re
import struct
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.sidecars import find_sidecar

DATA = bytes(range(256))
TAG = (
    b"TIME = 2024/01/02 03:04:05.000\nFMT = RAW16\nF_S = 24\nF_LO = 1568,1227.6,1176.45,1602\nIQ = 1,2,2,2\nBITS = 3\n"
)
SIGMF = json.dumps({
    "global": {"core:datatype": "ci16_be", "core:sample_rate": 4e6, "core:num_channels": 2, "core:dataset": "x.bin",
               "core:trailing_bytes": 8, "core:offset": 0},
    "captures": [{"core:sample_start": 0, "core:frequency": 1575e6, "core:datetime": "2024-01-02T03:04:05Z"},
                 {"core:sample_start": 9, "core:header_bytes": 4}],
}).encode()  # fmt: skip
ION = b"""<metadata><file><url>x.bin</url><offset>2</offset><timestamp>2024-01-02T03:04:05Z</timestamp><lane id="a"/>
</file><lane id="a"><system><freqbase format="Hz">5000000</freqbase></system><block><cycles>3</cycles>
<sizeheader>2</sizeheader><chunk><sizeword>2</sizeword><countwords>2</countwords><endian>Big</endian><lump><stream>
<ratefactor>2</ratefactor><quantization>3</quantization><packedbits>14</packedbits><format>IQ</format>
<encoding>SMA</encoding><band><centerfreq>1575e6</centerfreq><translatedfreq>0</translatedfreq></band></stream></lump>
</chunk></block></lane></metadata>"""
WAV = struct.pack("<4sI8sIHHIIHH", b"RIFF", 0, b"WAVEfmt ", 16, 1, 2, 2_400_000, 0, 6, 24)
WAV += struct.pack("<4sI8H16xI4sI24x", b"auxi", 36, 2024, 1, 2, 2, 3, 4, 5, 6, 1_575_000_000, b"data", 24)


def build_archive():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, body in (("x.sigmf-meta", SIGMF), ("x.sigmf-data", DATA)):
            member = tarfile.TarInfo(name)
            member.size = len(body)
            tar.addfile(member, io.BytesIO(body))
    return packed.getvalue()[:2048]


VALID_FILES = {"x.bin.tag": TAG, "x.sigmf-meta": SIGMF, "x.xml": ION, "y.wav": WAV, "y.sigmf": build_archive()}
INVALID_VALUES = [
    b"0",
    b"1",
    b"7",
    b"-1",
    b"64",
    b"1e999",
    b"NaN",
    b"9" * 400,
    b"null",
    b"[]",
    b"{}",
    b'"a"',
    b"",
    b"\xff",
]


@pytest.fixture
def samples(tmp_path):
    (tmp_path / "x.bin").write_bytes(DATA)
    return tmp_path / "x.bin"


@st.composite
def mutate_document(draw, document):
    """A document with a few of its values, or of its bytes, replaced."""
    for _ in range(draw(st.integers(1, 3))):
        if values := [m.span() for m in re.finditer(rb'\d[\d.]*|"[^"]*"', document)] * draw(st.booleans()):
            (start, end), new = draw(st.sampled_from(values)), draw(st.sampled_from(INVALID_VALUES))
        else:
            start, new = draw(st.integers(0, len(document))), draw(st.binary(max_size=4))
            end = start + draw(st.sampled_from([len(new), 0, 9, 9999]))
        document = document[:start] + new + document[end:]
    return document


@pytest.mark.parametrize("name", VALID_FILES)
@settings(max_examples=150)
@given(data=st.data())
def test_corrupt_sidecar_is_rejected_or_decodable(tmp_path_factory, name, data):
    directory = tmp_path_factory.getbasetemp() / f"damaged-{name}"
    directory.mkdir(exist_ok=True)
    (directory / "x.bin").write_bytes(DATA)
    (directory / name).write_bytes(data.draw(mutate_document(VALID_FILES[name])))
    try:
        sidecar = find_sidecar(directory / name)
    except GnssrxError as error:
        assert name in str(error)
        assert len(str(error).splitlines()) <= 2
        return
    if sidecar is None:
        assert name == "y.wav"  # Without its magic number it is a bare file.
        return
    raw, layout, end = np.fromfile(sidecar.data_path, np.uint8), sidecar.format, 0
    assert sidecar.rate_hz is None or 0 < sidecar.rate_hz < np.inf
    for offset, length in sidecar.spans:
        assert end <= offset <= offset + length <= len(raw)
        end = offset + length
        decoded = layout.decode(raw[offset:end])
        assert decoded.shape == (length // layout.frame_bytes * layout.frame_samples, 1 + layout.is_complex)
        if layout.full_scale:
            np.testing.assert_array_equal(decoded, decoded.clip(*layout.full_scale))


@pytest.mark.parametrize("name", VALID_FILES)
def test_valid_sidecars_are_read(samples, name):
    samples.with_name(name).write_bytes(VALID_FILES[name])
    assert find_sidecar(samples.with_name(name)).if_hz in (420e3, 7.42e6)


def test_invalid_sibling_is_logged_and_skipped(samples, caplog):
    caplog.set_level(logging.INFO)
    samples.with_name("x.sigmf-meta").write_text("[" * 100_000)
    samples.with_name("x.xml").write_text("<texbat/>")
    assert find_sidecar(samples) is None
    assert "nested too deeply" in caplog.text
    assert "<texbat>" in caplog.text
    samples.with_name("X.BIN.TAG").write_bytes(TAG)
    assert find_sidecar(samples).rate_hz == 24e6


@pytest.mark.parametrize("name", ["x.sigmf-meta", "x.xml", "x.bin.tag"])
def test_oversized_sidecar_is_rejected(samples, name):
    with samples.with_name(name).open("wb") as file:
        file.truncate(2**26 + 1)
    with pytest.raises(GnssrxError, match="over the limit"):
        find_sidecar(samples.with_name(name))
    assert find_sidecar(samples) is None


def test_xml_entities_are_rejected(samples):
    samples.with_name("x.xml").write_bytes(b'<!DOCTYPE m [<!ENTITY a "b">]>' + ION)
    with pytest.raises(GnssrxError, match="Entities"):
        find_sidecar(samples.with_name("x.xml"))


def test_sidecar_applies_only_to_its_data_file(samples):
    samples.with_name("session.sdrx").write_bytes(ION)
    samples.with_name("x.sigmf-meta").write_bytes(SIGMF)
    samples.with_name("x.dat").write_bytes(DATA)
    assert find_sidecar(samples.with_name("x.dat")) is None
    samples.with_name("x.sigmf-meta").rename(samples.with_name("renamed.sigmf-meta"))
    assert find_sidecar(samples).path.name == "renamed.sigmf-meta"
    renamed = samples.rename(samples.with_name("renamed.iq"))
    assert find_sidecar(renamed).data_path == renamed
    with pytest.raises(GnssrxError, match=r"x\.bin is not in the same directory"):
        find_sidecar(samples.with_name("session.sdrx"))


@pytest.mark.parametrize(("mhz", "band"), [(1227.6, "GPS L2"), (1561.098, "BeiDou B1I"), (433.92, "433.92 MHz, not")])
def test_other_band_is_rejected_by_name(samples, mhz, band):
    samples.with_name("x.bin.tag").write_text(f"FMT=CS8\nF_S=20\nF_LO={mhz}")
    with pytest.raises(GnssrxError, match=band):
        find_sidecar(samples)
    sidecar = find_sidecar(samples, any_band=True)
    assert (sidecar.rate_hz, sidecar.if_hz) == (20e6, None)


def test_bare_file_imports_no_parser(samples):
    script = f"""
import sys, pathlib
from gnssrx.ingest.sidecars import find_sidecar
assert find_sidecar(pathlib.Path({str(samples)!r})) is None
assert not {{"numba", "sigmf", "tarfile", "xml", "defusedxml"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
