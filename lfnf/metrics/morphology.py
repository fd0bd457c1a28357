"""MW-PSNR: PSNR over the bands of a morphological wavelet transform."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from lfnf.common.array_types import Array
from lfnf.errors import ArgumentError
from lfnf.metrics.planes import Planes, compute_mean_squares, stack_plane_pair
from lfnf.metrics.psnr import to_decibels

WAVELETS = ("minhaar", "minlift")
MAX_LEVELS = 7  # of the transform, where the plane is large enough
FIRST_REDUCED_LEVEL = 4  # the finest level in the reduced form, counted from 1
MIN_EDGE_LENGTH = 2  # samples, for one level


def split_bands(signal: Array, wavelet: str) -> tuple[Array, Array]:
    """Return the approximation and the details of one level along the last axis of `signal`."""
    even, odd = signal[..., ::2], signal[..., 1::2]
    pair_count, interior_count = odd.shape[-1], even.shape[-1] - 1
    if wavelet == "minhaar":
        if signal.strides[-1] == signal.itemsize:  # numpy vectorises only adjacent samples
            even, odd = even.copy("K"), odd.copy("K")
        paired, approximation = even[..., :pair_count], np.empty_like(even)
        np.minimum(paired, odd, out=approximation[..., :pair_count])
        approximation[..., pair_count:] = even[..., pair_count:]
        return approximation, odd - paired
    prediction = even[..., :pair_count].copy("K")
    interior = prediction[..., :interior_count]
    np.minimum(interior, even[..., 1:], out=interior)
    details, update = odd - prediction, np.zeros_like(even)
    np.minimum(details, 0, out=update[..., :pair_count])
    np.minimum(update[..., 1:], details[..., :interior_count], out=update[..., 1:])
    return even + update, details


def _iterate_bands(planes: Planes, wavelet: str) -> Iterator[Planes]:
    """Yield three detail bands for each level, finest first, and then the approximation."""
    level_count = min(MAX_LEVELS, min(planes.shape[1:]).bit_length() - 1)
    for _ in range(level_count):
        (planes, vertical), (horizontal, diagonal) = (
            (band.mT for band in split_bands(half.mT, wavelet))
            for half in split_bands(planes, wavelet)
        )
        yield from (horizontal, vertical, diagonal)
    yield planes


def compute_band_errors(reference: Planes, test: Planes, wavelet: str = "minhaar") -> Array:
    """Return (n, bands) mean squared errors, for one of `WAVELETS`."""
    pairs = zip(_iterate_bands(reference, wavelet), _iterate_bands(test, wavelet), strict=True)
    return np.stack([compute_mean_squares(first - second) for first, second in pairs], 1)


def mw_psnr(
    reference: ArrayLike, test: ArrayLike, wavelet: str = "minhaar", reduced: bool = False
) -> float:
    """Return the morphological wavelet PSNR of two (height, width) planes, at most 100 dB.

    `wavelet` is "minhaar" or "minlift". `reduced` uses only levels 4 to 7. Raises `ArgumentError`
    for any other wavelet, or if the shapes differ or are below 2x2 (128x128 with `reduced`).
    """
    if wavelet.lower() not in WAVELETS:
        raise ArgumentError(f"wavelet must be one of {', '.join(WAVELETS)}, not {wavelet!r}")
    planes = stack_plane_pair(reference, test, 2**MAX_LEVELS if reduced else MIN_EDGE_LENGTH)
    errors = compute_band_errors(*planes, wavelet.lower())[0]
    if reduced:  # which also omits the last diagonal band and the approximation
        errors = errors[3 * (FIRST_REDUCED_LEVEL - 1) : -2]
    return float(to_decibels(errors.mean() / 255**2))
