"""C/N0 loss by jammer type and power, with `mitigate` and with GNSS-SDR's input filters if `gnss-sdr` is on PATH.

    python benchmarks/mitigation_loss.py [--seed N]

Every filter processes the same file, and one estimator measures every output: the signal power from correlation
with the true signal, over the noise spectrum weighted by the signal's spectrum. It has no tracking loop and does
not read amplitude changes as noise, so blanking does not bias it.
"""

import argparse
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.fft
import scipy.signal
from numpy.typing import NDArray

from gnssrx.pipeline.filter import filter_recording
from gnssrx.synth.generate import generate_samples
from gnssrx.synth.scene import Jammer, Scene, random_sky

RATE_HZ = 8e6
CASE_S = 0.2
SETTLING_S = 0.02
POWERS_DB = (10, 20, 30, 40)
MAX_LOSS_DB = 25.0
MAX_DELAY_SAMPLES = 2

JAMMERS = {
    "CW": [Jammer("tone", 0, offset_hz=312e3)],
    "Noise, 100 kHz wide": [Jammer("noise", 0, offset_hz=350e3, bandwidth_hz=100e3)],
    "Pulsed noise, 10 % duty": [Jammer("noise", 0, duty=0.1)],
    "Chirp, 30 MHz in 9.3 us": [Jammer("chirp", 0, bandwidth_hz=30e6, sweep_s=9.3e-6)],
    "Chirp, 6 MHz in 24 us": [Jammer("chirp", 0, bandwidth_hz=6e6, sweep_s=23.7e-6)],
    "Chirp, 6 MHz in 1.3 ms": [Jammer("chirp", 0, bandwidth_hz=6e6, sweep_s=1.3e-3)],
}
JAMMERS["CW and pulsed noise"] = JAMMERS["CW"] + JAMMERS["Pulsed noise, 10 % duty"]
JAMMERS["CW and 30 MHz chirp"] = JAMMERS["CW"] + JAMMERS["Chirp, 30 MHz in 9.3 us"]

# The simulator's chirps are exactly periodic. These have a span and a period, which wanders by 2 %.
UNSTABLE_CHIRPS = {
    "Unstable chirp, 30 MHz in 9.3 us": (30e6, 9.3e-6),
    "Unstable chirp, 6 MHz in 24 us": (6e6, 23.7e-6),
}

# Each column takes the best of these settings for each case. The first of each is GNSS-SDR's default.
PEER_FILTERS: dict[str, list[dict[str, object]]] = {
    "notch": [
        {"implementation": "Notch_Filter"},
        {"implementation": "Notch_Filter", "p_c_factor": 0.7},
        {"implementation": "Notch_Filter_Lite"},
    ],
    "blanking": [
        {"implementation": "Pulse_Blanking_Filter"},
        {"implementation": "Pulse_Blanking_Filter", "pfa": 0.001, "length": 4},
    ],
}

type ComplexSamples = NDArray[np.complex64]


def generate_unstable_chirp(span_hz: float, period_s: float, rate_hz: float, sample_count: int) -> ComplexSamples:
    """A sawtooth chirp with unit power while it is inside the sampled band."""
    time_s = np.arange(sample_count) / rate_hz
    frequency_hz = span_hz * ((time_s + 1e-5 * np.sin(2 * np.pi * 320 * time_s)) / period_s % 1 - 0.5)
    chirp = np.exp(2j * np.pi * frequency_hz.cumsum() / rate_hz) * (np.abs(frequency_hz) < rate_hz / 2)
    return np.asarray(chirp, np.complex64)


def generate_case(scene: Scene, name: str, power_db: float) -> ComplexSamples:
    if name in JAMMERS:
        jammers = [replace(jammer, power_db=power_db) for jammer in JAMMERS[name]]
        return generate_samples(replace(scene, jammers=jammers))
    clean = generate_samples(scene)
    chirp = generate_unstable_chirp(*UNSTABLE_CHIRPS[name], RATE_HZ, len(clean))
    return np.asarray(clean + clean.std() * 10 ** (power_db / 20) * chirp, np.complex64)


