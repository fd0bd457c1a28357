"""Limits on the resources that a file or a call may require of the decoder."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from lfnf.coding.contexts import get_group_starts
from lfnf.container.header import Header
from lfnf.errors import LimitError
from lfnf.program.graph import get_references
from lfnf.program.ops import Embed, Sample, SmallTensorIndex

Requirements = Iterator[tuple[str, int]]  # the name of a limit, and the amount required


@dataclass(frozen=True)
class Limits:
    """Resource limits, whose defaults far exceed real light fields. Pass others to `lfnf.open`."""

    header_bytes: int = 1 << 22
    views: int = 1 << 16
    side: int = 1 << 14  # of a view, in pixels
    tensors: int = 1 << 10
    operations: int = 1 << 10
    blocks: int = 1 << 20
    weights: int = 1 << 25  # elements of all tables and dense layers, once for each use
    coefficients: int = 1 << 36  # elements of all planes
    width: int = 1 << 12  # of a value in the program
    work: int = 1 << 25  # multiply-adds per pixel
    result_bytes: int = 1 << 34  # of the array that one call returns
    call_work: int = 1 << 46  # multiply-adds of one call
    samples: int = 1 << 36  # of the whole light field
    items: int = 1 << 16  # in all the lists of the header
    cells: int = 1 << 23  # of one tile: its positions, times its groups of planes
    orders: int = 1 << 12  # of all embeddings
    sampled: int = 1 << 8  # the widths of all samples
    reach: int = 1 << 25  # mixed samples that the displacements of one ray can reach

    def enforce(self, name: str, requested_value: int) -> None:
        """Raise LimitError if `requested_value` exceeds the limit called `name`."""
        if requested_value > (limit := getattr(self, name)):
            raise LimitError(
                f"over a limit: {name} is {requested_value:,}, and Limits.{name} is {limit:,}"
            )

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Raise LimitError if `shape`, (rows, cols, height, width, channels), is too large."""
        for name, requested_value in _get_shape_requirements(shape):
            self.enforce(name, requested_value)


def _get_shape_requirements(shape: tuple[int, ...]) -> Requirements:
    yield "views", shape[0] * shape[1]
    yield "side", max(shape[2:4])
    yield "samples", math.prod(shape)


def _count_reachable_samples(op: Sample, plane_size: tuple[int, ...]) -> int:
    """Return how many samples of one plane the displacement of `op` can reach from one ray."""
    spans = (
        min(2 * reach // op.spacing, size) + 1
        for reach, size in zip(op.reach, plane_size, strict=True)
    )
    return math.prod(spans)


def get_resource_requirements(header: Header) -> Requirements:
    """Yield the name of each limit on a file, with the amount that `header` requires.

    Each amount is safe to compute if those before it are within their limits, so enforce each
    before taking the next. Raises MalformedError for an invalid header.
    """
    operations = header.program.ops
    yield from _get_shape_requirements(header.shape)
    yield "tensors", len(header.tensors)
    yield "operations", len(operations)
    context, element_counts = (
        header.shape_context,
        [math.prod(tensor.shape) for tensor in header.tensors],
    )
    used_tensors = [tensor for op in operations for tensor in get_references(op, SmallTensorIndex)]
    unused_tensors = set(range(len(element_counts))).difference(used_tensors, header.plane_tensors)
    yield "weights", sum(element_counts[tensor] for tensor in (*used_tensors, *unused_tensors))
    yield "coefficients", sum(element_counts[tensor] for tensor in header.plane_tensors)
    yield "blocks", header.first_slots[-1]
    cell_counts = (
        math.prod(tier.tile) * (len(get_group_starts(tensor.shape[0])) - 1)
        for tensor in header.plane_tensors.values()
        for tier in tensor.tiers
    )
    yield "cells", max(cell_counts, default=0)
    yield "width", max(context.widths)
    yield "orders", sum(op.orders for op in operations if isinstance(op, Embed))
    samples = [
        (op, width)
        for op, width in zip(operations, context.widths, strict=True)
        if isinstance(op, Sample)
    ]
    yield "sampled", sum(width for _, width in samples)
    yield (
        "reach",
        sum(
            width * _count_reachable_samples(op, context.shapes[op.planes][1:])
            for op, width in samples
        ),
    )
    yield "work", sum(op.count_multiply_adds(context) for op in operations)


# The format's levels. The default limits are those of the highest.
LEVEL_LIMITS = {
    1: Limits(
        header_bytes=1 << 18,
        views=1 << 10,
        side=1 << 11,
        tensors=1 << 6,
        operations=1 << 7,
        blocks=1 << 14,
        weights=1 << 21,
        coefficients=1 << 30,
        width=1 << 6,
        work=1 << 16,
        samples=1 << 32,
        items=1 << 14,
        cells=1 << 22,
        orders=1 << 8,
        sampled=1 << 6,
        reach=1 << 22,
    ),
    2: Limits(),
}


def get_level(requirements: Mapping[str, int]) -> int | None:
    """Return the lowest level whose limits allow `requirements`, or None if none does."""
    for level, limits in LEVEL_LIMITS.items():
        if all(
            requested_value <= getattr(limits, name)
            for name, requested_value in requirements.items()
        ):
            return level
    return None
