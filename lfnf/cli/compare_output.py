"""The printed tables of lfnf-compare."""

from collections.abc import Sequence
from itertools import groupby

from lfnf.compare.columns import format_column_title, is_in_decibels
from lfnf.compare.deltas import Delta
from lfnf.compare.subjective import Correlation


def align_columns(rows: Sequence[Sequence[str]], label_count: int) -> list[str]:
    """Return a line for each row. The first `label_count` columns align left, the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index < label_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def format_number(value: float | None, specification: str, unit: str = "") -> str:
    """Return `value` in the format `specification` with its `unit`, or "n/a" for None."""
    return "n/a" if value is None else f"{value:{specification}}{unit}"


def _format_delta(delta: Delta, scene_count: int) -> list[str]:
    digits, unit = (".2f", " dB") if is_in_decibels(delta.metric) else (".4f", "")
    overlap = ""
    if delta.overlap_min is not None:
        overlap = f"{delta.overlap_min:{digits}} to {delta.overlap_max:{digits}}{unit}"
    return [
        format_column_title(delta.metric),
        delta.codec,
        f"mean of {scene_count}" if delta.scene is None else delta.scene,
        format_number(delta.bd_rate, "+.2f", "%"),
        format_number(delta.bd_quality, f"+{digits}", unit),
        overlap,
    ]


def format_deltas(deltas: Sequence[Delta]) -> list[str]:
    """Return the lines of a table of `deltas`, which have one anchor."""
    rows = [["Metric", "Codec", "Scene", "BD-rate", "BD-quality", "Overlap"]]
    for _, group in groupby(deltas, lambda delta: (delta.metric, delta.codec)):
        scene_deltas = list(group)
        rows += [_format_delta(delta, len(scene_deltas) - 1) for delta in scene_deltas]
    lines = [f"Against {deltas[0].anchor}:", *align_columns(rows, 3)]
    if any(delta.bd_rate is not None and delta.bd_quality is None for delta in deltas):
        lines.append("BD-quality is n/a where two curves have no rate in common.")
    return lines


def format_correlations(correlations: Sequence[Correlation]) -> list[str]:
    """Return the lines of a table of `correlations`."""
    rows = [["Metric", "Pearson", "Spearman", "Conditions"]]
    rows += [
        [
            format_column_title(correlation.metric),
            format_number(correlation.pearson, "+.3f"),
            format_number(correlation.spearman, "+.3f"),
            str(correlation.conditions),
        ]
        for correlation in correlations
    ]
    return align_columns(rows, 1)
