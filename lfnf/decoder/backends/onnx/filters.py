"""The wavelet filters in ONNX: as nodes of a larger graph, and run directly on arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lfnf.coding.wavelet import AxisFilter
from lfnf.common.array_types import Array
from lfnf.decoder.backends.onnx.graph_builder import GraphBuilder, Node
from lfnf.decoder.backends.onnx.session import get_shared_sessions

# Samples. On planes up to this size, a call to the runtime costs more than filtering in numpy.
MAX_NUMPY_EDGE = 48


class GraphFilters:
    """`wavelet.Filters` for nodes."""

    def apply_separable(
        self, planes: Node, vertical_filter: AxisFilter, horizontal_filter: AxisFilter
    ) -> Node:
        plane_count = planes.shape[0]
        # Gather is fast only on complete rows, so each axis in turn is transposed to that position.
        for axis_filter in (horizontal_filter, vertical_filter):
            blocks = planes.transpose(0, 2, 1).take(axis_filter.input_indices.astype(np.int32), 1)
            filtered = planes.graph.add_op("MatMul", axis_filter.matrix, blocks)
            filtered = filtered.reshape(plane_count, axis_filter.output_count, -1)
            planes = filtered.slice_axis(1, *axis_filter.output_range)
        top, bottom = vertical_filter.output_range
        left, right = horizontal_filter.output_range
        return planes.annotate_shape(plane_count, bottom - top, right - left)

    def interleave_bands(self, low: Node, details: Node) -> Node:
        y, x = (np.arange(size, dtype=np.int32) for size in details.shape[1:])
        is_even = low.graph.add_op("And", y[:, None] % 2 == 0, x % 2 == 0)
        merged = low.graph.add_op("Where", is_even, low.take(y // 2, 1).take(x // 2, 2), details)
        return merged.annotate_shape(*details.shape)


def _build_filter_graph() -> GraphBuilder:
    graph = GraphBuilder()
    rows = (graph.add_input("blocks") @ graph.add_input("horizontal_matrix")).reshape(0, 0, -1)
    vertical_matrix = graph.add_input("vertical_matrix")
    row_blocks = rows.take(graph.add_input("row_indices", np.int64), 1)
    graph.add_output("result", vertical_matrix @ row_blocks)
    return graph


def _gather_blocks(planes: Array, horizontal_filter: AxisFilter) -> Array:
    """Return `planes[..., input_indices]`, by one strided copy where the indices are regular."""
    input_indices = horizontal_filter.input_indices
    blocks = np.empty((*planes.shape[:2], *input_indices.shape), np.float32)
    interior, first_index, block_stride = horizontal_filter.interior_blocks
    if len(interior) <= 1:
        return planes.take(input_indices, 2, blocks, "clip")
    *outer_strides, sample_stride = planes.strides
    target = blocks[:, :, interior.start : interior.stop]
    strides = *outer_strides, sample_stride * block_stride, sample_stride
    target[...] = as_strided(planes[..., first_index:], target.shape, strides)
    for edge in (slice(interior.start), slice(interior.stop, None)):
        blocks[:, :, edge] = planes[..., input_indices[edge]]
    return blocks


class ArrayFilters:
    """`wavelet.Filters` for numpy arrays."""

    def __init__(self, providers: Sequence[Any]) -> None:
        self._sessions = get_shared_sessions(providers)

    def apply_separable(
        self, planes: Array, vertical_filter: AxisFilter, horizontal_filter: AxisFilter
    ) -> Array:
        if max(planes.shape[1:]) <= MAX_NUMPY_EDGE:
            left, right = vertical_filter.dense_matrix, horizontal_filter.dense_matrix
            return left @ (planes[:, : left.shape[1], : right.shape[1]] @ right.T)
        inputs: dict[str, Array] = {
            "blocks": _gather_blocks(planes, horizontal_filter),
            "horizontal_matrix": horizontal_filter.transposed_matrix,
            "row_indices": vertical_filter.input_indices,
            "vertical_matrix": vertical_filter.matrix,
        }
        result = self._sessions.get_session("filter", _build_filter_graph).run(inputs)
        result = result.reshape(len(planes), -1, result.shape[-1])
        y_range, x_range = vertical_filter.output_range, horizontal_filter.output_range
        return result[:, slice(*y_range), slice(*x_range)]

    def interleave_bands(self, low: Array, details: Array) -> Array:
        """Write into `details`: the coefficients that this overwrites have already been used."""
        details[:, ::2, ::2] = low
        return details
