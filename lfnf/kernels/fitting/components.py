"""From a view's samples to the components that are fitted."""

from typing import NamedTuple

import numpy as np

from lfnf.kernels.emitter.buffers import (
    Allocator,
    Float32Buffer,
    Int32Buffer,
    Int64Buffer,
    UInt8Buffer,
    UInt16Buffer,
)
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import loop
from lfnf.kernels.emitter.values import call_intrinsic, create_constant
from lfnf.kernels.render.sampling import sum_products


class GridRecord[T](NamedTuple):
    """A grid of squares of pixels in a view."""

    view_width: T
    top: T
    left: T
    pixel_stride: T
    shrink: T  # the edge of each square
    height: T
    width: T


def convert_grid(
    record: Int64Buffer,
    view: UInt8Buffer,
    matrix: Float32Buffer,
    out: Float32Buffer,
    workspace: Float32Buffer,
    *,
    sample_bytes: int,
    channel_count: int,
    root_count: int,
) -> None:
    """Store (components, height, row stride) in `out`, with zeros after each row.

    The channels are summed over each square. The first `root_count` sums are replaced by their
    square roots, and `matrix`, of (components, channels), is then applied.
    """
    grid, component_count = record.read_record(GridRecord), matrix.length // channel_count
    samples = view if sample_bytes == 1 else view.take(UInt16Buffer, 0, view.length // 2)
    row_stride = out.length // (component_count * grid.height)
    sums = Allocator(workspace).allocate(Int32Buffer, channel_count * row_stride)
    lines = [sums + channel * row_stride for channel in range(channel_count)]
    for row in loop(0, grid.height):
        for index in loop(0, channel_count * row_stride, get_lane_count()):
            sums[index] = create_constant([0] * get_lane_count(), np.int32)
        for y in loop(first_y := grid.top + row * grid.pixel_stride, first_y + grid.shrink):
            for x in loop(grid.left, grid.left + grid.shrink):
                source = samples + (y * grid.view_width + x) * channel_count
                for index in loop(0, grid.width):
                    pixel = source + index * (grid.pixel_stride * channel_count)
                    for channel, line in enumerate(lines):
                        line[index] += pixel[channel]
        for component in loop(0, component_count):
            weights = [matrix[component * channel_count + n] for n in range(channel_count)]
            target = out + (component * grid.height + row) * row_stride
            for index in loop(0, row_stride, get_lane_count()):
                values = [line.load(index).astype(np.float32) for line in lines]
                values[:root_count] = [call_intrinsic("sqrt", x) for x in values[:root_count]]
                target[index] = sum_products(values, weights)
