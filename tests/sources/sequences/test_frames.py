import numpy as np
import pytest
import tifffile
from PIL import Image

import lfnf
from lfnf import errors
from tests.sources.patterns import create_pattern, render_scene, reverse_odd_rows


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("a.gif", {}, 0),
        ("a.png", {}, 0),
        ("a.webp", {"lossless": True}, 0),
        ("a.tif", {}, 0),
        ("a.mpo", {"quality": 100, "subsampling": 0}, 3),
    ],
)
def test_frames_of_an_image_are_views(tmp_path, name, options, tolerance):
    first, *others = map(Image.fromarray, (expected := create_pattern(2, 3)).reshape(6, 5, 7, 3))
    first.save(path := tmp_path / name, save_all=True, append_images=others, **options)
    with pytest.raises(errors.SourceError, match=r"6 frames.*--grid"):
        lfnf.read(path)
    with pytest.raises(errors.SourceError, match="do not fit a grid of 2x2"):
        lfnf.read(path, grid=(2, 2))
    np.testing.assert_allclose(lfnf.read(path, grid=(2, 3)), expected, atol=tolerance)


def test_tiff_pages_keep_their_depth_and_omit_thumbnails(tmp_path):
    expected = create_pattern(3, 3, np.uint16) * 257
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        for view in reverse_odd_rows(expected).reshape(9, 5, 7, 3):
            tiff.write(view, photometric="rgb", compression="zlib")
        tiff.write(view[:2, :2], photometric="rgb", subfiletype=1)
    source = lfnf.read(path, order="serpentine", views=np.s_[1:, :2], crop=np.s_[1:, :])
    np.testing.assert_array_equal(source, expected[1:, :2, 1:], strict=True)
    with pytest.raises(errors.ArgumentError, match="name one file"):
        lfnf.read(tmp_path)


def test_frames_are_checked(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", render_scene(1, 16)[0], photometric="rgb")
    with pytest.raises(errors.SourceError, match="--grid 1x16"):
        lfnf.read(path)
