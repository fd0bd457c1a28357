"""numpy's indexing, for light fields that produce their samples on demand."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import EllipsisType
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lfnf.common.array_types import Array, Ints, Shape
from lfnf.errors import ArgumentError, BadIndexError

AXIS_NAMES = ("row", "col", "y", "x", "channel")
CHANNEL_AXIS = 4
# Elements of the block for each selected one. Above this, index arrays count as scattered.
MIN_SCATTERED_SPARSITY = 16

type Integer = int | np.integer[Any]
type AxisIndex = SupportsIndex | slice | EllipsisType | Sequence[Any] | Array | None
type IndexKey = AxisIndex | tuple[AxisIndex, ...]  # anything that indexes a numpy array
type SampleKey = tuple[Integer, Integer, Integer, Integer, Integer]  # selects one sample
type SampleScalar = np.unsignedinteger[Any]  # uint8 up to 8 bits, else uint16
type SampleArray = NDArray[np.unsignedinteger[Any]]


@dataclass(frozen=True)
class Selection:
    """A parsed key: `array[key]` equals `array[np.ix_(*axis_indices)][block_key]`.

    The intermediate five-dimensional array is called the block.
    """

    axis_indices: list[Ints]  # ascending, for each of row, col, y and x
    block_key: tuple[Any, ...]

    @property
    def block_shape(self) -> tuple[int, ...]:
        """The block's shape without its channel axis."""
        return tuple(map(len, self.axis_indices))

    @property
    def is_scattered(self) -> bool:
        """Whether index arrays select only a small fraction of the block."""
        arrays = [index for index in self.block_key if isinstance(index, np.ndarray) and index.ndim]
        spanned_count = math.prod(int(array.max(initial=0)) + 1 for array in arrays)
        return (
            len(arrays) > 1 and spanned_count > MIN_SCATTERED_SPARSITY * np.broadcast(*arrays).size
        )

    def get_block_view(self, result: Array, channels: int) -> Array | None:
        """Return a view of `result` in the block's shape, if the key only drops or adds axes."""
        shape = *self.block_shape, channels
        is_ascending = all(
            not isinstance(index, slice) or (index.step or 1) > 0 for index in self.block_key
        )
        if not is_ascending or not result.size or result.size != math.prod(shape):
            return None
        unit_axes = [axis for axis, size in enumerate(shape) if size == 1]
        return np.expand_dims(result.squeeze(), unit_axes)

    def get_coordinates(self, channels: int) -> list[Ints]:
        """Return the row, col, y, x and channel of each element, in the result's shape."""
        grids = np.broadcast_arrays(*np.ix_(*self.axis_indices, np.arange(channels)))
        return [grid[self.block_key] for grid in grids]


def _is_mask(index: object) -> bool:
    return isinstance(index, np.ndarray) and index.dtype == bool


def _count_indexed_axes(index: Any) -> int:
    if _is_mask(index):
        return index.ndim
    return 0 if index is None or index is Ellipsis else 1


def _assign_axes(key: object, shape: Sequence[int]) -> list[tuple[int | None, Any]]:
    """Return each index of `key` with its axis, or None if it has none. Masks become arrays."""
    indices: list[Any] = [
        index
        if index is None or index is Ellipsis or isinstance(index, slice)
        else np.asarray(index)
        for index in (key if isinstance(key, tuple) else (key,))
    ]
    ellipsis_count = sum(index is Ellipsis for index in indices)
    omitted_axis_count = len(shape) - sum(map(_count_indexed_axes, indices))
    if omitted_axis_count < 0 or ellipsis_count > 1:
        raise BadIndexError(f"a light field takes at most five indices: {', '.join(AXIS_NAMES)}")
    if omitted_axis_count and not ellipsis_count:
        indices.append(Ellipsis)
    result: list[tuple[int | None, Any]] = []
    axis = 0
    for index in indices:
        if index is Ellipsis and omitted_axis_count:
            axis_indices: Sequence[Any] = [slice(None)] * omitted_axis_count
        elif not _count_indexed_axes(index):
            result.append((None, index))
            continue
        elif _is_mask(index):
            if index.shape != tuple(shape[axis : axis + index.ndim]):
                raise BadIndexError(
                    f"a mask of shape {index.shape} does not match "
                    f"the axes from {AXIS_NAMES[axis]} on"
                )
            axis_indices = index.nonzero()
        else:
            axis_indices = [index]
        result += enumerate(axis_indices, axis)
        axis += len(axis_indices)
    return result


