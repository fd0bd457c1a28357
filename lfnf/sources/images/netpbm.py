"""PPM, PGM and PGX, the image formats of JPEG Pleno: a text header, then raw or ASCII samples."""

import math
import re
from dataclasses import dataclass

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.colour_spaces import get_peak
from lfnf.common.indexing import get_sample_dtype

MAX_HEADER_BYTES = 4096  # including comments
_SEPARATOR = rb"(?:\s|#[^\r\n]*[\r\n])+"
_PNM_HEADER = re.compile(
    _SEPARATOR.join([rb"P([2356])", rb"(\d{1,9})", rb"(\d{1,9})", rb"(\d{1,5})\s"])
)
_COMMENT = re.compile(rb"#[^\r\n]*")
_ASCII_MAGICS = (b"P2", b"P3")
_PGX_HEADER = re.compile(rb"PG +(ML|LM) *([+-]?) *(\d\d?) +(\d{1,9}) +(\d{1,9})[ \r]*\n")


@dataclass(frozen=True)
class NetpbmHeader:
    """The header of a PPM, PGM or PGX file."""

    shape: tuple[int, int, int]  # height, width, channels
    max_value: int
    stored_dtype: str  # with the byte order
    data_offset: int  # bytes

    @property
    def bit_depth(self) -> int:
        """The number of bits that `max_value` needs."""
        return self.max_value.bit_length()


def parse_netpbm_header(data: bytes) -> NetpbmHeader:
    """Return the header at the start of `data`. Raises `ValueError` if there is no valid one."""
    if match := _PNM_HEADER.match(data):
        magic_digit, width, height, max_value = map(int, match.groups())
        channel_count, dtype_prefix = 3 if magic_digit in (3, 6) else 1, ">u"
    elif match := _PGX_HEADER.match(data):
        bit_depth, width, height = map(int, match.groups()[2:])
        channel_count, max_value = 1, get_peak(bit_depth)
        dtype_prefix = (">" if match[1] == b"ML" else "<") + ("i" if match[2] == b"-" else "u")
    if not match or not 0 < max_value <= get_peak(16):
        raise ValueError("no PPM, PGM or PGX header of up to 16 bits")
    stored_dtype = f"{dtype_prefix}{get_sample_dtype(max_value.bit_length()).itemsize}"
    return NetpbmHeader((height, width, channel_count), max_value, stored_dtype, match.end())


def _parse_samples(data: bytes, header: NetpbmHeader) -> Array:
    sample_count, offset = math.prod(header.shape), header.data_offset
    if data.startswith(_ASCII_MAGICS):
        return np.fromstring(_COMMENT.sub(b"", data[offset:]), np.int64, sep=" ")
    # The format ends the header with one byte, but Windows programs end it with two.
    extra_bytes = len(data) - offset - sample_count * np.dtype(header.stored_dtype).itemsize
    if data[offset - 1 : offset + 1] == b"\r\n" and extra_bytes > 0:
        offset += 1
        if data[len(data) - extra_bytes + 1 :].strip(b"\r\n"):
            raise ValueError("line endings were translated within the samples too")
    return np.frombuffer(data, header.stored_dtype, sample_count, offset)


def decode_netpbm(data: bytes) -> Array:
    """Return (height, width, channels) unsigned samples, scaled to span the header's `bit_depth`.

    Raises `ValueError` if `data` is truncated or a sample is out of range.
    """
    header = parse_netpbm_header(data[:MAX_HEADER_BYTES])
    samples = _parse_samples(data, header)
    peak = get_peak(header.bit_depth)
    if np.dtype(header.stored_dtype).kind == "i":
        samples = samples.astype(np.int32) + (peak + 1) // 2
    if samples.min() < 0 or samples.max() > header.max_value:
        raise ValueError(f"a sample is outside 0..{header.max_value}")
    if header.max_value != peak:
        samples = np.rint(samples * (peak / header.max_value))
    return samples.astype(get_sample_dtype(header.bit_depth)).reshape(header.shape)


def encode_netpbm(image: Array, bit_depth: int) -> bytes:
    """Return a (height, width, 3) `image` as a PPM file, or a (height, width, 1) one as PGM."""
    height, width, channel_count = image.shape
    header = f"P{6 if channel_count == 3 else 5}\n{width} {height}\n{get_peak(bit_depth)}\n"
    return header.encode() + image.astype(image.dtype.newbyteorder(">")).tobytes()
