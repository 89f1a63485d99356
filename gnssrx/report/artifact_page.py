"""The content of the HTML page of a study, an audit or a batch."""

import collections
import importlib
import json
from pathlib import Path

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.artifact import Artifact, read_artifact
from gnssrx.report.content import FigureBlock, Page, Table
from gnssrx.report.images import render_png

_TITLES = {"batch": "Batch", "study": "Optimism-gap study", "audit": "Detector audit"}


def find_artifact_file(source: PathLike) -> Path | None:
    """Return `source` if it is an artifact, the artifact in it if it is a directory, or None."""
    path = Path(source)
    files = [file for kind in _TITLES if (file := path / f"{kind}.json").is_file()] if path.is_dir() else [path]
    if len(files) > 1:
        raise GnssrxError(f"{path} contains {' and '.join(file.name for file in files)}. Name one of those files.")
    return files[0] if files and files[0].suffix == ".json" and files[0].stem in _TITLES else None


def build_artifact_page(file: Path) -> Page:
    """Return the page of the artifact in `file`."""
    artifact = read_artifact(file, file.stem)
    try:
        return _build_page(file, artifact)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise GnssrxError(f"{file} is damaged ({error!r}). Write it again with `gnssrx {file.stem}`.") from error


def _build_page(file: Path, artifact: Artifact) -> Page:
    kind, verdicts = file.stem, artifact["verdicts"]
    text_module = importlib.import_module(f"gnssrx.report.{kind}_text")
    figures = importlib.import_module(f"gnssrx.report.{kind}_figures").figures(artifact)
    counts = collections.Counter(verdict["status"] for verdict in verdicts.values())
    headline = f"Claims: {', '.join(f'{count} {status}' for status, count in counts.items()) or 'none tested'}."
    content = {
        "title": file.resolve().parent.name,
        "status": "results",
        "label": _TITLES[kind],
        "facts": {},
        "verdicts": verdicts,
        "notes": [*(text_module.format_failures(artifact) if kind == "batch" else ()), *artifact["notes"]],
        "table": Table(*text_module.build_main_table(artifact)),
        "plates": [FigureBlock(name, figure.get_suptitle(), render_png(figure)) for name, figure in figures.items()],
        "text": text_module.format_artifact(artifact),
        "configuration": json.dumps(artifact["configuration"], indent=2, ensure_ascii=False),
        "provenance": [
            f"Source: {file}, written by gnssrx {artifact['engine_version']}.",
            f"Configuration hash: {artifact['configuration_hash']}.",
        ],
    }
    return Page("artifact.html", headline, content, figures)
