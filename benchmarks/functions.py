"""Time every public function: python benchmarks/functions.py GROUP [SECONDS ...]

GROUP is receiver, tracks, figures or analysis. Inputs are simulated for each duration, by default 40 s, at 5 MB per
second. A second, longer duration shows how the cost grows. The script fails if a public function has no case.
"""

import collections
import functools
import inspect
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from timing import print_call_cost

import gnssrx

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
ONSET_S = 20


class Inputs:
    """A spoofed recording and what follows from it, each created on first use."""

    def __init__(self, duration_s: float, directory: Path) -> None:
        self.directory = directory
        self.settings: dict[str, Any] = {"duration_s": duration_s, "rate_hz": 2.5e6}
        self.scene = gnssrx.load_scene("time-push", onset_s=ONSET_S, **self.settings)

    @functools.cached_property
    def recording(self) -> Any:
        return gnssrx.simulate(self.scene, self.directory / "x.sigmf-data").data_path

    @functools.cached_property
    def bare_recording(self) -> Path:
        (path := self.directory / "bare.bin").hardlink_to(self.recording)
        return path

    @functools.cached_property
    def tracks_path(self) -> Any:
        return gnssrx.track(self.recording, self.directory / "x.h5", taps_chips=[-0.5, -0.25, 0, 0.25, 0.5]).output

    @functools.cached_property
    def tracks(self) -> gnssrx.Tracks:
        return gnssrx.read_tracks(self.tracks_path)

    @functools.cached_property
    def observables(self) -> Any:
        return gnssrx.read_observables(self.tracks_path)

    @functools.cached_property
    def navigation_path(self) -> Path:
        gnssrx.position(self.tracks_path, rinex=self.directory / "rinex")
        return self.directory / "rinex.nav"

    @functools.cached_property
    def metrics(self) -> Any:
        return gnssrx.compute_sqm_metrics(self.tracks_path)

    @functools.cached_property
    def cafs(self) -> list[gnssrx.Caf]:
        return gnssrx.compute_caf_sequence(self.recording, "G02", step_s=4)

    @functools.cached_property
    def scores(self) -> Any:
        return gnssrx.read_scores(DATA_DIRECTORY / "example_scores.csv")

    @functools.cached_property
    def manifest(self) -> dict[str, Any]:
        recording = {"files": str(self.tracks_path), "class": "spoofing", "onset_s": ONSET_S}
        return {"step_s": 0.2, "baseline_s": 5, "recording": [recording]}

    @functools.cached_property
    def batch_directory(self) -> Path:
        gnssrx.batch(self.manifest, self.directory / "batch", workers=1)
        return self.directory / "batch"


def consume_blocks(blocks: Iterable[object]) -> None:
    collections.deque(blocks, maxlen=0)


