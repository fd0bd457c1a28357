import json

import numpy as np
import pytest

import lfnf
from lfnf.cli import compare
from lfnf.sources.demo import DemoScene
from tools import epi_scores


@pytest.mark.parametrize(
    ("distortion", "expected"),
    [("NN", [0, 0, 9, 9, 9, 36, 36, 36, 64]), ("LINEAR", [0, 3, 6, 9, 18, 27, 36, 50, 64])],
)
def test_condition_keeps_every_third_view_and_the_last(distortion, expected):
    field = np.square(np.arange(9, dtype=np.uint8)).reshape(1, 9, 1, 1, 1)
    condition = epi_scores.rebuild_condition(lfnf.read(field, check=False), distortion, 2)
    assert np.ravel(condition).tolist() == expected


def test_table_of_conditions_joins_its_subjective_scores(tmp_path, capsys):
    lfnf.write(DemoScene((1, 9), (24, 32)).create_source(), tmp_path / "row")
    (scores_path := tmp_path / "jod.csv").write_text(
        "scene,distortion,level,jod\nrow,NN,1,-1\nrow,NN,7,-5\nrow,NN,3,-2\n"
    )
    assert epi_scores.main([str(scores_path), "--metrics", "psnr", "--out", str(tmp_path)]) == 0
    arguments = [str(tmp_path / "conditions.csv"), "--subjective", str(scores_path), "--json"]
    assert compare.main([*arguments, "--metrics", "psnr"]) == 0
    correlations = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert {row["metric"]: row["spearman"] for row in correlations} == {"psnr": 1, "psnr.epi_h": 1}
