"""Luma weights, YCbCr matrices and the range of integer samples."""

import numpy as np
from numpy.typing import NDArray

# The weights of red, green and blue in luma, by ITU-R recommendation.
LUMA_WEIGHTS = {
    "bt601": (0.299, 0.587, 0.114),
    "bt709": (0.2126, 0.7152, 0.0722),
    "bt2020": (0.2627, 0.678, 0.0593),
}


def get_ycbcr_matrix(standard: str) -> NDArray[np.float64]:
    """Return the (3, 3) matrix from RGB to full-range YCbCr for a key of `LUMA_WEIGHTS`."""
    red, _, blue = LUMA_WEIGHTS[standard]
    luma = np.array([red, 1 - red - blue, blue])
    return np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])


def get_peak(bit_depth: int) -> int:
    """Return the largest value of a sample of `bit_depth` bits."""
    return 2**bit_depth - 1
