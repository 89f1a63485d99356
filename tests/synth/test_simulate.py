import json
import re
import typing
from pathlib import Path

import numpy as np
import pytest
import sigmf

from gnssrx.core.errors import GnssrxError
from gnssrx.synth import scene_file
from gnssrx.synth.attacks import ATTACK_KINDS, attack, attacked
from gnssrx.synth.generate import byte_blocks
from gnssrx.synth.impairments import IMPAIRMENT_KINDS, make_impairment
from gnssrx.synth.labels import Label
from gnssrx.synth.options import FrontEndOptions, SceneOptions
from gnssrx.synth.scene import Jammer, Place, Satellite, Scene, random_sky
from gnssrx.synth.scene_file import load_presets, load_scene
from gnssrx.synth.simulate import simulate
from gnssrx.synth.sky import sky_scene

EXAMPLES = sorted((Path(__file__).parents[2] / "data/scenes").glob("*.toml"))
SHORT_SCENE = 'duration_s = 0.05\nrandom_satellites = 3\n[[attack]]\nkind = "tone"\nstart_s = 0.02\nrise_s = 0.001\n'


@pytest.mark.parametrize("name", [*load_presets(), *EXAMPLES], ids=lambda name: Path(name).stem)
def test_every_preset_and_example_loads_with_its_labels(name):
    scene = load_scene(name)
    assert len(scene.satellites) >= 3
    assert bool(scene.labels) == (Path(name).stem not in ("clean", "three-satellites"))
    assert len(repr(scene)) < 1000 and max(len(repr(satellite)) for satellite in scene.satellites) < 400


def test_severity_zero_removes_attacks_and_keeps_impairments():
    scene = load_scene("meaconing", severity=0, impairment=[{"kind": "tunnel"}])
    assert [label.kind for label in scene.labels] == ["blockage"]


@pytest.mark.parametrize(
    ("name", "expected_s"),
    [("time-push", [(5, 60)]), ("tunnel", [(5, 26)]), ("uncovered-antenna", [(0, 5.5)]),
     (next(path for path in EXAMPLES if path.stem == "jam-then-spoof"), [(5, 15), (14, 60)])],
)  # fmt: skip
def test_onset_moves_every_event_together(name, expected_s):
    assert [(label.start_s, label.end_s) for label in load_scene(name, onset_s=5).labels] == expected_s


@pytest.mark.parametrize(
    ("settings", "expected_hz"),
    [({"rate_hz": 25e6}, 4.5e6), ({"rate_hz": 2.5e6}, 2.25e6), ({"format": "ri8", "if_hz": 1.25e6}, 2.25e6),
     ({"rate_hz": 2.5e6, "bandwidth_hz": 2e6}, 2e6)],
)  # fmt: skip
def test_preset_narrows_its_filter_to_fit_the_rate(settings, expected_hz):
    assert load_scene("sim-ds2", duration_s=31, **settings).bandwidth_hz == expected_hz


def test_output_is_sigmf_with_the_truth_and_is_not_overwritten(cli, tmp_path):
    (scene := tmp_path / "short.toml").write_text("\ufeff" + SHORT_SCENE, "utf-8", newline="\r\n")
    result = json.loads(cli("simulate", scene, "-o", tmp_path / "x", "--format=CF32", "--json").stdout)
    recording = sigmf.fromfile(result["meta"])
    assert np.array_equal(recording.read_samples(), simulate(scene, format="cf32_le").samples)
    (annotation,) = recording.get_annotations()
    assert [annotation[f"core:{key}"] for key in ("label", "sample_start", "sample_count")] == [
        "jamming",
        80_000,
        120_000,
    ]
    assert recording.get_global_field("gnssrx:truth")["satellites"] == result["satellites"]
    assert "--force" in cli("simulate", scene, "-o", tmp_path / "x").stderr
    assert "is an input" in cli("simulate", scene, "-o", scene, "--force").stderr
    assert cli("simulate", scene, "-o", "-", "--format=cf32").stdout_bytes == Path(result["data"]).read_bytes()


def test_metadata_has_the_spoofed_trajectory_of_the_attacked_system(cli, tmp_path):
    options = ["--systems=G,E", "--attack-systems=G", "--onset=0.1", "--duration=1.5", "--rate=2.1e6", "--format=c1"]
    cli("simulate", "meaconing", "-o", tmp_path / "x.bin", "--bandwidth=2e6", *options)
    truth = json.loads((tmp_path / "x.sigmf-meta").read_text())["global"]["gnssrx:truth"]
    (label,) = truth["labels"]
    assert {signal["satellite"][0] for signal in truth["satellites"]} == {"G", "E"}
    assert {name[0] for name in label["satellites"]} == {"G"}
    assert (label["trajectory"]["time_s"], label["trajectory"]["clock_offset_m"]) == ([0.1, 1, 1.5], [900] * 3)
    assert label["trajectory"]["position_m"][-1] == pytest.approx(truth["position_m"], abs=1e-5)


