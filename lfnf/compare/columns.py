"""The names of the columns of scores: METRIC[.SLICES[.POOLING]]."""

import re
from collections.abc import Collection, Sequence

from lfnf.errors import ArgumentError
from lfnf.metrics.registry import METRICS
from lfnf.metrics.scores import SLICE_AXES, SLICE_TITLES

COMPONENT_TITLES = {
    "psnr_y": "PSNR-Y",
    "psnr_cb": "PSNR-Cb",
    "psnr_cr": "PSNR-Cr",
    "psnr_alpha": "PSNR-alpha",
}


def format_column_name(metric_name: str, slice_type: str, pooling_method: str) -> str:
    """Return a column's name. The defaults at its end, "views" and "mean", are omitted."""
    return _remove_defaults(f"{metric_name}.{slice_type}.{pooling_method}")


def _remove_defaults(name: str) -> str:
    return name.removesuffix(".mean").removesuffix(".views")


def normalise_column_name(name: str) -> str:
    """Return one key for all spellings of `name`, such as "psnr_y" for "PSNR-Y (dB)"."""
    name = re.sub(r"[(\[]db[)\]]", "", name.casefold()).strip('\N{BYTE ORDER MARK}"').strip()
    return _remove_defaults(re.sub(r"[\s_-]+", "_", name))


_METRIC_TITLES = COMPONENT_TITLES | {
    normalise_column_name(name): metric.title for name, metric in METRICS.items()
}


def format_column_title(column: str) -> str:
    """Return the title of a normalised `column`, such as "GMSD, vertical EPIs"."""
    metric_name, *qualifiers = column.split(".")
    if metric_name not in _METRIC_TITLES:
        return column
    titles = (SLICE_TITLES.get(qualifier, qualifier) for qualifier in qualifiers)
    return ", ".join([_METRIC_TITLES[metric_name], *titles])


def is_in_decibels(column: str) -> bool:
    """Return whether the normalised `column` is a form of PSNR."""
    return "psnr" in column


def list_metric_columns(columns: Collection[str], metric_name: str | None = None) -> list[str]:
    """Return the means in `columns` of `metric_name`, or of every metric that lfnf computes."""
    names = _METRIC_TITLES if metric_name is None else [metric_name]
    expected = {
        format_column_name(name, slice_type, "mean") for name in names for slice_type in SLICE_AXES
    }
    return [column for column in columns if column in expected]


def select_columns(names: Sequence[str], columns: Collection[str]) -> list[str]:
    """Return those of the normalised `columns` that the items of --metrics select.

    A name without a slice type selects the views and the EPIs. Raises `ArgumentError` for a name
    that selects nothing.
    """
    selection = []
    for name in names:
        column = normalise_column_name(name)
        if "." in name:
            matches = [column] if column in columns else []
        else:
            matches = list_metric_columns(columns, None if column == "all" else column)
        if not matches:
            means = (column for column in columns if not column.endswith((".p95", ".worst")))
            raise ArgumentError(
                f"--metrics {name!r} selects none of the available columns: {', '.join(means)}"
            )
        selection += matches
    return list(dict.fromkeys(selection))
