"""Vectors on either side of rules 1 to 15: the preamble, the head, the grammar and the index."""

import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import zstandard

from lfnf.coding import run_length
from lfnf.coding.codebooks import Centroids, Uniform
from lfnf.container.file_index import MAGIC, PREAMBLE_BYTES, Chunk
from lfnf.container.header import Rig
from lfnf.container.records import get_grammar
from lfnf.program import ops
from tools.vectors import frames
from tools.vectors.coded_tensors import code_constant, code_values, code_zeros, create_file
from tools.vectors.definitions import InvalidVector, ValidVector, Vector
from tools.vectors.drafts import EditableFile, assemble_file
from tools.vectors.templates import (
    GREY,
    NEW_TENSOR,
    SAMPLE_OP,
    SHAPE,
    WEIGHTS,
    code_base_planes,
    create_base_file,
    create_ramp_op,
    create_tensorless_file,
    create_wide_op,
)

BASE_FILE = create_base_file()
PRIVATE_KIND = 129
UNASSIGNED_TAG = 255  # no extension may take it
FLOAT32_MAX = float(np.finfo(np.float32).max)
ABOVE_MAX_STEP = 2.0**64 + 2.0**41  # the next float32


def _replace_byte(data: bytes, offset: int, byte: int) -> bytes:
    return data[:offset] + bytes([byte]) + data[offset + 1 :]


def _replace_unique_bytes(file: EditableFile, old: bytes, new: bytes) -> bytes:
    assert file.descriptor.count(old) == 1, old
    return file.replace_descriptor(file.descriptor.replace(old, new))


def _get_preamble_vectors() -> Iterator[Vector]:
    data = bytes(BASE_FILE)
    head_end = len(data) - len(BASE_FILE.chunk_data)
    for offset, byte in enumerate(MAGIC):
        yield InvalidVector(1, f"byte-{offset}", _replace_byte(data, offset, byte ^ 0x80))
    yield InvalidVector(2, "zero", _replace_byte(data, len(MAGIC), 0))
    sizes = {"empty": 0, "signature": 4, "preamble": PREAMBLE_BYTES - 1, "head": head_end - 1}
    for clause, size in sizes.items():
        yield InvalidVector(3, clause, data[:size])
    plane_block_last = BASE_FILE.reorder_chunks(2, 0, 1)
    yield InvalidVector(3, "plane-block", bytes(plane_block_last)[: -len(BASE_FILE.chunks[1].data)])
    odd_chunks = BASE_FILE.append_chunks(*[Chunk(0, b"", PRIVATE_KIND)] * 2)
    yield InvalidVector(3, "odd-chunk", odd_chunks.edit_index("size", {-1: 1}))
    yield InvalidVector(3, "sizes-wrap", odd_chunks.edit_index("size", {-2: 1 << 31, -1: 1 << 31}))
    yield InvalidVector(4, "no-chunks", bytes(create_tensorless_file()) + b"\0")
    head_crc = zlib.crc32(data[PREAMBLE_BYTES:head_end])
    for clause, change in {"above": 1, "below": -1}.items():
        crc_bytes = struct.pack("<I", head_crc + change)
        yield InvalidVector(5, clause, data[:12] + crc_bytes + data[PREAMBLE_BYTES:])
    for clause, index, change in ("plane-block", 1, 1), ("small-block", 2, -1):
        crc = zlib.crc32(BASE_FILE.chunks[index].data) + change
        yield InvalidVector(6, clause, BASE_FILE.edit_index("crc", {index: crc}))
    about = "an empty odd chunk last, and one with the slot of a block, and the largest slot"
    odd_chunks = Chunk(0, b"private", PRIVATE_KIND), Chunk((1 << 32) - 1, b"", 255)
    yield ValidVector("odd-chunks", about, BASE_FILE.append_chunks(*odd_chunks), (3, 4, 6, 13, 14))
    about = "no tensors, so the descriptor ends with the header and the file with the head"
    yield ValidVector("no-chunks", about, create_tensorless_file(), (1, 2, 3, 4, 5, 8, 12))


