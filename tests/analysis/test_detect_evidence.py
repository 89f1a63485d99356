"""Each test of the detector on synthetic logs: the attack that it must show, and the benign case that resembles it."""

import numpy as np
import pytest
from detect_inputs import L1_WAVELENGTH_M, detect_in_chunks, make_sky
from hypothesis import given, settings
from hypothesis import strategies as st

from gnssrx.analysis.detect.arrays import OrderStatistics, hold_last_value
from gnssrx.analysis.detect.catalogue import TESTS, configure_tests
from gnssrx.analysis.detect.classifier import CORROBORATING_TESTS, RULES
from gnssrx.analysis.detect.session import DetectionSession

ONSET = 60


def detect_sky(sky, **options):
    return detect_in_chunks(sky.build_log(), **options)


def get_only_event(sky, kind, test_name):
    (event,) = detect_sky(sky).events
    assert event.kind == kind and event.evidence[0].startswith(f"{test_name} = ")
    return event


def get_ramp_m(sky, rate_m_s):
    return rate_m_s * np.maximum(sky.time_s - ONSET, 0)


def add_fix(sky, prefix="fix"):
    sky.receiver[f"{prefix}_latitude_deg"] = np.full(len(sky.time_s), 47.0)
    sky.receiver[f"{prefix}_longitude_deg"] = np.full(len(sky.time_s), 8.0)


@pytest.mark.parametrize("seed", range(3))
def test_open_sky_is_clean(seed):
    detection = detect_sky(make_sky(600, seed, with_ranges=True))
    assert (detection.status, detection.events, detection.notes) == ("clean", (), ())


def test_equal_cn0_is_spoofing_in_a_7_s_log():
    sky = make_sky(7)
    sky.cn0_dbhz[sky.select("G")] = 41 + np.random.default_rng(0).normal(0, 0.1, (8, 7))
    detection = detect_sky(sky)
    assert detection.verdict == "Spoofing from the start to the end. Spoofed: GPS; no evidence against Galileo."
    assert detection.events[0].evidence[0].startswith("cn0_uniformity = ")
    assert "cannot be dated" in detection.events[0].evidence[-1]
    assert detect_sky(make_sky(7)).status == "clean"


def test_phone_cn0_floor_is_not_spoofing():
    sky = make_sky()
    sky.cn0_dbhz[:] = 22
    assert detect_sky(sky).status == "degraded"


def test_one_satellite_at_59_dbhz_is_spoofing():
    sky = make_sky()
    sky.cn0_dbhz[3, ONSET:] = 59
    event = get_only_event(sky, "spoofing", "cn0_level")
    assert (event.satellites, event.start_s, event.alarm_s) == (("G04",), ONSET - 1, ONSET + 2)


def test_strong_cn0_at_the_horizon_is_spoofing():
    sky = make_sky(systems="G")
    sky.cn0_dbhz[:] = np.linspace(48, 52, 8)[:, None]
    get_only_event(sky, "spoofing", "cn0_elevation")


def test_one_system_far_above_the_others_is_spoofing_only_at_open_sky_levels():
    sky = make_sky()
    sky.cn0_dbhz[sky.select("E")] -= 16
    sky.cn0_dbhz[sky.select("G")] += 3
    assert get_only_event(sky, "spoofing", "system_cn0").systems == ("G",)
    sky.cn0_dbhz[:] -= 7  # as through a window
    assert detect_sky(sky).status == "clean"


def test_common_fading_of_one_system_is_spoofing_and_of_all_is_not():
    sky, rng = make_sky(), np.random.default_rng(1)
    fading_db, gps = np.resize([1.2, -1.2], 120), sky.select("G")
    sky.cn0_dbhz[~gps] += rng.normal(0, 1, (8, 120))
    sky.cn0_dbhz[gps] = np.linspace(36, 48, 8)[:, None] + fading_db + rng.normal(0, 0.03, (8, 120))
    assert get_only_event(sky, "spoofing", "cn0_correlation").systems == ("G",)
    sky = make_sky()
    sky.cn0_dbhz[:] += fading_db
    assert detect_sky(sky).status == "clean"


