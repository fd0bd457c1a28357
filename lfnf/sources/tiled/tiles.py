"""The pixels of each view in a tiled image, and their resampling."""

import math

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.colour_spaces import get_peak
from lfnf.common.indexing import has_alpha
from lfnf.sources.images.alpha import unpremultiply_alpha
from lfnf.sources.options import Grid

TILED_LAYOUTS = ("lenslet", "mosaic", "quilt")
Interval = tuple[float, float]  # a start and a stop, in pixels


def slice_view(image: Array, layout: str, grid: Grid, view_index: int) -> Array:
    """Return the pixels of `image` for the row-major `view_index`, without copying them."""
    row, col = divmod(view_index, grid[1])
    if layout == "lenslet":
        return image[row :: grid[0], col :: grid[1]]
    height, width = image.shape[0] // grid[0], image.shape[1] // grid[1]
    # A quilt starts at its bottom left, so any padding is at the top and the right.
    top = image.shape[0] - (row + 1) * height if layout == "quilt" else row * height
    return image[top : top + height, col * width : (col + 1) * width]


def resample_region(image: Array, bit_depth: int, ys: Interval, xs: Interval, size: Grid) -> Array:
    """Return a region of the integer `image` at `size`. Beyond `image`, its edges are repeated."""
    y_indices, x_indices = (
        np.arange(math.floor(start), math.ceil(stop)).clip(0, length - 1)
        for (start, stop), length in zip((ys, xs), image.shape, strict=False)
    )
    region = image[y_indices[:, None], x_indices]
    top, left = math.floor(ys[0]), math.floor(xs[0])
    box = xs[0] - left, ys[0] - top, xs[1] - left, ys[1] - top
    if box == (0, 0, *size[::-1]):
        return region
    from PIL import Image

    peak, samples = get_peak(bit_depth), region.astype(np.float32)
    if is_transparent := has_alpha(image.shape[2]):
        samples[..., :-1] *= samples[..., -1:] / peak
    planes = [
        Image.fromarray(plane).resize(size[::-1], Image.Resampling.LANCZOS, box)
        for plane in np.moveaxis(samples, 2, 0)
    ]
    samples = np.dstack(planes)
    if is_transparent:
        samples = unpremultiply_alpha(samples, peak)
    return np.rint(samples.clip(0, peak)).astype(image.dtype)
