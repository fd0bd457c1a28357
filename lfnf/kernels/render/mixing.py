"""The coefficients of one wavelet level for one view, from packed tiles and the coarser level."""

from collections.abc import Iterator

import numpy as np

from lfnf.kernels.emitter.buffers import Float32Buffer, Int32Buffer, Int64Buffer
from lfnf.kernels.emitter.control import Variable, loop, repeat_while, when
from lfnf.kernels.emitter.values import Value, create_constant, maximum, minimum, where
from lfnf.kernels.render.images import Image, Span
from lfnf.kernels.render.records import MAX_CHANNELS, LevelRecord


def iterate_tiles(
    level: LevelRecord[Value], ys: Span, xs: Span
) -> Iterator[tuple[Value, Value, Value]]:
    """Yield the slot, the top and the left of each tile that overlaps non-empty spans."""
    for row in loop(ys.start // level.tile_height, (ys.stop - 1) // level.tile_height + 1):
        for col in loop(xs.start // level.tile_width, (xs.stop - 1) // level.tile_width + 1):
            slot = level.first_slot + (row * level.tile_cols + col) * level.slot_step
            yield slot, row * level.tile_height, col * level.tile_width


def _search_column(tile: Int32Buffer, start: Value, stop: Value, x: Value) -> Value:
    """Return the index of the first coefficient of a row whose column is at least `x`."""
    index, count = Variable(start), Variable(stop - start >> 1)
    with repeat_while(lambda: count.value > 1):
        middle = index.value + (count.value & -2)
        index.value = where(tile[middle] & 0xFFFF < x, middle, index.value)
        count.value -= count.value >> 1
    return index.value + where(tile[index.value] & 0xFFFF < x, 2, 0)


def _apply_mask(samples: Value, mask: Value) -> Value:
    """Zero the lanes whose `mask` is 0. `where` would compile to a slower branch or store."""
    return (samples.view(np.int32) & mask).view(np.float32)


def _mix_row(
    tile: Int32Buffer, indices: Span, weights: Float32Buffer, out: Float32Buffer, x_stride: Value
) -> None:
    """Store the weighted sum at each x. Its padding only overwrites later samples with zeros."""
    total, previous_x = Variable(create_constant([0] * MAX_CHANNELS, np.float32)), Variable(-1)
    for index in loop(*indices, 2):
        x, plane = tile[index] & 0xFFFF, tile[index] >> 16
        value = tile.load(index + 1, 1).view(np.float32)
        partial_sum = _apply_mask(total.value, -(x == previous_x.value).astype(np.int32))
        total.value = partial_sum + weights.load(plane * MAX_CHANNELS, MAX_CHANNELS) * value
        out[x * x_stride], previous_x.value = total.value, x


def mix_tile(
    tile: Int32Buffer,
    row_starts: Int32Buffer,
    weights: Float32Buffer,
    out: Float32Buffer,
    row_stride: Value,
    channel_count: Value,
    top: Value,
    bottom: Value,
    left: Value,
    right: Value,
    tile_width: Value,
) -> None:
    """Mix a rectangle of a tile into zeros. `row_starts` are those of one of its levels."""
    for y in loop(top, bottom):
        start, stop = Variable(row_starts[y]), Variable(row_starts[y + 1])
        with when(start.value < stop.value):
            row = start.value, stop.value
            with when(left > 0):
                start.value = _search_column(tile, *row, left)
            with when(right < tile_width):
                stop.value = _search_column(tile, *row, right)
            indices = Span(start.value, stop.value)
            _mix_row(tile, indices, weights, out + y * row_stride, channel_count)


def get_tile(tile_table: Int64Buffer, slot: Value) -> Int32Buffer:
    """Return a packed tile. The table holds an address, or 0 if it is missing, and a length."""
    return Int32Buffer.from_address(tile_table[2 * slot], tile_table[2 * slot + 1])


def insert_low_band(
    low: Float32Buffer,
    out: Float32Buffer,
    row_stride: Value,
    channel_count: Value,
    height: Value,
    width: Value,
) -> None:
    """Add `low` to every second row and column of `out`."""
    lanes = create_constant(range(MAX_CHANNELS), np.int32)
    mask = -(lanes < channel_count.astype(np.int32)).astype(np.int32)
    # A load that overlaps the previous store would stall, so one channel takes two sweeps.
    sweep_count = where(channel_count == 1, 2, 1)
    for y in loop(0, height):
        low_row, out_row = low + y * row_stride, out + 2 * y * row_stride
        for sweep in loop(0, sweep_count):
            for index in loop(sweep, width * channel_count, sweep_count * channel_count):
                samples = _apply_mask(low_row.load(index, MAX_CHANNELS), mask)
                out_row[2 * index] = out_row.load(2 * index, MAX_CHANNELS) + samples


def _iterate_reflections(span: Span, size: Value) -> Iterator[tuple[Value, Value]]:
    """Yield each index of `span` outside the plane, with its mirror image inside.

    A single sample is followed by a zero, which gives it the gain that the format defines.
    """
    size = maximum(size, 2)
    period, before_count = 2 * size - 2, maximum(-span.start, 0)
    for count in loop(0, before_count + maximum(span.stop - size, 0)):
        index = where(count < before_count, span.start + count, size + count - before_count)
        yield index, minimum(abs(index) % period, period - abs(index) % period)


def mirror_edges(image: Image, height: Value, width: Value, ys: Span, xs: Span) -> None:
    """Fill the positions of the spans that lie outside the plane."""
    for x, source_x in _iterate_reflections(xs, width):
        for channel in loop(0, image.channel_count):
            for y in loop(*ys.clip(height)):
                image.get_samples(y, x)[channel] = image.get_samples(y, source_x)[channel]
    for y, source_y in _iterate_reflections(ys, height):
        source, target = image.get_samples(source_y, xs.start), image.get_samples(y, xs.start)
        for index in loop(0, xs.length * image.channel_count, MAX_CHANNELS):
            target[index] = source.load(index, MAX_CHANNELS)
