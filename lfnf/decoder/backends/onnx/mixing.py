"""Computing the samples of a plane window from sparse tiles."""

import numpy as np
from scipy.sparse import coo_array

from lfnf.coding import wavelet
from lfnf.coding.plane_tensors import Tiling
from lfnf.common.array_types import Array, Floats
from lfnf.decoder.backends.onnx.tile_decoder import SparseTiles
from lfnf.decoder.tensors.windows import PlaneWindow

# Positions per non-zero coefficient. Above this, scattering a tile is faster than multiplying it.
MIN_SCATTER_SPARSITY = 10

Mixer = Floats | range  # (rank, channels) weights, or a range of planes to leave unmixed


def _count_channels(mixer: Mixer) -> int:
    return len(mixer) if isinstance(mixer, range) else mixer.shape[1]


def _scatter_tile(
    tile: coo_array, tile_width: int, mixer: Mixer, origin: tuple[int, int], out: Floats
) -> None:
    """Add `tile` to `out` at `origin`, in time proportional to its non-zero coefficients."""
    positions, plane_indices, values = tile.row, tile.col, tile.data
    if isinstance(mixer, range):
        selection = np.flatnonzero((plane_indices >= mixer.start) & (plane_indices < mixer.stop))
        positions, values = positions[selection], values[selection]
        plane_indices = plane_indices[selection] - mixer.start
    offsets = np.divmod(positions, tile_width)
    y, x = (offset + start for offset, start in zip(offsets, origin, strict=True))
    selection = np.flatnonzero((y >= 0) & (y < out.shape[1]) & (x >= 0) & (x < out.shape[2]))
    positions = y[selection] * out.shape[2] + x[selection]
    plane_indices, values = plane_indices[selection], values[selection]
    if isinstance(mixer, range):
        out.reshape(len(out), -1)[plane_indices, positions] = values
        return
    for channel, weights in zip(out, mixer.T, strict=True):
        np.add.at(channel.reshape(-1), positions, values * weights[plane_indices])


def _mix_tier(
    tiles: SparseTiles, window: PlaneWindow, mixer: Mixer, tiling: Tiling, support: wavelet.Window
) -> Floats:
    """Return the (channels, height, width) mixed coefficients of one tier within `support`."""
    (top, bottom), (left, right) = support
    result = np.zeros((_count_channels(mixer), bottom - top, right - left), np.float32)
    for tile_index in tiling.find_overlapping_tiles(support):
        if (tile := tiles[window.get_tile_key(tile_index)]) is None:
            continue
        y, x = tiling.get_tile_origin(tile_index)
        if isinstance(mixer, range) or tile.nnz * MIN_SCATTER_SPARSITY < tile.shape[0]:
            _scatter_tile(tile, tiling.tile_shape.size[1], mixer, (y - top, x - left), result)
            continue
        planes = (tile @ mixer).T.reshape(-1, *tiling.tile_shape.size)
        overlap = planes[:, max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
        target = result[:, max(y - top, 0) :, max(x - left, 0) :]
        target[:, : overlap.shape[1], : overlap.shape[2]] = overlap
    return result


def compute_window_samples(
    filters: wavelet.Filters[Array], window: PlaneWindow, tiles: SparseTiles, mixer: Mixer
) -> Floats:
    """Return the (channels, *window.shape) samples of the planes that `mixer` mixes or selects.

    `tiles` must hold `window.tile_keys`. Mixing precedes the inverse wavelet transform, so its cost
    is proportional to the non-zero coefficients.
    """
    if (clipped_bounds := window.clipped_bounds) is None:
        return np.zeros((_count_channels(mixer), *window.shape), np.float32)
    tiers_by_level = {}
    for tiling, tier_support in window.support_windows:
        mixed = _mix_tier(tiles, window, mixer, tiling, tier_support)
        for level in tiling.levels:
            tiers_by_level[level] = mixed, tier_support, level - tiling.finest_level

    def get_coefficients(level: int, support: wavelet.Window) -> Floats:
        mixed, tier_support, depth = tiers_by_level[level]
        y_slice, x_slice = (
            slice((start << depth) - tier_start, (stop << depth) - tier_start, 1 << depth)
            for (start, stop), (tier_start, _) in zip(support, tier_support, strict=True)
        )
        return mixed[:, y_slice, x_slice]

    levels = range(window.level, window.tensor.level_count)
    samples = wavelet.synthesise_window(
        filters, get_coefficients, window.tensor.shape, levels, clipped_bounds
    )
    if window.level:
        samples = samples / np.float32(1 << window.level)
    if clipped_bounds == window.bounds:
        return samples
    padded = np.zeros((len(samples), *window.shape), np.float32)
    top, left = (clipped_bounds[axis][0] - window.bounds[axis][0] for axis in (0, 1))
    padded[:, top : top + samples.shape[1], left : left + samples.shape[2]] = samples
    return padded
