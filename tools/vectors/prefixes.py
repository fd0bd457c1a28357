"""Vectors for prefixes: gaps between the passes that have arrived, and what a prefix must hold."""

import zlib
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from lfnf.coding.plane_tensors import Tier
from lfnf.conformance.requests import create_prefix_request
from lfnf.container.file_index import Chunk
from lfnf.program import ops
from tools.vectors.coded_tensors import (
    code_coefficients,
    code_values,
    create_file,
    create_passes,
)
from tools.vectors.definitions import InvalidVector, ValidVector, Vector
from tools.vectors.drafts import EditableFile
from tools.vectors.templates import (
    GREY,
    SAMPLE_OP,
    code_base_planes,
    create_base_file,
    create_planes_file,
    create_tensorless_file,
)

PREFIX_REQUESTS = {"prefix": {"partial": True}}  # for a vector that is itself a prefix


def _get_chunk_ends(file: EditableFile) -> list[int]:
    """Return the length of the prefix that holds no chunk, one chunk, and so on."""
    head_end = len(bytes(file)) - len(file.chunk_data)
    return list(accumulate((len(chunk.data) for chunk in file.chunks), initial=head_end))


def _truncate_file(file: EditableFile, chunk_count: int) -> bytes:
    """Return the longest prefix that holds only `chunk_count` chunks."""
    return bytes(file)[: _get_chunk_ends(file)[chunk_count + 1] - 1]


def _get_gap_vectors() -> Iterator[Vector]:
    # Three tiles of three passes have the slots 0 to 8. The last tile has no first pass.
    indices = np.array([[[35, -18, -17, 7, 13, -5], [-21, 3, 30, -16, -1, 9]]])
    planes = code_coefficients(indices, [Tier(1, (2, 2))], (16, 4, 1), (16,))
    weights = code_values([[[[1.15, -0.7]]]], 2.0**-5, (16, 4, 1))  # slots 9 to 11
    operations = [SAMPLE_OP, ops.Table(2), ops.Add(0, 1)]
    file = create_file((1, 2, 2, 6, 1), operations, [planes, weights, GREY])
    file = file.reorder_chunks(9, 12, 11, 1, 3, 5, 8, 7, 0, 10, 4, 2)
    ends = _get_chunk_ends(file)
    requests = {"whole": {}} | {
        f"{count}-chunks": create_prefix_request(ends[count]) for count in (2, 7, 8, 9, 10, 12)
    }
    requests["one-byte-short"] = create_prefix_request(ends[-1] - 1)
    about = "later passes that arrive before earlier ones, and after an absent one"
    yield ValidVector("prefix-gaps", about, file, (3,), requests)
    file = file.replace_block(5, b"\xff").replace_block(11, b"\xff")
    file = file.reorder_chunks(9, 12, 0, 1, 3, 5, 11, 4, 10, 2, 7, 8)
    about = "malformed blocks that have arrived after a gap, and so are not used"
    yield ValidVector("prefix-unused-blocks", about, _truncate_file(file, 7), (3,), PREFIX_REQUESTS)


def _get_required_vectors() -> Iterator[Vector]:
    def require_passes(count: int, *slots: int) -> EditableFile:
        planes = code_base_planes().replace_record(required=count)
        return create_base_file(planes=planes).reorder_chunks(*slots)

    prefixes = {
        "prefix-head": bytes(create_tensorless_file())[:-1],
        "prefix-small-tensor": _truncate_file(require_passes(0, 0, 1, 2), 2),
        "prefix-first-pass": _truncate_file(require_passes(1, 2, 1, 0), 2),
        "prefix-second-pass": _truncate_file(require_passes(2, 2, 0, 1), 2),
    }
    for clause, data in prefixes.items():
        yield InvalidVector(3, clause, data, is_prefix=True)
    file = require_passes(1, 2, 0, 1)
    yield InvalidVector(4, "prefix", bytes(file) + b"\0", is_prefix=True)
    data = file.edit_index("crc", {1: zlib.crc32(file.chunks[1].data) ^ 1 << 31})
    yield InvalidVector(6, "prefix", data[:-1], is_prefix=True)
    file = file.append_chunks(Chunk(3, b"", 129), Chunk(4, b"", 129)).reorder_chunks(2, 0, 3, 1, 4)
    data = file.edit_index("size", {2: (1 << 32) - 1, 4: 1 << 31})
    about = "the required pass, then an odd chunk of 2^32 - 1 bytes before the second pass"
    yield ValidVector("prefix-of-large-file", about, data, (3, 37), PREFIX_REQUESTS)


def _create_large_divisor_vector() -> Vector:
    divisors = [3 << 30, 1 << 30, 1 << 24, 1 << 18, 1 << 12, 1 << 6, 1]
    planes = code_coefficients(
        np.array([[[3, -1], [0, 2]]]) * divisors[0], [Tier(1, (2, 2))], divisors[:1], (), 2.0**-35
    )
    planes = planes.replace_record(passes=create_passes(divisors)).replace_block(1, b"\0")
    file = create_planes_file(planes).reorder_chunks(7, 8, 0, 1)
    about = "only a first pass, whose indices need more than 32 bits"
    return ValidVector("prefix-large-divisor", about, _truncate_file(file, 3), (), PREFIX_REQUESTS)


def get_vectors() -> Iterator[Vector]:
    yield from _get_gap_vectors()
    yield from _get_required_vectors()
    yield _create_large_divisor_vector()
