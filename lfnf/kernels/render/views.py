"""Preparing one view for a box of pixels: its table entries, and the planes that its rays reach."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from lfnf.kernels.emitter.buffers import Allocator, Float32Buffer, Int64Buffer, UInt8Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import Variable, loop, require, when
from lfnf.kernels.emitter.functions import call_address, call_subroutine
from lfnf.kernels.emitter.values import (
    INT64,
    Value,
    clip,
    create_constant,
    maximum,
    minimum,
    where,
)
from lfnf.kernels.render import corrections, filters
from lfnf.kernels.render.images import Image, Span
from lfnf.kernels.render.mixing import iterate_tiles
from lfnf.kernels.render.records import (
    MAX_LANE_COUNT,
    VIEW_OFFSET,
    Bounds,
    FilterRecord,
    LevelRecord,
    PlanHeader,
    TableRecord,
    WindowRecord,
    WindowState,
)
from lfnf.kernels.render.synthesis import WindowSynthesis, allocate_image
from lfnf.program.ops import MAX_OFFSET, MAX_PREFILTER_TAPS

TILES_MISSING = 1  # a status: nothing is valid but the marks
_UNKNOWN_RANGE = Bounds(-2 * MAX_OFFSET, 2 * MAX_OFFSET, -2 * MAX_OFFSET, 2 * MAX_OFFSET)


def _interpolate_table(table: TableRecord[Value], workspace: Float32Buffer) -> None:
    def locate_coordinate(axis: int, step: Value, size: Value) -> tuple[Value, Value, Value]:
        coordinate = workspace[VIEW_OFFSET + axis] + step.astype(np.float32)
        coordinate = clip(coordinate, 0, (size - 1).astype(np.float32))
        index = minimum(coordinate.astype(INT64), size - 1)
        return index, minimum(index + 1, size - 1), coordinate - index.astype(np.float32)

    *rows, row_fraction = locate_coordinate(0, table.row_step, table.rows)
    *cols, col_fraction = locate_coordinate(1, table.col_step, table.cols)
    length = table.rows * table.cols * table.entry_length + MAX_LANE_COUNT
    values = Float32Buffer.from_address(table.address, length)
    corners = [[values + (r * table.cols + c) * table.entry_length for c in cols] for r in rows]
    for index in loop(0, table.entry_length, get_lane_count()):
        upper, lower = (
            left.load(index) + (right.load(index) - left.load(index)) * col_fraction
            for left, right in corners
        )
        workspace[table.out_offset + index] = upper + (lower - upper) * row_fraction


def _measure_range(image: Image, ys: Span, xs: Span) -> Bounds[Value]:
    """Return whole pixels that bound the two channels of `image`. NaN is ignored."""
    low = Variable(create_constant([MAX_OFFSET] * 4, np.float32))
    high = Variable(create_constant([-MAX_OFFSET] * 4, np.float32))
    for y in loop(*ys):
        for x in loop(xs.start, xs.stop, 2):
            samples = image.get_samples(y, minimum(x, xs.stop - 2)).load(0, 4)
            low.value, high.value = minimum(samples, low.value), maximum(samples, high.value)
    lanes = Int64Buffer.allocate(8)
    lanes[0] = maximum(low.value, -MAX_OFFSET).astype(INT64) - (low.value < 0).astype(INT64)
    lanes[4] = minimum(high.value, MAX_OFFSET).astype(INT64) + (high.value > 0).astype(INT64)
    return Bounds(
        *(minimum(lanes[0], lanes[2]), maximum(lanes[4], lanes[6])),
        *(minimum(lanes[1], lanes[3]), maximum(lanes[5], lanes[7])),
    )


def _combine_ranges(window: WindowRecord[Value], ranges: Int64Buffer) -> Bounds[Value]:
    """Return the union of the ranges of the sources of `window`, or all if it has none."""
    union = [Variable(where(window.source_count > 0, -bound, bound)) for bound in _UNKNOWN_RANGE]
    for index in loop(window.source_start, window.source_start + window.source_count):
        source_range = ranges.read_record(Bounds, index)
        for variable, bound, select in zip(
            union, source_range, [minimum, maximum] * 2, strict=True
        ):
            variable.value = select(variable.value, bound)
    return Bounds(*(variable.value for variable in union))


def _get_intervals(
    window: WindowRecord[Value], low: Value, high: Value, size: Value, radius: Value
) -> Span:
    """Return the intervals between samples that hold the pixels `low` to `high` from the origin.

    The planes are zero from `radius` samples beyond their `size` on, so the span stops there.
    """
    shift, last = radius * window.spacing, (size - 1 + 2 * radius) * window.spacing
    first_index, last_index = (clip(p + shift, 0, last) // window.spacing for p in (low, high))
    return Span(first_index - radius, maximum(first_index, last_index) + 1 - radius)


def _locate_window(
    finest: LevelRecord[Value],
    window: WindowRecord[Value],
    box: Bounds[Value],
    shifts: Bounds[Value],
    radius: Value,
) -> tuple[Span, Span]:
    """Return the intervals that `box` reaches, with displacements within `shifts`."""
    axes = (
        (box[:2], shifts[:2], window.reach_y, window.origin_y, finest.height),
        (box[2:], shifts[2:], window.reach_x, window.origin_x, finest.width),
    )
    spans = []
    for pixels, axis_shifts, reach, origin, size in axes:
        low, high = (pixels[end] + clip(axis_shifts[end], -reach, reach) - origin for end in (0, 1))
        spans.append(_get_intervals(window, low, high, size, radius))
    return spans[0], spans[1]


def _prefilter_in_place(
    window: WindowRecord[Value], image: Image, ys: Span, xs: Span, allocator: Allocator
) -> None:
    """Filter the samples (`ys`, `xs`). Each result moves up and left by PREFILTER_RADIUS."""
    radius = filters.PREFILTER_RADIUS
    lines = allocator.allocate(Float32Buffer, filters.ROWS_PER_STEP * image.row_stride)
    source = image.get_samples(ys.start, xs.start)
    target = image.get_samples(ys.start - radius, xs.start - radius)
    taps = Float32Buffer.from_address(window.prefilter_address, create_constant(MAX_PREFILTER_TAPS))
    call_subroutine(
        filters.apply_prefilter, source, target, lines, *image[1:], ys.length, xs.length, taps
    )


def _get_filter_record(window: WindowRecord[Value]) -> Int64Buffer:
    return Int64Buffer.from_address(
        window.filter_address, create_constant(len(FilterRecord._fields))
    )


def _iterate_filter_slots(
    levels: Int64Buffer, filter_record: Int64Buffer, spans: tuple[Span, Span], has_filter: Value
) -> Iterator[Value]:
    """Yield the slots that `add_corrections` needs for `spans`."""
    with when(has_filter):
        record, finest = filter_record.read_record(FilterRecord), levels.read_record(LevelRecord)
        inputs = (corrections.get_input_span(span, record.reach) for span in spans)
        yield from WindowSynthesis(levels, record.level_count, *inputs).iterate_slots()
        for slot, _, _ in iterate_tiles(
            corrections.get_block_level(finest, record.first_slot), *spans
        ):
            yield slot


def prepare_view(
    plan: Int64Buffer,
    tile_table: Int64Buffer,
    marks: UInt8Buffer,
    box_record: Int64Buffer,
    workspace: Float32Buffer,
) -> None:
    """Fill the table entries and the window states, for the view in `workspace` and a box.

    If tiles are missing, return TILES_MISSING. Their slots are set in `marks`, unless the
    displacement that locates their window is missing too.
    """
    header, box = plan.read_record(PlanHeader), box_record.read_record(Bounds)
    allocator, is_complete = Allocator(workspace, header.plane_offset), Variable(1)
    ranges = allocator.allocate(Int64Buffer, header.window_count * len(box))
    for index in loop(0, header.table_count):
        _interpolate_table((plan + header.table_start).read_record(TableRecord, index), workspace)
    for index in loop(0, header.window_count):
        window = (plan + header.window_start).read_record(WindowRecord, index)
        shifts, half_edge = _combine_ranges(window, ranges), window.kernel_edge >> 1
        margin = where(window.prefilter_address != 0, filters.PREFILTER_RADIUS, 0)
        levels = plan + (header.level_start + window.first_level * len(LevelRecord._fields))
        intervals = _locate_window(
            levels.read_record(LevelRecord), window, box, shifts, half_edge + margin
        )
        ys, xs = (Span(span.start - half_edge + 1, span.stop + half_edge) for span in intervals)
        synthesis = WindowSynthesis(
            levels, window.level_count, ys.dilate(margin), xs.dilate(margin)
        )

        is_located = (window.source_count == 0) | (shifts.min_y != _UNKNOWN_RANGE.min_y)
        has_tiles = Variable(1)
        finest, filter_record = levels.read_record(LevelRecord), _get_filter_record(window)
        inner = ys.dilate(margin).clip(finest.height), xs.dilate(margin).clip(finest.width)
        has_filter = (window.filter_address != 0) & (inner[0].length > 0) & (inner[1].length > 0)
        for slot in chain(
            synthesis.iterate_slots(),
            _iterate_filter_slots(levels, filter_record, inner, has_filter),
        ):
            with when(tile_table[2 * slot] == 0):
                with when(is_located):
                    marks[slot] = 1
                has_tiles.value = is_complete.value = 0
        ranges.write_record(_UNKNOWN_RANGE, index)

        with when((is_complete.value | has_tiles.value & window.is_source) > 0):
            offset = allocator.next_index.value
            size = ys.dilate(margin), xs.dilate(margin)
            memory = allocate_image(allocator, window.channel_count, *size)
            scratch_start, weights = allocator.next_index.value, workspace + window.weight_offset
            image = synthesis.synthesise_samples(tile_table, weights, memory, allocator)
            with when(has_filter):
                call_address(
                    header.add_corrections_address,
                    *(filter_record, levels, tile_table, weights, *image, *inner[0], *inner[1]),
                    *(workspace, scratch_start),
                )
            with when(margin > 0):
                _prefilter_in_place(window, image, ys, xs, allocator)
            with when(window.is_source > 0):
                ranges.write_record(_measure_range(image, ys, xs), index)
            allocator.next_index.value = scratch_start
            state = WindowState(
                offset + image.get_samples(ys.start - margin, xs.start - margin).offset,
                image.row_stride,
                window.origin_y + intervals[0].start * window.spacing,
                window.origin_x + intervals[1].start * window.spacing,
                intervals[0].length,
                intervals[1].length,
                window.spacing,
            )
            workspace.take(Int64Buffer, window.state_offset, len(state)).write_record(state)
    require(is_complete.value > 0, TILES_MISSING)
