"""The commands overwrite no input, print no credentials, and report a failure in one line."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import lfnf
from lfnf import batch, cluster, pack_request, pack_source
from lfnf.cli import info, pack, score, unpack
from lfnf.common import files
from lfnf.encoder import settings
from lfnf.encoder.pack_key import compute_pack_key
from lfnf.errors import AccessError
from lfnf.metrics.psnr import measure_quality
from lfnf.sources import demo
from lfnf.sources.images.decoding import ImageHeader
from tests.cli.test_commands import run_failing_command, snapshot_files
from tests.server import serve_bytes

VIEWS = np.full((1, 2, 8, 8, 1), 9, np.uint8)
SIGNALLED_UNPACK = """
import os, signal, sys
from lfnf.cli import unpack
from lfnf.sources import writing
signal.signal(signal.SIGHUP, getattr(signal, sys.argv[1]))
track_progress = writing.track_progress
def signal_after_first_view(views, *arguments):
    for view in track_progress(views, *arguments):
        os.kill(os.getpid(), getattr(signal, sys.argv[2]))
        yield view
writing.track_progress = signal_after_first_view
sys.exit(unpack.main(["in.lfnf", "-o", "views"]))
"""
requires_posix = pytest.mark.skipif(
    os.name != "posix", reason="needs POSIX signals, links and names"
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, tiny_file):
    monkeypatch.chdir(tmp_path)
    Path("in.lfnf").write_bytes(tiny_file.data)
    np.save("in.npy", VIEWS)


@pytest.fixture(autouse=True)
def stub_encoder(monkeypatch, tiny_file):
    """The files' content does not matter here, and a fit takes seconds."""

    def encode_source(source, options, checkpoint_path, progress):
        measurement = SimpleNamespace(quality=measure_quality([(VIEWS[0, 0], VIEWS[0, 0] + 1)], 8))
        result = SimpleNamespace(
            data=tiny_file.data, measurement=measurement, hull=(), float_psnr=None, tensor_bytes={}
        )
        return [result] * len(options.rate_values)

    stub = SimpleNamespace(encode_source=encode_source)
    monkeypatch.setitem(sys.modules, "lfnf.encoder.pipeline", stub)


def run_pack(line, capsys):
    """Return the exit status and the JSON results."""
    status = pack.main([*line.split(), "--effort", "fast", "--json"])
    return status, list(map(json.loads, capsys.readouterr().out.splitlines()))


def run_signalled_unpack(hangup_handler, signal_name):
    command = [sys.executable, "-B", "-c", SIGNALLED_UNPACK, hangup_handler, signal_name]
    return subprocess.run(command, capture_output=True).returncode


@pytest.mark.parametrize(
    ("command", "line"),
    [
        (pack, "in-30q.lfnf -o in.lfnf --quality 30,50"),
        (pack, "in.npy -o in.lfnf --signet in.lfnf"),
        (pack, "in.npy -o ./ --signet in.lfnf"),
        (pack, "in.lfnf -o ./"),
        (pack, ".x.lfnf.checkpoint -o x.lfnf"),
        (pack, "views -o views/view_00_01.png"),
        (pack, "--demo -o views/view_00_01 --model fura --signet views/view_00_01.png"),
        (unpack, "packed.png -o packed.png"),
        (unpack, "other/view_00_00.png -o other"),
        (score, "views in.npy --report views/view_00_01.png"),
        (score, "views in.npy --report in.npy"),
    ],
)
def test_force_does_not_replace_an_input(command, line, capsys):
    lfnf.write(VIEWS, "views")
    Path("other").mkdir()
    for name in ("in-30q.lfnf", ".x.lfnf.checkpoint", "packed.png", "other/view_00_00.png"):
        shutil.copy("in.lfnf", name)
    assert "is the input" in run_failing_command(command, f"{line} --force", capsys)


def test_pack_does_not_replace_the_file_of_an_open_light_field():
    with lfnf.open("in.lfnf") as field, pytest.raises(AccessError, match="is the input"):
        lfnf.pack(field, "in.lfnf", force=True)


def test_a_batch_does_not_replace_the_input_of_another_job(capsys):
    lfnf.write(VIEWS, "in")
    before = snapshot_files()
    status, [conflict, result] = run_pack("in in.lfnf -o ./ --force", capsys)
    assert (status, conflict["source"], result["path"]) == (1, "in", "in-lfnf.lfnf")
    assert "is the input" in conflict["error"]
    assert before.items() <= snapshot_files().items()


@requires_posix
def test_a_batch_does_not_replace_a_file_that_another_job_reads_through_a_link(capsys):
    lfnf.write(VIEWS, "views")
    Path("views/view_00_00.png").replace("in.lfnf")
    Path("views/view_00_00.png").symlink_to("../in.lfnf")
    status, [conflict, _] = run_pack("in.npy views -o ./ --force", capsys)
    assert (status, "is the input" in conflict["error"]) == (1, True)
    np.testing.assert_array_equal(lfnf.read("views"), VIEWS)


