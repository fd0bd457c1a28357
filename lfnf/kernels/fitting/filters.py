"""The filter of a plane tensor on whole planes, and the gradient of its squared error."""

import numpy as np

from lfnf.kernels.emitter.buffers import Allocator, Float32Buffer, Int64Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import Variable, loop, when
from lfnf.kernels.emitter.functions import call_subroutine
from lfnf.kernels.emitter.values import Value, create_constant, minimum, where
from lfnf.kernels.fitting.products import accumulate_products
from lfnf.kernels.fitting.sampling import create_zeros
from lfnf.kernels.render.convolution import (
    MAX_BLOCK_SIZE,
    BlockFilter,
    PlaneStack,
    compute_corrections,
    iterate_vectors,
    multiply_elements,
)
from lfnf.kernels.render.images import Image, Span
from lfnf.kernels.render.records import MAX_LANE_COUNT

BLOCK_SIZE = MAX_BLOCK_SIZE
_PRODUCT_BLOCK = (4, 3)  # the rows of each side that are multiplied together, within 16 registers


def _create_stack(planes: Float32Buffer, height: Value, width: Value) -> PlaneStack:
    return PlaneStack(Image(planes, width, create_constant(1)), height * width, height, width)


def filter_planes(
    records: Int64Buffer,
    parameters: Float32Buffer,
    planes: Float32Buffer,
    height: Value,
    width: Value,
    out: Float32Buffer,
    workspace: Float32Buffer,
) -> None:
    """Store in `out` the corrections of the (n, `height`, `width`) `planes`."""
    spans = Span(create_constant(0), height), Span(create_constant(0), width)
    source, target = (_create_stack(each, height, width) for each in (planes, out))
    compute_corrections(records, parameters, source, *spans, target, Allocator(workspace))


def _add_weight_gradients(
    inputs: Float32Buffer,
    elements: Int64Buffer,
    gradients: Float32Buffer,
    output_count: Value,
    channel_stride: Value,
    length: Value,
    sums: Float32Buffer,
) -> None:
    """Add to the MAX_LANE_COUNT `sums` of each weight, and then of each bias."""
    element_count, (block_elements, block_outputs) = elements.length >> 1, _PRODUCT_BLOCK
    for first_output in loop(0, output_count, block_outputs):
        outputs = [minimum(first_output + n, output_count - 1) for n in range(block_outputs)]
        for first in loop(0, element_count, block_elements):
            indices = [minimum(first + n, element_count - 1) for n in range(block_elements)]
            rows = [inputs + elements[2 * index] for index in indices]
            targets = [
                [sums + (index * output_count + output) * MAX_LANE_COUNT for output in outputs]
                for index in indices
            ]
            totals = [[Variable(target.load(0)) for target in row] for row in targets]
            factors = [gradients + output * channel_stride for output in outputs]
            accumulate_products(totals, rows, factors, length)
            for row_targets, row_totals in zip(targets, totals, strict=True):
                for target, total in zip(row_targets, row_totals, strict=True):
                    target[0] = total.value  # a repeated row stores the same sum again
    for output in loop(0, output_count):
        target = sums + (element_count * output_count + output) * MAX_LANE_COUNT
        total = Variable(target.load(0))
        for offset in loop(0, length, get_lane_count()):
            total.value += (gradients + output * channel_stride).load(offset)
        target[0] = total.value


