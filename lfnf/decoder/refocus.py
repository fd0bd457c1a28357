"""Synthetic refocusing: shifting views until one disparity is aligned, and averaging them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from lfnf.common.array_types import Floats, Shape
from lfnf.common.progress import ProgressTracker
from lfnf.decoder.rendering.patches import Lattice, RenderedPatch, Renderer
from lfnf.decoder.tensors.tables import interpolate_table


def select_aperture_views(
    grid: tuple[int, ...], centre: tuple[float, float], radius: float, max_views: int | None
) -> NDArray[np.float64]:
    """Return the (n, 2) captured views of a (rows, cols) `grid` within `radius` views of `centre`.

    If there are more than `max_views`, an evenly spaced subset is returned. If there are none, or
    `radius` is 0, the result is `centre` itself.
    """
    all_views = np.indices(grid, float).reshape(2, -1).T
    distances = np.hypot(*(all_views - centre).T)
    views, distances = all_views[distances <= radius], distances[distances <= radius]
    if not len(views) or radius == 0:
        return np.array([centre])
    if max_views is None or len(views) <= max_views:
        return views
    selected_indices = [int(distances.argmin())]
    nearest_distances = np.full(len(views), np.inf)
    while len(selected_indices) < max_views:
        new_distances = np.hypot(*(views - views[selected_indices[-1]]).T)
        nearest_distances = np.minimum(nearest_distances, new_distances)
        selected_indices.append(int(nearest_distances.argmax()))
    return views[selected_indices]


def render_refocused_image(
    renderer: Renderer,
    centre: tuple[float, float],
    disparity: float,
    views: NDArray[np.float64],
    lattice: Lattice,
    shrink: int,
    tracker: ProgressTracker,
) -> Floats:
    """Return the (height, width, channels) mean of (n, 2) `views` at `lattice`, from `centre`.

    `disparity`, in pixels per view, is in focus. A view contributes only where its shifted ray
    stays within the image. `tracker` advances by one for each pixel of each view.
    """
    header = renderer.tile_store.header
    positions = np.concatenate([[centre], views])
    if header.rig is not None:
        table = renderer.tile_store.get_small_tensors()[header.rig.positions]
        positions = interpolate_table(table, positions).T.astype(float)
    shifts = compute_view_shifts(positions[1:] - positions[0], disparity, header.shape)
    patches = renderer.render_patches(views.tolist(), lattice, shrink, shifts)
    return average_shifted_patches(patches, lattice, shifts, header.shape, tracker)


def compute_view_shifts(
    offsets: NDArray[np.float64], disparity: float, shape: Shape
) -> NDArray[np.float64]:
    """Return the (n, 2) shifts in pixels that align `disparity` in views at these `offsets`."""
    size = np.array(shape[2:4])
    return np.clip(-disparity * offsets, -size, size)


def average_shifted_patches(
    patches: Iterable[RenderedPatch],
    lattice: Lattice,
    shifts: NDArray[np.float64],
    shape: Shape,
    tracker: ProgressTracker,
) -> Floats:
    """Return the mean of `patches`, each sampled at `lattice` plus its view's entry in `shifts`.

    A position outside the views of a light field of `shape` does not count.
    """
    (ys, xs), size = lattice, shape[2:4]
    total = np.zeros((len(ys), len(xs), shape[4]), np.float32)
    # For each axis, the (views, 2) range of the lattice that stays within the image.
    y_ranges, x_ranges = (
        positions.searchsorted(np.array([-0.5, length - 0.5]) - axis_shifts[:, None])
        for positions, length, axis_shifts in zip(lattice, size, shifts.T, strict=True)
    )
    for patch in patches:
        y_slice, x_slice = (
            slice(*(ranges[patch.view_index] - (index_slice.start or 0)).clip(0))
            for ranges, index_slice in zip((y_ranges, x_ranges), patch.slices, strict=True)
        )
        total[patch.slices][y_slice, x_slice] += patch.pixels[y_slice, x_slice]
        tracker.advance(patch.pixel_count)
    view_counts = np.zeros((len(ys) + 1, len(xs) + 1), np.float32)
    np.add.at(view_counts, (y_ranges[:, :, None], x_ranges[:, None]), [[1, -1], [-1, 1]])
    total /= np.maximum(view_counts.cumsum(0).cumsum(1)[:-1, :-1, None], 1)
    return total
