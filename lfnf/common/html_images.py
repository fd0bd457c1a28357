"""False-colour images, and images embedded in HTML."""

import base64

import imagecodecs
import numpy as np

from lfnf.common.array_types import Array

_HEAT_MAP_COLOURS = np.array(
    [[0, 0, 4], [87, 16, 110], [188, 55, 84], [249, 142, 9], [252, 255, 164]]
)


def apply_heat_map(fractions: Array) -> Array:
    """Return (..., 3) uint8 RGB for (...) `fractions`, from dark at 0 to bright at 1."""
    stops = np.linspace(0, 255, len(_HEAT_MAP_COLOURS))
    palette = np.stack([np.interp(range(256), stops, column) for column in _HEAT_MAP_COLOURS.T], 1)
    return palette.astype(np.uint8).take(
        (255 * np.nan_to_num(fractions).clip(0, 1)).astype(np.uint8), 0
    )


def format_image_tag(samples: Array, alt: str) -> str:
    """Return an <img> tag that embeds 8-bit `samples` as a PNG. `alt` is not escaped."""
    data = base64.b64encode(imagecodecs.png_encode(np.ascontiguousarray(samples, np.uint8)))
    return f'<img alt="{alt}" title="{alt}" src="data:image/png;base64,{data.decode()}">'
