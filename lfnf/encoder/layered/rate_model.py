"""Predicting the size and the PSNR that a quantiser step gives."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from lfnf.coding.run_length import MAX_MAGNITUDE
from lfnf.encoder.layered.back_projection import Visibility
from lfnf.encoder.layered.colour import ColourUpdate
from lfnf.encoder.training.rate_target import DEFAULT_PSNR_DB, RateTarget
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.encoder.training.wavelet import split_planes

# A typical scene at DEFAULT_PSNR_DB, for the initial step.
REFERENCE_VIEW_COUNT = 81
REFERENCE_STEP = 0.17
REFERENCE_BPP = 0.03
NOISE_DEVIATIONS_PER_STEP = 5.7  # such a step quantises nearly all of the noise to zero
MIN_STEP_CODE_VALUES = 0.2  # a finer step changes no sample
MAX_STEP = 1e4
DEAD_ZONE_STEPS = 0.62  # about where the quantiser starts to retain a coefficient
_BIN_SHIFT = 19  # of a float32's bits, which leaves 16 bins in each octave
_BIN_COUNT = 1 << (31 - _BIN_SHIFT)


def estimate_initial_step(target: RateTarget, views: TrainingViews) -> float:
    """Return a step from typical scenes, which is right to a factor of about three."""
    redundancy = (len(views.fitted_indices) / REFERENCE_VIEW_COUNT) ** 0.35
    if target.max_bytes is None:
        return float(
            REFERENCE_STEP * redundancy * 10 ** ((DEFAULT_PSNR_DB - target.min_psnr_db) / 16)
        )
    bpp = 8 * max(target.max_bytes, 1) / views.fitted_ray_count
    step = REFERENCE_STEP * (REFERENCE_BPP / bpp) ** 0.8 / redundancy
    return float(np.clip(step, 1 / views.peak, 5))


def compute_min_step(target: RateTarget, views: TrainingViews, noise_deviation: float) -> float:
    """Return the step below which only noise, or nothing, would be coded."""
    noise_fraction = min(10 ** ((DEFAULT_PSNR_DB - target.min_psnr_db) / 20), 1)
    noise_step = NOISE_DEVIATIONS_PER_STEP * noise_deviation * noise_fraction
    return float(max(MIN_STEP_CODE_VALUES * views.code_size, noise_step))


class CoefficientHistogram:
    """The magnitudes of the updates' coefficients, from which bytes and error follow for a step."""

    def __init__(self, updates: Sequence[ColourUpdate], visibility: Sequence[Visibility]) -> None:
        counts, max_magnitude = np.zeros(_BIN_COUNT), 0.0
        for update, visible in zip(updates, visibility, strict=True):
            scale = visible.by_coefficient.sqrt()
            for planes in split_planes(update.coefficients):
                magnitudes = planes.abs()
                max_magnitude = max(max_magnitude, float(magnitudes.max()))
                bins = magnitudes.mul_(scale).view(torch.int32).bitwise_right_shift_(_BIN_SHIFT)
                counts += torch.bincount(bins.flatten(), minlength=_BIN_COUNT).cpu().numpy()
        used_bins = np.flatnonzero(counts).astype(np.int32)
        centres = ((2 * used_bins + 1) << (_BIN_SHIFT - 1)).view(np.float32)
        self._counts, self._magnitudes = counts[used_bins], centres.astype(float)
        self.min_step = 2 * max_magnitude / MAX_MAGNITUDE  # so that the format holds each index

    def _compute_retained_fractions(self, step: float) -> NDArray[np.float64]:
        return np.clip(0.5 + 4 * np.log2(self._magnitudes / (DEAD_ZONE_STEPS * step)), 0, 1)

    def predict_bytes(self, step: float) -> float:
        bits = 5.5 + 1.3 * np.log2(self._magnitudes / step + 0.3)
        return float((self._counts * self._compute_retained_fractions(step)) @ bits) / 8

    def predict_error(self, step: float) -> float:
        retained = self._compute_retained_fractions(step)
        return float(
            self._counts @ (retained * step**2 / 12 + (1 - retained) * self._magnitudes**2)
        )


def solve_step(
    target: RateTarget, predict: Callable[[float], tuple[float, float]], min_step: float
) -> float:
    """Return the step at which `predict(step)`, of bytes and PSNR, just meets `target`."""
    low, high = min_step, MAX_STEP
    for _ in range(40):
        middle = math.sqrt(low * high)
        has_margin = target.compute_margin_db(*predict(middle)) > target.tolerance_db / 2
        low, high = (middle, high) if has_margin == (target.max_bytes is None) else (low, middle)
    return low
