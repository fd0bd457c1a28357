"""The context magnitudes of a tile's cells, and the scores that they give.

Each phase of each group of a level has a grid of cells, with all four bands interleaved. Zeros
surround it: a row above and below, and one position between the rows.
"""

from typing import NamedTuple

import numpy as np

from lfnf.coding import contexts
from lfnf.coding.plane_tensors import MAX_RANK
from lfnf.kernels.emitter.buffers import Int32Buffer, UInt16Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import loop
from lfnf.kernels.emitter.values import Operand, Value, minimum, shuffle, where

BAND_COUNT = 4
MASK_CELL_COUNT = 64  # cells that are scored together; every array has this many to spare
GROUP_STARTS = contexts.get_group_starts(MAX_RANK)
_ONE_PLANE_GROUP_COUNT = int(np.count_nonzero(np.diff(GROUP_STARTS) == 1))


def get_vector_cell_count() -> int:
    """Return the number of 16-bit cells in a vector register."""
    return 2 * get_lane_count()


class Grid(NamedTuple):
    """The positions of one phase of one level."""

    row_count: Value
    column_count: Value

    @staticmethod
    def from_level(tile_height: Value, tile_width: Value, level: Operand) -> Grid:
        return Grid((tile_height - 1 >> level + 2) + 1, (tile_width - 1 >> level + 2) + 1)

    @property
    def row_stride(self) -> Value:
        return (self.column_count + 1) * BAND_COUNT

    @property
    def cell_count(self) -> Value:
        """The cells from the first position to the last, with the zeros between the rows."""
        return self.row_count * self.row_stride

    @property
    def phase_stride(self) -> Value:
        return (self.row_count + 2) * self.row_stride + 2 * BAND_COUNT

    @property
    def group_stride(self) -> Value:
        return len(contexts.PHASES) * self.phase_stride

    def get_phase(self, magnitudes: UInt16Buffer, phase_y: Value, phase_x: Operand) -> UInt16Buffer:
        """Return a group's `magnitudes` from the first position of a phase."""
        first_cell = self.row_stride + BAND_COUNT
        return magnitudes + ((2 * phase_y + phase_x) * self.phase_stride + first_cell)


class _Neighbourhood:
    """The magnitudes at and around the cells of one phase of one group."""

    def __init__(self, grid: Grid, magnitudes: UInt16Buffer, y: Value, x: Operand) -> None:
        self._row_stride, above, left = grid.row_stride, (y - 1) * grid.row_stride, x - 1
        self.centres = grid.get_phase(magnitudes, y, x)
        self._above = grid.get_phase(magnitudes, 1 - y, x) + above
        self._left = grid.get_phase(magnitudes, y, 1 - x) + left * BAND_COUNT
        self._corner = grid.get_phase(magnitudes, 1 - y, 1 - x) + above + left * BAND_COUNT

    def sum_sides(self, cell: Value) -> Value:
        vertical = self._above.load(cell) + (self._above + self._row_stride).load(cell)
        return vertical + self._left.load(cell) + self._left.load(cell + BAND_COUNT)

    def sum_corners(self, cell: Value) -> Value:
        upper, lower = self._corner, self._corner + self._row_stride
        total = upper.load(cell) + upper.load(cell + BAND_COUNT)
        return total + lower.load(cell) + lower.load(cell + BAND_COUNT)


def get_magnitude_weight(group: Value) -> Value:
    """Return the factor on each capped magnitude in `group`."""
    return Int32Buffer.from_constants(contexts.MAX_GROUP_SIZE // np.diff(GROUP_STARTS))[group]


def add_magnitude(magnitudes: UInt16Buffer, cell: Value, value: Value, weight: Value) -> None:
    """Count a coefficient with `value` in the context of `cell`."""
    magnitudes[cell] += minimum(abs(value), contexts.MAX_CONTEXT_MAGNITUDE) * weight


def fill_initial_predictions(predictions: UInt16Buffer, cell_count: Value, group: Value) -> None:
    """Give every cell of `group` its prediction at the coarsest level."""
    prediction = (contexts.INITIAL_PREDICTION >> minimum(group, 16)).astype(np.uint16)
    for cell in loop(0, cell_count, get_vector_cell_count()):
        predictions[cell] = prediction.broadcast(get_vector_cell_count())


def predict_from_parents(
    predictions: UInt16Buffer,
    row_count: Value,
    row_stride: Value,
    parent_magnitudes: UInt16Buffer,
    parent_row_count: Value,
    parent_column_count: Value,
) -> None:
    """Fill one group's `predictions`, whose positions are the parents' with phases interleaved."""
    parent_grid = Grid(parent_row_count, parent_column_count)
    vector_length = get_vector_cell_count()
    order = np.arange(2 * vector_length).reshape(2, -1, BAND_COUNT).swapaxes(0, 1).ravel().tolist()
    for row in loop(0, row_count):
        row_magnitudes = parent_magnitudes + (row >> 1) * parent_grid.row_stride
        phases = [_Neighbourhood(parent_grid, row_magnitudes, row & 1, x) for x in (0, 1)]
        for cell in loop(0, row_stride // 2, vector_length):
            totals = [
                phase.centres.load(cell) * contexts.PARENT_WEIGHT
                + phase.sum_sides(cell)
                + phase.sum_corners(cell)
                for phase in phases
            ]
            predictions[row * row_stride + 2 * cell] = shuffle(totals, order)


def get_phase_position(step: Value) -> tuple[Value, Value]:
    """Return the (y, x) parity of the positions in `step`, from 0 to 3."""
    phases = Int32Buffer.from_constants(contexts.PHASES)
    return phases[2 * step], phases[2 * step + 1]


def compute_scores(
    scores: UInt16Buffer,
    row_count: Value,
    column_count: Value,
    step: Value,
    group: Value,
    magnitudes: UInt16Buffer,
    predictions: UInt16Buffer,
    cell_mask: UInt16Buffer,
) -> None:
    """Score the cells of `group` in `step`. Where `cell_mask` is 0, so is the score."""
    grid = Grid(row_count, column_count)
    neighbourhood = _Neighbourhood(grid, magnitudes, *get_phase_position(step))
    weights = UInt16Buffer.from_constants(contexts.PHASE_WEIGHTS) + 5 * step
    centre_weight, side_weight, corner_weight, multiplier, shift = (
        weights.load(index, 1).broadcast(get_vector_cell_count()) for index in range(5)
    )
    max_centre = where(group < _ONE_PLANE_GROUP_COUNT, 0, -1).astype(np.uint16)
    for cell in loop(0, scores.length, get_vector_cell_count()):
        centre = neighbourhood.centres.load(cell)
        score = (
            (predictions.load(cell) * multiplier >> shift)
            + centre * centre_weight
            + neighbourhood.sum_sides(cell) * side_weight
            + neighbourhood.sum_corners(cell) * corner_weight
        )
        scores[cell] = where(centre <= max_centre, score & cell_mask.load(cell), 0)
