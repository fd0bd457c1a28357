"""The last step of Canny's edge detector."""

import numpy as np

from lfnf.kernels.emitter.buffers import Allocator, Float32Buffer, Int64Buffer, UInt8Buffer
from lfnf.kernels.emitter.control import Variable, loop, repeat_while, when
from lfnf.kernels.emitter.values import Value, count_trailing_zeros

_WORD_LENGTH = 64  # samples that one comparison scans


def extend_edges(
    is_edge: UInt8Buffer, is_weak: UInt8Buffer, row_length: Value, workspace: Float32Buffer
) -> None:
    """Move to `is_edge` the samples of `is_weak` that are 8-connected to it.

    Both are flat planes of booleans, padded with zeros. Only weak samples are visited.
    """
    stack, count = Allocator(workspace).allocate(Int64Buffer, is_weak.length), Variable(0)
    offsets = [dy * row_length + dx for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx]

    def push_sample(index: Value) -> None:
        is_edge[index], is_weak[index], stack[count.value] = 1, 0, index
        count.value += 1

    def visit_sample(index: Value) -> None:
        with when(is_weak[index] * sum(is_edge[index + offset] for offset in offsets) != 0):
            push_sample(index)
        with repeat_while(lambda: count.value > 0):
            count.value -= 1
            centre = stack[count.value]
            for offset in offsets:
                with when(is_weak[centre + offset] != 0):
                    push_sample(centre + offset)

    word_stop = is_weak.length & -_WORD_LENGTH
    for start in loop(0, word_stop, _WORD_LENGTH):
        word = Variable((is_weak.load(start, _WORD_LENGTH) != 0).view(np.int64))
        with repeat_while(lambda: word.value != 0):  # noqa: B023
            visit_sample(start + count_trailing_zeros(word.value))
            word.value &= word.value - 1
    for index in loop(word_stop, is_weak.length):
        with when(is_weak[index] != 0):
            visit_sample(index)
