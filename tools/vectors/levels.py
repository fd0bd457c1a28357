"""Valid vectors that meet a limit of a level exactly."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from lfnf.coding.codebooks import Centroids
from lfnf.coding.plane_tensors import Tier
from lfnf.container.byte_sources import MemorySource
from lfnf.container.limits import LEVEL_LIMITS, Limits, get_level
from lfnf.container.reader import BlockReader
from lfnf.program import ops
from tools.vectors import frames
from tools.vectors.coded_tensors import (
    CodedTensor,
    code_coefficients,
    code_tile_streams,
    code_values,
    code_zeros,
    create_file,
)
from tools.vectors.definitions import ValidVector, Vector
from tools.vectors.drafts import EditableFile, assemble_file
from tools.vectors.templates import (
    SAMPLE_OP,
    code_base_planes,
    create_ramp_op,
    create_tensorless_file,
    create_wide_op,
)

SHAPE = (1, 1, 1, 2, 1)
RAMP_OP = create_ramp_op(3, 0.5, 0.25)


def _get_requirements(file: bytes | EditableFile) -> dict[str, int]:
    reader = BlockReader(MemorySource(bytes(file)), Limits(), partial=False)
    return reader.file_index.resource_requirements


def _fill_limit(name: str, limit: int, create: Callable[[int], EditableFile]) -> EditableFile:
    """Return the file that meets `limit`. Each unit of the argument of `create` requires one."""
    return create(1 + limit - _get_requirements(create(1))[name])


def _create_sample_file(unused_tensors: list[CodedTensor]) -> EditableFile:
    """Return a file whose colour depends on the tensors that follow `unused_tensors`."""
    op = replace(SAMPLE_OP, planes=len(unused_tensors), weights=len(unused_tensors) + 1)
    return create_file(SHAPE, [op], [*unused_tensors, code_base_planes(), code_values([[[[1]]]])])


def _create_head_file(limits: Limits) -> bytes:
    file = create_tensorless_file(SHAPE)
    return assemble_file(frames.create_padded_frame(file.descriptor, limits.header_bytes), b"")


def _create_descriptor_file(limits: Limits) -> EditableFile:
    """The end of the metadata repeats its start, so the frame needs a window of that size."""
    file, text = create_tensorless_file(SHAPE), random.Random(0).randbytes(40).hex()

    def create(space_count: int) -> EditableFile:
        spaces = " " * (limits.header_bytes - 1000 + space_count)
        return file.replace_header(meta=f'{{"{text}":{spaces}"{text}"}}')

    return _fill_limit("header_bytes", limits.header_bytes, create)


def _create_items_file(limits: Limits) -> EditableFile:
    def create(count: int) -> EditableFile:
        codebook = Centroids(0.125, (*[0] * (count - 1), 3))
        tensor = code_values([[[count - 1]]], 1).replace_record(codebook=codebook)
        return create_file(SHAPE, [ops.Table(0)], [tensor])

    # The rows of the code, which are items too, depend on the index.
    count = limits.items - 100
    return create(count + limits.items - _get_requirements(create(count))["items"])


def _create_tensors_file(limits: Limits) -> EditableFile:
    """One has the largest tile, whose cells a single plane keeps within every level."""
    tensors = [code_tile_streams((1, 1, 1), {})] * (limits.tensors - 3)
    return _create_sample_file([code_tile_streams((1, 1024, 1024), {}), *tensors])


def _create_operations_file(limits: Limits) -> EditableFile:
    count = limits.operations
    operations = [*[RAMP_OP] * (count - 2), create_wide_op(1), ops.Multiply(0, count - 2)]
    return create_file(SHAPE, operations)


def _create_slots_file(limits: Limits) -> EditableFile:
    def code_tiles(tile_count: int, pass_count: int) -> CodedTensor:
        divisors = [1 << n for n in reversed(range(pass_count))]
        return code_tile_streams((1, 1, 2 * tile_count), {}, [Tier(1, (1, 2))], divisors)

    large_tensor = code_tiles(limits.blocks // 8 - 1, 8)
    return _fill_limit(
        "blocks", limits.blocks, lambda n: _create_sample_file([large_tensor, code_tiles(n, 1)])
    )


def _create_small_elements_file(limits: Limits) -> EditableFile:
    """A grid counts for each of its lookups, a vector twice for one layer norm, another once."""
    grid = code_zeros(1, 256, 256)
    operations = [
        create_wide_op(2),
        ops.LayerNorm(0, 1, 1, 1),
        *[ops.Lookup(0, 0)] * (limits.weights // 256**2 - 1),
        RAMP_OP,
    ]
    return _fill_limit(
        "weights",
        limits.weights,
        lambda n: create_file(SHAPE, operations, [grid, code_zeros(2), code_zeros(n)]),
    )


def _create_plane_elements_file(limits: Limits) -> EditableFile:
    group_count = limits.cells // 1024**2
    rank = 1 << group_count - 1
    shape = (rank, 8192, limits.coefficients // (rank * 8192))
    return create_file(SHAPE, [RAMP_OP], [code_tile_streams(shape, {}, [Tier(1, (1024, 1024))])])


def _create_width_file(limits: Limits) -> EditableFile:
    grid, weight = np.zeros((limits.width, 1, 2)), np.zeros((1, limits.width))
    grid[[0, -1], 0], weight[0, [0, -1]] = [[0.25, 0.5], [1, -0.5]], (1, 0.5)
    operations = [create_ramp_op(2, 0), RAMP_OP, ops.Concatenate((0, 1)), ops.Lookup(0, 2)]
    return create_file(
        SHAPE, [*operations, ops.Dense(3, 1, None)], [code_values(grid), code_values(weight)]
    )


def _create_orders_file(limits: Limits) -> EditableFile:
    embed = ops.Embed(3, limits.orders // 4, 0.5, 0.125, 0.75)
    return create_file(SHAPE, [*[embed] * 4, ops.Slice(3, 1, 1)])


def _create_spans_file(limits: Limits) -> EditableFile:
    """The reach bounds the span along y, and the planes that along x."""
    width, x_span = limits.sampled, limits.reach // (limits.sampled * 256)
    indices, weights = np.zeros((1, 260, x_span - 1), np.int64), np.zeros((1, width, 1, 1))
    indices[0, 0, :2], weights[0, -1] = (30, 10), 1
    tensors = [code_coefficients(indices, [Tier(1, (4, 4))], thresholds=()), code_values(weights)]
    sample = replace(SAMPLE_OP, reach=(383, 2000), spacing=3)
    return create_file(SHAPE, [sample, ops.Slice(0, width - 1, 1)], tensors)


def _create_work_file(limits: Limits) -> EditableFile:
    """Every operation counts, in widths that differ. Dense layers and a slice make up the rest."""
    size, shape = min(limits.width, 256), (2, 1, 1, 2, 1)
    shapes = (3, 2, 1, 1), (5, 2, 1), (2,), (7, 8, 9), (size, size)
    tensors = [code_tile_streams((3, 1, 1), {}), *(code_zeros(*shape) for shape in shapes)]
    operations = [
        create_wide_op(size),
        SAMPLE_OP,
        replace(SAMPLE_OP, taps=(256, 128, 0, 0), prefilter=(256,)),
        ops.Table(2),
        ops.LayerNorm(1, 3, 3, 1),
        ops.Lookup(4, 1),
        ops.Activate(3, ops.Function.RELU),
        ops.Add(1, 2),
        ops.Multiply(1, 2),
        ops.Blend(1, 2, 4),
        ops.Concatenate((1, 3)),
        RAMP_OP,
    ]
    remainder = limits.work - _get_requirements(create_file(shape, operations, tensors))["work"]
    layer_count, remainder = divmod(remainder, size * size)
    operations[-1:-1] = [
        *[ops.Dense(0, 5, None)] * layer_count,
        ops.Dense(0, 6, None),
        ops.Slice(0, 0, remainder % size),
    ]
    return create_file(shape, operations, [*tensors, code_zeros(remainder // size, size)])


# By the end of a vector's name: its description, the fields of `Limits` that it meets, its builder.
LIMIT_FILES = {
    "head": ("bytes of the head", ["header_bytes"], _create_head_file),
    "descriptor": ("bytes of the descriptor", ["header_bytes"], _create_descriptor_file),
    "items": ("items", ["items"], _create_items_file),
    "tensors": ("tensors", ["tensors"], _create_tensors_file),
    "operations": ("operations", ["operations"], _create_operations_file),
    "slots": ("slots", ["blocks"], _create_slots_file),
    "small-elements": ("elements of small tensors", ["weights"], _create_small_elements_file),
    "plane-elements": (
        "elements of planes and cells of a tile, in a tensor that nothing samples",
        ["coefficients", "cells"],
        _create_plane_elements_file,
    ),
    "width": ("elements of a value", ["width"], _create_width_file),
    "orders": ("orders", ["orders"], _create_orders_file),
    "spans": ("widths and spans of samples", ["sampled", "reach"], _create_spans_file),
    "work": ("work", ["work"], _create_work_file),
}


def _check_limits(file: bytes | EditableFile, level: int, limit_names: list[str]) -> None:
    requirements = _get_requirements(file)
    assert get_level(requirements) == level, requirements
    for name in limit_names:
        assert requirements[name] == getattr(LEVEL_LIMITS[level], name), (name, requirements)


def _get_shape_vectors(level: int) -> Iterator[Vector]:
    """Yield light fields that are too large to decode whole. Each channel follows one axis."""
    limits = LEVEL_LIMITS[level]
    size = limits.samples // (limits.views * limits.side * 4)
    shapes = {
        "cols": (1, limits.views, limits.side, size, 4),
        "rows": (limits.views, 1, size, limits.side, 4),
    }
    for name, shape in shapes.items():
        ramps = [create_ramp_op(axis, min(128 / shape[axis], 0.5), 0.25) for axis in range(4)]
        operations = [*ramps, ops.Concatenate((0, 1, 2, 3)), ops.Activate(4, ops.Function.SIN)]
        file = create_file(shape, [*operations, ops.Activate(5, ops.Function.SIGMOID)])
        _check_limits(file, level, ["views", "side", "samples"])
        last = np.subtract(shape[:4], 1)
        requests = {
            "rays": {"rays": [(last * fraction).tolist() for fraction in (0, 0.375, 0.75, 1)]},
            "region": {"region": [[max(size - 2, 0), size] for size in shape[:4]]},
        }
        about = (
            f"the limits of level {level} on views, size and samples: {'x'.join(map(str, shape))}"
        )
        yield ValidVector(f"level-{level}-{name}", about, file, requests=requests)


def get_vectors() -> Iterator[Vector]:
    for level, limits in LEVEL_LIMITS.items():
        yield from _get_shape_vectors(level)
        for name, (about, limit_names, create) in LIMIT_FILES.items():
            _check_limits(file := create(limits), level, limit_names)
            yield ValidVector(
                f"level-{level}-{name}", f"the limit of level {level} on {about}", file
            )
