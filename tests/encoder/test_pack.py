import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import lfnf
from lfnf import errors
from lfnf.encoder.layered import colour_iterations, pipeline
from lfnf.encoder.training import checkpoint, view_store
from lfnf.metrics.psnr import measure_quality
from lfnf.sources.demo import DemoScene

SMALL = DemoScene(grid=(3, 3), size=(40, 48))


def render_samples(**changes):
    return np.asarray(DemoScene(**{**vars(SMALL), **changes}).create_source())


def measure_packed(source, path):
    with lfnf.open(path) as field:
        assert (field.shape, field.dtype) == (source.shape, source.dtype)
        views = [array.reshape(-1, *field.shape[2:]) for array in (source, np.asarray(field))]
        return measure_quality(zip(*views, strict=True), field.bit_depth)


@pytest.fixture
def pack(tmp_path):
    return lambda source, **options: lfnf.pack(
        source, tmp_path / "out.lfnf", **{"effort": "fast", "force": True, **options}
    )


def test_the_report_is_that_of_the_file(scene, packed_scene):
    assert packed_scene.bytes == lfnf.open(packed_scene.path).file_size
    assert packed_scene.bpp == 8 * packed_scene.bytes / scene[..., 0].size
    assert packed_scene.psnr_ycbcr == pytest.approx(
        measure_packed(scene, packed_scene.path).psnr_ycbcr, abs=1e-6
    )
    assert 38 <= packed_scene.psnr_ycbcr < 38.1


def test_geometry_reduces_the_size(scene, packed_scene, pack, monkeypatch):
    monkeypatch.setattr(pipeline, "estimate_disparity", lambda views: None)
    assert packed_scene.bytes < 0.85 * pack(scene, psnr=38).bytes


@pytest.mark.parametrize(
    "changes",
    [
        {"grid": (1, 1)},
        {"grid": (1, 6)},
        {"grid": (5, 1), "size": (33, 17)},
        {"grid": (2, 2), "size": (1, 1)},
        {"grid": (2, 3), "size": (3, 130)},
        {"alpha": True},
        {"bit_depth": 16},
        {"bit_depth": 10, "alpha": True, "grid": (2, 2)},
    ],
    ids=str,
)
def test_any_grid_size_and_depth_reaches_the_quality(pack, changes):
    source = render_samples(**changes)
    result = pack(source, psnr=40, bit_depth=changes.get("bit_depth"))
    assert measure_packed(source, result.path).psnr >= 40
    assert (result.psnr_alpha is not None) == ("alpha" in changes)


@pytest.mark.parametrize("channels", [[1], [1, 3]], ids=["grey", "grey and alpha"])
def test_grey(pack, channels):
    source = render_samples(alpha=True)[..., channels]
    assert measure_packed(source, pack(source, psnr=40).path).psnr >= 40


def test_sixteen_bits_can_be_finer_than_eight(pack):
    source = render_samples(bit_depth=16, grid=(2, 2))
    assert measure_packed(source, pack(source, psnr=70).path).psnr_ycbcr >= 70


def test_opaque_alpha_and_black_views_decode_exactly(pack):
    source = render_samples(grid=(4, 4), alpha=True)
    source[..., 3] = 255
    source[0, 0] = source[3, 3] = source[0, 3] = 0
    result = pack(source, psnr=40)
    decoded = np.asarray(lfnf.open(result.path))
    np.testing.assert_array_equal(decoded[..., 3], source[..., 3])
    assert not decoded[[0, 3, 0], [0, 3, 3]].any()
    assert result.worst_view > 37


@pytest.mark.parametrize("value", [0, 77])
def test_a_blank_scene_is_tiny(pack, value):
    source = np.full((3, 3, 40, 48, 3), value, np.uint8)
    result = pack(source, bpp=4)
    np.testing.assert_array_equal(lfnf.open(result.path), source)
    assert result.bytes < 900