def test_the_demo_replaces_only_its_own_animation(monkeypatch, capsys):
    scene = demo.DemoScene((2, 2), (12, 12))
    monkeypatch.setattr(demo, "DemoScene", lambda: scene)
    Image.new("RGB", (4, 4)).save("holiday.png")
    assert "holiday.png is not" in run_failing_command(
        pack, "--demo -o holiday.lfnf --force", capsys
    )
    assert [run_pack("--demo --force", capsys)[0] for _ in range(2)] == [0, 0]


@requires_posix
def test_sources_that_differ_after_a_question_mark_get_separate_outputs():
    url = "https://user:secret@example.org:8443/b/clip.lfnf"
    sources = "take?1", "take?2", f"{url}?secret=1", f"{url}?secret=2", "https://u:secret@a?secret"
    names = [path.stem for path in batch.get_output_paths(sources, Path()).values()]
    assert names == ["take?1", "take?2", "clip-1", "clip-2", "a"]


def test_no_output_of_any_command_shows_the_credentials_of_a_url(tiny_file, capsys):
    with serve_bytes(tiny_file.data) as server:
        url = server.url.replace("://", "://user:SECRET@") + "?signature=SECRET"
        missing_url = url.replace("scene", "missing")
        batch_line = f"{url} {missing_url} -o out/"
        for command, line, expected_status in [
            (pack, batch_line, 1),
            (pack, f"{batch_line} --json", 1),
            (pack, f"{batch_line} --dry-run --json", 1),
            (pack, f"{url} --dry-run --json", 0),
            (pack, f"{url.replace('scene.lfnf?', 'missing?')}.pth --dry-run", 1),
            (pack, f"in.npy -o {url}", 1),
            (pack, f"in.npy -o x.lfnf --signet {url}", 1),
            (unpack, f"in.lfnf -o {url}", 1),
            (score, f"{url} {url} --metrics psnr --report report.html", 0),
        ]:
            assert command.main(line.split()) == expected_status
            assert "SECRET" not in "".join(capsys.readouterr())
    assert {Path("out/scene.lfnf"), Path("out/.scene.lfnf.done")} < snapshot_files().keys()
    assert "SECRET" not in repr(snapshot_files())


def test_debug_log_records_each_step_without_url_credentials(tiny_file, caplog, capsys):
    caplog.set_level(logging.DEBUG, "lfnf")
    with serve_bytes(tiny_file.data) as server:
        url = server.url.replace("://", "://user:SECRET@") + "?signature=SECRET"
        assert [run_pack(f"{url} -o out/", capsys)[0] for _ in range(2)] == [0, 0]
    records = [
        r for r in caplog.records if r.name in ("lfnf.packing", "lfnf.pack_source", "lfnf.batch")
    ]
    steps = [record.getMessage().split()[0] for record in records]
    assert steps == ["opened", "encoding", "wrote", "opened", "skipped"]
    assert "SECRET" not in caplog.text


def test_pack_returns_a_list_only_for_a_sequence_of_rates():
    assert lfnf.pack(VIEWS, "one.lfnf", bpp=1).path == "one.lfnf"
    assert [packed.path for packed in lfnf.pack(VIEWS, "two.lfnf", bpp=[1])] == ["two.lfnf"]
    with pytest.raises(TypeError, match="efort"):
        lfnf.pack(VIEWS, "three.lfnf", efort="fast")


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        (info, ["a.lfnf", "https://user:SECRET word@example.org/b?key=a SECRET"]),
        (info, ["a.lfnf", "--timeout=https://user:SECRET@example.org/b"]),
        (info, ["a.lfnf", "--header", "Bearer SECRET"]),
        (info, ["a.lfnf", "--header", "Authorization:", "Bearer", "SECRET"]),
        (info, ["a.lfnf", "--he=Authorization: SECRET"]),
        (info, ["a.lfnf", "-H", "Authorization: SECRET"]),
        (score, ["a", "b", "--header", "Authorization: SECRET"]),
        (pack, ["a", "-o", "b", "--header=Authorization: SECRET"]),
    ],
)
def test_usage_error_shows_no_credentials(command, arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        command.main(arguments)
    [message] = capsys.readouterr().err.splitlines()
    assert "SECRET" not in message


@pytest.mark.parametrize(
    ("command", "line", "expected_name"),
    [
        (pack, "in.npy -o out.lfnf --size 4x4", "in.npy"),
        (pack, "in.npy -o ./ --size 4x4 --dry-run", "in.npy"),
        (unpack, "in.lfnf -o out.npy --layout quilt", "out.npy"),
        (unpack, "in.lfnf -o out.png --view 9,0", "in.lfnf"),
        (score, "in.npy in.lfnf", "in.npy and in.lfnf"),
    ],
)
def test_an_error_names_its_file_once(command, line, expected_name, capsys):
    assert run_failing_command(command, line, capsys).count(expected_name) == 1


def test_pack_checks_the_view_size_before_it_decodes_a_view(monkeypatch, capsys):
    lfnf.write(VIEWS, "views")
    monkeypatch.setattr(pack_source, "MAX_VIEW_PIXELS", 63)
    monkeypatch.setattr(ImageHeader, "read_samples", lambda *_: pytest.fail("a view was decoded"))
    assert "at most 63" in run_failing_command(pack, "views --dry-run", capsys)


def test_a_usage_error_escapes_control_characters(capsys):
    assert r"arguments: \x1b[2Jname" in run_failing_command(info, "a.lfnf \x1b[2Jname", capsys)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("command", "line"),
    [(info, "in.lfnf"), (pack, "--help"), (pack, "in.npy -o out/"), (score, "in.npy in.npy")],
)
@pytest.mark.parametrize("buffering", [1, -1])
def test_write_error_on_standard_output_is_reported_in_one_line(
    command, line, buffering, monkeypatch, capsys
):
    with open("/dev/full", "w", buffering) as full_device, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full_device)
        assert command.main(line.split()) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert message.endswith("cannot write standard output: No space left on device")


