"""OpenEXR images. imagecodecs decodes them, but reports neither their size nor channel names."""

import re
import struct
from dataclasses import dataclass

import numpy as np

from lfnf.common.array_types import Array
from lfnf.errors import SourceError

MAX_HEADER_BYTES = 1 << 20
_MAGIC = b"v/1\x01"
_ATTRIBUTE = re.compile(rb"([^\0]+)\0[^\0]+\0(.{4})", re.S)  # name, type, size of the value
_CHANNEL = re.compile(rb"([^\0]+)\0.{16}", re.S)
# imagecodecs returns exactly these sets of channels in this order, and others in the file's.
_STANDARD_CHANNELS = (["R", "G", "B", "A"], ["R", "G", "B"], ["Y", "A"], ["Y"])


@dataclass(frozen=True)
class ExrHeader:
    """The attributes of the first part."""

    size: tuple[int, int]
    channel_indices: list[int]  # of grey or RGB, then any alpha, among the decoded channels
    channel_count: int  # in the file


def _select_channels(names: list[str]) -> list[int]:
    names = next((order for order in _STANDARD_CHANNELS if sorted(order) == sorted(names)), names)
    layers = {name.removesuffix("R") for name in names if name.endswith(".R")}
    # Blender stores the rendered image as the layer "Combined", beside any other passes.
    layers = {layer for layer in layers if layer.endswith("Combined.")} or layers
    for layer in ["", *layers] if len(layers) == 1 else [""]:
        for channels in _STANDARD_CHANNELS:
            if "RY" not in names and all(layer + channel in names for channel in channels):
                return [names.index(layer + channel) for channel in channels]
    raise SourceError(
        f"an EXR view needs the channels R, G and B, or Y, not {', '.join(map(repr, names[:8]))}"
    )


def parse_exr_header(data: bytes) -> ExrHeader:
    """Return the header at the start of `data`. Raises `SourceError` if it has no colour."""
    if not data.startswith(_MAGIC):
        raise ValueError("no EXR signature")
    attributes, offset = {}, 2 * len(_MAGIC)
    while match := _ATTRIBUTE.match(data, offset):
        offset = match.end() + int.from_bytes(match[2], "little")
        attributes[match[1]] = data[match.end() : offset]
    left, top, right, bottom = struct.unpack("<4i", attributes[b"dataWindow"])
    if right < left or bottom < top:
        raise ValueError("an empty data window")
    names = [name.decode() for name in _CHANNEL.findall(attributes[b"channels"])]
    return ExrHeader((bottom - top + 1, right - left + 1), _select_channels(names), len(names))


def decode_exr(data: bytes) -> Array:
    """Return (height, width, channels) float32 samples, with alpha premultiplied as stored."""
    import imagecodecs

    image = np.atleast_3d(imagecodecs.exr_decode(data, index=0))
    header = parse_exr_header(data[:MAX_HEADER_BYTES])
    return image[..., header.channel_indices].astype(np.float32)
