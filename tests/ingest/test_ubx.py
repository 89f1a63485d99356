import math
import struct

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from log_encoders import (
    encode_mon_rf,
    encode_nav_sat,
    encode_nmea_log,
    encode_rawx,
    encode_rtcm_frame,
    encode_time_gps,
    encode_ubx_frame,
    encode_ubx_log,
    get_values,
    read_chunks,
    read_content,
)

from gnssrx import GnssrxError, read_observables
from gnssrx.ingest.logs.frames import Protocol, scan_frames


def test_each_epoch_takes_cn0_from_the_preferred_message(tmp_path, caplog):
    table = read_content(tmp_path, encode_ubx_log())
    assert get_values(table, "cn0_dbhz", "G05", "1C") == [40, 41, 42]
    assert get_values(table, "cn0_dbhz", "C07", "2I") == [35] * 3
    assert get_values(table, "agc_count", "", "1") == [5000, 4999, 4998]
    assert get_values(table, "jam_indicator", "", "2") == [3] * 3
    assert table.time_s.unique().tolist() == [0, 1, 2]
    assert table.gps_time[0] == pd.Timestamp("2024-06-02T00:01:39.996")
    assert "skipped" not in caplog.text


@pytest.mark.parametrize(("interval_s", "clock_s"), [(1, 0.04), (0.01, -0.002)])
def test_raw_and_nav_messages_share_an_epoch_at_any_rate(tmp_path, interval_s, clock_s):
    times_s = [50 + k * interval_s for k in range(4)]
    log = b"".join(
        encode_rawx(t + clock_s, 2317, (2e7, 0, 0, 5, 0, 40)) + encode_nav_sat(t, (0, 5, 41)) for t in times_s
    )
    assert get_values(read_content(tmp_path, log), "cn0_dbhz") == [40] * 4


def test_short_mon_rf_blocks_and_nav_svinfo_are_read(tmp_path):
    table = read_content(tmp_path, encode_nav_sat(5, (1, 123, 33)) + encode_mon_rf((4914, 9), short=True))
    assert (
        get_values(table, "agc_count"),
        get_values(table, "jam_indicator"),
        get_values(table, "cn0_dbhz", "S23"),
    ) == (
        [4914],
        [9],
        [33],
    )
    svinfo = encode_ubx_frame(
        0x0130, struct.pack("<IB3x", 5000, 2) + struct.pack("<xB2xB7x", 7, 44) + struct.pack("<xB2xB7x", 66, 31)
    )
    table = read_content(tmp_path, svinfo + encode_ubx_frame(0x0A09, struct.pack("<18xH2xB22xB14x", 1234, 3 << 2, 200)))
    assert dict(zip(table.satellite.astype(str) + table.observable.astype(str), table.value, strict=True)) == {
        "G07cn0_dbhz": 44, "R02cn0_dbhz": 31, "agc_count": 1234, "jam_indicator": 200, "jamming_state": 3,
        "noise_level": 0,
    }  # fmt: skip
    assert table.gps_time.isna().all()


def test_ublox_6_messages_are_read(tmp_path):
    raw = encode_ubx_frame(0x0210, struct.pack("<ihBx", 5000, 1700, 1) + struct.pack("<ddfBxbx", 1e8, 2e7, -50, 7, 44))
    table = read_content(tmp_path, raw + encode_ubx_frame(0x0A09, struct.pack("<18xH33xB14x", 1234, 200)), raw=True)
    assert dict(zip(table.observable, table.value, strict=True)) == {
        "cn0_dbhz": 44, "pseudorange_m": 2e7, "carrier_phase_cycles": 1e8, "doppler_hz": -50,
        "agc_count": 1234, "jam_indicator": 200, "noise_level": 0,
    }  # fmt: skip
    assert table.gps_time[0] == pd.Timestamp("2012-08-05T00:00:05")


@pytest.mark.parametrize("version", [2, 3])
def test_sec_sig_versions_give_jamming_and_spoofing_states(tmp_path, version):
    version_1, later_version = (
        encode_ubx_frame(0x2709, struct.pack("<B3xB3xB3x", 1, 2 << 1, 1 << 1)),
        encode_ubx_frame(0x2709, bytes([version, 3 << 1 | 2 << 4, 0, 0])),
    )
    table = read_content(tmp_path, encode_time_gps(1, 2317) + version_1 + encode_time_gps(2, 2317) + later_version)
    assert get_values(table, "jamming_state") == [2, 3] and get_values(table, "spoofing_state") == [1, 2]


