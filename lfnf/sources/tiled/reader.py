"""Reading the views in a tiled image."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lfnf.common.array_types import Array
from lfnf.errors import ArgumentError, SourceError
from lfnf.sources.arrays.file_arrays import compute_once
from lfnf.sources.consistency.check import check_views, refuse_views
from lfnf.sources.consistency.readings import Reading
from lfnf.sources.consistency.tiling import Tiling, find_other_tiling
from lfnf.sources.images.colour_profile import create_profile_meta
from lfnf.sources.images.decoding import ImageHeader, count_channels, get_codec
from lfnf.sources.images.samples import resolve_image_depth
from lfnf.sources.options import Grid, Options, ReadRequest
from lfnf.sources.sidecars import Sidecar, parse_sidecar
from lfnf.sources.source import Source, ViewLoader
from lfnf.sources.tiled.names import is_lenslet_name, is_quilt_view_name, parse_quilt_name
from lfnf.sources.tiled.quilts import find_tile_edges, fit_aspect_ratio
from lfnf.sources.tiled.tiles import TILED_LAYOUTS, resample_region, slice_view
from lfnf.sources.transforms import plan_selection

_GRID_DESCRIPTIONS = {  # by layout
    "lenslet": "the pixels under each lenslet, such as 14x14",
    "mosaic": "its rows and columns of views",
    "quilt": "its rows and columns of tiles",
}
_LYTRO_ILLUM_GRIDS = {  # by image size
    (376 * 14, 541 * 14): (14, 14),
    (434 * 15, 625 * 15): (15, 15),
}


def _resolve_tiling(header: ImageHeader, sidecar: Sidecar, options: Options) -> Tiling:
    """Return the layout and grid from `options`, else from the sidecar, name or size."""
    path = header.path
    detected_grids: dict[str | None, Grid | None] = {sidecar.layout: sidecar.grid}
    if quilt_name := parse_quilt_name(path):
        if is_quilt_view_name(path) and not (options.layout or sidecar.layout):
            raise SourceError(
                f"{path} is named as one view of a quilt, so name its directory; "
                "if it is a whole quilt, give --layout quilt (layout=)"
            )
        detected_grids["quilt"] = quilt_name.grid
    if header.size in _LYTRO_ILLUM_GRIDS or is_lenslet_name(path):
        detected_grids.setdefault("lenslet", _LYTRO_ILLUM_GRIDS.get(header.size))
    layout = options.layout or next(filter(None, detected_grids), None)
    if layout is None or layout not in TILED_LAYOUTS:
        error_type = SourceError if layout is None else ArgumentError
        raise error_type(
            f"{path} is a single image, which does not declare its layout; give --layout "
            "lenslet, mosaic or quilt (layout=), and --grid ROWSxCOLS (grid=)"
        )
    if (grid := options.get_stored_grid() or detected_grids.get(layout)) is None:
        raise SourceError(f"{path} needs --grid ROWSxCOLS (grid=): {_GRID_DESCRIPTIONS[layout]}")
    for size, count in zip(header.size, grid, strict=True):
        if size < count or (size % count and layout != "quilt"):
            raise SourceError(
                f"{path} is {header.size[0]} high and {header.size[1]} wide, "
                f"which does not divide by {grid[0]}x{grid[1]}; check --grid"
            )
    return Tiling(layout, grid)


def _create_quilt_loader(
    get_image: Callable[[], Array], bit_depth: int, grid: Grid, view_size: Grid, is_top_down: bool
) -> ViewLoader:
    get_edges = compute_once(
        lambda: [find_tile_edges(get_image(), axis, grid[axis]).tolist() for axis in (0, 1)]
    )

    def load_view(_: int, view_index: int) -> Array:
        (y_edges, x_edges), (row, col) = get_edges(), divmod(view_index, grid[1])
        row = row if is_top_down else grid[0] - 1 - row
        ys, xs = (y_edges[row], y_edges[row + 1]), (x_edges[col], x_edges[col + 1])
        return resample_region(get_image(), bit_depth, ys, xs, view_size)

    return load_view


def _list_tiling_readings(tiling: Tiling, is_top_down: bool) -> list[Reading]:
    """Return the readings of a mosaic or a quilt as each of the others."""
    if tiling.layout == "lenslet":
        return []
    indices = np.arange(math.prod(tiling.grid)).reshape(tiling.grid)[:: 1 if is_top_down else -1]
    mosaic_flags, quilt_flags = (
        replace(tiling, layout=layout).format_flags() for layout in ("mosaic", "quilt")
    )
    return [
        Reading(indices, tiling_flags=mosaic_flags),
        Reading(indices[::-1].reshape(1, -1), tiling_flags=quilt_flags),
        Reading(indices.reshape(1, -1), tiling_flags=f"--order rows (order=), {quilt_flags}"),
    ]


def read_tiled_image(header: ImageHeader, request: ReadRequest) -> Source:
    """Return the views in the image of `header`. It is decoded once, and then held in memory.

    Raises `SourceError` if its layout or grid is unknown or does not fit, `ArgumentError` for an
    option that does not apply, and `LimitError` if it is too large.
    """
    sidecar = parse_sidecar(header.sidecar_json, header.path)
    tiling = _resolve_tiling(header, sidecar, request.options)
    layout, grid = tiling.layout, tiling.grid
    if sidecar.layout and get_codec(header.path) == "tiff":  # which has no tag like sBIT
        header = replace(header, significant_bits=sidecar.bit_depth)
    # The last channel of a camera's lenslet image is a confidence weight; lfnf writes alpha there.
    has_weight = layout == "lenslet" and header.has_alpha and sidecar.layout != layout
    channel_count = count_channels(header.is_colour, header.has_alpha and not has_weight)
    meta = sidecar.meta | create_profile_meta(header.colour_profile)
    is_top_down = layout != "quilt" or request.options.order == "rows"
    tile_size = view_size = header.size[0] // grid[0], header.size[1] // grid[1]
    if layout == "quilt":
        if not is_top_down:
            request.options.reject_options("a quilt, except as rows", "order")
        if (quilt_name := parse_quilt_name(header.path)) and quilt_name.aspect_ratio:
            meta["quilt_aspect"] = quilt_name.aspect_ratio
            view_size = fit_aspect_ratio(tile_size, quilt_name.aspect_ratio, is_enlarged=True)
        shape = (1, math.prod(grid), *view_size, channel_count)
        origin = f"a quilt of {grid[0]} rows and {grid[1]} columns"
        if view_size != tile_size:
            origin += ", stretched to its aspect ratio"
    else:
        shape = (*grid, *view_size, channel_count)
        origin = f"a {layout} image"
        if has_weight:
            origin += ", without its weight channel"
    plan = plan_selection(shape, request)
    get_samples = compute_once(lambda: header.read_samples()[..., :channel_count])
    bit_depth, convert_samples = resolve_image_depth(
        header, sidecar.bit_depth, request, get_samples, get_samples
    )

    def load_view(row: int, col: int) -> Array:
        return convert_samples(slice_view(get_samples(), layout, grid, row * grid[1] + col).copy())

    load: ViewLoader = load_view
    if layout == "quilt":  # its tiles may need resampling, which takes integers
        image_shape = (1, 1, *header.size, channel_count)
        image = Source(image_shape, bit_depth, lambda *_: convert_samples(get_samples()))
        load = _create_quilt_loader(
            compute_once(lambda: image.view(0, 0)), bit_depth, grid, view_size, is_top_down
        )
    source = Source(shape, bit_depth, load, meta, origin, header.guard.get_paths(), request.name)
    if layout == "quilt":
        source.locate_camera = lambda row, col: (row, col)
    is_declared = (sidecar.layout, sidecar.grid) == (layout, grid)
    if request.options.check is not False and not is_declared:
        if other_tiling := find_other_tiling(get_samples(), tiling):
            refuse_views(
                f"the image is not a {layout} of {grid[0]}x{grid[1]}; "
                f"give {other_tiling.format_flags()}"
            )
        source = check_views(
            source, plan, tiling_readings=_list_tiling_readings(tiling, is_top_down)
        )
    return plan.apply_to(source)