def compute_spectrum(samples: ComplexSamples) -> NDArray[np.float32]:
    frames = samples[: len(samples) // 256 * 256].reshape(-1, 256) * scipy.signal.get_window("hann", 256).astype("f4")
    return np.asarray(np.mean(np.abs(scipy.fft.fft(frames)) ** 2, axis=0))


def measure_cn0_db(path: Path, replica: ComplexSamples) -> NDArray[np.float64]:
    """The effective C/N0 of each case in the file, up to a constant."""
    samples = np.memmap(path, np.complex64, "r")
    margin = round(SETTLING_S * RATE_HZ)
    reference = replica[margin:-margin]
    weights, levels_db = compute_spectrum(reference), []
    for start in range(margin, len(samples) - len(reference) - MAX_DELAY_SAMPLES, len(replica)):
        delays = range(start - MAX_DELAY_SAMPLES, start + MAX_DELAY_SAMPLES + 1)
        amplitude = max(abs(np.vdot(reference, samples[first : first + len(reference)])) for first in delays)
        noise = compute_spectrum(samples[start : start + len(reference)]) @ weights
        levels_db.append(10 * np.log10(amplitude**2 / noise) if noise else -np.inf)
    return np.array(levels_db)


def run_gnss_sdr(directory: Path, filter_settings: dict[str, object]) -> Path:
    """Pass jammed.bin through one input filter, with a single channel that is only there to drain it."""
    blocks: dict[str, dict[str, object]] = {
        "GNSS-SDR": {"internal_fs_sps": round(RATE_HZ)},
        "SignalSource": {
            "implementation": "File_Signal_Source",
            "filename": "jammed.bin",
            "item_type": "gr_complex",
            "sampling_frequency": round(RATE_HZ),
        },
        "SignalConditioner": {"implementation": "Signal_Conditioner"},
        "InputFilter": filter_settings | {"dump": "true", "dump_filename": "peer.bin", "segments_reset": 2**30},
        "Channels_1C": {"count": 1},
        "Acquisition_1C": {"implementation": "GPS_L1_CA_PCPS_Acquisition", "doppler_max": 250, "blocking": "false"},
        "Tracking_1C": {"implementation": "GPS_L1_CA_DLL_PLL_Tracking"},
        "TelemetryDecoder_1C": {"implementation": "GPS_L1_CA_Telemetry_Decoder"},
        "Observables": {"implementation": "Hybrid_Observables"},
        "PVT": {"implementation": "RTKLIB_PVT", "positioning_mode": "Single"},
    }
    lines = [f"{block}.{key}={value}" for block, settings in blocks.items() for key, value in settings.items()]
    (directory / "filter.conf").write_text("\n".join(["[GNSS-SDR]", *lines, ""]))
    command = ["gnss-sdr", "--config_file=filter.conf", f"--log_dir={directory}"]
    subprocess.run(command, cwd=directory, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    return directory / "peer.bin"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    seed = parser.parse_args().seed
    sky = random_sky(1, seed=seed, cn0_dbhz=(48, 48))
    scene = Scene(sky, RATE_HZ, CASE_S, "cf32_le", bandwidth_hz=7e6, seed=seed)
    replica = generate_samples(replace(scene, noise=0.0))
    names = [*JAMMERS, *UNSTABLE_CHIRPS]
    cases = [(name, power_db) for name in names for power_db in POWERS_DB]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        with (directory / "jammed.bin").open("wb") as file:
            # GNSS-SDR's filters learn the noise level from a clean start, and it drops the end of a file.
            generate_samples(scene).tofile(file)
            for name, power_db in cases:
                generate_case(scene, name, power_db).tofile(file)
            generate_samples(scene).tofile(file)
        unfiltered_db = measure_cn0_db(directory / "jammed.bin", replica)
        filter_recording(directory / "jammed.bin", directory / "ours.bin", format="cf32_le", rate_hz=RATE_HZ, if_hz=0)
        levels_db = {"No filter": unfiltered_db, "`mitigate`": measure_cn0_db(directory / "ours.bin", replica)}
        for name, variants in PEER_FILTERS.items() if shutil.which("gnss-sdr") else ():
            results = [measure_cn0_db(run_gnss_sdr(directory, settings), replica) for settings in variants]
            levels_db[f"GNSS-SDR {name}"] = np.max([result[: len(cases) + 1] for result in results], axis=0)

    print(f"C/N0 loss in dB at J/N of {' / '.join(map(str, POWERS_DB))} dB. A dash is over {MAX_LOSS_DB:g} dB.\n")
    print(f"| Jammer | {' | '.join(levels_db)} |\n|{' --- |' * (len(levels_db) + 1)}")
    for index, name in enumerate(names):
        first = 1 + index * len(POWERS_DB)
        losses_db = [unfiltered_db[0] - levels[first : first + len(POWERS_DB)] for levels in levels_db.values()]
        cells = [" / ".join(f"{loss:.1f}" if loss < MAX_LOSS_DB else "-" for loss in row) for row in losses_db]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