def test_opposite_cn0_changes_of_two_systems_are_spoofing():
    sky = make_sky()
    sky.cn0_dbhz[:, ONSET:] += np.where(sky.select("G"), 4.5, -4.5)[:, None]
    assert get_only_event(sky, "spoofing", "system_cn0_change").systems == ("G",)


@pytest.mark.parametrize(
    ("sensor", "change", "drop_db", "expected_status"),
    [("agc_db", -10, 10, "attacked"), ("agc_count", -2000, 10, "attacked"), ("power_db", 5, 5, "attacked"),
     ("agc_db", 0, 10, "degraded"), ("power_db", 1.5, 12, "degraded"), ("power_db", 6, 0, "clean"),
     ("power_db", 8, -8, "clean")],
    ids=["agc", "agc count", "power", "tunnel", "covered antenna", "gain step", "lna powered on"],
)  # fmt: skip
def test_cn0_loss_is_jamming_only_with_a_matching_power_rise(sensor, change, drop_db, expected_status):
    sky = make_sky()
    sky.receiver[sensor] = 30.0 + change * (sky.time_s >= ONSET)
    sky.cn0_dbhz[:] += min(drop_db, 0) - drop_db * (sky.time_s >= ONSET)
    detection = detect_sky(sky)
    assert detection.status == expected_status
    assert {event.kind for event in detection.events} <= {"jamming", "degradation"}
    assert any("gain step" in note for note in detection.notes) == (expected_status == "clean" or change == 1.5)


def test_blockage_after_a_gain_step_is_not_jamming():
    sky = make_sky()
    sky.receiver["power_db"] = 30.0 + 6 * (sky.time_s >= ONSET)
    sky.cn0_dbhz[:, 80:100] -= 10
    assert detect_sky(sky).status == "degraded"


def test_jamming_lasts_while_its_power_lasts():
    sky = make_sky(2000)
    is_jammed = (sky.time_s >= ONSET) & (sky.time_s < 1800)
    sky.receiver["agc_db"] = 40.0 - 20 * is_jammed
    sky.cn0_dbhz[:, is_jammed] = np.nan
    (event,) = (event for event in detect_sky(sky).events if event.kind == "jamming")
    assert (event.end_s, event.ongoing, len(event.satellites)) == (1799, False, 16)


def test_slow_jammer_ramp_is_detected():
    sky = make_sky(900)
    ramp_db = np.maximum(sky.time_s - 300, 0) / 30
    sky.receiver["agc_db"] = 40 - ramp_db
    sky.cn0_dbhz[:] -= ramp_db
    assert "jamming" in {event.kind for event in detect_sky(sky).events}


def test_jammer_that_stops_was_on_from_the_start():
    sky = make_sky()
    sky.receiver["agc_db"] = 40.0 - 9 * (sky.time_s < ONSET)
    sky.cn0_dbhz[:, :ONSET] -= 9
    assert detect_sky(sky).verdict == "Jamming from the start to 59 s."


def test_baseline_file_reveals_a_jammer_that_is_on_throughout():
    clean, jammed, session = make_sky(), make_sky(seed=1), DetectionSession("clean")
    clean.receiver["agc_db"], jammed.receiver["agc_db"] = np.full(120, 40.0), np.full(120, 32.0)
    jammed.cn0_dbhz[:] -= 8
    session.process(clean.build_log())
    assert detect_sky(jammed).status == "clean"
    assert detect_sky(jammed, reference=session.get_reference_levels()).verdict == "Jamming from the start to the end."


def test_long_outage_is_one_degradation():
    sky = make_sky(1200)
    sky.cn0_dbhz[:, ONSET:] = np.nan
    (event,) = detect_sky(sky).events
    assert (event.kind, event.ongoing) == ("degradation", True)


def test_satellite_list_every_20_s_is_no_loss():
    sky = make_sky(200)
    add_fix(sky)
    for values in sky.channels.values():
        values[:, sky.time_s % 20 > 0] = np.nan
    assert detect_sky(sky).status == "clean"


