"""Decoding of one series of image files as the views of a light field."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.indexing import has_alpha
from lfnf.errors import SourceError
from lfnf.sources.entries import Entry
from lfnf.sources.images.colour_profile import create_profile_meta
from lfnf.sources.images.decoding import ImageHeader, count_channels
from lfnf.sources.images.samples import resolve_image_depth
from lfnf.sources.options import Grid, ReadRequest
from lfnf.sources.source import Source, name_source_in_errors


def _get_opaque_alpha(view: Array) -> float:
    return 1.0 if view.dtype.kind == "f" else np.iinfo(view.dtype).max


def _has_transparent_pixels(header: ImageHeader) -> bool:
    view = header.read_samples()
    return has_alpha(view.shape[2]) and bool((view[..., -1] != _get_opaque_alpha(view)).any())


def _convert_channels(view: Array, is_colour: bool, needs_alpha: bool) -> Array:
    """Return `view` with the channels of its series.

    Some writers store each image with the fewest channels that hold it, so a series may mix them.
    """
    channel_count = view.shape[2]
    if channel_count == count_channels(is_colour, needs_alpha):
        return view
    colours = view[..., : 3 if channel_count > 2 else 1]
    channels = [np.broadcast_to(colours, (*view.shape[:2], 3)) if is_colour else colours[..., :1]]
    if needs_alpha and has_alpha(channel_count):
        channels.append(view[..., -1:])
    elif needs_alpha:
        channels.append(np.full_like(view[..., :1], _get_opaque_alpha(view)))
    return np.concatenate(channels, 2)


def read_headers(paths: Mapping[int, Entry]) -> dict[int, ImageHeader]:
    """Return the header of each view in `paths`, with the same keys.

    Raises `SourceError` for a view whose size or declared depth differs from the most common.
    """
    headers = [ImageHeader.from_path(path) for path in paths.values()]
    formats = [(header.size, header.bit_depth) for header in headers]
    reference = headers[formats.index(Counter(formats).most_common(1)[0][0])]
    for header in headers:
        if header.size != reference.size:
            raise SourceError(
                f"{header.path} is {header.size[0]} high and {header.size[1]} wide, "
                f"but {reference.path.name} is {reference.size[0]} and {reference.size[1]}"
            )
        if header.bit_depth != reference.bit_depth:
            raise SourceError(
                f"{header.path} has {header.bit_depth} bits, "
                f"but {reference.path.name} has {reference.bit_depth}"
            )
    if len({header.significant_bits for header in headers}) > 1:  # so use all the stored bits
        headers = [replace(header, significant_bits=None) for header in headers]
    return dict(zip(paths, headers, strict=True))


def read_series(
    headers: Mapping[int, ImageHeader], grid: Grid, request: ReadRequest, sidecar_depth: int | None
) -> Source:
    """Return the images of `headers`, keyed by row-major index, as a source with `grid`.

    `sidecar_depth` applies if the images declare no depth. Raises `SourceError` if the depth is
    ambiguous or contradicts `request`.
    """
    middle = list(headers.values())[len(headers) // 2]
    middle_samples = middle.read_samples()
    dtype = middle_samples.dtype
    is_colour = any(header.is_colour for header in headers.values())
    alpha_headers = [header for header in headers.values() if header.has_alpha]
    needs_alpha = len(alpha_headers) == len(headers) or any(
        map(_has_transparent_pixels, alpha_headers)
    )

    def decode_view(header: ImageHeader) -> Array:
        if (view := header.read_samples()).dtype != dtype:
            raise SourceError(f"{header.path} is {view.dtype}, but {middle.path.name} is {dtype}")
        return _convert_channels(view, is_colour, needs_alpha)

    bit_depth, convert_samples = resolve_image_depth(
        middle,
        sidecar_depth,
        request,
        lambda: middle_samples,
        lambda: map(decode_view, headers.values()),
    )

    def load_view(row: int, col: int) -> Array:
        view = decode_view(header := headers[row * grid[1] + col])
        with name_source_in_errors(str(header.path)):
            return convert_samples(view)

    source = Source(
        (*grid, *middle.size, count_channels(is_colour, needs_alpha)),
        bit_depth,
        load_view,
        create_profile_meta(middle.colour_profile),
    )
    source.view_paths = {index: header.path for index, header in headers.items()}
    return source
