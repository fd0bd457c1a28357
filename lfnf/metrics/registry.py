"""The metrics by name, each defined by terms that can be summed over slices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from lfnf.common.array_types import Array
from lfnf.metrics import edges, morphology, similarity
from lfnf.metrics.planes import Planes
from lfnf.metrics.psnr import pool_psnr_sums, to_decibels


@dataclass(frozen=True)
class SliceBatch:
    """The luma of corresponding views, or EPIs, of the reference and the test."""

    reference: Planes
    test: Planes
    is_epi: bool

    @cached_property
    def gms_maps(self) -> Planes:
        return similarity.compute_gms_maps(self.reference, self.test, self.is_epi)


@dataclass(frozen=True, kw_only=True)
class Metric:
    """How to compute and present one metric."""

    title: str
    higher_is_better: bool
    min_edge_length: int = 1  # samples; the metric is undefined on a smaller slice
    # Returns (n, ...) terms, one entry for each slice. None for PSNR, which needs colour.
    compute_sums: Callable[[SliceBatch], Array] | None = None
    # Returns the score of one entry, or of the sum of several.
    pool_sums: Callable[[Array], Array] = edges.compute_ratio


def _append_unit_counts(values: Array) -> Array:
    """Return (n, 2) terms whose summed ratio is the mean of `values`."""
    return np.stack([values, np.ones_like(values)], 1)


def _compute_ssim_sums(batch: SliceBatch) -> Array:
    return _append_unit_counts(similarity.compute_mean_ssim(batch.reference, batch.test))


def _compute_gmsd_sums(batch: SliceBatch) -> Array:
    return _append_unit_counts(similarity.compute_standard_deviations(batch.gms_maps))


def _compute_nice_sums(detector: str, batch: SliceBatch) -> Array:
    return edges.compute_nice_counts(batch.reference, batch.test, detector)


def _compute_mw_psnr_sums(batch: SliceBatch) -> Array:
    return _append_unit_counts(morphology.compute_band_errors(batch.reference, batch.test).mean(1))


def _create_nice_metric(detector: str) -> Metric:
    return Metric(
        title=f"NICE ({detector.title()})",
        higher_is_better=False,
        compute_sums=partial(_compute_nice_sums, detector),
    )


METRICS = {
    "psnr": Metric(title="PSNR", higher_is_better=True, pool_sums=pool_psnr_sums),
    "psnr-ycbcr": Metric(title="PSNR-YCbCr", higher_is_better=True),
    "ssim": Metric(
        title="SSIM",
        higher_is_better=True,
        min_edge_length=similarity.SSIM_WINDOW_SIZE,
        compute_sums=_compute_ssim_sums,
    ),
    "gmsd": Metric(title="GMSD", higher_is_better=False, compute_sums=_compute_gmsd_sums),
    "nice": _create_nice_metric("canny"),
    "nice-sobel": _create_nice_metric("sobel"),
    "nice-prewitt": _create_nice_metric("prewitt"),
    "mw-psnr": Metric(
        title="MW-PSNR",
        higher_is_better=True,
        min_edge_length=morphology.MIN_EDGE_LENGTH,
        compute_sums=_compute_mw_psnr_sums,
        pool_sums=lambda sums: to_decibels(edges.compute_ratio(sums) / 255**2),
    ),
    "nser": Metric(
        title="NSER",
        higher_is_better=True,
        min_edge_length=edges.NSER_MIN_EDGE_LENGTH,
        compute_sums=lambda batch: edges.compute_nser_counts(batch.reference, batch.test),
        pool_sums=edges.pool_nser_counts,
    ),
}
DEFAULT_METRICS = ("psnr", "ssim", "gmsd", "nice", "mw-psnr")
