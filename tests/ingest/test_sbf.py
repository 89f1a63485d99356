import math
import struct

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from log_encoders import (
    encode_meas_epoch,
    encode_sbf_block,
    encode_sbf_log,
    get_values,
    read_chunks,
    read_content,
)
from navigation_samples import NAVIGATION
from pysbf2 import SBFReader

SPEED_OF_LIGHT_M_S = 299_792_458
L1_HZ, L2_HZ = 1575.42e6, 1227.6e6


def test_measurements_and_main_antenna_gain_are_read(tmp_path):
    table = read_content(tmp_path, encode_sbf_log(), raw=True)
    assert (
        get_values(table, "cn0_dbhz", "G05", "1C") == [40, 41, 42]
        and get_values(table, "cn0_dbhz", "G05", "2W") == [30] * 3
    )
    assert get_values(table, "agc_db") == get_values(table, "agc_db", "", "1") == [41] * 3
    range_m = (5 * 2**32 + 1000) / 1000 + 1.5
    assert get_values(table, "pseudorange_m", "G05", "2W") == [range_m] * 3
    assert get_values(table, "carrier_phase_cycles", "G05", "2W")[0] == pytest.approx(
        range_m * L2_HZ / SPEED_OF_LIGHT_M_S + 0.25, abs=1e-6
    )
    assert get_values(table, "doppler_hz", "G05", "2W")[0] == pytest.approx(-1234.5 * L2_HZ / L1_HZ)
    assert table.gps_time[0] == pd.Timestamp("2024-06-02T00:01:40")


def test_glonass_channel_extended_signal_and_invalid_fields_are_decoded(tmp_path):
    glonass = (8, 40, 5, 0, 10_000, 0, 0, 120, 9, (8 - 4) << 3, [(11, 9, 255, 0x84, 0, 0, 0, 0, 0)])
    qzss = (31, 182, 9, 0, -(2**31), 0, -128, 120, 65_535, 1 << 3, [])
    table = read_content(tmp_path, encode_meas_epoch(1, glonass, qzss), raw=True)
    assert table[table.satellite == "J02"][["signal", "observable"]].to_numpy().tolist() == [
        ["1Z", "cn0_dbhz"],
        ["1Z", "pseudorange_m"],
    ]
    assert table[table.signal == "2C"][["satellite", "observable", "value"]].to_numpy().tolist() == [
        ["R03", "frequency_channel", -4]
    ]
    assert get_values(table, "carrier_phase_cycles") == pytest.approx(
        [5 * 2**32 / 1000 * 1599.75e6 / SPEED_OF_LIGHT_M_S], abs=1e-6
    )


@given(
    st.lists(
        st.tuples(st.integers(0, 2**32 - 1), st.integers(-(2**30), 2**30), st.integers(0, 254), st.integers(0, 2)),
        min_size=1,
        max_size=8,
    )
)
def test_master_values_equal_pysbf2(rows):
    slave = (3, 9, 100, 0, 0, 0, 0, 0, 0)
    satellites = [
        (0, index + 1, 4, code, doppler, 0, 0, cn0, 9, 0, [slave] * count)
        for index, (code, doppler, cn0, count) in enumerate(rows)
    ]
    block = encode_meas_epoch(1, *satellites)
    log, message = read_chunks(block), SBFReader.parse(block)
    cn0 = log.gather("cn0_dbhz")
    cn0 = cn0.take(cn0.signal == int.from_bytes(b"1C"))
    actual = np.column_stack([cn0.value - 10, log.get_values("doppler_hz", cn0), log.get_values("pseudorange_m", cn0)])
    expected = [
        [getattr(message, f"{name}_{index + 1:02}") for name in ("CN0", "Doppler", "CodeLSB")]
        for index in range(len(rows))
    ]
    np.testing.assert_allclose(actual - [0, 0, 4 * 2**32 / 1000], expected, rtol=0, atol=1e-6)


