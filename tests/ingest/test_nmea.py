import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from log_encoders import encode_nmea, encode_nmea_log, get_values, read_chunks, read_content
from pynmeagps import NMEAReader

from gnssrx import read_observables

GSV = "GPGSV,1,1,01,05,45,090,42"


def encode_epochs(*times_and_dates):
    return b"".join(encode_nmea(f"GPRMC,{time},V,,,,,,,{date},,,N", GSV) for time, date in times_and_dates)


def get_cn0_rows(directory, content):
    table = read_content(directory, content)
    return table[table.observable == "cn0_dbhz"]


def test_sentences_of_one_time_form_one_epoch(tmp_path, caplog):
    table = read_content(tmp_path, encode_nmea_log())
    assert get_values(table, "cn0_dbhz", "G05", "1C") == [40, 41, 42] and not get_values(table, "cn0_dbhz", "G12")
    assert (
        get_values(table, "elevation_deg", "G12") == [30] * 3 and get_values(table, "azimuth_deg", "G12") == [180] * 3
    )
    fix = table[(table.time_s == 0) & (table.satellite == "")]
    assert dict(zip(fix.observable, fix.value, strict=True)) == pytest.approx(
        {
            "fix_latitude_deg": 47,
            "fix_longitude_deg": -8.5,
            "fix_height_m": 548,
            "fix_speed_m_s": 5.144444,
            "fix_satellite_count": 8,
        }
    )
    assert table.gps_time[0] == pd.Timestamp("2024-06-01T12:00:18") and not caplog.text


@pytest.mark.parametrize(
    ("talker", "number", "signal_id", "expected"),
    [
        ("GP", 46, "", "S33 1C"), ("GP", 193, "", "J01 1C"), ("GP", 10, ",8", "G10 5Q"), ("GN", 305, ",0", "E05 1C"),
        ("GL", 70, ",3", "R06 2C"), ("GA", 11, ",7", "E11 1C"), ("GA", 111, ",1", "E11 5Q"), ("GB", 45, ",B", "C45 7I"),
        ("BD", 207, "", "C07 2I"), ("GQ", 2, ",6", "J02 2L"), ("QZ", 194, "", "J02 1C"), ("GI", 3, ",1", "I03 5A"),
        ("PQ", 12, ",0,4", "C12 2I"),
    ],
)  # fmt: skip
def test_talker_and_signal_id_give_rinex_names(tmp_path, talker, number, signal_id, expected):
    rows = get_cn0_rows(tmp_path, encode_nmea(f"{talker}GSV,1,1,01,{number:02},,,42{signal_id}"))
    assert f"{rows.satellite[0]} {rows.signal[0]}" == expected


@pytest.mark.parametrize(
    "sentence",
    [
        "GPGGA,120000,4700.0,N,00800.0,E,0,08,1.0,500.0,M,48.0,M,,",
        "GPGGA,120000,4700.0,N,00800.0,E,6,08,1.0,500.0,M,48.0,M,,",
        "GPRMC,120000,V,4700.0,N,00800.0,E,0.0,,010124,,,N",
        "GNGNS,120000,4700.0,N,00800.0,E,NNNN,00,,,,,",
        "GPGGA,120000,9700.0,N,00800.0,E,1,08,1.0,500.0,M,48.0,M,,",
    ],
)
def test_invalid_or_estimated_fix_is_omitted(tmp_path, sentence):
    assert set(read_content(tmp_path, encode_nmea(sentence, GSV)).satellite) == {"G05"}


@pytest.mark.parametrize(("last_day", "next_day"), [("311216", "010117"), ("300626", "010726")], ids=["listed", "new"])
def test_leap_second_is_one_more_epoch(tmp_path, caplog, last_day, next_day):
    times = [("235959", last_day), ("235960", last_day), ("000000", next_day), ("000001", next_day)]
    rows = get_cn0_rows(tmp_path, encode_epochs(*times))
    assert rows.time_s.tolist() == [0, 1, 2, 3] and set(rows.gps_time.diff().dropna()) == {pd.Timedelta("1s")}
    assert not caplog.text


