"""Collection of a source's thumbnails, at opening and as its views are read, and their check."""

import math
import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn

from lfnf.common.array_types import Array
from lfnf.common.threads import map_in_parallel
from lfnf.errors import SourceError
from lfnf.sources.consistency.comparison import ViewComparison
from lfnf.sources.consistency.diagnosis import Arrangement, diagnose_views
from lfnf.sources.consistency.readings import Reading
from lfnf.sources.consistency.thumbnails import MIN_VIEW_PIXELS, create_thumbnail
from lfnf.sources.source import Source
from lfnf.sources.transforms import SelectionPlan

MAX_OPENING_PIXELS = 1 << 25  # decoded before `read` returns; the other views follow when read
MAX_COMPARED_VIEWS = 33 * 33  # the distances between them take quadratic time
MAX_STORED_VIEWS = 1 << 16  # of a grid that is checked


def refuse_views(diagnosis: str) -> NoReturn:
    """Raise `SourceError` with `diagnosis`, and the flag that overrules it."""
    raise SourceError(f"{diagnosis}; --no-check (check=False) skips this check")


def is_check_enabled(source: Source, plan: SelectionPlan) -> bool:
    """Return whether the options allow a check of `source`, and its views are large enough."""
    return plan.request.options.check is not False and min(source.shape[2:4]) >= MIN_VIEW_PIXELS


class _ThumbnailCollector:
    """Checks the thumbnails once it has all that it expects. A failure is then permanent."""

    def __init__(self, source: Source, arrangement: Arrangement) -> None:
        self._source, self._arrangement = source, arrangement
        self._thumbnails: dict[int, Array] = {}
        self._lock = threading.Lock()
        self._diagnosis: str | None = None
        self.pending_indices: set[int] = set()

    def add_view(self, index: int) -> None:
        """Read the view at `index`. Only a selected view has to be intact."""
        is_selected = index in self._arrangement.selected_indices
        with suppress(*([] if is_selected else [SourceError])):
            view = self._source.view(*divmod(index, self._source.shape[1]))
            self._thumbnails[index] = create_thumbnail(view)

    def check_thumbnails(self) -> None:
        """Raise `SourceError` if the thumbnails so far contradict the arrangement."""
        thumbnails = dict(sorted(self._thumbnails.items()))
        views = ViewComparison(thumbnails, math.prod(self._source.shape[:2]))
        if diagnosis := diagnose_views(views, self._arrangement):
            self._diagnosis = diagnosis
            refuse_views(diagnosis)

    def load_view(self, row: int, col: int) -> Array:
        """Return a view of the source, and check the source if it is the last that is pending."""
        view, index = self._source.view(row, col), row * self._source.shape[1] + col
        if index in self.pending_indices:
            thumbnail = create_thumbnail(view)
            with self._lock:
                self._thumbnails[index] = thumbnail
                self.pending_indices.discard(index)
                if not self.pending_indices:
                    self.check_thumbnails()
        if self._diagnosis:
            refuse_views(self._diagnosis)
        return view


def check_views(
    source: Source,
    plan: SelectionPlan,
    available_indices: Collection[int] | None = None,
    *,
    can_regrid: bool = False,
    tiling_readings: Sequence[Reading] = (),
    may_have_channel_axis: bool = False,
    may_be_tiled: bool = False,
) -> Source:
    """Return `source`, which is in its stored order, if its views are consistent.

    The views nearest the middle of the selection are read at once, up to `MAX_OPENING_PIXELS`. If
    that leaves selected views, the result checks again when the last of them is read.
    `available_indices` are the row-major indices that `source` can load, by default all. The
    keywords say what else the views could be: another grid, another tiling of one image, the
    channels of an array, or whole light fields. Raises `SourceError` with the diagnosis.
    """
    rows, cols, height, width, _ = source.shape
    if not is_check_enabled(source, plan) or rows * cols > MAX_STORED_VIEWS:
        return source

    def name_view(index: int) -> str:
        if path := source.view_paths.get(index):
            is_unique = sum(other.name == path.name for other in source.view_paths.values()) == 1
            return path.name if is_unique else str(path)
        return (
            f"view {index}" if min(rows, cols) == 1 else "view {},{}".format(*divmod(index, cols))
        )

    middle_row, middle_col = plan.get_stored_index(*plan.middle_position)
    selected_indices = set(plan.list_stored_indices())
    arrangement = Arrangement(
        (rows, cols),
        (height, width),
        plan.request.options,
        selected_indices,
        name_view,
        can_regrid,
        tiling_readings,
        may_have_channel_axis,
        partial(source.view, middle_row, middle_col) if may_be_tiled else None,
    )
    indices = sorted(
        range(rows * cols) if available_indices is None else available_indices,
        key=lambda index: abs(index - middle_row * cols - middle_col),
    )[:MAX_COMPARED_VIEWS]
    opening_count = max(MAX_OPENING_PIXELS // (height * width), 1)
    collector = _ThumbnailCollector(source, arrangement)
    list(map_in_parallel(collector.add_view, indices[:opening_count]))
    collector.check_thumbnails()
    collector.pending_indices = selected_indices.intersection(indices[opening_count:])
    if not collector.pending_indices:
        return source
    return source.derive(source.shape, collector.load_view, "")
