"""Sampling a plane for a strip of rays, and the adjoint of that.

A *row* has one value for each ray of a strip, and the rows of a buffer are consecutive. A
*selection* is a count, and then the first ray of each vector that is to be computed. *Cells* are
three rows: the offset of the sample before each ray, and the ray's fractions along y and x.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lfnf.kernels.emitter.buffers import Float32Buffer, Int32Buffer, Int64Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import Variable, loop
from lfnf.kernels.emitter.values import (
    Operand,
    Value,
    concatenate,
    create_constant,
    shuffle,
    where,
)
from lfnf.kernels.render.records import MAX_STRIP_RAYS, WindowState
from lfnf.kernels.render.sampling import (
    QUAD,
    SampleLocator,
    compute_weights,
    filter_columns,
    shuffle_quads,
    sum_products,
    transpose_quads,
)

FILTER_TAP_COUNT = 4  # along each axis, of a filtered sample


class Lattice[T](NamedTuple):
    """The size of a plane, and where its samples lie."""

    height: T
    width: T
    top: T  # in pixels
    left: T
    spacing: T


def get_row(rows: Float32Buffer, index: Operand) -> Float32Buffer:
    return rows + index * MAX_STRIP_RAYS


def load_rows(rows: Float32Buffer, ray: Value, count: int) -> list[Value]:
    """Return the vector at `ray` of each of the first `count` rows."""
    return [get_row(rows, index).load(ray) for index in range(count)]


def store_rows(rows: Float32Buffer, ray: Value, vectors: Sequence[Value]) -> None:
    for index, vector in enumerate(vectors):
        get_row(rows, index)[ray] = vector


def create_zeros() -> Value:
    return create_constant([0] * get_lane_count(), np.float32)


def iterate_selection(selection: Int32Buffer) -> Iterator[Value]:
    """Yield the first ray of each selected vector."""
    for index in loop(0, selection[0]):
        yield selection[index + 1]


def is_any_true(mask: Value) -> Value:
    bits = shuffle([mask], [*range(mask.lane_count)] * max(8 // mask.lane_count, 1))
    return bits.view(f"u{bits.lane_count // 8}") != 0


def select_vectors(
    row: Float32Buffer, threshold: Value, ray_count: Value, selection: Int32Buffer
) -> None:
    """Select the vectors in which any element of `row` exceeds `threshold`."""
    count, lane_count = Variable(0), get_lane_count()
    for ray in loop(0, ray_count, lane_count):
        selection[count.value + 1] = ray
        count.value += is_any_true(row.load(ray) > threshold).astype(np.int64)
    selection[0] = count.value


def locate_cells(
    positions: Float32Buffer,
    lattice_record: Int64Buffer,
    border: Value,
    selection: Int32Buffer,
    cells: Float32Buffer,
) -> None:
    """Locate two rows of y and x, clamped to leave `border` more samples on every side."""
    height, width, top, left, spacing = lattice_record.read_record(Lattice)
    origins = top + border * spacing, left + border * spacing
    intervals = height - 1 - 2 * border, width - 1 - 2 * border
    state = WindowState(create_constant(0), width, *origins, *intervals, spacing)
    locator = SampleLocator(state, 1)
    first_offset = (border * (width + 1)).astype(np.int32)
    for ray in iterate_selection(selection):
        offsets, fractions = locator.locate_vector(load_rows(positions, ray, 2))
        store_rows(cells, ray, [(offsets + first_offset).view(np.float32), *fractions])


def _get_offsets(cells: Float32Buffer) -> Int32Buffer:
    return cells.take(Int32Buffer, 0, MAX_STRIP_RAYS)


def _load_pairs(line: Float32Buffer, offsets: Sequence[Value]) -> list[Value]:
    """Return the sample at each of `offsets`, and the next one."""
    quad_starts = range(0, len(offsets), QUAD)
    halves = [
        concatenate([line.load(offsets[start + n], 2) for start in quad_starts for n in pair])
        for pair in ((0, 1), (2, 3))
    ]
    return [shuffle_quads(halves, range(first, 2 * QUAD, 2)) for first in (0, 1)]


def sample_bilinear(
    plane: Float32Buffer,
    width: Value,
    cells: Float32Buffer,
    selection: Int32Buffer,
    out: Float32Buffer,
    *,
    has_slopes: bool,
) -> None:
    """Store a row of samples, and with `has_slopes` two of their derivatives by the fractions."""
    offsets, lines = _get_offsets(cells), (plane, plane + width)
    for ray in iterate_selection(selection):
        ray_offsets = [(offsets + ray)[lane] for lane in range(get_lane_count())]
        y, x = load_rows(get_row(cells, 1), ray, 2)
        corners = [_load_pairs(line, ray_offsets) for line in lines]
        x_slopes = [right - left for left, right in corners]
        upper, lower = (pair[0] + slope * x for pair, slope in zip(corners, x_slopes, strict=True))
        slopes = [lower - upper, x_slopes[0] + (x_slopes[1] - x_slopes[0]) * y]
        store_rows(out, ray, [upper + slopes[0] * y, *(slopes if has_slopes else ())])


def _compute_slopes(fraction: Value, knots: Float32Buffer) -> list[Value]:
    """Return the derivative of each of `compute_weights`."""
    one = create_zeros() + 1
    sign = where(fraction < 0.5, -one, one)
    return [sign * knots[3 * tap + 2] + knots[3 * tap + 1] for tap in range(FILTER_TAP_COUNT)]


def _get_filter_lines(plane: Float32Buffer, width: Value) -> list[Float32Buffer]:
    return [plane + (width * (tap - 1) - 1) for tap in range(FILTER_TAP_COUNT)]


def sample_filtered(
    plane: Float32Buffer,
    width: Value,
    cells: Float32Buffer,
    selection: Int32Buffer,
    out: Float32Buffer,
    knots: Float32Buffer,
    *,
    has_slopes: bool,
) -> None:
    """Do as `sample_bilinear`, with the taps from `get_tap_knots`. `cells` have a border of 1."""
    offsets, lines = _get_offsets(cells), _get_filter_lines(plane, width)
    for ray in iterate_selection(selection):
        y, x = load_rows(get_row(cells, 1), ray, 2)
        y_weights = compute_weights(y, FILTER_TAP_COUNT, knots)
        columns = filter_columns(lines, offsets + ray, y_weights, FILTER_TAP_COUNT)
        x_weights = compute_weights(x, FILTER_TAP_COUNT, knots)
        results = [sum_products(columns, x_weights)]
        if has_slopes:
            x_slope = sum_products(columns, _compute_slopes(x, knots))
            slopes = filter_columns(lines, offsets + ray, _compute_slopes(y, knots), len(lines))
            results += sum_products(slopes, x_weights), x_slope
        store_rows(out, ray, results)


class _QuadRows:
    """Four rows on the stack, transposed so that each ray's values are adjacent."""

    def __init__(self) -> None:
        self._buffer = Float32Buffer.allocate(QUAD * MAX_STRIP_RAYS)

    def store_vectors(self, ray: Value, vectors: Sequence[Value]) -> None:
        store_rows(self._buffer, ray, transpose_quads(vectors))

    def get_lane(self, lane: Value) -> Float32Buffer:
        """Return the buffer in which the first ray of a quad indexes that `lane`'s values."""
        return get_row(self._buffer, lane)


