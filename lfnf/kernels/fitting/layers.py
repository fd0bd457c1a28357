"""Following a strip of rays through the layers: their positions, and their opacities."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lfnf.kernels.emitter.buffers import Allocator, Float32Buffer, Int32Buffer, Int64Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import loop, when
from lfnf.kernels.emitter.functions import call_subroutine
from lfnf.kernels.emitter.values import Operand, Value, clip, create_constant, minimum, where
from lfnf.kernels.fitting.sampling import (
    Lattice,
    create_zeros,
    get_row,
    iterate_selection,
    load_rows,
    locate_cells,
    sample_bilinear,
    select_vectors,
    store_rows,
)
from lfnf.kernels.render.functions import compute_sigmoid
from lfnf.kernels.render.records import MAX_CHANNELS, MAX_LANE_COUNT, MAX_STRIP_RAYS


class SceneRecord[T](NamedTuple):
    """The sizes of a call. The lattices of flow, coverage and colour follow it."""

    layer_count: T
    component_count: T
    reach_y: T
    reach_x: T
    height: T  # of each view's grid of rays
    width: T
    pixel_stride: T  # between those rays


class LayerRows(NamedTuple):
    """What is known of a strip on one layer. A sample is a value and its two slopes."""

    reached: Int32Buffer  # selects the rays that no nearer layer hides
    visible: Int32Buffer  # and those of them that the layer covers
    flow_cells: Float32Buffer  # of the second iteration
    first_flow: Float32Buffer  # the y and the x of the first iteration
    flow: Float32Buffer  # a sample of y and a sample of x
    position: Float32Buffer  # y and x
    coverage_cells: Float32Buffer
    logit: Float32Buffer  # a sample
    coverage: Float32Buffer
    opacity: Float32Buffer  # the layer's factor in the blend
    colour_cells: Float32Buffer
    colour: Float32Buffer  # the components


_ROW_COUNTS = 3, 2, 6, 2, 3, 3, 1, 1, 3, MAX_CHANNELS  # of each field after the selections


class LayerTracer:
    """Emits what the fits of geometry and of colour share.

    `flows` is (layers, views, 2, h, w), from the strip's view on. `coverages` is (layers - 1, h, w)
    of logits.
    """

    def __init__(self, record: Int64Buffer, allocator: Allocator, has_slopes: bool) -> None:
        self.scene = scene = record.read_record(SceneRecord)
        self._lattices = record + len(SceneRecord._fields)
        self.flow, self.coverage, self.colour = (
            self._lattices.read_record(Lattice, index) for index in range(3)
        )
        self._allocator, self._has_slopes = allocator, has_slopes
        self.reach = [reach.astype(np.float32) for reach in (scene.reach_y, scene.reach_x)]
        self.row_stride = scene.width + MAX_LANE_COUNT - 1 & -MAX_LANE_COUNT  # of a view's rays
        self._layer_rows = self.allocate_rows(scene.layer_count * (2 + sum(_ROW_COUNTS)))
        self.pixels, self.pixel_cells = self.allocate_rows(2), self.allocate_rows(3)
        self.selection = allocator.allocate(Int32Buffer, MAX_STRIP_RAYS)  # of every ray
        self._transmission = self.allocate_rows(1)

    def allocate_rows(self, row_count: Operand) -> Float32Buffer:
        return self._allocator.allocate(Float32Buffer, row_count * MAX_STRIP_RAYS)

    def get_layer(self, layer: Value) -> LayerRows:
        rows = get_row(self._layer_rows, layer * (2 + sum(_ROW_COUNTS)))
        selections = (rows.take(Int32Buffer, n * MAX_STRIP_RAYS, MAX_STRIP_RAYS) for n in (0, 1))
        starts = np.cumsum((2, *_ROW_COUNTS[:-1])).tolist()
        return LayerRows(*selections, *(get_row(rows, start) for start in starts))  # type: ignore[arg-type]

    def iterate_strips(self) -> Iterator[tuple[Value, Value]]:
        """Yield the index of the first ray in a row, and the number of rays, of each strip."""
        for first in loop(0, self.scene.width, MAX_STRIP_RAYS):
            yield first, minimum(self.scene.width - first, MAX_STRIP_RAYS)

    def _locate_cells(
        self, positions: Float32Buffer, index: int, selection: Int32Buffer, cells: Float32Buffer
    ) -> None:
        """`index` is that of the lattice. Colour's has a border for the taps of its filter."""
        lattice = self._lattices + index * len(Lattice._fields)
        call_subroutine(locate_cells, positions, lattice, int(index == 2), selection, cells)

    def _displace_pixels(self, rows: LayerRows, y_row: Float32Buffer, x_row: Float32Buffer) -> None:
        for ray in iterate_selection(rows.reached):
            terms = zip(load_rows(self.pixels, ray, 2), (y_row, x_row), self.reach, strict=True)
            positions = [pixel + clip(row.load(ray), -reach, reach) for pixel, row, reach in terms]
            store_rows(rows.position, ray, positions)

    def _trace_flow(self, rows: LayerRows, flows: Float32Buffer) -> None:
        """Find the positions, by two fixed-point iterations."""
        planes = flows, flows + self.flow.height * self.flow.width
        for axis, plane in enumerate(planes):
            inputs = plane, self.flow.width, self.pixel_cells, rows.reached
            out = get_row(rows.first_flow, axis)
            call_subroutine(sample_bilinear, *inputs, out, has_slopes=False)
        self._displace_pixels(rows, rows.first_flow, get_row(rows.first_flow, 1))
        self._locate_cells(rows.position, 0, rows.reached, rows.flow_cells)
        for axis, plane in enumerate(planes):
            inputs = plane, self.flow.width, rows.flow_cells, rows.reached
            out = get_row(rows.flow, 3 * axis)
            call_subroutine(sample_bilinear, *inputs, out, has_slopes=self._has_slopes)
        self._displace_pixels(rows, rows.flow, get_row(rows.flow, 3))

    def _trace_coverage(self, rows: LayerRows, logits: Float32Buffer, snap: Value) -> None:
        self._locate_cells(rows.position, 1, rows.reached, rows.coverage_cells)
        inputs = logits, self.coverage.width, rows.coverage_cells, rows.reached
        call_subroutine(sample_bilinear, *inputs, rows.logit, has_slopes=self._has_slopes)
        for ray in iterate_selection(rows.reached):
            coverage = compute_sigmoid(rows.logit.load(ray))
            rows.coverage[ray] = where(coverage < snap, 0, where(coverage > 1 - snap, 1, coverage))

    def trace_strip(
        self,
        y: Value,
        x: Value,
        ray_count: Value,
        flows: Float32Buffer,
        coverages: Float32Buffer,
        snap: Value,
        min_opacity: Value,
    ) -> None:
        """Fill each layer's rows, up to `colour_cells`, for the rays from the pixel (y, x) on.

        A coverage within `snap` of 0 or 1 becomes that. A vector is skipped on a layer where no
        opacity exceeds `min_opacity`.
        """
        lane_count, zeros = get_lane_count(), create_zeros()
        lanes = create_constant(range(lane_count), np.float32)
        for ray in loop(0, ray_count, lane_count):
            indices = lanes + ray.astype(np.float32)
            xs = indices * self.scene.pixel_stride.astype(np.float32) + x
            store_rows(self.pixels, ray, [zeros + y, xs])
            self._transmission[ray] = where(indices < ray_count.astype(np.float32), 1, zeros)
        select_vectors(self._transmission, zeros, ray_count, self.selection)
        self._locate_cells(self.pixels, 0, self.selection, self.pixel_cells)
        for depth in loop(0, self.scene.layer_count):
            rows = self.get_layer(layer := self.scene.layer_count - 1 - depth)
            select_vectors(self._transmission, min_opacity, ray_count, rows.reached)
            self._trace_flow(rows, flows + layer * (flows.length // self.scene.layer_count))
            for ray in iterate_selection(self.selection):
                rows.coverage[ray] = zeros + (layer == 0).astype(np.float32)
            with when(layer > 0):
                area = self.coverage.height * self.coverage.width
                self._trace_coverage(rows, coverages + (layer - 1) * area, snap)
            for ray in iterate_selection(self.selection):
                transmission = self._transmission.load(ray)
                rows.opacity[ray] = opacity = transmission * rows.coverage.load(ray)
                self._transmission[ray] = transmission - opacity
            select_vectors(rows.opacity, min_opacity, ray_count, rows.visible)
            self._locate_cells(rows.position, 2, rows.visible, rows.colour_cells)
