"""The content of the page of a recording, tracks or a log."""

import math
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from gnssrx.analysis.detect.result import Detection
from gnssrx.analysis.overview.result import Overview
from gnssrx.pipeline.summary import describe_interference
from gnssrx.report.content import FigureBlock, Page, Table
from gnssrx.report.images import EmbeddedImage, render_png
from gnssrx.report.recording_figures import SECTIONS, Panel
from gnssrx.report.signal_figures import SYSTEM_NAMES
from gnssrx.report.text import format_number
from gnssrx.report.time_axes import NARROW_IN, WIDE_IN, NothingToDrawError, set_width

_MAX_EVENT_COUNT = 200
_STATUS_LABELS = {"attacked": "Attacked", "degraded": "Degraded", "clean": "No attack found", "unknown": "Cannot tell"}


class _Section(NamedTuple):
    title: str
    blocks: list[FigureBlock]
    absence_reason: str


def build_recording_page(overview: Overview) -> Page:
    figures: dict[str, Figure] = {}
    detection = overview.detection
    content = {
        "title": PurePath(overview.source).name or overview.source,
        "status": detection.status,
        "label": _STATUS_LABELS[detection.status],
        "detection": detection,
        "max_event_count": _MAX_EVENT_COUNT,
        "facts": _list_facts(overview),
        "sections": [_build_section(overview, title, panels, figures) for title, panels in SECTIONS.items()],
        "satellites": _build_satellite_table(overview),
        "tests": _build_test_table(detection),
        "receiver_events": overview.receiver_events,
        "provenance": _list_provenance(overview),
    }
    return Page("recording.html", detection.verdict, content, figures)


def _build_section(overview: Overview, title: str, panels: list[Panel], figures: dict[str, Figure]) -> _Section:
    blocks, absence_reason = [], ""
    for panel in panels:
        try:
            figure = figures[panel.name] = panel.draw_figure(overview)
        except NothingToDrawError as error:
            absence_reason = str(error) if panel is panels[0] else absence_reason
            continue
        wide, narrow = render_png(figure), _render_narrow(figure) if panel.layout == "time" else None
        blocks.append(FigureBlock(panel.name, panel.caption, wide, narrow, panel.layout))
    return _Section(title, blocks, absence_reason)


def _render_narrow(figure: Figure) -> EmbeddedImage:
    set_width(figure, NARROW_IN)
    image = render_png(figure)
    set_width(figure, WIDE_IN)
    return image


def _list_facts(overview: Overview) -> dict[str, str]:
    facts = {"Duration": _format_duration(overview.end_s - overview.start_s)}
    if overview.gps_time:
        facts["Start, GPS time"] = f"{overview.gps_time:%Y-%m-%d %H:%M:%S}"
    letters = [row.satellite[:1] for row in overview.satellites]
    counts = [f"{letters.count(system)} {name}" for system, name in SYSTEM_NAMES.items() if system in letters]
    facts["Satellites"] = ", ".join(counts) or "none with a C/N0"
    if samples := overview.samples:
        facts["Samples"] = f"{samples.description.rate_hz / 1e6:g} Msps, {samples.description.format}"
        if interference := describe_interference(samples.interference):
            facts["Interference"] = interference
    if route := overview.route:
        facts["Reference position"] = _format_position(route.latitude_deg, route.longitude_deg, route.height_m)
    if spoofed_systems := overview.detection.spoofed_systems:
        facts["Spoofed systems"] = _format_systems(spoofed_systems)
    if fix := overview.detection.authentic_fix:
        position = _format_position(fix.latitude_deg, fix.longitude_deg, fix.height_m)
        facts[f"Position from {_format_systems(fix.systems)}"] = position
    return facts


def _format_systems(systems: tuple[str, ...]) -> str:
    return ", ".join(SYSTEM_NAMES.get(system, system) for system in systems)


def _format_position(latitude_deg: float, longitude_deg: float, height_m: float) -> str:
    return f"{latitude_deg:.5f}°, {longitude_deg:.5f}°, {height_m:z.0f} m"


def _format_duration(duration_s: float) -> str:
    if duration_s < 120:
        return f"{duration_s:.3g} s"
    minutes, seconds = divmod(round(duration_s), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _build_satellite_table(overview: Overview) -> Table:
    header = ("Satellite", "Observed (s)", "Median C/N0 (dB-Hz)", "Highest elevation (°)", "Events")
    rows = [
        (
            name,
            format_number(observed_s, 1 if observed_s < 1000 else 0),
            format_number(cn0_dbhz, 1),
            format_number(elevation_deg, 0),
            ", ".join(kinds) or "-",
        )
        for name, observed_s, cn0_dbhz, elevation_deg, kinds in overview.satellites
    ]
    filled_columns = [index for index, cells in enumerate(zip(*rows, strict=True)) if set(cells) != {"-"}]
    return Table(
        [header[index] for index in filled_columns], [[row[index] for index in filled_columns] for row in rows]
    )


def _build_test_table(detection: Detection) -> Table:
    rows = []
    for name, score in detection.scores.items():
        maximum = np.fmax.reduce(score.values, initial=np.nan)
        values = ("-" if math.isnan(value) else f"{value:z.3g} {score.unit}" for value in (score.threshold, maximum))
        rows.append((name, score.meaning, *values))
    return Table(("Test", "Statistic", "Threshold", "Maximum"), rows)


def _list_provenance(overview: Overview) -> list[str]:
    lines = [
        f"Source: {overview.source}, from {overview.start_s:g} to {overview.end_s:g} s.",
        f"Thresholds are set for {overview.detection.false_alarms_per_hour:g} false alarms per hour.",
    ]
    if samples := overview.samples:
        offsets_chips = samples.tap_offsets_chips
        lines.append(f"Samples: {samples.description.flags}, from {samples.description.decided_by}.")
        lines.append(f"{len(offsets_chips)} taps, from {offsets_chips.min():g} to {offsets_chips.max():g} chips.")
        if samples.settings.get("mitigate"):
            lines.append("Interference was mitigated before tracking.")
        if not samples.complete:
            lines.append("The tracks file is incomplete: tracking was interrupted, or is still running.")
    if route := overview.route:
        fixes = "all fixes" if math.isinf(route.reference_end_s) else f"the fixes before {route.reference_end_s:g} s"
        lines.append(f"Fixes use {_format_systems(route.systems)}. The reference position and clock are from {fixes}.")
    elif overview.reported_fixes:
        lines.append(f"The fixes are the receiver's own. None could be computed: {overview.no_fix_reason}")
    return lines
