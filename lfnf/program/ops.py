"""The operations of a ray program, each with its validation and its evaluation.

A value is a vector of floats per ray, and its length is its width. An operation refers to its
inputs by their index in the program, and to its tensors by their index in the header. No operation
depends on another ray.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NewType

import numpy as np

from lfnf.coding.codebooks import Signed
from lfnf.errors import require
from lfnf.program import polynomials
from lfnf.program.evaluator import Operand, OpEvaluator

ValueIndex = NewType("ValueIndex", int)  # the result of an earlier operation
SmallTensorIndex = NewType("SmallTensorIndex", int)  # a tensor that is decoded in full
PlaneTensorIndex = NewType("PlaneTensorIndex", int)  # wavelet planes, decoded by window
TensorShapes = Sequence[tuple[int, ...]]  # by tensor index

TAP_UNIT = 256  # the stored integer for a filter tap of 1.0
MAX_TAPS = 8  # of an upsampling filter, from its centre outwards
MAX_PREFILTER_TAPS = 4  # of a prefilter, from its centre outwards
MAX_SPACING = 256  # pixels between the samples of a plane
MAX_GRID_SIZE = 2048  # samples along each axis of a lookup; keeps an index exact in float32
MAX_OFFSET = 1 << 20  # pixels; keeps positions well within float32


@dataclass(frozen=True)
class ShapeContext:
    """The shapes and widths that an operation is validated against."""

    grid: tuple[int, int]  # rows and cols of views
    shapes: TensorShapes
    widths: Sequence[int]  # by operation index

    def get_entry_shape(self, tensor: SmallTensorIndex) -> tuple[int, ...]:
        """Return the shape of one view's entry in the table `tensor`, or raise MalformedError."""
        shape = self.shapes[tensor]
        require(len(shape) >= 3, "a table has a row axis and a column axis")
        matches_grid = all(
            size in (1, view_count) for size, view_count in zip(shape[-2:], self.grid, strict=True)
        )
        require(matches_grid, "a table has one entry, or one per view, along each axis")
        return shape[:-2]

    def get_broadcast_width(self, *values: ValueIndex) -> int:
        """Return the width that `values` broadcast to, or raise MalformedError."""
        width = max(self.widths[value] for value in values)
        require(all(self.widths[v] in (1, width) for v in values), "operands have matching widths")
        return width


class Op(ABC):
    """An operation. Each is a frozen dataclass whose fields, in order, are its header record."""

    @abstractmethod
    def get_width(self, context: ShapeContext) -> int:
        """Return the width of the result. Raises MalformedError if the operation is invalid."""

    def count_multiply_adds(self, context: ShapeContext) -> int:
        """Return the multiply-adds for one ray, as the specification counts work."""
        return self.get_width(context)

    @abstractmethod
    def evaluate[T: Operand](self, evaluator: OpEvaluator[T], values: Sequence[T]) -> T:
        """Return the result. `values` holds those of earlier operations, by index."""


@dataclass(frozen=True)
class Embed(Op):
    """Gegenbauer polynomials of orders 1 to `orders`, of `scale * coordinate + offset`."""

    axis: int
    orders: int
    alpha: float
    scale: float
    offset: float

    def get_width(self, context: ShapeContext) -> int:
        require(self.axis < 4 and self.orders >= 1, "an embedding has an axis and an order")
        return self.orders

    def count_multiply_adds(self, context: ShapeContext) -> int:
        return 3 * self.orders

    def evaluate[T: Operand](self, evaluator: OpEvaluator[T], values: Sequence[T]) -> T:
        create_constant = evaluator.create_constant
        x = evaluator.get_coordinates(self.axis, 1) * create_constant(
            [self.scale]
        ) + create_constant([self.offset])
        basis = [x * create_constant([0.0]) + create_constant([1.0]), x]
        while len(basis) <= min(self.orders, polynomials.ORDERS_PER_BLOCK):
            basis.append((x + x) * basis[-1] - basis[-2])
        chebyshev, blocks = evaluator.concatenate_values(basis), list[T]()
        for previous_factors, second_previous_factors in polynomials.compute_gegenbauer_blocks(
            self.orders, self.alpha
        ):
            block = evaluator.apply_matrix(chebyshev, previous_factors)
            if blocks:
                preceding_orders = [
                    evaluator.slice_elements(blocks[-1], polynomials.ORDERS_PER_BLOCK - n, 1)
                    for n in (1, 2)
                ]
                block = (
                    block * preceding_orders[0]
                    + evaluator.apply_matrix(chebyshev, second_previous_factors)
                    * preceding_orders[1]
                )
            blocks.append(block)
        return evaluator.concatenate_values(blocks)


