import json
import sys
from pathlib import Path

import numpy as np
import pytest
from bjontegaard import bd_psnr, bd_rate

from lfnf.cli import compare
from lfnf.compare import plots
from lfnf.compare.curves import Point

COLUMNS = "bytes,psnr_ycbcr,gmsd.epi_h"
ANCHOR = np.array([[1000, 33, 0.09], [2500, 37, 0.05], [5000, 39, 0.04], [12000, 43, 0.01]])
TEST = np.array([[6000, 41.5, 0.015], [700, 34, 0.08], [1500, 38, 0.045]])


def write_curve(path, points, columns=COLUMNS, prefix=""):
    rows = (prefix + ",".join(map(str, point)) for point in points)
    with open(path, "a") as file:
        print(columns, *rows, sep="\n", file=file)


@pytest.fixture
def run_compare(run_command):
    write_curve("a.csv", ANCHOR)
    write_curve("b.csv", TEST)
    return lambda arguments: run_command(compare, arguments)


def test_deltas_match_the_bjontegaard_package(run_compare):
    deltas = json.loads(run_compare("a.csv b.csv --metrics all --json").stdout)
    assert [delta["metric"] for delta in deltas] == ["psnr_ycbcr", "gmsd.epi_h"]
    test, options = TEST[TEST[:, 0].argsort()], {"require_matching_points": False, "min_overlap": 0}
    # The package takes only a metric that rises with the rate.
    for column, sign, delta in zip((1, 2), (1, -1), deltas, strict=True):
        curves = ANCHOR[:, 0], sign * ANCHOR[:, column], test[:, 0], sign * test[:, column]
        assert (delta["bd_rate"], sign * delta["bd_quality"]) == pytest.approx(
            [function(*curves, "pchip", **options) for function in (bd_rate, bd_psnr)]
        )
    assert (deltas[0]["overlap_min"], deltas[0]["overlap_max"]) == (34, 41.5)


def test_table_is_printed_and_outputs_need_force(run_compare):
    write_curve("=half.csv", ANCHOR * [0.5, 1, 1])
    arguments = "=half.csv a.csv --anchor a --plot p.svg --csv out.csv"
    assert run_compare(arguments).stdout.splitlines()[2].split()[:3] == [
        "PSNR-YCbCr",
        "=half",
        "-50.00%",
    ]
    assert '"a","\'=half","",-50,' in Path("out.csv").read_text()
    assert b"<svg" in Path("p.svg").read_bytes()
    assert "--force" in run_compare(arguments).stderr


def test_plot_has_every_codec_in_rate_order():
    curves = {
        "$\\x$": {
            codec: [Point("", rate, {"gmsd.epi_h": gmsd}) for rate, _, gmsd in points]
            for codec, points in (("_a", ANCHOR), ("b", TEST))
        }
    }
    figure = plots.plot_curves(curves, "bytes", ["gmsd.epi_h"])
    [axes] = figure.axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["_a", "b"]
    assert axes.lines[1].get_xydata().tolist() == [[0.7, 0.08], [1.5, 0.045], [6, 0.015]]
    assert axes.get_ylabel() == "GMSD, horizontal EPIs"
    assert plots.encode_figure(figure, "p.pdf").startswith(b"%PDF")


def test_codecs_are_compared_within_each_scene_and_averaged(run_compare):
    columns = f"scene,codec,{COLUMNS}"
    for path, prefix, factor in (
        ("anchors.csv", "one,x,", 1),
        ("anchors.csv", "two,x,", 8),
        ("anchors.csv", "three,x,", 1),
        ("one.csv", "one,y,", 0.5),
        ("two.csv", "two,y,", 2),
    ):
        write_curve(path, ANCHOR * [factor, 1, 1], columns, prefix)
    deltas = json.loads(run_compare("anchors.csv one.csv two.csv --json").stdout)
    bd_rates = {delta["scene"]: delta["bd_rate"] for delta in deltas}
    assert bd_rates == pytest.approx({"one": -50, "two": -75, None: -62.5})
    assert "give --scenes with one of one, two, three" in run_compare("anchors.csv a.csv").stderr
    [delta] = json.loads(run_compare("anchors.csv a.csv --scenes two --json").stdout)
    assert delta["bd_rate"] == pytest.approx(-87.5)
    write_curve("one.csv", [[20000, 45, 0.005]], columns, "One,y,")
    assert "line 7 is the only row of the scene 'One'" in run_compare("anchors.csv one.csv").stderr
    write_curve("other.csv", ANCHOR, columns, "four,z,")
    assert "y (two) and z (four) have no scene in common" in run_compare("two.csv other.csv").stderr