def _normalise_indices(indices: Array, axis: int, size: int) -> Ints:
    """Return `indices` in the range 0 to `size` - 1. Raises `BadIndexError`."""
    if indices.size and indices.dtype.kind not in "iu":
        raise BadIndexError(
            f"a {AXIS_NAMES[axis]} index must be an integer; view() and pixels() take fractions"
        )
    if (outside := indices[(indices < -size) | (indices >= size)]).size:
        raise BadIndexError(f"{AXIS_NAMES[axis]} {outside.flat[0]} is outside 0 to {size - 1}")
    return indices.astype(np.int64) % size


def parse_key(key: object, shape: Sequence[int]) -> Selection:
    """Parse a numpy `key` for a light field of five-dimensional `shape`.

    Raises `BadIndexError` if numpy would reject it.
    """
    axis_indices, block_key = [], []
    try:
        for axis, index in _assign_axes(key, shape):
            if axis is None:
                block_key.append(index)
            elif isinstance(index, slice):
                axis_indices.append(np.sort(np.arange(shape[axis])[index]))
                is_descending = index.step is not None and operator.index(index.step) < 0
                block_slice = slice(None, None, -1 if is_descending else 1)
                block_key.append(index if axis == CHANNEL_AXIS else block_slice)
            else:
                normalised = _normalise_indices(index, axis, shape[axis])
                unique_indices, inverse = np.unique(normalised, return_inverse=True)
                axis_indices.append(unique_indices)
                block_index = normalised if axis == CHANNEL_AXIS else inverse.reshape(index.shape)
                block_key.append(block_index if index.ndim else int(block_index))
        np.broadcast_shapes(*(index.shape for index in block_key if isinstance(index, np.ndarray)))
    except (TypeError, ValueError) as error:
        raise BadIndexError(f"bad index: {error}") from error
    return Selection(axis_indices[:CHANNEL_AXIS], tuple(block_key))


class ArrayLikeField(ABC):
    """A (rows, cols, height, width, channels) array whose samples are produced on demand.

    `lfnf.read` and `lfnf.open` return subclasses.
    """

    shape: Shape
    bit_depth: int
    input_paths: tuple[Path, ...] = ()  # absolute, of every local file that it reads
    ndim = 5

    @overload
    def __getitem__(self, key: SampleKey) -> SampleScalar: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, key: IndexKey) -> SampleArray: ...
    @abstractmethod
    def __getitem__(self, key: IndexKey) -> SampleScalar | SampleArray:
        """Return what numpy would for `key`. Raises `BadIndexError` where numpy would fail."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return get_sample_dtype(self.bit_depth)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("a light field cannot become an array without a copy")
        return np.asarray(self[...], dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {describe_shape(self.shape, self.bit_depth)}>"


def has_alpha(channels: int) -> bool:
    """Return whether the last of this many channels is alpha."""
    return channels in (2, 4)


def get_sample_dtype(bit_depth: int) -> np.dtype[Any]:
    """Return the unsigned integer type that stores samples of `bit_depth` bits."""
    return np.dtype(np.uint8 if bit_depth <= 8 else np.uint16)


def describe_shape(shape: Sequence[int], bit_depth: int) -> str:
    """Return a one-line description of a light field of five-dimensional `shape`."""
    colours = ("grey", "grey and alpha", "RGB", "RGBA")[shape[4] - 1]
    rows, cols, height, width = shape[:4]
    return f"{rows}x{cols} views, {width} wide and {height} high, {colours}, {bit_depth} bits"
