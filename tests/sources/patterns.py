"""Small light fields for the tests of readers and writers."""

import functools

import numpy as np
from PIL import Image

from lfnf.sources.demo import DemoScene


def create_pattern(rows, cols, dtype=np.uint8, channels=3):
    """Return 5x7 views whose samples change if any axis is swapped or reversed."""
    row, col, y, x, channel = np.indices((rows, cols, 5, 7, channels))
    return ((row * 37 + col * 11 + y * 5 + x * 2 + channel * 50) % 256).astype(dtype)


def write_views(directory, views, format_name, **options):
    """Save each view as `format_name(index, row, col)`, and return `directory`."""
    directory.mkdir(exist_ok=True)
    for index, (row, col) in enumerate(np.ndindex(views.shape[:2])):
        Image.fromarray(views[row, col]).save(directory / format_name(index, row, col), **options)
    return directory


@functools.cache
def render_scene(rows, cols):
    """Return read-only 60x80 views with parallax and occlusions."""
    views = np.asarray(DemoScene((rows, cols), (60, 80), disparity=0.7).create_source())
    views.flags.writeable = False
    return views


def reverse_odd_rows(views):
    return np.stack([row[:: -1 if index % 2 else 1] for index, row in enumerate(views)])


def tile_lenslet(views):
    rows, _, height, _, channel_count = views.shape
    return np.einsum("rcyxk->yrxck", views).reshape(rows * height, -1, channel_count)


def tile_mosaic(views):
    return np.concatenate([np.concatenate(row, 1) for row in views])


def tile_quilt(views, rows, cols):
    return tile_mosaic(views.reshape(rows, cols, *views.shape[2:])[::-1])


def save_image(path, image):
    Image.fromarray(image).save(path)
    return path
