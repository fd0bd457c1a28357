import json
import logging
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import pytest
from torch.utils.data import DataLoader

import lfnf
from lfnf import errors
from tests import synthetic
from tests.server import serve_bytes

WEB_DIRECTORY = Path(__file__).parents[1] / "web"


def test_one_object_serves_many_threads(tiled_file, backend):
    expected = lfnf.open(tiled_file.data, backend=backend)[1, 1]
    field = lfnf.open(tiled_file.data, backend=backend, cache_bytes=3 << 20)
    corners = np.random.default_rng(0).integers(300, size=(24, 2))

    def check_region(corner):
        y, x = corner
        np.testing.assert_allclose(
            field[1, 1, y : y + 90, x : x + 90], expected[y : y + 90, x : x + 90], atol=1
        )
        np.testing.assert_allclose(field[1, 1, y, x], expected[y, x], atol=1)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check_region, corners))


@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods()))
)
def test_light_field_renders_in_data_loader_workers(tiled_file, tmp_path, method):
    (path := tmp_path / "scene.lfnf").write_bytes(tiled_file.data)
    with lfnf.open(path) as field:
        expected = np.asarray(field)  # threads and sessions now exist, before the fork
        loader = DataLoader(field, num_workers=2, multiprocessing_context=method, timeout=120)
        np.testing.assert_array_equal(np.concatenate(list(loader)), expected)


def test_long_calls_report_progress_and_can_be_cancelled(tiled_file, backend):
    field, reports, cancel_event = (
        lfnf.open(tiled_file.data, backend=backend),
        [],
        threading.Event(),
    )
    field.read(progress=lambda done, total: reports.append((done, total)))
    assert len(reports) > 12
    assert reports == sorted(reports)
    assert reports[-1] == (3 * 4 * 400 * 520,) * 2
    rays = synthetic.create_random_rays(np.random.default_rng(0), tiled_file.shape, 200_000)
    for call in (
        field.read,
        field.verify,
        lambda **options: field.refocus(1, **options),
        lambda **options: field.pixels(rays, **options),
    ):
        cancel_event.clear()
        with pytest.raises(errors.CancelledError):
            call(
                progress=lambda done, total: 0 < done < total and cancel_event.set(),
                cancel=cancel_event,
            )
    assert field[0, 0].shape == (400, 520, 3)


def test_open_files_share_their_threads_and_print_nothing(tiled_file, capfd, backend):
    initial_threads = set(threading.enumerate())
    fields = [lfnf.open(tiled_file.data, threads=3, backend=backend) for _ in range(4)]
    for field in fields:
        field[0, :2]
    assert len(set(threading.enumerate()) - initial_threads) <= 2
    assert capfd.readouterr() == ("", "")


def test_unknown_provider_error_names_the_provider(tiny_file):
    with pytest.raises(errors.ArgumentError, match="Abacus"):
        lfnf.open(tiny_file.data, providers=["AbacusExecutionProvider"])


def test_decoding_imports_no_torch_and_leaves_onnx_usable(packed_scene):
    code = (
        f"import sys, lfnf, lfnf.cli.pack, lfnf.cli.unpack\n"
        f"field = lfnf.open({packed_scene.path!r}); field[0, 0]\n"
        "assert not {'torch', 'onnx'} & set(sys.modules)\n"
        "import onnx\n"
        "onnx.checker.check_model(onnx.load_from_string(field.to_onnx()), full_check=True)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_open_and_first_view_import_no_optional_library(tiny_file, tmp_path):
    (path := tmp_path / "scene.lfnf").write_bytes(tiny_file.data)
    code = (
        "import sys, lfnf\n"
        "assert not {'numpy', 'onnxruntime'} & set(sys.modules)\n"
        "field = lfnf.open(sys.argv[1]); field[0, 0]; field[0, 0, 0, 0]; field.info()\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code, path], text=True).split()
    image_libraries = {"imagecodecs", "PIL", "simplejpeg", "tifffile", "h5py"}
    network_libraries = {"aiohttp", "fsspec", "http.client", "http.server", "requests", "urllib3"}
    assert not {*image_libraries, *network_libraries, "onnxruntime", "scipy", "torch"} & set(
        modules
    )


def test_every_public_name_resolves_on_first_use():
    code = (
        "import lfnf\n"
        "assert callable(lfnf.metrics.gmsd) and lfnf.errors.LfnfError is lfnf.LfnfError\n"
        "assert set(lfnf.__all__) <= set(dir(lfnf)) and not hasattr(lfnf, 'missing')\n"
        "assert all(getattr(lfnf, name).__name__ == name for name in lfnf.__all__)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_version_is_that_of_the_installed_package():
    assert lfnf.__version__ == metadata.version("lfnf")


def test_decoder_logs_debug_records_without_url_secrets(tiny_file, caplog):
    handlers = logging.getLogger("lfnf").handlers
    assert any(isinstance(handler, logging.NullHandler) for handler in handlers)
    with caplog.at_level(logging.DEBUG, "lfnf"), serve_bytes(tiny_file.data) as server:
        with lfnf.open(f"{server.url}?signature=hunter2") as field:
            field.prefetch()
        assert server.url in caplog.text
    assert "hunter2" not in caplog.text
    assert {"opened", "read"} <= {message.split()[0] for message in caplog.messages}


@pytest.mark.parametrize("kind", ["view", "rays"])
def test_an_exported_model_is_valid_and_sparse(tiled_file, kind):
    model = lfnf.open(tiled_file.data).to_onnx(kind)
    onnx.checker.check_model(onnx.load_from_string(model), full_check=True)
    assert len(model) <= 20 * len(tiled_file.data) + 100_000


@pytest.mark.parametrize("kind", ["view", "rays"])
def test_onnxruntime_web_renders_the_same_pixels(packed_scene, tmp_path, kind):
    if not (shutil.which("node") and (WEB_DIRECTORY / "node_modules").is_dir()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "needs Node.js, and `npm install` in tests/web"
        )
    field = lfnf.open(packed_scene.path)
    (model := tmp_path / "model.onnx").write_bytes(field.to_onnx(kind))
    model_input = (
        np.array([1.25, 3])
        if kind == "view"
        else synthetic.create_random_rays(np.random.default_rng(0), field.shape, 300)
    )
    process = subprocess.run(
        ["node", WEB_DIRECTORY / "render.mjs", model, json.dumps(model_input.tolist())],
        check=True,
        capture_output=True,
    )
    expected = field.view(*model_input) if kind == "view" else field.pixels(model_input)
    np.testing.assert_allclose(json.loads(process.stdout), expected.ravel(), atol=1)
