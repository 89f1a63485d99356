from datetime import UTC, datetime

import numpy as np
import pytest
from pyrtcm import calc_crc24q

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.core.errors import GnssrxError
from gnssrx.navigation.gps_time import WEEK_S, convert_datetime_to_gps_s
from gnssrx.navigation.messages import inav, lnav
from gnssrx.navigation.messages.formats import MESSAGE_FORMATS
from gnssrx.navigation.pvt.orbits import compute_state_at_transmit_time
from gnssrx.synth.curves import evaluate_curve
from gnssrx.synth.geometry import get_chip_length_m, get_wavelength_m
from gnssrx.synth.scene import Place
from gnssrx.synth.sky import DEFAULT_TIME, sky_scene

BERN = Place(46.948, 7.4474, 540)
TOKYO = Place(35.7, 139.7, 40)


def decode_message(satellite, near_gps_s):
    """Return the first ephemeris in a satellite's data symbols, and the time of week of symbol 0."""
    symbols = 1 - 2.0 * satellite.bits[: 7500 if satellite.system == "E" else 1500]
    frames = MESSAGE_FORMATS[satellite.system].find_frames(np.arange(len(symbols)), symbols)
    frames = frames[frames["complete"]]
    timed = frames[frames["tow_s"] >= 0][-1]
    start_tow_s = timed["tow_s"] - timed["row"] * satellite.signal.code_period_s * satellite.signal.symbol_periods
    decoder = inav if satellite.system == "E" else lnav
    parts = {part[0]: words for words in frames["words"].tolist() if (part := decoder.identify_ephemeris_part(words))}
    return decoder.decode_ephemeris(satellite.name, [parts[index] for index in sorted(parts)], near_gps_s), start_tow_s


@pytest.mark.parametrize("time", [datetime(2024, 6, 1, 12, 59, 11, 500), datetime(2031, 3, 8, 23, 59, 20)])
def test_code_phase_matches_the_decoded_ephemeris_across_a_handover_and_a_week_rollover(time):
    place = Place(-33.9, 151.2, 30, east_m_s=((0, 0), (20, 15)))
    scene, time_s = sky_scene(place, time, systems="G,E,J", duration_s=100), np.array([0, 33.3, 99.5])
    start_gps_s = convert_datetime_to_gps_s(time)
    counts = [sum(satellite.system == system for satellite in scene.satellites) for system in "GEJ"]
    assert 7 <= counts[0] <= 13 and 6 <= counts[1] <= 11 and counts[2] >= 3
    for satellite in scene.satellites:
        ephemeris, start_tow_s = decode_message(satellite, start_gps_s)
        transmit_s = start_tow_s + scene.code_phase_chips(satellite, time_s) / satellite.signal.chip_rate_hz
        receive_s = time.microsecond / 1e6 + convert_datetime_to_gps_s(time.replace(microsecond=0)) % WEEK_S + time_s
        state, range_m = compute_state_at_transmit_time(ephemeris, place.position_m(time_s), start_gps_s + time_s)
        atmosphere_m = SPEED_OF_LIGHT_M_S * (receive_s - transmit_s + state.clock_s) - range_m
        assert np.all((atmosphere_m > 3.5) & (atmosphere_m < 45))
        assert np.ptp(atmosphere_m) < 2


def test_carrier_follows_the_antenna_through_a_tight_turn():
    turning = Place(48, 11, 500, speed_m_s=10, heading_deg=[[1.3, 0], [4.1, 90]])
    static, moving = (sky_scene(place, duration_s=6) for place in (Place(48, 11, 500), turning))
    time_s = np.linspace(0, 6, 61)
    for satellite in moving.satellites:
        chips, cycles = np.subtract(
            moving.compute_phases(satellite, time_s), static.compute_phases(satellite.name, time_s)
        )
        code_m, carrier_m = chips * get_chip_length_m(satellite), cycles * get_wavelength_m(satellite)
        assert np.ptp(code_m - carrier_m) < 0.01


