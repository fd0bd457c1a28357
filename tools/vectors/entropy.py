"""Valid vectors for the entropy decoder: long words, contexts, groups and large tiles."""

from collections.abc import Iterator

import numpy as np

from lfnf.coding.codebooks import Uniform
from lfnf.coding.huffman import Code
from lfnf.coding.plane_tensors import Tier
from lfnf.coding.small_tensors import Coder
from tools.vectors.coded_tensors import code_coefficients, code_small_streams, code_tile_streams
from tools.vectors.definitions import ValidVector, Vector
from tools.vectors.drafts import encode_literals, encode_runs
from tools.vectors.templates import NO_DIGITS, NO_RUNS, create_planes_file, create_vector_file


def _draw_signs(rng: np.random.Generator, shape: int | tuple[int, ...]) -> np.ndarray:
    return 2 * rng.integers(2, size=shape) - 1


def _get_long_word_vectors() -> Iterator[Vector]:
    rng, lengths = np.random.default_rng(0), [*range(1, 32), 31]
    code = Code((bytes(rng.permutation(lengths).tolist()),))
    stream = encode_literals(*range(32), *[code.rows[0].rindex(31)] * 8)
    tensor = code_small_streams(
        (1, 1, 40), stream, codebook=Uniform(1 / 32), coder=Coder.PLAIN, code=code
    )
    about = "a word of each length in a small tensor, and one of 31 bits at each offset in a byte"
    yield ValidVector("long-words", about, create_vector_file(tensor), (22, 23))
    # Symbols of 4 runs and 8 magnitudes, and in the last row one that no stream may hold.
    rows = [bytes(row) for row in np.reshape(lengths, (8, 4)).tolist()]
    rows[0] = b"\2" + rows[0][1:]
    runs_code = Code((*rows, *[b""] * 55, bytes(63) + b"\2"))
    runs, magnitudes = np.tile(np.arange(4), 8), np.repeat([1, 2, 3, 4, 5, 8, 9, 16], 4)
    values = dict(zip(np.cumsum(runs + 1) - 1, magnitudes * _draw_signs(rng, 32), strict=True))
    blocks = {
        0: (1, [encode_runs(values), NO_DIGITS]),
        1: (0, [NO_RUNS, encode_literals(*range(32))]),
    }
    planes = code_tile_streams(
        (1, 8, 12), blocks, divisors=(32, 1), step=2.0**-10, codes=(runs_code, code)
    )
    about = "words of up to 31 bits for runs and digits, and a word for a magnitude above 2^24"
    yield ValidVector("long-words-in-planes", about, create_planes_file(planes), (21, 22, 23, 60))


def _get_context_vectors() -> Iterator[Vector]:
    rng = np.random.default_rng(1)
    # Magnitudes grow to the right, where they saturate the contexts.
    shape = (4, 12, 16)
    density = np.linspace(0.05, 1.2, shape[2])
    magnitudes = rng.integers(1, 1 + 14 * density + 1, size=shape) + 6 * (density > 0.9)
    magnitudes = np.where(rng.random(shape) < 0.15, 1, magnitudes) * (rng.random(shape) < density)
    planes = code_coefficients(magnitudes * _draw_signs(rng, shape), [Tier(2, shape[1:])], (2, 1))
    about = "a class for each bucket, with scores from 0 to those of saturated neighbours"
    yield ValidVector("every-class", about, create_planes_file(planes, np.eye(4)), (24, 25))

    shape = (70, 8, 8)
    indices = np.zeros(shape, np.int64)
    used_planes = [1, 9, 17, 33, 40, 64, 69]
    magnitudes = rng.integers(1, 10, (7, 8, 8)) * (rng.random((7, 8, 8)) < 0.4)
    indices[used_planes] = magnitudes * _draw_signs(rng, magnitudes.shape)
    weights = np.zeros((70, 3))
    weights[used_planes] = rng.uniform(0.5, 1, (7, 3)) * _draw_signs(rng, (7, 3))
    planes = code_coefficients(indices, [Tier(3, shape[1:])], (3, 1))
    about = "a class for each bucket, in large groups, whose scores are small"
    yield ValidVector("small-scores", about, create_planes_file(planes, weights))

    # Planes 5 and up have only earlier coefficients, so the second pass uses 5 planes.
    shape = (20, 4, 8)
    indices = rng.integers(-3, 4, shape) * (rng.random(shape) < 0.5)
    indices[5:] = np.where(rng.random((15, 4, 8)) < 0.2, indices[5:] * 4 + np.sign(indices[5:]), 0)
    planes = code_coefficients(indices, [Tier(2, shape[1:])], (4, 1))
    weights = rng.uniform(0.5, 1, (20, 3)) * _draw_signs(rng, (20, 3))
    about = "earlier coefficients beyond in_use: in its last group, as context, and in later groups"
    yield ValidVector("beyond-in-use", about, create_planes_file(planes, weights), (70,))

    indices = rng.integers(-9, 10, (1, 8, 12)) * (rng.random((1, 8, 12)) < 0.6)
    planes = code_coefficients(indices, [Tier(2, (4, 4))], (3, 1), (12, 18, 22), shape=(1, 6, 9))
    about = "coefficients beyond the planes but within a tile, which have digits and are context"
    yield ValidVector("overhang", about, create_planes_file(planes, size=(8, 11)), (67, 70))


