"""A light field whose views are read on demand."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, overload

import numpy as np

from lfnf.common import indexing
from lfnf.common.array_types import Array
from lfnf.common.colour_spaces import get_peak
from lfnf.common.threads import map_in_parallel
from lfnf.errors import (
    BadIndexError,
    LfnfError,
    SourceError,
    add_source_name,
    convert_memory_error,
)
from lfnf.sources.entries import Entry

Meta = dict[str, Any]
ViewLoader = Callable[[int, int], Array]  # from row and col to (height, width, channels)
CameraLocator = Callable[[int, int], Sequence[float]]  # from row and col to y and x, in views
# Passes through an iterator with a known item count, and reports progress.
ProgressWrapper = Callable[[Iterator[Any], int], Iterator[Any]]
# How far float samples may lie outside 0..1 and be clipped, as resampling overshoots a little.
MAX_FLOAT_OVERSHOOT = 0.1  # of any sample
MAX_RMS_FLOAT_OVERSHOOT = 0.002  # of a view; half a step at 8 bits


@dataclass(frozen=True)
class Viewpoints:
    """A light field at any row and col within its grid, for quilts and sweeps."""

    render_view: Callable[[float, float], Array]
    locate_camera: Callable[[float, float], Sequence[float]]


@contextmanager
def name_source_in_errors(name: str) -> Iterator[None]:
    """Make each `LfnfError` name the source, once, and report `MemoryError` as `LimitError`."""
    try:
        yield
    except MemoryError as error:
        raise add_source_name(convert_memory_error(error), name or None) from error
    except LfnfError as error:
        if name and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", str(error)):
            error.source_name = name
        add_source_name(error, name or None)
        raise


class Source(indexing.ArrayLikeField):
    """A read-only, lazy integer array of shape (rows, cols, height, width, channels)."""

    def __init__(
        self,
        shape: Sequence[int],
        bit_depth: int,
        load: ViewLoader,
        meta: Meta | None = None,
        origin: str = "",
        input_paths: Iterable[Path] = (),
        name: str = "",
    ) -> None:
        """Wrap a function that loads one view.

        Args:
            shape: (rows, cols, height, width, channels).
            bit_depth: Bits per sample, 1 to 16.
            load: `load(row, col)` returns (height, width, channels) integers, or floats in 0..1.
                Several threads may call it at once.
            meta: JSON-compatible metadata.
            origin: A short description of the layout that was detected.
            input_paths: The absolute paths of the local files that `load` reads.
            name: The prefix of error messages.
        """
        rows, cols, height, width, channels = map(int, shape)
        self.shape, self.bit_depth = (rows, cols, height, width, channels), bit_depth
        self.meta: Meta = meta or {}
        self.origin, self.name, self._load_view = origin, name, load
        self.locate_camera: CameraLocator | None = None  # if the direction of its axes is known
        self.view_paths: Mapping[int, Entry] = {}  # by row-major index, if each view has a file
        self.input_paths = tuple(dict.fromkeys(input_paths))
        self._get_cached_view = functools.lru_cache(1)(self.view)

    def derive(self, shape: Sequence[int], load: ViewLoader, description: str) -> Source:
        """Return a source of `shape` whose `load` transforms this one's views.

        It inherits the depth, metadata, cameras, paths and name. `description` is appended to
        `origin`.
        """
        origin = ", ".join(filter(None, [self.origin, description]))
        source = Source(
            shape, self.bit_depth, load, dict(self.meta), origin, self.input_paths, self.name
        )
        source.locate_camera = self.locate_camera
        return source

    def view(self, row: int, col: int) -> Array:
        """Return one view as (height, width, channels). The caller must not modify it.

        Raises `BadIndexError` if `row` or `col` is outside the grid, and `SourceError` if the view
        is damaged or its samples do not fit `bit_depth`.
        """
        with name_source_in_errors(self.name):
            rows, cols = self.shape[:2]
            if not (-rows <= row < rows and -cols <= col < cols):
                raise BadIndexError(f"view {row},{col} is outside the {rows}x{cols} grid")
            return self._load_samples(row % rows, col % cols)

    def _load_samples(self, row: int, col: int) -> Array:
        view, peak = self._load_view(row, col), get_peak(self.bit_depth)
        if view.dtype == self.dtype and self.bit_depth in (8, 16):
            return view
        minimum, maximum = view.min(), view.max()
        name = self.view_paths.get(row * self.shape[1] + col, f"view {row},{col}")
        if view.dtype.kind == "f":
            if np.isnan(minimum):
                raise SourceError(f"float samples must lie in 0..1, but {name} has NaN")
            clipped = np.clip(view, 0, 1, dtype=np.float64)
            if not 0 <= minimum <= maximum <= 1 and not (
                -MAX_FLOAT_OVERSHOOT <= minimum <= maximum <= 1 + MAX_FLOAT_OVERSHOOT
                and np.square(view - clipped).mean() <= MAX_RMS_FLOAT_OVERSHOOT**2
            ):
                raise SourceError(
                    f"float samples must lie in 0..1, but {name} ranges from {minimum:g} to "
                    f"{maximum:g}; give --float-max X (float_max=), such as 255, "
                    "to scale 0..X to the full range and clip the rest"
                )
            view = np.rint(clipped * peak)
        elif minimum < 0 or maximum > peak:
            raise SourceError(
                f"{name} ranges from {minimum} to {maximum}, "
                f"which does not fit {self.bit_depth} bits; "
                "check --bit-depth (bit_depth=)"
            )
        return view.astype(self.dtype)

    def iterate_views(self) -> Iterator[Array]:
        """Yield every view in row-major order. Views are loaded in parallel."""
        return map_in_parallel(lambda position: self.view(*position), np.ndindex(self.shape[:2]))

    @overload
    def __getitem__(self, key: indexing.SampleKey) -> indexing.SampleScalar: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, key: indexing.IndexKey) -> indexing.SampleArray: ...
    def __getitem__(self, key: indexing.IndexKey) -> indexing.SampleScalar | indexing.SampleArray:
        selection = indexing.parse_key(key, self.shape)
        rows, cols, ys, xs = selection.axis_indices
        block = np.empty((*selection.block_shape, self.shape[4]), self.dtype)
        positions = list(product(rows.tolist(), cols.tolist())) if block.size else []
        views = (
            [self._get_cached_view(*positions[0])]
            if len(positions) == 1
            else map_in_parallel(lambda position: self.view(*position), positions)
        )
        is_full_view = block.shape[2:4] == self.shape[2:4]
        for index, view in enumerate(views):
            block[divmod(index, len(cols))] = view if is_full_view else view.take(ys, 0).take(xs, 1)
        return block[selection.block_key]
