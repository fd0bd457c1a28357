"""The header: a file's shape, sample format, program and tensor records."""

from bisect import bisect_right
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import accumulate, product

from lfnf.coding.huffman import Code
from lfnf.coding.plane_tensors import PlaneTensor
from lfnf.coding.small_tensors import SmallTensor
from lfnf.coding.tiles import Model
from lfnf.common.array_types import Shape
from lfnf.container.metadata import check_metadata
from lfnf.errors import locate_errors, require
from lfnf.program.graph import Program
from lfnf.program.ops import ShapeContext, SmallTensorIndex


class Transfer(IntEnum):
    """The transfer function from samples to light. Decoding does not depend on it."""

    UNKNOWN = 0
    SRGB = 1
    LINEAR = 2


class Alpha(IntEnum):
    NONE = 0
    STRAIGHT = 1
    PREMULTIPLIED = 2


@dataclass(frozen=True)
class Rig:
    """The camera geometry. A point of disparity `d` is displaced by `-d * position` pixels."""

    positions: SmallTensorIndex  # (2, rows, cols) of y and x, in views; signs give directions
    disparity: tuple[float, float]  # the range, in pixels per view; larger is nearer


@dataclass(frozen=True)
class Header:
    shape: Shape  # rows, cols, height, width, channels
    bit_depth: int
    transfer: int  # a Transfer, or one of a later release
    alpha: Alpha
    rig: Rig | None
    program: Program
    tensors: tuple[SmallTensor | PlaneTensor, ...]
    codes: tuple[Code, ...]
    models: tuple[Model, ...]
    meta: str  # a JSON object, or empty

    @cached_property
    def shape_context(self) -> ShapeContext:
        """The validated tensor shapes and value widths. Raises MalformedError."""
        require(min(self.shape) >= 1 and self.shape[4] <= 4, "a light field has 1 to 4 channels")
        require(1 <= self.bit_depth <= 16, "samples have 1 to 16 bits")
        require((self.alpha == Alpha.NONE) == (self.shape[4] % 2), "2 or 4 channels have alpha")
        check_metadata(self.meta)
        for index, code in enumerate(self.codes):
            with locate_errors(f"code {index}"):
                code.check()
        for index, model in enumerate(self.models):
            with locate_errors(f"model {index}"):
                model.check()
        for index, tensor in enumerate(self.tensors):
            with locate_errors(f"tensor {index}"):
                tensor.check(len(self.models if isinstance(tensor, PlaneTensor) else self.codes))
        shapes = [tensor.shape for tensor in self.tensors]
        context = self.program.check(self.shape, shapes, self.plane_tensors)
        if self.rig is not None:
            tensor_index = self.rig.positions
            is_small_tensor = tensor_index < len(shapes) and tensor_index not in self.plane_tensors
            table_shapes = set(product([2], (1, self.shape[0]), (1, self.shape[1])))
            require(
                is_small_tensor and shapes[tensor_index] in table_shapes,
                "view positions are a table of 2",
            )
        return context

    @cached_property
    def plane_tensors(self) -> dict[int, PlaneTensor]:
        return {
            i: tensor for i, tensor in enumerate(self.tensors) if isinstance(tensor, PlaneTensor)
        }

    @cached_property
    def small_tensors(self) -> dict[int, SmallTensor]:
        return {
            i: tensor for i, tensor in enumerate(self.tensors) if isinstance(tensor, SmallTensor)
        }

    @cached_property
    def first_slots(self) -> list[int]:
        """The first slot of each tensor, followed by the total slot count.

        Every block that a file could hold has a slot, ordered by tensor, then tile, then pass.
        """
        counts = (tensor.tile_count * len(tensor.passes) for tensor in self.tensors)
        return list(accumulate(counts, initial=0))

    def get_slot(self, tensor_index: int, tile_index: int = 0, pass_index: int = 0) -> int:
        """Return the slot of the block for one pass of one tile."""
        return (
            self.first_slots[tensor_index]
            + tile_index * len(self.tensors[tensor_index].passes)
            + pass_index
        )

    def get_slots(self, tensor_index: int) -> range:
        """Return the slots of all the tensor's blocks."""
        return range(*self.first_slots[tensor_index : tensor_index + 2])

    def locate_slot(self, slot: int) -> tuple[int, int, int]:
        """Return the tensor index, the tile index and the pass index of `slot`."""
        tensor_index = bisect_right(self.first_slots, slot) - 1
        return tensor_index, *divmod(
            slot - self.first_slots[tensor_index], len(self.tensors[tensor_index].passes)
        )
