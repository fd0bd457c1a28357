"""The CDF 9/7 plane transform and 2x upsampling, on any window of a stack of planes.

Coefficients are interleaved, in an array of the plane's own shape. Level 0 is the finest. Level
`l` occupies every `2**l`-th row and column; its even-even positions hold the coarser levels.

Each filter runs as small matrix products over gathered rows, which is the fastest form in both
torch and ONNX Runtime, and lets an index array express cropping and the edge rule.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

Span = tuple[int, int]  # start and stop along one axis
Window = tuple[Span, Span]  # y, then x

# Symmetric filters from the centre tap outwards, scaled to be nearly orthonormal.
ANALYSIS_LOW = (0.852698679009, 0.377402855613, -0.110624404418, -0.023849465020, 0.037828455507)
SYNTHESIS_LOW = (0.788485616406, 0.418092273222, -0.040689417609, -0.064538882629)
ANALYSIS_HIGH = tuple(tap * (-1) ** i for i, tap in enumerate(SYNTHESIS_LOW))
SYNTHESIS_HIGH = tuple(tap * (-1) ** i for i, tap in enumerate(ANALYSIS_LOW))
FILTER_RADIUS = 4  # of the longest filter, in samples
_BLOCK_SIZE = 32  # outputs per matrix product: more waste multiplications, fewer waste copies


@dataclass(frozen=True, eq=False)
class AxisFilter:
    """A filter along one axis: `output_range` of the blocks `matrix @ x[input_indices[i]]`."""

    input_indices: NDArray[np.int64]  # (blocks, inputs per block)
    matrix: NDArray[np.float32]  # (outputs per block, inputs per block)
    output_range: Span

    @property
    def output_count(self) -> int:
        return len(self.input_indices) * len(self.matrix)

    @cached_property
    def transposed_matrix(self) -> NDArray[np.float32]:
        return np.ascontiguousarray(self.matrix.T)

    @cached_property
    def dense_matrix(self) -> NDArray[np.float32]:
        """The filter as one (outputs, inputs) matrix, which omits any unused trailing inputs."""
        gather_matrix = np.eye(self.input_indices.max() + 1, dtype=np.float32)[self.input_indices]
        return (self.matrix @ gather_matrix).reshape(self.output_count, -1)[
            slice(*self.output_range)
        ]

    @cached_property
    def interior_blocks(self) -> tuple[range, int, int]:
        """The blocks that no edge affects, their first input index, and their input stride."""
        contiguous_blocks = np.flatnonzero((np.diff(self.input_indices) == 1).all(1))
        if len(contiguous_blocks) < 2:
            return range(0), 0, 0
        first_input, second_input = self.input_indices[contiguous_blocks[:2], 0].tolist()
        return (
            range(contiguous_blocks[0], contiguous_blocks[-1] + 1),
            first_input,
            second_input - first_input,
        )


class PlaneStack(Protocol):
    """An array of shape (planes, height, width), or a graph node that computes one."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class SliceablePlaneStack(PlaneStack, Protocol):
    def __getitem__(self, key: tuple[slice, slice, slice], /) -> Self: ...


class Filters[T](Protocol):
    """The array operations that the transforms need. Arrays are (planes, height, width)."""

    def apply_separable(
        self, planes: T, vertical_filter: AxisFilter, horizontal_filter: AxisFilter
    ) -> T:
        """Return `planes` filtered along y by one filter, and along x by the other."""

    def interleave_bands(self, low: T, details: T) -> T:
        """Return `details` with `low` at its even-even positions."""


def get_level_size(size: int, level: int) -> int:
    """Return the number of samples at `level` along an axis of `size` samples."""
    return -(-size >> level)


def get_full_window(shape: tuple[int, ...]) -> Window:
    """Return the window that covers the last two axes of `shape`."""
    return (0, shape[-2]), (0, shape[-1])


def _get_tap(taps: tuple[float, ...], distance: int) -> float:
    return taps[abs(distance)] if abs(distance) < len(taps) else 0.0


def _mirror_indices(indices: NDArray[np.int64], size: int) -> NDArray[np.int64]:
    """Reflect `indices` into range(size), without repeating the edge samples."""
    period = max(2 * size - 2, 1)
    return np.minimum(indices % period, -indices % period)


