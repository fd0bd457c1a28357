"""A file on an HTTP server, read by range (RFC 9110, section 14)."""

import os
import re
import threading
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import requests

from lfnf.container.byte_sources import ByteRange, ByteSource, FileSource, open_byte_source
from lfnf.container.limits import Limits
from lfnf.container.remote.full_download import download_to_temporary_file
from lfnf.container.remote.http_client import (
    HttpClient,
    TransientError,
    create_status_error,
    iterate_body,
)
from lfnf.container.remote.transfer import REMOTE_INITIAL_READ_BYTES, REMOTE_MAX_GAP_BYTES, Transfer
from lfnf.errors import AccessError, ArgumentError, CorruptError

UNKNOWN_SIZE = -1
_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-(\d+)|\*)/(?:(\d+)|\*)", re.IGNORECASE)


def _parse_content_range(response: requests.Response) -> tuple[range, int | None]:
    """Return the byte offsets of the body, which may be none, and the file's size if stated."""
    match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", "").strip())
    first, last, size = match.groups() if match else (None, None, None)
    offsets = range(int(first), int(last) + 1) if first and last else range(0)
    return offsets, int(size) if size else None


def _get_content_encoding(response: requests.Response) -> str | None:
    encoding = response.headers.get("Content-Encoding", "").strip().lower()
    return None if encoding in ("", "identity") else encoding


class HttpSource(ByteSource):
    max_gap_bytes = REMOTE_MAX_GAP_BYTES
    initial_read_bytes = REMOTE_INITIAL_READ_BYTES

    def __init__(self, url: str, headers: dict[str, str], timeout: float, limits: Limits) -> None:
        if not (isinstance(timeout, int | float | np.number) and timeout > 0):
            raise ArgumentError(f"--timeout (timeout=) must be above 0 seconds, not {timeout!r}")
        self._url, self._headers, self._timeout, self._limits = url, headers, timeout, limits
        self.size, self._is_closed = UNKNOWN_SIZE, False
        self._local_copy: FileSource | None = None  # if the server ignores Range
        self._create_process_state()

    def _create_process_state(self) -> None:
        """A forked process must not share its parent's sockets or locks."""
        self._client = HttpClient(self._url, self._headers, self._timeout)
        self._download_lock, self._process_id = threading.Lock(), os.getpid()

    def _record_size(self, size: int) -> None:
        if self.size not in (UNKNOWN_SIZE, size):
            raise CorruptError(
                f"the file has changed since it was opened: from {self.size:,} to {size:,} bytes"
            )
        self.size = size

    def _download(self, response: requests.Response) -> None:
        length = None if _get_content_encoding(response) else response.raw.length_remaining
        with self._download_lock:
            if self._local_copy is None:
                copy = download_to_temporary_file(iterate_body(response), length, self._limits)
                try:
                    self._record_size(copy.size)
                except CorruptError:
                    copy.close()
                    raise
                self._local_copy = copy

    def _append_partial_content(
        self, response: requests.Response, start: int, stop: int, buffer: bytearray
    ) -> None:
        """A 206 response may begin before `start`, and end before or after `stop`."""
        if encoding := _get_content_encoding(response):
            raise AccessError(
                f"the server sent a range with Content-Encoding {encoding!r}, which cannot be "
                "decoded in parts; serve the file without compression"
            )
        offsets, size = _parse_content_range(response)
        if size is not None:
            self._record_size(size)
        if start not in offsets:
            raise AccessError(
                f"the server answered a request for bytes {start}-{stop - 1} with Content-Range "
                f"{response.headers.get('Content-Range')!r}"
            )
        position, stop = offsets.start, min(stop, offsets.stop)
        for chunk in iterate_body(response):
            buffer += chunk[max(start - position, 0) : stop - position]
            position += len(chunk)
            # A body that ends at `stop` is read to its end, so that the connection is reused.
            if position > stop or position == stop < offsets.stop:
                return
        if position < stop:
            raise TransientError("the connection failed (the response ended early)")

    def _fill_buffer(
        self,
        start: int,
        stop: int,
        buffer: bytearray,
        handle_full_body: Callable[[requests.Response], None],
    ) -> None:
        """Resume after the bytes that an earlier attempt left in `buffer`."""
        while self._local_copy is None:
            position = start + len(buffer)
            if self.size != UNKNOWN_SIZE:
                stop = min(stop, self.size)
            if position >= stop:
                return
            with self._client.get_response({"Range": f"bytes={position}-{stop - 1}"}) as response:
                if response.status_code == 206:
                    self._append_partial_content(response, position, stop, buffer)
                elif response.status_code == 200:
                    handle_full_body(response)
                    return
                elif response.status_code == 416:  # the file ends at or before `position`
                    if (size := _parse_content_range(response)[1]) is not None:
                        self._record_size(size)
                    return
                else:
                    raise create_status_error(response)

    def _fetch_range(self, byte_range: ByteRange) -> bytes:
        buffer = bytearray()
        self._client.run_with_retries(
            lambda: self._fill_buffer(*byte_range, buffer, self._download)
        )
        return bytes(buffer) if self._local_copy is None else self._local_copy.read([byte_range])[0]

    def _create_transfer(self) -> Transfer:
        if self._process_id != os.getpid():
            self._create_process_state()
        return Transfer(lambda: self._is_closed, self._timeout)

    def read(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        if self._local_copy is not None:
            return self._local_copy.read(ranges)
        return self._create_transfer().map(self._fetch_range, ranges)

    def stream(self, start: int, stop: int, consume: Callable[[bytes], object]) -> None:
        """If the server ignores Range, `consume` runs on another thread, as the body arrives."""
        if self._local_copy is not None:
            super().stream(start, stop, consume)
            return
        buffer, consumed_stop = bytearray(), start

        def consume_new_bytes(offset: int, data: bytes) -> None:
            """A retry repeats bytes, and a full body starts before `start`."""
            nonlocal consumed_stop
            if new_bytes := data[consumed_stop - offset :]:
                consumed_stop += len(new_bytes)
                consume(new_bytes)

        def consume_full_body(response: requests.Response) -> None:
            offset = 0
            for chunk in iterate_body(response):
                consume_new_bytes(offset, chunk)
                offset += len(chunk)

        fill_buffer = partial(self._fill_buffer, start, stop, buffer, consume_full_body)
        self._create_transfer().map(self._client.run_with_retries, [fill_buffer])
        consume_new_bytes(start, bytes(buffer))

    def resolve_size(self, expected_size: int) -> None:
        """Probe for the end of the file if every Content-Range has given its size as `*`."""
        if self.size != UNKNOWN_SIZE:
            return
        if tail := self.read([(expected_size - 1, expected_size + 1)])[0]:
            size = expected_size - 1 + len(tail)
        else:
            size = bisect_left(
                range(expected_size),
                True,
                key=lambda offset: not self.read([(offset, offset + 1)])[0],
            )
        if self.size == UNKNOWN_SIZE:  # a 416 response may have stated it
            self.size = size

    @property
    def full_download_bytes(self) -> int | None:
        return None if self._local_copy is None else self._local_copy.size

    def close(self) -> None:
        self._is_closed = True
        self._client.close()
        if self._local_copy is not None:
            self._local_copy.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return open_byte_source, (self._url, self._headers, self._timeout, self._limits)
