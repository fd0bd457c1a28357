"""The verdict on the views of a source, as a message that names the cause and its flags."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from lfnf.common.array_types import Array
from lfnf.sources.consistency.comparison import ViewComparison
from lfnf.sources.consistency.readings import ABSENT, Reading, create_reading, generate_readings
from lfnf.sources.consistency.tiling import Tiling, find_other_tiling
from lfnf.sources.options import Grid, Options

MAX_LISTED_VIEWS = 4  # in a message
MAX_PATCH_PIXELS = 64 * 64  # of a view that one reflection, or the parallax, may fill
MIN_TILED_VIEWS = 3  # per axis; sensors and upscaling also leave a period of 2
MAX_BLANK_CONTRAST = 0.02  # of a tile that is padding, relative to the others
MIN_FILLED_CONTRAST = 0.5  # of the first tile; a lenslet camera darkens both ends


@dataclass(frozen=True)
class Arrangement:
    """How a reader arranged the stored views, and what its options could change."""

    grid: Grid  # as stored
    view_size: Grid
    options: Options
    selected_indices: Collection[int]
    name_view: Callable[[int], str]  # from its stored index
    can_regrid: bool  # --grid can give the same views another shape
    tiling_readings: Sequence[Reading]  # of a mosaic or quilt as the other
    may_have_channel_axis: bool  # an array without channels, whose axes were assumed
    get_sample_image: Callable[[], Array] | None  # if each view is a file that may be tiled

    @property
    def reading(self) -> Reading:
        order = "serpentine" if self.options.order == "serpentine" else "rows"
        return create_reading(math.prod(self.grid), self.grid[1], order)

    @property
    def has_small_views(self) -> bool:
        return math.prod(self.view_size) <= MAX_PATCH_PIXELS

    @property
    def ordered_grid(self) -> Grid:
        return self.grid[::-1] if self.options.order == "columns" else self.grid


def _format_grid(grid: Grid) -> str:
    return f"{grid[0]}x{grid[1]}"


def _list_views(indices: Sequence[int], arrangement: Arrangement) -> str:
    names = ", ".join(map(arrangement.name_view, indices[:MAX_LISTED_VIEWS]))
    other_count = len(indices) - MAX_LISTED_VIEWS
    return f"{names} and {other_count} more" if other_count > 0 else names


def _describe_reading(
    reading: Reading, is_transposed: bool, arrangement: Arrangement
) -> str | None:
    """Return the flags that select `reading`, or None if --order rows overrules it."""
    grid, order = reading.grid, reading.order
    if reading.tiling_flags:
        return f"the views fit a grid of {_format_grid(grid)}; give {reading.tiling_flags}"
    if is_transposed and order == "rows":
        grid = grid[::-1]
        order = "rows" if min(grid) == 1 and arrangement.can_regrid else "columns"
    if arrangement.options.order == "rows" and reading.grid == arrangement.grid:
        return None
    flags = []
    if grid != arrangement.ordered_grid and (arrangement.can_regrid or arrangement.options.grid):
        flags.append(f"--grid {_format_grid(grid)} (grid=)")
    if order != (arrangement.options.order or "rows"):
        flags.append(f"--order {order} (order=)")
    message = f"the views do not fit a grid of {_format_grid(arrangement.ordered_grid)}"
    message += " in this order" if grid == arrangement.ordered_grid else ""
    if absent_count := int((reading.indices == ABSENT).sum()):
        return (
            f"{message}, but one of {_format_grid(grid)} with {absent_count} missing "
            f"or {reading.grid[1] - absent_count} too many; "
            f"give {' and '.join(flags)} with --views (views=) for the complete part"
        )
    return f"{message}; give {' and '.join(flags)}"


def _diagnose_blank_tiles(views: ViewComparison, arrangement: Arrangement) -> str | None:
    view_count = math.prod(arrangement.grid)
    blank_indices = list(
        takewhile(
            lambda index: views.contrasts.get(index, 1) < MAX_BLANK_CONTRAST,
            reversed(range(view_count)),
        )
    )
    is_padded = arrangement.tiling_readings and views.contrasts.get(0, 0) > MIN_FILLED_CONTRAST
    if not is_padded or set(blank_indices).isdisjoint(arrangement.selected_indices):
        return None
    rows, cols = divmod(view_count - len(blank_indices), arrangement.grid[1])
    return (
        f"the last {len(blank_indices)} of the {view_count} tiles are blank; "
        f"give --views {f'0:{rows},:' if rows else f'0:1,0:{cols}'} (views=)"
    )


def _diagnose_channel_axis(views: ViewComparison, arrangement: Arrangement) -> str | None:
    for axis, axes in enumerate(("channel,view,y,x", "view,channel,y,x")):
        if (
            arrangement.may_have_channel_axis
            and arrangement.grid[axis] in (3, 4)
            and views.lacks_parallax(arrangement.reading, axis)
        ):
            return (
                f"axis {axis} of the array has no parallax, so it seems to hold the channels; "
                f"give --axes {axes} (axes=) and --grid ROWSxCOLS (grid=)"
            )
    return None


def _diagnose_grid(views: ViewComparison, arrangement: Arrangement) -> str | None:
    others: Iterable[Reading] = [
        *arrangement.tiling_readings,
        *generate_readings(arrangement.grid, arrangement.can_regrid),
    ]
    # An empty message accepts the views: --order rows has overruled the other reading.
    if reading := views.find_better_reading(arrangement.reading, others):
        return _describe_reading(reading, bool(views.is_transposed(reading)), arrangement) or ""
    return None


def _diagnose_tiled_views(views: ViewComparison, arrangement: Arrangement) -> str | None:
    """Only views without clear parallax are suspect, as a scene may be periodic itself."""
    if not arrangement.get_sample_image or views.is_transposed(arrangement.reading) is not None:
        return None
    tiling = find_other_tiling(arrangement.get_sample_image(), Tiling("mosaic", (1, 1)))
    if tiling is None or min(tiling.grid) < MIN_TILED_VIEWS:
        return None
    return (
        f"each image seems to be a whole light field; name one file, with {tiling.format_flags()}"
    )


def _diagnose_relation(views: ViewComparison, arrangement: Arrangement) -> str | None:
    if arrangement.has_small_views or not views.are_unrelated(arrangement.reading):
        return None
    return (
        "neighbouring views have nothing in common; check --layout and --grid, "
        "or if each image is a whole light field, name one file"
    )


def _diagnose_single_views(views: ViewComparison, arrangement: Arrangement) -> str | None:
    selected = arrangement.selected_indices
    for group in views.find_repeated_views():
        if len(indices := [index for index in group if index in selected]) > 1:
            return f"these views are identical: {_list_views(indices, arrangement)}"
    misplaced = views.find_misplaced_views(arrangement.reading)
    if indices := [index for index in misplaced if index in selected]:
        return (
            f"these views are out of place in a grid of {_format_grid(arrangement.ordered_grid)}: "
            f"{_list_views(indices, arrangement)}"
        )
    return None


def _diagnose_parallax(views: ViewComparison, arrangement: Arrangement) -> str | None:
    reading = arrangement.reading
    if arrangement.has_small_views and min(reading.grid) == 1:
        return None
    is_transposed = views.is_transposed(reading)
    if is_transposed is not None and is_transposed != (arrangement.options.order == "columns"):
        if reading.order == "serpentine" or arrangement.options.layout == "quilt":
            return "the scene moves vertically along a row of views"
        return _describe_reading(reading, is_transposed, arrangement)
    if views.has_irregular_motion(reading):
        return (
            "the scene moves in several directions between views, as in a video and unlike parallax"
        )
    return None


def diagnose_views(views: ViewComparison, arrangement: Arrangement) -> str | None:
    """Return what clearly contradicts `arrangement`, or None. Inconclusive evidence passes."""
    for diagnose in (
        _diagnose_blank_tiles,
        _diagnose_channel_axis,
        _diagnose_grid,
        _diagnose_tiled_views,
        _diagnose_relation,
        _diagnose_single_views,
        _diagnose_parallax,
    ):
        if (message := diagnose(views, arrangement)) is not None:
            return message or None
    return None
