"""Context modelling, which selects the stream that codes each wavelet coefficient of a tile.

Planes are divided into groups of 1, 1, 2, 4, ... 64, 64, ... planes. A *cell* is one position in
one group. Its *score* is a weighted sum of the decoded magnitudes around it in the same group, and
selects the *class* whose stream holds its coefficients. Cells are scanned level by level from the
coarsest, in four interleaved phases each; one phase of one level is a *step*. So there are four
serial steps per level for any number of planes and tiles, and the dense arithmetic grows only with
the number of groups.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from lfnf.coding.run_length import get_bucket
from lfnf.coding.wavelet import get_level_size
from lfnf.common.array_types import Ints

MAX_GROUP_SIZE = 64  # planes
SCORE_BUCKET_COUNT = 32  # the buckets that 16-bit scores occupy
MAX_CONTEXT_MAGNITUDE = 8  # a larger magnitude counts as this in a context
PHASES = ((0, 0), (1, 1), (0, 1), (1, 0))  # the (y, x) parity of each step, in scan order
# By phase: weights of the cell itself and of its four side and four corner neighbours, then the
# multiplier and the shift of the prediction from the coarser level. Scores fit in 16 bits.
PHASE_WEIGHTS = ((6, 3, 1, 2, 0), (3, 1, 10, 1, 1), (2, 12, 0, 1, 3), (2, 12, 1, 1, 4))
PARENT_WEIGHT = 4  # relative to each of the parent's neighbours
INITIAL_PREDICTION = 1024  # of group 0 at the coarsest level; halves with each group
_SIDE_OFFSETS = ((-1, 0), (1, 0), (0, -1), (0, 1))
_CORNER_OFFSETS = ((-1, -1), (-1, 1), (1, -1), (1, 1))

Scores = NDArray[np.uint16]


@dataclass(frozen=True)
class Coefficients:
    """The non-zero coefficients of a batch of tiles. A position is `y * tile width + x`."""

    tile_indices: Ints
    plane_indices: Ints
    positions: Ints
    values: Ints

    def __getitem__(self, selection: object) -> Coefficients:
        return Coefficients(*(array[selection] for array in vars(self).values()))

    @staticmethod
    def concatenate(batches: list[Coefficients]) -> Coefficients:
        """Return the coefficients of all `batches`, in order."""
        columns = zip(*(vars(batch).values() for batch in [NO_COEFFICIENTS, *batches]), strict=True)
        return Coefficients(*map(np.concatenate, columns))


NO_COEFFICIENTS = Coefficients(*[np.zeros(0, np.int64)] * 4)


@dataclass(frozen=True)
class TileShape:
    """The geometry that all the tiles of a tier share."""

    size: tuple[int, int]  # height and width, in samples of the tier's finest level
    levels: int
    has_low_band: bool  # whether the tile also holds the low-pass band of its coarsest level


def get_group_starts(plane_count: int) -> Ints:
    """Return the first plane index of each group, followed by `plane_count`."""
    starts = [0, *(1 << i for i in range(6)), *range(MAX_GROUP_SIZE, plane_count, MAX_GROUP_SIZE)]
    return np.array([*(start for start in starts if start < plane_count), plane_count])


@lru_cache
def get_score_buckets() -> NDArray[np.uint8]:
    """Return the lookup table from a 16-bit score to its bucket."""
    return get_bucket(np.arange(1 << 16)).astype(np.uint8)


@dataclass(frozen=True)
class _Layout:
    """The mapping between the positions of a tile and the steps that scan them."""

    step_positions: list[Ints]  # per step, (y, x, band) to position, or -1 outside the tile
    step_indices: NDArray[np.uint8]  # per position
    site_indices: NDArray[np.int32]  # per position: y * width + x within its step
    band_indices: NDArray[np.uint8]  # per position: its index among the bands of its step


@lru_cache(maxsize=32)
def _get_layout(shape: TileShape) -> _Layout:
    height, width = shape.size
    step_indices = np.zeros(height * width, np.uint8)
    site_indices, band_indices = np.zeros(height * width, np.int32), np.zeros_like(step_indices)
    step_positions: list[Ints] = []
    for level in reversed(range(shape.levels)):
        bands = np.arange(0 if shape.has_low_band and level == shape.levels - 1 else 1, 4)
        ys, xs = (np.arange(get_level_size(size, level + 2)) for size in shape.size)
        for phase_y, phase_x in PHASES:
            y = (4 * ys[:, None, None] + 2 * phase_y + bands // 2) << level
            x = (4 * xs[:, None] + 2 * phase_x + bands % 2) << level
            positions = np.where((y < height) & (x < width), y * width + x, -1)
            valid_indices = np.flatnonzero(positions >= 0)
            valid_positions = positions.ravel()[valid_indices]
            (
                step_indices[valid_positions],
                (site_indices[valid_positions], band_indices[valid_positions]),
            ) = len(step_positions), np.divmod(valid_indices, len(bands))
            step_positions.append(positions)
    return _Layout(step_positions, step_indices, site_indices, band_indices)


def _sum_neighbours(
    magnitudes: Scores, phase: tuple[int, int], offsets: tuple[tuple[int, int], ...]
) -> Scores:
    """Return the sum of the neighbours at `offsets` of each cell of `phase`.

    `magnitudes` is (2, 2, h + 2, w + 2, ...), indexed first by phase.
    """
    height, width = magnitudes.shape[2] - 2, magnitudes.shape[3] - 2
    neighbours = []
    for dy, dx in offsets:
        y, x = phase[0] + dy, phase[1] + dx
        neighbours.append(magnitudes[y & 1, x & 1, 1 + (y >> 1) :, 1 + (x >> 1) :][:height, :width])
    total = neighbours[0] + neighbours[1]
    for neighbour in neighbours[2:]:
        total += neighbour
    return total


class ScanStep:
    """One phase of one level. Cells are numbered in the order (y, x, tile, group, band)."""

    def __init__(
        self, scan: ContextScan, step_index: int, magnitudes: Scores, scores: Scores
    ) -> None:
        self.scan, self.scores, self._magnitudes = scan, scores, magnitudes
        self.positions = scan.layout.step_positions[step_index]

    def get_cell_indices(self, coefficients: Coefficients) -> Ints:
        """Return the cell index of each of `coefficients`, which belong to this step."""
        return self.scan.get_cell_indices(coefficients, self.positions.shape[2])

    def update_contexts(self, coefficients: Coefficients, cell_indices: Ints) -> None:
        """Add this step's `coefficients`, in `cell_indices`, to the contexts of later steps."""
        self.scan.accumulate_magnitudes(self._magnitudes, coefficients, cell_indices)


