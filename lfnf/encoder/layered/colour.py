"""A pass of the colour fit. With geometry fixed, the fit of colour is linear."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lfnf.common.array_types import Ints
from lfnf.common.progress import ProgressTracker
from lfnf.encoder.allocator import trim_heap
from lfnf.encoder.layered.back_projection import Visibility, back_project_views
from lfnf.encoder.layered.model import LayeredModel, PlaneStack
from lfnf.encoder.layered.view_basis import update_basis
from lfnf.encoder.layered.weight_selection import choose_weights, to_weight_table
from lfnf.encoder.training.optimisation import require_finite
from lfnf.encoder.training.products import combine_planes, compute_inner_products
from lfnf.encoder.training.quality import ViewErrors, estimate_view_errors
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.encoder.training.wavelet import analyse_planes, synthesise_planes
from lfnf.writer.quantised_model import QuantisedFilter

MAX_STORED_GRADIENTS = 400_000_000  # as float16; with more, choosing weights takes another pass
LEADING_PLANE_COUNT = 3  # they hold most of the bytes, and are optimised together with a filter
# An update is divided by this power of its texel's visibility. A power of 1 would be exact for one
# opaque layer, but diverges where two layers correct the same error.
VISIBILITY_EXPONENT = 0.3
CODABLE_ERROR_SQUARED_STEPS = 0.6  # coding a larger coefficient of the error justifies its bits


@dataclass(frozen=True)
class LeadingTargets:
    """The error of the views is about that of the filtered planes from these, times `weights`."""

    planes: Tensor  # (n, h, w)
    weights: Tensor  # (h, w)


@dataclass(frozen=True)
class ColourUpdate:
    """A layer's colour after a pass over the views, before quantisation."""

    coefficients: Tensor  # (rank, h, w), of the planes before their filter
    weights: Tensor  # (rank, components, rows, cols)
    targets: LeadingTargets
    filter: QuantisedFilter | None


@dataclass(frozen=True)
class Projection:
    """The result of a pass over the views. Errors are those before the updates."""

    updates: tuple[ColourUpdate, ...]  # for each layer
    view_errors: ViewErrors
    total_error: float  # weighted, squared and summed over all pixels
    spanned_error: float  # the part of that which the updates remove, if they are not quantised
    codable_residual: float  # the part whose coding, view by view, would justify its bits


@dataclass(frozen=True)
class _BatchResult:
    view_indices: Ints
    gradients: list[Tensor]  # for each layer, (views, components, h, w)
    view_errors: ViewErrors
    codable_residual: float


def _project_views(
    views: TrainingViews,
    model: LayeredModel,
    step: float,
    progress: ProgressTracker,
) -> Iterator[_BatchResult]:
    """Each batch overwrites the gradients of the previous one."""
    batches = back_project_views(views, model, views.fitted_indices, progress)
    for count, batch in enumerate(batches, 1):
        indices = batch.view_indices
        # One view of each batch represents the others.
        squares = analyse_planes(batch.errors[count % len(indices)]).square_()
        excess = float(squares.sub_(CODABLE_ERROR_SQUARED_STEPS * step**2).relu_().sum())
        view_errors = estimate_view_errors(views, indices, batch.errors)
        yield _BatchResult(indices, batch.gradients, view_errors, excess * len(indices))


def _compute_leading_targets(
    views: TrainingViews, stack: PlaneStack, plane_update: Tensor, visibility: Visibility
) -> LeadingTargets:
    count = stack.filter.layout.inputs if stack.filter else LEADING_PLANE_COUNT
    weights = visibility.by_texel.maximum((plane_update[0] != 0) / len(views.fitted_indices))
    update = plane_update[:count] / (weights + 1e-12) ** VISIBILITY_EXPONENT
    return LeadingTargets(stack.planes[:count] + update, weights)


def project_errors(
    views: TrainingViews,
    model: LayeredModel,
    visibility: Sequence[Visibility],
    step: float,
    progress: ProgressTracker,
    chooses_weights: bool,
    view_gains: Sequence[float] = (),
) -> Projection:
    """Render all fitted views, and return the updates of planes and weights that they call for.

    `view_gains` multiplies the error of each view. By default they are all 1.
    """
    gains = views.upload(view_gains or np.ones(views.view_count)).view(-1, 1, 1)
    gain_table = gains.view(views.grid)
    stored = None
    if chooses_weights:
        batches: Iterable[_BatchResult] = _project_views(views, model, step, progress)
        plane_count = len(views.fitted_indices) * views.component_count * len(model.fitted_layers)
        if plane_count * math.prod(model.frame.get_plane_shape(1)) <= MAX_STORED_GRADIENTS:
            stored = batches = [
                replace(b, gradients=[g.half() for g in b.gradients]) for b in batches
            ]
        pairs = ((batch.view_indices, batch.gradients) for batch in batches)
        model = choose_weights(views, model, visibility, step, pairs, gains, progress)
        trim_heap()
    batches = stored or _project_views(views, model, step, progress)
    stacks = [replace(x.colour, weights=x.colour.weights * gain_table) for x in model.fitted_layers]
    plane_updates = [torch.zeros_like(stack.planes) for stack in stacks]
    weight_gradients = [torch.zeros_like(stack.basis) for stack in stacks]
    dual_bases = [
        torch.linalg.pinv(stack.basis.flatten(0, 1), atol=0.05).T.reshape(stack.basis.shape) * gains
        for stack in stacks
    ]
    errors, codable_residual = [], 0.0
    for batch in batches:
        errors.append(batch.view_errors)
        codable_residual += batch.codable_residual
        for stack, plane_update, weight_gradient, dual_basis, projected in zip(
            stacks, plane_updates, weight_gradients, dual_bases, batch.gradients, strict=True
        ):
            indices, gradient = batch.view_indices, projected.float()
            combine_planes(
                dual_basis[indices].flatten(0, 1).T, gradient, plane_update, accumulates=True
            )
            products = compute_inner_products(gradient, stack.planes)
            weight_gradient[indices] = products.unflatten(0, gradient.shape[:2])
    view_errors = np.concatenate(errors)
    require_finite(float(view_errors.sum()))
    spanned_error = sum(float(update.flatten() @ update.flatten()) for update in plane_updates)

    updates = []
    for stack, buffer, weight_gradient, visible in zip(
        stacks, plane_updates, weight_gradients, visibility, strict=True
    ):
        targets = _compute_leading_targets(views, stack, buffer, visible)
        if stack.corrections is not None:
            buffer[: len(stack.corrections)] -= stack.corrections
        analyse_planes(buffer.add_(stack.planes), out=buffer)
        basis = update_basis(stack, (weight_gradient * gains).flatten(0, 1), visible.by_texel, step)
        weights = to_weight_table(basis, views.grid) / gain_table
        updates.append(ColourUpdate(buffer, weights, targets, stack.filter))
    weighted_errors = view_errors[:, : views.component_count] * views.transform.weights**2
    total_error = float(weighted_errors.sum()) * math.prod(views.view_size) + 1e-20
    return Projection(tuple(updates), view_errors, total_error, spanned_error, codable_residual)


def select_leading_planes(views: TrainingViews, update: ColourUpdate, count: int) -> PlaneStack:
    """Return the `count` planes with most energy, the strongest first, with weights of about 1."""
    energies = torch.linalg.vector_norm(update.coefficients, dim=(1, 2))
    indices, gain = (
        energies.argsort(descending=True, stable=True)[:count],
        math.sqrt(views.view_count),
    )
    return PlaneStack(
        synthesise_planes(update.coefficients[indices]) / gain, update.weights[indices] * gain
    )
