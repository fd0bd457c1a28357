"""Reading a sequence of frames, which decode only in order, as the views of a light field."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.indexing import get_sample_dtype
from lfnf.common.temporary_arrays import check_free_space, open_temporary_file
from lfnf.errors import SourceError
from lfnf.sources.arrays.file_arrays import compute_once
from lfnf.sources.consistency.check import check_views
from lfnf.sources.entries import Entry
from lfnf.sources.file_guard import FileGuard
from lfnf.sources.grids import infer_grid
from lfnf.sources.images.colour_profile import create_profile_meta
from lfnf.sources.images.decoding import ImageHeader, count_channels
from lfnf.sources.images.samples import resolve_image_depth
from lfnf.sources.options import ReadRequest
from lfnf.sources.source import Meta, Source
from lfnf.sources.tiled.names import parse_quilt_name
from lfnf.sources.transforms import SelectionPlan, plan_selection


@dataclass(frozen=True)
class Frames:
    """The frames of a file. `iterate` yields each as the `load` of a `Source` returns a view."""

    iterate: Callable[[], Iterator[Array]]
    shape: tuple[int, int, int]  # height, width, channels
    bit_depth: int
    guard: FileGuard
    origin: str
    meta: Meta = field(default_factory=dict)


def plan_frames(
    path: Entry, frame_count: int, frame_shape: tuple[int, ...], request: ReadRequest
) -> SelectionPlan:
    """Return the selection from the frames in `path`. Raises `SourceError` if no grid fits them."""
    if parse_quilt_name(path):
        raise SourceError(
            f"each frame of {path} is a quilt, which is a whole light field; "
            "extract one frame to an image with the same ending in its name"
        )
    description = f"{path} has {frame_count} frames"
    grid = request.options.get_stored_grid() or infer_grid(frame_count, description)
    if math.prod(grid) != frame_count:
        raise SourceError(f"{description}, which do not fit a grid of {grid[0]}x{grid[1]}")
    return plan_selection((*grid, *frame_shape), request)


def read_frames(path: Entry, frames: Frames, plan: SelectionPlan) -> Source:
    """Return the selection of `plan`. On first use it is copied to a temporary file."""
    grid = plan.grid[::-1] if plan.request.options.order == "columns" else plan.grid
    slots = {index: slot for slot, index in enumerate(sorted(plan.list_stored_indices()))}
    shape = (len(slots), *plan.crop_size, frames.shape[2])
    dtype = get_sample_dtype(frames.bit_depth)
    check_free_space(None, byte_count := math.prod(shape) * dtype.itemsize)

    def copy_frames() -> Array:
        frame_iterator = frames.iterate()

        def load_next_frame(row: int, col: int) -> Array:
            if (frame := next(frame_iterator, None)) is None or frame.shape != frames.shape:
                raise SourceError(
                    f"frame {row * grid[1] + col} of {path} is missing, "
                    "or differs from the first in size or channels"
                )
            return frame[plan.crop]

        sequence = Source((*grid, *shape[1:]), frames.bit_depth, load_next_frame)
        with open_temporary_file(None, byte_count) as file:
            for index in range(max(slots) + 1):
                if index in slots:
                    file.write(sequence.view(*divmod(index, grid[1])).tobytes())
                else:
                    load_next_frame(*divmod(index, grid[1]))
            file.flush()
            return np.memmap(file, dtype, "r", shape=shape)

    get_copy = compute_once(copy_frames)
    source = Source(
        (*grid, *shape[1:]),
        frames.bit_depth,
        lambda row, col: np.array(get_copy()[slots[row * grid[1] + col]]),
        frames.meta,
        frames.origin,
        frames.guard.get_paths(),
        plan.request.name,
    )
    return plan.apply_to(check_views(source, plan, slots, can_regrid=True))


def read_image_frames(header: ImageHeader, frame_count: int, request: ReadRequest) -> Source:
    """Return the `frame_count` frames or pages of the image `header`. Raises as `read` does."""
    shape = (*header.size, count_channels(header.is_colour, header.has_alpha))
    plan = plan_frames(header.path, frame_count, shape, request)
    bit_depth, convert_samples = resolve_image_depth(
        header, None, request, compute_once(header.read_samples), header.iterate_frames
    )
    frames = Frames(
        lambda: map(convert_samples, header.iterate_frames()),
        shape,
        bit_depth,
        header.guard,
        "the frames of an image",
        create_profile_meta(header.colour_profile),
    )
    return read_frames(header.path, frames, plan)
