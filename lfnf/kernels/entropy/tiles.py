"""The entropy kernel: the blocks of one tile, pass by pass, to a packed tile."""

from lfnf.coding.rules import BlockRule
from lfnf.coding.run_length import MAX_MAGNITUDE
from lfnf.coding.tiles import MAX_CLASSES
from lfnf.kernels.emitter.buffers import (
    Allocator,
    Float32Buffer,
    Float64Buffer,
    Int32Buffer,
    Int64Buffer,
    UInt8Buffer,
)
from lfnf.kernels.emitter.control import Variable, enable_bounds_checks, loop, when
from lfnf.kernels.emitter.functions import call_subroutine
from lfnf.kernels.emitter.values import Value, minimum, where
from lfnf.kernels.entropy import coefficients, streams
from lfnf.kernels.entropy.coefficients import Coefficient
from lfnf.kernels.entropy.records import (
    BLOCK_PADDING_BYTES,
    ModelRecord,
    PassRecord,
    TileRecord,
    require_rule,
)
from lfnf.kernels.entropy.scan import PassScan

RESULT_LENGTH = 16  # floats at the start of the workspace, which locate the packed tile
_PASS_FIELD_COUNT = len(PassRecord._fields) + len(ModelRecord._fields)


class _Block:
    """Emits the decoding of a block's streams. The last stream holds the digits."""

    def __init__(
        self,
        data: UInt8Buffer,
        record: PassRecord[Value],
        model: ModelRecord[Value],
        allocator: Allocator,
    ) -> None:
        self._data = data.take(
            UInt8Buffer, record.block_start, record.block_bytes + BLOCK_PADDING_BYTES
        )
        self._stream_count, bit_count = model.class_count + 1, 8 * record.block_bytes
        # Each stream has one more element than its symbols, for `END_OF_STREAM`.
        self.stream_starts, offset = Int64Buffer.allocate(MAX_CLASSES + 2), Variable(2)
        self.stream_starts[0] = 0
        for stream in loop(0, self._stream_count):
            count = streams.read_count(self._data, record.block_bytes, offset)
            self.stream_starts[stream + 1] = self.stream_starts[stream] + count + 1
        self.plane_count = self._data[0] << 8 | self._data[1]
        self._bit_range = Int64Buffer.allocate(2)
        self._bit_range[0], self._bit_range[1] = 8 * offset.value, bit_count
        length = minimum(self.stream_starts[self._stream_count], bit_count + self._stream_count)
        self.values = allocator.allocate(Int32Buffer, length)
        self.positions = allocator.allocate(Int64Buffer, length)
        self._read_symbols(model, allocator.allocate(Int32Buffer, streams.CODE_TABLE_LENGTH))
        for stream in loop(0, model.class_count):
            outputs = self.get_stream(stream), self.positions + self.stream_starts[stream]
            call_subroutine(
                streams.expand_runs, self._data, self._bit_range, record.ratio, *outputs
            )
        require_rule(bit_count - self._bit_range[0] < 8, BlockRule.BLOCK_END)

    def _count_symbols(self, stream: Value) -> Value:
        return self.stream_starts[stream + 1] - self.stream_starts[stream] - 1

    def get_stream(self, stream: Value) -> Int32Buffer:
        """Return the symbols or the values of `stream`."""
        start = self.stream_starts[stream]
        return self.values.take(Int32Buffer, start, self._count_symbols(stream))

    def _read_symbols(self, model: ModelRecord[Value], table: Int32Buffer) -> None:
        lengths = UInt8Buffer.from_address(model.word_lengths_address, model.word_lengths_length)
        code_size = lengths.length // self._stream_count
        for stream in loop(0, self._stream_count):
            count = self._count_symbols(stream)
            require_rule(count <= self._bit_range[1] - self._bit_range[0], BlockRule.STREAM_LENGTH)
            with when(count > 0):
                code = lengths.take(UInt8Buffer, stream * code_size, code_size), table
                symbols = self.get_stream(stream)
                call_subroutine(streams.read_symbols, self._data, self._bit_range, *code, symbols)


