"""A layer's weights: a KLT across views and components, rotated to make the planes sparser."""

import torch
from torch import Tensor

from lfnf.encoder.layered.model import PlaneStack
from lfnf.encoder.training.products import compute_inner_products
from lfnf.encoder.training.quantiser import RATE_LAMBDA

SPARSIFYING_ITERATIONS = 10
MAX_SAMPLE_NORM_STEPS = (
    6.0  # a larger coefficient costs only its logarithm, so its weight is capped
)
BITS_PER_COEFFICIENT = 6.0
BITS_PER_VIEW = 1.0  # for the weights of one plane
MAX_EXACT_DIMENSION = 1024  # views times components; beyond it, only this many vectors are found
GRAM_PLANE_COUNT = 24  # at a time
MIN_ROTATED_STEPS = (
    0.45  # a sample whose coefficients are all smaller stays zero under the rotation
)


def _orthonormalise(matrix: Tensor) -> Tensor:
    """Return the nearest matrix with orthonormal columns."""
    left, _, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    return (left @ right).float()


def _orthonormalise_in_order(matrix: Tensor) -> Tensor:
    """Apply Gram-Schmidt. The weights of a strong plane then take no error from a weaker one's."""
    columns, triangle = torch.linalg.qr(matrix.double())
    return (columns * torch.where(triangle.diag() < 0, -1, 1)).float()


def update_basis(
    stack: PlaneStack, weight_gradient: Tensor, visibility: Tensor, step: float
) -> Tensor:
    """Return the (views * components, rank) weights after a least-squares step.

    `weight_gradient`, of that shape, is the product of the error with each plane. Only the part of
    the step that leaves the span of the weights is taken, as the planes' own update does the rest.
    """
    products = (
        compute_inner_products(batch * visibility, stack.planes)
        for batch in stack.planes.split(GRAM_PLANE_COUNT)
    )
    gram = torch.cat(list(products)).double()
    gram += torch.diag(0.05 * gram.diag() + 6 * step**2)
    update = torch.linalg.solve(gram, weight_gradient.T.double()).T.float()
    basis = _orthonormalise_in_order(stack.basis.flatten(0, 1))
    return _orthonormalise_in_order(basis + update - basis @ (basis.T @ update))


def choose_basis(samples: Tensor, component_count: int, max_rank: int) -> Tensor:
    """Return orthonormal (views * components, rank) weights, the most used first.

    `samples` is (views * components, n) of wavelet coefficients, in quantiser steps.
    """
    capped = samples * (1 / (samples.norm(dim=0) / MAX_SAMPLE_NORM_STEPS).clamp(min=1))
    if len(capped) <= MAX_EXACT_DIMENSION:
        basis = torch.linalg.eigh((capped @ capped.T).double()).eigenvectors.flip(1).float()
    else:
        vectors = torch.linalg.svd(capped[:, : 4 * MAX_EXACT_DIMENSION], full_matrices=False).U
        basis = vectors[:, :MAX_EXACT_DIMENSION]
    gains = (basis.T @ samples).square() - 1 / 12 - RATE_LAMBDA * BITS_PER_COEFFICIENT
    gains = gains.clamp(min=0).sum(1)
    useful_count = int((gains > RATE_LAMBDA * BITS_PER_VIEW * len(samples) / component_count).sum())
    rank = max(min(useful_count, max_rank), 1)
    basis = basis[:, gains.argsort(descending=True, stable=True)[:rank]]
    is_large = (basis.T @ samples).abs_().amax(0) > MIN_ROTATED_STEPS
    samples, capped = samples[:, is_large], capped[:, is_large]
    for _ in range(SPARSIFYING_ITERATIONS):
        coefficients = basis.T @ samples
        thresholded = coefficients * (1 - 0.3 / (coefficients.square() + 1e-9)).clamp(min=0)
        basis = _orthonormalise(capped @ thresholded.T + 1e-6 * basis)
    nonzero_counts = ((basis.T @ samples).abs() > 0.55).sum(1)
    return basis[:, nonzero_counts.argsort(descending=True, stable=True)]
