"""Small valid files, in which the vectors replace or add one part."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lfnf.program import ops
from tools.vectors.coded_tensors import (
    CodedTensor,
    code_constant,
    code_tile_streams,
    code_values,
    create_file,
)
from tools.vectors.drafts import EditableFile, encode_literals, encode_runs

SHAPE = (2, 3, 3, 4, 1)
SAMPLE_OP = ops.Sample(0, 1, None, (0, 0), (0, 0), 1, ())
NO_RUNS = encode_runs({})
NO_DIGITS = encode_literals()
# Two passes of ratio 4, and two classes. The first pass has the coefficient (0, 0), and the second
# its digit, and (0, 1). Every cell of the first step has class 1.
FIRST_PASS = (1, [NO_RUNS, encode_runs({0: 2}), NO_DIGITS])
SECOND_PASS = (1, [encode_runs({1: -1}), NO_RUNS, encode_literals(3)])
WEIGHTS = code_values([[[[1, 0.5, 0.75], [0.25, 0.875, 0.625]]]], 0.125)
GREY = code_constant(0.375)  # 0.5 would lie midway between two code values
# The indices of the first tensor and the first operation that are added to the base file.
NEW_TENSOR = 2
NEW_OP = 1


def code_base_planes(
    first_pass: Any = FIRST_PASS, second_pass: Any = SECOND_PASS, **options: Any
) -> CodedTensor:
    """Return the base file's plane of 3x4. A pass that is None has no block."""
    blocks = {slot: block for slot, block in enumerate((first_pass, second_pass)) if block}
    options = {"divisors": (4, 1), "thresholds": (1,), "step": 0.125} | options
    return code_tile_streams((1, 3, 4), blocks, **options)


PLANES = code_base_planes()


def create_base_file(
    *additions: ops.Op | CodedTensor,
    planes: CodedTensor = PLANES,
    weights: CodedTensor = WEIGHTS,
) -> EditableFile:
    """Return a file whose colour samples `planes` with `weights`, and depends on no addition."""
    operations = [item for item in additions if isinstance(item, ops.Op)]
    tensors = [item for item in additions if isinstance(item, CodedTensor)]
    file = create_file(SHAPE, [SAMPLE_OP, *operations], [planes, weights, *tensors])
    return file.extend_program(colour=0)


def create_ramp_op(axis: int, scale: float, offset: float = 0) -> ops.Embed:
    """Return the operation whose value is `scale * coordinate + offset`."""
    return ops.Embed(axis, 1, 0.5, scale, offset)


def create_wide_op(width: int) -> ops.Embed:
    return ops.Embed(3, width, 0.5, 0.125, 0.5625)


def create_tensorless_file(shape: tuple[int, ...] = SHAPE, bit_depth: int = 8) -> EditableFile:
    """Return a file of one operation, whose index is empty."""
    return create_file(shape, [create_wide_op(max(shape[4], 1))], bit_depth=bit_depth)


def create_planes_file(
    planes: CodedTensor,
    weights: Any = None,
    size: Sequence[int] | None = None,
    weight_step: float = 2.0**-6,
    **sample_fields: Any,
) -> EditableFile:
    """Return one view of `size` that shows the sum of `planes`, times `weights`, around grey."""
    rank, *plane_size = planes.record.shape
    weights = np.reshape(np.ones(rank) if weights is None else weights, (rank, -1, 1, 1))
    return create_file(
        (1, 1, *(size or plane_size), weights.shape[1]),
        [replace(SAMPLE_OP, **sample_fields), ops.Table(2), ops.Add(0, 1)],
        [planes, code_values(weights, weight_step), GREY],
    )


def create_vector_file(tensor: CodedTensor) -> EditableFile:
    """Return a row of one-pixel views that shows the table `tensor`, of shape (1, 1, cols)."""
    return create_file((1, tensor.record.shape[2], 1, 1, 1), [ops.Table(0)], [tensor])
