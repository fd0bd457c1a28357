"""The scan of one pass, which gives each value of the streams its position and its plane."""

import numpy as np

from lfnf.coding.contexts import PHASES
from lfnf.coding.plane_tensors import MAX_LEVELS
from lfnf.coding.rules import BlockRule
from lfnf.coding.tiles import MAX_CLASSES
from lfnf.kernels.emitter.buffers import (
    Allocator,
    Int32Buffer,
    Int64Buffer,
    UInt8Buffer,
    UInt16Buffer,
)
from lfnf.kernels.emitter.control import Variable, loop, repeat_while, when
from lfnf.kernels.emitter.functions import call_subroutine
from lfnf.kernels.emitter.values import (
    INT64,
    Value,
    count_trailing_zeros,
    create_constant,
    minimum,
    where,
)
from lfnf.kernels.entropy import contexts
from lfnf.kernels.entropy.coefficients import Coefficient
from lfnf.kernels.entropy.contexts import BAND_COUNT, GROUP_STARTS, MASK_CELL_COUNT, Grid
from lfnf.kernels.entropy.records import ModelRecord, TileRecord, require_rule

_GROUP_OF_PLANE = np.repeat(np.arange(len(GROUP_STARTS) - 1), np.diff(GROUP_STARTS))


def _divide(dividend: Value, divisor: Value) -> tuple[Value, Value]:
    """Return the quotient and the remainder in 32 bits, which is faster than in 64."""
    a, b = dividend.astype(np.uint32), divisor.astype(np.uint32)
    return (a // b).astype(INT64), (a % b).astype(INT64)


def _clear_cells(cells: UInt16Buffer, cell_count: Value) -> None:
    vector_length = contexts.get_vector_cell_count()
    for cell in loop(0, cell_count, vector_length):
        cells[cell] = create_constant([0] * vector_length, np.uint16)


def _list_classified_cells(
    scores: UInt16Buffer,
    min_score: Value,
    class_table: UInt8Buffer,
    cell_lists: Int32Buffer,
    list_ends: Int64Buffer,
) -> None:
    """Append each cell whose class is not 0 to the list of its class."""
    threshold = min_score.astype(np.uint16).broadcast(MASK_CELL_COUNT)
    for first_cell in loop(0, scores.length, MASK_CELL_COUNT):
        mask = Variable((scores.load(first_cell, MASK_CELL_COUNT) >= threshold).view(INT64))
        with repeat_while(lambda: mask.value != 0):  # noqa: B023
            cell = first_cell + count_trailing_zeros(mask.value)
            mask.value &= mask.value - 1
            list_end = list_ends[class_index := class_table[scores[cell]]]
            cell_lists[list_end], list_ends[class_index] = cell, list_end + 1


class PassScan:
    """Emits the scan of a block that uses `plane_count` planes, and appends to `keys`.

    `positions` and `values` hold the non-zeros of all classes. Those of class `c` begin at
    `cursors[c]`, which the scan advances.
    """

    def __init__(
        self,
        tile: TileRecord[Value],
        model: ModelRecord[Value],
        plane_count: Value,
        allocator: Allocator,
        streams: tuple[Int64Buffer, Int64Buffer, Int32Buffer],
        keys: Int64Buffer,
    ) -> None:
        self._tile, self._model, self._plane_count, self._keys = tile, model, plane_count, keys
        self._cursors, self._positions, self._values = streams
        self._group_of_plane = UInt8Buffer.from_constants(_GROUP_OF_PLANE)
        self._group_count = self._group_of_plane[plane_count - 1] + 1
        self._level_starts = Int64Buffer.allocate(MAX_LEVELS + 1)
        self._level_starts[0] = 0
        for level in loop(0, tile.level_count):
            level_cell_count = self._group_count * self._get_grid(level).group_stride
            self._level_starts[level + 1] = self._level_starts[level] + level_cell_count
        magnitude_count = self._level_starts[tile.level_count] + 2 * MASK_CELL_COUNT
        self._magnitudes = allocator.allocate(UInt16Buffer, magnitude_count + MASK_CELL_COUNT)
        _clear_cells(self._magnitudes, magnitude_count)
        self._stride = self._get_grid(0).cell_count + MASK_CELL_COUNT  # of the arrays below
        self._predictions = allocator.allocate(UInt16Buffer, self._group_count * self._stride)
        self._scores = allocator.allocate(UInt16Buffer, self._stride)
        self._cell_mask = allocator.allocate(UInt16Buffer, 2 * self._stride)
        self._cell_lists = allocator.allocate(Int32Buffer, model.class_count * self._stride)
        # By class: the end of its list of cells, and the elements of its stream that are used.
        self._list_ends = Int64Buffer.allocate(MAX_CLASSES)
        self._used_counts = Int64Buffer.allocate(MAX_CLASSES)
        for class_index in loop(0, model.class_count):
            self._used_counts[class_index] = 0
        self.key_count = Variable(0)

    def _get_grid(self, level: Value | int) -> Grid:
        return Grid.from_level(self._tile.height, self._tile.width, level)

    def _get_magnitudes(self, level: Value, group: Value) -> UInt16Buffer:
        group_start = group * self._get_grid(level).group_stride
        return self._magnitudes + (self._level_starts[level] + group_start)

    def add_earlier_coefficients(self, earlier_keys: Int64Buffer, ratio: Value) -> None:
        """Count the coefficients of earlier passes in the contexts."""
        for index in loop(0, earlier_keys.length):
            coefficient = Coefficient.from_key(earlier_keys[index])
            with when((group := self._group_of_plane[coefficient.plane]) < self._group_count):
                level = coefficient.get_level(self._tile.level_count)
                grid, y, x = self._get_grid(level), coefficient.y >> level, coefficient.x >> level
                phase = grid.get_phase(self._get_magnitudes(level, group), y >> 1 & 1, x >> 1 & 1)
                cell = (y >> 2) * grid.row_stride + (x >> 2) * BAND_COUNT + 2 * (y & 1) + (x & 1)
                weight = contexts.get_magnitude_weight(group)
                contexts.add_magnitude(phase, cell, coefficient.value * ratio, weight)

    def scan_levels(self) -> None:
        """Decode every step, until `keys` is full."""
        for depth in loop(0, self._tile.level_count):
            with when(self.key_count.value < self._keys.length):
                level = self._tile.level_count - 1 - depth
                self._list_all_cells(
                    level, where((depth == 0) & (self._tile.has_low_band > 0), 0, 1)
                )
                for group in loop(0, self._group_count):
                    self._predict_group(level, depth == 0, group)
                for step in loop(0, len(PHASES)):
                    for group in loop(0, self._group_count):
                        self._classify_cells(level, step, group)
                        self._locate_values(level, step, group)
        require_rule(self.key_count.value == self._keys.length, BlockRule.RUN_END)

    def _list_all_cells(self, level: Value, first_band: Value) -> None:
        """Give class 0 every cell of the level, and set the same cells in the mask."""
        grid, list_end = self._get_grid(level), Variable(0)
        _clear_cells(self._cell_mask, grid.cell_count + MASK_CELL_COUNT)
        band_mask = -(create_constant(range(BAND_COUNT)) >= first_band).astype(np.uint16)
        bands = (create_constant(range(BAND_COUNT)) + first_band).astype(np.int32)
        for row_start in loop(0, grid.cell_count, grid.row_stride):
            for cell in loop(row_start, row_start + grid.column_count * BAND_COUNT, BAND_COUNT):
                self._cell_mask[cell] = band_mask
                self._cell_lists[list_end.value] = bands + cell.astype(np.int32)
                list_end.value += BAND_COUNT - first_band
        self._list_ends[0] = list_end.value

    def _predict_group(self, level: Value, is_coarsest: Value, group: Value) -> None:
        grid, predictions = self._get_grid(level), self._predictions + group * self._stride
        with when(is_coarsest):
            contexts.fill_initial_predictions(predictions, grid.cell_count, group)
        with when(~is_coarsest):
            parents = self._get_magnitudes(level + 1, group), *self._get_grid(level + 1)
            size = grid.row_count, grid.row_stride
            call_subroutine(contexts.predict_from_parents, predictions, *size, *parents)

    def _classify_cells(self, level: Value, step: Value, group: Value) -> None:
        grid, model = self._get_grid(level), self._model
        padded_count = grid.cell_count + (MASK_CELL_COUNT - 1) & -MASK_CELL_COUNT
        scores = self._scores.take(UInt16Buffer, 0, padded_count)
        inputs = self._get_magnitudes(level, group), self._predictions + group * self._stride
        call_subroutine(
            contexts.compute_scores, scores, *grid, step, group, *inputs, self._cell_mask
        )
        for class_index in loop(1, model.class_count):
            self._list_ends[class_index] = class_index * self._stride
        class_table = UInt8Buffer.from_address(model.class_table_address, model.class_table_length)
        lists = self._cell_lists, self._list_ends
        call_subroutine(
            _list_classified_cells, scores, model.min_classified_score, class_table, *lists
        )

    def _locate_values(self, level: Value, step: Value, group: Value) -> None:
        """Take one element of a class's stream for each plane of each cell in its list."""
        grid, (phase_y, phase_x) = self._get_grid(level), contexts.get_phase_position(step)
        magnitudes = grid.get_phase(self._get_magnitudes(level, group), phase_y, phase_x)
        group_starts = Int32Buffer.from_constants(GROUP_STARTS)
        first_plane, weight = group_starts[group], contexts.get_magnitude_weight(group)
        group_size = minimum(group_starts[group + 1], self._plane_count) - first_plane
        for class_index in loop(0, self._model.class_count):
            list_start, start = class_index * self._stride, self._used_counts[class_index]
            stop = start + (self._list_ends[class_index] - list_start) * group_size
            cursor = Variable(self._cursors[class_index])
            with repeat_while(lambda: self._positions[cursor.value] < stop):  # noqa: B023
                rank, plane_offset = _divide(self._positions[cursor.value] - start, group_size)
                cell, value = self._cell_lists[list_start + rank], self._values[cursor.value]
                row, column = _divide(cell >> 2, grid.column_count + 1)
                y = 4 * row + 2 * phase_y + (cell >> 1 & 1) << level
                x = 4 * column + 2 * phase_x + (cell & 1) << level
                require_rule((y < self._tile.height) & (x < self._tile.width), BlockRule.POSITION)
                key = Coefficient(y, x, first_plane + plane_offset, value).to_key()
                self._keys[self.key_count.value] = key
                contexts.add_magnitude(magnitudes, cell, value, weight)
                self.key_count.value += 1
                cursor.value += 1
            self._cursors[class_index], self._used_counts[class_index] = cursor.value, stop
