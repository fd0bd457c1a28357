"""Similarity metrics: GMSD, its variant for EPIs, and SSIM."""

import numpy as np
from numpy.typing import ArrayLike

from lfnf.common.array_types import Array
from lfnf.kernels.metrics.stencils import compute_gms
from lfnf.metrics.filters import apply_stencil, create_gaussian_filter, filter_planes, pad_planes
from lfnf.metrics.planes import Planes, compute_mean_squares, stack_plane_pair

GMS_STABILISER = 170.0  # the paper's T, which avoids 0/0 in constant regions
SSIM_WINDOW_SIZE = 11  # samples along each axis
SSIM_SIGMA = 1.5  # samples, of the Gaussian window
SSIM_C1 = (0.01 * 255) ** 2  # stabilises the luminance term
SSIM_C2 = (0.03 * 255) ** 2  # stabilises the contrast and structure term


def _sum_blocks(planes: Planes) -> Planes:
    """Return the sums of 2x2 blocks, with zeros outside the planes."""
    row_sums = planes[:, ::2].copy()
    row_sums[:, : planes.shape[1] // 2] += planes[:, 1::2]
    sums = row_sums[..., ::2].copy()
    sums[..., : planes.shape[2] // 2] += row_sums[..., 1::2]
    return sums


def compute_gms_maps(reference: Planes, test: Planes, is_epi: bool) -> Planes:
    """Return the gradient magnitude similarity (GMS) at each sample of two stacks of planes.

    Views are downsampled by 2 and padded with zeros. An EPI has too few rows for either.
    """
    padded = (
        pad_planes(planes if is_epi else _sum_blocks(planes), repeat_border=is_epi)
        for planes in (reference, test)
    )
    gain = 3 if is_epi else 3 * 4  # neither the kernel nor the block sums are normalised
    return apply_stencil(compute_gms, *padded, stabiliser=GMS_STABILISER * gain**2)[:, 1:-1, 1:-1]


def compute_standard_deviations(planes: Planes) -> Array:
    """Return the (n,) sample standard deviations of `planes`."""
    sample_count = planes[0].size
    variances = compute_mean_squares(planes - planes.mean((1, 2), keepdims=True))
    return np.sqrt(variances * (sample_count / max(sample_count - 1, 1)))


def gmsd(reference: ArrayLike, test: ArrayLike) -> float:
    """Return the gradient magnitude similarity deviation (GMSD) of two (height, width) planes.

    The result is 0 for identical planes. Raises `ArgumentError` if the shapes differ.
    """
    gms_maps = compute_gms_maps(*stack_plane_pair(reference, test), is_epi=False)
    return float(compute_standard_deviations(gms_maps)[0])


def epi_gmsd(reference: ArrayLike, test: ArrayLike) -> float:
    """Return the GMSD of two (views, length) EPIs, with repeated borders and no downsampling.

    This variant is specific to lfnf. Raises `ArgumentError` if the shapes differ.
    """
    gms_maps = compute_gms_maps(*stack_plane_pair(reference, test), is_epi=True)
    return float(compute_standard_deviations(gms_maps)[0])


def compute_mean_ssim(reference: Planes, test: Planes) -> Array:
    """Return the (n,) means of SSIM over the windows that lie within the planes."""
    radius = SSIM_WINDOW_SIZE // 2
    window = create_gaussian_filter(SSIM_SIGMA, radius)

    def compute_moments(planes: Planes, centre: float) -> tuple[Planes, Planes]:
        """Return the squared local means and the variances. Centring keeps float32 precise."""
        planes -= centre
        means = filter_planes(planes, window, window)
        variances = filter_planes(np.square(planes, out=planes), window, window)
        variances -= np.square(means, out=planes)
        means += centre
        return np.square(means, out=means), variances

    def compute_similarity(total: Planes, difference: Planes, stabiliser: float) -> Planes:
        total += 2 * stabiliser
        similarity = total - difference
        similarity /= np.add(total, difference, out=total)
        return similarity

    # The sum and the difference need four filter passes, where the planes themselves need five.
    total_power, total_variance = compute_moments(reference + test, 255)
    difference_power, difference_variance = compute_moments(reference - test, 0)
    similarity = compute_similarity(total_power, difference_power, SSIM_C1)
    similarity *= compute_similarity(total_variance, difference_variance, SSIM_C2)
    return similarity[:, radius:-radius, radius:-radius].mean(2).mean(1, float)


def ssim(reference: ArrayLike, test: ArrayLike) -> float:
    """Return the structural similarity (SSIM) of two (height, width) planes; 1 if identical.

    It uses an 11x11 Gaussian window and no downsampling. Raises `ArgumentError` if the shapes
    differ or are smaller than the window.
    """
    return float(compute_mean_ssim(*stack_plane_pair(reference, test, SSIM_WINDOW_SIZE))[0])
