"""The interface between the code that plans a render and the back end that computes it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lfnf.common.array_types import Array, Floats, Ints
from lfnf.common.worker_pool import WorkerPool
from lfnf.container.header import Header
from lfnf.decoder.tensors.tile_store import TileDecoder, TileStore
from lfnf.decoder.tensors.windows import Box
from lfnf.program.ops import Sample, ValueIndex

type ViewPosition = Sequence[float]  # row and col, on or between the captured views
type Positions = NDArray[np.float64]  # ascending, along one axis, in pixels
type RenderedRays = tuple[Ints, Array]  # (n,) indices of rays, and their (n, channels) pixels

MAX_TASK_MULTIPLY_ADDS = 1 << 32  # gives a large network small tasks, so that it can be stopped
MIN_TASK_RAYS = 256  # however large the network


class RenderOutput(NamedTuple):
    """A value of the program to render, as float32 or as samples of an unsigned integer type."""

    value_index: ValueIndex
    channel_count: int
    dtype: np.dtype[Any]


class Patch(NamedTuple):
    """A lattice of pixels in one view, which is small enough to be one task."""

    view: ViewPosition
    ys: Positions
    xs: Positions


def get_max_task_rays(header: Header) -> int:
    """Return the most rays that one task may render."""
    # Planes are mixed once for a task, so sampling them does not count.
    ops = (op for op in header.program.ops if not isinstance(op, Sample))
    multiply_adds_per_ray = 1 + sum(op.count_multiply_adds(header.shape_context) for op in ops)
    return max(MAX_TASK_MULTIPLY_ADDS // multiply_adds_per_ray, MIN_TASK_RAYS)


class OutputRenderer(Protocol):
    """Renders one output of one file, and loads the tiles that it needs.

    Any thread may call any method. A valid file may overflow, which must raise no error or warning.
    """

    def render_patches(self, patches: Sequence[Patch], box: Box, shrink: int) -> Iterator[Array]:
        """Yield the (height, width, channels) pixels of each of `patches`, which lie in `box`.

        `shrink` selects the wavelet level.
        """

    def render_rays(self, rays: Floats) -> Iterator[RenderedRays]:
        """Yield the pixels of (n, 4) `rays` in any order. There is at least one ray."""

    def render_pixel(self, row: int, col: int, y: int, x: int) -> Array:
        """Return the (channels,) pixel of a captured view. The indices are within range."""


class RenderBackend(NamedTuple):
    """The arithmetic of decoding."""

    name: str
    default_thread_count: int
    max_patch_size: tuple[int, int]  # pixels; larger overflows the CPU cache, smaller adds aprons
    create_tile_decoder: Callable[[Header, WorkerPool], TileDecoder]
    create_renderer: Callable[[RenderOutput, TileStore, WorkerPool], OutputRenderer]
