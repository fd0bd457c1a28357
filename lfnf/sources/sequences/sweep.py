"""Sweeps: animations in which the viewpoint moves around the grid."""

from collections.abc import Iterator

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.threads import map_in_parallel
from lfnf.sources.bit_depth import rescale_samples
from lfnf.sources.source import ProgressWrapper, Source, Viewpoints

FRAME_COUNT = 48  # of one loop
FRAME_MILLISECONDS = 50  # 20 frames per second


def render_sweep(
    source: Source, viewpoints: Viewpoints, track_progress: ProgressWrapper
) -> Iterator[Array]:
    """Yield 8-bit frames along the ellipse inscribed in the grid of `source`.

    For a single row or column the path is a line, traversed in both directions.
    """
    angles = np.linspace(0, 2 * np.pi, FRAME_COUNT, endpoint=False)
    unit_positions = (1 + np.stack([np.sin(angles), np.cos(angles)], 1)) / 2
    positions = (unit_positions * np.subtract(source.shape[:2], 1)).tolist()

    def render_frame(position: list[float]) -> Array:
        return rescale_samples(viewpoints.render_view(*position), source.bit_depth, 8)

    return track_progress(map_in_parallel(render_frame, positions), FRAME_COUNT)
