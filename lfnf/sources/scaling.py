"""Downscaling of views by area averaging."""

from typing import TYPE_CHECKING

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.colour_spaces import get_peak
from lfnf.common.indexing import has_alpha
from lfnf.sources.source import Source

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SCALING_BAND_PIXELS = 1 << 22  # converted to floats at a time


def get_scaled_size(size: int, scale: float) -> int:
    """Return the length in pixels, at least 1, of an axis of `size` pixels after scaling."""
    return max(round(size * scale), 1)


def _build_area_filter(size: int, scale: float) -> csr_array:
    """Return the (scaled size, size) weights of the input pixels in each output pixel."""
    from scipy.sparse import csr_array  # its import takes longer than unpacking a view

    scaled_size = get_scaled_size(size, scale)
    edges = np.union1d(np.arange(size + 1) * scaled_size, np.arange(scaled_size + 1) * size)
    weights = (np.diff(edges) / size).astype(np.float32)
    return csr_array(
        (weights, (edges[:-1] // size, edges[:-1] // scaled_size)), (scaled_size, size)
    )


def scale_views(source: Source, scale: float) -> Source:
    """Return `source` with its height and width multiplied by `scale`, which is below 1."""
    height, width, channels = source.shape[2:]
    vertical_filter, horizontal_filter = (
        _build_area_filter(height, scale),
        _build_area_filter(width, scale),
    )
    peak = np.float32(get_peak(source.bit_depth))
    band_height = max(int(SCALING_BAND_PIXELS * scale / width), 1)
    bands = []  # the input rows, and their filter, for each band of output rows
    for start in range(0, vertical_filter.shape[0], band_height):
        band_filter = vertical_filter[start : start + band_height]
        input_rows = slice(band_filter.indices.min(), band_filter.indices.max() + 1)
        bands.append((input_rows, band_filter[:, input_rows]))

    def scale_band(samples: Array, band_filter: csr_array) -> Array:
        band = samples / peak
        if has_alpha(channels):  # premultiply, so that transparent pixels do not tint opaque ones
            band[..., -1] += 1e-6
            band[..., :-1] *= band[..., -1:]
        for matrix in (band_filter, horizontal_filter):
            lines = matrix @ band.reshape(len(band), -1)
            band = lines.reshape(len(lines), -1, channels).swapaxes(0, 1)
        if has_alpha(channels):
            band[..., :-1] /= band[..., -1:]
        return band

    def load_view(row: int, col: int) -> Array:
        view = source.view(row, col)
        return np.concatenate([scale_band(view[rows], matrix) for rows, matrix in bands])

    shape = (*source.shape[:2], vertical_filter.shape[0], horizontal_filter.shape[0], channels)
    return source.derive(shape, load_view, "scaled")