def test_one_codec_in_two_files_is_two_curves(run_compare):
    write_curve("fast.csv", ANCHOR, f"codec,{COLUMNS}", "lfnf,")
    write_curve("best.csv", ANCHOR * [0.9, 1, 1], f"codec,{COLUMNS}", "lfnf,")
    [delta] = json.loads(run_compare("fast.csv best.csv --json").stdout)
    assert (delta["codec"], delta["bd_rate"]) == ("lfnf (best)", pytest.approx(-10))


def test_disjoint_rates_leave_only_bd_quality_undefined(run_compare):
    write_curve("c.csv", ANCHOR * [100, 1, 1])
    [delta] = json.loads(run_compare("a.csv c.csv --json").stdout)
    assert (delta["bd_rate"], delta["bd_quality"]) == (pytest.approx(9900), None)


def test_short_overlap_is_a_warning(run_compare):
    write_curve("c.csv", ANCHOR + np.array([0, 7, 0]))
    result = run_compare("a.csv c.csv")
    assert (result.status, "less than 4 dB" in result.stderr) == (0, True)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([[1, 43, 1], [2, 50, 1]], "do not overlap in psnr_ycbcr: a covers 33 to 43, and c 43 to"),
        ([[1, 35, 1]], "c has 1 point"),
        ([[1, 35, 1], [2, 34, 1], [3, 40, 1]], "35 at 1 (c.csv, line 2), then 34 at 2"),
        ([[1, 35, 1], [1, 36, 1]], "not strictly monotonic"),
        ([[1, 40, 1], [2, 35, 1]], "rises with the rate for only one"),
        ([[1, 35, 1], [2, "", 1], [3, 40, 1]], "c.csv, line 3 has no psnr_ycbcr"),
        ([["", 35, 1], [2, 40, 1]], "--bitstreams"),
        ([[0, 35, 1], [2, 40, 1]], "bytes must be above 0"),
    ],
)
def test_unusable_curve_is_one_line_and_no_output(run_compare, points, message):
    write_curve("c.csv", points)
    result = run_compare("a.csv c.csv --csv out.csv")
    assert (result.status, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
    assert not Path("out.csv").exists()


def test_one_failed_comparison_does_not_hide_the_others(run_compare):
    write_curve("c.csv", ANCHOR + np.array([0, 20, 0]))
    result = run_compare("a.csv b.csv c.csv --json")
    assert (result.status, "do not overlap" in result.stderr) == (1, True)
    assert [delta["bd_rate"] is None for delta in json.loads(result.stdout)] == [False, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give the CSV files"),
        ("a.csv", "a is the only codec"),
        ("a.csv missing.csv", "cannot read missing.csv"),
        ("a.csv b.xlsx", "save its sheet as CSV"),
        ("a.csv b.csv --metrics ssim", "available columns: bytes, psnr_ycbcr, gmsd.epi_h"),
        ("a.csv b.csv --anchor c", "one of a, b"),
        ("a.csv b.csv --csv ./b.csv --force", "it is the input"),
        ("a.csv b.csv --plot p.txt", ".png, .svg or .pdf"),
        ("a.csv bpp.csv", "a.csv has bytes and bpp.csv has bpp"),
    ],
)
def test_invalid_arguments_name_their_cause(run_compare, arguments, message):
    write_curve("bpp.csv", TEST, COLUMNS.replace("bytes", "bpp"))
    result = run_compare(arguments)
    assert (result.status, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr


def test_only_a_plot_needs_matplotlib(run_compare, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert run_compare("a.csv b.csv").status == 0
    assert "extra 'plot'" in run_compare("a.csv b.csv --plot p.png").stderr
