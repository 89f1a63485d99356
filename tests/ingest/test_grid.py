import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from log_encoders import get_values
from scipy.io import loadmat, savemat

from gnssrx import GnssrxError, read_observables
from gnssrx.ingest.logs.registry import is_log, read_logs


def write_scenario(directory, cn0_dbhz=(50, 49, 48, 47)):
    """G03 and S33 at 5 Hz. The first epoch has no week, and the clock is adjusted by 1 ms before the last."""
    directory.mkdir(exist_ok=True)
    channel = []
    for index, value in enumerate(cn0_dbhz):
        fraction_s = 0.2 * index + 0.001 * (index == len(cn0_dbhz) - 1)
        time = [0, 0.2 * index + 0.2, 1705 if index else 9999, 477_912, fraction_s]
        channel += [[*time, 780, -156.0 * index, 2.1e7, value, index > 0, index == 2, 6, 0, 3]]
        channel += [[*time, 5, 0, 3.7e7, 45, 0, 0, 2, 13, 133]]
    savemat(directory / "channel.mat", {"channel": np.transpose(channel)})
    savemat(
        directory / "navsol.mat",
        {"navsol": np.transpose([[1705, 477_912, 0.4001, 6_378_237, 0, 0, 70, 3, 4, 0, 0.5, 2]])},
    )
    savemat(directory / "txinfo.mat", {"txinfo": np.transpose([[1705, 477_912, 0.2, 179.8, 58, 0, 4, 133]])})
    savemat(
        directory / "tb7power2MHz.mat", {"t": 0.2 * np.arange(5), "power": 60.0 + np.arange(5)}, do_compression=True
    )
    return directory


def test_directory_is_one_log(tmp_path):
    table = read_observables(write_scenario(tmp_path), raw=True)
    assert set(table.source) == {str(tmp_path)} and table.time_s.unique().tolist() == [0.2, 0.4, 0.6, 0.8]
    assert get_values(table, "cn0_dbhz", "G03", "1C") == [50, 49, 48, 47] and get_values(table, "power_db") == [
        61,
        62,
        63,
        64,
    ]
    assert len(get_values(table, "pseudorange_m")) == 3 and get_values(table, "elevation_deg", "S33") == [58]
    times_s = table.groupby("observable").time_s.first()
    assert times_s[["loss_of_lock", "clock_bias_m", "discontinuity"]].tolist() == [0.6, 0.6, 0.8]
    assert get_values(table, "fix_height_m") == pytest.approx([100]) and get_values(table, "fix_speed_m_s") == [5]
    assert table.gps_time[0] == pd.Timestamp("2012-09-14T12:45:12")


def test_one_file_or_an_archive_gives_the_same_values(tmp_path):
    expected = read_observables(write_scenario(tmp_path / "ds7")).drop(columns="source")
    for source in (tmp_path / "ds7/channel.mat", shutil.make_archive(tmp_path / "x", "zip", tmp_path / "ds7")):
        pd.testing.assert_frame_equal(read_observables(source).drop(columns="source"), expected)
    with pytest.raises(GnssrxError, match="is an input"):
        read_observables(tmp_path / "ds7/channel.mat", output=tmp_path / "ds7/navsol.mat", force=True)


def test_missing_channel_file_is_named_and_other_mat_files_are_not_logs(tmp_path):
    (write_scenario(tmp_path) / "channel.mat").unlink()
    with pytest.raises(GnssrxError, match=r"need a channel\.mat"):
        read_observables(tmp_path)
    savemat(tmp_path / "samples.mat", {"t": np.zeros(9), "power": np.zeros(9)})
    assert not is_log(tmp_path / "samples.mat")


@given(st.lists(st.floats(20, 60) | st.just(np.nan), min_size=2, max_size=9))
def test_finite_records_are_returned_in_order(tmp_path_factory, cn0_dbhz):
    [log] = read_logs(write_scenario(tmp_path_factory.getbasetemp() / "grid", cn0_dbhz))
    cn0 = log.gather("cn0_dbhz")
    assert cn0.value[cn0.satellite >> 8 == ord("G")].tolist() == [value for value in cn0_dbhz if value > 0]


def test_real_values_equal_scipy(shared_data):
    channel = loadmat(shared_data / "field/texbat/ds3/channel.mat")["channel"]
    table = read_observables(shared_data / "field/texbat/ds3", raw=True)
    assert get_values(table, "cn0_dbhz", "G07") == channel[8, channel[13] == 7].tolist()
    assert get_values(table, "pseudorange_m", "S38") == channel[7, (channel[13] == 138) & (channel[9] == 1)].tolist()
