"""Rate-distortion optimised quantisation of planes and tables, and its inverse."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lfnf.coding import small_tensors
from lfnf.coding.codebooks import Uniform
from lfnf.coding.contexts import get_group_starts
from lfnf.coding.small_tensors import Transform
from lfnf.encoder.training.devices import upload_floats
from lfnf.encoder.training.wavelet import get_level_count, synthesise_planes
from lfnf.writer.quantised_model import QuantisedPlanes, QuantisedSmall, QuantisedTensor

RATE_LAMBDA = 0.083  # the squared error, in squared steps, that equals one bit
TABLE_ROUNDING_OFFSET = 0.35  # below a half, so that small entries of a table become zero
_CONTEXT_CLASS_COUNT = 32
_MAGNITUDE_PRIOR = (0.5, 0.1, 0.03, 0.02)  # pseudo-counts of the magnitudes 0, 1, 2 and more


def _classify_contexts(magnitudes: Tensor, group_sizes: Tensor) -> Tensor:
    """Return the context class of each cell of the (groups, h, w) sums of magnitudes.

    It approximates the entropy coder's. It is not causal, so it also accounts for a coefficient's
    effect on the contexts of those that follow.
    """
    scores, level_count = torch.empty_like(magnitudes), get_level_count(magnitudes.shape)
    for level in range(level_count):
        band = magnitudes[:, :: 1 << level, :: 1 << level]
        padded = F.pad(band, (2, 2, 2, 2))
        rows = padded[:, :-4] + padded[:, 4:]
        neighbours = (
            3 * (rows[..., 2:-2] + padded[:, 2:-2, :-4] + padded[:, 2:-2, 4:])
            + rows[..., :-4]
            + rows[..., 4:]
        )
        if level + 1 < level_count:  # a parent lies at twice its children's offset in a 4x4 square
            y, x = (torch.arange(size, device=magnitudes.device) for size in band.shape[1:])
            y, x = ((i // 4 * 4 + i % 2 * 2).clamp(max=len(i) - 1) for i in (y, x))
            neighbours += 2 * band.index_select(1, y).index_select(2, x)
        scores[:, :: 1 << level, :: 1 << level] = neighbours
    scores.mul_(64 / group_sizes.view(-1, 1, 1)).add_(1).log2_().mul_(2)
    return scores.clamp_(max=_CONTEXT_CLASS_COUNT - 1).byte()


def estimate_bit_increments(indices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the bits that a magnitude costs to rise from 0 to 1, and from 1 to 2.

    Each is that in the context of each of the (n, h, w) `indices`, once they are rounded.
    """
    magnitudes = indices.abs().round_().clamp_(max=3)
    classes = _classify_contexts(magnitudes, indices.new_ones(len(indices))).flatten()
    symbols = classes * 4 + magnitudes.byte().flatten()
    histogram = torch.bincount(symbols, minlength=4 * _CONTEXT_CLASS_COUNT).view(-1, 4)
    first, second, _ = -(histogram + indices.new_tensor(_MAGNITUDE_PRIOR)).log2().diff().T
    tables, classes = (first + 1, second.clamp(min=0)), classes.int()
    first, second = (table.index_select(0, classes).view_as(indices) for table in tables)
    return first, second


