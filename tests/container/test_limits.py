"""Small files whose resource requirements exceed the limits."""

import json
import subprocess
import sys
from dataclasses import fields, replace

import numpy as np
import pytest
import zstandard

import lfnf
from lfnf import errors
from lfnf.coding.huffman import Code
from lfnf.coding.passes import PassPlan
from lfnf.coding.plane_tensors import Tier
from lfnf.program import ops
from spec import plain
from tools.vectors.drafts import assemble_file
from tools.vectors.invalid import SAMPLE_OP, VALID_FILE

PER_CALL_LIMITS = {"result_bytes", "call_work"}
MEMORY_LIMITED_SCRIPT = """
import json, resource, sys, lfnf
resource.setrlimit(resource.RLIMIT_DATA, (600 << 20,) * 2)
for path in sys.argv[1:]:
    try:
        lfnf.open(path, threads=1)[0]
    except lfnf.errors.LimitError as error:
        print(json.dumps(str(error)))
"""


def create_plane_file(shape, tile, width=1, **sample_fields):
    tiers, passes = (Tier(1, tile),), (PassPlan(1, 0),)
    editable_file = VALID_FILE.replace_tensor(0, shape=shape, tiers=tiers, passes=passes)
    return editable_file.replace_tensor(1, shape=(shape[0], width, 1, 2)).replace_header(
        program=replace(
            VALID_FILE.header.program, ops=(replace(SAMPLE_OP, **sample_fields), ops.Slice(0, 0, 1))
        )
    )


def create_oversized_files():
    wide_embedding = ops.Embed(0, 4096, 0.5, 1, 0)
    return {
        "header_bytes": assemble_file(zstandard.compress(bytes(1 << 28)), b""),
        "items": VALID_FILE.replace_header(codes=(Code(()),) * 70_000),
        "views": VALID_FILE.replace_header(shape=(40_000, 2, 3, 4, 1)),
        "side": VALID_FILE.replace_header(shape=(1, 2, 3, 20_000, 1)),
        "samples": VALID_FILE.replace_header(shape=(256, 2, 16_384, 16_384, 1)),
        "tensors": VALID_FILE.replace_header(tensors=VALID_FILE.header.tensors * 257),
        "operations": VALID_FILE.extend_program(*[ops.Add(0, 0)] * 1024),
        "weights": VALID_FILE.replace_tensor(3, shape=(1 << 13, 1 << 13)).replace_header(
            program=replace(VALID_FILE.header.program, ops=(SAMPLE_OP,), colour=0)
        ),
        "coefficients": create_plane_file((1, 1 << 19, 1 << 18), (1024, 1024)),
        "blocks": create_plane_file((1, 4096, 4096), (2, 2)),
        "cells": create_plane_file((4096, 1024, 1024), (1024, 1024)),
        "width": VALID_FILE.extend_program(wide_embedding, ops.Concatenate((2, 2))),
        "orders": VALID_FILE.extend_program(wide_embedding, wide_embedding),
        "sampled": create_plane_file((1, 3, 4), (3, 4), width=300),
        "reach": create_plane_file((1, 8192, 8192), (1024, 1024), reach=(1 << 20, 1 << 20)),
        "work": create_plane_file((4096, 3, 4), (3, 4)).extend_program(
            *[replace(SAMPLE_OP, taps=(1,) * 8)] * 200
        ),
    }


def test_each_file_limit_rejects_a_small_file_within_bounded_memory(tmp_path):
    pytest.importorskip("resource")
    files = {name: bytes(editable_file) for name, editable_file in create_oversized_files().items()}
    assert set(files) == {field.name for field in fields(lfnf.Limits)} - PER_CALL_LIMITS
    for name, data in files.items():
        assert len(data) < 10_000
        (tmp_path / name).write_bytes(data)
        with pytest.raises(plain.AboveLevel):
            plain.decode(data)
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *files],
        cwd=tmp_path,
        capture_output=True,
        check=True,
    )
    messages = map(json.loads, process.stdout.splitlines())
    assert [message.split()[4] for message in messages] == list(files)


def test_result_that_exceeds_available_memory_is_an_lfnf_error(tmp_path):
    pytest.importorskip("resource")
    (tmp_path / "large").write_bytes(
        bytes(VALID_FILE.replace_header(shape=(1, 2, 16_384, 16_384, 1), bit_depth=16))
    )
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, "large"],
        cwd=tmp_path,
        capture_output=True,
        check=True,
    )
    assert b"not enough memory" in process.stdout


@pytest.mark.parametrize(
    "call",
    [
        np.asarray,
        lambda field: field.view(0, 0),
        lambda field: field.pixels(np.zeros((12, 4))),
        lambda field: field.refocus(0),
    ],
)
def test_call_work_limits_the_multiply_adds_of_one_call(call):
    multiply_add_count = lfnf.open(bytes(VALID_FILE)).info().operations_per_pixel
    with pytest.raises(errors.LimitError, match="call_work"):
        call(lfnf.open(bytes(VALID_FILE), limits=lfnf.Limits(call_work=11 * multiply_add_count)))
    call(lfnf.open(bytes(VALID_FILE), limits=lfnf.Limits(call_work=24 * multiply_add_count)))


def test_a_limit_can_be_raised():
    data = bytes(VALID_FILE.replace_header(shape=(1, 2, 200_000, 200_000, 1)))
    field = lfnf.open(data, limits=lfnf.Limits(side=200_000, samples=1 << 40))
    assert field[0, 0, 199_999, 199_999].tolist() == [64]
    assert field.info().level is None
    with pytest.raises(errors.LimitError, match="result_bytes"):
        np.asarray(field)
