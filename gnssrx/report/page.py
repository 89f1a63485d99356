"""`write_report`: one self-contained HTML page, from a recording, tracks, a log or a directory of results."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date as Date
from pathlib import Path
from typing import Any, Unpack

import jinja2

from gnssrx import __version__
from gnssrx.analysis.detect.run import DEFAULT_FALSE_ALARMS_PER_HOUR
from gnssrx.analysis.overview import overview
from gnssrx.analysis.overview.result import Overview
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike, RecordingOptions, Source
from gnssrx.core.tracks import Tracks
from gnssrx.ingest.outputs import OutputTransaction
from gnssrx.report.artifact_page import build_artifact_page, find_artifact_file
from gnssrx.report.content import Page
from gnssrx.report.recording_page import build_recording_page
from gnssrx.report.style import save_figures

FIGURE_FORMATS = ("png", "pdf")

_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".z", ".zip")


@dataclass(frozen=True)
class Report:
    """`output` is None for standard output. `figures` are the files saved beside the page."""

    output: Path | None
    verdict: str
    figures: list[Path]


def write_report(
    source: Source | Tracks | Overview,
    output: PathLike | None = None,
    *,
    figures: str | None = None,
    baseline: Source | Tracks | None = None,
    nav: PathLike | Sequence[PathLike] | None = None,
    date: Date | str | None = None,
    false_alarms_per_hour: float = DEFAULT_FALSE_ALARMS_PER_HOUR,
    force: bool = False,
    progress: Callable[[float, float | None], None] | None = None,
    **options: Unpack[RecordingOptions],
) -> Report:
    """Write a verdict and its evidence as one self-contained HTML page.

    Args:
        source: A recording, tracks, a receiver's log, the result of `overview`, or the output directory of a study,
            an audit or a batch.
        output: The page; "-" is standard output. Default: NAME.report.html in the working directory.
        figures: "png" or "pdf", to save each figure as well, in the directory PAGE.figures.
        baseline: As in `overview`.
        nav: As in `overview`.
        date: As in `overview`.
        false_alarms_per_hour: As in `overview`.
        force: Whether existing outputs may be replaced.
        progress: As in `overview`.
    """
    if figures not in (None, *FIGURE_FORMATS):
        raise GnssrxError(f"Invalid figures={figures!r}: use {' or '.join(FIGURE_FORMATS)}.")
    is_standard_output = output == "-"
    path = Path(f"{_get_stem(source)}.report.html" if output is None or is_standard_output else output)
    if not path.is_dir() and path.suffix.lower() not in (".html", ".htm"):
        raise GnssrxError(f"Invalid output={path}: the name must end in .html. For image files, set `figures`.")
    figure_directory = path.parent / f"{path.stem}.figures"
    with OutputTransaction(force=force, inputs=[source, baseline, nav]) as outputs:
        page_path = None if is_standard_output else outputs.claim_file(path)
        staging_directory = outputs.claim_directory(figure_directory if figures else None)
        if isinstance(source, str | os.PathLike) and (file := find_artifact_file(source)):
            page = build_artifact_page(file)
        elif isinstance(source, Overview):
            page = build_recording_page(source)
        else:
            detection_options: dict[str, Any] = {
                "baseline": baseline,
                "nav": nav,
                "false_alarms_per_hour": false_alarms_per_hour,
            }
            page = build_recording_page(overview(source, date=date, progress=progress, **detection_options, **options))
        (page_path.write_bytes if page_path else sys.stdout.buffer.write)(_render_page(page))
        saved = save_figures(page.figures, staging_directory, figures) if figures and staging_directory else []
    return Report(None if is_standard_output else path, page.verdict, [figure_directory / file.name for file in saved])


def _render_page(page: Page) -> bytes:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gnssrx.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # The library's messages name parameters, and the page speaks of the command's options.
    templates.filters["as_options"] = lambda message: re.sub(r"`(nav|date|baseline|systems)`", r"--\1", message)
    text = templates.get_template(page.template).render(page.content, verdict=page.verdict, version=__version__)
    return text.encode(errors="replace")


def _get_stem(source: Any) -> str:
    name = source.source if isinstance(source, Tracks | Overview) else source
    if not isinstance(name, str | os.PathLike) or name == "-":
        return "samples"
    path = Path(name).resolve() if Path(name).is_dir() else Path(name)
    if path.is_dir():
        return path.name
    return Path(path.stem if path.suffix.lower() in _COMPRESSION_SUFFIXES else path.name).stem.removesuffix(".tracks")
