"""The kernels that Python calls to render: a lattice of one view, or groups of rays.

Both return TILES_MISSING after marking tiles, and then leave `out` undefined. `out` has
OUT_PADDING_BYTES to spare.
"""

import numpy as np

from lfnf.kernels.emitter.buffers import Float32Buffer, Int64Buffer, UInt8Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import Status, Variable, loop, repeat_while, require, when
from lfnf.kernels.emitter.functions import call_address
from lfnf.kernels.emitter.values import INT64, Value, clip, maximum, minimum, where
from lfnf.kernels.render.records import (
    COORDINATE_COUNT,
    COORDINATE_ROW_STEP,
    MAX_LANE_COUNT,
    VIEW_OFFSET,
    Bounds,
    Instruction,
    PlanHeader,
)
from lfnf.kernels.render.strips import get_strip_unit
from lfnf.kernels.render.views import TILES_MISSING

OUT_PADDING_BYTES = 4 * MAX_LANE_COUNT
_MAX_COORDINATE = 1 << 30


def _round_down(coordinate: Value) -> Value:
    clamped = clip(coordinate, -_MAX_COORDINATE, _MAX_COORDINATE)
    truncated = clamped.astype(INT64)
    return truncated - (truncated.astype(np.float32) > clamped).astype(INT64)


class _Renderer:
    """Emits the steps that both kernels take."""

    def __init__(
        self,
        plan: Int64Buffer,
        tile_table: Int64Buffer,
        marks: UInt8Buffer,
        workspace: Float32Buffer,
    ) -> None:
        self._plan, self._tile_table, self._marks = plan, tile_table, marks
        self._workspace, self.header = workspace, plan.read_record(PlanHeader)
        require(self.header.plane_offset <= workspace.length, Status.WORKSPACE_EXHAUSTED)

    def get_row(self, axis: int) -> Float32Buffer:
        """Return the row of one of the rays' coordinates."""
        return self._workspace + (
            self.header.row_offset + self.header.row_stride * COORDINATE_ROW_STEP * axis
        )

    def prepare_view(self, view: Float32Buffer, box: Bounds[Value]) -> Value:
        """Return the status of preparing `view` for the float32 `box`."""
        for axis in (0, 1):
            cell = _round_down(view[axis]).astype(np.float32)
            coordinate = where(self.header.is_between_views > 0, cell, view[axis])
            self._workspace[VIEW_OFFSET + axis] = coordinate
        record = Int64Buffer.allocate(len(box))
        for index in (0, 2):
            record[index], record[index + 1] = (
                _round_down(box[index]),
                -_round_down(-box[index + 1]),
            )
        inputs = self._plan, self._tile_table, self._marks, record, self._workspace
        return call_address(self.header.prepare_view_address, *inputs)

    def render_strip(self, first_axis: int, ray_count: Value, out: UInt8Buffer) -> None:
        """Render the rays in the rows from `first_axis` on. Copies of the first pad the strip."""
        padded_count = ray_count + (get_strip_unit() - 1) & -get_strip_unit()
        for row in map(self.get_row, range(first_axis, COORDINATE_COUNT)):
            for ray in loop(ray_count, padded_count):
                row[ray] = row[0]
        instructions, record_length = (
            self._plan + self.header.instruction_start,
            len(Instruction._fields),
        )
        for index in loop(0, self.header.instruction_count * record_length, record_length):
            call_address(instructions[index], instructions + index, self._workspace, padded_count)
        byte_count = ray_count * self.header.pixel_bytes
        pixels = self._workspace.take(
            UInt8Buffer, self.header.pixel_offset, byte_count + OUT_PADDING_BYTES
        )
        for index in loop(0, byte_count, 4 * get_lane_count()):
            out[index] = pixels.load(index)


def render_lattice(
    plan: Int64Buffer,
    tile_table: Int64Buffer,
    marks: UInt8Buffer,
    coordinates: Float32Buffer,
    height: Value,
    width: Value,
    out: UInt8Buffer,
    workspace: Float32Buffer,
) -> None:
    """Render `coordinates`: a row, a col, `height` ys, `width` xs and one vector of padding.

    The ys and the xs ascend.
    """
    renderer = _Renderer(plan, tile_table, marks, workspace)
    ys, xs, strip_size = coordinates + 2, coordinates + (2 + height), renderer.header.row_stride
    status = renderer.prepare_view(coordinates, Bounds(ys[0], ys[height - 1], xs[0], xs[width - 1]))
    require(status == Status.SUCCESS, status)
    y, x = Variable(0), Variable(0)
    for first_ray in loop(0, height * width, strip_size):
        ray_count, filled_count = minimum(height * width - first_ray, strip_size), Variable(0)
        with repeat_while(lambda: filled_count.value < ray_count):  # noqa: B023
            run_length = minimum(ray_count - filled_count.value, width - x.value)
            for index in loop(0, run_length, get_lane_count()):
                ray = filled_count.value + index
                renderer.get_row(2)[ray] = ys[y.value].broadcast(get_lane_count())
                renderer.get_row(3)[ray] = xs.load(x.value + index)
            filled_count.value += run_length
            is_row_complete = x.value + run_length == width
            y.value += is_row_complete.astype(INT64)
            x.value = where(is_row_complete, 0, x.value + run_length)
        renderer.render_strip(2, ray_count, out + first_ray * renderer.header.pixel_bytes)


def _get_bounding_box(rays: Float32Buffer, start: Value, stop: Value) -> Bounds[Value]:
    low, high = (Variable(rays.load(start * COORDINATE_COUNT, COORDINATE_COUNT)) for _ in range(2))
    for index in loop(start + 1, stop):
        ray = rays.load(index * COORDINATE_COUNT, COORDINATE_COUNT)
        low.value, high.value = minimum(ray, low.value), maximum(ray, high.value)
    lanes = Float32Buffer.allocate(2 * COORDINATE_COUNT)
    lanes[0], lanes[COORDINATE_COUNT] = low.value, high.value
    return Bounds(lanes[2], lanes[6], lanes[3], lanes[7])


def render_ray_groups(
    plan: Int64Buffer,
    tile_table: Int64Buffer,
    marks: UInt8Buffer,
    rays: Float32Buffer,
    group_starts: Int64Buffer,
    out: UInt8Buffer,
    workspace: Float32Buffer,
) -> None:
    """Render (n, 4) `rays`. Those between two `group_starts` share the planes of their first."""
    renderer, is_complete = _Renderer(plan, tile_table, marks, workspace), Variable(1)
    strip_size, pixel_bytes = renderer.header.row_stride, renderer.header.pixel_bytes
    for group in loop(0, group_starts.length - 1):
        start, stop = group_starts[group], group_starts[group + 1]
        box = _get_bounding_box(rays, start, stop)
        status = renderer.prepare_view(rays + start * COORDINATE_COUNT, box)
        is_complete.value &= (status == Status.SUCCESS).astype(INT64)
        with when(is_complete.value > 0):
            for first_ray in loop(start, stop, strip_size):
                ray_count = minimum(stop - first_ray, strip_size)
                for index in loop(0, ray_count):
                    for axis in range(COORDINATE_COUNT):
                        coordinate = rays[(first_ray + index) * COORDINATE_COUNT + axis]
                        renderer.get_row(axis)[index] = coordinate
                renderer.render_strip(0, ray_count, out + first_ray * pixel_bytes)
    require(is_complete.value > 0, TILES_MISSING)
