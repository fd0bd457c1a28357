"""Files whose header and chunks can be edited, and blocks built from explicit symbols."""

import struct
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import zstandard
from construct import VarInt

from lfnf.coding.huffman import Code, write_bit_fields
from lfnf.coding.run_length import SparseStream, Symbols
from lfnf.container.byte_sources import MemorySource
from lfnf.container.file_index import (
    FORMAT_VERSION,
    INDEX_ENTRY,
    MAGIC,
    Chunk,
    serialise_file,
    serialise_index,
)
from lfnf.container.header import Header
from lfnf.container.limits import Limits
from lfnf.container.reader import BlockReader
from lfnf.container.records import get_grammar

FIXED_LENGTH_CODE = Code((bytes([12] * 64),) * 64)  # each word is its symbol in 12 bits


def assemble_file(head: bytes, chunk_data: bytes) -> bytes:
    """Return a file with a valid preamble for `head`, which is normally a Zstandard frame."""
    return (
        MAGIC + struct.pack("<BII", FORMAT_VERSION, len(head), zlib.crc32(head)) + head + chunk_data
    )


@dataclass(frozen=True)
class EditableFile:
    """A header and its chunks. Each edit returns a copy, and none is validated."""

    header: Header
    chunks: tuple[Chunk, ...]

    @staticmethod
    def from_bytes(data: bytes) -> EditableFile:
        file_index = BlockReader(MemorySource(data), Limits(), partial=False).file_index
        chunks = (
            Chunk(slot, data[extent.start : extent.stop])
            for slot, extent in file_index.block_extents.items()
        )
        return EditableFile(file_index.header, tuple(chunks))

    @property
    def descriptor(self) -> bytes:
        """The header and the index, uncompressed."""
        return get_grammar(Header).build(self.header) + serialise_index(self.chunks)

    @property
    def chunk_data(self) -> bytes:
        return b"".join(chunk.data for chunk in self.chunks)

    def __bytes__(self) -> bytes:
        return serialise_file(self.header, self.chunks)

    def replace_header(self, **fields: Any) -> EditableFile:
        return replace(self, header=replace(self.header, **fields))

    def replace_tensor(self, tensor_index: int, **fields: Any) -> EditableFile:
        tensors = list(self.header.tensors)
        tensors[tensor_index] = replace(tensors[tensor_index], **fields)
        return self.replace_header(tensors=tuple(tensors))

    def extend_program(self, *operations: Any, **fields: Any) -> EditableFile:
        """Append `operations`, and replace the program's other `fields`."""
        program = self.header.program
        return self.replace_header(
            program=replace(program, ops=(*program.ops, *operations), **fields)
        )

    def replace_block(self, slot: int, data: bytes | None) -> EditableFile:
        """Append `data` in place of any block in `slot`. None only removes that block."""
        chunks = [chunk for chunk in self.chunks if chunk.slot != slot]
        if data is not None:
            chunks.append(Chunk(slot, data))
        return replace(self, chunks=tuple(chunks))

    def prepend_chunk(self, chunk: Chunk) -> EditableFile:
        return replace(self, chunks=(chunk, *self.chunks))

    def append_chunks(self, *chunks: Chunk) -> EditableFile:
        return replace(self, chunks=(*self.chunks, *chunks))

    def reorder_chunks(self, *slots: int) -> EditableFile:
        """Put the chunks in the order of `slots`, which has the slot of each."""
        return replace(self, chunks=tuple(sorted(self.chunks, key=lambda c: slots.index(c.slot))))

    def replace_descriptor(self, descriptor: bytes) -> bytes:
        """Return the file with `descriptor` in its head."""
        return assemble_file(zstandard.compress(descriptor), self.chunk_data)

    def edit_index(self, field: str, values: dict[int, int]) -> bytes:
        """Return the file with `values`, by the index of a chunk, in `field` of their entries."""
        columns = np.frombuffer(serialise_index(self.chunks), np.uint8)
        entry_bytes = columns.reshape(INDEX_ENTRY.itemsize, -1).T.copy()
        entry_bytes.view(INDEX_ENTRY)[field][list(values), 0] = list(values.values())
        header_bytes = get_grammar(Header).build(self.header)
        return self.replace_descriptor(header_bytes + entry_bytes.T.tobytes())


def encode_runs(values: dict[int, int]) -> Symbols:
    """Return a stream of runs. `values` maps ascending positions to non-zero values."""
    return Symbols.from_runs(
        SparseStream(*np.array([list(values), list(values.values())], np.int64))
    )


def encode_literals(*symbols: int) -> Symbols:
    return Symbols.from_literals(np.array(symbols, np.int64))


def write_body(*streams: Symbols, padding: int = 0) -> bytes:
    """Return a block's body in FIXED_LENGTH_CODE. `padding` is the value of its unused bits."""
    values = np.concatenate(
        [*(stream.symbols for stream in streams), *(stream.fields for stream in streams)]
    )
    widths = np.concatenate(
        [
            *(0 * stream.symbols + 12 for stream in streams),
            *(stream.field_widths for stream in streams),
        ]
    )
    padding_bits = -int(widths.sum()) % 8
    bits = write_bit_fields(np.append(values, padding), np.append(widths, padding_bits))
    return b"".join(VarInt.build(len(stream.symbols)) for stream in streams) + bits


def write_tile_block(in_use: int, *streams: Symbols, padding: int = 0) -> bytes:
    return in_use.to_bytes(2, "big") + write_body(*streams, padding=padding)
