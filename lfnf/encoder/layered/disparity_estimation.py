"""A first disparity map for the central view, by plane sweeps with no known range or direction."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from lfnf.common.array_types import Ints
from lfnf.encoder.layered.depth_order import estimate_nearer_sign
from lfnf.encoder.layered.matching import measure_mismatches
from lfnf.encoder.training.training_views import TrainingViews

# The images' approximate longer dimension in the two sweeps, in pixels.
COARSE_DIMENSION = 128
FINE_DIMENSION = 256
MIN_VIEW_DIMENSION = 16  # pixels; on smaller views, geometry costs more bytes than it saves
AXIS_VIEW_COUNT = 8  # matched in the coarse sweep of each axis
FINE_VIEW_COUNT = 32
MAX_SHIFT_FRACTION = 0.25  # of the image, between the central view and an outermost one
MAX_MATCHING_COST = 0.06  # an occluded or glossy sample counts for no more than this
VIGNETTING_THRESHOLD = 0.15  # a view whose brightness differs by more is rescaled before matching
HALF_CONFIDENCE_GRADIENT = 0.01  # in luma
# The penalties of semi-global matching, relative to the typical cost.
SLOPE_PENALTY = 0.15
JUMP_PENALTY = 2.0


@dataclass(frozen=True)
class DisparityEstimate:
    reference_index: int  # of the view that the layers are aligned with
    cameras: NDArray[np.float64]  # (views, 2): a point moves by disparity times this, in y and x
    radius: float  # in views, from the reference to an outermost one
    disparity: Tensor  # (height, width) of the reference, in pixels at the outermost view
    confidence: Tensor  # (height, width), 0 to 1: how much detail there was to match
    nearer_sign: int  # of the change in disparity towards the camera


def _subsample_evenly(indices: Ints, count: int) -> Ints:
    return indices[np.unique(np.linspace(0, len(indices) - 1, count).round().astype(int))]


def _get_shrink(views: TrainingViews, dimension: int) -> int:
    return max(min(round(max(views.view_size) / dimension), min(views.view_size) // 8), 1)


def _load_features(views: TrainingViews, view_indices: Ints, shrink: int) -> Tensor:
    """Return the components, then luma's y and x gradients, which shading and gloss change less."""
    images = views.load_components(view_indices, shrink)
    brightness = images[:, :1].mean((1, 2, 3), keepdim=True).clamp(min=1e-4)
    gain = brightness[0] / brightness
    images = images * torch.where((gain - 1).abs() > VIGNETTING_THRESHOLD, gain, 1)
    luma = F.pad(images[:, :1], (1, 1, 1, 1), mode="replicate")
    y_gradient = luma[..., 2:, 1:-1] - luma[..., :-2, 1:-1]
    x_gradient = luma[..., 1:-1, 2:] - luma[..., 1:-1, :-2]
    return torch.cat([0.4 * images, y_gradient, x_gradient], 1)


def _compute_confidence(features: Tensor, axes: list[int]) -> Tensor:
    gradient = features[-2:][axes].abs().sum(0, keepdim=True)
    energy = F.avg_pool2d(F.pad(gradient, (1, 1, 1, 1), mode="replicate"), 3, 1)[0].square()
    return energy / (energy + HALF_CONFIDENCE_GRADIENT**2) + 1e-4


def _compute_cost_volume(features: Tensor, cameras: NDArray[np.float64], shifts: Tensor) -> Tensor:
    """Return (shifts, h, w): the mismatch of the other views with the first. Shifts are in pixels.

    A point that is hidden from one side is seen from the other, so the best half counts most.
    """
    half_masks = np.concatenate([cameras[1:].T > 0, cameras[1:].T < 0])
    masks = features.new_tensor(
        np.vstack([half_masks[half_masks.any(1)], np.ones(len(cameras) - 1)])
    )
    weights, costs = masks / masks.sum(1, keepdim=True), []
    view_shifts = shifts.cpu().numpy()[:, None, None] * cameras[1:]
    for mismatch in measure_mismatches(features[0], features[1:], view_shifts):
        means = weights @ mismatch.clamp_(max=MAX_MATCHING_COST).flatten(1)
        costs.append(0.75 * means[:-1].amin(0) + 0.25 * means[-1])
    return torch.stack(costs).view(-1, *features.shape[2:])


def _aggregate_costs(costs: Tensor, guide: Tensor) -> Tensor:
    """Apply semi-global matching along both axes. Jumps cost less across the edges of `guide`."""
    typical_cost = float((costs.mean(0) - costs.amin(0)).median()) + 1e-5
    total = torch.zeros_like(costs)
    for axis in (1, 2):
        lines = costs.movedim(axis, 0)
        edges = guide.diff(dim=axis).abs().sum(0).movedim(axis - 1, 0)
        jumps = (
            JUMP_PENALTY * typical_cost * (0.25 + 1.75 / (1 + edges / (2 * edges.mean() + 1e-6)))
        )
        paths, jumps = torch.cat([lines, lines.flip(0)], 2), torch.cat([jumps, jumps.flip(0)], 1)
        for index in range(1, len(paths)):
            previous = paths[index - 1] - paths[index - 1].amin(0)
            padded = F.pad(previous, (0, 0, 1, 1), value=torch.inf)
            slope = torch.minimum(padded[:-2], padded[2:]) + SLOPE_PENALTY * typical_cost
            paths[index] += torch.minimum(torch.minimum(previous, slope), jumps[index - 1])
        forward, backward = paths.chunk(2, 2)
        total += (forward + backward.flip(0)).movedim(0, axis)
    return total