@requires_posix
def test_an_output_name_of_250_characters_works_and_resumes(capsys):
    shutil.copy("in.npy", f"{'n' * 245}.npy")
    runs = [run_pack(f"{'n' * 245}.npy -o out/", capsys) for _ in range(2)]
    assert [(status, result["skipped"]) for status, [result] in runs] == [(0, False), (0, True)]
    assert "cannot write nnn" in run_failing_command(pack, f"in.npy -o {'n' * 300}.lfnf", capsys)


@requires_posix
def test_sighup_removes_temporary_files_unless_it_is_ignored():
    before = snapshot_files()
    assert (run_signalled_unpack("SIG_DFL", "SIGHUP"), snapshot_files()) == (130, before)
    assert run_signalled_unpack("SIG_IGN", "SIGHUP") == 0


@requires_posix
def test_later_run_removes_temporary_files_of_killed_process():
    assert run_signalled_unpack("SIG_DFL", "SIGKILL") == -signal.SIGKILL
    assert list(Path().glob(".lfnf-*.part"))
    assert unpack.main(["in.lfnf", "-o", "views"]) == 0
    assert sorted(os.listdir()) == ["in.lfnf", "in.npy", "views"]


def test_a_batch_resumes_after_its_done_file_could_not_be_written(monkeypatch, capsys):
    def fail_write(path, force):
        raise AccessError(f"cannot write {path}: No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(files, "create_file", fail_write)
        assert run_pack("in.npy -o out/", capsys)[0] == 1
    assert run_pack("in.npy -o out/", capsys)[0] == 0


def test_a_batch_resumes_with_only_some_rates_published(capsys):
    line = "in.npy -o out/ --quality 30,50"
    run_pack(line, capsys)
    Path("out/in-50q.lfnf").unlink()
    assert run_pack(line, capsys)[0] == 0
    Path("out/in-50q.lfnf").write_text("someone else's")
    assert "--force" in run_pack(line, capsys)[1][0]["error"]


def test_done_keys_follow_public_values_and_content(monkeypatch):
    def compute_key(source=VIEWS, effort="fast", device="auto", seed=0, signet="a.pth"):
        options = settings.validate_settings({}, effort, device, seed, "fura", {"signet": signet})
        return compute_pack_key(lfnf.read(source), options)

    for name, content in {"a.pth": "weights", "b.pth": "weights", "c.pth": "others"}.items():
        Path(name).write_text(content)
    key = compute_key()
    monkeypatch.setitem(settings.EFFORTS, "fast", settings.EFFORTS["best"])
    assert key == compute_key("in.npy", device="cpu", signet="b.pth")
    changes = {"source": VIEWS + 1, "effort": "best", "seed": 1, "signet": "c.pth"}
    assert key not in [compute_key(**{name: value}) for name, value in changes.items()]


def test_a_worker_gets_absolute_paths():
    request = pack_request.create_request(["in.npy"], {"signet": "a.pth"})
    job = cluster.resolve_paths(batch.Job("in.npy", Path("out.lfnf"), request))
    paths = job.source, job.output_path, job.request.settings.fura.signet
    assert list(map(Path, paths)) == [Path.cwd() / n for n in ("in.npy", "out.lfnf", "a.pth")]


@pytest.mark.parametrize(
    ("address", "job_count", "expected"),
    [("tcp://a:1", 9, 16), ("tcp://b:1", 9, 4), ("tcp://b:1", 2, 8), ("tcp://c:1", 99, 1)],
)
def test_the_packs_of_a_host_divide_its_cores(address, job_count, expected):
    pytest.importorskip("distributed")
    task_slots = {"tcp://a:1": 1, "tcp://b:1": 2, "tcp://b:2": 2, "tcp://c:1": 32}
    assert cluster.get_pack_thread_count(16, address, task_slots, job_count) == expected
