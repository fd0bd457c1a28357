"""Conversion between RGB and the integer YCbCr of PGX files and videos."""

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.colour_spaces import get_peak, get_ycbcr_matrix
from lfnf.common.indexing import get_sample_dtype

_LIMITED_RANGE_BLACK = 16  # luma at 8 bits
_LIMITED_RANGE_SPANS = (219, 224, 224)  # of Y, Cb and Cr at 8 bits
_NEUTRAL_CHROMA = 128  # at 8 bits


def _get_transform(matrix_name: str, bit_depth: int) -> tuple[Array, Array]:
    """Return the matrix from RGB in 0..1 to components of `bit_depth` bits, and their offsets."""
    standard, sample_range = matrix_name.split("-")
    depth_gain = 2.0 ** (bit_depth - 8)
    if sample_range == "full":
        black, spans = 0, np.full(3, get_peak(bit_depth), float)
    else:
        black, spans = _LIMITED_RANGE_BLACK, depth_gain * np.array(_LIMITED_RANGE_SPANS)
    offsets = depth_gain * np.array([black, _NEUTRAL_CHROMA, _NEUTRAL_CHROMA])
    return get_ycbcr_matrix(standard) * spans[:, None], offsets


def convert_to_rgb(components: Array, matrix_name: str, bit_depth: int) -> Array:
    """Return (..., 3) YCbCr as RGB floats in 0..1. `matrix_name` is such as "bt709-full"."""
    matrix, offsets = _get_transform(matrix_name, bit_depth)
    return np.clip((components - offsets) @ np.linalg.inv(matrix).T, 0, 1)


def convert_to_ycbcr(rgb: Array, matrix_name: str, bit_depth: int) -> Array:
    """Return (..., 3) RGB floats in 0..1 as YCbCr integers of `bit_depth` bits."""
    matrix, offsets = _get_transform(matrix_name, bit_depth)
    components = np.rint(rgb @ matrix.T + offsets).clip(0, get_peak(bit_depth))
    return components.astype(get_sample_dtype(bit_depth))
