"""Thumbnails of views, and the measurements that compare them."""

import math
from dataclasses import dataclass

import numpy as np

from lfnf.common.array_types import Array

THUMBNAIL_PIXELS = 64  # per axis of a square view's thumbnail, roughly
MIN_VIEW_PIXELS = 24  # per axis; a smaller view has too little detail to check
WINDOW_PIXELS = 8  # per axis of a window that has one shift
MIN_CORNER_RATIO = 0.1  # of a window's squared gradient in its weakest direction, to the total
MIN_CORNER_GRADIENT = 0.4  # sample values per pixel in that direction; less may be rounding
DIRECTION_COUNT = 12  # of motion, over half a turn


def get_colour_channels(image: Array) -> Array:
    """Return the (height, width, channels) `image` without its alpha."""
    return image[..., : 3 if image.shape[2] > 2 else 1]


def average_blocks(images: Array, edge_length: int) -> Array:
    """Return the means of square blocks in the last two axes of `images`."""
    height, width = (size // edge_length for size in images.shape[-2:])
    cropped = images[..., : height * edge_length, : width * edge_length]
    rows = cropped.reshape(*images.shape[:-2], height, edge_length, -1).sum(-2)
    return rows.reshape(*rows.shape[:-1], width, edge_length).sum(-1) / edge_length**2


def create_thumbnail(view: Array) -> Array:
    """Return a grey float32 copy of the (height, width, channels) `view`, averaged in blocks."""
    height, width, channel_count = view.shape
    factor = round(math.sqrt(height * width) / THUMBNAIL_PIXELS)
    factor = max(min(factor, min(height, width) // MIN_VIEW_PIXELS), 1)
    height, width = height // factor, width // factor
    # Rows are summed first, so that no float copy has the view's full size.
    rows = view[: height * factor, : width * factor].reshape(height, factor, -1, channel_count)
    colours = get_colour_channels(rows.sum(1, dtype=np.float32))
    return colours.reshape(height, width, -1).mean(2)


def normalise_thumbnails(thumbnails: Array) -> Array:
    """Return (n, height, width) `thumbnails` with mean 0 and norm 1, so exposure has no effect."""
    centred = thumbnails - thumbnails.mean((1, 2), keepdims=True, dtype=np.float64)
    return centred / (np.sqrt(np.square(centred).sum((1, 2), keepdims=True)) + 1e-12)


def measure_distances(thumbnails: Array) -> Array:
    """Return (n, n) distances, each 1 minus a correlation. It grows as a small shift squared."""
    vectors = normalise_thumbnails(thumbnails).reshape(-1, math.prod(thumbnails.shape[1:]))
    return np.maximum(1 - vectors @ vectors.T, 0)


def measure_smoothness(thumbnails: Array) -> float:
    """Return the median correlation of adjacent pixels: near 1 in an image, and 0 in noise."""
    images = normalise_thumbnails(thumbnails)
    return float(np.median((images[:, 1:] * images[:, :-1]).sum((1, 2))))


def count_corners(thumbnails: Array) -> Array:
    """Return, for each thumbnail, its windows with detail in two directions.

    Without them, as in a flat area or along one edge, many different shifts look alike.
    """
    y_gradient, x_gradient = np.gradient(thumbnails, axis=(1, 2))
    yy, yx, xx = (
        average_blocks(product, WINDOW_PIXELS)
        for product in (y_gradient**2, y_gradient * x_gradient, x_gradient**2)
    )
    min_eigenvalues = (yy + xx) / 2 - np.hypot((yy - xx) / 2, yx)
    is_corner = min_eigenvalues > np.maximum(MIN_CORNER_RATIO * (yy + xx), MIN_CORNER_GRADIENT**2)
    return is_corner.sum((1, 2))


def measure_matches(first: Array, second: Array) -> Array:
    """Return, for each pair of (n, height, width) thumbnails, how well their detail matches.

    It is the correlation of their gradients at the best shift: 1 for a shifted copy, and near 0
    for unrelated images.
    """
    size = first.shape[1:]
    products = []
    for axis in (1, 2):
        gradients = (normalise_thumbnails(np.diff(images, axis=axis)) for images in (first, second))
        spectrum, other_spectrum = (np.fft.rfft2(gradient, size) for gradient in gradients)
        products.append(spectrum * other_spectrum.conj())
    return np.fft.irfft2(np.mean(products, 0), size).max((1, 2))


@dataclass(frozen=True)
class Motion:
    """How far local shifts account for the differences within pairs of thumbnails."""

    explained_fraction: float  # of the squared differences, by shifts in any direction
    direction_fractions: Array  # of that, by shifts in one direction, from horizontal on

    @property
    def horizontal_fraction(self) -> float:
        return float(self.direction_fractions[0])

    @property
    def vertical_fraction(self) -> float:
        return float(self.direction_fractions[DIRECTION_COUNT // 2])


def _fit_motion(first: Array, second: Array) -> Motion:
    """Fit one Lucas-Kanade shift to each window: in any direction, and in each fixed one."""
    first, second = normalise_thumbnails(first), normalise_thumbnails(second)
    y_gradient, x_gradient = np.gradient((first + second) / 2, axis=(1, 2))
    difference = first - second
    # The normal equations of each window are [[yy, yx], [yx, xx]] @ shift = [yt, xt].
    yy, yx, xx, yt, xt, tt = (
        average_blocks(left * right, WINDOW_PIXELS).reshape(len(first), -1, 1)
        for left, right in (
            (y_gradient, y_gradient),
            (y_gradient, x_gradient),
            (x_gradient, x_gradient),
            (y_gradient, difference),
            (x_gradient, difference),
            (difference, difference),
        )
    )
    angles = np.linspace(0, np.pi, DIRECTION_COUNT, endpoint=False)
    y, x = np.sin(angles), np.cos(angles)
    explained = (y * yt + x * xt) ** 2 / (y * y * yy + 2 * y * x * yx + x * x * xx + 1e-20)
    explained /= tt.sum(1, keepdims=True) * len(first) + 1e-20  # each pair has the same weight
    total = explained.max(2).sum()
    return Motion(float(total), explained.sum((0, 1)) / (total + 1e-20))


def measure_motion(first: Array, second: Array) -> Motion:
    """Return the motion within pairs of (n, height, width) thumbnails, at the scale that fits."""
    factors = [
        factor for factor in (1, 2, 4) if min(first.shape[1:]) >= 1.5 * WINDOW_PIXELS * factor
    ]
    motions = (
        _fit_motion(average_blocks(first, factor), average_blocks(second, factor))
        for factor in factors
    )
    return max(motions, key=lambda motion: motion.explained_fraction)
