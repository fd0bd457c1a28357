"""The result of comparing two light fields."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lfnf.common.array_types import Array
from lfnf.metrics.registry import METRICS, Metric

# The two coordinates that identify a slice, by slice type.
SLICE_AXES = {"views": ("row", "col"), "epi_h": ("row", "y"), "epi_v": ("col", "x")}
SLICE_TITLES = {"views": "views", "epi_h": "horizontal EPIs", "epi_v": "vertical EPIs"}
POOLING_METHODS = ("mean", "p95", "worst")  # the scalar fields of `Profile`
_ROW_FORMAT = "{:16}{:17}{:>9}{:>9}{:>9}  {}"


@dataclass(frozen=True)
class Profile:
    """The scores of one metric on one slice type. An undefined score is NaN."""

    values: Array = field(repr=False)  # the score of each slice, by the axes in SLICE_AXES
    mean: float  # pooled according to the metric's definition
    p95: float  # 95% of the slices are at least this good
    worst: float
    worst_at: tuple[int, int] | None  # the index of `worst` in `values`


def create_profile(metric: Metric, sums: Array) -> Profile:
    """Pool the terms of `metric` in `sums`, which are all zeros for a slice that was not scored.

    The first two axes of `sums` are those in `SLICE_AXES`.
    """
    values = metric.pool_sums(sums)
    if np.isnan(values).all():
        return Profile(values, math.nan, math.nan, math.nan, None)
    sign = -1 if metric.higher_is_better else 1
    first_index, second_index = np.unravel_index(np.nanargmax(sign * values), values.shape)
    return Profile(
        values=values,
        mean=float(metric.pool_sums(sums.sum((0, 1)))),
        p95=float(sign * np.nanpercentile(sign * values, 95)),
        worst=float(values[first_index, second_index]),
        worst_at=(int(first_index), int(second_index)),
    )


def _serialise_score(score: float) -> float | None:
    return None if math.isnan(score) else score


def _serialise_profile(slice_type: str, profile: Profile, include_values: bool) -> dict[str, Any]:
    serialised: dict[str, Any] = {
        method: _serialise_score(getattr(profile, method)) for method in POOLING_METHODS
    }
    position = profile.worst_at
    serialised["worst_at"] = position and dict(zip(SLICE_AXES[slice_type], position, strict=True))
    if include_values:
        serialised["values"] = [list(map(_serialise_score, row)) for row in profile.values.tolist()]
    return serialised


@dataclass(frozen=True)
class Scores:
    """Profiles by metric name and slice type, as in `scores["gmsd"]["epi_h"].worst`.

    A slice type that a metric cannot score is absent.
    """

    shape: tuple[int, ...]  # of the reference
    profiles: dict[str, dict[str, Profile]]
    psnr_ycbcr: float  # this and the next four are means of the views' PSNRs, in dB
    psnr_y: float
    psnr_cb: float | None  # None for grey
    psnr_cr: float | None
    psnr_alpha: float | None
    damage: Array | None  # (height, width): the mean of 1 - GMS over the EPIs through each pixel
    occluded: bool  # whether only the EPIs with occlusions were scored

    def __getitem__(self, metric: str) -> dict[str, Profile]:
        return self.profiles[metric]

    def __repr__(self) -> str:
        """Return a table with one row for each metric and slice type."""
        lines = [_ROW_FORMAT.format("Metric", "Slices", "Mean", "95%", "Worst", "At")]
        lines += [
            _ROW_FORMAT.format(
                METRICS[metric_name].title if index == 0 else "",
                SLICE_TITLES[slice_type],
                *format_pooled_scores(metric_name, profile),
                format_slice_position(slice_type, profile.worst_at),
            )
            for metric_name, profiles in self.profiles.items()
            for index, (slice_type, profile) in enumerate(profiles.items())
        ]
        components = {
            "PSNR-YCbCr": self.psnr_ycbcr,
            "PSNR-Y": self.psnr_y,
            "Cb": self.psnr_cb,
            "Cr": self.psnr_cr,
            "alpha": self.psnr_alpha,
        }
        summary = (f"{name} {db:.2f} dB" for name, db in components.items() if db is not None)
        return "\n".join([*lines, "", ", ".join(summary)])

    def as_json(self, profiles: bool = False) -> dict[str, Any]:
        """Return a JSON object, with None for NaN. `profiles` adds the score of every slice."""
        return {
            "shape": list(self.shape),
            "occluded": self.occluded,
            "psnr_ycbcr": self.psnr_ycbcr,
            "psnr_y": self.psnr_y,
            "psnr_cb": self.psnr_cb,
            "psnr_cr": self.psnr_cr,
            "psnr_alpha": self.psnr_alpha,
            "metrics": {
                metric_name: {
                    slice_type: _serialise_profile(slice_type, profile, profiles)
                    for slice_type, profile in metric_profiles.items()
                }
                for metric_name, metric_profiles in self.profiles.items()
            },
        }


def iterate_profiles(scores: Scores) -> Iterator[tuple[str, str, Profile]]:
    """Yield (metric name, slice type, profile) for every profile in `scores`."""
    for metric_name, metric_profiles in scores.profiles.items():
        for slice_type, profile in metric_profiles.items():
            yield metric_name, slice_type, profile


def get_epi_means(scores: Scores, metric_name: str) -> list[float]:
    """Return the mean score of a metric for each EPI direction that was scored."""
    profiles = scores[metric_name].items()
    return [profile.mean for slice_type, profile in profiles if slice_type != "views"]


def format_score(metric_name: str, score: float) -> str:
    """Return `score` with 2 decimals for a PSNR and 4 otherwise, or "n/a" for NaN."""
    decimals = 2 if "psnr" in metric_name else 4
    return "n/a" if math.isnan(score) else f"{score:.{decimals}f}"


def format_pooled_scores(metric_name: str, profile: Profile) -> list[str]:
    """Return the formatted score of `profile` for each of `POOLING_METHODS`."""
    return [format_score(metric_name, getattr(profile, method)) for method in POOLING_METHODS]


def format_slice_position(slice_type: str, position: tuple[int, int] | None) -> str:
    """Return text such as "row 3, y 40", or an empty string if `position` is None."""
    coordinates = zip(SLICE_AXES[slice_type], position or (), strict=False)
    return ", ".join(f"{axis} {index}" for axis, index in coordinates)
