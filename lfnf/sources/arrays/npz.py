"""Reading .npz archives."""

import io
import math
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.temporary_arrays import check_free_space, open_temporary_file
from lfnf.sources.arrays.datasets import select_dataset
from lfnf.sources.arrays.file_arrays import ArrayShape, LoadedArray
from lfnf.sources.arrays.reader import read_array
from lfnf.sources.file_guard import FileGuard
from lfnf.sources.options import ReadRequest
from lfnf.sources.read_errors import translate_read_errors
from lfnf.sources.source import Source

MAX_NPY_HEADER_BYTES = 1 << 17  # read from each member
COPY_BUFFER_BYTES = 1 << 20  # decompressed at a time


@dataclass(frozen=True)
class _NpyHeader:
    shape: ArrayShape
    is_fortran_order: bool
    dtype: np.dtype[Any]
    data_offset: int  # bytes


def _read_npy_header(member: IO[bytes]) -> _NpyHeader:
    prefix = io.BytesIO(member.read(MAX_NPY_HEADER_BYTES))
    major_version, _ = np.lib.format.read_magic(prefix)
    read_header = getattr(np.lib.format, f"read_array_header_{min(major_version, 2)}_0")
    shape, is_fortran_order, dtype = read_header(prefix)
    return _NpyHeader(shape, is_fortran_order, dtype, prefix.tell())


def read_npz(path: Path, request: ReadRequest) -> Source:
    """Return the light field in the archive `path`. On first use it is copied to a temporary file.

    Raises as `select_dataset` and `read_array` do, and `LimitError` if the copy would not fit.
    """
    guard = FileGuard([path])
    with zipfile.ZipFile(path) as archive:
        members = {
            info.filename.removesuffix(".npy"): info
            for info in archive.infolist()
            if info.filename.endswith(".npy")
        }
        headers = {name: _read_npy_header(archive.open(info)) for name, info in members.items()}
    shapes = {name: header.shape for name, header in headers.items()}
    name = select_dataset(shapes, path, request.options.dataset)
    header, info = headers[name], members[name]

    def extract_array() -> Array:
        with (
            translate_read_errors(path),
            zipfile.ZipFile(path) as archive,
            archive.open(info) as member,
            open_temporary_file(None, info.file_size) as file,
        ):
            shutil.copyfileobj(member, file, COPY_BUFFER_BYTES)
            file.flush()
            return np.memmap(
                file,
                header.dtype,
                "r",
                header.data_offset,
                header.shape,
                order="F" if header.is_fortran_order else "C",
            )

    array = LoadedArray(path, guard, header.shape, header.dtype, extract_array)
    source = read_array(array, request, f"the array {name}", dataset_name=name)
    if info.file_size < header.data_offset + math.prod(header.shape) * header.dtype.itemsize:
        raise EOFError(f"the member {info.filename} is truncated")
    check_free_space(None, info.file_size)
    return source