def test_invalid_thread_count_leaves_no_file(tmp_path):
    with pytest.raises(GnssrxError, match="threads=0"):
        simulate(Scene([]), tmp_path / "x.bin", threads=0)
    assert not list(tmp_path.iterdir())


def test_replaced_output_survives_a_failure_and_is_named_in_the_new_metadata(tmp_path):
    scene, path = Scene([], duration_s=0.01), tmp_path / "x.bin"
    original = simulate(scene, path).data_path.read_bytes()
    with pytest.raises(ZeroDivisionError):
        simulate(Scene([], duration_s=0.01, seed=1), path, force=True, progress=lambda done_s, total_s: 1 / 0)
    assert path.read_bytes() == original
    assert json.loads(simulate(scene, path, force=True).meta_path.read_text())["global"]["core:dataset"] == "x.bin"


@pytest.mark.parametrize(
    ("text", "message"),
    [("duration = 5", "Did you mean duration_s"), ("seed = 1.5", "whole number"), ("rate_hz = '4e6'", "a number"),
     ("[[attack]]\nkind = 'laser'", "one of noise"), ("[attack]\nkind = 'tone'", "double brackets"),
     ("[[attack]]\nkind = 'multipath'\nprns = [1]", "in view"), ("[sky]\nlatitude_deg = 5", "longitude_deg"),
     ("[sky]\ntime = 'noon'", "date and time"), ("gain = 'high'", "pairs"), ("rate_hz = ", "not TOML"),
     ("format = 'mp3'", "sample format"), ("[[satellite]]\ncn0_dbhz = 4", "prn"), ("duration_s = 1e9", "week"),
     ("[[satellite]]\nprn = 'E99'", "no satellite E99"), ("[[impairment]]\nkind = 'tunnel'\nend_s = true", "a number"),
     ("onset_s = 3", "needs an attack"), ("systems = 'G,X'", "unknown system X"), ("[sky]\nnav = 3", "nav=3")],
)  # fmt: skip
def test_invalid_scene_file_is_rejected_with_its_name_and_the_cause(text, message, tmp_path):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(GnssrxError, match=f"bad.toml: .*{message}"):
        load_scene(tmp_path / "bad.toml")


def test_oversized_scene_is_rejected_before_any_orbit_is_computed(tmp_path, monkeypatch):
    monkeypatch.delattr(scene_file, "sky_scene")
    with pytest.raises(GnssrxError, match="GB are free"):
        simulate("clean", tmp_path / "x.bin", duration_s=604_800, rate_hz=1e9)
    with pytest.raises(GnssrxError, match="too many"):
        simulate("clean", duration_s=604_800)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("function", "arguments", "parameter"),
    [(Scene, [Satellite(1)], "satellites"), (Scene, [[1, 2]], "satellites"), (Scene, [[], "4e6"], "rate_hz"),
     (Satellite, [None], "prn"), (Satellite, [1.5], "prn"), (Satellite, [1, 45, "fast"], "doppler_hz"),
     (Jammer, ["tone", None], "power_db"), (Place, ["48", 11], "latitude_deg"), (random_sky, [2.5], "count"),
     (sky_scene, [(48, 11)], "place"), (attacked, [Scene([]), "noise"], "attacks"), (attacked, ["clean"], "scene"),
     (byte_blocks, ["clean"], "scene"), (load_scene, [3], "source"), (simulate, ["clean", 3], "output")],
)  # fmt: skip
def test_wrong_argument_type_names_the_parameter(function, arguments, parameter):
    with pytest.raises(GnssrxError, match=f"Invalid {parameter}="):
        function(*arguments)


@pytest.mark.parametrize(
    ("documented", "records"),
    [(attack, [record for record, _ in ATTACK_KINDS.values()]),
     (make_impairment, [record for record, _ in IMPAIRMENT_KINDS.values()]),
     *((record, [record]) for record in (Scene, Satellite, Jammer, Place, FrontEndOptions, SceneOptions))],
)  # fmt: skip
def test_help_lists_every_keyword(documented, records):
    keywords = {keyword for record in records for keyword in typing.get_type_hints(record)}
    assert keywords <= set(re.findall(r"\w+", documented.__doc__))


def test_html_representation_escapes_label_comments():
    html = simulate(Scene([Satellite("E11")], duration_s=0.001, labels=[Label(0, 1, "jamming", "<i>")]))._repr_html_()
    assert "E11" in html and "&lt;i&gt;" in html
