"""Translating the exceptions of the system and of format libraries into lfnf's."""

import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from lfnf.errors import AccessError, LfnfError, SourceError
from lfnf.sources.entries import Entry


@contextmanager
def translate_read_errors(path: Entry) -> Iterator[None]:
    """Report a system error on `path` as `AccessError`, and a decoder error as `SourceError`."""
    try:
        yield
    except (
        OSError,
        RuntimeError,
        ValueError,
        LookupError,
        SyntaxError,
        TypeError,
        ArithmeticError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        tokenize.TokenError,  # from a .npy header
    ) as error:
        if isinstance(error, LfnfError):
            raise
        if isinstance(error, OSError) and error.errno:
            raise AccessError(f"cannot read {path}: {error.strerror or error}") from error
        raise SourceError(
            f"{path} is damaged, or is not in the format that its suffix implies"
        ) from error
