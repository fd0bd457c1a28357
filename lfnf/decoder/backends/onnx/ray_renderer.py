"""Rendering scattered rays, region by region.

A few groups of rays are rendered from planes that are mixed for their views. For many, it is
faster to *expand* the region: to inverse-transform every plane, and mix for each ray.
"""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from lfnf.common.array_types import Floats, Ints
from lfnf.common.worker_pool import WorkerPool
from lfnf.decoder.backends import ray_groups
from lfnf.decoder.backends.onnx import graphs, plane_layouts
from lfnf.decoder.backends.onnx.view_renderer import ViewRenderer
from lfnf.decoder.backends.protocol import RenderedRays, get_max_task_rays
from lfnf.decoder.backends.ray_groups import BLOCK_EDGE, CELL_EDGE, RayGroups
from lfnf.decoder.tensors.tile_store import TileStore
from lfnf.decoder.tensors.windows import PlaneWindow, get_tile_keys

MIN_BLOCK_RAYS = 16  # of one view, to mix the planes of their block and not of each cell
PLANES_PER_GROUP = 6  # expanding this many takes as long as mixing for one group
MAX_EXPANDED_FLOATS = 1 << 26  # of one region
PLANE_BATCH_SIZE = 4  # each plane needs several times its size in temporaries, on every thread
GATHER_FLOATS = 1 << 19  # gathered in one run, so that they stay in the CPU cache
MIN_RUN_RAYS = 64  # amortises the overhead of a run
RUNS_PER_TASK = 16  # amortises the dispatch of a task
LOCALITY_EDGE = 8  # pixels; rays in such a square run together, to share cache lines


class RayRenderer:
    """Renders arbitrary rays for the output of `view_renderer`."""

    def __init__(self, view_renderer: ViewRenderer, store: TileStore, pool: WorkerPool) -> None:
        self._view_renderer, self._store, self._pool = view_renderer, store, pool
        self._windows, self._sessions = view_renderer.windows, view_renderer.sessions
        self._region_windows = windows = self._get_region_windows(0, 0)
        self._plane_count = sum(window.rank for window in windows)
        float_count = sum(window.rank * math.prod(window.shape) for window in windows)
        is_aligned = all(BLOCK_EDGE % window.spacing == 0 for window in windows)
        self._can_expand = is_aligned and float_count <= MAX_EXPANDED_FLOATS
        tap_count = sum(window.rank * max(len(window.op.taps), 2) ** 2 for window in windows)
        run_rays = max(GATHER_FLOATS // max(tap_count, 1), MIN_RUN_RAYS)
        self._run_rays = min(run_rays, view_renderer.strip_rays)
        self._task_rays = min(RUNS_PER_TASK * self._run_rays, get_max_task_rays(store.header))

    def _get_region_windows(self, top: int, left: int) -> list[PlaneWindow]:
        box = (top, top + BLOCK_EDGE), (left, left + BLOCK_EDGE)
        return self._windows.get_windows(box, should_trim=False)

    def render_rays(self, rays: Floats) -> Iterator[RenderedRays]:
        """Yield the pixels of (n, 4) `rays` in any order."""
        if not self._plane_count:
            yield from self._render_from_expanded_planes({}, rays, np.arange(len(rays)))
            return
        sparse_groups: list[Ints] = []
        region_labels = ray_groups.label_by_square(rays, BLOCK_EDGE)
        for indices in RayGroups.from_labels(region_labels).split_indices():
            region_rays = rays.take(indices, 0)
            view_labels = ray_groups.label_by_view(region_rays)
            blocks, others = RayGroups.from_labels(view_labels).split_by_size(MIN_BLOCK_RAYS)
            cells = ray_groups.group_by_square(region_rays[others], view_labels[others], CELL_EDGE)
            group_count = len(blocks.starts) + len(cells.starts) - 2
            if self._can_expand and (group_count - 1) * PLANES_PER_GROUP > self._plane_count:
                top, left = (int(p) // BLOCK_EDGE * BLOCK_EDGE for p in region_rays[0, 2:])
                labels = ray_groups.label_by_square(region_rays, LOCALITY_EDGE)
                planes, order = self._expand_region(top, left), RayGroups.from_labels(labels).order
                yield from self._render_from_expanded_planes(planes, rays, indices[order])
            else:
                sparse_groups += blocks.select_from(indices).split_indices()
                sparse_groups += cells.select_from(indices[others]).split_indices()
        yield from self._render_from_mixed_planes(rays, sparse_groups)

    def _expand_region(self, top: int, left: int) -> dict[str, Floats]:
        """Return the inputs of the ray graph, for the block whose first pixel is given."""
        windows, synthesiser = self._get_region_windows(top, left), self._view_renderer.synthesiser
        tiles = self._store.load_tiles(get_tile_keys(windows))
        inputs, tasks = {"origin": np.array([top, left], np.float32)}, []
        for index, window in enumerate(windows):
            shape = plane_layouts.get_expanded_shape(window, window.rank)
            array = inputs[f"planes{index}"] = np.empty(shape, np.float32)
            tasks += [
                (window, array, range(start, min(start + PLANE_BATCH_SIZE, window.rank)))
                for start in range(0, window.rank, PLANE_BATCH_SIZE)
            ]

        @np.errstate(all="ignore")
        def expand_planes(task: tuple[PlaneWindow, Floats, range]) -> None:
            window, array, plane_range = task
            planes = synthesiser.compute_samples(window, tiles, plane_range)
            array[:, plane_range.start : plane_range.stop] = plane_layouts.arrange_expanded_planes(
                synthesiser.filters, window, planes, np.transpose
            )

        list(self._pool.map(expand_planes, tasks))
        return inputs

    def _render_from_expanded_planes(
        self, inputs: dict[str, Floats], rays: Floats, indices: Ints
    ) -> Iterator[RenderedRays]:
        small_tensors = self._store.get_small_tensors()
        is_captured = not (rays[indices, :2] % 1).any()
        session = self._sessions.get_session(
            ("rays", is_captured),
            lambda: graphs.build_ray_graph(
                self._store.header,
                small_tensors,
                self._view_renderer.output,
                self._region_windows,
                is_captured,
            ),
        )

        def render_task(first_index: int) -> RenderedRays:
            task_indices = indices[first_index : first_index + self._task_rays]
            pixels = [
                session.run(
                    {**inputs, "rays": rays.take(task_indices[start : start + self._run_rays], 0)}
                )
                for start in range(0, len(task_indices), self._run_rays)
            ]
            return task_indices, np.concatenate(pixels)

        return self._pool.map(render_task, range(0, len(indices), self._task_rays))

    def _render_from_mixed_planes(self, rays: Floats, groups: list[Ints]) -> Iterator[RenderedRays]:
        """Render each of `groups`, which indexes rays of one view."""
        views = [rays[indices[0], :2].tolist() for indices in groups]
        boxes = [ray_groups.get_bounding_box(rays[indices]) for indices in groups]
        windows = [self._windows.get_windows(box) for box in boxes]
        if self._windows.has_two_phases(windows, self._store):
            windows = list(
                map(self._view_renderer.narrow_windows, views, windows, boxes, strict=True)
            )
        tiles = self._store.load_tiles(get_tile_keys(chain.from_iterable(windows)))

        def render_group(index: int) -> RenderedRays:
            ys, xs = rays[groups[index], 2:].T
            pixels = self._view_renderer.render_positions(
                views[index], windows[index], tiles, ys, xs
            )
            return groups[index], pixels

        return self._pool.map(render_group, range(len(groups)))
