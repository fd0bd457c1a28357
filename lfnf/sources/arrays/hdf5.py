"""Reading and writing HDF5 files, including those of the HCI 2013 benchmark."""

import io
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lfnf.common.array_types import Array
from lfnf.errors import SourceError
from lfnf.sources.arrays.datasets import DEFAULT_DATASET_NAME, select_dataset
from lfnf.sources.arrays.file_arrays import ArrayShape, FileArray, RechunkedArray
from lfnf.sources.arrays.matlab import (
    get_cell_array_shape,
    is_cell_array,
    is_matlab_dataset,
    read_matlab_dataset,
)
from lfnf.sources.arrays.reader import read_array
from lfnf.sources.file_guard import FileGuard
from lfnf.sources.images.decoding import SIDECAR_KEY
from lfnf.sources.options import ReadRequest
from lfnf.sources.sidecars import Sidecar, parse_sidecar
from lfnf.sources.source import Meta, Source

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
MAX_ATTRIBUTE_SIZE = 1 << 12  # values; a larger attribute is not a camera parameter


def is_hdf5_file(path: Path) -> bool:
    """Return whether `path` has the HDF5 signature, as MATLAB 7.3 files do too."""
    import h5py

    return bool(h5py.is_hdf5(path))


def _wrap_dataset(dataset: Any, path: Path, guard: FileGuard) -> FileArray:
    shape, chunk_shape = dataset.shape or (), dataset.chunks or ()
    chunks_span_views = math.prod(chunk_shape[: max(len(shape) - 3, 1)]) > 1
    array_type = RechunkedArray if chunks_span_views else FileArray
    return array_type(path, guard, shape, dataset.dtype, lambda: dataset, chunk_shape)


def _get_numeric_attributes(attributes: Mapping[str, Any]) -> Meta:
    """Return the finite numbers in `attributes`. Text may name people or paths, so is omitted."""
    arrays = {name: np.asarray(value) for name, value in attributes.items()}
    return {
        name: array.squeeze().tolist()
        for name, array in arrays.items()
        if array.dtype.kind in "iuf"
        and array.size <= MAX_ATTRIBUTE_SIZE
        and np.isfinite(array).all()
    }


def _convert_hci_view(view: Array) -> Array:
    """Return `view` as uint8. HCI 2013 samples range from 0 to 255, whatever their type."""
    minimum, maximum = view.min(), view.max()
    if not 0 <= minimum <= maximum <= 255:
        raise SourceError(
            f"an HCI 2013 file's samples must lie in 0..255, not {minimum:g}..{maximum:g}; "
            "try --layout array"
        )
    return view if view.dtype == np.uint8 else np.rint(view).astype(np.uint8)


def _read_hci_2013(array: FileArray, attributes: Mapping[str, Any], request: ReadRequest) -> Source:
    camera = _get_numeric_attributes(attributes)
    return read_array(
        array,
        replace(request, has_reversed_columns=True),
        "an HCI 2013 file",
        sidecar=Sidecar(8, {"camera": camera} if camera else {}),
        convert_view=_convert_hci_view,
    )


def read_hdf5(path: Path, request: ReadRequest) -> Source:
    """Return the light field in the HDF5 or MATLAB 7.3 file `path`.

    Raises as `select_dataset` and `read_array` do, and `SourceError` if the dataset refers to a
    file that is missing or outside the directory of `path`.
    """
    import h5py

    from lfnf.sources.arrays.hdf5_references import Hdf5Source, get_declared_shape

    hdf5 = Hdf5Source(path)
    shapes: dict[str, ArrayShape] = {}

    def add_shape(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and not name.startswith("#"):  # "#" is MATLAB's own
            shapes[name] = get_declared_shape(item)
            if is_cell_array(item):
                shapes[name] = get_cell_array_shape(item)

    hdf5.file.visititems(add_shape)  # visits hard links only
    if request.options.dataset is None and not any(len(shape) > 3 for shape in shapes.values()):
        for link_name in hdf5.list_external_links():
            add_shape(link_name, hdf5.find_dataset(link_name))
    expected_name = (request.options.dataset or DEFAULT_DATASET_NAME).strip("/")
    add_shape(expected_name, hdf5.find_dataset(expected_name))
    name = select_dataset(shapes, path, request.options.dataset)
    dataset = hdf5.open_dataset(name)
    if is_matlab_dataset(dataset, path):
        return read_matlab_dataset(dataset, name, path, hdf5, request)
    array = _wrap_dataset(dataset, path, hdf5.guard)
    is_hci = name == DEFAULT_DATASET_NAME and ("GT_DEPTH" in shapes or "hRes" in hdf5.file.attrs)
    if is_hci and request.options.layout is None:
        return _read_hci_2013(array, hdf5.file.attrs, request)
    sidecar = parse_sidecar(dataset.attrs.get(SIDECAR_KEY), path)
    return read_array(array, request, f"the dataset {name}", dataset_name=name, sidecar=sidecar)


class _DeferredErrorFile(io.FileIO):
    """A file that records its first write error. HDF5 cannot close a file whose writes raise."""

    write_error: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data).cast("B")
        try:
            while remaining and not self.write_error:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.write_error = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.write_error else super().truncate(size)


def write_hdf5(path: Path, source: Source, views: Iterable[Array]) -> None:
    """Write the row-major `views` of `source` as the dataset `LF`. Raises `OSError` on failure.

    Each view is one chunk, so that a reader can load one at a time.
    """
    import h5py

    with _DeferredErrorFile(path, "w+") as raw_file, h5py.File(raw_file, "w") as file:
        dataset = file.create_dataset(
            DEFAULT_DATASET_NAME, source.shape, source.dtype, chunks=(1, 1, *source.shape[2:])
        )
        dataset.attrs[SIDECAR_KEY] = Sidecar(source.bit_depth, source.meta).format_json()
        for position, view in zip(np.ndindex(source.shape[:2]), views, strict=True):
            dataset[position] = view
            if raw_file.write_error:
                break
    if raw_file.write_error:
        raise raw_file.write_error
