"""Object code in the user's cache directory. Any failure only means compiling again."""

import hashlib
import logging
import os
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs

_SOURCE_PACKAGES = "kernels", "program", "coding"  # the kernels, and the constants that they use
_DIGEST_BYTES = hashlib.sha256().digest_size

logger = logging.getLogger(__name__)


def _read_sources() -> list[bytes]:
    root = Path(__file__).parents[1]
    paths = (path for name in _SOURCE_PACKAGES for path in (root / name).rglob("*.py"))
    return [path.read_bytes() for path in sorted(paths)]


def _is_private(status: os.stat_result) -> bool:
    """Return whether only this user can have written a file. Windows has no such modes."""
    if os.name == "nt":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


class ObjectCache:
    """One file for each kernel, in a directory named after the sources and `build_key`.

    A file begins with a digest of that name, its own name and the code. An application that
    ships without the sources has no cache.
    """

    def __init__(self, build_key: str) -> None:
        sources = _read_sources()
        self._key = hashlib.sha256(b"\0".join([build_key.encode(), *sources])).hexdigest()
        root = platformdirs.user_cache_path("lfnf", appauthor=False)
        self._directory = root / "kernels" / self._key[:32] if sources else None

    def _compute_digest(self, name: str, object_code: bytes) -> bytes:
        return hashlib.sha256(f"{self._key} {name} ".encode() + object_code).digest()

    def read_object(self, name: str) -> bytes | None:
        """Return the code of the kernel `name`, or None if it is missing, damaged or foreign."""
        if self._directory is None:
            return None
        with suppress(OSError), (self._directory / name).open("rb") as file:
            if _is_private(os.fstat(file.fileno())):
                digest, object_code = file.read(_DIGEST_BYTES), file.read()
                if digest == self._compute_digest(name, object_code):
                    return object_code
        return None

    def write_object(self, name: str, object_code: bytes) -> None:
        """Store the code of the kernel `name` atomically, if the directory is writable."""
        import tempfile  # slow to import, and needed only after compiling

        if self._directory is None:
            return
        try:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._directory, delete_on_close=False) as file:
                file.write(self._compute_digest(name, object_code) + object_code)
                file.close()
                os.replace(file.name, self._directory / name)
        except OSError as error:
            logger.debug("cannot cache the kernel %s: %s", name, error)
