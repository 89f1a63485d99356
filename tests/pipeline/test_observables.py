import gzip
import io
import json
import subprocess
import sys
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from log_encoders import (
    encode_rinex3,
    encode_ubx_log,
    get_values,
)
from navigation_samples import NAVIGATION, POSITION_M, build_ideal_tracks, build_true_ranges

from gnssrx import GnssrxError, read_observables
from gnssrx.core.tracks import slice_tracks
from gnssrx.ingest import compression
from gnssrx.ingest.logs.rinex_nav import write_navigation
from gnssrx.ingest.logs.rinex_writer import write_observations
from gnssrx.pipeline.tap_observables import TapWindowAccumulator
from gnssrx.synth.sky import sky_scene

COLUMNS = ["source", "time_s", "gps_time", "satellite", "signal", "observable", "value"]


@pytest.fixture(scope="module")
def tracks():
    return build_ideal_tracks(sky_scene(time=datetime(2024, 6, 1, 11, 59, 57), duration_s=23, mask_deg=20))


def test_tracks_give_every_observable(tracks):
    table = read_observables(tracks, date="2024-01-01", step_s=0.5)
    assert set(table.observable) == {
        "cn0_dbhz", "power_db", "prompt_power_db", "sqm_imbalance", "sqm_ratio", "carrier_lock", "quadrature_ratio",
        "raim_statistic", "raim_dof",
    }  # fmt: skip
    assert get_values(table, "power_db", "", "1") == [20] * 46
    assert abs(table.gps_time[0] - pd.Timestamp("2024-06-01T11:59:57")) < pd.Timedelta("1us")


def test_unlocked_windows_are_kept(tracks):
    name, rows = next(iter(tracks.satellites.items()))
    table = read_observables(replace(tracks, satellites={name: rows | {"locked": rows["time_s"] < 1.25}}), duration_s=3)
    assert get_values(table, "carrier_lock") == pytest.approx([1, 0.25, 0], abs=0.002)
    assert len(get_values(table, "sqm_ratio")) == 3


def test_windows_do_not_depend_on_the_blocks(tracks):
    whole, pieces = TapWindowAccumulator(0.3), TapWindowAccumulator(0.3)
    whole.process_block(slice_tracks(tracks, 0, 2))
    for start_s in np.arange(0, 2, 0.125):
        pieces.process_block(slice_tracks(tracks, start_s, start_s + 0.125))
    for one, other in zip(whole.build_log().series, pieces.build_log().series, strict=True):
        np.testing.assert_allclose(one.value, other.value, atol=1e-9)


def test_directory_of_mixed_files_is_read(tmp_path, caplog):
    write_observations(tmp_path / "a.obs", build_true_ranges(), "here", POSITION_M)
    write_navigation(tmp_path / "z.nav", NAVIGATION)
    (tmp_path / "b.ubx").write_bytes(encode_ubx_log())
    (tmp_path / "empty.obs").write_text(encode_rinex3(0))
    table = read_observables(tmp_path)
    assert table.source.nunique() == 2 and len(get_values(table, "raim_statistic")) == 5
    assert "empty.obs: holds no measurements" in caplog.text
    with pytest.raises(GnssrxError, match="is an input"):
        read_observables(tmp_path, output=tmp_path / "a.obs", force=True)


def test_csv_parquet_and_standard_output_are_equal(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / '=a,"b".ubx').write_bytes(encode_ubx_log())
    summary = json.loads(cli("ingest", '=a,"b".ubx', "-o", "x.csv", "--json").stdout)
    assert "agc_count" in cli("ingest", '=a,"b".ubx', "-o", "x.parquet").stdout
    text, binary = pd.read_csv("x.csv", parse_dates=["gps_time"]), pd.read_parquet("x.parquet")
    piped = pd.read_csv(io.StringIO(cli("ingest", "-", "-o", "-", input=encode_ubx_log()).stdout))
    assert list(text) == list(binary) == COLUMNS and len(text) == summary["rows"]
    assert text.value.tolist() == binary.value.tolist() == piped.value.tolist()
    assert text.gps_time.tolist() == binary.gps_time.tolist()
    assert text.source[0] == './=a,"b".ubx'
    assert pyarrow.parquet.read_schema("x.parquet").metadata[b"format_version"] == b"1"
    assert "--force" in cli("ingest", '=a,"b".ubx', "-o", "x.csv").stderr


@pytest.mark.parametrize("content", [b"", b"name,age\nAda,36\n" * 50])
def test_unknown_format_is_rejected_by_file_name(cli, tmp_path, content):
    (tmp_path / "people.csv").write_bytes(content)
    done = cli("ingest", tmp_path / "people.csv")
    assert done.exit_code == 1 and "people.csv" in done.stderr and "RINEX" in done.stderr


def test_samples_on_standard_input_need_format_and_rate(cli):
    assert "--format and --rate" in cli("ingest", "-", input=bytes(range(256)) * 9).stderr


def test_systems_selects_satellites_and_names_an_absent_or_unknown_system(tmp_path):
    (tmp_path / "x.ubx").write_bytes(encode_ubx_log())
    assert set(read_observables(tmp_path / "x.ubx", systems="c").satellite) == {"", "C07"}
    assert set(read_observables(tmp_path / "x.ubx", systems="all").satellite) == {"", "C07", "G05"}
    with pytest.raises(GnssrxError, match=r"x\.ubx holds no satellite of system R\. It has C, G"):
        read_observables(tmp_path / "x.ubx", systems="G,R")
    with pytest.raises(GnssrxError, match="unknown system X"):
        read_observables(tmp_path / "x.ubx", systems="G,X")


def test_galileo_channel_keeps_its_name(tracks):
    rows = next(iter(tracks.satellites.values()))
    galileo = {name: column[::4] for name, column in rows.items()}
    galileo["data_prompt"] = galileo["taps"][:, 1]
    table = read_observables(replace(tracks, satellites={"E14": galileo}), duration_s=3)
    assert set(table.satellite) == {"", "E14"} and get_values(table, "cn0_dbhz", "E14", "1C") == [45] * 3


def test_step_and_size_limits_are_enforced(tmp_path, monkeypatch):
    (tmp_path / "x.gz").write_bytes(gzip.compress(encode_rinex3(50).encode()))
    with pytest.raises(GnssrxError, match="step_s=nan"):
        read_observables(tmp_path / "x.gz", step_s=float("nan"))
    monkeypatch.setattr(compression, "MAX_CONTENT_BYTES", 2000)
    with pytest.raises(GnssrxError, match="Split it"):
        read_observables(tmp_path / "x.gz")


def test_command_imports_no_heavy_library(tmp_path):
    write_observations(tmp_path / "a.obs", build_true_ranges(3), "here", POSITION_M)
    write_navigation(tmp_path / "a.nav", NAVIGATION)
    command = [sys.executable, "-Ximporttime", "-c", "from gnssrx.cli.main import run; run()", "ingest", "a.obs"]
    done = subprocess.run([*command, "--nav=a.nav", "-o", "a.csv"], cwd=tmp_path, capture_output=True, text=True)
    assert "raim_statistic" in done.stdout
    assert not {"pandas", "scipy", "numba"} & set(done.stderr.split())
