"""Adding the results of a tensor's filter to a window, from the blocks that cache them.

A block has a flag for each cell, which is not 0 once that is computed, and then planar samples.
"""

from lfnf.coding.plane_tensors import CORRECTION_BLOCK_EDGE as BLOCK_EDGE
from lfnf.coding.plane_tensors import CORRECTION_CELL_EDGE as CELL_EDGE
from lfnf.kernels.emitter.buffers import Allocator, Float32Buffer, Int32Buffer, Int64Buffer
from lfnf.kernels.emitter.builder import emit_line
from lfnf.kernels.emitter.control import Variable, loop, when
from lfnf.kernels.emitter.functions import call_subroutine
from lfnf.kernels.emitter.values import Value, create_constant, maximum, minimum, shuffle
from lfnf.kernels.render.convolution import (
    ConvolutionRecord,
    PlaneStack,
    compute_corrections,
    iterate_vectors,
)
from lfnf.kernels.render.images import Image, Span
from lfnf.kernels.render.mixing import iterate_tiles
from lfnf.kernels.render.records import MAX_CHANNELS, FilterRecord, LevelRecord
from lfnf.kernels.render.synthesis import WindowSynthesis, allocate_image

_CELLS_PER_EDGE = BLOCK_EDGE // CELL_EDGE


def get_input_span(span: Span, reach: Value) -> Span:
    """Return the samples that a filter reads for all the cells that overlap `span`."""
    return Span(span.start & -CELL_EDGE, span.stop + (CELL_EDGE - 1) & -CELL_EDGE).dilate(reach)


def get_block_level(finest: LevelRecord[Value], first_slot: Value) -> LevelRecord[Value]:
    """Return a level whose tiles are the blocks."""
    edge = create_constant(BLOCK_EDGE)
    return finest._replace(
        tile_height=edge,
        tile_width=edge,
        tile_cols=(finest.width - 1) // edge + 1,
        first_slot=first_slot,
        slot_step=create_constant(1),
    )


def _synthesise_inputs(
    levels: Int64Buffer,
    record: FilterRecord[Value],
    tile_table: Int64Buffer,
    input_count: Value,
    spans: tuple[Span, Span],
    allocator: Allocator,
) -> PlaneStack:
    """Return the samples `spans` of the leading planes."""
    (ys, xs), one, finest = spans, create_constant(1), levels.read_record(LevelRecord)
    samples = allocator.allocate(Float32Buffer, input_count * ys.length * xs.length)
    first = Image(samples, xs.length, one).translate(ys.start, xs.start)
    planes = PlaneStack(first, ys.length * xs.length, finest.height, finest.width)
    synthesis = WindowSynthesis(levels, record.level_count, ys, xs)
    weights = allocator.allocate(Float32Buffer, record.rank * MAX_CHANNELS)
    scratch_start = allocator.next_index.value
    for plane in loop(0, input_count):
        for index in loop(0, weights.length):
            weights[index] = index == plane * MAX_CHANNELS
        memory = allocate_image(allocator, one, ys, xs)
        image = synthesis.synthesise_samples(tile_table, weights, memory, allocator)
        for y in loop(*ys):
            for x, size in iterate_vectors(xs.length):
                planes.get_row(plane, y)[xs.start + x] = image.get_samples(y, xs.start).load(
                    x, size
                )
        allocator.next_index.value = scratch_start
    return planes


def _find_missing_cells(flags: Int32Buffer, rows: Span, cols: Span) -> tuple[Span, Span]:
    """Return the bounds of the cells without a flag. They are reversed if there is none."""
    top, bottom, left, right = map(Variable, (*rows[::-1], *cols[::-1]))
    for row in loop(*rows):
        for col in loop(*cols):
            with when(flags[row * _CELLS_PER_EDGE + col] == 0):
                top.value, bottom.value = minimum(top.value, row), row + 1
                left.value, right.value = minimum(left.value, col), maximum(right.value, col + 1)
    emit_line("fence acquire")
    return Span(top.value, bottom.value), Span(left.value, right.value)


