"""The samples of a window for one view: mixing, the inverse transform and zero padding."""

from collections.abc import Iterator

from lfnf.coding.plane_tensors import MAX_LEVELS
from lfnf.coding.wavelet import FILTER_RADIUS, SYNTHESIS_LOW
from lfnf.kernels.emitter.buffers import Allocator, Float32Buffer, Int64Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import loop, when
from lfnf.kernels.emitter.functions import call_subroutine
from lfnf.kernels.emitter.values import Operand, Value, clip, create_constant, where
from lfnf.kernels.render import filters, mixing
from lfnf.kernels.render.images import Image, Span, clear_rectangle
from lfnf.kernels.render.records import LevelRecord

_LOW_RADIUS = len(SYNTHESIS_LOW) - 1
# Samples that an image has beyond its window. A coarser level's output is no larger than the window
# or than twice `_LOW_RADIUS` and 1. It is aligned, dilated, and rounded up to whole steps of rows.
_IMAGE_MARGIN = 2 * _LOW_RADIUS + 2 + 2 * FILTER_RADIUS + filters.ROWS_PER_STEP


def _get_low_span(span: Span, low_size: Value) -> Span:
    """Return the samples of the coarser level that contribute to `span`."""
    return Span(span.start - _LOW_RADIUS + 1 >> 1, span.stop + _LOW_RADIUS + 1 >> 1).clip(low_size)


def allocate_image(allocator: Allocator, channel_count: Value, ys: Span, xs: Span) -> Image:
    """Return an image for any level of the window (`ys`, `xs`), with its first sample at (0, 0)."""
    row_length = (xs.length + _IMAGE_MARGIN) * channel_count + 2 * get_lane_count()
    row_stride = row_length + 15 & -16 | 16  # an odd number of cache lines uses all cache sets
    samples = allocator.allocate(Float32Buffer, (ys.length + _IMAGE_MARGIN) * row_stride)
    return Image(samples, row_stride, channel_count)


class WindowSynthesis:
    """Emits the work for the samples (`ys`, `xs`), which may extend beyond the planes."""

    def __init__(self, levels: Int64Buffer, level_count: Value, ys: Span, xs: Span) -> None:
        self._levels, self._ys, self._xs = levels, ys, xs
        self._spans = Int64Buffer.allocate(4 * MAX_LEVELS)  # the outputs of each level
        finest = self._levels.read_record(LevelRecord)
        inner_ys, inner_xs = ys.clip(finest.height), xs.clip(finest.width)
        is_empty = (inner_ys.length <= 0) | (inner_xs.length <= 0)
        self._level_count = where(is_empty, 0, level_count)
        self._spans.write_record((*inner_ys, *inner_xs))
        for index in loop(1, self._level_count):
            level, (finer_ys, finer_xs) = self._get_level(index), self._get_spans(index - 1)
            spans = _get_low_span(finer_ys, level.height), _get_low_span(finer_xs, level.width)
            self._spans.write_record((*spans[0], *spans[1]), index)

    def _get_level(self, index: Operand) -> LevelRecord[Value]:
        return self._levels.read_record(LevelRecord, index)

    def _get_spans(self, index: Operand) -> tuple[Span, Span]:
        top, bottom, left, right = (self._spans[4 * index + field] for field in range(4))
        return Span(top, bottom), Span(left, right)

    def _get_support(self, index: Value) -> tuple[Span, Span]:
        """Return the coefficients that contribute to the outputs of a level."""
        level, (ys, xs) = self._get_level(index), self._get_spans(index)
        return ys.dilate(FILTER_RADIUS).clip(level.height), xs.dilate(FILTER_RADIUS).clip(
            level.width
        )

    def iterate_slots(self) -> Iterator[Value]:
        """Yield the slot of each tile that the window needs, possibly more than once."""
        for index in loop(0, self._level_count):
            for slot, _, _ in mixing.iterate_tiles(
                self._get_level(index), *self._get_support(index)
            ):
                yield slot

    def synthesise_samples(
        self, tile_table: Int64Buffer, weights: Float32Buffer, memory: Image, allocator: Allocator
    ) -> Image:
        """Return the window's samples in `memory`, which also holds each coarser level in turn."""
        scratch = allocate_image(allocator, memory.channel_count, self._ys, self._xs)
        lines = allocator.allocate(Float32Buffer, filters.ROWS_PER_STEP * memory.row_stride)
        result = memory.translate(self._ys.start & -2, self._xs.start & -2)
        for depth in loop(0, self._level_count):
            index = self._level_count - 1 - depth
            ys, xs = self._get_spans(index)
            top, left = ys.start & -2, xs.start & -2
            height, width = ys.stop - top, xs.stop - left
            size = height + 2 * FILTER_RADIUS, (width + 2 * FILTER_RADIUS) * memory.channel_count
            call_subroutine(clear_rectangle, scratch.samples, scratch.row_stride, *size)
            coefficients = scratch.translate(top - FILTER_RADIUS, left - FILTER_RADIUS)
            self._mix_tiles(index, tile_table, weights, coefficients)
            with when(depth > 0):
                self._insert_low_band(index + 1, memory, coefficients)
            support = ys.dilate(FILTER_RADIUS), xs.dilate(FILTER_RADIUS)
            mixing.mirror_edges(coefficients, *self._get_level(index)[:2], *support)
            target = memory.samples + where(index == 0, result.get_samples(top, left).offset, 0)
            images = coefficients.get_samples(top, left), target, lines
            call_subroutine(
                filters.filter_level, *images, *memory[1:], height, width, kind="synthesis"
            )
        self._clear_padding(result)
        return result

    def _mix_tiles(
        self, index: Value, tile_table: Int64Buffer, weights: Float32Buffer, out: Image
    ) -> None:
        level, (ys, xs) = self._get_level(index), self._get_support(index)
        for slot, top, left in mixing.iterate_tiles(level, ys, xs):
            with when((tile := mixing.get_tile(tile_table, slot)).length > 0):
                rows = Span(ys.start - top, ys.stop - top).clip(level.tile_height)
                columns = xs.start - left, xs.stop - left, level.tile_width
                target = out.get_samples(top, left), out.row_stride, out.channel_count
                call_subroutine(
                    mixing.mix_tile, tile, tile + level.row_index, weights, *target, *rows, *columns
                )

    def _insert_low_band(self, low_index: Value, memory: Image, out: Image) -> None:
        ys, xs = self._get_spans(low_index)
        low = memory.get_samples(ys.start & 1, xs.start & 1)
        target = out.get_samples(2 * ys.start, 2 * xs.start)
        call_subroutine(mixing.insert_low_band, low, target, *out[1:], ys.length, xs.length)

    def _clear_padding(self, image: Image) -> None:
        finest, xs = self._get_level(0), self._xs
        inner_start = clip(self._get_spans(0)[1].start, xs.start, xs.stop)
        for y in loop(*self._ys):
            is_inside = (y >= 0) & (y < finest.height)
            row = image.get_samples(y, 0)
            for index in loop(xs.start * image.channel_count, inner_start * image.channel_count):
                row[index] = 0
            start = where(is_inside, clip(finest.width, xs.start, xs.stop), xs.start)
            length = (xs.stop - start) * image.channel_count
            clear_rectangle(
                image.get_samples(y, start), image.row_stride, create_constant(1), length
            )
