"""`lfnf.write`: choice of the output layout, and dispatch to its writer."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from lfnf.common import files
from lfnf.common.array_types import Array
from lfnf.common.progress import ProgressCallback, ProgressTracker
from lfnf.common.validation import check_choice
from lfnf.decoder import light_field
from lfnf.errors import ArgumentError
from lfnf.sources.arrays.hdf5 import HDF5_SUFFIXES, write_hdf5
from lfnf.sources.arrays.npy import write_npy
from lfnf.sources.bit_depth import rescale_samples
from lfnf.sources.directory.writer import write_directory
from lfnf.sources.images.decoding import CODECS
from lfnf.sources.images.encoding import ANIMATION_FORMATS, check_output_depth, encode_animation
from lfnf.sources.options import Grid, WriteOptions, format_option_name
from lfnf.sources.reading import SourceLike, is_lfnf_source, read, read_argument
from lfnf.sources.sequences.sweep import FRAME_MILLISECONDS, render_sweep
from lfnf.sources.sequences.video_writer import VIDEO_BIT_DEPTHS, write_video
from lfnf.sources.source import Source, Viewpoints
from lfnf.sources.tiled.names import is_quilt_view_name, parse_quilt_name
from lfnf.sources.tiled.tiles import TILED_LAYOUTS
from lfnf.sources.tiled.writer import encode_tiled_image

_SUFFIXES_BY_LAYOUT = {  # "" is a directory; the first layout with a suffix is its default
    "folder": [""],
    "pleno": [""],
    **{layout: list(CODECS) for layout in TILED_LAYOUTS},
    "video": list(VIDEO_BIT_DEPTHS),
    "sweep": [*ANIMATION_FORMATS, ".mp4"],
    "array": [".npy", *HDF5_SUFFIXES],
}
WRITE_LAYOUTS = tuple(_SUFFIXES_BY_LAYOUT)
_LAYOUTS_BY_OPTION = {"order": "video", **dict.fromkeys(("grid", "size", "row", "focus"), "quilt")}


def get_output_suffix(path: files.StrPath) -> str:
    """Return the lower-case suffix of `path`, or "" if it denotes a directory."""
    return "" if files.is_directory_path(path) else Path(path).suffix.lower()


def is_quilt_path(path: files.StrPath) -> bool:
    """Return whether `path` is that of an image, animation or video named as a whole quilt."""
    is_image = get_output_suffix(path) in (*CODECS, *ANIMATION_FORMATS, *VIDEO_BIT_DEPTHS)
    return is_image and bool(parse_quilt_name(Path(path))) and not is_quilt_view_name(Path(path))


def infer_layout(path: files.StrPath) -> str | None:
    """Return the output layout that the name of `path` implies, or None if it implies none."""
    suffix = get_output_suffix(path)
    if suffix in CODECS:
        return "quilt" if is_quilt_path(path) else None
    return next(
        (layout for layout, suffixes in _SUFFIXES_BY_LAYOUT.items() if suffix in suffixes), None
    )


def track_progress[Item](
    items: Iterator[Item], item_count: int, progress: ProgressCallback | None
) -> Iterator[Item]:
    """Yield `items`, and report to `progress` as each of the `item_count` is consumed."""
    tracker = ProgressTracker(item_count, progress)
    for item in items:
        yield item
        tracker.advance(1)


def _resolve_layout(path: files.StrPath, requested_layout: str | None) -> str:
    if requested_layout is not None:
        check_choice("layout", requested_layout, WRITE_LAYOUTS)
    suffix, layout = get_output_suffix(path), requested_layout or infer_layout(path)
    if layout is None and suffix in CODECS:
        raise ArgumentError(
            f"the image {Path(path).name} needs --layout (layout=): lenslet, mosaic, quilt or sweep"
        )
    if layout is None:
        raise ArgumentError(
            f"cannot write a {suffix} file; for a directory of that name, end it with /"
        )
    if suffix not in (suffixes := _SUFFIXES_BY_LAYOUT[layout]):
        raise ArgumentError(
            f"the layout {layout} goes in {' or '.join(suffixes) or 'a directory'}, "
            f"not {suffix or 'a directory'}"
        )
    if layout != "quilt" and is_quilt_path(path):
        raise ArgumentError(f"{Path(path).name} is named as a quilt, so it cannot hold a {layout}")
    return layout


def _change_bit_depth(
    source: Source, viewpoints: Viewpoints, bit_depth: int
) -> tuple[Source, Viewpoints]:
    def rescale_view(view: Array) -> Array:
        return rescale_samples(view, source.bit_depth, bit_depth)

    result = source.derive(source.shape, lambda row, col: rescale_view(source.view(row, col)), "")
    result.bit_depth = bit_depth
    return result, replace(
        viewpoints, render_view=lambda row, col: rescale_view(viewpoints.render_view(row, col))
    )


def write_source(
    source: Source,
    viewpoints: Viewpoints,
    path: files.StrPath,
    options: WriteOptions,
    force: bool,
    progress: ProgressCallback | None,
) -> None:
    """Write `source` to `path`. The other parameters and the exceptions are those of `write`."""

    def track_items(items: Iterator[Any], item_count: int) -> Iterator[Any]:
        return track_progress(items, item_count, progress)

    layout = _resolve_layout(path, options.layout)
    suffix, output_path = get_output_suffix(path), Path(path)
    for name, required_layout in _LAYOUTS_BY_OPTION.items():
        if getattr(options, name) is not None and layout != required_layout:
            raise ArgumentError(
                f"{format_option_name(name)} applies only to a {required_layout}, "
                f"not to the layout {layout}"
            )
    check_output_depth(options.bit_depth, suffix, is_animation=layout == "sweep")
    if options.bit_depth and layout != "video":
        source, viewpoints = _change_bit_depth(source, viewpoints, int(options.bit_depth))
    if not suffix:
        write_directory(source, output_path, layout == "pleno", force, track_items)
        return
    files.InputFiles(source.input_paths).check_outputs([output_path])
    # Each order is its own inverse, so reading in it gives the sequence to write.
    views = track_items(
        read(source, order=options.order).iterate_views(), math.prod(source.shape[:2])
    )
    with files.create_file(output_path, force) as temporary_path:
        if layout in TILED_LAYOUTS:
            temporary_path.write_bytes(
                encode_tiled_image(source, viewpoints, output_path, layout, options, track_items)
            )
        elif layout == "video":
            write_video(temporary_path, suffix, views, source.bit_depth, options.bit_depth, False)
        elif layout == "sweep":
            frames = render_sweep(source, viewpoints, track_items)
            if suffix in ANIMATION_FORMATS:
                data = encode_animation(list(frames), suffix, FRAME_MILLISECONDS, source.meta)
                temporary_path.write_bytes(data)
            else:
                write_video(temporary_path, suffix, frames, 8, None, is_sweep=True)
        elif suffix == ".npy":
            write_npy(temporary_path, source.shape, source.dtype, views)
        else:
            write_hdf5(temporary_path, source, views)


def _create_nearest_viewpoints(source: Source) -> Viewpoints:
    locate_camera = source.locate_camera or (lambda row, col: (row, col))
    return Viewpoints(
        lambda row, col: source.view(round(row), round(col)),
        lambda row, col: locate_camera(round(row), round(col)),
    )


def write(
    field: SourceLike,
    path: files.StrPath,
    *,
    layout: str | None = None,
    grid: Grid | None = None,
    size: Grid | None = None,
    row: float | None = None,
    focus: float | None = None,
    order: str | None = None,
    bit_depth: int | None = None,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> None:
    """Write a whole light field as a directory, an image, an animation, a video or an array file.

    Args:
        field: A `LightField`, a `Source`, or anything else that `lfnf.read` accepts.
        path: The output. Its name implies the layout for a directory of PNG files, .npy, .h5,
            .y4m, .mp4, a .gif sweep, and a quilt named like `*_qs8x6a0.75.png`.
        layout: "pleno" for a directory; "lenslet", "mosaic", "quilt" or "sweep" for an image;
            "sweep" for a .mp4 file.
        grid: The rows and columns of a quilt's tiles.
        size: The height and width of a quilt, in pixels.
        row: The row of views that a quilt holds; by default the middle one.
        focus: The disparity, in pixels per view, that a quilt puts in the plane of the display.
        order: The order of a video's frames: "rows", "columns" or "serpentine".
        bit_depth: The depth to which the samples are scaled, 1 to 16.
        force: Whether to replace existing files.
        progress: Called as `progress(done, total)` after each view or frame.

    Raises:
        ArgumentError: The layout is ambiguous, or the format cannot hold the light field.
        AccessError: `path` cannot be written, is an input, or exists without `force`.
        SourceError: `field` cannot be read.
        LimitError: A tiled image would be too large.
        MissingExtraError: A video needs the `video` extra.
    """
    files.check_local_path(path, "path")
    options = WriteOptions(layout, grid, size, row, focus, order, bit_depth)
    if isinstance(field, str | os.PathLike) and is_lfnf_source(field):
        field = light_field.open(field)
    source = read_argument(field)
    if isinstance(field, light_field.LightField):
        viewpoints = Viewpoints(field.view, field.locate_camera)
    else:
        viewpoints = _create_nearest_viewpoints(source)
    with files.name_file_in_errors(path):
        write_source(source, viewpoints, path, options, force, progress)
