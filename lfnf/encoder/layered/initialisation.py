"""From one disparity map to the initial layers."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from lfnf.common.array_types import Ints
from lfnf.encoder.layered.disparity_estimation import DisparityEstimate
from lfnf.encoder.layered.model import (
    COVERAGE_SPACING,
    FLOW_SPACING,
    Layer,
    PlaneFrame,
    PlaneStack,
)
from lfnf.encoder.training.training_views import TrainingViews

VIEW_SHIFT_PLANE_VALUE = 16.0  # of the constant flow plane whose weights shift a whole view
OCCLUSION_GAP_PIXELS = 6  # between the two samples that detect an occlusion
MIN_OCCLUSION_PIXELS = 1.5  # at the outermost view; a smaller jump in disparity hides too little
MIN_OCCLUDED_CONTRAST_FRACTION = 0.004  # of the image's contrast, to justify a layer
COVERAGE_LOGITS_PER_PIXEL = 1.0
MAX_COVERAGE_LOGIT = 7.0


def create_frame(views: TrainingViews, estimate: DisparityEstimate) -> PlaneFrame:
    max_disparity = float(estimate.disparity.abs().max())
    reach = np.abs(estimate.cameras[views.fitted_indices]).max(0) * max_disparity * 1.1 + 3
    return PlaneFrame(views.view_size, (math.ceil(reach[0]), math.ceil(reach[1])))


def _choose_thresholds(
    image: Tensor, estimate: DisparityEstimate, max_layer_count: int
) -> list[float]:
    """Return the disparities that separate layers, which lie within the strongest occlusions."""
    disparity, gap = estimate.disparity, OCCLUSION_GAP_PIXELS
    lows, highs, weights, total_contrast = [], [], [], 0.0
    for axis in np.flatnonzero(estimate.cameras.any(0)).tolist():
        if (length := disparity.shape[axis] - gap) <= 0:
            continue
        first, second = (disparity.narrow(axis, start, length) for start in (0, gap))
        colours = [image.narrow(axis + 1, start, length) for start in (0, gap)]
        contrast = (colours[0] - colours[1]).abs().sum(0)
        total_contrast += float(contrast.sum())
        is_occlusion = (first - second).abs() > MIN_OCCLUSION_PIXELS
        lows.append(torch.minimum(first, second)[is_occlusion])
        highs.append(torch.maximum(first, second)[is_occlusion])
        weights.append(contrast[is_occlusion] * (highs[-1] - lows[-1]).clamp(max=12) / gap)
    if not lows:
        return []
    low, high, weight = torch.cat(lows), torch.cat(highs), torch.cat(weights)
    candidates = torch.linspace(float(disparity.min()), float(disparity.max()), 64)
    margin, column = 0.2 * (high - low), candidates.to(low)[:, None]
    is_separated = (low + margin < column) & (column < high - margin)
    thresholds: list[float] = []
    while len(thresholds) < max_layer_count - 1:
        gains = is_separated.float() @ weight
        best = int(gains.argmax())
        if gains[best] <= MIN_OCCLUDED_CONTRAST_FRACTION * total_contrast:
            break
        thresholds.append(float(candidates[best]))
        weight = weight * ~is_separated[best]
    return sorted(thresholds)


def inpaint_planes(planes: Tensor, weight: Tensor) -> Tensor:
    """Continue (n, h, w) `planes` smoothly from where the (h, w) `weight` is 1 to where it is 0."""
    if max(weight.shape) == 1:
        return planes
    pooled = F.avg_pool2d(torch.cat([planes * weight, weight[None]]), 2, ceil_mode=True)
    coarse = inpaint_planes(pooled[:-1] / (pooled[-1] + 1e-12), (2 * pooled[-1]).clamp(max=1))
    smooth = F.interpolate(coarse[None], scale_factor=2, mode="bilinear")[0]
    return torch.lerp(smooth[:, : weight.shape[0], : weight.shape[1]], planes, weight)


def _resample_to_frame(maps: Tensor, frame: PlaneFrame, spacing: int, pad_mode: str) -> Tensor:
    """Return (n, h, w) maps of the view as planes of `frame`."""
    (top, left), (height, width) = frame.margin, frame.get_plane_shape(spacing)
    bottom = height * spacing - top - frame.view_size[0]
    right = width * spacing - left - frame.view_size[1]
    radius = spacing // 2
    padded = F.pad(maps, tuple(pad + radius for pad in (left, right, top, bottom)), mode=pad_mode)
    return F.avg_pool2d(padded, 2 * radius + 1, spacing)[:, :height, :width]


def _extend_to_frame(maps: Tensor, weight: Tensor, frame: PlaneFrame, spacing: int) -> Tensor:
    planes = _resample_to_frame(
        torch.cat([maps * weight, weight[None]]), frame, spacing, "constant"
    )
    return inpaint_planes(planes[:-1] / (planes[-1] + 1e-12), planes[-1])


def _create_flow_weights(views: TrainingViews, estimate: DisparityEstimate) -> Tensor:
    """Return the weights of disparity, of a shift of the view, and of non-linear parallax."""
    y, x = estimate.cameras.T
    zero = 0 * y
    if y.any() and x.any():
        terms = [
            (-y, x),
            (x, y),
            (x, -y),
            (zero, x * x),
            (y * y, zero),
            (x * y, zero),
            (zero, x * y),
        ]
    else:
        pairs = [((y + x) ** n, zero) for n in (2, 3)] + [(zero, (y + x) ** n) for n in (1, 2)]
        terms = [pair if y.any() else (pair[1], pair[0]) for pair in pairs]
    return views.upload(-np.array([(y, x), (zero, zero), *terms])).unflatten(2, views.grid)


def _create_colour_weights(views: TrainingViews, reference_index: int) -> Tensor:
    """Return weights for one plane of each component, which follow each view's brightness."""
    thumbnails = (
        views.convert_samples(views.store[index][None, ::4, ::4])
        for index in range(views.view_count)
    )
    brightness = torch.stack([thumbnail[0, 0].mean() for thumbnail in thumbnails]) + 1e-6
    gains = (brightness / brightness[reference_index]).view(views.grid)
    return torch.eye(views.component_count, device=views.device)[..., None, None] * gains


