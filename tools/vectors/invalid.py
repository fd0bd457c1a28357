"""The invalid vector `invalid-NN` of each rule, and regression cases, all made from `sound`."""

from collections.abc import Iterator
from dataclasses import replace

import zstandard

from lfnf.coding.codebooks import Centroids, Uniform
from lfnf.coding.huffman import Code
from lfnf.coding.passes import PassPlan
from lfnf.coding.plane_tensors import PlaneTensor, Tier
from lfnf.coding.run_length import Symbols
from lfnf.coding.small_tensors import Coder, SmallTensor, Transform
from lfnf.coding.tiles import Model
from lfnf.container.file_index import Chunk
from lfnf.container.header import Alpha, Header, Rig, Transfer
from lfnf.program import ops
from lfnf.program.graph import Program
from tools.vectors.definitions import InvalidVector
from tools.vectors.drafts import (
    FIXED_LENGTH_CODE,
    EditableFile,
    assemble_file,
    encode_literals,
    encode_runs,
    write_body,
    write_tile_block,
)
from tools.vectors.templates import SAMPLE_OP

MODEL = Model((1,), (FIXED_LENGTH_CODE,) * 3)
SINGLE_PASS = (PassPlan(1, 0),)
EMPTY_STREAM = encode_runs({})
# The slots of VALID_FILE.
FIRST_PASS_SLOT = 0
SECOND_PASS_SLOT = 1
WEIGHTS_SLOT = 2
MATRIX_SLOT = 3
BIAS_SLOT = 4

# One plane of 3x4 in two passes, weights for 1x2 views, a 1x1 matrix and a bias.
VALID_FILE = EditableFile(
    Header(
        (1, 2, 3, 4, 1),
        8,
        Transfer.UNKNOWN,
        Alpha.NONE,
        None,
        Program((SAMPLE_OP, ops.Dense(0, 2, 3)), 1, None),
        (
            PlaneTensor(
                (1, 3, 4), Uniform(0.125), (Tier(1, (3, 4)),), (PassPlan(4, 0), PassPlan(1, 0)), 0
            ),
            SmallTensor((1, 1, 1, 2), Transform.NONE, Uniform(0.25), Coder.RUNS, SINGLE_PASS),
            SmallTensor((1, 1), Transform.NONE, Centroids(0.5, (-1, 2)), Coder.PLAIN, SINGLE_PASS),
            SmallTensor((1,), Transform.NONE, Uniform(0.25), Coder.RUNS, SINGLE_PASS),
        ),
        (FIXED_LENGTH_CODE,),
        (MODEL,),
        "",
    ),
    (
        Chunk(WEIGHTS_SLOT, write_body(encode_runs({0: 4, 1: 2}))),
        Chunk(MATRIX_SLOT, write_body(encode_literals(1))),
        Chunk(BIAS_SLOT, write_body(encode_runs({0: 1}))),
        Chunk(
            FIRST_PASS_SLOT,
            write_tile_block(1, EMPTY_STREAM, encode_runs({0: 2}), encode_literals()),
        ),
        Chunk(
            SECOND_PASS_SLOT,
            write_tile_block(1, EMPTY_STREAM, encode_runs({1: -1}), encode_literals(3)),
        ),
    ),
)


def split_bias_into_passes(first_pass: Symbols, second_pass: Symbols) -> EditableFile:
    file = VALID_FILE.replace_tensor(3, passes=(PassPlan(2, 0), *SINGLE_PASS))
    return file.replace_block(BIAS_SLOT, write_body(first_pass)).replace_block(
        BIAS_SLOT + 1, write_body(second_pass)
    )


