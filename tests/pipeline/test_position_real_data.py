"""Positions from real receivers' logs, and from recordings made by independent simulators."""

import numpy as np
import pandas as pd
import pytest
import scipy.io

from gnssrx import position
from gnssrx.pipeline.positioning.fix_table import summarise_fixes

XYZ = ["x_m", "y_m", "z_m"]


def compute_error_m(fixes, position_m):
    return np.linalg.norm(fixes[XYZ] - np.array(position_m), axis=1)


def test_gps_sdr_sim_recording_is_tracked_to_its_position(shared_data):
    fixes = position(shared_data / "iq/gps-sdr-sim/bern_2.6Msps_1bit.bin", format="c1", rate_hz=2.6e6, if_hz=0)
    position_m = np.array([4325483.4, 565421.4, 4638214.9])
    error_m, up = fixes[XYZ].mean().to_numpy() - position_m, position_m / np.linalg.norm(position_m)
    assert len(fixes) >= 30 and set(fixes.integrity) == {"passed"}
    assert np.linalg.norm(error_m - (error_m @ up) * up) < 2 and abs(error_m @ up) < 15  # the scene has no troposphere
    start = fixes.gps_time - pd.to_timedelta(fixes.time_s, "s")
    assert (start - pd.Timestamp("2022-01-01T09:59:54")).abs().max() < pd.Timedelta("0.11s")


def test_signalsim_recording_gives_a_gps_and_galileo_position(shared_data):
    path = shared_data / "iq/signalsim/esbjerg_4Msps_1bit.bin"
    fixes = position(path, format="c1", rate_hz=4e6, if_hz=0, systems="G,E")
    assert len(fixes) >= 36 and fixes.galileo_satellites.median() >= 6
    assert np.median(compute_error_m(fixes, [3583629.858, 532981.253, 5231678.850])) < 2.5
    assert (fixes.galileo_clock_bias_m - fixes.gps_clock_bias_m).abs().median() < 5


def test_rinex_2_station(shared_data):
    fixes = position(shared_data / "rinex/07590920.05o", nav=shared_data / "rinex/07590920.05n")
    assert np.median(compute_error_m(fixes, [-3976219.508, 3382372.567, 3652512.985])) < 1
    assert len(fixes) == 120 and not fixes.raim_alarm.any()


@pytest.mark.parametrize(("systems", "max_error_m"), [("G", 2.2), ("E", 2), ("C", 2.3), ("R", 8), ("G,E,C,R", 2)])
def test_rinex_4_station(shared_data, systems, max_error_m):
    stem = shared_data / "rinex/KMS300DNK_R_20221591000_01H"
    fixes = position(f"{stem}_30S_MO.crx", nav=f"{stem}_MN.rnx.gz", systems=systems)
    assert fixes.x_m.count() == 19 and not fixes.raim_alarm.any() and fixes.attrs["systems"] == systems.split(",")
    assert np.median(compute_error_m(fixes, [3516213.438, 781859.8595, 5246037.966])) < max_error_m


def test_ubx_log_gives_a_galileo_position_from_its_inav_pages(shared_data):
    path = shared_data / "ubx/16dBatt_no_interference_coldstart.ubx.gz"
    fixes = position(path, systems="E").dropna(subset="x_m")
    assert len(fixes) > 500 and np.median(compute_error_m(fixes, position(path)[XYZ].median())) < 25


def test_texbat_time_push_shows_in_the_clock_of_grid_observables(shared_data):
    directory = shared_data / "field/texbat"
    clean, pushed = (position(directory / name, nav=directory / "brdc2580.12n") for name in ("cleanStatic", "ds2"))
    receiver_position_m = np.median(scipy.io.loadmat(directory / "cleanStatic/navsol.mat")["navsol"][3:6], axis=1)
    assert np.nanmedian(compute_error_m(clean, receiver_position_m)) < 10
    clean_m, pushed_m = (abs(summarise_fixes(fixes)["clock_excursion_m"]) for fixes in (clean, pushed))
    assert clean_m < 50 and pushed_m == pytest.approx(600, abs=50)
