"""Conformance cases: a file, a request and the expected output."""

import gzip
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.indexing import ArrayLikeField
from lfnf.conformance import requests
from lfnf.conformance.requests import PREFIX_BYTES_KEY, WHOLE_REQUEST_NAME, Request
from lfnf.decoder import light_field

VECTOR_DIRECTORY = Path(str(resources.files("lfnf.conformance") / "vectors"))
MANIFEST_NAME = "manifest.json"
# Invalid vectors that a decoder of level 1 may report as above its level.
INVALID_VECTOR_LEVELS = {"invalid-10-endless": 2}


@dataclass(frozen=True, kw_only=True)
class Case:
    """One run of a decoder. The defaults describe an invalid file."""

    name: str
    description: str
    data: bytes = field(repr=False)  # the decoder's input
    request: Request  # empty for the whole light field
    level: int = 1
    bit_depth: int = 8
    expected: Array | ArrayLikeField | None = None  # None if the decoder must reject the file


def read_manifest() -> dict[str, dict[str, Any]]:
    """Return the entry of each vector, by name."""
    return json.loads((VECTOR_DIRECTORY / MANIFEST_NAME).read_bytes())


def read_vector(name: str, entry: dict[str, Any]) -> bytes:
    """Return the file of the vector `name`, whose entry in the manifest is `entry`."""
    if entry.get("gzip"):
        return gzip.decompress((VECTOR_DIRECTORY / f"{name}.lfnf.gz").read_bytes())
    return (VECTOR_DIRECTORY / f"{name}.lfnf").read_bytes()


def _iterate_inputs(
    name: str, data: bytes, named_requests: dict[str, Request]
) -> Iterator[tuple[str, str, bytes, Request]]:
    """Yield each request's name, its case's name, and the file and request for the decoder."""
    for request_name, request in named_requests.items():
        case_name = name if request_name == WHOLE_REQUEST_NAME else f"{name}:{request_name}"
        decoder_request = dict(request)
        prefix_bytes = decoder_request.pop(PREFIX_BYTES_KEY, None)
        yield request_name, case_name, data[:prefix_bytes], decoder_request


def load_vector_cases() -> Iterator[Case]:
    """Yield a case for each request on a valid vector, and one for each invalid vector."""
    for name, entry in read_manifest().items():
        data = read_vector(name, entry)
        if "rule" in entry:
            yield Case(
                name=name,
                description=entry["about"],
                data=data,
                request=entry.get("request", {}),
                level=INVALID_VECTOR_LEVELS.get(name, 1),
            )
            continue
        with np.load(VECTOR_DIRECTORY / f"{name}.npz") as archive:
            expected_outputs = {key: archive[key] for key in entry["requests"]}
        for key, case_name, input_data, request in _iterate_inputs(name, data, entry["requests"]):
            yield Case(
                name=case_name,
                description=entry["about"],
                data=input_data,
                request=request,
                level=entry["level"],
                bit_depth=entry["bit_depth"],
                expected=expected_outputs[key],
            )


def create_file_cases(path: Path, whole_field: light_field.LightField) -> Iterator[Case]:
    """Yield a case for each type of request on the file at `path`, which `whole_field` has open.

    The built-in decoder gives the expected outputs. Raises `LfnfError` if the file is invalid.
    """
    whole_field.verify()
    summary = whole_field.info()
    inputs = _iterate_inputs(path.name, path.read_bytes(), requests.create_requests(summary))
    for _, case_name, data, request in inputs:
        expected: Array | ArrayLikeField = whole_field
        if request.get("partial"):
            expected = light_field.open(data, partial=True, backend=whole_field.backend)
        elif request:
            expected = requests.render_request(whole_field, request)
        yield Case(
            name=case_name,
            description="your file",
            data=data,
            request=request,
            level=summary.level or 0,
            bit_depth=whole_field.bit_depth,
            expected=expected,
        )
