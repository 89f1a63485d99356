import bz2
import gzip
import io
import zipfile

import hatanaka
import ncompress
import numpy as np
import pandas as pd
import pytest
from log_encoders import (
    encode_rinex2,
    encode_rinex3,
    format_cells,
    format_header_line,
    get_values,
    read_content,
)
from navigation_samples import NAVIGATION, build_true_ranges

from gnssrx import GnssrxError, read_observables
from gnssrx.ingest.logs.rinex_nav import read_navigation, write_navigation
from gnssrx.ingest.logs.rinex_writer import write_observations


def compress_zip(data):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner", data)
    return out.getvalue()


def test_version_3_gives_every_system_and_band(tmp_path):
    table = read_content(tmp_path, encode_rinex3(), raw=True)
    assert get_values(table, "cn0_dbhz", "G05", "1C") == [40, 41, 42]
    assert get_values(table, "cn0_dbhz", "G05", "2W") == [30] * 3
    assert get_values(table, "cn0_dbhz", "E11", "5Q") == [45.25] * 3
    assert get_values(table, "pseudorange_m") == [21_000_000.123, 21_000_001.123, 21_000_002.123]
    assert get_values(table, "doppler_hz") == [-1234.5] * 3
    assert table.gps_time.iloc[-1] == pd.Timestamp("2024-06-01T12:00:02.001")
    assert table.time_s.unique().tolist() == [0, 1, 2]


def test_version_2_follows_continued_lines(tmp_path):
    table = read_content(tmp_path, encode_rinex2(1), raw=True)
    assert get_values(table, "cn0_dbhz", signal="1C") == list(range(31, 44))
    assert get_values(table, "carrier_phase_cycles", "R13") == [-1e8]
    assert table.gps_time[0] == pd.Timestamp("1999-12-31T23:59")


@pytest.mark.parametrize("text", [encode_rinex2(), encode_rinex3()], ids=["2", "3"])
@pytest.mark.parametrize(
    "save",
    [
        gzip.compress,
        bz2.compress,
        ncompress.compress,
        compress_zip,
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: b"Station log\n\n" + data + b"\n\n",
        lambda data: data.rstrip(),
    ],
)
def test_compression_and_text_variants_give_equal_tables(tmp_path, caplog, text, save):
    pd.testing.assert_frame_equal(read_content(tmp_path, save(text.encode())), read_content(tmp_path, text))
    assert not caplog.text


def test_hatanaka_is_read_whole_and_truncated(tmp_path, caplog):
    compact = hatanaka.rnx2crx(encode_rinex3(9).encode())
    pd.testing.assert_frame_equal(
        read_content(tmp_path, gzip.compress(compact)), read_content(tmp_path, encode_rinex3(9))
    )
    assert get_values(read_content(tmp_path, compact[:-3]), "cn0_dbhz", "G05", "1C") == list(range(40, 48))
    assert "Hatanaka compression is truncated" in caplog.text


