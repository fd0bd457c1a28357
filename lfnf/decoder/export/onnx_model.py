"""A file as one self-contained ONNX model, which keeps its coefficients sparse."""

import math

import numpy as np

from lfnf.coding import wavelet
from lfnf.common.array_types import Array
from lfnf.common.worker_pool import WorkerPool
from lfnf.container.header import Header
from lfnf.container.reader import BlockReader
from lfnf.decoder.backends.onnx import plane_layouts
from lfnf.decoder.backends.onnx.corrections import lower_filter
from lfnf.decoder.backends.onnx.filters import GraphFilters
from lfnf.decoder.backends.onnx.graph_builder import GraphBuilder, Node
from lfnf.decoder.backends.onnx.lowering import RayLowering, ViewLowering, lower_table_lookup
from lfnf.decoder.backends.onnx.tile_decoder import ArrayTileDecoder, load_coefficients
from lfnf.decoder.backends.protocol import RenderOutput
from lfnf.decoder.cache import Cache, CachePartition
from lfnf.decoder.tensors.mixtures import find_mixtures, get_mixture_key
from lfnf.decoder.tensors.tile_store import TileStore
from lfnf.decoder.tensors.windows import PlaneWindow
from lfnf.errors import ArgumentError, LimitError
from lfnf.program.ops import Sample

MAX_ELEMENT_COUNT = (1 << 31) - 1  # of a stack of planes, whose indices are int32
_FILTERS = GraphFilters()


def _add_coefficients(
    graph: GraphBuilder, tile_store: TileStore, tensor_index: int
) -> tuple[Node, Node, Node]:
    """Return the plane, position and value of a tensor's non-zero coefficients, as constants."""
    rank, _, width = tile_store.header.plane_tensors[tensor_index].shape
    # One zero is appended, because a runtime may reject an empty tensor.
    columns: list[Array] = [
        np.pad(column, (0, 1)) for column in load_coefficients(tile_store, tensor_index)
    ]
    plane_indices, y, x, values = columns
    return (
        graph.add_constant(plane_indices.astype(np.min_scalar_type(rank))).astype(np.int32),
        graph.add_constant((y * width + x).astype(np.int32)),
        graph.add_constant(values),
    )


def _add_synthesis(
    graph: GraphBuilder,
    header: Header,
    tensor_index: int,
    coefficients: tuple[Node, Node, Node],
    weights: Node | None,
    channel_count: int,
) -> Node:
    """Return (channel_count, height, width) planes: mixed by (rank, channels) `weights`, or all."""
    tensor = header.plane_tensors[tensor_index]
    plane_indices, positions, values = coefficients
    area = math.prod(tensor.shape[1:])
    if channel_count * area > MAX_ELEMENT_COUNT:
        raise LimitError(
            f"the planes are too large for one ONNX model: tensor {tensor_index} gives "
            f"{channel_count * area:,} samples, and the maximum is {MAX_ELEMENT_COUNT:,}"
        )
    if weights is None:
        indices = plane_indices * np.array(area, np.int32) + positions
    else:
        channel_offsets = np.arange(channel_count, dtype=np.int32)[:, None] * np.int32(area)
        indices = (positions + channel_offsets).reshape(-1)
        values = (weights.transpose(1, 0).take(plane_indices, 1) * values).reshape(-1)
    zeros = graph.add_op("ConstantOfShape", np.array([channel_count * area], np.int64))
    dense = graph.add_op("ScatterElements", zeros, indices, values, reduction="add")
    dense = dense.reshape(channel_count, *tensor.shape[1:])

    def get_coefficients(level: int, _: wavelet.Window) -> Node:
        step = 1 << level
        band = dense.slice_axis(1, 0, area, step).slice_axis(2, 0, area, step) if level else dense
        return band.annotate_shape(channel_count, *wavelet.get_level_shape(tensor.shape, level))

    levels, full_window = range(tensor.level_count), wavelet.get_full_window(tensor.shape)
    return wavelet.synthesise_window(_FILTERS, get_coefficients, tensor.shape, levels, full_window)


def _add_planes(
    graph: GraphBuilder,
    tile_store: TileStore,
    tensor_index: int,
    weights: Node | None,
    channel_count: int,
) -> Node:
    """Return `_add_synthesis`, with the corrections of the tensor's filter."""
    header, coefficients = tile_store.header, _add_coefficients(graph, tile_store, tensor_index)
    planes = _add_synthesis(graph, header, tensor_index, coefficients, weights, channel_count)
    if (tensor := header.filtered_tensors.get(tensor_index)) is None:
        return planes
    # These depend on no input, so a runtime computes them once.
    selector = graph.add_constant(np.eye(tensor.shape[0], tensor.filter.inputs))
    inputs = _add_synthesis(
        graph, header, tensor_index, coefficients, selector, tensor.filter.inputs
    )
    corrections = lower_filter(tensor, tile_store.get_small_tensors(), inputs)
    count, weights = (
        tensor.filter.outputs,
        weights or graph.add_constant(np.eye(tensor.filter.outputs, channel_count)),
    )
    mixed = weights.slice_axis(0, 0, count).transpose(1, 0) @ corrections.reshape(count, -1)
    return (planes + mixed.reshape(*planes.shape)).annotate_shape(*planes.shape)


