"""The correlation of metrics with observers' scores."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import PureWindowsPath

import numpy as np

from lfnf.common.array_types import Array
from lfnf.compare.cells import normalise_label, parse_number
from lfnf.compare.columns import list_metric_columns
from lfnf.compare.curves import RATE_COLUMNS
from lfnf.compare.tables import Row, Table, list_shared_columns
from lfnf.errors import ArgumentError, SourceError

SCORE_COLUMNS = ("mos", "dmos", "jod", "score", "subjective")
MIN_CONDITION_COUNT = 3  # any two points correlate perfectly


@dataclass(frozen=True)
class Conditions:
    """The tests that have both a subjective score and metrics."""

    scores: Array  # (conditions,)
    values: Mapping[str, Array]  # (conditions,) for each metric; NaN if missing
    unmatched_rows: Sequence[Row]  # subjective scores without metrics


@dataclass(frozen=True)
class Correlation:
    """One metric against the observers. The field names are the columns of `--csv`."""

    metric: str
    conditions: int  # with a value of the metric
    pearson: float | None  # None for too few conditions, or constant values
    spearman: float | None


def _list_path_aliases(name: str) -> Iterator[str]:
    """Yield each tail of the path `name`, with and without its suffix."""
    path = PureWindowsPath(name)  # which accepts both separators
    for start in range(len(path.parts)):
        yield "/".join(path.parts[start:])
        if path.suffix[1:2].isalpha():  # "scene-0.5" has no suffix
            yield "/".join([*path.parts[start:-1], path.stem])


def _list_keys(column: str, cell: str) -> list[Hashable]:
    """Return the keys under which `cell` is found. It is looked up by the first."""
    cell = normalise_label(cell).casefold()
    if values := parse_number(cell):  # a spreadsheet saves 01 as 1, and 0.5 perhaps as 0,5
        return list(dict.fromkeys([*values.values(), cell]))
    if column == "test":
        aliases = dict.fromkeys(_list_path_aliases(cell))
        numbers = (value for alias in aliases for value in parse_number(alias).values())
        return [*aliases, *numbers] or [cell]
    return [cell]


def _format_test_name(template: str, row: Row) -> str:
    try:
        return template.format_map(row.cells)
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        raise ArgumentError(
            f"--test-name must have columns in braces, among {', '.join(row.cells)}; "
            f"not {template!r}"
        ) from error


def _match_rows(
    subjective_rows: Sequence[Row], objective_rows: Sequence[Row], key_columns: Sequence[str]
) -> list[int | None]:
    """Return the index of the objective row that agrees with each subjective row, if any."""
    indices_by_key = defaultdict(set)
    for index, row in enumerate(objective_rows):
        for key in product(*(_list_keys(column, row.cells[column]) for column in key_columns)):
            indices_by_key[key].add(index)
    matches: list[int | None] = []
    rows_by_index: dict[int, Row] = {}
    remedy = f"the shared columns, {', '.join(key_columns)}, must identify a test (see --test-name)"
    for row in subjective_rows:
        key = tuple(_list_keys(column, row.cells[column])[0] for column in key_columns)
        if len(indices := sorted(indices_by_key[key])) > 1:
            first, second = (objective_rows[index].location for index in indices[:2])
            raise SourceError(f"{row.location} matches both {first} and {second}: {remedy}")
        if indices and (other := rows_by_index.setdefault(indices[0], row)) is not row:
            raise SourceError(
                f"{other.location} and {row.location} both match "
                f"{objective_rows[indices[0]].location}: {remedy}"
            )
        matches.append(indices[0] if indices else None)
    return matches


def list_key_columns(subjective: Table, score_column: str, metrics: Sequence[str]) -> list[str]:
    """Return the columns of `subjective` that may identify a test."""
    values = {score_column, *SCORE_COLUMNS, *metrics, *list_metric_columns(subjective.columns)}
    return [column for column in subjective.columns if column not in {*values, *RATE_COLUMNS}]


def join_conditions(
    subjective: Table,
    score_column: str,
    tables: Sequence[Table],
    metrics: Sequence[str],
    test_name: str | None = None,
) -> Conditions:
    """Pair each score in `subjective` with the `metrics` in a row of `tables`, or in its own row.

    Rows are paired by the columns that all the files share. `test_name` is a template of columns,
    which gives the `test` of each subjective row. Raises `SourceError` for an ambiguous pairing or
    too few pairs, and `ArgumentError` for an invalid template.
    """
    scores = np.array(subjective.parse_numbers(score_column))
    rows = subjective.rows
    for row, score in zip(rows, scores, strict=True):
        if math.isnan(score):
            raise SourceError(f"{row.location} has no {score_column}")
    matches: Sequence[int | None] = range(len(rows))
    if tables:
        key_columns = list_key_columns(subjective, score_column, metrics)
        if test_name is not None:
            names = (_format_test_name(test_name, row) for row in rows)
            rows = [
                Row(row.location, {**row.cells, "test": name})
                for row, name in zip(rows, names, strict=True)
            ]
            key_columns.append("test")
        key_columns = [column for column in list_shared_columns(tables) if column in key_columns]
        if not key_columns:
            raise SourceError(
                f"{subjective.path} shares no column, such as test, with all the other files; "
                "--test-name builds that one from its columns"
            )
        matches = _match_rows(rows, [row for table in tables for row in table.rows], key_columns)
    indices = [index for index in matches if index is not None]
    unmatched_rows = [row for row, index in zip(rows, matches, strict=True) if index is None]
    if len(indices) < MIN_CONDITION_COUNT:
        example = ""
        if unmatched_rows:
            key = ", ".join(f"{name} {unmatched_rows[0].cells[name]!r}" for name in key_columns)
            example = f"; no other file has {key}"
        raise SourceError(
            f"a correlation needs {MIN_CONDITION_COUNT} or more scores with metrics, "
            f"but {subjective.path} has {len(indices)}{example}"
        )
    values = {
        metric: np.concatenate([table.parse_numbers(metric) for table in tables or [subjective]])
        for metric in metrics
    }
    return Conditions(
        scores[[index is not None for index in matches]],
        {metric: column[indices] for metric, column in values.items()},
        unmatched_rows,
    )


def compute_correlation(conditions: Conditions, metric: str) -> Correlation:
    """Return the signed correlations of `metric` with the scores. No curve is fitted."""
    from scipy import stats

    is_defined = ~np.isnan(conditions.values[metric])
    pair = conditions.values[metric][is_defined], conditions.scores[is_defined]
    count = len(pair[0])
    if count < MIN_CONDITION_COUNT or not np.ptp(pair, 1).all():
        return Correlation(metric, count, None, None)
    pearson, spearman = stats.pearsonr(*pair).statistic, stats.spearmanr(*pair).statistic
    return Correlation(metric, count, float(pearson), float(spearman))
