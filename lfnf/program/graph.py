"""The ray program: its dependency graph, validation and evaluation."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, get_args

from lfnf.errors import locate_errors, require
from lfnf.program.evaluator import Operand, OpEvaluator
from lfnf.program.ops import (
    Op,
    PlaneTensorIndex,
    Sample,
    ShapeContext,
    SmallTensorIndex,
    TensorShapes,
    ValueIndex,
)


@cache
def _get_field_names(op_type: Any, index_type: Any) -> list[str]:
    return [f.name for f in fields(op_type) if index_type in (f.type, *get_args(f.type))]


def get_references(op: Op, index_type: Any) -> list[int]:
    """Return the indices in those fields of `op` whose type is `index_type`.

    `index_type` is ValueIndex, SmallTensorIndex or PlaneTensorIndex.
    """
    indices: list[int] = []
    for name in _get_field_names(type(op), index_type):
        if (field_value := getattr(op, name)) is not None:
            indices += field_value if isinstance(field_value, tuple) else [field_value]
    return indices


@dataclass(frozen=True)
class Program:
    """Operations in evaluation order, and the indices of those that are outputs."""

    ops: tuple[Op, ...]
    colour: ValueIndex  # 0..1 in each channel of the light field
    disparity: ValueIndex | None  # pixels per view, where the model has geometry

    def get_dependency_indices(
        self, output: ValueIndex, precomputed_indices: Collection[int] = ()
    ) -> list[int]:
        """Return the ascending indices of `output` and of the operations that it depends on.

        The traversal stops at `precomputed_indices`, which are omitted.
        """
        dependencies: set[int] = {output}
        for op_index in range(output, -1, -1):
            if op_index in dependencies and op_index not in precomputed_indices:
                dependencies.update(get_references(self.ops[op_index], ValueIndex))
        return sorted(dependencies.difference(precomputed_indices))

    def get_sample_ops(self, output: ValueIndex) -> list[Sample]:
        """Return the Sample operations among `output` and its dependencies, in order."""
        return [
            op
            for op_index in self.get_dependency_indices(output)
            if isinstance(op := self.ops[op_index], Sample)
        ]

    def evaluate[T: Operand](
        self,
        evaluator: OpEvaluator[T],
        output: ValueIndex,
        precomputed_values: Mapping[Any, T] | None = None,
    ) -> list[T]:
        """Return `output` and its dependencies by operation index. The other entries are None.

        `precomputed_values` maps operation indices to values that are not to be evaluated again.
        """
        values: list[Any] = [
            (precomputed_values or {}).get(op_index) for op_index in range(len(self.ops))
        ]
        for op_index in self.get_dependency_indices(output, precomputed_values or ()):
            values[op_index] = self.ops[op_index].evaluate(evaluator, values)
        return values

    def check(
        self,
        shape: tuple[int, ...],
        tensor_shapes: TensorShapes,
        plane_tensor_indices: Collection[int],
    ) -> ShapeContext:
        """Return the shapes and widths of a valid program, or raise MalformedError.

        `shape` is the light field's (rows, cols, height, width, channels).
        """
        widths: list[int] = []
        context = ShapeContext((shape[0], shape[1]), tensor_shapes, widths)
        for op_index, op in enumerate(self.ops):
            with locate_errors(f"operation {op_index}"):
                require(
                    all(index < op_index for index in get_references(op, ValueIndex)),
                    "inputs come earlier",
                )
                require(
                    all(
                        index in plane_tensor_indices
                        for index in get_references(op, PlaneTensorIndex)
                    ),
                    "a sample reads planes",
                )
                are_small_tensors = all(
                    index < len(tensor_shapes) and index not in plane_tensor_indices
                    for index in get_references(op, SmallTensorIndex)
                )
                require(are_small_tensors, "weights and tables are small tensors")
                widths.append(op.get_width(context))
        for output, width in ((self.colour, shape[4]), (self.disparity, 1)):
            is_valid = output is None or widths[output : output + 1] == [width]
            require(is_valid, "each output exists and has its width")
        return context

    def count_multiply_adds(self, context: ShapeContext) -> int:
        """Return the multiply-adds for the colour of one ray. `context` is from `check`."""
        return sum(
            self.ops[op_index].count_multiply_adds(context)
            for op_index in self.get_dependency_indices(self.colour)
        )
