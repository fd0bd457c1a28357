"""Valid vectors whose operands lie outside the ranges that an encoder gives them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lfnf.coding.small_tensors import Transform
from lfnf.program import ops
from lfnf.program.ops import Function
from tools.vectors.coded_tensors import code_constant, code_values, create_file
from tools.vectors.definitions import ValidVector, Vector
from tools.vectors.drafts import EditableFile
from tools.vectors.templates import (
    SAMPLE_OP,
    WEIGHTS,
    code_base_planes,
    create_ramp_op,
)


def _scale_colour(file: EditableFile, scale: float, offset: float = 0.4375) -> EditableFile:
    """Return `file` with the colour `colour * scale + offset`."""
    count = len(file.header.program.ops)
    return file.extend_program(
        create_ramp_op(0, 0, scale),
        create_ramp_op(0, 0, offset),
        ops.Multiply(count - 1, count),
        ops.Add(count + 1, count + 2),
        colour=count + 3,
    )


def _get_range_vectors() -> Iterator[Vector]:
    operations = [
        create_ramp_op(2, 1.5, -2),
        create_ramp_op(2, -0.5, 1.75),
        create_ramp_op(3, 0.75, -2),
        ops.Blend(0, 1, 2),
    ]
    file = _scale_colour(create_file((1, 1, 4, 8, 1), operations), 1 / 16)
    yield ValidVector("blend-range", "a coverage from -2 to 3.25, and colours outside 0..1", file)

    embeds = [ops.Embed(3, 4, alpha, 0.25, -2) for alpha in (-1.25, 0, -0.5, 3)]
    operations = [*embeds, ops.Concatenate((0, 1, 2, 3)), ops.Dense(4, 0, None)]
    weights = np.kron(np.diag([1, 1, 0.5, 2.0**-9]), [[1, -1, 0.5, 0.5]])
    file = create_file((1, 1, 1, 17, 4), operations, [code_values(weights, 2.0**-10)])
    about = "embeddings of t from -2 to 2, with an alpha that is negative, 0 or 3"
    yield ValidVector("embed-range", about, _scale_colour(file, 1 / 16))

    def activate_ramp(scale: float, offset: float, *functions: Function) -> EditableFile:
        operations = [create_ramp_op(3, scale, offset), *(ops.Activate(0, f) for f in functions)]
        operations.append(ops.Concatenate(tuple(range(1, len(operations)))))
        return create_file((1, 1, 1, 33, len(functions)), operations)

    file = activate_ramp(12.5, -200, Function.SIGMOID, Function.SIN, Function.ERF)
    about = "the sigmoid, sine and error function from -200 to 200"
    yield ValidVector("function-range", about, _scale_colour(file, 0.4375))
    file = activate_ramp(12.5, -200, Function.RELU, Function.SOFTPLUS)
    about = "ReLU and softplus from -200 to 200, where exp overflows"
    yield ValidVector("softplus-range", about, _scale_colour(file, 2.0**-8, 0.125))

    operations = [
        ops.Embed(3, 3, 0.5, 0.25, -0.75),
        create_ramp_op(2, 1000),
        ops.Add(0, 1),
        ops.LayerNorm(2, 0, 1, 2.0**-10),
        ops.LayerNorm(0, 0, 1, 4),
        ops.Add(3, 4),
    ]
    tensors = [code_values([0.25, -0.125, 0.1875]), code_values([0.25, 0.1875, 0.3125])]
    about = "layer norms of a mean that is 1000 times the deviation, and of an epsilon of 4"
    yield ValidVector("layernorm-range", about, create_file((1, 1, 2, 7, 3), operations, tensors))

    operations = [
        ops.Table(2),
        replace(SAMPLE_OP, displacement=0, reach=(0, 1)),
        replace(SAMPLE_OP, reach=(2, 2)),
        replace(SAMPLE_OP, origin=(1000, -1000)),
        ops.Concatenate((1, 2, 3)),
    ]
    displacements = np.reshape([1, -1, 1, -1, 1, -1, 1, 1, -1, -1, 0, 0], (2, 2, 3)) * 2.0**40
    tensors = [code_base_planes(), WEIGHTS, code_values(displacements, 2.0**40)]
    file = _scale_colour(create_file((2, 3, 3, 4, 3), operations, tensors), 0.75, 0.25)
    about = "displacements of 2^40, a reach of 0, a reach without one, and planes beyond the view"
    yield ValidVector("displacement-range", about, file)

    spectrum = np.zeros((1, 1, 300))
    spectrum[0, 0, [0, 1, 150, 299]] = 9, 2, -1, 1.5
    tensor = code_values(spectrum).replace_record(transform=Transform.DCT)
    operations = [ops.Table(0)]
    file = create_file((1, 300, 1, 1, 1), operations, [tensor])
    requests = {"region": {"region": [[0, 1], [280, 300], [0, 1], [0, 1]]}}
    yield ValidVector(
        "long-dct", "a DCT of 300 views, up to its highest frequency", file, (), requests
    )


def _get_overflow_vectors() -> Iterator[Vector]:
    # Along the cols: minus infinity, the extremes of float32, and infinity.
    factors = np.array([[[-(1 << 24), 1 - (1 << 24), (1 << 24) - 1, 1 << 24]]])
    signs = code_values(factors * 2.0**40, 2.0**40), code_constant(2.0**64, step=2.0**64)
    extremes = [ops.Table(0), ops.Table(1), ops.Multiply(0, 1)]
    operations = [*extremes, create_ramp_op(0, 0, 2.0**-65), ops.Multiply(2, 3), ops.Multiply(4, 3)]
    file = _scale_colour(create_file((1, 4, 1, 1, 1), operations, signs), 1)
    about = "the largest float32, which can be scaled back, and 2^128, which is infinite"
    yield ValidVector("overflow-bounds", about, file)

    functions = Function.SIGMOID, Function.RELU, Function.ERF, Function.SOFTPLUS
    tensors = [code_values([[[-(2.0**70), 2.0**70]]], 2.0**64), signs[1]]
    operations = [
        *extremes,
        *(ops.Activate(2, f) for f in functions),
        ops.Concatenate((3, 4, 5, 6)),
    ]
    file = _scale_colour(create_file((1, 2, 1, 1, 4), operations, tensors), 0.25, 0.375)
    yield ValidVector("infinite-activations", "each function that has limits, at both", file)

    operations = [
        ops.Table(2),
        ops.Table(3),
        ops.Multiply(0, 1),
        create_ramp_op(3, 0.25),
        ops.Concatenate((2, 3)),
        ops.Concatenate((3, 2)),
        ops.Concatenate((0, 3)),
        replace(SAMPLE_OP, displacement=4, reach=(1, 1)),
        *(ops.Lookup(4, position) for position in (4, 5, 6)),
        ops.Concatenate((7, 8, 9, 10)),
    ]
    tensors = [
        code_base_planes(),
        code_values([[[[1]]]]),
        *tensors,
        code_values(np.ones((1, 2, 2))),
    ]
    file = _scale_colour(create_file((1, 2, 3, 4, 4), operations, tensors), 0.75, 0.25)
    about = "an infinite displacement, and lookups at infinite positions and at 2^70"
    yield ValidVector("infinite-positions", about, file)

    operations = [
        ops.Table(2),
        ops.Table(3),
        ops.Multiply(0, 1),
        ops.Multiply(2, 2),
        ops.Blend(3, 3, 3),  # infinity less infinity
        ops.Concatenate((4, 4)),
        replace(SAMPLE_OP, displacement=5, reach=(1, 1), taps=(256, 128)),
        ops.Lookup(4, 5),
        ops.Activate(4, Function.SIN),
        SAMPLE_OP,
    ]
    about = "NaN as a displacement, a position and an angle that the colour does not depend on"
    yield ValidVector("unused-nan", about, create_file((1, 2, 3, 4, 1), operations, tensors))


def _get_rounding_vectors() -> Iterator[Vector]:
    codes = np.array([[1, 60, 128, 253]]) + np.array([[0.4375], [0.5625]])
    tensor = code_values(codes[:, None] / 255, 2.0**-20)
    file = create_file((1, 4, 1, 1, 2), [ops.Table(0)], [tensor])
    yield ValidVector("rounding", "one channel just below half a code value, and one above", file)


def get_vectors() -> Iterator[Vector]:
    yield from _get_range_vectors()
    yield from _get_overflow_vectors()
    yield from _get_rounding_vectors()
