"""The kernel that interpolates a window's planes at each ray's position."""

import operator
from collections.abc import Iterable, Sequence
from functools import cache, reduce

import numpy as np

from lfnf.coding.wavelet import get_upsampling_matrix
from lfnf.common.array_types import Floats
from lfnf.kernels.emitter.buffers import Float32Buffer, Int32Buffer, Int64Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.values import Value, clip, concatenate, create_constant, shuffle
from lfnf.kernels.render.records import MAX_STRIP_RAYS, WindowState
from lfnf.kernels.render.strips import Strip

QUAD = 4  # floats; every target shuffles cheaply within such a part of a register


@cache
def get_tap_knots(taps: tuple[float, ...]) -> Floats:
    """Return the (taps, 3) constants for upsampling by `taps` and then interpolating bilinearly.

    They are a tap's weight at the middle of an interval between samples, and its factors on the
    signed and on the absolute distance from there.
    """
    first, middle, last = get_upsampling_matrix(taps, 3)[:, 1:]
    return np.stack([middle, last - first, first + last - 2 * middle], 1)


def sum_products(a: Iterable[Value], b: Iterable[Value]) -> Value:
    """Return the sum of the products of corresponding values."""
    return reduce(operator.add, map(operator.mul, a, b, strict=True))


def shuffle_quads(vectors: Sequence[Value], pattern: Sequence[int]) -> Value:
    """Apply `pattern` to each quad. Indices 4 to 7 select from a second vector."""
    lane_count = vectors[0].lane_count
    indices = [index % QUAD + index // QUAD * lane_count for index in pattern]
    return shuffle(vectors, [start + i for start in range(0, lane_count, QUAD) for i in indices])


def transpose_quads(vectors: Sequence[Value]) -> list[Value]:
    """Transpose each 4x4 block that lies across four `vectors`."""
    columns = []
    for pairs in ([0, 4, 1, 5], [2, 6, 3, 7]):
        interleaved = shuffle_quads(vectors[:2], pairs), shuffle_quads(vectors[2:], pairs)
        columns += [shuffle_quads(interleaved, half) for half in ([0, 1, 4, 5], [2, 3, 6, 7])]
    return columns


class SampleLocator:
    """Emits the conversion from pixels to samples. Create it outside the loop over rays."""

    def __init__(self, state: WindowState[Value], channel_count: int) -> None:
        self._scale = 1 / state.spacing.astype(np.float32)
        self._origins = [origin.astype(np.float32) for origin in (state.top, state.left)]
        self._limits = [n.astype(np.float32) * (1 - 2**-23) for n in (state.height, state.width)]
        self._row_stride, self._channel_count = state.row_stride.astype(np.int32), channel_count

    def locate_vector(self, positions: Sequence[Value]) -> tuple[Value, list[Value]]:
        """Return the offset of each ray's first sample, and its fractions along y and along x."""
        indices, fractions = [], []
        for pixel, origin, limit in zip(positions, self._origins, self._limits, strict=True):
            position = clip((pixel - origin) * self._scale, 0, limit)
            indices.append(position.astype(np.int32))
            fractions.append(position - indices[-1].astype(np.float32))
        return indices[0] * self._row_stride + indices[1] * self._channel_count, fractions


def compute_weights(fraction: Value, kernel_edge: int, knots: Float32Buffer) -> list[Value]:
    """Return each tap's weight. It is linear on either half of an interval between samples."""
    if not kernel_edge:
        return [1 - fraction, fraction]
    centred = fraction - 0.5
    return [
        centred * knots[3 * tap + 1] + knots[3 * tap] + abs(centred) * knots[3 * tap + 2]
        for tap in range(kernel_edge)
    ]


def filter_columns(
    rows: Sequence[Float32Buffer], offsets: Int32Buffer, weights: Sequence[Value], length: int
) -> list[Value]:
    """Return `length` adjacent floats of each ray, filtered along y, as a vector for each float.

    Contiguous loads and a transposition are more than twice as fast as gathers.
    """
    quads: dict[int, list[Value]] = {start: [] for start in range(0, length, QUAD)}
    for lane in range(QUAD):
        ray_offsets = [offsets[ray] for ray in range(lane, get_lane_count(), QUAD)]
        ray_weights = [shuffle_quads([weight], [lane] * QUAD) for weight in weights]
        for start, vectors in quads.items():
            samples = (
                concatenate([(row + start).load(offset, QUAD) for offset in ray_offsets])
                for row in rows
            )
            vectors.append(sum_products(samples, ray_weights))
    return [column for vectors in quads.values() for column in transpose_quads(vectors)]


def _sample_strip(
    strip: Strip,
    samples: Float32Buffer,
    state: WindowState[Value],
    channel_count: int,
    kernel_edge: int,
) -> None:
    edge = kernel_edge or 2
    offsets = Int32Buffer.allocate(MAX_STRIP_RAYS)
    fractions = [Float32Buffer.allocate(MAX_STRIP_RAYS) for _ in range(2)]
    locator, positions = SampleLocator(state, channel_count), (strip.get_a(0), strip.get_a(1))
    for ray in strip.iterate_vectors():
        located = locator.locate_vector([row.load(ray) for row in positions])
        offsets[ray], (fractions[0][ray], fractions[1][ray]) = located
    rows = [samples + (state.offset + state.row_stride * row) for row in range(edge)]
    for ray in strip.iterate_vectors():
        y_weights = compute_weights(fractions[0].load(ray), kernel_edge, strip.constants)
        columns = filter_columns(rows, offsets + ray, y_weights, edge * channel_count)
        x_weights = compute_weights(fractions[1].load(ray), kernel_edge, strip.constants)
        for channel in range(channel_count):
            strip.get_out(channel)[ray] = sum_products(
                columns[channel::channel_count][:edge], x_weights
            )


def sample_window(
    record: Int64Buffer,
    workspace: Float32Buffer,
    ray_count: Value,
    *,
    channel_count: int,
    kernel_edge: int,
) -> None:
    """Sample at the (y, x) in `a` the window whose state is at the offset `operand`.

    A `kernel_edge` of 0 is bilinear. Otherwise the constants are from `get_tap_knots`.
    """
    strip = Strip(record, workspace, ray_count)
    state_record = workspace.take(Int64Buffer, strip.instruction.operand, len(WindowState._fields))
    state = state_record.read_record(WindowState)
    _sample_strip(strip, workspace, state, channel_count, kernel_edge)


def sample_grid(
    record: Int64Buffer, workspace: Float32Buffer, ray_count: Value, *, channel_count: int
) -> None:
    """Sample the constants bilinearly at the row and the column in `a`.

    They are rows of `operand` interleaved samples, from the position (-1, -1) on, and then three
    floats that may be read.
    """
    strip, one = Strip(record, workspace, ray_count), create_constant(1)
    width = strip.instruction.operand
    height = (strip.constants.length - (QUAD - 1)) // (width * channel_count)
    state = WindowState(one - 1, width * channel_count, -one, -one, height - 1, width - 1, one)
    _sample_strip(strip, strip.constants, state, channel_count, 0)
