"""Conversion of premultiplied alpha to straight alpha, which every source has."""

import numpy as np

from lfnf.common.array_types import Array


def unpremultiply_alpha(image: Array, peak: float) -> Array:
    """Return the (height, width, channels) `image` with straight alpha. `peak` is opaque."""
    alpha = image[..., -1:]
    colours = image[..., :-1] * np.float64(peak) / np.where(alpha > 0, alpha, peak)
    # Rounding, or light that a transparent surface emits, must not exceed the range.
    colours = np.minimum(colours, np.maximum(image[..., :-1], peak))
    if image.dtype.kind != "f":
        colours = np.rint(colours)
    return np.concatenate([colours.astype(image.dtype), alpha], 2)
