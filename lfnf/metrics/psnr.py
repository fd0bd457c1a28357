"""PSNR: JPEG Pleno's mean of decibels, and a form that exact views or components cannot raise."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfnf.common.colour_spaces import get_peak, get_ycbcr_matrix
from lfnf.common.indexing import has_alpha

MAX_PSNR_DB = 100.0  # of a component that is exact
_MIN_ERROR = 10 ** (-MAX_PSNR_DB / 10)
_YCBCR = get_ycbcr_matrix("bt709")

Errors = NDArray[np.floating]  # (..., components) of mean squared errors, on a 0..1 scale
Mask = NDArray[np.bool]
ViewScore = tuple[Errors, bool, bool]  # with whether the reference is blank, and whether black


@dataclass(frozen=True)
class Quality:
    """PSNRs in dB. All but `psnr` leave out the views that are black in the reference."""

    psnr: float  # see `pool_psnr_sums`
    psnr_ycbcr: float  # this and the next two are means of the views' decibels
    psnr_y: float
    psnr_alpha: float | None
    worst_view: float  # the lowest PSNR-YCbCr of one view


def get_component_matrix(channel_count: int) -> NDArray[np.float64]:
    """Return the matrix from channels to full-range BT.709 Y, Cb and Cr (or grey), then alpha."""
    matrix = np.eye(channel_count)
    if channel_count >= 3:
        matrix[:3, :3] = _YCBCR
    return matrix


def to_decibels(errors: Any) -> NDArray[np.float64]:
    """Return the PSNR of each mean squared error, at most MAX_PSNR_DB."""
    return -10 * np.log10(np.maximum(errors, _MIN_ERROR, dtype=np.float64))


def compute_psnr_ycbcr(errors: Errors) -> NDArray[np.float64]:
    """Return (6 Y + Cb + Cr) / 8 of the components' PSNRs, or Y alone for grey."""
    decibels = to_decibels(errors)
    return decibels[..., :3] @ [6 / 8, 1 / 8, 1 / 8] if errors.shape[-1] >= 3 else decibels[..., 0]


def compute_psnr_sums(errors: Errors, is_blank: Mask) -> NDArray[np.float64]:
    """Return (..., 4) terms that add up over slices: decibels, colour error, alpha error, count.

    A slice that is blank in the reference adds only its errors, so it can only lower the result.
    Where chroma is exact, as for grey saved as RGB, the colour error is that of luma alone.
    """
    component_count = errors.shape[-1]
    colour = errors[..., : 3 if component_count >= 3 else 1]
    has_chroma_error = (colour[..., 1:] > _MIN_ERROR).any(-1)
    colour_error = np.where(has_chroma_error, colour.mean(-1), colour[..., 0])
    alpha_error = errors[..., -1] if has_alpha(component_count) else np.zeros_like(colour_error)
    count = np.ones_like(is_blank) if is_blank.all() else ~is_blank
    return np.stack([count * compute_psnr_ycbcr(errors), colour_error, alpha_error, count], -1)


def pool_psnr_sums(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the lowest of the mean PSNR-YCbCr and the PSNRs of the pooled colour and alpha errors.

    The result is NaN where `sums`, from `compute_psnr_sums`, is all zeros.
    """
    decibels, colour_error, alpha_error, count = np.moveaxis(sums, -1, 0)
    divisor = np.maximum(count, 1)
    mean_db = np.where(count > 0, decibels / divisor, MAX_PSNR_DB)
    pooled_db = to_decibels(np.maximum(colour_error, alpha_error) / divisor)
    return np.where(sums.any(-1), np.minimum(mean_db, pooled_db), np.nan)


def pool_psnr(errors: Errors, is_blank: Mask | None = None) -> float:
    """Return the PSNR of (views, components) errors. By default no view is blank."""
    is_blank = np.zeros(len(errors), bool) if is_blank is None else is_blank
    return float(pool_psnr_sums(compute_psnr_sums(errors, is_blank).sum(0)))


def _select_scored_views(errors: Errors, is_black: Mask) -> Errors:
    return errors if is_black.all() else errors[~is_black]


def pool_chroma_psnrs(errors: Errors, is_black: Mask) -> tuple[float | None, float | None]:
    """Return the means of the views' decibels for Cb and for Cr, or two Nones for grey."""
    if errors.shape[1] < 3:
        return None, None
    psnr_cb, psnr_cr = to_decibels(_select_scored_views(errors, is_black)[:, 1:3]).mean(0)
    return float(psnr_cb), float(psnr_cr)


def pool_quality(errors: Errors, is_blank: Mask, is_black: Mask) -> Quality:
    """Return the quality of (views, components) errors. The masks describe the reference."""
    scored = _select_scored_views(errors, is_black)
    component_db, view_db = to_decibels(scored).mean(0), compute_psnr_ycbcr(scored)
    return Quality(
        psnr=pool_psnr(errors, is_blank),
        psnr_ycbcr=float(view_db.mean()),
        psnr_y=float(component_db[0]),
        psnr_alpha=float(component_db[-1]) if has_alpha(errors.shape[1]) else None,
        worst_view=float(view_db.min()),
    )


def is_blank_view(view: NDArray[Any]) -> bool:
    """Return whether all pixels of a (height, width, channels) view are equal."""
    return bool((view[0] == view[0, 0]).all() and (view == view[0]).all())


def compute_squared_errors(
    reference: NDArray[Any], test: NDArray[Any], reference_depth: int, test_depth: int
) -> NDArray[np.float32]:
    """Return (components, height, width) on a 0..1 scale, from two views of these bit depths."""
    peak = get_peak(reference_depth)
    scaled = test if test_depth == reference_depth else test * (peak / get_peak(test_depth))
    difference = np.subtract(reference, scaled, dtype=np.float32)
    matrix = (get_component_matrix(reference.shape[-1]) / peak).astype(np.float32)
    # Row by row, each product is too small for BLAS to start threads of its own.
    components = np.ascontiguousarray((matrix @ difference.mT).swapaxes(0, 1))
    return np.square(components, out=components)


def compute_mean_errors(reference: NDArray[Any], test: NDArray[Any], bit_depth: int) -> Errors:
    """Return the mean of `compute_squared_errors` for each component."""
    return compute_squared_errors(reference, test, bit_depth, bit_depth).mean(2).mean(1, float)


def measure_view(reference: NDArray[Any], test: NDArray[Any], bit_depth: int) -> ViewScore:
    """Score a view. Both are (height, width, channels) of integer samples."""
    errors = compute_mean_errors(reference, test, bit_depth)
    return errors, is_blank_view(reference), not reference.any()


def pool_views(scores: Iterable[ViewScore]) -> Quality:
    return pool_quality(*map(np.array, zip(*scores, strict=True)))


def measure_quality(pairs: Iterable[tuple[NDArray[Any], NDArray[Any]]], bit_depth: int) -> Quality:
    """Score (reference, test) views."""
    return pool_views(measure_view(reference, test, bit_depth) for reference, test in pairs)
