"""The cost of random access: how much of a .lfnf file one view or one pixel needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

from lfnf.container.file_index import FileIndex
from lfnf.decoder.tensors.windows import Box, OutputWindows, get_tile_keys


@dataclass(frozen=True)
class AccessFractions:
    """The largest fraction of a file's bytes that one request needs, with the header and index."""

    view: float
    pixel: float


def _find_changes(get_value: Callable[[int], object], first: int, last: int) -> Iterator[int]:
    """Yield each position after `first` with a new value, given that no earlier value returns."""
    if get_value(first) == get_value(last):
        return
    if last - first == 1:
        yield last
        return
    middle = (first + last) // 2
    yield from _find_changes(get_value, first, middle)
    yield from _find_changes(get_value, middle, last)


def compute_access_fractions(file_index: FileIndex) -> AccessFractions:
    """Return the maxima over all views and pixels, for a reader that selects blocks by the header.

    A reader that first decodes a pixel's displacements may need less.
    """
    header, extents = file_index.header, file_index.block_extents
    windows = OutputWindows(header, header.program.colour)
    small_tensor_slots = {
        slot for index in header.small_tensors for slot in header.get_slots(index)
    }
    height, width = header.shape[2:4]
    view_box = (0, height - 1), (0, width - 1)

    def compute_fraction(box: Box) -> float:
        slots = set(small_tensor_slots)
        for key in get_tile_keys(windows.get_windows(box)):
            slots.update(range(header.get_slot(*key[:2]), header.get_slot(*key) + 1))
        block_bytes = sum(
            extents[slot].stop - extents[slot].start for slot in slots & extents.keys()
        )
        return (file_index.header_bytes + block_bytes) / file_index.file_bytes

    def list_line_tiles(axis: int, position: int) -> list[object]:
        """Return each window's tiles for a line of pixels, or else its side of the plane."""
        span = position, position
        box = (span, view_box[1]) if axis == 0 else (view_box[0], span)
        return [
            window.tile_keys or window.bounds[axis][0] > 0 for window in windows.get_windows(box)
        ]

    # The pixels between two changes along each axis all need the same tiles.
    ys, xs = (
        [0, *_find_changes(cache(partial(list_line_tiles, axis)), *view_box[axis])]
        for axis in (0, 1)
    )
    return AccessFractions(
        view=compute_fraction(view_box),
        pixel=max(compute_fraction(((y, y), (x, x))) for y, x in product(ys, xs)),
    )
