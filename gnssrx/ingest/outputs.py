"""The output mechanism of every command: claim before the work, and replace only after success.

    with OutputTransaction(force=force, inputs=[source, nav]) as outputs:
        path = outputs.claim_file(output)
        write_table(compute_table(source), path)

A claim is an exclusive `flock` on a file in a hidden staging directory, so it ends with its process.
"""

import contextlib
import errno
import functools
import logging
import os
import shutil
import sys
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, Self, overload

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.input_files import FileId, get_file_id, identify_input_files

_STAGING_PREFIX = ".gnssrx-"
_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DESCRIPTOR_DIRECTORIES = (Path("/dev"), Path("/dev/fd"))

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Claim:
    """The caller writes `write_path`, which becomes `path`. `stale_patterns` is None for a file."""

    path: Path
    write_path: Path
    is_partial: bool = False
    initial_mtime_ns: int | None = None
    stale_patterns: Sequence[str] | None = None

    @property
    def is_written(self) -> bool:
        return _get_mtime_ns(self.write_path) not in (None, self.initial_mtime_ns)


class OutputTransaction:
    """A context manager that holds the outputs of one run. They are committed if its block raises no exception.

    Args:
        force: Whether existing outputs may be replaced.
        inputs: The run's sources, which are never replaced. See `identify_input_files`.
    """

    def __init__(self, *, force: bool, inputs: Iterable[Any] = ()) -> None:
        self._force, self._inputs = force, list(inputs)
        self._claims: list[_Claim] = []
        self._locked_paths: set[Path] = set()
        self._cleanup = contextlib.ExitStack()
        self._is_aborted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._cleanup:
            if error is None and not self._is_aborted:
                self._commit()
                return
            for claim in self._claims:
                if claim.is_partial and claim.is_written:
                    _logger.warning("%s is unchanged. This run's output is in %s.", claim.path, claim.write_path)
                elif error and claim.write_path == claim.path and claim.path.is_file():
                    _logger.warning("%s is incomplete. What was written so far is kept.", claim.path)
            if isinstance(error, OSError) and error.errno in _NO_SPACE_ERRNOS and self._claims:
                names = " or ".join(str(claim.path) for claim in self._claims)
                raise GnssrxError(f"{names} cannot be written: {os.strerror(error.errno)}.") from error

    def abort(self) -> None:
        """End as after an exception, for a failure that the caller reports in its result."""
        self._is_aborted = True

    @overload
    def claim_file(self, output: PathLike, *, parameter: str = ...) -> Path: ...
    @overload
    def claim_file(self, output: None, *, parameter: str = ...) -> None: ...
    def claim_file(self, output: PathLike | None, *, parameter: str = "output") -> Path | None:
        """Return the staging path to write instead of `output`. It has the same file name.

        None, "-", a device and a named pipe are returned as they are. Errors refer to `output` as `parameter`.
        """
        if output is None:
            return None
        path = Path(output)
        if self._is_stream(path, parameter):
            return path
        write_path = self._lock_file(path, parameter) / path.name
        self._claims.append(_Claim(path, write_path))
        return write_path

    def claim_growing_files(self, *outputs: PathLike) -> list[Path]:
        """Return the paths to write for outputs whose beginning is worth keeping after a failure or a kill.

        New files grow at their own paths. If one of them exists, all are written as NAME.partial.SUFFIX.
        """
        paths = [Path(output) for output in outputs]
        files = [path for path in paths if not self._is_stream(path, "output")]
        for path in files:
            self._lock_file(path, "output")
        is_partial = any(path.exists() for path in files)
        write_paths = {path: _get_partial_path(path) if is_partial else path for path in files}
        for path, write_path in write_paths.items():
            if is_partial:
                self._lock_file(write_path, "output")
            self._claims.append(_Claim(path, write_path, is_partial, _get_mtime_ns(write_path)))
        return [write_paths.get(path, path) for path in paths]

    @overload
    def claim_directory(self, output: PathLike, *, stale_patterns: Sequence[str] = ..., grows: bool = ...) -> Path: ...
    @overload
    def claim_directory(self, output: None, *, stale_patterns: Sequence[str] = ..., grows: bool = ...) -> None: ...
    def claim_directory(
        self, output: PathLike | None, *, stale_patterns: Sequence[str] = (), grows: bool = False
    ) -> Path | None:
        """Create the directory `output`, and return the staging directory whose files move into it on success.

        An empty directory needs no `force`. Existing files are kept, unless a new one has their name or they match a
        glob in `stale_patterns`. `grows` is as in `claim_growing_files`.
        """
        if output is None:
            return None
        path = Path(output)
        write_path = self._lock_directory(path, stale_patterns)
        is_partial = grows and any(_list_visible_entries(path))
        if is_partial:
            write_path = _get_partial_path(path.resolve())
            self._lock_directory(write_path, stale_patterns)
        elif grows:
            write_path = path
        self._claims.append(_Claim(path, write_path, is_partial, None, stale_patterns))
        return write_path

    @functools.cached_property
    def _input_ids(self) -> set[FileId]:
        return identify_input_files(self._inputs)

    def _reject_input(self, path: Path, parameter: str = "output") -> None:
        if path.is_file() and get_file_id(path) in self._input_ids:
            raise GnssrxError(f"{path} is an input and is never overwritten. Choose another `{parameter}`.")

    def _is_stream(self, path: Path, parameter: str) -> bool:
        if path == Path("-"):
            return True
        if path.is_dir():
            raise GnssrxError(f"{path} is a directory, but `{parameter}` must name a file.")
        self._reject_input(path, parameter)
        return path.exists() and (not path.is_file() or path.absolute().parent in _DESCRIPTOR_DIRECTORIES)

    def _lock_file(self, path: Path, parameter: str) -> Path:
        self._reject_input(path, parameter)
        _require_parent(path, parameter)
        staging_directory = self._lock(path, path.resolve().parent, parameter)
        if path.exists() and not self._force:
            raise GnssrxError(f"{path} exists. Choose another `{parameter}`, or replace it with force=True.")
        if path.exists() and not os.access(path, os.W_OK):
            raise GnssrxError(f"{path} cannot be written: Permission denied. Choose another `{parameter}`.")
        return staging_directory

    def _lock_directory(self, path: Path, stale_patterns: Sequence[str]) -> Path:
        if path.exists() and not path.is_dir():
            raise GnssrxError(f"{path} is a file, but `output` must name a directory.")
        _require_parent(path, "output")
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            self._cleanup.callback(_remove_if_empty, path)
        staging_directory = self._lock(path, path, "output")
        if not self._force and any(_list_visible_entries(path)):
            raise GnssrxError(f"{path} exists. Choose another `output`, or replace its files with force=True.")
        for stale_path in _list_matches(path, stale_patterns):
            self._reject_input(stale_path)
        return staging_directory

    def _lock(self, path: Path, parent_directory: Path, parameter: str) -> Path:
        """Lock `path`, and return an empty staging directory under `parent_directory`."""
        resolved_path = path.resolve()
        if resolved_path in self._locked_paths:
            raise GnssrxError(f"{path} is named for two outputs of this run. Choose another `{parameter}`.")
        self._locked_paths.add(resolved_path)
        directory = parent_directory / f"{_STAGING_PREFIX}{zlib.crc32(os.fsencode(resolved_path.name)):08x}"
        self._cleanup.callback(_remove_if_empty, directory)
        try:
            self._cleanup.callback(os.close, _acquire_lock(directory / "lock"))
        except BlockingIOError, FileExistsError:
            raise GnssrxError(f"{path} is being written by another run. Choose another `{parameter}`.") from None
        except OSError as error:
            raise GnssrxError(f"{path} cannot be written: {error.strerror}. Choose another `{parameter}`.") from error
        staging_directory = directory / "files"
        self._cleanup.callback((directory / "lock").unlink, missing_ok=True)
        self._cleanup.callback(shutil.rmtree, staging_directory, ignore_errors=True)
        shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed run
        staging_directory.mkdir()
        return staging_directory

    def _commit(self) -> None:
        moves: dict[Path, Path] = {}
        stale_paths: list[Path] = []
        for claim in self._claims:
            if claim.write_path == claim.path or not claim.is_written:
                continue
            if claim.stale_patterns is None:
                moves[claim.path] = claim.write_path
                continue
            patterns = claim.stale_patterns if claim.is_partial else ["**/*"]
            for file in _list_matches(claim.write_path, patterns):
                moves[claim.path / file.relative_to(claim.write_path)] = file
            stale_paths += _list_matches(claim.path, claim.stale_patterns)
        for path in moves:
            self._reject_input(path)
            if path.is_dir() or (path.exists() and not self._force):
                raise GnssrxError(f"{path} exists, and this run may not replace it. Choose another `output`.")
        for path, write_path in moves.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists():
                shutil.copymode(path, write_path)
            shutil.move(write_path, path.resolve())
        for path in set(stale_paths) - moves.keys():
            path.unlink()


