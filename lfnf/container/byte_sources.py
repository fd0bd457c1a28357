"""Sources of a file's bytes, which are read by range."""

import io
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from lfnf.common.urls import is_url, redact_url
from lfnf.container.limits import Limits
from lfnf.errors import AccessError, ArgumentError, name_errors

DEFAULT_TIMEOUT_SECONDS = 30.0  # of a remote read that makes no progress

ByteRange = tuple[int, int]  # start and stop offsets


class ByteSource(ABC):
    """Random access to the bytes of a file. Implementations are thread-safe."""

    size: int  # in bytes; valid after `resolve_size`
    name: str | None = None  # for messages: a path, or a redacted URL
    path: Path | None = None  # absolute, if the bytes come from a local file
    max_gap_bytes = 0  # ranges that are at most this far apart are cheaper to read as one
    initial_read_bytes = 0  # read speculatively on opening, as they may hold the entire head

    @abstractmethod
    def read(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        """Return the bytes of each of `ranges`, truncated at the end of the file.

        Raises AccessError if the file cannot be read.
        """

    def stream(self, start: int, stop: int, consume: Callable[[bytes], object]) -> None:
        """Pass the bytes from `start` to `stop` to `consume`, in order. Raises as `read` does.

        A source that cannot be read by range continues to the end of the file.
        """
        consume(self.read([(start, stop)])[0])

    def resolve_size(self, expected_size: int) -> None:  # noqa: B027
        """Set `size` if reading has not done so. It may be capped at `expected_size` + 1."""

    @property
    def full_download_bytes(self) -> int | None:
        """The file's size if it could not be read by range and was downloaded, else None."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release any file or connection that the source owns."""


class MemorySource(ByteSource):
    """Bytes in memory. If `data` is a bytearray, the caller may append to it."""

    def __init__(self, data: bytes | bytearray) -> None:
        self.data = data

    @property
    def size(self) -> int:  # type: ignore[override]
        return len(self.data)

    def read(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        return [bytes(self.data[start:stop]) for start, stop in ranges]


class FileSource(ByteSource):
    """A seekable binary file, from its current position to its end."""

    def __init__(self, file: BinaryIO, *, owns_file: bool = False) -> None:
        self._file, self._owns_file, self._lock = file, owns_file, threading.Lock()
        self._start_offset = file.tell()
        self.size = file.seek(0, os.SEEK_END) - self._start_offset
        file.seek(self._start_offset)
        # Forked processes share a file's position; pread does not use it.
        self._supports_pread = hasattr(os, "pread") and isinstance(
            getattr(file, "raw", file), io.FileIO
        )

    def _read_range(self, start: int, stop: int) -> bytes:
        byte_count = max(min(stop, self.size) - start, 0)
        if self._supports_pread:
            return os.pread(self._file.fileno(), byte_count, self._start_offset + start)
        with self._lock:
            self._file.seek(self._start_offset + start)
            return self._file.read(byte_count)

    def read(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        try:
            return [self._read_range(*byte_range) for byte_range in ranges]
        except (OSError, ValueError) as error:
            raise AccessError(f"cannot read the file: {error}") from error

    def close(self) -> None:
        if self._owns_file:
            self._file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._owns_file and self.path:
            return open_byte_source, (self.path,)
        with name_errors(self.name):
            return (
                MemorySource,
                (self.read([(0, self.size)])[0],),
                {"name": self.name, "path": self.path},
            )


def _open_url(url: str, headers: dict[str, str], timeout: float, limits: Limits) -> ByteSource:
    if url.lower().startswith(("http://", "https://")):
        from lfnf.container.remote.http_source import HttpSource

        return HttpSource(url, headers, timeout, limits)
    from lfnf.container.remote.object_store import ObjectStore

    return ObjectStore(url)


def _open_local(source: Any) -> ByteSource:
    if isinstance(source, bytes | bytearray | memoryview):
        return MemorySource(bytes(source))
    is_path = isinstance(source, str | os.PathLike)
    if not is_path and (isinstance(source, io.TextIOBase) or not hasattr(source, "read")):
        raise ArgumentError(
            f"cannot open a {type(source).__name__}: give a path, a URL, bytes or a binary file"
        )
    try:
        if is_path:
            return FileSource(open(source, "rb"), owns_file=True)
        return FileSource(source) if source.seekable() else MemorySource(source.read())
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
    raise AccessError(f"cannot read the file: {reason}")  # not chained: OSError quotes the name


def _get_location(source: object) -> str | None:
    """Return the path or URL that `source` is, or that a file object has as its name."""
    location = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fsdecode(location) if isinstance(location, str | bytes | os.PathLike) else None


def open_byte_source(
    source: object,
    headers: Mapping[str, str] | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    limits: Limits | None = None,
) -> ByteSource:
    """Open `source`: a path, a URL, bytes, a binary file, or a ByteSource, which is returned.

    `headers`, `timeout` (in seconds) and `limits` apply to HTTP. Raises ArgumentError for another
    type, AccessError if `source` cannot be read, and MissingExtraError if it needs a driver.
    """
    if isinstance(source, ByteSource):
        return source
    location = _get_location(source)
    with name_errors(name := location and redact_url(location)):
        if isinstance(source, str) and is_url(source):
            byte_source = _open_url(source, dict(headers or {}), timeout, limits or Limits())
        else:
            byte_source = _open_local(source)
            if location and os.path.exists(location):
                byte_source.path = Path(location).absolute()
    byte_source.name = name
    return byte_source
