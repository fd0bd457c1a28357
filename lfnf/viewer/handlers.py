"""The handlers of the page's API requests. Each returns a JSON object or a `Frame`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from lfnf import metrics
from lfnf.common.array_types import Array, Shape
from lfnf.common.colour_spaces import get_peak
from lfnf.common.progress import CancelEvent
from lfnf.common.validation import check_number
from lfnf.errors import ArgumentError
from lfnf.metrics.psnr import compute_squared_errors, pool_psnr
from lfnf.metrics.similarity import SSIM_WINDOW_SIZE
from lfnf.viewer.scenes import JsonObject, Lens, Scene, ViewPosition, describe_scene

MAX_SHRINK = 256  # the largest downsampling factor; resolution.js has the same limit
MAX_APERTURE_VIEWS = 128  # averaged in a refocused image; frames.js has the same limit
MAX_EPI_VIEWS = 128  # a longer row or col of views is subsampled


@dataclass(frozen=True)
class Frame:
    """An image in its own sample type. The page converts it for display, and reads its pixels."""

    samples: Array  # (height, width, channels)
    bit_depth: int = 0  # 0 for float32 samples


@dataclass(frozen=True)
class ApiRequest:
    """One request. Reading a missing or out-of-range parameter raises `ArgumentError`."""

    parameters: Mapping[str, str]
    field_shape: Shape
    cancel: CancelEvent  # set when the page abandons the request

    def parse_number(
        self, name: str, minimum: float, maximum: float, default: float = math.nan
    ) -> float:
        """Return the parameter `name`, which is required unless it has a `default`."""
        try:
            value = float(self.parameters.get(name, default))
        except ValueError:
            value = math.nan
        return check_number(name, value, minimum, maximum)

    def _parse_coordinate(self, name: str) -> float:
        axis = ("row", "col", "y", "x").index(name)
        return self.parse_number(name, 0, self.field_shape[axis] - 1)

    @property
    def view_position(self) -> ViewPosition:
        return self._parse_coordinate("row"), self._parse_coordinate("col")

    @property
    def pixel(self) -> tuple[int, int]:
        return int(self._parse_coordinate("y")), int(self._parse_coordinate("x"))

    @property
    def shrink(self) -> int:
        return int(self.parse_number("shrink", 1, MAX_SHRINK, default=1))

    @property
    def lens(self) -> Lens | None:
        """None for a pinhole."""
        aperture = self.parse_number("aperture", 0, math.hypot(*self.field_shape[:2]), default=0)
        if aperture == 0:
            return None
        max_disparity = max(self.field_shape[2:4])
        disparity = self.parse_number("focus", -max_disparity, max_disparity)
        max_views = self.parse_number("views", 1, MAX_APERTURE_VIEWS, default=MAX_APERTURE_VIEWS)
        return Lens(disparity, aperture, int(max_views))


@dataclass(frozen=True)
class ApiHandlers:
    """The methods behind `ENDPOINTS`. Those that use `reference` raise `ArgumentError` if None."""

    scene: Scene
    reference: Scene | None
    display_name: str
    get_fetch_status: Callable[[], JsonObject]

    def get_info(self, request: ApiRequest) -> JsonObject:
        """Return the description of the scene with which the page starts."""
        info = describe_scene(self.scene, self.display_name)
        return info | {"hasReference": self.reference is not None, "hasEpis": True}

    def get_progress(self, request: ApiRequest) -> JsonObject:
        """Return the state of the download."""
        return self.get_fetch_status()

    def _get_reference(self) -> Scene:
        if self.reference is None:
            raise ArgumentError("this request requires --reference")
        return self.reference

    def _select_scene(self, request: ApiRequest) -> Scene:
        """Return the file, or one `side` of a wipe. Both sides are resampled by the same code."""
        match side := request.parameters.get("side"):
            case None:
                return self.scene
            case "file":
                return self.scene.get_captured_views()
            case "reference":
                return self._get_reference()
        raise ArgumentError(f'side must be "file" or "reference", not {side!r}')

    def _render_view_pair(self, request: ApiRequest) -> tuple[Array, Array, int, int]:
        """Return the views of the reference and of the scene, and then their bit depths."""
        reference = self._get_reference()
        channel_count = min(reference.shape[4], self.scene.shape[4])
        reference_view, test_view = (
            scene.render_view(request.view_position, 1, request.cancel)[..., :channel_count]
            for scene in (reference, self.scene)
        )
        return reference_view, test_view, reference.bit_depth, self.scene.bit_depth

    def render_colour(self, request: ApiRequest) -> Frame:
        """Return the view, refocused if the request has an aperture."""
        scene, position = self._select_scene(request), request.view_position
        if (lens := request.lens) is None:
            samples = scene.render_view(position, request.shrink, request.cancel)
        else:
            samples = scene.render_refocused(position, lens, request.shrink, request.cancel)
        return Frame(samples, scene.bit_depth)

    def render_disparity(self, request: ApiRequest) -> Frame:
        """Return the view's disparity, in pixels per view."""
        return Frame(self.scene.render_disparity(request.view_position, request.shrink)[..., None])

    def render_difference(self, request: ApiRequest) -> Frame:
        """Return the largest component error at each pixel, in the scene's code values."""
        errors = compute_squared_errors(*self._render_view_pair(request))
        return Frame(np.sqrt(errors.max(0))[..., None] * np.float32(get_peak(self.scene.bit_depth)))

    def score_view(self, request: ApiRequest) -> JsonObject:
        """Return the PSNR, SSIM and GMSD of one view against the reference."""
        reference, test, reference_depth, test_depth = self._render_view_pair(request)
        errors = compute_squared_errors(reference, test, reference_depth, test_depth)
        reference_luma = metrics.luma(reference, reference_depth, np.float32)
        test_luma = metrics.luma(test, test_depth, np.float32)
        fits_ssim_window = min(test_luma.shape) >= SSIM_WINDOW_SIZE
        return {
            "psnr": pool_psnr(errors.mean((1, 2))[None]),
            "ssim": metrics.ssim(reference_luma, test_luma) if fits_ssim_window else None,
            "gmsd": metrics.gmsd(reference_luma, test_luma),
        }

    def _render_epi(self, request: ApiRequest, grid_axis: int) -> Frame:
        """Return (views, length, channels), across the rows (`grid_axis` 0) or cols (1)."""
        scene = self._select_scene(request)
        grid_size, length = scene.shape[grid_axis], scene.shape[2 + grid_axis]
        view_indices = np.linspace(0, grid_size - 1, min(grid_size, MAX_EPI_VIEWS)).round()
        rays = np.tile([*request.view_position, *request.pixel], (len(view_indices), length, 1))
        rays[..., grid_axis], rays[..., 2 + grid_axis] = view_indices[:, None], np.arange(length)
        samples = scene.render_rays(rays.reshape(-1, 4))
        return Frame(samples.reshape(len(view_indices), length, -1), scene.bit_depth)

    def render_horizontal_epi(self, request: ApiRequest) -> Frame:
        """Return the (cols, width) EPI through the requested pixel."""
        return self._render_epi(request, 1)

    def render_vertical_epi(self, request: ApiRequest) -> Frame:
        """Return the (height, rows) EPI through the requested pixel."""
        frame = self._render_epi(request, 0)
        return Frame(frame.samples.swapaxes(0, 1), frame.bit_depth)


# The handler of each path under api/.
ENDPOINTS: dict[str, Callable[[ApiHandlers, ApiRequest], JsonObject | Frame]] = {
    "info": ApiHandlers.get_info,
    "progress": ApiHandlers.get_progress,
    "scores": ApiHandlers.score_view,
    "colour": ApiHandlers.render_colour,
    "disparity": ApiHandlers.render_disparity,
    "difference": ApiHandlers.render_difference,
    "epi_h": ApiHandlers.render_horizontal_epi,
    "epi_v": ApiHandlers.render_vertical_epi,
}
