"""Adapters that give the viewer one interface to a .lfnf file and to any other source."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from lfnf.common.array_types import Array, Shape
from lfnf.common.cache import LruCache
from lfnf.common.colour_spaces import get_peak
from lfnf.common.html_images import apply_heat_map
from lfnf.common.progress import CancelEvent, ProgressTracker
from lfnf.common.threads import map_in_parallel
from lfnf.decoder.light_field import LightField
from lfnf.decoder.refocus import average_shifted_patches, compute_view_shifts, select_aperture_views
from lfnf.decoder.rendering.patches import RenderedPatch
from lfnf.errors import ArgumentError
from lfnf.sources import Source
from lfnf.sources.direction import MAX_VIEW_PIXELS, estimate_axis_directions
from lfnf.sources.source import CameraLocator

JsonObject = dict[str, Any]
ViewPosition = tuple[float, float]  # row and col, which may be fractional
VIEW_CACHE_BYTES = 1 << 29  # for the decoded views of a source
MAX_INTERACTIVE_MULTIPLY_ADDS = 2e9  # in a frame that renders without a noticeable delay
MAX_PARALLAX_FRACTION = 0.1  # of the view size, across the grid; assumed if there is no geometry
DIRECTION_SHRINK_FACTOR = 4  # the 14 views that give the axes' directions then cost one frame
HEAT_MAP_SIZE = 256  # colours


@dataclass(frozen=True)
class Lens:
    """The parameters of a refocused image."""

    disparity: float  # of the focal plane, in pixels per view
    aperture: float  # its radius, in views
    max_views: int  # averaged within the aperture


class Scene(Protocol):
    """A light field for display.

    An image is (height, width, channels) of `bit_depth` samples, downsampled by the factor
    `shrink`. A method may raise `CancelledError` once `cancel` is set.
    """

    shape: Shape
    bit_depth: int

    def render_view(self, position: ViewPosition, shrink: int, cancel: CancelEvent) -> Array:
        """Return the pinhole image at `position`."""

    def render_refocused(
        self, position: ViewPosition, lens: Lens, shrink: int, cancel: CancelEvent
    ) -> Array:
        """Return the image through `lens`, centred on `position`."""

    def render_rays(self, rays: Array) -> Array:
        """Return (n, channels) samples for (n, 4) rays of row, col, y and x."""

    def render_disparity(self, position: ViewPosition, shrink: int) -> Array:
        """Return (height, width) in pixels per view. Raises `ArgumentError` without geometry."""

    def locate_camera(self, row: int, col: int) -> Sequence[float]:
        """Return the y and x of a view's camera, in views, increasing downwards and rightwards."""

    def get_captured_views(self) -> Scene:
        """Return this scene as one that is resampled from its captured views, as a source is."""

    def get_scene_info(self) -> JsonObject:
        """Return the fields of `describe_scene` that depend on the type of scene."""


def _get_default_disparity_range(shape: Shape) -> tuple[float, float]:
    """Return the (minimum, maximum) disparity in pixels per view, for a scene without geometry."""
    maximum = MAX_PARALLAX_FRACTION * max(shape[2:4]) / max(max(shape[:2]) - 1, 1)
    return -maximum, maximum


