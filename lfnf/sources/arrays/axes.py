"""The meaning of an array's axes: given by `--axes`, or assumed if its shape allows."""

from lfnf.container.limits import Limits
from lfnf.errors import SourceError
from lfnf.sources.arrays.file_arrays import ArrayShape
from lfnf.sources.options import Options

AXIS_ORDER = ("view", "row", "col", "y", "x", "channel")  # lfnf's own
MIN_IMAGE_PIXELS = 20  # per axis; a shorter axis more likely indexes views
MIN_ROW_VIEW_PIXELS = 8  # per axis of the views in one row or column, to be taken as such
TILED_ARRAY_HINT = "; to read a mosaic or lenslet image with --layout, save it as a PNG or TIFF"
_CONVENTIONS = (  # of other programs; each may lack the channel
    "y,x,row,col,channel",
    "y,x,channel,row,col",
    "row,col,channel,y,x",
    "channel,row,col,y,x",
    "channel,x,y,col,row",
    "row,y,col,x,channel",
    "y,row,x,col,channel",
    "y,x,channel,view",
    "y,x,view,channel",
    "view,channel,y,x",
    "channel,x,y,view",
)


def _suggest_axes(shape: ArrayShape) -> list[str]:
    """Return the conventions in which the two longest axes of `shape` are y and x."""
    conventions = [text.split(",") for text in _CONVENTIONS]
    conventions += [[name for name in axes if name != "channel"] for axes in conventions]
    suggestions = []
    for axes in conventions:
        sizes = dict(zip(axes, shape, strict=False))
        has_rank = len(axes) == len(shape) and sizes.get("channel", 1) <= 4
        if has_rank and sorted([sizes["y"], sizes["x"]]) == sorted(shape)[-2:]:
            suggestions.append(",".join(axes))
    return list(dict.fromkeys(suggestions))


def _has_plausible_views(sizes: dict[str, int]) -> bool:
    """Return whether y and x could be the axes of an image, given the sizes of the others."""
    min_pixels, second_longest = min(sizes["y"], sizes["x"]), sorted(sizes.values())[-2]
    is_line = min(sizes.get("row", 1), sizes.get("col", 1)) == 1
    return second_longest < max(MIN_IMAGE_PIXELS, 2 * min_pixels) or (
        is_line and min_pixels >= MIN_ROW_VIEW_PIXELS
    )


def resolve_axes(shape: ArrayShape, options: Options) -> tuple[str, ...]:
    """Return the name of each axis of `shape`. Raises `SourceError` if they are in doubt."""
    description = f"an array of shape {shape}"
    if options.axes is not None:
        sizes = dict(zip(options.axes, shape, strict=False))
        if len(options.axes) != len(shape) or sizes.get("channel", 1) > 4 or 0 in shape:
            raise SourceError(
                f"--axes (axes=) {','.join(options.axes)} does not fit {description}; "
                "it names every axis, and there are 1 to 4 channels"
            )
        axes = options.axes
    else:
        description += " does not look like (rows, cols, height, width, 1 to 4 channels)"
        if len(shape) not in (3, 4, 5) or 0 in shape:
            raise SourceError(description + (TILED_ARRAY_HINT if len(shape) == 2 else ""))
        is_view_list = len(shape) == 3 or (len(shape) == 4 and shape[3] <= 4)
        axes = (*(["view"] if is_view_list else ["row", "col"]), "y", "x", "channel")[: len(shape)]
        sizes = dict(zip(axes, shape, strict=True))
        if sizes.get("channel", 1) > 4 or not _has_plausible_views(sizes):
            suggestions = " or ".join(_suggest_axes(shape)) or ",".join(axes)
            if max(shape) > max(Limits().side, Limits().views // sorted(shape)[-2]):
                description += ", and is over a limit in any order"
            raise SourceError(
                f"{description}; name its axes with --axes (axes=), as in {suggestions}"
            )
    if "view" in axes and options.grid is None:
        raise SourceError(
            f"{description}{';' if options.axes is None else ' has one axis of views;'} "
            "for a list of views, give --grid ROWSxCOLS (grid=)"
        )
    return axes
