"""The layout of a file: the preamble, the head, then the chunks in index order.

The *head* is one Zstandard frame. It decompresses to the *descriptor*, which is the header followed
by the index.
"""

import io
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import construct as c
import numpy as np
import zstandard

from lfnf.container.header import Header
from lfnf.container.limits import Limits, get_resource_requirements
from lfnf.container.records import get_grammar
from lfnf.errors import (
    CorruptError,
    LfnfError,
    MalformedError,
    UnsupportedError,
    locate_errors,
    require,
)

MAGIC = b"\x89LFNF\r\n"
FORMAT_VERSION = 1
MAX_WINDOW_BYTES = 1 << 23  # of the Zstandard frame
DECOMPRESSION_STEP_BYTES = 256  # this much input decompresses to at most about 8 MiB
BLOCK_KIND = 0  # the chunk kind of a tensor's block. Unknown odd kinds may be skipped

PREAMBLE = c.Struct(
    "magic" / c.Bytes(len(MAGIC)), "version" / c.Byte, "size" / c.Int32ul, "crc" / c.Int32ul
)
PREAMBLE_BYTES: int = PREAMBLE.sizeof()
# The index is stored a byte column at a time, which gives zstd long runs of zeros.
INDEX_ENTRY = np.dtype([("kind", "u1"), ("slot", "<u4"), ("size", "<u4"), ("crc", "<u4")])


@dataclass(frozen=True)
class Chunk:
    """The payload of one chunk, with its index entry's `slot` and `kind`."""

    slot: int
    data: bytes
    kind: int = BLOCK_KIND


@dataclass(frozen=True)
class Extent:
    """A byte range of the file, with the CRC-32 of its content."""

    start: int
    stop: int
    crc: int

    def __str__(self) -> str:
        return f"bytes {self.start} to {self.stop}"

    def verify(self, data: bytes) -> bytes:
        """Return `data`, or raise CorruptError if its length or checksum is not this extent's."""
        if len(data) != self.stop - self.start:
            raise CorruptError(f"the file is cut short within {self}")
        if zlib.crc32(data) != self.crc:
            raise CorruptError(
                f"{self} fail their checksum: "
                "the file is damaged, or has changed since it was opened"
            )
        return data


@dataclass(frozen=True)
class FileIndex:
    """The parsed descriptor: the header, and the extent of every chunk."""

    header: Header
    resource_requirements: dict[str, int]  # the amount required, by the name of each limit
    block_extents: dict[int, Extent]  # by slot; an unlisted block of planes is all zeros
    skipped_extents: list[Extent]  # of the chunks of unknown odd kinds
    header_bytes: int  # of the preamble and the head
    file_bytes: int

    def get_tensor_extents(self, tensor_index: int) -> list[Extent]:
        """Return the extents of the tensor's blocks that the index lists, in slot order."""
        return [
            self.block_extents[slot]
            for slot in self.header.get_slots(tensor_index)
            if slot in self.block_extents
        ]

    @cached_property
    def required_bytes(self) -> int:
        """The length of the shortest prefix that can be rendered."""
        stop_offsets = [self.header_bytes]
        for slot, extent in self.block_extents.items():
            tensor_index, _, pass_index = self.header.locate_slot(slot)
            if pass_index < self.header.tensors[tensor_index].required:
                stop_offsets.append(extent.stop)
        return max(stop_offsets)


def serialise_index(chunks: Sequence[Chunk]) -> bytes:
    """Return the uncompressed index of `chunks`."""
    index = np.array(
        [(chunk.kind, chunk.slot, len(chunk.data), zlib.crc32(chunk.data)) for chunk in chunks],
        INDEX_ENTRY,
    )
    return index.view(np.uint8).reshape(-1, INDEX_ENTRY.itemsize).T.tobytes()


def serialise_file(header: Header, chunks: Sequence[Chunk]) -> bytes:
    """Return the file that holds `header` and `chunks`, in that order. Neither is validated."""
    header_data, index_data = get_grammar(Header).build(header), serialise_index(chunks)
    # Without the size, zstd would take 70 ms to clear tables for a large input.
    parameters = zstandard.ZstdCompressionParameters.from_level(
        19,
        source_size=max(len(header_data) + len(index_data), 1 << 19),
        window_log=MAX_WINDOW_BYTES.bit_length() - 1,
        write_content_size=False,
    )
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    # Separate zstd blocks let the header and the index each have their own statistics.
    head = compressor.compress(header_data) + compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    head += compressor.compress(index_data) + compressor.flush()
    preamble = {
        "magic": MAGIC,
        "version": FORMAT_VERSION,
        "size": len(head),
        "crc": zlib.crc32(head),
    }
    return b"".join([PREAMBLE.build(preamble), head, *(chunk.data for chunk in chunks)])


