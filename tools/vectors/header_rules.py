"""Vectors on either side of rules 16 to 37: the light field, the metadata, codes and tensors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lfnf.coding.codebooks import Centroids, Uniform
from lfnf.coding.huffman import Code
from lfnf.coding.passes import PassPlan
from lfnf.coding.plane_tensors import Tier
from lfnf.coding.small_tensors import Transform
from lfnf.coding.tiles import Model
from lfnf.container.header import Alpha, Rig
from lfnf.program import ops
from tools.vectors.coded_tensors import (
    code_coefficients,
    code_small_streams,
    code_tile_streams,
    code_values,
    code_zeros,
    create_file,
)
from tools.vectors.definitions import InvalidVector, ValidVector, Vector
from tools.vectors.drafts import EditableFile
from tools.vectors.templates import (
    NEW_TENSOR,
    NO_RUNS,
    SAMPLE_OP,
    SHAPE,
    code_base_planes,
    create_base_file,
    create_planes_file,
    create_ramp_op,
    create_tensorless_file,
)

BASE_FILE = create_base_file()
EMPTY_CODE = Code(())


def _get_sample_format_vectors() -> Iterator[Vector]:
    for axis, clause in enumerate(("rows", "cols", "height", "width")):
        shape = (*SHAPE[:axis], 0, *SHAPE[axis + 1 :])
        yield InvalidVector(16, f"no-{clause}", create_tensorless_file(shape))
    yield InvalidVector(16, "no-channels", create_tensorless_file((*SHAPE[:4], 0)), also=(41,))
    file = create_tensorless_file((*SHAPE[:4], 5))
    yield InvalidVector(16, "5-channels", file.replace_header(alpha=Alpha.STRAIGHT))
    for bit_depth in 0, 256 + 8:
        yield InvalidVector(17, f"{bit_depth}-bits", create_tensorless_file(bit_depth=bit_depth))
    for channel_count in range(1, 5):
        alpha = Alpha.PREMULTIPLIED if channel_count % 2 else Alpha.NONE
        file = create_tensorless_file((*SHAPE[:4], channel_count)).replace_header(alpha=alpha)
        yield InvalidVector(18, f"channels-{channel_count}", file)
    file = create_tensorless_file((1, 1, 1, 1, 1), bit_depth=1)
    file = file.extend_program(create_ramp_op(0, 0, 0.75), colour=1)
    yield ValidVector("one-sample", "one sample of one bit", file, (16, 17, 18))
    file = create_tensorless_file((1, 1, 1, 4, 4), 16).replace_header(alpha=Alpha.PREMULTIPLIED)
    about = "4 channels of 16 bits, with the last tag of alpha"
    yield ValidVector("deepest-samples", about, file, (9, 16, 17, 18))
    file = create_tensorless_file((1, 1, 1, 4, 2), bit_depth=9)
    yield ValidVector("nine-bits", "the lowest bit depth that a byte cannot hold", file)


def _get_metadata_vectors() -> Iterator[Vector]:
    file = create_tensorless_file()
    # The smallest integer that rounds to infinity.
    overflow = (1 << 1024) - (1 << 970)
    invalid_texts = {
        "string": '"a"',
        "null": "null",
        "whitespace": " ",
        "unclosed": '{"a":1',
        "byte-order-mark": "\ufeff{}",
        "text-after": "{}{}",
        "nul-after": "{}\0",
        "form-feed": "{\f}",
        "trailing-comma": '{"a":1,}',
        "unquoted-key": "{a:1}",
        "control-character": '{"a":"\x1f"}',
        "escape": '{"a":"\\x41"}',
        "unicode-escape": '{"a":"\\u12g4"}',
        "leading-zero": '{"a":01}',
        "no-fraction": '{"a":1.}',
        "nan": '{"a":NaN}',
        "infinity": '{"a":-Infinity}',
        "negative-number": '{"a":-1.797693134862315808e308}',
        "integer": f'{{"a":{overflow}}}',
        "repeated-key-number": '{"a":1e999,"a":1}',
        "deep-objects": '{"a":' * 64 + "{}" + "}" * 64,
        "deep-number": '{"a":' + "[" * 64 + "1" + "]" * 64 + "}",
        "repeated-key-deep": '{"a":' + "[" * 64 + "]" * 64 + ',"a":1}',
        "depth-100001": '{"a":' + "[" * 100_000 + "]" * 100_000 + "}",
    }
    for clause, text in invalid_texts.items():
        yield InvalidVector(19, clause, file.replace_header(meta=text))
    members = [
        f'"numbers":[{overflow - 1},-1.797693134862315807e308,1e-999,-0,0E+999,0.5]',
        '"escapes":"\\ud800 \\uDC00 \\u0000 \\/\\b\\f\\n\\r\\t\\"\\\\"',
        '"brackets":"' + "[{" * 40 + '"',
        '"":[true,false,null,{},[]]',
        '"":' + '{"a":' * 63 + "1" + "}" * 63,
    ]
    about = "metadata with the largest numbers, lone surrogates, and a number 64 deep"
    meta = " \t\r\n{" + " , ".join(members) + "}\n"
    yield ValidVector("metadata-bounds", about, file.replace_header(meta=meta), (19,))


def _get_rig_vectors() -> Iterator[Vector]:
    def add_rig(*tensors: Any) -> EditableFile:
        return create_base_file(*tensors).replace_header(rig=Rig(NEW_TENSOR, (0, 1)))

    yield InvalidVector(20, "no-tensor", add_rig())
    yield InvalidVector(20, "planes", add_rig(code_tile_streams((2, 2, 3), {})))
    shapes = {
        "2-axes": (2, 3),
        "4-axes": (2, 1, 2, 3),
        "entry-of-1": (1, 2, 3),
        "entry-of-3": (3, 2, 3),
        "rows": (2, 3, 3),
        "cols": (2, 2, 2),
    }
    for clause, shape in shapes.items():
        yield InvalidVector(20, clause, add_rig(code_zeros(*shape)))
    about = "view positions that are the same for each row"
    yield ValidVector("rig-of-one-row", about, add_rig(code_zeros(2, 1, 3)), (20,))


def _add_models(*models: Model) -> EditableFile:
    return BASE_FILE.replace_header(models=(*BASE_FILE.header.models, *models))


def _get_code_vectors() -> Iterator[Vector]:
    complete_row = bytes([*range(1, 32), 31])
    invalid_codes = [
        (21, "rows", Code((b"",) * 65)),
        (21, "symbols", Code((b"", bytes(65)))),
        (22, "32-bits", Code((b"\1", b"\0\x20"))),
        (22, "255-bits", Code((b"\xff",))),
        (23, "one-long-word", Code((complete_row, b"\x1f"))),
        (23, "sum-wraps", Code((b"\1" * 5,))),
    ]
    for rule, clause, code in invalid_codes:
        file = BASE_FILE.replace_header(codes=(*BASE_FILE.header.codes, code))
        yield InvalidVector(rule, clause, file)
    for rule, clause, code in invalid_codes[::2]:
        yield InvalidVector(rule, f"{clause}-in-model", _add_models(Model((), (EMPTY_CODE, code))))
    thresholds = {
        "zero": (0,),
        "equal": (5, 5),
        "descending": (6, 5),
        "32": (31, 32),
        "wraps-at-8-bits": (257,),
    }
    for clause, values in thresholds.items():
        yield InvalidVector(
            24, clause, _add_models(Model(values, (EMPTY_CODE,) * (len(values) + 2)))
        )
    yield InvalidVector(25, "too-few", _add_models(Model((1,), (EMPTY_CODE,) * 2)))
    yield InvalidVector(25, "too-many", _add_models(Model((), (EMPTY_CODE,) * 3)))


def _get_small_tensor_vectors() -> Iterator[Vector]:
    for clause, finer in {"too-few": (0,), "last-axis": (0, 0, 0), "128": (0, 128)}.items():
        tensor = code_zeros(2, 3).replace_record(codebook=Uniform(1, finer))
        yield InvalidVector(26, clause, create_base_file(tensor))
    planes = code_base_planes().replace_record(codebook=Uniform(1, (0, 0)))
    yield InvalidVector(26, "planes", create_base_file(planes))
    tensor = code_zeros(1).replace_record(codebook=Centroids(1, ()))
    yield InvalidVector(27, "unused", create_base_file(tensor), also=(63,))
    shapes = {"no-axes": (), "first-size": (0, 1), "last-size": (1, 1, 1, 0), "5-axes": (1,) * 5}
    for clause, shape in shapes.items():
        yield InvalidVector(28, clause, create_base_file(code_small_streams(shape, NO_RUNS)))
    tensor = code_zeros(4).replace_record(transform=Transform.DCT)
    yield InvalidVector(29, "unused", create_base_file(tensor))
    centroid = Centroids(0.125, (3,))
    tensor = code_small_streams((1,), NO_RUNS, NO_RUNS, codebook=centroid, divisors=(2, 1))
    yield InvalidVector(30, "complete", create_base_file(tensor))

    matrix = code_values([[4, 1], [-1, 0], [1, -2]], 1).replace_record(
        transform=Transform.DCT, codebook=Uniform(0.125)
    )
    bias = code_small_streams((3,), NO_RUNS, codebook=centroid)
    table = code_values(np.arange(1, 13).reshape(2, 1, 2, 3), 1)
    table = table.replace_record(codebook=Uniform(2.0**59, (127, 126)))
    operations = [ops.Table(2), ops.Dense(0, 0, 1)]
    file = create_file((2, 3, 1, 1, 3), operations, [matrix, bias, table])
    about = "a DCT of two axes, a single centroid, tensors of 1 and 4 axes, and a finer of 127"
    yield ValidVector("small-tensor-bounds", about, file, (26, 27, 28, 29, 30))


def _add_planes(shape: tuple[int, int, int], *tiers: tuple[int, tuple[int, int]]) -> EditableFile:
    return create_base_file(code_tile_streams(shape, {}, [Tier(*tier) for tier in tiers]))


def _get_plane_tensor_vectors() -> Iterator[Vector]:
    for clause, rank in {"no-planes": 0, "unused": 4097, "wraps-at-16-bits": 65537}.items():
        yield InvalidVector(31, clause, _add_planes((rank, 1, 1), (1, (1, 1))))
    for clause, size in {"no-height": (0, 2), "no-width": (2, 0)}.items():
        yield InvalidVector(31, clause, _add_planes((1, *size), (1, (2, 2))), also=(33,))
    for clause, levels in {
        "no-tiers": (),
        "empty-tier": (1, 0),
        "13": (13,),
        "sum": (6, 7),
    }.items():
        yield InvalidVector(32, clause, _add_planes((1, 1, 1), *((n, (1, 1)) for n in levels)))
    yield InvalidVector(
        32, "sum-wraps", _add_planes((1, 1, 1), (2, (1, 1)), ((1 << 32) - 1, (1, 1)))
    )
    tilings = {  # along one axis: the planes' size, and the levels and the tile size of each tier
        "zero": (4, [(1, 0)]),
        "1025": (1025, [(1, 1025)]),
        "1026": (2052, [(1, 1026)]),
        "above-size": (3, [(1, 4)]),
        "unaligned": (16, [(2, 6)]),
        "above-tier-size": (5, [(1, 5), (1, 4)]),
        "unaligned-tier": (13, [(1, 13), (2, 6)]),
    }
    for clause, (size, tiers) in tilings.items():
        file = _add_planes((1, size, 1), *((levels, (n, 1)) for levels, n in tiers))
        yield InvalidVector(33, f"height-{clause}", file)
        file = _add_planes((1, 1, size), *((levels, (1, n)) for levels, n in tiers))
        yield InvalidVector(33, f"width-{clause}", file)

    indices = np.zeros((1, 2, 2049), np.int64)
    indices[0, 0, [2048, *(2048 - (1 << level) for level in range(11))]] = 300, *range(-30, 36, 6)
    tiers = [Tier(1, (1 + (n == 0), min((2048 >> n) + 1, 1024))) for n in range(12)]
    planes = code_coefficients(indices, tiers, thresholds=(), step=2.0**-6)
    file = create_planes_file(planes, size=(2, 40), origin=(0, -2009))
    about = "12 tiers of one level; tiles of 1024, the last with one column"
    yield ValidVector("twelve-tiers", about, file, (31, 32, 33))


def _get_pass_vectors() -> Iterator[Vector]:
    invalid_divisors = [
        (34, "none", ()),
        (34, "nine", tuple(1 << n for n in reversed(range(9)))),
        (34, "last-0", (0,)),
        (34, "last-2", (2,)),
        (35, "equal", (1, 1)),
        (35, "first-0", (0, 1)),
        (35, "middle-0", (4, 0, 1)),
        (35, "remainder", (5, 2, 1)),
        (35, "ascending", (2, 4, 1)),
        (35, "65", (130, 2, 1)),
    ]
    for rule, clause, divisors in invalid_divisors:
        tensor = code_small_streams((1,), *[NO_RUNS] * len(divisors), divisors=divisors)
        yield InvalidVector(rule, f"small-{clause}", create_base_file(tensor))
        tensor = code_tile_streams((1, 1, 1), {}, divisors=divisors)
        yield InvalidVector(rule, f"planes-{clause}", create_base_file(tensor))
    # The other list is long enough for each index.
    file = create_base_file(code_zeros(1).replace_record(passes=(PassPlan(1, 1),)))
    yield InvalidVector(36, "code", file.replace_header(models=file.header.models * 3))
    passes = PassPlan(2, 1), PassPlan(1, 0)
    file = create_base_file(code_tile_streams((1, 1, 1), {}).replace_record(passes=passes))
    yield InvalidVector(36, "model", file.replace_header(codes=file.header.codes * 3))
    planes = code_base_planes().replace_record(required=256)
    yield InvalidVector(37, "wraps-at-8-bits", create_base_file(planes=planes))

    divisors = [3 << 30, 1 << 30, 1 << 24, 1 << 18, 1 << 12, 1 << 6, 2, 1]
    indices = np.array([[[1 << 24, -(1 << 22) - 77, 0], [3 << 18, -1, 4097 << 9]]])
    planes = code_coefficients(indices, [Tier(1, (2, 3))], divisors, (), 2.0**-25)
    tensors = [
        planes.replace_record(required=8),
        code_values([[[[1]]]]),
        code_values([[[0.4]]], 2.0**-24, divisors),
    ]
    file = create_file((1, 1, 2, 3, 1), [SAMPLE_OP, ops.Table(2), ops.Add(0, 1)], tensors)
    about = "8 passes, all required, with ratios of 2 and 64 and a divisor above 2^31"
    yield ValidVector("eight-passes", about, file, (34, 35, 36, 37))


def get_vectors() -> Iterator[Vector]:
    yield from _get_sample_format_vectors()
    yield from _get_metadata_vectors()
    yield from _get_rig_vectors()
    yield from _get_code_vectors()
    yield from _get_small_tensor_vectors()
    yield from _get_plane_tensor_vectors()
    yield from _get_pass_vectors()
