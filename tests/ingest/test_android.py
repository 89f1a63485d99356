import re

import numpy as np
import pandas as pd
import pytest
from log_encoders import encode_android_log, get_values, read_content
from navigation_samples import build_true_ranges

from gnssrx import GnssrxError, read_observables

RANGES = build_true_ranges(3)
TEXT = encode_android_log(RANGES)


def test_pseudoranges_keep_nanosecond_precision(tmp_path):
    table = read_content(tmp_path, TEXT, raw=True)
    np.testing.assert_allclose(get_values(table, "pseudorange_m"), RANGES.pseudorange_m, rtol=0, atol=1e-3)
    np.testing.assert_allclose(get_values(table, "doppler_hz"), RANGES.doppler_hz, atol=1e-3)
    assert get_values(table, "agc_db", "G", "1") == [40.5, 39.5, 38.5]
    assert table.gps_time[0] == pd.Timestamp("2024-06-01T12:00")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Drive 4\n\n" + text.replace("\n", "\n\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ", "),
        lambda text: text.replace(",-", ",\u2212"),
        lambda text: re.sub(r"(?<=,)-?\d+(?=,)", r"\g<0>.0", text),
        lambda text: text.replace("\nRaw,", "\n raw ,"),
        lambda text: text.replace("Cn0DbHz", "CN0DBHZ"),
        lambda text: "\n".join('"' + line.replace(",", '","') + '"' for line in text.splitlines()),
    ],
)
def test_text_variants_give_equal_tables(tmp_path, caplog, save):
    pd.testing.assert_frame_equal(read_content(tmp_path, save(TEXT), raw=True), read_content(tmp_path, TEXT, raw=True))
    assert not caplog.text


def test_plain_table_is_read_in_any_column_order(tmp_path, caplog):
    rows = [line.removeprefix("# ").split(",") for line in TEXT.splitlines() if "Raw," in line]
    text = pd.DataFrame(rows[1:], columns=rows[0]).iloc[:, ::-1].to_csv()
    expected = read_content(tmp_path, TEXT, raw=True)
    assert get_values(read_content(tmp_path, "Drive 4\n" + text, raw=True), "pseudorange_m") == get_values(
        expected, "pseudorange_m"
    )
    assert not caplog.text


def test_clock_rounded_by_spreadsheet_is_rejected(tmp_path):
    with pytest.raises(GnssrxError, match="a spreadsheet has rounded FullBiasNanos to six digits"):
        read_content(tmp_path, re.sub(r"-\d{19}", lambda number: f"{int(number[0]):.5E}", TEXT))


def test_pseudorange_requires_time_of_week_and_code_lock(tmp_path):
    table = read_content(tmp_path, TEXT.replace(",16431,", ",39,", 1).replace(",16431,", ",16384,", 1), raw=True)
    assert len(get_values(table, "pseudorange_m")) == len(get_values(table, "cn0_dbhz")) - 2


def test_agc_is_read_from_raw_rows(tmp_path):
    text = "".join(line for line in TEXT.splitlines(keepends=True) if "Agc," not in line).replace(",1,\n", ",1,-0.5\n")
    assert get_values(read_content(tmp_path, text), "agc_db", "G", "1") == [-0.5] * 3


def test_corrupt_rows_are_reported_by_line(tmp_path, caplog):
    lines = TEXT.splitlines()
    lines[4], lines[5], lines[6] = lines[4][:40], lines[5].replace(",45.0,", ",4x.0,"), "R?" + lines[6][2:]
    lines[7] = lines[7].replace(",7000", ",7x00")
    assert len(get_values(read_content(tmp_path, "\n".join(lines)), "cn0_dbhz")) == len(RANGES.epoch) - 4
    assert "skipped 4 truncated or corrupt row(s), wholly or in part, at line 5, 6, 7, 8." in caplog.text


def test_status_rows_give_cn0_without_raw_rows(tmp_path):
    head = "# Status,UnixTimeMillis,ConstellationType,Svid,CarrierFrequencyHz,Cn0DbHz\n"
    table = read_content(tmp_path, head + "Status,1717243200000,4,194,1176450000,33.5\nStatus,1717243200000,1,2,,0.0\n")
    assert table.iloc[0, 2:].tolist() == [pd.Timestamp("2024-06-01T12:00:18"), "J02", "5Q", "cn0_dbhz", 33.5]
    with pytest.raises(GnssrxError, match="my log: holds no measurements"):
        read_content(tmp_path, head)


def test_fix_rows_are_named_by_provider(tmp_path):
    header = "# Fix,Provider,LatitudeDegrees,LongitudeDegrees,AccuracyMeters,UnixTimeMillis,MockLocation\n"
    rows = "Fix,gps,33.8,35.4,4,1717243182500,0\nFix,NLP,32.0,35.2,104,1717243100000,0\nFix,FLP,1,2,3,0,1"
    table = read_content(tmp_path, header + TEXT.replace("Fix,GPS,48.0,11.0", rows, 1).replace("Fix,GPS,48.0,11.0", ""))
    fixes = table[table.satellite == ""]
    assert dict(zip(fixes.observable, fixes.value, strict=True)) == {
        "fix_latitude_deg": 33.8, "fix_longitude_deg": 35.4, "fix_accuracy_m": 4, "fix_time_offset_s": 0.5,
        "network_latitude_deg": 32, "network_longitude_deg": 35.2, "network_accuracy_m": 104,
        "network_time_offset_s": -82,
    }  # fmt: skip


@pytest.mark.parametrize("numbers", ["21.10,47.50,31.25", "21,10,47,50,31,25"])
def test_status_rows_give_directions_and_outlast_raw_rows(tmp_path, caplog, numbers):
    header = "# Status,UnixTimeMillis,SignalIndex,ConstellationType,Svid,Cn0DbHz,AzimuthDegrees,ElevationDegrees,Used\n"
    table = read_content(tmp_path, header + TEXT + f"Status,,0,6,9,{numbers},1\n" * 5)
    rows = table[(table.satellite == "E09") & (table.time_s > 2)]
    assert rows.time_s.tolist() == [5] * 3 + [6] * 3 and rows.value.tolist() == [47.5, 31.25, 21.1] * 2
    assert not caplog.text


def test_glonass_frequency_channel_is_not_a_slot(tmp_path):
    header = "# Raw,TimeNanos,Svid,Cn0DbHz,CarrierFrequencyHz,ConstellationType,State\n"
    table = read_content(tmp_path, header + "Raw,1000,101,40,1602562560,3,0\nRaw,1000,5,41,1598062500,3,0\n", raw=True)
    assert table[["satellite", "observable", "value"]].to_numpy().tolist() == [
        ["R05", "cn0_dbhz", 41],
        ["R05", "frequency_channel", -7],
    ]


def test_real_pseudoranges_of_every_system_are_plausible(shared_data):
    for name in ("pixel6.txt", "Pixel4_GnssLog.txt", "device_gnss.csv"):
        table = read_observables(shared_data / "android" / name, raw=True)
        ranges = table[table.observable == "pseudorange_m"]
        assert set(ranges.satellite.str[0]) >= {"G", "R", "E"} and ranges.value.between(1.8e7, 4.3e7).all()
