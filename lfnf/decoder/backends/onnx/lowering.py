"""Lowering a program's operations to ONNX nodes, in two forms.

For rays of one view, planes are mixed before they are sampled, so the rank costs nothing per ray.
For scattered rays, all planes are sampled and then mixed with each ray's own weights.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from lfnf.coding import wavelet
from lfnf.common.array_types import Array, Floats
from lfnf.common.colour_spaces import get_peak
from lfnf.container.header import Header
from lfnf.decoder.backends.onnx.graph_builder import Node
from lfnf.decoder.backends.onnx.plane_layouts import SamplerInputs
from lfnf.decoder.backends.protocol import RenderOutput
from lfnf.decoder.tensors.tile_store import SmallTensors
from lfnf.decoder.tensors.windows import PlaneWindow
from lfnf.program.evaluator import OpEvaluator
from lfnf.program.ops import Sample, SmallTensorIndex

# Weights per ray. Up to this, two products with fixed matrices are faster than one for each ray.
MAX_ELEMENTWISE_WEIGHTS = 64


def _interpolate_bilinear(corners: Iterable[Node], y_fraction: Node, x_fraction: Node) -> Node:
    top_left, top_right, bottom_left, bottom_right = corners
    top = top_left + (top_right - top_left) * x_fraction
    bottom = bottom_left + (bottom_right - bottom_left) * x_fraction
    return top + (bottom - top) * y_fraction


def lower_table_lookup(table: Floats, views: Node, is_captured: bool) -> Node:
    """Return the entries of a (..., rows, cols) `table` at (n, 2) `views`, as (n, ...).

    The result is (1, ...) if the table has one entry. `is_captured` promises integer `views`.
    """
    graph, (rows, cols) = views.graph, table.shape[-2:]
    entries = graph.add_constant(np.moveaxis(table.reshape(*table.shape[:-2], -1), -1, 0))
    if rows * cols == 1:
        return entries
    strides = [cols if rows > 1 else 0, 1 if cols > 1 else 0]
    if is_captured:
        return entries.take((views @ strides).astype(np.int64))
    floor = graph.add_op("Floor", views)
    corners = [graph.add_op("Min", floor + step, [rows - 1, cols - 1]) for step in np.ndindex(2, 2)]
    corner_entries = (entries.take((corner @ strides).astype(np.int64)) for corner in corners)
    row_fraction, col_fraction = (
        (views - floor).slice_axis(1, axis, axis + 1).reshape(-1, *[1] * (table.ndim - 2))
        for axis in (0, 1)
    )
    return _interpolate_bilinear(corner_entries, row_fraction, col_fraction)


class _Lowering(OpEvaluator[Node]):
    """The operations that both forms share. A value's elements are on axis 1."""

    trailing_shape: tuple[int, ...]  # a 1 for each axis after that

    def __init__(
        self, small_tensors: SmallTensors, views: Node, positions: Node, is_captured: bool
    ) -> None:
        self._graph, self._small_tensors = views.graph, small_tensors
        self._views, self._positions, self._is_captured = views, positions, is_captured
        self._graph.per_ray_names.add(positions.name)

    def _reshape_to_value(self, vectors: Node, width: int) -> Node:
        return vectors.reshape(-1, width, *self.trailing_shape)

    def get_coordinates(self, first: int, count: int) -> Node:
        pair = self._positions if first >= 2 else self._reshape_to_value(self._views, 2)
        return pair if count == 2 else self.slice_elements(pair, first % 2, 1)

    def create_constant(self, vector: ArrayLike) -> Node:
        array = np.asarray(vector, np.float32)
        return self._graph.add_constant(array.reshape(1, -1, *self.trailing_shape))

    def load_vector(self, tensor: SmallTensorIndex) -> Node:
        return self.create_constant(self._small_tensors[tensor])

    def interpolate_table(self, tensor: SmallTensorIndex) -> Node:
        table = self._small_tensors[tensor]
        entries = lower_table_lookup(table, self._views, self._is_captured)
        return self._reshape_to_value(entries, math.prod(table.shape[:-2]))

    def interpolate_grid(self, tensor: SmallTensorIndex, position: Node) -> Node:
        graph, grid = self._graph, np.pad(self._small_tensors[tensor], ((0, 0), (1, 1), (1, 1)))
        pairs = position.reshape(2, -1).transpose(1, 0) if self.trailing_shape else position
        pairs = graph.add_op("Where", graph.add_op("IsNaN", pairs), 0, pairs + 1)
        pairs = graph.add_op("Min", graph.add_op("Relu", pairs), [n - 1 for n in grid.shape[1:]])
        entries = lower_table_lookup(grid, pairs, is_captured=False)
        return (
            entries.transpose(1, 0).reshape(1, len(grid), 1, -1) if self.trailing_shape else entries
        )

    def apply_function(self, name: str, x: Node) -> Node:
        return self._graph.add_op(name, x)

    def compute_mean(self, x: Node) -> Node:
        return self._graph.add_op("ReduceMean", x, np.array([1], np.int64))

    def clamp_elements(self, x: Node, bounds: tuple[int, ...]) -> Node:
        if len(set(bounds)) == 1:
            return self._graph.add_op("Clip", x, -bounds[0], bounds[0])
        x = self._graph.add_op("Max", x, self.create_constant(np.negative(bounds)))
        return self._graph.add_op("Min", x, self.create_constant(bounds))

    def slice_elements(self, x: Node, first: int, count: int) -> Node:
        return x.slice_axis(1, first, first + count)

    def _broadcast_to_rays(self, x: Node) -> Node:
        """Give `x` an entry for each ray. A value that all rays share has axes of size 1."""
        if x.name in self._graph.per_ray_names:
            return x
        shape = self._graph.add_op("Shape", self.slice_elements(self._positions, 0, 1))
        return self._graph.add_op("Expand", x, shape)

    def concatenate_values(self, parts: Sequence[Node]) -> Node:
        return self._graph.add_op("Concat", *map(self._broadcast_to_rays, parts), axis=1)

    def lower_output(self, header: Header, output: RenderOutput) -> Node:
        """Add the operations that `output` depends on, and return it as (rays, channels)."""
        values = header.program.evaluate(self, output.value_index)
        result = self._broadcast_to_rays(values[output.value_index])
        if output.dtype.kind == "f":  # a cast to an integer already turns NaN into 0
            result = self._graph.add_op("Where", self._graph.add_op("IsNaN", result), 0, result)
        if output.value_index == header.program.colour:
            result = self._graph.add_op("Clip", result, 0, 1)
        if output.dtype.kind == "u":
            result = (result * get_peak(header.bit_depth) + 0.5).astype(output.dtype)
        if self.trailing_shape:
            return result.reshape(output.channel_count, -1).transpose(1, 0)
        return result


