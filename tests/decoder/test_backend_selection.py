import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lfnf
from lfnf import errors
from lfnf.cli import unpack
from lfnf.decoder.backends import selection
from lfnf.kernels import library
from tests import synthetic

RELEASED_DIRECTORY = Path(__file__).parents[3] / "shared" / "released"


def test_default_is_onnx_only_for_large_networks_and_providers(tiny_file, monkeypatch):
    network = synthetic.create_network_file(np.random.default_rng(0), (2, 2, 4, 4, 3))
    assert lfnf.open(tiny_file.data).backend == "jit"
    assert lfnf.open(tiny_file.data, providers=["CPUExecutionProvider"]).backend == "onnx"
    assert lfnf.open(network.data).backend == "jit"
    monkeypatch.setattr(selection, "MAX_JIT_DENSE_WORK", 10)
    assert lfnf.open(network.data).backend == "onnx"
    assert lfnf.open(network.data, backend="jit").backend == "jit"


def test_invalid_backend_is_rejected(tiny_file):
    with pytest.raises(errors.ArgumentError, match="auto, jit, onnx, not 'cuda'"):
        lfnf.open(tiny_file.data, backend="cuda")
    with pytest.raises(errors.ArgumentError, match="providers"):
        lfnf.open(tiny_file.data, backend="jit", providers=["CPUExecutionProvider"])


def test_system_that_forbids_generated_code_uses_onnx(tiny_file, tmp_path, monkeypatch, capsys):
    def refuse_library():
        raise OSError("cannot allocate executable memory")

    monkeypatch.setattr(library, "get_library", refuse_library)
    (path := tmp_path / "scene.lfnf").write_bytes(tiny_file.data)
    arguments = [str(path), "-o", str(tmp_path / "view.png")]
    assert unpack.main([*arguments, "--backend", "jit"]) == 1
    assert "'jit' cannot run here: cannot allocate" in capsys.readouterr().err
    assert unpack.main(arguments) == 0


def test_decoder_works_without_llvmlite(tiny_file, tmp_path):
    (path := tmp_path / "scene.lfnf").write_bytes(tiny_file.data)
    code = (
        "import sys; sys.modules['llvmlite'] = None; import lfnf\n"
        "field = lfnf.open(sys.argv[1]); print(field.backend, *field[1, 2, 3, 4])"
    )
    name, *pixel = subprocess.check_output([sys.executable, "-c", code, path], text=True).split()
    assert name == "onnx"
    np.testing.assert_allclose(np.array(pixel, int), lfnf.open(path)[1, 2, 3, 4], atol=1)


@pytest.mark.skipif(not RELEASED_DIRECTORY.is_dir(), reason="the released files are missing")
def test_released_files_give_their_pixels(backend):
    paths = sorted(RELEASED_DIRECTORY.glob("*/*.lfnf"))
    assert paths
    for path in paths:
        with lfnf.open(path, backend=backend) as field, np.load(path.with_suffix(".npz")) as stored:
            np.testing.assert_allclose(
                np.int32(field.pixels(stored["rays"])), stored["pixels"], atol=1
            )