def _get_frame_vectors() -> Iterator[Vector]:
    descriptor, block = BASE_FILE.descriptor, frames.create_raw_block(BASE_FILE.descriptor)
    frame, skippable = frames.create_frame(block), frames.create_skippable_frame(b"")
    checked_frame = zstandard.ZstdCompressor(write_checksum=True).compress(descriptor)
    aligned_frame = frames.create_padded_frame(descriptor, 512)

    def declare_size(size: int) -> bytes:
        return frames.create_frame(block, 0xC0, frames.WINDOW_8_MIB + size.to_bytes(8, "little"))

    invalid_heads = {
        "empty": b"",
        "uncompressed": descriptor,
        "skippable": frames.create_skippable_frame(descriptor),
        "skippable-before": skippable + frame,
        "skippable-after": frame + skippable,
        "two-frames": frames.create_raw_frame(descriptor[:9])
        + frames.create_raw_frame(descriptor[9:]),
        "empty-frame-after": frame + frames.create_raw_frame(b""),
        "byte-after-512": aligned_frame + b"\0",
        "no-last-block": frames.create_frame(frames.create_raw_block(descriptor, is_last=False)),
        "no-checksum": checked_frame[:-4],
        "checksum": _replace_byte(checked_frame, len(checked_frame) - 1, checked_frame[-1] ^ 1),
        "dictionary": frames.create_frame(block, 1, frames.WINDOW_128_KIB + b"\1"),
        "reserved-bit": frames.create_frame(block, 8),
        "window": frames.create_frame(block, 0, frames.WINDOW_9_MIB),
        "window-with-size": frames.create_frame(
            block, 0x80, frames.WINDOW_9_MIB + len(descriptor).to_bytes(4, "little")
        ),
        "size-above": declare_size(len(descriptor) + 1),
        "size-below": declare_size(len(descriptor) - 1),
    }
    for clause, head in invalid_heads.items():
        yield InvalidVector(7, clause, assemble_file(head, BASE_FILE.chunk_data))
    valid_heads = {
        "largest-window": (
            "a window of 8 MiB and a size in 8 bytes",
            declare_size(len(descriptor)),
        ),
        "smallest-window": (
            "a window of 1 KiB and no size",
            frames.create_frame(block, 0, frames.WINDOW_1_KIB),
        ),
        "checksum": ("a single segment and a checksum", checked_frame),
        "empty-blocks": ("empty blocks, 512 bytes in all", aligned_frame),
        "dictionary-0": (
            "a Dictionary_ID of 0",
            frames.create_frame(block, 3, frames.WINDOW_128_KIB + bytes(4)),
        ),
    }
    for name, (about, head) in valid_heads.items():
        data = assemble_file(head, BASE_FILE.chunk_data)
        yield ValidVector(f"frame-{name}", f"a Zstandard frame with {about}", data, (7,))


def _get_text_vectors() -> Iterator[Vector]:
    file = create_tensorless_file()
    fields = file.descriptor[:-1]  # without the length of `meta`, which is the last byte
    yield InvalidVector(8, "empty", file.replace_descriptor(b""))
    yield InvalidVector(8, "last-field", file.replace_descriptor(fields))
    yield InvalidVector(8, "text-length", file.replace_descriptor(fields + b"\3{}"))
    largest_length = run_length.UINT.build((1 << 32) - 1)
    yield InvalidVector(
        8, "largest-length", file.replace_descriptor(fields + largest_length + b"{}")
    )
    sequences = {
        "latin-1": "e9",
        "continuation": "80",
        "truncated": "e282",
        "overlong-2": "c1bf",
        "overlong-3": "e09fbf",
        "overlong-4": "f08fbfbf",
        "surrogate": "eda080",
        "last-surrogate": "edbfbf",
        "above-unicode": "f4908080",
        "five-bytes": "f888808080",
    }
    for clause, digits in sequences.items():
        text = b'{"a":"' + bytes.fromhex(digits) + b'"}'
        data = file.replace_descriptor(fields + bytes([len(text)]) + text)
        yield InvalidVector(8, f"utf8-{clause}", data)
    meta = '{"a":"\x7f\x80\u07ff\u0800\ud7ff\ue000\ufeff\uffff\U00010000\U0010ffff"}'
    about = "the first and the last character of each length of UTF-8"
    yield ValidVector("utf8-bounds", about, file.replace_header(meta=meta), (8,))


