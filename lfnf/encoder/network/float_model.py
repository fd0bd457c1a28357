"""A ray program with float tensors, as trained or imported."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lfnf.program.graph import Program

SENSITIVITY_DRAW_COUNT = 8


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int, ...]
    is_shared: bool  # whether it is a *layer*, with a k-means codebook; else it has a uniform step
    learning_rate: float


@dataclass(frozen=True)
class Network:
    name: str  # identifies it in a checkpoint
    program: Program
    tensor_specs: tuple[TensorSpec, ...]  # in the program's order
    # From the tensors and (n, 4) rays to (n, channels), with gradients.
    evaluate_rays: Callable[[Sequence[Tensor], Tensor], Tensor]
    multiply_adds: int  # of that, for one ray
    max_stored_fraction: float = math.inf  # of a layer's bits; above it, it gets fewer centroids

    @property
    def shared_indices(self) -> list[int]:
        """The index of each layer among the tensors."""
        return [index for index, spec in enumerate(self.tensor_specs) if spec.is_shared]


@dataclass(frozen=True)
class FloatModel:
    network: Network
    tensors: tuple[Tensor, ...]


def measure_sensitivities(model: FloatModel, rays: Tensor) -> list[float]:
    """Return for each tensor the output's mean squared error, per unit of variance in its elements.

    That is the squared norm of a Jacobian, which the gradient of a randomly signed sum estimates.
    """
    generator, leaves = (
        torch.Generator().manual_seed(0),
        [t.detach().requires_grad_() for t in model.tensors],
    )
    totals = torch.zeros(len(leaves))
    with torch.enable_grad():
        for batch in rays.chunk(SENSITIVITY_DRAW_COUNT):
            colours = model.network.evaluate_rays(leaves, batch)
            signs = (2 * torch.randint(2, colours.shape, generator=generator) - 1).to(colours)
            gradients = torch.autograd.grad(colours, leaves, signs)
            totals += torch.stack([gradient.square().sum() for gradient in gradients]).cpu()
    return (totals / (len(rays) * colours.shape[1])).tolist()
