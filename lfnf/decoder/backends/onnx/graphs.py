"""The graphs that the back end runs. An input name that ends in a number belongs to a mixture."""

from collections.abc import Sequence

import numpy as np

from lfnf.container.header import Header
from lfnf.decoder.backends.onnx.graph_builder import GraphBuilder, Node
from lfnf.decoder.backends.onnx.lowering import RayLowering, ViewLowering
from lfnf.decoder.backends.onnx.plane_layouts import SamplerInputs
from lfnf.decoder.backends.protocol import RenderOutput
from lfnf.decoder.tensors.mixtures import find_mixtures, get_mixture_key
from lfnf.decoder.tensors.tile_store import SmallTensors
from lfnf.decoder.tensors.windows import PlaneWindow
from lfnf.program.ops import Sample


def is_separable(op: Sample) -> bool:
    """Return whether, on a lattice of pixels, `op` can be interpolated one axis at a time."""
    return op.displacement is None and not op.taps


def build_view_graph(
    header: Header, small_tensors: SmallTensors, output: RenderOutput, is_lattice: bool
) -> GraphBuilder:
    """Return a graph from `view`, `positions` and each mixture's `SamplerInputs` to pixels.

    With `is_lattice`, the result of a separable operation is the input `value` instead.
    """
    graph = GraphBuilder()
    mixture_keys = list(find_mixtures(header.program, output.value_index))

    def get_mixed_planes(op: Sample) -> SamplerInputs | Node:
        index = mixture_keys.index(get_mixture_key(op))
        if is_lattice and is_separable(op):
            return graph.add_input(f"value{index}")
        return SamplerInputs._make(
            graph.add_input(f"{name}{index}", np.int32 if name == "width" else np.float32)
            for name in SamplerInputs._fields
        )

    view, positions = graph.add_input("view"), graph.add_input("positions")
    lowering = ViewLowering(small_tensors, view, positions, get_mixed_planes)
    graph.add_output("result", lowering.lower_output(header, output), output.dtype)
    return graph


def build_ray_graph(
    header: Header,
    small_tensors: SmallTensors,
    output: RenderOutput,
    windows: Sequence[PlaneWindow],
    is_captured: bool,
) -> GraphBuilder:
    """Return a graph from `rays`, `origin` and each mixture's expanded `planes` to pixels.

    `windows` are those of a region at (0, 0). A program without planes has no `origin`.
    """
    graph = GraphBuilder()
    mixtures = find_mixtures(header.program, output.value_index)

    def get_expanded_planes(op: Sample) -> tuple[Node, PlaneWindow]:
        index = list(mixtures).index(get_mixture_key(op))
        return graph.add_input(f"planes{index}"), windows[index]

    rays, origin = graph.add_input("rays"), graph.add_input("origin") if windows else None
    lowering = RayLowering(small_tensors, rays, is_captured, get_expanded_planes, origin)
    graph.add_output("result", lowering.lower_output(header, output), output.dtype)
    return graph