def _create_coverage(
    views: TrainingViews, layer_map: Ints, layer_index: int, frame: PlaneFrame
) -> PlaneStack:
    """`layer_map` is (height, width): the index of the layer that each pixel shows."""
    # A pixel that a nearer layer hides takes the value of the closest one that is visible.
    nearest = ndimage.distance_transform_edt(layer_map > layer_index, None, False, True)
    mask = (layer_map == layer_index)[tuple(nearest)]
    distance = ndimage.distance_transform_edt(mask) - ndimage.distance_transform_edt(~mask)
    logits = MAX_COVERAGE_LOGIT * np.tanh(distance * COVERAGE_LOGITS_PER_PIXEL / MAX_COVERAGE_LOGIT)
    planes = _resample_to_frame(views.upload(logits)[None], frame, COVERAGE_SPACING, "replicate")
    return PlaneStack(planes, views.upload(np.ones((1, 1, 1, 1))), COVERAGE_SPACING)


def initialise_layers(
    views: TrainingViews, estimate: DisparityEstimate, frame: PlaneFrame, max_layer_count: int
) -> tuple[Layer, ...]:
    """Return layers from back to front, cut from the reference view at its occlusions."""
    image = views.load_components(np.array([estimate.reference_index]))[0]
    thresholds, sign = _choose_thresholds(image, estimate, max_layer_count), estimate.nearer_sign
    disparity = estimate.disparity.cpu()
    layer_map = np.zeros(views.view_size, np.int64)
    for threshold in thresholds:
        layer_map += (sign * disparity > sign * threshold).numpy()
    colour_weights = _create_colour_weights(views, estimate.reference_index)
    flow_weights = _create_flow_weights(views, estimate)
    layers = []
    for index in range(len(thresholds) + 1):
        mask = layer_map == index
        interior = ndimage.binary_erosion(mask, iterations=2, border_value=1)
        weight = views.upload(interior + 0.01 * mask + 1e-9)
        colour = PlaneStack(_extend_to_frame(image, weight, frame, 1), colour_weights)
        disparity_plane = _extend_to_frame(
            estimate.disparity[None], weight * estimate.confidence, frame, FLOW_SPACING
        )
        flow_planes = F.pad(disparity_plane, (0, 0, 0, 0, 0, len(flow_weights) - 1))
        flow_planes[1] = VIEW_SHIFT_PLANE_VALUE
        flow = PlaneStack(flow_planes, flow_weights, FLOW_SPACING)
        coverage = _create_coverage(views, layer_map, index, frame) if index else None
        layers.append(Layer(colour, flow, coverage))
    return tuple(layers)


def add_shading_planes(
    layers: Sequence[Layer], views: TrainingViews, estimate: DisparityEstimate, plane_count: int
) -> tuple[Layer, ...]:
    """Add luma planes whose weights vary slowly with the view.

    Without them, flow would be distorted to explain gloss, which colour codes in fewer bytes.
    """
    y, x = estimate.cameras.T
    terms = [y, x, x * x + y * y, x * y, x * x - y * y][:plane_count]
    if not (y.any() and x.any()):  # a single row spans a wider angle, and has only one axis
        terms = [np.cos(np.pi * n * (x + y + 1) / 2) for n in range(1, 2 * plane_count + 1)]
    normalised = [(term - term.mean()) / term.std() for term in terms if term.std() > 1e-6]
    luma_weights = views.upload(np.reshape(normalised, (-1, 1, *views.grid)))
    weights = F.pad(luma_weights, (0, 0, 0, 0, 0, views.component_count - 1))

    def extend_stack(stack: PlaneStack) -> PlaneStack:
        planes = F.pad(stack.planes, (0, 0, 0, 0, 0, len(weights)))
        return PlaneStack(planes, torch.cat([stack.weights, weights]), stack.spacing)

    return tuple(replace(layer, colour=extend_stack(layer.colour)) for layer in layers)


def create_flat_layer(views: TrainingViews, frame: PlaneFrame) -> Layer:
    """Return an empty layer with no geometry. With enough planes it can represent any views."""
    planes = views.upload(np.zeros((1, *frame.get_plane_shape(1))))
    weights = views.upload(np.ones((1, views.component_count, *views.grid)))
    return Layer(PlaneStack(planes, weights), None, None)
