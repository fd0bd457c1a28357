"""Reordering, flipping, selection and cropping of a source's views."""

from dataclasses import dataclass
from itertools import starmap

import numpy as np

from lfnf.common.array_types import Array
from lfnf.errors import ArgumentError, LimitError
from lfnf.sources.images.decoding import MAX_IMAGE_PIXELS
from lfnf.sources.options import Grid, Ranges, ReadRequest, format_option_name
from lfnf.sources.scaling import get_scaled_size, scale_views
from lfnf.sources.source import Source

MAX_SCALED_DIMENSION = 1 << 20  # pixels, before scaling
_ORDER_DESCRIPTIONS = {"columns": "column by column", "serpentine": "in serpentine order"}


def _format_ranges(slices: Ranges) -> str:
    """Return `slices` as a flag has them, such as "0:9:2,:100"."""
    return ",".join(
        ":".join(
            "" if bound is None else str(bound) for bound in (span.start, span.stop, span.step)
        ).removesuffix(":")
        for span in slices
    )


def _resolve_ranges(name: str, slices: Ranges, sizes: tuple[int, ...]) -> list[range]:
    ranges = [range(size)[span] for span, size in zip(slices, sizes, strict=True)]
    is_outside = any(
        abs(bound or 0) > size
        for span, size in zip(slices, sizes, strict=True)
        for bound in (span.start, span.stop)
    )
    if is_outside or not all(ranges):
        raise ArgumentError(
            f"{format_option_name(name)} {_format_ranges(slices)} is empty or lies outside "
            f"the {sizes[0]}x{sizes[1]} {'grid' if name == 'views' else 'view'}"
        )
    return ranges


