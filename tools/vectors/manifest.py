"""Writing a vector's files, its entry in the manifest and its digest."""

import gzip
import hashlib
import json
import re
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import lfnf
from lfnf.conformance.cases import MANIFEST_NAME, VECTOR_DIRECTORY, Case
from lfnf.conformance.decoders import DecoderOutput, DecoderStatus
from lfnf.conformance.evaluation import passes_case
from lfnf.conformance.requests import PREFIX_BYTES_KEY, WHOLE_REQUEST_NAME, Request, create_requests
from lfnf.errors import LfnfError
from spec import plain
from tools.vectors.definitions import InvalidVector, ValidVector, Vector

SPEC_DIRECTORY = Path(plain.__file__).parent
DIGESTS_PATH = SPEC_DIRECTORY.parent / "tests" / "conformance" / "frozen.txt"
MAX_UNCOMPRESSED_BYTES = 1 << 16  # a larger file is padding, which is stored with gzip
COLOUR_ERROR = 2.0**-16  # that a decoder in float32 may well have
Entry = dict[str, Any]


def read_rule_titles() -> list[str]:
    """Return the title of each rule in spec/rules.md, in order."""
    text = (SPEC_DIRECTORY / "rules.md").read_text("utf-8")
    return re.findall(r"^\| \d+ \| (.*?) \|", text, re.M)


def compute_digest(name: str, entry: Entry) -> str:
    """Return the SHA-256 of a vector's file, its expected arrays and its manifest `entry`."""
    paths = (VECTOR_DIRECTORY / f"{name}{suffix}" for suffix in (".lfnf", ".lfnf.gz", ".npz"))
    contents = [path.read_bytes() for path in paths if path.exists()]
    return hashlib.sha256(b"".join([*contents, json.dumps(entry).encode()])).hexdigest()


def _check_rounding_margin(name: str, decoded: plain.Decoded, request: Request) -> None:
    """Raise LfnfError if float32's errors could fail a decoder, by rounding samples differently."""
    case = Case(name=name, description="", data=b"", request=request, bit_depth=decoded.bit_depth)
    case = replace(case, expected=plain.render_request(decoded, request))
    for error in -COLOUR_ERROR, COLOUR_ERROR:
        shifted = copy(decoded)
        shifted.colours = lambda rays, error=error: (decoded.colours(rays) + error).clip(0, 1)
        output = DecoderOutput(DecoderStatus.DECODED, plain.render_request(shifted, request))
        if not passes_case(case, output):
            raise LfnfError(f"too many samples of {name} lie midway between two code values")


def _write_expected_arrays(vector: ValidVector, data: bytes) -> Entry:
    """Write the reference decoder's output for each request, and return the vector's entry."""
    requests, arrays = vector.requests or {WHOLE_REQUEST_NAME: {}}, {}
    if vector.has_every_request:
        requests = create_requests(lfnf.open(data).info())
    for name, request in requests.items():
        decoded = plain.decode(data[: request.get(PREFIX_BYTES_KEY)], request.get("partial", False))
        _check_rounding_margin(vector.name, decoded, request)
        arrays[name] = plain.render_request(decoded, request)
    if WHOLE_REQUEST_NAME in requests:
        for index, indices in enumerate(plain.decode(data).indices):
            if indices is not None:
                arrays[f"indices_{index}"] = indices.astype(np.int32)
    np.savez_compressed(VECTOR_DIRECTORY / f"{vector.name}.npz", **arrays)
    entry = {"about": vector.about, "level": decoded.level, "bit_depth": decoded.bit_depth}
    return entry | ({"inside": vector.inside} if vector.inside else {}) | {"requests": requests}


def _create_invalid_entry(vector: InvalidVector) -> Entry:
    about = f"breaks rule {vector.rule}: {read_rule_titles()[vector.rule - 1]}"
    optional_fields = {"also": vector.also, "request": vector.is_prefix and {"partial": True}}
    return {"about": about, "rule": vector.rule} | {
        key: value for key, value in optional_fields.items() if value
    }


def write_vector(vector: Vector) -> Entry:
    """Write the files of `vector`, and return its entry."""
    data = vector.file() if callable(vector.file) else bytes(vector.file)
    if isinstance(vector, InvalidVector):
        entry = _create_invalid_entry(vector)
    else:
        entry = _write_expected_arrays(vector, data)
    if len(data) > MAX_UNCOMPRESSED_BYTES:
        (VECTOR_DIRECTORY / f"{vector.name}.lfnf.gz").write_bytes(gzip.compress(data, mtime=0))
        return entry | {"gzip": True}
    (VECTOR_DIRECTORY / f"{vector.name}.lfnf").write_bytes(data)
    return entry


def append_entries(manifest: dict[str, Entry], new_entries: dict[str, Entry]) -> None:
    """Write `manifest` with `new_entries` after it, and record their digests."""
    entries = (manifest | new_entries).items()
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries)
    (VECTOR_DIRECTORY / MANIFEST_NAME).write_text("{\n" + ",\n".join(lines) + "\n}\n", "ascii")
    with DIGESTS_PATH.open("a", encoding="ascii", newline="\n") as digests:
        for name, entry in new_entries.items():
            digests.write(f"{compute_digest(name, entry)} {name}\n")
