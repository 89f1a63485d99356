"""The receiver's accuracy and sensitivity on simulated scenes: python benchmarks/receiver.py [FIRST_SEED [PART ...]]"""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import gnssrx
from gnssrx import Satellite, Scene, byte_blocks, random_sky
from gnssrx.core.recording import SampleMetadata
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.settings import ReceiverSettings
from gnssrx.receiver.thread_pool import SINGLE_THREAD
from gnssrx.receiver.tracking.channel_pool import ChannelPool
from gnssrx.receiver.tracking.tracker import Tracker
from gnssrx.synth.generate import generate_samples

# At a whole number of samples per millisecond, unfiltered chips add a jitter of their own.
RATES_HZ = {"G": 2_543_210.0, "E": 4_123_200.0}


def measure_jitter(seed: int) -> Iterator[str]:
    """Three satellites, against the thermal-noise formulas in docs/receiver.md."""
    for system, cn0_dbhz in (("G", 35), ("G", 45), ("E", 38), ("E", 45)):
        sky = random_sky(3, seed=seed, cn0_dbhz=(cn0_dbhz, cn0_dbhz), systems=system)
        scene = Scene(sky, RATES_HZ[system], 40, seed=seed)
        samples, signal = generate_samples(scene), sky[0].signal
        for pll_hz, dll_hz in ((18, 1), (5, 0.25), (30, 4), (100, 10)):
            options = {"pll_bandwidth_hz": pll_hz, "dll_bandwidth_hz": dll_hz, "prns": [each.name for each in sky]}
            tracks = gnssrx.load_tracks(samples, rate_hz=scene.rate_hz, if_hz=0, conjugate=False, **options)
            variances, estimates_dbhz = [], []
            for satellite in sky:
                rows = tracks.satellites[satellite.name]
                rows = {name: values[rows["time_s"] > 5] for name, values in rows.items()}
                code = signal.wrap_chips(scene.code_phase_chips(satellite, rows["time_s"]))
                carrier = rows["carrier_phase_cycles"] - scene.carrier_phase_cycles(satellite, rows["time_s"])
                variances.append((np.mean(code**2), carrier.var()))
                estimates_dbhz.append(np.median(rows["cn0_dbhz"]))
            code_chips, carrier_cycles = np.sqrt(np.mean(variances, axis=0))
            cn0_hz = 10 ** (cn0_dbhz / 10) / (1 + signal.has_pilot)
            if signal.has_pilot:
                code_variance, carrier_variance = dll_hz * 0.3 / (6 * cn0_hz), pll_hz / cn0_hz
            else:
                code_variance = dll_hz / (2 * cn0_hz) * (1 + 2 / (0.01 * cn0_hz))
                carrier_variance = pll_hz / cn0_hz * (1 + 1 / (2e-3 * cn0_hz))
            yield (
                f"{signal.label}, {cn0_dbhz} dB-Hz, PLL {pll_hz} Hz, DLL {dll_hz} Hz: "
                f"code {code_chips:.4f} chips, {code_chips / code_variance**0.5:.2f} of the formula; "
                f"carrier {carrier_cycles:.4f} cycles, {2 * np.pi * carrier_cycles / carrier_variance**0.5:.2f}; "
                f"C/N0 reads {np.mean(estimates_dbhz):.2f}"
            )


def measure_acquisition(first_seed: int) -> Iterator[str]:
    """Five weak satellites beside three GPS ones of 44 to 56 dB-Hz, which raise the noise and cross-correlate."""
    for system, cn0_dbhz in (("G", 35), ("G", 33), ("G", 31), ("E", 37), ("E", 35), ("S", 37), ("S", 35)):
        hit_count = false_count = 0
        for seed in range(first_seed, first_seed + 20):
            gps, weak = random_sky(8, seed=seed), random_sky(8, seed=seed, systems=system)[:5]
            weak = [replace(each, cn0_dbhz=cn0_dbhz) for each in weak]
            strong = [
                replace(each, cn0_dbhz=level) for each, level in zip(gps[5:], (44, 47, 50 + seed % 7), strict=True)
            ]
            names = {each.name for each in weak + strong}
            selection = {"prns": sorted(names | {"E35", "E36"})} if system == "E" else {"systems": "G" + system}
            samples = generate_samples(Scene(weak + strong, 4e6, 0.1, seed=seed))
            result = gnssrx.acquire(samples, rate_hz=4e6, if_hz=0, conjugate=False, **selection)
            found = {each.satellite for each in result.satellites}
            hit_count += len(found & {each.name for each in weak})
            false_count += len(found - names)
        yield f"{weak[0].signal.label}, {cn0_dbhz} dB-Hz: {hit_count} of 100 in the first 0.1 s, {false_count} false"


