"""Live monitoring: records, following, silence and exit codes."""

import gc
import itertools
import json

import numpy as np
import pytest
from detect_inputs import encode_nmea

from gnssrx.analysis.detect import monitor
from gnssrx.analysis.detect.statistics.features import Features
from gnssrx.cli.detect import _format_status
from gnssrx.core.errors import GnssrxError
from gnssrx.pipeline.track import track
from gnssrx.synth.attacks import attack, attacked
from gnssrx.synth.generate import byte_blocks
from gnssrx.synth.scene import Scene, random_sky

MAX_RECORD_COUNT = 600


def read_next_record(records, record_type):
    return next(record for record in itertools.islice(records, MAX_RECORD_COUNT) if record["type"] == record_type)


def test_followed_file_starts_empty_and_survives_rotation(tmp_path):
    path = tmp_path / "receiver.nmea"
    path.touch()
    records = monitor(path, follow=True, status_interval_s=0.05, timeout_s=60)
    assert next(records)["status"] == "unknown"
    path.write_bytes(encode_nmea(range(30)) + b"\x00garbage\r\n" + encode_nmea(range(30, 45), is_spoofed=True))
    alarm = read_next_record(records, "alarm")
    assert (alarm["kind"], alarm["utc_time"]) == ("spoofing", "2024-01-01T12:00:32.000Z")
    status = read_next_record(records, "status")
    assert status["skipped_byte_count"] > 0 and status["systems"]["G"]["satellite_count"] == 8
    assert _format_status(status).endswith("ATTACKED spoofing | G 8 @ 51 dB-Hz")
    path.rename(tmp_path / "old.nmea")
    path.write_bytes(encode_nmea(range(45, 80)))
    assert read_next_record(records, "clear")["kind"] == "spoofing"
    assert records.throw(KeyboardInterrupt)["status"] == "attacked"


def test_silent_input_is_degraded_until_epochs_resume(tmp_path):
    path = tmp_path / "receiver.nmea"
    path.write_bytes(encode_nmea(range(20)))
    records = monitor(path, follow=True, status_interval_s=0.05, timeout_s=1)
    alarm = read_next_record(records, "alarm")
    assert alarm["kind"] == "degradation" and alarm["evidence"][0].startswith("silence = ") and alarm["utc_time"]
    assert read_next_record(records, "status")["status"] == "degraded"
    with path.open("ab") as file:
        file.write(encode_nmea(range(20, 200)))
    assert read_next_record(records, "clear")["kind"] == "degradation"
    assert records.throw(KeyboardInterrupt)["status"] == "degraded"


@pytest.mark.parametrize("name", ["x.bin", "x.tracks.h5"])
def test_samples_and_tracks_can_be_followed(name, tmp_path):
    scene = Scene(random_sky(4, seed=3), rate_hz=2.2e6, format="ci8", duration_s=2)
    scene, options = attacked(scene, attack("tone", start_s=0.5)), {"systems": "G"}
    if name == "x.bin":
        (tmp_path / name).write_bytes(b"".join(byte_blocks(scene)))
        options |= scene.options
    else:
        track(byte_blocks(scene), tmp_path / name, **scene.options)
    records = monitor(tmp_path / name, follow=True, timeout_s=100, status_interval_s=1, **options)
    assert read_next_record(records, "alarm")["kind"] == "jamming"
    records.close()


@pytest.mark.parametrize(
    ("content", "expected_code", "expected_types"),
    [(encode_nmea(range(20)), 0, ["summary"]), (encode_nmea(range(20), is_spoofed=True), 3, ["alarm", "summary"]),
     (encode_nmea(range(20)) + encode_nmea(range(60, 70)), 4, ["alarm", "summary"]),
     (encode_nmea(range(2)), 5, ["summary"])],
    ids=["clean", "attacked", "degraded", "unknown"],
)  # fmt: skip
def test_exit_code_and_json_lines_give_the_verdict(content, expected_code, expected_types, cli):
    result = cli("detect", "-", "--jsonl", "--exit-code", input=content)
    records = list(map(json.loads, result.stdout.splitlines()))
    assert result.exit_code == expected_code
    assert [record["type"] for record in records if record["type"] != "status"] == expected_types
    assert cli("detect", "-", input=content).exit_code == 0


def test_week_rollover_is_clean(cli):
    seconds = np.arange(60) + 5 * 86_400 + 43_150  # Saturday 23:59:10 UTC
    assert cli("detect", "-", "--exit-code", input=encode_nmea(seconds.tolist())).exit_code == 0


@pytest.mark.parametrize("options", [{"timeout_s": 0}, {"status_interval_s": -1}])
def test_invalid_intervals_are_rejected(options):
    with pytest.raises(GnssrxError, match=next(iter(options))):
        next(monitor("-", **options))


def test_tested_blocks_are_freed_without_garbage_collection(tmp_path):
    path = tmp_path / "receiver.nmea"
    path.write_bytes(encode_nmea(range(30)) + encode_nmea(range(30, 45), is_spoofed=True))
    gc.collect()
    gc.disable()
    try:
        assert list(monitor(path))[-1]["status"] == "attacked"
        assert sum(type(each) is Features for each in gc.get_objects()) <= 1
    finally:
        gc.enable()
