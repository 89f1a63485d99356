import math
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from log_encoders import (
    encode_msm,
    encode_rtcm_date,
    encode_rtcm_frame,
    encode_rtcm_log,
    get_values,
    read_chunks,
    read_content,
)
from pyrtcm import RTCM_DATA_FIELDS, RTCM_PAYLOADS_GET, RTCMReader

from gnssrx import GnssrxError, read_navigation, read_observables

LIGHT_MILLISECOND_M = 299_792.458
CELL = {(5, 2): (0, 0, 9, 0, 40)}
requires_convbin = pytest.mark.skipif(not shutil.which("convbin"), reason="RTKLIB is not installed")


def run_convbin(directory, content):
    (directory / "x.rtcm3").write_bytes(content)
    command = ["convbin", "-tr", "2024/06/01", "12:00:00", "-od", "-os", "-o", "x.obs", "-n", "x.nav", "x.rtcm3"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


def encode_legacy(message_type, time_ms, phase_field):
    is_glonass = message_type == 1012
    header = [(message_type, 12), (0, 12), (time_ms, 27 if is_glonass else 30), (not is_glonass, 1), (1, 5), (0, 4)]
    l1 = (
        [(9, 5), (123_456, 25), (phase_field, 20), (90, 7), (35, 7)]
        if is_glonass
        else [(123_456, 24), (phase_field, 20), (90, 7), (70, 8)]
    )
    return encode_rtcm_frame(
        *header, (7, 6), (0, 1), *l1, (181, 8), (not is_glonass and 3, 2), (-50, 14), (77, 20), (90, 7), (130, 8)
    )


def test_glonass_and_gps_messages_share_an_epoch(tmp_path):
    table = read_content(tmp_path, encode_rtcm_log(), raw=True)
    assert get_values(table, "cn0_dbhz", "G05", "1C") == [40, 41, 42] and table.time_s.unique().tolist() == [0, 1, 2]
    assert get_values(table, "frequency_channel", "R03") == [5] * 3
    assert table.gps_time[0] == pd.Timestamp("2024-06-01T12:00")


@pytest.mark.parametrize("lag_ms", [14_000, 0], ids=["BeiDou time", "GPS time"])
def test_beidou_message_joins_its_epoch(lag_ms):
    epochs = (
        encode_msm(1074, ms, CELL, has_more=True) + encode_msm(1124, ms - lag_ms, CELL) for ms in (20_000, 21_000)
    )
    assert read_chunks(*epochs).gather("cn0_dbhz").epoch.tolist() == [0, 0, 1, 1]


def test_week_rollover_and_new_leap_second_keep_the_epochs():
    frames = [encode_rtcm_date(60_462, 86_000)]
    for index, tow_s in enumerate(range(604_797, 604_805)):
        moscow_ms = (tow_s - (18 if index < 4 else 19) + 3 * 3600) % 86_400 * 1000
        frames += [
            encode_msm(1074, tow_s % 604_800 * 1000, CELL, has_more=True),
            encode_msm(1084, 7 << 27 | moscow_ms, CELL),
        ]
    log = read_chunks(*frames)
    assert log.time_s.tolist() == list(range(8)) and set(np.diff(log.gps_ns)) == {10**9}
    assert log.gather("cn0_dbhz").epoch[-6:].tolist() == [5, 5, 6, 6, 7, 7]


def test_week_comes_from_date_if_the_stream_has_none(tmp_path):
    content = encode_msm(1074, 561_600_000, CELL) + encode_msm(1074, 561_601_000, CELL)
    assert read_content(tmp_path, content).gps_time.isna().all()
    assert read_content(tmp_path, content, date="2024-06-02").gps_time[0] == pd.Timestamp("2024-06-01T12:00")


def test_stream_without_observations_is_rejected_by_protocol(tmp_path):
    with pytest.raises(GnssrxError, match="its RTCM messages give no"):
        read_content(tmp_path, encode_rtcm_frame((1005, 12), (0, 140)) * 3)


@given(st.sampled_from([1074, 1075, 1096, 1127]), st.data())
def test_msm_values_equal_pyrtcm(message_type, data):
    fields = st.tuples(
        *[st.integers(-16_000, 16_000)] * 2,
        st.integers(1, 15),
        st.booleans(),
        st.integers(1, 63),
        st.integers(-9999, 9999),
    )
    keys = st.tuples(st.integers(1, 32), st.sampled_from([2, 15, 22]))
    cells = data.draw(st.dictionaries(keys, fields, min_size=1, max_size=12))
    frame = encode_msm(message_type, 100_000, cells)
    log, message = read_chunks(frame), RTCMReader.parse(frame)
    range_field, cn0_field = ("DF405", "DF408") if message_type % 10 >= 6 else ("DF400", "DF403")
    expected = sorted(
        (
            int(getattr(message, f"CELLPRN_{index:02}")),
            int.from_bytes(getattr(message, f"CELLSIG_{index:02}").encode()),
            getattr(message, f"{cn0_field}_{index:02}"),
            (70.5 + getattr(message, f"{range_field}_{index:02}")) * LIGHT_MILLISECOND_M,
        )
        for index in range(1, len(cells) + 1)
    )
    cn0 = log.gather("cn0_dbhz")
    actual = np.column_stack([cn0.satellite & 255, cn0.signal, cn0.value, log.get_values("pseudorange_m", cn0)])
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)


