"""The matching costs of a plane sweep."""

import numpy as np

from lfnf.kernels.emitter.buffers import Float32Buffer, Int64Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import Variable, loop
from lfnf.kernels.emitter.values import Value, create_constant, minimum


def measure_mismatch(
    reference: Float32Buffer,
    padded_views: Float32Buffer,
    offsets: Int64Buffer,
    fractions: Float32Buffer,
    out: Float32Buffer,
    height: Value,
    width: Value,
    padded_width: Value,
) -> None:
    """Store for each view the sum over channels of its absolute difference from `reference`.

    `reference` is (channels, height, width), with a width of at least one vector. `out` is
    (views, height, width). Each view is shifted by its element of `offsets` within its own padded
    planes, and then bilinearly by its two `fractions`, of y and x.
    """
    channel_count, lane_count = reference.length // (height * width), get_lane_count()
    zeros = create_constant([0] * lane_count, np.float32)
    padded_area = padded_views.length // (offsets.length * channel_count)
    for y in loop(0, height):
        for view in loop(0, offsets.length):
            first_sample = view * channel_count * padded_area + offsets[view] + y * padded_width
            y_fraction, x_fraction = (fractions[2 * view + n].broadcast(lane_count) for n in (0, 1))
            for start in loop(0, width, lane_count):
                x, total = minimum(start, width - lane_count), Variable(zeros)
                for channel in loop(0, channel_count):
                    row = padded_views + (first_sample + x) + channel * padded_area
                    upper, lower = (
                        line.load(0) + (line.load(1) - line.load(0)) * x_fraction
                        for line in (row, row + padded_width)
                    )
                    expected = reference.load((channel * height + y) * width + x)
                    total.value += abs(upper + (lower - upper) * y_fraction - expected)
                out[(view * height + y) * width + x] = total.value
