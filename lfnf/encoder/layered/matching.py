"""Comparing shifted views with a reference view."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from lfnf.encoder.training.cpu_kernels import has_kernels, run_kernel, split_between_threads
from lfnf.kernels.fitting.matching import measure_mismatch
from lfnf.kernels.render.records import MAX_LANE_COUNT


def _measure_by_torch(reference: Tensor, views: Tensor, shifts: NDArray[np.float64]) -> Tensor:
    size = views.new_tensor(views.shape[:1:-1])
    identity = torch.eye(2, 3, device=views.device)[None]
    grid = F.affine_grid(identity, [1, *reference.shape], align_corners=False)
    grid = grid + (2 * views.new_tensor(shifts[:, ::-1].copy()) / size).view(-1, 1, 1, 2)
    warped = F.grid_sample(views, grid.clamp(1 / size - 1, 1 - 1 / size), align_corners=False)
    return (warped - reference).abs().sum(1)


def _measure_by_kernel(
    reference: Tensor, padded_views: Tensor, shifts: NDArray[np.float64]
) -> Tensor:
    whole_shifts, padded_width = np.floor(shifts), padded_views.shape[3]
    offsets = torch.from_numpy((whole_shifts @ [padded_width, 1]).astype(np.int64))
    fractions = reference.new_tensor(shifts - whole_shifts)
    out, sizes = (
        reference.new_empty(len(shifts), *reference.shape[1:]),
        (*reference.shape[1:], padded_width),
    )

    def measure_part(part: slice) -> None:
        inputs = padded_views[part], offsets[part], fractions[part]
        run_kernel(measure_mismatch, reference, *inputs, out[part], *sizes)

    split_between_threads(measure_part, len(out), out.numel())
    return out


def measure_mismatches(
    reference: Tensor, views: Tensor, shifts: NDArray[np.float64]
) -> Iterator[Tensor]:
    """Yield (views, h, w) sums of absolute differences, for each of the (n, views, 2) `shifts`.

    `reference` is (channels, h, w). Each of `views` is sampled that many pixels further along y and
    x, bilinearly, with its edges repeated.
    """
    if not has_kernels(views) or views.shape[3] < MAX_LANE_COUNT:
        return (_measure_by_torch(reference, views, each) for each in shifts)
    top, left = margins = (np.abs(shifts).max((0, 1)).astype(int) + 2).tolist()
    padded_views = F.pad(views, (left, left, top, top), mode="replicate").contiguous()
    return (
        _measure_by_kernel(reference.contiguous(), padded_views, each + margins) for each in shifts
    )
