"""Validation of a file's metadata, a subset of JSON that any parser accepts."""

import json
import math
from typing import Any

from lfnf.errors import require

MAX_DEPTH = 64  # of nested objects and arrays


def _parse_finite_number(text: str) -> str:
    if not math.isfinite(float(text)):
        raise ValueError(text)
    return text


def check_metadata(text: str) -> None:
    """Raise MalformedError unless `text` is empty or a valid metadata object."""
    try:
        containers: list[Any] = [
            json.loads(
                text or "{}",
                object_pairs_hook=lambda pairs: tuple(value for _, value in pairs),
                parse_int=_parse_finite_number,
                parse_float=_parse_finite_number,
                parse_constant=_parse_finite_number,
            )
        ]
    except ValueError, RecursionError:
        containers = [None]
    is_object = isinstance(containers[0], tuple)
    for _ in range(MAX_DEPTH if is_object else 0):
        containers = [
            item for container in containers for item in container if isinstance(item, list | tuple)
        ]
    rule = f"metadata is a JSON object, at most {MAX_DEPTH} deep, of finite numbers"
    require(is_object and not containers, rule)
