import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from truth import generate_scene_bytes, get_satellite_names

from gnssrx import GnssrxError, read_tracks, stream, track
from gnssrx.core.tracks import COLUMNS, concatenate_tracks
from gnssrx.ingest.samples import encode
from gnssrx.pipeline.stream import iterate_blocks, load_tracks
from gnssrx.synth.scene import Satellite, Scene, random_sky

RISING = Satellite(32, 46, 900, 17, amplitude=((1, 0), (1.001, 1)))
SCENE = Scene([*(s for s in random_sky(4, seed=21) if s.prn != 32), RISING], 2e6, 6, format="ci8")
FLAGS = ["--format=ci8", "--rate=2e6", "--if=0"]
COMMAND = [sys.executable, "-c", "from gnssrx.cli.main import run; run()"]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "sky.bin"
    path.write_bytes(generate_scene_bytes(SCENE))
    return path


@pytest.fixture(scope="module")
def stored(recording):
    return track(recording, recording.with_suffix(".h5"), **SCENE.options).output


def assert_tracks_equal(actual, expected):
    assert actual.satellites.keys() == expected.satellites.keys() == get_satellite_names(SCENE)
    for name, rows in actual.satellites.items():
        for column in COLUMNS:
            np.testing.assert_array_equal(rows[column], expected.satellites[name][column])
    np.testing.assert_array_equal(actual.front_end.power, expected.front_end.power)
    np.testing.assert_array_equal(actual.front_end.spectrum, expected.front_end.spectrum)
    assert actual.events == expected.events


def test_every_source_type_gives_identical_tracks(recording, stored):
    raw = recording.read_bytes()
    pieces = (raw[start : start + 77_777] for start in range(0, len(raw), 77_777))
    for source in (np.frombuffer(raw, np.int8).reshape(-1, 2), io.BytesIO(raw), pieces):
        assert_tracks_equal(concatenate_tracks(list(stream(source, threads=1, **SCENE.options))), read_tracks(stored))
    assert_tracks_equal(concatenate_tracks(list(iterate_blocks(stored, block_s=0.7))), read_tracks(stored))


@pytest.mark.parametrize("order", ["le", "be"])
@pytest.mark.parametrize("word", ["i16", "u16", "i32", "u32", "f32", "f64"])
@pytest.mark.parametrize("kind", "cr")
def test_every_sample_type_gives_tracks_of_its_values(kind, word, order):
    scene = Scene(random_sky(2, seed=5), 5e6, 0.3, format=f"{kind}i8", if_hz=1.2e6 * (kind == "r"))
    values = np.frombuffer(generate_scene_bytes(scene), np.int8).reshape(-1, 1 + (kind == "c"))
    name = f"{kind}{word}_{order}"
    expected = load_tracks(values, **scene.options)
    found = load_tracks([bytes(encode(values.astype(float), name))], **scene.options | {"format": name})
    assert found.satellites.keys() == get_satellite_names(scene)
    for satellite, rows in found.satellites.items():
        taps = expected.satellites[satellite]["taps"]
        # Rounding occasionally moves one sample across the edge of a chip.
        assert np.linalg.norm(rows["taps"] - taps) < 3e-3 * np.linalg.norm(taps)
    np.testing.assert_allclose(found.front_end.power, expected.front_end.power, rtol=1e-5)
    np.testing.assert_allclose(found.front_end.spectrum, expected.front_end.spectrum, rtol=1e-4)


def test_thread_count_does_not_change_tracks(recording):
    one, many = (load_tracks(recording, taps_chips=np.arange(-1, 1, 0.1), threads=n, **SCENE.options) for n in (1, 3))
    assert_tracks_equal(one, many)


def test_start_and_duration_preserve_time_origin(recording, stored):
    name = min(get_satellite_names(SCENE))
    part = load_tracks(recording, start_s=2.5, duration_s=1, **SCENE.options).satellites[name]["time_s"]
    whole = read_tracks(stored, start_s=2.5, end_s=3.499).satellites[name]["time_s"]
    np.testing.assert_allclose(part, whole, rtol=0, atol=2e-7)


def test_text_rows_equal_hdf5_rows(cli, recording, stored):
    rows = read_tracks(stored).satellites["G32"]
    lines = [json.loads(line) for line in cli("track", recording, *FLAGS, "-o", "-").stdout.splitlines()]
    taps = np.array([line["taps"] for line in lines if line["satellite"] == "G32"], np.float32)
    np.testing.assert_array_equal(taps.view(np.complex64)[..., 0], rows["taps"])
    text = cli("track", stored, "-o", "-", "--rows=csv").stdout
    table = pd.read_csv(io.StringIO(text), converters={"time_s": float}).query("satellite == 'G32'")
    np.testing.assert_array_equal(table.time_s, rows["time_s"])
    np.testing.assert_array_equal(table["tap_0.5_q"].astype("f4"), rows["taps"][:, 2].imag)
    np.testing.assert_array_equal(table.locked, rows["locked"])


def test_dumps_have_a_record_for_each_row(cli, stored, tmp_path):
    assert cli("track", stored, "-o", tmp_path / "dumps", "--rows=gnss-sdr").exit_code == 0
    assert (tmp_path / "dumps/tracking_ch32.dat").stat().st_size == 96 * len(
        read_tracks(stored).satellites["G32"]["taps"]
    )