@pytest.mark.parametrize("pack", [gzip.compress, compress_zip])
def test_truncated_archive_gives_its_start(tmp_path, caplog, pack):
    packed = pack(encode_rinex3(50).encode())
    found = get_values(read_content(tmp_path, packed[: len(packed) * 2 // 3]), "cn0_dbhz", "G05", "1C")
    assert len(found) > 10 and found == list(range(40, 40 + len(found)))
    assert "archive is truncated" in caplog.text


@pytest.mark.parametrize(("scale", "ahead_s"), [("GLO", 18), ("BDT", 14), ("GAL", 0)])
def test_time_systems_are_converted_to_gps_time(tmp_path, scale, ahead_s):
    assert read_content(tmp_path, encode_rinex3(scale=scale)).gps_time[0] == pd.Timestamp(
        f"2024-06-01T12:00:{ahead_s:02}.001"
    )


def test_scale_factors_divide_values(tmp_path):
    table = read_content(
        tmp_path, encode_rinex3(1, format_header_line("G   10   1 D1C", "SYS / SCALE FACTOR")), raw=True
    )
    assert get_values(table, "doppler_hz") == [-123.45] and get_values(table, "cn0_dbhz", "G05") == [40, 30]


def test_header_event_changes_types_and_slip_record_is_skipped(tmp_path, caplog):
    text = encode_rinex3(1) + f">{'':30}4  1\n" + format_header_line("G    2 S5Q S1C", "SYS / # / OBS TYPES")
    text += "> 2024 06 01 12 00  5.0010000  6  1\nG05" + format_cells(1, 1)
    text += "> 2024 06 01 12 00  6.0010000  0  1\nG05" + format_cells(50, 44)
    table = read_content(tmp_path, text)
    assert get_values(table, "cn0_dbhz", "G05", "1C") == [40, 44] and get_values(table, "cn0_dbhz", "G05", "5Q") == [50]
    assert not caplog.text


def test_truncated_number_is_skipped(tmp_path, caplog):
    assert get_values(read_content(tmp_path, encode_rinex3()[:-6]), "cn0_dbhz", "E11") == [45.25] * 2
    assert "skipped 1 truncated or corrupt line(s), wholly or in part, at line 14" in caplog.text


def test_values_after_corrupt_epoch_line_are_skipped(tmp_path, caplog):
    table = read_content(tmp_path, encode_rinex3().replace("> 2024 06 01 12 00  1.0", "? 2024 06 01 12 00  1.0"))
    assert get_values(table, "cn0_dbhz", "G05", "1C") == [40, 42]
    assert "skipped 3 truncated or corrupt line(s), wholly or in part, at line 9" in caplog.text


def test_missing_version_2_line_does_not_shift_values(tmp_path, caplog):
    lines = encode_rinex2().splitlines(keepends=True)
    table = read_content(tmp_path, "".join(lines[:7] + lines[9:]))
    assert get_values(table, "cn0_dbhz", signal="1C") == list(range(31, 44)) * 2
    assert "at line 4" in caplog.text


def test_replayed_time_keeps_both_passes(tmp_path, caplog):
    table = read_content(tmp_path, encode_rinex3() + encode_rinex3().partition("END OF HEADER\n")[2])
    assert table.time_s.unique().tolist() == [0, 1, 2, 3, 4, 5] and table.gps_time.nunique() == 3
    assert "runs backwards" in caplog.text


def test_amplitudes_are_named_signal_strength(tmp_path):
    table = read_content(
        tmp_path, encode_rinex3().replace("    30.000", "   300.000").replace("    45.250", "   452.500")
    )
    assert set(table.observable) == {"signal_strength"}


def test_version_2_12_names_civil_signals_by_letter(tmp_path):
    text = format_header_line("     2.12           OBSERVATION DATA    M", "RINEX VERSION / TYPE")
    text += format_header_line("     4    SA    S1    SC    SD", "# / TYPES OF OBSERV") + format_header_line(
        "", "END OF HEADER"
    )
    text += (
        " 19  4 12  1 19 22.0000000  0  2G10R03\n" + format_cells(42, 35, 38, None) + format_cells(44, None, None, 39)
    )
    table = read_content(tmp_path, text)
    assert dict(zip(table.satellite.astype(str) + table.signal.astype(str), table.value, strict=True)) == {
        "G101C": 42, "G101W": 35, "G102X": 38, "R031C": 44, "R032C": 39,
    }  # fmt: skip


def test_loss_of_lock_and_glonass_channels_are_read(tmp_path):
    extra = format_header_line("R    1 L1C", "SYS / # / OBS TYPES") + format_header_line(
        "  2 R01  1 R14 -7", "GLONASS SLOT / FRQ #"
    )
    text = encode_rinex3(0, extra) + f"> 2024 06 01 12 00  0.0000000  1  2\nR01{1e8:14.3f}5\nR14{1e8:14.3f}46\n"
    table = read_content(tmp_path, text, raw=True)
    assert get_values(table, "loss_of_lock") == get_values(table, "discontinuity") == [1]
    assert get_values(table, "frequency_channel") == [1, -7]


def test_concatenated_files_use_their_own_headers(tmp_path):
    table = read_content(tmp_path, encode_rinex2(1) + encode_rinex3(2)[:-9] + encode_rinex2(1))
    assert get_values(table, "cn0_dbhz", "G05", "1C") == [35, 40, 41, 35]


def test_mixed_output_reads_back_with_each_system(tmp_path):
    ranges = build_true_ranges(2)
    ranges.satellite[0], ranges.satellite[1], ranges.pseudorange_m[1], ranges.slipped[0] = "E14", "S23", np.nan, True
    ranges.carrier_phase_cycles[0] = 1e8
    write_observations(tmp_path / "x.obs", ranges, "here", np.zeros(3))
    table = read_observables(tmp_path / "x.obs", raw=True)
    assert (tmp_path / "x.obs").read_text()[40] == "M"
    assert get_values(table, "pseudorange_m", "E14", "1C") == [round(ranges.pseudorange_m[0], 3)]
    assert get_values(table, "loss_of_lock", "E14") == [1]
    assert table[table.satellite == "S23"].observable.tolist() == ["cn0_dbhz", "doppler_hz"]


def test_header_without_epochs_is_rejected(tmp_path):
    with pytest.raises(GnssrxError, match="my log: holds no measurements"):
        read_content(tmp_path, encode_rinex3(0))


def test_navigation_round_trip_and_damage(tmp_path, caplog):
    write_navigation(tmp_path / "x.nav", NAVIGATION)
    found = read_navigation(tmp_path / "x.nav")
    np.testing.assert_allclose([e[1:] for e in found.ephemerides], [e[1:] for e in NAVIGATION.ephemerides], rtol=1e-12)
    np.testing.assert_allclose(found.ionosphere, NAVIGATION.ionosphere, rtol=1e-4)
    (tmp_path / "x.nav").write_text((tmp_path / "x.nav").read_text()[:-300])
    assert read_navigation(tmp_path / "x.nav").ephemerides == found.ephemerides[:-1]
    assert "skipped 1 unreadable navigation record" in caplog.text


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["pixel6.23o", "ac660270.18o.Z"])
def test_real_values_equal_georinex(shared_data, name):
    import georinex

    reference = georinex.load(shared_data / "rinex" / name, use="G")
    table = read_observables(shared_data / "rinex" / name, raw=True)
    table = table[(table.signal == "1C") & table.satellite.str.startswith("G")]
    for letter, observable in {"C": "pseudorange_m", "L": "carrier_phase_cycles", "S": "cn0_dbhz"}.items():
        expected = reference[f"{letter}1C" if f"{letter}1C" in reference else f"{letter}1"].sortby("sv").values.ravel()
        assert get_values(table, observable) == expected[np.isfinite(expected) & (expected != 0)].tolist()


@pytest.mark.filterwarnings("ignore")
def test_real_ephemeris_equals_georinex(shared_data):
    import georinex

    reference = georinex.load(shared_data / "rinex/14601736.18n").sel(sv="G30").dropna("time", how="all")
    table = next(e for e in read_navigation(shared_data / "rinex/14601736.18n").ephemerides if e.satellite == "G30")
    names = {"af0": "SVclockBias", "e": "Eccentricity", "omega_dot": "OmegaDot", "tgd_s": "TGD", "week": "GPSWeek"}
    assert {key: getattr(table, key) for key in names} == {key: reference[name].item() for key, name in names.items()}
