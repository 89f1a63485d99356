from dataclasses import replace

import numpy as np
import pymap3d
import pytest
from hypothesis import given
from hypothesis import strategies as st
from navigation_samples import NAVIGATION, POSITION_M, START_GPS_S, build_true_ranges
from scipy import stats

from gnssrx.navigation.ephemeris import TimeOffset
from gnssrx.navigation.pvt.clock import compute_clock_excursion_m
from gnssrx.navigation.pvt.raim import compute_raim_threshold
from gnssrx.navigation.pvt.solver import solve_pvt, solve_pvt_by_system

TOKYO_M = np.array(pymap3d.geodetic2ecef(35.7, 139.7, 50))


def add_error(ranges, prefix, error_m, field="pseudorange_m"):
    return ranges._replace(
        **{field: getattr(ranges, field) + error_m * np.strings.startswith(ranges.satellite, prefix)}
    )


@given(st.tuples(*[st.floats(-300, 300)] * 3), st.floats(-3e6, 3e6), st.sampled_from(["G", "E", "GE"]))
def test_exact_ranges_give_position_clock_and_velocity(velocity_m_s, bias_m, systems):
    fixes = solve_pvt(build_true_ranges(2, velocity_m_s, bias_m, systems=systems), NAVIGATION)
    np.testing.assert_allclose(fixes.position_m, POSITION_M + np.outer([0, 1], velocity_m_s), rtol=0, atol=0.1)
    np.testing.assert_allclose(fixes.clock_bias_m, bias_m, rtol=0, atol=0.1)
    np.testing.assert_allclose(fixes.velocity_m_s, [velocity_m_s] * 2, rtol=0, atol=0.02)


@given(st.floats(-2000, 2000), st.floats(-2000, 2000))
def test_each_system_has_its_own_clock_bias_and_drift(galileo_bias_m, qzss_bias_m):
    ranges = build_true_ranges(1, systems="GEJ", position_m=TOKYO_M)
    ranges = add_error(add_error(ranges, "E", galileo_bias_m), "J", qzss_bias_m)
    fixes = solve_pvt(add_error(ranges, "E", -10 / 0.190294, "doppler_hz"), NAVIGATION)
    assert np.linalg.norm(fixes.position_m - TOKYO_M) < 0.1 and fixes.raim_dof[0] == len(ranges.epoch) - 6
    np.testing.assert_allclose(fixes.system_clock_bias_m[0], [0, galileo_bias_m, qzss_bias_m, np.nan, np.nan], atol=0.1)
    np.testing.assert_allclose(fixes.system_clock_drift_m_s[0], [0, 10, 0, np.nan, np.nan], atol=0.02)


def test_ggto_is_removed_from_the_galileo_clock_bias():
    """Galileo time is 20 ns ahead of GPS time, so its satellites transmit early and their pseudoranges are short."""
    ranges = add_error(build_true_ranges(1, systems="GE"), "E", -5.996)
    fixes = solve_pvt(ranges, replace(NAVIGATION, ggto=TimeOffset(20e-9, 0, START_GPS_S)))
    np.testing.assert_allclose(fixes.system_clock_bias_m[0, :2], 0, atol=0.05)


def test_spoofed_gps_position_fails_joint_raim_and_leaves_the_galileo_fix():
    authentic, spoofed = (build_true_ranges(1, systems="GE", position_m=POSITION_M + shift_m) for shift_m in (0, 200))
    is_gps = np.strings.startswith(authentic.satellite, "G")
    ranges = authentic._replace(pseudorange_m=np.where(is_gps, spoofed.pseudorange_m, authentic.pseudorange_m))
    fixes = solve_pvt_by_system(ranges, NAVIGATION)
    assert solve_pvt(ranges, NAVIGATION).raim_alarm[0] and not fixes["G"].raim_alarm[0]
    np.testing.assert_allclose(
        [fixes[system].position_m[0] - POSITION_M for system in "GE"], [[200] * 3, [0] * 3], atol=0.1
    )


def test_four_satellites_of_two_systems_give_no_fix_and_five_give_one_without_redundancy():
    ranges = build_true_ranges(1, systems="GE")
    four, five = (solve_pvt(ranges.select_rows([0, 1, 2, *range(-count, 0)]), NAVIGATION) for count in (1, 2))
    assert np.isnan(four.position_m).all() and five.raim_dof[0] == 0
    assert np.linalg.norm(five.position_m - POSITION_M) < 0.5


def test_false_alarm_rate_stays_below_its_setting():
    fixes = solve_pvt(build_true_ranges(1500, seed=1), NAVIGATION, false_alarm=0.05)
    np.testing.assert_allclose(fixes.raim_threshold, stats.chi2.isf(0.05, fixes.satellites - 4))
    assert 0.005 < fixes.raim_alarm.mean() < 0.06
    assert np.linalg.norm(fixes.position_m.mean(axis=0) - POSITION_M) < 0.3


@pytest.mark.parametrize("systems", ["G", "GE"])
@pytest.mark.parametrize("error_m", [60, -299_792.458, 1e5, 3e6, -1e7, 6 * 299_792_458])
def test_faulty_satellite_is_identified_and_excluded(error_m, systems):
    ranges = build_true_ranges(1, systems=systems)
    for satellite in ranges.satellite:
        fixes = solve_pvt(add_error(ranges, satellite, error_m), NAVIGATION)
        assert fixes.raim_alarm[0] and fixes.faulty_satellite[0] == satellite
        assert np.linalg.norm(fixes.position_m - POSITION_M) < 0.1


def test_fault_detection_needs_five_satellites_and_a_fix_needs_four():
    ranges = build_true_ranges(1)
    ranges.pseudorange_m[0] += 300
    five, four, three = (solve_pvt(ranges.select_rows(slice(count)), NAVIGATION) for count in (5, 4, 3))
    assert (five.raim_alarm[0], five.raim_dof[0], five.faulty_satellite[0]) == (True, 1, "")
    assert not four.raim_alarm[0] and np.isnan(four.raim_statistic[0]) and four.satellites[0] == 4
    assert np.isnan(three.position_m).all()


def test_unhealthy_satellite_is_not_used():
    ranges = build_true_ranges(1)
    ephemerides = [e._replace(health=63 * (e.satellite == ranges.satellite[0])) for e in NAVIGATION.ephemerides]
    assert solve_pvt(ranges, replace(NAVIGATION, ephemerides=ephemerides)).satellites[0] == len(ranges.epoch) - 1


@pytest.mark.parametrize("false_alarm", [0.9, 0.05, 1e-5, 1e-12, 1e-100])
def test_raim_thresholds_are_chi_square_quantiles(false_alarm):
    dof = np.arange(1, 65)
    np.testing.assert_allclose(compute_raim_threshold(dof, false_alarm), stats.chi2.isf(false_alarm, dof), rtol=1e-9)


def test_clock_excursion_ignores_drift_and_millisecond_resets():
    time_s = np.arange(400.0)
    bias_m = 900 * time_s % 299_792.458
    assert compute_clock_excursion_m(time_s, bias_m) == pytest.approx(0, abs=1e-3)
    assert compute_clock_excursion_m(time_s, bias_m - np.interp(time_s, [120, 200], [0, 600])) == pytest.approx(-600)
    assert compute_clock_excursion_m(time_s[:3], bias_m[:3]) is None