def _get_tag_vectors() -> Iterator[Vector]:
    def replace_tag(file: EditableFile, record: Any, record_type: Any, offset: int = 0) -> bytes:
        """Replace the byte at `offset` in the serialised `record`."""
        old = get_grammar(record_type).build(record)
        return _replace_unique_bytes(file, old, _replace_byte(old, offset, UNASSIGNED_TAG))

    op, tensor = create_wide_op(2), code_zeros(5, 7)
    yield InvalidVector(9, "operation", replace_tag(create_base_file(op), op, ops.Op))
    file = create_base_file(tensor)
    record, record_type = file.header.tensors[NEW_TENSOR], type(file.header.tensors[0])
    yield InvalidVector(9, "tensor", replace_tag(file, record, type(record) | record_type))
    yield InvalidVector(9, "codebook", replace_tag(file, record.codebook, Uniform | Centroids))
    for field in "transform", "coder":
        yield InvalidVector(9, field, file.replace_tensor(NEW_TENSOR, **{field: UNASSIGNED_TAG}))
    yield InvalidVector(9, "function", create_base_file(ops.Activate(0, UNASSIGNED_TAG)))
    yield InvalidVector(9, "alpha", create_tensorless_file((*SHAPE[:4], 2)).replace_header(alpha=3))
    file = create_file(
        SHAPE,
        [create_ramp_op(3, 0.25), ops.Dense(0, 0, 1)],
        [code_values([[0.5]]), code_values([0.25])],
    )
    dense = get_grammar(ops.Op).build(file.header.program.ops[1])
    data = _replace_unique_bytes(file, dense, _replace_byte(dense, 3, 254))
    yield ValidVector("optional-flag", "an optional field whose first byte is 254", data, (8,))


def _create_padded_integer_file() -> bytes:
    def write_padded(value: int, stream: Any, *_: Any) -> None:
        stream.write(bytes(value >> shift & 127 | (shift < 28) << 7 for shift in range(0, 35, 7)))

    with mock.patch.object(run_length.UINT, "_build", write_padded):
        operations = [
            ops.Embed(2, 2, 0.5, 0.5, -0.5),
            replace(SAMPLE_OP, displacement=0, reach=(1, 1), origin=(-1, 1), taps=(256, 128)),
            ops.Concatenate((1, 0)),
            ops.Slice(2, 0, 1),
        ]
        weights = code_values(np.full((1, 1, 1, 1), 0.75))
        weights = weights.replace_record(codebook=Uniform(2.0**-6, (1,)))
        return bytes(create_file(SHAPE, operations, [code_base_planes(), weights]))


def _get_integer_vectors() -> Iterator[Vector]:
    six_bytes, planes = b"\x80" * 5 + b"\0", code_base_planes()
    yield InvalidVector(10, "uint", BASE_FILE.replace_header(transfer=1 << 32))
    yield InvalidVector(10, "fifth-byte", BASE_FILE.replace_header(transfer=1 << 34))
    descriptor = BASE_FILE.descriptor  # whose seventh byte is `transfer`
    data = BASE_FILE.replace_descriptor(descriptor[:6] + six_bytes + descriptor[7:])
    yield InvalidVector(10, "six-bytes", data)
    tensor = code_zeros(1).replace_record(codebook=Centroids(1, (0, 1 << 31)))
    yield InvalidVector(10, "int", create_base_file(tensor))
    block = planes.blocks[0]  # whose third byte is a count of 0
    for clause, count, also in (
        ("plane-count-bytes", six_bytes, ()),
        ("plane-count", run_length.UINT.build(1 << 32), (57, 58)),
    ):
        edited_planes = planes.replace_block(0, block[:2] + count + block[3:])
        yield InvalidVector(10, clause, create_base_file(planes=edited_planes), also)
    block = WEIGHTS.blocks[0]
    weights = WEIGHTS.replace_block(0, run_length.UINT.build(block[0] + (1 << 32)) + block[1:])
    yield InvalidVector(10, "small-count", create_base_file(weights=weights), (57, 58))
    about = "every uint of the header and of the blocks in five bytes"
    yield ValidVector("padded-integers", about, _create_padded_integer_file(), (10,))
    codebook = Centroids(2.0**-33, (-(1 << 31), (1 << 31) - 1, 1 << 30, -1))
    table = code_values([[[0, 1, 2], [3, 1, 0]]], 1).replace_record(codebook=codebook)
    file = create_file(SHAPE, [ops.Table(0), ops.Table(1), ops.Add(0, 1)], [table, GREY])
    about = "the largest uint, and both extremes of an int as centroids, in runs"
    yield ValidVector(
        "largest-integers", about, file.replace_header(transfer=(1 << 32) - 1), (10, 63)
    )


