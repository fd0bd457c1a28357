"""Reads a file's index, and then any of its blocks, verifying every checksum."""

import hashlib
import threading
from collections.abc import Iterable

from lfnf.container.byte_sources import ByteSource
from lfnf.container.file_index import PREAMBLE_BYTES, Extent, get_header_extent, read_file_index
from lfnf.container.limits import Limits
from lfnf.errors import CorruptError, require


class BlockReader:
    """Reads the blocks of `source`, which may be a prefix of a file if `partial` is true.

    The constructor reads and validates the head, and raises an LfnfError if it cannot.
    """

    def __init__(self, source: ByteSource, limits: Limits, partial: bool) -> None:
        self.source, self.limits, self.partial = source, limits, partial
        [self._prefix] = source.read([(0, max(source.initial_read_bytes, PREAMBLE_BYTES))])
        self._fetched_bytes, self._lock = len(self._prefix), threading.Lock()
        extent = get_header_extent(self._prefix, limits)
        [head] = self._read_extents([extent])
        self.file_index = read_file_index(extent, head, limits)
        # The index holds every chunk's checksum, so this identifies the whole file.
        self.header_digest = hashlib.sha256(head).digest()
        source.resolve_size(self.file_index.file_bytes)
        self.header = self.file_index.header
        require(source.size <= self.file_index.file_bytes, "nothing follows the last chunk")
        if not partial:
            self.require_complete()

    def require_complete(self) -> None:
        """Raise CorruptError if the source is shorter than the file that its index describes."""
        if self.source.size < self.file_index.file_bytes:
            raise CorruptError(
                f"the file is cut short: it has {self.source.size:,} of "
                f"{self.file_index.file_bytes:,} "
                "bytes; --partial (partial=True) decodes what there is"
            )

    @property
    def bytes_read(self) -> int:
        """The number of bytes that have been fetched from the source."""
        return self.source.full_download_bytes or self._fetched_bytes

    def reset_after_fork(self) -> None:
        """Replace the lock, which another thread of the parent process may have held."""
        self._lock = threading.Lock()

    def has_block(self, slot: int) -> bool:
        """Return whether the block in `slot` is within the source, or is not in the index."""
        extent = self.file_index.block_extents.get(slot)
        return extent is None or extent.stop <= self.source.size

    def _read_extents(self, extents: list[Extent]) -> list[bytes]:
        """Return the bytes of `extents`, which are in file order. Nearby ones share one read."""
        prefix_bytes = len(self._prefix)
        spans: list[list[int]] = []
        span_indices = []
        for extent in extents:
            if not spans or extent.start > spans[-1][1] + self.source.max_gap_bytes:
                spans.append([extent.start, extent.stop])
            spans[-1][1] = extent.stop
            span_indices.append(len(spans) - 1)
        missing_ranges = [
            (max(start, prefix_bytes), stop)
            for start, stop in spans
            if stop > max(start, prefix_bytes)
        ]
        fetched = self.source.read(missing_ranges) if missing_ranges else []
        with self._lock:
            self._fetched_bytes += sum(map(len, fetched))
        tails = iter(fetched)
        span_data = [
            self._prefix[start:stop] + (next(tails) if stop > max(start, prefix_bytes) else b"")
            for start, stop in spans
        ]
        return [
            span_data[i][extent.start - spans[i][0] : extent.stop - spans[i][0]]
            for extent, i in zip(extents, span_indices, strict=True)
        ]

    def read_chunks(self, extents: Iterable[Extent]) -> dict[Extent, bytes]:
        """Return the verified bytes of each of `extents`. Raises CorruptError or AccessError."""
        ordered = sorted(extents, key=lambda extent: (extent.start, extent.stop))
        return {
            extent: extent.verify(data)
            for extent, data in zip(ordered, self._read_extents(ordered), strict=True)
        }

    def read_blocks(self, slots: Iterable[int]) -> dict[int, bytes]:
        """Return, by slot, the verified bytes of those of `slots` that the index lists.

        Raises CorruptError or AccessError.
        """
        extents = {
            slot: self.file_index.block_extents[slot]
            for slot in slots
            if slot in self.file_index.block_extents
        }
        chunks = self.read_chunks(extents.values())
        return {slot: chunks[extent] for slot, extent in extents.items()}
