import gzip
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from gnssrx.core.errors import GnssrxError
from gnssrx.navigation.ephemeris import Ephemeris, Ionosphere, Utc
from gnssrx.navigation.gps_time import WEEK_S
from gnssrx.navigation.messages import lnav

EPHEMERIS = Ephemeris(
    "G07", 7200.0, -2.1e-4, 3e-12, 0.0, 45, -80.5, 4.4e-9, -2.9, -4e-6, 0.012, 8e-6, 5153.7, 7200.0, 1e-7, 3.3,
    -9e-8, 0.96, 250.25, -1.1, -8e-9, -3e-10, 1, 2300, 0, 2.8, 0, -1.1e-8, 45 + 512, 30.0, 4.0,
)  # fmt: skip
IONOSPHERE = Ionosphere((13 * 2**-30, -(2**-27), -(2**-24), 2**-23), (57 * 2**11, -(2**18), -(2**16), 2**20))
UTC = Utc(3 * 2**-30, -9 * 2**-50, 36 * 4096, 2303, 18)
SUBFRAMES = st.lists(st.lists(st.integers(0, 2**24 - 1), min_size=10, max_size=10), min_size=1, max_size=3)


def encode_received_words(subframes, polarity=0):
    """Return each transmitted word with D29* and D30* above it."""
    bits = np.r_[0, 0, lnav.encode_transmitted_bits(subframes)] ^ polarity
    return (sliding_window_view(bits, 32)[::30] @ (1 << np.arange(32)[::-1])).astype(np.uint32)


@given(SUBFRAMES, st.integers(0, 1))
def test_words_decode_in_either_polarity(subframes, polarity):
    words = encode_received_words(subframes, polarity)
    assert lnav.check_parity(words).all()
    solved_bit_count = np.tile([0, 2, 0, 0, 0, 0, 0, 0, 0, 2], len(subframes))
    assert np.array_equal(lnav.extract_data_words(words) >> solved_bit_count, np.ravel(subframes) >> solved_bit_count)


@given(SUBFRAMES, st.sets(st.integers(0, 29), min_size=1, max_size=3))
def test_parity_detects_up_to_three_bit_errors(subframes, error_bits):
    error_mask = np.uint32(sum(1 << bit for bit in error_bits))
    assert not lnav.check_parity(encode_received_words(subframes) ^ error_mask).any()


@pytest.mark.parametrize("tow_s", [30, -30])
def test_frame_round_trip_across_week_boundary(tow_s):
    gps_s = 2300 * WEEK_S + tow_s
    frame = lnav.encode_frame(EPHEMERIS, IONOSPHERE, UTC, gps_s)
    assert [lnav.decode_header(words) for words in frame] == [(k + 1, (tow_s + 6 * k) % WEEK_S) for k in range(5)]
    assert lnav.decode_week(frame[0]) == gps_s // WEEK_S % 1024
    expected = EPHEMERIS._replace(omega0=3.3 - 2 * math.pi, transmitted_s=tow_s)
    decoded = lnav.decode_ephemeris("G07", frame[:3], gps_s)
    assert decoded[1:] == pytest.approx(expected[1:], rel=0, abs=2e-6)
    assert decoded[1:] == pytest.approx(expected[1:], rel=0.02, abs=0)
    corrections = [lnav.decode_corrections(words, 2300) for words in frame]
    assert corrections == [{}, {}, {}, {"ionosphere": IONOSPHERE, "utc": UTC}, {}]


def test_subframes_with_different_iode_give_no_ephemeris():
    old, new = (lnav.encode_frame(EPHEMERIS._replace(iode=iode), IONOSPHERE, UTC, 0) for iode in (45, 46))
    assert lnav.decode_ephemeris("G07", [old[0], old[1], new[2]]) is None


def test_encoder_rejects_value_beyond_its_field():
    with pytest.raises(GnssrxError, match="crs=1024"):
        lnav.encode_frame(EPHEMERIS._replace(crs=1024.0), IONOSPHERE, UTC, 0)


@pytest.fixture(scope="module")
def real_subframes(shared_data):
    """The satellite and the ten 30-bit words of each GPS L1 C/A RXM-SFRBX message."""
    log = gzip.decompress((shared_data / "ubx/16dBatt_no_interference_coldstart.ubx.gz").read_bytes())
    matches = re.findall(rb"\xb5\x62\x02\x13\x30\x00\x00(.)\x00.\x0a...(.{40})", log, re.DOTALL)
    return [(f"G{prn[0]:02}", np.frombuffer(words, "<u4") & 0x3FFFFFFF) for prn, words in matches]


def test_parity_matches_real_satellites(real_subframes):
    equal_count = 0
    for _, words in real_subframes:
        transmitted = [0]
        for word in words.tolist():  # u-blox inverts the whole of a word that follows a D30 of 1
            transmitted.append((transmitted[-1] & 3) << 30 | word ^ (transmitted[-1] & 1) * 0x3FFFFFFF)
        assert lnav.check_parity(np.array(transmitted[1:], np.uint32)).all()
        equal_count += np.array_equal(encode_received_words([words >> 6]), transmitted[1:])
    assert (equal_count, len(real_subframes)) == (848, 849)  # one logged handover word lacks its two trailing zeros


def test_real_subframes_decode_and_encode_to_the_same_bits(real_subframes):
    by_header = {(satellite, lnav.decode_header(words >> 6)): words >> 6 for satellite, words in real_subframes}
    frame_count = 0
    for satellite, (number, tow_s) in by_header:
        subframes = [by_header.get((satellite, (k + 1, tow_s + 6 * k))) for k in range(3)]
        if number == 1 and all(words is not None for words in subframes):
            orbit = lnav.decode_ephemeris(satellite, subframes)
            assert 5153 < orbit.sqrt_a < 5154.5 and 0.92 < orbit.i0 < 1 and -9e-9 < orbit.omega_dot < -7e-9
            encoded = np.array(lnav.encode_frame(orbit, IONOSPHERE, UTC, int(orbit.transmitted_gps_s))[:3])
            spare_bits = [[24, 7, 0, 23, 24, 24, 0, 0, 0, 2], [24, 7, *[0] * 7, 7], [24, 7, *[0] * 7, 2]]
            assert not np.delete((encoded ^ subframes) >> spare_bits, 6).any()
            frame_count += 1
    assert frame_count > 20
