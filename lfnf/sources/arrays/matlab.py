"""Reading MATLAB files: version 5, and the datasets of version 7.3, which is HDF5."""

import math
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lfnf.common.array_types import Array
from lfnf.errors import LimitError, SourceError
from lfnf.sources.arrays.datasets import DEFAULT_DATASET_NAME, select_dataset
from lfnf.sources.arrays.file_arrays import ArrayShape, FileArray, LoadedArray, TransposedArray
from lfnf.sources.arrays.reader import read_array
from lfnf.sources.file_guard import FileGuard
from lfnf.sources.options import ReadRequest
from lfnf.sources.source import Source

if TYPE_CHECKING:
    from lfnf.sources.arrays.hdf5_references import Hdf5Source

MATLAB_SUFFIX = ".mat"  # of both versions
MAX_MATLAB_5_BYTES = 1 << 32  # the format's limit for one variable
MAX_MATRIX_SIZE = 4  # per axis of a cell that is not a view
_NUMERIC_CLASSES = (
    "double",
    "single",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


def _read_variable(array: FileArray, name: str, request: ReadRequest) -> Source:
    """The Light Field Toolbox stores a weight as the last channel; `layout="array"` keeps it."""
    may_have_weight = request.options.layout is None
    origin = f"MATLAB's {name}"
    return read_array(array, request, origin, dataset_name=name, may_have_weight=may_have_weight)


def _is_view_shape(cell_shape: ArrayShape) -> bool:
    """Return whether a cell may be an image, unlike a name, a vector or a camera's matrix."""
    return sum(size > MAX_MATRIX_SIZE for size in cell_shape) >= 2


class _CellArray:
    """A cell array of views, indexed as one array. `read_cell` takes a row and a col."""

    def __init__(self, name: str, grid: ArrayShape, read_cell: Callable[[int, int], Any]) -> None:
        self._name, self._read_cell, first_cell = name, read_cell, read_cell(0, 0)
        self.shape, self.dtype = (*grid, *first_cell.shape), first_cell.dtype

    def __getitem__(self, key: tuple[int | slice, ...]) -> Array:
        rows, cols = (
            np.arange(size)[index] for size, index in zip(self.shape, key[:2], strict=False)
        )
        blocks = []
        for row, col in product(rows.flat, cols.flat):
            cell = self._read_cell(row, col)
            if (cell.shape, cell.dtype) != (self.shape[2:], self.dtype):
                raise SourceError(
                    f"the cell {self._name}{{{row + 1},{col + 1}}} is {cell.shape} of "
                    f"{cell.dtype}, but the first is {self.shape[2:]} of {self.dtype}"
                )
            blocks.append(cell[key[2:]])
        return np.reshape(blocks, (*rows.shape, *cols.shape, *blocks[0].shape))

    def wrap(self, path: Path, guard: FileGuard) -> FileArray:
        """Return this as an array in the file `path`, in which each view is one chunk."""
        return FileArray(path, guard, self.shape, self.dtype, lambda: self, (1, 1, *self.shape[2:]))


def _iterate_members(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the arrays within a loaded variable. A field is named as in version 7.3: NAME/FIELD."""
    if not isinstance(value, np.ndarray) or not value.size:
        return
    if value.dtype.names and value.size == 1:
        for field_name in value.dtype.names:
            yield from _iterate_members(f"{name}/{field_name}", value[field_name].item())
    elif value.dtype == object and value.size == 1:
        yield from _iterate_members(name, value.item())
    elif value.dtype == object and value.ndim == 2:
        cells = _CellArray(name, value.shape, lambda row, col: np.asarray(value[row, col]))
        yield name, cells if _is_view_shape(cells.shape[2:]) else value
    else:
        yield name, value


def read_matlab_5(path: Path, request: ReadRequest) -> Source:
    """Return the light field in the version 5 file `path`. On first use it is loaded into memory.

    Structs and cell arrays declare no sizes, so they are loaded at once unless another variable
    is selected by its name. Raises as `select_dataset` and `read_array` do.
    """
    import scipy.io

    def call_scipy(function: Callable[..., Any], **keywords: object) -> Any:
        try:
            return function(path, **keywords)
        except scipy.io.matlab.MatReadError as error:
            raise ValueError from error  # which `translate_read_errors` reports as damage

    def load_variable(name: str) -> Array:
        return call_scipy(scipy.io.loadmat, variable_names=[name], mat_dtype=True)[name]

    guard = FileGuard([path])
    variables = {name: header for name, *header in call_scipy(scipy.io.whosmat)}
    containers = [name for name, header in variables.items() if header[1] in ("struct", "cell")]
    shapes = {name: shape for name, (shape, _) in variables.items() if name not in containers}
    members: dict[str, Any] = {}
    if (request.options.dataset or DEFAULT_DATASET_NAME) not in shapes:
        for name in containers:
            members.update(_iterate_members(name, load_variable(name)))
    shapes |= {name: member.shape for name, member in members.items()}
    name = select_dataset(shapes, path, request.options.dataset)
    if isinstance(member := members.get(name), _CellArray):
        return _read_variable(member.wrap(path, guard), name, request)
    if member is not None:
        array = LoadedArray(path, guard, member.shape, member.dtype, lambda: member)
        return _read_variable(array, name, request)
    shape, matlab_class = variables[name]
    if matlab_class not in _NUMERIC_CLASSES:
        raise SourceError(f"samples must be integers or floats, not MATLAB's {matlab_class}")
    dtype = np.dtype(matlab_class)
    if (byte_count := math.prod(shape) * dtype.itemsize) > MAX_MATLAB_5_BYTES:
        raise LimitError(
            f"{path} unpacks to {byte_count:,} bytes; the most is {MAX_MATLAB_5_BYTES:,}"
        )
    array = LoadedArray(path, guard, shape, dtype, lambda: load_variable(name))
    return _read_variable(array, name, request)


def is_matlab_dataset(dataset: Any, path: Path) -> bool:
    """Return whether the h5py `dataset`, in the file `path`, is a MATLAB variable."""
    return "MATLAB_class" in dataset.attrs or path.suffix.lower() == MATLAB_SUFFIX


def is_cell_array(dataset: Any) -> bool:
    """Return whether the h5py `dataset` is a two-dimensional cell array that is not empty."""
    is_cell = np.array_equal(dataset.attrs.get("MATLAB_class"), b"cell")
    is_internal = not dataset.is_virtual and not dataset.external
    return is_cell and is_internal and dataset.dtype == object and dataset.ndim == 2


def get_cell_array_shape(dataset: Any) -> ArrayShape:
    """Return the shape of the cell array `dataset` with its cells, in HDF5's order of axes."""
    cell_shape = getattr(dataset.file[dataset[0, 0]], "shape", ())
    return (*cell_shape, *dataset.shape) if _is_view_shape(cell_shape) else dataset.shape


def read_matlab_dataset(
    dataset: Any, name: str, path: Path, hdf5: Hdf5Source, request: ReadRequest
) -> Source:
    """Return the light field in the h5py `dataset`, the variable `name` of a version 7.3 file.

    MATLAB's order of axes is the reverse of HDF5's. Raises as `read_array` does.
    """
    if not is_cell_array(dataset):
        shape, chunk_shape = dataset.shape or (), dataset.chunks or ()
        array = FileArray(path, hdf5.guard, shape, dataset.dtype, lambda: dataset, chunk_shape)
        return _read_variable(array.transpose(tuple(reversed(range(len(shape))))), name, request)

    def open_cell(row: int, col: int) -> TransposedArray:
        cell = hdf5.open_reference(dataset.file, dataset[col, row])
        return TransposedArray(cell, tuple(reversed(range(cell.ndim))))

    cells = _CellArray(name, dataset.shape[::-1], open_cell)
    return _read_variable(cells.wrap(path, hdf5.guard), name, request)
