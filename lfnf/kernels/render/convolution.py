"""The convolutional filter of a plane tensor, on one block of samples at a time.

Each channel of a block is one flat row of activations, so that a tap is an offset. The results that
wrap around a side of the block are computed too, but reach no output. `parameters` holds each
convolution's (inputs, taps, outputs) weights, and then its biases.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lfnf.coding.plane_filters import ConvolutionParameters
from lfnf.common.array_types import Floats, Ints
from lfnf.kernels.emitter.buffers import Allocator, Float32Buffer, Int64Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import Variable, loop, when
from lfnf.kernels.emitter.functions import call_subroutine
from lfnf.kernels.emitter.values import Value, clip, create_constant, minimum, where
from lfnf.kernels.render.arithmetic import MAX_BLOCK_OUTPUTS, multiply_rows
from lfnf.kernels.render.images import Image, Span
from lfnf.kernels.render.records import MAX_LANE_COUNT, STRIP_UNIT_VECTORS

MAX_BLOCK_SIZE = (32, 64)  # so that the activations stay in the level 2 cache
_GUARD_LENGTH = 2 * STRIP_UNIT_VECTORS * MAX_LANE_COUNT  # around a channel, for whole vectors


class ConvolutionRecord[T](NamedTuple):
    input_count: T
    output_count: T
    radius: T


def create_filter_arguments(convolutions: Sequence[ConvolutionParameters]) -> tuple[Ints, Floats]:
    """Return the `records` and the `parameters` of the kernels."""
    shapes = (weights.shape for weights, _ in convolutions)
    records = [ConvolutionRecord(inputs, outputs, edge // 2) for inputs, edge, _, outputs in shapes]
    parameters = np.concatenate([array.ravel() for pair in convolutions for array in pair])
    return np.array(records, np.int64), parameters


class Stage[T](NamedTuple):
    """Where a convolution's data begin. One more record follows the last."""

    channel: T  # of its first input
    parameter: T
    element: T  # an *element* is one tap of one input
    border: T  # the rows at the top and the bottom of a block that its inputs lack


def multiply_elements(
    inputs: Float32Buffer,
    weights: Float32Buffer,
    elements: Int64Buffer,
    weight_step: Value,
    biases: Float32Buffer,
    has_relu: Value,
    out: Float32Buffer,
    channel_stride: Value,
    length: Value,
) -> None:
    """Compute a row of `out` for each of `biases`.

    `elements` holds pairs of offsets, in `inputs` and in `weights`. Each output's weights follow
    those of the previous one by `weight_step`.
    """
    floor = where(has_relu != 0, create_constant([0] * get_lane_count(), np.float32), -np.inf)

    def apply_block(first: Value, size: int) -> None:
        multiply_rows(
            lambda element: inputs + elements[2 * element],
            lambda output: out + (first + output) * channel_stride,
            lambda element, output: (weights + (first + output) * weight_step)[
                elements[2 * element + 1]
            ],
            [biases[first + output] for output in range(size)],
            floor,
            elements.length >> 1,
            length,
        )

    whole_count = biases.length & -MAX_BLOCK_OUTPUTS
    for first in loop(0, whole_count, MAX_BLOCK_OUTPUTS):
        apply_block(first, MAX_BLOCK_OUTPUTS)
    for size in range(1, MAX_BLOCK_OUTPUTS):
        with when(biases.length - whole_count == size):
            apply_block(whole_count, size)


def iterate_vectors(length: Value) -> Iterator[tuple[Value, int]]:
    """Yield the index and the lane count of each vector, and then scalar, that covers `length`."""
    lane_count = get_lane_count()
    for index in loop(0, length & -lane_count, lane_count):
        yield index, lane_count
    for index in loop(length & -lane_count, length):
        yield index, 1


class PlaneStack(NamedTuple):
    """Planes of `height` x `width`, of which `first` and those after it hold some samples."""

    first: Image
    plane_stride: Value
    height: Value
    width: Value

    def get_row(self, plane: Value, y: Value) -> Float32Buffer:
        return self.first.get_samples(y, 0) + plane * self.plane_stride


