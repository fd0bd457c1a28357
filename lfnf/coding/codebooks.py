"""Codebooks, which map the integer indices of a tensor to real values."""

from dataclasses import dataclass
from typing import NewType

import numpy as np
from numpy.typing import NDArray

from lfnf.common.array_types import Ints
from lfnf.errors import require

Signed = NewType("Signed", int)  # an integer field that may be negative
MAX_STEP = 2.0**64  # so that no tensor overflows float32, whatever its indices
MAX_FINER = 127  # half-octaves by which the step of a slice may be reduced
FINITE_NUMBERS_RULE = "numbers are finite, and steps at most 2^64"


@dataclass(frozen=True)
class Uniform:
    """A uniform quantiser. Slice i has the step `step`, or `step / 2**(finer[i] / 2)`."""

    step: float
    finer: tuple[int, ...] = ()

    def check(self, shape: tuple[int, ...]) -> None:
        """Raise MalformedError unless the codebook is valid for a tensor of `shape`."""
        require(abs(self.step) <= MAX_STEP, FINITE_NUMBERS_RULE)
        is_valid = len(self.finer) in (0, shape[0]) and max(self.finer, default=0) <= MAX_FINER
        require(is_valid, "a uniform codebook has one step, or one per slice")

    def get_steps(self, axis_count: int) -> NDArray[np.float64]:
        """Return the step of each slice, shaped to broadcast over a tensor of `axis_count` axes."""
        return self.step / 2 ** (np.reshape(self.finer or 0, (-1,) + (1,) * (axis_count - 1)) / 2)

    def dequantise(self, indices: Ints) -> NDArray[np.float64]:
        """Return the values of `indices`, which has the tensor's shape."""
        return indices * self.get_steps(indices.ndim)

    def __str__(self) -> str:
        return f"uniform, step {self.step:.3g}" + (" and finer" if any(self.finer) else "")


@dataclass(frozen=True)
class Centroids:
    """A table of shared values: index i has the value `entries[i] * step`."""

    step: float
    entries: tuple[Signed, ...]

    def check(self, shape: tuple[int, ...]) -> None:
        """Raise MalformedError unless the codebook is valid. `shape` is not constrained."""
        require(abs(self.step) <= MAX_STEP, FINITE_NUMBERS_RULE)
        require(self.entries, "centroids have an entry")

    def dequantise(self, indices: Ints) -> NDArray[np.float64]:
        """Return the values of `indices`. Raises MalformedError for an index out of range."""
        is_in_range = indices.min() >= 0 and indices.max() < len(self.entries)
        require(is_in_range, "an index lies within its codebook")
        return np.array(self.entries)[indices] * self.step

    def __str__(self) -> str:
        return f"k-means, {len(self.entries)} centroids"
