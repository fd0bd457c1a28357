"""A failure while an output is written must leave the existing file unchanged."""

import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lfnf
from lfnf.encoder.layered import colour_problem, geometry, head, pipeline
from lfnf.encoder.settings import EFFORTS
from lfnf.sources.demo import DemoScene

PACK_ARGUMENTS = ["in.npy", "-o", "out.lfnf", "--force", "--psnr", "36", "--effort", "fast"]
# A pack that sends itself a signal in the tenth step of the fine geometry fit.
SIGNALLED_PACK = """
import os, signal, sys
from lfnf.cli import pack
from lfnf.encoder.layered import geometry
from lfnf.encoder.training import checkpoint
# A shell starts a background job with SIGINT ignored, and its children inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
checkpoint.SAVE_INTERVAL_SECONDS, choose_grids = 0, geometry._choose_grids
def choose_or_signal(views, view_indices, schedule, step_index):
    print(schedule.step_count, step_index, flush=True)
    if (schedule.step_count, step_index) == (50, 10) and int(sys.argv[1]):
        os.kill(os.getpid(), int(sys.argv[1]))
    return choose_grids(views, view_indices, schedule, step_index)
geometry._choose_grids = choose_or_signal
sys.exit(pack.main(sys.argv[2:]))
"""
# A command whose files have a size limit, which simulates a full disk.
SIZE_LIMITED_COMMAND = """
import importlib, resource, signal, sys
command = importlib.import_module("lfnf.cli." + sys.argv[2])
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
if sys.argv[2] == "pack":
    importlib.import_module("lfnf.encoder.training.checkpoint").SAVE_INTERVAL_SECONDS = 0
sys.exit(command.main(sys.argv[3:]))
"""
requires_posix = pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, tiny_file):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", np.asarray(DemoScene((2, 2), (32, 40)).create_source()))
    Path("out.lfnf").write_bytes(tiny_file.data)


def run_script(code, *arguments):
    command = [sys.executable, "-B", "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def list_file_names():
    return sorted(path.name for path in Path().iterdir())


@requires_posix
def test_sigint_and_sigkill_keep_existing_file_and_pack_resumes(tiny_file):
    interrupted = run_script(SIGNALLED_PACK, signal.SIGINT.value, *PACK_ARGUMENTS)
    assert (interrupted.returncode, interrupted.stderr.splitlines()[-1]) == (
        130,
        "lfnf-pack: interrupted",
    )
    killed = run_script(SIGNALLED_PACK, signal.SIGKILL.value, *PACK_ARGUMENTS)
    assert (killed.returncode, killed.stdout.splitlines()[1:]) == (-signal.SIGKILL, ["50 10"])
    assert Path("out.lfnf").read_bytes() == tiny_file.data
    assert list_file_names() == [".out.lfnf.checkpoint", "in.npy", "out.lfnf"]
    # In processes too, as this one's checked kernels round differently.
    assert run_script(SIGNALLED_PACK, 0, *PACK_ARGUMENTS).stdout.splitlines()[1] == "50 10"
    assert list_file_names() == ["in.npy", "out.lfnf"]
    resumed_bytes = Path("out.lfnf").read_bytes()
    assert run_script(SIGNALLED_PACK, 0, *PACK_ARGUMENTS).returncode == 0
    assert Path("out.lfnf").read_bytes() == resumed_bytes


@requires_posix
@pytest.mark.parametrize("output", ["in.npy", "new.h5", "views", "new.png", "new.onnx"])
def test_unpack_to_full_disk_fails_and_changes_no_file(output):
    before = Path("in.npy").read_bytes()
    process = run_script(SIZE_LIMITED_COMMAND, 300, "unpack", "out.lfnf", "-o", output, "--force")
    [message] = process.stderr.splitlines()
    assert (process.returncode, f"cannot write {output}" in message) == (1, True)
    assert (list_file_names(), Path("in.npy").read_bytes()) == (["in.npy", "out.lfnf"], before)


@requires_posix
def test_pack_needs_disk_space_for_output_but_not_for_checkpoint(tiny_file):
    process = run_script(SIZE_LIMITED_COMMAND, 300, "pack", *PACK_ARGUMENTS)
    assert process.returncode == 1
    assert process.stderr.splitlines()[-1].startswith("lfnf-pack: cannot write out.lfnf")
    assert (list_file_names(), Path("out.lfnf").read_bytes()) == (
        ["in.npy", "out.lfnf"],
        tiny_file.data,
    )
    assert run_script(SIZE_LIMITED_COMMAND, 10_000, "pack", *PACK_ARGUMENTS).returncode == 0
    assert lfnf.open("out.lfnf").shape == (2, 2, 32, 40, 3)


def test_unwritable_output_is_detected_before_the_fit(monkeypatch):
    monkeypatch.setattr(pipeline, "encode_views", lambda *_: pytest.fail("the fit started"))
    with pytest.raises(lfnf.errors.AccessError, match="cannot write"):
        lfnf.pack("in.npy", "in.npy/out.lfnf")


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (geometry, "FLOW_LEARNING_RATE", np.nan),
        (colour_problem, "inpaint_planes", lambda planes, _: planes * np.nan),
        (head, "WEIGHT_LEARNING_RATE", np.nan),
    ],
)
def test_diverging_fit_raises_an_error(
    module, name, value, monkeypatch, tiny_file, short_default_effort
):
    monkeypatch.setattr(module, name, value)
    monkeypatch.setitem(EFFORTS, "default", replace(EFFORTS["default"], head_gain=1e3))
    with pytest.raises(lfnf.LfnfError, match="diverged"):
        lfnf.pack("in.npy", "out.lfnf", force=True)
    assert Path("out.lfnf").read_bytes() == tiny_file.data
