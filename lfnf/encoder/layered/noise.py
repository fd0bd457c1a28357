"""Estimating a source's noise: detail that is white, lies everywhere, and differs between views."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lfnf.encoder.training.training_views import TrainingViews

MIN_NOISE = 0.004  # of white; weaker noise costs no bits at the default quality
PATCH_SIZE = 16  # pixels
MIN_PATCH_COUNT = 4  # with fewer unclipped patches, noise cannot be told from texture
QUIET_PATCH_COUNT = 5
SEARCH_RADIUS = 32  # pixels, in the neighbouring view
MAX_NOISE_CORRELATION = 0.4  # independent patches reach about 0.3 somewhere in the search window
MAX_MISMATCH_RATIO = 2.5  # of a matched patch's error to that of noise alone; more is parallax
MAX_NOISE_FRACTION = 0.25  # of a view's variance; with more, the views are unrelated images


def _filter_high_pass(luma: Tensor) -> Tensor:
    """Return (1, h, w) `luma` less its local mean, scaled so that white noise keeps its power."""
    mean = F.avg_pool2d(F.pad(luma, (1, 1, 1, 1), mode="replicate"), 3, 1)
    return (luma - mean) * math.sqrt(9 / 8)


def _match_patch(images: Tensor, y: int, x: int) -> tuple[float, float]:
    """Return the best correlation and the least error variance of a patch in the other view.

    `images` is (2, h, w), and (y, x) is the patch's corner in the first.
    """
    patch = images[0, y : y + PATCH_SIZE, x : x + PATCH_SIZE].flatten()
    rows, cols = (
        slice(max(start - SEARCH_RADIUS, 0), start + PATCH_SIZE + SEARCH_RADIUS) for start in (y, x)
    )
    candidates = F.unfold(images[None, 1:, rows, cols], PATCH_SIZE)[0].T
    correlation = F.cosine_similarity(candidates, patch[None]).max()
    return float(correlation), float((candidates - patch).var(1).min())


def estimate_noise(views: TrainingViews) -> float:
    """Return the standard deviation of the noise in luma, or 0 unless the evidence is clear.

    The quietest patches of a central view bound it, and a neighbouring view confirms it.
    """
    if len(views.fitted_indices) < 2 or min(views.view_size) < PATCH_SIZE:
        return 0.0
    positions = np.stack(np.divmod(views.fitted_indices, views.grid[1]), 1)
    distances = np.square(positions - positions[len(positions) // 2]).sum(1)
    luma = views.load_components(views.fitted_indices[distances.argsort(kind="stable")[:2]])[:, 0]
    detail = _filter_high_pass(luma)
    level, power = F.avg_pool2d(torch.stack([luma[0], detail[0].square()]), PATCH_SIZE)
    is_unclipped = (level > 0.02) & (level < 0.98)
    if is_unclipped.sum() < MIN_PATCH_COUNT:
        return 0.0
    quietest = power[is_unclipped].argsort(stable=True)[:QUIET_PATCH_COUNT]
    corners = (is_unclipped.nonzero()[quietest] * PATCH_SIZE).tolist()
    noise_power = float(power[is_unclipped].min())
    correlation = np.median([_match_patch(detail, y, x)[0] for y, x in corners])
    mismatch = np.median([_match_patch(luma, y, x)[1] for y, x in corners])
    is_noise = (
        MIN_NOISE**2 < noise_power < MAX_NOISE_FRACTION * float(luma[0].var())
        and correlation < MAX_NOISE_CORRELATION
        and mismatch < MAX_MISMATCH_RATIO * 2 * noise_power
    )
    return math.sqrt(noise_power) if is_noise else 0.0
