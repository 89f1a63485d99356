from datetime import UTC, datetime

import numpy as np
import pymap3d
import pytest
from navigation_samples import START_GPS_S, get_ephemeris

from gnssrx.ingest.logs.rinex_nav import read_navigation
from gnssrx.navigation.ephemeris import Ionosphere, NavigationData, NeQuick, select_ephemerides
from gnssrx.navigation.gps_time import WEEK_S, convert_datetime_to_gps_s, resolve_truncated_week, resolve_week
from gnssrx.navigation.pvt.atmosphere import (
    compute_ionosphere_delay_m,
    compute_ntcm_delay_m,
    compute_troposphere_delay_m,
)
from gnssrx.navigation.pvt.orbits import compute_broadcast_states


@pytest.fixture(scope="module")
def real_navigation(shared_data):
    return read_navigation(shared_data / "rinex/KMS300DNK_R_20221591000_01H_MN.rnx.gz")


def compute_states(record, gps_s):
    navigation = NavigationData()
    navigation.add_record(record)
    return compute_broadcast_states(navigation, np.full(len(gps_s), record.satellite), gps_s)


def test_leap_seconds_and_week_rollover():
    before_leap_s = convert_datetime_to_gps_s(datetime(2016, 12, 31, 23, 59, 59, tzinfo=UTC))
    assert convert_datetime_to_gps_s(datetime(2017, 1, 1, tzinfo=UTC)) - before_leap_s == 2
    assert convert_datetime_to_gps_s(datetime(2019, 4, 6, 23, 59, 42, tzinfo=UTC)) == 2048 * WEEK_S
    assert resolve_week(681, convert_datetime_to_gps_s(datetime(2010, 1, 1))) == 1705
    current_week = int(convert_datetime_to_gps_s(datetime.now(UTC)) // WEEK_S)
    assert [resolve_week((current_week + k) % 1024) for k in (0, 2)] == [current_week, current_week + 2 - 1024]
    assert [resolve_truncated_week(week, 6, 2304) for week in (63, 1)] == [2303, 2305]


def test_klobuchar_and_saastamoinen_delays_match_textbook_values():
    assert compute_troposphere_delay_m(0.8, 0, np.radians([90, 10])) == pytest.approx([2.43, 13.5], rel=0.01)
    assert compute_troposphere_delay_m(0.8, 80e3, 1.0) < 1e-3
    # At the zenith, the model gives 5 ns at night, and that plus the amplitude at 14:00 local time.
    model, times_s = Ionosphere((2e-8, 0, 0, 0), (9e4, 0, 0, 0)), np.array([0, 8 * 3600])
    assert compute_ionosphere_delay_m(model, 0, np.pi / 2, 0, np.pi / 2, times_s) == pytest.approx([1.5, 7.5], abs=0.01)


@pytest.mark.parametrize(
    ("hour", "receiver", "satellite", "expected_tecu"),
    [
        (0, (82.49, -62.34, 78.11), (54.29, 8.23, 20281546.18), 33.7567),
        (16, (5.25, -52.81, -25.76), (50.63, -70.26, 20043030.72), 216.2278),
    ],
)
def test_ntcm_matches_the_validation_vectors_of_its_specification(hour, receiver, satellite, expected_tecu):
    azimuth_rad, elevation_rad = np.radians(pymap3d.geodetic2aer(*satellite, *receiver)[:2])
    model, gps_s = (
        NeQuick(236.831641, -0.39362878, 0.00402826613),
        convert_datetime_to_gps_s(datetime(2023, 4, 15, hour)),
    )
    delay_m = compute_ntcm_delay_m(model, *np.radians(receiver[:2]), azimuth_rad, elevation_rad, gps_s)
    assert delay_m / 0.162372 == pytest.approx(expected_tecu, rel=1e-4)


@pytest.mark.parametrize("satellite", ["G05", "E01", "C05", "C08", "C20", "R04"])
def test_consecutive_real_ephemerides_agree_and_velocity_is_the_derivative(real_navigation, satellite):
    records = {record.toe_gps_s: record for record in real_navigation.records if record.satellite == satellite}
    first_s, second_s = sorted(records)[:2]
    times_s = (first_s + second_s) / 2 + np.array([-0.5, 0, 0.5])
    first, second = compute_states(records[first_s], times_s), compute_states(records[second_s], times_s)
    assert 0 < np.abs(first.position_m - second.position_m).max() < 4
    np.testing.assert_allclose(first.position_m[2] - first.position_m[0], first.velocity_m_s[1], atol=2e-4)
    assert first.clock_s[2] - first.clock_s[0] == pytest.approx(first.clock_rate[1], rel=1e-5, abs=0)


def test_beidou_geo_satellite_is_at_its_assigned_longitude(real_navigation):
    record = next(record for record in real_navigation.records if record.satellite == "C05")
    latitude_deg, longitude_deg, _ = pymap3d.ecef2geodetic(
        *compute_states(record, np.array([record.toe_gps_s])).position_m[0]
    )
    assert abs(latitude_deg) < 2 and longitude_deg == pytest.approx(58.75, abs=0.2)


def test_selection_takes_the_nearest_toe_within_the_fit_interval():
    first = get_ephemeris("G01")
    ephemerides = [first._replace(toe_s=first.toe_s + 7200), first]
    times_s, satellites = START_GPS_S + np.array([-7300, -7000, 3500, 3700, 0.0]), np.array(["G01"] * 4 + ["E01"])
    assert select_ephemerides(ephemerides, satellites, times_s).tolist() == [-1, 1, 1, 0, -1]


def test_selection_prefers_a_past_galileo_toe_for_up_to_four_hours():
    first = get_ephemeris("E01")
    ephemerides, times_s = [first, first._replace(toe_s=first.toe_s + 7200)], np.array([5400, 7000, 21_000, 22_000])
    assert select_ephemerides(ephemerides, np.full(4, "E01"), first.toe_gps_s + times_s).tolist() == [0, 1, 1, -1]
