"""Fitting context classes and Huffman codes to the symbols of a file."""

from collections.abc import Sequence

import numpy as np

from lfnf.coding.contexts import SCORE_BUCKET_COUNT
from lfnf.coding.huffman import Code
from lfnf.coding.run_length import Symbols
from lfnf.common.array_types import Ints

# The cost of one more context class: in the model, and in each block.
CLASS_BITS = 500
STREAM_BITS = 10


def choose_class_thresholds(histogram: Ints, block_count: int) -> tuple[int, ...]:
    """Return the partition of score buckets into classes that costs fewest bits.

    `histogram` is (buckets, magnitudes) of counts. The result is where each later class starts.
    """
    cumulative = np.concatenate([0 * histogram[:1], histogram.cumsum(0)])
    best: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]  # by the number of buckets covered
    for stop in range(1, SCORE_BUCKET_COUNT + 1):
        counts = cumulative[stop] - cumulative[:stop]
        counts[0, 0] = cumulative[-1].sum() - counts[0, 1:].sum()  # class 0 counts every cell
        probabilities = np.maximum(counts, 1) / np.maximum(counts.sum(1, keepdims=True), 1)
        bits = -(counts * np.log2(probabilities)).sum(1) + CLASS_BITS + STREAM_BITS * block_count
        best.append(min((cost + bits[i], (*starts, i)) for i, (cost, starts) in enumerate(best)))
    return best[-1][1][1:]


def fit_codes(blocks: Sequence[Sequence[Symbols]]) -> tuple[Code, ...]:
    """Return one code for each stream, fitted to that stream of all `blocks`."""
    return tuple(
        Code.from_symbols(np.concatenate([stream.symbols for stream in streams]))
        for streams in zip(*blocks, strict=True)
    )