@lru_cache
def _get_wavelet_matrix(inverse: bool) -> NDArray[np.float32]:
    def get_weight(output_index: int, input_index: int) -> float:
        if inverse:
            return _get_tap(
                (SYNTHESIS_LOW, SYNTHESIS_HIGH)[input_index % 2], output_index - input_index
            )
        return _get_tap((ANALYSIS_LOW, ANALYSIS_HIGH)[output_index % 2], output_index - input_index)

    input_indices = range(-FILTER_RADIUS, _BLOCK_SIZE + FILTER_RADIUS)
    return np.array(
        [[get_weight(o, i) for i in input_indices] for o in range(_BLOCK_SIZE)], np.float32
    )


def get_apron_samples(taps: tuple[float, ...]) -> int:
    """Return the number of samples that upsampling with `taps` consumes at each edge."""
    return len(taps) // 2


@lru_cache
def get_upsampling_matrix(
    taps: tuple[float, ...], output_count: int = _BLOCK_SIZE
) -> NDArray[np.float32]:
    """Return the (output_count, inputs) matrix that upsamples by 2 with the symmetric `taps`.

    Row `o` weights the samples from `-apron` on, and gives the value at position `o / 2`.
    """
    input_indices = range(-get_apron_samples(taps), (output_count + len(taps)) // 2)
    return np.array(
        [[_get_tap(taps, o - 2 * i) for i in input_indices] for o in range(output_count)],
        np.float32,
    )


@lru_cache(maxsize=1024)
def _get_wavelet_filter(
    inverse: bool, output_span: Span, input_span: Span, size: int
) -> AxisFilter:
    """Return the filter from `input_span` to `output_span` of an axis of `size` samples."""
    if size == 1:
        gain = np.full((1, 1), 2 ** (-0.5 if inverse else 0.5), np.float32)
        return AxisFilter(np.zeros((1, 1), np.int64), gain, (0, 1))
    start = output_span[0] & ~1
    block_starts = np.arange(start, output_span[1], _BLOCK_SIZE)[:, None]
    input_indices = _mirror_indices(
        block_starts + np.arange(-FILTER_RADIUS, _BLOCK_SIZE + FILTER_RADIUS), size
    )
    # Inputs outside `input_span` affect only outputs outside `output_span`.
    input_indices = np.clip(input_indices, input_span[0], input_span[1] - 1) - input_span[0]
    return AxisFilter(
        input_indices,
        _get_wavelet_matrix(inverse),
        (output_span[0] - start, output_span[1] - start),
    )


def _get_synthesis_filter(output_span: Span, input_span: Span, size: int) -> AxisFilter:
    """Translate interior spans to one origin, so that they share a cached filter."""
    if input_span[0] > 0 and input_span[1] < size:
        shift = input_span[0] - 2 * FILTER_RADIUS
        output_span, input_span = (
            (output_span[0] - shift, output_span[1] - shift),
            (input_span[0] - shift, input_span[1] - shift),
        )
        size = input_span[1] + 2 * _BLOCK_SIZE
    return _get_wavelet_filter(True, output_span, input_span, size)


@lru_cache(maxsize=1024)
def _get_upsampling_filter(taps: tuple[float, ...], size: int) -> AxisFilter:
    matrix = get_upsampling_matrix(taps)
    block_starts = np.arange(0, size - 2 * get_apron_samples(taps), _BLOCK_SIZE // 2)[:, None]
    input_indices = np.minimum(block_starts + np.arange(matrix.shape[1]), size - 1)
    return AxisFilter(input_indices, matrix, (0, len(input_indices) * _BLOCK_SIZE))


@lru_cache(maxsize=256)
def _get_prefilter(taps: tuple[float, ...], size: int) -> AxisFilter:
    input_offsets = range(1 - len(taps), _BLOCK_SIZE + len(taps) - 1)
    matrix = np.array(
        [[_get_tap(taps, o - i) for i in input_offsets] for o in range(_BLOCK_SIZE)], np.float32
    )
    input_indices = np.clip(
        np.arange(0, size, _BLOCK_SIZE)[:, None] + np.array(input_offsets), 0, size - 1
    )
    return AxisFilter(input_indices, matrix, (0, size))


def _dilate_window(window: Window, size: tuple[int, int]) -> Window:
    (top, bottom), (left, right) = window
    return (
        (max(top - FILTER_RADIUS, 0), min(bottom + FILTER_RADIUS, size[0])),
        (max(left - FILTER_RADIUS, 0), min(right + FILTER_RADIUS, size[1])),
    )


def get_level_shape(shape: tuple[int, ...], level: int) -> tuple[int, int]:
    """Return the height and width at `level` of planes whose shape ends with those of level 0."""
    return get_level_size(shape[-2], level), get_level_size(shape[-1], level)


def _halve_window(window: Window) -> Window:
    (top, bottom), (left, right) = window
    return (top // 2, (bottom + 1) // 2), (left // 2, (right + 1) // 2)


def get_level_supports(shape: tuple[int, ...], levels: range, window: Window) -> dict[int, Window]:
    """Return the window of coefficients of each of `levels` that contributes to `window`.

    `window` is in samples of the first level, and each result in samples of its own level. `shape`
    ends with the height and width of level 0.
    """
    level_supports = {}
    for level in levels:
        (top, bottom), (left, right) = _dilate_window(window, get_level_shape(shape, level))
        level_supports[level] = (top & ~1, bottom), (left & ~1, right)
        window = _halve_window(level_supports[level])
    return level_supports


def synthesise_window[T](
    filters: Filters[T],
    get_coefficients: Callable[[int, Window], T],
    shape: tuple[int, ...],
    levels: range,
    window: Window,
) -> T:
    """Return the (planes, height, width) samples in `window`, of planes of `shape`.

    `get_coefficients(level, support)` returns the window `support` of one level. If `levels` starts
    above 0, each omitted level halves the planes' size and doubles their values.
    """
    level_supports = get_level_supports(shape, levels, window)
    low: T | None = None
    for level in reversed(levels):
        output_window = _halve_window(level_supports[level - 1]) if level > levels.start else window
        size, details = (
            get_level_shape(shape, level),
            get_coefficients(level, level_supports[level]),
        )
        vertical_filter, horizontal_filter = (
            _get_synthesis_filter(output_window[i], level_supports[level][i], size[i])
            for i in (0, 1)
        )
        merged = details if low is None else filters.interleave_bands(low, details)
        low = filters.apply_separable(merged, vertical_filter, horizontal_filter)
    assert low is not None  # `levels` is never empty
    return low


def synthesise_planes[T: SliceablePlaneStack](
    filters: Filters[T], coefficients: T, level_count: int
) -> T:
    """Return the planes of interleaved `coefficients`. Both are (planes, height, width)."""

    def get_level_coefficients(level: int, _: Window) -> T:
        return coefficients[:, :: 1 << level, :: 1 << level]

    return synthesise_window(
        filters,
        get_level_coefficients,
        coefficients.shape,
        range(level_count),
        get_full_window(coefficients.shape),
    )


def get_axis_filter(inverse: bool, size: int) -> AxisFilter:
    """Return one level of the transform, or of its inverse, for a full axis of `size` samples."""
    return _get_wavelet_filter(inverse, (0, size), (0, size), size)


def analyse_planes[T: SliceablePlaneStack](filters: Filters[T], planes: T, level_count: int) -> T:
    """Return the interleaved coefficients of `planes`. Both are (planes, height, width)."""
    vertical_filter, horizontal_filter = (
        get_axis_filter(False, size) for size in planes.shape[-2:]
    )
    bands = filters.apply_separable(planes, vertical_filter, horizontal_filter)
    if level_count == 1:
        return bands
    return filters.interleave_bands(
        analyse_planes(filters, bands[:, ::2, ::2], level_count - 1), bands
    )


def apply_prefilter[T: PlaneStack](filters: Filters[T], planes: T, taps: tuple[float, ...]) -> T:
    """Return `planes` filtered along y and x by the symmetric `taps`, at the same size.

    Output samples whose taps extend beyond the edge are invalid.
    """
    if not taps:
        return planes
    return filters.apply_separable(
        planes, *(_get_prefilter(taps, size) for size in planes.shape[-2:])
    )


def upsample_planes[T: PlaneStack](filters: Filters[T], planes: T, taps: tuple[float, ...]) -> T:
    """Return `planes` at every half sample, from sample `get_apron_samples(taps)` on.

    The result extends past the last valid sample, as if the final row and column were repeated:
    cropping it would cost as much as computing it.
    """
    return filters.apply_separable(
        planes, *(_get_upsampling_filter(taps, size) for size in planes.shape[-2:])
    )
