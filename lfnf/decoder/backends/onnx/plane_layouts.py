"""The memory layouts in which the lowered graphs read planes.

Each function accepts arrays, for rendering, and nodes, for the exported model.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lfnf.coding import wavelet
from lfnf.common.array_types import Array
from lfnf.decoder.backends.onnx.graph_builder import Node
from lfnf.decoder.tensors.windows import PlaneWindow


class SamplerInputs(NamedTuple):
    """Mixed planes, and the mapping from a (y, x) in pixels to a position on them."""

    planes: Array | Node  # (1, channels, 1, height * width)
    scale: Array | Node  # with `shift`, maps the first sample to 0 and the last to 1
    shift: Array | Node
    extent: Array | Node  # just below the last index, so that every position has a next sample
    width: Array | Node  # int32, in samples


def create_sampler_inputs[T: (Array, Node)](
    filters: wavelet.Filters[T], window: PlaneWindow, planes: T
) -> SamplerInputs:
    """Prepare the (channels, *window.shape) mixed `planes`, upsampled if the operation has taps."""
    origin: Array = window.origin
    spacing, taps = float(window.spacing), window.op.combined_taps
    if taps and not window.level:
        planes = wavelet.upsample_planes(filters, planes, taps)
        origin, spacing = origin + wavelet.get_apron_samples(taps) * spacing, spacing / 2
    extent = np.nextafter(np.array(planes.shape[1:], np.float32) - 1, 0)
    scale = 1 / (spacing * extent.astype(float))
    vectors = np.array([scale, -scale * origin, extent], np.float32)
    scale, shift, extent = vectors.reshape(3, 1, 2, 1, 1)
    flat_planes = planes.reshape(1, planes.shape[0], 1, -1)
    return SamplerInputs(flat_planes, scale, shift, extent, np.array(planes.shape[2], np.int32))


def get_expanded_shape(window: PlaneWindow, plane_count: int) -> tuple[int, ...]:
    """Return the shape of expanded planes. In both layouts, axis 1 indexes the planes.

    Planes with taps are gathered, so they are interleaved. The others are read by GridSample.
    """
    if window.op.taps:
        return math.prod(window.shape), plane_count
    return 1, plane_count, *window.shape


def arrange_expanded_planes[T: (Array, Node)](
    filters: wavelet.Filters[T], window: PlaneWindow, planes: T, transpose: Callable[[T], T]
) -> T:
    """Prefilter the (n, *window.shape) unmixed `planes`, and give them `get_expanded_shape`.

    `transpose` swaps the axes of a matrix.
    """
    plane_count = planes.shape[0]
    if not window.op.taps:
        return planes.reshape(*get_expanded_shape(window, plane_count))
    planes = wavelet.apply_prefilter(filters, planes, window.op.filter_stages[0])
    return transpose(planes.reshape(plane_count, -1))
