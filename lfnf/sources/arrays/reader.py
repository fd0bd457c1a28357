"""Reading any array, in memory or in a file, as a light field."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from lfnf.common.array_types import Array
from lfnf.common.indexing import AXIS_NAMES, ArrayLikeField, has_alpha
from lfnf.decoder.light_field import LightField
from lfnf.errors import SourceError
from lfnf.sources.arrays.axes import AXIS_ORDER, resolve_axes
from lfnf.sources.arrays.file_arrays import ArrayShape, FileArray, RechunkedArray, TransposedArray
from lfnf.sources.bit_depth import (
    AMBIGUOUS_ARRAY_BITS,
    get_storage_bits,
    infer_bit_depth,
    normalise_floats,
    resolve_bit_depth,
)
from lfnf.sources.consistency.check import check_views, is_check_enabled
from lfnf.sources.consistency.content import check_not_auxiliary
from lfnf.sources.options import ReadRequest
from lfnf.sources.sidecars import Sidecar
from lfnf.sources.source import Source
from lfnf.sources.transforms import plan_selection


class IndexableArray(Protocol):
    """An array that is read by indexing, such as an h5py dataset or a Zarr array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, key: Any, /) -> Any: ...


ArraySource = ArrayLikeField | IndexableArray | ArrayLike


def _get_backing_paths(array: Any) -> tuple[Path, ...]:
    """Return the files behind a light field, a numpy memmap or its view, or an h5py dataset."""
    if isinstance(array, ArrayLikeField):
        return array.input_paths
    if isinstance(array, FileArray):
        return array.guard.get_paths()
    if isinstance(array, np.memmap) and array.filename:
        return (Path(array.filename),)
    if isinstance(array, np.ndarray):
        return _get_backing_paths(array.base)
    filename = getattr(getattr(array, "file", None), "filename", None)
    if not isinstance(filename, str):
        return ()
    path = Path(filename).absolute()
    names = [name for name, _, _ in getattr(array, "external", None) or ()]
    if getattr(array, "is_virtual", False):
        names += [mapping.file_name for mapping in array.virtual_sources()]
    candidates = (directory / name for name in names for directory in (path.parent, Path.cwd()))
    return (path, *filter(Path.is_file, candidates))


def _convert_to_array(value: object) -> Any:
    """Return `value` itself if it has a numpy `dtype`, so that it is not loaded whole."""
    try:
        has_dtype = isinstance(getattr(value, "dtype", None), np.dtype)
        return value if has_dtype else np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SourceError(f"cannot read a {type(value).__name__} as a light field") from error


def _order_axes(array: Any, axes: tuple[str, ...]) -> Any:
    """Return `array`, whose axes are named `axes`, with them in lfnf's order."""
    order = tuple(axes.index(name) for name in AXIS_ORDER if name in axes)
    if order == tuple(sorted(order)):
        return array
    return array.transpose(order) if isinstance(array, FileArray) else TransposedArray(array, order)


