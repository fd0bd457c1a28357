from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import lfnf
from lfnf import errors
from lfnf.writer import pass_selection
from tests import synthetic
from tests.conftest import SCENE

WALL_PIXELS = np.s_[58:68, 76:86]  # on the wall of the demo scene, in every view
BALL_PIXELS = np.s_[50:60, 24:34]  # on its ball, in every view


@pytest.fixture(scope="module")
def field(packed_scene):
    return lfnf.open(packed_scene.path)


def test_epis_are_slices_with_the_view_axis_first(field):
    full_array = np.asarray(field)
    np.testing.assert_allclose(field.epi(row=1, y=30), full_array[1, :, 30], atol=1)
    np.testing.assert_allclose(field.epi(col=3, x=40), full_array[:, 3, :, 40], atol=1)


def test_interpolated_view_matches_the_scene_at_that_position(field):
    def compute_mse(image, row, col):
        return np.mean((image - SCENE.render_view(row, col)) ** 2)

    interpolated_mse = compute_mse(field.view(1.5, 2.5, dtype=float), 1.5, 2.5)
    assert interpolated_mse < 1.6 * compute_mse(field.view(1, 2, dtype=float), 1, 2)
    assert interpolated_mse < 0.8 * compute_mse(field[1:3, 2:4].mean((0, 1)) / 255, 1.5, 2.5)


def test_disparity_matches_the_scene(field):
    disparity = field.disparity(2, 2)
    assert np.median(disparity[WALL_PIXELS]) == pytest.approx(-1.5, abs=0.2)
    # The ball's surface is at 0.8 to 1.1, and its highlight is behind it.
    assert 0.5 < np.median(disparity[BALL_PIXELS]) < 1.3
    low, high = field.disparity_range
    assert -2.5 < low < -1.3
    assert 1 < high < 2.5


def test_a_file_without_geometry_has_no_disparity():
    field = lfnf.open(synthetic.create_network_file(np.random.default_rng(0), (2, 2, 4, 4, 3)).data)
    assert field.disparity_range is None
    with pytest.raises(errors.UnsupportedError, match="no geometry"):
        field.disparity(0, 0)


def test_refocus_is_the_mean_of_shifted_views(tiny_file):
    field = lfnf.open(tiny_file.data)
    views = field.read(dtype=np.float32)
    aperture_views = [(1, 2), (0, 2), (2, 2), (1, 1), (1, 3)]
    shifted = [
        ndimage.shift(views[r, c], (2 * (r - 1), 2 * (c - 2), 0), order=0, cval=np.nan)
        for r, c in aperture_views
    ]
    np.testing.assert_allclose(
        field.refocus(2, 1, centre=(1, 2), dtype=np.float32), np.nanmean(shifted, 0), atol=1e-4
    )
    np.testing.assert_allclose(field.refocus(5, 0), field.view(1, 1.5), atol=1)


def test_refocus_sharpens_surfaces_at_the_focus_disparity(field):
    def compute_focus_mse(disparity):
        return np.mean(
            (field.refocus(disparity, dtype=float) - SCENE.render_view(1.5, 2))[2:12, 2:8] ** 2
        )

    assert compute_focus_mse(-1.5) < compute_focus_mse(1.5) / 3


@pytest.mark.parametrize("shrink", [2, 4, 8])
def test_shrunk_view_approximates_box_downscaling(field, shrink):
    full_view = field.view(1, 3, dtype=float)
    downscaled = full_view.reshape(72 // shrink, shrink, 88 // shrink, shrink, 3).mean((1, 3))
    mse = np.square(field.view(1, 3, shrink=shrink, dtype=float) - downscaled).mean()
    one_pixel_shift_mse = np.square(np.diff(downscaled, axis=1)).mean()
    assert mse < one_pixel_shift_mse / 5


def test_a_preview_reads_only_the_coarse_blocks(tiled_file):
    field = lfnf.open(tiled_file.data)
    assert field.view(0, 0, shrink=16).shape == (25, 33, 3)
    assert field.bytes_read < len(tiled_file.data) / 2


def test_out_buffers_are_filled_even_if_strided(field):
    calls = [
        lambda **options: field.view(0.5, 1, **options),
        lambda **options: field.pixels(
            synthetic.create_random_rays(np.random.default_rng(0), field.shape, 6).reshape(2, 3, 4),
            **options,
        ),
        lambda **options: field.epi(y=3, **options),
        lambda **options: field.refocus(0.5, 1, **options),
        lambda **options: field.disparity(1, 1, **options),
    ]
    for call in calls:
        expected = call()
        out = np.zeros(expected.shape[::-1], expected.dtype).T
        assert call(out=out) is out
        np.testing.assert_allclose(out, expected, atol=1 if expected.dtype == np.uint8 else 0)


@pytest.mark.parametrize(
    "region", [np.s_[3:17, 5:], np.s_[-4:, :-20], np.s_[9:9, :], np.s_[:99, 25:99]]
)
def test_region_of_a_view_is_its_slice(tiny_file, backend, region):
    field = lfnf.open(tiny_file.data, backend=backend)
    expected = field.view(0.5, 1.25, dtype=np.float32)[region]
    actual = field.view(0.5, 1.25, region=region, dtype=np.float32)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_region_is_in_full_size_pixels_and_reads_only_its_blocks(tiled_file):
    field = lfnf.open(tiled_file.data)
    actual = field.view(1, 2.5, region=np.s_[20:60, 40:100], shrink=2)
    assert field.bytes_read < len(tiled_file.data) / 2
    np.testing.assert_allclose(actual, field.view(1, 2.5, shrink=2)[10:30, 20:50], atol=1)


@pytest.mark.parametrize(
    "region", [5, (0, 0, 4, 4), np.s_[:4], np.s_[::2, :], np.s_[0.5:, :], np.s_[:, :, :]]
)
def test_region_must_be_two_slices(tiny_file, region):
    with pytest.raises(errors.ArgumentError, match="region must be two slices"):
        lfnf.open(tiny_file.data).view(0, 0, region=region)


def test_quarter_size_view_of_a_large_file_reads_a_third_of_it(tiled_file, monkeypatch, backend):
    monkeypatch.setattr(pass_selection, "MIN_PREVIEW_TIER_NONZEROS", 0)
    data = replace(tiled_file).data
    field = lfnf.open(data, backend=backend)
    preview = field.view(1, 2, shrink=4)
    assert field.bytes_read < 0.35 * len(data)
    full_view = field.view(1, 2)
    np.testing.assert_array_equal(field.view(1, 2, shrink=4), preview)
    with_all_passes = lfnf.open(tiled_file.data).view(1, 2, shrink=4)
    downscaled = full_view.reshape(100, 4, 130, 4, 3).mean((1, 3))
    assert np.std(preview - downscaled) < 1.5 * np.std(with_all_passes - downscaled)
