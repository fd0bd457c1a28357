"""`OutputRenderer` on compiled kernels.

A kernel finds its own windows, and marks the tiles that it lacks. They are then loaded, and the
task runs again.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial

import numpy as np

from lfnf.common.array_types import Array, Floats
from lfnf.common.worker_pool import WorkerPool
from lfnf.decoder.backends import ray_groups
from lfnf.decoder.backends.jit.plans import Plan, create_plan
from lfnf.decoder.backends.jit.ray_tasks import RayTask, plan_ray_tasks
from lfnf.decoder.backends.jit.tile_table import TableSlots, TileTable
from lfnf.decoder.backends.jit.view_records import TableArrays
from lfnf.decoder.backends.protocol import Patch, RenderedRays, RenderOutput, get_max_task_rays
from lfnf.decoder.tensors.tile_store import TileKey, TileStore
from lfnf.decoder.tensors.windows import (
    MAX_TWO_PHASE_GROUPS,
    Box,
    OutputWindows,
    get_tile_keys,
    get_window_level,
)
from lfnf.kernels.library import CompiledKernel, HostBuffer, KernelLibrary
from lfnf.kernels.render import drivers
from lfnf.kernels.render.records import MAX_LANE_COUNT
from lfnf.kernels.workspaces import Workspace

_ONE_GROUP = HostBuffer(np.array([0, 1], np.int64))
_LATTICE_PADDING = np.zeros(MAX_LANE_COUNT)


class KernelRenderer:
    """Renders `output` from the tiles in `store`."""

    def __init__(
        self, kernels: KernelLibrary, output: RenderOutput, store: TileStore, pool: WorkerPool
    ) -> None:
        self._kernels, self._output, self._store, self._pool = kernels, output, store, pool
        self._header, self._windows = store.header, OutputWindows(store.header, output.value_index)
        self._sample_ops = self._header.program.get_sample_ops(output.value_index)
        self._slots = TableSlots(self._header)
        self._plans: dict[tuple[tuple[int, ...], bool], Plan] = {}
        self._pixel_bytes = output.channel_count * output.dtype.itemsize

    @cached_property
    def _table_arrays(self) -> TableArrays:
        return TableArrays(self._store.get_small_tensors())

    def _get_plan(self, shrink: int = 1, is_between_views: bool = False) -> Plan:
        levels = tuple(get_window_level(self._header, op, shrink) for op in self._sample_ops)
        if (key := (levels, is_between_views)) not in self._plans:
            levels_by_op = dict(zip(self._sample_ops, levels, strict=True))
            inputs = self._table_arrays, self._output, levels_by_op, is_between_views
            self._plans.setdefault(key, create_plan(self._kernels, self._header, *inputs))
        return self._plans[key]

    def _create_marks(self) -> HostBuffer:
        return HostBuffer(np.zeros(self._slots.count, np.uint8))

    def _get_marked_keys(self, marks: HostBuffer) -> set[TileKey]:
        return set(map(self._slots.get_key, np.flatnonzero(marks.array).tolist()))

    def _run_kernel(
        self, kernel: CompiledKernel, ray_count: int, *inputs: HostBuffer | int
    ) -> Array | None:
        """Return the (ray_count * channels,) samples, or None if tiles are missing."""
        byte_count = ray_count * self._pixel_bytes
        out = np.empty(byte_count + drivers.OUT_PADDING_BYTES, np.uint8)
        with Workspace() as workspace:
            status = workspace.run_kernel(kernel, *inputs, HostBuffer(out))
        return None if status else out[:byte_count].view(self._output.dtype)

    def _render_patch(
        self, plan: Plan, table: TileTable, marks: HostBuffer, patch: Patch
    ) -> Array | None:
        coordinates = np.concatenate([*patch, _LATTICE_PADDING], dtype=np.float32)
        height, width = len(patch.ys), len(patch.xs)
        inputs = plan.records, table.locations, marks, HostBuffer(coordinates), height, width
        kernel = self._kernels.get_kernel(drivers.render_lattice)
        samples = self._run_kernel(kernel, height * width, *inputs)
        return None if samples is None else samples.reshape(height, width, -1)

    def render_patches(self, patches: Sequence[Patch], box: Box, shrink: int) -> Iterator[Array]:
        def load_box(table: TileTable, keys: set[TileKey]) -> TileTable:
            keys |= get_tile_keys(self._windows.get_windows(box, shrink))
            return table.add_tiles(self._store, keys)

        table, done_count = TileTable.get_latest(self._store), 0
        if not table.tiles:  # before the plan, so that one read also gives the small tensors
            table = load_box(table, set())
        plan = self._get_plan(shrink)
        while True:
            render_patch = partial(self._render_patch, plan, table, marks := self._create_marks())
            with closing(self._pool.map(render_patch, patches[done_count:])) as results:
                for pixels in results:
                    if pixels is None:
                        break
                    done_count += 1
                    yield pixels
                else:
                    return
            table = load_box(table, self._get_marked_keys(marks))

    def _render_ray_task(
        self,
        plans: dict[bool, Plan],
        table: TileTable,
        marks: HostBuffer,
        rays: Floats,
        task: RayTask,
    ) -> Array | None:
        task_rays, starts = rays.take(task.groups.order, 0), HostBuffer(task.groups.starts)
        plan = plans[task.is_between_views]
        inputs = plan.records, table.locations, marks, HostBuffer(task_rays), starts
        kernel = self._kernels.get_kernel(drivers.render_ray_groups)
        samples = self._run_kernel(kernel, len(task_rays), *inputs)
        return None if samples is None else samples.reshape(len(task_rays), -1)

    def render_rays(self, rays: Floats) -> Iterator[RenderedRays]:
        tasks = plan_ray_tasks(rays, get_max_task_rays(self._header))
        table = TileTable.get_latest(self._store)

        def load_first_phase(table: TileTable, keys: set[TileKey]) -> TileTable:
            if sum(len(task.groups.starts) - 1 for task in tasks) <= MAX_TWO_PHASE_GROUPS:
                groups = [group for task in tasks for group in task.groups.split_indices()]
                boxes = [ray_groups.get_bounding_box(rays[indices]) for indices in groups]
                keys |= self._windows.select_first_tiles(boxes, self._store)
            return table.add_tiles(self._store, keys)

        if not table.tiles:
            table = load_first_phase(table, set())
        plans = {
            form: self._get_plan(1, form) for form in {task.is_between_views for task in tasks}
        }
        while True:
            marks, failed_tasks = self._create_marks(), []
            render_task = partial(self._render_ray_task, plans, table, marks, rays)
            for task, pixels in zip(tasks, self._pool.map(render_task, tasks), strict=True):
                if pixels is None:
                    failed_tasks.append(task)
                else:
                    yield task.groups.order, pixels
            if not (tasks := failed_tasks):
                return
            table = load_first_phase(table, self._get_marked_keys(marks))

    @cached_property
    def _pixel_inputs(self) -> tuple[CompiledKernel, Plan, HostBuffer]:
        """The kernel, the plan, and marks that nothing reads."""
        kernel = self._kernels.get_kernel(drivers.render_ray_groups)
        return kernel, self._get_plan(), self._create_marks()

    def render_pixel(self, row: int, col: int, y: int, x: int) -> Array:
        ray, table = np.array([[row, col, y, x]], np.float32), TileTable.get_latest(self._store)
        if table.tiles:
            kernel, plan, marks = self._pixel_inputs
            inputs = plan.records, table.locations, marks, HostBuffer(ray), _ONE_GROUP
            if (pixel := self._run_kernel(kernel, 1, *inputs)) is not None:
                return pixel
        [(_, pixels)] = self.render_rays(ray)
        return pixels[0]
