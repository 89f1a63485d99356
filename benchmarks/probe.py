"""The probe's accuracy on random recordings without metadata: rate, format, IF, inversion and sky all vary.

A case is right if the format and the inversion are exact, the rate is within 1 ppm and the IF within 1.5 kHz.
c4_lsb is the same format as c4 with the opposite inversion, so either is right.
A rate some ppm off a round one, at a nonzero IF, gives the same samples as the round rate with another IF and an
oscillator error. Likewise, an IF of a few tens of kilohertz equals zero IF at another rate, which the probe prefers.
Such answers count as equivalent.
"""

import argparse
import collections
import logging
import time

import numpy as np

from gnssrx import GnssrxError, Scene, byte_blocks, random_sky
from gnssrx.core.recording import SampleMetadata
from gnssrx.pipeline.probe.describe import open_recording
from gnssrx.signals.bands import L1_HZ

COMMON_MSPS = (2.048, 2.4, 2.6, 3.2, 4, 4.092, 5, 6.25, 8, 10, 12.5, 16.368, 20, 25, 40, 56)
WORD_TYPES = ("i16_le", "i16_le", "i8", "i8", "u8", "f32_le", "f32_le", "i16_be", "u16_le", "i32_le", "f64_le")
LOW_BIT_TYPES = ("1", "1_lsb", "2", "2_lsb", "2_sm", "2_sm_lsb", "2_ms", "2_sm_unpacked", "4", "4_lsb")
DURATION_S = 0.5
MAX_IF_ERROR_HZ = 1.5e3


def draw_rate_hz(rng: np.random.Generator, min_hz: float) -> float:
    common_hz = 1e6 * rng.choice([msps for msps in COMMON_MSPS if msps * 1e6 >= min_hz])
    sign = rng.choice([-1, 1])
    return float(
        rng.choice(
            [
                round(common_hz),
                round(common_hz),
                common_hz * (1 + sign * rng.uniform(2e-6, 20e-6)),
                common_hz * (1 + sign * 1e-3),
                100e6 / rng.integers(2, 100e6 / min_hz),
                float(f"{np.exp(rng.uniform(np.log(min_hz), np.log(60e6))):.3g}"),
            ]
        )
    )


def draw_scene(seed: int) -> Scene:
    """Return 5 to 11 satellites, the strongest of 45 to 50 dB-Hz. The main lobe is always inside the band."""
    rng = np.random.default_rng(seed)
    is_complex, is_inverted = rng.random() < 0.7, bool(rng.random() < 0.3)
    rate_hz = draw_rate_hz(rng, 2.04e6 if is_complex else 5e6)
    if is_complex:
        max_if_hz = min(0.3 * rate_hz, rate_hz / 2 - 1e6) * (rng.random() < 0.4)
        if_hz = round(rng.uniform(-max_if_hz, max_if_hz), -4) or 0.0
    else:
        if_hz = round(rng.uniform(1.1e6, rate_hz / 2 - 1.1e6), -4) * (-1 if is_inverted else 1)
    sample_format = "rc"[is_complex] + rng.choice(LOW_BIT_TYPES if rng.random() < 0.35 else WORD_TYPES)
    sky = random_sky(int(rng.integers(5, 12)), seed=seed, cn0_dbhz=(38, rng.uniform(45, 50)))
    duration_s = np.floor(DURATION_S * rate_hz / 8) * 8 / rate_hz
    conjugate = is_complex and is_inverted
    return Scene(sky, rate_hz, duration_s, format=sample_format, if_hz=if_hz, conjugate=conjugate, seed=seed)


def classify_answer(description: SampleMetadata, scene: Scene) -> str:
    rate_error, if_error_hz = description.rate_hz / scene.rate_hz - 1, description.if_hz - scene.if_hz
    layouts = [(scene.format, scene.conjugate), *[("c4", not scene.conjugate)] * (scene.format == "c4_lsb")]
    if (description.format, description.conjugate) not in layouts:
        return "wrong"
    if abs(rate_error) < 1e-6 and abs(if_error_hz) < MAX_IF_ERROR_HZ:
        return "right"
    is_detuned = any(1e-6 < abs(scene.rate_hz / (1e6 * msps) - 1) < 25e-6 for msps in COMMON_MSPS)
    is_same_signal = abs(rate_error) < 25e-6 and abs(if_error_hz + rate_error * (L1_HZ - scene.if_hz)) < MAX_IF_ERROR_HZ
    return "equivalent" if scene.if_hz and is_same_signal and (is_detuned or not description.if_hz) else "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    arguments = parser.parse_args()
    logging.disable()
    open_recording(b"".join(byte_blocks(Scene(random_sky(4), 4e6, DURATION_S, format="c1"))), {})  # compiles kernels
    outcomes, times_s = collections.Counter[str](), []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        scene = draw_scene(seed)
        data = b"".join(byte_blocks(scene))
        started_s = time.process_time()
        try:
            description = open_recording(data, {}).description
            outcome, answer = classify_answer(description, scene), description.flags
        except GnssrxError as error:
            outcome, answer = "refused", str(error).splitlines()[0]
        times_s.append(time.process_time() - started_s)
        outcomes[outcome] += 1
        if outcome != "right":
            truth = SampleMetadata(scene.format, scene.rate_hz, scene.if_hz, scene.conjugate).flags
            print(f"seed {seed}: {outcome}. Truth: {truth}. Probe: {answer}", flush=True)
    slowest = arguments.first_seed + np.argmax(times_s)
    print(", ".join(f"{outcomes[name]} {name}" for name in ("right", "equivalent", "refused", "wrong")))
    print(f"CPU time per case: median {np.median(times_s):.2f} s, maximum {max(times_s):.2f} s (seed {slowest})")


if __name__ == "__main__":
    main()