class ViewLowering(_Lowering):
    """The form for one view, whose values are (1, width, 1, rays).

    `view` is (1, 2) and `positions` is (1, 2, 1, rays). `get_mixed_planes(op)` returns the mixed
    planes of `op`, which extend as far as any ray can reach or end in zeros; or else its value.
    """

    trailing_shape = (1, 1)

    def __init__(
        self,
        small_tensors: SmallTensors,
        view: Node,
        positions: Node,
        get_mixed_planes: Callable[[Sample], SamplerInputs | Node],
    ) -> None:
        super().__init__(small_tensors, view, positions, is_captured=False)
        self._get_mixed_planes = get_mixed_planes

    def sample_planes(self, op: Sample, position: Node) -> Node:
        """Interpolate by gathers, which takes half to four fifths of the time of GridSample."""
        graph, sampler = self._graph, self._get_mixed_planes(op)
        if isinstance(sampler, Node):
            graph.per_ray_names.add(sampler.name)
            return sampler
        normalised = graph.add_op("Clip", position * sampler.scale + sampler.shift, 0, 1)
        coordinates = normalised * sampler.extent
        floor = graph.add_op("Relu", coordinates.astype(np.int32))  # Relu maps a cast NaN to 0
        y_fraction, x_fraction = (
            (coordinates - floor.astype(np.float32)).slice_axis(1, axis, axis + 1)
            for axis in (0, 1)
        )
        index = floor.slice_axis(1, 0, 1) * sampler.width + floor.slice_axis(1, 1, 2)
        if (channel_count := self._small_tensors[op.weights].shape[1]) > 1:
            index = graph.add_op("Expand", index, np.array([1, channel_count, 1, 1], np.int64))
        corners = (
            graph.add_op("GatherElements", sampler.planes, corner_index, axis=3)
            for left_index in (index, index + sampler.width)
            for corner_index in (left_index, left_index + np.array(1, np.int32))
        )
        return _interpolate_bilinear(corners, y_fraction, x_fraction)

    def apply_matrix(self, x: Node, matrix: Array) -> Node:
        output_width, input_width = matrix.shape
        product = self._graph.add_op("MatMul", matrix, x.reshape(input_width, -1))
        return product.reshape(1, output_width, 1, -1)

    def apply_affine(
        self, x: Node, weight: SmallTensorIndex, bias: SmallTensorIndex | None
    ) -> Node:
        result = self.apply_matrix(x, self._small_tensors[weight])
        return result if bias is None else result + self.load_vector(bias)