def test_unrelated_images_reach_the_quality(pack):
    source = np.random.default_rng(0).integers(256, size=(2, 3, 24, 24, 3), dtype=np.uint8)
    assert measure_packed(source, pack(source, psnr=40).path).psnr_ycbcr >= 40


@pytest.mark.parametrize("flip", [np.s_[::-1], np.s_[::-1, ::-1]], ids=["rows", "both"])
def test_reversed_axes_are_detected(scene, packed_scene, pack, flip, short_default_effort):
    result = pack(scene[flip], psnr=38, effort="default")
    assert result.bytes < 1.3 * packed_scene.bytes  # so brief a fit varies by 15% with its seed
    actual, expected = (
        lfnf.open(result.path).disparity(1, 2),
        lfnf.open(packed_scene.path).disparity(2, 2),
    )
    assert np.median(np.abs(actual - expected)) < 0.1 < expected.std() / 5


def test_single_layer_has_the_right_depth_order(scene, packed_scene, pack):
    actual = lfnf.open(pack(scene[::-1, ::-1], psnr=36).path).disparity(1, 2)
    assert (
        np.corrcoef(actual.ravel(), lfnf.open(packed_scene.path).disparity(2, 2).ravel())[0, 1]
        > 0.7
    )


def test_rate_search_on_view_subset_meets_psnr_target_within_tolerance(pack):
    source = render_samples(grid=(6, 6), size=(32, 32))
    assert 39 <= measure_packed(source, pack(source, psnr=39).path).psnr < 39.1


def test_dim_outer_views_do_not_increase_the_size(pack):
    uniform = render_samples(grid=(5, 5))
    falloff = 1 - 0.1 * np.square(np.indices((5, 5)) - 2).sum(0)
    dimmed = (uniform * falloff[..., None, None, None]).round().astype(np.uint8)
    assert pack(dimmed, psnr=38).bytes < pack(uniform, psnr=38).bytes


def test_bpp_is_just_below_the_target(scene, pack):
    assert 0.97 * 0.6 <= pack(scene, bpp=0.6).bpp <= 0.6


def test_several_rates_share_one_disparity_estimate_and_each_gets_a_file(scene, pack, monkeypatch):
    calls, estimate = [], pipeline.estimate_disparity
    monkeypatch.setattr(
        pipeline, "estimate_disparity", lambda views: calls.append(1) or estimate(views)
    )
    results = pack(scene, bpp=[0.9, 0.3])
    assert [Path(result.path).name for result in results] == ["out-0.9bpp.lfnf", "out-0.3bpp.lfnf"]
    for result, rate in zip(results, (0.9, 0.3), strict=True):
        assert 0.97 * rate <= lfnf.open(result.path).info().bpp <= rate
    assert len(calls) == 1


def test_weights_may_be_chosen_again_in_the_last_iteration(pack, monkeypatch):
    def run_with_stale_basis(problem, solution, progress, **options):
        rate = replace(solution.rate, step=solution.rate.step / 4)
        solution = replace(solution, rate=rate, basis_step=None)
        return colour_iterations.run_colour_iteration(problem, solution, progress, 5, True, False)

    monkeypatch.setattr(pipeline, "run_colour_iteration", run_with_stale_basis)
    assert measure_packed(render_samples(), pack(render_samples(), psnr=36).path).psnr_ycbcr >= 36


def test_an_impossible_size_names_the_minimum(pack, tmp_path):
    with pytest.raises(errors.TargetError, match="smallest file") as raised:
        pack(render_samples(), bpp=0.001)
    assert not list(tmp_path.iterdir())
    min_bpp = float(re.search(r"which is (\S+) bpp", str(raised.value))[1])
    assert pack(render_samples(), bpp=1.02 * min_bpp).bpp <= 1.02 * min_bpp


def test_the_default_quality_is_42_db_and_does_not_code_noise(pack):
    clean = pack(render_samples(grid=(4, 4), size=(96, 96)))
    assert clean.psnr_ycbcr == pytest.approx(42, abs=0.5)
    assert pack(render_samples(grid=(4, 4), size=(96, 96), noise=0.03)).bytes < clean.bytes