def read_array(
    array_source: ArraySource | FileArray,
    request: ReadRequest,
    origin: str = "an array",
    *,
    dataset_name: str | None = None,
    may_have_weight: bool = False,
    sidecar: Sidecar | None = None,
    convert_view: Callable[[Array], Array] | None = None,
) -> Source:
    """Return a source that reads `array_source` one view at a time.

    Args:
        array_source: (rows, cols, height, width[, channels]), or (views, height, width[, channels])
            if the request has a grid; or any shape whose axes the request names.
        request: The caller's options.
        origin: The description of the layout, for `Source.origin`.
        dataset_name: The name of the array, if it was selected from a file that may hold others.
        may_have_weight: Whether a second or fourth channel is a weight to omit, instead of alpha.
        sidecar: The bit depth and metadata that the file declares.
        convert_view: Converts the stored samples of a view to those of `sidecar.bit_depth`.

    Raises:
        SourceError: The shape or type is not that of a light field, or the depth is ambiguous.
        LimitError: The selection is too large.
    """
    array = _convert_to_array(array_source)
    if array.dtype.kind not in "iuf":
        raise SourceError(f"samples must be integers or floats, not {array.dtype}")
    if isinstance(array, ArrayLikeField):  # which declares its layout
        request.options.reject_options("a light field", "axes")
        request = request.replace_options(check=False, axes=AXIS_NAMES)
        sidecar = Sidecar(array.bit_depth, dict(getattr(array, "meta", {})))
    sidecar, options = sidecar or Sidecar(), request.options
    axes = resolve_axes(tuple(array.shape), options)
    sizes = dict(zip(axes, array.shape, strict=True))
    view_counts = (sizes["view"],) if "view" in sizes else (sizes["row"], sizes["col"])
    height, width, stored_channel_count = sizes["y"], sizes["x"], sizes.get("channel", 1)
    rows, cols = options.get_stored_grid() or (sizes["row"], sizes["col"])
    if rows * cols != math.prod(view_counts):
        raise SourceError(
            f"a grid of {rows}x{cols} does not fit the array's {math.prod(view_counts)} views"
        )
    has_weight = may_have_weight and has_alpha(stored_channel_count)
    channel_count = stored_channel_count - 1 if has_weight else stored_channel_count

    plan = plan_selection((rows, cols, height, width, channel_count), request)
    storage_bits = sidecar.bit_depth if convert_view else get_storage_bits(array.dtype)
    bit_depth = resolve_bit_depth(request, storage_bits, sidecar.bit_depth)
    ordered, available_indices = _order_axes(array, axes), None
    if isinstance(ordered, FileArray):
        all_views = tuple(slice(0, count) for count in view_counts)
        view_window = plan.get_stored_bounds() if view_counts == (rows, cols) else all_views
        read_view = ordered.open_window(view_window, plan.crop)
        blocks = array.iterate_blocks()
        if isinstance(ordered, RechunkedArray) and view_window != all_views:
            available_indices = plan.list_stored_indices()
    else:
        crop = plan.crop if options.crop else ()

        def read_view(indices: ArrayShape, /) -> Array:
            return np.asarray(ordered[*indices, *crop])

        blocks = (np.asarray(ordered[indices]) for indices in np.ndindex(view_counts))

    def load_view(row: int, col: int) -> Array:
        view_index = row * cols + col
        indices = (view_index,) if len(view_counts) == 1 else divmod(view_index, view_counts[1])
        samples = read_view(indices).reshape(*plan.crop_size, stored_channel_count)
        samples = normalise_floats(samples[..., :channel_count], options.float_max)
        return convert_view(samples) if convert_view else samples

    # A source with a weight channel comes from the Light Field Toolbox, which scales to 16 bits.
    ambiguous_bits = 0 if has_weight else AMBIGUOUS_ARRAY_BITS
    source = Source(
        (rows, cols, *plan.crop_size, channel_count),
        bit_depth or infer_bit_depth(array.dtype, blocks, ambiguous_bits),
        load_view,
        sidecar.meta,
        f"{origin}, without its weight channel" if has_weight else origin,
        _get_backing_paths(array),
        request.name,
    )
    is_without_geometry = isinstance(array, LightField) and array.disparity_range is None
    if view_counts == (rows, cols) and not is_without_geometry:
        source.locate_camera = getattr(array, "locate_camera", None)
    if dataset_name is not None and channel_count == 1 and is_check_enabled(source, plan):
        middle_view = source.view(*plan.get_stored_index(*plan.middle_position))
        check_not_auxiliary(middle_view, dataset_name)
    may_have_channel_axis = options.axes is None and axes == ("row", "col", "y", "x")
    return plan.apply_to(
        check_views(
            source,
            plan,
            available_indices,
            can_regrid=True,
            may_have_channel_axis=may_have_channel_axis,
        )
    )