class RayLowering(_Lowering):
    """The form for scattered rays, whose values are (rays, width).

    `rays` is (n, 4), and `is_captured` promises that every row and col is an integer.
    `get_expanded_planes(op)` returns the planes of `op` from `arrange_expanded_planes`, and their
    window. They extend as far as any ray can reach. The window is relative to `region_origin`.
    """

    trailing_shape = ()

    def __init__(
        self,
        small_tensors: SmallTensors,
        rays: Node,
        is_captured: bool,
        get_expanded_planes: Callable[[Sample], tuple[Node, PlaneWindow]],
        region_origin: Node | None = None,
    ) -> None:
        views, positions = rays.slice_axis(1, 0, 2), rays.slice_axis(1, 2, 4)
        super().__init__(small_tensors, views, positions, is_captured)
        self._get_expanded_planes, self._region_origin = get_expanded_planes, region_origin

    def get_coordinates(self, first: int, count: int) -> Node:
        """Only `Sample` requests y and x together, and gets them relative to the region."""
        coordinates = super().get_coordinates(first, count)
        if self._region_origin is not None and (first, count) == (2, 2):
            return coordinates - self._region_origin
        return coordinates

    def _add_gemm(self, x: Node, matrix: ArrayLike, offset: ArrayLike) -> Node:
        """Return `x @ matrix + offset`."""
        return self._graph.add_op(
            "Gemm", x, np.asarray(matrix, np.float32), np.asarray(offset, np.float32)
        )

    def _sample_bilinear(self, planes: Node, window: PlaneWindow, position: Node) -> Node:
        """Return the (rays, rank) samples of planes without taps."""
        size = np.array(window.shape[::-1], float)  # GridSample takes x first, from -1 to 1
        scale = 2 / (window.spacing * size)
        offset = 1 / size - 1 - scale * window.origin[::-1]
        grid = self._add_gemm(position, np.diag(scale)[::-1], offset).reshape(1, -1, 1, 2)
        # Only this mode has a fast path in ONNX Runtime: the others take three times as long.
        samples = self._graph.add_op(
            "GridSample", planes, grid, mode="bilinear", padding_mode="zeros", align_corners=0
        )
        return samples.reshape(window.rank, -1).transpose(1, 0)

    def _sample_with_taps(self, planes: Node, window: PlaneWindow, position: Node) -> Node:
        """Return the (rays, 1, rank) samples of planes with taps.

        Upsampling followed by bilinear interpolation is one separable kernel, which is linear on
        each half of a sample interval.
        """
        graph, spacing, taps = self._graph, window.spacing, window.op.filter_stages[1]
        coordinates = self._add_gemm(position, np.eye(2) / spacing, -window.origin / spacing)
        floor = graph.add_op("Floor", coordinates)
        knots = wavelet.get_upsampling_matrix(taps, 3)[:, 1:]
        first_offset = 1 - wavelet.get_apron_samples(taps)
        kernel_edge, width = knots.shape[1], window.shape[1]
        tap_count = kernel_edge * kernel_edge
        tap_ys, tap_xs = np.divmod(np.arange(tap_count), kernel_edge)
        tap_offsets = (tap_ys + first_offset) * width + tap_xs + first_offset
        indices = self._add_gemm(floor, np.outer([width, 1], np.ones(tap_count)), tap_offsets)
        # Only a NaN position gives an index outside the planes, and Relu maps that to 0.
        neighbours = planes.take(graph.add_op("Relu", indices.astype(np.int32)))
        ramps = graph.add_op(
            "Relu", self._add_gemm(coordinates - floor, np.tile(np.eye(2), 2), [0, 0, -0.5, -0.5])
        )
        slopes = 2 * np.array([knots[1] - knots[0], knots[2] - 2 * knots[1] + knots[0]])
        y_weights, x_weights = (
            self._add_gemm(
                ramps, np.kron(slopes[:, tap_indices], np.eye(2)[:, [axis]]), knots[0, tap_indices]
            )
            for axis, tap_indices in enumerate((tap_ys, tap_xs))
        )
        return (y_weights * x_weights).reshape(-1, 1, tap_count) @ neighbours

    def sample_planes(self, op: Sample, position: Node) -> Node:
        planes, window = self._get_expanded_planes(op)
        sample_window = self._sample_with_taps if op.taps else self._sample_bilinear
        samples = sample_window(planes, window, position)
        table = self._small_tensors[op.weights]
        rank, channel_count = table.shape[:2]
        if table.shape[2:] == (1, 1):
            return samples.reshape(-1, rank) @ table[..., 0, 0]
        if op.taps or rank * channel_count > MAX_ELEMENTWISE_WEIGHTS:
            weights = lower_table_lookup(table, self._views, self._is_captured)
            return (samples.reshape(-1, 1, rank) @ weights).reshape(-1, channel_count)
        flat_table = table.reshape(-1, *table.shape[2:])
        weights = lower_table_lookup(flat_table, self._views, self._is_captured)
        products = (samples @ np.eye(rank).repeat(channel_count, 1)) * weights
        return products @ np.tile(np.eye(channel_count), (rank, 1))

    def apply_matrix(self, x: Node, matrix: Array) -> Node:
        return x @ matrix.T

    def apply_affine(
        self, x: Node, weight: SmallTensorIndex, bias: SmallTensorIndex | None
    ) -> Node:
        offset = 0 if bias is None else self._small_tensors[bias]
        return self._add_gemm(x, self._small_tensors[weight].T, offset)
