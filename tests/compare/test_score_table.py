import csv
import json
from pathlib import Path

import numpy as np
import pytest

import lfnf
from lfnf.cli import compare, score
from lfnf.sources.demo import DemoScene

FIELD = np.asarray(DemoScene((2, 3), (24, 32), disparity=3).create_source()).clip(20, 220)
PIXEL_COUNT = 2 * 3 * 24 * 32


@pytest.fixture
def run_score(run_command):
    np.save("scene.npy", FIELD)
    np.save("red.npy", FIELD + np.uint8([10, 0, 0]))
    return lambda arguments: run_command(score, arguments)


def read_rows(path="out.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_row_has_the_psnr_of_each_component_and_each_metric(run_score):
    result = run_score("scene.npy red.npy --metrics gmsd --csv out.csv")
    [row] = read_rows()
    expected = [20 * np.log10(255 / (10 * weight)) for weight in (0.2126, 0.114572, 0.5)]
    actual = [float(row[f"psnr_{name}"]) for name in ("y", "cb", "cr")]
    assert actual == pytest.approx(expected, abs=1e-3)
    profiles = lfnf.score("scene.npy", "red.npy")["gmsd"]
    assert float(row["gmsd"]) == pytest.approx(profiles["views"].mean)
    assert float(row["gmsd.epi_v.worst"]) == pytest.approx(profiles["epi_v"].worst)
    assert (row["scene"], row["test"], row["bytes"], row["bpp"]) == ("scene", "red.npy", "", "")
    assert not {"ssim", "codec", "psnr_alpha"} & row.keys()
    assert (result.status, "--bitstreams" in result.stderr) == (0, True)


def test_lfnf_video_and_views_share_one_table(run_score, tiny_file):
    Path("a.lfnf").write_bytes(tiny_file.data)
    lfnf.write(field := lfnf.open(tiny_file.data), "a.mp4")
    np.save("a.npy", field)
    result = run_score("a.npy a.lfnf a.mp4 a.npy --metrics psnr --csv out.csv --json")
    assert [json.loads(line)["test"] for line in result.stdout.splitlines()] == [
        "a.lfnf",
        "a.mp4",
        "a.npy",
    ]
    packed, video, views = rows = read_rows()
    assert [row["codec"] for row in rows] == ["lfnf", "mp4", "views"]
    assert {row["psnr"] for row in rows} == {"100"}
    assert int(packed["bytes"]) == len(tiny_file.data)
    assert float(packed["bpp"]) == pytest.approx(field.info().bpp)
    assert 0 < float(packed["max_pixel_fraction"]) <= float(packed["max_view_fraction"]) <= 1
    assert int(video["bytes"]) == Path("a.mp4").stat().st_size
    assert video["max_view_fraction"] == views["bytes"] == ""
    flags = '--test-flags="--matrix bt709-full --crop 0:8,0:8" --crop 0:8,0:8'
    assert run_score(f"a.npy a.lfnf a.mp4 {flags} --metrics psnr --csv crop.csv").status == 0
    assert [row["bpp"] for row in read_rows("crop.csv")] == [packed["bpp"], video["bpp"]]


def test_serpentine_video_without_its_flag_is_a_warning(run_score):
    lfnf.write(FIELD, "s.y4m", order="serpentine")
    lfnf.write(FIELD, "r.y4m")
    assert "--order serpentine" in run_score("scene.npy s.y4m --metrics psnr").stderr
    flags = '--test-flags="--order serpentine" --test-flags= --metrics psnr --min psnr=100'
    result = run_score(f"scene.npy s.y4m r.y4m {flags}")
    assert (result.status, result.stderr) == (0, "")


def test_tables_of_bitstreams_give_their_bd_rate(run_score, run_command):
    np.save("redder.npy", FIELD + np.uint8([20, 0, 0]))
    Path("parts").mkdir()
    for name, size in {"a": 400, "b": 200, "c": 100, "parts/1": 150, "parts/2": 50}.items():
        Path(name).write_bytes(bytes(size))
    run_score("scene.npy red.npy redder.npy --bitstreams a b --codec =x --csv x.csv")
    run_score("scene.npy red.npy redder.npy --bitstreams parts c --csv y.csv")
    assert float(read_rows("x.csv")[0]["bpp"]) == pytest.approx(8 * 400 / PIXEL_COUNT)
    assert read_rows("x.csv")[0]["codec"] == "'=x"
    deltas = json.loads(run_command(compare, "x.csv y.csv --metrics psnr --json").stdout)
    assert [(delta["anchor"], delta["codec"], delta["bd_rate"]) for delta in deltas] == [
        ("=x", "y", pytest.approx(-50))
    ] * 3


def test_failed_threshold_names_its_test_and_keeps_the_table(run_score):
    result = run_score("scene.npy scene.npy red.npy --metrics psnr --min psnr=60 --csv out.csv")
    assert (result.status, len(read_rows())) == (3, 2)
    assert result.stderr.splitlines()[-1].startswith("lfnf-score: red.npy: psnr.views.mean is")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("red.npy missing.npy --csv out.csv", "cannot read"),
        ("red.npy small.npy --csv out.csv", "scene.npy and small.npy: the reference has"),
        ("red.npy --csv out.xlsx", "not a .xlsx file"),
        ("red.npy --bitstreams coded --csv coded --force", "it is the input"),
        ("red.npy --csv coded", "--force"),
        ("red.npy --bitstreams coded coded", "one value for each of the 1 tests, not 2"),
        ("red.npy red.npy --report out.html", "--report takes one test"),
        ("red.npy --codec x", "requires --csv"),
    ],
)
def test_invalid_arguments_fail_before_any_scoring(run_score, arguments, message):
    np.save("small.npy", FIELD[:1])
    Path("coded").write_text("coded")
    result = run_score(f"scene.npy {arguments}")
    assert (result.status, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
    assert (list(Path().glob("out*")), Path("coded").read_text()) == ([], "coded")
