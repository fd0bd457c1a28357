"""Separable filters over interleaved channels: one wavelet level, and a sample's prefilter.

Each takes `source` at the position of its first output, and filters ROWS_PER_STEP rows at a time
along y into `lines`, and then along x into `target`. It reads and writes up to that many rows and
one vector beyond its size; those outputs are undefined, and affect no others.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from lfnf.coding.wavelet import (
    ANALYSIS_HIGH,
    ANALYSIS_LOW,
    FILTER_RADIUS,
    SYNTHESIS_HIGH,
    SYNTHESIS_LOW,
)
from lfnf.common.array_types import Floats
from lfnf.kernels.emitter.buffers import Float32Buffer, Int32Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import loop
from lfnf.kernels.emitter.values import Operand, Value, where
from lfnf.kernels.render.records import MAX_CHANNELS
from lfnf.program.ops import MAX_PREFILTER_TAPS

ROWS_PER_STEP = 4  # even; they share their loads
PREFILTER_RADIUS = MAX_PREFILTER_TAPS - 1
_LOW, _HIGH = np.array([(*SYNTHESIS_LOW, 0), SYNTHESIS_HIGH])
_IS_ODD = np.arange(FILTER_RADIUS + 1) % 2 == 1
# For each kind of wavelet filter: by the parity of an output, the tap at each distance.
_WAVELET_TAPS = {
    "synthesis": np.array([np.where(_IS_ODD, _HIGH, _LOW), np.where(_IS_ODD, _LOW, _HIGH)]),
    "adjoint": np.array([_LOW, _HIGH]),
    "analysis": np.array([ANALYSIS_LOW, (*ANALYSIS_HIGH, 0)]),
}


def _apply_taps(inputs: Mapping[int, Value], centre: int, taps: Sequence[Operand]) -> Value:
    """Return the symmetric filter with `taps`, from its centre outwards, at index `centre`."""
    total = inputs[centre] * taps[0]
    for distance, tap in enumerate(taps[1:], 1):
        total += (inputs[centre - distance] + inputs[centre + distance]) * tap
    return total


def _load_neighbours(
    line: Float32Buffer, index: Value, channel_count: Value, radius: int
) -> dict[int, Value]:
    """Return the vectors up to `radius` samples before and after `index`, by their distance."""
    return {x: (line + x * channel_count).load(index) for x in range(-radius, radius + 1)}


def _filter_columns(
    source: Float32Buffer,
    lines: Float32Buffer,
    row_stride: Value,
    start: Value,
    stop: Value,
    taps_by_row: Sequence[Sequence[Operand]],
) -> None:
    """Filter along y into one row of `lines` for each of `taps_by_row`."""
    first_row = min(row + 1 - len(taps) for row, taps in enumerate(taps_by_row))
    stop_row = max(row + len(taps) for row, taps in enumerate(taps_by_row))
    for index in loop(start, stop, get_lane_count()):
        inputs = {y: (source + y * row_stride).load(index) for y in range(first_row, stop_row)}
        for row, taps in enumerate(taps_by_row):
            (lines + row * row_stride)[index] = _apply_taps(inputs, row, taps)


def _load_horizontal_taps(channel_count: Value, phase: Value, kind: str) -> list[Value]:
    """Return the wavelet's taps for each lane of the vector that is `phase` in a row's period."""
    lane_count, channel_counts = get_lane_count(), np.arange(1, MAX_CHANNELS + 1)
    parities = np.arange(MAX_CHANNELS * lane_count) // channel_counts[:, None] % 2
    taps = _WAVELET_TAPS[kind][parities.reshape(-1, lane_count)].swapaxes(1, 2)
    table = Float32Buffer.from_constants(taps)
    first = ((channel_count - 1) * MAX_CHANNELS + phase) * taps[0].size
    return [table.load(first + distance * lane_count) for distance in range(FILTER_RADIUS + 1)]


def filter_level(
    source: Float32Buffer,
    target: Float32Buffer,
    lines: Float32Buffer,
    row_stride: Value,
    channel_count: Value,
    height: Value,
    width: Value,
    *,
    kind: str,
) -> None:
    """Apply one level of a wavelet filter. The first output has an even y and an even x."""
    lane_count, margin = get_lane_count(), FILTER_RADIUS * channel_count
    periods = [math.lcm(2 * count, lane_count) for count in range(1, MAX_CHANNELS + 1)]
    period, row_length = (
        Int32Buffer.from_constants(periods)[channel_count - 1],
        width * channel_count,
    )
    taps_by_row = [
        np.trim_zeros(_WAVELET_TAPS[kind][row % 2]).tolist() for row in range(ROWS_PER_STEP)
    ]
    lines += margin
    for y in loop(0, height, ROWS_PER_STEP):
        rows = source + y * row_stride
        _filter_columns(rows, lines, row_stride, -margin, row_length + margin, taps_by_row)
        for row in loop(0, ROWS_PER_STEP):
            line, out = lines + row * row_stride, target + (y + row) * row_stride
            for phase in loop(0, period // lane_count):
                taps = _load_horizontal_taps(channel_count, phase, kind)
                for index in loop(phase * lane_count, row_length, period):
                    inputs = _load_neighbours(line, index, channel_count, FILTER_RADIUS)
                    for end in (-FILTER_RADIUS, FILTER_RADIUS):  # undefined where the tap is 0
                        inputs[end] = where(taps[-1] != 0, inputs[end], 0)
                    out[index] = _apply_taps(inputs, 0, taps)


def pad_prefilter_taps(taps: Sequence[float]) -> Floats:
    """Return `taps` with zeros appended, as the `prefilter` of `apply_prefilter`."""
    return np.array((*taps, *[0] * MAX_PREFILTER_TAPS)[:MAX_PREFILTER_TAPS], np.float32)


def apply_prefilter(
    source: Float32Buffer,
    target: Float32Buffer,
    lines: Float32Buffer,
    row_stride: Value,
    channel_count: Value,
    height: Value,
    width: Value,
    prefilter: Float32Buffer,
) -> None:
    """Filter by the taps `prefilter`. `target` may be `source` less PREFILTER_RADIUS rows."""
    margin, row_length = PREFILTER_RADIUS * channel_count, width * channel_count
    taps = [prefilter[index].broadcast(get_lane_count()) for index in range(MAX_PREFILTER_TAPS)]
    lines += margin
    for y in loop(0, height, ROWS_PER_STEP):
        rows = source + y * row_stride
        _filter_columns(
            rows, lines, row_stride, -margin, row_length + margin, [taps] * ROWS_PER_STEP
        )
        for row in loop(0, ROWS_PER_STEP):
            line, out = lines + row * row_stride, target + (y + row) * row_stride
            for index in loop(0, row_length, get_lane_count()):
                inputs = _load_neighbours(line, index, channel_count, PREFILTER_RADIUS)
                out[index] = _apply_taps(inputs, 0, taps)
