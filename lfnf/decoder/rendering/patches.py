"""Rendering a lattice of pixels in several views, as patches of bounded size on all threads.

A lattice is split into sections, whose tiles are fetched together, and a section into patches,
which are the tasks of the worker pool.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from lfnf.common.array_types import Array
from lfnf.common.progress import ProgressTracker
from lfnf.common.worker_pool import WorkerPool
from lfnf.decoder.backends.protocol import (
    Patch,
    Positions,
    RenderBackend,
    RenderOutput,
    ViewPosition,
    get_max_task_rays,
)
from lfnf.decoder.tensors.tile_store import TileStore
from lfnf.decoder.tensors.windows import Box, get_window_level

MAX_SECTION_EDGE = 2048  # pixels; a section's tiles stay in memory while it is rendered
MIN_BAND_PIXELS = 1 << 14  # a single view is split between threads, into bands of at least this
MIN_BAND_HEIGHT = 32  # pixels, as each band repeats the aprons

Lattice = tuple[Positions, Positions]  # y and x
LatticeSlices = tuple[slice, slice]


@dataclass(frozen=True)
class RenderedPatch:
    view_index: int  # in the caller's list
    slices: LatticeSlices  # of the caller's lattice
    pixels: Array  # (height, width, channels)

    @property
    def pixel_count(self) -> int:
        return self.pixels.shape[0] * self.pixels.shape[1]


def _split_axis(
    positions: Positions, index_slice: slice, max_span: float, min_count: int = 1
) -> list[slice]:
    """Split `index_slice` evenly into slices that each span at most `max_span` pixels."""
    low, high = positions[index_slice.start], positions[index_slice.stop - 1]
    count = max(math.ceil((high - low + 1) / max_span), min_count)
    if count == 1:
        return [index_slice]
    bounds = [low + (high + 1 - low) * index / count for index in range(1, count)]
    inner_edges = positions.searchsorted(bounds).tolist()
    edges = sorted({index_slice.start, *inner_edges, index_slice.stop})
    return [slice(start, stop) for start, stop in pairwise(edges)]


def split_into_sections(ys: Positions, xs: Positions) -> Iterator[LatticeSlices]:
    """Return the sections of the non-empty lattice (`ys`, `xs`)."""
    return product(
        _split_axis(ys, slice(0, len(ys)), MAX_SECTION_EDGE),
        _split_axis(xs, slice(0, len(xs)), MAX_SECTION_EDGE),
    )


def get_lattice_box(ys: Positions, xs: Positions) -> Box:
    """Return the bounding box of the non-empty lattice (`ys`, `xs`)."""
    return (float(ys[0]), float(ys[-1])), (float(xs[0]), float(xs[-1]))


class Renderer:
    """Renders `output` on `backend`. Lattices are split here; rays go to `output_renderer`."""

    def __init__(
        self, output: RenderOutput, tile_store: TileStore, backend: RenderBackend, pool: WorkerPool
    ) -> None:
        self.output, self.tile_store, self._pool = output, tile_store, pool
        self.output_renderer = backend.create_renderer(output, tile_store, pool)
        self._sample_ops = tile_store.header.program.get_sample_ops(output.value_index)
        max_edge = math.isqrt(get_max_task_rays(tile_store.header))
        self._patch_size = [min(edge, max_edge) for edge in backend.max_patch_size]

    def _split_section(
        self, lattice: Lattice, section: LatticeSlices, shrink: int, view_count: int
    ) -> list[LatticeSlices]:
        """Return the patches of `section`, which are larger where the planes are coarser."""
        header, (y_slice, x_slice) = self.tile_store.header, section
        spacings = (op.spacing << get_window_level(header, op, shrink) for op in self._sample_ops)
        stride = min([shrink, *spacings])
        patch_height, patch_width = (edge * stride for edge in self._patch_size)
        columns = _split_axis(lattice[1], x_slice, patch_width)
        height, width = y_slice.stop - y_slice.start, x_slice.stop - x_slice.start
        min_band_count = min(
            math.ceil(self._pool.thread_count / view_count / len(columns)),
            height * width // MIN_BAND_PIXELS,
            height // MIN_BAND_HEIGHT,
        )
        return list(
            product(_split_axis(lattice[0], y_slice, patch_height, min_band_count), columns)
        )

    def render_patches(
        self,
        views: Sequence[ViewPosition],
        lattice: Lattice,
        shrink: int = 1,
        shifts: NDArray[np.float64] | None = None,
    ) -> Iterator[RenderedPatch]:
        """Yield patches that cover `lattice` in each of `views`.

        `shrink` selects the wavelet level. `shifts`, (views, 2) of y and x in pixels, moves the
        lattice for each view.
        """
        ys, xs = lattice
        offsets = [(0.0, 0.0)] * len(views) if shifts is None else shifts.tolist()
        y_offsets, x_offsets = zip(*offsets, strict=True)
        for section in split_into_sections(ys, xs):
            (top, bottom), (left, right) = get_lattice_box(ys[section[0]], xs[section[1]])
            y_bounds = top + min(y_offsets), bottom + max(y_offsets)
            x_bounds = left + min(x_offsets), right + max(x_offsets)
            # All the views of one patch are adjacent, so that its tiles stay in the CPU cache.
            patch_slices = self._split_section(lattice, section, shrink, len(views))
            tasks = list(product(patch_slices, range(len(views))))
            patches = [
                Patch(views[index], ys[slices[0]], xs[slices[1]])
                if shifts is None
                else Patch(
                    views[index], ys[slices[0]] + y_offsets[index], xs[slices[1]] + x_offsets[index]
                )
                for slices, index in tasks
            ]
            results = self.output_renderer.render_patches(patches, (y_bounds, x_bounds), shrink)
            for (slices, view_index), pixels in zip(tasks, results, strict=True):
                yield RenderedPatch(view_index, slices, pixels)

    def render_image(
        self,
        view: ViewPosition,
        lattice: Lattice,
        shrink: int,
        out: Array,
        tracker: ProgressTracker,
    ) -> None:
        """Render `lattice` of one view into the (height, width, channels) `out`."""
        for patch in self.render_patches([view], lattice, shrink):
            out[patch.slices] = patch.pixels
            tracker.advance(patch.pixel_count)