def _create_largest_rank_vector() -> Vector:
    rng, shape = np.random.default_rng(2), (4096, 4, 6)
    indices, weights = np.zeros(shape, np.int64), np.zeros((4096, 3))
    # The first and the last plane of many groups, including those where the prediction reaches 0.
    starts = [1, 2, 4, 8, 16, 32, 64, 128, 192, 256, 320, 384, 1024, 1664, 2048, 3712, 4032]
    used_planes = sorted({*starts, *(start - 1 for start in starts), 4095})
    for plane in used_planes:
        positions = rng.integers(shape[1:], size=(3, 2)) * [[0], [1], [1]]
        indices[plane, *positions.T] = rng.integers(1, 6, 3) * _draw_signs(rng, 3)
        weights[plane] = rng.choice([-1, -0.5, 0.5, 1], 3)
    indices[3000, 3, 1], weights[3000] = -(1 << 24), 2.0**-21
    planes = code_coefficients(indices, [Tier(1, shape[1:])])
    about = "4096 planes, with coefficients at the ends of groups, and one of -2^24"
    file = create_planes_file(planes, weights, weight_step=2.0**-21)
    return ValidVector("largest-rank", about, file, (31, 60, 65))


def _get_large_tile_vectors() -> Iterator[Vector]:
    rng, indices = np.random.default_rng(3), np.zeros((2, 1030, 2), np.int64)
    for row in 0, 255, 256, 510, 511, 512, 513, 768, 1022, 1023, 1024, 1029:
        indices[:, row] = rng.integers(1, 16, (2, 2)) * _draw_signs(rng, (2, 2))
    for name, axis, tile_indices, tile in (
        ("tall-tile", "rows", indices, (1024, 2)),
        ("wide-tile", "columns", indices.mT, (2, 1024)),
    ):
        planes = code_coefficients(tile_indices, [Tier(2, tile)], (4, 1), (12, 18))
        about = f"a tile of 1024 {axis}, with coefficients on both sides of 512, in two passes"
        yield ValidVector(name, about, create_planes_file(planes, [1, -0.75]), (33,))

    indices = np.zeros((300, 16, 16), np.int64)
    indices[[0, 299], [0, 15], [0, 13]] = 9, (1 << 24) - 5
    planes = code_coefficients(indices, [Tier(1, (16, 16))], thresholds=())
    weights = np.zeros(300)
    weights[[0, 299]] = 1, 2.0**-20
    about = "a run above 2^16 before a magnitude near 2^24, so a field of 38 bits"
    yield ValidVector(
        "long-field", about, create_planes_file(planes, weights, weight_step=2.0**-20)
    )


def get_vectors() -> Iterator[Vector]:
    yield from _get_long_word_vectors()
    yield from _get_context_vectors()
    yield _create_largest_rank_vector()
    yield from _get_large_tile_vectors()
