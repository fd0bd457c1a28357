import json
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import lfnf
from lfnf.cli import conform
from lfnf.conformance import decoders
from lfnf.conformance.cases import VECTOR_DIRECTORY
from lfnf.conformance.decoders import DecoderOutput, DecoderStatus
from lfnf.conformance.evaluation import evaluate_case
from spec import plain

REFERENCE_DECODER = shlex.join([sys.executable, plain.__file__]) + " {input} {output}"


def run_conform(capsys, *flags):
    status = conform.main([*map(str, flags), "--json"])
    document = json.loads(capsys.readouterr().out)
    assert (status == 0) == document["passed"]
    return {case["name"]: case for case in document["cases"]}, document


def format_faulty_command(defect):
    return shlex.join(
        [
            sys.executable,
            str(Path(__file__).with_name("faulty_decoder.py")),
            defect,
            "{input}",
            "{output}",
        ]
    )


def test_built_in_decoder_is_the_default(capsys, backend):
    cases, _ = run_conform(capsys, "--backend", backend, "--only", "lookup*", "invalid-03*")
    assert {"lookup", "lookup:rays", "invalid-03-prefix-head"} < cases.keys()
    assert {case["status"] for case in cases.values()} == {"pass"}


def test_reference_decoder_follows_the_protocol_as_a_command(capsys):
    names = "sound", "passes:prefix", "invalid-06", "invalid-04-prefix", "level-1-head"
    cases, _ = run_conform(capsys, "--decoder", REFERENCE_DECODER + " {request}", "--only", *names)
    assert {name: case["status"] for name, case in cases.items()} == dict.fromkeys(names, "pass")


def test_internal_error_of_the_built_in_decoder_is_no_refusal(capsys, monkeypatch, tmp_path):
    def raise_error(*_):
        raise lfnf.LfnfError("internal error")

    monkeypatch.setattr(decoders, "render_request", raise_error)
    cases, _ = run_conform(capsys, "--only", "invalid-66", "--backend", "onnx", "--keep", tmp_path)
    assert cases["invalid-66"]["status"] == "fail"
    assert cases["invalid-66"]["command"] == "lfnf-conform --backend onnx --only invalid-66"


@pytest.mark.parametrize(
    ("defect", "valid_file_status", "invalid_file_status"),
    [
        ("none", "pass", "pass"),
        ("floats", "pass", "pass"),
        ("nan", "fail", "pass"),
        ("two-pixels", "fail", "pass"),
        ("rounds-down", "fail", "pass"),
        ("swapped-axes", "fail", "pass"),
        ("swapped-and-reshaped", "fail", "pass"),
        ("mirrored", "fail", "pass"),
        ("half-pixel", "fail", "pass"),
        ("swapped-channels", "fail", "pass"),
        ("no-output", "fail", "pass"),
        ("rejects-all", "fail", "pass"),
        ("accepts-all", "pass", "fail"),
        ("above-level", "fail", "fail"),
        ("hang", "fail", "fail"),
        ("crash", "fail", "fail"),
        ("exception", "fail", "fail"),
    ],
)
def test_decoder_defect_is_detected(capsys, defect, valid_file_status, invalid_file_status):
    flags = "--timeout", 1 if defect == "hang" else 30, "--only", "layered", "invalid-06"
    cases, _ = run_conform(capsys, "--decoder", format_faulty_command(defect), *flags)
    assert [case["status"] for case in cases.values()] == [valid_file_status, invalid_file_status]


def test_only_a_file_above_the_claimed_level_is_skipped(capsys):
    for level, status in ((1, "skip"), (2, "fail")):
        cases, document = run_conform(
            capsys,
            "--decoder",
            format_faulty_command("above-level"),
            "--level",
            level,
            "--only",
            "level-2",
        )
        assert (cases["level-2"]["status"], document["passed"]) == (status, False)


def test_the_table_and_junit_show_values_beside_limits(tmp_path, capsys):
    arguments = [
        "--decoder",
        format_faulty_command("two-pixels"),
        "--only",
        "layered",
        "layered:rays",
    ]
    assert conform.main([*arguments, "--junit", str(tmp_path / "r.xml")]) == 3
    table = capsys.readouterr().out
    assert "4 / 1" in table
    assert "at row 1, col 3, y 20, x 7, channel 2; output[1, 3, 20, 7, 2]" in table
    suite = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["2", "1", "1"]
    assert "peak 4 (limit 1)" in suite.find("testcase/failure").get("message")
    assert "row 1, col 3" in suite.find("testcase/failure").text


