import numpy as np
import pytest
import torch

import lfnf
from lfnf.encoder.layered.disparity_estimation import estimate_disparity
from lfnf.encoder.training.training_views import load_views
from lfnf.sources.demo import DemoScene

SELECTIONS = {
    "grid": (np.s_[:, :], -1),
    "rows flipped": (np.s_[::-1, :], -1),
    "cols flipped": (np.s_[:, ::-1], 1),
    "both flipped": (np.s_[::-1, ::-1], 1),
    "row": (np.s_[2:3, :], -1),
    "row flipped": (np.s_[2:3, ::-1], 1),
    "column": (np.s_[:, 2:3], -1),
    "column flipped": (np.s_[::-1, 2:3], 1),
}


def estimate_sign(samples):
    views = np.ascontiguousarray(samples).reshape(-1, *samples.shape[2:])
    return estimate_disparity(
        load_views(lfnf.read(samples), views, torch.device("cpu"))
    ).nearer_sign


@pytest.mark.parametrize("selection", SELECTIONS)
def test_occlusions_decide_the_order(scene, selection):
    key, expected = SELECTIONS[selection]
    assert estimate_sign(scene[key]) == expected


@pytest.mark.parametrize("step", [1, -1])
def test_a_scene_without_occlusions_follows_the_convention(step):
    texture = np.asarray(DemoScene((1, 1), (48, 80)).create_source())[0, 0]
    row = np.stack([texture[:, col : col + 64] for col in range(7)])[None]
    assert estimate_sign(row[:, ::step]) == -1


@pytest.mark.parametrize(
    ("name", "views", "expected"),
    [
        ("mpi-car-half", np.s_[0:1, 0:101:6], -1),
        ("mpi-cobblestone-half", np.s_[0:1, 0:101:6], -1),
        ("hci-origami", np.s_[4:5, :], -1),
        ("stanford-tarot-9x9", np.s_[4:5, :], 1),
        ("stanford-knights-jpeg", np.s_[8:9, :], 1),
    ],
)
def test_a_real_row_is_ordered_in_both_directions(benchmark_directory, name, views, expected):
    row = lfnf.read(benchmark_directory / name, views=views, scale=0.33)[...]
    assert (estimate_sign(row), estimate_sign(row[:, ::-1])) == (expected, -expected)
