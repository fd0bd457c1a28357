"""Metrics that compare edge maps: NICE and NSER."""

import math

import numpy as np
from numpy.typing import ArrayLike

from lfnf.common.array_types import Array
from lfnf.common.validation import check_choice
from lfnf.kernels.metrics.stencils import compute_smoothed_energy
from lfnf.metrics.canny import MIN_GRADIENT, detect_canny_edges
from lfnf.metrics.filters import (
    apply_stencil,
    create_gaussian_filter,
    filter_planes,
    get_neighbours,
    pad_planes,
    shift_flat,
)
from lfnf.metrics.planes import Planes, stack_plane_pair

DETECTORS = ("canny", "sobel", "prewitt")
# (sigma in samples, zero-crossing threshold) of each Laplacian of Gaussian
NSER_SCALES = ((0.5, 0.6), (1.3, 0.4), (2.6, 0.2), (5.2, 0.08), (10.4, 0.02))
NSER_MIN_EDGE_LENGTH = 5  # samples: the kernel size of the finest scale
NSER_MIN_SHIFTED_FRACTION = 1e-5  # of the edges, so that identical planes score 5 for each scale


def compute_edge_maps(planes: Planes, detector: str) -> Planes:
    """Return the boolean edge maps of `planes` by one of `DETECTORS`, dilated by a 3x3 cross."""
    if detector == "canny":
        edges = detect_canny_edges(planes)
    else:
        centre_weight = 2 if detector == "sobel" else 1
        padded = pad_planes(planes, repeat_border=True)
        energy = apply_stencil(compute_smoothed_energy, padded, centre_weight=centre_weight)
        means = energy.sum((1, 2), keepdims=True) / planes[0].size
        edges = energy > np.maximum(4 * means, (8 * MIN_GRADIENT) ** 2)
    dilated = edges.copy()
    for dy, dx in ((-1, 0), (1, 0), (0, -1), (0, 1)):
        np.logical_or(shift_flat(dilated), shift_flat(edges, dy, dx), out=shift_flat(dilated))
    return np.ascontiguousarray(dilated[:, 1:-1, 1:-1])


def _count_edges(edge_maps: Planes) -> Array:
    return np.array([np.count_nonzero(edge_map) for edge_map in edge_maps])


def compute_nice_counts(reference: Planes, test: Planes, detector: str) -> Array:
    """Return (n, 2) counts: the samples where the edge maps differ, and the reference's edges."""
    reference_edges = compute_edge_maps(reference, detector)
    differences = reference_edges ^ compute_edge_maps(test, detector)
    return np.stack([_count_edges(differences), _count_edges(reference_edges)], 1)


def compute_ratio(sums: Array) -> Array:
    """Return the quotient of (..., 2) numerators and denominators; NaN for a denominator of 0."""
    return sums[..., 0] / np.where(sums[..., 1] > 0, sums[..., 1], np.nan)


def nice(reference: ArrayLike, test: ArrayLike, detector: str = "canny") -> float:
    """Return the natural image contour evaluation (NICE) of two (height, width) planes.

    The result is 0 for identical edges, and NaN if `reference` has no edge. `detector` is "canny",
    "sobel" or "prewitt". Raises `ArgumentError` for any other, or if the shapes differ.
    """
    check_choice("detector", detector, DETECTORS)
    counts = compute_nice_counts(*stack_plane_pair(reference, test), detector)
    return float(compute_ratio(counts)[0])


def _find_zero_crossings(planes: Planes, sigma: float, threshold: float) -> Planes:
    radius = math.ceil(3 * sigma)
    gaussian = create_gaussian_filter(sigma, radius)
    second_derivative = gaussian * (np.arange(-radius, radius + 1) ** 2 - sigma**2) / sigma**4
    second_derivative -= second_derivative.sum() * gaussian  # so that a constant region gives 0
    laplacian = filter_planes(planes, second_derivative, gaussian)
    laplacian += filter_planes(planes, gaussian, second_derivative)
    above, below, left, right = get_neighbours(laplacian, repeat_border=True)
    max_neighbour = np.maximum(np.maximum(above, below), np.maximum(left, right))
    return (laplacian < 0) & (max_neighbour > 0) & (max_neighbour - laplacian > threshold)


def compute_nser_counts(reference: Planes, test: Planes) -> Array:
    """Return (n, scales, 2) counts: the edges in both planes, and the reference's edges.

    A scale whose kernel is larger than the planes is omitted.
    """
    counts = []
    for sigma, threshold in NSER_SCALES:
        if 2 * math.ceil(3 * sigma) < min(reference.shape[1:]):
            reference_edges = _find_zero_crossings(reference, sigma, threshold)
            common_edges = reference_edges & _find_zero_crossings(test, sigma, threshold)
            counts.append([_count_edges(common_edges), _count_edges(reference_edges)])
    return np.transpose(counts, (2, 0, 1))


def pool_nser_counts(counts: Array) -> Array:
    """Return the NSER of (..., scales, 2) counts, without the scales that have no edge."""
    terms = -np.log10(np.maximum(1 - compute_ratio(counts), NSER_MIN_SHIFTED_FRACTION))
    return np.where(np.isnan(terms).all(-1), np.nan, np.nansum(terms, -1))


def nser(reference: ArrayLike, test: ArrayLike) -> float:
    """Return the non-shift edge ratio (NSER) of two (height, width) planes.

    Higher is better, and the result is NaN if `reference` has no edge. Raises `ArgumentError` if
    the shapes differ or are below 5x5.
    """
    counts = compute_nser_counts(*stack_plane_pair(reference, test, NSER_MIN_EDGE_LENGTH))
    return float(pool_nser_counts(counts)[0])