def _get_float_vectors() -> Iterator[Vector]:
    codebooks = {
        "nan-step": Uniform(math.nan),
        "step-above": Uniform(ABOVE_MAX_STEP),
        "step-below": Uniform(-ABOVE_MAX_STEP),
        "centroid-step": Centroids(ABOVE_MAX_STEP, (0,)),
    }
    for clause, codebook in codebooks.items():
        yield InvalidVector(
            11, clause, create_base_file(code_zeros(1).replace_record(codebook=codebook))
        )
    yield InvalidVector(11, "plane-step", create_base_file(code_base_planes(step=ABOVE_MAX_STEP)))
    for field, value in {"alpha": math.nan, "scale": math.inf, "offset": -math.inf}.items():
        yield InvalidVector(
            11, field, create_base_file(replace(create_wide_op(1), **{field: value}))
        )
    layer_norm = ops.LayerNorm(0, NEW_TENSOR, NEW_TENSOR, math.inf)
    yield InvalidVector(11, "epsilon", create_base_file(code_zeros(1), layer_norm))
    file = create_base_file(code_zeros(2, 1, 1))
    yield InvalidVector(11, "range", file.replace_header(rig=Rig(NEW_TENSOR, (0, math.inf))))
    tensors = [
        code_base_planes(step=-(2.0**64)),
        WEIGHTS.replace_record(codebook=Uniform(-(2.0**-70))),
        code_constant(5, step=1).replace_record(codebook=Uniform(0)),
        code_constant(2.0**64, 0, step=2.0**64),
        code_constant(3, step=1).replace_record(codebook=Uniform(2.0**-149)),
    ]
    operations = [SAMPLE_OP, ops.Table(2), ops.Add(0, 1), ops.Table(4), ops.Add(2, 3)]
    file = create_file(SHAPE, operations, tensors).replace_header(
        rig=Rig(3, (FLOAT32_MAX, -FLOAT32_MAX))
    )
    about = "steps of 2^64, -2^64, 0 and 2^-149; the widest range, in descending order"
    yield ValidVector("extreme-steps", about, file, (11,))


def _get_index_vectors() -> Iterator[Vector]:
    file = create_tensorless_file()
    for size in 1, 12:
        yield InvalidVector(
            12, f"remainder-{size}", file.replace_descriptor(file.descriptor + bytes(size))
        )
    yield InvalidVector(13, "kind-254", BASE_FILE.append_chunks(Chunk(0, b"", 254)))
    file = create_base_file(code_base_planes(None, None))  # whose slots 3 and 4 are free
    empty_block = bytes(5)
    slots = {"next": 5, "wraps-at-8-bits": 259, "wraps-at-16-bits": 65539, "largest": (1 << 32) - 1}
    for clause, slot in slots.items():
        yield InvalidVector(14, clause, file.append_chunks(Chunk(slot, empty_block)))
    yield InvalidVector(14, "plane-block", BASE_FILE.append_chunks(BASE_FILE.chunks[1]))
    yield InvalidVector(15, "runs", BASE_FILE.replace_block(2, None))
    yield InvalidVector(15, "unused", create_base_file(code_zeros(1)).replace_block(3, None))
    file = create_base_file(code_zeros(1), code_base_planes(None, None))
    about = "a block in the last slot; an unused small tensor of zeros, with its block"
    yield ValidVector("last-slot", about, file.append_chunks(Chunk(5, empty_block)), (14, 15))


def get_vectors() -> Iterator[Vector]:
    yield from _get_preamble_vectors()
    yield from _get_frame_vectors()
    yield from _get_text_vectors()
    yield from _get_tag_vectors()
    yield from _get_integer_vectors()
    yield from _get_float_vectors()
    yield from _get_index_vectors()
