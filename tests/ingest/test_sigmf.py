import json
import tarfile
import wave
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
import sigmf
from sigmf.convert.wav import wav_to_sigmf

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.samples.gaps import Gap, SegmentStart, find_gaps
from gnssrx.ingest.sidecars import find_sidecar
from gnssrx.ingest.sigmf import Annotation, read_annotations, write_sigmf

DATA = bytes(range(200))


def write_recording(directory, captures=(), name="x", **header):
    header = {"datatype": "ci8", "sample_rate": 4e6} | header
    meta = {
        "global": {f"core:{key}": value for key, value in header.items()},
        "captures": [{f"core:{key}": value for key, value in capture.items()} for capture in captures],
        "annotations": [{"core:sample_start": 1030, "core:label": "jamming"}],
    }
    (directory / f"{name}.sigmf-meta").write_text(json.dumps(meta))
    (directory / header.get("dataset", f"{name}.sigmf-data")).write_bytes(DATA)
    return directory / f"{name}.sigmf-meta"


def test_written_metadata_validates_and_round_trips(tmp_path):
    marks = (Annotation(3, 10, "spoofing", 'a "push", 5 µs'), Annotation(20, None))
    (tmp_path / "x.sigmf-data").write_bytes(DATA)
    start = datetime(2024, 5, 6, 9, 8, 9, 250_000, timezone(timedelta(hours=2)))
    options = {"rate_hz": 6.25e6, "if_hz": -420e3, "conjugate": True, "start_time": start, "extra": {"seed": 1}}
    write_sigmf(tmp_path / "x.sigmf-meta", format="ci16_be", annotations=marks[::-1], **options)
    reference = sigmf.fromfile(tmp_path / "x.sigmf-meta")
    reference.validate()
    assert reference.get_captures()[0]["core:frequency"] == 1575.84e6
    assert reference.get_captures()[0]["core:datetime"] == "2024-05-06T07:08:09.250000Z"
    sidecar = find_sidecar(tmp_path / "x.sigmf-data")
    assert sidecar == find_sidecar(tmp_path / "x.sigmf-meta")
    assert (sidecar.format.name, sidecar.rate_hz, sidecar.if_hz, sidecar.conjugate) == ("ci16_be", 6.25e6, -420e3, True)
    assert (sidecar.start_time, sidecar.spans, sidecar.kind) == (start, ((0, 200),), "SigMF metadata x.sigmf-meta")
    assert read_annotations(tmp_path / "x.sigmf-data") == marks


def test_packed_format_with_core_dataset_round_trips(tmp_path):
    (tmp_path / "sky.bin").write_bytes(DATA)
    write_sigmf(tmp_path / "x.sigmf-meta", format="r2_lsb", rate_hz=20e6, if_hz=5e6, data_name="sky.bin")
    sigmf.validate.validate(json.loads((tmp_path / "x.sigmf-meta").read_text()))
    assert find_sidecar(tmp_path / "sky.bin").format.name == "r2_lsb"


def test_missing_fields_are_none(tmp_path):
    sidecar = find_sidecar(write_recording(tmp_path, [{"sample_start": 0, "frequency": 0}], sample_rate=None))
    assert (sidecar.rate_hz, sidecar.if_hz, sidecar.conjugate, sidecar.start_time) == (None,) * 4
    assert find_sidecar(write_recording(tmp_path, [{"frequency": 1575.42e6}], datatype="ri8")).if_hz is None


@pytest.mark.parametrize(("offset", "origin"), [(0, 0), (1000, 1000), (1000, 0)])
def test_headers_and_trailers_are_skipped(tmp_path, offset, origin):
    captures = [
        {"sample_start": origin, "header_bytes": 4, "datetime": "2020-01-02T03:04:05.123456789Z"},
        {"sample_start": origin + 10},
        {"sample_start": origin + 30, "header_bytes": 6},
        {"sample_start": origin + 500, "header_bytes": 6},
    ]
    path = write_recording(tmp_path, captures, dataset="capture.dat", trailing_bytes=20, offset=offset)
    sidecar = find_sidecar(tmp_path / "capture.dat")
    assert sidecar.spans == ((4, 60), (70, 110))
    assert sidecar.start_time == datetime(2020, 1, 2, 3, 4, 5, 123456, UTC)
    assert read_annotations(path) == (Annotation(1030 - origin, None, "jamming"),)


def test_only_the_captures_on_l1_are_read(tmp_path, caplog):
    tunings = {0: 1227.6e6, 10: 1575e6, 20: 1575e6, 40: 1576e6}
    path = write_recording(tmp_path, [{"sample_start": start, "frequency": hz} for start, hz in tunings.items()])
    sidecar = find_sidecar(path)
    assert (sidecar.spans, sidecar.if_hz) == (((20, 60),), 420e3)
    assert "captures 2 to 3 of 4" in caplog.text
    assert read_annotations(path)[0].start_sample == 1020


@pytest.mark.parametrize(("datatype", "expected"), [("ci8", [[0, 1], [6, 7]]), ("ri16_be", [[0x0001], [0x0607]])])
def test_first_channel_is_default(tmp_path, datatype, expected):
    layout = find_sidecar(write_recording(tmp_path, datatype=datatype, num_channels=3)).format
    assert layout.decode(np.arange(14, dtype=np.uint8)).tolist() == expected
    assert len(layout.decode(np.empty(0, np.uint8))) == 0