def _break_container_rules(valid_file: EditableFile) -> list[bytes | EditableFile]:
    data, descriptor = bytes(valid_file), valid_file.descriptor

    def replace_byte(offset: int, byte: int) -> bytes:
        return data[:offset] + bytes([byte]) + data[offset:][1:]

    def replace_descriptor(content: bytes, trailing_bytes: bytes = b"") -> bytes:
        return assemble_file(zstandard.compress(content) + trailing_bytes, valid_file.chunk_data)

    return [
        replace_byte(1, ord("M")),
        replace_byte(7, 200),
        data[:-1],
        data + b"\0",
        replace_byte(12, data[12] ^ 1),
        replace_byte(len(data) - 1, data[-1] ^ 1),
        replace_descriptor(descriptor, trailing_bytes=b"\0"),
        replace_descriptor(descriptor[:20]),
        replace_descriptor(descriptor[:7] + bytes([9]) + descriptor[8:]),
        valid_file.extend_program(ops.Embed(0, 1 << 32, 0.5, 1, 0)),
        valid_file.replace_tensor(1, codebook=Uniform(float("inf"))),
        replace_descriptor(descriptor + b"\0"),
        valid_file.prepend_chunk(Chunk(0, b"needed", kind=2)),
        valid_file.prepend_chunk(valid_file.chunks[0]),
        valid_file.replace_block(MATRIX_SLOT, None),
    ]


def _break_header_rules(valid_file: EditableFile) -> list[EditableFile]:
    def add_code(*rows: bytes) -> EditableFile:
        return valid_file.replace_header(codes=(FIXED_LENGTH_CODE, Code(rows)))

    def replace_passes(*pairs: tuple[int, int]) -> EditableFile:
        return valid_file.replace_tensor(0, passes=tuple(PassPlan(*pair) for pair in pairs))

    return [
        valid_file.replace_header(shape=(1, 2, 0, 4, 1)),
        valid_file.replace_header(bit_depth=17),
        valid_file.replace_header(alpha=Alpha.STRAIGHT),
        valid_file.replace_header(meta="[1]"),
        valid_file.replace_header(rig=Rig(1, (0, 1))),
        add_code(bytes(64) + b"\1"),
        add_code(b"\x20"),
        add_code(b"\1\1\2"),
        valid_file.replace_header(models=(replace(MODEL, thresholds=(32,)),)),
        valid_file.replace_header(models=(replace(MODEL, codes=(FIXED_LENGTH_CODE,) * 4),)),
        valid_file.replace_tensor(1, codebook=Uniform(0.25, (0, 0))),
        valid_file.replace_tensor(2, codebook=Centroids(0.5, ())),
        valid_file.replace_tensor(3, shape=(1,) * 5).extend_program(colour=0),
        valid_file.replace_tensor(3, transform=Transform.DCT),
        valid_file.replace_tensor(2, passes=(PassPlan(2, 0), *SINGLE_PASS)),
        valid_file.replace_tensor(0, shape=(4097, 3, 4)).replace_tensor(1, shape=(4097, 1, 1, 2)),
        valid_file.replace_tensor(0, tiers=(Tier(13, (3, 4)),)),
        valid_file.replace_tensor(0, tiers=(Tier(1, (3, 6)),)),
        replace_passes((8, 0), (2, 0)),
        replace_passes((65, 0), (1, 0)),
        replace_passes((4, 0), (1, 1)),
        valid_file.replace_tensor(0, required=3),
    ]


def _break_program_rules(valid_file: EditableFile) -> list[EditableFile]:
    width_2_op, width_3_op = (ops.Embed(2, orders, 0.5, 0.25, 0) for orders in (2, 3))
    return [
        valid_file.extend_program(ops.Add(0, 2)),
        valid_file.extend_program(replace(SAMPLE_OP, planes=1)),
        valid_file.extend_program(ops.Table(0)),
        valid_file.extend_program(width_2_op, colour=2),
        valid_file.extend_program(ops.Table(2)),
        valid_file.replace_tensor(1, shape=(1, 1, 2, 1)),
        valid_file.extend_program(width_2_op, width_3_op, ops.Add(2, 3)),
        valid_file.extend_program(replace(width_2_op, axis=4)),
        valid_file.replace_tensor(1, shape=(2, 1, 1, 1)),
        valid_file.extend_program(replace(SAMPLE_OP, displacement=0)),
        valid_file.extend_program(replace(SAMPLE_OP, spacing=257)),
        valid_file.extend_program(replace(SAMPLE_OP, origin=(0, -(1 << 20) - 1))),
        valid_file.extend_program(replace(SAMPLE_OP, taps=(256, 128, 0))),
        valid_file.extend_program(width_2_op, ops.Dense(2, 2, None)),
        valid_file.extend_program(ops.Dense(0, 2, 2)),
        valid_file.extend_program(ops.LayerNorm(0, 3, 3, 0)),
        valid_file.extend_program(ops.Slice(0, 1, 1)),
        valid_file.extend_program(ops.Concatenate(())),
    ]