def test_sbas_message_has_preambles_crc_and_a_position_that_matches_the_code_phase():
    scene = sky_scene(TOKYO, systems="S", duration_s=5)
    satellite = scene.get_satellite("S37")
    bits = []
    for symbol in satellite.bits[:3000:2]:  # invert the generator 171, then check the generator 133
        bits.append((symbol + sum(bits[-lag] for lag in (1, 2, 3, 6) if lag <= len(bits))) % 2)
    assert np.array_equal(np.convolve(bits, [1, 0, 1, 1, 0, 1, 1])[:1500] % 2, satellite.bits[1:3000:2])
    messages = ["".join(map(str, message)) for message in np.reshape(bits, (6, 250))]
    assert [int(message[:14], 2) for message in messages] == [preamble << 6 | 9 for preamble in (0x53, 0x9A, 0xC6) * 2]
    assert not any(calc_crc24q(int(message, 2).to_bytes(32)) for message in messages)
    fields = ((39, 69, 0.08), (69, 99, 0.08), (99, 124, 0.4))
    position_m = [(int(messages[0][a:b], 2) - (int(messages[0][a]) << b - a)) * scale for a, b, scale in fields]
    transit_s = convert_datetime_to_gps_s(DEFAULT_TIME) % 30 - scene.code_phase_chips(satellite, 0) / 1.023e6
    assert SPEED_OF_LIGHT_M_S * transit_s == pytest.approx(np.linalg.norm(position_m - TOKYO.position_m(0)), abs=100)
    assert abs(scene.doppler_hz(satellite, 0)) < 30


def test_nominal_qzss_keeps_one_satellite_high_over_tokyo_all_day():
    scene = sky_scene(TOKYO, systems="J", duration_s=12 * 3600)
    elevations_deg = [evaluate_curve(each.elevation_deg, np.arange(0, 12 * 3600, 600)) for each in scene.satellites]
    assert np.max(elevations_deg, axis=0).min() > 60


def test_system_below_the_mask_is_reported(caplog):
    assert {satellite.system for satellite in sky_scene(systems="all", duration_s=1).satellites} == set("GES")
    assert not caplog.text
    sky_scene(Place(0, -40), systems="G,J", duration_s=1)
    assert "No QZSS" in caplog.text
    with pytest.raises(GnssrxError, match="No QZSS"):
        sky_scene(Place(0, -40), systems="J")
    with pytest.raises(GnssrxError, match="unknown system R"):
        sky_scene(systems="G,R")


def test_navigation_file_gives_the_satellites_of_an_independent_simulator(shared_data):
    time, path = datetime(2022, 1, 1, 9, 59, 54), shared_data / "rinex/brdc0010.22n"
    scene = sky_scene(BERN, time, path, mask_deg=0)
    assert {satellite.prn for satellite in scene.satellites} == {2, 5, 7, 8, 9, 11, 13, 14, 15, 18, 20, 27, 28, 30}
    assert scene.start_time == datetime(2022, 1, 1, 9, 59, 36, tzinfo=UTC)
    with pytest.raises(GnssrxError, match="2022-01-01T00:00"):
        sky_scene(BERN, time.replace(year=2023), path)
    with pytest.raises(GnssrxError, match="no Galileo E1 ephemeris"):
        sky_scene(BERN, time, path, systems="G,E")


def test_navigation_files_of_two_systems_are_combined(shared_data):
    paths = [shared_data / f"rinex/NYA100NOR_S_20241240000_01D_{system}N.rnx.gz" for system in "GE"]
    scene = sky_scene(Place(78.93, 11.87, 84), datetime(2024, 5, 3, 12), paths, systems="G,E", duration_s=5)
    assert all(sum(satellite.system == system for satellite in scene.satellites) >= 6 for system in "GE")


def test_satellites_rise_and_set_over_six_hours():
    scene = sky_scene(duration_s=6 * 3600)
    in_view = np.array([evaluate_curve(s.amplitude, np.arange(0, 6 * 3600, 600)) > 0 for s in scene.satellites])
    assert len(in_view) > 18 and in_view.sum(0).min() >= 6