def _acquire_lock(lock_path: Path) -> int:
    """Return a descriptor that holds the lock, or raise `BlockingIOError` (`FileExistsError` on Windows)."""
    if sys.platform == "win32":
        lock_path.parent.mkdir(exist_ok=True)
        return os.open(lock_path, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
    import fcntl

    while True:
        lock_path.parent.mkdir(exist_ok=True)
        # The previous holder removes the file and its directory, possibly between any two of these calls.
        with contextlib.suppress(FileNotFoundError), lock_path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if get_file_id(file.fileno()) == get_file_id(lock_path):
                return os.dup(file.fileno())


def _require_parent(path: Path, parameter: str) -> None:
    if not path.parent.is_dir():
        raise GnssrxError(
            f"{path}: the directory {path.parent} does not exist. Create it, or choose another `{parameter}`."
        )


def _get_partial_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}.partial{path.suffix}")


def _get_mtime_ns(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def _list_visible_entries(directory: Path) -> Iterable[Path]:
    return (path for path in directory.iterdir() if not path.name.startswith(_STAGING_PREFIX))


def _list_matches(directory: Path, patterns: Sequence[str]) -> list[Path]:
    return [path for pattern in patterns for path in directory.glob(pattern) if path.is_file()]


def _remove_if_empty(directory: Path) -> None:
    with contextlib.suppress(OSError):
        directory.rmdir()