def _optimise_magnitudes(
    magnitudes: Tensor, flat_indices: Tensor, visibility: Tensor, rank: int, rate_lambda: float
) -> Tensor:
    """Choose zero, the nearest integer or one less for each of `magnitudes`, which are in steps."""
    group_sizes = torch.as_tensor(np.diff(get_group_starts(rank)), device=magnitudes.device)
    area = visibility.numel()
    positions = flat_indices % area
    cells = torch.repeat_interleave(group_sizes)[flat_indices // area] * area + positions
    error_weights, nearest = visibility.flatten()[positions], magnitudes.round()
    options = torch.stack([torch.zeros_like(magnitudes), (nearest - 1).clamp(min=0), nearest])
    errors = error_weights * (magnitudes - options).square()
    extra_bits = 1.7 * torch.log2((options - 1).clamp(min=2) / 2) + (options >= 3) + (options > 0)
    selected = nearest * (magnitudes * magnitudes * error_weights > 0.45)
    for _ in range(2):
        sums = magnitudes.new_zeros(len(group_sizes) * area)
        sums.index_add_(0, cells, selected.clamp(max=3))
        classes = _classify_contexts(sums.view(-1, *visibility.shape), group_sizes)
        class_totals = sum(
            size * torch.bincount(group.flatten(), minlength=_CONTEXT_CLASS_COUNT)
            for size, group in zip(group_sizes, classes, strict=True)
        )
        offsets = classes.flatten()[cells].long() * 4
        symbols = offsets + selected.clamp(max=3).long()
        histogram = torch.bincount(symbols, minlength=4 * _CONTEXT_CLASS_COUNT).view(-1, 4)
        histogram[:, 0] = class_totals - histogram[:, 1:].sum(1)
        probabilities = F.normalize(histogram + magnitudes.new_tensor(_MAGNITUDE_PRIOR), p=1)
        bits = extra_bits - probabilities.log2().flatten()[offsets + options.clamp(max=3).long()]
        selected = options.gather(0, (errors + rate_lambda * bits).min(0, keepdim=True).indices)[0]
    return selected


def quantise_planes(
    coefficients: Tensor,
    step: float,
    visibility: Tensor | None = None,
    lambda_scale: float = 1.0,
    leading_indices: Tensor | None = None,
) -> QuantisedPlanes:
    """Quantise (rank, h, w) wavelet coefficients.

    `visibility`, (h, w), is the fraction of each coefficient's error that reaches the views, and
    `lambda_scale` multiplies RATE_LAMBDA. Without `visibility` the coefficients are rounded to
    nearest and marked as required, as for geometry, whose fit already includes its rate.
    `leading_indices` are those of the first planes, if they have already been chosen.
    """
    rank, height, width = coefficients.shape
    threshold = step / 2 / (1 if visibility is None else visibility.clamp(min=1e-12).sqrt())
    flat_indices = torch.cat(
        [
            (plane.abs() > threshold).flatten().nonzero()[:, 0] + index * height * width
            for index, plane in enumerate(coefficients)
        ]
    )
    values = coefficients.flatten()[flat_indices] / step
    magnitudes = values.abs().round()
    if visibility is not None and len(flat_indices):
        rate_lambda = lambda_scale * RATE_LAMBDA
        magnitudes = _optimise_magnitudes(values.abs(), flat_indices, visibility, rank, rate_lambda)
    if leading_indices is not None:
        leading = leading_indices.flatten()
        is_other, positions = flat_indices >= len(leading), leading.nonzero()[:, 0]
        flat_indices = torch.cat([positions, flat_indices[is_other]])
        values = torch.cat([leading[positions], values[is_other]])
        magnitudes = torch.cat([leading[positions].abs(), magnitudes[is_other]])
    is_nonzero = magnitudes > 0
    plane, y, x = np.unravel_index(flat_indices[is_nonzero].cpu().numpy(), (rank, height, width))
    indices = (magnitudes * values.sign())[is_nonzero].long().cpu().numpy()
    stored_step = float(np.float32(step)) if len(indices) else 1.0  # so the smallest file is unique
    level_count, is_required = get_level_count(coefficients.shape), visibility is None
    return QuantisedPlanes(
        (rank, height, width), level_count, stored_step, is_required, plane, y, x, indices
    )


def quantise_table(table: Tensor, steps: Tensor) -> QuantisedSmall:
    """Quantise the DCT of a (rank, channels, rows, cols) table, with about `steps`, (rank,)."""
    requested_steps = steps.cpu().numpy()
    max_step = float(np.float32(requested_steps.max()))
    finer = np.round(2 * np.log2(max_step / requested_steps)).astype(int)
    spectrum = small_tensors.apply_dct(table.cpu().numpy())
    max_finer = 2 * np.log2(2**22 * max_step / np.maximum(np.abs(spectrum).max((1, 2, 3)), 1e-9))
    finer = np.minimum(finer, max_finer).clip(0, 100).astype(int)
    codebook = Uniform(max_step, tuple(finer.tolist()))
    values = spectrum / codebook.get_steps(4)
    indices = np.sign(values) * np.floor(np.abs(values) + TABLE_ROUNDING_OFFSET)
    return QuantisedSmall(indices.astype(np.int64), codebook, Transform.DCT)


def dequantise_tensor(quantised: QuantisedTensor, device: torch.device) -> Tensor:
    """Return the values, or the planes, that the decoder will have."""
    if isinstance(quantised, QuantisedSmall):
        return upload_floats(quantised.dequantise(), device)
    planes = expand_indices(quantised, quantised.shape[0], device).mul_(quantised.step)
    return synthesise_planes(planes, out=planes)


def expand_indices(quantised: QuantisedPlanes, plane_count: int, device: torch.device) -> Tensor:
    """Return the indices of the first `plane_count` planes, as dense floats."""
    planes = torch.zeros(plane_count, *quantised.shape[1:], device=device)
    *axes, values = (
        torch.as_tensor(column[quantised.plane_indices < plane_count], device=device)
        for column in (quantised.plane_indices, quantised.y, quantised.x, quantised.values)
    )
    planes[*axes] = values.float()
    return planes
