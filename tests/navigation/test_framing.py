import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from navigation_samples import NAVIGATION, START_GPS_S, get_ephemeris

from gnssrx.ingest.logs.gnss_sdr import LAYOUTS
from gnssrx.navigation.ephemeris import NavigationData, Utc
from gnssrx.navigation.messages import lnav
from gnssrx.navigation.messages.assembly import MessageDecoder, ReceivedFrame
from gnssrx.navigation.messages.framing import find_lnav_subframes
from gnssrx.navigation.messages.symbol_sync import find_symbols


def encode_frame(ephemeris):
    return lnav.encode_frame(ephemeris, NAVIGATION.ionosphere, Utc(0, 0, 0, ephemeris.week, 18), START_GPS_S)


def find_subframes(in_phase):
    return find_lnav_subframes(*find_symbols(in_phase, 20))


FRAME = encode_frame(get_ephemeris("G01"))
PROMPTS = np.repeat(1.0 - 2 * lnav.encode_transmitted_bits(FRAME), 20)


@given(st.sampled_from([1, 2, 10, 20]), st.integers(0, 19), st.integers(0, 99))
def test_symbol_sync_finds_the_edge_for_any_symbol_length(symbol_periods, offset, seed):
    symbols, offset = np.random.default_rng(seed).choice([-1.0, 1.0], 300), offset % symbol_periods
    rows, soft_symbols = find_symbols(np.repeat(symbols, symbol_periods)[offset:], symbol_periods)
    assert not np.any((rows + offset) % symbol_periods)
    assert np.array_equal(soft_symbols, symbol_periods * symbols[bool(offset) :])


@given(st.integers(0, 5999), st.sampled_from([1, -1]), st.integers(0, 99))
def test_subframes_are_found_at_any_offset_and_polarity_at_30_dbhz(offset, polarity, seed):
    noise = np.random.default_rng(seed).normal(0, 0.5**0.5, len(PROMPTS) - offset)
    subframes = find_subframes(polarity * PROMPTS[offset:] + noise)[-4:]
    assert (subframes["row"] + offset).tolist() == [6000, 12_000, 18_000, 24_000]
    assert subframes["words"][:, 2:9].tolist() == [words[2:9] for words in FRAME[1:]]
    assert subframes["complete"].all() and (subframes["inverted"] == (polarity < 0)).all()


def test_subframe_with_a_bit_error_keeps_its_time_of_week():
    prompts = PROMPTS.copy()
    prompts[8000:8020] *= -1
    subframes = find_subframes(prompts)
    assert subframes["complete"].tolist() == [True, False, True, True, True]
    assert (subframes["tow_s"] - subframes["tow_s"][0]).tolist() == [0, 6, 12, 18, 24]


def test_symbol_sync_follows_a_moved_bit_edge():
    subframes = find_subframes(np.concatenate([PROMPTS[:13_007], PROMPTS]))
    assert subframes["row"][-4:].tolist() == [19_007, 25_007, 31_007, 37_007]


def test_changed_content_with_the_same_iode_is_reported_and_never_mixed():
    changed = encode_frame(get_ephemeris("G01")._replace(m0=1.0, omega0=1.0))
    decoder, navigation = MessageDecoder(), NavigationData()
    subframes = [*FRAME, *FRAME[:2], *changed[2:], *changed]
    decoder.process_frames(ReceivedFrame("G01", 6.0 * k, START_GPS_S, words) for k, words in enumerate(subframes))
    decoder.add_ephemerides(navigation)
    assert [(round(e.m0, 6), round(e.omega0, 6)) == (1, 1) for e in navigation.ephemerides] == [False, True]
    assert [(event.time_s, event.satellite) for event in decoder.events] == [(42, "G01")]
    rows = np.array(["G01"] * 4 + ["G02"]), np.zeros(5, int), np.array([-5, 41, 42, 66, 70])
    assert decoder.find_ephemeris_index(navigation, *rows, causal=False).tolist() == [0, 0, 1, 1, -1]
    assert decoder.find_ephemeris_index(navigation, *rows, causal=True).tolist() == [-1, 0, 0, 1, -1]


def test_real_prompts_give_the_broadcast_ephemeris(shared_data):
    records = np.fromfile(shared_data / "gnss-sdr/tracking_ch5.dat", LAYOUTS[1])
    period_counts = np.round(np.diff(records["PRN_start_sample_count"]) / 4000).astype(int)
    subframes = find_subframes(np.repeat(records["Prompt_I"][1:], period_counts))
    subframes, decoder, navigation = subframes[subframes["complete"]], MessageDecoder(), NavigationData()
    decoder.process_frames(
        ReceivedFrame("G05", row["row"] / 1e3, 2376 * 604_800, row["words"].tolist()) for row in subframes
    )
    decoder.add_ephemerides(navigation)
    [ephemeris] = navigation.ephemerides
    assert set(subframes["tow_s"] // 6 + 1) >= {18_861, 18_862} and subframes["week"].max() == 328
    assert (ephemeris.week, ephemeris.toe_s) == (2376, 115_200)
    assert ephemeris.sqrt_a == pytest.approx(5153.595119, abs=1e-6)
    assert ephemeris.e == pytest.approx(0.00581777, abs=1e-8)
    assert ephemeris.af0 == pytest.approx(-2.153795e-4, abs=1e-10)
