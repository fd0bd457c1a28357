"""Quantising the planes and the weights of colour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lfnf.encoder.layered.back_projection import Visibility
from lfnf.encoder.layered.colour import ColourUpdate
from lfnf.encoder.layered.model import PlaneStack
from lfnf.encoder.layered.relaxation import RelaxationPlan, optimise_indices
from lfnf.encoder.training.filter_loss import compute_corrections
from lfnf.encoder.training.quantiser import dequantise_tensor, quantise_planes, quantise_table
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.writer.quantised_model import QuantisedPlanes, QuantisedSmall

MIN_WEIGHT_LEVELS = 8 / 9  # quantiser steps within a typical weight
MIN_NONZEROS_PER_PLANE = 6  # a plane with fewer does not justify its weights


@dataclass(frozen=True)
class QuantisedColour:
    """A layer's colour as it is stored."""

    planes: QuantisedPlanes
    weights: QuantisedSmall

    def dequantise_stack(self, device: torch.device) -> PlaneStack:
        planes, corrections = dequantise_tensor(self.planes, device), None
        if self.planes.filter is not None:
            corrections = compute_corrections(self.planes.filter, planes)
            planes[: len(corrections)] += corrections
        weights = dequantise_tensor(self.weights, device)
        return PlaneStack(planes, weights, 1, self.planes.filter, corrections)


def _quantise_weights(
    views: TrainingViews, planes: QuantisedPlanes, weights: Tensor, visibility: Visibility
) -> QuantisedColour:
    """Drop the planes that are hardly used, and quantise the weights of the others."""
    nonzero_counts = np.bincount(planes.plane_indices, minlength=planes.shape[0])
    visible = visibility.by_coefficient.cpu().numpy()[planes.y, planes.x]
    energies = visible * np.square(planes.values, dtype=float)
    norms = np.sqrt(np.bincount(planes.plane_indices, energies, len(nonzero_counts)))
    if planes.filter is not None:  # its planes stay first
        nonzero_counts[: planes.filter.layout.inputs] = len(planes.values) + MIN_NONZEROS_PER_PLANE
    order = np.argsort(-nonzero_counts, kind="stable")
    is_useful = (nonzero_counts >= MIN_NONZEROS_PER_PLANE) | (norms > MIN_NONZEROS_PER_PLANE)
    retained = order[is_useful[order]] if is_useful.any() else order[:1]
    # A weight's error is multiplied by its plane, so strong planes get fine steps.
    min_norm = MIN_WEIGHT_LEVELS * math.sqrt(views.view_count)
    steps = views.upload(1 / np.maximum(norms[retained], min_norm))
    weights = weights[retained.tolist()]
    if not nonzero_counts.any():
        weights = torch.zeros_like(weights)
    return QuantisedColour(
        replace(planes.select_planes(retained), filter=planes.filter),
        quantise_table(weights, steps),
    )


def quantise_updates(
    views: TrainingViews,
    updates: Sequence[ColourUpdate],
    visibility: Sequence[Visibility],
    step: float,
    fixed_weights: Sequence[QuantisedColour] | None,
    plan: RelaxationPlan,
) -> tuple[QuantisedColour, ...]:
    """Quantise each layer's update, with the weights of `fixed_weights` or else with its own.

    If `plan` resumes, that is from the indices of `fixed_weights`.
    """
    colours = []
    for index, (update, visible) in enumerate(zip(updates, visibility, strict=True)):
        indices, plane_filter = None, update.filter
        if plan.step_count:
            earlier = fixed_weights[index].planes if fixed_weights and plan.resumes else None
            indices, plane_filter = optimise_indices(update, visible, step, plan, earlier)
        planes = quantise_planes(
            update.coefficients, step, visible.by_coefficient, plan.lambda_scale, indices
        )
        planes = replace(planes, filter=plane_filter)
        if fixed_weights is None:
            colours.append(_quantise_weights(views, planes, update.weights, visible))
        else:
            colours.append(QuantisedColour(planes, fixed_weights[index].weights))
    return tuple(colours)
