"""Downloads an entire file from a server that ignores Range."""

import itertools
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import BinaryIO, cast

from lfnf.container.byte_sources import FileSource
from lfnf.container.file_index import PREAMBLE_BYTES, get_header_extent, read_file_index
from lfnf.container.limits import Limits
from lfnf.errors import AccessError, require

MAX_DOWNLOAD_BYTES = 1 << 31  # bounds the temporary file


def _read_prefix(chunks: Iterator[bytes], prefix: bytearray, byte_count: int) -> None:
    while len(prefix) < byte_count and (chunk := next(chunks, None)):
        prefix += chunk


def _check_capacity(size: int) -> None:
    problem = f"the server ignores Range, and the file's {size:,} bytes exceed"
    if size > MAX_DOWNLOAD_BYTES:
        raise AccessError(f"{problem} the download limit of {MAX_DOWNLOAD_BYTES:,}")
    if size > (free_bytes := shutil.disk_usage(directory := tempfile.gettempdir()).free):
        raise AccessError(f"{problem} the {free_bytes:,} that are free in {directory}")


def download_to_temporary_file(
    chunks: Iterator[bytes], content_length: int | None, limits: Limits
) -> FileSource:
    """Check the signature, the header and the size before the rest of `chunks` is consumed."""
    prefix = bytearray()
    _read_prefix(chunks, prefix, PREAMBLE_BYTES)
    extent = get_header_extent(bytes(prefix[:PREAMBLE_BYTES]), limits)
    _read_prefix(chunks, prefix, extent.stop)
    size = read_file_index(extent, bytes(prefix[extent.start : extent.stop]), limits).file_bytes
    _check_capacity(min(size, content_length or size))
    with ExitStack() as cleanup:
        file = cast(BinaryIO, cleanup.enter_context(tempfile.TemporaryFile()))
        for chunk in itertools.chain([bytes(prefix)], chunks):
            require(file.tell() + len(chunk) <= size, "nothing follows the last chunk")
            file.write(chunk)
        file.seek(0)
        cleanup.pop_all()
    return FileSource(file, owns_file=True)
