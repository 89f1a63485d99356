"""Artifacts: the versioned JSON documents that hold the results of a study, an audit or a batch."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gnssrx import __version__
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike

FORMAT_VERSION = 1

type Artifact = dict[str, Any]


def create_artifact(kind: str, configuration: Mapping[str, Any], results: Mapping[str, Any]) -> Artifact:
    """Return `results` with their provenance, as JSON values: NumPy types become Python's, and NaN becomes None."""
    settings = _convert_to_json_values(configuration)
    return {
        "format": f"gnssrx.{kind}",
        "format_version": FORMAT_VERSION,
        "engine_version": __version__,
        "configuration_hash": hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16],
        "configuration": settings,
        **_convert_to_json_values(results),
    }


def get_artifact_kind(artifact: Artifact) -> str:
    """Return "study", "audit" or "batch"."""
    return str(artifact["format"]).removeprefix("gnssrx.")


def write_artifact(artifact: Artifact, output_directory: Path) -> None:
    """Write `artifact` as KIND.json into the existing `output_directory`."""
    text = json.dumps(artifact, indent=1, allow_nan=False)
    (output_directory / f"{get_artifact_kind(artifact)}.json").write_text(text, encoding="utf-8")


def read_artifact(path: PathLike, kind: str) -> Artifact:
    """Read an artifact of `kind` from `path`, which is its file or its directory."""
    file = Path(path, f"{kind}.json") if Path(path).is_dir() else Path(path)
    try:
        artifact = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise GnssrxError(f"{file} cannot be read ({error}). Write it again with `gnssrx {kind}`.") from None
    if not isinstance(artifact, dict) or artifact.get("format") != f"gnssrx.{kind}":
        raise GnssrxError(f"{file} was not written by `gnssrx {kind}`.")
    if artifact.get("format_version") != FORMAT_VERSION:
        raise GnssrxError(
            f"{file} has format version {artifact.get('format_version')}, and this gnssrx reads {FORMAT_VERSION}. "
            f"Write it again with `gnssrx {kind}`."
        )
    return artifact


def _convert_to_json_values(value: Any) -> Any:
    return json.loads(json.dumps(value, default=lambda array: array.tolist()), parse_constant=lambda _: None)
