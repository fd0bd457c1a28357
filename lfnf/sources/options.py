"""The options of reading (a layout that the source does not declare, a subset) and writing."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypedDict, Unpack

import numpy as np

from lfnf.common.colour_spaces import LUMA_WEIGHTS
from lfnf.common.validation import check_choice, check_number
from lfnf.errors import ArgumentError

Grid = tuple[int, int]  # rows, cols
Ranges = tuple[slice, slice]  # vertical, horizontal
ShapeCheck = Callable[[tuple[int, ...]], None]  # raises for a shape that is over a limit

READ_LAYOUTS = ("folder", "pleno", "lenslet", "mosaic", "quilt", "array")
VIEW_ORDERS = ("rows", "columns", "serpentine")
FLIP_AXES = ("rows", "cols", "both")
MATRIX_NAMES = ("rgb", *(f"{name}-{span}" for name in LUMA_WEIGHTS for span in ("full", "limited")))


class ReadOptions(TypedDict, total=False):
    """The keywords of `lfnf.read`, which documents them. None is the same as omitted."""

    grid: Grid | None
    layout: str | None
    dataset: str | None
    axes: str | Sequence[str] | None
    pattern: str | None
    order: str | None
    flip: str | None
    matrix: str | None
    bit_depth: int | None
    float_max: float | None
    check: bool | None
    views: Grid | Ranges | None  # a Grid is the size of a central window
    crop: Ranges | None
    scale: float | None


OPTION_NAMES = tuple(ReadOptions.__annotations__)
_CHOICES = {
    "layout": READ_LAYOUTS,
    "order": VIEW_ORDERS,
    "flip": FLIP_AXES,
    "matrix": MATRIX_NAMES,
}


def format_option_name(name: str) -> str:
    """Return the option `name` as both a flag and a keyword, for an error message."""
    return f"--{name.replace('_', '-')} ({name}=)"


def validate_grid(name: str, value: Any) -> Grid:
    """Return `value` as two positive integers, or raise `ArgumentError` for parameter `name`."""
    is_pair = isinstance(value, tuple | list | np.ndarray) and len(value) == 2
    if not is_pair or not all(
        isinstance(count, numbers.Integral) and int(count) >= 1 for count in value
    ):
        raise ArgumentError(f"{name} must be two positive integers, not {value!r}")
    return int(value[0]), int(value[1])


def validate_bit_depth(value: Any) -> int:
    """Return `value` as an integer from 1 to 16, or raise `ArgumentError`."""
    if value not in range(1, 17):
        raise ArgumentError(f"{format_option_name('bit_depth')} must be 1 to 16, not {value!r}")
    return int(value)


def _is_slice_pair(value: Any) -> bool:
    return (
        isinstance(value, tuple | list)
        and len(value) == 2
        and all(isinstance(span, slice) for span in value)
        and all(
            bound is None or isinstance(bound, numbers.Integral)
            for span in value
            for bound in (span.start, span.stop, span.step)
        )
        and all(span.step is None or span.step > 0 for span in value)
    )


def _validate_views(value: Any) -> Grid | Ranges:
    if _is_slice_pair(value):
        return value
    return validate_grid("views, unless it is two slices,", value)


def _validate_crop(value: Any) -> Ranges:
    if not _is_slice_pair(value) or any(span.step not in (None, 1) for span in value):
        raise ArgumentError(f"crop must be two slices with no step, y and x, not {value!r}")
    return value


def _validate_scale(value: Any) -> float:
    return check_number("scale", value, 0, 1, excludes_minimum=True)


def _validate_float_max(value: Any) -> float:
    return check_number("float_max", value, 0, excludes_minimum=True)


def _validate_axes(value: Any) -> tuple[str, ...]:
    names = value if isinstance(value, tuple | list) else str(value).split(",")
    axes = tuple(str(name).strip().lower() for name in names)
    has_required_axes = set(axes) - {"channel"} in ({"row", "col", "y", "x"}, {"view", "y", "x"})
    if not has_required_axes or len(set(axes)) < len(axes):
        raise ArgumentError(
            f"{format_option_name('axes')} must list row, col, y, x and any channel in the array's "
            f"order, or view in place of row and col, not {value!r}"
        )
    return axes


def validate_optional[Value](value: object, validate: Callable[[Any], Value]) -> Value | None:
    """Return `validate(value)`, or None if `value` is None."""
    return None if value is None else validate(value)


class Options:
    """Validated `ReadOptions`, as attributes."""

    def __init__(self, **keywords: Unpack[ReadOptions]) -> None:
        """Raise `ArgumentError` for an invalid value, and `TypeError` for an unknown keyword."""
        for name in keywords:
            if name not in OPTION_NAMES:
                raise TypeError(f"unexpected keyword argument {name!r}")
        for name, choices in _CHOICES.items():
            if (choice := keywords.get(name)) is not None:
                check_choice(name, choice, choices)
        self.layout = keywords.get("layout")
        self.dataset = keywords.get("dataset")
        self.axes = validate_optional(keywords.get("axes"), _validate_axes)
        self.pattern = validate_optional(keywords.get("pattern"), str)
        self.float_max = validate_optional(keywords.get("float_max"), _validate_float_max)
        self.check = validate_optional(keywords.get("check"), bool)
        self.order = keywords.get("order")
        self.flip = keywords.get("flip")
        self.matrix = keywords.get("matrix")
        self.grid = validate_optional(keywords.get("grid"), partial(validate_grid, "grid"))
        self.views = validate_optional(keywords.get("views"), _validate_views)
        self.crop = validate_optional(keywords.get("crop"), _validate_crop)
        self.bit_depth = validate_optional(keywords.get("bit_depth"), validate_bit_depth)
        self.scale = validate_optional(keywords.get("scale"), _validate_scale)

    @property
    def is_empty(self) -> bool:
        """Whether every option is omitted."""
        return all(value is None for value in vars(self).values())

    def get_stored_grid(self) -> Grid | None:
        """Return `grid` in the axis order of the source, before `order` is applied."""
        if self.grid is not None and self.order == "columns":
            return self.grid[::-1]
        return self.grid

    def reject_options(self, source_description: str, *names: str) -> None:
        """Raise `ArgumentError` if any option in `names` is set, as it would have no effect."""
        for name in names:
            if getattr(self, name) is not None:
                raise ArgumentError(
                    f"{format_option_name(name)} does not apply to {source_description}"
                )


@dataclass(frozen=True)
class ReadRequest:
    """The caller's options, and the rest of what a reader needs for one call of `read`."""

    options: Options
    name: str = ""  # of the source, for error messages; empty for an array in memory
    shape_checks: tuple[ShapeCheck, ...] = ()  # for the selection, before any decoding
    has_reversed_columns: bool = False  # the layout stores its columns from right to left

    def replace_options(self, **changes: Unpack[ReadOptions]) -> ReadRequest:
        """Return a copy whose options have `changes` applied."""
        return replace(self, options=Options(**{**vars(self.options), **changes}))


@dataclass(frozen=True)
class WriteOptions:
    """The keywords of `lfnf.write` that describe the output, which documents them."""

    layout: str | None = None
    grid: Grid | None = None
    size: Grid | None = None
    row: float | None = None
    focus: float | None = None
    order: str | None = None
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        """Raise `ArgumentError` for a value that is invalid for any light field."""
        for name in ("grid", "size"):
            pair = validate_optional(getattr(self, name), partial(validate_grid, name))
            object.__setattr__(self, name, pair)
        validate_optional(self.order, partial(check_choice, "order", choices=VIEW_ORDERS))
        validate_optional(self.bit_depth, validate_bit_depth)
