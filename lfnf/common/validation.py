"""Checks on the values that a caller passes."""

import math
import numbers
from collections.abc import Collection

from lfnf.errors import ArgumentError


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise `ArgumentError`, which names the parameter `name`, unless `value` is in `choices`."""
    if value not in choices:
        raise ArgumentError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_number(
    name: str,
    value: object,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    *,
    excludes_minimum: bool = False,
    is_integer: bool = False,
) -> float:
    """Return `value` as a float if it is a finite number from `minimum` to `maximum`.

    `excludes_minimum` rejects `minimum` itself, and `is_integer` accepts only integer types.
    Raises `ArgumentError`, which names the parameter `name`, for any other value.
    """
    number_type = numbers.Integral if is_integer else numbers.Real
    number = float(value) if isinstance(value, number_type) else math.nan
    meets_minimum = number > minimum if excludes_minimum else number >= minimum
    if math.isfinite(number) and meets_minimum and number <= maximum:
        return number
    expected = "an integer" if is_integer else "a finite number"
    bounds = []
    if math.isfinite(minimum):
        bounds.append(f" {'above' if excludes_minimum else 'at least'} {minimum:g}")
    if math.isfinite(maximum):
        bounds.append(f" at most {maximum:g}")
    if bounds:
        expected += "," + " and".join(bounds)
    raise ArgumentError(f"{name} must be {expected}, not {value!r}")
