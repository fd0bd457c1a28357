"""Decoding of image files. Headers are read apart from samples, which keep their own depth."""

import io
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.indexing import has_alpha
from lfnf.errors import LimitError, SourceError
from lfnf.sources.entries import Entry, get_byte_count
from lfnf.sources.file_guard import FileGuard
from lfnf.sources.images import exr, netpbm
from lfnf.sources.images.alpha import unpremultiply_alpha
from lfnf.sources.images.colour_profile import extract_profile
from lfnf.sources.images.jpeg import decode_jpeg
from lfnf.sources.images.png import read_significant_bits
from lfnf.sources.read_errors import translate_read_errors
from lfnf.sources.source import Meta, name_source_in_errors

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

CODECS = {  # by suffix, for the formats that are both read and written
    ".png": "png",
    ".jpg": "jpeg8",
    ".jpeg": "jpeg8",
    ".bmp": "bmp",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".webp": "webp",
}
VIEW_CODECS = {  # of the views in a directory
    **CODECS,
    **dict.fromkeys((".ppm", ".pgm", ".pgx"), "netpbm"),
    ".exr": "exr",
}
READABLE_CODECS = VIEW_CODECS | {".gif": "gif", ".mpo": "mpo"}
MAX_ZIP_MEMBER_BYTES = 1 << 30  # of one image, uncompressed
MAX_IMAGE_PIXELS = 1 << 29  # a mosaic of 17x17x1024x1024 is a little over half of it
SIDECAR_KEY = "lfnf"  # of the PNG text, TIFF description or HDF5 attribute with lfnf's sidecar
_EXIF_ORIENTATION_TAG = 274
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_Y_REVERSED_ORIENTATIONS = (3, 4, 7, 8)  # after transposition
_X_REVERSED_ORIENTATIONS = (2, 3, 6, 7)  # after transposition


@dataclass(frozen=True)
class ImageHeader:
    """The properties of an image file that are known without decoding its samples."""

    path: Entry
    size: tuple[int, int]  # height and width, after `orientation`
    is_colour: bool
    has_alpha: bool
    bit_depth: int | None = None  # if the format declares one apart from the sample type
    colour_profile: Meta = field(default_factory=dict)
    sidecar_json: str | None = None
    orientation: int = 1  # as in EXIF, 1 to 8
    significant_bits: int | None = None  # the depth from which a PNG's samples were scaled up
    storage_bits: int | None = 8  # of a decoded integer sample; None for floats
    is_animated: bool = False  # a PNG or WebP whose frames Pillow composes
    guard: FileGuard = field(default_factory=FileGuard)

    @staticmethod
    def from_path(path: Entry) -> ImageHeader:
        """Read the header of `path`, whose suffix is in `READABLE_CODECS`.

        Raises `SourceError` if it is damaged or unsupported, `LimitError` if the image is too
        large, and `AccessError` if it cannot be read.
        """
        # Pillow warns of malformed EXIF data.
        with translate_read_errors(path), warnings.catch_warnings(action="ignore"):
            # A zip archive needs no guard: it stays open, and verifies each member's checksum.
            guard = FileGuard([path] if isinstance(path, Path) else [])
            byte_count = get_byte_count(path)
            if isinstance(path, zipfile.Path) and byte_count > MAX_ZIP_MEMBER_BYTES:
                raise LimitError(
                    f"{path} unpacks to {byte_count:,} bytes; the most is {MAX_ZIP_MEMBER_BYTES:,}"
                )
            with path.open("rb") as file:
                header = replace(_read_header(path, file), guard=guard)
        _check_pixel_count(path, header.size[0] * header.size[1])
        return header

    def count_frames(self) -> int:
        """Return the number of frames or pages, without thumbnails."""
        codec = get_codec(self.path)
        with translate_read_errors(self.path), self.guard, self.path.open("rb") as file:
            if codec == "tiff":
                from lfnf.sources.images.tiff import count_tiff_pages

                return count_tiff_pages(file)
            if codec == "mpo":
                return len(_list_mpo_offsets(self.path, file))
            if codec in ("gif", "png", "webp"):
                return getattr(_open_with_pillow(self.path, codec, file), "n_frames", 1)
        return 1

    def iterate_frames(self) -> Iterator[Array]:
        """Yield each frame as (height, width, channels) at the file's depth, after `orientation`.

        Raises `SourceError` if the file is damaged, or has changed since its header was read.
        """
        with translate_read_errors(self.path):
            with self.guard, self.path.open("rb") as file:
                data = file.read(get_byte_count(self.path))
            for image in map(np.atleast_3d, _decode_frames(self, data)):
                if image.ndim != 3 or image.shape[2] > 4:
                    raise SourceError(
                        f"{self.path} is not one image of 1 to 4 channels: "
                        f"it has shape {image.shape}"
                    )
                if self.orientation in _TRANSPOSED_ORIENTATIONS:
                    image = image.swapaxes(0, 1)
                y_step = -1 if self.orientation in _Y_REVERSED_ORIENTATIONS else 1
                x_step = -1 if self.orientation in _X_REVERSED_ORIENTATIONS else 1
                yield image[::y_step, ::x_step]

    def read_samples(self) -> Array:
        """Return the first frame. Raises as `iterate_frames` does."""
        return next(self.iterate_frames())


