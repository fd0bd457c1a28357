"""The grid of a sequence of views that does not declare one."""

import math

from lfnf.errors import SourceError
from lfnf.sources.options import Grid


def infer_grid(view_count: int, description: str) -> Grid:
    """Return a square grid for a square `view_count`, and one row for a prime one.

    Raises `SourceError`, which begins with `description`, for any other count.
    """
    edge_length = math.isqrt(view_count)
    if edge_length * edge_length == view_count:
        return edge_length, edge_length
    if all(view_count % factor for factor in range(2, edge_length + 1)):
        return 1, view_count
    raise SourceError(f"{description}, which fit more than one grid; give --grid ROWSxCOLS (grid=)")
