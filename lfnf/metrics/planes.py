"""The input of the structural metrics: stacks of luma planes."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lfnf.common.array_types import Array
from lfnf.common.colour_spaces import LUMA_WEIGHTS, get_peak
from lfnf.errors import ArgumentError

Planes = Array  # (n, height, width); luma is on a scale of 0 to 255


def luma(image: ArrayLike, bit_depth: int = 8, dtype: DTypeLike = np.float64) -> Array:
    """Return the BT.601 luma of `image`, as `dtype` on a scale of 0 to 255.

    `image` is (..., channels) of grey or RGB samples of `bit_depth` bits. Alpha is ignored, and the
    result has no channel axis.
    """
    samples, gain = np.asarray(image), 255 / get_peak(bit_depth)
    weights = LUMA_WEIGHTS["bt601"] if samples.shape[-1] >= 3 else (1.0,)
    total: Array = np.multiply(samples[..., 0], gain * weights[0], dtype=dtype)
    for channel, weight in enumerate(weights[1:], 1):
        total += np.multiply(samples[..., channel], gain * weight, dtype=dtype)
    return total


def compute_mean_squares(planes: Planes) -> Array:
    """Return the (n,) means of the squares of `planes`."""
    return np.vecdot(planes, planes).sum(1, float) / planes[0].size


def stack_plane_pair(
    reference: ArrayLike, test: ArrayLike, min_edge_length: int = 1
) -> tuple[Planes, Planes]:
    """Return two (height, width) planes as (1, height, width), in float64 unless both are float32.

    Raises `ArgumentError` if the shapes differ, are not 2-D, or are below `min_edge_length`.
    """
    reference, test = np.asarray(reference), np.asarray(test)
    shape = reference.shape
    if len(shape) != 2 or shape != test.shape or min(shape) < min_edge_length:
        raise ArgumentError(
            "reference and test must be 2-D planes of one shape, at least "
            f"{min_edge_length}x{min_edge_length}, not {shape} and {test.shape}"
        )
    dtype = np.float32 if reference.dtype == test.dtype == np.float32 else np.float64
    return reference.astype(dtype, copy=False)[None], test.astype(dtype, copy=False)[None]
