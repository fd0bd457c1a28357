"""Rectangles of float32 samples with interleaved channels, indexed by their plane's coordinates."""

from typing import NamedTuple

import numpy as np

from lfnf.kernels.emitter.buffers import Float32Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import loop
from lfnf.kernels.emitter.values import Operand, Value, create_constant, maximum, minimum


class Span(NamedTuple):
    """A half-open range of samples along one axis."""

    start: Value
    stop: Value

    @property
    def length(self) -> Value:
        return self.stop - self.start

    def dilate(self, radius: Operand) -> Span:
        return Span(self.start - radius, self.stop + radius)

    def clip(self, size: Value) -> Span:
        """Return the part within 0 and `size`. If there is none, its length is 0 or negative."""
        return Span(maximum(self.start, 0), minimum(self.stop, size))


class Image(NamedTuple):
    """Index 0 of `samples` is the position (0, 0), which may lie outside the buffer."""

    samples: Float32Buffer
    row_stride: Value
    channel_count: Value

    def get_samples(self, y: Operand, x: Operand) -> Float32Buffer:
        """Return the buffer from the position (y, x) on."""
        return self.samples + (self.row_stride * y + self.channel_count * x)

    def translate(self, top: Value, left: Value) -> Image:
        """Return the same memory, with the sample that was at (0, 0) now at (`top`, `left`)."""
        return self._replace(samples=self.get_samples(-top, -left))


def clear_rectangle(
    samples: Float32Buffer, row_stride: Value, row_count: Value, row_length: Value
) -> None:
    """Set the start of each row to zero. Up to one more vector is cleared after it."""
    zeros = create_constant([0] * get_lane_count(), np.float32)
    for row in loop(0, row_count):
        for index in loop(0, row_length, get_lane_count()):
            samples[row * row_stride + index] = zeros
