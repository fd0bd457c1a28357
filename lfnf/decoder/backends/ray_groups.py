"""Grouping (n, 4) float32 rays of row, col, y and x, so that each group shares its planes."""

from typing import NamedTuple

import numpy as np

from lfnf.common.array_types import Floats, Ints
from lfnf.decoder.tensors.windows import Box

BLOCK_EDGE = 256  # pixels; the planes of a block stay in the CPU cache
CELL_EDGE = 32  # pixels; the planes of a cell cost little more than those of one ray


class RayGroups(NamedTuple):
    """Group i is the rays with the indices `order[starts[i] : starts[i + 1]]`."""

    order: Ints
    starts: Ints

    @staticmethod
    def from_labels(labels: Ints) -> RayGroups:
        """Return a group for each distinct one of the non-negative `labels`."""
        if not len(labels):
            return RayGroups(labels, np.zeros(1, np.int64))
        is_short = labels.max() < 1 << 16  # numpy sorts such integers in linear time
        order = labels.astype(np.uint16).argsort(kind="stable") if is_short else labels.argsort()
        return RayGroups(order, np.flatnonzero(np.diff(labels[order], prepend=-1, append=-1)))

    def split_by_size(self, min_count: int) -> tuple[RayGroups, Ints]:
        """Return the groups of at least `min_count` rays, and the indices of all other rays."""
        counts = np.diff(self.starts)
        is_large = counts >= min_count
        is_kept, starts = is_large.repeat(counts), np.cumsum([0, *counts[is_large]])
        return RayGroups(self.order[is_kept], starts), self.order[~is_kept]

    def select_from(self, indices: Ints) -> RayGroups:
        """Return the same groups, given that they were made from the rays with `indices`."""
        return RayGroups(indices[self.order], self.starts)

    def split_indices(self) -> list[Ints]:
        """Return the indices of each group."""
        return np.split(self.order, self.starts[1:])[:-1]


def label_by_square(rays: Floats, edge: int) -> Ints:
    """Return (n,) labels from 0 that are equal for rays in the same square of `edge` pixels."""
    y, x = (rays[:, axis].astype(np.int64) // edge for axis in (2, 3))
    return y * (x.max(initial=0) + 1) + x


def label_by_captured_view(rays: Floats) -> Ints:
    """Return (n,) labels from 0 that are equal for rays whose row and col round down alike."""
    rows, cols = (rays[:, axis].astype(np.int64) for axis in (0, 1))
    return rows * (cols.max(initial=0) + 1) + cols


def label_by_view(rays: Floats) -> Ints:
    """Return (n,) labels from 0 that are equal for rays in the same view."""
    if all((rays[:, axis] == np.floor(rays[:, axis])).all() for axis in (0, 1)):
        return label_by_captured_view(rays)
    packed_views = np.ascontiguousarray(rays[:, :2]).view(np.int64)[:, 0]
    return np.unique(packed_views, return_inverse=True)[1]


def group_by_square(rays: Floats, view_labels: Ints, edge: int) -> RayGroups:
    """Return the groups of rays with equal `view_labels` in the same square of `edge` pixels."""
    square_labels = label_by_square(rays, edge)
    return RayGroups.from_labels(square_labels * (view_labels.max(initial=0) + 1) + view_labels)


def get_bounding_box(rays: Floats) -> Box:
    """Return the smallest box that contains the y and x of every ray."""
    y, x = rays[:, 2:].T
    return (y.min(), y.max()), (x.min(), x.max())
