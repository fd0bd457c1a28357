"""Reading and writing .npy files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from lfnf.common.array_types import Array
from lfnf.errors import SourceError
from lfnf.sources.arrays.file_arrays import FileArray
from lfnf.sources.file_guard import FileGuard


def open_npy(path: Path) -> FileArray:
    """Return the array at `path`. Raises `SourceError` if it is truncated or holds objects.

    The file is mapped again for each read, so that earlier views do not stay resident.
    """

    def map_file() -> Array:
        try:
            return np.lib.format.open_memmap(path, mode="r")
        except (ValueError, EOFError) as error:
            raise SourceError(f"{path} is not a complete .npy file of numbers") from error

    guard, array = FileGuard([path]), map_file()
    return FileArray(path, guard, array.shape, array.dtype, map_file)


def write_npy(
    path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], chunks: Iterable[Array]
) -> None:
    """Write an array of `shape` and `dtype` whose samples, in C order, are those of `chunks`."""
    with path.open("wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk).data)
