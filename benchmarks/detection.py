"""Detection rate and delay of `detect` on simulated attacks, and its verdicts on simulated benign conditions.

    python benchmarks/detection.py attacks --seeds 5
    python benchmarks/detection.py benign --seeds 3

Samples are streamed, so nothing is written. Each run takes a few seconds of one core.
"""

import logging
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any

import click
import numpy as np

from gnssrx.analysis.detect import detect
from gnssrx.analysis.detect.result import ATTACK_KINDS, Detection
from gnssrx.synth.attacks import attack, attacked
from gnssrx.synth.generate import byte_blocks
from gnssrx.synth.scene import Place, Scene
from gnssrx.synth.scene_file import load_scene
from gnssrx.synth.sky import sky_scene

FRONT_END: dict[str, Any] = {"rate_hz": 2.5e6, "bandwidth_hz": 2.2e6, "format": "ci8"}
BENIGN_DURATION_S = 30
PRESET_DURATION_S = 48
PUSH = {"hold_s": 3, "push_m_s": 10}
ATTACKS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "Noise (J/N 6 dB)": ("noise", {}, {}),
    "Noise behind an AGC, 2 bits (6 dB)": ("noise", {}, {"agc_s": 0.05, "format": "c2"}),
    "CW (6 dB)": ("tone", {}, {}),
    "Chirp (6 dB)": ("chirp", {}, {}),
    "Pulsed (16 dB, 10 % duty)": ("pulsed", {}, {}),
    "Multipath, one satellite (-12 dB)": ("multipath", {"power_db": -12}, {}),
    "Meaconing, 900 m (+10 dB)": ("meaconing", {}, {}),
    "Time push (+3 dB)": ("time-push", PUSH, {}),
    "Position push, carrier locked (+0.4 dB)": ("position-push", PUSH | {"power_db": 0.4, "carrier_locked": True}, {}),
}
BENIGN_PRESETS = (
    "turning-vehicle",
    "tunnel",
    "covered-antenna",
    "uncovered-antenna",
    "urban-canyon",
    "gain-step",
    "lna-fault",
)

type Damage = Callable[[Iterator[bytes]], Iterable[bytes]]


def draw_scene(seed: int, duration_s: float, **settings: Any) -> Scene:
    """Return an open sky at a random position and time."""
    rng = np.random.default_rng(seed)
    position = Place(rng.uniform(-60, 60), rng.uniform(-180, 180))
    time = datetime(2024, 1, 1) + timedelta(seconds=int(rng.integers(365 * 86400)))
    return sky_scene(position, time, duration_s=duration_s, seed=seed, **FRONT_END | settings)


def detect_scene(scene: Scene, damage: Damage = iter) -> Detection:
    return detect(damage(byte_blocks(scene)), **scene.options | {"threads": 1, "systems": "G"})


@click.group()
def main() -> None:
    logging.disable(logging.WARNING)


@main.command("attacks")
@click.option("--seeds", "seed_count", default=1)
@click.option("--first-seed", default=1000)
@click.option("--severity", "severities", multiple=True, type=float, default=(0.3, 1.0), help="Factor on the power.")
def measure_attacks(seed_count: int, first_seed: int, severities: tuple[float, ...]) -> None:
    """Each cell: runs with an alarm of the true kind, their median delay, and the kinds of other events."""
    print("| Attack (power at severity 1) |", " | ".join(f"{severity:g}" for severity in severities), "|")
    print("| --- " * (len(severities) + 1) + "|")
    seed, false_alarm_count, nominal_s = first_seed, 0, 0.0
    for title, (kind, settings, front_end) in ATTACKS.items():
        cells = []
        for severity in severities:
            delays_s, other_kinds = [], Counter[str]()
            for _ in range(seed_count):
                seed += 1
                onset_s = np.random.default_rng([seed, 1]).uniform(9, 11)
                scene = draw_scene(seed, onset_s + 10, **front_end)
                scene = attacked(scene, attack(kind, start_s=onset_s, **settings), severity=severity)
                events, truth = detect_scene(scene).events, scene.labels[0].kind
                false_alarm_count += sum(event.alarm_s < onset_s for event in events)
                nominal_s += onset_s
                delays_s += [event.alarm_s - onset_s for event in events if event.kind == truth][:1]
                other_kinds.update({event.kind for event in events} - {truth})
            delay = [f"{statistics.median(delays_s):.1f} s"] if delays_s else []
            others = [f"{count} {name}" for name, count in other_kinds.items()]
            cells.append(", ".join([f"{len(delays_s)}/{seed_count}", *delay, *others]))
        print(f"| {title} |", " | ".join(cells), "|", flush=True)
    print(f"\n{false_alarm_count} alarms in the {nominal_s:.0f} s before the onsets.")


def make_sample_drops(seed: int, count: int, draw_byte_count: Callable[[np.random.Generator], int]) -> Damage:
    def drop_samples(blocks: Iterator[bytes]) -> Iterator[bytes]:
        rng = np.random.default_rng([seed, 2])
        indices = set(rng.integers(150, 500, count).tolist())
        return (block[draw_byte_count(rng) :] if index in indices else block for index, block in enumerate(blocks))

    return drop_samples


def make_preset_run(name: str) -> Callable[[int], Detection]:
    return lambda seed: detect_scene(load_scene(name, seed=seed, duration_s=PRESET_DURATION_S, **FRONT_END))


@main.command("benign")
@click.option("--seeds", "seed_count", default=1)
@click.option("--first-seed", default=2000)
def measure_benign_cases(seed_count: int, first_seed: int) -> None:
    """Count the statuses of each case, and print the evidence of each false alarm."""
    gain_steps = ((10, 1), (10.001, 3), (20, 3), (20.001, 0.5))
    warm_up_hz = [(time_s, 1500 * np.exp(-time_s / 30)) for time_s in range(BENIGN_DURATION_S + 1)]
    cases: dict[str, Callable[[int], Detection]] = {name: make_preset_run(name) for name in BENIGN_PRESETS} | {
        "Four drops of 1 to 100,000 samples": lambda seed: detect_scene(
            draw_scene(seed, BENIGN_DURATION_S),
            make_sample_drops(seed, 4, lambda rng: 2 * round(10 ** rng.uniform(0, 5))),
        ),
        "Two drops of exactly 1 ms": lambda seed: detect_scene(
            draw_scene(seed, BENIGN_DURATION_S), make_sample_drops(seed, 2, lambda _: 5000)
        ),
        "Gain steps of +10 and -16 dB, 2 bits": lambda seed: detect_scene(
            draw_scene(seed, BENIGN_DURATION_S, gain=gain_steps, format="c2")
        ),
        "Oscillator warm-up of 1 ppm, 1 bit": lambda seed: detect_scene(
            draw_scene(seed, BENIGN_DURATION_S, oscillator_error_hz=warm_up_hz, format="c1")
        ),
    }
    print("| Case | Clean | Degraded | Attacked |\n| --- | --- | --- | --- |")
    for index, (title, run) in enumerate(cases.items()):
        detections = [run(first_seed + 100 * index + offset) for offset in range(seed_count)]
        counts = Counter(detection.status for detection in detections)
        print(f"| {title} | {counts['clean']} | {counts['degraded']} | {counts['attacked']} |", flush=True)
        for event in (event for detection in detections for event in detection.events if event.kind in ATTACK_KINDS):
            click.echo("\n".join(event.evidence), err=True)


if __name__ == "__main__":
    main()