def _fit_to_window(planes: Node, window: PlaneWindow) -> Node:
    """Crop complete planes to `window`, or pad them to it with zeros."""
    (top, bottom), (left, right) = window.bounds
    plane_count, height, width = planes.shape
    padding = np.array([0, -top, -left, 0, bottom - height, right - width], np.int64)
    return planes.graph.add_op("Pad", planes, padding).annotate_shape(plane_count, *window.shape)


def _get_view_windows(
    header: Header, output: RenderOutput, should_trim: bool
) -> dict[Sample, PlaneWindow]:
    """Return, by mixture key, the windows that a complete view can reach."""
    box = (0, header.shape[2] - 1), (0, header.shape[3] - 1)
    return {
        key: PlaneWindow.from_box(header, op, box, should_trim=should_trim)
        for key, op in find_mixtures(header.program, output.value_index).items()
    }


def _clamp_coordinates(coordinates: Node, sizes: tuple[int, ...]) -> Node:
    graph = coordinates.graph
    return graph.add_op("Min", graph.add_op("Relu", coordinates), [size - 1 for size in sizes])


def _build_view_model(tile_store: TileStore, output: RenderOutput) -> GraphBuilder:
    header, small_tensors, graph = tile_store.header, tile_store.get_small_tensors(), GraphBuilder()
    windows = _get_view_windows(header, output, should_trim=True)
    view = _clamp_coordinates(graph.add_input("view", shape=(2,)), header.shape[:2]).reshape(1, 2)

    def get_mixed_planes(op: Sample) -> plane_layouts.SamplerInputs:
        window, table = windows[get_mixture_key(op)], small_tensors[op.weights]
        rank, channel_count = table.shape[:2]
        weights = lower_table_lookup(table, view, is_captured=False).reshape(rank, channel_count)
        planes = _add_planes(graph, tile_store, op.planes, weights, channel_count)
        return plane_layouts.create_sampler_inputs(_FILTERS, window, _fit_to_window(planes, window))

    ys, xs = (graph.add_op("Range", 0, size, 1) for size in header.shape[2:4])
    lattice = ys.reshape(1, -1, 1) * [[[1]], [[0]]] + xs.reshape(1, 1, -1) * [[[0]], [[1]]]
    lowering = ViewLowering(small_tensors, view, lattice.reshape(1, 2, 1, -1), get_mixed_planes)
    pixels = lowering.lower_output(header, output).reshape(*header.shape[2:])
    graph.add_output("pixels", pixels, output.dtype, header.shape[2:])
    return graph


def _build_ray_model(tile_store: TileStore, output: RenderOutput) -> GraphBuilder:
    header, small_tensors, graph = tile_store.header, tile_store.get_small_tensors(), GraphBuilder()
    windows = _get_view_windows(header, output, should_trim=False)
    rays = _clamp_coordinates(graph.add_input("rays", shape=("n", 4)), header.shape[:4])

    def get_expanded_planes(op: Sample) -> tuple[Node, PlaneWindow]:
        window = windows[get_mixture_key(op)]
        planes = _add_planes(graph, tile_store, op.planes, None, window.rank)
        expanded_planes = plane_layouts.arrange_expanded_planes(
            _FILTERS, window, _fit_to_window(planes, window), lambda matrix: matrix.transpose(1, 0)
        )
        return expanded_planes, window

    lowering = RayLowering(small_tensors, rays, False, get_expanded_planes)
    pixels = lowering.lower_output(header, output)
    graph.add_output("pixels", pixels, output.dtype, ("n", output.channel_count))
    return graph


def export_model(reader: BlockReader, pool: WorkerPool, output: RenderOutput, kind: str) -> bytes:
    """Return an ONNX model that renders `output` for a "view" or for "rays", as `kind` says.

    Raises `ArgumentError` for another `kind`, and `LimitError` if the planes are too large.
    """
    if kind not in ("view", "rays"):
        raise ArgumentError(f'kind must be "view" or "rays", not {kind!r}')
    build_model = _build_view_model if kind == "view" else _build_ray_model
    tile_store = TileStore(reader, CachePartition(Cache()), ArrayTileDecoder(reader.header, pool))
    return build_model(tile_store, output).serialise_model()