def test_setting_satellite_is_a_note():
    sky = make_sky()
    sky.cn0_dbhz[0, ONSET:] = np.nan
    detection = detect_sky(sky)
    assert detection.status == "clean" and detection.notes == ("A satellite set or was blocked: at 67 s (G01).",)


@pytest.mark.parametrize(("cause", "expected_status"), [("", "degraded"), ("declared", "clean"), ("logger", "clean")])
def test_gap_is_a_degradation_unless_it_is_declared_or_lock_is_kept(cause, expected_status):
    sky = make_sky(150, with_ranges=cause == "logger")
    sky.time_s[ONSET:] += 40
    sky.gps_s[ONSET:] += 40
    sky.receiver["discontinuity"] = np.where((np.arange(150) == ONSET) & (cause == "declared"), 1, np.nan)
    detection = detect_sky(sky)
    assert detection.status == expected_status and len(detection.notes) == bool(cause)


def test_code_carrier_divergence_is_spoofing_and_a_constant_slope_is_not():
    sky = make_sky(with_ranges=True)
    del sky.channels["pseudorange_m", "5Q"]
    sky.channels["pseudorange_m", "1C"] += 38 * sky.time_s
    assert detect_sky(sky).status == "clean"
    sky.channels["pseudorange_m", "1C"][sky.select("G")] += get_ramp_m(sky, 3)
    event = get_only_event(sky, "spoofing", "code_carrier")
    assert event.systems == ("G",) and ONSET <= event.start_s < event.alarm_s < ONSET + 10 and event.ongoing


def test_code_step_is_spoofing_on_one_system_and_a_clock_step_on_all():
    sky = make_sky(with_ranges=True)
    del sky.channels["pseudorange_m", "5Q"]
    sky.channels["pseudorange_m", "1C"][sky.select("G"), ONSET:] += 1000
    assert get_only_event(sky, "spoofing", "code_step").systems == ("G",)
    sky.channels["pseudorange_m", "1C"][sky.select("E"), ONSET:] += 1000
    assert detect_sky(sky).status == "clean"


def test_time_push_on_one_band_is_spoofing():
    sky = make_sky(with_ranges=True)
    sky.channels["pseudorange_m", "1C"] += get_ramp_m(sky, 5)
    sky.channels["carrier_phase_cycles", "1C"] += get_ramp_m(sky, 5) / L1_WAVELENGTH_M
    get_only_event(sky, "spoofing", "band_range")


@pytest.mark.parametrize(("has_amplitude", "has_phase"), [(True, True), (True, False), (False, True)])
def test_added_signal_needs_steps_of_both_amplitude_and_phase(has_amplitude, has_phase):
    sky = make_sky(systems="G", with_ranges=True)
    factor = 1 + 1.1 * np.exp(1j * np.radians([10, 60, 95, 140, -20, -70, -100, -135]))[:, None]
    sky.cn0_dbhz[:, ONSET:] += has_amplitude * 20 * np.log10(np.abs(factor))
    sky.channels["carrier_phase_cycles", "1C"][:, ONSET:] += has_phase * np.angle(factor) / (2 * np.pi)
    assert detect_sky(sky).status == ("attacked" if has_amplitude and has_phase else "clean")


@pytest.mark.parametrize(
    ("jump_s", "expected_status"),
    [(-300, "attacked"), (-1, "clean"), (-18, "clean"), (-604_800, "clean"), (-1024 * 604_800, "clean")],
    ids=["replay", "leap second", "utc offset", "week", "week rollover"],
)
def test_backward_time_is_spoofing_unless_it_is_a_calendar_step(jump_s, expected_status):
    sky = make_sky()
    add_fix(sky)
    sky.gps_s[ONSET:] += jump_s
    assert detect_sky(sky).status == expected_status