def test_default_output_is_in_working_directory_and_not_overwritten(cli, recording, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (cli("track", recording, "--duration=0.5") for _ in range(2))
    assert min(get_satellite_names(SCENE)) in first.stdout and "--format=ci8 --rate=2000000" in first.stderr
    assert second.exit_code == 1 and "sky.tracks.h5 exists" in second.stderr
    assert json.loads(cli("info", "sky.tracks.h5", "--json").stdout)["complete"] is True
    assert "never overwritten" in cli("track", recording, "-o", recording, "--force").stderr


def test_power_record_is_written_without_satellites(cli, tmp_path):
    (tmp_path / "x.bin").write_bytes(generate_scene_bytes(Scene([], 2e6, 0.2, format="ci8")))
    result = cli("track", tmp_path / "x.bin", *FLAGS, "--prn=1", "-o", tmp_path / "x.h5")
    assert result.exit_code == 1 and "no satellite" in result.stderr
    assert len(read_tracks(tmp_path / "x.h5").front_end.power) == 20


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "No such file"),
        (b"", [], "is empty"),
        (b"\1\2" * 500, FLAGS, "too short"),
        (b"\1\2" * 500, [], "too short"),
        (b"\x1f\x8b\x08" + bytes(99), [], "gzip"),
        (b"1.5,-2\n" * 9999, FLAGS, "is text"),
        (bytes(10**5), [*FLAGS, "--start=9"], "ends before --start"),
        (bytes(10**5), ["--rate=25"], "The unit is hertz"),
        (bytes(10**5), ["--rate=nan"], "The unit is hertz"),
        (bytes(10**5), ["--format=short"], "not a sample format"),
        (bytes(10**5), ["--dataset=satgrid"], "probed"),
        (bytes(10**5), ["--prn=0,5"], "PRN"),
        (bytes(10**5), ["--taps=1:0:0.1"], "low:high:step"),
        (bytes(10**5), ["--taps=0,nan"], "--taps"),
        (bytes(10**5), ["--duration=-1"], "--duration"),
        (bytes(10**5), ["--pll-bandwidth=0"], "--pll-bandwidth"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_is_reported_and_preserves_existing_output(cli, content, options, message, tmp_path):
    if content is not None:
        (tmp_path / "x.bin").write_bytes(content)
    (tmp_path / "old.h5").write_text("earlier work")
    result = cli("track", tmp_path / "x.bin", *options, "-o", tmp_path / "old.h5", "--force")
    assert result.exit_code != 0 and message in result.stderr
    assert (tmp_path / "old.h5").read_text() == "earlier work"


def test_failed_forced_run_keeps_previous_and_partial_output(cli, recording, stored, tmp_path):
    output = shutil.copy(stored, tmp_path / "x.h5")
    result = cli("track", recording, *FLAGS, "--duration=0.3", "--prn=32", "-o", output, "--force")
    assert result.exit_code == 1 and "x.partial.h5" in result.stderr
    assert output.read_bytes() == stored.read_bytes() and len(read_tracks(tmp_path / "x.partial.h5").front_end.power)
    assert cli("track", recording, *FLAGS, "--duration=0.3", "-o", output, "--force").exit_code == 0
    assert read_tracks(output).end_s == pytest.approx(0.3) and list(tmp_path.iterdir()) == [output]


def test_full_disk_preserves_written_rows(recording, tmp_path, monkeypatch):
    free_bytes = iter([10**9, 10**9])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, next(free_bytes, 0)))
    with pytest.raises(GnssrxError, match="disk is full"):
        track(io.BytesIO(recording.read_bytes() * 2), tmp_path / "x.h5", **SCENE.options)
    kept = read_tracks(tmp_path / "x.h5")
    assert not kept.complete and kept.satellites and 0 < kept.end_s < 12


def test_source_error_preserves_written_rows(recording, tmp_path):
    def generate_blocks():
        yield recording.read_bytes()[:4_000_000]
        raise ConnectionError("unplugged")

    with pytest.raises(ConnectionError):
        track(generate_blocks(), tmp_path / "x.h5", **SCENE.options)
    kept = read_tracks(tmp_path / "x.h5")
    assert not kept.complete and kept.end_s == pytest.approx(1)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_growing_file_is_readable_during_run_and_after_signal(signal_name, recording, tmp_path):
    path = tmp_path / "live.h5"
    with subprocess.Popen(
        [*COMMAND, "track", "-", *FLAGS, "-o", path],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as run:
        run.stdin.write(recording.read_bytes())
        run.stdin.flush()
        for _ in range(1200):
            try:
                if len(read_tracks(path).front_end.power) == 600:
                    break
            except GnssrxError:
                pass
            time.sleep(0.1)
        time.sleep(1.5)
        run.send_signal(getattr(signal, signal_name))
        notes = run.stderr.read().decode()
    assert "Traceback" not in notes and ("Interrupted" in notes) == (signal_name == "SIGTERM")
    kept = read_tracks(path)
    assert not kept.complete and kept.satellites["G32"]["time_s"][-1] > 5.99
    (tmp_path / "cut.h5").write_bytes(path.read_bytes()[:900])
    with pytest.raises(GnssrxError, match="cannot be read"):
        read_tracks(tmp_path / "cut.h5")


def test_closed_output_pipe_exits_without_error(recording):
    command = [*COMMAND, "track", recording, *FLAGS, "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        assert json.loads(run.stdout.readline())["time_s"] < 1e-3
        run.stdout.close()
        assert b"rror" not in run.stderr.read()
    assert run.returncode == 0


def test_track_imports_no_heavy_library(recording, tmp_path):
    code = f"import sys, gnssrx; gnssrx.track({str(recording)!r}, {str(tmp_path / 'x.h5')!r}); print(*sys.modules)"
    for _ in range(2):  # compiling needs more
        modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        (tmp_path / "x.h5").unlink()
    assert not {"pandas", "matplotlib", "sklearn", "scipy.fft", "scipy.linalg", "dask", "torch"} & set(modules.split())
