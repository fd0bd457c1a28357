"""Detection of source files that change while a light field is open."""

import os
from collections.abc import Iterable
from pathlib import Path

from lfnf.errors import SourceError


def _get_version(path: Path) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class FileGuard:
    """A reusable context that fails on exit if a file has changed since it was added.

    The check follows the read, so it also detects a write that is concurrent with the read.
    """

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._versions = {path: _get_version(path) for path in paths}

    def add_path(self, path: Path) -> None:
        """Record the current version of `path`, unless it is already guarded."""
        self._versions.setdefault(path, _get_version(path))

    def get_paths(self) -> tuple[Path, ...]:
        """Return the absolute paths of the guarded files."""
        return tuple(path.absolute() for path in self._versions)

    def __enter__(self) -> None:
        return

    def __exit__(self, *exception: object) -> None:
        for path, version in self._versions.items():
            try:
                is_unchanged = _get_version(path) == version
            except FileNotFoundError:
                is_unchanged = False
            if not is_unchanged:
                raise SourceError(f"{path} was changed, replaced or removed while it was open")