def measure_sensitivity(seed: int) -> Iterator[str]:
    """Six satellites that fade from 40 dB-Hz."""
    for system, cn0_dbhz in (("G", 26), ("G", 24), ("G", 22), ("E", 28), ("E", 26)):
        fade = ((1, 1), (2, 10 ** ((cn0_dbhz - 40) / 20)))
        sky = [replace(each, amplitude=fade) for each in random_sky(6, seed=seed, cn0_dbhz=(40, 40), systems=system)]
        scene = Scene(sky, RATES_HZ[system], 32, seed=seed)
        tracks = gnssrx.load_tracks(byte_blocks(scene), **scene.options, prns=[each.name for each in sky])
        row_count = sum(np.sum(rows["locked"] & (rows["time_s"] > 2)) for rows in tracks.satellites.values())
        fraction = row_count * sky[0].signal.code_period_s / (len(sky) * 30)
        yield f"{sky[0].signal.label}, {cn0_dbhz} dB-Hz: locked {fraction:.1%} of the time"


def measure_recovery(first_seed: int) -> Iterator[str]:
    """Eight satellites of 38 to 48 dB-Hz, and a random number of samples dropped at a random time."""
    delays_s = []
    for seed in range(first_seed, first_seed + 25):
        rng, scene = (
            np.random.default_rng(seed),
            Scene(random_sky(8, seed=seed, cn0_dbhz=(38, 48)), 2.5e6, 6, seed=seed),
        )
        drop_s = rng.uniform(1, 3)
        first = int(drop_s * scene.rate_hz)
        samples = np.delete(generate_samples(scene), slice(first, first + rng.integers(10, 100_000)))
        for rows in gnssrx.load_tracks(samples, rate_hz=scene.rate_hz, if_hz=0, conjugate=False).satellites.values():
            is_bad = ~rows["locked"] | (rows["cn0_dbhz"] < rows["cn0_dbhz"][900] - 10)
            delays_s.append(rows["time_s"][is_bad][-1] - drop_s)
    yield f"{len(delays_s)} recoveries: median {np.median(delays_s):.2f} s, longest {max(delays_s):.2f} s"


def measure_side_peak_locks(first_seed: int) -> Iterator[str]:
    """Galileo E1 at 38 dB-Hz: 100 starts from acquisition, and 100 starts forced onto a side peak."""
    rate_hz, ends_s = RATES_HZ["E"], {"acquired": list[float](), "forced": list[float]()}

    def get_last_error_s(scene: Scene, satellite: Satellite, time_s: np.ndarray) -> float:
        return float(
            time_s[abs(satellite.signal.wrap_chips(scene.code_phase_chips(satellite, time_s))) > 0.25].max(initial=0)
        )

    for seed in range(first_seed, first_seed + 10):
        sky = random_sky(10, seed=seed, cn0_dbhz=(38, 38), systems="E")
        scene, names = Scene(sky, rate_hz, 2, seed=seed), tuple(each.name for each in sky)
        samples = generate_samples(scene)
        tracks = gnssrx.load_tracks(samples, rate_hz=rate_hz, if_hz=0, conjugate=False, prns=names)
        pool = ChannelPool(ReceiverSettings(names), rate_hz, 2)
        tracker = Tracker(pool, SampleMetadata("cf32_le", rate_hz), SINGLE_THREAD)
        for index, each in enumerate(sky):
            pool.start(Acquisition(each.name, each.doppler_hz, each.delay_chips + index % 2 - 0.5, 38), 0)
        for chunk in samples.view(np.float32).reshape(20, -1, 2):
            tracker.track_chunk(chunk)
        for kind, channels in (("acquired", tracks.satellites), ("forced", pool.take_rows())):
            ends_s[kind] += [
                get_last_error_s(scene, each, channels[each.name]["time_s"]) for each in sky if each.name in channels
            ]
    for kind, times_s in ends_s.items():
        yield f"{kind}: {np.count_nonzero(times_s)} of {len(times_s)} on a side peak, at most {max(times_s):.2f} s"


PARTS = {
    "jitter": measure_jitter,
    "acquisition": measure_acquisition,
    "sensitivity": measure_sensitivity,
    "recovery": measure_recovery,
    "side-peaks": measure_side_peak_locks,
}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        print(part, flush=True)
        for line in PARTS[part](int(sys.argv[1]) if len(sys.argv) > 1 else 100):
            print(f"  {line}", flush=True)
