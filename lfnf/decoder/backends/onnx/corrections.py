"""The samples of a window with the corrections of its tensor's filter, which are cached."""

from dataclasses import replace

import numpy as np

from lfnf.coding.plane_tensors import CORRECTION_CELL_EDGE, FilteredPlaneTensor
from lfnf.coding.wavelet import Window
from lfnf.common.array_types import Floats
from lfnf.decoder.backends.onnx.filters import ArrayFilters
from lfnf.decoder.backends.onnx.graph_builder import GraphBuilder, Node
from lfnf.decoder.backends.onnx.mixing import Mixer, compute_window_samples
from lfnf.decoder.backends.onnx.session import SessionCache
from lfnf.decoder.backends.onnx.tile_decoder import SparseTiles
from lfnf.decoder.tensors import corrections
from lfnf.decoder.tensors.tile_store import SmallTensors, TileStore
from lfnf.decoder.tensors.windows import PlaneWindow


def lower_filter(tensor: FilteredPlaneTensor, small_tensors: SmallTensors, planes: Node) -> Node:
    """Return the (outputs, h, w) corrections of (inputs, h, w) `planes`, whose edges repeat."""
    graph, axes = planes.graph, np.zeros(1, np.int64)
    padding = np.array([0, 0, tensor.filter.reach, tensor.filter.reach] * 2, np.int64)
    x = graph.add_op("Pad", graph.add_op("Unsqueeze", planes, axes), padding, mode="edge")
    convolutions = tensor.filter.unpack_parameters(small_tensors[tensor.parameters])
    for index, (weights, biases) in enumerate(convolutions):
        x = graph.add_op("Relu", x) if index else x
        x = graph.add_op("Conv", x, weights.transpose(3, 0, 1, 2), biases)
    return graph.add_op("Squeeze", x, axes)


def _get_slices(window: Window, origin: Window) -> tuple[slice, ...]:
    """Return the part within `window` of (n, h, w) samples that begin where `origin` does."""
    spans = zip(window, origin, strict=True)
    return slice(None), *(slice(max(a - start, 0), b - start) for (a, b), (start, _) in spans)


class WindowSynthesiser:
    """Computes windows of the planes in `store`. Safe to share between threads."""

    def __init__(self, store: TileStore, sessions: SessionCache) -> None:
        self._store, self._sessions = store, sessions
        self.filters = ArrayFilters(sessions.providers)

    def _compute_corrections(
        self, tensor: FilteredPlaneTensor, window: PlaneWindow, tiles: SparseTiles
    ) -> Floats:
        """Return the corrections of the cells that `window` consists of."""

        def build_graph() -> GraphBuilder:
            graph, small_tensors = GraphBuilder(), self._store.get_small_tensors()
            graph.add_output(
                "result", lower_filter(tensor, small_tensors, graph.add_input("planes"))
            )
            return graph

        inputs = replace(window, bounds=corrections.get_input_window(tensor, window.bounds))
        planes = compute_window_samples(self.filters, inputs, tiles, range(tensor.filter.inputs))
        session = self._sessions.get_session(("filter", window.op.planes), build_graph)
        result = session.run({"planes": np.ascontiguousarray(planes)})
        return result[_get_slices(window.bounds, inputs.bounds)]

    def _load_corrections(
        self, tensor: FilteredPlaneTensor, window: PlaneWindow, tiles: SparseTiles, tile_index: int
    ) -> Floats:
        """Return the part of a block that overlaps `window`, after computing its missing cells."""
        block, edge = tiles[window.op.planes, tile_index, 0], corrections.CELLS_PER_EDGE
        assert isinstance(block, np.ndarray)
        bounds = corrections.get_block_window(tensor, tile_index)
        flags = block[: edge**2].reshape(edge, edge)
        samples = block[edge**2 :].reshape(-1, *(stop - start for start, stop in bounds))
        overlap = _get_slices(window.bounds, bounds)
        cells = [
            slice(
                part.start // CORRECTION_CELL_EDGE, -(-min(part.stop, size) // CORRECTION_CELL_EDGE)
            )
            for part, size in zip(overlap[1:], samples.shape[1:], strict=True)
        ]
        if len(missing := np.argwhere(flags[*cells] == 0) + [part.start for part in cells]):
            spans = np.stack([missing.min(0), missing.max(0) + 1], 1)
            y_span, x_span = (
                (start + first, min(start + last, stop))
                for (start, stop), (first, last) in zip(
                    bounds, (spans * CORRECTION_CELL_EDGE).tolist(), strict=True
                )
            )
            part = replace(window, bounds=(y_span, x_span))
            samples[_get_slices(part.bounds, bounds)] = self._compute_corrections(
                tensor, part, tiles
            )
            flags[slice(*spans[0]), slice(*spans[1])] = 1
        return samples[overlap]

    def compute_samples(self, window: PlaneWindow, tiles: SparseTiles, mixer: Mixer) -> Floats:
        """Return `compute_window_samples`, with the corrections that `mixer` mixes or selects."""
        samples, tensor = compute_window_samples(self.filters, window, tiles, mixer), window.tensor
        if not isinstance(tensor, FilteredPlaneTensor):
            return samples
        count = tensor.filter.outputs
        if isinstance(mixer, range):
            mixer = np.eye(count, len(mixer), -mixer.start, np.float32)
        for tile_index in window.correction_indices if mixer[:count].any() else ():
            planes = self._load_corrections(tensor, window, tiles, tile_index)
            bounds = corrections.get_block_window(tensor, tile_index)
            samples[_get_slices(bounds, window.bounds)] += np.einsum(
                "pc,pyx->cyx", mixer[:count], planes
            )
        return samples
