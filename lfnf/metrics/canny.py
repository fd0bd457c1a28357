"""Canny's edge detector, with thresholds that follow each plane's gradients."""

import math

import numpy as np

from lfnf.common.array_types import Array
from lfnf.kernels import calls
from lfnf.kernels.metrics.hysteresis import extend_edges
from lfnf.kernels.metrics.stencils import compute_central_energy, find_ridges
from lfnf.metrics.filters import apply_stencil, create_gaussian_filter, filter_planes, pad_planes
from lfnf.metrics.planes import Planes

SIGMA = math.sqrt(2)  # samples, of the smoothing filter
HIGH_QUANTILE = 0.7  # of a plane's gradient magnitudes, which sets the high threshold
LOW_FRACTION = 0.4  # of the high threshold, which sets the low threshold
MIN_GRADIENT = 1e-3  # code values per pixel; a weaker gradient is floating-point rounding error
_TAPS = create_gaussian_filter(SIGMA, math.ceil(3 * SIGMA))


def _compute_high_thresholds(energy: Planes) -> Array:
    """Return the (n, 1, 1) squared high thresholds, from squared gradients padded with zeros."""
    sample_count = (energy.shape[1] - 2) * (energy.shape[2] - 2)
    rank = energy[0].size - sample_count + int(HIGH_QUANTILE * (sample_count - 1))
    # Non-negative floats have the order of their bits as integers, which are faster to partition.
    bits = energy.reshape(len(energy), -1).view(f"i{energy.itemsize}")
    quantiles = np.partition(bits, rank)[:, rank, None, None].view(energy.dtype)
    return np.maximum(quantiles, (2 * MIN_GRADIENT) ** 2)


def apply_hysteresis(candidates: Planes, is_strong: Planes) -> Planes:
    """Return the `candidates` that are 8-connected to a strong one. Both are padded with zeros."""
    if calls.find_library() is None:
        from scipy.ndimage import binary_propagation  # slow to import

        return np.asarray(binary_propagation(is_strong, np.ones((1, 3, 3)), candidates))
    edges, is_weak = is_strong.copy(), candidates ^ is_strong
    calls.call_kernel(extend_edges, edges.view(np.uint8), is_weak.view(np.uint8), edges.shape[2])
    return edges


def detect_canny_edges(planes: Planes) -> Planes:
    """Return the boolean edge maps of `planes`, padded with zeros as by `pad_planes`."""
    smoothed = pad_planes(filter_planes(planes, _TAPS, _TAPS), repeat_border=True)
    energy = apply_stencil(compute_central_energy, smoothed)
    ridges = apply_stencil(find_ridges, smoothed, energy, dtype=bool)
    high_thresholds = _compute_high_thresholds(energy)
    ridges &= energy >= LOW_FRACTION**2 * high_thresholds
    return apply_hysteresis(ridges, ridges & (energy >= high_thresholds))
