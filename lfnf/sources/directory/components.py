"""JPEG Pleno's PGX layout, which stores each colour component in a directory of its own."""

import numpy as np

from lfnf.common.array_types import Array
from lfnf.errors import SourceError
from lfnf.sources.directory.file_names import group_images_by_pattern
from lfnf.sources.entries import Entry, list_visible_entries
from lfnf.sources.options import MATRIX_NAMES
from lfnf.sources.source import Source
from lfnf.sources.ycbcr import convert_to_rgb

_COMPONENT_DIRECTORY_NAMES = ("0", "1", "2")


def find_component_directories(directory: Entry) -> list[Entry]:
    """Return the subdirectories 0, 1 and 2 that exist, if the first holds PGX files, else []."""
    entries = [
        entry
        for entry in list_visible_entries(directory)
        if entry.name in _COMPONENT_DIRECTORY_NAMES
    ]
    groups = group_images_by_pattern(entries[0]) if entries and entries[0].is_dir() else []
    return entries if groups and groups[0][0].suffix.lower() == ".pgx" else []


def merge_components(components: list[Source], directory: Entry, matrix_name: str | None) -> Source:
    """Return three one-channel `components` as an RGB source. A single one is returned as it is.

    `matrix_name` is one of `MATRIX_NAMES`. Raises `SourceError`, which names `directory`, if it is
    None or the components do not match.
    """
    first = components[0]
    if len(components) == 1:
        return first
    formats = {(component.shape, component.bit_depth) for component in components}
    if len(components) != 3 or len(formats) > 1:
        raise SourceError(f"{directory} must hold 0/, 1/ and 2/, with views of one size and depth")
    if matrix_name is None:
        raise SourceError(
            f"{directory} holds PGX components, which do not declare their colour space; "
            f"give --matrix (matrix=): {', '.join(MATRIX_NAMES)}"
        )

    def load_view(row: int, col: int) -> Array:
        planes = [component.view(row, col) for component in components]
        samples = np.concatenate(planes, 2)
        if matrix_name == "rgb":
            return samples
        return convert_to_rgb(samples, matrix_name, first.bit_depth)

    return Source((*first.shape[:4], 3), first.bit_depth, load_view)
