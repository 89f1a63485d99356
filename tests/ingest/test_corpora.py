import json
from datetime import UTC, datetime

import pytest
from corpus_samples import DAY, write_jammertest_scenario, write_yunnan_hour

from gnssrx import GnssrxError
from gnssrx.ingest.datasets.jammertest import read_scenario, read_scenario_spans
from gnssrx.ingest.datasets.yunnan import read_capture
from gnssrx.ingest.logs.record import decode_satellite, decode_signal
from gnssrx.navigation.gps_time import convert_datetime_to_gps_s


def test_jammertest_tables_share_gps_time_and_skip_shifted_rows(tmp_path, caplog):
    directory = write_jammertest_scenario(tmp_path / "a", seconds=10)
    with (directory / "rinex.csv").open("a") as file:
        file.write("\n2024-09-10 12:00:20,G09,,21034567.1,,\nnot a date,G09,1,40,1,40\n,,,,,")
    log = read_scenario(directory)
    assert log.time_s.tolist() == list(range(10))
    assert log.gps_ns[0] == convert_datetime_to_gps_s(DAY.replace(tzinfo=UTC)) * 1e9
    assert (len(log.gather("cn0_dbhz").value), len(log.gather("agc_count").value)) == (80, 20)
    assert "skipped 1 values of snr_L1" in caplog.text


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeffScenario 4\r\n\r\n" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").upper(),
        lambda text: text.replace(",", ", "),
    ],
)
def test_jammertest_text_variants_give_equal_values(tmp_path, save):
    directory = write_jammertest_scenario(tmp_path / "a", seconds=3)
    expected = [part.value.tolist() for part in read_scenario(directory).series]
    for path in directory.glob("*.csv"):
        path.write_bytes(save(path.read_text()).encode())
    assert [part.value.tolist() for part in read_scenario(directory).series] == expected


def test_jammertest_events_open_and_close_windows(tmp_path):
    events = ["Start", "ramp started", "extended to L2", "Stop", "End of test", "restart"]
    log = [{"timestamp_utc": f"2024-09-10T14:0{n}:00Z", "event": event} for n, event in enumerate(events)]
    (tmp_path / "scenario.json").write_text(json.dumps({"attack_type": "Spoofing + Jamming", "attack_log": log}))
    spans = read_scenario_spans(tmp_path)
    assert [(span["start"].minute, "end" in span and span["end"].minute) for span in spans] == [(0, 3), (5, False)]
    (tmp_path / "scenario.json").write_text("{}")
    with pytest.raises(GnssrxError, match=r"scenario\.json: needs attack_type"):
        read_scenario_spans(tmp_path)


def test_yunnan_hours_and_messages_are_one_log(tmp_path, caplog):
    write_yunnan_hour(tmp_path, 12, lambda _: (0, 0), step_s=1200)
    block = {"gnssId_01": 3, "svId_01": 21, "sigId_01": 0, "cno_01": 41}
    (tmp_path / "raw.json").write_text(json.dumps({"start_time": "2023-12-21 13:00:00", "numMeas": 1} | block))
    (tmp_path / "cut.json").write_text('{"start_time": "2023')
    log = read_capture(sorted(tmp_path.iterdir()))
    cn0 = log.gather("cn0_dbhz")
    assert log.time_s.tolist() == [0, 1200, 2400, 3600]
    assert log.gps_ns[0] == convert_datetime_to_gps_s(datetime(2023, 12, 21, 4, tzinfo=UTC)) * 1e9
    signals = {decode_satellite(int(a)) + decode_signal(int(b)) for a, b in zip(cn0.satellite, cn0.signal, strict=True)}
    assert signals == {"G051", "G171", "E051", "E171", "C212I"}
    assert "cut.json: is not JSON" in caplog.text
