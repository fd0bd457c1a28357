"""PNG chunks that neither imagecodecs nor Pillow reads or writes."""

import os
import struct
import zlib
from collections.abc import Iterable
from typing import IO

from lfnf.common.array_types import Array

PngChunk = tuple[bytes, bytes]  # type and data
_HEADER_BYTES = 33  # the signature and the IHDR chunk
_CHUNK_PREFIX = struct.Struct(">I4s")  # length and type
_CRC_BYTES = 4


def read_significant_bits(file: IO[bytes]) -> int | None:
    """Return the greatest depth in the sBIT chunk of a valid PNG `file`, or None if it has none."""
    file.seek(_HEADER_BYTES)
    while True:
        length, chunk_type = _CHUNK_PREFIX.unpack(file.read(_CHUNK_PREFIX.size))
        if chunk_type == b"sBIT":
            return max(file.read(min(length, 4)), default=0) or None
        if chunk_type in (b"IDAT", b"IEND"):
            return None
        file.seek(length + _CRC_BYTES, os.SEEK_CUR)


def encode_png(samples: Array, chunks: Iterable[PngChunk]) -> bytes:
    """Return `samples` as a PNG file, with `chunks` before the image data."""
    import imagecodecs

    data = bytes(imagecodecs.png_encode(samples, level=2))
    encoded_chunks = (
        _CHUNK_PREFIX.pack(len(chunk_data), chunk_type)
        + chunk_data
        + zlib.crc32(chunk_type + chunk_data).to_bytes(_CRC_BYTES)
        for chunk_type, chunk_data in chunks
    )
    return b"".join([data[:_HEADER_BYTES], *encoded_chunks, data[_HEADER_BYTES:]])