def _select_shifts(costs: Tensor, shifts: Tensor) -> Tensor:
    """Return each pixel's shift of minimum cost, refined by a parabola. Ties take the smallest."""
    best = (costs + 1e-7 * shifts.abs().view(-1, 1, 1)).argmin(0, keepdim=True)
    best = best.clamp(1, len(shifts) - 2)
    before, centre, after = (costs.gather(0, best + offset)[0] for offset in (-1, 0, 1))
    curvature = (before + after - 2 * centre).clamp(min=1e-6)
    fraction = ((before - after) / (2 * curvature)).clamp(-0.5, 0.5)
    return shifts[best[0]] + fraction * (shifts[1] - shifts[0])


def _sweep_axis(views: TrainingViews, reference_index: int, offsets: Ints, axis: int) -> Tensor:
    """Return the well-determined shifts along one axis, in pixels per view, and NaN elsewhere."""
    line = views.fitted_indices[offsets[views.fitted_indices, 1 - axis] == 0]
    neighbours = _subsample_evenly(line[line != reference_index], AXIS_VIEW_COUNT)
    view_indices = np.array([reference_index, *neighbours])
    radius = int(np.abs(offsets[view_indices]).max())
    shrink = _get_shrink(views, COARSE_DIMENSION)
    limit = max(MAX_SHIFT_FRACTION * max(views.view_size) / shrink, 1)
    shifts = views.upload(np.linspace(-limit, limit, 2 * min(int(2 * limit), COARSE_DIMENSION) + 1))
    features = _load_features(views, view_indices, shrink)
    costs = _compute_cost_volume(features, offsets[view_indices] / radius, shifts)
    best = _select_shifts(_aggregate_costs(costs, features[0]), shifts)
    confidence = _compute_confidence(features[0], [axis]) * (costs.mean(0) - costs.amin(0))
    return torch.where(confidence >= confidence.quantile(0.6), best * shrink / radius, torch.nan)


def _estimate_baseline_ratio(y_shifts: Tensor, x_shifts: Tensor) -> float:
    """Return the vertical over the horizontal shift per view: -1 if one axis is reversed."""
    is_valid = ~(y_shifts.isnan() | x_shifts.isnan())
    ratios = [sign * 2 ** (i / 8) for i in sorted(range(-16, 17), key=abs) for sign in (1, -1)]
    errors = [
        float((y_shifts - r * x_shifts)[is_valid].abs().sum()) / np.hypot(1, r) for r in ratios
    ]
    square_index = int(np.argmin(errors[:2]))  # most rigs are square, so others need good evidence
    is_oblong = min(errors) < 0.6 * errors[square_index]
    return float(ratios[int(np.argmin(errors)) if is_oblong else square_index])


def estimate_disparity(views: TrainingViews) -> DisparityEstimate | None:
    """Return None where there is no parallax to find: a single view, or tiny or blank ones."""
    fitted = views.fitted_indices
    positions = views.get_view_positions(np.arange(views.view_count)).cpu().numpy()
    centre = positions[fitted].mean(0)
    reference_index = int(fitted[np.square(positions[fitted] - centre).sum(1).argmin()])
    offsets = positions - positions[reference_index]
    axes = [axis for axis in (0, 1) if offsets[fitted[offsets[fitted, 1 - axis] == 0], axis].any()]
    if not axes or min(views.view_size) < MIN_VIEW_DIMENSION:
        return None

    axis_shifts = [_sweep_axis(views, reference_index, offsets, axis) for axis in axes]
    cameras = offsets * [_estimate_baseline_ratio(*axis_shifts) if len(axes) == 2 else 1.0, 1.0]
    radius = np.abs(cameras[fitted]).max()
    cameras /= radius
    shrink = _get_shrink(views, FINE_DIMENSION)
    low, high = (float(axis_shifts[-1].nanquantile(q)) * radius / shrink for q in (0.005, 0.995))
    margin = 1 + 0.15 * (high - low)
    shift_count = int(np.clip(3 * (high - low + 2 * margin), 24, 96))
    shifts = views.upload(np.linspace(low - margin, high + margin, shift_count))

    others = np.random.default_rng(0).permutation(fitted[fitted != reference_index])
    view_indices = np.array([reference_index, *others[:FINE_VIEW_COUNT]])
    features = _load_features(views, view_indices, shrink)
    costs = _compute_cost_volume(features, cameras[view_indices], shifts)
    best = _select_shifts(_aggregate_costs(costs, features[0]), shifts)
    patches = F.unfold(F.pad(best[None, None], (2, 2, 2, 2), mode="replicate"), 5)
    best, confidence = (
        patches.median(1).values.view(best.shape),
        _compute_confidence(features[0], axes),
    )
    other_cameras = views.upload(cameras[view_indices[1:]])
    nearer_sign = estimate_nearer_sign(features[:, :-2], other_cameras, best, confidence)
    maps = F.interpolate(torch.stack([best * shrink, confidence])[None], scale_factor=shrink)[0]
    disparity, confidence = maps[:, : views.view_size[0], : views.view_size[1]]
    return DisparityEstimate(
        reference_index, cameras, float(radius), disparity, confidence, nearer_sign
    )
