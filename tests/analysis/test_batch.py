import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from corpus_samples import write_jammertest_scenario, write_satgrid_dump, write_yunnan_hour
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import gnssrx
from gnssrx.analysis.batch.check import check_manifest
from gnssrx.analysis.batch.folds import make_recording_splits, make_reference_splits
from gnssrx.analysis.batch.labels import label_windows
from gnssrx.analysis.batch.windows import read_windows
from gnssrx.analysis.measurement.channels import compute_relative_scores
from gnssrx.analysis.measurement.tap_means import wipe_off_symbols
from gnssrx.ingest.datasets.manifest import read_manifest
from gnssrx.ingest.tables.score_table import read_scores
from gnssrx.report.batch_figures import figures
from gnssrx.report.batch_text import format_artifact
from gnssrx.synth.attacks import attack, attacked
from gnssrx.synth.scene import Scene, random_sky

MANIFESTS = Path(__file__).parents[2] / "data" / "manifests"


def run_batch(manifest, output=None, **options):
    with ThreadPoolExecutor(1) as executor:
        return gnssrx.batch(manifest, output, executor=executor, **options)


def get_auc(result, detector, condition, impairment=None):
    rows = result.aucs
    rows = rows[(rows["detector"] == detector) & (rows["condition"] == condition)]
    return rows[(rows["class"] == impairment) | (impairment is None)]["auc"].item()


@pytest.fixture(scope="module")
def replays(tmp_path_factory):
    """Three replays of one scenario. The jammed files have a third of the clean one's gain, as in TEXBAT."""
    directory = tmp_path_factory.mktemp("replays")
    entries = [{"files": "0.sigmf-data", "class": "nominal"}]
    entries += [{"files": f"{n}.sigmf-data", "class": "jamming", "severity": 1 / n**8, "onset_s": 3} for n in (1, 2)]
    for n, entry in enumerate(entries):
        scene = Scene(random_sky(3, seed=2), rate_hz=2.2e6, duration_s=5, gain=0.3 if n else 1, seed=n)
        jammer = attack("noise", power_db=0, start_s=3)
        gnssrx.simulate(attacked(scene, jammer, severity=entry.get("severity", 0)), directory / entry["files"])
    defaults = {"sky": "one", "guard_s": 0.2, "taps_chips": [-0.5, 0, 0.5, 2]}
    return {"root": str(directory), "step_s": 0.1, "baseline_s": 1, "defaults": defaults, "recording": entries}


@pytest.fixture
def logs(tmp_path):
    write_jammertest_scenario(tmp_path / "data/stationary", seconds=60, window=(40,))
    entry = {"files": "*", "reader": "jammertest", "label_shift_s": -7200}
    return {"root": str(tmp_path / "data"), "channels": ["cn0_dbhz"], "recording": [entry]}


def test_recordings_give_gaps_controls_and_windows(replays, tmp_path):
    def compute_level(windows):
        return {"weakness": -np.log(abs(windows.taps[:, 1]))}

    result = run_batch(replays, tmp_path, features=compute_level, detectors={"level": LogisticRegression()})
    assert get_auc(result, "cn0_dbhz G1", "1") > 0.95 > 0.8 > get_auc(result, "cn0_dbhz G1", "0.00390625")
    assert result.before_onset.query("flagged and auc > 0.9")["detector"].tolist().count("level") == 2
    assert not result.before_onset.query("detector == 'power_db 1'")["flagged"].any()
    assert set(result.verdicts["status"]) <= {"underpowered", "untestable"}
    assert result.left_out["recording"].tolist() == ["1.sigmf-data", "2.sigmf-data"]
    assert set(result.cells["resampled"]) == {"blocks of time"}
    assert "these detectors respond to the file" in " ".join(format_artifact(result.artifact).split())
    assert {"figure5_auc_by_severity", "control_before_onset", "leave_one_recording_out"} < figures(
        result.artifact
    ).keys()

    windows = read_windows(tmp_path)
    table = windows.table
    assert table.query("recording == '1.sigmf-data'").groupby("phase", observed=True)["time_s"].max().to_dict() == {
        "before": 2.7, "guard": 3.1, "attack": 4.9,
    }  # fmt: skip
    clean = windows.take(((table["phase"] == "clean") & (table["time_s"] > 1)).to_numpy())
    assert (clean.table["share_locked"] == 1).all()
    assert (clean.taps / clean.taps[:, 1:2]).real.mean(axis=0) == pytest.approx([0.5, 1, 0.5, 0], abs=0.08)
    # Without symbol wipe-off, a mean over five of them would mostly cancel.
    assert np.median(20 * np.log10(clean.taps[:, 1].real) - clean.table["prompt_power_db"]) == pytest.approx(0, abs=0.7)
    assert clean.table["power_db"].notna().all()
    assert len(read_scores(tmp_path / "scores.csv")) == len(result.scores)


