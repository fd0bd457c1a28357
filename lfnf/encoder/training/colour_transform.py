"""The transform between a source's channels and the components in which a model is fitted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfnf.common.array_types import Array, Ints
from lfnf.common.colour_spaces import get_peak
from lfnf.common.indexing import has_alpha
from lfnf.encoder.training.tone_mapping import ToneMapping, estimate_tone_mapping
from lfnf.encoder.training.view_store import ViewStore
from lfnf.metrics.psnr import get_component_matrix, is_blank_view

CHROMA_WEIGHT = 0.65  # in amplitude; leaves luma and chroma about as far apart as x265 does


@dataclass(frozen=True)
class ColourTransform:
    """Components are weighted Y, Cb and Cr (or grey), then alpha, after the working tone curve.

    Blank views, the chroma of grey content, and alpha that is opaque everywhere are not fitted.
    """

    to_components: NDArray[np.float64]  # (components, channels)
    to_channels: NDArray[np.float64]  # (channels, components)
    weights: NDArray[np.float64]  # (components,), included in both matrices
    tone: ToneMapping
    is_opaque: bool  # whether there is an alpha channel without a component
    is_blank: NDArray[np.bool]  # (rows, cols)
    blank_colours: NDArray[np.float64]  # (channels, rows, cols) in 0..1; 0 for the other views

    @property
    def colour_channel_count(self) -> int:
        return len(self.to_channels) - has_alpha(len(self.to_channels))

    @property
    def fitted_indices(self) -> Ints:
        return _get_fitted_indices(self.is_blank)


def _get_fitted_indices(is_blank: NDArray[np.bool]) -> Ints:
    """Return the indices of the views that are not blank, or of the first if all are."""
    return np.arange(1) if is_blank.all() else np.flatnonzero(~is_blank)


def _is_grey(view: Array) -> bool:
    return bool((view[..., :2] == view[..., 1:3]).all())


def choose_colour_transform(
    store: ViewStore, shape: tuple[int, ...], bit_depth: int, meta: Mapping[str, Any] | None
) -> ColourTransform:
    """With `meta`, which is the source's, the tone curve follows the range of the content."""
    grid, channel_count, peak = shape[:2], shape[4], get_peak(bit_depth)
    is_blank = np.array([is_blank_view(store[index]) for index in range(grid[0] * grid[1])])
    blank_colours = np.zeros((channel_count, len(is_blank)))
    for index in np.flatnonzero(is_blank):
        blank_colours[:, index] = store[index][0, 0] / peak
    tone = ToneMapping()
    if meta is not None:
        content = (store[index] for index in np.flatnonzero(~is_blank))
        tone = estimate_tone_mapping(content, bit_depth, meta)

    fitted_indices = _get_fitted_indices(is_blank)
    is_opaque = has_alpha(channel_count) and all(
        (store[index][..., -1] == peak).all() for index in fitted_indices
    )
    weights = np.ones(channel_count)
    if channel_count >= 3:
        weights[1:3] = CHROMA_WEIGHT
    matrix = get_component_matrix(channel_count) * weights[:, None]
    inverse, components = np.linalg.inv(matrix), list(range(channel_count - is_opaque))
    if channel_count >= 3 and all(_is_grey(store[index]) for index in fitted_indices):
        matrix[0] = np.eye(channel_count)[0]
        del components[1:3]
    return ColourTransform(
        to_components=matrix[components],
        to_channels=inverse[:, components],
        weights=weights[components],
        tone=tone,
        is_opaque=is_opaque,
        is_blank=is_blank.reshape(grid),
        blank_colours=blank_colours.reshape(-1, *grid),
    )
