"""Validating the arguments of a light field's methods, and allocating their results."""

import math
import numbers
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from lfnf.common.array_types import Array
from lfnf.common.indexing import AXIS_NAMES
from lfnf.common.validation import check_number
from lfnf.container.limits import Limits
from lfnf.errors import ArgumentError, BadIndexError

type Region = tuple[slice, slice]  # of y and x


def check_coordinate(axis: int, value: object, shape: Sequence[int]) -> float:
    """Return `value` as a float. Raises `BadIndexError` if it lies outside `shape[axis]`."""
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= shape[axis] - 1:
        raise BadIndexError(f"{AXIS_NAMES[axis]} {value} is outside 0 to {shape[axis] - 1}")
    return float(value)


def check_rays(rays: ArrayLike, shape: Sequence[int]) -> Array:
    """Return `rays` as a (..., 4) array.

    Raises `ArgumentError` for another shape or type, and `BadIndexError` for a ray outside `shape`.
    """
    requirement = "rays must be (n, 4) numbers: row, col, y, x"
    try:
        array = np.asarray(rays)
    except ValueError as error:
        raise ArgumentError(requirement) from error
    if array.shape[-1:] != (4,) or array.dtype.kind not in "iuf":
        raise ArgumentError(f"{requirement}; these are {array.shape} of {array.dtype}")
    if array.size:
        for axis in range(4):
            check_coordinate(axis, array[..., axis].min(), shape)
            check_coordinate(axis, array[..., axis].max(), shape)
    return array


def _resolve_region(region: Region, size: Sequence[int]) -> list[range]:
    with suppress(TypeError, ValueError):
        if all(isinstance(span, slice) and span.step in (None, 1) for span in region):
            return [range(length)[span] for length, span in zip(size, region, strict=True)]
    raise ArgumentError(f"region must be two slices with no step, y and x, not {region!r}")


def get_pixel_centres(
    size: Sequence[int], shrink: object, region: Region | None = None
) -> list[NDArray[np.float64]]:
    """Return, for each axis, the centres of the runs of `shrink` pixels that cover `region`.

    `region` slices an image of `size`, and is by default all of it. Raises `ArgumentError` if it is
    not two slices, or if `shrink` is not a positive integer.
    """
    step = int(check_number("shrink", shrink, 1, is_integer=True))
    centres = []
    for span in map(range, size) if region is None else _resolve_region(region, size):
        starts = np.arange(span.start, span.stop, step)
        centres.append((starts + np.minimum(starts + step, span.stop) - 1) / 2)
    return centres


def get_result_dtype(
    native_dtype: np.dtype[Any], dtype: DTypeLike | None, out: Array | None
) -> np.dtype[Any]:
    """Return `dtype`, else that of `out`, else `native_dtype`.

    Raises `ArgumentError` unless the result is `native_dtype` or a floating-point type.
    """
    try:
        result_dtype = np.dtype(dtype if dtype is not None else getattr(out, "dtype", native_dtype))
    except TypeError as error:
        raise ArgumentError(f"dtype must be a numpy dtype, not {dtype!r}") from error
    if result_dtype != native_dtype and result_dtype.kind != "f":
        raise ArgumentError(f"dtype must be {native_dtype} or floating point, not {result_dtype}")
    return result_dtype


@dataclass(frozen=True)
class CallLimits:
    """The limits on the time and memory of one call, for one file."""

    limits: Limits
    multiply_adds_per_ray: int

    def check_ray_count(self, ray_count: int) -> None:
        """Raise `LimitError` if rendering `ray_count` rays exceeds `Limits.call_work`."""
        self.limits.enforce("call_work", ray_count * self.multiply_adds_per_ray)

    def prepare_buffer(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], out: Array | None
    ) -> Array:
        """Return `out`, or a new array of `shape` and `dtype` if it is None.

        Raises `ArgumentError` if `out` does not match, and `LimitError` if a new array would
        exceed `Limits.result_bytes`.
        """
        if out is None:
            self.limits.enforce("result_bytes", math.prod(shape) * dtype.itemsize)
            return np.empty(shape, dtype)
        if (
            not isinstance(out, np.ndarray)
            or (out.shape, out.dtype) != (shape, dtype)
            or not out.flags.writeable
        ):
            raise ArgumentError(f"out must be a writable array of shape {shape} and type {dtype}")
        return out
