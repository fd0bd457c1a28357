"""The views to fit, as tensors of components on the device."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from lfnf.common.array_types import Array, Ints, Shape
from lfnf.common.colour_spaces import get_peak
from lfnf.encoder.training.colour_transform import ColourTransform, choose_colour_transform
from lfnf.encoder.training.devices import upload_array, upload_floats
from lfnf.encoder.training.view_store import ViewStore
from lfnf.sources import Source
from lfnf.writer.quantised_model import FieldInfo


@dataclass(frozen=True)
class TrainingViews:
    """Views are indexed row by row. The *fitted* views are those that are not blank."""

    store: ViewStore
    field: FieldInfo
    transform: ColourTransform
    device: torch.device

    @property
    def shape(self) -> Shape:
        return self.field.shape

    @property
    def grid(self) -> tuple[int, int]:
        return self.shape[0], self.shape[1]

    @property
    def view_size(self) -> tuple[int, int]:
        return self.shape[2], self.shape[3]

    @property
    def view_count(self) -> int:
        return math.prod(self.grid)

    @property
    def component_count(self) -> int:
        return len(self.transform.weights)

    @property
    def peak(self) -> int:
        return get_peak(self.field.bit_depth)

    @cached_property
    def fitted_indices(self) -> Ints:
        return self.transform.fitted_indices

    @property
    def fitted_ray_count(self) -> int:
        return len(self.fitted_indices) * math.prod(self.view_size)

    @property
    def code_size(self) -> float:
        """The size of one code value at white, in the units of a component."""
        curve = self.transform.tone.working
        return 1 / (self.peak * curve.white * curve.gamma)

    @cached_property
    def _to_components(self) -> Tensor:
        return self.upload(self.transform.to_components / self.peak)

    def upload(self, values: ArrayLike) -> Tensor:
        """Return `values` as float32 on the device."""
        return upload_floats(values, self.device)

    def get_view_positions(self, view_indices: Ints) -> Tensor:
        """Return (n, 2) of row and col."""
        return upload_array(np.stack(np.divmod(view_indices, self.grid[1]), 1), self.device)

    def create_pixel_positions(self, ys: ArrayLike, xs: ArrayLike) -> Tensor:
        """Return (n, 2, h, w) of y and x, from (n, h) `ys` and (n, w) `xs`."""
        y, x = self.upload(ys)[:, :, None], self.upload(xs)[:, None, :]
        return torch.stack(torch.broadcast_tensors(y, x), 1)

    def upload_channels(self, samples: Array) -> Tensor:
        """Return (n, channels, h, w) floats from (n, h, w, channels) samples."""
        channels = upload_array(samples, self.device).movedim(3, 1)
        return channels.to(torch.float32, memory_format=torch.contiguous_format, copy=True)

    def convert_channels(self, channels: Tensor) -> Tensor:
        """Return the (n, components, h, w) components of `channels`, which it may modify."""
        curve = self.transform.tone.working
        if curve.white != 1 or curve.gamma != 1:
            colour = channels[:, : self.transform.colour_channel_count]
            colour.div_(self.peak * curve.white).pow_(1 / curve.gamma).mul_(self.peak)
        matrices = self._to_components.expand(len(channels), -1, -1)
        return torch.bmm(matrices, channels.flatten(2)).unflatten(2, channels.shape[2:])

    def convert_samples(self, samples: Array) -> Tensor:
        """Return the (n, components, h, w) components of (n, h, w, channels) samples."""
        return self.convert_channels(self.upload_channels(samples))

    def load_components(self, view_indices: Ints, shrink: int = 1) -> Tensor:
        """Return (n, components, h, w). Each pixel is the mean of a square of `shrink` pixels."""
        if shrink == 1:
            return self.convert_samples(np.stack([self.store[index] for index in view_indices]))
        images = (self.convert_samples(self.store[index][None]) for index in view_indices)
        return torch.cat([F.avg_pool2d(image, shrink, ceil_mode=True) for image in images])

    def select_view_subset(self, count: int) -> Ints:
        """Return at most `count` indices of fitted views, with the first and the last."""
        shuffled = np.random.default_rng(0).permutation(self.fitted_indices)[: count - 2]
        return np.union1d(shuffled, self.fitted_indices[[0, -1]])


def load_views(
    source: Source, store: ViewStore, device: torch.device, follows_content: bool = False
) -> TrainingViews:
    """Analyse `store`, the views of `source`. `follows_content` enables tone mapping."""
    meta = source.meta if follows_content else None
    transform = choose_colour_transform(store, source.shape, source.bit_depth, meta)
    field = FieldInfo(source.shape, source.bit_depth, source.meta)
    return TrainingViews(store, field, transform, device)
