"""What differs between the CPU and a GPU: uploads, and sums that must be deterministic."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from lfnf.common.array_types import Array
from lfnf.errors import ArgumentError

_FIXED_POINT_SCALE = 2.0**38  # of the largest gradient; int64 then holds a sum of 2^24 of them


def select_device(name: str) -> torch.device:
    """Return the device for "auto", "cpu" or "cuda". Raises `ArgumentError` if CUDA is absent."""
    if name == "cuda" and not torch.cuda.is_available():
        raise ArgumentError("--device (device=) is cuda, but torch finds no CUDA device")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def upload_array(array: Array, device: torch.device) -> Tensor:
    """Copy `array` to `device`, without waiting for the kernels that a GPU has queued."""
    return torch.as_tensor(array).to(device, non_blocking=True)


def upload_floats(values: ArrayLike, device: torch.device) -> Tensor:
    return upload_array(np.asarray(values, np.float32), device)


def gather_entries(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices]`, by the operation whose gradient is deterministic on the device."""
    if table.is_cuda:
        return F.embedding(indices, table[:, None])[..., 0]
    return table.index_select(0, indices.flatten()).view_as(indices)


class DeterministicGridSample(torch.autograd.Function):
    """CUDA sums `grid_sample`'s gradient in any order. A fixed-point sum does not depend on it."""

    @staticmethod
    def forward(ctx: Any, planes: Tensor, grid: Tensor) -> Tensor:
        ctx.save_for_backward(planes, grid)
        return F.grid_sample(planes, grid, align_corners=False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        planes, grid = ctx.saved_tensors
        grid_gradient = None
        if ctx.needs_input_grad[1]:
            backward = torch.ops.aten.grid_sampler_2d_backward
            grid_gradient = backward(gradient, planes, grid, 0, 0, False, [False, True])[1]
        if not ctx.needs_input_grad[0]:
            return None, grid_gradient
        corners, axis_weights, sizes = [], [], planes.shape[:1:-1]
        for coordinates, size in zip(grid.flatten(1, 2).unbind(2), sizes, strict=True):
            # Counted from a border of one sample, which receives all that falls outside.
            position = (coordinates * (size / 2) + (size + 1) / 2).nan_to_num(0).clamp(0, size + 1)
            low = position.floor().clamp(max=size)
            corners.append(torch.stack([low, low + 1], 1).long())
            axis_weights.append(torch.stack([low + 1 - position, position - low], 1))
        (x, y), (x_weights, y_weights) = corners, axis_weights
        width, height = (size + 2 for size in sizes)
        indices = (y[:, :, None] * width + x[:, None]).flatten(1)[:, None]
        scale = _FIXED_POINT_SCALE / gradient.abs().max().clamp(min=1e-20)
        weights = (y_weights[:, :, None] * scale * x_weights[:, None]).flatten(1, 2)
        terms = (gradient.flatten(2)[:, :, None] * weights[:, None]).flatten(2).long()
        sums = terms.new_zeros(*planes.shape[:2], height * width)
        sums.scatter_add_(2, indices.expand_as(terms), terms)
        return sums.unflatten(2, (height, width))[..., 1:-1, 1:-1] / scale, grid_gradient


def sample_grid(planes: Tensor, grid: Tensor) -> Tensor:
    """Return `F.grid_sample`: bilinear, with zeros outside, and with a deterministic gradient."""
    if planes.is_cuda:
        return DeterministicGridSample.apply(planes, grid)
    return F.grid_sample(planes, grid, align_corners=False)
