"""Strict TIFF decoding. libtiff ignores Deflate checksums, JPEG warnings and palette errors."""

import io
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import imagecodecs
import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from lfnf.common.array_types import Array
from lfnf.common.colour_spaces import get_peak
from lfnf.common.indexing import has_alpha
from lfnf.errors import SourceError
from lfnf.sources.images.alpha import unpremultiply_alpha
from lfnf.sources.images.jpeg import decode_jpeg

_DEFLATE_COMPRESSIONS = (tifffile.COMPRESSION.ADOBE_DEFLATE, tifffile.COMPRESSION.DEFLATE)
_DIRECT_PHOTOMETRICS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_LAB_PHOTOMETRICS = (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB)

# Without a handler, its warnings about malformed tags would go to stderr.
tifffile.logger().addHandler(logging.NullHandler())


@dataclass(frozen=True)
class TiffHeader:
    """The tags of a page that determine how it decodes."""

    size: tuple[int, int]  # before `orientation`
    is_colour: bool
    has_alpha: bool
    has_palette: bool  # the stored samples are not the colours; also for bilevel images
    storage_bits: int | None  # of a decoded sample; None for floats
    icc_profile: bytes | None
    orientation: int
    description: str


def _describe_page(page: tifffile.TiffPage) -> TiffHeader:
    photometric, channel_count = page.photometric, page.samplesperpixel
    is_float = page.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP
    is_cmyk = photometric == PHOTOMETRIC.SEPARATED
    sample_bits = int(np.max(page.bitspersample))
    if photometric in _LAB_PHOTOMETRICS:
        raise SourceError("the TIFF's colour space is Lab; save it as RGB")
    if channel_count > (5 if is_cmyk else 4):
        raise SourceError(f"a TIFF must have 1 to 4 channels, not {channel_count}")
    has_palette = not is_float and (sample_bits == 1 or photometric == PHOTOMETRIC.PALETTE)
    has_palette |= photometric == PHOTOMETRIC.MINISWHITE and sample_bits < 8
    is_padded_rgb = (  # the fourth sample has no stated meaning
        photometric == PHOTOMETRIC.RGB
        and page.extrasamples == (tifffile.EXTRASAMPLE.UNSPECIFIED,)
        and not is_float
    )
    is_alpha_unusable = is_cmyk or is_padded_rgb or (has_palette and sample_bits != 8)
    decoded_bits = 8 if has_palette else sample_bits
    return TiffHeader(
        size=(int(page.imagelength), int(page.imagewidth)),
        is_colour=photometric == PHOTOMETRIC.PALETTE or channel_count > 2,
        has_alpha=has_alpha(channel_count) and not is_alpha_unusable,
        has_palette=has_palette,
        storage_bits=None if is_float else decoded_bits,
        icc_profile=page.iccprofile,
        orientation=int(page.tags.valueof("Orientation", 1)),
        description=page.description,
    )


def read_tiff_header(file: IO[bytes]) -> TiffHeader:
    """Return the header of the first page. Raises `SourceError` unless it is grey or colour."""
    with tifffile.TiffFile(file, name="") as tiff:
        return _describe_page(tiff.pages.first)


def _iterate_pages(tiff: tifffile.TiffFile) -> Iterator[tuple[int, tifffile.TiffPage]]:
    """Yield each page with its index, except thumbnails and masks after the first."""
    for index, page_or_frame in enumerate(tiff.pages):
        page = page_or_frame.aspage()
        if index == 0 or not (page.is_reduced or page.is_mask):
            yield index, page


def count_tiff_pages(file: IO[bytes]) -> int:
    """Return the number of images that `decode_tiff_pages` yields."""
    with tifffile.TiffFile(file, name="") as tiff:
        return sum(1 for _ in _iterate_pages(tiff))


def _verify_jpeg_segments(page: tifffile.TiffPage, data: bytes) -> None:
    tables = (page.jpegtables or b"\xff\xd8\xff\xd9")[:-2]  # without the end-of-image marker
    for offset, byte_count in zip(page.dataoffsets, page.databytecounts, strict=True):
        decode_jpeg(tables + data[offset + 2 : offset + byte_count], is_colour=False)


def _decode_samples(page: tifffile.TiffPage, index: int, data: bytes, has_palette: bool) -> Array:
    """Return the page at `index`, as RGBA if `has_palette`. Raise if a codec detects damage."""
    if page.compression in _DEFLATE_COMPRESSIONS and (
        has_palette or page.photometric in _DIRECT_PHOTOMETRICS
    ):
        samples = page.asarray(maxworkers=1)
        if not has_palette:
            return samples
    elif page.compression == tifffile.COMPRESSION.JPEG and page.bitspersample == 8:
        if page.samplesperpixel in (1, 3):
            _verify_jpeg_segments(page, data)
    elif has_palette:
        imagecodecs.tiff_decode(data, index)  # raises for the errors that asrgb=True ignores
    image = imagecodecs.tiff_decode(data, index, asrgb=has_palette)
    if has_palette and page.samplesperpixel == 2 and page.bitspersample == 8:
        # libtiff makes a palette image opaque, so alpha comes from the stored samples.
        channel_axis = 0 if page.planarconfig == tifffile.PLANARCONFIG.SEPARATE else 2
        image[..., 3] = imagecodecs.tiff_decode(data, index).take(1, channel_axis)
    return image


def _decode_page(page: tifffile.TiffPage, index: int, data: bytes, header: TiffHeader) -> Array:
    image = np.atleast_3d(_decode_samples(page, index, data, header.has_palette))
    if header.has_palette:
        channels = [0, 1, 2] if header.is_colour else [0]
        return image.take([*channels, 3] if header.has_alpha else channels, 2)
    if page.planarconfig == tifffile.PLANARCONFIG.SEPARATE and image.shape[:2] != header.size:
        image = np.moveaxis(image, 0, 2)
    peak = 1 if header.storage_bits is None else get_peak(header.storage_bits)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        image[..., 0] = peak - image[..., 0]
    if header.has_alpha and page.extrasamples == (tifffile.EXTRASAMPLE.ASSOCALPHA,):
        image = unpremultiply_alpha(image, peak)
    return image


def decode_tiff_pages(data: bytes) -> Iterator[Array]:
    """Yield each page as (height, width, channels), with straight alpha and not oriented.

    Raises `SourceError` for a page whose size differs from that of the first.
    """
    with tifffile.TiffFile(file := io.BytesIO(data), mode="r+") as tiff:
        size = _describe_page(tiff.pages.first).size
        for index, page in _iterate_pages(tiff):
            if (header := _describe_page(page)).size != size:
                raise SourceError(f"page {index} differs in size from page 0")
            if header.orientation != 1:  # libtiff applies half of it, and only to some formats
                page.tags["Orientation"].overwrite(1)
            yield _decode_page(page, index, file.getvalue(), header)
