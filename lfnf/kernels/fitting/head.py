"""The head on a strip of rays, and the gradient of its squared error.

`parameters` holds each dense layer's (outputs, inputs) matrix and then its bias. `widths` holds
the number of inputs, and then of each layer's outputs. The last inputs are samples of `features`.
"""

from collections.abc import Iterator

import numpy as np

from lfnf.kernels.emitter.buffers import Allocator, Float32Buffer, Int32Buffer, Int64Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import Variable, loop, when
from lfnf.kernels.emitter.functions import call_subroutine
from lfnf.kernels.emitter.values import Value, create_constant, where
from lfnf.kernels.fitting.sampling import (
    Lattice,
    create_zeros,
    get_row,
    iterate_selection,
    locate_cells,
    sample_bilinear,
    scatter_bilinear,
    select_vectors,
)
from lfnf.kernels.render.arithmetic import MAX_BLOCK_OUTPUTS, multiply_rows
from lfnf.kernels.render.records import MAX_LANE_COUNT, MAX_STRIP_RAYS


def _apply_matrix(
    matrix: Float32Buffer,
    output_stride: Value,
    input_stride: Value,
    biases: Float32Buffer,
    has_relu: Value,
    inputs: Float32Buffer,
    input_count: Value,
    out: Float32Buffer,
    output_count: Value,
) -> None:
    floor = where(has_relu != 0, create_zeros(), -np.inf)

    def apply_block(first: Value, block_size: int) -> None:
        multiply_rows(
            lambda element: get_row(inputs, element),
            lambda output: get_row(out, first + output),
            lambda element, output: (matrix + (first + output) * output_stride)[
                element * input_stride
            ],
            [biases[first + output] for output in range(block_size)],
            floor,
            input_count,
            create_constant(MAX_STRIP_RAYS),
        )

    for first in loop(0, output_count & -MAX_BLOCK_OUTPUTS, MAX_BLOCK_OUTPUTS):
        apply_block(first, MAX_BLOCK_OUTPUTS)
    for first in loop(output_count & -MAX_BLOCK_OUTPUTS, output_count):
        apply_block(first, 1)


class HeadEvaluator:
    """Emits the head. The caller fills the first rows of `activations`."""

    def __init__(
        self,
        lattice_record: Int64Buffer,
        widths: Int64Buffer,
        parameters: Float32Buffer,
        features: Float32Buffer,
        allocator: Allocator,
    ) -> None:
        self._lattice_record, self._widths, self._parameters = lattice_record, widths, parameters
        self._features, self.lattice = features, lattice_record.read_record(Lattice)
        self.dense_count = widths.length - 1
        self.feature_count = features.length // (self.lattice.height * self.lattice.width)
        # For each dense layer, and for the end: the first input row and the first parameter.
        self._starts = allocator.allocate(Int64Buffer, 2 * widths.length)
        self._starts.write_record((0, 0))
        for index in loop(0, self.dense_count):
            row, parameter = self._starts[2 * index], self._starts[2 * index + 1]
            size = (widths[index] + 1) * widths[index + 1]
            self._starts.write_record((row + widths[index], parameter + size), index + 1)
        self.row_count = self._starts[2 * self.dense_count] + widths[self.dense_count]
        self.activations = allocator.allocate(Float32Buffer, self.row_count * MAX_STRIP_RAYS)
        for index in loop(0, self.activations.length, get_lane_count()):
            self.activations[index] = create_zeros()
        self.output = get_row(self.activations, self._starts[2 * self.dense_count])
        self.cells = allocator.allocate(Float32Buffer, 3 * MAX_STRIP_RAYS)

    def get_starts(self, index: Value) -> tuple[Value, Value]:
        """Return the first input row and the first parameter of a dense layer."""
        return self._starts[2 * index], self._starts[2 * index + 1]

    def iterate_features(self) -> Iterator[tuple[Value, Value]]:
        """Yield each feature's row, and the offset of its plane."""
        for index in loop(0, self.feature_count):
            row = self._widths[0] - self.feature_count + index
            yield row, index * self.lattice.height * self.lattice.width

    def evaluate_strip(self, pixels: Float32Buffer, selection: Int32Buffer) -> None:
        """Store in `output` the corrections for two rows of y and x."""
        call_subroutine(locate_cells, pixels, self._lattice_record, 0, selection, self.cells)
        for row, offset in self.iterate_features():
            arguments = self._features + offset, self.lattice.width, self.cells, selection
            out = get_row(self.activations, row)
            call_subroutine(sample_bilinear, *arguments, out, has_slopes=False)
        for index in loop(0, self.dense_count):
            (row, first), width = self.get_starts(index), self._widths[index]
            matrix, output_count = self._parameters + first, self._widths[index + 1]
            has_relu = (index < self.dense_count - 1).astype(np.int64)
            inputs, out = get_row(self.activations, row), get_row(self.activations, row + width)
            biases = matrix + output_count * width
            call_subroutine(
                _apply_matrix, matrix, width, 1, biases, has_relu, inputs, width, out, output_count
            )


