import h5py
import numpy as np
import pytest
from PIL import Image

import lfnf
from lfnf import errors
from lfnf.sources.images.colour_profile import omit_profile
from tests.sources.patterns import create_pattern

META = {"camera": {"baseline_mm": 1.5}, "colour_profile": {"gamma": 0.45455}, "note": "é"}
OUTPUT_LAYOUTS = [
    ("v", None),
    ("v", "pleno"),
    ("a.h5", None),
    ("a.png", "lenslet"),
    ("a.png", "mosaic"),
    ("a.tif", "mosaic"),
]


@pytest.mark.parametrize(("name", "layout"), OUTPUT_LAYOUTS)
@pytest.mark.parametrize(("grid", "bit_depth", "channels"), [((2, 3), 10, 3), ((4, 1), 16, 1)])
def test_output_round_trips_without_options(tmp_path, name, layout, grid, bit_depth, channels):
    source = lfnf.read(
        expected := create_pattern(*grid, np.uint16, channels) * 4 + 1, bit_depth=bit_depth
    )
    source.meta.update(META)
    lfnf.write(source, tmp_path / name, layout=layout)
    np.testing.assert_array_equal(
        round_tripped := lfnf.read(tmp_path / name), expected, strict=True
    )
    meta = omit_profile(META) if name == "a.tif" else META  # which has no gamma
    assert (round_tripped.bit_depth, round_tripped.meta) == (bit_depth, meta)


def test_third_party_readers_return_the_same_views(tmp_path):
    for name, layout in (("v", "pleno"), ("a.h5", None), ("a.npy", None)):
        lfnf.write(expected := create_pattern(2, 3), tmp_path / name, layout=layout)
    np.testing.assert_array_equal(Image.open(tmp_path / "v/002_001.ppm"), expected[1, 2])
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), expected)
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(file["LF"], expected)


def test_written_lenslet_image_keeps_its_alpha(tmp_path):
    lfnf.write(expected := create_pattern(2, 3, channels=4), tmp_path / "a.png", layout="lenslet")
    np.testing.assert_array_equal(lfnf.read(tmp_path / "a.png"), expected)


def test_overwriting_views_replaces_their_sidecar(tmp_path):
    lfnf.write(lfnf.read(create_pattern(2, 2, np.uint16), bit_depth=10), tmp_path)
    lfnf.write(create_pattern(2, 2), tmp_path, force=True)
    assert lfnf.read(tmp_path).bit_depth == 8


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png"])
def test_sweep_interpolates_between_views(tmp_path, tiny_file, name):
    lfnf.write(lfnf.open(tiny_file.data), tmp_path / name, layout="sweep")
    with Image.open(tmp_path / name) as sweep:
        assert sweep.n_frames > 2 * 3 * 4


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.png", {}, "--layout"),
        ("a.jpg", {"layout": "mosaic"}, "cannot hold"),
        ("v", {"layout": "pleno"}, "alpha"),
        ("a.mp4", {}, "transparency"),
        ("a.pdf", {}, "pdf"),
        ("a.webp", {"layout": "mosaic", "bit_depth": 10}, "has 8 bits"),
        ("a.y4m", {"bit_depth": 9}, "one of 8, 10, 12, 16"),
        ("a_qs2x2a1.png", {"layout": "mosaic"}, "named as a quilt"),
        ("a_qs2x2a1.mp4", {}, "named as a quilt"),
        ("a_qs2x2a1.png", {"row": 2}, "row must be"),
        ("a_qs2x2a1.png", {"size": (1, 9)}, "too small"),
        ("a.npy", {"order": "serpentine"}, "video"),
        ("a.npy", {"grid": (2, 2)}, "quilt"),
    ],
)
def test_unsupported_output_is_rejected(tmp_path, name, options, message):
    with pytest.raises(errors.ArgumentError, match=message):
        lfnf.write(create_pattern(2, 2, channels=4), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", ['{"rig": "mine"}', '{"grid": [9, 9]}', "not JSON"])
def test_third_party_sidecar_is_never_replaced(tmp_path, text):
    (path := tmp_path / "lightfield.json").write_text(text)
    with pytest.raises(errors.AccessError, match=r"lightfield\.json was not written by lfnf"):
        lfnf.write(lfnf.read(create_pattern(2, 2, np.uint16), bit_depth=10), tmp_path, force=True)
    lfnf.write(create_pattern(2, 2), tmp_path, force=True)
    assert path.read_text() == text


def test_sidecar_of_another_series_is_never_replaced(tmp_path):
    source = lfnf.read(create_pattern(2, 2, np.uint16), bit_depth=10)
    source.meta["note"] = "first"
    lfnf.write(source, tmp_path, layout="pleno")
    expected = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(errors.AccessError, match=r"series of 000_000\.ppm"):
        lfnf.write(create_pattern(2, 2), tmp_path, force=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == expected
