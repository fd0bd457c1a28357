"""Run-length and Huffman coding of sparse integer sequences.

A stream is a sequence that is mostly zeros. Each non-zero value becomes one symbol, which gives the
bucket of the preceding run of zeros and the bucket of its magnitude, and one raw field, which holds
the offsets within both buckets and the sign. A block holds the symbol count of each stream, then
all the symbols, then all the fields.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from bitarray import bitarray
from construct import ConstructError, VarInt, stream_read

from lfnf.coding.huffman import SYMBOLS_PER_ROW, Code, read_bit_fields, write_bit_fields
from lfnf.coding.rules import BlockRule
from lfnf.common.array_types import Ints
from lfnf.errors import MalformedError, require

MAX_MAGNITUDE = 1 << 24  # exact in float32

# The numbers 0 to 3 each have a bucket. Above them there are two buckets per octave.
BUCKET_BITS = np.maximum(np.arange(SYMBOLS_PER_ROW) // 2 - 1, 0)
BUCKET_STARTS = np.cumsum(1 << BUCKET_BITS) - (1 << BUCKET_BITS)
MAGNITUDE_BUCKET_COUNT = int(np.searchsorted(BUCKET_STARTS, MAX_MAGNITUDE))
_NO_SYMBOLS = np.zeros(0, np.int64)


class _BoundedVarInt(type(VarInt)):  # type: ignore[misc]
    """LEB128 of at most five bytes. `VarInt` accepts any length, and takes quadratic time."""

    def _parse(self, stream: io.BytesIO, context: object, path: str) -> int:
        value = 0
        for shift in range(0, 35, 7):
            [byte] = stream.read(1) or stream_read(stream, 1, path)  # the latter raises at the end
            value |= (byte & 127) << shift
            if byte < 128:
                break
        require(byte < 128 and value < 1 << 32, BlockRule.INTEGER_SIZE)
        return value


UINT = _BoundedVarInt()


def get_bucket(values: Ints) -> Ints:
    """Return the bucket index of each of the non-negative `values`."""
    return np.searchsorted(BUCKET_STARTS, values, "right") - 1


@dataclass(frozen=True)
class SparseStream:
    """The non-zero values of a sequence, in ascending order of position."""

    positions: Ints
    values: Ints

    @staticmethod
    def from_dense(sequence: Ints) -> SparseStream:
        """Return the non-zero values of the 1-D array `sequence`."""
        positions = np.flatnonzero(sequence)
        return SparseStream(positions, sequence[positions])


@dataclass(frozen=True)
class Symbols:
    """The coded form of a stream: a Huffman symbol and a raw field of `field_widths` bits each."""

    symbols: Ints
    fields: Ints
    field_widths: Ints

    @staticmethod
    def from_literals(symbols: Ints) -> Symbols:
        """Return a plain stream: `symbols` are Huffman-coded directly, with no raw fields."""
        return Symbols(symbols, 0 * symbols, 0 * symbols)

    @staticmethod
    def from_runs(stream: SparseStream) -> Symbols:
        """Return one symbol and one raw field for each non-zero value of `stream`."""
        runs = np.diff(stream.positions, prepend=-1) - 1
        magnitudes = np.abs(stream.values) - 1  # biased, as no magnitude is 0
        run_buckets, magnitude_buckets = get_bucket(runs), get_bucket(magnitudes)
        run_offsets = runs - BUCKET_STARTS[run_buckets]
        magnitude_offsets = magnitudes - BUCKET_STARTS[magnitude_buckets]
        magnitude_bits = BUCKET_BITS[magnitude_buckets]
        return Symbols(
            magnitude_buckets * SYMBOLS_PER_ROW + run_buckets,
            (run_offsets << magnitude_bits | magnitude_offsets) << 1 | (stream.values < 0),
            BUCKET_BITS[run_buckets] + magnitude_bits + 1,
        )


def write_block(streams: Sequence[Symbols], codes: Sequence[Code]) -> bytes:
    """Return the bytes of a block in which each of `streams` uses the matching one of `codes`."""
    pairs = list(zip(streams, codes, strict=True))
    values = [code.words[stream.symbols] for stream, code in pairs] + [
        stream.fields for stream in streams
    ]
    widths = [code.lengths[stream.symbols] for stream, code in pairs] + [
        stream.field_widths for stream in streams
    ]
    counts = b"".join(UINT.build(len(stream.symbols)) for stream in streams)
    return counts + write_bit_fields(np.concatenate(values), np.concatenate(widths))


@dataclass(frozen=True)
class Block:
    """A block whose Huffman symbols are decoded, and whose raw fields are not yet read."""

    symbols: list[Ints]
    data: bytes
    fields_start_bit: int  # offset of the first raw field in `data`


def read_block(data: bytes, codes: Sequence[Code]) -> Block:
    """Decode the symbols of one stream for each of `codes`. Raises MalformedError."""
    reader = io.BytesIO(data)
    try:
        counts = [UINT.parse_stream(reader) for _ in codes]
    except ConstructError as error:
        raise MalformedError(f"malformed file: {BlockRule.COUNTS}") from error
    bits, bit_offset = bitarray(buffer=data, endian="big"), 8 * reader.tell()
    symbols = []
    for code, count in zip(codes, counts, strict=True):
        stream_symbols, bit_offset = (
            code.decode(bits, bit_offset, count) if count else (_NO_SYMBOLS, bit_offset)
        )
        symbols.append(stream_symbols)
    return Block(symbols, data, bit_offset)


def read_runs(blocks: Sequence[Block], stream_count: int) -> tuple[Ints, Ints, Ints]:
    """Expand the first `stream_count` streams of each block, which must be streams of runs.

    Returns the stream index, the position and the value of every non-zero element. Stream indices
    continue from one block to the next. Raises MalformedError.
    """
    streams = [stream for block in blocks for stream in block.symbols[:stream_count]]
    counts = np.array([len(stream) for stream in streams], np.int64)
    symbols = np.concatenate([_NO_SYMBOLS, *streams])
    run_buckets, magnitude_buckets = symbols & (SYMBOLS_PER_ROW - 1), symbols // SYMBOLS_PER_ROW
    require(magnitude_buckets.max(initial=0) < MAGNITUDE_BUCKET_COUNT, BlockRule.MAGNITUDE)
    magnitude_bits = BUCKET_BITS[magnitude_buckets]
    widths = BUCKET_BITS[run_buckets] + magnitude_bits + 1

    field_offsets = np.concatenate([[0], np.cumsum(widths)])
    block_symbol_counts = counts.reshape(len(blocks), stream_count).sum(1)
    block_offsets = field_offsets[np.concatenate([[0], np.cumsum(block_symbol_counts)])]
    block_bits = np.array([8 * len(block.data) for block in blocks])
    start_bits = np.array([block.fields_start_bit for block in blocks])
    padding_bits = block_bits - start_bits - np.diff(block_offsets)
    require(((padding_bits >= 0) & (padding_bits < 8)).all(), BlockRule.BLOCK_END)
    shifts = np.cumsum(block_bits) - block_bits + start_bits - block_offsets[:-1]
    data = b"".join(block.data for block in blocks)
    fields = read_bit_fields(
        data, field_offsets[:-1] + np.repeat(shifts, block_symbol_counts), widths
    )

    unsigned_fields = fields >> 1
    magnitudes = (
        BUCKET_STARTS[magnitude_buckets] + (unsigned_fields & ((1 << magnitude_bits) - 1)) + 1
    )
    run_ends = np.concatenate(
        [[0], np.cumsum(BUCKET_STARTS[run_buckets] + (unsigned_fields >> magnitude_bits) + 1)]
    )
    positions = run_ends[1:] - np.repeat(run_ends[np.cumsum(counts) - counts] + 1, counts)
    return (
        np.repeat(np.arange(len(streams)), counts),
        positions,
        magnitudes * (1 - 2 * (fields & 1)),
    )
