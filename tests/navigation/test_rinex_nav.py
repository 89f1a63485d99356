import gzip
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from navigation_samples import START_GPS_S, get_ephemeris

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.logs.rinex_nav import read_navigation, write_navigation
from gnssrx.navigation.ephemeris import (
    CORRECTION_FIELDS,
    GlonassEphemeris,
    Ionosphere,
    NavigationData,
    NeQuick,
    TimeOffset,
    Utc,
)

GLONASS = GlonassEphemeris(
    "R03", START_GPS_S + 918.0, START_GPS_S + 48.0, 5.8e-5, 9e-13, -11588238, -11089932, 19864268, -567.1, -2651.4,
    -1820.2, 0.0, 9.3e-7, -2.8e-6, 0, -5, 1,
)  # fmt: skip
GALILEO = get_ephemeris("E05")._replace(tgd_s=3e-9, tgd2_s=-2e-9, data_sources=513, l2_codes=0)
FNAV = GALILEO._replace(data_sources=258, af0=1e-5)
BEIDOU = get_ephemeris("G09")._replace(
    satellite="C09", toe_s=14.0, toc_s=14.0, transmitted_s=-16, l2_codes=0, tgd2_s=1e-9
)
MIXED = NavigationData(
    [get_ephemeris("G01"), GALILEO, FNAV._replace(satellite="E06"), get_ephemeris("J02"), BEIDOU],
    Ionosphere((1.2e-8, 0, -6e-8, 0), (98304, 0, -65536, 0)),
    Utc(1e-9, 2e-15, 503808, 2316, 18),
    [GLONASS],
    NeQuick(78.5, 0.5, 0.025),
    TimeOffset(3e-9, -4e-15, START_GPS_S),
    Utc(-2e-9, 9e-16, 259200, 2316, 18),
)


@pytest.fixture(scope="module")
def mixed_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("rinex") / "mixed.rnx"
    write_navigation(path, MIXED)
    return path.read_text()


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("rinex") / "input"

    def write_and_read(text):
        path.write_text(text)
        return read_navigation(path)

    return write_and_read


def assert_records_equal(records, expected):
    assert [record.satellite for record in records] == [record.satellite for record in expected]
    for record, expected_record in zip(records, expected, strict=True):
        assert record[1:] == pytest.approx(expected_record[1:], rel=1e-11, abs=0)


def test_all_systems_and_corrections_round_trip(mixed_text, read_text):
    navigation = read_text(mixed_text)
    assert mixed_text[40] == "M"
    assert_records_equal(navigation.records, MIXED.records)
    assert all(getattr(navigation, name) == getattr(MIXED, name) for name in CORRECTION_FIELDS)


def test_epochs_are_written_in_each_system_time_scale(mixed_text):
    assert "R03 2024 06 01 12 15 00" in mixed_text and "C09 2024 05 26 00 00 00" in mixed_text


def test_fnav_is_dropped_if_the_satellite_has_inav(tmp_path):
    write_navigation(tmp_path / "x.rnx", replace(MIXED, ephemerides=[FNAV, GALILEO], glonass_ephemerides=[]))
    assert_records_equal(read_navigation(tmp_path / "x.rnx").records, [GALILEO])


@pytest.mark.parametrize(("file_type", "satellite"), [("N", "G01"), ("G", "R03"), ("E", "E05")])
def test_version_2_takes_the_system_from_the_file_type(mixed_text, read_text, file_type, satellite):
    lines = mixed_text[mixed_text.index(f"\n{satellite} 20") + 1 :].splitlines()[: 4 if file_type == "G" else 8]
    header = f"{'     2.11':20}{file_type:40}RINEX VERSION / TYPE\n{'':60}END OF HEADER\n"
    first_line = f"{int(satellite[1:]):2} {lines[0][6:23]}.0{lines[0][23:]}"
    text = header + "\n".join([first_line, *(line[1:] for line in lines[1:])]).replace("E", "D")
    assert_records_equal(read_text(text).records, [record for record in MIXED.records if record.satellite == satellite])


@pytest.mark.parametrize(
    ("text", "expected"), [(" 0.499063314892-269", 0.499063314892e-269), ("-0.125000000000+002", -12.5)]
)
def test_exponent_without_a_letter_is_read(mixed_text, read_text, text, expected):
    crs_column = mixed_text.index("\n", mixed_text.index("\nG01 20") + 1) + 24
    assert read_text(mixed_text[:crs_column] + text + mixed_text[crs_column + 19 :]).ephemerides[0].crs == expected


@given(st.data())
def test_corruption_of_one_record_leaves_the_others(mixed_text, read_text, data):
    start, end = mixed_text.index("\nJ02 20") + 2, mixed_text.index("\nC09 20")
    index = data.draw(st.integers(start, end - 1))
    garbage = data.draw(st.text("0123456789 -+.DEnaif\n", max_size=30))
    records = read_text(
        mixed_text[:index] + garbage + mixed_text[min(index + data.draw(st.integers(0, 99)), end) :]
    ).records
    assert_records_equal(
        [r for r in records if r.satellite[0] != "J"], [r for r in MIXED.records if r.satellite[0] != "J"]
    )


def test_file_without_ephemerides_is_rejected_by_name(mixed_text, read_text):
    with pytest.raises(GnssrxError, match="input: holds no GPS, Galileo"):
        read_text(mixed_text[: mixed_text.index("G01 20")])


def test_real_version_4_file_gives_every_usable_record(shared_data, caplog):
    path = shared_data / "rinex/KMS300DNK_R_20221591000_01H_MN.rnx.gz"
    navigation = read_navigation(path)
    counts = Counter(record.satellite[0] for record in navigation.records)
    assert [counts[system] for system in "GJCR"] == [30, 1, 36, 24] and not caplog.text
    assert counts["E"] == gzip.decompress(path.read_bytes()).count(b" INAV")
    assert navigation.nequick.ai0 == 78.5 and navigation.ggto.a0_s == 3.201421350241e-9 and navigation.utc.leap_s == 18


def test_real_file_with_fortran_exponents_loses_no_record(shared_data, caplog):
    assert len(read_navigation(shared_data / "field/texbat/brdc2580.12n").records) == 414 and not caplog.text
