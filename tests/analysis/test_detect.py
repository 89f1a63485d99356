"""`detect` on samples, tracks, tables and real files."""

import json
import logging
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from detect_inputs import make_sky

from gnssrx.analysis.detect import detect
from gnssrx.analysis.detect.session import DetectionSession
from gnssrx.core.errors import GnssrxError
from gnssrx.core.tracks import concatenate_tracks
from gnssrx.ingest.compression import ByteStream, decompress_members
from gnssrx.ingest.logs.record import encode_satellite
from gnssrx.ingest.logs.registry import read_logs, stream_log
from gnssrx.ingest.tables.observables import build_observables_table
from gnssrx.synth.attacks import attack, attacked
from gnssrx.synth.generate import byte_blocks
from gnssrx.synth.scene import Scene, random_sky
from gnssrx.synth.simulate import simulate
from gnssrx.synth.sky import sky_scene

ONSET_S = 5.2
FRONT_END = {"rate_hz": 2.2e6, "format": "ci8"}


def make_scene(*attacks, **settings):
    sky = random_sky(6, seed=3, cn0_dbhz=(41, 48))
    return attacked(Scene(sky, **FRONT_END | {"duration_s": 9} | settings), *attacks)


def detect_scene(scene, **options):
    return detect(byte_blocks(scene), **scene.options | {"systems": "G"}, **options)


@pytest.mark.parametrize(
    ("kind", "settings", "expected_text"),
    [("noise", {}, "noise_floor = "), ("tone", {}, "cw jammer at +213 kHz"),
     ("multipath", {"rise_s": 0.1, "phase_deg": 60}, "echo = "),
     ("meaconing", {"power_db": 3}, "second peak, with a median delay of +3."),
     ("time-push", {"rise_s": 0.1}, "carrier_phase = ")],
)  # fmt: skip
def test_attack_has_its_kind_onset_and_evidence(kind, settings, expected_text):
    scene = make_scene(attack(kind, start_s=ONSET_S, **settings))
    (event,) = detect_scene(scene).events
    assert event.kind == scene.labels[0].kind and event.ongoing
    assert abs(event.start_s - ONSET_S) < 1 and ONSET_S < event.alarm_s < ONSET_S + 3.5
    assert expected_text in " ".join(event.evidence)
    assert len(event.satellites) == 1 if kind == "multipath" else len(event.satellites) > 2


def test_second_peak_reveals_a_spoofer_that_is_on_from_the_start():
    detection = detect_scene(make_scene(attack("time-push", start_s=0, delay_m=5000), duration_s=3))
    assert detection.verdict == "Spoofing from the start to the end."


def test_gain_step_and_dropped_samples_are_notes():
    scene = make_scene(duration_s=13, gain=((5, 1), (5.001, 3)), format="c2")
    blocks = (block[777:] if index == 170 else block for index, block in enumerate(byte_blocks(scene)))
    detection = detect(blocks, **scene.options, systems="G")
    assert (detection.status, detection.events) == ("clean", ())
    assert "gain step" in detection.notes[0] and "dropped" in detection.notes[1]


def test_stream_and_stored_tracks_give_equal_results():
    blocks, alarms = [], []
    streamed = detect_scene(make_scene(attack("noise", start_s=ONSET_S)), on_alarm=alarms.append, on_read=blocks.append)
    stored = detect(concatenate_tracks(blocks))
    assert [alarm.alarm_s for alarm in alarms] == [event.alarm_s for event in stored.events] != []
    assert stored.events == streamed.events
    pd.testing.assert_frame_equal(stored.to_dataframe(), streamed.to_dataframe(), atol=1e-3)


def test_time_of_week_jump_is_spoofing():
    time = datetime(2024, 6, 1, 11, 59, 57)
    first, later = (sky_scene(time=t, duration_s=30.1, **FRONT_END) for t in (time, time + timedelta(seconds=30)))
    pairs = zip(first.satellites[:5], later.satellites, strict=False)
    spliced = [replace(a, bits=np.r_[a.bits[:2400], b.bits[2400 : len(a.bits)]]) for a, b in pairs]  # at 21 s
    (event,) = detect_scene(replace(first, satellites=spliced)).events
    assert event.kind == "spoofing" and "jumped by +30.0 s" in event.evidence[0]


