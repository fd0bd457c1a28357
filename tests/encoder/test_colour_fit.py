"""The passes of the colour fit: flat layers, large grids, and the path without kernels."""

from dataclasses import replace

import numpy as np
import pytest

import lfnf
from lfnf.encoder.layered import colour, colour_iterations, pipeline, relaxation
from lfnf.encoder.settings import EFFORTS
from lfnf.sources.demo import DemoScene

SCENE = np.asarray(DemoScene((4, 5), (40, 48), grain=0).create_source())
EFFORT = replace(
    EFFORTS["fast"], relaxation_steps=(0, 5, 10), step_change_range=(-0.15, 0.3), head_steps=60
)


@pytest.fixture
def pack(tmp_path, monkeypatch):
    def pack_views(views=SCENE, **changes):
        monkeypatch.setitem(EFFORTS, "default", replace(EFFORT, **changes))
        packed = lfnf.pack(views, tmp_path / "out.lfnf", psnr=36, force=True, check=False)
        assert packed.psnr >= 36
        return packed

    return pack_views


@pytest.fixture
def passes(monkeypatch):
    """For each pass, whether it fits a flat layer."""
    calls, project_views = [], colour._project_views

    def record_pass(views, model, *arguments):
        calls.append(model.fitted_layers[0].flow is None)
        return project_views(views, model, *arguments)

    monkeypatch.setattr(colour, "_project_views", record_pass)
    return calls


def test_a_needless_flat_layer_leaves_the_target_to_the_others(pack, passes):
    expected = pack(flat_layer_threshold=1).bytes
    assert not any(passes)
    assert pack(flat_layer_threshold=0).bytes < 1.05 * expected
    assert any(passes) and not passes[-1]


def test_unrelated_views_take_a_bounded_number_of_passes(pack, passes):
    pack(np.random.default_rng(0).integers(256, size=(2, 3, 24, 24, 3), dtype=np.uint8))
    assert len(passes) <= len(EFFORT.relaxation_steps) + colour_iterations.MAX_EXTRA_ITERATIONS


def test_a_grid_too_large_to_store_is_projected_again(pack, passes, monkeypatch):
    expected, pass_count = pack().bytes, len(passes)
    monkeypatch.setattr(colour, "MAX_STORED_GRADIENTS", 0)
    assert pack().bytes == pytest.approx(expected, rel=0.08)
    assert len(passes) > 2 * pass_count


def test_relaxation_and_then_a_filter_each_save_bytes_on_sharp_edges(pack, monkeypatch):
    y, x = np.indices((192, 192))
    discs = np.random.default_rng(0).uniform(0, [192, 192, 30, 255], (90, 4))
    image = np.zeros(y.shape, np.uint8)
    for centre_y, centre_x, radius, level in discs:
        image[np.hypot(y - centre_y, x - centre_x) < radius] = level
    views = image[None, None, ..., None]
    filtered = pack(views, relaxation_steps=(0, 15, 30))
    assert lfnf.open(filtered.path).info().extensions == ["filter"]
    monkeypatch.setattr(relaxation, "FILTER_WIDTHS", {})
    relaxed = pack(views, relaxation_steps=(0, 15, 30))
    assert lfnf.open(relaxed.path).info().min_release == "1.0.0"
    assert filtered.bytes < 0.9 * relaxed.bytes
    assert relaxed.bytes < pack(views, relaxation_steps=(0, 0, 0)).bytes


def test_a_single_view_is_fitted_again_until_its_step_suits_the_target(tmp_path, monkeypatch):
    changes, search_step = [], pipeline.search_step

    def record_change(problem, solution, prediction, progress):
        changes.append(np.log(prediction.step / solution.rate.step))
        return search_step(problem, solution, prediction, progress)

    monkeypatch.setattr(pipeline, "search_step", record_change)
    view = np.asarray(DemoScene((1, 1), (96, 128), grain=0).create_source())
    for psnr in 38, 44:
        lfnf.pack(view, tmp_path / f"{psnr}.lfnf", psnr=psnr)
    assert len(changes) == 2 and max(changes) < 0.1


def test_a_view_far_below_the_mean_is_given_more_bytes(pack, monkeypatch):
    views = SCENE + 0.0
    views[0, 0] += np.random.default_rng(0).normal(0, 8, views.shape[2:])
    views = views.clip(0, 255).astype(np.uint8)
    protected = pack(views)
    monkeypatch.setattr(colour_iterations, "MAX_VIEW_ERROR_RATIO", np.inf)
    assert protected.worst_view > pack(views).worst_view + 1


def test_torch_alone_gives_about_the_size_that_the_kernels_do(pack, monkeypatch):
    monkeypatch.setattr(relaxation, "FILTER_WIDTHS", {0: (4,)})
    monkeypatch.setattr(relaxation, "INITIAL_FILTER_STEPS", 20)
    monkeypatch.setattr(relaxation, "EXPECTED_SAVING_GAIN", np.inf)
    expected = pack(head_gain=1e3).bytes
    monkeypatch.setattr("lfnf.kernels.calls.find_library", lambda: None)
    assert pack(head_gain=1e3).bytes == pytest.approx(expected, rel=0.06)
