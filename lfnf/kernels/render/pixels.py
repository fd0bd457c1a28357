"""The kernel that converts a program's result to interleaved pixels."""

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from lfnf.kernels.emitter.buffers import Float32Buffer, Int64Buffer, UInt8Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.values import DType, Value, clip, concatenate, shuffle, where
from lfnf.kernels.render.records import MAX_CHANNELS
from lfnf.kernels.render.strips import Strip


def _interleave_floats(channels: Sequence[Value]) -> Value:
    padded = [*channels, *[channels[0]] * (MAX_CHANNELS - len(channels))]
    order = np.arange(len(channels) * get_lane_count()).reshape(len(channels), -1).T
    return shuffle([concatenate(padded[:2]), concatenate(padded[2:])], order.ravel().tolist())


def _interleave_integers(channels: Sequence[Value], dtype: DType) -> Value:
    """Narrow int32 `channels`. Shifting several into each word leaves little to shuffle."""
    word_size, words = 4 // dtype.itemsize, []
    for first in range(0, len(channels), word_size):
        samples = enumerate(channels[first : first + word_size])
        word = reduce(operator.or_, (x << 8 * dtype.itemsize * index for index, x in samples))
        words.append(word.view(dtype))
    indices = np.arange(len(words) * words[0].lane_count).reshape(len(words), -1, word_size)
    return shuffle(words, np.hstack(list(indices))[:, : len(channels)].ravel().tolist())


def pack_pixels(
    record: Int64Buffer,
    workspace: Float32Buffer,
    ray_count: Value,
    *,
    channel_count: int,
    dtype: str,
) -> None:
    """Interleave the rows of `a` as `dtype`. The constants are a minimum, a maximum and a peak."""
    strip, sample_type = Strip(record, workspace, ray_count), np.dtype(dtype)
    low, high, peak = (strip.constants[index].broadcast(get_lane_count()) for index in range(3))
    pixel_bytes = channel_count * sample_type.itemsize
    out = workspace.take(UInt8Buffer, strip.instruction.out, ray_count * pixel_bytes)
    for ray in strip.iterate_vectors():
        channels = [strip.get_a(channel).load(ray) for channel in range(channel_count)]
        if sample_type.kind == "f":
            pixels = _interleave_floats([clip(where(x == x, x, 0), low, high) for x in channels])
        else:
            samples = [(clip(x, low, high) * peak + 0.5).astype(np.int32) for x in channels]
            pixels = _interleave_integers(samples, sample_type)
        out[ray * pixel_bytes] = pixels.view(np.uint8)
