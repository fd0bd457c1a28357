import numpy as np
import pytest
from PIL import Image

import lfnf
from lfnf import errors
from tests.sources.patterns import create_pattern, write_views


@pytest.mark.parametrize(
    ("grid", "format_name"),
    [
        ((4, 4), lambda index, row, col: f"frame{index + 1}.png"),
        ((1, 11), lambda index, row, col: f"Frame_{index:03}.PNG"),
        ((2, 9), lambda index, row, col: f"{row + 3}_{col + 3}.bmp"),
        ((3, 2), lambda index, row, col: f"2067 é_{row + 1:02}_{col + 1:02}.tif"),
        (
            (2, 3),
            lambda index, row, col: (
                f"out_{row:02}_{col:02}_{1.5 - 3 * row:f}_{9.25 - col:f}"
                + ("_.png" if index % 2 else ".png")
            ),
        ),
        ((1, 1), lambda index, row, col: "photo.png"),
    ],
)
def test_views_are_read_in_numeric_order_and_other_files_are_ignored(tmp_path, grid, format_name):
    write_views(tmp_path, expected := create_pattern(*grid), format_name)
    for file_name in ("Thumbs.db", ".DS_Store", f"._{format_name(0, 0, 0)}"):
        (tmp_path / file_name).write_bytes(b"not an image")
    if grid != (1, 1):
        Image.new("RGB", (7, 5)).save(tmp_path / "preview.png")
    source = lfnf.read(tmp_path)
    assert source.bit_depth == 8
    np.testing.assert_array_equal(source, expected)


def test_ambiguous_view_count_requires_grid(tmp_path):
    write_views(tmp_path, expected := create_pattern(2, 6), lambda index, row, col: f"v{index}.png")
    with pytest.raises(errors.SourceError, match="--grid"):
        lfnf.read(tmp_path)
    with pytest.raises(errors.SourceError, match="does not fit"):
        lfnf.read(tmp_path, grid=(3, 3))
    np.testing.assert_array_equal(lfnf.read(tmp_path, grid=(2, 6)), expected)


def test_two_series_of_equal_length_are_rejected(tmp_path):
    for prefix in ("left", "right"):
        write_views(
            tmp_path,
            create_pattern(2, 2),
            lambda index, row, col, prefix=prefix: f"{prefix}{index}.png",
        )
    with pytest.raises(errors.SourceError, match="more than one series"):
        lfnf.read(tmp_path)


def test_depth_maps_and_masks_are_ignored(tmp_path):
    write_views(
        tmp_path, expected := create_pattern(2, 2), lambda index, row, col: f"cam{index}.png"
    )
    for name_pattern in ("depth_{}.png", "cam{}_mask.png"):
        write_views(tmp_path, 255 - expected, name_pattern.format)
    np.testing.assert_array_equal(lfnf.read(tmp_path), expected)


@pytest.mark.parametrize(
    ("pattern", "format_name"),
    [
        (None, lambda index, row, col: f"v_{row - 1}_{col - 2}.png"),
        (None, lambda index, row, col: f"x{row - 1:+}y{col - 1:+}.png"),
        (None, lambda index, row, col: f"v-{row}-{col}.png"),
        ("take3_{row}_{col}_*.png", lambda index, row, col: f"take3_{row}_{col}_{99 - index}.png"),
        ("c{col}r{row}.png", lambda index, row, col: f"C{col - 1}R{row}.PNG"),
        ("{row}{col}.png", lambda index, row, col: f"{row + 9:02}{col + 9:02}.png"),
        ("{col:1}{row:02d}.png", lambda index, row, col: f"{col}{row:02}.png"),
        ("{row}_{col}.png", lambda index, row, col: f"{row - 0.5}_{col * col / 4 - 0.5}.png"),
        ("(a)[{index}].png", lambda index, row, col: f"(a)[{index}].png"),
    ],
)
def test_signed_joined_and_further_numbers_are_read(tmp_path, pattern, format_name):
    write_views(tmp_path, expected := create_pattern(3, 3), format_name)
    np.testing.assert_array_equal(lfnf.read(tmp_path, pattern=pattern), expected)


def test_pattern_selects_one_series_across_subdirectories(tmp_path):
    for index, view in enumerate((expected := create_pattern(1, 3))[0]):
        write_views(tmp_path / f"cam{index}", np.array([[255 - view, view]]), "t{}.png".format)
    np.testing.assert_array_equal(lfnf.read(tmp_path, pattern="cam{index}/t1.png"), expected)
    with pytest.raises(errors.SourceError, match=r"no image .* matches --pattern"):
        lfnf.read(tmp_path, pattern="cam{index}/t2.png")
    for pattern in ("t1.png", "{row}_{row}.png", "{row}_{index}.png", "{row}_{column}.png"):
        with pytest.raises(errors.ArgumentError, match="--pattern"):
            lfnf.read(tmp_path, pattern=pattern)


def test_uneven_numbers_are_read_if_they_fill_the_requested_grid(tmp_path):
    write_views(tmp_path, expected := create_pattern(2, 2), lambda index, *_: f"{index**3}.png")
    with pytest.raises(errors.SourceError, match="lacks 24 of 28"):
        lfnf.read(tmp_path)
    np.testing.assert_array_equal(lfnf.read(tmp_path, grid=(2, 2)), expected)


def test_many_depth_maps_do_not_displace_few_views(tmp_path):
    write_views(tmp_path, create_pattern(3, 3), "depth{}.png".format)
    write_views(tmp_path, create_pattern(1, 3), "cam{}.png".format)
    with pytest.raises(errors.SourceError, match=r"more than one series.*--pattern"):
        lfnf.read(tmp_path)


@pytest.mark.parametrize(
    "format_name",
    ["v_{1}_{2}.png".format, "v{}.png".format, lambda index, row, col: f"v{index + 1}.png"],
)
def test_sparse_grid_counts_its_missing_views_and_names_a_complete_part(tmp_path, format_name):
    write_views(tmp_path, expected := create_pattern(3, 5), format_name)
    for index, (row, col) in enumerate(np.ndindex(3, 5)):
        if row != 1 and col != 2:
            (tmp_path / format_name(index, row, col)).unlink()
    for views in (None, (3, 3)):
        with pytest.raises(errors.SourceError, match=r"lacks 8 of 15 views.*--views 1:2,0:5"):
            lfnf.read(tmp_path, grid=(3, 5), views=views)
    for views in (np.s_[1:2, :], np.s_[:, 2:3]):
        np.testing.assert_array_equal(
            lfnf.read(tmp_path, grid=(3, 5), views=views), expected[views]
        )
