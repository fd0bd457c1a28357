"""Writing a light field as one tiled image."""

import math
from pathlib import Path

import numpy as np

from lfnf.errors import LimitError
from lfnf.sources.images.colour_profile import omit_profile
from lfnf.sources.images.decoding import MAX_IMAGE_PIXELS
from lfnf.sources.images.encoding import check_format, encode_image
from lfnf.sources.options import WriteOptions
from lfnf.sources.sidecars import Sidecar
from lfnf.sources.source import ProgressWrapper, Source, Viewpoints
from lfnf.sources.tiled.quilts import plan_quilt, render_tiles
from lfnf.sources.tiled.tiles import slice_view


def encode_tiled_image(
    source: Source,
    viewpoints: Viewpoints,
    path: Path,
    layout: str,
    options: WriteOptions,
    track_progress: ProgressWrapper,
) -> bytes:
    """Return `source` as one image in `layout`, in the format that the suffix of `path` implies.

    Raises `ArgumentError` if the format cannot hold the image, and `LimitError` if it is too large.
    """
    rows, cols, height, width, channel_count = source.shape
    if layout == "quilt":
        plan = plan_quilt(source, path, options)
        grid, size, views = plan.grid, plan.size, render_tiles(source, viewpoints, plan)
    else:
        grid, size, views = (rows, cols), (rows * height, cols * width), source.iterate_views()
    if (pixel_count := math.prod(size)) > MAX_IMAGE_PIXELS:
        raise LimitError(
            f"the {layout} would have {pixel_count:,} pixels; the most is {MAX_IMAGE_PIXELS:,}"
        )
    check_format(shape := (*size, channel_count), source.dtype, path.suffix)
    image = np.zeros(shape, source.dtype)
    for view_index, view in enumerate(track_progress(views, math.prod(grid))):
        slice_view(image, layout, grid, view_index)[...] = view
    sidecar = Sidecar(source.bit_depth, omit_profile(source.meta), layout, grid)
    return encode_image(image, source.bit_depth, path.suffix, source.meta, sidecar.format_json())
