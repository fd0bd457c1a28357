import h5py
import imagecodecs
import numpy as np
import pytest
import scipy.io

import lfnf
from lfnf import errors
from lfnf.sources.images.png import encode_png
from lfnf.sources.sidecars import SIDECAR_NAME, Sidecar
from tests.sources.patterns import create_pattern, write_views

TEN_BIT_VIEWS = create_pattern(2, 2, np.uint16) * 4 + 1


@pytest.mark.parametrize(
    ("name", "layout"),
    [("v", None), ("v", "pleno"), ("a.npy", None), ("a.h5", None), ("a.png", "mosaic")],
)
def test_depth_above_that_of_the_samples_is_rejected(tmp_path, name, layout):
    lfnf.write(create_pattern(2, 2), path := tmp_path / name, layout=layout)
    with pytest.raises(errors.SourceError, match=rf"{name} has 8-bit.*--bit-depth.*--test-flags"):
        lfnf.read(path, bit_depth=10)
    np.testing.assert_array_equal(lfnf.read(path, bit_depth=8), create_pattern(2, 2))


def test_depth_above_that_of_an_array_or_lfnf_file_is_rejected(tmp_path, tiny_file):
    np.savez(tmp_path / "a.npz", create_pattern(2, 2))
    scipy.io.savemat(tmp_path / "a.mat", {"LF": create_pattern(2, 2)})
    (tmp_path / "a.lfnf").write_bytes(tiny_file.data)
    for source in (*tmp_path.iterdir(), create_pattern(2, 2), lfnf.open(tiny_file.data)):
        with pytest.raises(errors.SourceError, match="has 8-bit samples"):
            lfnf.read(source, bit_depth=9)


@pytest.mark.parametrize(
    ("name", "layout"), [("v", None), ("v", "pleno"), ("a.h5", None), ("a.png", "mosaic")]
)
def test_depth_above_the_declared_one_is_rejected(tmp_path, name, layout):
    lfnf.write(source := lfnf.read(TEN_BIT_VIEWS, bit_depth=10), tmp_path / name, layout=layout)
    for declared in (source, tmp_path / name):
        with pytest.raises(errors.SourceError, match="has 10-bit samples"):
            lfnf.read(declared, bit_depth=12)
        np.testing.assert_array_equal(lfnf.read(declared, bit_depth=10), TEN_BIT_VIEWS)


def test_depth_below_the_declared_one_is_accepted(tmp_path):
    lfnf.write(lfnf.read(TEN_BIT_VIEWS, bit_depth=16), tmp_path, layout="pleno")
    source = lfnf.read(tmp_path, bit_depth=10)
    assert source.bit_depth == 10
    np.testing.assert_array_equal(source, TEN_BIT_VIEWS)


@pytest.mark.parametrize("layout", [None, "pleno"])
@pytest.mark.parametrize(("dtype", "gain", "depth"), [(np.uint8, 1, 8), (np.uint16, 257, 16)])
def test_sidecar_does_not_apply_to_another_series(tmp_path, layout, dtype, gain, depth):
    expected = create_pattern(3, 3, dtype) * gain
    for index, view in enumerate(expected.reshape(9, 5, 7, 3)):
        (tmp_path / f"frame{index}.png").write_bytes(imagecodecs.png_encode(view))
    source = lfnf.read(TEN_BIT_VIEWS, bit_depth=10)
    source.meta["note"] = "of the 10-bit views"
    lfnf.write(source, tmp_path, layout=layout)
    np.testing.assert_array_equal(other := lfnf.read(tmp_path), expected, strict=True)
    assert (other.bit_depth, other.meta) == (depth, {})


@pytest.mark.parametrize("name", ["view_{1:02}_{2:02}.png", "{2:03}_{1:03}.ppm"])
@pytest.mark.parametrize("sidecar", [Sidecar(10, {"a": 1}), Sidecar(8, {"a": 1}, "mosaic")])
def test_sidecar_that_contradicts_the_views_is_ignored(tmp_path, name, sidecar):
    write_views(tmp_path, create_pattern(2, 2), name.format)
    (tmp_path / SIDECAR_NAME).write_text(sidecar.format_json())
    source = lfnf.read(tmp_path)
    assert (source.bit_depth, source.meta) == (8, {})


def test_sidecar_of_release_1_0_0_applies(tmp_path):
    for row, col in np.ndindex(2, 2):
        data = imagecodecs.png_encode(TEN_BIT_VIEWS[row, col])
        (tmp_path / f"view_{row:02}_{col:02}.png").write_bytes(data)
    (tmp_path / SIDECAR_NAME).write_text('{"bit_depth": 10, "meta": {"a": 1}}\n')
    np.testing.assert_array_equal(source := lfnf.read(tmp_path), TEN_BIT_VIEWS)
    assert (source.bit_depth, source.meta) == (10, {"a": 1})


