"""Linear filters, gradients and padding for (n, height, width) stacks of planes."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lfnf.common.array_types import Array
from lfnf.kernels import calls
from lfnf.kernels.metrics.filters import MIN_WIDTH, correlate_planes
from lfnf.kernels.metrics.stencils import Stencil, evaluate_stencil
from lfnf.metrics.planes import Planes


def _has_kernels(planes: Planes) -> bool:
    return planes.dtype == np.float32 and calls.find_library() is not None


def create_gaussian_filter(sigma: float, radius: int) -> Array:
    """Return `2 * radius + 1` taps that sum to 1. `sigma` and `radius` are in samples."""
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return taps / taps.sum()


def filter_planes(
    planes: Planes, vertical_filter: ArrayLike, horizontal_filter: ArrayLike
) -> Planes:
    """Return the separable correlation of `planes` with two 1-D filters, with repeated borders."""
    vertical_taps, horizontal_taps = (
        np.asarray(taps, planes.dtype) for taps in (vertical_filter, horizontal_filter)
    )
    if _has_kernels(planes) and planes.shape[2] >= MIN_WIDTH:
        inputs = np.ascontiguousarray(planes), vertical_taps, horizontal_taps
        out = np.empty(planes.shape, planes.dtype)
        calls.call_kernel(correlate_planes, *inputs, out, *planes.shape[1:])
        return out
    from scipy.ndimage import correlate1d  # slow to import

    filtered = correlate1d(planes, vertical_taps, 1, mode="nearest")
    return np.asarray(correlate1d(filtered, horizontal_taps, 2, mode="nearest"))


def fill_border(padded: Planes, repeat_border: bool) -> None:
    """Set the outermost samples of each plane to their inner neighbours, or to zero."""
    if repeat_border:
        padded[:, 0], padded[:, -1] = padded[:, 1], padded[:, -2]
        padded[..., 0], padded[..., -1] = padded[..., 1], padded[..., -2]
    else:
        padded[:, 0] = padded[:, -1] = padded[..., 0] = padded[..., -1] = 0


def pad_planes(planes: Planes, repeat_border: bool) -> Planes:
    """Return (n, height + 2, width + 2), padded with zeros unless `repeat_border` is set."""
    padded = np.empty((len(planes), planes.shape[1] + 2, planes.shape[2] + 2), planes.dtype)
    padded[:, 1:-1, 1:-1] = planes
    fill_border(padded, repeat_border)
    return padded


def shift_flat(padded: Planes, dy: int = 0, dx: int = 0) -> Array:
    """Return a 1-D view of contiguous, padded planes, moved by at most one sample along each axis.

    Unmoved, it runs from the first sample within the padding to the last. numpy is about twice as
    fast on such a view as on a 3-D slice.
    """
    row_length = padded.shape[2]
    start, offset = row_length + 1, dy * row_length + dx
    return padded.reshape(-1, copy=False)[start + offset : padded.size - start + offset]


def get_neighbours(planes: Planes, repeat_border: bool) -> tuple[Planes, Planes, Planes, Planes]:
    """Return the samples above, below, left and right of each sample, padded by `pad_planes`."""
    padded = pad_planes(planes, repeat_border)
    return padded[:, :-2, 1:-1], padded[:, 2:, 1:-1], padded[:, 1:-1, :-2], padded[:, 1:-1, 2:]


def compute_central_differences(planes: Planes) -> tuple[Planes, Planes]:
    """Return the unscaled vertical and horizontal gradients, with repeated borders."""
    above, below, left, right = get_neighbours(planes, repeat_border=True)
    return below - above, right - left


def apply_stencil(
    stencil: Stencil, *padded: Planes, dtype: DTypeLike | None = None, **constants: float
) -> Planes:
    """Return `stencil` of one or two stacks from `pad_planes`, padded with zeros.

    `dtype` is that of the stencil's result, if it differs from that of the planes.
    """
    first, second = padded[0], padded[-1]
    out = np.empty(first.shape, dtype or first.dtype)
    if _has_kernels(first):
        arguments = first, second, out.view(np.uint8), first.shape[2]
        calls.call_kernel(
            evaluate_stencil, *arguments, stencil=stencil, input_count=len(padded), **constants
        )
    else:
        shift_flat(out)[:] = stencil(*(partial(shift_flat, each) for each in padded), **constants)
    fill_border(out, repeat_border=False)
    return out
