"""Plane windows: the samples of a tensor's planes that rays within a box of pixels can reach."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from lfnf.coding import wavelet
from lfnf.coding.plane_tensors import FilteredPlaneTensor, PlaneTensor, Tiling
from lfnf.common.array_types import Array, Floats, Ints
from lfnf.container.header import Header
from lfnf.decoder.tensors.corrections import get_input_window
from lfnf.decoder.tensors.mixtures import find_displacement_sources, find_mixtures
from lfnf.decoder.tensors.tile_store import TileKey, TileStore
from lfnf.program.ops import Sample, ValueIndex

type Box = tuple[tuple[float, float], tuple[float, float]]  # inclusive ranges of y and x, in pixels

# Samples. Narrowed windows end on multiples of this, so that they share their cached filters.
WINDOW_ALIGNMENT = 4
MAX_PREVIEW_ERROR_RATIO = 1.5  # of a shrunk image's quantisation step to a full-size one's
MAX_TWO_PHASE_GROUPS = 4  # with more groups of rays, most of the tiles are needed in any case
MIN_TWO_PHASE_FETCH_BYTES = 50_000  # a smaller fetch does not repay the additional round trip


def get_window_level(header: Header, op: Sample, shrink: int) -> int:
    """Return the finest wavelet level of `op` that an image `shrink` times smaller can show."""
    level = max(shrink // op.spacing, 1).bit_length() - 1
    return level and min(level, header.plane_tensors[op.planes].level_count - 1)


def get_last_pass(tensor: PlaneTensor, level: int) -> int:
    """Return the index of the last pass that an image from the wavelet `level` on uses.

    Each omitted level halves the quantisation error. So an image that skips the finest tier of
    optional planes also skips the passes that would make it more precise than a full-size one.
    """
    if tensor.required or level < tensor.tiers[0].levels:
        return len(tensor.passes) - 1
    max_divisor = MAX_PREVIEW_ERROR_RATIO * 2**level
    return next(index for index, plan in enumerate(tensor.passes) if plan.divisor <= max_divisor)


@dataclass(frozen=True)
class PlaneWindow:
    """A rectangle of samples in the planes that `op` reads."""

    op: Sample
    tensor: PlaneTensor
    level: int  # the wavelet level: above 0 for an image too small to show the finer ones
    bounds: wavelet.Window  # in samples of `level`; it may extend into the zeros around the plane

    @staticmethod
    def from_box(
        header: Header, op: Sample, box: Box, shrink: int = 1, should_trim: bool = True
    ) -> PlaneWindow:
        """Return the window that `op` can reach from `box`, in an image `shrink` times smaller.

        With `should_trim`, the window stops where only zeros follow.
        """
        tensor = header.plane_tensors[op.planes]
        level = get_window_level(header, op, shrink)
        spacing = op.spacing << level
        apron = 0 if level else wavelet.get_apron_samples(op.combined_taps)
        spans = []
        for axis, size in enumerate(wavelet.get_level_shape(tensor.shape, level)):
            low, high = (position - op.origin[axis] for position in box[axis])
            start = math.floor((low - op.reach[axis]) / spacing) - apron
            stop = math.floor((high + op.reach[axis]) / spacing) + 2 + apron
            if should_trim:
                start = min(max(start, -2 * apron - 2), size)
                stop = max(min(stop, size + 2 * apron + 1), start + 2 * apron + 2)
            spans.append((start, stop))
        return PlaneWindow(op, tensor, level, (spans[0], spans[1]))

    def narrow_bounds(self, box: Array, displacement_bounds: Floats) -> PlaneWindow:
        """Return the part of this window that `box` reaches within `displacement_bounds`.

        Both are (2, 2), in pixels: the minimum and maximum of y, then of x.
        """
        reach = np.array(self.op.reach)[:, None]
        margin = wavelet.get_apron_samples(self.op.combined_taps) + 1
        displaced_box = box + np.clip(displacement_bounds, -reach, reach)
        if not np.isfinite(displaced_box).all():
            return self
        spans = []
        for (low, high), origin, (min_start, max_stop) in zip(
            displaced_box.tolist(), self.op.origin, self.bounds, strict=True
        ):
            start = math.floor((low - origin) / self.spacing) - margin
            stop = math.floor((high - origin) / self.spacing) + 2 + margin
            start -= start % WINDOW_ALIGNMENT
            stop += -stop % WINDOW_ALIGNMENT
            start = max(min(start, max_stop - 2 * margin), min_start)
            spans.append((start, min(max(stop, start + 2 * margin), max_stop)))
        return replace(self, bounds=(spans[0], spans[1]))

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width, in samples."""
        return self.bounds[0][1] - self.bounds[0][0], self.bounds[1][1] - self.bounds[1][0]

    @property
    def rank(self) -> int:
        """The number of planes."""
        return self.tensor.shape[0]

    @property
    def spacing(self) -> int:
        """The distance between samples, in pixels."""
        return self.op.spacing << self.level

    @property
    def origin(self) -> Ints:
        """The (y, x) position of the first sample, in pixels."""
        return np.add(
            self.op.origin, [self.bounds[0][0] * self.spacing, self.bounds[1][0] * self.spacing]
        )

    @cached_property
    def clipped_bounds(self) -> wavelet.Window | None:
        """The part of `bounds` within the plane, or None if that is empty."""
        plane_size = wavelet.get_level_shape(self.tensor.shape, self.level)
        y_span, x_span = (
            (max(start, 0), min(stop, size))
            for (start, stop), size in zip(self.bounds, plane_size, strict=True)
        )
        return (y_span, x_span) if y_span[0] < y_span[1] and x_span[0] < x_span[1] else None

    @cached_property
    def support_windows(self) -> list[tuple[Tiling, wavelet.Window]]:
        """For each tier, the coefficients that contribute to the window."""
        if self.clipped_bounds is None:
            return []
        return self.tensor.get_support_windows(self.clipped_bounds, self.level)

    def get_tile_key(self, tile_index: int) -> TileKey:
        """Return the key under which the window reads a tile of its tensor."""
        return self.op.planes, tile_index, get_last_pass(self.tensor, self.level)

    @cached_property
    def correction_indices(self) -> list[int]:
        """The blocks of corrections that overlap the window. A coarser level uses none."""
        tensor, bounds = self.tensor, self.clipped_bounds
        if self.level or bounds is None or not isinstance(tensor, FilteredPlaneTensor):
            return []
        return list(tensor.correction_tiling.find_overlapping_tiles(bounds))

    @cached_property
    def tile_keys(self) -> list[TileKey]:
        """The tiles, and the blocks of corrections, that contribute to the window."""
        window = self
        if self.correction_indices:
            assert isinstance(self.tensor, FilteredPlaneTensor) and self.clipped_bounds
            window = replace(self, bounds=get_input_window(self.tensor, self.clipped_bounds))
        return [
            self.get_tile_key(tile_index)
            for tiling, support in window.support_windows
            for tile_index in tiling.find_overlapping_tiles(support)
        ] + [(self.op.planes, index, 0) for index in self.correction_indices]