def get_header_extent(prefix: bytes, limits: Limits) -> Extent:
    """Return the extent of the head, given a `prefix` of the file of at least PREAMBLE_BYTES.

    Raises MalformedError, CorruptError, UnsupportedError or LimitError.
    """
    if not MAGIC.startswith(prefix[: len(MAGIC)]):
        raise MalformedError("not an lfnf file: it does not begin with the signature")
    if len(prefix) < PREAMBLE_BYTES:
        raise CorruptError(f"the file is cut short: it has only {len(prefix)} bytes")
    preamble = PREAMBLE.parse(prefix)
    if preamble.version != FORMAT_VERSION:
        raise UnsupportedError(
            f"the file has format version {preamble.version}; this lfnf reads {FORMAT_VERSION}"
        )
    limits.enforce("header_bytes", preamble.size)
    return Extent(PREAMBLE_BYTES, PREAMBLE_BYTES + preamble.size, preamble.crc)


def _decompress_head(head: bytes, limits: Limits) -> bytes:
    """Return the descriptor. Small steps bound the output, whatever size the frame declares."""
    frame, descriptor = zstandard.ZstdDecompressor().decompressobj(), bytearray()
    rule, offset = "the head is one Zstandard frame", 0
    require(head.startswith(zstandard.FRAME_HEADER), rule)  # and so is not skippable
    try:
        # zstd's own limit on the window does not apply to a frame that it decodes in one call.
        require(zstandard.get_frame_parameters(head).window_size <= MAX_WINDOW_BYTES, rule)
        while offset < len(head) and not frame.eof:
            descriptor += frame.decompress(head[offset : offset + DECOMPRESSION_STEP_BYTES])
            offset += DECOMPRESSION_STEP_BYTES
            limits.enforce("header_bytes", len(descriptor))
    except zstandard.ZstdError as error:
        raise MalformedError(f"malformed file: {rule}") from error
    require(frame.eof and not frame.unused_data and offset >= len(head), rule)
    return bytes(descriptor)


def read_file_index(extent: Extent, head: bytes, limits: Limits) -> FileIndex:
    """Verify, parse and validate `head`, the bytes at the `extent` from `get_header_extent`.

    Raises CorruptError, MalformedError, UnsupportedError or LimitError.
    """
    descriptor = _decompress_head(extent.verify(head), limits)
    requirements = {"header_bytes": max(len(head), len(descriptor)), "items": 0}

    def record_items(item_count: int) -> None:
        requirements["items"] += item_count
        limits.enforce("items", requirements["items"])

    stream = io.BytesIO(descriptor)
    try:
        header: Header = get_grammar(Header).parse_stream(stream, record_items=record_items)
    except (c.ConstructError, UnicodeError, MalformedError, UnsupportedError) as error:
        with locate_errors(f"before byte {stream.tell()} of the decompressed descriptor"):
            require(isinstance(error, LfnfError), "the header follows its grammar")
            raise
    for name, requested_value in get_resource_requirements(header):
        limits.enforce(name, requirements.setdefault(name, requested_value))
    columns = np.frombuffer(stream.read(), np.uint8)
    require(len(columns) % INDEX_ENTRY.itemsize == 0, "the index has whole entries")
    index = (
        np.ascontiguousarray(columns.reshape(INDEX_ENTRY.itemsize, -1).T).ravel().view(INDEX_ENTRY)
    )

    block_extents: dict[int, Extent] = {}
    skipped_extents, offset = [], extent.stop
    for kind, slot, size, crc in index.tolist():
        if kind == BLOCK_KIND:
            require(
                slot < header.first_slots[-1] and slot not in block_extents,
                "a block has its own slot",
            )
            block_extents[slot] = Extent(offset, offset + size, crc)
        elif kind % 2:
            skipped_extents.append(Extent(offset, offset + size, crc))
        else:
            raise UnsupportedError(f"the file has a chunk of kind {kind}, which needs a newer lfnf")
        offset += size
    is_listed = (
        slot in block_extents
        for tensor_index in header.small_tensors
        for slot in header.get_slots(tensor_index)
    )
    require(all(is_listed), "a small tensor has all its blocks")
    return FileIndex(header, requirements, block_extents, skipped_extents, extent.stop, offset)
