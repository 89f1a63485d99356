from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from log_encoders import get_values, read_content
from navigation_samples import build_ideal_tracks
from scipy.io import savemat

from gnssrx import GnssrxError, read_observables
from gnssrx.core.tracks import slice_tracks
from gnssrx.ingest.logs.gnss_sdr import LAYOUTS, RECORD
from gnssrx.ingest.logs.gnss_sdr_writer import DumpWriter
from gnssrx.synth.scene import Satellite, Scene

TRACKS = build_ideal_tracks(
    Scene([Satellite(5, doppler_hz=1500.0), Satellite(12, doppler_hz=-3000.0)], duration_s=3), noise_sigma=0.02
)


@pytest.fixture
def dumps(tmp_path):
    with DumpWriter(tmp_path / "dumps") as writer:
        for start_s in np.arange(0, 3, 0.25):
            writer.write(slice_tracks(TRACKS, start_s, start_s + 0.25))
    return tmp_path / "dumps"


@pytest.fixture
def records(dumps):
    return np.fromfile(dumps / "tracking_ch5.dat", RECORD)


def test_written_dumps_give_the_observables_of_the_tracks(dumps):
    from_dumps, from_tracks = read_observables(dumps), read_observables(TRACKS)
    assert from_dumps.source.nunique() == 2
    for name in ("cn0_dbhz", "prompt_power_db", "sqm_ratio", "sqm_imbalance", "carrier_lock", "quadrature_ratio"):
        np.testing.assert_allclose(get_values(from_dumps, name, "G12"), get_values(from_tracks, name, "G12"), atol=2e-3)


def test_mat_file_has_matlab_header_and_classes(dumps, records):
    assert (dumps / "tracking_ch5.mat").read_bytes()[124:128] == b"\x00\x02IM"
    with h5py.File(dumps / "tracking_ch5.mat") as file:
        assert file.userblock_size == 512 and file["abs_E"].attrs["MATLAB_class"] == b"single"
        np.testing.assert_array_equal(file["abs_E"], records["abs_E"][:, None])
    assert records["acc_carrier_phase_rad"][-1] < 0 < records["carrier_doppler_hz"][-1]


def test_writer_removes_only_earlier_dumps(dumps):
    (dumps / "notes.txt").touch()
    with DumpWriter(dumps):
        assert [path.name for path in dumps.iterdir()] == ["notes.txt"]


def test_every_system_and_second_peak_has_its_own_dump(tmp_path):
    rows = TRACKS.satellites["G05"]
    galileo = {name: column[::4] for name, column in rows.items()}
    galileo |= {"taps": galileo["taps"][:, [0, 0, 1, 2, 2]], "data_prompt": 3 * galileo["taps"][:, 1]}
    rows = rows | {"taps": rows["taps"][:, [0, 0, 1, 2, 2]]}
    channels = {"E14": galileo, "G14": rows, "G14_2": rows, "J02": rows, "S23": rows}
    with DumpWriter(tmp_path) as writer:
        writer.write(replace(TRACKS, satellites=channels, tap_offsets_chips=np.array([-0.5, -0.15, 0, 0.15, 0.5])))
    table = read_observables(tmp_path)
    assert {Path(source).stem[11:]: part.satellite.iloc[0] for source, part in table.groupby("source")} == {
        "314": "E14", "14": "G14", "10014": "G14", "194": "J02", "123": "S23",
    }  # fmt: skip
    assert get_values(table, "prompt_power_db", "E14") == pytest.approx([9.54] * 3, abs=0.05)
    assert set(read_observables(tmp_path, systems="E").satellite) == {"E14"}


def test_every_layout_gives_equal_values(tmp_path, dumps, records):
    savemat(tmp_path / "v5.mat", {name: records[name] for name in RECORD.names})
    savemat(tmp_path / "v5z.mat", {name: records[name] for name in RECORD.names} | {"note": "x"}, do_compression=True)
    forms = [path.read_bytes() for path in (tmp_path / "v5.mat", tmp_path / "v5z.mat", dumps / "tracking_ch5.mat")]
    for layout in LAYOUTS[1:]:
        longer = np.zeros(len(records), layout)
        longer[list(RECORD.names)] = records
        forms.append(longer.tobytes())
    for data in forms:
        pd.testing.assert_frame_equal(
            read_content(tmp_path, data), read_content(tmp_path, records.tobytes()), atol=1e-5
        )


def test_rows_20_ms_apart_and_prn_change_are_read(tmp_path, records):
    records["PRN"][2000:] = 9
    table = read_content(tmp_path, records[::20].tobytes())
    assert table.groupby("satellite").time_s.max().to_dict() == {"G05": 1, "G09": 2}


def test_reading_resumes_after_lost_bytes(tmp_path, records, caplog):
    data = records.tobytes()
    assert get_values(read_content(tmp_path, data[:9610] + data[9617:-50]), "cn0_dbhz") == [45] * 3
    assert "skipped 135 bytes of truncated or corrupt records, at byte 9600" in caplog.text


def test_signal_is_identified_by_code_rate_and_taps(tmp_path, records):
    galileo, beidou = records[::4].copy(), records.copy()
    galileo["abs_VE"], beidou["code_freq_chips"] = 1, 2.046e6
    for dump, name, signal in ((galileo, "E05", "1X"), (beidou, "C05", "2I")):
        assert get_values(read_content(tmp_path, dump.tobytes()), "cn0_dbhz", name, signal) == [45] * 3


@pytest.mark.parametrize(
    ("chip_rate_hz", "very_early", "row_step", "week", "lag_ms"),
    [(1.023e6, 0, 1, 2317 - 2048, 0), (1.023e6, 1, 4, 2317 - 1024, 0), (2.046e6, 0, 1, 2317 - 1356, 14_000)],
    ids=["GPS", "Galileo", "BeiDou"],
)
def test_decoded_time_uses_week_epoch_of_its_system(
    tmp_path, records, chip_rate_hz, very_early, row_step, week, lag_ms
):
    timed = np.zeros(len(records), LAYOUTS[2])
    timed[list(RECORD.names)] = records
    timed["code_freq_chips"], timed["abs_VE"] = chip_rate_hz, very_early
    timed["WN"][1000:], timed["TOW_ms"][1000:] = week, 60_000 - lag_ms + np.arange(1001, len(records) + 1)
    first_time = read_content(tmp_path, timed[::row_step].tobytes()).gps_time[0]
    assert abs(first_time - pd.Timestamp("2024-06-02T00:01")) < pd.Timedelta("5ms")


def test_unknown_code_rate_is_rejected(tmp_path, records):
    records["code_freq_chips"] *= 10
    with pytest.raises(GnssrxError, match=r"10\.230 Mchip/s"):
        read_content(tmp_path, records.tobytes())
