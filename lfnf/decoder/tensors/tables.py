"""Interpolating a table between views."""

import numpy as np
from numpy.typing import ArrayLike

from lfnf.common.array_types import Floats


def interpolate_table(table: Floats, views: ArrayLike) -> Floats:
    """Return the (..., n) entries of a (..., rows, cols) `table` at (n, 2) `views`, bilinear."""
    last_indices = np.subtract(table.shape[-2:], 1)
    positions = np.minimum(np.asarray(views, np.float32), last_indices, dtype=np.float32)
    top, left = (first_indices := positions.astype(np.intp)).T
    bottom, right = np.minimum(first_indices + 1, last_indices).T
    row_fractions, col_fractions = (positions % 1).T
    upper, lower = (
        table[..., rows, left] + (table[..., rows, right] - table[..., rows, left]) * col_fractions
        for rows in (top, bottom)
    )
    return upper + (lower - upper) * row_fractions
