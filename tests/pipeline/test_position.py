import json
import shutil
import subprocess
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from navigation_samples import NAVIGATION, POSITION_M, build_ideal_rows, build_ideal_tracks, build_true_ranges

from gnssrx import GnssrxError, NoFixError, attack, attacked, position, read_observables
from gnssrx.cli.position import format_summary
from gnssrx.core.tracks import SECOND_PEAK_DTYPE, concatenate_tracks, slice_tracks
from gnssrx.ingest.logs.rinex_nav import write_navigation
from gnssrx.ingest.logs.rinex_writer import write_observations
from gnssrx.navigation.ephemeris import NavigationData
from gnssrx.pipeline.positioning.fix_table import summarise_fixes
from gnssrx.synth.scene import Place
from gnssrx.synth.sky import sky_scene

ANTENNA, START = Place(35.7, 139.7, 50, east_m_s=20.0), datetime(2024, 6, 1, 11, 59, 57)
XYZ = ["x_m", "y_m", "z_m"]


def build_tracks(start, duration_s, **settings):
    return build_ideal_tracks(sky_scene(ANTENNA, start, duration_s=duration_s, mask_deg=15, **settings))


def compute_error_m(fixes):
    return np.linalg.norm(fixes[XYZ] - ANTENNA.position_m(fixes.time_s.to_numpy()), axis=1)


@pytest.fixture(scope="module")
def tracks():
    return build_tracks(START, 60, oscillator_error_hz=1575.42)


@pytest.fixture(scope="module")
def multi_gnss_tracks():
    return build_tracks(START, 35, systems="all")


@pytest.fixture
def nav_path(tmp_path):
    write_navigation(tmp_path / "day.nav", NAVIGATION)
    return tmp_path / "day.nav"


def test_tracks_give_position_velocity_and_clock_from_the_first_second(tracks):
    fixes = position(tracks, date="2020-01-01")
    assert fixes.time_s.tolist() == list(range(1, 60)) and compute_error_m(fixes).max() < 0.3
    assert abs(fixes.gps_time[0] - pd.Timestamp(START + timedelta(seconds=1))) < pd.Timedelta("2us")
    np.testing.assert_allclose(np.linalg.norm(fixes[["vx_m_s", "vy_m_s", "vz_m_s"]], axis=1), 20, atol=0.02)
    # The signals appear 1 ppm fast, so the receiver clock is 1 ppm slow.
    np.testing.assert_allclose(fixes.clock_drift_m_s, -299.79, atol=0.02)
    np.testing.assert_allclose(np.diff(fixes.clock_bias_m), -299.79, atol=0.3)
    assert abs(fixes.clock_bias_m[0]) < 16 and set(fixes.integrity) == {"passed"} and set(fixes.events) == {""}


def test_all_systems_give_one_fix_with_a_clock_bias_each(multi_gnss_tracks):
    fixes = position(multi_gnss_tracks, systems="all")
    assert len(fixes) == 34 and compute_error_m(fixes).max() < 0.3 and fixes.attrs["systems"] == ["G", "E", "J"]
    assert fixes.satellites.median() == sum(name[0] != "S" for name in multi_gnss_tracks.satellites)
    for column in ("galileo_clock_bias_m", "qzss_clock_bias_m"):
        np.testing.assert_allclose(fixes[column], fixes.gps_clock_bias_m, atol=0.3)
    assert "Galileo" in fixes.attrs["week_from"] and fixes.gps_time[0].year == 2024


def test_default_system_is_gps_or_else_galileo(multi_gnss_tracks):
    galileo_names = [name for name in multi_gnss_tracks.satellites if name[0] == "E"]
    fixes = position(multi_gnss_tracks, prns=galileo_names)
    assert position(multi_gnss_tracks).attrs["systems"] == ["G"] and fixes.attrs["systems"] == ["E"]
    assert len(fixes) == 34 and compute_error_m(fixes).max() < 15  # Galileo broadcasts no Klobuchar coefficients


@pytest.mark.parametrize(("systems", "message"), [("G,E", r"(system|no) E\b|Galileo"), ("G,X", "unknown system X")])
def test_absent_or_unknown_system_is_an_error_that_names_it(tracks, nav_path, systems, message):
    write_observations(nav_path.with_suffix(".obs"), build_true_ranges(), "marker", POSITION_M)
    for source in (tracks, nav_path.with_suffix(".obs")):
        with pytest.raises(GnssrxError, match=message):
            position(source, nav=nav_path, systems=systems)


def test_week_era_comes_from_date_or_metadata_and_is_reported(tracks):
    dated = replace(tracks, description=replace(tracks.description, start_time=datetime(2003, 1, 1)))
    for date, year, source in ((None, 2004, "metadata"), ("2040-01-01", 2044, "--date")):
        fixes = position(dated, date=date)
        assert fixes.gps_time[0].year == year and source in fixes.attrs["week_from"]
    assert "not in the future" in position(tracks).attrs["week_from"]