def _add_products(
    rows: Float32Buffer, row_count: Value, factors: Float32Buffer, sums: Float32Buffer
) -> None:
    """Add the product of each row with the row `factors` to its MAX_LANE_COUNT `sums`."""
    rays = range(0, MAX_STRIP_RAYS, get_lane_count())
    for index in loop(0, row_count):
        row, target = get_row(rows, index), sums + index * MAX_LANE_COUNT
        totals = [target.load(0), *[create_zeros()] * 3]
        for count, ray in enumerate(rays):
            totals[count % 4] += row.load(ray) * factors.load(ray)
        target[0] = (totals[0] + totals[1]) + (totals[2] + totals[3])


def add_head_gradients(
    lattice_record: Int64Buffer,
    widths: Int64Buffer,
    parameters: Float32Buffer,
    features: Float32Buffer,
    strips: Float32Buffer,
    error_weights: Float32Buffer,
    error_sums: Float32Buffer,
    parameter_gradients: Float32Buffer,
    feature_gradients: Float32Buffer,
    workspace: Float32Buffer,
) -> None:
    """Add up the weighted squared error, and half its gradients unless their buffers are empty.

    Each of `strips` has rows of y, x, the corrections that it needs, and the inputs. The error and
    each parameter's gradient are the sums of MAX_LANE_COUNT elements.
    """
    allocator, lane_count = Allocator(workspace), get_lane_count()
    head = HeadEvaluator(lattice_record, widths, parameters, features, allocator)
    gradients = allocator.allocate(Float32Buffer, head.activations.length)
    ones, zeros = (allocator.allocate(Float32Buffer, MAX_STRIP_RAYS) for _ in range(2))
    for ray in loop(0, MAX_STRIP_RAYS, lane_count):
        ones[ray], zeros[ray] = create_zeros() + 1, create_zeros()
    selection = allocator.allocate(Int32Buffer, MAX_STRIP_RAYS)
    select_vectors(ones, create_zeros(), create_constant(MAX_STRIP_RAYS), selection)
    component_count, input_count = error_weights.length, widths[0] - head.feature_count
    output_gradient = get_row(gradients, head.row_count - component_count)
    for start in loop(0, strips.length, (2 + component_count + input_count) * MAX_STRIP_RAYS):
        strip = strips + start
        for index in loop(0, input_count * MAX_STRIP_RAYS, lane_count):
            head.activations[index] = get_row(strip, 2 + component_count).load(index)
        head.evaluate_strip(strip, selection)
        total = Variable(error_sums.load(0))
        for component in loop(0, component_count):
            for ray in iterate_selection(selection):
                index = component * MAX_STRIP_RAYS + ray
                error = head.output.load(index) - get_row(strip, 2).load(index)
                output_gradient[index] = weighted = error * error_weights[component]
                total.value += weighted * error
        error_sums[0] = total.value
        with when(parameter_gradients.length > 0):
            for depth in loop(0, head.dense_count):
                index = head.dense_count - 1 - depth
                (row, first), width, output_count = (
                    head.get_starts(index),
                    widths[index],
                    widths[index + 1],
                )
                inputs, outputs = get_row(head.activations, row), get_row(gradients, row + width)
                sums = parameter_gradients + first * MAX_LANE_COUNT
                for output in loop(0, output_count):
                    row_sums = sums + output * width * MAX_LANE_COUNT
                    call_subroutine(
                        _add_products, inputs, width, get_row(outputs, output), row_sums
                    )
                bias_sums = sums + output_count * width * MAX_LANE_COUNT
                call_subroutine(_add_products, outputs, output_count, ones, bias_sums)
                out, matrix = get_row(gradients, row), parameters + first
                call_subroutine(
                    _apply_matrix, matrix, 1, width, zeros, 0, outputs, output_count, out, width
                )
                for element in loop(0, where(index > 0, width * MAX_STRIP_RAYS, 0), lane_count):
                    out[element] = where(inputs.load(element) > 0, out.load(element), 0)
            for row, offset in head.iterate_features():
                arguments = feature_gradients + offset, head.lattice.width, head.cells, selection
                call_subroutine(
                    scatter_bilinear, *arguments, get_row(gradients, row), has_slopes=False
                )
