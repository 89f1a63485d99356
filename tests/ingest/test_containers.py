"""NumPy, MATLAB, LabSat and GNU Radio files, and the rejection of other known formats."""

import bz2
import io
import pickle
import struct
from datetime import UTC, datetime

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.samples.gaps import Gap, find_gaps
from gnssrx.ingest.sidecars import find_sidecar, list_recording_files
from gnssrx.pipeline.samples.sources import open_source


def read_values(path, channel=None):
    """Return every decoded sample, as complex or real numbers. The bytes are read in two unequal parts."""
    opened = open_source(path, any_band=True, channel=channel)
    layout, source = opened.sidecar.format or opened.sidecar.word_format, opened.source
    raw = np.concatenate([source.read(0, 37), source.read(37, source.size_bytes)])
    assert len(raw) == source.size_bytes
    return layout.decode(raw) @ np.array([1, 1j])[: 1 + layout.is_complex]


def draw_values(dtype, shape, seed=0):
    real, imaginary = np.random.default_rng(seed).integers(0, 100, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def save_mat_7_3(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            stored = np.ascontiguousarray(np.atleast_2d(values).T)
            if stored.dtype.kind == "c":
                stored = stored.view([("real", stored.real.dtype), ("imag", stored.real.dtype)])
            file.create_dataset(name, data=stored, compression="gzip")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_npy(path, variables, order="C"):
    with path.open("wb") as file:
        np.save(file, np.asarray(variables["x"], order=order))


MAT_WRITERS = {
    "mat5": lambda path, variables: scipy.io.savemat(path, variables, appendmat=False),
    "mat7": lambda path, variables: scipy.io.savemat(path, variables, appendmat=False, do_compression=True),
    "mat7.3": save_mat_7_3,
}
WRITERS = MAT_WRITERS | {"npy": save_npy, "npy-fortran": lambda path, variables: save_npy(path, variables, "F")}


@pytest.mark.parametrize("writer", WRITERS)
@given(
    dtype=st.sampled_from(["c8", "c16", "f4", "f8", "i1", "u1", "i2", ">i2", "i4"]),
    sample_count=st.integers(70, 300),
    column_count=st.integers(1, 3),
    is_transposed=st.booleans(),
    channel_index=st.none() | st.integers(0, 5),
)
def test_array_round_trips(tmp_path_factory, writer, dtype, sample_count, column_count, is_transposed, channel_index):
    path, values = tmp_path_factory.mktemp("array") / "x.bin", draw_values(dtype, (sample_count, column_count))
    WRITERS[writer](path, {"note": np.ones(3), "x": values.T if is_transposed else values})
    column = (channel_index or 0) % column_count
    is_iq_pair = column_count == 2 and channel_index is None and values.dtype.kind != "c"
    expected = values @ [1, 1j] if is_iq_pair else values[:, column]
    np.testing.assert_array_equal(read_values(path, None if channel_index is None else column + 1), expected)


def test_npy_structured_pairs_are_complex(tmp_path):
    np.save(tmp_path / "x.npy", np.array([(1, 2), (3, -4)], [("re", "i2"), ("im", "i2")]))
    assert read_values(tmp_path / "x.npy").tolist() == [1 + 2j, 3 - 4j]


@pytest.mark.parametrize("writer", MAT_WRITERS)
def test_mat_iq_variables_and_tuning_are_read(tmp_path, writer):
    values = draw_values("c16", (100,))
    variables = {"t": np.arange(100.0), "Q": values.imag, "I": values.real, "Fs": 4e6, "fc": 1575e6}
    MAT_WRITERS[writer](path := tmp_path / "x.mat", variables)
    np.testing.assert_array_equal(read_values(path), values)
    assert (find_sidecar(path).rate_hz, find_sidecar(path).if_hz) == (4e6, 420e3)


@pytest.mark.parametrize("order", "<>")
def test_mat_parts_stored_narrower_than_class_are_read(tmp_path, order):
    """MATLAB stores doubles with integer values in the smallest type that fits, separately for each part."""

    def build_element(kind, data):
        return struct.pack(order + "II", kind, len(data)) + data + bytes(-len(data) % 8)

    parts = [(6, np.array([0x806, 0], order + "u4")), (5, np.array([3, 1], order + "i4")), (1, np.array(b"x"))]
    parts += [(2, np.array([1, 2, 200], "u1")), (3, np.array([-300, 0, 5], order + "i2"))]
    matrix = build_element(14, b"".join(build_element(kind, values.tobytes()) for kind, values in parts))
    header = b"MATLAB 5.0 MAT-file".ljust(124) + struct.pack(order + "HH", 0x100, 0x4D49)
    (path := tmp_path / "x.mat").write_bytes(header + matrix)
    assert read_values(path).tolist() == scipy.io.loadmat(path)["x"].ravel().tolist() == [1 - 300j, 2, 200 + 5j]


@pytest.mark.parametrize(
    ("writer", "variables", "cause"),
    [
        ("npy", {"x": np.ones((4, 4, 4))}, r"NumPy.*shape \(4, 4, 4\)"),
        ("npy", {"x": np.ones(9, "f2")}, "NumPy.*float16"),
        ("mat5", {"x": {"field": np.ones(9)}}, "MAT-file.*no numeric variable"),
        ("mat7", {"a": np.ones(9), "b": np.ones(9)}, "MAT-file.*a, b have equal sizes"),
    ],
)
def test_unsupported_array_error_names_cause(tmp_path, writer, variables, cause):
    WRITERS[writer](tmp_path / "x", variables)
    with pytest.raises(GnssrxError, match=cause):
        find_sidecar(tmp_path / "x")


def write_labsat(path, data, bit_count=2, centres_hz=(1575.42e6,)):
    path.write_bytes(data)
    text = f"[config]\r\nOSC=OCXO\r\nSMP=10500000\r\nQUA={bit_count}\r\nCHN={len(centres_hz)}\r\n"
    text += "".join(f"[channel {name}]\r\nCF{name}={hz:.0f}\r\n" for name, hz in zip("ABC", centres_hz, strict=False))
    path.with_suffix(".ini").write_text(text)


@given(bit_count=st.integers(1, 3), channel_count=st.integers(1, 3), random=st.randoms())
def test_labsat_matches_bitwise_decoding(tmp_path_factory, bit_count, channel_count, random):
    path, data = tmp_path_factory.mktemp("labsat") / "x.LS3W", random.randbytes(80)
    l1_index, sample_bits = random.randrange(channel_count), 2 * bit_count * channel_count
    write_labsat(path, data, bit_count, [1575e6 if n == l1_index else 1176.45e6 for n in range(channel_count)])
    expected = []
    for word in np.frombuffer(data, "<u8"):
        digits = f"{word:064b}"
        for start in range(64 % sample_bits + 2 * bit_count * l1_index, 64, sample_bits):
            codes = digits[start : start + bit_count], digits[start + bit_count : start + 2 * bit_count]
            expected.append(complex(*(2 * (int(code, 2) - (int(code[0]) << bit_count)) + 1 for code in codes)))
    assert read_values(path).tolist() == expected
    sidecar = find_sidecar(path.with_suffix(".ini"))
    assert (sidecar.data_path, sidecar.rate_hz, sidecar.if_hz) == (path, 10.5e6, 420e3)
    assert path.with_suffix(".ini") in list_recording_files(path)


def test_labsat_without_ini_is_rejected_by_name(tmp_path):
    (tmp_path / "x.ls3w").write_bytes(bytes(80))
    with pytest.raises(GnssrxError, match=r"LabSat 3 Wideband.*x\.ini is missing"):
        find_sidecar(tmp_path / "x.ls3w")


def serialise_dictionary(fields, tag=b"\x09"):
    entries = (tag + b"\x07\x02" + struct.pack(">H", len(key)) + key.encode() + value for key, value in fields.items())
    return b"".join(entries) + b"\x06"


def build_gnuradio_header(size_bytes, time_s, tag=b"\x09", frequency_hz=1575e6):
    vector = b"\x0a\x08" + struct.pack(">IBx2f", 2, 1, 1, 2)
    extras = serialise_dictionary({"rx_freq": struct.pack(">Bd", 4, frequency_hz), "taps": vector}, tag)
    fields = {
        "strt": struct.pack(">BQ", 11, 149 + len(extras)),
        "bytes": struct.pack(">BQ", 11, size_bytes),
        "cplx": b"\x00",
        "type": struct.pack(">Bi", 3, 5),
        "size": struct.pack(">Bi", 3, 8),
        "rx_time": struct.pack(">BIBQBd", 12, 2, 11, 1_700_000_000 + int(time_s), 4, time_s % 1),
        "rx_rate": struct.pack(">Bd", 4, 4e6),
        "version": struct.pack(">Bi", 3, 0),
    }
    header = serialise_dictionary(fields, tag)
    assert len(header) == 149  # METADATA_HEADER_SIZE in GNU Radio
    return header + extras


@given(
    segments=st.lists(st.tuples(st.integers(1, 50), st.sampled_from([0, 0, 7, 8_000_000])), min_size=1, max_size=6),
    is_detached=st.booleans(),
    was_killed=st.booleans(),
    tag=st.sampled_from([b"\x07", b"\x09"]),
)
def test_gnuradio_segments_and_overflows_are_read(tmp_path_factory, segments, is_detached, was_killed, tag):
    path, values = tmp_path_factory.mktemp("gnuradio") / "x.dat", draw_values("c8", (300,))
    headers, data, expected_gaps, stored_count, global_index = b"", b"", [], 0, 0
    for index, (sample_count, lost_count) in enumerate(segments):
        if index and lost_count:
            expected_gaps.append(Gap(stored_count, lost_count, lost_count > 4e6))
            global_index += lost_count
        size_bytes = 0 if was_killed and index == len(segments) - 1 else 8 * sample_count
        headers += (header := build_gnuradio_header(size_bytes, global_index / 4e6, tag))
        data += (b"" if is_detached else header) + values[stored_count:][:sample_count].tobytes()
        stored_count, global_index = stored_count + sample_count, global_index + sample_count
    path.write_bytes(data)
    if is_detached:
        path.with_name("x.dat.hdr").write_bytes(headers)
    np.testing.assert_array_equal(read_values(path), values[:stored_count])
    sidecar = find_sidecar(path)
    assert (sidecar.rate_hz, sidecar.if_hz, sidecar.start_time) == (4e6, 420e3, datetime.fromtimestamp(1.7e9, UTC))
    assert find_gaps(sidecar.segment_starts, 4e6) == tuple(expected_gaps)
    assert sidecar.path in list_recording_files(path)


def test_gnuradio_stale_timestamp_is_no_gap_and_retuning_ends_reading(tmp_path, caplog):
    """A tag other than rx_time starts a segment whose header repeats the previous time."""
    headers = [build_gnuradio_header(80, time_s) for time_s in (0, 0, 10 / 4e6)]
    headers.append(build_gnuradio_header(80, 20 / 4e6, frequency_hz=1227.6e6))
    (path := tmp_path / "x.dat").write_bytes(b"".join(header + bytes(80) for header in headers))
    assert len(read_values(path)) == 30 and "rx_freq changes at segment 4" in caplog.text
    assert find_gaps(find_sidecar(path).segment_starts, 4e6) == ()


@pytest.mark.parametrize("writer", ["npy-fortran", "mat5", "mat7", "gnuradio", "labsat"])
@settings(max_examples=120)
@given(edits=st.lists(st.tuples(st.integers(0, 260), st.binary(max_size=4), st.integers(0, 4)), min_size=1, max_size=3))
def test_corrupt_container_is_rejected_or_readable(tmp_path_factory, writer, edits):
    directory = tmp_path_factory.getbasetemp() / f"corrupt-{writer}"
    directory.mkdir(exist_ok=True)
    path = corrupted = directory / ("x.ls3w" if writer == "labsat" else "x.bin")
    if writer == "labsat":
        write_labsat(path, bytes(80))
        corrupted = path.with_suffix(".ini")
    elif writer == "gnuradio":
        path.write_bytes(2 * (build_gnuradio_header(16, 0) + bytes(16)))
    else:
        WRITERS[writer](path, {"fs": 4e6, "x": draw_values("i2", (80, 2))})
    data = corrupted.read_bytes()
    for offset, replacement, length in edits:
        data = data[:offset] + replacement + data[offset + (length if length < 4 else len(data)) :]
    corrupted.write_bytes(data)
    try:
        if open_source(path, any_band=True).sidecar:
            with np.errstate(invalid="ignore"):
                assert len(read_values(path)) <= 160
    except GnssrxError as error:
        assert corrupted.name in str(error)


def build_npz():
    np.savez(buffer := io.BytesIO(), np.ones(9))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (bytes(8) + b"LS3\x01" + bytes(99), "LabSat 2 or LabSat 3"),
        (b"BLUEEEEIEEEI" + bytes(99), "MIDAS BLUE"),
        (bz2.compress(bytes(99)), "bzip2"),
        (build_npz(), r"\.npz"),
        (pickle.dumps(np.ones(9)), "pickle"),
        (b"1,2\r\n" * 999, "text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_is_rejected_by_name(tmp_path, data, name):
    (tmp_path / "x.bin").write_bytes(data)
    with pytest.raises(GnssrxError, match=name):
        open_source(tmp_path / "x.bin", any_band=False)