def test_command_labels_scores_by_the_truth_and_not_by_its_verdict(cli, tmp_path):
    path = tmp_path / "x.bin"
    simulate(make_scene(attack("noise", start_s=7.2, power_db=-30)), path)
    result = cli("detect", path, "--systems=G", "--json", "--scores", tmp_path / "s.csv")
    assert json.loads(result.stdout)["events"] == []
    table = pd.read_csv(tmp_path / "s.csv").query("detector == 'power'")
    assert set(table.query("time_s <= 7")["class"]) == {"nominal"} and 7.5 not in set(table.time_s)
    assert table.query("time_s > 7.5")["class"].tolist() == ["jamming"] * 3 and set(table.condition) == {"x"}
    assert "--force" in cli("detect", path, "--scores", tmp_path / "s.csv").stderr
    assert "No sign" in cli("detect", path, "--systems=G", "--baseline", path).stdout
    simulate(make_scene(rate_hz=3e6, duration_s=0.2), tmp_path / "other.bin")
    assert "same receiver" in cli("detect", path, "--systems=G", "--baseline", tmp_path / "other.bin").stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"scores": "-"}, "needs labels"), ({"scores": "-", "labels": ["5-9"]}, "START:END"),
     ({"scores": "-", "labels": ["9:5=x"]}, "ends before"), ({"labels": [":=x"]}, "`scores`"),
     ({"false_alarms_per_hour": 0}, "false_alarms_per_hour=0"), ({"prns": ["X1"]}, "`prns`"),
     ({"start_s": 500}, "start_s=500"), ({"systems": "C"}, "system")],
)  # fmt: skip
def test_invalid_options_are_rejected(options, cause):
    with pytest.raises(GnssrxError, match=cause):
        detect(make_sky().build_log(), **options)


@pytest.mark.parametrize("form", ["frame", "x.csv", "x.parquet"])
def test_observables_table_gives_the_verdict_of_its_log(form, tmp_path):
    sky = make_sky()
    sky.cn0_dbhz[3, 60:] = 59
    source = table = build_observables_table([sky.build_log()])
    if form != "frame":
        source = tmp_path / form
        table.to_csv(source, index=False) if form == "x.csv" else table.to_parquet(source)
    assert detect(source).events == detect(sky.build_log()).events != ()
    assert detect(source, systems="E").status == detect(source, prns=[1, "E2", 5, 6]).status == "clean"


def test_result_has_short_representations_and_a_dataframe():
    detection = detect(replace(make_sky().build_log(), source="<b>"))
    assert len(repr(detection)) < 200 and "&lt;b&gt;" in detection._repr_html_()
    np.testing.assert_equal(detection.to_dataframe()["cn0_level"].to_numpy(), detection.scores["cn0_level"].values)


@pytest.mark.parametrize(
    ("name", "nav"),
    [("rinex/NYA100NOR_S_20241240000_01D_30S_MO.crx.gz", "rinex/NYA100NOR_S_20241240000_01D_GN.rnx.gz"),
     ("rinex/07590920.05o", "rinex/07590920.05n"), ("ubx/16dBatt_no_interference_coldstart.ubx.gz", None),
     ("android/pseudoranges_log_2016_06_30_21_26_07.txt", "android/hour1820.16n"), ("field/texbat/cleanStatic", None)],
)  # fmt: skip
def test_real_clean_log_is_clean(name, nav, shared_data):
    assert detect(shared_data / name, nav=nav and shared_data / nav).status == "clean"


@pytest.mark.parametrize(("name", "max_alarm_s"), [("ds2", 113), ("ds3", 124), ("ds7", 135)])
def test_texbat_alarm_is_timely_and_lasts(name, max_alarm_s, shared_data):
    (event,) = detect(shared_data / "field/texbat" / name).events
    assert (event.kind, event.systems, event.ongoing) == ("spoofing", ("G",), True)
    assert 105 < event.start_s < event.alarm_s <= max_alarm_s


def test_gps_time_push_is_attributed_and_galileo_gives_the_position(shared_data):
    (log,) = read_logs(shared_data / "ubx/16dBatt_no_interference_coldstart.ubx.gz")
    for part in log.series:
        is_pushed = (part.satellite >> 8 == encode_satellite("G") >> 8) & (log.time_s[part.epoch] > 200)
        cycles_per_m = np.where(part.signal >> 8 == ord("1"), 1 / 0.190293673, 1 / 0.244210213)
        push_m = 3 * (log.time_s[part.epoch] - 200)
        changes = {
            "pseudorange_m": push_m,
            "carrier_phase_cycles": push_m * cycles_per_m,
            "doppler_hz": -3 * cycles_per_m,
        }
        part.value[:] += is_pushed * changes.get(part.observable, 0)
    detection = detect(log)
    (event,) = detection.events
    assert detection.spoofed_systems == ("G",) and 195 < event.start_s < event.alarm_s < 225 and event.ongoing
    assert "E" in detection.authentic_fix.systems and "Position from Galileo" in detection.verdict
    assert abs(detection.authentic_fix.latitude_deg - log.gather("fix_latitude_deg").value[-1]) < 1e-3


@pytest.mark.parametrize("name", ["android_02", "nmea_02", "rinex_07", "rinex_08", "ubx_04"])
def test_field_log_gives_equal_events_in_random_pieces(name, shared_data, caplog):
    caplog.set_level(logging.ERROR)
    path = shared_data / f"field/logs/{name}.gz"
    (content,) = decompress_members(path)
    cuts = np.sort(np.random.default_rng(0).integers(0, len(content.data), 25)).tolist()
    pieces = (bytes(content.data[first:stop]) for first, stop in zip([0, *cuts], [*cuts, None], strict=True))
    session = DetectionSession(name)
    for log in stream_log(ByteStream(name, pieces)):
        session.process(log)
    assert session.finish().events == detect(path).events != ()
