"""Regular grids of pixels in some views, and their components."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lfnf.common.array_types import Ints
from lfnf.encoder.training.cpu_kernels import has_kernels, run_kernel
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.encoder.training.view_store import ViewStore
from lfnf.kernels.fitting.components import GridRecord, convert_grid
from lfnf.kernels.render.records import MAX_LANE_COUNT


def get_row_stride(width: int) -> int:
    """Return the length of a row of `width` rays, padded to whole vectors."""
    return math.ceil(width / MAX_LANE_COUNT) * MAX_LANE_COUNT


@dataclass(frozen=True)
class PixelGrids:
    """For each view, a grid of squares of pixels. A ray goes through the centre of each square."""

    view_indices: Ints
    corners: Ints  # (views, 2): the y and the x of the first pixel
    size: tuple[int, int]
    stride: int = 1
    shrink: int = 1  # the edge of a square

    @property
    def origins(self) -> np.ndarray:
        """The (views, 2) positions of the first rays."""
        return self.corners + (self.shrink - 1) / 2

    def create_positions(self, views: TrainingViews) -> Tensor:
        """Return (views, 2, h, w) of y and x."""
        ys, xs = (self.origins[:, [n]] + self.stride * np.arange(self.size[n]) for n in (0, 1))
        return views.create_pixel_positions(ys, xs)

    def load_components(
        self, views: TrainingViews, out: Tensor | None = None, store: ViewStore | None = None
    ) -> Tensor:
        """Return (views, components, h, row stride) of the squares' means, and then zeros.

        The samples are those of `store`; by default the source's.
        """
        (height, width), store = self.size, views.store if store is None else store
        if out is None:
            shape = len(self.view_indices), views.component_count, height, get_row_stride(width)
            out = torch.empty(shape, device=views.device)
        if has_kernels(out):
            self._convert_by_kernel(views, store, out)
            return out
        channels = views.upload_channels(np.stack([store[i] for i in self.view_indices]))
        means = F.avg_pool2d(channels, self.shrink, 1) if self.shrink > 1 else channels
        grids = [
            planes[:, y :: self.stride, x :: self.stride][:, :height, :width]
            for planes, (y, x) in zip(means, self.corners.tolist(), strict=True)
        ]
        components = views.convert_channels(torch.stack(grids))
        return out.copy_(F.pad(components, (0, out.shape[3] - width)))

    def _convert_by_kernel(self, views: TrainingViews, store: ViewStore, out: Tensor) -> None:
        curve, colour_count = views.transform.tone.working, views.transform.colour_channel_count
        gains = np.full(views.shape[4], 1 / (views.peak * self.shrink**2))
        gains[:colour_count] = (gains[0] / curve.white) ** (1 / curve.gamma)
        matrix = (views.transform.to_components * gains).astype(np.float32, order="C")
        for index, (top, left), planes in zip(
            self.view_indices, self.corners, out.numpy(), strict=True
        ):
            record = GridRecord(views.view_size[1], top, left, self.stride, self.shrink, *self.size)
            view = store[index]
            run_kernel(
                convert_grid,
                *(np.array(record), view.view(np.uint8), matrix, planes),
                sample_bytes=view.itemsize,
                channel_count=views.shape[4],
                root_count=colour_count if curve.gamma == 2 else 0,
            )


def create_full_grids(views: TrainingViews, view_indices: Ints) -> PixelGrids:
    """Return the grids of all pixels of these views."""
    return PixelGrids(view_indices, np.zeros((len(view_indices), 2), np.int64), views.view_size)