def test_time_continues_through_cold_start_and_week_rollover(tmp_path):
    cold = b"".join(encode_nav_sat(tow_s, (0, 5, 40)) + encode_time_gps(tow_s, 1867, valid=0) for tow_s in (18, 19))
    warm = encode_nav_sat(604_799, (0, 5, 40)) + encode_nav_sat(0, (0, 5, 40)) + encode_time_gps(0, 2317)
    table = read_content(tmp_path, cold + warm)
    assert get_values(table, "clock_step_s") == [-21]
    table = table[table.observable == "cn0_dbhz"]
    assert table.time_s.tolist() == [0, 1, 2, 3]
    assert table.gps_time.tolist() == [pd.NaT, pd.NaT, pd.Timestamp("2024-06-01T23:59:59"), pd.Timestamp("2024-06-02")]


def test_corrupt_frames_are_counted_and_rtcm_is_not(tmp_path, caplog):
    first, second, third = (encode_rawx(k, 2317, (2e7, 0, 0, 5, 0, 40 + k)) for k in range(3))
    rtcm = encode_rtcm_frame((1005, 12), (0, 20))
    table = read_content(tmp_path, first + rtcm + second[:30] + b"\xff" + second[31:] + third + first[:9])
    assert get_values(table, "cn0_dbhz") == [40, 42]
    assert "bytes outside valid frames, at byte 66, 178" in caplog.text


def test_log_without_measurements_is_rejected_by_protocol(tmp_path):
    with pytest.raises(GnssrxError, match="my log: holds no measurements: its UBX messages"):
        read_content(tmp_path, encode_time_gps(1, 2317) * 3)


@pytest.mark.parametrize(
    ("message_type", "payload"),
    [
        (0x0214, struct.pack("<4xI26xB9xBBB21x", 5000, 1, 2, 11, 39)),
        (0x2935, struct.pack("<IxB2xBBB9x", 5000, 1, 2, 11, 39)),
        (0x2943, struct.pack("<IxB2xBB4xB9x", 5000, 1, 2, 11, 39)),
    ],
    ids=["RXM-MEASX", "NAV2-SAT", "NAV2-SIG"],
)
def test_other_messages_give_cn0(tmp_path, message_type, payload):
    assert get_values(read_content(tmp_path, encode_ubx_frame(message_type, payload)), "cn0_dbhz", "E11", "1C") == [39]


def test_nav_posllh_gives_a_fix_only_if_accurate(tmp_path):
    payloads = (
        struct.pack("<I4i2I", k, 85_000_000, 470_000_000, 0, 0, mm, 0) for k, mm in ((0, 2**32 - 1), (1000, 2500))
    )
    table = read_content(tmp_path, b"".join(encode_ubx_frame(0x0102, payload) for payload in payloads))
    assert get_values(table, "fix_longitude_deg") == [8.5] and get_values(table, "fix_accuracy_m") == [2.5]


def test_mon_rf_band_field_overrides_block_index(tmp_path):
    blocks = b"".join(struct.pack("<B13xH5xB2x", index, 1000 + band, band) for index, band in enumerate((4, 1)))
    table = read_content(tmp_path, encode_time_gps(1, 2317) + encode_ubx_frame(0x0A38, bytes([0, 2, 0, 0]) + blocks))
    assert get_values(table, "agc_count", signal="5") == [1004] and get_values(table, "agc_count", signal="1") == [1001]


def test_mon_span_gives_power_before_the_amplifier_and_peak_height():
    block = bytes([100] * 255 + [140]) + struct.pack("<IIIB3x", 128_000_000, 500_000, 1_583_461_250, 12)
    log = read_chunks(encode_time_gps(1, 2317) + encode_ubx_frame(0x0A31, bytes([0, 1, 0, 0]) + block))
    assert log.gather("spectrum_power_db").value == pytest.approx([25 + 10 * math.log10(265 / 256) - 12])
    assert log.gather("spectrum_peak_db").value.tolist() == [10]
    assert log.spectra.power_db[0, [0, -1]].tolist() == [25, 35] and log.spectra.centre_hz == [1_583_461_250]


def test_lock_time_reset_and_half_cycle_set_loss_of_lock(tmp_path):
    def encode_epoch(tow_s, lock_ms, status):
        block = struct.pack("<ddfBBBBHB3xBx", 2e7, 1e8, 0, 6, 3, 0, 2, lock_ms, 40, status)
        return encode_ubx_frame(0x0215, struct.pack("<dHbB4x", tow_s, 2317, 18, 1) + block)

    log = b"".join(encode_epoch(k, *epoch) for k, epoch in enumerate([(5000, 7), (6000, 7), (500, 3), (1500, 15)]))
    table = read_content(tmp_path, log, raw=True)
    assert table[table.observable == "loss_of_lock"][["time_s", "value"]].to_numpy().tolist() == [[2, 3], [3, 1]]
    assert get_values(table, "frequency_channel", "R03") == [-5] * 4


