"""Decoding a file while it arrives."""

from collections.abc import Sequence
from typing import Any

from lfnf.container.byte_sources import MemorySource
from lfnf.container.file_index import PREAMBLE_BYTES, get_header_extent
from lfnf.container.limits import Limits
from lfnf.decoder.cache import Cache
from lfnf.decoder.light_field import LightField
from lfnf.decoder.process_context import DecoderSettings
from lfnf.errors import CorruptError, require


class IncrementalDecoder:
    """Receives a file's bytes in order. Once `ready`, `light_field` renders what has arrived.

    The keywords are those of `lfnf.open`. One thread may call `feed` while others render.
    """

    def __init__(
        self,
        *,
        cache_bytes: int | None = None,
        cache: Cache | None = None,
        threads: int | None = None,
        backend: str = "auto",
        providers: Sequence[Any] | None = None,
        limits: Limits | None = None,
    ) -> None:
        self._data, self._limits = bytearray(), limits or Limits()
        self._settings = DecoderSettings(cache_bytes, cache, threads, backend, providers)
        self._field: LightField | None = None
        self._required_bytes = 0

    def feed(self, data: bytes) -> bool:
        """Append `data` to the file, and return `ready`.

        Raises `MalformedError` if `data` runs past the end of the file, and what `lfnf.open`
        raises if it completes an invalid header.
        """
        fits_file = self._field is None or len(self._data) + len(data) <= self._field.file_size
        require(fits_file, "nothing follows the last chunk")
        self._data += data
        if self._field is None and len(self._data) >= PREAMBLE_BYTES:
            header_extent = get_header_extent(bytes(self._data[:PREAMBLE_BYTES]), self._limits)
            if len(self._data) >= header_extent.stop:
                field = LightField(MemorySource(self._data), self._limits, True, self._settings)
                self._required_bytes, self._field = field.info().required_bytes, field
        return self.ready

    @property
    def ready(self) -> bool:
        """Whether enough of the file has arrived to render."""
        return self._field is not None and len(self._data) >= self._required_bytes

    @property
    def complete(self) -> bool:
        """Whether all of the file has arrived."""
        return self._field is not None and self._field.complete

    @property
    def light_field(self) -> LightField:
        """One object, whose quality rises with each `feed`. Raises `CorruptError` if too early."""
        if self._field is None:
            raise CorruptError(
                f"the header has not arrived: there are only {len(self._data)} bytes"
            )
        return self._field
