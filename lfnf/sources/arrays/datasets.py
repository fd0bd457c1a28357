"""Choice of the light field among the named arrays of an HDF5, MATLAB or .npz file."""

from collections.abc import Mapping
from pathlib import Path

from lfnf.errors import SourceError
from lfnf.sources.arrays.axes import TILED_ARRAY_HINT
from lfnf.sources.arrays.file_arrays import ArrayShape

DEFAULT_DATASET_NAME = "LF"  # as in the Light Field Toolbox and HCI 2013
MAX_LISTED_DATASETS = 8  # in an error message


def select_dataset(shapes: Mapping[str, ArrayShape], path: Path, requested_name: str | None) -> str:
    """Return `requested_name`, else `DEFAULT_DATASET_NAME`, else the only array of views.

    `shapes` has every array in the file `path`. Raises `SourceError` if the requested array is
    missing, or if there is no array of views or more than one.
    """
    candidates = [name for name, shape in shapes.items() if len(shape) in (4, 5)]
    candidates = candidates or [name for name, shape in shapes.items() if len(shape) == 3]
    listed_names = (candidates or list(shapes))[:MAX_LISTED_DATASETS]
    listing = ", ".join(f"{name} {shapes[name]}" for name in listed_names) or "none"
    if requested_name is not None:
        if (name := requested_name.strip("/")) not in shapes:
            raise SourceError(f"{path} has no array named {name}; it has {listing}")
        return name
    if not candidates:
        hint = TILED_ARRAY_HINT if any(len(shape) == 2 for shape in shapes.values()) else ""
        raise SourceError(f"{path} holds no array of views; it has {listing}{hint}")
    if DEFAULT_DATASET_NAME in candidates:
        return DEFAULT_DATASET_NAME
    if len(candidates) > 1:
        raise SourceError(f"{path} holds {listing}; choose one with --dataset NAME (dataset=)")
    return candidates[0]
