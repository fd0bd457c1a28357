"""Decoding the Huffman words and the raw fields of a block."""

import numpy as np

from lfnf.coding import run_length
from lfnf.coding.huffman import MAX_ROWS, MAX_WORD_BITS, SYMBOLS_PER_ROW
from lfnf.coding.rules import BlockRule
from lfnf.kernels.emitter.buffers import Int32Buffer, Int64Buffer, UInt8Buffer
from lfnf.kernels.emitter.control import Variable, loop, repeat_while, when
from lfnf.kernels.emitter.values import INT64, Value, call_intrinsic, minimum, where
from lfnf.kernels.entropy.records import require_rule

END_OF_STREAM = 1 << 62  # the position that follows the last value of a stream of runs
_SHORT_WORD_BITS = 9  # a word up to this length is decoded by one look-up
_LENGTH_BITS = 5  # of a table entry, below its symbol
CODE_TABLE_LENGTH = (1 << _SHORT_WORD_BITS) + MAX_ROWS * SYMBOLS_PER_ROW


def _peek_bits(block: UInt8Buffer, bit_offset: Value, bit_count: Value | int) -> Value:
    """Return 1 to 56 bits from `bit_offset` on, highest first."""
    word = call_intrinsic("bswap", block.load(bit_offset >> 3, 8).view(np.uint64))
    shifted = word << (bit_offset & 7).astype(np.uint64)
    shift = 64 - bit_count
    return (shifted >> (shift if isinstance(shift, int) else shift.astype(np.uint64))).astype(INT64)


def read_count(block: UInt8Buffer, block_bytes: Value, offset: Variable) -> Value:
    """Return the LEB128 integer at the byte `offset`, and advance that."""
    number, shift, byte = Variable(0), Variable(0), Variable(128)
    with repeat_while(lambda: (byte.value >= 128) & (shift.value < 35)):
        require_rule(offset.value < block_bytes, BlockRule.COUNTS)
        byte.value = block[offset.value]
        number.value |= (byte.value & 127) << shift.value
        offset.value += 1
        shift.value += 7
    require_rule((byte.value < 128) & (number.value < 1 << 32), BlockRule.INTEGER_SIZE)
    return number.value


class _CanonicalCode:
    """The decoding tables of a valid code with `word_lengths`, built in `table`."""

    def __init__(self, word_lengths: UInt8Buffer, table: Int32Buffer) -> None:
        self._short_entries, self._symbols = table, table + (1 << _SHORT_WORD_BITS)
        # By length: the end of its symbols in `_symbols`, and of its words, padded to 31 bits.
        self._symbol_ends = Int64Buffer.allocate(MAX_WORD_BITS + 1)
        self._word_ends = Int64Buffer.allocate(MAX_WORD_BITS + 1)
        self._sort_symbols(word_lengths)
        self._fill_short_entries()

    def _sort_symbols(self, word_lengths: UInt8Buffer) -> None:
        cursors, symbol_count, word_end = self._symbol_ends, Variable(0), Variable(0)
        for length in loop(0, MAX_WORD_BITS + 1):
            cursors[length] = 0
        for symbol in loop(0, word_lengths.length):
            with when(word_lengths[symbol] > 0):
                cursors[word_lengths[symbol]] += 1
        for length in loop(0, MAX_WORD_BITS + 1):
            count, cursors[length] = cursors[length], symbol_count.value
            symbol_count.value += count
            word_end.value += count << (MAX_WORD_BITS - length)
            self._word_ends[length] = word_end.value
        for symbol in loop(0, word_lengths.length):
            with when((length := word_lengths[symbol]) > 0):
                self._symbols[cursors[length]] = symbol
                cursors[length] += 1

    def _fill_short_entries(self) -> None:
        filled_count = Variable(0)
        for length in loop(1, _SHORT_WORD_BITS + 1):
            for index in loop(self._symbol_ends[length - 1], self._symbol_ends[length]):
                start, entry = filled_count.value, self._symbols[index] << _LENGTH_BITS | length
                filled_count.value += 1 << (_SHORT_WORD_BITS - length)
                for prefix in loop(start, filled_count.value):
                    self._short_entries[prefix] = entry
        for prefix in loop(filled_count.value, 1 << _SHORT_WORD_BITS):
            self._short_entries[prefix] = 0

    def decode_word(self, bits: Value) -> tuple[Value, Value]:
        """Return the symbol and the length of the word that begins the 31 `bits`."""
        entry = Variable(self._short_entries[bits >> (MAX_WORD_BITS - _SHORT_WORD_BITS)])
        with when(entry.value == 0):
            require_rule(bits < self._word_ends[MAX_WORD_BITS], BlockRule.WHOLE_WORDS)
            length = Variable(_SHORT_WORD_BITS + 1)
            with repeat_while(lambda: bits >= self._word_ends[length.value]):
                length.value += 1
            from_end = (bits - self._word_ends[length.value]) >> (MAX_WORD_BITS - length.value)
            symbol = self._symbols[self._symbol_ends[length.value] + from_end]
            entry.value = symbol << _LENGTH_BITS | length.value
        return entry.value >> _LENGTH_BITS, entry.value & ((1 << _LENGTH_BITS) - 1)