def _resolve_views(views: Grid | Ranges | None, grid: Grid) -> list[range]:
    match views:
        case (slice() as rows, slice() as cols):
            return _resolve_ranges("views", (rows, cols), grid)
        case (int() as row_count, int() as column_count):
            if row_count > grid[0] or column_count > grid[1]:
                raise ArgumentError(
                    f"{format_option_name('views')} {row_count}x{column_count} is larger than "
                    f"the {grid[0]}x{grid[1]} grid"
                )
            return [
                range((size - count) // 2, (size + count) // 2)
                for count, size in zip((row_count, column_count), grid, strict=True)
            ]
    return [range(size) for size in grid]


@dataclass(frozen=True)
class SelectionPlan:
    """The views and pixels that a request selects. It takes constant memory for any source."""

    request: ReadRequest
    grid: Grid  # after `order`
    view_ranges: list[range]  # of rows and cols, after `order` and `flip`
    crop: Ranges  # with explicit bounds

    @property
    def crop_size(self) -> tuple[int, ...]:
        """The height and width of `crop`."""
        return tuple(span.stop - span.start for span in self.crop)

    @property
    def middle_position(self) -> Grid:
        """The row and col of the middle view of the selection."""
        return len(self.view_ranges[0]) // 2, len(self.view_ranges[1]) // 2

    def get_stored_index(self, row: int, col: int) -> Grid:
        """Return the position in the stored grid of the selected view at `row` and `col`."""
        options, last_row, last_col = self.request.options, self.grid[0] - 1, self.grid[1] - 1
        row, col = self.view_ranges[0][row], self.view_ranges[1][col]
        if options.flip in ("rows", "both"):
            row = last_row - row
        if (options.flip in ("cols", "both")) != self.request.has_reversed_columns:
            col = last_col - col
        if options.order == "serpentine" and row % 2:
            col = last_col - col
        return (col, row) if options.order == "columns" else (row, col)

    def list_stored_indices(self) -> list[int]:
        """Return the row-major index in the stored grid of each selected view."""
        stored_cols = self.grid[0 if self.request.options.order == "columns" else 1]
        positions = np.ndindex(*map(len, self.view_ranges))
        return [row * stored_cols + col for row, col in starmap(self.get_stored_index, positions)]

    def get_stored_bounds(self) -> Ranges:
        """Return the smallest window of the stored grid that holds all the selected views."""
        row_count = len(self.view_ranges[0])
        rows = {0, min(1, row_count - 1), row_count - 1}  # with both directions of a serpentine
        stored_rows, stored_cols = zip(
            *(self.get_stored_index(row, col) for row in rows for col in (0, -1)), strict=True
        )
        return (
            slice(min(stored_rows), max(stored_rows) + 1),
            slice(min(stored_cols), max(stored_cols) + 1),
        )

    def apply_to(self, source: Source) -> Source:
        """Order, flip, select, crop and scale `source`, which its reader may have cropped."""
        options = self.request.options
        descriptions = [_ORDER_DESCRIPTIONS.get(options.order or "")]
        selection_record: dict[str, object] = {}
        if self.request.has_reversed_columns:
            descriptions.append("cols reversed")
        if options.flip:
            selection_record["flip"] = options.flip
            descriptions.append(f"{options.flip.replace('both', 'rows and cols')} reversed")
        if options.views:
            selection_record["views"] = [
                [span.start, span.stop, span.step] for span in self.view_ranges
            ]
            descriptions.append(f"of {self.grid[0]}x{self.grid[1]}")
        if options.crop:
            selection_record["crop"] = [[span.start, span.stop] for span in self.crop]
            descriptions.append("cropped")
        crop = () if source.shape[2:4] == self.crop_size else self.crop

        def load_view(row: int, col: int) -> Array:
            return source.view(*self.get_stored_index(row, col))[crop]

        result = source
        if description := ", ".join(filter(None, descriptions)):
            shape = (*map(len, self.view_ranges), *self.crop_size, source.shape[4])
            result = source.derive(shape, load_view, description)
            if locate := source.locate_camera:
                result.locate_camera = lambda row, col: locate(*self.get_stored_index(row, col))
            elif options.flip:  # the caller has settled the directions
                result.locate_camera = lambda row, col: (row, col)
        if options.scale is not None and options.scale != 1:
            result = scale_views(result, options.scale)
            selection_record["scale"] = options.scale
        if selection_record and isinstance(camera := result.meta.get("camera"), dict):
            # The camera parameters describe the capture, so record each later selection.
            result.meta["camera"] = camera | {
                "selections": [*camera.get("selections", []), selection_record]
            }
        return result


def plan_selection(stored_shape: tuple[int, ...], request: ReadRequest) -> SelectionPlan:
    """Resolve `request` against a declared shape, and enforce the limits on the result.

    `stored_shape` is (rows, cols, height, width, channels) before `order` is applied. Every reader
    calls this before it decodes or copies any sample. Raises `ArgumentError` for a range outside
    the source, and `LimitError` if the selection is too large.
    """
    rows, cols, height, width, channels = stored_shape
    options = request.options
    grid = (cols, rows) if options.order == "columns" else (rows, cols)
    view_ranges = _resolve_views(options.views, grid)
    ys, xs = _resolve_ranges("crop", options.crop or np.s_[:, :], (height, width))
    scale = options.scale or 1
    scaled_size = (get_scaled_size(len(span), scale) for span in (ys, xs))
    shape = (*map(len, view_ranges), *scaled_size, channels)
    for check_shape in request.shape_checks:
        try:
            check_shape(shape)
        except LimitError as error:
            raise LimitError(f"{error}; --views, --crop or --scale selects a subset") from error
    if scale != 1 and (
        len(ys) * len(xs) > MAX_IMAGE_PIXELS or max(len(ys), len(xs)) > MAX_SCALED_DIMENSION
    ):
        raise LimitError(
            f"{format_option_name('scale')} takes views of at most {MAX_IMAGE_PIXELS:,} pixels "
            f"and {MAX_SCALED_DIMENSION:,} per axis, not {len(ys)}x{len(xs)}; "
            f"add {format_option_name('crop')}"
        )
    crop = slice(ys.start, ys.stop), slice(xs.start, xs.stop)
    return SelectionPlan(request, grid, view_ranges, crop)
