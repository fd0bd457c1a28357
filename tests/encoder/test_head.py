from dataclasses import replace

import numpy as np
import pytest

import lfnf
from lfnf.encoder.settings import EFFORTS
from lfnf.sources.demo import DemoScene


def get_head_matrices(result):
    tensors = lfnf.open(result.path).info().tensors
    return [tensor for tensor in tensors if len(tensor.shape) == 2][
        :-1
    ]  # without the colour transform


@pytest.fixture
def pack(tmp_path, short_default_effort):
    return lambda source, psnr=38: lfnf.pack(source, tmp_path / "out.lfnf", psnr=psnr, force=True)


def test_head_learns_chroma_that_depends_on_luma(pack, monkeypatch):
    grey = np.asarray(DemoScene((3, 3), (96, 96)).create_source())[..., [1]]
    false_colour = (128 + 60 * np.sin(grey / 25 + [0, 2, 4]) + (grey - 128.0) / 2).astype(np.uint8)
    with_head = pack(false_colour)
    assert len(layers := get_head_matrices(with_head)) >= 2
    assert all(layer.codebook.startswith("k-means") for layer in layers)
    monkeypatch.setitem(EFFORTS, "default", replace(EFFORTS["default"], head_sizes=()))
    assert with_head.bytes < 0.9 * pack(false_colour).bytes


def test_small_file_has_no_head(pack):
    assert not get_head_matrices(
        pack(np.asarray(DemoScene((2, 2), (24, 24), grain=0).create_source()), psnr=22)
    )
