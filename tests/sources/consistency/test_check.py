import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import lfnf
from lfnf import errors
from lfnf.sources.consistency import check
from tests.sources.patterns import (
    render_scene,
    reverse_odd_rows,
    save_image,
    tile_lenslet,
    tile_mosaic,
    tile_quilt,
    write_views,
)


def write_numbered_views(directory, views):
    return write_views(directory, views, lambda index, row, col: f"v{index:02}.bmp")


def reorder_views(views, indices):
    return views.reshape(-1, *views.shape[2:])[list(indices)].reshape(views.shape)


def store_views(layout, views, directory):
    """Return a source of `views` in `layout`, and the options that read it."""
    if layout == "array":
        return views, {}
    if layout == "folder":
        return write_numbered_views(directory, views), {}
    image = tile_lenslet(views) if layout == "lenslet" else tile_mosaic(views)
    return save_image(directory / "a.bmp", image), {"layout": layout, "grid": views.shape[:2]}


LAYOUTS = ["array", "folder", "lenslet", "mosaic"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("order", "reorder"),
    [("serpentine", reverse_odd_rows), ("columns", lambda views: views.swapaxes(0, 1))],
)
def test_another_order_is_named_and_its_flag_reads_the_views(tmp_path, layout, order, reorder):
    stored = reorder(expected := render_scene(5, 5))
    source, options = store_views(layout, stored, tmp_path)
    with pytest.raises(errors.SourceError, match=f"--order {order}.*--no-check"):
        lfnf.read(source, **options)
    np.testing.assert_array_equal(lfnf.read(source, order=order, **options), expected)
    for override in ({"check": False}, {"order": "rows"}):
        np.testing.assert_array_equal(lfnf.read(source, **override, **options), stored)


@pytest.mark.parametrize("grid", [(1, 16), (2, 8), (8, 2), (16, 1)])
def test_oblong_grid_with_a_square_count_is_named(tmp_path, grid):
    write_numbered_views(tmp_path, expected := render_scene(*grid))
    with pytest.raises(errors.SourceError, match=f"--grid {grid[0]}x{grid[1]} "):
        lfnf.read(tmp_path)
    np.testing.assert_array_equal(lfnf.read(tmp_path, grid=grid), expected)


def test_incomplete_grid_is_not_read_as_one_row(tmp_path):
    write_numbered_views(tmp_path, (views := render_scene(5, 5)).reshape(1, 25, 60, 80, 3)[:, :23])
    with pytest.raises(errors.SourceError, match="5x5 with 2 missing"):
        lfnf.read(tmp_path)
    np.testing.assert_array_equal(lfnf.read(tmp_path, grid=(5, 5), views=np.s_[:4, :]), views[:4])


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([0, 2, 1, *range(3, 25)], "out of place.*v0[12].bmp"),
        ([*range(6), 12, *range(7, 12), 6, *range(13, 25)], "out of place.*v06.bmp, v12.bmp"),
        ([8, *range(8), *range(9, 25)], "out of place.*v00.bmp"),
        (np.random.default_rng(0).permutation(25), r"out of place.*and \d+ more"),
        ([*range(4), 3, *range(5, 25)], "identical: v03.bmp, v04.bmp"),
    ],
)
def test_misplaced_and_repeated_views_are_named(tmp_path, indices, message):
    write_numbered_views(tmp_path, reorder_views(render_scene(5, 5), indices))
    with pytest.raises(errors.SourceError, match=message):
        lfnf.read(tmp_path)


def test_foreign_view_is_named_unless_it_is_not_selected():
    views = render_scene(5, 5).copy()
    views[0, 3] = views[0, 3, ::-1]
    with pytest.raises(errors.SourceError, match=r"out of place.*: view 0,3;"):
        lfnf.read(views)
    np.testing.assert_array_equal(lfnf.read(views, views=(3, 3)), views[1:4, 1:4])


