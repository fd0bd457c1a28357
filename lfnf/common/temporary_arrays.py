"""Temporary files for arrays that are too large for memory."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from lfnf.common import files
from lfnf.errors import LimitError


def _get_directory(directory: files.StrPath | None) -> files.StrPath:
    return tempfile.gettempdir() if directory is None else directory


def check_free_space(directory: files.StrPath | None, byte_count: int) -> None:
    """Raise `LimitError` unless the disk of `directory` has `byte_count` bytes free."""
    with files.translate_write_errors(path := _get_directory(directory)):
        free_bytes = shutil.disk_usage(path).free
    if byte_count > free_bytes:
        hint = "; TMPDIR selects another directory" if directory is None else ""
        raise LimitError(
            f"over a limit: a temporary file needs {byte_count:,} bytes, "
            f"but {path} has {free_bytes:,} free{hint}"
        )


@contextmanager
def open_temporary_file(directory: files.StrPath | None, byte_count: int) -> Iterator[IO[bytes]]:
    """Yield an empty temporary file in `directory`, once its disk has `byte_count` bytes free.

    `directory=None` is the system's temporary directory. An `OSError` within the context is
    reported as a failed write there. A memory map of the file stays valid after the context ends.
    """
    check_free_space(directory, byte_count)
    with (
        files.translate_write_errors(path := _get_directory(directory)),
        tempfile.TemporaryFile(dir=path) as file,
    ):
        yield file
