"""Digests of source code, which key the caches of compiled kernels, measurements and forecasters."""

import functools
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# ruff rejects relative imports. A regular expression takes a twentieth of the start-up time of `ast.parse`.
_IMPORT = re.compile(rb"(?:from gnssrx([\w.]*) import (\([^)]*\)|.*)|import gnssrx([\w.]+))")


@functools.cache
def _read_module(path: Path) -> tuple[bytes, tuple[Path, ...]]:
    """Return the digest of one file, and the files of the gnssrx modules that it imports at any indentation."""
    source = path.read_bytes()
    return hashlib.sha256(source).digest(), tuple(_find_imported_files(source))


@functools.cache
def _find_module_file(relative_name: str) -> Path | None:
    stem = _PACKAGE_DIRECTORY.joinpath(*relative_name.split("."))
    return next((path for path in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py") if path.is_file()), None)


def _find_imported_files(source: bytes) -> Iterator[Path]:
    for from_module, names, plain_module in _IMPORT.findall(source):
        module_name = (from_module or plain_module).decode()
        if (path := _find_module_file(module_name)) is None:
            continue
        yield path
        if path.name == "__init__.py":  # the imported names may be submodules
            submodule_names = (f"{module_name}.{name}" for name in re.findall(r"\w+", names.decode()))
            yield from filter(None, map(_find_module_file, submodule_names))


@functools.cache
def compute_source_digest(*paths: Path) -> str:
    """Return a digest of the modules at `paths` and of every gnssrx module that they import, directly or not."""
    pending, digests = list(paths), {}
    while pending:
        if (path := pending.pop()) not in digests:
            digests[path], imported_paths = _read_module(path)
            pending += imported_paths
    return hashlib.sha256(b"".join(sorted(digests.values()))).hexdigest()