def test_cache_depends_on_files_sidecars_and_options_but_not_labels(replays, tmp_path, caplog):
    caplog.set_level("INFO", "gnssrx")
    root = shutil.copytree(replays["root"], tmp_path / "data")
    manifest = replays | {"root": str(root), "channels": ["cn0_dbhz"], "scoring": "absolute"}

    def count_cached(**changes):
        caplog.clear()
        run_batch(manifest | changes, tmp_path / "out", force=True)
        return 3 - caplog.text.count("/3] ")

    assert [count_cached(), count_cached(defaults=replays["defaults"] | {"guard_s": 0.3})] == [0, 3]
    stat = (root / "1.sigmf-data").stat()
    with (root / "1.sigmf-data").open("r+b") as file:
        file.seek(stat.st_size // 2)
        file.write(b"1234")
    os.utime(root / "1.sigmf-data", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    (root / "2.sigmf-meta").write_text((root / "2.sigmf-meta").read_text() + " ")
    assert count_cached() == 1
    assert count_cached(recording=[replays["recording"][0] | {"duration_s": 2}, *replays["recording"][1:]]) == 2
    for entry in (tmp_path / "out/cache").glob("*.parquet"):
        entry.write_bytes(b"damaged")
    assert count_cached() == 0


def test_only_the_same_batch_resumes_without_force(logs, tmp_path):
    first = run_batch(logs, tmp_path / "out")
    assert run_batch(logs, tmp_path / "out").artifact == first.artifact
    assert set(first.verdicts["status"]) == {"untestable"}
    for manifest, output in ((logs | {"baseline_s": 5}, "out"), (logs, "data")):
        with pytest.raises(gnssrx.GnssrxError, match="force=True"):
            run_batch(manifest, tmp_path / output)


def test_unreadable_file_and_span_outside_are_excluded_and_named(logs, tmp_path):
    (write_jammertest_scenario(tmp_path / "data/broken", seconds=5) / "mon_rf.csv").write_text("a,b")
    logs["recording"].append({"files": "stationary", "reader": "jammertest", "class": "x", "onset_s": 900})
    result = run_batch(logs)
    assert [(each["entry"], each["recording"]) for each in result.failures] == [
        ("entry 1 (*)", "broken"), ("entry 2 (stationary)", "stationary #2"),
    ]  # fmt: skip
    assert "from 900 s lies outside the file, which runs from 0 to 60 s" in result.failures[1]["error"]
    assert get_auc(result, "cn0_dbhz G1", "reference") == 1
    assert len(check_manifest(logs).faults) == 2


def test_run_with_a_failure_does_not_replace_earlier_results(logs, tmp_path):
    output = tmp_path / "out"
    complete = run_batch(logs, output).artifact
    (tmp_path / "data/broken").mkdir()
    assert run_batch(logs, output, force=True).output_directory == output / "batch.partial"
    assert json.loads((output / "batch.json").read_text()) == complete
    assert len(json.loads((output / "batch.partial/batch.json").read_text())["failures"]) == 1
    (tmp_path / "data/broken").rmdir()
    assert run_batch(logs, output).output_directory == output and not (output / "batch.partial").exists()


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ('files = "*.toml"\nclass = "jamming"', "no nominal data: all of entry 1 (*.toml)"),
        ('files = "*.toml"\nclass = "nominal"', "no impaired data"),
        ('files = "*.ubx"\nclass = "nominal"', "entry 1 (*.ubx): *.ubx matches no file"),
    ],
)
def test_command_reports_manifest_errors_before_any_work(cli, tmp_path, entries, message):
    (tmp_path / "m.toml").write_text(f"[[recording]]\n{entries}")
    for option in ("--check", f"--output={tmp_path / 'out'}"):
        outcome = cli("batch", tmp_path / "m.toml", option)
        assert (outcome.exit_code, message in outcome.output) == (1, True)
    assert not (tmp_path / "out").exists()


