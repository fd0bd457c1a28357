"""Private directories in which outputs are written, and the removal of abandoned ones.

A staging directory is named `.lfnf-HOST-RANDOM.part`. Its process holds a lock on the file `lock`
in it, which the operating system releases however the process ends.
"""

import hashlib
import os
import re
import secrets
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

MAX_IDLE_SECONDS = 24 * 3600  # where a free lock does not prove that the process has ended
_NAME = re.compile(r"\.lfnf-(?:(?P<host_id>[0-9a-f]{8})-)?[0-9a-f]{12}\.part")
_LOCK_NAME = "lock"
_MARKER_NAME = "locked"  # created once the lock is held
# On Windows, 0o700 sets an access control list that the outputs would keep after they are moved.
_DIRECTORY_MODE = 0o700 if os.name == "posix" else 0o777


def _get_host_id() -> str:
    return hashlib.sha256(os.fsencode(socket.gethostname())).hexdigest()[:8]


def _try_lock(file: IO[bytes]) -> bool:
    """Lock `file` until it is closed. Return False if it is locked already."""
    from filelock import lock_descriptor

    return lock_descriptor(file.fileno(), blocking=False)


def _is_abandoned(path: Path, host_id: str | None) -> bool:
    with suppress(OSError):  # the file system may have no locks
        if (path / _MARKER_NAME).exists():
            with (path / _LOCK_NAME).open("r+b") as lock_file:
                if not _try_lock(lock_file):
                    return False
            # A shared file system may keep locks per host, as NFS does with `nolock`.
            if host_id == _get_host_id():
                return True
    last_write_time = max(entry.lstat().st_mtime for entry in (path, *path.rglob("*")))
    return time.time() - last_write_time > MAX_IDLE_SECONDS


def _remove_abandoned(parent: Path) -> None:
    for path in parent.glob(".lfnf-*.part"):
        with suppress(OSError):  # it may belong to another user, or be removed meanwhile
            match = _NAME.fullmatch(path.name)
            if match and not path.is_symlink() and _is_abandoned(path, match["host_id"]):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield an empty directory below `parent` that other users cannot reach, then remove it."""
    _remove_abandoned(parent)
    root = parent / f".lfnf-{_get_host_id()}-{secrets.token_hex(6)}.part"
    try:
        root.mkdir(_DIRECTORY_MODE)
        with (root / _LOCK_NAME).open("wb") as lock_file:
            with suppress(OSError):  # the file system may have no locks
                if _try_lock(lock_file):
                    (root / _MARKER_NAME).touch()
            (directory := root / "data").mkdir()
            try:
                yield directory
            finally:  # while the lock is held, so that a kill meanwhile leaves the marker
                shutil.rmtree(directory, ignore_errors=True)
    finally:
        shutil.rmtree(root, ignore_errors=True)