def _check_pixel_count(path: Entry, pixel_count: int) -> None:
    if pixel_count > MAX_IMAGE_PIXELS:
        raise LimitError(f"{path} has {pixel_count:,} pixels; the most is {MAX_IMAGE_PIXELS:,}")


def get_codec(path: Entry) -> str:
    """Return the codec for the suffix of `path`, which is in `READABLE_CODECS`."""
    return READABLE_CODECS[path.suffix.lower()]


def count_channels(is_colour: bool, has_alpha: bool) -> int:
    """Return the channel count of a grey or RGB image, with or without alpha."""
    colour_count = 3 if is_colour else 1
    return colour_count + 1 if has_alpha else colour_count


def _list_mpo_offsets(path: Entry, file: IO[bytes]) -> list[int]:
    """Return the offset of each JPEG that has the size of the first. The others are previews."""
    from PIL import ImageSequence

    image = _open_with_pillow(path, "mpo", file)
    size = image.size
    return [image.tile[0].offset for _ in ImageSequence.Iterator(image) if image.size == size]


def _decode_animation(header: ImageHeader, data: bytes) -> Iterator[Array]:
    from PIL import ImageSequence

    if header.storage_bits != 8:
        raise SourceError(f"{header.path} is a 16-bit animation; extract its frames to a directory")
    image = _open_with_pillow(header.path, get_codec(header.path), io.BytesIO(data))
    mode = ("L", "LA", "RGB", "RGBA")[count_channels(header.is_colour, header.has_alpha) - 1]
    return (np.asarray(frame.convert(mode)) for frame in ImageSequence.Iterator(image))


def _decode_frames(header: ImageHeader, data: bytes) -> Iterator[Array]:
    match codec := get_codec(header.path):
        case _ if header.is_animated:
            yield from _decode_animation(header, data)
        case "netpbm":
            yield netpbm.decode_netpbm(data)
        case "exr":
            image = exr.decode_exr(data)
            yield unpremultiply_alpha(image, 1) if header.has_alpha else image
        case "jpeg8":
            yield decode_jpeg(data, header.is_colour)
        case "mpo":
            for offset in _list_mpo_offsets(header.path, io.BytesIO(data)):
                yield decode_jpeg(data[offset:], header.is_colour)
        case "tiff":
            from lfnf.sources.images.tiff import decode_tiff_pages

            yield from decode_tiff_pages(data)
        case _:
            import imagecodecs

            yield getattr(imagecodecs, f"{codec}_decode")(data)


def _read_header(path: Entry, file: IO[bytes]) -> ImageHeader:
    match codec := get_codec(path):
        case "netpbm":
            return _read_netpbm_header(path, file)
        case "exr":
            return _read_exr_header(path, file)
        case "tiff":
            return _read_tiff_header(path, file)
    return _read_pillow_header(path, codec, file)


