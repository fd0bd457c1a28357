"""Passes over the views: render each, and project its error back onto the layers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from lfnf.common.array_types import Ints
from lfnf.common.progress import ProgressTracker
from lfnf.encoder.layered.model import Layer, LayeredModel, PlaneFrame
from lfnf.encoder.layered.projectors import ProjectedBatch, Result, create_projector
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.encoder.training.wavelet import get_level_count

VIEW_BATCH_SIZE = 8  # mixing reads every plane, so it is done for several views together
VISIBILITY_VIEW_COUNT = 24


def back_project_views(
    views: TrainingViews,
    model: LayeredModel,
    view_indices: Ints,
    progress: ProgressTracker,
    result: Result = "gradients",
) -> Iterator[ProjectedBatch]:
    """Yield the adjoint of the warp applied to the errors, divided by the density where over 1.

    Each batch overwrites the previous one. `progress` advances by one for each view.
    """
    batches = np.array_split(view_indices, math.ceil(len(view_indices) / VIEW_BATCH_SIZE))
    projector = create_projector(views, model, len(batches[0]), result)
    for indices in batches:
        yield projector.project_batch(indices)
        progress.advance(len(indices))


@dataclass(frozen=True)
class Visibility:
    """The fraction of the views in which each element of a layer is visible. Both are (h, w)."""

    by_texel: Tensor
    by_coefficient: Tensor


def _compute_coefficient_visibility(by_texel: Tensor) -> Tensor:
    blurred = F.avg_pool2d(F.pad(by_texel.clamp(0, 1)[None], (1,) * 4, mode="replicate"), 3, 1)
    by_coefficient = blurred[0].clone()
    for level in range(1, get_level_count(by_texel.shape) + 1):
        blurred = F.avg_pool2d(F.pad(blurred, (2,) * 4, mode="replicate"), 5, 2)
        by_coefficient[:: 1 << level, :: 1 << level] = blurred[0]
    return by_coefficient


def measure_visibility(
    views: TrainingViews, frame: PlaneFrame, layers: Sequence[Layer]
) -> tuple[Visibility, ...]:
    subset = views.select_view_subset(VISIBILITY_VIEW_COUNT)
    batches = back_project_views(
        views, LayeredModel(frame, tuple(layers)), subset, ProgressTracker(0), "densities"
    )
    means = sum(batch.densities.sum(0) for batch in batches) / views.upload(len(subset))
    return tuple(Visibility(mean, _compute_coefficient_visibility(mean)) for mean in means)
