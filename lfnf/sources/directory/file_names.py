"""Selection of the view files in a directory, and their indices, from their names."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from lfnf.errors import SourceError
from lfnf.sources.consistency.content import is_auxiliary_name
from lfnf.sources.directory.patterns import Indices, match_pattern
from lfnf.sources.entries import Entry, list_visible_entries
from lfnf.sources.images.decoding import VIEW_CODECS, get_codec
from lfnf.sources.options import Grid

_CAMERA_POSITION = re.compile(r"_(-?\d+\.\d+)_(-?\d+\.\d+)_?$")  # ends Stanford's names
_NUMBER = re.compile(r"([-+]?)([0-9]+)")
_PATTERN_HINT = "give --pattern (pattern=), such as 'take3_{row}_{col}.png'"
_ROW_COL_STEM = re.compile(r"(view|out)_\d+_\d+")  # two indices, even if one is constant
_PLENO_STEM = re.compile(r"\d{3}_\d{3}")  # col, then row


@dataclass(frozen=True)
class Series:
    """Images whose names differ only in their indices."""

    paths: dict[Indices, Entry]  # in ascending order of their one or two indices
    axes: list[Sequence[int | Fraction]]  # the values of each index, with any that are missing

    @property
    def first_path(self) -> Entry:
        return next(iter(self.paths.values()))

    @property
    def grid(self) -> Grid | None:
        """The counts of the first and second index, if the names have two."""
        return (len(self.axes[0]), len(self.axes[1])) if len(self.axes) == 2 else None

    @property
    def has_fixed_grid(self) -> bool:
        """Whether two indices vary, so that the views are not a mere sequence."""
        return self.grid is not None and min(self.grid) > 1


def get_camera_positions(paths: Sequence[Entry]) -> list[list[float]] | None:
    """Return the two coordinates that end each name, or None unless every name has them."""
    matches = [match for path in paths if (match := _CAMERA_POSITION.search(path.stem))]
    if len(matches) < len(paths):
        return None
    return [list(map(float, match.groups())) for match in matches]


def is_pleno_view(path: Entry) -> bool:
    """Return whether the image `path` has a JPEG Pleno name: COL_ROW.ppm, .pgm or .pgx."""
    return get_codec(path) == "netpbm" and bool(_PLENO_STEM.fullmatch(path.stem))


def _normalise_stem(path: Entry) -> str:
    return unicodedata.normalize("NFC", _CAMERA_POSITION.sub("", path.stem)).lower()


def group_images_by_pattern(directory: Entry) -> list[list[Entry]]:
    """Return the groups of images whose names differ only in their numbers, largest first.

    Groups named as depth maps, masks or previews are omitted.
    """
    groups = defaultdict(list)
    for path in list_visible_entries(directory):
        if path.suffix.lower() in VIEW_CODECS and path.is_file():
            groups[_NUMBER.sub("#", _normalise_stem(path)), get_codec(path)].append(path)
    view_groups = [paths for (stem, _), paths in groups.items() if not is_auxiliary_name(stem)]
    if 2 * max(map(len, view_groups), default=0) <= max(map(len, groups.values()), default=0):
        view_groups = list(groups.values())  # the scene's own name may be such a word
    return sorted(view_groups, key=len, reverse=True)


def _fit_axis(values: Iterable[int | Fraction]) -> Sequence[int | Fraction]:
    """Return the shortest evenly spaced range that contains integer `values`; else them, sorted."""
    distinct = sorted(set(values))
    if any(value.denominator != 1 for value in distinct):
        return distinct
    step = math.gcd(*(int(second - first) for first, second in pairwise(distinct)))
    return range(int(distinct[0]), int(distinct[-1]) + 1, step or 1)


def _parse_field(numbers: Sequence[tuple[str, str]]) -> list[int]:
    """Return the values of (sign, digits) pairs. A sign that all of them have is a separator."""
    is_signed = len({sign for sign, _ in numbers}) > 1
    return [int(sign + digits if is_signed else digits) for sign, digits in numbers]


def _parse_indices(paths: list[Entry]) -> list[tuple[Indices, Entry]]:
    """Return each of `paths` with the numbers in its name that index views."""
    numbers = (_NUMBER.findall(_normalise_stem(path)) for path in paths)
    fields = list(map(_parse_field, zip(*numbers, strict=True)))
    has_two_indices = _ROW_COL_STEM.fullmatch(_normalise_stem(paths[0])) or is_pleno_view(paths[0])
    index_fields = [values for values in fields if has_two_indices or len(set(values)) > 1]
    if len(index_fields) > 2:
        raise SourceError(
            f"file names such as {paths[0].name} vary in {len(index_fields)} numbers, "
            f"not only in a row and a column; {_PATTERN_HINT}"
        )
    return list(zip(zip(*(index_fields or [[0] * len(paths)]), strict=True), paths, strict=True))


def _select_group(directory: Entry) -> list[Entry]:
    if not (groups := group_images_by_pattern(directory)):
        raise SourceError(
            f"{directory} holds no PNG, JPEG, BMP, TIFF, WebP, EXR, PPM or PGX images"
        )
    paths, *other_groups = groups
    for other_paths in other_groups:
        may_be_views = is_auxiliary_name(paths[0].stem) > is_auxiliary_name(other_paths[0].stem)
        if 2 * len(other_paths) > len(paths) or (may_be_views and len(other_paths) > 1):
            raise SourceError(
                f"{directory} holds more than one series of images, such as {paths[0].name} and "
                f"{other_paths[0].name}; to select the views, {_PATTERN_HINT}"
            )
    return paths


def find_series(directory: Entry, pattern: str | None) -> Series:
    """Return the series in `directory` that matches `pattern`, or by default its longest.

    Raises `SourceError` if there is none or more than one, or if a view is duplicated.
    """
    if pattern is None:
        indexed_paths = _parse_indices(_select_group(directory))
    elif not (indexed_paths := match_pattern(directory, pattern)):
        raise SourceError(f"no image in {directory} matches --pattern (pattern=) {pattern!r}")
    paths: dict[Indices, Entry] = {}
    for indices, path in sorted(indexed_paths, key=lambda item: item[0]):
        if (duplicate := paths.setdefault(indices, path)) is not path:
            raise SourceError(
                f"{duplicate.name} and {path.name} in {directory} name the same view; "
                "--pattern (pattern=) can select one of them"
            )
    return Series(paths, list(map(_fit_axis, zip(*paths, strict=True))))