def get_tile_keys(windows: Iterable[PlaneWindow]) -> set[TileKey]:
    """Return the tiles that contribute to any of `windows`."""
    return {key for window in windows for key in window.tile_keys}


class OutputWindows:
    """The windows that the value at `value_index` of a file's program reads."""

    def __init__(self, header: Header, value_index: ValueIndex) -> None:
        self._header, self.mixtures = header, find_mixtures(header.program, value_index)
        self.displacement_sources = find_displacement_sources(header.program, value_index)

    def get_windows(self, box: Box, shrink: int = 1, should_trim: bool = True) -> list[PlaneWindow]:
        """Return a window for each mixture: what any view can reach from `box`."""
        return [
            PlaneWindow.from_box(self._header, op, box, shrink, should_trim)
            for op in self.mixtures.values()
        ]

    def has_two_phases(self, group_windows: Sequence[list[PlaneWindow]], store: TileStore) -> bool:
        """Return whether to fetch the displacements first, to find which other tiles are needed.

        `group_windows` holds the result of `get_windows` for each group of rays.
        """
        if len(group_windows) > MAX_TWO_PHASE_GROUPS:
            return False
        keys = get_tile_keys(chain.from_iterable(group_windows))
        return store.count_missing_bytes(keys) > MIN_TWO_PHASE_FETCH_BYTES

    def select_first_tiles(self, boxes: Sequence[Box], store: TileStore) -> set[TileKey]:
        """Return the tiles to fetch first for a few `boxes`: all, or those of displacements."""
        group_windows = [self.get_windows(box) for box in boxes]
        is_partial = self.has_two_phases(group_windows, store)
        return get_tile_keys(
            window
            for windows in group_windows
            for key, window in zip(self.mixtures, windows, strict=True)
            if not is_partial or key in self.displacement_sources.values()
        )
