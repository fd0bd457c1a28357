"""The mapping between the coefficients of a step and their positions in the streams.

Each stream orders its cells by group, then by (y, x, band), and a cell's planes by index. Class 0
includes every cell, with zeros for those of other classes: most cells are of class 0, so most need
no sorting. A *segment* is one (tile, class, group) of a step. A *lane* is one (tile, group, band),
and a cell is *classified* if its class is not 0.
"""

import numpy as np
from numpy.typing import NDArray

from lfnf.coding.contexts import Coefficients, ContextScan, ScanStep
from lfnf.common.array_types import Ints

STREAM_SPAN = 1 << 40  # the position of element i of stream s is s * STREAM_SPAN + i


class ScanOrder:
    """Tracks stream positions during a scan. Call `enter_step` for each step, in order."""

    def __init__(
        self, scan: ContextScan, class_table: NDArray[np.uint8], class_count: int, in_use: Ints
    ) -> None:
        """`class_table` maps a score to its class. `in_use` is each tile's coded plane count."""
        self._scan, self._class_table = scan, class_table
        self._min_classified_score = np.uint16(
            class_table.searchsorted(np.uint8(1)).clip(max=(1 << 16) - 1)
        )
        group_count = len(scan.group_sizes)
        # The arrays below have one element per segment, except the last two.
        self._segment_shape = scan.tile_count, class_count, group_count
        self._tiles, classes, self._groups = np.indices(self._segment_shape).reshape(3, -1)
        self._is_class_zero = classes == 0
        self._tile_groups = self._tiles * group_count + self._groups
        self._plane_counts = scan.count_planes_in_use(in_use).ravel()[self._tile_groups]
        stream_indices = np.arange(scan.tile_count * class_count).reshape(-1, class_count, 1)
        self._stream_cursors = stream_indices * STREAM_SPAN
        self._class_zero_segments = np.flatnonzero(self._is_class_zero).astype(np.uint16)

    def enter_step(self, step: ScanStep) -> None:
        """Classify the cells of `step`, and assign each segment its range of stream positions."""
        self._tile_positions, self._band_count = step.positions.ravel(), step.scores.shape[4]
        self._lane_count = len(self._class_zero_segments) * self._band_count
        self._scores = step.scores.ravel()
        classified = (self._scores >= self._min_classified_score).nonzero()[0]
        lanes = classified - classified // self._lane_count * self._lane_count
        classes = self._class_table.take(self._scores.take(classified))
        segments = self._class_zero_segments.repeat(self._band_count).take(lanes)
        segments += classes * np.uint16(self._segment_shape[2])
        self._classified_cells, self._classified_segments = classified, segments
        cell_counts = np.bincount(segments, minlength=len(self._tiles))
        self._first_ranks = cell_counts.cumsum() - cell_counts
        cell_counts[self._is_class_zero] = len(self._tile_positions)
        lengths = cell_counts * self._plane_counts
        ends = self._stream_cursors + lengths.reshape(self._segment_shape).cumsum(2)
        self._stream_cursors, self._segment_ends = ends[..., -1:], ends.ravel()
        self._segment_starts = self._segment_ends - lengths

    def _sort_classified_cells(self) -> Ints:
        """Return the indices of the classified cells, ordered by segment."""
        return self._classified_cells.take(self._classified_segments.argsort(kind="stable"))

    def get_stream_positions(self, coefficients: Coefficients, cell_indices: Ints) -> Ints:
        """Return the stream position of each of this step's `coefficients`, in `cell_indices`."""
        groups = self._scan.group_of_plane[coefficients.plane_indices]
        classes = self._class_table[self._scores[cell_indices]]
        segments = np.ravel_multi_index(
            (coefficients.tile_indices, classes, groups), self._segment_shape
        )
        sorted_ranks = np.zeros(len(self._scores), np.int64)
        sorted_ranks[self._sort_classified_cells()] = np.arange(len(self._classified_cells))
        class_zero_ranks = (
            cell_indices // self._lane_count * self._band_count + cell_indices % self._band_count
        )
        ranks = np.where(
            classes == 0, class_zero_ranks, sorted_ranks[cell_indices] - self._first_ranks[segments]
        )
        return (
            self._segment_starts[segments]
            + ranks * self._plane_counts[segments]
            + coefficients.plane_indices
            - self._scan.group_starts[groups]
        )

    def locate_coefficients(
        self, stream_positions: Ints, values: Ints
    ) -> tuple[Coefficients, Ints] | None:
        """Return this step's coefficients and their cell indices, or None if it has none.

        `stream_positions`, in ascending order, and `values` are the non-zeros of all the streams.
        """
        first_elements = stream_positions.searchsorted(self._segment_starts)
        counts = stream_positions.searchsorted(self._segment_ends) - first_elements
        totals = counts.cumsum()
        if not totals[-1]:
            return None
        segments = np.arange(len(counts)).repeat(counts)
        elements = np.arange(totals[-1]) + (first_elements - totals + counts).take(segments)
        ranks, plane_offsets = np.divmod(
            stream_positions.take(elements) - self._segment_starts.take(segments),
            self._plane_counts.take(segments),
        )
        first_lanes = (self._tile_groups * self._band_count).take(segments)
        other_lane_count = self._lane_count - self._band_count
        cell_indices = ranks // self._band_count * other_lane_count + ranks + first_lanes
        if len(self._classified_cells):
            classified = self._sort_classified_cells().take(
                self._first_ranks.take(segments) + ranks, mode="clip"
            )
            cell_indices = np.where(self._is_class_zero.take(segments), cell_indices, classified)
        positions = self._tile_positions.take(
            cell_indices - first_lanes - cell_indices // self._lane_count * other_lane_count
        )
        planes = self._scan.group_starts.take(self._groups).take(segments) + plane_offsets
        tiles = self._tiles.take(segments)
        return Coefficients(tiles, planes, positions, values.take(elements)), cell_indices
