import numpy as np
import pytest
from PIL import Image

import lfnf
from lfnf.cli import unpack
from lfnf.sources.demo import DemoScene
from tests.sources.patterns import create_pattern, render_scene, save_image, tile_quilt


def get_row():
    return render_scene(1, 16)[:, :12]


@pytest.mark.parametrize("padding", [((2, 0), (0, 3)), ((0, 2), (3, 0))])
def test_padding_is_found_on_either_side(tmp_path, padding):
    image = np.pad(tile_quilt(get_row(), 3, 4), (*padding, (0, 0)))
    source = lfnf.read(save_image(tmp_path / "a_qs4x3a1.33.bmp", image))
    np.testing.assert_array_equal(source, get_row())


@pytest.mark.parametrize("size", [(323, 182), (240, 180)], ids=["fractional", "anamorphic"])
def test_resized_tiles_are_restored_to_the_aspect_ratio_in_the_name(tmp_path, size):
    image = Image.fromarray(tile_quilt(get_row(), 3, 4)).resize(size, Image.Resampling.LANCZOS)
    image.save(path := tmp_path / "a_qs4x3a1.33.bmp")
    assert np.abs(lfnf.read(path)[...] - get_row().astype(int)).mean((2, 3, 4)).max() < 2


def test_views_are_cropped_to_the_aspect_ratio_and_scaled_to_the_size(tmp_path):
    lfnf.write(get_row(), path := tmp_path / "a_qs4x3a0.5.png")
    np.testing.assert_array_equal(Image.open(path), tile_quilt(get_row()[:, :, :, 25:55], 3, 4))
    lfnf.write(get_row(), path, size=(91, 62), force=True)
    assert Image.open(path).size == (62, 91)
    expected = lfnf.read(get_row(), crop=np.s_[:, 25:55], scale=0.5)[...]
    assert np.abs(lfnf.read(path)[...] - expected.astype(int)).mean() < 4


def test_row_and_focus_select_and_align_the_views(tmp_path):
    wall = render_scene(5, 5)[0, 0]
    views = np.array([[np.roll(wall + row, -2 * col, 1) for col in range(3)] for row in range(2)])
    lfnf.write(views, path := tmp_path / "a_qs3x1a1.png", row=0, focus=2)
    np.testing.assert_array_equal(lfnf.read(path)[0], [views[0, 1, :, 10:70]] * 3)


def test_first_tile_is_the_leftmost_camera(tmp_path, packed_scene, monkeypatch):
    field = lfnf.open(packed_scene.path)
    assert field.locate_camera(2, 4)[1] - field.locate_camera(2, 0)[1] == pytest.approx(4, abs=0.5)
    expected = tile_quilt(field[2:3], 1, 5)
    for source in (field, lfnf.read(field, flip="cols")):
        lfnf.write(source, path := tmp_path / "a_qs5x1.png", force=True)
        np.testing.assert_array_equal(Image.open(path), expected)
    monkeypatch.setattr(lfnf.LightField, "locate_camera", lambda _, row, col: (row, -col))
    assert unpack.main([packed_scene.path, "-o", str(path), "--force", "--row", "1"]) == 0
    np.testing.assert_array_equal(Image.open(path), tile_quilt(field[1:2, ::-1], 1, 5))


def test_occlusions_give_the_direction_of_a_source_without_geometry(tmp_path):
    views = np.asarray(DemoScene((1, 7), (128, 160)).create_source())
    for source, expected in [
        (views, views),
        (views[:, ::-1], views),
        (lfnf.read(views, flip="cols"), views[:, ::-1]),
    ]:
        lfnf.write(source, path := tmp_path / "a_qs7x1.bmp", force=True)
        np.testing.assert_array_equal(Image.open(path), tile_quilt(expected, 1, 7))


def test_single_views_of_a_quilt_are_read_from_their_directory(tmp_path):
    for index, view in enumerate((expected := create_pattern(1, 4))[0]):
        path = save_image(tmp_path / f"a_qs2x2a1.4_v{index:02}.png", view)
    np.testing.assert_array_equal(lfnf.read(tmp_path), expected)
    with pytest.raises(lfnf.LfnfError, match="one view of a quilt"):
        lfnf.read(path)
