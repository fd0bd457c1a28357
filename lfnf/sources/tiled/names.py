"""What the name of a tiled image declares."""

import re
from dataclasses import dataclass

from lfnf.sources.entries import Entry
from lfnf.sources.options import Grid

ASPECT_TOLERANCE = 0.02  # a name has two decimals, and displays' own quilts differ by this much
_QUILT_NAME = re.compile(r"[_-]qs([1-9]\d{0,3})x([1-9]\d{0,3})(?:a(\d{1,4}(?:\.\d+)?))?", re.I)
_QUILT_VIEW_ENDING = re.compile(r"_v\d{2,}$")  # of the single views that renderers leave


@dataclass(frozen=True)
class QuiltName:
    """The settings in a Looking Glass file name, such as a_qs8x6a0.75.png."""

    grid: Grid  # of tiles; the name has the columns first
    aspect_ratio: float | None  # the width of a view over its height, as it is displayed


def parse_quilt_name(path: Entry) -> QuiltName | None:
    """Return the quilt settings in the name of `path`, or None if it has none."""
    if not (match := _QUILT_NAME.search(path.stem)):
        return None
    return QuiltName((int(match[2]), int(match[1])), float(match[3] or 0) or None)


def is_quilt_view_name(path: Entry) -> bool:
    """Return whether `path` is named as one view of a quilt, such as a_qs8x6a0.75_v07.png."""
    return bool(parse_quilt_name(path) and _QUILT_VIEW_ENDING.search(path.stem))


def is_lenslet_name(path: Entry) -> bool:
    """Return whether `path` is named as Lytro's tools name a lenslet image."""
    return "eslf" in path.stem.lower()


def is_tiled_image_name(path: Entry) -> bool:
    """Return whether `path` is named as a whole quilt or lenslet image."""
    is_quilt = parse_quilt_name(path) is not None and not is_quilt_view_name(path)
    return is_quilt or path.stem.lower().endswith("eslf")