def test_fine_texture_is_not_classified_as_noise(pack):
    assert pack(render_samples(grid=(2, 1), size=(64, 64))).psnr_ycbcr == pytest.approx(42, abs=0.5)


def test_interrupted_pack_resumes_only_for_the_same_source_and_settings(
    pack, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 0)
    source, fits, fit_geometry = render_samples(), [], pipeline.fit_geometry
    monkeypatch.setattr(
        pipeline, "fit_geometry", lambda *args: fits.append(1) or fit_geometry(*args)
    )
    pack(source, psnr=36)
    uninterrupted = (tmp_path / "out.lfnf").read_bytes()

    def interrupt(*args):
        raise KeyboardInterrupt

    def count_fits_after_interrupt(next_source, **options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(pipeline, "search_step", interrupt)
            pack(source, psnr=36)
        fits.clear()
        pack(next_source, **options)
        return len(fits)

    assert count_fits_after_interrupt(source, psnr=36) == 0
    assert (tmp_path / "out.lfnf").read_bytes() == uninterrupted
    changed = source.copy()
    changed[2, 2, 0, 0, 0] ^= 1
    assert count_fits_after_interrupt(changed, psnr=36) > 0
    assert count_fits_after_interrupt(source, psnr=35) > 0
    assert [path.name for path in tmp_path.iterdir()] == ["out.lfnf"]


def test_a_source_stored_on_disk_gives_the_same_bytes(pack, monkeypatch):
    in_memory = Path(pack(render_samples(), psnr=38).path).read_bytes()
    monkeypatch.setattr(view_store, "MAX_IN_MEMORY_BYTES", 0)
    assert Path(pack(render_samples(), psnr=38).path).read_bytes() == in_memory


@pytest.mark.parametrize(
    "options",
    [
        {"bpp": 1, "psnr": 40},
        {"bpp": 0},
        {"psnr": float("nan")},
        {"quality": 101},
        {"effort": "slow"},
        {"device": "tpu"},
        {"seed": -1},
    ],
)
def test_bad_settings_are_refused(pack, options):
    with pytest.raises(errors.ArgumentError):
        pack(render_samples(), **options)


def test_a_view_too_large_to_fit_is_refused_before_it_is_read(pack):
    with pytest.raises(errors.LimitError, match="at most"):
        pack(lfnf.Source((2, 2, 5000, 5000, 3), 8, lambda *view: pytest.fail("read")))


def test_running_out_of_memory_is_one_line(pack, monkeypatch):
    monkeypatch.setattr(pipeline, "estimate_disparity", lambda views: torch.empty(1 << 58))
    with pytest.raises(errors.LimitError, match="not enough memory"):
        pack(render_samples())


def test_metadata_is_stored_if_it_is_json(pack):
    source = lfnf.read(render_samples(grid=(1, 1)))
    source.meta["lens"] = {"name": "f/2 é", "mm": 9.5}
    assert lfnf.open(pack(source).path).meta == {"lens": {"name": "f/2 é", "mm": 9.5}}
    for invalid in (object(), 10**400, json.loads("[" * 64 + "]" * 64)):
        with pytest.raises(errors.ArgumentError, match="JSON"):
            pack(source, meta={"lens": invalid})


def test_cuda_is_used_or_its_absence_is_named(pack):
    if torch.cuda.is_available():
        assert pack(render_samples(), psnr=40, device="cuda").psnr_ycbcr >= 40
    else:
        with pytest.raises(errors.ArgumentError, match="no CUDA"):
            pack(render_samples(), device="cuda")


def test_a_crop_of_a_real_scene_packs_at_default_effort(benchmark_directory, pack):
    source = lfnf.read(benchmark_directory / "hci-antinous")[2:7, 2:7, 150:246, 120:216]
    result = pack(source, psnr=44, effort="default")
    assert measure_packed(source, result.path).psnr_ycbcr >= 44
    assert result.bpp < 0.15
