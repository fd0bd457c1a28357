"""Rendering a numpy selection: as patches where it is dense, and as rays where it is sparse."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from lfnf.common.array_types import Array, Floats, Ints
from lfnf.common.indexing import Selection
from lfnf.common.progress import CancelEvent, ProgressCallback, ProgressTracker
from lfnf.decoder.arguments import CallLimits
from lfnf.decoder.backends.ray_groups import RayGroups, label_by_square
from lfnf.decoder.rendering import patches
from lfnf.decoder.rendering.patches import Renderer
from lfnf.decoder.tensors.windows import OutputWindows, get_tile_keys

MAX_SPARSE_PIXELS = 64  # per view; a selection this small is cheaper as rays
RAY_BATCH_SIZE = 1 << 21  # bounds the temporary arrays of sorting and grouping


def _render_ray_batch(
    renderer: Renderer, rays: Floats, out: Array, tracker: ProgressTracker
) -> None:
    """Render (n, 4) `rays` section by section, which bounds the tiles that are in memory."""
    sections: list[Ints | None] = [None]
    if max(renderer.tile_store.header.shape[2:4]) > patches.MAX_SECTION_EDGE:
        labels = label_by_square(rays, patches.MAX_SECTION_EDGE)
        sections = [*RayGroups.from_labels(labels).split_indices()]
    for section in sections:
        section_rays = rays if section is None else rays.take(section, 0)
        for indices, pixels in renderer.output_renderer.render_rays(section_rays):
            out[indices if section is None else section[indices]] = pixels
            tracker.advance(len(indices))


def render_ray_array(
    renderer: Renderer, limits: CallLimits, rays: Array, out: Array, tracker: ProgressTracker
) -> None:
    """Render (..., 4) `rays` into the (..., channels) `out`. Raises `LimitError` for too many."""
    rays, flat_out = rays.reshape(-1, 4), out.reshape(-1, renderer.output.channel_count)
    limits.check_ray_count(len(rays))
    for start in range(0, len(rays), RAY_BATCH_SIZE):
        batch = slice(start, start + RAY_BATCH_SIZE)
        _render_ray_batch(renderer, rays[batch].astype(np.float32), flat_out[batch], tracker)
    if not np.may_share_memory(flat_out, out):
        out[...] = flat_out.reshape(out.shape)


def _render_block(
    renderer: Renderer,
    limits: CallLimits,
    axis_indices: Sequence[Ints],
    out: Array,
    tracker: ProgressTracker,
) -> None:
    """Render every combination of `axis_indices` into the five-dimensional `out`."""
    rows, cols, ys, xs = axis_indices
    if len(ys) * len(xs) <= MAX_SPARSE_PIXELS:
        rays = np.stack(np.meshgrid(*axis_indices, indexing="ij"), -1)
        render_ray_array(renderer, limits, rays, out, tracker)
        return
    views = list(product(rows.tolist(), cols.tolist()))
    lattice = ys.astype(float), xs.astype(float)
    for patch in renderer.render_patches(views, lattice):
        out[*divmod(patch.view_index, len(cols)), *patch.slices] = patch.pixels
        tracker.advance(patch.pixel_count)


def read_selection(
    renderer: Renderer,
    limits: CallLimits,
    selection: Selection,
    dtype: np.dtype[Any],
    out: Array | None,
    progress: ProgressCallback | None,
    cancel: CancelEvent | None,
) -> Array:
    """Return the samples of `selection` as `dtype`, in `out` if that is given.

    Raises `ArgumentError` if `out` does not match, and `LimitError` for too large a selection.
    """
    channel_count = renderer.output.channel_count
    if selection.is_scattered:
        *coordinates, channels = selection.get_coordinates(channel_count)
        pixels = limits.prepare_buffer((*channels.shape, channel_count), dtype, None)
        tracker = ProgressTracker(channels.size, progress, cancel)
        render_ray_array(renderer, limits, np.stack(coordinates, -1), pixels, tracker)
        result = np.take_along_axis(pixels, channels[..., None], -1)[..., 0]
    else:
        block_shape = (*selection.block_shape, channel_count)
        limits.check_ray_count(ray_count := math.prod(selection.block_shape))
        out_as_block = None
        if out is not None and not any(isinstance(i, np.ndarray) for i in selection.block_key):
            result_shape = np.broadcast_to(0, block_shape)[selection.block_key].shape
            limits.prepare_buffer(result_shape, dtype, out)
            out_as_block = selection.get_block_view(out, channel_count)
        block = limits.prepare_buffer(block_shape, dtype, out_as_block)
        if block.size:
            tracker = ProgressTracker(ray_count, progress, cancel)
            _render_block(renderer, limits, selection.axis_indices, block, tracker)
        if out is not None and out_as_block is not None:
            return out
        result = block[selection.block_key]
    if out is None:
        return result
    limits.prepare_buffer(result.shape, dtype, out)[...] = result
    return out


def prefetch_selection(
    renderer: Renderer,
    selection: Selection,
    progress: ProgressCallback | None,
    cancel: CancelEvent | None,
) -> None:
    """Cache the tiles of `selection`."""
    if not all(selection.block_shape):
        return
    ys, xs = (indices.astype(float) for indices in selection.axis_indices[2:])
    sections = list(patches.split_into_sections(ys, xs))
    windows = OutputWindows(renderer.tile_store.header, renderer.output.value_index)
    tracker = ProgressTracker(len(sections), progress, cancel)
    for y_slice, x_slice in sections:
        box = patches.get_lattice_box(ys[y_slice], xs[x_slice])
        renderer.tile_store.load_tiles(get_tile_keys(windows.get_windows(box)))
        tracker.advance(1)
