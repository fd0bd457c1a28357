"""Selection of the EPIs that contain occlusions, from the reference alone."""

import math

import numpy as np
from numpy.typing import NDArray

from lfnf.common.array_types import Array
from lfnf.metrics.filters import compute_central_differences, filter_planes
from lfnf.metrics.planes import Planes

SELECTED_FRACTION = 0.25  # of the EPIs
BORDER_PIXELS = 3  # ignored at each end of an EPI, as lines also end at the border of the view
_BOX_FILTER = np.ones(5) / 5


def measure_occlusion(epis: Planes) -> Array:
    """Return the (n,) occlusion strengths of (n, views, length) EPIs.

    The strength is the mean of the structure tensor's smaller eigenvalue, which is 0 along parallel
    lines and large where lines cross.
    """
    view_count, length = epis.shape[1:]
    gradients = compute_central_differences(filter_planes(epis, [1], _BOX_FILTER))
    interior_views = slice(1, -1) if view_count > 2 else slice(None)
    border = min(BORDER_PIXELS, (length - 1) // 2)
    gy, gx = (gradient[:, interior_views, border : length - border] for gradient in gradients)
    yy, yx, xx = (
        filter_planes(product, _BOX_FILTER, _BOX_FILTER) for product in (gy * gy, gy * gx, gx * gx)
    )
    return ((yy + xx) / 2 - np.hypot((yy - xx) / 2, yx)).mean((1, 2))


def select_occluded_epis(strengths: Array) -> NDArray[np.intp]:
    """Return the ascending indices of the largest `SELECTED_FRACTION` of (n,) `strengths`."""
    selected_count = math.ceil(SELECTED_FRACTION * len(strengths))
    return np.sort(np.argsort(-strengths, kind="stable")[:selected_count])