def _read_exr_header(path: Entry, file: IO[bytes]) -> ImageHeader:
    with name_source_in_errors(str(path)):
        header = exr.parse_exr_header(file.read(exr.MAX_HEADER_BYTES))
    # All of its layers are decoded, so each four channels count as one image.
    _check_pixel_count(path, header.size[0] * header.size[1] * -(-header.channel_count // 4))
    return ImageHeader(
        path,
        header.size,
        is_colour=len(header.channel_indices) > 2,
        has_alpha=has_alpha(len(header.channel_indices)),
        colour_profile=extract_profile({"gamma": 1.0}),  # its samples are linear
        storage_bits=None,
    )


def _read_netpbm_header(path: Entry, file: IO[bytes]) -> ImageHeader:
    header = netpbm.parse_netpbm_header(file.read(netpbm.MAX_HEADER_BYTES))
    return ImageHeader(
        path,
        header.shape[:2],
        is_colour=header.shape[2] == 3,
        has_alpha=False,
        bit_depth=header.bit_depth,
        storage_bits=header.bit_depth,
    )


def _read_tiff_header(path: Entry, file: IO[bytes]) -> ImageHeader:
    from lfnf.sources.images.tiff import read_tiff_header

    with name_source_in_errors(str(path)):
        header = read_tiff_header(file)
    key, _, sidecar_json = header.description.partition("=")
    return ImageHeader(
        path,
        header.size[::-1] if header.orientation in _TRANSPOSED_ORIENTATIONS else header.size,
        header.is_colour,
        header.has_alpha,
        colour_profile=extract_profile({"icc_profile": header.icc_profile}),
        sidecar_json=sidecar_json if key == SIDECAR_KEY else None,
        orientation=header.orientation,
        storage_bits=header.storage_bits,
    )


def _read_pillow_header(path: Entry, codec: str, file: IO[bytes]) -> ImageHeader:
    image = _open_with_pillow(path, codec, file)
    if image.mode in ("CMYK", "LAB"):
        raise SourceError(f"{path} is {image.mode}; save the views as RGB")
    has_exif = codec != "png" or "exif" in image.info  # else Pillow decodes a PNG to look for it
    orientation = image.getexif().get(_EXIF_ORIENTATION_TAG, 1) if has_exif else 1
    size = image.height, image.width
    png_mode = str(image.tile[0].args) if codec == "png" else ""
    is_grey = image.mode[0] in "1LIF" or png_mode == "LA;16B"  # Pillow calls that RGBA
    return ImageHeader(
        path,
        size[::-1] if orientation in _TRANSPOSED_ORIENTATIONS else size,
        is_colour=codec == "gif" or not is_grey,  # each frame of a GIF may have a palette
        has_alpha=image.has_transparency_data,
        colour_profile=extract_profile(image.info),
        sidecar_json=image.info.get(SIDECAR_KEY),
        orientation=orientation if orientation in range(1, 9) else 1,
        storage_bits=16 if ";16" in png_mode else 8,
        is_animated=codec == "gif" or (codec != "mpo" and getattr(image, "is_animated", False)),
        significant_bits=read_significant_bits(file) if codec == "png" else None,
    )


def _open_with_pillow(path: Entry, codec: str, file: IO[bytes]) -> ImageFile:
    """Use the plugin for `codec` directly, as the size limit of `Image.open` excludes mosaics."""
    from PIL import BmpImagePlugin, GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin
    from PIL.WebPImagePlugin import WebPImageFile

    plugins: dict[str, Callable[[IO[bytes]], ImageFile]] = {
        "png": PngImagePlugin.PngImageFile,
        "jpeg8": JpegImagePlugin.JpegImageFile,
        "bmp": BmpImagePlugin.BmpImageFile,
        "webp": WebPImageFile,
        "gif": GifImagePlugin.GifImageFile,
        "mpo": JpegImagePlugin.jpeg_factory,  # which also opens a plain JPEG
    }
    try:
        return plugins[codec](file)
    except Image.DecompressionBombError as error:  # the JPEG and WebP plugins apply the limit too
        raise LimitError(f"{path} is over a limit: {error}") from error