def _break_block_rules(valid_file: EditableFile) -> list[EditableFile]:
    def replace_second_pass(*streams: object, in_use: int = 1) -> EditableFile:
        return valid_file.replace_block(SECOND_PASS_SLOT, write_tile_block(in_use, *streams))

    incomplete = valid_file.replace_header(codes=(FIXED_LENGTH_CODE, Code((b"\2\2",))))
    incomplete = incomplete.replace_tensor(2, passes=(PassPlan(1, 1),))
    return [
        valid_file.replace_block(MATRIX_SLOT, b"\x81"),
        valid_file.replace_block(WEIGHTS_SLOT, b"\x7f\0\0"),
        incomplete.replace_block(MATRIX_SLOT, b"\1\xc0"),
        valid_file.replace_block(MATRIX_SLOT, write_body(encode_literals(1)) + b"\0"),
        valid_file.replace_block(WEIGHTS_SLOT, write_body(encode_runs({0: (1 << 24) + 1}))),
        valid_file.replace_block(MATRIX_SLOT, write_body(encode_literals(1, 1))),
        valid_file.replace_block(WEIGHTS_SLOT, write_body(encode_runs({2: 1}))),
        valid_file.replace_block(MATRIX_SLOT, write_body(encode_literals(2))),
        split_bias_into_passes(encode_runs({0: 1 << 23}), encode_runs({0: 1})),
        replace_second_pass(EMPTY_STREAM, EMPTY_STREAM, encode_literals(3), in_use=2),
        replace_second_pass(encode_runs({16: 1}), EMPTY_STREAM, encode_literals(3)),
        replace_second_pass(encode_runs({6: 1}), EMPTY_STREAM, encode_literals(3)),
        replace_second_pass(encode_runs({0: 1}), EMPTY_STREAM, encode_literals(3)),
        replace_second_pass(encode_runs({1: 4}), EMPTY_STREAM, encode_literals(3)),
        replace_second_pass(EMPTY_STREAM, EMPTY_STREAM, encode_literals()),
        replace_second_pass(EMPTY_STREAM, EMPTY_STREAM, encode_literals(4)),
    ]


def _get_rule_files() -> list[bytes | EditableFile]:
    """Return one file that breaks each rule, in the order of the rules."""
    return [
        *_break_container_rules(VALID_FILE),
        *_break_header_rules(VALID_FILE),
        *_break_program_rules(VALID_FILE),
        *_break_block_rules(VALID_FILE),
        VALID_FILE.extend_program(ops.Embed(0, 2, 0.5, 1, 0), ops.Lookup(1, 2)),
    ]


def get_vectors() -> Iterator[InvalidVector]:
    for rule, file in enumerate(_get_rule_files(), 1):
        yield InvalidVector(rule, "", file)
    yield InvalidVector(10, "endless", assemble_file(zstandard.compress(b"\x81" * 4_000_000), b""))
    yield InvalidVector(10, "count", VALID_FILE.replace_block(WEIGHTS_SLOT, b"\x80" * 5 + b"\0"))
    yield InvalidVector(11, "step", VALID_FILE.replace_tensor(1, codebook=Uniform(2.0**65)))
    file = split_bias_into_passes(EMPTY_STREAM, EMPTY_STREAM)
    yield InvalidVector(15, "pass", file.replace_block(BIAS_SLOT + 1, None))
    yield InvalidVector(
        19, "deep", VALID_FILE.replace_header(meta='{"a":' + "[" * 64 + "]" * 64 + "}")
    )
    yield InvalidVector(19, "number", VALID_FILE.replace_header(meta='{"a":1e999}'))
    tiers = Tier(1, (3, 0)), Tier(1, (2, 2))
    yield InvalidVector(33, "empty", VALID_FILE.replace_tensor(0, tiers=tiers))
    yield InvalidVector(
        50, "prefilter", VALID_FILE.extend_program(replace(SAMPLE_OP, prefilter=(256,)))
    )