def test_week_rollover_is_no_time_jump():
    fixes = position(build_tracks(datetime(2024, 6, 1, 23, 59, 27), 45, systems="G,E"), systems="G,E")
    assert compute_error_m(fixes).max() < 0.3 and set(fixes.events) == {""} and fixes.galileo_satellites.min() >= 4
    assert fixes.gps_time.diff().max() == pd.Timedelta("1s")


def test_spoofed_date_and_ephemerides_are_reported(tracks):
    spoofed = build_tracks(START + timedelta(days=400, seconds=3), 70)
    joined = concatenate_tracks([slice_tracks(tracks, 0, 28), slice_tracks(spoofed, 29.5, 70)])
    fixes = position(joined, date="2024-06-01")
    assert compute_error_m(fixes.dropna(subset="x_m")).max() < 0.3 and fixes.x_m.isna().sum() <= 3
    assert fixes.gps_time.iloc[-1].round("s") == START + timedelta(days=400, seconds=72)
    events = "".join(fixes.events)
    assert "time of week jumped by +3456000" in events and "ephemeris changed" in events
    assert summarise_fixes(fixes)["clock_excursion_m"] / 299_792_458 == pytest.approx(-34_560_003, abs=0.1)


def test_spoofed_gps_date_leaves_the_galileo_week(multi_gnss_tracks):
    galileo = {name: rows for name, rows in multi_gnss_tracks.satellites.items() if name[0] == "E"}
    gps = build_tracks(START - timedelta(days=10), 35).satellites
    fixes = position(replace(multi_gnss_tracks, satellites=gps | galileo), systems="G,E")
    assert set(fixes.events) == {""} and np.median(compute_error_m(fixes)) < 1
    offset_s = (fixes.gps_clock_bias_m - fixes.galileo_clock_bias_m) / 299_792_458
    np.testing.assert_allclose(offset_s, 10 * 86_400, rtol=0, atol=1e-6)


def test_routine_ephemeris_change_is_reported_and_leaves_the_position():
    fixes = position(build_tracks(datetime(2024, 6, 1, 12, 59, 27), 85), date="2024-06-01")
    assert compute_error_m(fixes).max() < 0.3
    assert "".join(fixes.events).count("ephemeris changed") >= 5 and "jumped" not in "".join(fixes.events)


def test_arc_without_a_time_of_week_gives_no_pseudorange(tracks):
    channels = {name: rows | {"locked": abs(rows["time_s"] - 58) > 0.2} for name, rows in tracks.satellites.items()}
    assert position(replace(tracks, satellites=channels)).dropna(subset="x_m").time_s.max() == 57


def test_short_recording_error_names_what_is_missing(tracks, nav_path):
    with pytest.raises(NoFixError, match="no time of week"):
        position(tracks, duration_s=2)
    with pytest.raises(NoFixError, match=r"neither the week nor an ephemeris.*`nav`"):
        position(tracks, duration_s=6)
    with pytest.raises(
        NoFixError, match=r"0 of its satellites have a healthy ephemeris.*\(GPS\) of 2024-06-01 with `nav`"
    ):
        position(tracks, duration_s=12, date="2024-06-01")
    with pytest.raises(NoFixError, match="at most 3 GPS satellite"):
        position(tracks, prns=list(tracks.satellites)[:3])
    assert compute_error_m(position(tracks, duration_s=6, nav=nav_path)).max() < 0.3


@pytest.mark.parametrize("week_count", [1, 2, 30])
def test_ephemerides_of_another_week_give_no_fix_without_a_decoded_week(shared_data, week_count):
    short_tracks = build_tracks(datetime(2022, 1, 1, 9, 59, 57) + timedelta(weeks=week_count), 6)
    with pytest.raises(GnssrxError, match="date"):
        position(short_tracks, nav=shared_data / "rinex/brdc0010.22n")


def test_mixed_rinex_output_gives_the_same_fixes(multi_gnss_tracks, tmp_path):
    expected = position(multi_gnss_tracks, rinex=tmp_path / "out", systems="all")
    fixes, columns = (
        position(tmp_path / "out.obs", nav=tmp_path / "out.nav", systems="all"),
        [*XYZ, "galileo_clock_bias_m"],
    )
    np.testing.assert_allclose(fixes[columns], expected[columns], rtol=0, atol=0.01)
    raw = (
        read_observables(tmp_path / "out.obs", raw=True)
        .pivot(index=["satellite", "time_s"], columns="observable")
        .value
    )
    assert (raw.pseudorange_m - raw.carrier_phase_cycles * 299_792_458 / 1575.42e6).abs().max() < 0.5
    assert {satellite[0] for satellite, _ in raw.doppler_hz.dropna().index} == set("GEJS")
    with pytest.raises(GnssrxError, match="force=True"):
        position(multi_gnss_tracks, rinex=tmp_path / "out")