# Each label starts with the name of the public function that it times.
CASES: dict[str, dict[str, Callable[[Inputs], object]]] = {
    "receiver": {
        "random_sky": lambda _: gnssrx.random_sky(10),
        "sky_scene": lambda x: gnssrx.sky_scene(**x.settings),
        "load_scene": lambda x: gnssrx.load_scene("time-push", **x.settings),
        "attack": lambda _: gnssrx.attack("meaconing"),
        "attacked": lambda x: gnssrx.attacked(x.scene, gnssrx.attack("meaconing")),
        "make_impairment": lambda _: gnssrx.make_impairment("tunnel"),
        "apply_impairments": lambda x: gnssrx.apply_impairments(x.scene, gnssrx.make_impairment("tunnel")),
        "generate_code": lambda _: gnssrx.generate_code("E11", rate_hz=25e6),
        "sample_blocks": lambda x: consume_blocks(gnssrx.sample_blocks(x.scene)),
        "byte_blocks": lambda x: consume_blocks(gnssrx.byte_blocks(x.scene)),
        "simulate": lambda x: gnssrx.simulate(x.scene, x.directory / "again", force=True),
        "read_samples, 1 s": lambda x: gnssrx.read_samples(x.recording, start_s=5, duration_s=1),
        "info, with the probe": lambda x: gnssrx.info(x.bare_recording),
        "acquire": lambda x: gnssrx.acquire(x.recording),
        "track": lambda x: gnssrx.track(x.recording, x.directory / "again.h5", force=True),
        "stream": lambda x: consume_blocks(gnssrx.stream(x.recording)),
        "load_tracks": lambda x: gnssrx.load_tracks(x.recording),
        "filter_recording": lambda x: gnssrx.filter_recording(x.recording, x.directory / "filtered", force=True),
        "compute_caf": lambda x: gnssrx.compute_caf(x.recording, "G02"),
        "compute_caf_sequence": lambda x: gnssrx.compute_caf_sequence(x.recording, "G02"),
        "detect, from samples": lambda x: gnssrx.detect(x.recording),
    },
    "tracks": {
        "info, of tracks": lambda x: gnssrx.info(x.tracks_path),
        "read_tracks": lambda x: gnssrx.read_tracks(x.tracks_path),
        "read_tracks, 1 s": lambda x: gnssrx.read_tracks(x.tracks_path, start_s=5, end_s=6),
        "Tracks, to_dataframe": lambda x: x.tracks.to_dataframe(),
        "Tracks, to_xarray": lambda x: x.tracks.to_xarray(),
        "track, tracks to JSON Lines": lambda x: gnssrx.track(x.tracks_path, x.directory / "x.jsonl", force=True),
        "track, tracks to CSV": lambda x: gnssrx.track(x.tracks_path, x.directory / "x.csv", force=True),
        "track, tracks to dumps": lambda x: gnssrx.track(x.tracks_path, x.directory / "d", rows="gnss-sdr", force=True),
        "read_observables, from tracks": lambda x: gnssrx.read_observables(x.tracks_path),
        "panel_inputs": lambda x: gnssrx.panel_inputs(x.observables, baseline_s=5),
        "compute_sqm_metrics": lambda x: gnssrx.compute_sqm_metrics(x.tracks_path),
        "position, from tracks": lambda x: gnssrx.position(x.tracks_path),
        "read_navigation": lambda x: gnssrx.read_navigation(x.navigation_path),
        "detect, from tracks": lambda x: gnssrx.detect(x.tracks_path),
        "monitor, of tracks": lambda x: consume_blocks(gnssrx.monitor(x.tracks_path)),
        "overview": lambda x: gnssrx.overview(x.tracks_path),
    },
    "figures": {
        "Tracks, plot": lambda x: x.tracks.plot().savefig(x.directory / "x.png"),
        "plot_caf": lambda x: gnssrx.plot_caf(x.cafs[0]).savefig(x.directory / "x.png"),
        "plot_caf_comparison": lambda x: gnssrx.plot_caf_comparison({"a": x.cafs[0]}).savefig(x.directory / "x.png"),
        "plot_caf_sequence": lambda x: gnssrx.plot_caf_sequence(x.cafs).savefig(x.directory / "x.png"),
        "plot_sqm_metrics": lambda x: gnssrx.plot_sqm_metrics(x.metrics).savefig(x.directory / "x.png"),
        "plot_power_distortion": lambda x: gnssrx.plot_power_distortion(x.metrics).savefig(x.directory / "x.png"),
        "write_report": lambda x: gnssrx.write_report(x.tracks_path, x.directory / "x.html", force=True),
        "demo": lambda x: gnssrx.demo(x.directory / "demo", force=True),
    },
    "analysis": {
        "read_scores": lambda _: gnssrx.read_scores(DATA_DIRECTORY / "example_scores.csv"),
        "write_scores": lambda x: gnssrx.write_scores(x.scores, x.directory / "scores.csv"),
        "forecast_gap": lambda x: gnssrx.forecast_gap(x.scores),
        "audit, of a table": lambda _: gnssrx.audit(DATA_DIRECTORY / "example_audit.csv"),
        "study, one seed": lambda _: gnssrx.study(seeds=1, cases=100, permutations=200, draws=200),
        "check_manifest": lambda x: gnssrx.check_manifest(x.manifest),
        "batch, of one tracks file": lambda x: gnssrx.batch(x.manifest, workers=1),
        "read_windows": lambda x: gnssrx.read_windows(x.batch_directory),
    },
}


def main(group: str = "", *durations_s: str) -> None:
    timed_names = {label.partition(",")[0] for cases in CASES.values() for label in cases}
    if missing := [
        name for name in gnssrx.__all__ if inspect.isfunction(getattr(gnssrx, name)) and name not in timed_names
    ]:
        sys.exit(f"No case times {', '.join(missing)}.")
    if group not in CASES:
        sys.exit(__doc__)
    for duration_s in map(float, durations_s or ["40"]):
        with tempfile.TemporaryDirectory() as directory:
            inputs = Inputs(duration_s, Path(directory))
            print(f"\n{duration_s:g} s of {inputs.scene.format} at 2.5 Msps")
            for label, run_case in CASES[group].items():
                print_call_cost(label, functools.partial(run_case, inputs))


if __name__ == "__main__":
    main(*sys.argv[1:])
