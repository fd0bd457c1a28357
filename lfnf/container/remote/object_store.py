"""A file in any store that fsspec has a driver for."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lfnf.common.extras import require_extra
from lfnf.common.urls import redact_urls
from lfnf.container.byte_sources import ByteRange, ByteSource, open_byte_source
from lfnf.container.remote.transfer import REMOTE_INITIAL_READ_BYTES, REMOTE_MAX_GAP_BYTES, Transfer
from lfnf.errors import AccessError, LfnfError, MissingExtraError


class ObjectStore(ByteSource):
    """Credentials and timeouts come from fsspec's configuration."""

    max_gap_bytes = REMOTE_MAX_GAP_BYTES
    initial_read_bytes = REMOTE_INITIAL_READ_BYTES

    def __init__(self, url: str) -> None:
        self._url, self._is_closed = url, False
        self.size = self._call_driver(self._inspect_file)

    def _inspect_file(self, filesystem: Any, path: str) -> int:
        """Record the path of a `file://` URL, and return the size."""
        if getattr(filesystem, "local_file", False):
            self.path = Path(path).absolute()
        return int(filesystem.size(path))

    def _call_driver[Result](self, function: Callable[[Any, str], Result]) -> Result:
        with require_extra("stores", "a URL that is not http or https"):
            import fsspec

        def call(url: str) -> Result:
            try:
                return function(*fsspec.url_to_fs(url))
            except ImportError as error:
                failure: LfnfError = MissingExtraError(redact_urls(str(error)))
            except Exception as error:  # each driver has exceptions of its own
                failure = AccessError(f"cannot read the file: {type(error).__name__}")
            raise failure  # not chained, because a driver's message may quote credentials

        return Transfer(lambda: self._is_closed).map(call, [self._url])[0]

    def read(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        starts, stops = [start for start, _ in ranges], [min(stop, self.size) for _, stop in ranges]
        return self._call_driver(
            lambda filesystem, path: filesystem.cat_ranges(
                [path] * len(ranges), starts, stops, on_error="raise"
            )
        )

    def close(self) -> None:
        self._is_closed = True

    def __reduce__(self) -> tuple[Any, ...]:
        return open_byte_source, (self._url,)