def _get_axis_directions(scene: Scene) -> list[int]:
    """Return, for the rows and the cols, -1 if the cameras run upwards or leftwards, and else 1."""
    rows, cols = scene.shape[:2]
    top, bottom = (scene.locate_camera(row, cols // 2)[0] for row in (0, rows - 1))
    left, right = (scene.locate_camera(rows // 2, col)[1] for col in (0, cols - 1))
    return [-1 if bottom < top else 1, -1 if right < left else 1]


def describe_scene(scene: Scene, display_name: str) -> JsonObject:
    """Return the description with which the page starts."""
    info = scene.get_scene_info()
    return info | {
        "name": display_name,
        "shape": scene.shape,
        "bitDepth": scene.bit_depth,
        "axisDirections": _get_axis_directions(scene),
        "focusRange": info["disparityRange"] or _get_default_disparity_range(scene.shape),
        "heatMap": apply_heat_map((np.arange(HEAT_MAP_SIZE) + 0.5) / (HEAT_MAP_SIZE - 1)).tolist(),
    }


class PackedScene:
    """The `Scene` of a .lfnf file, rendered through the public decoder."""

    def __init__(self, field: LightField) -> None:
        self._field, self.shape, self.bit_depth = field, field.shape, field.bit_depth
        self._summary = field.info()
        # Only a network without planes is slow enough to need a reduced first frame.
        has_planes = any(tensor.transform == "wavelet" for tensor in self._summary.tensors)
        multiply_add_count = self._summary.operations_per_pixel * math.prod(self.shape[2:4])
        self.initial_shrink = (
            0 if has_planes else math.sqrt(multiply_add_count / MAX_INTERACTIVE_MULTIPLY_ADDS)
        )
        # A view of a file that is still arriving would be cached at its current quality.
        self._captured_views = SourceScene(
            self._create_source(1), self.locate_camera, VIEW_CACHE_BYTES if field.complete else 0
        )

    def _create_source(self, shrink: int) -> Source:
        rows, cols, height, width, channel_count = self.shape
        shape = rows, cols, -(-height // shrink), -(-width // shrink), channel_count
        return Source(shape, self.bit_depth, partial(self._field.view, shrink=shrink))

    @cached_property
    def _axis_signs(self) -> tuple[int, int]:
        """The factors that correct `LightField.locate_camera`, which needs geometry."""
        if self._field.disparity_range is not None:
            return 1, 1
        min_shrink = max(self.shape[2:4]) / MAX_VIEW_PIXELS
        shrink = math.ceil(max(min_shrink, DIRECTION_SHRINK_FACTOR * self.initial_shrink))
        return estimate_axis_directions(self._create_source(shrink))

    def render_view(self, position: ViewPosition, shrink: int, cancel: CancelEvent) -> Array:
        return self._field.view(*position, shrink=shrink, cancel=cancel)

    def render_refocused(
        self, position: ViewPosition, lens: Lens, shrink: int, cancel: CancelEvent
    ) -> Array:
        signs = {sign for sign, size in zip(self._axis_signs, self.shape, strict=False) if size > 1}
        if len(signs) > 1:  # no one disparity aligns both axes for the decoder
            return self._captured_views.render_refocused(position, lens, shrink, cancel)
        return self._field.refocus(
            min(signs, default=1) * lens.disparity,
            lens.aperture,
            centre=position,
            shrink=shrink,
            views=lens.max_views,
            cancel=cancel,
        )

    def render_rays(self, rays: Array) -> Array:
        return self._field.pixels(rays)

    def render_disparity(self, position: ViewPosition, shrink: int) -> Array:
        return self._field.disparity(*position, shrink=shrink)

    def locate_camera(self, row: int, col: int) -> Sequence[float]:
        return np.multiply(self._field.locate_camera(row, col), self._axis_signs).tolist()

    def get_captured_views(self) -> Scene:
        return self._captured_views

    def get_scene_info(self) -> JsonObject:
        summary = self._summary
        byte_counts = {"Colour": 0, "Geometry": 0, "Weights": 0, "Header": summary.header_bytes}
        for tensor in summary.tensors:
            plane_category = "Geometry" if tensor.required else "Colour"
            category = plane_category if tensor.transform == "wavelet" else "Weights"
            byte_counts[category] += tensor.bytes
        return {
            "meta": summary.meta,
            "bytes": summary.bytes,
            "bpp": summary.bpp,
            "bytesByCategory": byte_counts,
            "disparityRange": summary.disparity_range if "disparity" in summary.outputs else None,
            "initialShrink": self.initial_shrink,
        }


def _get_corner_weights(position: ViewPosition) -> dict[tuple[int, int], float]:
    """Return the bilinear weight of each of the one, two or four views around `position`."""
    rows, cols = ({math.floor(coordinate), math.ceil(coordinate)} for coordinate in position)
    return {
        (row, col): (1 - abs(row - position[0])) * (1 - abs(col - position[1]))
        for row in rows
        for col in cols
    }


class SourceScene:
    """The `Scene` of a source. It has no geometry, so intermediate views are bilinear blends."""

    def __init__(
        self,
        source: Source,
        locate_camera: CameraLocator | None = None,
        cache_bytes: int = VIEW_CACHE_BYTES,
    ) -> None:
        """`locate_camera` overrides that of `source`. With neither, it is estimated."""
        self._source, self.shape, self.bit_depth = source, source.shape, source.bit_depth
        self._view_cache = LruCache(cache_bytes)
        self._locate_camera = locate_camera or source.locate_camera or self._estimate_cameras()

    def _estimate_cameras(self) -> CameraLocator:
        cached_source = Source(self.shape, self.bit_depth, self._load_view)
        row_sign, col_sign = estimate_axis_directions(cached_source)
        return lambda row, col: (row_sign * row, col_sign * col)

    def locate_camera(self, row: int, col: int) -> Sequence[float]:
        return self._locate_camera(row, col)

    def _interpolate_camera(self, position: ViewPosition) -> Array:
        weights = _get_corner_weights(position)
        return np.dot([*weights.values()], [self.locate_camera(*corner) for corner in weights])

    def get_captured_views(self) -> Scene:
        return self

    def _load_view(self, row: int, col: int) -> Array:
        if (view := self._view_cache.get((row, col))) is None:
            view = np.ascontiguousarray(self._source.view(row, col))
            self._view_cache.put((row, col), view, view.nbytes)
        return view

    def render_view(self, position: ViewPosition, shrink: int, cancel: CancelEvent) -> Array:
        weights = _get_corner_weights(position)
        if len(weights) == 1:
            return self._load_view(*next(iter(weights)))[::shrink, ::shrink]
        total: Any = np.float32(0.5)  # so that the conversion to integers rounds
        views = map_in_parallel(lambda corner: self._load_view(*corner), weights)
        for weight, view in zip(weights.values(), views, strict=True):
            total = total + view[::shrink, ::shrink] * np.float32(weight)
        return np.asarray(total).clip(0, get_peak(self.bit_depth)).astype(self._source.dtype)

    def render_refocused(
        self, position: ViewPosition, lens: Lens, shrink: int, cancel: CancelEvent
    ) -> Array:
        """Shift each view to the nearest pixel, and average the results."""
        views = select_aperture_views(self.shape[:2], position, lens.aperture, lens.max_views)
        view_indices = views.round().astype(int).tolist()
        cameras = np.array([self.locate_camera(*view) for view in view_indices])
        offsets = cameras - self._interpolate_camera(position)
        shifts = compute_view_shifts(offsets, lens.disparity, self.shape)
        ys, xs = (np.arange(0, size, shrink, dtype=float) for size in self.shape[2:4])

        def load_shifted_view(index: int) -> RenderedPatch:
            view = self._load_view(*view_indices[index])
            for axis, positions in enumerate((ys, xs)):
                indices = np.rint(positions + shifts[index, axis]).astype(int)
                view = view.take(indices, axis, mode="clip")
            return RenderedPatch(index, np.s_[:, :], view)

        patches = map_in_parallel(load_shifted_view, range(len(views)))
        tracker = ProgressTracker(len(views) * len(ys) * len(xs), cancel=cancel)
        mean = average_shifted_patches(patches, (ys, xs), shifts, self.shape, tracker)
        return np.rint(mean).astype(self._source.dtype)

    def render_rays(self, rays: Array) -> Array:
        rows, cols, ys, xs = np.rint(rays).astype(int).T
        samples = np.empty((len(rays), self.shape[4]), self._source.dtype)
        view_indices = rows * self.shape[1] + cols

        def gather_samples(view_index: int) -> None:
            mask = view_indices == view_index
            samples[mask] = self._load_view(*divmod(view_index, self.shape[1]))[ys[mask], xs[mask]]

        list(map_in_parallel(gather_samples, np.unique(view_indices).tolist()))
        return samples

    def render_disparity(self, position: ViewPosition, shrink: int) -> Array:
        raise ArgumentError("disparity requires a .lfnf file, as other sources have no geometry")

    def get_scene_info(self) -> JsonObject:
        return {
            "meta": self._source.meta,
            "origin": self._source.origin,
            "disparityRange": None,
            "initialShrink": 1,
        }