def test_large_source_is_checked_when_its_last_view_is_read(monkeypatch):
    monkeypatch.setattr(check, "MAX_OPENING_PIXELS", 10 * 60 * 80)
    np.testing.assert_array_equal(lfnf.read(views := render_scene(5, 5)), views)
    source = lfnf.read(reorder_views(views, [24, *range(1, 24), 0]))
    np.testing.assert_array_equal(source[2], views[2])
    for _ in range(2):
        with pytest.raises(errors.SourceError, match="out of place"):
            np.asarray(source)


def test_score_and_write_take_damaged_views_as_they_are(tmp_path):
    damaged = reorder_views(views := render_scene(5, 5), [24, *range(1, 24), 0])
    lfnf.write(damaged, tmp_path / "a.npy")
    assert lfnf.score(views, tmp_path / "a.npy", metrics="psnr")["psnr"]["views"].worst < 30
    with pytest.raises(errors.SourceError, match="out of place"):
        lfnf.score(tmp_path / "a.npy", views, metrics="psnr")


def add_vignetting(views):
    row, col = np.ogrid[-1 : 1 : views.shape[0] * 1j, -1 : 1 : views.shape[1] * 1j]
    gains = np.clip(3 * (1.2 - np.hypot(row, col)), 0, 1)[..., None, None, None]
    noise = np.random.default_rng(0).normal(0, 3, views.shape)
    return np.clip(views * gains + noise, 0, 255).astype(np.uint8)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "change_views",
    [
        add_vignetting,
        lambda views: views[::-1, ::-1],
        lambda views: views[2:3],
        lambda views: views[::4],
        lambda views: views[:, [0, 1, 4]],
        lambda views: np.broadcast_to(views[:1, :1], views.shape),
        lambda views: np.random.default_rng(0).integers(256, size=views.shape, dtype=np.uint8),
    ],
    ids=["vignetted", "flipped", "row", "anisotropic", "uneven", "static", "noise"],
)
def test_unusual_light_fields_pass(tmp_path, layout, change_views):
    source, options = store_views(layout, views := change_views(render_scene(5, 5)), tmp_path)
    np.testing.assert_array_equal(lfnf.read(source, **options | {"grid": views.shape[:2]}), views)


@pytest.mark.parametrize(
    ("tile_views", "layout", "grid", "message"),
    [
        (tile_lenslet, "lenslet", (4, 4), "--layout lenslet .* --grid 5x5"),
        (tile_lenslet, "lenslet", (10, 10), "--layout lenslet .* --grid 5x5"),
        (tile_lenslet, "mosaic", (5, 5), "--layout lenslet .* --grid 5x5"),
        (tile_mosaic, "lenslet", (5, 5), "--layout mosaic .* --grid 5x5"),
        (tile_mosaic, "mosaic", (4, 4), "--layout mosaic .* --grid 5x5"),
        (tile_mosaic, "quilt", (5, 5), "--layout mosaic .* --grid 5x5"),
    ],
)
def test_another_tiling_is_named(tmp_path, tile_views, layout, grid, message):
    path = save_image(tmp_path / "a.bmp", tile_views(render_scene(5, 5)))
    with pytest.raises(errors.SourceError, match=message):
        lfnf.read(path, layout=layout, grid=grid)


def test_quilt_with_swapped_grid_blank_tiles_or_another_origin_is_named(tmp_path):
    views = render_scene(1, 16)[:, :12].copy()
    path = save_image(tmp_path / "a_qs3x4.bmp", tile_quilt(views, 3, 4))
    with pytest.raises(errors.SourceError, match="--grid 3x4"):
        lfnf.read(path)
    np.testing.assert_array_equal(lfnf.read(path, grid=(3, 4)), views)
    path = save_image(tmp_path / "a_qs4x3.bmp", tile_mosaic(views.reshape(3, 4, 60, 80, 3)))
    with pytest.raises(errors.SourceError, match="--order rows"):
        lfnf.read(path)
    np.testing.assert_array_equal(lfnf.read(path, order="rows"), views)
    views[0, 10:] = 0
    with pytest.raises(errors.SourceError, match=r"last 2 of the 12 tiles.*--views 0:1,0:10"):
        lfnf.read(save_image(path, tile_quilt(views, 3, 4)))
    np.testing.assert_array_equal(lfnf.read(path, views=np.s_[:1, :10]), views[:, :10])


