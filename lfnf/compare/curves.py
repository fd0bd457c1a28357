"""Rate-distortion curves, and their extraction from tables."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lfnf.compare.cells import normalise_label
from lfnf.compare.tables import Table
from lfnf.errors import ArgumentError, SourceError

RATE_COLUMNS = ("bytes", "bpp")  # in order of preference: a spreadsheet may have rounded bpp


@dataclass(frozen=True)
class Point:
    """One coded light field."""

    location: str  # for messages
    rate: float  # positive
    qualities: Mapping[str, float]  # by normalised column name; NaN if missing


# The points of each codec, by scene. Both levels are in the order of first appearance.
type Curves = dict[str, dict[str, list[Point]]]


def list_codecs(curves: Curves) -> list[str]:
    """Return the codecs that have a curve for some scene."""
    return list(dict.fromkeys(codec for by_codec in curves.values() for codec in by_codec))


def _name_files(paths: Sequence[Path]) -> list[str]:
    """Return the stem of each path, or all of it where the stems are equal."""
    counts = Counter(path.stem for path in paths)
    return [normalise_label(path.stem if counts[path.stem] == 1 else str(path)) for path in paths]


def _resolve_scenes(tables: Sequence[Table], selected_scenes: Sequence[str]) -> list[list[str]]:
    """Return the scene of each row. A table without that column has the only scene there is."""
    labels = [table.get_labels("scene") for table in tables]
    scenes = selected_scenes or list(
        dict.fromkeys(scene for column in labels for scene in column if scene)
    )
    for table in tables:
        if "scene" not in table.columns and len(scenes) > 1:
            raise SourceError(
                f"{table.path} has no scene column; give --scenes with one of {', '.join(scenes)}"
            )
    return [[scene or next(iter(scenes), "") for scene in column] for column in labels]


def _resolve_codecs(tables: Sequence[Table], scenes: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return the codec of each row: its cell, or else its file's name.

    Two files never share a curve: a codec that both have for one scene gets each file's name.
    """
    file_names = _name_files([table.path for table in tables])
    labels = [
        [codec or file_name for codec in table.get_labels("codec")]
        for table, file_name in zip(tables, file_names, strict=True)
    ]
    file_counts = Counter(
        key
        for columns in zip(scenes, labels, strict=True)
        for key in set(zip(*columns, strict=True))
    )
    repeated_codecs = {codec for (_, codec), count in file_counts.items() if count > 1}
    return [
        [f"{codec} ({file_name})" if codec in repeated_codecs else codec for codec in column]
        for column, file_name in zip(labels, file_names, strict=True)
    ]


def _iterate_points(table: Table, rate_column: str, metrics: Iterable[str]) -> Iterable[Point]:
    columns = {metric: table.parse_numbers(metric) for metric in metrics if metric in table.columns}
    for index, rate in enumerate(table.parse_numbers(rate_column)):
        row = table.rows[index]
        if not rate > 0:
            hint = "; for decoded views, give lfnf-score --bitstreams" if math.isnan(rate) else ""
            raise SourceError(
                f"{row.location}: {rate_column} must be above 0, "
                f"not {row.cells[rate_column]!r}{hint}"
            )
        yield Point(row.location, rate, {name: values[index] for name, values in columns.items()})


def collect_curves(
    tables: Sequence[Table],
    rate_column: str,
    metrics: Sequence[str],
    selected_scenes: Sequence[str] = (),
) -> Curves:
    """Group the rows of `tables` by scene and codec. `selected_scenes` is by default all.

    Raises `SourceError` for a row without a label or a rate, and `ArgumentError` for a selected
    scene that no table has.
    """
    scenes = _resolve_scenes(tables, selected_scenes)
    curves: Curves = defaultdict(dict)
    for table, *labels in zip(tables, scenes, _resolve_codecs(tables, scenes), strict=True):
        points = _iterate_points(table, rate_column, metrics)
        for point, scene, codec in zip(points, *labels, strict=True):
            curves[scene].setdefault(codec, []).append(point)
    for scene in selected_scenes:
        if scene not in curves:
            raise ArgumentError(f"--scenes must be among {', '.join(curves)}, not {scene!r}")
    return {scene: curves[scene] for scene in selected_scenes or curves}


def select_comparable_scenes(curves: Curves, anchor: str) -> Curves:
    """Return the scenes that have `anchor` and another codec.

    Raises `SourceError` if a codec has none, or if an omitted scene has a single row.
    """
    selection = {
        scene: points for scene, points in curves.items() if anchor in points and len(points) > 1
    }
    codecs = list_codecs(curves)
    if len(codecs) < 2:
        raise SourceError(
            f"{anchor} is the only codec: give a second file, or a codec column with two names"
        )
    for scene in (scene for scene in curves if scene not in selection):
        point, *other_points = (point for points in curves[scene].values() for point in points)
        if not other_points:  # a misspelt name would silently shorten a curve
            raise SourceError(
                f"{point.location} is the only row of the scene {scene!r}; "
                "correct its name, or give --scenes"
            )
    for codec in codecs:
        if codec != anchor and codec not in list_codecs(selection):
            anchor_scenes, scenes = (
                ", ".join(scene for scene in curves if name in curves[scene])
                for name in (anchor, codec)
            )
            raise SourceError(
                f"{anchor} ({anchor_scenes}) and {codec} ({scenes}) have no scene in common; "
                "lfnf-score --scene sets the name"
            )
    return selection
