"""A quantised model and its tensors, which are the input of the bitstream writer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lfnf.coding import small_tensors
from lfnf.coding.codebooks import Centroids, Uniform
from lfnf.coding.plane_filters import PlaneFilter
from lfnf.coding.small_tensors import Transform
from lfnf.common.array_types import Array, Ints, Shape
from lfnf.container.header import Rig
from lfnf.program.graph import Program


@dataclass(frozen=True)
class QuantisedSmall:
    """A tensor that is decoded whole: a table, a matrix or a vector."""

    indices: Ints
    codebook: Uniform | Centroids
    transform: Transform = Transform.NONE
    is_required: bool = True  # if not, a prefix of the file may hold only its first pass

    def dequantise(self) -> Array:
        return small_tensors.dequantise_tensor(self.indices, self.transform, self.codebook)


@dataclass(frozen=True)
class QuantisedFilter:
    layout: PlaneFilter
    parameters: QuantisedSmall


@dataclass(frozen=True)
class QuantisedPlanes:
    """The non-zero wavelet coefficients of a stack of planes."""

    shape: tuple[int, int, int]
    level_count: int
    step: float
    is_required: bool
    plane_indices: Ints
    y: Ints
    x: Ints
    values: Ints
    filter: QuantisedFilter | None = None

    def select_planes(self, planes: Ints) -> QuantisedPlanes:
        """Return the stack of the planes with these indices, in this order, with no filter."""
        mapping = np.full(self.shape[0], -1)
        mapping[planes] = np.arange(len(planes))
        new_indices = mapping[self.plane_indices]
        columns = (
            column[new_indices >= 0] for column in (new_indices, self.y, self.x, self.values)
        )
        return QuantisedPlanes(
            (len(planes), *self.shape[1:]), self.level_count, self.step, self.is_required, *columns
        )


QuantisedTensor = QuantisedSmall | QuantisedPlanes


@dataclass(frozen=True)
class FieldInfo:
    """What a file's header says of the light field."""

    shape: Shape
    bit_depth: int
    meta: dict[str, Any]


@dataclass(frozen=True)
class QuantisedModel:
    field: FieldInfo
    program: Program
    tensors: dict[str, QuantisedTensor]  # by name, in the order of the program's indices
    rig: Rig | None = None


def quantise_uniform(values: Array, step: float) -> QuantisedSmall:
    """Round to multiples of `step`, or of a coarser step if an index would exceed 2^23."""
    step = float(np.float32(max(step, np.abs(values).max() / 2**23)))
    return QuantisedSmall(np.rint(values / step).astype(np.int64), Uniform(step))
