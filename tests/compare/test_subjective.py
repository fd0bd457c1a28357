import json
from pathlib import Path

import numpy as np
import pytest

from lfnf.cli import compare

METRICS_TABLE = """scene,test,gmsd,gmsd.epi_h,gmsd.epi_h.p95,ssim
car,out/NN-1.npy,1,1,1,1
car,out/NN-4.npy,2,3,2,1
car,out/NN-7.npy,4,2,3,1
bike,out/NN-1.npy,9,4,4,1
"""
SCORES = "Scene;Distortion;Level;JOD\nbike;NN;1;-4\ncar;NN;7;-3\ncar;NN;1;-1,0\ncar;NN;4;-2\n"
ARGUMENTS = "t.csv --subjective s.csv --test-name {distortion}-{level}"


@pytest.fixture
def run_compare(run_command):
    Path("t.csv").write_text(METRICS_TABLE)
    Path("s.csv").write_text(SCORES)
    return lambda arguments: run_command(compare, arguments)


def test_each_metric_is_correlated_on_views_and_epis(run_compare):
    correlations = json.loads(run_compare(f"{ARGUMENTS} --json").stdout)
    expected_pearson = np.corrcoef([1, 2, 4, 9], [-1, -2, -3, -4])[0, 1]
    assert {row["metric"]: (row["pearson"], row["spearman"]) for row in correlations} == {
        "gmsd": pytest.approx((expected_pearson, -1)),
        "gmsd.epi_h": pytest.approx((-0.8, -0.8)),
        "ssim": (None, None),
    }
    result = run_compare(f"{ARGUMENTS} --metrics gmsd.epi_h.p95 --plot p.png")
    assert result.stdout.splitlines()[1].split()[-4:] == ["p95", "-1.000", "-1.000", "4"]
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_score_without_metrics_is_omitted_with_a_warning(run_compare):
    Path("s.csv").write_text(
        "scene,test,mos\nCar,nn-1,1\ncar,NN-5,9\ncar,out\\NN-4.npy,2\ncar,NN-7.npy,4\n"
    )
    result = run_compare("t.csv --subjective s.csv --metrics gmsd.views --json")
    [correlation] = json.loads(result.stdout)
    assert (correlation["conditions"], correlation["pearson"]) == (3, pytest.approx(1))
    assert "1 of the 4 scores, which are omitted; the first is s.csv, line 3" in result.stderr


def test_one_file_may_hold_both_the_scores_and_any_metric(run_compare):
    Path("s.csv").write_text("vmaf,votes\n1,2\n2,6\nn/a,0\n3,4\n")
    result = run_compare("--subjective s.csv --score Votes --metrics vmaf --json")
    assert json.loads(result.stdout) == [
        {"metric": "vmaf", "conditions": 3, "pearson": pytest.approx(0.5), "spearman": 0.5}
    ]


@pytest.mark.parametrize(
    ("scores", "arguments", "message"),
    [
        (SCORES, "--subjective s.csv", "also give the TABLE.csv"),
        (SCORES, "t.csv --subjective s.csv", "line 3 matches both t.csv, line 2 and t.csv, line 3"),
        (SCORES + "car;NN;4;-9", ARGUMENTS, "line 5 and s.csv, line 6 both match"),
        (SCORES + "car;NN;9;", ARGUMENTS, "line 6 has no jod"),
        (SCORES, ARGUMENTS + "x", "has 0; no other file has scene 'bike', test 'NN-1x'"),
        (SCORES, ARGUMENTS + "{x}", "--test-name must have columns in braces"),
        ("name,mos\na,1", "t.csv --subjective s.csv", "shares no column"),
        ("test,mos,dmos\na,1,2", "t.csv --subjective s.csv", "--score selects one"),
        ("test,votes\na,1", "t.csv --subjective s.csv", "--score names another"),
    ],
)
def test_ambiguous_scores_name_their_cause(run_compare, scores, arguments, message):
    Path("s.csv").write_text(scores)
    result = run_compare(arguments)
    assert (result.status, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