def _append_digits(
    earlier_keys: Int64Buffer, digits: Int32Buffer, ratio: Value, keys: Int64Buffer
) -> None:
    require_rule(digits.length == earlier_keys.length, BlockRule.DIGIT_COUNT)
    for index in loop(0, digits.length):
        coefficient, digit = Coefficient.from_key(earlier_keys[index]), digits[index]
        require_rule(digit < ratio, BlockRule.DIGIT)
        require_rule(abs(scaled := coefficient.value * ratio) <= MAX_MAGNITUDE, BlockRule.MAGNITUDE)
        keys[index] = coefficient._replace(value=scaled + where(scaled < 0, -digit, digit)).to_key()


def _decode_pass(
    tile: TileRecord[Value],
    pass_records: Int64Buffer,
    is_last: Value,
    earlier_keys: Int64Buffer,
    data: UInt8Buffer,
    allocator: Allocator,
) -> tuple[Value, Value]:
    """Return the index in the workspace, and the length, of the keys after one more pass.

    They are in the order of digits, or after the last pass only in ascending order of x.
    """
    record = pass_records.read_record(PassRecord)
    model = (pass_records + len(record)).read_record(ModelRecord)
    block = _Block(data, record, model, allocator)
    require_rule(block.plane_count <= tile.rank, BlockRule.PLANES_IN_USE)
    new_count = block.stream_starts[model.class_count] - model.class_count
    key_start, key_count = allocator.next_index.value, earlier_keys.length + new_count
    sorted_keys = allocator.allocate(Int64Buffer, key_count)
    scratch_start = allocator.next_index.value
    keys = allocator.allocate(Int64Buffer, key_count)
    _append_digits(earlier_keys, block.get_stream(model.class_count), record.ratio, keys)
    with when(new_count > 0):
        require_rule(block.plane_count > 0, BlockRule.RUN_END)
        new_keys = keys.take(Int64Buffer, earlier_keys.length, new_count)
        runs = block.stream_starts, block.positions, block.values
        scan = PassScan(tile, model, block.plane_count, allocator, runs, new_keys)
        scan.add_earlier_coefficients(earlier_keys, record.ratio)
        scan.scan_levels()
    counters = allocator.allocate(Int32Buffer, coefficients.COUNTER_COUNT)
    with when(is_last):
        coefficients.sort_by_x(tile, keys, sorted_keys, counters)
    with when(~is_last):
        coefficients.sort_keys(tile, keys, sorted_keys, counters)
    allocator.next_index.value = scratch_start
    return key_start, key_count


def decode_tile(
    records: Int64Buffer,
    data: UInt8Buffer,
    steps: Float64Buffer,
    workspace: Float32Buffer,
) -> None:
    """Decode the tile that `records` describe, or return the status of a rule that it breaks.

    The first two int64 of `workspace` then give the packed tile's index in it, and its length.
    """
    enable_bounds_checks()
    tile, allocator = records.read_record(TileRecord), Allocator(workspace, RESULT_LENGTH)
    key_start, key_count = Variable(0), Variable(0)
    for pass_index in loop(0, tile.pass_count):
        pass_records = records + (len(tile) + pass_index * _PASS_FIELD_COUNT)
        earlier_keys = workspace.take(Int64Buffer, key_start.value, key_count.value)
        key_start.value, key_count.value = _decode_pass(
            tile, pass_records, pass_index == tile.pass_count - 1, earlier_keys, data, allocator
        )
    keys = workspace.take(Int64Buffer, key_start.value, key_count.value)
    length = where(keys.length > 0, coefficients.count_row_starts(tile) + 2 * keys.length, 0)
    workspace.take(Int64Buffer, 0, 2).write_record((allocator.next_index.value, length))
    with when(length > 0):
        out = allocator.allocate(Int32Buffer, length)
        call_subroutine(coefficients.pack_tile, records, keys, steps, out)
        positions = allocator.allocate(Int32Buffer, tile.rank)
        call_subroutine(coefficients.check_uniqueness, records, out, positions)