def _iterate_quads(selection: Int32Buffer) -> Iterator[Value]:
    """Yield the first ray of each quad of rays.

    Adjacent rays add to overlapping samples, and a load stalls on a store that it overlaps in part.
    So a scatter takes the same lane of every quad, and then the next lane.
    """
    for ray in iterate_selection(selection):
        yield from (ray + first for first in range(0, get_lane_count(), QUAD))


def scatter_bilinear(
    plane: Float32Buffer,
    width: Value,
    cells: Float32Buffer,
    selection: Int32Buffer,
    gradient: Float32Buffer,
    *,
    has_slopes: bool,
) -> None:
    """Add to `plane` the adjoint of `sample_bilinear`, applied to the rows of `gradient`."""
    terms = _QuadRows()
    for ray in iterate_selection(selection):
        y, x = load_rows(get_row(cells, 1), ray, 2)
        value, *slopes = load_rows(gradient, ray, 3 if has_slopes else 1)
        lower = value * y + slopes[0] if has_slopes else value * y
        right = [(value - lower) * x, lower * x]
        if has_slopes:
            right = [right[0] + slopes[1] * (1 - y), right[1] + slopes[1] * y]
        terms.store_vectors(ray, [value - lower - right[0], right[0], lower - right[1], right[1]])
    lines = plane, plane + width
    for lane in loop(0, QUAD):
        offsets, lane_terms = _get_offsets(cells) + lane, terms.get_lane(lane)
        for ray in _iterate_quads(selection):
            offset = offsets[ray]
            for index, line in enumerate(lines):
                line[offset] = line.load(offset, 2) + (lane_terms + 2 * index).load(ray, 2)


def scatter_filtered(
    planes: Float32Buffer,
    width: Value,
    cells: Float32Buffer,
    selection: Int32Buffer,
    gradient: Float32Buffer,
    knots: Float32Buffer,
    plane_count: Value,
    plane_stride: Value,
) -> None:
    """Add to `planes` the adjoint of `sample_filtered`, applied to a row of `gradient` for each."""
    y_weights, x_weights = _QuadRows(), _QuadRows()
    for ray in iterate_selection(selection):
        fractions = load_rows(get_row(cells, 1), ray, 2)
        for weights, fraction in zip((y_weights, x_weights), fractions, strict=True):
            weights.store_vectors(ray, compute_weights(fraction, FILTER_TAP_COUNT, knots))
    for plane in loop(0, plane_count):
        lines = _get_filter_lines(planes + plane * plane_stride, width)
        for lane in loop(0, QUAD):
            offsets, factors = _get_offsets(cells) + lane, get_row(gradient, plane) + lane
            y_lane, x_lane = y_weights.get_lane(lane), x_weights.get_lane(lane)
            for ray in _iterate_quads(selection):
                offset, terms = offsets[ray], x_lane.load(ray, QUAD) * factors[ray]
                for tap, line in enumerate(lines):
                    line[offset] = line.load(offset, QUAD) + terms * (y_lane + tap)[ray]
