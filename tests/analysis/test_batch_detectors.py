"""Batches with users' detectors, the statistics of `detect`, other signals and log formats, and the probe."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from log_encoders import encode_nmea_log, encode_rtcm_log, encode_sbf_log

import gnssrx
from gnssrx.analysis.batch import cache
from gnssrx.analysis.measurement.tap_means import TapMeanAccumulator
from gnssrx.core import source_digest
from gnssrx.ingest.datasets.labelled import ReadRequest
from gnssrx.synth.attacks import attack, attacked
from gnssrx.synth.scene import Satellite, Scene, random_sky

MANIFESTS = Path(__file__).parents[2] / "data" / "manifests"
SETTINGS = {"step_s": 0.1, "baseline_s": 0.5, "defaults": {"guard_s": 0.2, "sky": "one"}}


class FirstFeature:
    def fit(self, cases, impaired):
        pass

    def score(self, cases):
        return np.asarray(cases)[:, 0]


def run_batch(manifest, output=None, **options):
    with ThreadPoolExecutor(1) as executor:
        return gnssrx.batch(manifest, output, executor=executor, **options)


def get_mean_scores(result, detector):
    rows = result.scores[result.scores["detector"] == detector]
    return rows.groupby(["condition", "class"], observed=True)["score"].mean()


@pytest.fixture(scope="module")
def jammed(tmp_path_factory):
    """A clean recording, and the same samples with a jammer 6 dB above the noise from 2 s."""
    directory = tmp_path_factory.mktemp("jammed")
    scene = Scene(random_sky(3, seed=2, cn0_dbhz=(45, 48)), rate_hz=2.2e6, duration_s=3.5)
    gnssrx.simulate(scene, directory / "clean.sigmf-data")
    gnssrx.simulate(attacked(scene, attack("noise", power_db=6, start_s=2)), directory / "jammed.sigmf-data")
    entries = [
        {"files": "jammed.sigmf-data", "class": "jamming", "condition": "strong", "onset_s": 2},
        {"files": "clean.sigmf-data", "class": "nominal"},
    ]
    return SETTINGS | {"root": directory, "channels": ["power_db", "cn0_dbhz"], "recording": entries}


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_user_detector_is_pooled_over_satellites_onto_the_same_cases(jammed, pooling):
    def compute_features(windows):
        """Only the first satellite responds, and the last window has no features."""
        table = windows.table
        response = (table["satellite"] == table["satellite"].iloc[0]) * (table["class"] == "jamming") * 3.0
        return response.mask(table["time_s"] == table["time_s"].max())

    result = run_batch(jammed | {"pooling": pooling}, features=compute_features, detectors={"mine": FirstFeature()})
    aucs = result.aucs.set_index("detector")
    assert aucs.loc["mine", ["positives", "negatives"]].equals(aucs.loc["power_db 1", ["positives", "negatives"]])
    scores = result.scores.query("detector == 'mine' and `class` == 'jamming'")["score"].tolist()
    assert scores == [{"mean": 1, "max": 3}[pooling]] * (len(scores) - 1) + [0]
    assert result.artifact["pooling"] == pooling


def test_absolute_scoring_gives_every_detector_one_case_per_satellite(jammed):
    result = run_batch(jammed | {"scoring": "absolute"}, detectors={"mine": FirstFeature()})
    aucs = result.aucs.set_index("detector")
    assert (
        aucs.loc["mine", "positives"] == aucs.loc["cn0_dbhz G1", "positives"] == 3 * aucs.loc["power_db 1", "positives"]
    )
    assert aucs.loc["mine", "auc"] == pytest.approx(1 - aucs.loc["cn0_dbhz G1", "auc"])  # The first feature is C/N0.


@pytest.mark.parametrize(("method", "expected_method"), [("auto", "mix"), ("noise", "noise")])
def test_probe_scales_the_jammer_and_chains_to_gap_and_audit(cli, jammed, tmp_path, method, expected_method):
    result = run_batch(jammed, tmp_path, probe=0.5, probe_method=method, detectors={"mine": FirstFeature()})
    assert result.artifact["probe"]["method"] == expected_method
    power_db = get_mean_scores(result, "power_db 1")
    jammer_to_noise = 10 ** (power_db["strong", "jamming"] / 10) - 1
    assert power_db["probe", "jamming"] == pytest.approx(10 * np.log10(1 + 0.5**2 * jammer_to_noise), abs=0.1)
    assert power_db["probe", "nominal"] == pytest.approx(0, abs=0.05)
    assert set(result.windows.table["condition"].dropna()) == {"strong"}
    forecast = json.loads(cli("gap", tmp_path / "scores.csv", "--json").stdout)
    assert (forecast["reference"], forecast["probes"]) == ("strong", {"probe": 0.5})
    assert all(row["probe"] == "probe" and "realised_gap" not in row for row in forecast["rows"])
    assert "The test split is the reference condition, strong" in cli("audit", tmp_path / "scores.csv").stdout


def test_mixing_rejects_a_clean_recording_with_other_samples(jammed):
    entries = [jammed["recording"][0], jammed["recording"][1] | {"sky_offset_s": 0.01}]
    with pytest.raises(gnssrx.GnssrxError, match=r"is not a copy of .*clean"):
        run_batch(jammed | {"recording": entries}, probe=0.5, probe_method="mix")


def test_probe_of_a_log_is_rejected_before_any_work(shared_data):
    with pytest.raises(gnssrx.GnssrxError, match="requires raw samples, but ds2 is a log"):
        run_batch(MANIFESTS / "texbat-grid.toml", root=shared_data / "field/texbat", probe=0.7)


def test_detect_statistics_are_scored_on_the_same_cases(tmp_path):
    scene = Scene(random_sky(4, seed=2), rate_hz=2.1e6, duration_s=18, format="ci8")
    gnssrx.simulate(attacked(scene, attack("noise", power_db=3, start_s=14)), tmp_path / "x.sigmf-data")
    entry = {"files": "x.sigmf-data", "class": "jamming", "onset_s": 14, "guard_s": 1, "systems": "G"}
    manifest = {"step_s": 0.25, "baseline_s": 2, "detect": True, "recording": [entry]}
    aucs = run_batch(manifest, root=tmp_path).aucs.set_index("detector")
    assert aucs.loc["detect power", "auc"] > 0.95
    assert aucs["positives"].nunique() == aucs["negatives"].nunique() == 1


def test_tap_power_shows_a_second_signal_that_the_coherent_mean_cancels(jammed):
    tracks = gnssrx.load_tracks(jammed["root"] / "clean.sigmf-data", duration_s=0.1)
    time_s = np.arange(1000) / 1000
    taps = np.column_stack([np.zeros(1000), np.ones(1000), 1.39 * np.exp(2j * np.pi * 25 * time_s)])
    accumulator = TapMeanAccumulator(0.2)
    accumulator.process_block(replace(tracks, satellites={"G05": {"time_s": time_s, "taps": taps}}))
    means = accumulator.add_columns(pd.DataFrame({"time_s": [0.2], "satellite": "G05"})).iloc[0]
    assert [means[f"tap_{part}:0.5"] for part in ("i", "q", "power")] == pytest.approx([0, 0, 1.39**2], abs=1e-5)


def test_every_signal_gives_channels_and_symbol_free_taps(tmp_path):
    names = ("G05", "E11", "J02", "S23")
    satellites = [Satellite(name, 46, 300 * index, 100 * index) for index, name in enumerate(names)]
    scene = Scene(satellites, rate_hz=4.2e6, duration_s=3)
    gnssrx.simulate(attacked(scene, attack("noise", power_db=3, start_s=2)), tmp_path / "x.sigmf-data")
    entry = {"files": "x.sigmf-data", "class": "jamming", "onset_s": 2, "systems": "all", "prns": names}
    result = run_batch(SETTINGS | {"baseline_s": 1, "recording": [entry]}, tmp_path / "out", root=tmp_path)
    aucs = result.aucs.set_index("detector")["auc"]
    assert min(aucs[f"cn0_dbhz {name[0]}1"] for name in names) > 0.9
    windows = gnssrx.read_windows(tmp_path / "out")
    windows = windows.take(windows.table["time_s"].between(1.2, 1.7).to_numpy())
    prompt_index = windows.tap_offsets_chips.tolist().index(0)
    coherence = pd.Series(windows.taps[:, prompt_index].real ** 2 / windows.tap_power[:, prompt_index])
    assert coherence.groupby(windows.table["satellite"]).median().to_dict() == pytest.approx(
        dict.fromkeys(names, 0.97), abs=0.05
    )
    assert windows.to_xarray()["tap_power"].shape == windows.to_dataframe().filter(like="tap_power_").shape
    assert "Windows" in repr(windows) and len(repr(result)) < 3000


def test_windows_without_tap_power_are_read_with_nan(jammed, tmp_path):
    expected = run_batch(jammed, tmp_path).windows
    np.savez(tmp_path / "windows.npz", format_version=1, taps=expected.taps, tap_offsets_chips=[-0.5, 0, 0.5])
    windows = gnssrx.read_windows(tmp_path)
    assert np.array_equal(windows.taps, expected.taps) and np.isnan(windows.tap_power).all()


@pytest.mark.parametrize("encode_log", [encode_nmea_log, encode_rtcm_log, encode_sbf_log])
def test_log_formats_are_scored(tmp_path, encode_log):
    """C/N0 rises by 1 dB per epoch, so the labelled half scores lower than all nominal windows."""
    (tmp_path / "receiver.log").write_bytes(encode_log(20))
    entry = {"files": "receiver.log", "class": "spoofing", "onset_s": 12, "guard_s": 1}
    result = run_batch({"detect": True, "recording": [entry]}, root=tmp_path)
    cn0 = result.aucs.set_index("detector").loc["cn0_dbhz G1"]
    assert (cn0["auc"], cn0["positives"], cn0["negatives"]) == (0, 7, 6)


def test_texbat_grid_manifest_separates_power_from_cn0(shared_data):
    result = run_batch(MANIFESTS / "texbat-grid.toml", root=shared_data / "field/texbat")
    aucs = result.aucs.set_index(["detector", "condition"])["auc"]
    assert min(aucs["power_db 1"]) > 0.99 and aucs["detect code_carrier", "carrier aligned"] > 0.9
    assert aucs["cn0_dbhz G1", "overpowered"] < 0.01 < 0.9 < aucs["cn0_dbhz G1", "matched"]
    assert gnssrx.forecast_gap(result.scores).reference == "overpowered"


@pytest.mark.parametrize(
    ("module", "is_dependency"),
    [
        ("receiver/tracking/correlator.py", True),
        ("ingest/logs/sbf.py", True),
        ("analysis/detect/session.py", True),
        ("analysis/measurement/tap_means.py", True),
        ("report/text.py", False),
    ],
)
def test_cache_key_depends_on_the_source_of_the_measuring_code(monkeypatch, module, is_dependency):
    request, changed_path = ReadRequest((Path(__file__),)), Path(gnssrx.__file__).parent / module
    original_name, read_module = cache.compute_entry_name(request), source_digest._read_module
    assert changed_path.is_file()

    def read_changed_module(path):
        digest, imports = read_module(path)
        return digest[::-1] if path == changed_path else digest, imports

    monkeypatch.setattr(source_digest, "_read_module", read_changed_module)
    monkeypatch.setattr(cache, "compute_source_digest", source_digest.compute_source_digest.__wrapped__)
    assert (cache.compute_entry_name(request) != original_name) == is_dependency
