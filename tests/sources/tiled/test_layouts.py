import numpy as np
import pytest
from PIL import Image

import lfnf
from lfnf import errors
from tests.sources.patterns import create_pattern, tile_lenslet, tile_mosaic


def test_lenslet_image_requires_grid_and_omits_its_weight_channel(tmp_path):
    stored = create_pattern(3, 2, channels=4)
    Image.fromarray(tile_lenslet(stored)).save(path := tmp_path / "a.png")
    for options, flag in (({}, "--layout"), ({"layout": "lenslet"}, "--grid")):
        with pytest.raises(errors.SourceError, match=flag):
            lfnf.read(path, **options)
    with pytest.raises(errors.SourceError, match="does not divide"):
        lfnf.read(path, layout="lenslet", grid=(4, 2))
    np.testing.assert_array_equal(lfnf.read(path, layout="lenslet", grid=(3, 2)), stored[..., :3])


@pytest.mark.filterwarnings("error")
def test_image_of_one_line_is_read(tmp_path):
    Image.fromarray(tile_lenslet(expected := create_pattern(1, 2)[:, :, :1])).save(
        tmp_path / "a.bmp"
    )
    source = lfnf.read(tmp_path / "a.bmp", layout="lenslet", grid=(1, 2))
    np.testing.assert_array_equal(source, expected)


def test_mosaic_keeps_its_alpha(tmp_path):
    Image.fromarray(tile_mosaic(expected := create_pattern(3, 2, channels=4))).save(
        path := tmp_path / "a.tif"
    )
    np.testing.assert_array_equal(lfnf.read(path, layout="mosaic", grid=(3, 2)), expected)


def test_quilt_starts_at_the_bottom_left_and_may_have_padding(tmp_path):
    expected = create_pattern(1, 6)
    quilt = np.pad(tile_mosaic(expected.reshape(2, 3, 5, 7, 3)[::-1]), ((1, 0), (0, 2), (0, 0)))
    Image.fromarray(quilt).save(path := tmp_path / "a_qs3x2a1.4.png")
    np.testing.assert_array_equal(source := lfnf.read(path), expected)
    assert source.meta == {"quilt_aspect": 1.4}


def test_real_quilt_is_read_as_one_continuous_row(benchmark_directory):
    source = lfnf.read(benchmark_directory / "quilts/example01.png", layout="quilt", grid=(8, 4))
    view_differences = np.abs(np.diff(source[0].astype(float), axis=0)).mean((1, 2, 3))
    assert source.shape == (1, 32, 256, 512, 3)
    assert view_differences.max() < 1.5 * np.median(view_differences)


@pytest.mark.parametrize(
    ("name", "layout", "tile_views"),
    [
        ("a.png", "lenslet", tile_lenslet),
        ("a.webp", "mosaic", tile_mosaic),
        ("a_qs2x2a1.4.png", None, lambda views: tile_mosaic(views[1].reshape(2, 2, 5, 7, 3)[::-1])),
    ],
)
def test_written_tiled_image_matches_the_reference_layout(tmp_path, name, layout, tile_views):
    lfnf.write(views := create_pattern(3, 4), tmp_path / name, layout=layout)
    np.testing.assert_array_equal(Image.open(tmp_path / name), tile_views(views))
