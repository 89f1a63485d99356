"""`detect` on a corpus of real files: results by source, margins on the clean files, and leave-one-source-out results.

    python benchmarks/detection_field.py ../shared/data/field

The directory has an index.json, with each file's path, truth, source and optional limits on the alarm time.
"""

import json
import logging
import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from gnssrx.analysis.detect.catalogue import DEFAULT_FALSE_ALARMS_PER_HOUR, DetectionTest, configure_tests
from gnssrx.analysis.detect.classifier import RULES
from gnssrx.analysis.detect.result import ATTACK_KINDS, Detection
from gnssrx.analysis.detect.session import DetectionSession
from gnssrx.analysis.detect.sources import Block, open_blocks
from gnssrx.core.tracks import Tracks
from gnssrx.pipeline.positioning.measurement_set import EphemerisStore

type Entry = dict[str, Any]

# These thresholds were set from the clean files' spread. The others follow from physics or were set on simulations.
FITTED_TESTS = (
    "cn0_uniformity", "cn0_level", "cn0_elevation", "cn0_correlation", "system_cn0", "system_cn0_change",
    "system_fading", "power", "noise_floor", "excess_power", "code_carrier", "carrier_phase",
)  # fmt: skip
MARGINS = ((1.25, 2.0), (2.0, 5.0))
"""A factor, and an offset for the statistics in decibels."""
OPTION_NAMES = {"--format": ("format", str), "--rate": ("rate_hz", float), "--if": ("if_hz", float)}


def read_blocks(directory: Path, entry: Entry) -> list[Block]:
    pairs = (option.split("=") for option in entry.get("options", []))
    options: Any = {OPTION_NAMES[name][0]: OPTION_NAMES[name][1](value) for name, value in pairs}
    return list(open_blocks(directory / entry["path"], EphemerisStore(), options))


def run_session(blocks: list[Block], thresholds: dict[str, float] | None = None) -> Detection:
    tests: dict[str, DetectionTest] | None = None
    if thresholds:
        tests = configure_tests(isinstance(blocks[0], Tracks), DEFAULT_FALSE_ALARMS_PER_HOUR)
        for name, threshold in thresholds.items():
            tests[name] = replace(tests[name], threshold=threshold, support=min(tests[name].support, threshold))
    session = DetectionSession("", tests=tests)
    for block in blocks:
        session.process(block)
    return session.finish()


def is_correct(entry: Entry, detection: Detection) -> bool:
    attacks = [event for event in detection.events if event.kind in ATTACK_KINDS]
    if entry["truth"] == "clean":
        return not attacks and (detection.status == "clean" or not entry.get("open_sky"))
    events = [event for event in attacks if event.kind == entry["truth"]]
    return (
        bool(events)
        and min(event.start_s for event in attacks) >= entry.get("min_start_s", 0)
        and min(event.alarm_s for event in events) <= entry.get("max_alarm_s", math.inf)
        and sum(event.end_s - event.start_s for event in events) >= entry.get("min_event_duration_s", 0)
    )


def compute_sustained_peak(detection: Detection, name: str) -> float:
    """Return the highest level that a score holds for as many epochs as its fastest rule needs."""
    epoch_count = max(1, round(min(rule.persistence_s[0] for rule in RULES if name in rule.names)))
    values = detection.scores[name].values if name in detection.scores else np.empty(0)
    if len(values) < epoch_count:
        return -math.inf
    windows = np.lib.stride_tricks.sliding_window_view(np.nan_to_num(values, nan=-math.inf), epoch_count)
    return float(windows.min(axis=1).max())


def fit_thresholds(clean: list[Detection], factor: float, offset_db: float) -> dict[str, float]:
    """Set each fitted threshold a fixed margin above the highest sustained value in `clean`."""
    thresholds, defaults = {}, configure_tests(False, DEFAULT_FALSE_ALARMS_PER_HOUR)
    for name in FITTED_TESTS:
        if (peak := max(compute_sustained_peak(detection, name) for detection in clean)) > 0:
            thresholds[name] = peak + offset_db if defaults[name].unit.startswith("dB") else peak * factor
    return thresholds


def format_counts(entries: list[Entry], results: list[bool], is_clean: bool) -> str:
    own = [result for entry, result in zip(entries, results, strict=True) if (entry["truth"] == "clean") == is_clean]
    return f"{sum(own)}/{len(own)}" if own else ""


@click.command()
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(directory: Path) -> None:
    logging.disable(logging.WARNING)
    sources: dict[str, list[Entry]] = defaultdict(list)
    for entry in json.loads((directory / "index.json").read_text()):
        entry["blocks"] = read_blocks(directory, entry)
        entry["detection"] = run_session(entry["blocks"])
        sources[entry["source"].split()[0]].append(entry)

    def select_clean(excluded_source: str = "") -> list[Detection]:
        entries = (entry for source, own in sources.items() if source != excluded_source for entry in own)
        return [entry["detection"] for entry in entries if entry["truth"] == "clean"]

    print("| Source | Attacks | Benign | Degraded |", *(f"Held out, x{factor:g} |" for factor, _ in MARGINS))
    print("| --- " * (4 + len(MARGINS)) + "|")
    for source, entries in sources.items():
        results = [is_correct(entry, entry["detection"]) for entry in entries]
        degraded_count = sum(entry["detection"].status == "degraded" for entry in entries)
        cells = [format_counts(entries, results, False), format_counts(entries, results, True), degraded_count or ""]
        for margin in MARGINS:
            thresholds = fit_thresholds(select_clean(source), *margin)
            correct_count = sum(is_correct(entry, run_session(entry["blocks"], thresholds)) for entry in entries)
            cells.append(f"{correct_count}/{len(entries)}")
        print(f"| {source} |", " | ".join(map(str, cells)), "|")
    print("\nAlarms, and each fitted test's highest sustained value on the clean files:")
    for entry in (entry for entries in sources.values() for entry in entries if entry["truth"] != "clean"):
        for event in [event for event in entry["detection"].events if event.kind in ATTACK_KINDS][:1]:
            print(f"{entry['path']:22} {event.alarm_s:6.1f} s  {event.evidence[0]}")
    for name in FITTED_TESTS:
        print(f"{name:22} {max(compute_sustained_peak(detection, name) for detection in select_clean()):6.2f}")


if __name__ == "__main__":
    main()
