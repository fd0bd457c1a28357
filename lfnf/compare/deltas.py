"""Bjøntegaard deltas: the mean differences in rate and in quality between two curves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from lfnf.common.array_types import Array
from lfnf.compare.columns import is_in_decibels
from lfnf.compare.curves import Curves, Point
from lfnf.errors import LfnfError

MIN_OVERLAP_DB = 4.0  # of two curves' PSNR ranges; a BD-rate over less is unreliable


class CurveError(LfnfError):
    """Two curves have no Bjøntegaard delta."""


@dataclass(frozen=True)
class Delta:
    """`codec` against `anchor`. The field names are the columns of `lfnf-compare --csv`."""

    metric: str
    anchor: str
    codec: str
    scene: str | None  # None for the mean over scenes
    bd_rate: float | None = None  # percent; negative if `codec` needs fewer bytes
    bd_quality: float | None = None  # `codec` minus `anchor`; None if the rates do not overlap
    overlap_min: float | None = None  # the range of the metric that both curves cover
    overlap_max: float | None = None
    error: str | None = None  # why `bd_rate` is None

    @property
    def has_short_overlap(self) -> bool:
        """Whether the curves share less than `MIN_OVERLAP_DB` of PSNR."""
        if self.overlap_min is None or self.overlap_max is None:
            return False
        return is_in_decibels(self.metric) and self.overlap_max - self.overlap_min < MIN_OVERLAP_DB


def _extract_curve(points: Sequence[Point], codec: str, metric: str) -> tuple[Array, Array]:
    """Return the rising log rates and the qualities. Raises `CurveError` unless monotonic."""
    locations = {}
    for point in points:
        if math.isnan(quality := point.qualities.get(metric, math.nan)):
            raise CurveError(f"{point.location} has no {metric}")
        locations[point.rate, quality] = point.location
    if len(pairs := sorted(locations)) < 2:
        raise CurveError(f"{codec} has 1 point, and a curve needs 2 or more")
    rates, qualities = np.transpose(pairs)
    steps = np.diff(rates) * np.diff(qualities) * np.sign(qualities[-1] - qualities[0])
    if (steps <= 0).any():
        first, second = pairs[(index := int(np.argmax(steps <= 0))) : index + 2]
        raise CurveError(
            f"{metric} of {codec} is not strictly monotonic in the rate: "
            f"{first[1]:g} at {first[0]:.10g} ({locations[first]}), "
            f"then {second[1]:g} at {second[0]:.10g} ({locations[second]})"
        )
    return np.log(rates), qualities


def _find_overlap(first: Array, second: Array) -> tuple[float, float]:
    return float(max(first.min(), second.min())), float(min(first.max(), second.max()))


def _average_interpolant(x: Array, y: Array, bounds: tuple[float, float]) -> float:
    from scipy.interpolate import PchipInterpolator

    order = np.argsort(x)
    return float(PchipInterpolator(x[order], y[order]).integrate(*bounds)) / (bounds[1] - bounds[0])


def _compute_delta(
    curves: Curves, scene: str, anchor: str, codec: str, metric: str, min_overlap: float
) -> Delta:
    anchor_rates, anchor_qualities = _extract_curve(curves[scene][anchor], anchor, metric)
    rates, qualities = _extract_curve(curves[scene][codec], codec, metric)
    if (qualities[0] < qualities[-1]) != (anchor_qualities[0] < anchor_qualities[-1]):
        raise CurveError(f"{metric} rises with the rate for only one of {anchor} and {codec}")
    overlap = _find_overlap(anchor_qualities, qualities)
    if not (width := overlap[1] - overlap[0]) > 0 or width < min_overlap:
        problem = f"overlap by less than {min_overlap:g}" if width > 0 else "do not overlap"
        raise CurveError(
            f"the curves {problem} in {metric}: "
            f"{anchor} covers {anchor_qualities.min():g} to {anchor_qualities.max():g}, "
            f"and {codec} {qualities.min():g} to {qualities.max():g}"
        )
    log_ratio = _average_interpolant(qualities, rates, overlap)
    log_ratio -= _average_interpolant(anchor_qualities, anchor_rates, overlap)
    rate_overlap, bd_quality = _find_overlap(anchor_rates, rates), None
    if rate_overlap[0] < rate_overlap[1]:
        bd_quality = _average_interpolant(rates, qualities, rate_overlap)
        bd_quality -= _average_interpolant(anchor_rates, anchor_qualities, rate_overlap)
    return Delta(metric, anchor, codec, scene, 100 * math.expm1(log_ratio), bd_quality, *overlap)


def _average_values(values: Sequence[float | None]) -> float | None:
    defined_values = [value for value in values if value is not None]
    return fmean(defined_values) if len(defined_values) == len(values) else None


def compute_deltas(
    curves: Curves, anchor: str, codec: str, metric: str, min_overlap: float = 0
) -> list[Delta]:
    """Return a delta for each scene that has both curves, and for several scenes also their mean.

    Both curves are interpolated by PCHIP, in the logarithm of the rate, and never extrapolated. A
    delta that is undefined, or rests on less than `min_overlap` of the metric, has an `error` and
    leaves the mean undefined.
    """
    deltas = []
    for scene, points_by_codec in curves.items():
        if anchor in points_by_codec and codec in points_by_codec:
            try:
                deltas.append(_compute_delta(curves, scene, anchor, codec, metric, min_overlap))
            except CurveError as error:
                message = f"{scene}: {error}" if scene else str(error)
                deltas.append(Delta(metric, anchor, codec, scene, error=message))
    if len(deltas) > 1:
        bd_rate = _average_values([delta.bd_rate for delta in deltas])
        bd_quality = _average_values([delta.bd_quality for delta in deltas])
        deltas.append(Delta(metric, anchor, codec, None, bd_rate, bd_quality))
    return deltas


def check_deltas(deltas: Sequence[Delta]) -> None:
    """Raise `CurveError` with the first error in `deltas`, if there is one."""
    if errors := [delta.error for delta in deltas if delta.error]:
        remainder = f" ({len(errors)} comparisons failed)" if len(errors) > 1 else ""
        raise CurveError(errors[0] + remainder)


def describe_short_overlaps(deltas: Sequence[Delta]) -> list[str]:
    """Return a warning for each of `deltas` that rests on less than `MIN_OVERLAP_DB`."""
    return [
        f"{f'{delta.scene}: ' if delta.scene else ''}{delta.codec} and {delta.anchor} overlap by "
        f"less than {MIN_OVERLAP_DB:g} dB of {delta.metric}, so their BD-rate is unreliable"
        for delta in deltas
        if delta.has_short_overlap
    ]
