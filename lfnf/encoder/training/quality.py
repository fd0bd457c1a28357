"""The figure that a quality target is held against: PSNR, limited by floors on luma."""

import math
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfnf.common.array_types import Ints
from lfnf.common.progress import ProgressTracker
from lfnf.decoder import light_field
from lfnf.encoder.training.pixel_grids import create_full_grids
from lfnf.encoder.training.products import combine_planes
from lfnf.encoder.training.task_threads import get_task_thread_count, map_tasks
from lfnf.encoder.training.tone_mapping import ToneCurve
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.metrics.psnr import (
    Quality,
    ViewScore,
    get_component_matrix,
    measure_view,
    pool_psnr,
    pool_views,
    to_decibels,
)

# How far below the target luma may lie: pooled over the views, the same under a display curve,
# and in any one view.
LUMA_MARGIN_DB = 3.9
DISPLAY_LUMA_MARGIN_DB = 4.9
VIEW_LUMA_MARGIN_DB = 6.9
# A display curve that only rescales the working one is held to this quantile of the views' errors.
# The end views of a long row are always the worst, and would otherwise set the step of all.
RESCALED_VIEW_QUANTILE = 0.9
DISPLAY_PIXEL_STRIDE = 3  # in an estimate
TASKS_PER_THREAD = 4  # views that are decoded between two reports of progress

# (views, components + displays) of mean squared errors: of each component in the working space,
# without its weight, and then of luma under each display curve.
type ViewErrors = NDArray[np.float64]


@dataclass(frozen=True)
class Measurement:
    quality: Quality
    constraint_psnr: float  # the highest target, in dB, that is met together with its floors


def _measure_component_errors(views: TrainingViews, error: Tensor) -> Tensor:
    squares = torch.linalg.vector_norm(error, dim=2).square().sum(1)
    return squares / views.upload(views.transform.weights**2 * math.prod(views.view_size))


def _measure_display_errors(
    views: TrainingViews, reference: Tensor, decoded: Tensor
) -> list[Tensor]:
    """Return the mean squared error of luma under each display curve, from components."""
    transform, errors = views.transform, []
    working, channel_count = transform.tone.working, transform.colour_channel_count
    to_luma = views.upload(get_component_matrix(channel_count)[:1])
    for curve in transform.tone.displays:
        gain = (working.white / curve.white) ** (1 / working.gamma)
        to_colour = views.upload(gain * transform.to_channels[:channel_count])
        pair = reference.new_empty(2, channel_count, *reference.shape[1:])
        for components, colour in zip((reference, decoded), pair, strict=True):
            combine_planes(to_colour, components.contiguous(), colour)
        pair.clamp_(0, 1)
        if curve.gamma != working.gamma:
            pair.pow_(working.gamma / curve.gamma)
        luma = combine_planes(to_luma, pair[0].sub_(pair[1]), pair[1, :1])
        errors.append(luma.square_().mean()[None])
    return errors


def estimate_view_errors(views: TrainingViews, view_indices: Ints, errors: Tensor) -> ViewErrors:
    """`errors` is (n, components, height, width): these views less their reconstruction.

    The errors under display curves are those of a sample of the pixels.
    """
    stride = min(DISPLAY_PIXEL_STRIDE, *views.view_size)
    height, width = (size // stride for size in views.view_size)

    def estimate_errors(view_index: Ints, error: Tensor) -> Tensor:
        columns = [_measure_component_errors(views, error)]
        if views.transform.tone.displays:
            grid = replace(
                create_full_grids(views, view_index), size=(height, width), stride=stride
            )
            reference = grid.load_components(views)[0, ..., :width]
            decoded = reference - error[:, ::stride, ::stride][:, :height, :width]
            columns += _measure_display_errors(views, reference, decoded)
        return torch.cat(columns)

    rows = map_tasks(views.device, estimate_errors, view_indices[:, None], errors)
    return torch.stack(rows).double().cpu().numpy()


def compute_constraint_psnr(views: TrainingViews, errors: ViewErrors) -> float:
    """Return the highest target, in dB, that `errors` meet together with its floors."""
    luma = errors[:, [0, *range(views.component_count, errors.shape[1])]]
    tone, worst_errors = views.transform.tone, luma.max(0)
    margins = [LUMA_MARGIN_DB] + [DISPLAY_LUMA_MARGIN_DB] * len(tone.displays)
    for column, curve in enumerate(tone.displays, 1):
        if curve.gamma == tone.working.gamma:
            quantile = np.quantile(luma[:, column], RESCALED_VIEW_QUANTILE, method="higher")
            worst_errors[column] = quantile
    return min(
        pool_psnr(errors[:, : views.component_count]),
        float((to_decibels(luma.mean(0)) + margins).min()),
        float(to_decibels(worst_errors.max())) + VIEW_LUMA_MARGIN_DB,
    )


def predict_constraint_psnr(views: TrainingViews, errors: ViewErrors) -> float:
    """Return `compute_constraint_psnr` once the decoder has rounded its output to code values."""
    rounding_error = (0.5 if views.component_count >= 3 else 1) / 12 * views.code_size**2
    return compute_constraint_psnr(views, errors + np.minimum(errors, rounding_error))


def measure_file(
    views: TrainingViews,
    data: bytes,
    progress: ProgressTracker,
    view_indices: Ints | None = None,
) -> Measurement:
    """Decode the file `data` with the public decoder, and score it on all views or on some.

    `progress` advances by one for each view.
    """

    def measure_decoded_view(index: int) -> tuple[ViewScore, Tensor | None]:
        pair = np.stack([views.store[index], field[divmod(index, views.grid[1])]])
        score = measure_view(pair[0], pair[1], field.bit_depth)
        if index not in views.fitted_indices:
            return score, None
        components = create_full_grids(views, np.arange(2)).load_components(views, store=pair)
        reference, decoded = components[..., : views.view_size[1]]
        display_errors = _measure_display_errors(views, reference, decoded)
        return score, torch.cat(
            [_measure_component_errors(views, reference.sub_(decoded)), *display_errors]
        )

    results = []
    with light_field.open(data) as field:
        indices = range(views.view_count) if view_indices is None else view_indices.tolist()
        for batch in batched(
            indices, TASKS_PER_THREAD * get_task_thread_count(views.device), strict=False
        ):
            results += map_tasks(views.device, measure_decoded_view, batch)
            progress.advance(len(batch))
    quality = pool_views(score for score, _ in results)
    errors = torch.stack([each for _, each in results if each is not None])
    constraint_psnr = compute_constraint_psnr(views, errors.double().cpu().numpy())
    if views.transform.tone.working == ToneCurve():  # the two agree then, up to rounding
        constraint_psnr = min(constraint_psnr, quality.psnr)
    return Measurement(quality, constraint_psnr)
