import shutil
import struct
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyubx2 import calc_checksum

from gnssrx.ingest.logs.rinex_nav import read_navigation
from gnssrx.navigation.ephemeris import NavigationData
from gnssrx.navigation.messages import beidou, glonass
from gnssrx.navigation.messages.assembly import MESSAGE_PARSERS, MessageDecoder, ReceivedFrame
from gnssrx.navigation.pvt.solver import solve_pvt, solve_pvt_by_system
from gnssrx.pipeline.dispatch import read_logs
from gnssrx.pipeline.positioning.log_measurements import extract_frames
from gnssrx.pipeline.positioning.measurement_set import RANGING_OBSERVABLES, EphemerisStore, extract_measurements

WORDS = st.lists(st.integers(0, 2**32 - 1), min_size=10, max_size=10)


@pytest.fixture(scope="module")
def real_log(shared_data):
    """A u-blox log of five systems, recorded while walking."""
    [log] = read_logs(shared_data / "field/logs/ubx_03.gz", RANGING_OBSERVABLES, 1, EphemerisStore())
    return log


def decode_records(frames):
    decoder, navigation = MessageDecoder(), NavigationData()
    decoder.process_frames(frames)
    decoder.add_ephemerides(navigation)
    return navigation.records


def test_each_system_of_a_real_log_gives_the_same_fix_from_its_own_message(real_log):
    measurements = extract_measurements(real_log, EphemerisStore(), "all")
    joint = solve_pvt(measurements.ranges, measurements.navigation)
    assert joint.system_satellite_count.max(axis=0).min() >= 3 and not joint.raim_alarm.any()
    fixes_by_system = solve_pvt_by_system(measurements.ranges, measurements.navigation)
    for system in "GECR":
        fixes = fixes_by_system[system]
        assert np.isfinite(fixes.pdop).mean() > 0.8, system
        assert np.nanmedian(np.linalg.norm(fixes.position_m - joint.position_m, axis=1)) < 20, system
        assert np.nanmedian(np.linalg.norm(fixes.velocity_m_s - joint.velocity_m_s, axis=1)) < 0.5, system


@pytest.mark.parametrize(
    ("system", "word_index", "bit_count"), [("C", 0, 15), ("C", 4, 30), ("R", 0, 32), ("R", 1, 32)]
)
def test_real_frames_pass_their_check_until_a_bit_is_flipped(real_log, system, word_index, bit_count):
    words = real_log.navigation_words.words[real_log.navigation_words.satellite >> 8 == ord(system)]
    check_frames = MESSAGE_PARSERS[system].check_frames
    assert len(words) > 100 and check_frames(words).all()
    for bit in range(bit_count):
        assert not check_frames(words ^ (np.arange(10) == word_index) * np.uint32(1 << bit)).any()


def test_glonass_strings_of_different_frames_are_not_combined(real_log):
    frames = [frame for frame in extract_frames(real_log, "R") if frame.satellite == "R12"]
    delayed = [frame._replace(time_s=frame.time_s + 900 * (frame.words[0] >> 27 == 4)) for frame in frames]
    assert len(decode_records(frames)) == 1 and not decode_records(delayed)


@given(st.lists(WORDS, min_size=10, max_size=10))
def test_random_words_decode_without_exception(frames):
    for satellite, record in [
        ("C20", beidou.decode_ephemeris("C20", frames[:3])),
        ("C03", beidou.decode_ephemeris("C03", frames)),
        ("R01", glonass.decode_ephemeris("R01", frames[:4], 1.4e9)),
    ]:
        assert record is None or record.satellite == satellite


@pytest.mark.skipif(not shutil.which("convbin"), reason="RTKLIB is not installed")
def test_d2_pages_decode_as_in_rtklib(tmp_path):
    """The pages hold random bits, apart from their headers and the fields that a decoder checks."""
    rng, pages = np.random.default_rng(1), []
    time_bits, sqrt_a_bits = f"{36_000:017b}", f"{6493 << 19:032b}"
    fixed_bits = {0: {52: f"{857:013b}", 65: time_bits}, 4: {96: "0000"}, 5: {64: sqrt_a_bits}, 6: {68: time_bits}}
    for index in range(10):
        bits = "".join(rng.choice(["0", "1"], 224))
        header = {0: f"111000100100000001{288_030 + 3 * index:020b}{index + 1:04b}"}
        for offset, text in (header | fixed_bits.get(index, {})).items():
            bits = bits[:offset] + text + bits[offset + len(text) :]
        pages.append([int(bits[:26], 2) << 4, *(int(bits[start : start + 22], 2) << 8 for start in range(26, 224, 22))])
    messages = [struct.pack("<BBHBB2xB3x10I", 2, 0x13, 48, 3, 3, 10, *page) for page in pages]
    (tmp_path / "x.ubx").write_bytes(b"".join(b"\xb5\x62" + message + calc_checksum(message) for message in messages))
    subprocess.run(["convbin", "-v", "3.04", "-n", "x.nav", "x.ubx"], cwd=tmp_path, check=True, capture_output=True)
    [expected] = read_navigation(tmp_path / "x.nav").records
    [decoded] = decode_records(ReceivedFrame("C03", 3 * index, 0, page) for index, page in enumerate(pages))
    assert decoded._replace(accuracy_m=0)[1:] == pytest.approx(expected._replace(accuracy_m=0)[1:], rel=1e-10, abs=0)
