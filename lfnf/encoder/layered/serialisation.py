"""Quantising geometry, and converting the layered model to the writer's `QuantisedModel`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lfnf.coding.codebooks import Uniform
from lfnf.common.array_types import Floats
from lfnf.container.header import Rig
from lfnf.encoder.layered import model
from lfnf.encoder.layered.back_projection import Visibility
from lfnf.encoder.layered.colour_quantisation import QuantisedColour
from lfnf.encoder.layered.geometry import COVERAGE_STEP_RATIO, FLOW_STEP_RATIO
from lfnf.encoder.layered.head import QuantisedHead
from lfnf.encoder.layered.model import Layer, LayerLayout, PlaneFrame, PlaneStack
from lfnf.encoder.layered.program import build_program
from lfnf.encoder.training.quantiser import dequantise_tensor, quantise_planes, quantise_table
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.encoder.training.wavelet import analyse_planes
from lfnf.program.ops import SmallTensorIndex
from lfnf.writer.kmeans import cluster_weights
from lfnf.writer.quantised_model import (
    QuantisedModel,
    QuantisedSmall,
    QuantisedTensor,
    quantise_uniform,
)

CAMERA_POSITION_STEP_VIEWS = 0.02
CONSTANT_CODEBOOK_BITS = 8
RIG_POSITIONS = "rig.positions"


@dataclass(frozen=True)
class QuantisedGeometry:
    frame: PlaneFrame
    layers: tuple[Layer, ...]  # with flow and coverage as the decoder will have them
    tensors: dict[str, QuantisedTensor]
    disparity_scale: float  # from plane 0 of the flow to pixels per view


def _quantise_flow_weights(
    views: TrainingViews, flows: Sequence[PlaneStack], colour_step: float
) -> tuple[list[int], QuantisedSmall]:
    """Return the indices of the flow planes that have a non-zero weight, and their weights."""
    # A weight's error shifts a whole view, whose cost follows the image's contrast.
    image = views.load_components(views.fitted_indices[[len(views.fitted_indices) // 2]])
    contrast = float(sum(image.diff(dim=axis).square().sum() for axis in (2, 3)) / 2) ** 0.5
    plane_rms = torch.stack([flow.planes.square().mean((1, 2)) for flow in flows]).mean(0).sqrt()
    steps = colour_step / (contrast * plane_rms + 1e-6)
    steps[0] = steps[0].clamp(max=0.1)
    is_used = (quantise_table(flows[0].weights, steps.clamp(max=10)).indices != 0).any((1, 2, 3))
    retained = [0, *(np.flatnonzero(is_used[1:]) + 1).tolist()]
    return retained, quantise_table(flows[0].weights[retained], steps[retained])


def quantise_geometry(
    views: TrainingViews,
    frame: PlaneFrame,
    layers: Sequence[Layer],
    colour_step: float,
    disparity_scale: float,
) -> QuantisedGeometry:
    """`colour_step` is the one that the geometry was fitted for."""
    flows = [layer.flow for layer in layers if layer.flow]
    if not flows:
        return QuantisedGeometry(frame, tuple(layers), {}, disparity_scale)
    retained, flow_table = _quantise_flow_weights(views, flows, colour_step)
    flow_weights = dequantise_tensor(flow_table, views.device)
    tensors: dict[str, QuantisedTensor] = {model.FLOW_WEIGHTS: flow_table}

    def store_planes(name: str, planes: Tensor, step_ratio: float) -> Tensor:
        tensors[name] = quantise_planes(analyse_planes(planes), step_ratio * colour_step)
        return dequantise_tensor(tensors[name], views.device)

    quantised_layers = []
    for index, (layer, flow) in enumerate(zip(layers, flows, strict=True)):
        names, coverage = model.get_layer_names(index), layer.coverage
        flow_planes = store_planes(names.flow_planes, flow.planes[retained], FLOW_STEP_RATIO)
        if coverage is not None:
            planes = store_planes(names.coverage_planes, coverage.planes, COVERAGE_STEP_RATIO)
            coverage = replace(coverage, planes=planes)
            weights = coverage.weights.cpu().numpy()
            tensors[model.COVERAGE_WEIGHTS] = _quantise_constant(weights, views.field.bit_depth)
        quantised_flow = PlaneStack(flow_planes, flow_weights, flow.spacing)
        quantised_layers.append(Layer(layer.colour, quantised_flow, coverage))
    return QuantisedGeometry(frame, tuple(quantised_layers), tensors, disparity_scale)


def _quantise_constant(values: Floats, bit_depth: int) -> QuantisedSmall:
    """Quantise a matrix, a selector or a mask so finely that no sample changes."""
    distinct = np.unique(values[values != 0])
    if len(distinct) <= 1:
        step = float(distinct[0]) if len(distinct) else 1.0
        return QuantisedSmall((values != 0).astype(np.int64), Uniform(step))
    step = 2.0 ** (min(math.ceil(math.log2(np.abs(values).max())), 0) - bit_depth - 4)
    if len(distinct) >= 1 << CONSTANT_CODEBOOK_BITS:
        return quantise_uniform(values, step)
    codebook, indices = cluster_weights(values, CONSTANT_CODEBOOK_BITS, step)
    return QuantisedSmall(indices, codebook)


def _measure_disparity_range(
    geometry: QuantisedGeometry, visibility: Sequence[Visibility]
) -> tuple[float, float]:
    disparities = []
    for layer, visible in zip(geometry.layers, visibility, strict=True):
        assert layer.flow is not None
        spacing = layer.flow.spacing
        mask = visible.by_texel[::spacing, ::spacing] > 0.4 / len(visibility)
        disparities.append(layer.flow.planes[0, : mask.shape[0], : mask.shape[1]][mask])
    values = torch.cat(disparities).cpu().numpy() * geometry.disparity_scale
    low, high = np.quantile(values, [0.001, 0.999])
    return float(low), float(high)


def _quantise_camera_positions(
    views: TrainingViews, flow: PlaneStack, disparity_scale: float
) -> QuantisedSmall:
    steps = views.upload([CAMERA_POSITION_STEP_VIEWS * views.view_count**0.5])
    table = quantise_table(flow.weights[:1] / disparity_scale, steps)
    return replace(table, indices=table.indices[0], codebook=Uniform(table.codebook.step))


def create_quantised_model(
    views: TrainingViews,
    geometry: QuantisedGeometry,
    visibility: Sequence[Visibility],
    colours: Sequence[QuantisedColour],
    head: QuantisedHead | None,
) -> QuantisedModel:
    """`colours` has an entry for each layer of `geometry`, and one more for an added flat layer."""
    layouts = [replace(layer.layout, colour_spacing=1) for layer in geometry.layers]
    layouts += [LayerLayout()] * (len(colours) - len(layouts))
    dense_count = head.dense_count if head else 0
    layered = build_program(
        layouts, geometry.frame, views.transform, dense_count, geometry.disparity_scale
    )
    tensors = geometry.tensors | (head.tensors if head else {})
    for index, colour in enumerate(colours):
        names = model.get_layer_names(index)
        tensors[names.colour_planes] = colour.planes
        tensors[names.colour_weights] = replace(colour.weights, is_required=False)
    for name, values in layered.constants.items():
        tensors[name] = _quantise_constant(values, views.field.bit_depth)
    ordered, rig = {name: tensors[name] for name in layered.tensor_names}, None
    if (flow := geometry.layers[0].flow) is not None:
        rig = Rig(SmallTensorIndex(len(ordered)), _measure_disparity_range(geometry, visibility))
        ordered[RIG_POSITIONS] = _quantise_camera_positions(views, flow, geometry.disparity_scale)
    return QuantisedModel(views.field, layered.program, ordered, rig)