class BlockFilter:
    """Emits the filter for blocks up to `block_width` wide."""

    def __init__(
        self,
        records: Int64Buffer,
        parameters: Float32Buffer,
        block_width: Value,
        allocator: Allocator,
    ) -> None:
        self._records, self.parameters = records, parameters
        self.count = records.length // len(ConvolutionRecord._fields)
        self._stages = allocator.allocate(Int64Buffer, (self.count + 1) * len(Stage._fields))
        self._stages.write_record((0, 0, 0, 0))
        for index in loop(0, self.count):
            record, stage = self.get_records(index)
            size = record.input_count * (2 * record.radius + 1) * (2 * record.radius + 1)
            next_stage = Stage(
                stage.channel + record.input_count,
                stage.parameter + (size + 1) * record.output_count,
                stage.element + size,
                stage.border + record.radius,
            )
            self._stages.write_record(next_stage, index + 1)
        end = self.get_stage(self.count)
        self.reach, self.row_stride = end.border, block_width + 2 * end.border
        self.output_count = self.get_records(self.count - 1)[0].output_count
        self._channel_count = end.channel + self.output_count
        length = (MAX_BLOCK_SIZE[0] + 2 * self.reach) * self.row_stride + _GUARD_LENGTH
        self.channel_stride = length + 15 & -16 | 16
        self.activations = self.allocate_channels(allocator)
        self._elements = allocator.allocate(Int64Buffer, 2 * end.element)
        for index in loop(0, self.count):
            record, element = self.get_records(index)[0], Variable(0)
            elements = self.get_elements(index)
            for channel in loop(0, record.input_count):
                for offset in self.iterate_taps(record):
                    pair = (
                        channel * self.channel_stride + offset,
                        element.value * record.output_count,
                    )
                    elements.write_record(pair, element.value)
                    element.value += 1

    def allocate_channels(self, allocator: Allocator) -> Float32Buffer:
        """Return zeros for every channel of a block."""
        length = self._channel_count * self.channel_stride + _GUARD_LENGTH
        channels = allocator.allocate(Float32Buffer, length)
        for index in loop(0, length, get_lane_count()):
            channels[index] = create_constant([0] * get_lane_count(), np.float32)
        return channels + _GUARD_LENGTH // 2

    def get_stage(self, index: Value) -> Stage[Value]:
        return self._stages.read_record(Stage, index)

    def get_records(self, index: Value) -> tuple[ConvolutionRecord[Value], Stage[Value]]:
        return self._records.read_record(ConvolutionRecord, index), self.get_stage(index)

    def get_elements(self, index: Value) -> Int64Buffer:
        """Return the `elements` of `multiply_elements` for a convolution."""
        start, stop = (self.get_stage(index + step).element for step in (0, 1))
        return self._elements.take(Int64Buffer, 2 * start, 2 * (stop - start))

    def iterate_taps(self, record: ConvolutionRecord[Value]) -> Iterator[Value]:
        """Yield the offset of each tap."""
        for y in loop(-record.radius, record.radius + 1):
            for x in loop(-record.radius, record.radius + 1):
                yield y * self.row_stride + x

    def get_range(self, index: Value, height: Value) -> Span:
        """Return the offsets of the valid inputs of a convolution, in a block of `height` rows."""
        border = self.get_stage(index).border
        return Span(border * self.row_stride, (height + 2 * self.reach - border) * self.row_stride)

    def get_output_row(self, channels: Float32Buffer, plane: Value, y: Value) -> Float32Buffer:
        """Return a row of the results in `channels`, from the block's first column."""
        channel = self.get_stage(self.count).channel + plane
        return channels + (
            channel * self.channel_stride + (y + self.reach) * self.row_stride + self.reach
        )

    def filter_block(self, planes: PlaneStack, ys: Span, xs: Span) -> None:
        """Compute the activations of a block. The samples at the edges of `planes` repeat."""
        padded = xs.dilate(self.reach)
        inner = padded.clip(planes.width)
        for plane in loop(0, self.get_records(create_constant(0))[0].input_count):
            for y in loop(*ys.dilate(self.reach)):
                source = planes.get_row(plane, clip(y, 0, planes.height - 1))
                row = plane * self.channel_stride + (y - ys.start + self.reach) * self.row_stride
                target = self.activations + (row - padded.start)
                for x in loop(padded.start, inner.start):
                    target[x] = source[0]
                for x, size in iterate_vectors(inner.length):
                    target[inner.start + x] = source.load(inner.start + x, size)
                for x in loop(inner.stop, padded.stop):
                    target[x] = source[planes.width - 1]
        for index in loop(0, self.count):
            (record, stage), after = self.get_records(index), self.get_stage(index + 1)
            span, count = self.get_range(index + 1, ys.length), record.output_count
            call_subroutine(
                multiply_elements,
                self.activations + (stage.channel * self.channel_stride + span.start),
                self.parameters + stage.parameter,
                self.get_elements(index),
                1,
                self.parameters.take(Float32Buffer, after.parameter - count, count),
                (index < self.count - 1).astype(np.int64),
                self.activations + (after.channel * self.channel_stride + span.start),
                self.channel_stride,
                span.length,
            )


def compute_corrections(
    records: Int64Buffer,
    parameters: Float32Buffer,
    planes: PlaneStack,
    ys: Span,
    xs: Span,
    out: PlaneStack,
    allocator: Allocator,
) -> None:
    """Emit the filter of the samples (`ys`, `xs`) of `planes`. Each result is stored once."""
    block_width = (xs.length - 1) // ((xs.length - 1) // MAX_BLOCK_SIZE[1] + 1) + 1
    block_filter = BlockFilter(records, parameters, block_width, allocator)
    for top in loop(*ys, MAX_BLOCK_SIZE[0]):
        for left in loop(*xs, block_width):
            rows = Span(top, minimum(top + MAX_BLOCK_SIZE[0], ys.stop))
            columns = Span(left, minimum(left + block_width, xs.stop))
            block_filter.filter_block(planes, rows, columns)
            for plane in loop(0, block_filter.output_count):
                for y in loop(*rows):
                    source = block_filter.get_output_row(block_filter.activations, plane, y - top)
                    for x, size in iterate_vectors(columns.length):
                        out.get_row(plane, y)[left + x] = source.load(x, size)
