"""*Stencils*: functions of the 3x3 neighbourhoods of planes, for both numpy and a kernel.

Each takes a function for each plane, which gives its samples at an offset (dy, dx).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lfnf.kernels.emitter.buffers import Float32Buffer, UInt8Buffer
from lfnf.kernels.emitter.values import Value, call_intrinsic
from lfnf.kernels.render.convolution import iterate_vectors

type SampleGetter = Callable[[int, int], Any]
type Stencil = Callable[..., Any]

_SECTOR_SLOPE = math.tan(math.pi / 8)  # between an axial and a diagonal gradient direction


def _compute_differences(get_sample: SampleGetter) -> tuple[Any, Any]:
    return get_sample(1, 0) - get_sample(-1, 0), get_sample(0, 1) - get_sample(0, -1)


def compute_central_energy(get_sample: SampleGetter) -> Any:
    """Return the unscaled gy^2 + gx^2, by central differences."""
    gy, gx = _compute_differences(get_sample)
    return gy * gy + gx * gx


def compute_smoothed_energy(get_sample: SampleGetter, centre_weight: int = 1) -> Any:
    """Return the unscaled gy^2 + gx^2, by Prewitt's kernels or, with `centre_weight=2`, Sobel's."""
    falling, rising = (get_sample(1, dx) - get_sample(-1, -dx) for dx in (1, -1))
    gy, gx = _compute_differences(get_sample)
    gy, gx = centre_weight * gy + falling + rising, centre_weight * gx + falling - rising
    return gy * gy + gx * gx


def compute_gms(get_reference: SampleGetter, get_test: SampleGetter, stabiliser: float) -> Any:
    """Return the similarity of the magnitudes of Prewitt's unscaled gradients."""
    reference, test = compute_smoothed_energy(get_reference), compute_smoothed_energy(get_test)
    product = reference * test
    root = call_intrinsic("sqrt", product) if isinstance(product, Value) else np.sqrt(product)
    return (2 * root + stabiliser) / (reference + test + stabiliser)


def find_ridges(get_sample: SampleGetter, get_energy: SampleGetter) -> Any:
    """Return whether `compute_central_energy` has a maximum along the gradient."""

    def find_maxima(dy: int, dx: int) -> Any:
        return (energy > get_energy(-dy, -dx)) & (energy >= get_energy(dy, dx))

    (gy, gx), energy = _compute_differences(get_sample), get_energy(0, 0)
    is_horizontal = gy * gy <= gx * gx * _SECTOR_SLOPE**2
    is_vertical = gx * gx <= gy * gy * _SECTOR_SLOPE**2
    is_falling = gy * gx > 0
    diagonal = (is_falling & find_maxima(1, 1)) | (~is_falling & find_maxima(1, -1))
    axial = (is_horizontal & find_maxima(0, 1)) | (is_vertical & find_maxima(1, 0))
    return axial | (diagonal & ~(is_horizontal | is_vertical))


def evaluate_stencil(
    first: Float32Buffer,
    second: Float32Buffer,
    out: UInt8Buffer,
    row_length: Value,
    *,
    stencil: Stencil,
    input_count: int,
    **constants: float,
) -> None:
    """Store a boolean or a float in `out` for each sample of flat planes with all neighbours."""
    floats, start = out.take(Float32Buffer, 0, out.length >> 2), row_length + 1

    def create_getter(centre: Float32Buffer, size: int) -> SampleGetter:
        return lambda dy, dx: centre.load(dy * row_length + dx, size)

    for index, size in iterate_vectors(first.length - 2 * start):
        getters = [create_getter(each + start + index, size) for each in (first, second)]
        result = stencil(*getters[:input_count], **constants)
        (floats if result.dtype.kind == "f" else out)[start + index] = result
