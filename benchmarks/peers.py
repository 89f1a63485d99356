"""Time `gnssrx track` beside GNSS-SDR (`gnss-sdr`) and Pocket SDR (`pocket_trk`), whichever are on PATH.

    python benchmarks/peers.py                      # 60 s at 25 Msps, then 240 s at 5 Msps; 7 GB of scratch space
    python benchmarks/peers.py --rate 5e6 --duration 20

All read the same cached file of ten satellites. The peers are told which ten; gnssrx searches for them.
Run `volk_gnsssdr_profile` once beforehand, or GNSS-SDR uses slower kernels.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from recordings import SAMPLES_NAME, build_track_command, compute_lock_fraction, write_samples
from timing import Cost, combine_runs, measure_process

from gnssrx.signals.bands import L1_HZ
from gnssrx.synth.scene import Scene, random_sky

DURATIONS_S = {25e6: 60.0, 5e6: 240.0}
POCKET_PACE_HZ = 40e6


def build_gnss_sdr_command(scene: Scene, directory: Path) -> list[object]:
    """A channel fixed to each satellite, dumping its correlators as gnssrx does."""
    rate, channels = round(scene.rate_hz), len(scene.satellites)
    blocks: dict[str, tuple[str | None, dict[str, object]]] = {
        "GNSS-SDR": (None, {"internal_fs_sps": rate, "use_acquisition_resampler": "true"}),
        "SignalSource": (
            "File_Signal_Source",
            {"filename": SAMPLES_NAME, "item_type": "ishort", "sampling_frequency": rate},
        ),
        "SignalConditioner": ("Signal_Conditioner", {}),
        "DataTypeAdapter": ("Ishort_To_Complex", {}),
        "InputFilter": ("Pass_Through", {}),
        "Resampler": ("Pass_Through", {}),
        "Channels": (None, {"in_acquisition": channels}),
        "Channels_1C": (None, {"count": channels}),
        "Acquisition_1C": (
            "GPS_L1_CA_PCPS_Acquisition",
            {"doppler_max": 5000, "doppler_step": 250, "pfa": 0.001, "max_dwells": 8, "blocking": "true"},
        ),
        "Tracking_1C": (
            "GPS_L1_CA_DLL_PLL_Tracking",
            {"enable_fll_pull_in": "true", "pll_bw_hz": 30, "dump": "true", "dump_mat": "false"},
        ),
        "TelemetryDecoder_1C": ("GPS_L1_CA_Telemetry_Decoder", {}),
        "Observables": ("Hybrid_Observables", {}),
        "PVT": ("RTKLIB_PVT", {"positioning_mode": "Single"}),
    }
    for channel, satellite in enumerate(scene.satellites):
        blocks[f"Channel{channel}"] = (None, {"signal": "1C", "satellite": satellite.prn})
    lines = ["[GNSS-SDR]"]
    for block, (implementation, settings) in blocks.items():
        selected: dict[str, object] = {"implementation": implementation} if implementation else {}
        lines += [f"{block}.{key}={value}" for key, value in (selected | settings).items()]
    (directory / "gnss-sdr.conf").write_text("\n".join(lines) + "\n")
    return ["gnss-sdr", "--config_file=gnss-sdr.conf"]


def build_pocket_command(scene: Scene) -> list[object]:
    """Pocket SDR replays a file by the clock, so it is given a pace that it can keep."""
    prns = ",".join(str(satellite.prn) for satellite in scene.satellites)
    samples = ["-fmt", "CS16", "-f", scene.rate_hz / 1e6, "-fo", L1_HZ / 1e6, "-tscale", POCKET_PACE_HZ / scene.rate_hz]
    return ["pocket_trk", "-sig", "L1CA", "-prn", prns, *samples, "-ti", 0, SAMPLES_NAME]


def print_cost(name: str, cost: Cost, verdict: str) -> None:
    print(f"{name:<12}{cost.wall_s:>8.2f}{cost.cpu_s:>8.2f}{cost.peak_mb:>9.0f}  {verdict}", flush=True)


def compare_receivers(scene: Scene, directory: Path, runs: int) -> None:
    print(f"\n{scene.duration_s:g} s at {scene.rate_hz / 1e6:g} Msps, {scene.format}", flush=True)
    write_samples(scene, directory)
    measure_process([*build_track_command(scene), "--duration=1"], directory)  # Compiles the kernels, if need be.
    print(f"{'':<12}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}")
    ours = combine_runs(measure_process(build_track_command(scene), directory) for _ in range(runs))
    print_cost(
        "gnssrx",
        ours,
        f"{scene.duration_s / ours.wall_s:.0f}x real time, {compute_lock_fraction(scene, directory):.1%} locked",
    )
    if shutil.which("gnss-sdr"):
        peer = combine_runs(measure_process(build_gnss_sdr_command(scene, directory), directory) for _ in range(runs))
        print_cost(
            "GNSS-SDR", peer, f"{peer.wall_s / ours.wall_s:.1f}x our wall time, {peer.cpu_s / ours.cpu_s:.1f}x our CPU"
        )
    else:
        print("gnss-sdr is not on PATH")
    if shutil.which("pocket_trk"):
        peer = combine_runs(measure_process(build_pocket_command(scene), directory) for _ in range(runs))
        print_cost("Pocket SDR", peer, f"{peer.cpu_s / ours.cpu_s:.1f}x our CPU (its wall time is paced)")
    else:
        print("pocket_trk is not on PATH")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rate", type=float, metavar="HZ", help="time this sample rate only")
    parser.add_argument("--duration", type=float, metavar="S", help="length of the scene")
    parser.add_argument("--runs", type=int, default=1, help="keep each program's best of this many runs [1]")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scratch", type=Path, metavar="DIRECTORY", help="where the recording is written")
    options = parser.parse_args()
    sky = random_sky(10, seed=options.seed, cn0_dbhz=(42, 48))
    for rate_hz in [options.rate] if options.rate else DURATIONS_S:
        scene = Scene(sky, rate_hz, options.duration or DURATIONS_S.get(rate_hz, 60.0), seed=options.seed)
        with tempfile.TemporaryDirectory(dir=options.scratch) as directory:
            compare_receivers(scene, Path(directory), options.runs)


if __name__ == "__main__":
    main()