def test_time_without_date_continues_through_midnight(tmp_path):
    rows = get_cn0_rows(tmp_path, encode_epochs(("235959.5", ""), ("000000.0", ""), ("000000.5", "020624")))
    assert rows.time_s.tolist() == [0, 0.5, 1] and rows.gps_time.iloc[0] == pd.Timestamp("2024-06-02T00:00:17.5")


def test_clock_step_is_recorded_and_time_keeps_counting(tmp_path):
    table = read_content(tmp_path, encode_epochs(("120000", "020624"), ("120001", "020624"), ("120002", "010624")))
    assert table.time_s.unique().tolist() == [0, 1, 2] and get_values(table, "clock_step_s") == [-86_400]


@pytest.mark.parametrize("cycle", [[GSV], ["GPRMC,,V,,,,,,,,,,N", "GPGGA,,,,,,0,00,,,,,,,", GSV]])
def test_repeated_sentence_starts_an_epoch_without_time(tmp_path, cycle):
    assert get_cn0_rows(tmp_path, encode_nmea(*cycle * 3)).time_s.tolist() == [0, 1, 2]


def test_checksum_is_required_only_after_the_first(tmp_path, caplog):
    unchecked = re.sub(rb"\*..", b"", encode_nmea_log())
    assert get_values(read_content(tmp_path, unchecked), "cn0_dbhz") == [40, 41, 42]
    truncated = re.sub(rb"(,090,4)1.*", rb"\1", encode_nmea_log())
    assert get_values(read_content(tmp_path, truncated), "cn0_dbhz") == [40, 42]
    assert "skipped 1 NMEA sentence(s) without a checksum" in caplog.text


def test_zda_dates_the_epoch_of_gga(tmp_path):
    rows = get_cn0_rows(tmp_path, encode_nmea("GPGGA,120000.00,,,,,0,,,,,,,,", "GPZDA,120000.45,01,06,2024,,", GSV))
    assert rows.gps_time.tolist() == [pd.Timestamp("2024-06-01T12:00:18")]


def test_line_prefixes_are_ignored_and_checksum_errors_are_reported(tmp_path, caplog):
    content = encode_nmea_log().replace(b"$", b"NMEA,$").replace(b"\r", b",1717243200000")
    pd.testing.assert_frame_equal(read_content(tmp_path, content), read_content(tmp_path, encode_nmea_log()))
    assert "WARNING" not in caplog.text
    assert get_values(read_content(tmp_path, content.replace(b",090,41", b",090,47")), "cn0_dbhz") == [40, 42]
    assert "WARNING" in caplog.text and "bytes outside valid frames" in caplog.text


@given(
    st.lists(
        st.tuples(st.integers(1, 32), st.integers(1, 90), st.integers(0, 359), st.integers(1, 99)),
        max_size=4,
        unique_by=lambda row: row[0],
    ),
    st.integers(0, 89),
    st.integers(0, 179),
    st.floats(0, 59.99),
    st.sampled_from(["N,{},E", "S,{},W"]),
)
def test_values_equal_pynmeagps(satellites, latitude, longitude, minutes, hemispheres):
    position = f"{latitude:02}{minutes:08.5f}," + hemispheres.format(f"{longitude:03}{minutes:08.5f}")
    blocks = "".join(",{:02},{:02},{:03},{:02}".format(*row) for row in sorted(satellites))
    content = encode_nmea(f"GNGGA,120000.00,{position},2,08,1.0,-3.5,M,48.0,M,,", f"GPGSV,1,1,04{blocks},1")
    log, (gga, gsv) = read_chunks(content), map(NMEAReader.parse, content.splitlines(keepends=True))
    assert [log.gather(f"fix_{name}_deg").value[0] for name in ("latitude", "longitude")] == [gga.lat, gga.lon]
    for observable, field in (("cn0_dbhz", "cno"), ("elevation_deg", "elv"), ("azimuth_deg", "az")):
        expected = [getattr(gsv, f"{field}_{index + 1:02}") for index in range(len(satellites))]
        assert log.gather(observable).value.tolist() == expected


def test_real_log_has_one_epoch_per_gga(shared_data):
    table = read_observables(shared_data / "field/logs/nmea_07.gz")
    assert len(get_values(table, "fix_latitude_deg")) == table.time_s.nunique() == 772
