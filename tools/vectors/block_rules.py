"""Vectors on either side of rules 56 to 71. The colour needs each block that breaks one."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from lfnf.coding.codebooks import Centroids, Uniform
from lfnf.coding.huffman import Code
from lfnf.coding.run_length import UINT, Symbols
from lfnf.coding.small_tensors import Coder
from tools.vectors.coded_tensors import code_small_streams, code_tile_streams
from tools.vectors.definitions import InvalidVector, ValidVector, Vector
from tools.vectors.drafts import EditableFile, encode_literals, encode_runs
from tools.vectors.templates import (
    FIRST_PASS,
    NO_DIGITS,
    NO_RUNS,
    code_base_planes,
    create_base_file,
    create_planes_file,
    create_vector_file,
)

MAX_MAGNITUDE = 1 << 24
ONE_BIT_CODE = Code((b"\1\1",))  # in a stream of runs, a magnitude of 1 after no zeros or after one
TWO_BIT_CODE = Code((b"\2\2\2",))  # the word 11 is unused
LONG_WORD_CODE = Code((b"\1\x1f",))  # 0, and 1 with 30 zeros
# The positions of two values, the second of which a decoder's integers may wrap into the tensor.
WRAPPING_POSITIONS = {
    "wraps-at-16-bits": (0, (1 << 16) + 1),
    "wraps-at-31-bits": (0, (1 << 31) + 1),
    "longest-run": (0, 1 << 32),
    "sum-wraps": (2, (1 << 32) + 1),
    "two-long-runs": (1 << 31, (1 << 32) + 1),
}


def _create_table_file(*streams: Symbols, size: int = 4, **options: Any) -> EditableFile:
    return create_vector_file(code_small_streams((1, 1, size), *streams, **options))


def _create_small_block_file(block: bytes, code: Code, size: int, coder: Coder) -> EditableFile:
    tensor = code_small_streams((1, 1, size), coder=coder, code=code)
    return create_vector_file(tensor.replace_block(0, block))


def _create_tile_block_file(block: bytes, code: Code = ONE_BIT_CODE) -> EditableFile:
    """Return a file of one plane of 4x4 in `block`, which has one class."""
    tensor = code_tile_streams((1, 4, 4), {}, step=0.25, codes=(code, code))
    return create_planes_file(tensor.replace_block(0, block))


def _create_second_pass_file(*streams: Symbols, in_use: int = 1, **options: Any) -> EditableFile:
    return create_base_file(planes=code_base_planes(FIRST_PASS, (in_use, streams), **options))


def _get_body_vectors() -> Iterator[Vector]:
    create_runs_file = partial(_create_small_block_file, size=8, coder=Coder.RUNS)
    create_plain_file = partial(_create_small_block_file, coder=Coder.PLAIN)
    yield InvalidVector(56, "small-empty", create_runs_file(b"", ONE_BIT_CODE))
    blocks = {"empty": "", "in-use": "00", "last-count": "000100", "within-count": "00010080"}
    for clause, digits in blocks.items():
        yield InvalidVector(56, f"planes-{clause}", _create_tile_block_file(bytes.fromhex(digits)))
    largest_count = UINT.build((1 << 32) - 1)
    files = {
        "small-one-more": create_plain_file(b"\x09\x5a", ONE_BIT_CODE, 9),
        "small-largest": create_runs_file(largest_count + b"\0", ONE_BIT_CODE),
        "planes-largest": _create_tile_block_file(b"\0\1" + largest_count + b"\1\0"),
        "planes-second-stream": _create_tile_block_file(b"\0\1\4\5\0"),
    }
    for clause, file in files.items():
        yield InvalidVector(57, clause, file, also=(58,))
    three_bit_code = Code((b"\3" * 8,))
    files = {
        "small-past-end": create_plain_file(b"\3\x29", three_bit_code, 3),
        "small-no-words": create_plain_file(b"\1\0", Code((b"\0",)), 1),
        "small-long-word": create_plain_file(b"\1\x80\0\0\2", LONG_WORD_CODE, 1),
        "planes-past-end": _create_tile_block_file(b"\0\1\3\0\0", three_bit_code),
        "planes-unused-word": _create_tile_block_file(b"\0\1\1\0\xc0", TWO_BIT_CODE),
        "planes-no-words": _create_tile_block_file(b"\0\1\1\0\0", Code(())),
        "planes-long-word": _create_tile_block_file(b"\0\1\1\0\x80\0\0\2", LONG_WORD_CODE),
    }
    for clause, file in files.items():
        yield InvalidVector(58, clause, file)
    # Three symbols of two bits and their signs take 9 bits, and four of one bit take 8.
    for clause, code, count, bits in (
        ("past-end", TWO_BIT_CODE, b"\3", b"\0"),
        ("byte-left-over", ONE_BIT_CODE, b"\4", b"\0\0"),
        ("byte-without-symbols", ONE_BIT_CODE, b"\0", b"\0"),
    ):
        yield InvalidVector(59, f"small-{clause}", create_runs_file(count + bits, code))
        file = _create_tile_block_file(b"\0\1" + count + b"\0" + bits, code)
        yield InvalidVector(59, f"planes-{clause}", file)
    about = "as many symbols as bits, and no padding"
    file = create_plain_file(b"\x08\x5b", ONE_BIT_CODE, 8)
    yield ValidVector("one-bit-words", about, file, (57, 58, 59, 61))
    file = _create_tile_block_file(b"\0\1\4\0\x52")
    yield ValidVector("no-padding", "a block whose last sign is its last bit", file, (59,))
    file = _create_tile_block_file(b"\0\1\3\0\x19\xff", TWO_BIT_CODE)
    yield ValidVector(
        "longest-padding", "7 bits of padding, which are an unused word", file, (58, 59)
    )
    file = _create_tile_block_file(b"\0\1\0\0")
    yield ValidVector("empty-block", "a block that ends with its counts", file, (56,))


def _get_small_tensor_vectors() -> Iterator[Vector]:
    tiny_step = {"codebook": Uniform(2.0**-25)}
    create_two_pass_file = partial(_create_table_file, divisors=(2, 1), **tiny_step)
    streams = encode_runs({0: -1}), encode_runs({0: MAX_MAGNITUDE + 1})
    yield InvalidVector(60, "small-symbol", create_two_pass_file(*streams))
    for clause, count in {"none": 0, "one": 1, "one-less": 3}.items():
        file = _create_table_file(encode_literals(*[1] * count), coder=Coder.PLAIN)
        yield InvalidVector(61, clause, file)
    yield InvalidVector(62, "after-last", _create_table_file(encode_runs({3: 1, 4: 1})))
    for clause, positions in WRAPPING_POSITIONS.items():
        yield InvalidVector(
            62, clause, _create_table_file(encode_runs(dict.fromkeys(positions, 1)))
        )
    for clause, index in {"negative": -1, "runs": 2, "wraps-at-16-bits": 65537}.items():
        file = _create_table_file(encode_runs({1: index}), codebook=Centroids(0.25, (1, 2)))
        yield InvalidVector(63, clause, file)
    half = MAX_MAGNITUDE // 2
    streams = encode_runs({0: -half}), encode_runs({0: -1})
    yield InvalidVector(64, "negative", create_two_pass_file(*streams))
    streams = encode_runs({0: half + 1}), encode_runs({0: -2})
    yield InvalidVector(64, "first-pass", create_two_pass_file(*streams))
    divisors = [1 << 30, 1 << 24, 1 << 18, 1 << 12, 1 << 6, 1]
    streams = encode_literals(4), *[encode_literals(0)] * 5
    file = _create_table_file(*streams, size=1, divisors=divisors, coder=Coder.PLAIN)
    yield InvalidVector(64, "product-wraps", file)
    streams = (
        encode_runs({0: half, 1: -half, 3: 1}),
        encode_runs({1: MAX_MAGNITUDE, 2: half, 3: half}),
    )
    about = "indices of 2^24 and -2^24 after a pass, and a value in the last element"
    yield ValidVector("small-index-bounds", about, create_two_pass_file(*streams), (60, 62, 64))
    entries = np.zeros(4096, int)
    entries[[0, 255, 256, 4095]] = 1, 2, 3, 4
    codebook = Centroids(0.1875, tuple(entries.tolist()))
    file = _create_table_file(
        encode_literals(4095, 0, 256, 255), coder=Coder.PLAIN, codebook=codebook
    )
    yield ValidVector(
        "largest-codebook", "the last of 4096 centroids, as the last symbol", file, (21, 63)
    )
    streams = encode_literals(1, 0, 2, 1), encode_literals(0, 2, 1, 3)
    file = _create_table_file(*streams, divisors=(3, 1), coder=Coder.PLAIN)
    yield ValidVector("plain-passes", "a plain small tensor in two passes", file)


def _get_plane_tensor_vectors() -> Iterator[Vector]:
    digit = encode_literals(3)
    for clause, value in {"symbol": MAX_MAGNITUDE + 1, "last-symbol": 1 << 32}.items():
        planes = code_tile_streams((1, 3, 4), {0: (1, [encode_runs({0: value}), NO_DIGITS])})
        yield InvalidVector(60, f"planes-{clause}", create_base_file(planes=planes))
    for clause, sign in {"earlier": 1, "negative-earlier": -1}.items():
        first_pass = 1, [encode_runs({0: sign * (MAX_MAGNITUDE // 2 + 1)}), NO_RUNS, NO_DIGITS]
        second_pass = 0, [NO_RUNS, NO_RUNS, encode_literals(0)]
        planes = code_base_planes(first_pass, second_pass, divisors=(2, 1))
        yield InvalidVector(60, clause, create_base_file(planes=planes))
    for clause, in_use in {"high-byte": 256, "largest": 65535}.items():
        yield InvalidVector(
            65, clause, _create_second_pass_file(NO_RUNS, NO_RUNS, digit, in_use=in_use)
        )
    # The first step has 4 cells, of which that of the earlier coefficient has class 0.
    file = _create_second_pass_file(NO_RUNS, encode_runs({15: 1}), digit)
    yield InvalidVector(66, "class-1", file)
    file = _create_second_pass_file(encode_runs({1: 1, 16: 1}), NO_RUNS, digit)
    yield InvalidVector(66, "second-value", file)
    file = _create_second_pass_file(encode_runs({0: 1}), NO_RUNS, digit, in_use=0)
    yield InvalidVector(66, "no-planes", file)
    for clause, positions in WRAPPING_POSITIONS.items():
        blocks = {0: (1, [encode_runs(dict.fromkeys(positions, 1)), NO_DIGITS])}
        yield InvalidVector(
            66, clause, create_base_file(planes=code_tile_streams((1, 3, 4), blocks))
        )
    # In a tile of 3x3, these are the positions (3, 0) and (0, 3).
    for clause, position in {"row": 14, "column": 9}.items():
        planes = code_tile_streams((1, 3, 3), {0: (1, [encode_runs({position: 1}), NO_DIGITS])})
        yield InvalidVector(67, clause, create_base_file(planes=planes))
    first_pass = 1, [encode_runs({0: 1}), encode_runs({0: 1}), NO_DIGITS]
    planes = code_base_planes(first_pass, None, divisors=(1,))
    yield InvalidVector(68, "two-streams", create_base_file(planes=planes))
    file = _create_second_pass_file(encode_runs({1: 1}), encode_runs({0: 1}), digit)
    yield InvalidVector(68, "two-streams-later", file)
    yield InvalidVector(
        69, "negative", _create_second_pass_file(encode_runs({1: -4}), NO_RUNS, digit)
    )
    planes = code_base_planes(None, (1, [encode_runs({0: 4}), NO_RUNS, NO_DIGITS]))
    yield InvalidVector(69, "after-absent-block", create_base_file(planes=planes))
    yield InvalidVector(
        70, "too-many", _create_second_pass_file(NO_RUNS, NO_RUNS, encode_literals(3, 0))
    )
    yield InvalidVector(
        70, "beyond-in-use", _create_second_pass_file(NO_RUNS, NO_RUNS, NO_DIGITS, in_use=0)
    )
    yield InvalidVector(
        70, "absent-block", create_base_file(planes=code_base_planes(FIRST_PASS, None))
    )
    planes = code_base_planes((1, [NO_RUNS, encode_runs({0: 2}), encode_literals(0)]))
    yield InvalidVector(70, "first-pass", create_base_file(planes=planes))
    file = _create_second_pass_file(NO_RUNS, NO_RUNS, encode_literals(256))
    yield InvalidVector(71, "wraps-at-8-bits", file)

    earlier = MAX_MAGNITUDE // 64
    blocks = {
        0: (2, [encode_runs({0: earlier, 2: -earlier}), NO_DIGITS]),
        1: (2, [encode_runs({1: 63, 31: -63}), encode_literals(63, 0)]),
    }
    planes = code_tile_streams((2, 4, 4), blocks, divisors=(64, 1), step=2.0**-8)
    file = create_planes_file(planes, [2.0**-18, 1], weight_step=2.0**-18)
    about = "earlier coefficients of 2^24, the largest digit and new magnitude, the last position"
    yield ValidVector("plane-index-bounds", about, file, (60, 65, 66, 67, 68, 69, 70, 71))


def get_vectors() -> Iterator[Vector]:
    yield from _get_body_vectors()
    yield from _get_small_tensor_vectors()
    yield from _get_plane_tensor_vectors()
