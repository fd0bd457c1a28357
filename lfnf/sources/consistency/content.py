"""The check that an image is a view, and not a depth map or a mask."""

import re

import numpy as np

from lfnf.common.array_types import Array
from lfnf.sources.consistency.check import refuse_views
from lfnf.sources.consistency.thumbnails import get_colour_channels
from lfnf.sources.consistency.tiling import sample_lines

MAX_SMOOTH_CURVATURE = 1.5  # second difference, in steps of 1/255 of the image's range
MIN_EDGE_CURVATURE = 12  # in the same steps
MAX_EDGE_FRACTION = 0.15  # of the pixels in a map
MAX_TEXTURE_FRACTION = 0.04  # of the pixels in a map, which are neither smooth nor an edge
_AUXILIARY_STEM = re.compile(  # of images that accompany the views
    r"depth|disp(?!lay)|mask|objectid|normal|preview|thumb|conf(idence|_|$)"
)


def is_auxiliary_name(name: str) -> bool:
    """Return whether `name` is that of a depth map, a mask or a preview."""
    return bool(_AUXILIARY_STEM.search(name.lower()))


def _is_textureless(view: Array) -> bool:
    """Return whether `view` consists of smooth regions with sharp edges between them."""
    lines = sample_lines(view, 1)
    curvature = np.abs(np.diff(lines, 2)) * 255 / (np.ptp(lines) + 1e-20)
    edge_fraction = np.mean(curvature >= MIN_EDGE_CURVATURE)
    texture_fraction = np.mean(curvature > MAX_SMOOTH_CURVATURE) - edge_fraction
    return bool(
        0 < edge_fraction < MAX_EDGE_FRACTION
        and texture_fraction < min(MAX_TEXTURE_FRACTION, 2 * edge_fraction)
    )


def check_not_auxiliary(view: Array, name: str) -> None:
    """Raise `SourceError` if two of these hold: `view` is grey, textureless, or named as a map."""
    has_auxiliary_name = is_auxiliary_name(name)
    colours = get_colour_channels(view)
    is_grey = bool((colours == colours[..., :1]).all())
    if (is_grey and has_auxiliary_name) or (
        (is_grey or has_auxiliary_name) and _is_textureless(view)
    ):
        refuse_views(
            f"{name} seems to be a depth map or a mask; "
            "select the views with --pattern (pattern=) or --dataset (dataset=)"
        )
