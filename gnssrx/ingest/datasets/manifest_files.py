"""Match a manifest's file patterns, and group the matches into recordings."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

_SIDECAR_SUFFIXES = (".sigmf-meta", ".sdrx", ".smfx", ".xml", ".tag", ".ini", ".hdr")


def match_pattern(root: Path, pattern: str) -> list[Path]:
    """Return the paths under `root` that match `pattern`. A name that exists is literal, even with brackets."""
    literal = Path(pattern).expanduser()
    if os.path.exists(root / literal):  # noqa: PTH110 - Path.exists raises on a name that is too long.
        return [root / literal]
    return sorted(root / name for name in glob.glob(str(literal), root_dir=root, recursive=True))  # noqa: PTH207


def group_recordings(paths: Sequence[Path], join: str, root: Path) -> list[tuple[str, list[Path]]]:
    """Return the name and the files of each recording. `join` is "none", "folder" or "all"."""
    paths = _drop_companion_files(paths)
    if join == "all" and len(paths) > 1:
        return [(f"{format_relative_path(paths[0], root)} and {len(paths) - 1} more", paths)]
    groups: dict[Path, list[Path]] = {}
    for path in paths:
        groups.setdefault(path.parent if join == "folder" else path, []).append(path)
    return [(format_relative_path(path, root), members) for path, members in groups.items()]


def format_relative_path(path: Path, root: Path) -> str:
    """Return `path` with forward slashes, relative to `root` if it is inside it."""
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _drop_companion_files(paths: Sequence[Path]) -> list[Path]:
    """A broad pattern also matches a recording's sidecar, and the .mat copy of a GNSS-SDR dump."""
    data_paths = [path for path in paths if path.suffix.lower() not in _SIDECAR_SUFFIXES]
    data_names = {name for path in data_paths for name in (path, path.with_suffix(""))}
    return [
        path
        for path in paths
        if not (path.suffix.lower() in _SIDECAR_SUFFIXES and path.with_suffix("") in data_names)
        and not (path.suffix == ".mat" and path.with_suffix(".dat") in data_names)
    ]