def test_a_failure_shows_all_of_standard_error(tmp_path, capsys):
    arguments = ["--decoder", format_faulty_command("exception"), "--only", "invalid-06"]
    assert conform.main([*arguments, "--junit", str(tmp_path / "r.xml")]) == 3
    table = capsys.readouterr().out
    assert "exit status 1, and only 65 is a refusal" in table
    assert "\x1b" not in table
    for text in table, ElementTree.parse(tmp_path / "r.xml").find("testcase/failure").text:
        assert text.index("| first line") < text.index("second line") < text.index("last line")
        assert text.count("| filler") == 100


def test_only_the_middle_of_a_huge_log_is_omitted_and_it_is_kept(tmp_path, capsys):
    flags = "--only", "sound", "--keep", tmp_path
    cases, _ = run_conform(capsys, "--decoder", format_faulty_command("endless-log"), *flags)
    start, note, end = cases["sound"]["log"].splitlines()
    assert (start[:6], end[-4:]) == ("startx", "xend")
    assert note == "[1,048,585 bytes omitted; --keep saves them]"
    assert (tmp_path / "sound/decoder.log").stat().st_size == 1_048_585 + decoders.MAX_LOG_BYTES


@pytest.mark.parametrize(
    ("name", "index", "position"),
    [
        ("fura", (1, 2, 3, 4, 0), (1, 2, 3, 4, 0)),
        ("fura:region", (1, 1, 2, 3, 2), (1, 2, 6, 8, 2)),
        ("fura:between", (5, 6, 1), (0.375, 1.625, 5, 6, 1)),
        ("fura:pixels", (1, 2), (1, 2, 11, 15, 2)),
    ],
)
def test_worst_sample_has_its_position_in_the_light_field(cases_by_name, name, index, position):
    case = cases_by_name[name]
    pixels = case.expected.astype(int)
    assert evaluate_case(case, DecoderOutput(DecoderStatus.DECODED, pixels), 2).worst_sample is None
    pixels.flat[0] += 2
    pixels[index] -= 3
    sample = evaluate_case(case, DecoderOutput(DecoderStatus.DECODED, pixels), 2).worst_sample
    assert (sample.index, sample.position) == (index, position)
    assert (sample.expected, sample.actual) == (case.expected[index], pixels[index])


def test_nan_is_the_worst_sample(capsys):
    cases, _ = run_conform(capsys, "--decoder", format_faulty_command("nan"), "--only", "layered")
    sample = cases["layered"]["worst_sample"]
    assert (sample["position"], sample["actual"]) == ([2, 1, 0, 3, 1], None)


