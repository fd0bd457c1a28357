"""The directions of a grid that has no geometry. Parallax does not say; occlusions do."""

from dataclasses import dataclass

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.threads import map_in_parallel
from lfnf.sources.consistency.thumbnails import (
    average_blocks,
    get_colour_channels,
    measure_distances,
)
from lfnf.sources.scaling import scale_views
from lfnf.sources.source import Source

MAX_VIEW_PIXELS = 256  # per axis of the views that are compared
MAX_SHIFT = 16  # pixels from the middle view to an outer one
MAX_OUTER_DISTANCE = 0.25  # 1 minus the correlation of those views
MIN_DISTINCT_SHIFT = 2  # pixels between the best shift and a rival
SIDE_VIEW_COUNT = 3  # on each side of the middle view
ERROR_FLOOR = 0.02  # of the samples' standard deviation; a smaller error is no evidence
BLOCK_PIXELS = 8  # per axis; the votes within a block count as one observation
MIN_Z_SCORE = 3  # of the evidence that overrides the convention in a written file
MIN_DISPLAY_Z_SCORE = 1.5  # likewise in the viewer, where an error does no lasting harm


def _select_views(source: Source, row: int) -> tuple[Array, Array]:
    """Return (views, height, width) grey views about the middle, and their offsets in -1..1."""
    span = middle = (source.shape[1] - 1) // 2
    while True:
        offsets = np.unique(np.rint(np.linspace(-span, span, 2 * SIDE_VIEW_COUNT + 1)).astype(int))
        views = np.array(
            [get_colour_channels(source.view(row, middle + offset)).mean(2) for offset in offsets],
            np.float32,
        )
        if span == 1 or measure_distances(views)[len(views) // 2].max() < MAX_OUTER_DISTANCE:
            return views / (views.std() + 1e-9), offsets / span
        span = (span + 1) // 2


def _measure_costs(views: Array, offsets: Array, shifts: Array) -> Array:
    """Return the (2, shifts, height, width) errors of the middle view in those on either side."""
    from scipy.ndimage import uniform_filter

    middle_view, width = views[len(views) // 2], views.shape[2]
    costs = np.zeros((2, len(shifts), *middle_view.shape), np.float32)
    for view, offset in zip(views[offsets != 0], offsets[offsets != 0], strict=True):
        for index, shift in enumerate(shifts):
            xs = np.clip(np.arange(width) + shift * offset, 0, width - 1.001)
            lefts, fractions = xs.astype(int), (xs % 1).astype(np.float32)
            warped = view[:, lefts] * (1 - fractions) + view[:, lefts + 1] * fractions
            costs[int(offset > 0), index] += np.abs(warped - middle_view)
    return uniform_filter(costs / (len(views) // 2), (1, 1, 3, 3))


@dataclass(frozen=True)
class _Parallax:
    """What a row of views shows about its middle view."""

    shifts: Array  # (height, width), in pixels
    confidence: Array  # of each shift, from 0 to 1
    evidence: Array  # (observations,); positive if the cameras run rightwards


def _measure_parallax(source: Source, row: int) -> _Parallax | None:
    """Return None if the views of `row` are too few or too small.

    A pixel that matches on only one side is hidden on the other, so it is farther than what lies
    beside it. If the cameras run rightwards, farther points have the greater shift.
    """
    from scipy.ndimage import uniform_filter

    if (scale := MAX_VIEW_PIXELS / max(source.shape[2:4])) < 1:
        source = scale_views(source, scale)
    if source.shape[1] < 3 or min(source.shape[2:4]) < 2 * MAX_SHIFT + BLOCK_PIXELS:
        return None
    shifts = np.linspace(-MAX_SHIFT, MAX_SHIFT, 4 * MAX_SHIFT + 1)
    side_costs = _measure_costs(*_select_views(source, row), shifts)
    costs = side_costs.min(0)
    best_indices = costs.argmin(0)
    best_shifts = shifts[best_indices]
    is_distinct = np.abs(shifts[:, None, None] - best_shifts) > MIN_DISTINCT_SHIFT
    rival_costs = np.where(is_distinct, costs, np.inf).min(0)
    confidence = (rival_costs - costs.min(0)) / (rival_costs + ERROR_FLOOR)  # 0 without texture
    left, right = np.take_along_axis(side_costs, best_indices[None, None], 1)[:, 0]
    asymmetry = np.abs(left - right) / (left + right + ERROR_FLOOR)
    total, weight = uniform_filter([confidence * best_shifts, confidence], (1, 1, BLOCK_PIXELS + 1))
    votes = asymmetry**3 * confidence * np.clip(best_shifts * weight - total, -1, 1)
    blocks = average_blocks(votes[:, MAX_SHIFT:-MAX_SHIFT], BLOCK_PIXELS)
    evidence = np.sign(blocks) * np.sqrt(np.abs(blocks))  # so that no single edge decides
    return _Parallax(best_shifts, confidence, evidence.ravel())


def _decide_sign(evidence: Array, min_z_score: float = MIN_DISPLAY_Z_SCORE) -> int:
    return -1 if evidence.sum() < -min_z_score * np.linalg.norm(evidence) else 1


def estimate_direction(source: Source, row: int) -> int:
    """Return -1 if the cameras of `row` clearly run from right to left, and otherwise 1."""
    parallax = _measure_parallax(source, row)
    return 1 if parallax is None else _decide_sign(parallax.evidence, MIN_Z_SCORE)


def estimate_axis_directions(source: Source) -> tuple[int, int]:
    """Return, for the rows and the cols, -1 if the cameras run upwards or leftwards, and else 1.

    Parallax shows whether the two axes agree, so their occlusions are counted together.
    """
    rows, cols, height, width, channel_count = source.shape
    transposed = Source(
        (cols, rows, width, height, channel_count),
        source.bit_depth,
        lambda row, col: source.view(col, row).swapaxes(0, 1),
    )
    vertical, horizontal = map_in_parallel(
        lambda grid: _measure_parallax(grid, (grid.shape[0] - 1) // 2), [transposed, source]
    )
    if vertical is None or horizontal is None:
        row_sign, col_sign = (_decide_sign(p.evidence) if p else 1 for p in (vertical, horizontal))
        return row_sign, col_sign
    weights = vertical.confidence.T * horizontal.confidence
    products = weights * np.sign(vertical.shifts.T * horizontal.shifts)
    relative_sign = _decide_sign(average_blocks(products, BLOCK_PIXELS))
    col_sign = _decide_sign(np.append(relative_sign * vertical.evidence, horizontal.evidence))
    return relative_sign * col_sign, col_sign
