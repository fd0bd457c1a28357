import zipfile

import numpy as np
import pytest
from PIL import Image, ImageCms

import lfnf
from lfnf import errors
from tests.sources.patterns import create_pattern, write_views


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.unlink(), "lacks 1 of 9 views, numbered 1,2"),
        (lambda path: path.write_bytes(path.read_bytes()[:60]), "v_1_2.png is damaged"),
        (lambda path: Image.new("RGB", (8, 5)).save(path), "v_1_2.png is 5 high and 8 wide"),
        (lambda path: path.with_name("v_01_2.png").write_bytes(path.read_bytes()), "same view"),
    ],
)
def test_error_names_a_missing_damaged_mismatched_or_duplicate_view(
    tmp_path, corrupt_file, message
):
    corrupt_file(
        write_views(tmp_path, create_pattern(3, 3), lambda index, row, col: f"v_{row}_{col}.png")
        / "v_1_2.png"
    )
    with pytest.raises(errors.SourceError, match=message):
        np.asarray(lfnf.read(tmp_path))


def convert_to_palette(image):
    colours, indices = np.unique(np.reshape(image, (-1, 3)), axis=0, return_inverse=True)
    result = Image.fromarray(indices.astype(np.uint8).reshape(5, 7))
    result.putpalette(colours.tobytes())
    return result


def test_palette_grey_and_opaque_views_are_converted_to_rgb(tmp_path):
    expected = create_pattern(2, 2)
    expected[1, 0] = expected[1, 0, ..., :1]
    write_views(tmp_path, expected, lambda index, row, col: f"{index}.png")
    for index, mode in enumerate(("P", "RGBA", "L")):
        image = Image.open(tmp_path / f"{index}.png")
        (convert_to_palette(image) if mode == "P" else image.convert(mode)).save(image.filename)
    np.testing.assert_array_equal(lfnf.read(tmp_path), expected)
    Image.new("RGBA", (7, 5), (1, 2, 3, 4)).save(tmp_path / "1.png")
    assert lfnf.read(tmp_path)[0, :, 0, 0].tolist() == [[0, 50, 100, 255], [1, 2, 3, 4]]


@pytest.mark.parametrize("suffix", ["tif", "bmp"])
def test_palette_indices_are_converted_to_colours(tmp_path, suffix):
    convert_to_palette(expected := create_pattern(1, 1)[0, 0]).save(tmp_path / f"one.{suffix}")
    np.testing.assert_array_equal(lfnf.read(tmp_path)[0, 0], expected)


def test_truncated_jpeg_view_is_rejected(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(1, 2, 40, 40, 3), dtype=np.uint8)
    path = write_views(tmp_path, noise, lambda index, row, col: f"{index}.jpg") / "0.jpg"
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(errors.SourceError, match=r"0\.jpg is damaged"):
        np.asarray(lfnf.read(tmp_path))


def test_zip_archive_is_read_as_a_directory(tmp_path):
    write_views(
        tmp_path / "scène",
        expected := create_pattern(2, 3),
        lambda index, row, col: f"{row}_{col}.webp",
        lossless=True,
    )
    with zipfile.ZipFile(tmp_path / "a.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in (tmp_path / "scène").iterdir():
            archive.write(path, f"scène/views/{path.name}")
            archive.writestr(f"__MACOSX/scène/views/{path.name}", "not an image")
        archive.write(path, "scène/cover.webp")
    np.testing.assert_array_equal(lfnf.read(tmp_path / "a.ZIP"), expected)


def test_hci_parameters_with_bom_and_crlf_declare_the_grid(tmp_path):
    write_views(
        tmp_path,
        expected := create_pattern(2, 6),
        lambda index, row, col: f"input_Cam{index:03}.png",
    )
    lines = (
        "[extrinsics]",
        "num_cams_x = 6",
        "num_cams_y = 2",
        "[meta]",
        "disp_min = -1.5",
        "by = é",
    )
    (tmp_path / "parameters.cfg").write_text("\r\n".join(lines), "utf-8-sig")
    np.testing.assert_array_equal(source := lfnf.read(tmp_path), expected)
    assert source.meta == {"camera": {"num_cams_x": 6, "num_cams_y": 2, "disp_min": -1.5}}
    (tmp_path / "input_Cam011.png").unlink()
    with pytest.raises(errors.SourceError, match="lacks 1 of 12 views, numbered 11"):
        lfnf.read(tmp_path)


def test_stanford_positions_and_colour_profile_are_preserved(tmp_path):
    icc = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    format_name = "out_{1:02}_{2:02}_-{1}.5_{2}.25.png".format
    source = lfnf.read(
        write_views(tmp_path / "in", create_pattern(2, 3), format_name, icc_profile=icc)
    )
    assert source.meta["camera"]["positions"][1][2] == [-1.5, 2.25]
    lfnf.write(source, tmp_path / "out")
    assert Image.open(tmp_path / "out/view_01_02.png").info["icc_profile"] == icc
    assert lfnf.read(tmp_path / "out").meta == source.meta


@pytest.mark.parametrize("grid", [(2, 3), (1, 4), (4, 1)])
def test_pleno_views_are_column_major_and_keep_their_bit_depth(tmp_path, grid):
    expected = create_pattern(*grid, np.uint16) * 4 + 1
    for row, col in np.ndindex(grid):
        data = b"P6\n# a comment\n7 5\n1023\n" + expected[row, col].astype(">u2").tobytes()
        (tmp_path / f"{col:03}_{row:03}.ppm").write_bytes(data)
    np.testing.assert_array_equal(source := lfnf.read(tmp_path), expected)
    assert source.bit_depth == 10


def test_real_pleno_views_match_their_raw_samples(benchmark_directory):
    source = lfnf.read(benchmark_directory / "pleno-small-greek")
    raw = (benchmark_directory / "pleno-small-greek/002_000.ppm").read_bytes()[-32 * 32 * 6 :]
    assert (source.shape, source.bit_depth) == ((3, 3, 32, 32, 3), 10)
    np.testing.assert_array_equal(source[0, 2].ravel(), np.frombuffer(raw, ">u2"))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("hci-antinous", (9, 9, 512, 512, 3)),
        ("lytro-2067", (9, 9, 383, 552, 3)),
        ("stanford-tarot-9x9", (9, 9, 512, 512, 3)),
        ("mpi-car-half", (1, 101, 360, 480, 3)),
        ("layered3d-dragon", (7, 7, 384, 512, 4)),
        ("hci-origami", (9, 9, 512, 512, 3)),
        ("stanford-knights-jpeg", (17, 17, 256, 256, 3)),
    ],
)
def test_real_scenes_are_read_without_options(benchmark_directory, name, shape):
    source = lfnf.read(benchmark_directory / name)
    assert source.shape == shape
    np.testing.assert_array_equal(
        source[0, 1], Image.open(sorted((benchmark_directory / name).glob("*.[pj][np]g"))[1])
    )
