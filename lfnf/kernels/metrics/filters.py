"""A separable correlation with repeated borders."""

from collections.abc import Callable

import numpy as np

from lfnf.kernels.emitter.buffers import Allocator, Float32Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import Variable, loop
from lfnf.kernels.emitter.values import Value, clip, create_constant, minimum
from lfnf.kernels.render.records import MAX_LANE_COUNT

_BLOCK_VECTORS = 4  # summed together, which hides the latency of a multiply-add
MIN_WIDTH = _BLOCK_VECTORS * MAX_LANE_COUNT  # samples


def _sum_rows(
    taps: Float32Buffer, get_row: Callable[[Value], Float32Buffer], out: Float32Buffer, width: Value
) -> None:
    block_length = _BLOCK_VECTORS * get_lane_count()
    for start in loop(0, width, block_length):
        x = minimum(start, width - block_length)
        total = Variable(create_constant([0] * block_length, np.float32))
        for index in loop(0, taps.length):
            total.value += get_row(index).load(x, block_length) * taps[index]
        out[x] = total.value


def correlate_planes(
    planes: Float32Buffer,
    vertical_taps: Float32Buffer,
    horizontal_taps: Float32Buffer,
    out: Float32Buffer,
    height: Value,
    width: Value,
    workspace: Float32Buffer,
) -> None:
    """Filter (n, height, width) `planes`, at least `MIN_WIDTH` wide, by odd numbers of taps."""
    y_radius, x_radius = vertical_taps.length >> 1, horizontal_taps.length >> 1
    line = Allocator(workspace).allocate(Float32Buffer, width + 2 * x_radius) + x_radius

    def filter_row(start: Value, y: Value) -> None:
        def get_row(tap_index: Value) -> Float32Buffer:
            return planes + (start + clip(y + tap_index - y_radius, 0, height - 1) * width)

        _sum_rows(vertical_taps, get_row, line, width)
        for distance in loop(1, x_radius + 1):
            line[-distance], line[width - 1 + distance] = line[0], line[width - 1]
        _sum_rows(horizontal_taps, lambda i: line + (i - x_radius), out + start + y * width, width)

    for start in loop(0, planes.length, height * width):
        for y in loop(0, height):
            filter_row(start, y)
