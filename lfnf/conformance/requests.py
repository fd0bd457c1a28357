"""Requests, which say which samples of a file to decode."""

from typing import Any

import numpy as np

from lfnf.common.array_types import Array
from lfnf.decoder.light_field import LightField
from lfnf.decoder.summary import Summary

# The JSON object that a decoder command reads from {request}. In the manifest, the request for a
# prefix also has its length under PREFIX_BYTES_KEY.
Request = dict[str, Any]
PREFIX_BYTES_KEY = "bytes"
WHOLE_REQUEST_NAME = "whole"
RAY_COUNT = 96  # random rays per request
PREFIX_FRACTION = 0.6  # of the bytes that follow the shortest prefix


def create_requests(summary: Summary) -> dict[str, Request]:
    """Return, by name, requests of every type for the file that `summary` describes."""
    rng, max_coordinates = np.random.default_rng(0), np.subtract(summary.shape[:4], 1)
    pixels = rng.integers(max_coordinates + 1, size=(RAY_COUNT, 4))
    rays = rng.integers(8 * max_coordinates + 1, size=(RAY_COUNT, 4)) / 8
    requests: dict[str, Request] = {
        WHOLE_REQUEST_NAME: {},
        "pixels": {"rays": [[0] * 4, max_coordinates.tolist(), *pixels.tolist()]},
        "rays": {"rays": rays.tolist()},
        "between": {"view": (max_coordinates[:2] * [0.375, 0.8125]).tolist()},
        "region": {"region": [[size // 3, size - size // 4] for size in summary.shape[:4]]},
        "shortest-prefix": create_prefix_request(summary.required_bytes),
    }
    if optional_bytes := int(PREFIX_FRACTION * (summary.bytes - summary.required_bytes)):
        requests["prefix"] = create_prefix_request(summary.required_bytes + optional_bytes)
    return requests


def create_prefix_request(byte_count: int) -> Request:
    return {"partial": True, PREFIX_BYTES_KEY: byte_count}


def render_request(field: LightField, request: Request) -> Array:
    """Return the integer samples of `field` that `request` selects."""
    if "rays" in request:
        return field.pixels(request["rays"])
    if "view" in request:
        return field.view(*request["view"])
    return field[tuple(slice(*bounds) for bounds in request.get("region", ()))]


def get_sample_position(request: Request, index: tuple[int, ...]) -> tuple[float, ...]:
    """Return the (row, col, y, x, channel) of the sample at `index` in the output of `request`."""
    if "rays" in request:
        return *request["rays"][index[0]], index[1]
    if "view" in request:
        return *request["view"], *index
    starts = [start for start, _ in request.get("region", [(0, 0)] * 4)]
    return tuple(start + offset for start, offset in zip([*starts, 0], index, strict=True))
