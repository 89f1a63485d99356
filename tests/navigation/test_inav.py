import gzip
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from navigation_samples import START_GPS_S, get_ephemeris

from gnssrx.navigation.ephemeris import NavigationData, NeQuick, TimeOffset, Utc
from gnssrx.navigation.gps_time import WEEK_S
from gnssrx.navigation.messages import inav
from gnssrx.navigation.messages.assembly import MessageDecoder, ReceivedFrame
from gnssrx.navigation.messages.convolutional_code import decode_viterbi, encode_convolutional
from gnssrx.navigation.messages.formats import encode_message_symbols, quantise_ephemeris
from gnssrx.navigation.messages.framing import find_inav_pages

WEEK = START_GPS_S // WEEK_S
EPHEMERIS = get_ephemeris("E11")._replace(tgd_s=-8 * 2.0**-32, tgd2_s=5 * 2.0**-32, accuracy_m=3.12)
CORRECTIONS = NavigationData(
    nequick=NeQuick(128.75, -0.25, 2.0**-6),
    ggto=TimeOffset(-180 * 2.0**-35, 34 * 2.0**-51, WEEK * WEEK_S + 7200),
    galileo_utc=Utc(2.0**-30, -(2.0**-50), 3600, WEEK, 18),
)
PAGES = inav.encode_pages(
    EPHEMERIS,
    CORRECTIONS.nequick,
    CORRECTIONS.galileo_utc,
    CORRECTIONS.ggto,
    range(START_GPS_S + 1, START_GPS_S + 30, 2),
)


def decode_pages(named_pages, near_gps_s=START_GPS_S):
    decoder, navigation = MessageDecoder(), NavigationData()
    decoder.process_frames(
        ReceivedFrame(name, index, near_gps_s, page) for index, (name, page) in enumerate(named_pages)
    )
    decoder.add_ephemerides(navigation)
    decoder.add_corrections(navigation, causal=False)
    return navigation


def get_ephemeris_bits(page):
    """Return the bits of word types 1 to 5, without the two spare bits that end three of them."""
    index, bits = inav.identify_ephemeris_part(page) or (None, 0)
    return index, bits >> 2 * (index != 2)


def test_convolutional_impulse_response_equals_the_generators():
    symbols = encode_convolutional(np.uint8([[1, 0, 0, 0, 0, 0, 0]]))[0]
    assert int("".join(map(str, symbols[::2])), 2) == 0o171
    assert int("".join(map(str, 1 - symbols[1::2])), 2) == 0o133


@given(st.integers(0, 999), st.sets(st.integers(0, 239), max_size=4))
def test_viterbi_corrects_any_four_symbol_errors(seed, error_indices):
    bits = np.pad(np.random.default_rng(seed).integers(0, 2, (1, 114), np.uint8), ((0, 0), (0, 6)))
    soft_symbols = 1 - 2 * encode_convolutional(bits).astype(np.float32)
    soft_symbols[0, list(error_indices)] *= -1
    assert np.array_equal(decode_viterbi(soft_symbols), bits)


@given(st.sets(st.sampled_from([*range(114), *range(128, 234)]), min_size=1, max_size=3))
def test_crc_detects_bit_errors(error_indices):
    error = np.packbits(np.isin(np.arange(256), list(error_indices))).view(">u4")
    assert inav.check_pages(PAGES).all() and not inav.check_pages(PAGES ^ error).any()


def test_pages_round_trip():
    navigation = decode_pages(("E11", page) for page in PAGES.tolist())
    [decoded] = navigation.ephemerides
    assert decoded._replace(transmitted_s=EPHEMERIS.transmitted_s) == quantise_ephemeris(EPHEMERIS)
    for name in ("sqrt_a", "e", "i0", "af0", "tgd_s", "tgd2_s", "accuracy_m", "toe_gps_s", "omega_dot"):
        assert getattr(decoded, name) == pytest.approx(getattr(EPHEMERIS, name), rel=1e-4, abs=0), name
    navigation.ephemerides.clear()
    assert navigation == CORRECTIONS


@pytest.mark.parametrize("change", [{"health": 0b010}, {"health": 0b001}, {"accuracy_m": -1.0}])
def test_health_flags_and_missing_sisa_make_a_satellite_unhealthy(change):
    assert quantise_ephemeris(EPHEMERIS).is_healthy and not quantise_ephemeris(EPHEMERIS._replace(**change)).is_healthy


def test_pages_of_another_satellite_give_no_ephemeris():
    assert not decode_pages(("E12", page) for page in PAGES.tolist()).ephemerides


@given(st.integers(0, 499), st.sampled_from([1, -1]), st.integers(0, 99))
def test_pages_are_found_at_any_offset_and_polarity_at_31_dbhz(offset, polarity, seed):
    symbols = np.concatenate([encode_message_symbols(EPHEMERIS, CORRECTIONS, START_GPS_S + k) for k in (-30, 0, 30)])
    soft_symbols = polarity * (1.0 - 2 * symbols[7000 + offset : 15_300])
    soft_symbols += np.random.default_rng(seed).normal(0, 0.446, len(soft_symbols))  # E1-B has half of the power
    frames = find_inav_pages(np.arange(len(soft_symbols)) + offset - 500, soft_symbols)[-15:]
    assert frames["row"].tolist() == list(range(250, 7500, 500)) and (frames["inverted"] == (polarity < 0)).all()
    assert np.array_equal(frames["words"][:, :8], PAGES)
    timed = frames[frames["tow_s"] >= 0]
    assert np.array_equal(timed["tow_s"], START_GPS_S % WEEK_S + timed["row"] // 250) and set(timed["week"]) == {
        -1,
        WEEK,
    }


def test_noise_gives_no_page():
    assert not len(find_inav_pages(np.arange(100_000), np.random.default_rng(0).normal(size=100_000)))


def test_real_pages_pass_the_crc_and_encode_to_the_same_words(shared_data):
    log = gzip.decompress((shared_data / "ubx/16dBatt_no_interference_coldstart.ubx.gz").read_bytes())
    matches = re.findall(rb"\xb5\x62\x02\x13\x28\x00\x02(.)\x01.\x08...(.{32})", log, re.DOTALL)
    named_pages = [(f"E{prn[0]:02}", np.frombuffer(words, "<u4").tolist()) for prn, words in matches]
    assert len(named_pages) == 2994 and inav.check_pages(np.uint32([page for _, page in named_pages])).all()
    navigation = decode_pages(named_pages, 2363 * WEEK_S)
    assert len({ephemeris.satellite for ephemeris in navigation.ephemerides}) == 12
    assert navigation.galileo_utc.leap_s == 18 and abs(navigation.ggto.a0_s) < 20e-9
    real_parts = {get_ephemeris_bits(page) for _, page in named_pages}
    for ephemeris in navigation.ephemerides:
        starts_s = [int(ephemeris.toe_gps_s) + offset_s for offset_s in (1, 3, 21, 23, 25)]
        pages = inav.encode_pages(ephemeris, navigation.nequick, navigation.galileo_utc, navigation.ggto, starts_s)
        assert {get_ephemeris_bits(page) for page in pages.tolist()} <= real_parts
