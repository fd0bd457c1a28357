"""Canonical Huffman codes, and packed bit fields."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from bitarray import bitarray
from bitarray.util import canonical_decode, huffman_code

from lfnf.coding.rules import BlockRule
from lfnf.common.array_types import Ints
from lfnf.errors import MalformedError, require

SYMBOLS_PER_ROW = 64  # in the stored form of a code
MAX_ROWS = 64  # per code
MAX_WORD_BITS = 31  # the length of the longest code word


@dataclass(frozen=True)
class Code:
    """The length of each symbol's code word, in rows of 64 with trailing zeros omitted.

    Words are assigned by length, then by symbol. A symbol of length 0 has no word.
    """

    rows: tuple[bytes, ...]

    @staticmethod
    def from_symbols(symbols: Ints) -> Code:
        """Return the Huffman code for the frequencies in `symbols`, a 1-D array."""
        counts = np.bincount(symbols)
        min_count = (len(symbols) >> 20) + 1  # keeps the longest word within MAX_WORD_BITS
        weights: dict[int, float] = {
            int(symbol): max(int(counts[symbol]), min_count) for symbol in np.flatnonzero(counts)
        }
        lengths = bytearray(len(counts))
        for symbol, word in (huffman_code(weights) if weights else {}).items():
            lengths[symbol] = len(word)
        row_starts = range(0, len(lengths), SYMBOLS_PER_ROW)
        return Code(
            tuple(
                bytes(lengths[start : start + SYMBOLS_PER_ROW]).rstrip(b"\0")
                for start in row_starts
            )
        )

    def check(self) -> None:
        """Raise MalformedError unless the rows define a prefix code within the size limits."""
        is_within_size = len(self.rows) <= MAX_ROWS and all(
            len(row) <= SYMBOLS_PER_ROW for row in self.rows
        )
        require(is_within_size, "a Huffman code has at most 64 rows of 64 symbols")
        word_lengths = b"".join(self.rows).replace(b"\0", b"")
        require(max(word_lengths, default=0) <= MAX_WORD_BITS, "a code word has at most 31 bits")
        require(
            sum(word_lengths.count(n) << (MAX_WORD_BITS - n) for n in set(word_lengths))
            <= 1 << MAX_WORD_BITS,
            "code words do not overlap",
        )

    @cached_property
    def lengths(self) -> Ints:
        """The length in bits of each symbol's word, or 0 if it has none."""
        padded = b"".join(row.ljust(SYMBOLS_PER_ROW, b"\0") for row in self.rows)
        return np.frombuffer(padded, np.uint8).astype(np.int64)

    @cached_property
    def _canonical_tables(self) -> tuple[list[int], list[int]]:
        """The number of words of each length, and the symbols in the order of their words."""
        coded_symbols = np.flatnonzero(self.lengths)
        sorted_symbols = coded_symbols[np.argsort(self.lengths[coded_symbols], kind="stable")]
        return np.bincount(
            self.lengths[coded_symbols], minlength=2
        ).tolist(), sorted_symbols.tolist()

    @cached_property
    def words(self) -> Ints:
        """Each symbol's code word, as an integer of `lengths[symbol]` bits."""
        sorted_symbols = self._canonical_tables[1]
        padding_bits = MAX_WORD_BITS - self.lengths[sorted_symbols]
        words = np.zeros_like(self.lengths)
        words[sorted_symbols] = (np.cumsum(1 << padding_bits) - (1 << padding_bits)) >> padding_bits
        return words

    def decode(self, bits: bitarray, start_bit: int, symbol_count: int) -> tuple[Ints, int]:
        """Return `symbol_count` symbols from `start_bit` on, and the offset of the next bit.

        Raises MalformedError if `bits` ends early or holds a word that is not in the code.
        """
        require(symbol_count <= len(bits) - start_bit, BlockRule.STREAM_LENGTH)
        try:
            symbols = np.fromiter(
                canonical_decode(bits[start_bit:], *self._canonical_tables), np.int64, symbol_count
            )
        except ValueError as error:
            raise MalformedError(f"malformed file: {BlockRule.WHOLE_WORDS}") from error
        return symbols, start_bit + int(self.lengths[symbols].sum())


def write_bit_fields(values: Ints, widths: Ints) -> bytes:
    """Pack each of `values` into `widths` bits, highest bit first, and zero-pad the last byte."""
    ends = np.cumsum(widths)
    shifts = np.repeat(ends, widths) - np.arange(1, int(widths.sum()) + 1)
    return np.packbits((np.repeat(values, widths) >> shifts) & 1).tobytes()


def read_bit_fields(data: bytes, start_bits: Ints, widths: Ints) -> Ints:
    """Return the fields of `widths` bits at the offsets `start_bits` of `data`.

    A field has at most 56 bits, so that it lies within one 64-bit word.
    """
    unaligned_words = np.ndarray((len(data) + 1,), ">i8", data + bytes(8), strides=(1,))
    words = unaligned_words.take(start_bits >> 3).astype(np.int64)
    return (words >> (64 - (start_bits & 7) - widths)) & ((1 << widths) - 1)
