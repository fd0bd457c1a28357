"""Coefficients as 64-bit keys, which sort in the order of digits: by y, x and plane."""

from typing import NamedTuple

import numpy as np

from lfnf.coding.plane_tensors import MAX_RANK, MAX_TILE_SIZE, RECONSTRUCTION_OFFSET
from lfnf.coding.rules import BlockRule
from lfnf.kernels.emitter.buffers import Float64Buffer, Int32Buffer, Int64Buffer
from lfnf.kernels.emitter.control import Variable, loop
from lfnf.kernels.emitter.functions import call_subroutine
from lfnf.kernels.emitter.values import INT64, Value, count_trailing_zeros, where
from lfnf.kernels.entropy.records import TileRecord, get_row_index, require_rule

_PLANE_SHIFT = 32  # the value is below it
_X_SHIFT = _PLANE_SHIFT + (MAX_RANK - 1).bit_length()
_Y_SHIFT = _X_SHIFT + (MAX_TILE_SIZE - 1).bit_length()
COUNTER_COUNT = MAX_RANK  # enough to sort by any field


class Coefficient(NamedTuple):
    y: Value
    x: Value
    plane: Value
    value: Value

    @staticmethod
    def from_key(key: Value) -> Coefficient:
        y, x = (key >> shift & MAX_TILE_SIZE - 1 for shift in (_Y_SHIFT, _X_SHIFT))
        plane = key >> _PLANE_SHIFT & MAX_RANK - 1
        return Coefficient(y, x, plane, key.astype(np.int32).astype(INT64))

    def to_key(self) -> Value:
        value_bits = self.value & (1 << _PLANE_SHIFT) - 1
        return self.y << _Y_SHIFT | self.x << _X_SHIFT | self.plane << _PLANE_SHIFT | value_bits

    def get_level(self, level_count: Value) -> Value:
        """Return the level of this position, in a tier of `level_count` levels."""
        return count_trailing_zeros(self.y | self.x | 1 << level_count - 1)


def _sort_by_field(
    keys: Int64Buffer, out: Int64Buffer, counters: Int32Buffer, shift: Value, mask: Value
) -> None:
    """Stably sort `keys` into `out` by `key >> shift & mask`, which indexes `counters`."""
    for field in loop(0, counters.length):
        counters[field] = 0
    for index in loop(0, keys.length):
        counters[keys[index] >> shift & mask] += 1
    total = Variable(0)
    for field in loop(0, counters.length):
        count, counters[field] = counters[field], total.value
        total.value += count
    for index in loop(0, keys.length):
        key = keys[index]
        out_index = counters[field := key >> shift & mask]
        out[out_index], counters[field] = key, out_index + 1


def _sort_by(
    keys: Int64Buffer, out: Int64Buffer, counters: Int32Buffer, size: Value, shift: int, limit: int
) -> None:
    field_counters = counters.take(Int32Buffer, 0, size)
    call_subroutine(_sort_by_field, keys, out, field_counters, shift, limit - 1)


def sort_keys(
    tile: TileRecord[Value], keys: Int64Buffer, out: Int64Buffer, counters: Int32Buffer
) -> None:
    """Sort `keys`, which are overwritten, into `out`."""
    _sort_by(keys, out, counters, tile.rank, _PLANE_SHIFT, MAX_RANK)
    sort_by_x(tile, out, keys, counters)
    _sort_by(keys, out, counters, tile.height, _Y_SHIFT, MAX_TILE_SIZE)


def sort_by_x(
    tile: TileRecord[Value], keys: Int64Buffer, out: Int64Buffer, counters: Int32Buffer
) -> None:
    """Stably sort `keys` into `out` by x alone."""
    _sort_by(keys, out, counters, tile.width, _X_SHIFT, MAX_TILE_SIZE)


def count_row_starts(tile: TileRecord[Value]) -> Value:
    """Return the number of elements that precede the coefficients of a packed tile."""
    return get_row_index(tile.height, tile.level_count) + 1


def pack_tile(
    record: Int64Buffer, keys: Int64Buffer, steps: Float64Buffer, out: Int32Buffer
) -> None:
    """Dequantise `keys`, which ascend in x, by the `steps` of their planes, into a packed tile."""
    tile = record.read_record(TileRecord)

    def locate_coefficient(index: Value) -> tuple[Coefficient, Value, Value]:
        coefficient = Coefficient.from_key(keys[index])
        level = coefficient.get_level(tile.level_count)
        return coefficient, level, get_row_index(tile.height, level) + (coefficient.y >> level)

    for row in loop(0, count_row_starts(tile)):
        out[row] = 0
    for index in loop(0, keys.length):
        out[locate_coefficient(index)[2]] += 2
    row_end = Variable(count_row_starts(tile))
    for row in loop(0, count_row_starts(tile)):
        row_end.value += out[row]
        out[row] = row_end.value
    divisor = tile.divisor.astype(np.float64)
    offset = (divisor - 1) * RECONSTRUCTION_OFFSET
    for count in loop(0, keys.length):  # backwards, which turns each row's end into its start
        coefficient, level, row = locate_coefficient(keys.length - 1 - count)
        index = coefficient.value.astype(np.float64) * divisor
        value = (index + where(index > 0, offset, -offset)) * steps[coefficient.plane]
        out[row] = start = out[row] - 2
        out[start] = coefficient.plane << 16 | coefficient.x >> level
        out[start + 1] = value.astype(np.float32).view(np.int32)


def check_uniqueness(record: Int64Buffer, packed_tile: Int32Buffer, positions: Int32Buffer) -> None:
    """Check that no plane has two coefficients at one position. `positions` is scratch memory."""
    tile = record.read_record(TileRecord)
    for plane in loop(0, tile.rank):
        positions[plane] = -1
    for row in loop(0, count_row_starts(tile) - 1):
        for index in loop(packed_tile[row], packed_tile[row + 1], 2):
            plane, position = packed_tile[index] >> 16, row << 16 | packed_tile[index] & 0xFFFF
            require_rule(positions[plane] != position, BlockRule.UNIQUENESS)
            positions[plane] = position