def test_list_prints_the_cases_and_runs_none(capsys, cases_by_name):
    assert conform.main(["--list", "--decoder", "missing {input} {output}"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == list(cases_by_name)
    assert conform.main(["--list", "--json", "--only", "level-2", "invalid-06"]) == 0
    listed = json.loads(capsys.readouterr().out)["cases"]
    assert [(case["level"], case["valid"]) for case in listed] == [(2, True), (1, False)]


@pytest.mark.parametrize("job_count", [1, 3])
def test_jobs_is_the_number_of_concurrent_cases(capsys, monkeypatch, job_count):
    barrier, threads = threading.Barrier(job_count, timeout=30), set()

    def reject_file(*_):
        threads.add(threading.get_ident())
        barrier.wait()
        return DecoderOutput(DecoderStatus.REJECTED)

    monkeypatch.setattr(decoders.BuiltInDecoder, "decode_file", reject_file)
    run_conform(capsys, "--jobs", job_count, "--only", "invalid-0[1-6]")
    assert len(threads) == job_count


def test_an_interrupt_ends_concurrent_decoders_and_keeps_nothing(tmp_path, capsys, monkeypatch):
    processes, create_process = [], subprocess.Popen

    def record_process(*arguments, **options):
        processes.append(process := create_process(*arguments, **options))
        if len(processes) == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return process

    command = format_faulty_command("hang")
    monkeypatch.setattr(decoders.subprocess, "Popen", record_process)
    assert (
        conform.main(["--decoder", command, "--jobs=2", "--timeout=100", f"--keep={tmp_path}"])
        == 130
    )
    assert {process.returncode for process in processes} == {-signal.SIGKILL}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("value", ["0", "-1", "two"])
def test_jobs_must_be_positive(capsys, value):
    with pytest.raises(SystemExit, match="2"):
        conform.main([f"--jobs={value}"])
    assert "at least 1" in capsys.readouterr().err


def test_kept_command_reproduces_the_failure_in_a_shell(tmp_path, capsys, cases_by_name):
    directory = tmp_path / "it's $HOME; {output}"
    flags = "--only", "layered", "invalid-06", "--keep", directory
    cases, _ = run_conform(capsys, "--decoder", format_faulty_command("two-pixels"), *flags)
    assert [path.name for path in directory.iterdir()] == ["layered"]
    assert cases["invalid-06"]["command"] is None
    expected = np.load(directory / "layered/expected.npy")
    np.testing.assert_array_equal(expected, cases_by_name["layered"].expected)
    first_output = np.load(output_path := directory / "layered/output.npy")
    assert np.count_nonzero(first_output != expected) == 2
    output_path.unlink()
    subprocess.run(cases["layered"]["command"], shell=True, check=True)
    np.testing.assert_array_equal(np.load(output_path), first_output)

    arguments = ["--decoder", format_faulty_command("rejects-all"), *map(str, flags)]
    assert conform.main(arguments) == 1
    assert "exists; --force" in capsys.readouterr().err
    assert output_path.exists()
    assert conform.main([*arguments, "--force"]) == 3
    assert "reproduce: " in capsys.readouterr().out
    assert not output_path.exists()


def test_kept_input_of_a_prefix_is_the_prefix(tmp_path, capsys, cases_by_name):
    command = shlex.join([sys.executable, "-c", "exit(65)", "{input}", "{output}", "{request}"])
    run_conform(capsys, "--decoder", command, "--only", "passes:prefix", "--keep", tmp_path)
    data = (tmp_path / "passes_prefix/input.lfnf").read_bytes()
    assert data == cases_by_name["passes:prefix"].data
    assert len(data) < (VECTOR_DIRECTORY / "passes.lfnf").stat().st_size
    assert json.loads((tmp_path / "passes_prefix/request.json").read_text()) == {"partial": True}


def test_user_file_gets_every_type_of_request(tmp_path, capsys):
    (path := tmp_path / "[a].lfnf").write_bytes(
        (VECTOR_DIRECTORY / "table-passes.lfnf").read_bytes()
    )
    cases, _ = run_conform(capsys, path, "--decoder", REFERENCE_DECODER + " {request}")
    request_names = "pixels", "rays", "between", "region", "shortest-prefix", "prefix"
    assert list(cases) == [path.name, *(f"{path.name}:{name}" for name in request_names)]
    assert {case["status"] for case in cases.values()} == {"pass"}
    # A decoder that ignores the request cannot read a prefix, and writes the whole field for rays.
    command = f"env IGNORED={{request}} {REFERENCE_DECODER}"
    flags = "--only", path.name, "*:rays", "*:prefix", "--keep", tmp_path / "kept"
    cases, _ = run_conform(capsys, path, "--decoder", command, *flags)
    assert [case["status"] for case in cases.values()] == ["pass", "fail", "fail"]
    expected = np.load(VECTOR_DIRECTORY / "table-passes.npz")["prefix"]
    kept = np.load(tmp_path / "kept/[a].lfnf_prefix/expected.npy")
    np.testing.assert_allclose(kept.astype(int), expected, atol=1)


def test_user_file_is_scored_against_its_reference(tmp_path, capsys, scene, packed_scene):
    np.save(tmp_path / "scene.npy", scene)
    flags = "--reference", tmp_path / "scene.npy", "--report", tmp_path / "r.html"
    cases, document = run_conform(capsys, packed_scene.path, "--decoder", REFERENCE_DECODER, *flags)
    assert (cases["scene.lfnf"]["status"], cases["scene.lfnf:rays"]["status"]) == ("pass", "skip")
    assert document["reference"]["metrics"]["psnr"]["views"]["mean"] == pytest.approx(38, abs=0.1)
    assert "worst EPIs" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("flag", ["--report", "--junit"])
def test_no_output_replaces_an_input_or_the_other_output(tmp_path, capsys, tiny_file, flag):
    (path := tmp_path / "scene.lfnf").write_bytes(tiny_file.data)
    lfnf.write(lfnf.open(tiny_file.data), reference := tmp_path / "views")
    arguments = [
        str(path),
        "--decoder",
        REFERENCE_DECODER,
        "--reference",
        str(reference),
        "--force",
    ]
    for input_path in (path, next(reference.glob("*.png"))):
        content = input_path.read_bytes()
        assert conform.main([*arguments, flag, str(input_path)]) == 1
        assert "it is the input" in capsys.readouterr().err
        assert input_path.read_bytes() == content
    output_path = str(tmp_path / "output")
    assert conform.main([*arguments, "--report", output_path, "--junit", output_path]) == 1
    assert "must differ" in capsys.readouterr().err
