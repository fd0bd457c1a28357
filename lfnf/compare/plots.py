"""Plots of rate-distortion curves, and of metrics against observers' scores."""

import io
import math
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from lfnf.common.extras import require_extra
from lfnf.common.files import StrPath
from lfnf.compare.columns import format_column_title, is_in_decibels
from lfnf.compare.curves import Curves, list_codecs
from lfnf.compare.subjective import Conditions
from lfnf.errors import ArgumentError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PLOT_FORMATS = ("png", "svg", "pdf")
PANEL_INCHES = (4.2, 3.3)  # width and height
MAX_PANELS_PER_ROW = 4
DOTS_PER_INCH = 100
_MARKERS = "osD^vPX"  # they distinguish the curves in print, and beyond the ten colours


def _get_format(path: StrPath) -> str:
    return Path(path).suffix.lower()[1:]


def _create_figure() -> Figure:
    with require_extra("plot", "a plot"):
        from matplotlib.figure import Figure
    return Figure(layout="constrained")


def check_plot_path(path: StrPath) -> None:
    """Raise `LfnfError` unless `path` names one of `PLOT_FORMATS`, and matplotlib is installed."""
    if _get_format(path) not in PLOT_FORMATS:
        raise ArgumentError(f"a plot must be a .png, .svg or .pdf file, not {path}")
    _create_figure()


def _escape_mathtext(text: str) -> str:
    return text.replace("$", r"\$")


def _format_axis_label(column: str) -> str:
    unit = " (dB)" if is_in_decibels(column) else ""
    return _escape_mathtext(format_column_title(column)) + unit


def _add_panels(figure: Figure, panel_count: int) -> Iterator[Axes]:
    row_count = math.ceil(panel_count / MAX_PANELS_PER_ROW)
    column_count = math.ceil(panel_count / row_count)
    figure.set_size_inches(PANEL_INCHES[0] * column_count, PANEL_INCHES[1] * row_count)
    for index in range(panel_count):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        axes.grid(alpha=0.25, which="both")
        yield axes


def plot_curves(curves: Curves, rate_column: str, metrics: Sequence[str]) -> Figure:
    """Return a figure with all the codecs together, in one panel for each metric and scene."""
    figure, codecs = _create_figure(), list_codecs(curves)
    from matplotlib import ticker

    rate_label, rate_unit = ("kB", 1000) if rate_column == "bytes" else (rate_column, 1)
    panels, lines = list(product(metrics, curves)), {}
    for (metric, scene), axes in zip(panels, _add_panels(figure, len(panels)), strict=True):
        for codec, points in curves[scene].items():
            index, points = codecs.index(codec), sorted(points, key=lambda point: point.rate)
            [lines[codec]] = axes.semilogx(
                [point.rate / rate_unit for point in points],
                [point.qualities.get(metric, math.nan) for point in points],
                color=f"C{index}",
                marker=_MARKERS[index % len(_MARKERS)],
                markersize=4,
            )
        axes.set_title(_escape_mathtext(scene))
        axes.set(xlabel=_escape_mathtext(rate_label), ylabel=_format_axis_label(metric))
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(
            ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
        )
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    figure.axes[0].legend(lines.values(), list(map(_escape_mathtext, lines)))
    return figure


def plot_conditions(conditions: Conditions, score_column: str) -> Figure:
    """Return a figure with a scatter plot of the subjective scores against each metric."""
    figure = _create_figure()
    panels = _add_panels(figure, len(conditions.values))
    for (metric, values), axes in zip(conditions.values.items(), panels, strict=True):
        axes.scatter(values, conditions.scores, s=16)
        axes.set(xlabel=_format_axis_label(metric), ylabel=_escape_mathtext(score_column))
    return figure


def encode_figure(figure: Figure, path: StrPath) -> bytes:
    """Return `figure` as a file in the format that the suffix of `path` names."""
    figure.savefig(file := io.BytesIO(), format=_get_format(path), dpi=DOTS_PER_INCH)
    return file.getvalue()
