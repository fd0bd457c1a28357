"""Matrix products with a few long rows. BLAS takes twice as long, and skips no zeros.

Each kernel takes the columns from `start` to `stop`, which are at least CHUNK_LENGTH.
"""

from collections.abc import Iterator, Sequence

from lfnf.kernels.emitter.buffers import Allocator, Float32Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import Variable, loop, when
from lfnf.kernels.emitter.values import Value, create_constant, minimum
from lfnf.kernels.fitting.sampling import create_zeros, is_any_true
from lfnf.kernels.render.records import MAX_LANE_COUNT

CHUNK_LENGTH = 384  # columns at a time; a multiple of three vectors of any target
_CHUNK_STRIDE = CHUNK_LENGTH + 16  # an odd number of cache lines uses all cache sets
_BLOCK_ROWS = 4  # by three vectors, or three other rows; those sums stay in registers


def _iterate_chunks(
    rows: Float32Buffer,
    row_length: Value,
    start: Value,
    stop: Value,
    chunk: Float32Buffer,
    is_sum: bool,
) -> Iterator[Value]:
    """Copy some columns of `rows` into `chunk`, and yield the first. The last chunk overlaps.

    With `is_sum`, repeated columns are zeros, and a chunk of zeros is skipped.
    """
    for new_column in loop(start, stop, CHUNK_LENGTH):
        column, magnitudes = minimum(new_column, stop - CHUNK_LENGTH), Variable(create_zeros())
        for row in loop(0, rows.length // row_length):
            source, target = rows + (row * row_length + column), chunk + row * _CHUNK_STRIDE
            for index in loop(0, CHUNK_LENGTH, 3 * get_lane_count()):
                offsets = [index + n * get_lane_count() for n in range(3)]
                vectors = [source.load(offset) for offset in offsets]
                for offset, vector in zip(offsets, vectors, strict=True):
                    target[offset] = vector
                magnitudes.value += abs(vectors[0]) + abs(vectors[1]) + abs(vectors[2])
            for index in loop(0, new_column - column if is_sum else 0):
                target[index] = 0
        with when(is_any_true(magnitudes.value != 0) | create_constant(not is_sum, bool)):
            yield column


def _iterate_blocks(row_count: Value, block_size: int) -> Iterator[list[Value]]:
    """Yield the indices of `block_size` rows at a time, and then of the remaining ones alone."""
    block_stop = row_count - row_count % block_size
    for start, stop, size in (0, block_stop, block_size), (block_stop, row_count, 1):
        for first in loop(start, stop, size):
            yield [first + n for n in range(size)]


def combine_rows(
    matrix: Float32Buffer,
    rows: Float32Buffer,
    out: Float32Buffer,
    row_length: Value,
    start: Value,
    stop: Value,
    workspace: Float32Buffer,
    *,
    accumulates: bool,
) -> None:
    """Store `matrix @ rows` in `out`, or add it."""
    input_count, offsets = (
        rows.length // row_length,
        range(0, 3 * get_lane_count(), get_lane_count()),
    )
    chunk = Allocator(workspace).allocate(Float32Buffer, input_count * _CHUNK_STRIDE)
    for column in _iterate_chunks(rows, row_length, start, stop, chunk, accumulates):
        for outputs in _iterate_blocks(out.length // row_length, _BLOCK_ROWS):
            weights = [matrix + output * input_count for output in outputs]
            for index in loop(0, CHUNK_LENGTH, offsets.stop):
                targets = [out + (output * row_length + column + index) for output in outputs]
                totals = [[Variable(create_zeros()) for _ in offsets] for _ in outputs]
                for element in loop(0, input_count):
                    inputs = [(chunk + (element * _CHUNK_STRIDE + index)).load(x) for x in offsets]
                    for row_weights, row_totals in zip(weights, totals, strict=True):
                        weight = row_weights[element]
                        for total, vector in zip(row_totals, inputs, strict=True):
                            total.value += vector * weight
                for target, row_totals in zip(targets, totals, strict=True):
                    for x, total in zip(offsets, row_totals, strict=True):
                        target[x] = total.value + target.load(x) if accumulates else total.value


def accumulate_products(
    totals: Sequence[Sequence[Variable]],
    rows: Sequence[Float32Buffer],
    others: Sequence[Float32Buffer],
    length: Value | int,
) -> None:
    """Add to `totals[i][j]`, lane by lane, `length` products of `rows[i]` and `others[j]`."""
    for offset in loop(0, length, get_lane_count()):
        vectors = [other.load(offset) for other in others]
        for row, row_totals in zip(rows, totals, strict=True):
            factor = row.load(offset)
            for total, vector in zip(row_totals, vectors, strict=True):
                total.value += vector * factor


def add_inner_products(
    rows: Float32Buffer,
    others: Float32Buffer,
    sums: Float32Buffer,
    row_length: Value,
    start: Value,
    stop: Value,
    workspace: Float32Buffer,
) -> None:
    """Add `rows @ others.T` to `sums`, in which each product is MAX_LANE_COUNT terms."""
    row_count, other_count = rows.length // row_length, others.length // row_length
    chunk = Allocator(workspace).allocate(Float32Buffer, row_count * _CHUNK_STRIDE)
    for column in _iterate_chunks(rows, row_length, start, stop, chunk, is_sum=True):
        for other_indices in _iterate_blocks(other_count, _BLOCK_ROWS):
            lines = [others + (index * row_length + column) for index in other_indices]
            for indices in _iterate_blocks(row_count, 3):
                totals = [[Variable(create_zeros()) for _ in indices] for _ in lines]
                inputs = [chunk + index * _CHUNK_STRIDE for index in indices]
                accumulate_products(totals, lines, inputs, CHUNK_LENGTH)
                for other, line_totals in zip(other_indices, totals, strict=True):
                    for index, total in zip(indices, line_totals, strict=True):
                        target = sums + (index * other_count + other) * MAX_LANE_COUNT
                        target[0] = target.load(0) + total.value