@dataclass(frozen=True)
class Table(Op):
    """A vector per view, bilinear between views."""

    table: SmallTensorIndex

    def get_width(self, context: ShapeContext) -> int:
        return math.prod(context.get_entry_shape(self.table))

    def count_multiply_adds(self, context: ShapeContext) -> int:
        return 4 * self.get_width(context)

    def evaluate[T: Operand](self, evaluator: OpEvaluator[T], values: Sequence[T]) -> T:
        return evaluator.interpolate_table(self.table)


@dataclass(frozen=True)
class Sample(Op):
    """Planes, mixed by per-view weights, at the ray's (y, x) plus a displacement.

    Sample (i, j) lies at pixel `origin + spacing * (i, j)`. Beyond the outermost samples lie zeros.
    With `taps`, all this is first filtered by `prefilter`, then upsampled by two. Interpolation is
    bilinear. The two filters interpolate as well as one long one; but the first can be
    precomputed, and a ray then gathers only the few samples that `taps` reach.
    """

    planes: PlaneTensorIndex  # (rank, height, width)
    weights: SmallTensorIndex  # (rank, channels, rows, cols)
    displacement: ValueIndex | None  # pixels in y and x
    reach: tuple[int, int]  # pixels; the displacement is clamped to plus or minus this
    origin: tuple[Signed, Signed]
    spacing: int
    taps: tuple[Signed, ...]  # a symmetric filter from its centre outwards, in 1/TAP_UNIT
    prefilter: tuple[Signed, ...] = ()  # in the same form as `taps`

    @property
    def filter_stages(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The prefilter and the upsampling taps, divided by TAP_UNIT."""
        prefilter, upsampling_taps = (
            tuple(tap / TAP_UNIT for tap in taps) for taps in (self.prefilter, self.taps)
        )
        return prefilter, upsampling_taps

    @cached_property
    def combined_taps(self) -> tuple[float, ...]:
        """The taps of the single upsampling filter that equals both stages."""
        prefilter, upsampling_taps = self.filter_stages
        if not prefilter:
            return upsampling_taps
        upsampled_prefilter = np.kron(prefilter[:0:-1] + prefilter, [1, 0])[:-1]
        combined = np.convolve(upsampled_prefilter, upsampling_taps[:0:-1] + upsampling_taps)
        return tuple(combined[len(combined) // 2 :].tolist())

    def get_width(self, context: ShapeContext) -> int:
        entry_shape = context.get_entry_shape(self.weights)
        rank = context.shapes[self.planes][0]
        require(
            len(entry_shape) == 2 and entry_shape[0] == rank, "a sample has weights for each plane"
        )
        displacement = self.displacement
        require(
            displacement is None or context.widths[displacement] == 2, "a displacement has width 2"
        )
        require(1 <= self.spacing <= MAX_SPACING, f"spacing is 1 to {MAX_SPACING}")
        offsets = (*self.reach, *self.origin, *self.taps, *self.prefilter)
        require(max(map(abs, offsets)) <= MAX_OFFSET, "reach, origin and taps are at most 2^20")
        max_prefilter_taps = MAX_PREFILTER_TAPS if self.taps else 0
        is_valid = len(self.taps) in range(0, MAX_TAPS + 1, 2)
        is_valid &= len(self.prefilter) <= max_prefilter_taps
        require(is_valid, "taps number 0, 2, 4, 6 or 8, and those of a prefilter 0 to 4")
        return entry_shape[1]

    def count_multiply_adds(self, context: ShapeContext) -> int:
        rank, channels = context.shapes[self.weights][:2]
        return rank * (max(len(self.taps), 2) ** 2 + 5 * channels)

    def evaluate[T: Operand](self, evaluator: OpEvaluator[T], values: Sequence[T]) -> T:
        position = evaluator.get_coordinates(2, 2)
        if self.displacement is not None:
            position = position + evaluator.clamp_elements(values[self.displacement], self.reach)
        return evaluator.sample_planes(self, position)


@dataclass(frozen=True)
class Dense(Op):
    """`weight @ x + bias`."""

    x: ValueIndex
    weight: SmallTensorIndex
    bias: SmallTensorIndex | None

    def get_width(self, context: ShapeContext) -> int:
        shape = context.shapes[self.weight]
        require(shape[1:] == (context.widths[self.x],), "a dense weight fits its input")
        require(self.bias is None or context.shapes[self.bias] == shape[:1], "a bias fits")
        return shape[0]

    def count_multiply_adds(self, context: ShapeContext) -> int:
        return math.prod(context.shapes[self.weight])

    def evaluate[T: Operand](self, evaluator: OpEvaluator[T], values: Sequence[T]) -> T:
        return evaluator.apply_affine(values[self.x], self.weight, self.bias)


class Function(IntEnum):
    SIGMOID = 0
    RELU = 1
    SIN = 2
    ERF = 3
    SOFTPLUS = 4


@dataclass(frozen=True)
class Activate(Op):
    """`function` applied to each element of `x`."""

    x: ValueIndex
    function: Function

    def get_width(self, context: ShapeContext) -> int:
        return context.widths[self.x]

    def evaluate[T: Operand](self, evaluator: OpEvaluator[T], values: Sequence[T]) -> T:
        return evaluator.apply_function(self.function.name.capitalize(), values[self.x])


@dataclass(frozen=True)
class LayerNorm(Op):
    """`x` normalised to zero mean and unit variance, then scaled and shifted."""

    x: ValueIndex
    gain: SmallTensorIndex
    bias: SmallTensorIndex
    epsilon: float

    def get_width(self, context: ShapeContext) -> int:
        shape = (context.widths[self.x],)
        matches_input = context.shapes[self.gain] == context.shapes[self.bias] == shape
        require(
            matches_input and self.epsilon > 0, "a layer norm fits its input and has an epsilon"
        )
        return shape[0]

    def count_multiply_adds(self, context: ShapeContext) -> int:
        return 4 * self.get_width(context)

    def evaluate[T: Operand](self, evaluator: OpEvaluator[T], values: Sequence[T]) -> T:
        centred = values[self.x] - evaluator.compute_mean(values[self.x])
        variance = evaluator.compute_mean(centred * centred) + evaluator.create_constant(
            [self.epsilon]
        )
        scale = evaluator.apply_function("Reciprocal", evaluator.apply_function("Sqrt", variance))
        return centred * scale * evaluator.load_vector(self.gain) + evaluator.load_vector(self.bias)


@dataclass(frozen=True)
class _BinaryOp(Op):
    a: ValueIndex
    b: ValueIndex

    def get_width(self, context: ShapeContext) -> int:
        return context.get_broadcast_width(self.a, self.b)


class Add(_BinaryOp):
    def evaluate[T: Operand](self, evaluator: OpEvaluator[T], values: Sequence[T]) -> T:
        return values[self.a] + values[self.b]


class Multiply(_BinaryOp):
    def evaluate[T: Operand](self, evaluator: OpEvaluator[T], values: Sequence[T]) -> T:
        return values[self.a] * values[self.b]


@dataclass(frozen=True)
class Blend(Op):
    """`front` where `coverage` is 1, `back` where it is 0."""

    back: ValueIndex
    front: ValueIndex
    coverage: ValueIndex

    def get_width(self, context: ShapeContext) -> int:
        return context.get_broadcast_width(self.back, self.front, self.coverage)

    def evaluate[T: Operand](self, evaluator: OpEvaluator[T], values: Sequence[T]) -> T:
        return values[self.back] + (values[self.front] - values[self.back]) * values[self.coverage]


@dataclass(frozen=True)
class Slice(Op):
    """`count` elements of `x`, from index `first`."""

    x: ValueIndex
    first: int
    count: int

    def get_width(self, context: ShapeContext) -> int:
        is_in_range = self.count >= 1 and self.first + self.count <= context.widths[self.x]
        require(is_in_range, "a slice lies within its input")
        return self.count

    def evaluate[T: Operand](self, evaluator: OpEvaluator[T], values: Sequence[T]) -> T:
        return evaluator.slice_elements(values[self.x], self.first, self.count)


@dataclass(frozen=True)
class Concatenate(Op):
    """The elements of all `parts`, in order."""

    parts: tuple[ValueIndex, ...]

    def get_width(self, context: ShapeContext) -> int:
        require(self.parts, "a concatenation has a part")
        return sum(context.widths[part] for part in self.parts)

    def evaluate[T: Operand](self, evaluator: OpEvaluator[T], values: Sequence[T]) -> T:
        return evaluator.concatenate_values([values[part] for part in self.parts])


@dataclass(frozen=True)
class Lookup(Op):
    """The (width, rows, columns) `grid`, bilinear at `position`. Beyond its samples lie zeros."""

    grid: SmallTensorIndex
    position: ValueIndex  # a row and a column

    def get_width(self, context: ShapeContext) -> int:
        shape = context.shapes[self.grid]
        is_valid = len(shape) == 3 and max(shape[1:]) <= MAX_GRID_SIZE
        require(
            is_valid and context.widths[self.position] == 2, "a lookup has a grid and a position"
        )
        return shape[0]

    def count_multiply_adds(self, context: ShapeContext) -> int:
        return 4 * self.get_width(context)

    def evaluate[T: Operand](self, evaluator: OpEvaluator[T], values: Sequence[T]) -> T:
        return evaluator.interpolate_grid(self.grid, values[self.position])


# The tag of each operation in the header.
OPCODES: dict[int, type[Op]] = {
    0: Embed,
    1: Table,
    2: Sample,
    3: Dense,
    4: Activate,
    5: LayerNorm,
    6: Add,
    7: Multiply,
    8: Blend,
    9: Slice,
    10: Concatenate,
    11: Lookup,
}