def _mix_plane(
    source: Float32Buffer,
    source_stride: Value,
    weights: Float32Buffer,
    out: Float32Buffer,
    row_stride: Value,
    height: Value,
    width: Value,
    *,
    channel_count: int,
) -> None:
    """Add `source` times each of `weights` to the interleaved channels of `out`."""
    factors = weights.load(0, MAX_CHANNELS)
    for y in loop(0, height):
        for x, size in iterate_vectors(width):
            samples, target = source.load(y * source_stride + x, size), out + y * row_stride
            for first in range(0, size * channel_count, size):
                lanes, index = range(first, first + size), x * channel_count + first
                if size == 1:
                    target[index] += samples * weights[first]
                    continue
                repeated = shuffle([samples], [lane // channel_count for lane in lanes])
                pattern = shuffle([factors], [lane % channel_count for lane in lanes])
                target[index] = target.load(index) + repeated * pattern


def add_corrections(
    filter_record: Int64Buffer,
    levels: Int64Buffer,
    tile_table: Int64Buffer,
    weights: Float32Buffer,
    samples: Float32Buffer,
    row_stride: Value,
    channel_count: Value,
    top: Value,
    bottom: Value,
    left: Value,
    right: Value,
    workspace: Float32Buffer,
    scratch_start: Value,
) -> None:
    """Add the corrections, mixed by `weights`, to a rectangle of an image within the planes.

    `tile_table` must hold its blocks, and the tiles of its `get_input_span`.
    """
    record, finest = filter_record.read_record(FilterRecord), levels.read_record(LevelRecord)
    convolutions = Int64Buffer.from_address(record.convolutions_address, record.convolutions_length)
    parameters = Float32Buffer.from_address(record.parameters_address, record.parameters_length)
    image, one = Image(samples, row_stride, channel_count), create_constant(1)
    blocks = get_block_level(finest, record.first_slot)
    for slot, block_top, block_left in iterate_tiles(blocks, Span(top, bottom), Span(left, right)):
        block = Float32Buffer.from_address(tile_table[2 * slot], tile_table[2 * slot + 1])
        flags = block.take(Int32Buffer, 0, _CELLS_PER_EDGE**2)
        height = minimum(finest.height - block_top, BLOCK_EDGE)
        width = minimum(finest.width - block_left, BLOCK_EDGE)
        first = Image(block + _CELLS_PER_EDGE**2, width, one).translate(block_top, block_left)
        corrections = PlaneStack(first, height * width, finest.height, finest.width)
        ys = Span(top - block_top, bottom - block_top).clip(height)
        xs = Span(left - block_left, right - block_left).clip(width)
        cells = (
            Span(span.start // CELL_EDGE, (span.stop - 1) // CELL_EDGE + 1) for span in (ys, xs)
        )
        rows, cols = _find_missing_cells(flags, *cells)
        with when(rows.length > 0):
            allocator, axes = Allocator(workspace, scratch_start), []
            for span, origin, size in (
                (rows, block_top, finest.height),
                (cols, block_left, finest.width),
            ):
                output = Span(*(origin + index * CELL_EDGE for index in span)).clip(size)
                axes.append((output, output.dilate(record.reach).clip(size)))
            (output_ys, output_xs), inputs = zip(*axes, strict=True)
            input_count = convolutions.read_record(ConvolutionRecord).input_count
            planes = _synthesise_inputs(levels, record, tile_table, input_count, inputs, allocator)
            compute_corrections(
                convolutions, parameters, planes, output_ys, output_xs, corrections, allocator
            )
            emit_line("fence release")
            for row in loop(*rows):
                for col in loop(*cols):
                    flags[row * _CELLS_PER_EDGE + col] = 1
        y, x = block_top + ys.start, block_left + xs.start
        for count in range(1, MAX_CHANNELS + 1):
            for plane in loop(0, record.output_count * (channel_count == count).astype(int)):
                call_subroutine(
                    _mix_plane,
                    *(corrections.get_row(plane, y) + x, width, weights + plane * MAX_CHANNELS),
                    *(image.get_samples(y, x), row_stride, ys.length, xs.length),
                    channel_count=count,
                )
