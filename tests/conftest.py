import os
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings

import lfnf  # before any test module imports onnxruntime: it sets ORT_DISABLE_TELEMETRY
from lfnf.encoder.settings import EFFORTS
from lfnf.kernels import compiler, library
from lfnf.sources.demo import DemoScene
from tests import synthetic

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.register_profile("fuzz", deadline=None, max_examples=5000, database=None)
settings.load_profile("seeded")

SCENE = DemoScene(grid=(4, 5), size=(72, 88), disparity=1.5)
# Every stage of the default effort, but few steps of each.
SHORT_EFFORT = replace(
    EFFORTS["default"],
    warmup_steps=12,
    coarse_steps=50,
    fine_steps=40,
    head_steps=150,
    relaxation_steps=(0, 5, 10),
)


@pytest.fixture(scope="session", autouse=True)
def state_directory(tmp_path_factory):
    """Keep the viewer's secret out of the real home directory, in subprocesses too."""
    directory = tmp_path_factory.mktemp("state")
    names = "XDG_STATE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"
    with mock.patch.dict(os.environ, dict.fromkeys(names, str(directory))):
        yield directory


@pytest.fixture(scope="session", autouse=True)
def checked_kernels(tmp_path_factory):
    """Give this process the checked build, and all processes a temporary object cache."""
    directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        directory = directory.parent
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(directory / "cache")):
        kernels = library.KernelLibrary(replace(compiler.get_host_target(), is_checked=True))
        with mock.patch.object(library, "get_library", lambda: kernels):
            yield kernels


@pytest.fixture(params=["jit", "onnx"])
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def scene():
    return np.asarray(SCENE.create_source())


@pytest.fixture(scope="session")
def packed_scene(scene, tmp_path_factory):
    """The `Packed` result of encoding `scene` at the short effort."""
    with mock.patch.dict(EFFORTS, default=SHORT_EFFORT):
        return lfnf.pack(scene, tmp_path_factory.mktemp("packed") / "scene.lfnf", psnr=38)


@pytest.fixture
def short_default_effort(monkeypatch):
    monkeypatch.setitem(EFFORTS, "default", SHORT_EFFORT)


@pytest.fixture(scope="session")
def tiled_file():
    """A file with many tiles, several tiers and several passes."""
    return synthetic.create_layered_file(
        np.random.default_rng(1), (3, 4, 400, 520, 3), density=0.05
    )


@pytest.fixture(scope="session")
def tiny_file():
    return synthetic.create_layered_file(np.random.default_rng(2), (3, 4, 21, 26, 3), density=0.03)


@pytest.fixture(scope="session")
def benchmark_directory():
    directory = Path(os.environ.get("LFNF_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (directory / "anchors.csv").exists():
        pytest.skip("the benchmark scenes are missing; set LFNF_DATA to their directory")
    return directory
