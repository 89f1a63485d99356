import io
import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import gnssrx
from gnssrx.cli.main import main
from gnssrx.core.interference import find_mitigated_rows

SCENE = gnssrx.Scene(gnssrx.random_sky(4, seed=2, cn0_dbhz=(44, 47)), 4e6, 0.4, "cf32_le", seed=2)
CHIRP = gnssrx.Jammer("chirp", 30, bandwidth_hz=3e6, sweep_s=170e-6)
OPTIONS = {"format": "cf32_le", "rate_hz": 4e6, "if_hz": 0}
EXPECTED_SATELLITES = {satellite.name for satellite in SCENE.satellites}


def generate_bytes(*jammers, **changes):
    return b"".join(gnssrx.byte_blocks(replace(SCENE, jammers=jammers, **changes)))


def list_acquired(source, **options):
    return {found.satellite for found in gnssrx.acquire(source, **options).satellites}


@pytest.fixture(scope="module")
def jammed_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("jammed") / "jammed.bin"
    path.write_bytes(generate_bytes(CHIRP))
    return path


def test_clean_recording_is_written_unchanged(tmp_path):
    data = generate_bytes()
    result = gnssrx.filter_recording(io.BytesIO(data), tmp_path / "out", **OPTIONS)
    assert result.data_path.read_bytes() == data and not find_mitigated_rows(result.interference).any()


@pytest.mark.parametrize("output_format", [None, "ci16_le", "cu8"])
def test_filtered_recording_is_acquired_from_its_metadata(jammed_path, tmp_path, output_format):
    result = gnssrx.filter_recording(jammed_path, tmp_path / "out", output_format=output_format, **OPTIONS)
    assert list_acquired(result.meta_path) == EXPECTED_SATELLITES


def test_pipe_and_file_give_identical_samples(jammed_path, tmp_path):
    expected = gnssrx.filter_recording(jammed_path, tmp_path / "out", threads=1, **OPTIONS).data_path.read_bytes()
    arguments = ["filter", "-", "-o", "-", "--format=cf32_le", "--rate=4e6", "--if=0", "--threads=3"]
    run = CliRunner().invoke(main, arguments, input=jammed_path.read_bytes())
    assert run.stdout_bytes == expected and "chirp jammer" in run.stderr


def test_annotation_covers_mitigated_span(tmp_path):
    data = generate_bytes(replace(CHIRP, amplitude=((0.23, 0), (0.2301, 1))))
    result = gnssrx.filter_recording(io.BytesIO(data), tmp_path / "out", start_s=0.1, **OPTIONS)
    (annotation,) = json.loads(result.meta_path.read_text())["annotations"]
    assert (annotation["core:sample_start"], annotation["core:sample_count"]) == (400_000, 800_000)
    assert result.interference["time_s"] == pytest.approx([0.1, 0.2, 0.3])


def test_declared_pause_is_kept_as_metadata(tmp_path):
    (tmp_path / "in.sigmf-data").write_bytes(generate_bytes(CHIRP))
    captures = [{"core:sample_start": start, "core:frequency": 1575.42e6} for start in (0, 600_000)]
    captures[1]["core:global_index"] = 4_000_000_000
    header = {"core:datatype": "cf32_le", "core:sample_rate": 4e6, "core:version": "1.2.0"}
    (tmp_path / "in.sigmf-meta").write_text(json.dumps({"global": header, "captures": captures, "annotations": []}))
    result = gnssrx.filter_recording(tmp_path / "in.sigmf-meta", tmp_path / "out")
    capture = json.loads(result.meta_path.read_text())["captures"][1]
    assert (capture["core:sample_start"], capture["core:global_index"]) == (600_000, 4_000_000_000)
    assert result.data_path.stat().st_size == (tmp_path / "in.sigmf-data").stat().st_size


def test_input_is_never_overwritten(jammed_path):
    with pytest.raises(gnssrx.GnssrxError, match="is an input"):
        gnssrx.filter_recording(jammed_path, jammed_path, force=True, **OPTIONS)


@pytest.mark.parametrize("output_format", ["rf32_le", "c2"])
def test_unsuitable_output_format_is_rejected(jammed_path, tmp_path, output_format):
    with pytest.raises(gnssrx.GnssrxError, match=f"output_format={output_format}"):
        gnssrx.filter_recording(jammed_path, tmp_path / "out", output_format=output_format, **OPTIONS)
    assert not list(tmp_path.iterdir())


def test_diagnosis_recommends_mitigation_which_recovers_satellites(jammed_path):
    diagnosis = gnssrx.acquire(jammed_path, systems="G", **OPTIONS).diagnosis
    assert "chirp jammer" in diagnosis and "mitigate=True" in diagnosis
    assert list_acquired(jammed_path, mitigate=True, **OPTIONS) == EXPECTED_SATELLITES


def test_tracks_record_removed_and_unmitigated_power(jammed_path):
    tracks = gnssrx.load_tracks(jammed_path, mitigate=True, **OPTIONS)
    assert set(tracks.satellites) == EXPECTED_SATELLITES
    assert tracks.interference["removed_power_db"] == pytest.approx([30] * 4, abs=3)
    assert tracks.front_end.power == pytest.approx(np.var(np.fromfile(jammed_path, np.complex64)), rel=0.02)