class ContextScan:
    """Iterates over the steps of one pass over a batch of tiles, and scores their cells."""

    def __init__(
        self, shape: TileShape, tile_count: int, plane_count: int, earlier: Coefficients | None
    ) -> None:
        """`earlier` holds the coefficients of earlier passes, or is None in the first pass."""
        self._is_refinement, earlier = earlier is not None, earlier or NO_COEFFICIENTS
        self.shape, self.tile_count, self.layout = shape, tile_count, _get_layout(shape)
        self.group_starts = get_group_starts(plane_count)
        self.group_sizes = np.diff(self.group_starts)
        self.group_of_plane = np.repeat(np.arange(len(self.group_sizes)), self.group_sizes)
        group_weights = MAX_GROUP_SIZE // np.clip(self.group_starts[:-1], 1, MAX_GROUP_SIZE)
        self._plane_weights = group_weights[self.group_of_plane]
        self._earlier_by_step = (
            self.split_by_step(earlier[earlier.plane_indices < plane_count])
            if self._is_refinement
            else []
        )

    def count_planes_in_use(self, in_use: Ints) -> Ints:
        """Return (tiles, groups): each group's plane count below the tile's `in_use`."""
        return np.minimum(np.maximum(in_use[:, None] - self.group_starts[:-1], 0), self.group_sizes)

    def split_by_step(self, coefficients: Coefficients) -> list[Coefficients]:
        """Return the coefficients of each step, in scan order."""
        step_indices = self.layout.step_indices[coefficients.positions]
        ordered = coefficients[np.argsort(step_indices, kind="stable")]
        counts = np.bincount(step_indices, minlength=len(self.layout.step_positions))
        ends = np.cumsum(counts).tolist()
        return [ordered[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def get_cell_indices(self, coefficients: Coefficients, band_count: int) -> Ints:
        """Return the cell index of each coefficient within its step, of `band_count` bands."""
        sites = self.layout.site_indices[coefficients.positions].astype(np.int64)
        first_groups = (sites * self.tile_count + coefficients.tile_indices) * len(self.group_sizes)
        groups = first_groups + self.group_of_plane[coefficients.plane_indices]
        return groups * band_count + self.layout.band_indices[coefficients.positions]

    def accumulate_magnitudes(
        self, magnitudes: Scores, coefficients: Coefficients, cell_indices: Ints
    ) -> None:
        """Add each coefficient's capped magnitude, scaled by its group's size, to its cell.

        `magnitudes` is (h + 2, w + 2, tiles, groups, bands): one phase, with a border of zeros.
        """
        lane_count, row_size = magnitudes[0, 0].size, magnitudes[0, 1:-1].size
        capped = np.minimum(np.abs(coefficients.values), MAX_CONTEXT_MAGNITUDE)
        increments = capped * self._plane_weights.take(coefficients.plane_indices)
        padded_indices = (
            cell_indices + cell_indices // row_size * (2 * lane_count) + (row_size + 3 * lane_count)
        )
        np.add.at(magnitudes.reshape(-1), padded_indices, increments.astype(np.uint16))

    def __iter__(self) -> Iterator[ScanStep]:
        group_count, is_refinement = len(self.group_sizes), self._is_refinement
        initial_prediction = INITIAL_PREDICTION >> np.arange(group_count).clip(max=16)
        prediction = initial_prediction.astype(np.uint16).reshape(1, 1, 1, group_count, 1)
        for first_step in range(0, len(self.layout.step_positions), 4):
            height, width, band_count = self.layout.step_positions[first_step].shape
            magnitudes = np.zeros(
                (2, 2, height + 2, width + 2, self.tile_count, group_count, band_count), np.uint16
            )
            for phase, earlier in zip(PHASES, self._earlier_by_step[first_step:], strict=False):
                if len(earlier.values):
                    self.accumulate_magnitudes(
                        magnitudes[phase], earlier, self.get_cell_indices(earlier, band_count)
                    )
            for phase_index, phase in enumerate(PHASES):
                weights = PHASE_WEIGHTS[phase_index]
                centre_weight, side_weight, corner_weight, multiplier, shift = weights
                scores = np.empty((height, width, *magnitudes.shape[4:]), np.uint16)
                np.right_shift(
                    prediction[:height, :width] * np.uint16(multiplier), shift, out=scores
                )
                if is_refinement:
                    scores += magnitudes[phase][1:-1, 1:-1] * np.uint16(centre_weight)
                if is_refinement or phase_index >= 2:
                    sides = _sum_neighbours(magnitudes, phase, _SIDE_OFFSETS)
                    scores += np.multiply(sides, np.uint16(side_weight), out=sides)
                if corner_weight and (is_refinement or phase_index % 2):
                    corners = _sum_neighbours(magnitudes, phase, _CORNER_OFFSETS)
                    scores += np.multiply(corners, np.uint16(corner_weight), out=corners)
                if is_refinement:  # a non-zero cell of a one-plane group has nothing new to code
                    scores[..., :2, :] *= magnitudes[phase][1:-1, 1:-1, :, :2] == 0
                yield ScanStep(self, first_step + phase_index, magnitudes[phase], scores)
            if first_step + 4 < len(self.layout.step_positions):
                prediction = _predict_finer_level(magnitudes)[..., -3:]


def _predict_finer_level(magnitudes: Scores) -> Scores:
    """Return the prediction for the next finer level, from each parent and its 8 neighbours."""
    height, width = magnitudes.shape[2] - 2, magnitudes.shape[3] - 2
    prediction = np.empty((2 * height, 2 * width, *magnitudes.shape[4:]), np.uint16)
    for phase in PHASES:
        total = _sum_neighbours(magnitudes, phase, _SIDE_OFFSETS + _CORNER_OFFSETS)
        total += magnitudes[phase][1:-1, 1:-1] * np.uint16(PARENT_WEIGHT)
        prediction[phase[0] :: 2, phase[1] :: 2] = total
    return prediction
