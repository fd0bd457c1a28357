"""The range of a source's content, and the curves under which its quality is measured."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfnf.common.colour_spaces import get_peak

WHITE_QUANTILE = 0.999  # brighter samples are highlights, which a viewer clips
# Content whose white is below the first level is normalised fully, and above the second not at all.
UNDEREXPOSED_WHITE = 0.5
EXPOSED_WHITE = 0.75
DISPLAY_GAMMA = 2.2
MAX_DISPLAY_SLOPE = 12.92  # that of sRGB at black
# Planes hold square roots if the display curve would multiply the squared error by more than this.
MAX_SHADOW_GAIN = 1.5
# Content is low-key if this quantile of its non-zero samples is below this fraction of white.
LOW_KEY_QUANTILE = 0.9
LOW_KEY_FRACTION = 1 / 8


@dataclass(frozen=True)
class ToneCurve:
    """Maps a sample `value` in 0..1 to `(value / white) ** (1 / gamma)`."""

    white: float = 1.0
    gamma: float = 1.0


@dataclass(frozen=True)
class ToneMapping:
    """The default is the identity, with no further display curves."""

    working: ToneCurve = ToneCurve()  # the model is fitted in this space; its gamma is 1 or 2
    displays: tuple[ToneCurve, ...] = ()  # other ways in which the content may be shown


def _get_quantile(histogram: NDArray[np.int64], fraction: float) -> int:
    return int(np.searchsorted(histogram.cumsum(), fraction * histogram.sum()))


def _get_declared_linearity(meta: Mapping[str, Any]) -> bool | None:
    """Return whether the colour profile declares linear samples, or None if it does not say."""
    profile = meta.get("colour_profile")
    if not isinstance(profile, dict) or not profile.keys() & {"srgb", "gamma"}:
        return None
    return "srgb" not in profile and profile["gamma"] == 1


def estimate_tone_mapping(
    views: Iterable[NDArray[Any]], bit_depth: int, meta: Mapping[str, Any]
) -> ToneMapping:
    """Return the tone mapping for `views`, each (height, width, channels) and not blank.

    A histogram cannot tell linear samples from a dark gamma-coded scene. So unless `meta` says
    which it is, a source that is deep or low-key is protected under both readings.
    """
    peak = get_peak(bit_depth)
    histogram = np.zeros(peak + 1, np.int64)
    for view in views:
        colour = view[..., : 3 if view.shape[2] >= 3 else 1]
        histogram += np.bincount(colour.ravel(), minlength=peak + 1) * (3 // colour.shape[2])
    if not histogram[1:].any():
        return ToneMapping()
    white_code = _get_quantile(histogram, WHITE_QUANTILE) or _get_quantile(histogram, 1)
    white = white_code / peak
    working_white = np.interp(
        white, [0, UNDEREXPOSED_WHITE, EXPOSED_WHITE], [0, UNDEREXPOSED_WHITE, 1]
    )

    may_be_linear = _get_declared_linearity(meta)
    if may_be_linear is None:
        bulk_code = 1 + _get_quantile(histogram[1:], LOW_KEY_QUANTILE)
        may_be_linear = bit_depth > 8 or bulk_code < LOW_KEY_FRACTION * white_code
    working, displays = ToneCurve(float(working_white)), [ToneCurve(white)]
    if may_be_linear:
        displays.append(ToneCurve(white, DISPLAY_GAMMA))
        levels = np.arange(peak + 1).clip(0.5) / white_code
        slopes = (levels ** (1 / DISPLAY_GAMMA - 1) / DISPLAY_GAMMA).clip(max=MAX_DISPLAY_SLOPE)
        if np.average(slopes**2, weights=histogram) > MAX_SHADOW_GAIN:
            working = ToneCurve(white, 2)
    return ToneMapping(working, tuple(curve for curve in displays if curve != working))
