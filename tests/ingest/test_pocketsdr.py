from datetime import UTC, datetime

import numpy as np
import pytest

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.sidecars import find_sidecar


def read_tag(directory, text, name="x.bin.tag"):
    (directory / "x.bin").write_bytes(bytes(64))
    (directory / "x.bin.tag").write_bytes(text.encode())
    return find_sidecar(directory / name)


@pytest.mark.parametrize(
    ("name", "expected", "conjugate"),
    [("INT8", "ri8", None), ("INT8X2", "ci8", True), ("CS8", "ci8", False), ("CS16", "ci16_le", False)],
)
def test_word_formats_are_parsed(tmp_path, name, expected, conjugate):
    text = f"PROG = pocket_dump\nTIME = 2021/12/02 08:47:18.500\nFMT  = {name}\nF_S  = 16.3676\nF_LO = 1571.2896\n"
    sidecar = read_tag(tmp_path, text, "x.bin")
    assert (sidecar.format.name, sidecar.conjugate, sidecar.rate_hz, sidecar.if_hz) == (
        expected,
        conjugate,
        16367600,
        4130400,
    )
    assert sidecar.start_time == datetime(2021, 12, 2, 8, 47, 0, 500_000, UTC)
    assert read_tag(tmp_path, "\ufeff" + text[19:].lower().replace("\n", " \r\n\r\n").replace(" = ", "=")) == sidecar


@pytest.mark.parametrize(
    ("fields", "frame", "expected"),
    [
        ("FMT=RAW8 F_LO=1575.42,1176.45", [0b1111_0110], [-1, 3]),
        ("FMT=RAW8 F_LO=1227.6,1572 IQ=2,1", [0b0011_0000], [-3]),
        ("FMT=RAW16 F_LO=1176.45,1227.6,1568,1602 IQ=2,2,1,2 BITS=2,2,3,2", [0, 0b0000_1001], [7]),
        ("FMT=RAW16 F_LO=1176.45,1227.6,1568,1602 IQ=2,2,1,2 BITS=2,2,3,2", [0, 0b0000_1010], [-3]),
        ("FMT=RAW16I F_LO=0,0,0,0,0,0,1572,0", [0, 0b0001_0000], [3]),
        ("FMT=RAW32 F_LO=0,0,0,0,0,0,0,1575.42", [0, 0, 0, 0b1100_0000], [1, -3]),
    ],
)
def test_channel_nearest_to_l1_is_default(tmp_path, fields, frame, expected):
    sidecar = read_tag(tmp_path, f"F_S=24 {fields}".replace(" ", "\n"))
    assert sidecar.format.decode(np.array(frame * 3, np.uint8)).tolist() == [expected] * 3
    assert sidecar.conjugate is (True if len(expected) == 2 else None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "FMT is missing"), ("FMT=CS8\nF_S=2,6", "F_S is '2,6'"), ("FMT=CS8\nF_LO=1575,42", "decimals with a point")],
)
def test_invalid_metadata_error_names_cause(tmp_path, text, cause):
    with pytest.raises(GnssrxError, match=cause):
        read_tag(tmp_path, text)
