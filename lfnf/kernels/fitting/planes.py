"""The decoder's filters on whole planes. `source` and `target` are (count, height, width)."""

from lfnf.coding.wavelet import FILTER_RADIUS
from lfnf.kernels.emitter.buffers import Allocator, Float32Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import loop, when
from lfnf.kernels.emitter.functions import call_subroutine
from lfnf.kernels.emitter.values import Operand, Value, concatenate, create_constant, shuffle, where
from lfnf.kernels.render import filters, mixing
from lfnf.kernels.render.images import Image, Span, clear_rectangle
from lfnf.kernels.render.synthesis import allocate_image


def _copy_rectangle(
    source: Float32Buffer,
    source_stride: Value,
    source_step: Value,
    target: Float32Buffer,
    target_stride: Value,
    target_step: Value,
    height: Value,
    width: Value,
) -> None:
    lane_count = get_lane_count()
    interleaving = [
        index // 2 + lane_count if index % 2 == 0 else index for index in range(lane_count)
    ]
    vector_stop = width - 1 & -lane_count  # so that no vector passes the last sample of a row
    is_dense, is_gather, is_scatter = (
        (source_step == steps[0]) & (target_step == steps[1]) for steps in ((1, 1), (2, 1), (1, 2))
    )
    for y in loop(0, height):
        source_row, target_row = source + y * source_stride, target + y * target_stride
        for x in loop(0, where(is_dense, vector_stop, 0), lane_count):
            target_row[x] = source_row.load(x)
        for x in loop(0, where(is_gather, vector_stop, 0), lane_count):
            pair = [source_row.load(2 * x + offset) for offset in (0, lane_count)]
            target_row[x] = shuffle(pair, range(0, 2 * lane_count, 2))
        for x in loop(0, where(is_scatter, vector_stop, 0), lane_count // 2):
            samples = concatenate([source_row.load(x, lane_count // 2)] * 2)
            target_row[2 * x] = shuffle([target_row.load(2 * x), samples], interleaving)
        for x in loop(where(is_dense | is_gather | is_scatter, vector_stop, 0), width):
            target_row[x * target_step] = source_row[x * source_step]


def _subsample(image: Image, step: Operand = 1) -> tuple[Float32Buffer, Value, Operand]:
    """Return every `step`-th row and column, as arguments of `_copy_rectangle`."""
    return image.samples, image.row_stride * step, step


class _PlaneFilter:
    """Emits filtering from `padded`, which has a margin on every side, into `filtered`."""

    def __init__(self, height: Value, width: Value, workspace: Float32Buffer) -> None:
        self._height, self._width = height, width
        zero, one = create_constant(0), create_constant(1)
        allocator, size = Allocator(workspace), (Span(zero, height), Span(zero, width))
        memory, self.filtered = (allocate_image(allocator, one, *size) for _ in range(2))
        self._lines = allocator.allocate(Float32Buffer, filters.ROWS_PER_STEP * memory.row_stride)
        self.padded = memory.translate(zero - FILTER_RADIUS, zero - FILTER_RADIUS)
        padded_size = height + 2 * FILTER_RADIUS + filters.ROWS_PER_STEP, memory.row_stride
        call_subroutine(clear_rectangle, memory.samples, memory.row_stride, *padded_size)

    def get_plane(self, planes: Float32Buffer, index: Value) -> Image:
        return Image(planes + index * self._height * self._width, self._width, create_constant(1))

    def get_level_size(self, level: Value) -> tuple[Value, Value]:
        return (self._height - 1 >> level) + 1, (self._width - 1 >> level) + 1

    def get_arguments(self, size: tuple[Value, Value]) -> tuple[Float32Buffer | Value, ...]:
        """Return the arguments of a kernel in `filters`, for the top-left `size` samples."""
        return self.padded.samples, self.filtered.samples, self._lines, *self.padded[1:], *size

    def apply_wavelet(self, size: tuple[Value, Value], kind: str) -> None:
        ys, xs = (Span(create_constant(0), length).dilate(FILTER_RADIUS) for length in size)
        mixing.mirror_edges(self.padded, *size, ys, xs)
        call_subroutine(filters.filter_level, *self.get_arguments(size), kind=kind)


def synthesise_planes(
    source: Float32Buffer,
    target: Float32Buffer,
    height: Value,
    width: Value,
    level_count: Value,
    workspace: Float32Buffer,
) -> None:
    """Apply the inverse wavelet transform. Every level has at least 2x2 samples."""
    work = _PlaneFilter(height, width, workspace)
    for index in loop(0, source.length // (height * width)):
        for depth in loop(0, level_count):
            size = work.get_level_size(level := level_count - 1 - depth)
            details = _subsample(work.get_plane(source, index), 1 << level)
            call_subroutine(_copy_rectangle, *details, *_subsample(work.padded), *size)
            with when(depth > 0):
                low_band = *_subsample(work.filtered), *_subsample(work.padded, 2)
                call_subroutine(_copy_rectangle, *low_band, *work.get_level_size(level + 1))
            work.apply_wavelet(size, "synthesis")
        plane = _subsample(work.get_plane(target, index))
        call_subroutine(_copy_rectangle, *_subsample(work.filtered), *plane, height, width)


def _scale_edges(image: Image, size: tuple[Value, Value], factor: float) -> None:
    for side in (0, 1):
        for x in loop(0, size[1]):
            image.get_samples(side * (size[0] - 1), x)[0] *= factor
        for y in loop(0, size[0]):
            image.get_samples(y, side * (size[1] - 1))[0] *= factor


def analyse_planes(
    source: Float32Buffer,
    target: Float32Buffer,
    height: Value,
    width: Value,
    level_count: Value,
    workspace: Float32Buffer,
    *,
    kind: str,
) -> None:
    """Apply the "analysis" that inverts `synthesise_planes`, or its "adjoint".

    Mirroring is self-adjoint if an edge sample counts for half, which the adjoint corrects for.
    """
    work = _PlaneFilter(height, width, workspace)
    for index in loop(0, source.length // (height * width)):
        plane = _subsample(work.get_plane(source, index))
        call_subroutine(_copy_rectangle, *plane, *_subsample(work.padded), height, width)
        for level in loop(0, level_count):
            size = work.get_level_size(level)
            with when(level > 0):
                low_band = *_subsample(work.filtered, 2), *_subsample(work.padded)
                call_subroutine(_copy_rectangle, *low_band, *size)
            if kind == "adjoint":
                _scale_edges(work.padded, size, 2)
            work.apply_wavelet(size, kind)
            if kind == "adjoint":
                _scale_edges(work.filtered, size, 0.5)
            bands = _subsample(work.get_plane(target, index), 1 << level)
            call_subroutine(_copy_rectangle, *_subsample(work.filtered), *bands, *size)


def prefilter_planes(
    source: Float32Buffer,
    target: Float32Buffer,
    height: Value,
    width: Value,
    taps: Float32Buffer,
    workspace: Float32Buffer,
) -> None:
    """Apply a sample's prefilter, with zeros beyond the edges. This is its own adjoint."""
    work = _PlaneFilter(height, width, workspace)
    for index in loop(0, source.length // (height * width)):
        planes = [_subsample(work.get_plane(stack, index)) for stack in (source, target)]
        call_subroutine(_copy_rectangle, *planes[0], *_subsample(work.padded), height, width)
        call_subroutine(filters.apply_prefilter, *work.get_arguments((height, width)), taps)
        call_subroutine(_copy_rectangle, *_subsample(work.filtered), *planes[1], height, width)
