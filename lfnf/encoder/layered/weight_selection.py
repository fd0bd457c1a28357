"""Choosing the number of colour planes and their weights, from a sample of the coefficients."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lfnf.coding.plane_tensors import MAX_RANK
from lfnf.common.array_types import Ints
from lfnf.common.progress import ProgressTracker
from lfnf.encoder.layered.back_projection import Visibility, back_project_views
from lfnf.encoder.layered.model import Layer, LayeredModel, PlaneFrame, PlaneStack, replace_items
from lfnf.encoder.layered.view_basis import choose_basis
from lfnf.encoder.training.optimisation import require_finite
from lfnf.encoder.training.products import combine_planes
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.encoder.training.wavelet import analyse_planes, split_planes

MAX_BASIS_SAMPLE_FLOATS = 6_000_000  # for each layer, from which its weights are chosen
MAX_BASIS_SAMPLE_FRACTION = 1 / 6  # of the coefficients
MAX_PLANE_FLOATS = 175_000_000  # in all layers' planes; the fit holds them twice
ENERGY_VIEW_COUNT = 8  # projected to find where the coefficients are large
ENERGY_PLANE_COUNT = 4  # and the leading planes that count too


def to_weight_table(basis: Tensor, grid: tuple[int, int]) -> Tensor:
    """Return (rank, components, rows, cols) from (views * components, rank)."""
    return basis.T.unflatten(1, (*grid, -1)).permute(0, 3, 1, 2)


def _select_sample_positions(
    views: TrainingViews,
    model: LayeredModel,
    visibility: Sequence[Visibility],
    step: float,
    progress: ProgressTracker,
) -> list[Tensor]:
    """Return, for each layer, the flat positions of the coefficients that will take most bits."""
    energies = []
    for layer, visible in zip(model.fitted_layers, visibility, strict=True):
        energy = analyse_planes(layer.colour.planes[:ENERGY_PLANE_COUNT]).square().sum(0)
        energy = (energy * visible.by_coefficient).clamp(max=step**2)
        energies.append(energy / len(views.fitted_indices))
    subset = views.select_view_subset(ENERGY_VIEW_COUNT)
    for batch in back_project_views(views, model, subset, progress):
        for energy, gradient in zip(energies, batch.gradients, strict=True):
            energy += analyse_planes(gradient.flatten(0, 1)).square().sum(0)
    count = MAX_BASIS_SAMPLE_FLOATS // (views.view_count * views.component_count)
    count = max(min(count, int(MAX_BASIS_SAMPLE_FRACTION * energies[0].numel())), 1024)
    return [energy.flatten().topk(min(count, energy.numel())).indices for energy in energies]


def _sample_coefficients(planes: Tensor, positions: Tensor) -> Tensor:
    batches = (analyse_planes(batch.float()).flatten(1) for batch in split_planes(planes))
    return torch.cat([batch.index_select(1, positions) for batch in batches])


def get_max_rank(frame: PlaneFrame, layers: Sequence[Layer]) -> int:
    """Return the limit on a layer's planes. An added flat layer gets as many as the others."""
    layer_count = max(sum(layer.flow is not None for layer in layers), 1)
    return min(MAX_PLANE_FLOATS // (layer_count * math.prod(frame.get_plane_shape(1))), MAX_RANK)


def choose_weights(
    views: TrainingViews,
    model: LayeredModel,
    visibility: Sequence[Visibility],
    step: float,
    batches: Iterable[tuple[Ints, Sequence[Tensor]]],
    view_gains: Tensor,
    progress: ProgressTracker,
) -> LayeredModel:
    """Return `model` with the number of planes, and the weights, that suit the quantiser `step`.

    `batches` has the indices of all fitted views, with each layer's projected errors in them. The
    weights are orthonormal once they are multiplied by the (views, 1, 1) `view_gains`.
    """
    layer_positions = _select_sample_positions(views, model, visibility, step, progress)
    layer_samples = []
    for layer, visible, positions in zip(
        model.fitted_layers, visibility, layer_positions, strict=True
    ):
        scale = visible.by_coefficient.flatten()[positions].sqrt()
        coefficients = _sample_coefficients(layer.colour.planes, positions) * scale
        layer_samples.append(layer.colour.basis @ coefficients)
    for view_indices, gradients in batches:
        for samples, gradient, positions in zip(
            layer_samples, gradients, layer_positions, strict=True
        ):
            coefficients = _sample_coefficients(gradient.flatten(0, 1), positions)
            samples[view_indices] += coefficients.unflatten(0, gradient.shape[:2])

    max_rank = get_max_rank(model.frame, model.layers)
    layers = []
    for layer, samples in zip(model.fitted_layers, layer_samples, strict=True):
        require_finite(samples)
        samples[torch.as_tensor(views.transform.is_blank.ravel())] = 0
        basis = choose_basis(
            (samples * (view_gains / step)).flatten(0, 1), views.component_count, max_rank
        )
        rotation = basis.T @ (layer.colour.basis * view_gains).flatten(0, 1)
        planes = layer.colour.planes.new_empty(len(rotation), *layer.colour.planes.shape[1:])
        combine_planes(rotation, layer.colour.planes, planes)
        weights = to_weight_table(basis, views.grid) / view_gains.view(views.grid)
        layers.append(replace(layer, colour=PlaneStack(planes, weights)))
    return replace(model, layers=replace_items(model.layers, model.fitted, layers))
