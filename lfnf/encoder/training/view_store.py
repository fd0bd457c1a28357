"""A source's views, decoded once for the many passes of a fit."""

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, SupportsInt

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.temporary_arrays import open_temporary_file
from lfnf.sources import Source

MAX_IN_MEMORY_BYTES = 1 << 28  # a larger source is copied to a temporary file


class _DiskStore:
    """Reads the views, since mapped ones would count as the process's memory."""

    def __init__(self, file: IO[bytes], source: Source) -> None:
        self._file: Any = file
        self._view_shape = source.shape[2:]
        self._dtype = source.dtype
        self._lock = threading.Lock()

    def __getitem__(self, view_index: SupportsInt) -> Array:
        view = np.empty(self._view_shape, self._dtype)
        with self._lock:
            self._file.seek(int(view_index) * view.nbytes)
            self._file.readinto(view.data.cast("B"))
        return view


type ViewStore = Array | _DiskStore  # maps a view's index to its (height, width, channels) samples


@contextmanager
def open_view_store(source: Source, views: Iterable[Array], directory: Path) -> Iterator[ViewStore]:
    """Store `views`, the contiguous views of `source`, in memory or in a file in `directory`."""
    if (byte_count := source.size * source.dtype.itemsize) <= MAX_IN_MEMORY_BYTES:
        yield np.fromiter(views, (source.dtype, source.shape[2:]), math.prod(source.shape[:2]))
        return
    with open_temporary_file(directory, byte_count) as file:
        file.writelines(view.data for view in views)
        file.flush()
        yield _DiskStore(file, source)
