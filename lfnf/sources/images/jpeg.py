"""Strict JPEG decoding. By default libjpeg only warns of damage, and fills in lost pixels."""

import re

from lfnf.common.array_types import Array

_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")  # of a segment that has a length
_EXTRANEOUS_BYTES_WARNING = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_SEQUENTIAL_FRAME_MARKERS = (0xC0, 0xC1)
_START_OF_SCAN = 0xDA
_END_OF_IMAGE = b"\xff\xd9"
_JFIF_MARKER = 0xE0
_METADATA_MARKERS = {*range(0xE1, 0xEE), 0xEF}  # APP1 to APP15; APP14 holds the colour transform


def _normalise_header(data: bytes) -> bytes:
    """Remove header deviations of real encoders, which libjpeg warns of but which affect no pixel.

    They are padding between segments, malformed metadata, an unknown JFIF version, and zeros for
    the unused parameters of a sequential scan.
    """
    segments, offset, is_sequential = [data[:2]], 2, False
    while match := _MARKER.search(data, offset):
        marker = match[1][0]
        offset = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
        segment = data[match.start() : offset]
        is_sequential |= marker in _SEQUENTIAL_FRAME_MARKERS
        if marker == _START_OF_SCAN:
            scan_header = segment[:-3] + b"\x00\x3f\x00" if is_sequential else segment
            return b"".join([*segments, scan_header, memoryview(data)[offset:]])
        if marker == _JFIF_MARKER and segment[4:9] == b"JFIF\x00":
            segment = segment[:9] + b"\x01" + segment[10:]
        if marker not in _METADATA_MARKERS:
            segments.append(segment)
    raise EOFError


def decode_jpeg(data: bytes, is_colour: bool) -> Array:
    """Return uint8 samples as (height, width[, channels]): RGB if `is_colour`, else grey.

    Raises `ValueError` or `EOFError` if `data` is truncated or damaged.
    """
    import simplejpeg  # type: ignore[import-untyped, unused-ignore]

    data = _normalise_header(data)
    try:
        return simplejpeg.decode_jpeg(data, "RGB" if is_colour else "GRAY", strict=True)
    except ValueError as error:
        warning = _EXTRANEOUS_BYTES_WARNING.search(str(error))
        # Some webcams pad the scan with zeros.
        is_zero_padded = warning and bytes(int(warning[1])) + _END_OF_IMAGE in data
        # libjpeg decodes sampling factors that TurboJPEG lacks, but has no strict mode.
        has_rare_sampling = "subsampling level" in str(error) and _END_OF_IMAGE in data
        if not is_zero_padded and not has_rare_sampling:
            raise
    import imagecodecs

    return imagecodecs.jpeg8_decode(data)
