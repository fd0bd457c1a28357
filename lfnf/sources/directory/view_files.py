"""The position of each file of a series in the grid, and the views that are missing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np

from lfnf.common.array_types import Array
from lfnf.errors import SourceError
from lfnf.sources.directory.file_names import Series
from lfnf.sources.entries import Entry
from lfnf.sources.grids import infer_grid
from lfnf.sources.options import Grid, ReadRequest
from lfnf.sources.transforms import plan_selection

MAX_LISTED_VIEWS = 3  # in an error message
MAX_SEARCHED_VIEWS = 1 << 16  # for a complete part to suggest


@dataclass(frozen=True)
class ViewFiles:
    """The files of a grid, some of whose views may be missing."""

    grid: Grid  # as stored
    paths: dict[int, Entry]  # by row-major index, in ascending order
    axes: Sequence[Sequence[object]]  # the numbers that the names have, or would have

    def format_indices(self, view_index: int) -> str:
        """Return the numbers in the name of the view at the row-major `view_index`."""
        indices = divmod(view_index, len(self.axes[-1]))[-len(self.axes) :]
        return ",".join(str(axis[index]) for axis, index in zip(self.axes, indices, strict=True))


def _extend_axis(axis: range, view_count: int, has_gaps: bool) -> range:
    """Return the numbers of `view_count` views, of which the files cover only `axis`."""
    centred_start = axis.start - (view_count - len(axis)) / 2 * axis.step
    if has_gaps and centred_start in (0, 1):  # as for a cross
        start = int(centred_start)
    elif axis.step == 1 and axis.start > 1 and axis[-1] <= view_count:
        start = int(axis[-1] == view_count)
    else:
        start = axis.start
    return range(start, start + view_count * axis.step, axis.step)


def arrange_files(
    series: Series, requested_grid: Grid | None, directory: Entry, grid_origin: str = ""
) -> ViewFiles:
    """Return `series` in `requested_grid`, else in the grid that its names or count imply.

    Raises `SourceError`, which names `directory` and any `grid_origin`, if the grid does not fit
    or is ambiguous.
    """
    axes, file_count = series.axes, len(series.paths)
    if len(axes) == 1 and requested_grid and math.prod(requested_grid) == file_count:
        # Nothing is missing, so the numbers may be uneven, as timestamps are.
        numbers = [number for (number,) in series.paths]
        return ViewFiles(requested_grid, dict(enumerate(series.paths.values())), [numbers])
    view_count = math.prod(map(len, axes))
    has_gaps = file_count < view_count
    if requested_grid:
        grid = requested_grid
    elif series.grid or (has_gaps and math.isqrt(view_count) ** 2 != view_count):
        grid = series.grid or (1, view_count)
    else:
        grid = infer_grid(view_count, f"{directory} has {view_count} numbered views")
    match axes:
        case [range() as axis] if view_count < math.prod(grid) and file_count > 1:
            axes = [_extend_axis(axis, math.prod(grid), has_gaps)]
        case _ if view_count != math.prod(grid) or (series.grid != grid and series.has_fixed_grid):
            raise SourceError(
                f"a grid of {grid[0]}x{grid[1]}{grid_origin} does not fit the "
                f"{'x'.join(str(len(axis)) for axis in axes)} views in {directory}"
            )
    paths = {
        axes[0].index(indices[0]) * len(axes[1]) + axes[1].index(indices[1])
        if len(axes) == 2
        else axes[0].index(indices[0]): path
        for indices, path in series.paths.items()
    }
    return ViewFiles(grid, dict(sorted(paths.items())), axes)


def _find_longest_run(flags: Array) -> range:
    runs = [list(run) for flag, run in groupby(range(len(flags)), flags.__getitem__) if flag]
    return max((range(run[0], run[-1] + 1) for run in runs), key=len, default=range(0))


def _suggest_selection(files: ViewFiles, request: ReadRequest) -> str:
    """Return the value of --views for the most complete rows or columns, or "" if none is."""
    if math.prod(files.grid) > MAX_SEARCHED_VIEWS:
        return ""
    plan = plan_selection((*files.grid, 1, 1, 1), request.replace_options(views=None, crop=None))
    is_present = np.isin(plan.list_stored_indices(), list(files.paths)).reshape(plan.grid)
    rows, cols = max(
        (_find_longest_run(is_present.all(1)), range(plan.grid[1])),
        (range(plan.grid[0]), _find_longest_run(is_present.all(0))),
        key=lambda ranges: len(ranges[0]) * len(ranges[1]),
    )
    return f"{rows.start}:{rows.stop},{cols.start}:{cols.stop}" if rows and cols else ""


def check_selection_exists(files: ViewFiles, request: ReadRequest, directory: Entry) -> None:
    """Raise `SourceError` if `request` selects a missing view, and `LimitError` if too many."""
    view_count = math.prod(files.grid)
    indices: Sequence[int] = range(view_count)
    if request.options.views or len(files.paths) == view_count:
        plan = plan_selection((*files.grid, 1, 1, 1), request.replace_options(crop=None))
        indices = plan.list_stored_indices()
    missing = list(
        islice((index for index in indices if index not in files.paths), MAX_LISTED_VIEWS)
    )
    if not missing:
        return
    missing_count = view_count - len(files.paths)
    selection = _suggest_selection(files, request)
    raise SourceError(
        f"{directory} lacks {missing_count} of {view_count} views, "
        f"{'numbered' if missing_count == len(missing) else 'such as those numbered'} "
        f"{' and '.join(map(files.format_indices, missing))}; "
        f"--views {selection or 'ROWS,COLS'} (views=) selects a complete part, "
        "and --pattern (pattern=) reads other numbers from the names"
    )
