"""Encoding of single images and animations."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.indexing import has_alpha
from lfnf.errors import ArgumentError
from lfnf.sources.bit_depth import rescale_samples
from lfnf.sources.images.colour_profile import encode_profile
from lfnf.sources.images.decoding import CODECS, SIDECAR_KEY
from lfnf.sources.images.png import encode_png
from lfnf.sources.options import validate_bit_depth
from lfnf.sources.source import Meta


@dataclass(frozen=True)
class _ImageFormat:
    """What a codec can store, and how it is invoked."""

    channel_counts: tuple[int, ...] = (1, 2, 3, 4)
    max_dimension: int = 1 << 30  # pixels
    is_8_bit_only: bool = True
    pillow_options: dict[str, Any] = field(default_factory=dict)  # if Pillow encodes it


_FORMATS = {  # by codec
    "png": _ImageFormat(is_8_bit_only=False),
    "tiff": _ImageFormat(is_8_bit_only=False),
    "jpeg8": _ImageFormat(
        (1, 3), 65500, pillow_options={"format": "JPEG", "quality": 95, "subsampling": 0}
    ),
    "bmp": _ImageFormat((1, 3, 4), pillow_options={"format": "BMP"}),
    "webp": _ImageFormat(
        (3, 4), 16383, pillow_options={"format": "WEBP", "lossless": True, "exact": True}
    ),
}
ANIMATION_FORMATS = {".png": "PNG", ".gif": "GIF", ".webp": "WEBP"}  # Pillow's names, by suffix
_GIF_RESTORE_BACKGROUND = 2  # the disposal method that clears each frame before the next


def check_format(shape: Sequence[int], dtype: np.dtype[Any], suffix: str) -> None:
    """Raise `ArgumentError` unless a `suffix` file holds (height, width, channels) of `dtype`."""
    codec = CODECS[suffix.lower()]
    image_format, is_float = _FORMATS[codec], dtype.kind == "f"
    if shape[2] not in image_format.channel_counts or (is_float and codec != "tiff"):
        alternative = ".npy or .tif" if is_float else ".png"
        raise ArgumentError(
            f"a {suffix} file cannot hold {shape[2]} channels of {dtype}; use {alternative}"
        )
    if max(shape[:2]) > image_format.max_dimension:
        raise ArgumentError(
            f"a {suffix} file has at most {image_format.max_dimension:,} pixels per axis, "
            f"not {shape[0]}x{shape[1]}; use .png"
        )


def check_output_depth(bit_depth: int | None, suffix: str, is_animation: bool = False) -> None:
    """Raise `ArgumentError` if `bit_depth` is requested, but a `suffix` image cannot have it."""
    is_8_bit_only = is_animation or (suffix in CODECS and _FORMATS[CODECS[suffix]].is_8_bit_only)
    if bit_depth is not None and validate_bit_depth(bit_depth) > 8 and is_8_bit_only:
        raise ArgumentError(
            f"a {'sweep' if is_animation else f'{suffix} file'} has 8 bits, "
            f"so --bit-depth (bit_depth=) cannot be {bit_depth}"
        )


def _squeeze_grey(image: Array) -> Array:
    return image[..., 0] if image.shape[2] == 1 else image


def _encode_tiff(
    samples: Array, channel_count: int, icc_profile: bytes | None, sidecar_json: str | None
) -> bytes:
    import imagecodecs

    data = imagecodecs.tiff_encode(
        samples,
        photometric="rgb" if channel_count > 2 else "minisblack",
        extrasample="unassalpha" if has_alpha(channel_count) else None,
        iccprofile=icc_profile,
        description=sidecar_json and f"{SIDECAR_KEY}={sidecar_json}",
    )
    return bytes(data)


def encode_image(
    image: Array, bit_depth: int, suffix: str, meta: Meta, sidecar_json: str | None = None
) -> bytes:
    """Return a (height, width, channels) `image` in the format of `suffix`, a key of `CODECS`.

    Integer samples of `bit_depth` bits are scaled to the full range of 8 bits, or of 16 if they
    have more and the format allows it. The file has the colour profile in `meta`. Only a PNG or a
    TIFF stores `sidecar_json`, which is ASCII. Raises `ArgumentError` if the format cannot hold
    `image`, or the profile is malformed.
    """
    check_format(image.shape, image.dtype, suffix)
    codec = CODECS[suffix.lower()]
    icc_profile, png_chunks = encode_profile(meta)
    storage_bits = 8 if bit_depth <= 8 or _FORMATS[codec].is_8_bit_only else 16
    if image.dtype.kind != "f":
        image = rescale_samples(image, bit_depth, storage_bits)
    samples = np.ascontiguousarray(_squeeze_grey(image))
    if codec == "tiff":
        return _encode_tiff(samples, image.shape[2], icc_profile, sidecar_json)
    if codec == "png":
        if bit_depth != storage_bits:
            png_chunks.append((b"sBIT", bytes([bit_depth] * image.shape[2])))
        if sidecar_json is not None:
            png_chunks.append((b"tEXt", f"{SIDECAR_KEY}\0{sidecar_json}".encode("ascii")))
        return encode_png(samples, png_chunks)
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(samples).save(file, icc_profile=icc_profile, **_FORMATS[codec].pillow_options)
    return file.getvalue()


def encode_animation(
    frames: Sequence[Array], suffix: str, frame_milliseconds: int, meta: Meta
) -> bytes:
    """Return a looping animation of uint8 (height, width, channels) `frames`.

    `suffix` is a key of `ANIMATION_FORMATS`. The file has the ICC profile in `meta`, if any.
    """
    from PIL import Image

    first_frame, *other_frames = (Image.fromarray(_squeeze_grey(frame)) for frame in frames)
    is_transparent_gif = suffix.lower() == ".gif" and "A" in first_frame.mode
    gif_options = {"disposal": _GIF_RESTORE_BACKGROUND} if is_transparent_gif else {}
    first_frame.save(
        file := io.BytesIO(),
        ANIMATION_FORMATS[suffix.lower()],
        save_all=True,
        append_images=other_frames,
        duration=frame_milliseconds,
        loop=0,
        quality=90,
        compress_level=3,
        icc_profile=encode_profile(meta)[0],
        **gif_options,
    )
    return file.getvalue()
