"""Sequential download of a remote file while the viewer shows it."""

import threading
import time
from concurrent.futures import Future

from lfnf.container.byte_sources import ByteSource
from lfnf.decoder.incremental import IncrementalDecoder
from lfnf.decoder.light_field import LightField
from lfnf.errors import AccessError, CorruptError, name_errors

MIN_CHUNK_BYTES = 1 << 14  # the first request is small, so that the first frame is early
MAX_CHUNK_BYTES = 1 << 23  # the limit of the doubling
FAST_FETCH_SECONDS = 0.25  # a faster fetch doubles the size of the next chunk
MIN_RETRY_SECONDS = 1.0  # after a failure; it doubles with each further one
MAX_RETRY_SECONDS = 15.0


class BackgroundDownload:
    """Decodes `source` as a thread fetches it. `error` describes a failure that still lasts."""

    def __init__(self, source: ByteSource, backend: str = "auto") -> None:
        self._source, self._decoder = source, IncrementalDecoder(backend=backend)
        self.fetched_bytes, self.error = 0, ""
        self._ready_field, self._closed = Future[LightField](), threading.Event()
        threading.Thread(target=self._run_download, daemon=True).start()

    def wait_until_ready(self) -> LightField:
        """Return the light field once it can render. Its quality then rises as more arrives.

        Raises `LfnfError` if the start of the file is unreadable, invalid or truncated.
        """
        return self._ready_field.result()

    def close(self) -> None:
        """Stop the download, and close the source."""
        self._closed.set()
        self._source.close()

    def _feed_decoder(self, data: bytes) -> None:
        is_ready = self._decoder.feed(data)
        self.fetched_bytes, self.error = self.fetched_bytes + len(data), ""
        if is_ready and not self._ready_field.done():
            field = self._decoder.light_field
            if 0 <= self._source.size < field.file_size:
                raise CorruptError(f"the file is cut short: it has {self._source.size:,} bytes")
            field.source_name = self._source.name
            self._ready_field.set_result(field)

    def _fetch_remainder(self) -> None:
        chunk_bytes = MIN_CHUNK_BYTES
        while not self._decoder.complete:
            start, start_time = self.fetched_bytes, time.monotonic()
            self._source.stream(start, start + chunk_bytes, self._feed_decoder)
            if self.fetched_bytes == start:
                raise CorruptError(f"the file is cut short: it has {start:,} bytes")
            if time.monotonic() - start_time < FAST_FETCH_SECONDS:
                chunk_bytes = min(2 * chunk_bytes, MAX_CHUNK_BYTES)

    def _run_download(self) -> None:
        delay_seconds = MIN_RETRY_SECONDS
        while True:
            try:
                with name_errors(self._source.name):
                    return self._fetch_remainder()
            except Exception as error:
                if not self._ready_field.done():
                    return self._ready_field.set_exception(error)
                if not isinstance(error, AccessError):  # the file is invalid, or has changed
                    self.error = str(error)
                    return None
                is_repeated, self.error = bool(self.error), f"{error}; retrying"
            delay_seconds = 2 * delay_seconds if is_repeated else MIN_RETRY_SECONDS
            if self._closed.wait(min(delay_seconds, MAX_RETRY_SECONDS)):
                return None
