"""Sparse tensors as streams of LEB128 integers, which compress well with deflate.

A tensor is a matrix of positions by slices, with a palette of magnitudes for each slice. So the
page needs to know neither the file's entropy coding nor its codebooks. `tensors.js` reads this.
"""

import numpy as np

from lfnf.coding import wavelet
from lfnf.coding.plane_tensors import PlaneTensor
from lfnf.common.array_types import Array, Floats, Ints

_MAX_INTEGER_BYTES = 5


def _encode_integers(integers: Array) -> bytes:
    """Return non-negative `integers` as unsigned LEB128."""
    remainders = np.asarray(integers, np.uint32)[:, None] >> np.uint32(7) * np.arange(
        _MAX_INTEGER_BYTES, dtype=np.uint32
    )
    is_used = remainders > 0
    is_used[:, 0] = True
    return (remainders & 127 | (remainders > 127) * np.uint32(128))[is_used].astype("u1").tobytes()


def _get_gaps(ascending_values: Array, group_starts: Array) -> Array:
    """Return each value's distance from the previous one less 1, or itself at a group's start."""
    gaps = np.diff(ascending_values, prepend=-1) - 1
    gaps[group_starts] = ascending_values[group_starts]
    return gaps


def encode_sparse_matrix(
    positions: Ints, slice_indices: Ints, values: Floats, slice_count: int
) -> list[bytes]:
    """Return the streams of the non-zero `values`. All three arrays are (n,).

    1. The numbers of values and of occupied positions, and the size of each slice's palette.
    2. The palettes: gaps between the ascending float32 bit patterns of the magnitudes.
    3. The gaps between the occupied positions.
    4. The number of values at each of those, less 1.
    5. The gaps between the slices of each position's values.
    6. For each value, twice its index in its slice's palette, plus 1 if it is negative.
    """
    order = np.lexsort((slice_indices, positions))
    positions, slice_indices, values = positions[order], slice_indices[order], values[order]
    keys = slice_indices.astype(np.int64) << 32 | np.abs(values).view(np.uint32)
    palette, palette_indices = np.unique(keys, return_inverse=True)
    palette_sizes = np.bincount(palette >> 32, minlength=slice_count)
    palette_starts = palette_sizes.cumsum() - palette_sizes
    occupied, starts, counts = np.unique(positions, return_index=True, return_counts=True)
    streams = (
        np.concatenate([[len(values), len(occupied)], palette_sizes]),
        _get_gaps(palette & 0xFFFFFFFF, palette_starts[palette_sizes > 0]),
        np.diff(occupied, prepend=-1) - 1,
        counts - 1,
        _get_gaps(slice_indices, starts),
        2 * (palette_indices - palette_starts[slice_indices]) + (values < 0),
    )
    return list(map(_encode_integers, streams))


def encode_dense_array(array: Array, slice_count: int) -> list[bytes]:
    """Return the streams of `array`, whose flat elements form `slice_count` equal slices."""
    matrix = array.astype(np.float32).reshape(slice_count, -1)
    slice_indices, positions = np.nonzero(matrix)
    return encode_sparse_matrix(positions, slice_indices, matrix[matrix != 0], slice_count)


def get_level_shapes(tensor: PlaneTensor) -> list[tuple[int, int]]:
    """Return the height and width of each wavelet level, finest first."""
    return [wavelet.get_level_shape(tensor.shape, level) for level in range(tensor.level_count)]


def encode_coefficients(
    tensor: PlaneTensor, plane_indices: Ints, y: Ints, x: Ints, values: Floats
) -> list[bytes]:
    """Return the streams of a plane tensor's coefficients, whose slices are its planes.

    Positions run through the samples of each level in raster order, from the finest level on. A
    coefficient is at the coarsest level that has its `y` and `x`.
    """
    positions, level_start = np.zeros(len(values), np.int64), 0
    for level, (height, width) in enumerate(get_level_shapes(tensor)):
        mask = (y | x) % (1 << level) == 0
        positions[mask] = level_start + (y[mask] >> level) * width + (x[mask] >> level)
        level_start += height * width
    return encode_sparse_matrix(positions, plane_indices, values, tensor.shape[0])
