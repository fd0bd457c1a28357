"""Vectors on either side of rules 38 to 55 and 72: the operations and their operands."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lfnf.coding.plane_tensors import Tier
from lfnf.program import ops
from tools.vectors.coded_tensors import (
    code_coefficients,
    code_tile_streams,
    code_values,
    code_zeros,
    create_file,
)
from tools.vectors.definitions import InvalidVector, ValidVector, Vector
from tools.vectors.drafts import EditableFile
from tools.vectors.templates import (
    GREY,
    NEW_OP,
    NEW_TENSOR,
    SAMPLE_OP,
    SHAPE,
    create_base_file,
    create_planes_file,
    create_ramp_op,
    create_tensorless_file,
    create_wide_op,
)

MAX_UINT = (1 << 32) - 1
MAX_OFFSET = 1 << 20
PAIR_OP = create_wide_op(2)


def _add_sample(*additions: Any, **fields: Any) -> EditableFile:
    return create_base_file(*additions, replace(SAMPLE_OP, **fields))


def _get_reference_vectors() -> Iterator[Vector]:
    later = NEW_OP + 1
    operations = {
        "later": ops.Activate(later, ops.Function.RELU),
        "coverage": ops.Blend(0, 0, NEW_OP),
        "part": ops.Concatenate((0, later)),
        "displacement": replace(SAMPLE_OP, displacement=later),
        "largest": ops.Add(0, MAX_UINT),
    }
    for clause, op in operations.items():
        yield InvalidVector(38, clause, create_base_file(op, PAIR_OP))
    yield InvalidVector(39, "no-tensor", _add_sample(planes=NEW_TENSOR))
    yield InvalidVector(39, "small-tensor", _add_sample(code_zeros(1, 3, 4), planes=NEW_TENSOR))
    planes = code_tile_streams((1, 2, 3), {})  # with the shape of a table
    yield InvalidVector(40, "no-tensor", create_base_file(ops.Table(NEW_TENSOR)))
    yield InvalidVector(40, "table", create_base_file(planes, ops.Table(NEW_TENSOR)))
    yield InvalidVector(40, "grid", create_base_file(PAIR_OP, ops.Lookup(0, NEW_OP)))
    dense = ops.Dense(0, NEW_TENSOR, NEW_TENSOR + 1)
    yield InvalidVector(40, "bias", create_base_file(code_zeros(1, 1), dense))
    file = create_base_file(PAIR_OP)
    yield InvalidVector(41, "no-operations", create_file(SHAPE, []))
    yield InvalidVector(41, "no-colour", file.extend_program(colour=NEW_OP + 1))
    yield InvalidVector(41, "largest-colour", create_base_file().extend_program(colour=MAX_UINT))
    yield InvalidVector(
        41, "narrow-colour", create_tensorless_file().replace_header(shape=(*SHAPE[:4], 3))
    )
    yield InvalidVector(41, "no-disparity", file.extend_program(disparity=NEW_OP + 1))
    yield InvalidVector(41, "wide-disparity", file.extend_program(disparity=NEW_OP))


def _get_table_vectors() -> Iterator[Vector]:
    for clause, shape in {"1-axis": (3,), "2-axes": (2, 3)}.items():
        yield InvalidVector(42, clause, create_base_file(code_zeros(*shape), ops.Table(NEW_TENSOR)))
    for clause, grid in {"rows": (3, 3), "cols": (2, 2)}.items():
        file = create_base_file(code_zeros(1, *grid), ops.Table(NEW_TENSOR))
        yield InvalidVector(43, f"table-{clause}", file)
        file = _add_sample(code_zeros(1, 1, *grid), weights=NEW_TENSOR)
        yield InvalidVector(43, f"weights-{clause}", file)
    rng = np.random.default_rng(0)
    shapes = (3, 1, 1), (1, 2, 1), (1, 3, 1, 3), (3, 1, 2, 3)
    operations = [*map(ops.Table, range(4)), ops.Add(0, 1), ops.Add(2, 3), ops.Add(4, 5)]
    tensors = [code_values(rng.random(shape) / 4) for shape in shapes]
    file = create_file((2, 3, 1, 1, 3), operations, tensors).extend_program(disparity=1)
    yield ValidVector(
        "table-shapes",
        "tables of 3 and 4 axes, with one entry or one per view along each axis",
        file,
        (38, 40, 41, 42, 43),
        requests={"whole": {}, "between": {"view": [0.25, 1.625]}},
    )


def _get_width_vectors() -> Iterator[Vector]:
    pair, triple = NEW_OP, NEW_OP + 1
    operations = [
        (44, "add", ops.Add(triple, pair)),
        (44, "multiply", ops.Multiply(pair, triple)),
        (44, "back", ops.Blend(pair, triple, 0)),
        (44, "front", ops.Blend(0, pair, triple)),
        (44, "coverage", ops.Blend(triple, triple, pair)),
        (45, "no-orders", create_wide_op(0)),
        (45, "axis-wraps-at-8-bits", replace(PAIR_OP, axis=256)),
        (47, "width-3", replace(SAMPLE_OP, displacement=triple)),
        (54, "no-elements", ops.Slice(pair, 0, 0)),
        (54, "count", ops.Slice(pair, 0, 3)),
        (54, "end-wraps", ops.Slice(pair, MAX_UINT, 2)),
    ]
    for rule, clause, op in operations:
        yield InvalidVector(rule, clause, create_base_file(PAIR_OP, create_wide_op(3), op))
    operations = [
        create_ramp_op(2, 0.25, 0.25),
        ops.Embed(3, 2, 0.5, 0.125, 0.625),
        ops.Blend(1, 0, 0),
        ops.Blend(0, 2, 0),
        ops.Blend(0, 0, 3),
        ops.Multiply(1, 0),
        ops.Multiply(0, 3),
        ops.Add(4, 6),
        ops.Concatenate((7,)),
        ops.Concatenate((8, 5, 3, 8)),
        ops.Slice(9, 0, 8),
        ops.Slice(10, 7, 1),
        ops.Slice(10, 2, 3),
        ops.Concatenate((12, 11)),
    ]
    about = "each operand broadcast; slices to the end; one part, and a repeated part"
    yield ValidVector(
        "broadcasts", about, create_file((1, 1, 3, 4, 4), operations), (44, 45, 54, 55)
    )


def _get_sample_vectors() -> Iterator[Vector]:
    yield InvalidVector(46, "3-axes", _add_sample(code_zeros(1, 2, 3), weights=NEW_TENSOR))
    yield InvalidVector(
        46, "too-few", _add_sample(code_tile_streams((2, 1, 1), {}), planes=NEW_TENSOR)
    )
    yield InvalidVector(46, "too-many", _add_sample(code_zeros(2, 1, 1, 1), weights=NEW_TENSOR))
    above, taps = MAX_OFFSET + 1, (256, 128)
    invalid_fields = [
        (48, "zero", {"spacing": 0}),
        (49, "reach-y", {"reach": (above, 0)}),
        (49, "reach-x", {"reach": (0, above)}),
        (49, "largest-reach", {"reach": (MAX_UINT, 0)}),
        (49, "origin", {"origin": (above, 0)}),
        (49, "smallest-origin", {"origin": (0, -(1 << 31))}),
        (49, "tap", {"taps": (256, above)}),
        (49, "negative-tap", {"taps": (-above, 128)}),
        (49, "prefilter", {"taps": taps, "prefilter": (256, -above)}),
        *((50, f"taps-{count}", {"taps": (64,) * count}) for count in (1, 5, 7, 9, 10)),
        (50, "prefilter-5", {"taps": taps, "prefilter": (64,) * 5}),
    ]
    for rule, clause, fields in invalid_fields:
        yield InvalidVector(rule, clause, _add_sample(**fields))

    planes = code_coefficients(np.array([[[20, 9, -31], [-8, 12, 6]]]), [Tier(1, (2, 3))], (1,), ())
    operations = [
        create_ramp_op(2, 70),
        create_ramp_op(3, 100),
        ops.Concatenate((0, 1)),
        replace(SAMPLE_OP, displacement=2, reach=(500, 900), origin=(100, 200), spacing=256),
        ops.Activate(3, ops.Function.SIGMOID),
    ]
    file = create_file((1, 1, 8, 10, 1), operations, [planes, code_values([[[[4]]]])])
    yield ValidVector("largest-spacing", "a spacing of 256", file, (39, 46, 47, 48))
    operations = [
        create_ramp_op(2, 90, MAX_OFFSET - 200),
        create_ramp_op(3, 120, -MAX_OFFSET - 240),
        ops.Concatenate((0, 1)),
        replace(
            SAMPLE_OP,
            displacement=2,
            reach=(MAX_OFFSET, MAX_OFFSET),
            origin=(MAX_OFFSET, -MAX_OFFSET),
            spacing=256,  # at this reach, float32 has a resolution of 1/8 of a pixel
        ),
        ops.Activate(3, ops.Function.SIGMOID),
    ]
    file = create_file((1, 1, 5, 8, 1), operations, [planes, code_values([[[[1]]]])])
    about = "a displacement that is clamped to a reach of 2^20, and an origin that cancels it"
    yield ValidVector("largest-reach", about, file, (49,))
    filters = {
        "taps": (MAX_OFFSET, 1 << 19, 0, -MAX_OFFSET),
        "prefilter": (MAX_OFFSET, -MAX_OFFSET),
    }
    file = create_planes_file(
        planes, [2.0**-50], (8, 10), 2.0**-50, spacing=2, origin=(2, 2), **filters
    )
    yield ValidVector("largest-taps", "taps and a prefilter of 2^20 and -2^20", file, (49,))
    taps, prefilter = (200, 120, 40, -30, -20, 25, 30, -35), (300, -90, 60, -45)
    operations = [
        replace(
            SAMPLE_OP, origin=(8, 7), spacing=2, taps=taps[:tap_count], prefilter=prefilter[:count]
        )
        for tap_count, count in ((8, 4), (2, 3), (6, 2), (4, 1))
    ]
    operations += [ops.Concatenate((0, 1, 2, 3)), ops.Table(2), ops.Add(4, 5)]
    file = create_file((1, 1, 19, 20, 4), operations, [planes, code_values([[[[0.75]]]]), GREY])
    yield ValidVector(
        "filter-lengths", "each length of prefilter, and 8 taps with the longest", file, (50,)
    )


def _get_network_vectors() -> Iterator[Vector]:
    first, second = NEW_TENSOR, NEW_TENSOR + 1
    for clause, shape in {"1-axis": (1,), "3-axes": (1, 1, 1), "too-wide": (1, 2)}.items():
        yield InvalidVector(
            51, clause, create_base_file(code_zeros(*shape), ops.Dense(0, first, None))
        )
    for clause, size in {"too-short": 1, "too-long": 3}.items():
        additions = code_zeros(2, 1), code_zeros(size), ops.Dense(0, first, second)
        yield InvalidVector(52, clause, create_base_file(*additions))
    layer_norms = {  # the shapes of the gain and the bias, and epsilon
        "short-gain": ((1,), (2,), 1),
        "long-gain": ((3,), (2,), 1),
        "short-bias": ((2,), (1,), 1),
        "2-axes": ((2,), (2, 1), 1),
        "both-short": ((1,), (1,), 1),
        "negative-epsilon": ((2,), (2,), -(2.0**-149)),
    }
    for clause, (gain, bias, epsilon) in layer_norms.items():
        op = ops.LayerNorm(NEW_OP, first, second, epsilon)
        yield InvalidVector(
            53, clause, create_base_file(code_zeros(*gain), code_zeros(*bias), PAIR_OP, op)
        )
    tensors = [[[1], [-2], [0.5]], [0, 0.5, 2], [0.25, -0.125, 0.1875], [0.5, 0.25, 0.625], [0.25]]
    operations = [
        create_ramp_op(3, 0.25),
        ops.Dense(0, 0, 1),
        ops.LayerNorm(1, 2, 3, 2.0**-149),
        ops.LayerNorm(0, 4, 4, 2.0**-20),
        ops.Concatenate((2, 3)),
    ]
    file = create_file((1, 1, 1, 8, 4), operations, list(map(code_values, tensors)))
    about = "a dense layer of one input; layer norms of the smallest epsilon, and of one element"
    yield ValidVector("network-bounds", about, file, (51, 52, 53))


def _get_lookup_vectors() -> Iterator[Vector]:
    lookups = {  # the shape of the grid, and the width of the position
        "2-axes": ((2, 2), 2),
        "rows": ((1, 2049, 1), 2),
        "cols": ((1, 1, 2049), 2),
        "position-1": ((1, 2, 2), 1),
        "position-3": ((1, 2, 2), 3),
    }
    for clause, (shape, width) in lookups.items():
        additions = code_zeros(*shape), create_wide_op(width), ops.Lookup(NEW_TENSOR, NEW_OP)
        yield InvalidVector(72, clause, create_base_file(*additions))
    grid = np.zeros((1, 2048, 40))
    grid[0, -3:, -2:] = [[0.25, 1], [0.875, 0.5], [0.375, 0.75]]
    operations = [
        create_ramp_op(2, 0.75, 2044),
        create_ramp_op(3, 0.75, 37),
        ops.Concatenate((0, 1)),
        ops.Concatenate((1, 0)),
        ops.Lookup(0, 2),
        ops.Lookup(1, 3),
        ops.Concatenate((4, 5)),
    ]
    file = create_file((1, 1, 7, 6, 2), operations, [code_values(grid), code_values(grid.mT)])
    about = "the far corners of grids with 2048 rows and 2048 columns, after runs above 2^16"
    yield ValidVector("largest-grids", about, file, (72,))


def get_vectors() -> Iterator[Vector]:
    yield from _get_reference_vectors()
    yield from _get_table_vectors()
    yield from _get_width_vectors()
    yield from _get_sample_vectors()
    yield from _get_network_vectors()
    yield from _get_lookup_vectors()