@pytest.mark.skipif(not shutil.which("rnx2rtkp"), reason="RTKLIB is not installed")
@pytest.mark.parametrize("system_mask", [1, 8, 25], ids=["G", "E", "GEJ"])
def test_rtklib_reads_the_rinex_output(tmp_path, system_mask):
    expected = position(
        build_tracks(START + timedelta(minutes=5), 32, systems="all"), rinex=tmp_path / "out", systems="all"
    )
    settings = f"pos1-ionoopt=brdc\npos1-tropopt=saas\npos1-navsys={system_mask}\nout-solformat=xyz\n"
    (tmp_path / "conf").write_text(settings)
    command = ["rnx2rtkp", "-k", "conf", "-o", "pos", "out.obs", "out.nav"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    np.testing.assert_allclose(
        np.loadtxt(tmp_path / "pos", comments="%", usecols=(2, 3, 4)), expected[XYZ], rtol=0, atol=1
    )


def test_two_peaks_give_labelled_rows_and_a_summary_of_each_solution():
    scene = sky_scene(ANTENNA, START, duration_s=35, mask_deg=15)
    tracks, delayed = build_ideal_tracks(scene), attacked(scene, attack("meaconing", start_s=12, delay_m=900))
    for satellite in delayed.satellites[len(scene.satellites) :]:
        rows = build_ideal_rows(delayed, satellite)
        tracks.satellites[f"{satellite.name}_2"] = {name: values[rows["time_s"] > 12] for name, values in rows.items()}
    searches = np.array(
        [(9, satellite.name, np.nan, np.nan, np.nan) for satellite in scene.satellites], SECOND_PEAK_DTYPE
    )
    fixes = position(replace(tracks, second_peaks=searches), peaks=2)
    late = fixes[fixes.time_s >= 13]
    assert late.authenticity.tolist() == ["authentic", "spoofed"] * 22 and compute_error_m(fixes).max() < 0.5
    np.testing.assert_allclose(late.clock_bias_m - fixes.clock_bias_m[0], [0, 900] * 22, atol=0.5)
    summary = summarise_fixes(fixes)
    assert summary["two_solution_epochs"] == summary["solutions"]["spoofed"]["fixes"] == 22
    assert summary["last_difference"] == pytest.approx({"time_s": 34, "distance_m": 0, "clock_bias_m": 900}, abs=0.5)
    assert "Spoofed: 22 fixes" in format_summary(summary) and len(position(tracks)) == 34
    with pytest.raises(GnssrxError, match="tracked with one peak"):
        position(replace(tracks, settings={"peaks": 1}), peaks=2)


def run_command(cli, nav_path, ranges):
    """Return the text and the JSON summary of `ranges`."""
    write_observations(nav_path.with_suffix(".obs"), ranges, "marker", POSITION_M)
    arguments = ["position", nav_path.with_suffix(".obs"), "--nav", nav_path]
    return cli(*arguments).stdout, json.loads(cli(*arguments, "--json").stdout)


def test_summary_names_the_excluded_satellite(cli, nav_path):
    ranges = build_true_ranges(3)
    ranges.pseudorange_m[0] += 200
    text, summary = run_command(cli, nav_path, ranges)
    assert summary["faulty_satellites"] == {ranges.satellite[0]: 1} and summary["verified_fixes"] == 3
    assert np.linalg.norm(summary["ecef_m"] - POSITION_M) < 0.1 and "RAIM alarms: 1, with the fault on" in text


def test_summary_of_four_satellite_fixes_claims_no_verification(cli, nav_path):
    ranges = build_true_ranges(6)
    text, summary = run_command(cli, nav_path, ranges.select_rows(np.isin(ranges.satellite, ranges.satellite[:4])))
    assert "RAIM alarms" not in text and "6 of 6 fixes are unverified" in text and "not verified by RAIM" in text
    assert (summary["unverified_fixes"], summary["verified_fixes"], summary["verified_spread_p95_m"]) == (6, 0, None)


def test_summary_scatter_includes_fixes_that_failed_raim(cli, nav_path):
    ranges = build_true_ranges(20)
    ranges.pseudorange_m[np.isin(ranges.satellite, ranges.satellite[:3]) & (ranges.epoch >= 15)] += 100
    text, summary = run_command(cli, nav_path, ranges)
    assert summary["failed_fixes"] == 5 and summary["spread_p95_m"] > 30 > 1 > summary["verified_spread_p95_m"]
    assert f"all fixes: 95 % within {summary['spread_p95_m']:.1f} m" in text


def test_summary_reports_a_time_push_that_passes_raim(cli, nav_path):
    ranges = build_true_ranges(40)
    ranges.pseudorange_m[:] += np.interp(ranges.epoch, [15, 35], [0, 600])
    text, summary = run_command(cli, nav_path, ranges)
    assert summary["raim_alarms"] == 0 and summary["clock_excursion_m"] == pytest.approx(600, abs=0.1)
    assert "+600.0 m (+2001 ns)" in text


def test_navigation_file_of_another_day_is_rejected_by_name(tmp_path):
    write_observations(tmp_path / "x.obs", build_true_ranges(), "marker", POSITION_M)
    write_navigation(
        tmp_path / "old.nav", NavigationData([e._replace(week=e.week - 1) for e in NAVIGATION.ephemerides])
    )
    for function in (position, read_observables):
        with pytest.raises(GnssrxError, match=r"old\.nav: its ephemerides are for 2024-05-25.*x\.obs, of 2024-06-01"):
            function(tmp_path / "x.obs", nav=tmp_path / "old.nav")
