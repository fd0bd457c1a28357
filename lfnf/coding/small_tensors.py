"""Small tensors, which have one block per pass: tables, dense weights and biases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from lfnf.coding import run_length
from lfnf.coding.codebooks import Centroids, Uniform
from lfnf.coding.huffman import Code
from lfnf.coding.passes import PassPlan, check_passes
from lfnf.coding.run_length import MAX_MAGNITUDE, SparseStream, Symbols
from lfnf.common.array_types import Floats, Ints
from lfnf.errors import require

COARSE_ROUNDING_OFFSET = 0.35  # below 0.5, so that a coarse pass has fewer non-zeros


class Transform(IntEnum):
    NONE = 0
    DCT = 1  # orthonormal DCT-II over the last two axes, which are a table's views


class Coder(IntEnum):
    PLAIN = 0  # one Huffman symbol per index
    RUNS = 1  # one symbol per non-zero index: see `run_length`


@dataclass(frozen=True)
class SmallTensor:
    """The header's record of a small tensor.

    Indices are coded with the first axis changing fastest, so a DCT is ordered by frequency.
    """

    shape: tuple[int, ...]
    transform: Transform
    codebook: Uniform | Centroids
    coder: Coder
    passes: tuple[PassPlan, ...]  # each adds its stream, times its divisor, to the indices

    tile_count: ClassVar[int] = 1
    required: ClassVar[int] = 1

    def check(self, code_count: int) -> None:
        """Raise MalformedError unless the record is valid in a header of `code_count` codes."""
        is_valid_shape = 1 <= len(self.shape) <= 4 and min(self.shape) >= 1
        require(is_valid_shape, "a small tensor has 1 to 4 axes")
        require(self.transform == Transform.NONE or len(self.shape) >= 2, "a DCT has two axes")
        has_centroids = isinstance(self.codebook, Centroids)
        require(not has_centroids or len(self.passes) <= 1, "centroids come in one pass")
        check_passes(self.passes, code_count)
        self.codebook.check(self.shape)


def _apply_dct_1d(lines: NDArray[Any], inverse: bool) -> NDArray[np.float64]:
    """Return the orthonormal DCT-II, or its inverse, along the last axis.

    It uses numpy's FFT, as importing scipy.fft would take longer than decoding the first view.
    """
    size = lines.shape[-1]
    if size == 1:
        return lines
    twiddles = np.exp(0.5j * np.pi / size * np.arange(size)) * np.sqrt(2 / size)
    twiddles[0] /= np.sqrt(2)
    if inverse:
        twiddles[1:] /= 2  # `irfft` adds the conjugate of each
        return np.fft.irfft(lines * twiddles, 2 * size, norm="forward")[..., :size]
    return (np.fft.fft(lines, 2 * size)[..., :size] * twiddles.conj()).real


def apply_dct(table: NDArray[Any]) -> NDArray[np.float64]:
    """Return the orthonormal DCT-II of `table` over its last two axes."""
    return _apply_dct_1d(_apply_dct_1d(table.astype(float), False).mT, False).mT


def dequantise_tensor(indices: Ints, transform: Transform, codebook: Uniform | Centroids) -> Floats:
    """Return the values of `indices`: the codebook is applied, then the inverse of `transform`.

    Raises MalformedError for an index outside the codebook.
    """
    values = codebook.dequantise(indices)
    if transform == Transform.DCT:
        values = _apply_dct_1d(_apply_dct_1d(values, True).mT, True).mT
    return np.ascontiguousarray(values, np.float32)


def encode_symbols(indices: Ints, coder: Coder, divisors: Sequence[int] = (1,)) -> list[Symbols]:
    """Return one stream of `indices` for each pass. `divisors` descend to 1."""
    residual, streams = indices.ravel("F"), []
    for divisor in divisors:
        quotients = np.sign(residual) * (
            (np.abs(residual) + int(COARSE_ROUNDING_OFFSET * divisor)) // divisor
        )
        streams.append(
            Symbols.from_literals(quotients)
            if coder == Coder.PLAIN
            else Symbols.from_runs(SparseStream.from_dense(quotients))
        )
        residual = residual - quotients * divisor
    return streams


def read_indices(tensor: SmallTensor, codes: Sequence[Code], blocks: Sequence[bytes]) -> Ints:
    """Return the indices, of `tensor.shape`, after the first `len(blocks)` passes.

    `codes` are the header's. Raises MalformedError.
    """
    indices = np.zeros(math.prod(tensor.shape), np.int64)
    for plan, data in zip(tensor.passes, blocks, strict=False):
        block = run_length.read_block(data, [codes[plan.coding]])
        # With no stream of runs, this still checks that the block ends after its last word.
        run_stream_count = 1 if tensor.coder == Coder.RUNS else 0
        _, positions, values = run_length.read_runs([block], run_stream_count)
        if tensor.coder == Coder.PLAIN:
            require(len(block.symbols[0]) == len(indices), "a block has an index for each element")
            indices += block.symbols[0] * plan.divisor
        else:
            require(positions.max(initial=0) < len(indices), "a run ends within its tensor")
            indices[positions] += values * plan.divisor
        require(np.abs(indices).max() <= MAX_MAGNITUDE, "an index stays within 2^24")
    return indices.reshape(tensor.shape, order="F")