class _BlockAdjoint:
    """Emits the backward pass of `block_filter`, in `gradients`."""

    def __init__(self, block_filter: BlockFilter, allocator: Allocator) -> None:
        self._filter, self.gradients = block_filter, block_filter.allocate_channels(allocator)
        self._zeros = allocator.allocate(Float32Buffer, block_filter.parameters.length)
        self._elements = allocator.allocate(Int64Buffer, 2 * block_filter.parameters.length)
        for index in loop(0, self._zeros.length):
            self._zeros[index] = 0

    def clear_outputs(self) -> None:
        block = self._filter
        outputs = self.gradients + block.get_stage(block.count).channel * block.channel_stride
        for offset in loop(0, block.output_count * block.channel_stride, get_lane_count()):
            outputs[offset] = create_zeros()

    def propagate(self, sums: Float32Buffer, first_index: Value) -> None:
        """Give gradients to the inputs from the convolution `first_index` on."""
        block, stride = self._filter, self._filter.channel_stride
        height = create_constant(MAX_BLOCK_SIZE[0])
        for depth in loop(0, block.count):
            record, stage = block.get_records(index := block.count - 1 - depth)
            inputs = block.activations + stage.channel * stride
            outputs = self.gradients + block.get_stage(index + 1).channel * stride
            with when(sums.length > 0):
                span = block.get_range(index + 1, height)
                call_subroutine(
                    _add_weight_gradients,
                    *(inputs + span.start, block.get_elements(index), outputs + span.start),
                    *(record.output_count, stride, span.length),
                    sums + stage.parameter * MAX_LANE_COUNT,
                )
            with when(index >= first_index):
                count = Variable(0)
                for offset in block.iterate_taps(record):
                    for output in loop(0, record.output_count):
                        pair = output * stride - offset, count.value
                        self._elements.write_record(pair, count.value)
                        count.value += 1
                span = block.get_range(index, height)
                out = self.gradients + (stage.channel * stride + span.start)
                call_subroutine(
                    multiply_elements,
                    *(outputs + span.start, block.parameters + stage.parameter),
                    *(self._elements.take(Int64Buffer, 0, 2 * count.value), count.value),
                    *(self._zeros.take(Float32Buffer, 0, record.input_count), 0),
                    *(out, stride, span.length),
                )
                for channel in loop(0, where(index > 0, record.input_count, 0)):
                    row, masks = out + channel * stride, inputs + (channel * stride + span.start)
                    for offset in loop(0, span.length, get_lane_count()):
                        mask = -(masks.load(offset) > 0).astype(np.int32)
                        row[offset] = (row.load(offset).view(np.int32) & mask).view(np.float32)


def add_filter_gradients(
    records: Int64Buffer,
    parameters: Float32Buffer,
    blocks: Int64Buffer,
    planes: Float32Buffer,
    targets: Float32Buffer,
    weights: Float32Buffer,
    width: Value,
    error_sums: Float32Buffer,
    parameter_gradients: Float32Buffer,
    plane_gradients: Float32Buffer,
    workspace: Float32Buffer,
) -> None:
    """Add up the squared error of the filtered `planes`, times `weights`, and half its gradients.

    Each of `blocks` is a row and a column, in units of BLOCK_SIZE. Either gradient may be empty.
    The error and each parameter's gradient are the sums of MAX_LANE_COUNT elements.
    """
    allocator, height = Allocator(workspace), weights.length // width
    block = BlockFilter(records, parameters, create_constant(BLOCK_SIZE[1]), allocator)
    adjoint, has_planes = _BlockAdjoint(block, allocator), plane_gradients.length > 0
    source, target, weight, out = (
        _create_stack(each, height, width) for each in (planes, targets, weights, plane_gradients)
    )
    zero = create_constant(0)
    for index in loop(0, blocks.length, 2):
        top, left = blocks[index] * BLOCK_SIZE[0], blocks[index + 1] * BLOCK_SIZE[1]
        ys = Span(top, minimum(top + BLOCK_SIZE[0], height))
        xs = Span(left, minimum(left + BLOCK_SIZE[1], width))
        block.filter_block(source, ys, xs)
        adjoint.clear_outputs()
        for plane in loop(0, block.output_count):
            for y in loop(*ys):
                corrections = block.get_output_row(block.activations, plane, y - top)
                gradients = block.get_output_row(adjoint.gradients, plane, y - top)
                for x, size in iterate_vectors(xs.length):
                    error = source.get_row(plane, y).load(left + x, size) + corrections.load(
                        x, size
                    )
                    error -= target.get_row(plane, y).load(left + x, size)
                    gradients[x] = weighted = error * weight.get_row(zero, y).load(left + x, size)
                    error_sums[0] = error_sums.load(0, size) + weighted * error
        adjoint.propagate(parameter_gradients, where(has_planes, 0, 1))
        with when(has_planes):
            for plane in loop(0, block.output_count):
                for y in loop(*ys):
                    row = block.get_output_row(adjoint.gradients, plane, y - top)
                    _add_row(row, out.get_row(plane, y) + left, xs.length)
            columns = xs.dilate(block.reach).clip(width)
            for plane in loop(0, block.get_records(zero)[0].input_count):
                for y in loop(*ys.dilate(block.reach).clip(height)):
                    offset = (y - top + block.reach) * block.row_stride + block.reach - left
                    row = adjoint.gradients + (plane * block.channel_stride + offset)
                    target_row = out.get_row(plane, y) + columns.start
                    _add_row(row + columns.start, target_row, columns.length)


def _add_row(source: Float32Buffer, target: Float32Buffer, length: Value) -> None:
    for x, size in iterate_vectors(length):
        target[x] = target.load(x, size) + source.load(x, size)
