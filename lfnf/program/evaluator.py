"""The interface that an array library implements to evaluate a ray program."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from lfnf.program.ops import Sample, SmallTensorIndex


class Operand(Protocol):
    """An array, or a symbol for one, with element-wise operators that broadcast."""

    def __add__(self, other: Self, /) -> Self: ...
    def __sub__(self, other: Self, /) -> Self: ...
    def __mul__(self, other: Self, /) -> Self: ...


class OpEvaluator[T: Operand](Protocol):
    """The primitives that operations are written in. A `T` holds one vector for each ray."""

    def get_coordinates(self, first: int, count: int) -> T:
        """Return `count` of the ray's coordinates (row, col, y, x), from index `first`."""

    def create_constant(self, vector: ArrayLike) -> T:
        """Return the 1-D `vector` as a value that is the same for every ray."""

    def load_vector(self, tensor: SmallTensorIndex) -> T:
        """Return the 1-D `tensor` as a value that is the same for every ray."""

    def interpolate_table(self, tensor: SmallTensorIndex) -> T:
        """Return the (..., rows, cols) `tensor`, bilinear at the ray's view, as a flat vector."""

    def interpolate_grid(self, tensor: SmallTensorIndex, position: T) -> T:
        """Return the (width, rows, columns) `tensor`, bilinear at `position`, with zeros around."""

    def sample_planes(self, op: Sample, position: T) -> T:
        """Return the mixed planes of `op` at `position`, which is (y, x) in pixels."""

    def apply_matrix(self, x: T, matrix: NDArray[Any]) -> T:
        """Return `matrix @ x`, for a constant (outputs, inputs) `matrix`."""

    def apply_affine(self, x: T, weight: SmallTensorIndex, bias: SmallTensorIndex | None) -> T:
        """Return `weight @ x + bias`, or `weight @ x` if `bias` is None."""

    def apply_function(self, name: str, x: T) -> T:
        """Apply Sqrt, Reciprocal or a `Function`, by its capitalised `name`, to each element."""

    def compute_mean(self, x: T) -> T:
        """Return the mean of the elements of `x`, as a vector of width 1."""

    def clamp_elements(self, x: T, bounds: tuple[int, ...]) -> T:
        """Return `x` with element i clamped to the range from `-bounds[i]` to `bounds[i]`."""

    def slice_elements(self, x: T, first: int, count: int) -> T:
        """Return `count` elements of `x`, from index `first`."""

    def concatenate_values(self, parts: Sequence[T]) -> T:
        """Return the elements of all `parts`, in order."""