def read_symbols(
    block: UInt8Buffer,
    bit_range: Int64Buffer,
    word_lengths: UInt8Buffer,
    table: Int32Buffer,
    symbols: Int32Buffer,
) -> None:
    """Fill `symbols` from the bits `bit_range[0]` to `bit_range[1]`, and advance the former."""
    code = _CanonicalCode(word_lengths, table)
    bit_offset, end_offset = Variable(bit_range[0]), bit_range[1]
    for index in loop(0, symbols.length):
        symbol, length = code.decode_word(_peek_bits(block, bit_offset.value, MAX_WORD_BITS))
        symbols[index] = symbol
        bit_offset.value += length
        require_rule(bit_offset.value <= end_offset, BlockRule.WHOLE_WORDS)
    bit_range[0] = bit_offset.value


def expand_runs(
    block: UInt8Buffer,
    bit_range: Int64Buffer,
    ratio: Value,
    values: Int32Buffer,
    positions: Int64Buffer,
) -> None:
    """Replace the symbols in `values` by the non-zero values of a stream, and give `positions`."""
    bucket_bits = UInt8Buffer.from_constants(run_length.BUCKET_BITS)
    bucket_starts = Int64Buffer.from_constants(run_length.BUCKET_STARTS)
    bit_offset, end_offset, position = Variable(bit_range[0]), bit_range[1], Variable(-1)
    max_magnitude = where(ratio > 1, ratio - 1, run_length.MAX_MAGNITUDE)
    for index in loop(0, values.length):
        symbol = values[index]
        run_bucket, magnitude_bucket = symbol % SYMBOLS_PER_ROW, symbol // SYMBOLS_PER_ROW
        require_rule(magnitude_bucket < run_length.MAGNITUDE_BUCKET_COUNT, BlockRule.MAGNITUDE)
        magnitude_bits = bucket_bits[magnitude_bucket]
        field_bits = bucket_bits[run_bucket] + magnitude_bits + 1
        field = _peek_bits(block, bit_offset.value, field_bits)
        bit_offset.value += field_bits
        require_rule(bit_offset.value <= end_offset, BlockRule.BLOCK_END)
        run = bucket_starts[run_bucket] + (field >> 1 >> magnitude_bits)
        position.value = minimum(position.value + run + 1, END_OF_STREAM)
        magnitude = bucket_starts[magnitude_bucket] + (field >> 1 & (1 << magnitude_bits) - 1) + 1
        require_rule(magnitude <= max_magnitude, BlockRule.NEW_MAGNITUDE)
        positions[index] = position.value
        values[index] = (magnitude ^ -(field & 1)) + (field & 1)
    positions[values.length] = END_OF_STREAM
    bit_range[0] = bit_offset.value
