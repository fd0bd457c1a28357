"""Errors that name their file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from lfnf.common.files.paths import StrPath
from lfnf.common.urls import redact_url
from lfnf.errors import AccessError, LfnfError, SourceError, add_source_name


@contextmanager
def translate_write_errors(path: StrPath) -> Iterator[None]:
    """Convert an OSError in the block to an AccessError that names `path`."""
    try:
        yield
    except OSError as error:
        raise AccessError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error


@contextmanager
def name_file_in_errors(source: object) -> Iterator[None]:
    """Prefix `source`, if it is a path or a URL, to an LfnfError that names no file."""
    try:
        yield
    except AccessError, SourceError:  # these name the file that they concern
        raise
    except LfnfError as error:
        if isinstance(source, str | os.PathLike):
            name = redact_url(os.fspath(source))
            if not str(error).startswith((f"{Path(name)} ", f"{Path(name)}:")):
                add_source_name(error, name)
        raise


def preallocate_file(file: IO[bytes], size: int) -> None:
    """Fill with zeros, so that a full disk is an error now and not a crash once it is mapped."""
    zeros = memoryview(bytes(min(size, 1 << 22)))
    for start in range(0, size, len(zeros)):
        file.write(zeros[: size - start])
