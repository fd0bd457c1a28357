"""Arrays in files, whose shape and type are known before any sample is read."""

import functools
import math
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lfnf.common import files
from lfnf.common.array_types import Array
from lfnf.common.temporary_arrays import check_free_space, open_temporary_file
from lfnf.sources.file_guard import FileGuard
from lfnf.sources.read_errors import translate_read_errors

COPY_BLOCK_BYTES = 1 << 26  # read at a time into a temporary file
SCAN_BLOCK_BYTES = 1 << 22  # read at a time to infer the bit depth
MAX_BLOCK_CHUNKS = 1 << 12  # HDF5 spends time and memory on each chunk, however small
MAX_SCANNED_CHUNKS = 1 << 17  # to infer the bit depth
ArrayShape = tuple[int, ...]
Window = tuple[slice, ...]  # each with a start and a stop
ViewReader = Callable[[ArrayShape], Array]  # takes the indices of the view axes


def compute_once[Result](function: Callable[[], Result]) -> Callable[[], Result]:
    """Cache the result of `function`. Concurrent callers wait for the first."""
    lock, cached_function = threading.Lock(), functools.cache(function)

    def get_result() -> Result:
        with lock:
            return cached_function()

    return get_result


def _split_window(
    window: Window,
    chunk_shape: ArrayShape,
    max_size: float,
    choose_axis: Callable[[list[int]], int],
) -> Iterator[Window]:
    """Bisect `window` at chunk boundaries into blocks of one chunk or at most `max_size` samples.

    `choose_axis` receives the extent of each axis, or 0 if it cannot be split.
    """
    chunk_ranges = [
        range(span.start // size, -(-span.stop // size))
        for span, size in zip(window, chunk_shape, strict=True)
    ]
    shape = _get_shape(window)
    extents = [
        size if len(chunks) > 1 else 0 for size, chunks in zip(shape, chunk_ranges, strict=True)
    ]
    if math.prod(shape) <= max_size or not any(extents):
        yield window
        return
    axis = choose_axis(extents)
    middle = chunk_ranges[axis][len(chunk_ranges[axis]) // 2] * chunk_shape[axis]
    for half in (slice(window[axis].start, middle), slice(middle, window[axis].stop)):
        half_window = (*window[:axis], half, *window[axis + 1 :])
        yield from _split_window(half_window, chunk_shape, max_size, choose_axis)


def _get_shape(window: Window) -> ArrayShape:
    return tuple(span.stop - span.start for span in window)


class TransposedArray:
    """An array with its axes in another order, which is read by integers and slices."""

    def __init__(self, array: Any, order: tuple[int, ...]) -> None:
        self._array, self._order = array, order
        self.shape, self.dtype = tuple(array.shape[axis] for axis in order), array.dtype

    def __getitem__(self, key: tuple[int | slice, ...]) -> Array:
        keys = dict(zip(self._order, key, strict=False))
        block = self._array[tuple(keys.get(axis, slice(None)) for axis in sorted(self._order))]
        remaining_axes = [axis for axis in self._order if not isinstance(keys.get(axis), int)]
        return np.transpose(block, [sorted(remaining_axes).index(axis) for axis in remaining_axes])


class FileArray:
    """An array whose views can be read directly. `open_array` returns an object to index."""

    def __init__(
        self,
        path: Path,
        guard: FileGuard,
        shape: ArrayShape,
        dtype: np.dtype[Any],
        open_array: Callable[[], Any],
        chunk_shape: ArrayShape = (),
    ) -> None:
        self.path, self.guard, self.shape, self.dtype = path, guard, shape, dtype
        self._open_array, self._chunk_shape = open_array, chunk_shape or (1,) * len(shape)
        self._chunk_size = math.prod(chunk_shape) if chunk_shape else math.inf

    def _get_block_size(self, byte_count: int) -> float:
        return min(byte_count // self.dtype.itemsize, MAX_BLOCK_CHUNKS * self._chunk_size)

    def _read_block(self, key: tuple[int | slice, ...]) -> Array:
        with translate_read_errors(self.path), self.guard:
            return np.array(self._open_array()[key], order="C")

    def iterate_blocks(self) -> Iterator[Array]:
        """Yield the samples in small blocks, up to `MAX_SCANNED_CHUNKS` chunks of them."""
        remaining_size = MAX_SCANNED_CHUNKS * self._chunk_size
        for block in _split_window(
            tuple(slice(0, size) for size in self.shape),
            self._chunk_shape,
            self._get_block_size(SCAN_BLOCK_BYTES),
            lambda extents: int(np.flatnonzero(extents)[0]),
        ):
            yield self._read_block(block)
            if (remaining_size := remaining_size - math.prod(_get_shape(block))) <= 0:
                return

    def transpose(self, order: tuple[int, ...]) -> FileArray:
        """Return the array with its axes in `order`. Its views are then scattered in the file."""
        return RechunkedArray(
            self.path,
            self.guard,
            tuple(self.shape[axis] for axis in order),
            self.dtype,
            lambda: TransposedArray(self._open_array(), order),
            tuple(self._chunk_shape[axis] for axis in order if self._chunk_size < math.inf),
        )

    def open_window(self, views: Window, crop: Window) -> ViewReader:
        """Return a reader of `crop`, for the views within `views`. This reads no samples."""
        return lambda indices: self._read_block((*indices, *crop))


class LoadedArray(FileArray):
    """An array that can only be read whole, which `load_array` does once, on first use."""

    def __init__(
        self,
        path: Path,
        guard: FileGuard,
        shape: ArrayShape,
        dtype: np.dtype[Any],
        load_array: Callable[[], Array],
    ) -> None:
        def load_unchanged() -> Array:
            with translate_read_errors(path), guard:
                return load_array()

        super().__init__(path, guard, shape, dtype, compute_once(load_unchanged))

    def _read_block(self, key: tuple[int | slice, ...]) -> Array:
        return np.array(self._open_array()[key], order="C")


class RechunkedArray(FileArray):
    """An array whose chunks span views, so the selected window is copied to a temporary file."""

    def open_window(self, views: Window, crop: Window) -> ViewReader:
        channels = (slice(0, size) for size in self.shape[len(views) + len(crop) :])
        window = (*views, *crop, *channels)
        byte_count = math.prod(_get_shape(window)) * self.dtype.itemsize
        check_free_space(None, byte_count)
        get_copy = compute_once(lambda: self._copy_window(window, byte_count))

        def read_view(indices: ArrayShape) -> Array:
            offsets = tuple(index - span.start for index, span in zip(indices, views, strict=True))
            return np.array(get_copy()[offsets])

        return read_view

    def _copy_window(self, window: Window, byte_count: int) -> Array:
        with open_temporary_file(None, byte_count) as file:
            files.preallocate_file(file, byte_count)
            file.flush()
            copy = np.memmap(file, self.dtype, "r+", shape=_get_shape(window))
        max_size = self._get_block_size(COPY_BLOCK_BYTES)
        with translate_read_errors(self.path), self.guard:
            for block in _split_window(
                window, self._chunk_shape, max_size, lambda extents: int(np.argmax(extents))
            ):
                destination = tuple(
                    slice(span.start - outer.start, span.stop - outer.start)
                    for span, outer in zip(block, window, strict=True)
                )
                copy[destination] = self._open_array()[block]
        return copy