def test_truncated_archive_is_read_without_extraction(tmp_path):
    for name, hz in (("l5", 1176.45e6), ("l1", 1575.42e6)):
        write_recording(tmp_path, [{"sample_start": 0, "frequency": hz}], name)
    path = tmp_path / "both.sigmf"
    with tarfile.open(path, "w") as archive:
        for name in ("l5.sigmf-data", "l5.sigmf-meta", "l1.sigmf-meta", "l1.sigmf-data"):
            archive.add(tmp_path / name, f"deep/directory/{name}")
    sidecar = find_sidecar(path)
    ((offset, length),) = sidecar.spans
    assert (sidecar.data_path, sidecar.if_hz, path.read_bytes()[offset : offset + length]) == (path, 0, DATA)
    assert read_annotations(path)[0].label == "jamming"
    path.write_bytes(path.read_bytes()[: offset + 50])
    assert find_sidecar(path).spans == ((offset, 50),)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"datatype": "int16"}, "core:datatype is 'int16'"),
        ({"datatype": None}, "core:datatype is missing"),
        ({"sample_rate": -1}, "not a positive number"),
        ({"sample_rate": float("nan")}, "not a positive number"),
        ({"extensions": [{"name": "vendor", "version": "1", "optional": False}]}, "requires the extension 'vendor'"),
        ({"num_channels": 1.5}, "not an integer from 1 to 1024"),
        ({"captures": [{"sample_start": 9}, {"sample_start": 1}]}, "not in the order"),
    ],
)
def test_invalid_metadata_error_names_cause(tmp_path, header, cause):
    with pytest.raises(GnssrxError, match=f"x.sigmf-meta.*{cause}"):
        find_sidecar(write_recording(tmp_path, **header))


def test_descriptive_and_optional_extensions_are_accepted(tmp_path):
    extensions = [{"name": "antenna", "optional": False}, {"name": "vendor", "optional": True}]
    assert find_sidecar(write_recording(tmp_path, extensions=extensions)).rate_hz == 4e6


def test_channel_selects_interleaved_samples(tmp_path):
    path = write_recording(tmp_path, num_channels=2)
    assert find_sidecar(path, channel=2).format.decode(np.arange(8, dtype=np.uint8)).tolist() == [[2, 3], [6, 7]]
    with pytest.raises(GnssrxError, match="channel=3: the recording has 2"):
        find_sidecar(path.with_suffix(".sigmf-data"), channel=3)


def test_archive_with_core_dataset_is_read(tmp_path):
    write_recording(tmp_path, [{"sample_start": 0, "header_bytes": 6}], dataset="capture.dat")
    with tarfile.open(path := tmp_path / "x.sigmf", "w") as archive:
        for name in ("capture.dat", "x.sigmf-meta"):
            archive.add(tmp_path / name, f"x/{name}")
    ((offset, length),) = find_sidecar(path).spans
    assert path.read_bytes()[offset : offset + length] == DATA[6:]


@pytest.mark.parametrize("create_ncd", [False, True])
def test_official_wav_converter_output_is_complex(tmp_path, create_ncd):
    with wave.open(str(tmp_path / "x.wav"), "wb") as file:
        file.setparams((2, 2, 2_400_000, 0, "NONE", ""))
        file.writeframes(DATA)
    wav_to_sigmf(tmp_path / "x.wav", tmp_path / "x", create_ncd=create_ncd)
    sidecar = find_sidecar(tmp_path / "x.sigmf-meta")
    assert (sidecar.format.name, sidecar.rate_hz, sidecar.spans) == ("ci16_le", 2.4e6, ((44 * create_ncd, 200),))


@pytest.mark.parametrize(
    ("first", "second", "expected_gap"),
    [
        ({}, {"global_index": 1020}, Gap(20, 1000, False)),
        ({"global_index": 500}, {"global_index": 1520}, Gap(20, 1000, False)),
        (
            {"datetime": "2024-01-01T00:00:00.000000250Z"},
            {"datetime": "2024-01-01T00:00:00.000006Z"},
            Gap(20, 3, False),
        ),
        ({"datetime": "2024-01-01T00:00:00Z"}, {"datetime": "2024-01-01T03:00:00Z"}, Gap(20, 43_199_999_980, True)),
    ],
)
def test_declared_gap_shifts_annotations(tmp_path, first, second, expected_gap):
    path = write_recording(tmp_path, [{"sample_start": 0} | first, {"sample_start": 20} | second])
    assert find_gaps(find_sidecar(path).segment_starts, 4e6) == (expected_gap,)
    assert read_annotations(path)[0].start_sample == 1030 + expected_gap.length_samples


def test_written_segment_starts_round_trip(tmp_path):
    (tmp_path / "x.sigmf-data").write_bytes(DATA)
    write_sigmf(tmp_path / "x.sigmf-meta", format="ci8", rate_hz=4e6, segment_starts=[SegmentStart(10, 25)])
    assert find_gaps(find_sidecar(tmp_path / "x.sigmf-meta").segment_starts, 4e6) == (Gap(10, 15, False),)