def test_directory_of_whole_light_fields_is_rejected(tmp_path):
    image = tile_lenslet(render_scene(5, 5))
    save_image(tmp_path / "a0.bmp", image)
    with pytest.raises(errors.SourceError, match=r"whole light field.*--grid 5x5"):
        lfnf.read(tmp_path)
    save_image(tmp_path / "a1.bmp", image[::-1, ::-1])
    with pytest.raises(errors.SourceError, match=r"whole light field.*--grid 5x5"):
        lfnf.read(tmp_path)


def test_unrelated_images_are_rejected():
    noise = np.random.default_rng(0).normal(128, 300, (2, 2, 80, 80))
    with pytest.raises(errors.SourceError, match="nothing in common"):
        lfnf.read(gaussian_filter(noise, (0, 0, 2, 2)).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("name", ["a{}_eslf.png", "a{}_qs4x3a1.png"])
def test_directory_of_images_named_as_light_fields_is_rejected(tmp_path, name):
    write_views(tmp_path, render_scene(5, 5)[:1, :2], name.format)
    with pytest.raises(errors.ArgumentError, match="name one file"):
        lfnf.read(tmp_path)
    assert lfnf.read(tmp_path, layout="folder").shape[:2] == (1, 2)


def test_frames_of_a_moving_camera_are_rejected(tmp_path):
    views = render_scene(5, 5)
    path = [(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 3), (2, 4), (3, 4), (4, 4)]
    write_numbered_views(tmp_path, np.array([[views[position] for position in path]]))
    with pytest.raises(errors.SourceError, match="as in a video"):
        lfnf.read(tmp_path, grid=(1, 9))


def test_depth_maps_and_masks_are_not_read_as_views(tmp_path):
    y, x = np.ogrid[:60, :80]
    for index in range(3):
        is_inside = np.hypot(y - 30, x - 40 - index) < 20
        save_image(tmp_path / f"z{index}.png", np.where(is_inside, 200, x).astype(np.uint8))
        save_image(tmp_path / f"m{index}.png", is_inside)
        Image.fromarray(render_scene(5, 5)[2, index]).convert("L").save(tmp_path / f"g{index}.png")
    for pattern in ("z{index}.png", "m{index}.png"):
        with pytest.raises(errors.SourceError, match="depth map or a mask"):
            lfnf.read(tmp_path, pattern=pattern)
    assert lfnf.read(tmp_path, pattern="g{index}.png").shape == (1, 3, 60, 80, 1)
    np.savez(tmp_path / "a.npz", depth=render_scene(5, 5)[..., 1])
    with pytest.raises(errors.SourceError, match="depth map or a mask"):
        lfnf.read(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["lytro-2067", "stanford-tarot-9x9", "layered3d-dragon"])
def test_real_scenes_pass_in_parts_and_fail_in_another_order(benchmark_directory, name):
    views = lfnf.read(benchmark_directory / name)[:, :, 64:320:2, 64:320:2]
    for key in (np.s_[:], np.s_[3:4], np.s_[:, 3:4], np.s_[::3], np.s_[..., 1]):
        assert lfnf.read(views[key]).shape[:4] == views[key].shape[:4]
    for order, stored in (
        ("serpentine", reverse_odd_rows(views)),
        ("columns", views.swapaxes(0, 1)),
    ):
        with pytest.raises(errors.SourceError, match=f"--order {order}"):
            lfnf.read(stored)