def test_delayed_navigation_messages_join_their_epoch():
    frames = [encode_rawx(100 + k / 10, 2317, (2e7, 0, 0, 5, 0, 40)) for k in range(10)]
    frames.insert(6, encode_ubx_frame(0x0122, struct.pack("<IiiII", 100_300, 1000, 0, 10, 0)))
    log = read_chunks(b"".join(frames))
    assert len(log.time_s) == 10 and log.gather("clock_bias_m").epoch.tolist() == [3]


def test_nmea_continues_the_epochs_when_ubx_stops(tmp_path):
    nmea = encode_nmea_log(8).splitlines(keepends=True)
    log = b"".join(encode_nav_sat(9 + k, (0, 5, 30)) * (k < 2) + b"".join(nmea[3 * k : 3 * k + 3]) for k in range(8))
    table = read_content(tmp_path, log)
    cn0 = table[table.observable == "cn0_dbhz"]
    assert dict(zip(cn0.time_s, cn0.value, strict=True)) == {0: 30, 1: 30, 4: 44, 5: 45, 6: 46, 7: 47}


def test_ubx_is_found_after_a_long_text_prefix(tmp_path):
    assert get_values(read_content(tmp_path, b"boot message\n" * 50_000 + encode_ubx_log()), "cn0_dbhz", "G05") == [
        40,
        41,
        42,
    ]


@given(st.lists(st.tuples(st.binary(max_size=20), st.binary(max_size=700)), min_size=1, max_size=6))
def test_every_frame_is_found_between_arbitrary_bytes(parts):
    data = b"".join(garbage + encode_ubx_frame(0x0A04, payload) for garbage, payload in parts)
    frames = scan_frames(data).frames[Protocol.UBX].select_type(0x0A04)
    payloads = [data[start : start + length] for start, length in zip(frames.start, frames.length, strict=True)]
    assert payloads == [payload for _, payload in parts]


def test_real_fixes_clock_and_directions_equal_pyubx2(shared_data):
    from pyubx2 import UBXReader

    with (shared_data / "ubx/ublox-zed-f9r.log").open("rb") as file:
        messages = [message for _, message in UBXReader(file, protfilter=2, quitonerror=0)]
    table = read_observables(shared_data / "ubx/ublox-zed-f9r.log")
    for observable, identity, field, scale in (
        ("fix_latitude_deg", "NAV-PVT", "lat", 1),
        ("fix_height_m", "NAV-PVT", "height", 1e-3),
        ("fix_speed_m_s", "NAV-PVT", "gSpeed", 1e-3),
        ("clock_bias_m", "NAV-CLOCK", "clkB", 0.299792458),
        ("clock_drift_m_s", "NAV-CLOCK", "clkD", 0.299792458),
    ):
        expected = [getattr(message, field) * scale for message in messages if message.identity == identity]
        assert get_values(table, observable) == pytest.approx(expected, rel=1e-12)
    satellites = [message for message in messages if message.identity == "NAV-SAT"]
    assert get_values(table, "azimuth_deg", f"G{satellites[0].svId_01:02}")[0] == satellites[0].azim_01


def test_real_rxm_sfrb_words_are_lnav_subframes(shared_data):
    words = read_chunks((shared_data / "ubx/ubx_20080526.ubx").read_bytes()).navigation_words.words
    assert len(words) == 360 and set(words[:, 0] >> 16) == {0x8B} and set(words[:, 1] >> 2 & 7) == {1, 2, 3, 4, 5}


def test_real_doppler_equals_pyubx2(tmp_path, shared_data):
    from pyubx2 import UBXReader

    with (shared_data / "ubx/ublox-neo-m8t.log").open("rb") as file:
        messages = [m for _, m in UBXReader(file, protfilter=2, quitonerror=0) if m.identity == "RXM-RAWX"]
    expected = [getattr(m, f"doMes_{k:02}") for m in messages for k in range(1, m.numMeas + 1)]
    table = read_content(tmp_path, (shared_data / "ubx/ublox-neo-m8t.log").read_bytes(), raw=True)
    assert sorted(get_values(table, "doppler_hz")) == sorted(expected)
