import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lfnf
from lfnf.cli import compare, conform, info, pack, score, unpack, view
from lfnf.sources import demo
from tests.server import serve_bytes


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, tiny_file):
    monkeypatch.chdir(tmp_path)
    Path("in.lfnf").write_bytes(tiny_file.data)
    np.save("in.npy", np.asarray(demo.DemoScene((1, 1), (24, 24)).create_source()))


def snapshot_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def run_failing_command(command, line, capsys):
    """Assert that `command` fails with one line and changes no file, and return that line."""
    before = snapshot_files()
    try:
        status = command.main(line.split())
    except SystemExit as error:
        status = error.code
    [message] = capsys.readouterr().err.splitlines()
    assert status
    assert snapshot_files() == before
    return message


@pytest.mark.parametrize("command", [pack, unpack, info])
def test_help_has_examples(command):
    process = subprocess.run(
        [sys.executable, "-m", command.__name__, "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "examples:" in process.stdout


@pytest.mark.parametrize("command", [pack, unpack, info, view, score, compare, conform])
def test_version_flag_prints_package_version(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        command.main(["--version"])
    name = command.__name__.replace(".cli.", "-")
    assert capsys.readouterr().out == f"{name} {importlib.metadata.version('lfnf')}\n"


def test_pack_prints_its_result_as_json(capsys):
    assert pack.main(["in.npy", "-o", "out.lfnf", "--psnr", "35", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["bytes"] == Path("out.lfnf").stat().st_size
    assert result["psnr_ycbcr"] >= 35


def test_dry_run_describes_source_and_writes_nothing(capsys):
    before = snapshot_files()
    assert pack.main(["in.lfnf", "--dry-run", "--views", "0:3:2,:", "--crop", "1:11,2:"]) == 0
    assert capsys.readouterr().out.startswith("Found 2x4 views, 24 wide and 10 high, RGB, 8 bits")
    assert snapshot_files() == before


def test_bit_depth_and_metadata_round_trip():
    np.save("deep.npy", np.load("in.npy").astype(np.uint16) * 4)
    line = "deep.npy -o out.lfnf --bit-depth 10 --meta lens=f/2=é --effort fast"
    assert pack.main(line.split()) == unpack.main(["out.lfnf", "-o", "views"]) == 0
    for source in map(lfnf.read, ("out.lfnf", "views")):
        assert (source.bit_depth, source.meta) == (10, {"lens": "f/2=é"})


def test_demo_writes_an_animation(monkeypatch, capsys):
    small_scene = demo.DemoScene((2, 2), (32, 32))
    monkeypatch.setattr(demo, "DemoScene", lambda: small_scene)
    assert pack.main(["--demo", "--effort", "fast"]) == 0
    assert "PSNR-YCbCr" in capsys.readouterr().out
    with Image.open("demo.png") as animation:
        assert animation.n_frames > 10


@pytest.mark.parametrize(
    ("flags", "get_expected"),
    [
        ("", lambda f: np.asarray(f)),
        ("--float", lambda f: f.read(dtype=np.float32)),
        ("--view 1.5,2 --shrink 2", lambda f: f.view(1.5, 2, shrink=2)),
        ("--view 1,2 --bit-depth 16", lambda f: f[1, 2] * np.uint16(257)),
        ("--epi-h 2,7", lambda f: f[2, :, 7]),
        ("--epi-v 3,9", lambda f: f[:, 3, :, 9]),
        ("--refocus -1.5 --aperture 1 --view 1,1", lambda f: f.refocus(-1.5, 1, centre=(1, 1))),
        ("--disparity --view 0,3", lambda f: f.disparity(0, 3)),
    ],
)
def test_unpack_output_equals_python_api_result(flags, get_expected):
    assert unpack.main(["in.lfnf", "-o", "out.npy", *flags.split()]) == 0
    np.testing.assert_array_equal(
        np.load("out.npy"), get_expected(lfnf.open("in.lfnf")), strict=True
    )


def test_unpack_writes_images_directories_and_models(tiny_file):
    field = lfnf.open("in.lfnf")
    with serve_bytes(tiny_file.data) as server:
        assert (
            unpack.main([server.url, "-o", "one.png", "--view", "2,3", "--header", "X-Key: k"]) == 0
        )
        assert server.requests[0]["X-Key"] == "k"
    np.testing.assert_array_equal(Image.open("one.png"), field[2, 3])
    assert unpack.main(["in.lfnf", "-o", "views"]) == unpack.main(["in.lfnf", "-o", "m.onnx"]) == 0
    np.testing.assert_array_equal(lfnf.read("views"), field)
    assert Path("m.onnx").read_bytes() == field.to_onnx()


def test_force_replaces_only_lfnf_outputs(capsys):
    Path("views").mkdir()
    Path("views/notes.txt").write_text("mine")
    Path("views/view_00_00.png").write_text("old")
    assert "--force" in run_failing_command(unpack, "in.lfnf -o views", capsys)
    assert unpack.main(["in.lfnf", "-o", "views", "--force"]) == 0
    assert Path("views/notes.txt").read_text() == "mine"
    assert lfnf.read("views")[0, 0].shape == (21, 26, 3)
    Path("notes").write_text("mine")
    assert "not an lfnf file" in run_failing_command(pack, "in.npy -o notes --force", capsys)
    Path("views/view_07_07.png").write_text("of another grid")
    assert "another grid" in run_failing_command(unpack, "in.lfnf -o views --force", capsys)


@pytest.mark.parametrize(
    ("command", "line", "cause"),
    [
        (pack, "in.npy -o in.lfnf", "--force"),
        (pack, "in.npy -o in.npy --force", "is the input"),
        (pack, "in.npy in.lfnf -o out.lfnf", "directory"),
        (pack, "in.npy -o out.lfnf --bpp 0,05", "0.05"),
        (pack, "in.npy -o out.lfnf --crop 0:99,0:9", "outside"),
        (pack, "in.npy -o out.lfnf --width 32", "--model fura"),
        (pack, "in.npy -o no/such/directory.lfnf", "cannot write"),
        (pack, "missing -o out.lfnf", "cannot read"),
        (unpack, "in.lfnf -o out.npy --layout quilt", "goes in"),
        (pack, "in.npy", "-o"),
        (pack, "in.npy -o out.lfnf --grid 3by3", "4x4"),
        (pack, "in.npy -o out.lfnf --bpp 1 --psnr 40", "not allowed"),
        (unpack, "in.lfnf -o in.npy", "--force"),
        (unpack, "in.lfnf -o out.png --view 3,0", "row 3"),
        (unpack, "in.lfnf -o out.pdf", ".pdf"),
        (unpack, "in.lfnf -o a_qs2x2a1.png --view 1,1", "--row"),
        (unpack, "in.lfnf -o a_qs2x2a1.png --refocus 0", "--focus"),
        (unpack, "in.lfnf -o out.jpg --bit-depth 10", "has 8 bits"),
        (pack, "in.npy -o out.png", "not a .png file"),
        (score, "in.lfnf in.lfnf --report r.pdf", "not a .pdf file"),
        (conform, "--junit r.html", "not a .html file"),
        (unpack, "in.lfnf -o out.png --float", "--float"),
        (unpack, "in.lfnf -o out --view 0,0", "not a directory"),
        (unpack, "in.npy -o out.png", "not an lfnf file"),
        (info, "missing.lfnf", "cannot read"),
    ],
)
def test_invalid_arguments_print_one_line_and_change_no_file(command, line, cause, capsys):
    assert cause in run_failing_command(command, line, capsys)


@pytest.mark.parametrize("output", ["out.npy", "views"])
def test_corrupt_or_truncated_file_leaves_no_output(tiny_file, output, capsys):
    Path("in.lfnf").write_bytes(tiny_file.data[:-1] + bytes([tiny_file.data[-1] ^ 1]))
    assert "checksum" in run_failing_command(unpack, f"in.lfnf -o {output}", capsys)
    assert "checksum" in run_failing_command(info, "in.lfnf --verify", capsys)
    Path("in.lfnf").write_bytes(tiny_file.data[:-1])
    assert "--partial" in run_failing_command(unpack, f"in.lfnf -o {output}", capsys)
    assert unpack.main(["in.lfnf", "-o", output, "--partial"]) == 0


def test_info_accounts_for_every_byte(packed_scene, capsys):
    assert info.main([packed_scene.path, "--json", "--verify"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (
        summary["header_bytes"] + sum(tensor["bytes"] for tensor in summary["tensors"])
        == packed_scene.bytes
    )
    assert info.main([packed_scene.path]) == 0
    text = capsys.readouterr().out
    assert all(
        phrase in text
        for phrase in ("4x5 views", "operations per pixel", "v0 = sample(", "k-means")
    )


def test_packing_without_torch_names_the_extra():
    code = (
        "import sys; sys.modules['torch'] = None; from lfnf.cli import pack; sys.exit(pack.main())"
    )
    process = subprocess.run(
        [sys.executable, "-c", code, "in.npy", "-o", "out.lfnf"], capture_output=True, text=True
    )
    [message] = process.stderr.splitlines()
    assert process.returncode == 1
    assert 'pip install ".[encode]"' in message