def test_stale_hdf5_sidecar_does_not_raise_the_bit_depth(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("LF", data=create_pattern(2, 2)).attrs["lfnf"] = Sidecar(
            10
        ).format_json()
    assert lfnf.read(tmp_path / "a.h5").bit_depth == 8


def test_ambiguous_uint16_samples_require_bit_depth():
    ten_bit_views = create_pattern(2, 2, np.uint16) * 4
    with pytest.raises(errors.SourceError, match="--bit-depth"):
        lfnf.read(ten_bit_views)
    np.testing.assert_array_equal(lfnf.read(ten_bit_views, bit_depth=10), ten_bit_views)
    with pytest.raises(errors.SourceError, match="does not fit 8 bits"):
        np.asarray(lfnf.read(ten_bit_views, bit_depth=8))
    assert lfnf.read((ten_bit_views * 64).astype(">u2")).bit_depth == 16


@pytest.mark.parametrize("bit_depth", [1, 5, 10, 12, 15])
@pytest.mark.parametrize("channels", [1, 4])
def test_png_is_scaled_to_the_full_range_and_declares_its_depth(tmp_path, bit_depth, channels):
    peak, storage_peak = 2**bit_depth - 1, 255 if bit_depth <= 8 else 65535
    expected = np.random.default_rng(0).integers(peak + 1, size=(1, 2, 5, 7, channels))
    lfnf.write(lfnf.read(expected, bit_depth=bit_depth), tmp_path)
    (tmp_path / SIDECAR_NAME).unlink()
    data = (tmp_path / "view_00_01.png").read_bytes()
    assert b"sBIT" + bytes([bit_depth] * channels) in data
    stored = np.atleast_3d(imagecodecs.png_decode(data))
    np.testing.assert_allclose(stored, expected[0, 1] * (storage_peak / peak), atol=0.5)
    np.testing.assert_array_equal(source := lfnf.read(tmp_path), expected)
    assert source.bit_depth == bit_depth


@pytest.mark.parametrize(
    ("stored", "significant_bits", "expected", "bit_depth"),
    [
        (TEN_BIT_VIEWS << 6, 10, TEN_BIT_VIEWS, 10),
        (TEN_BIT_VIEWS, 10, TEN_BIT_VIEWS, 10),
        (TEN_BIT_VIEWS << 6, None, TEN_BIT_VIEWS, 10),
        (TEN_BIT_VIEWS << 4, 12, TEN_BIT_VIEWS, 12),
        (TEN_BIT_VIEWS * 61, 10, TEN_BIT_VIEWS * 61, 16),
        (TEN_BIT_VIEWS * 61, None, TEN_BIT_VIEWS * 61, 16),
    ],
    ids=["zero fill", "unscaled", "sBIT dropped", "stale sidecar", "stale sBIT", "edited"],
)
def test_samples_overrule_a_declared_depth(tmp_path, stored, significant_bits, expected, bit_depth):
    chunks = [(b"sBIT", bytes([significant_bits] * 3))] if significant_bits else []
    for row, col in np.ndindex(2, 2):
        (tmp_path / f"view_{row:02}_{col:02}.png").write_bytes(encode_png(stored[row, col], chunks))
    (tmp_path / SIDECAR_NAME).write_text('{"bit_depth": 10}')
    np.testing.assert_array_equal(source := lfnf.read(tmp_path), expected)
    assert source.bit_depth == bit_depth


def test_ppm_with_the_largest_maxval_does_not_declare_16_bits(tmp_path):
    (tmp_path / "a.ppm").write_bytes(
        b"P6 7 5 65535\n" + TEN_BIT_VIEWS[0, 0].astype(">u2").tobytes()
    )
    with pytest.raises(errors.SourceError, match="may be 10-bit"):
        lfnf.read(tmp_path)


@pytest.mark.parametrize(("name", "bit_depth"), [("a.bmp", None), ("a.webp", None), ("a.png", 8)])
def test_output_is_reduced_to_8_bits(tmp_path, name, bit_depth):
    source = lfnf.read(TEN_BIT_VIEWS, bit_depth=10)
    lfnf.write(source, tmp_path / name, layout="mosaic", bit_depth=bit_depth)
    actual = lfnf.read(tmp_path / name, layout="mosaic", grid=(2, 2))
    np.testing.assert_allclose(actual, TEN_BIT_VIEWS * (255 / 1023), atol=0.5)
