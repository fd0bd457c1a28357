"""The report: scores as one self-contained HTML page."""

from collections.abc import Iterator
from html import escape

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.colour_spaces import get_peak
from lfnf.common.html_images import apply_heat_map, format_image_tag
from lfnf.common.indexing import ArrayLikeField, describe_shape
from lfnf.metrics.edges import compute_edge_maps
from lfnf.metrics.planes import luma
from lfnf.metrics.registry import METRICS
from lfnf.metrics.scores import (
    SLICE_AXES,
    SLICE_TITLES,
    Profile,
    Scores,
    format_pooled_scores,
    format_score,
    format_slice_position,
    iterate_profiles,
)

FieldPair = tuple[ArrayLikeField, ArrayLikeField]  # the reference and the test
WORST_EPI_COUNT = 2  # for each direction
MIN_EPI_SPACING_PIXELS = 8  # between the worst EPIs, so that they show different defects
DAMAGE_PERCENTILE = 99.8  # the brightest value of the damage map, so that outliers do not dim it
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2rem auto; max-width: 68rem; padding: 0 1rem;
  color: #1c2128; overflow-wrap: anywhere }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .8rem; text-align: left; border-bottom: 1px solid #d8dee4 }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(19rem, 1fr)); gap: 1.2rem }
figure { margin: 0 0 1rem } figcaption, text { color: #57606a; fill: #57606a; font-size: 12px }
img { width: 100%; display: block; image-rendering: pixelated; background: #d8dee4 }
.epi img { height: 54px; margin-bottom: 3px }
"""


def _format_heat_map(values: Array, best: float, worst: float, caption: str) -> str:
    """Return a figure in which `best` is dark, `worst` is bright and NaN is transparent."""
    colours = apply_heat_map((values - best) / ((worst - best) or 1))
    image_tag = format_image_tag(np.dstack([colours, 255 * ~np.isnan(values)]), "heat map")
    legend = f"{caption}: {best:.4g} (dark) to {worst:.4g} (bright)"
    return f"<figure>{image_tag}<figcaption>{legend}</figcaption></figure>"


def _format_profile_chart(metric_name: str, epi_type: str, profile: Profile) -> str:
    """Return a chart against y or x of the mean and the worst score over the view grid."""
    metric, last_index = METRICS[metric_name], profile.values.shape[1] - 1
    scored_indices = np.flatnonzero(~np.isnan(profile.values).all(0))
    values = profile.values[:, scored_indices]
    find_worst = np.nanmin if metric.higher_is_better else np.nanmax
    curves = {"#cf222e": find_worst(values, 0), "#0969da": np.nanmean(values, 0)}
    minimum, maximum = np.min(list(curves.values())), np.max(list(curves.values()))
    xs = 52 + 264 * scored_indices / max(last_index, 1)
    polylines = ""
    for colour, curve in curves.items():
        ys = 104 - 96 * (curve - minimum) / ((maximum - minimum) or 1)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        polylines += f'<polyline fill="none" stroke="{colour}" points="{points}"/>'
    return (
        '<figure><svg viewBox="0 0 320 124" role="img">'
        f'<path d="M52 6V106H318" fill="none" stroke="#8c959f"/>{polylines}'
        f'<text y="14">{format_score(metric_name, maximum)}</text>'
        f'<text y="106">{format_score(metric_name, minimum)}</text><text x="52" y="121">0</text>'
        f'<text x="318" y="121" text-anchor="end">{SLICE_AXES[epi_type][1]} = {last_index}</text>'
        f"</svg><figcaption>{metric.title}, {SLICE_TITLES[epi_type]}</figcaption></figure>"
    )


def _find_worst_epis(profile: Profile, higher_is_better: bool) -> Iterator[tuple[int, int]]:
    losses = -profile.values if higher_is_better else profile.values.copy()
    for _ in range(WORST_EPI_COUNT):
        if np.isnan(losses).all():
            return
        grid_index, epi_index = map(int, np.unravel_index(np.nanargmax(losses), losses.shape))
        start = max(epi_index - MIN_EPI_SPACING_PIXELS, 0)
        losses[:, start : epi_index + MIN_EPI_SPACING_PIXELS] = np.nan
        yield grid_index, epi_index


def _format_epi_figure(label: str, epi: Array, bit_depth: int) -> str:
    colour = np.rint(epi[..., : 3 if epi.shape[2] > 2 else 1] * (255 / get_peak(bit_depth)))
    edges = 255 * compute_edge_maps(luma(epi, bit_depth)[None], "canny")[0]
    return (
        f'<figure class="epi">{format_image_tag(colour, "EPI")}{format_image_tag(edges, "edges")}'
        f"<figcaption>{label}, and its Canny edges</figcaption></figure>"
    )


def _format_worst_epis(scores: Scores, fields: FieldPair) -> Iterator[str]:
    metric_name = "gmsd" if "gmsd" in scores.profiles else next(iter(scores.profiles))
    metric = METRICS[metric_name]
    yield "<h2>The worst EPIs</h2>"
    for slice_type, profile in scores[metric_name].items():
        if slice_type == "views":
            continue
        for position in _find_worst_epis(profile, metric.higher_is_better):
            yield (
                f"<h3>{format_slice_position(slice_type, position)}: {metric.title} "
                f"{format_score(metric_name, profile.values[position])}</h3>"
                '<div class="cards" style="grid-template-columns: 1fr 1fr">'
            )
            grid_index, epi_index = position
            for label, field in zip(("Reference", "Test"), fields, strict=True):
                if slice_type == "epi_h":
                    epi = field[grid_index, :, epi_index]
                else:
                    epi = field[:, grid_index, :, epi_index]
                yield _format_epi_figure(label, epi, field.bit_depth)
            yield "</div>"


def _format_table(scores: Scores) -> Iterator[str]:
    yield "<table><tr><th>Metric<th>Slices<th>Mean<th>95th percentile<th>Worst<th>At"
    for metric_name, slice_type, profile in iterate_profiles(scores):
        cells = (
            METRICS[metric_name].title,
            SLICE_TITLES[slice_type],
            *format_pooled_scores(metric_name, profile),
            format_slice_position(slice_type, profile.worst_at),
        )
        yield "<tr>" + "".join(f"<td>{cell}" for cell in cells)
    yield "</table>"


def _format_profile_charts(scores: Scores) -> Iterator[str]:
    yield "<h2>Profiles</h2>"
    yield '<p>Blue is the mean over the view grid, and red the worst.<div class="cards">'
    for metric_name, slice_type, profile in iterate_profiles(scores):
        if slice_type != "views" and profile.worst_at:
            yield _format_profile_chart(metric_name, slice_type, profile)
    yield "</div>"


def _format_heat_maps(scores: Scores) -> Iterator[str]:
    yield '<h2>Error maps</h2><div class="cards">'
    if scores.damage is not None:
        worst = float(np.nanpercentile(scores.damage, DAMAGE_PERCENTILE))
        yield _format_heat_map(scores.damage, 0, worst, "EPI error at each pixel, 1 - GMS")
    for metric_name, slice_type, profile in iterate_profiles(scores):
        if slice_type == "views" and profile.worst_at:
            metric = METRICS[metric_name]
            best = (np.nanmax if metric.higher_is_better else np.nanmin)(profile.values)
            caption = f"{metric.title} over the grid"
            yield _format_heat_map(profile.values, best, profile.worst, caption)
    yield "</div>"


def format_report(scores: Scores, fields: FieldPair, titles: tuple[str, str]) -> str:
    """Return the HTML page for `scores`. `fields` and `titles` are (reference, test) pairs."""
    reference_title, test_title = map(escape, titles)
    description = describe_shape(scores.shape, fields[0].bit_depth)
    note = " Only the EPIs with occlusions were scored." if scores.occluded else ""
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{test_title}</title><style>{_STYLE}</style><h1>{test_title}</h1>",
        f"<p>Against {reference_title}: {description}.{note}",
        *_format_table(scores),
        *_format_profile_charts(scores),
        *_format_heat_maps(scores),
        *_format_worst_epis(scores, fields),
        "</html>\n",
    ]
    return "\n".join(lines)
