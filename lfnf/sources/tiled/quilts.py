"""The geometry of quilts: where their tiles lie, their aspect ratio, and the views they hold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.threads import map_in_parallel
from lfnf.common.validation import check_number
from lfnf.errors import ArgumentError
from lfnf.sources.consistency.tiling import sample_lines
from lfnf.sources.direction import estimate_direction
from lfnf.sources.options import Grid, WriteOptions
from lfnf.sources.source import Source, Viewpoints
from lfnf.sources.tiled.names import ASPECT_TOLERANCE, parse_quilt_name
from lfnf.sources.tiled.tiles import resample_region

MIN_SEAM_RATIO = 1.5  # of the contrast at other tile edges to that at the conventional ones


def find_tile_edges(image: Array, axis: int, tile_count: int) -> Array:
    """Return the `tile_count` + 1 ascending edges of a quilt's tiles along `axis`, in pixels.

    Spare pixels are padding at the top and right, unless the seams between the tiles show that
    they are on the other side, or are shared among the tiles.
    """
    length = image.shape[axis]
    tile_length, spare_count = divmod(length, tile_count)
    edges = np.arange(tile_count + 1) * tile_length
    if not spare_count:
        return edges
    candidates = [edges, edges + spare_count][:: 1 if axis == 1 else -1]
    candidates.append(np.linspace(0, length, tile_count + 1))
    contrast = np.square(np.diff(sample_lines(image, axis))).mean(0)
    scores = []
    for candidate in candidates:
        seams = np.rint(candidate[(candidate > 0) & (candidate < length)]).astype(int)
        scores.append(contrast[seams - 1].mean())
    scores[0] *= MIN_SEAM_RATIO
    return candidates[int(np.argmax(scores))]


def fit_aspect_ratio(size: Grid, aspect_ratio: float | None, is_enlarged: bool) -> Grid:
    """Return the (height, width) `size` with one axis enlarged, or reduced, to `aspect_ratio`."""
    height, width = size
    if aspect_ratio is None or abs(math.log(aspect_ratio * height / width)) <= ASPECT_TOLERANCE:
        return size
    if (aspect_ratio * height > width) == is_enlarged:
        return height, max(round(aspect_ratio * height), 1)
    return max(round(width / aspect_ratio), 1), width


@dataclass(frozen=True)
class QuiltPlan:
    """The tiles of a quilt to write."""

    grid: Grid
    size: Grid  # of the image, in pixels
    crop_size: Grid  # of the middle of each view that a tile shows
    row: float
    focus: float  # the disparity that is the same in every tile


def _resolve_grid(path: Path, requested_grid: Grid | None, view_count: int) -> Grid:
    """Return `requested_grid`, else that in the name of `path`, else the most nearly square."""
    if quilt_name := parse_quilt_name(path):
        rows, cols = quilt_name.grid
        if requested_grid and requested_grid != quilt_name.grid:
            raise ArgumentError(
                f"{path.name} names {rows} rows and {cols} columns of tiles, "
                f"but --grid (grid=) is {requested_grid[0]}x{requested_grid[1]}"
            )
        return quilt_name.grid
    if requested_grid:
        return requested_grid
    rows = next(count for count in range(math.isqrt(view_count), 0, -1) if view_count % count == 0)
    return rows, view_count // rows


def plan_quilt(source: Source, path: Path, options: WriteOptions) -> QuiltPlan:
    """Return the quilt that `path` and `options` describe. Raises `ArgumentError` if none fits."""
    rows, cols, height, width, _ = source.shape
    grid, size = _resolve_grid(path, options.grid, cols), options.size
    aspect_ratio = quilt_name.aspect_ratio if (quilt_name := parse_quilt_name(path)) else None
    if size is not None:
        if size[0] < grid[0] or size[1] < grid[1]:
            raise ArgumentError(
                f"--size (size=) {size[0]}x{size[1]} is too small for {grid[0]}x{grid[1]} tiles"
            )
        aspect_ratio = aspect_ratio or (size[1] // grid[1]) / (size[0] // grid[0])
    crop_size = fit_aspect_ratio((height, width), aspect_ratio, is_enlarged=False)
    return QuiltPlan(
        grid,
        size or (grid[0] * crop_size[0], grid[1] * crop_size[1]),
        crop_size,
        rows // 2 if options.row is None else check_number("row", options.row, 0, rows - 1),
        check_number("focus", options.focus or 0, -width, width),
    )


def render_tiles(source: Source, viewpoints: Viewpoints, plan: QuiltPlan) -> Iterator[Array]:
    """Yield the tiles of `plan`, from the leftmost camera to the rightmost."""
    cols = np.linspace(0, source.shape[1] - 1, math.prod(plan.grid)).tolist()
    direction = 1 if source.locate_camera else estimate_direction(source, round(plan.row))

    def get_camera_x(col: float) -> float:
        return direction * viewpoints.locate_camera(plan.row, col)[1]

    first_x, last_x = get_camera_x(cols[0]), get_camera_x(cols[-1])
    top, left = np.subtract(source.shape[2:4], plan.crop_size) // 2
    height, width = plan.crop_size
    tile_size = plan.size[0] // plan.grid[0], plan.size[1] // plan.grid[1]

    def render_tile(col: float) -> Array:
        camera_offset = get_camera_x(col) - (first_x + last_x) / 2
        start = left - plan.focus * camera_offset
        view = viewpoints.render_view(plan.row, col)
        ys, xs = (top, top + height), (start, start + width)
        return resample_region(view, source.bit_depth, ys, xs, tile_size)

    return map_in_parallel(render_tile, cols if first_x <= last_x else cols[::-1])