def test_fix_clock_direction_and_interference_are_read(tmp_path):
    pvt = struct.pack("<BB3d4x3f4xdf2xB15xH4x", 1, 0, math.pi / 4, -math.pi / 6, 131.5, 3, 4, 0, 0.5, 2, 17, 300)
    visibility = struct.pack("<BBBxHh2x", 1, 8, 77, 12_345, 3050)
    interference = struct.pack("<BBB3xIHBx", 1, 8, 1, 1_575_420_000, 10, 8)
    blocks = (
        encode_sbf_block(number, 5, body) for number, body in ((4007, pvt), (4012, visibility), (4092, interference))
    )
    table = read_content(tmp_path, b"".join(blocks))
    assert dict(
        zip(table.satellite.astype(str) + table.observable.astype(str), table.value, strict=True)
    ) == pytest.approx(
        {
            "fix_latitude_deg": 45,
            "fix_longitude_deg": -30,
            "fix_height_m": 131.5,
            "fix_speed_m_s": 5,
            "fix_accuracy_m": 1.5,
            "fix_satellite_count": 17,
            "clock_bias_m": 149_896.229,
            "clock_drift_m_s": 599.584916,
            "E07azimuth_deg": 123.45,
            "E07elevation_deg": 30.5,
            "jamming_state": 2,
            "spoofing_state": 2,
        }
    )


@pytest.mark.parametrize(
    ("block_number", "svid", "satellite"), [(5891, 5, "G05"), (4095, 182, "J02"), (4081, 161, "C21")]
)
def test_ephemeris_block_gives_its_record_once(block_number, svid, satellite):
    record, is_beidou = NAVIGATION.ephemerides[0], satellite[0] == "C"
    status = (
        struct.pack("<4B2xf", 0, 0, 9, 9, record.tgd_s) if is_beidou else struct.pack("<4BH3Bx", 1, 0, 0, 0, 9, 9, 9, 0)
    )
    body = struct.pack(
        "<BxH10sfI3f2fdfdfdIfdfdfdffHH", svid, record.week % 1024, status,
        record.tgd_s, int(record.toc_s), record.af2, record.af1, record.af0, record.crs, record.delta_n / math.pi,
        record.m0 / math.pi, record.cuc, record.e, record.cus, record.sqrt_a, int(record.toe_s), record.cic,
        record.omega0 / math.pi, record.cis, record.i0 / math.pi, record.crc, record.omega / math.pi,
        record.omega_dot / math.pi, record.idot / math.pi, record.week % 1024, record.week % 1024,
    )  # fmt: skip
    blocks = [encode_sbf_block(block_number, record.toe_s - lead_s, body, record.week) for lead_s in (60, 30)]
    [actual] = read_chunks(encode_sbf_log(), *blocks).navigation.records
    assert actual.satellite == satellite and actual.toe_gps_s == record.toe_gps_s + 14 * is_beidou
    for name in ("af0", "m0", "e", "sqrt_a", "omega0", "i0", "omega", "omega_dot"):
        assert getattr(actual, name) == pytest.approx(getattr(record, name), rel=1e-6)


@given(
    st.sampled_from([4002, 4004, 4081, 4095, 5891, 5893]),
    st.integers(0, 255),
    st.binary(max_size=20),
    st.integers(0, 140),
)
def test_malformed_navigation_block_does_not_stop_the_stream(block_number, svid, content, zero_count):
    block = encode_sbf_block(block_number, 100, bytes([svid]) + content + bytes(zero_count))
    assert read_chunks(block, encode_sbf_log()).gather("agc_db").value.tolist() == [41] * 3


def test_raw_inav_page_is_converted_to_sfrbx_words():
    even, odd = int("10" * 57, 2), int("110" * 40, 2)
    packed = np.frombuffer(((even << 120 | odd) << 22).to_bytes(32), ">u4").astype("<u4").tobytes()
    block = encode_sbf_block(4023, 1, bytes([77, 1, 0, 17, 0, 0]) + packed)
    words = read_chunks(encode_sbf_log(1), block).navigation_words.words[0]
    assert int.from_bytes(words[:8].astype(">u4").tobytes()) == even << 142 | odd << 8
