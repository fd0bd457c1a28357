"""Readings: the ways in which a sequence of stored views could form a grid."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lfnf.common.array_types import Array
from lfnf.sources.options import Grid

MAX_INCOMPLETE_COLS = 33  # of a grid that the view count does not fill
ABSENT = -1  # the index of a view that the source lacks, or that has no thumbnail


@dataclass(frozen=True)
class Reading:
    """One arrangement of the stored views. Which views are neighbours does not depend on flips."""

    indices: Array  # (rows, cols) of stored indices
    order: str = "rows"  # or "serpentine"
    tiling_flags: str = ""  # that select it, if it needs another layout of a tiled image

    @property
    def grid(self) -> Grid:
        return self.indices.shape[0], self.indices.shape[1]


def create_reading(view_count: int, col_count: int, order: str) -> Reading:
    """Return `view_count` views in rows of `col_count`. The last row may be incomplete."""
    indices = np.arange(math.ceil(view_count / col_count) * col_count).reshape(-1, col_count)
    indices[indices >= view_count] = ABSENT
    if order == "serpentine":
        indices[1::2] = indices[1::2, ::-1].copy()
    return Reading(indices, order)


def generate_readings(grid: Grid, can_regrid: bool) -> Iterator[Reading]:
    """Yield `grid` in both orders, and if `can_regrid`, every other grid of as many views.

    A single row may also be a grid that lacks views.
    """
    view_count = math.prod(grid)
    max_incomplete_cols = min(MAX_INCOMPLETE_COLS, view_count // 2) if min(grid) == 1 else 0
    col_counts = [
        count
        for count in range(2, view_count + 1)
        if view_count % count == 0 or count <= max_incomplete_cols
    ]
    for col_count in col_counts if can_regrid else grid[1:]:
        for order in ("rows", "serpentine"):
            yield create_reading(view_count, col_count, order)


def list_neighbours(indices: Array, axis: int) -> Array:
    """Return the (n, 2) pairs of (rows, cols) `indices` that are adjacent along `axis`."""
    lines = indices if axis == 1 else indices.T
    pairs = np.stack([lines[:, :-1].ravel(), lines[:, 1:].ravel()], 1)
    return pairs[(pairs != ABSENT).all(1)]


def list_all_neighbours(indices: Array) -> Array:
    """Return the (n, 2) pairs of (rows, cols) `indices` that are adjacent along either axis."""
    return np.concatenate([list_neighbours(indices, axis) for axis in (0, 1)])