@requires_convbin
def test_observations_equal_convbin(tmp_path):
    # The L1 phase field of the legacy messages rolls over by 1500 cycles in the last epoch.
    legacy = b"".join(
        encode_legacy(1004, 561_603_000 + 1000 * k, phase) + encode_legacy(1012, 53_985_000 + 1000 * k, phase)
        for k, phase in enumerate((280_000, 285_000, -281_000))
    )
    run_convbin(tmp_path, encode_rtcm_log() + legacy)
    actual, expected = (read_observables(tmp_path / name, raw=True) for name in ("x.rtcm3", "x.obs"))
    for observable in ("cn0_dbhz", "pseudorange_m", "carrier_phase_cycles", "doppler_hz"):
        assert get_values(actual, observable) == pytest.approx(get_values(expected, observable), abs=6e-4)


@requires_convbin
@pytest.mark.parametrize(
    ("message_type", "fixed"),
    [
        (1019, {9: 7, 76: 268, 81: 35_100, 93: 35_100, 92: 2_702_000_000, 71: 9, 85: 9, 77: 1}),
        (1044, {429: 2, 452: 268, 430: 35_100, 442: 35_100, 441: 3_404_000_000, 434: 9, 456: 9, 453: 1}),
        (1042, {488: 21, 489: 960, 493: 70_200, 505: 70_200, 504: 2_769_000_000, 490: 1}),
        (1045, {252: 11, 289: 1292, 293: 9360, 304: 9360, 303: 2_852_000_000, 291: 107}),
        (1046, {252: 11, 289: 1292, 293: 9360, 304: 9360, 303: 2_852_000_000, 286: 107}),
        (1020, {38: 3, 40: 12, 110: 61, 107: 15 << 7, 112: 50_000_000, 115: 1 << 26 | 9_000_000}),
    ],
)
def test_ephemeris_equals_convbin(tmp_path, message_type, fixed):
    rng, fields = np.random.default_rng(message_type), []
    for name in RTCM_PAYLOADS_GET[str(message_type)]:
        width = RTCM_DATA_FIELDS[name][1]
        value = int(rng.integers(1, 1 << width - 3)) if width > 7 else 0
        fields.append(((fixed | {2: message_type}).get(int(name[2:5]), value), width))
    content = encode_rtcm_log() + encode_rtcm_frame(*fields)
    run_convbin(tmp_path, content)
    # Here the ephemeris precedes the date.
    log = read_chunks(encode_rtcm_frame(*fields), encode_rtcm_log())
    [actual], [expected] = log.navigation.records, read_navigation(tmp_path / "x.nav").records
    ignored = ("satellite", "transmitted_s", "transmitted_gps_s", "data_sources", "fit_interval_h", "l2p_flag")
    different = [
        name
        for name in actual._fields
        if name not in ignored and not math.isclose(getattr(actual, name), getattr(expected, name))
    ]
    assert actual.satellite == expected.satellite and not different