def test_cn0_outage_counts_as_total_loss():
    table = pd.DataFrame({"time_s": np.arange(30.0), "satellite": "G01", "signal": "1C", "cn0_dbhz": 44.0})[:20]
    gain = pd.DataFrame({"time_s": np.arange(30.0), "satellite": "", "signal": "1", "agc_db": 3.0})
    both = pd.concat([table, gain], ignore_index=True)
    scores = compute_relative_scores(both, both[both["time_s"] < 5], ["cn0_dbhz"])
    assert scores["cn0_dbhz G1"].tolist() == scores["cn0_drop_db"].tolist() == [0] * 22 + [44] * 8


@given(st.floats(1, 50), st.floats(0.1, 30), st.floats(0, 5), st.sampled_from([0.1, 1.0, 3.0]))
def test_no_scored_window_overlaps_a_guard_interval(start_s, length_s, guard_s, step_s):
    span = {"start_s": start_s, "end_s": start_s + length_s}
    entry = {"files": __file__, "class": "x", "spans": [span], "guard_s": guard_s}
    labels = label_windows(
        read_manifest({"step_s": step_s, "recording": [entry]}).recordings[0], np.arange(0, 100, step_s)
    )
    inside, outside = (labels.index[labels["class"] == name].to_numpy() for name in ("x", "nominal"))
    margin_s = guard_s - 1e-6
    assert ((inside >= start_s + margin_s) & (inside + step_s <= span["end_s"] - margin_s)).all()
    assert ((outside + step_s <= start_s - margin_s) | (outside >= span["end_s"] + margin_s)).all()
    assert labels["class"].isna().sum() <= 2 * (2 * guard_s / step_s + 2)


@given(st.lists(st.integers(0, 20), min_size=2, max_size=4))
def test_splits_hold_out_the_same_times_in_every_replay(offsets_s):
    parts = [pd.DataFrame({"recording": n, "time_s": np.arange(200.0) + offset}) for n, offset in enumerate(offsets_s)]
    cases = pd.concat(parts, ignore_index=True).assign(sky="a", session="a", condition="r", **{"class": "x"})
    splits, by_session = make_reference_splits(cases, "r")
    assert not by_session
    for each in (splits, list(make_recording_splits(cases))):
        assert (sum(test for _, test in each) == 1).all()
        for train, test in each:
            assert abs(np.subtract.outer(*(cases["time_s"][rows].unique() for rows in (train, test)))).min() > 2


@given(st.integers(0, 19), st.integers(0, 99))
def test_symbols_are_wiped_off_every_tap(edge, seed):
    rng = np.random.default_rng(seed)
    bits = np.repeat(rng.choice([-1, 1], 60), 20)[edge : edge + 1111]
    shape = np.array([0.5, 1, 0.4 + 0.2j])
    assert np.allclose(wipe_off_symbols(bits[:, None] * shape, 1, 20), shape)


def test_jammertest_manifest_on_synthetic_files(tmp_path):
    for n, (motion, kind, drop_db) in enumerate(
        (motion, kind, drop_db / divisor)
        for motion, divisor in (("Stationary", 1), ("Dynamic", 12))
        for kind, drop_db in (("Jamming", 6), ("Jamming", 5), ("Meaconing", 4), ("Meaconing", 3))
    ):
        write_jammertest_scenario(tmp_path / kind / motion / str(n), kind, drop_db, seed=n)
    result = run_batch(MANIFESTS / "jammertest2024.toml", root=tmp_path)
    assert get_auc(result, "cn0_dbhz G1", "stationary", "jamming") == 1
    assert 0.6 < get_auc(result, "cn0_dbhz G1", "dynamic", "jamming") < 0.9
    assert get_auc(result, "cn0_dbhz E1", "stationary", "jamming") == pytest.approx(0.5, abs=0.1)
    assert result.artifact["recordings"][0]["windows"] == {"nominal": 120, "unscored": 80, "jamming": 40}
    assert not any("too few independent sessions" in note for note in result.artifact["notes"])
    assert result.verdicts["status"]["H2"] in ("supported", "refuted")


def test_yunnan_manifest_gives_a_perfect_detector_no_gap(shared_data, tmp_path):
    runs = pd.read_csv(shared_data / "yunnan_attack_times.csv").to_numpy()

    def get_drop_db(timestamp):
        active = {name for name, start, end in runs if start <= f"{timestamp:%H:%M:%S}" < end}
        return (20, 20) if "jamming" in active else (20 * bool(active), 0)

    for hour in range(12, 18):
        write_yunnan_hour(tmp_path, hour, get_drop_db)
    result = run_batch(MANIFESTS / "yunnan.toml", root=tmp_path)
    assert result.aucs.query("detector == 'cn0_dbhz G1'")["auc"].tolist() == [1] * 4
    (control,) = result.artifact["controls"]["untouched"]
    assert (control["detector"], control["class"], control["flagged"]) == ("cn0_dbhz E1", "spoofing", False)