def test_position_jump_lasts_until_the_fix_returns():
    sky = make_sky()
    add_fix(sky)
    sky.receiver["fix_latitude_deg"][20] += 1  # one outlier
    sky.receiver["fix_latitude_deg"][ONSET:90] += 1
    event = get_only_event(sky, "spoofing", "position_jump")
    assert (event.start_s, event.end_s, event.utc_time) == (ONSET - 1, 89, "2024-01-01T12:01:02.000Z")


@pytest.mark.parametrize(("offset_deg", "expected_status"), [(1, "attacked"), (0.05, "clean")])
def test_distant_network_fix_is_spoofing(offset_deg, expected_status):
    sky = make_sky()
    add_fix(sky)
    add_fix(sky, "network")
    sky.receiver["network_latitude_deg"] += offset_deg
    assert detect_sky(sky).status == expected_status


@pytest.mark.parametrize(("drift_m_s", "expected_status"), [(0, "attacked"), (120, "clean")])
def test_clock_ramp_is_spoofing_only_on_a_disciplined_clock(drift_m_s, expected_status):
    sky = make_sky()
    sky.receiver["clock_bias_m"] = drift_m_s * sky.time_s + get_ramp_m(sky, 15)
    detection = detect_sky(sky)
    assert detection.status == expected_status
    assert np.nanmax(detection.scores["clock_drift"].values) > detection.scores["clock_drift"].threshold


def test_evidence_gives_test_value_threshold_and_time():
    sky = make_sky()
    sky.cn0_dbhz[3, ONSET:] = 59
    expected = "cn0_level = 59 dB-Hz (threshold 58) at 62 s on G 1C: signals from orbit rarely exceed 55 dB-Hz."
    assert detect_sky(sky).events[0].evidence == (expected,)


@settings(max_examples=8)
@given(st.lists(st.integers(1, 299), max_size=12))
def test_result_does_not_depend_on_chunk_boundaries(cuts):
    sky = make_sky(300, with_ranges=True)
    sky.receiver["agc_db"] = 40.0 - 10 * ((sky.time_s >= 50) & (sky.time_s < 90))
    sky.cn0_dbhz[:, 50:90] -= 10
    sky.cn0_dbhz[0, :140] = sky.channels["pseudorange_m", "1C"][0, :140] = np.nan
    sky.channels["pseudorange_m", "1C"][sky.select("G"), 200:] += 2 * np.arange(100)
    whole, chunked = detect_sky(sky), detect_sky(sky, cuts=cuts)
    assert [event.kind for event in whole.events] == ["jamming", "spoofing"]
    assert (chunked.events, chunked.notes) == (whole.events, whole.notes)
    assert chunked.to_dataframe().equals(whole.to_dataframe())


def test_score_history_is_bounded():
    detection = detect_sky(make_sky(400), cuts=range(0, 400, 25), max_score_epoch_count=130)
    assert 130 <= len(detection.time_s) <= 260 and detection.time_s[-1] == 399


def test_rules_name_known_tests_and_a_lower_rate_raises_thresholds():
    used = {name for rule in RULES for name in (*rule.names, *rule.unless)}.union(*CORROBORATING_TESTS.values())
    assert {test.name for test in TESTS} - used == {"power_fall"} and used <= {test.name for test in TESTS}
    strict, default = configure_tests(False, 1e-6), configure_tests(False, 0.01)
    assert strict["power"].threshold > default["power"].threshold == 5
    assert strict["cn0_level"].threshold == default["cn0_level"].threshold


@given(st.lists(st.floats(-50, 50) | st.just(np.nan), min_size=1, max_size=12))
def test_array_operations_ignore_nan(values):
    values, statistics = np.array(values), OrderStatistics(np.array(values)[:, None])
    finite = values[np.isfinite(values)]
    np.testing.assert_equal(statistics.get_median()[0], np.median(finite) if len(finite) else np.nan)
    np.testing.assert_equal(statistics.get_largest(2)[0], np.sort(finite)[-2] if len(finite) > 1 else np.nan)
    np.testing.assert_equal(hold_last_value(values, 1), np.where(np.isnan(values), np.r_[np.nan, values[:-1]], values))