def test_satgrid_manifest_on_synthetic_files(tmp_path):
    sessions = {"Arlington_Aug_23_Round_2": (0, 40, 100), "Arlington_Nov_8": (30, 40)}
    for session, levels in sessions.items():
        directories = {"Genuine": 44} | {f"Counterfeit/amp_{level}": 42 + level / 25 for level in levels}
        for seed, (name, cn0_dbhz) in enumerate(directories.items()):
            for prn in (3, 9):
                write_satgrid_dump(tmp_path / session / name, prn, cn0_dbhz, seconds=1, seed=seed)
    result = run_batch(MANIFESTS / "satgrid.toml", root=tmp_path)
    cn0 = result.aucs.query("detector == 'cn0_dbhz G1'").set_index(["severity", "condition"])["auc"]
    assert set(cn0.index) == {(0, "reference"), (40, "+40"), (100, "+100"), (30, "reference"), (40, "+10")}
    assert cn0[0, "reference"] > 0.9 > 0.1 > cn0[100, "+100"]
    assert set(result.aucs["positives"]) == {100}
    assert len([axes for axes in figures(result.artifact)["figure5_auc_by_severity"].axes if axes.lines]) == 2


@pytest.mark.parametrize(
    ("name", "rate_hz", "files"), [("texbat", 25e6, "cleanStatic ds3"), ("oakbat", 5e6, "cleanStatic_gps os3")]
)
def test_raw_sample_manifests_on_synthetic_files(tmp_path, name, rate_hz, files):
    """Files truncated at 0.6 s, into which the onset is then moved."""
    clean, spoofed = (tmp_path / f"{each}.bin" for each in files.split())
    gnssrx.simulate(Scene(random_sky(2, cn0_dbhz=(46, 48)), rate_hz=rate_hz, duration_s=0.6), clean)
    clean.with_suffix(".sigmf-meta").unlink()
    shutil.copy(clean, spoofed)
    check = check_manifest(MANIFESTS / f"{name}.toml", root=tmp_path)
    assert [(each["recording"], each["duration_s"]) for each in check.matched] == [
        (clean.name, 0.6),
        (spoofed.name, 0.6),
    ]
    assert len(check.missing) > 5
    assert any(spoofed.name in fault and "outside the file" in fault for fault in check.faults)

    content = read_manifest(MANIFESTS / f"{name}.toml").content | {"step_s": 0.02}
    moved = {"onset_s": 0.4, "spans": [], "guard_s": 0.02}
    content["recording"] = [each | moved if each["files"] == spoofed.name else each for each in content["recording"]]
    result = run_batch(content, root=tmp_path)
    assert [each["satellites"] for each in result.artifact["recordings"]] == [2, 2]


def test_real_logs_of_three_formats_run_end_to_end(cli, shared_data, tmp_path):
    """None of these was attacked: the labels are arbitrary."""
    entries = {
        "ubx/16dBatt*": 'class = "jamming"\nonset_s = 300\nseverity = 1',
        "android/pseudoranges*": 'class = "jamming"\nonset_s = 120\nseverity = 0.5\nnav = "android/hour1820.16n"',
        "rinex/delf0010.21o": 'class = "nominal"',
    }
    (tmp_path / "m.toml").write_text("\n".join(f'[[recording]]\nfiles = "{k}"\n{v}' for k, v in entries.items()))
    outcome = cli(
        "batch", tmp_path / "m.toml", "--root", shared_data, "-o", tmp_path / "out", "--figures=none", "--json"
    )
    artifact = json.loads(outcome.stdout)
    assert (outcome.exit_code, len(artifact["recordings"])) == (0, 3)
    assert {"cn0_dbhz G1", "jam_indicator 1", "raim_statistic 1"} < {row["detector"] for row in artifact["aucs"]}
    logged = read_windows(tmp_path / "out").table.query("recording.str.startswith('ubx')")
    assert logged[["cn0_dbhz", "agc_count", "jamming_state"]].notna().mean().min() > 0.99
    assert "cn0_dbhz G1" in {cell["detector"] for cell in artifact["cells"]}
