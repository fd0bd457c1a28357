import io
import shutil
import struct
import tempfile
import zipfile
import zlib
from types import SimpleNamespace

import h5py
import imagecodecs
import numpy as np
import pytest
import scipy.io
import tifffile

import lfnf
from lfnf import errors
from lfnf.common.temporary_arrays import open_temporary_file
from lfnf.sources.images.decoding import ImageHeader
from lfnf.sources.reading import read_within_limits
from tests.sources.patterns import create_pattern, write_views

HUGE_SHAPE = (9, 9, 20000, 20000, 3)


@pytest.fixture
def forbid_decoding(monkeypatch):
    def fail_test(*arguments, **keywords):
        pytest.fail("samples were read before the limits were checked")

    monkeypatch.setattr(ImageHeader, "read_samples", fail_test)
    monkeypatch.setattr(h5py.Dataset, "__getitem__", fail_test)
    monkeypatch.setattr(scipy.io, "loadmat", fail_test)
    monkeypatch.setattr(tempfile, "TemporaryFile", fail_test)
    monkeypatch.setattr(np.memmap, "__getitem__", fail_test)


def encode_png_header(edge_length):
    header = b"IHDR" + struct.pack(">IIBBBBB", edge_length, edge_length, 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, b"IDAT", b"IEND")
    )


def write_empty_hdf5(path, shape, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("LF", shape, np.uint16, **options)
    return path


def write_sources(directory, edge_length):
    """Yield each source format, with 2x2 views of `edge_length` that have no samples."""
    shape = (2, 2, edge_length, edge_length, 3)
    (views := directory / "views").mkdir()
    for index in range(4):
        (views / f"{index}.png").write_bytes(encode_png_header(edge_length))
    yield views, {}
    yield shutil.make_archive(directory / "views", "zip", views), {}
    yield views / "0.png", {"layout": "mosaic", "grid": (1, 1)}
    tifffile.imwrite(directory / "a.tif", np.zeros((1, 1, 3), np.float32), photometric="rgb")
    with tifffile.TiffFile(directory / "a.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages.first.tags[tag].overwrite(edge_length)
    yield directory / "a.tif", {"layout": "mosaic", "grid": (1, 1)}
    yield write_empty_hdf5(directory / "a.h5", shape, chunks=(2, 2, 8, 8, 3)), {}
    yield write_empty_hdf5(directory / "v73.mat", shape[::-1]), {}
    scipy.io.savemat(buffer := io.BytesIO(), {"LF": create_pattern(2, 2, np.uint16)})
    dimensions = struct.pack("5i", 2, 2, 5, 7, 3), struct.pack("5i", *shape)
    (directory / "v5.mat").write_bytes(buffer.getvalue().replace(*dimensions))
    yield directory / "v5.mat", {}
    with zipfile.ZipFile(directory / "a.npz", "w") as archive, archive.open("a.npy", "w") as member:
        header = {"descr": "<u2", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
    yield directory / "a.npz", {}


def test_declared_size_is_rejected_before_decoding(tmp_path, forbid_decoding):
    for path, options in write_sources(tmp_path, 20000):
        with pytest.raises(errors.LimitError, match=r"over a limit|the most is") as raised:
            lfnf.read(path, **options)
        assert str(path) in str(raised.value)


def test_oversized_jpeg_is_a_limit_error(tmp_path, forbid_decoding):
    data = imagecodecs.jpeg8_encode(np.zeros((8, 8), np.uint8))
    size_offset = data.index(b"\xff\xc0") + 5
    (tmp_path / "a.jpg").write_bytes(data[:size_offset] + b"\x70" * 4 + data[size_offset + 4 :])
    with pytest.raises(errors.LimitError, match=r"a\.jpg"):
        lfnf.read(tmp_path)


def test_callers_limit_is_checked_before_decoding(tmp_path, forbid_decoding):
    def check_shape(shape):
        if shape[2] > 4:
            raise errors.LimitError(f"the height is {shape[2]}")

    np.save(tmp_path / "a.npy", np.zeros((2, 2, 50, 50, 3), np.uint16))
    for path, options in [*write_sources(tmp_path, 50), (tmp_path / "a.npy", {})]:
        with pytest.raises(errors.LimitError, match="the height is 25"):
            read_within_limits(path, check_shape, scale=0.5, **options)


def test_views_selects_from_a_huge_grid(tmp_path):
    path = write_empty_hdf5(tmp_path / "a.h5", (30000, 30000, 8, 8, 3), chunks=(1, 1, 8, 8, 3))
    axes = "row,col,y,x,channel"
    with pytest.raises(errors.SourceError, match=r"over a limit in any order.*--axes"):
        lfnf.read(path)
    with pytest.raises(errors.LimitError, match="views is 900,000,000"):
        lfnf.read(path, axes=axes)
    source = lfnf.read(path, axes=axes, views=(2, 2), order="serpentine", flip="both", bit_depth=10)
    np.testing.assert_array_equal(source, np.zeros((2, 2, 8, 8, 3)))


def test_only_the_selected_window_is_copied(tmp_path, monkeypatch):
    path = write_empty_hdf5(
        tmp_path / "a.h5", HUGE_SHAPE, chunks=(9, 9, 64, 64, 3), fillvalue=65535
    )
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1 << 20))
    source = lfnf.read(path, views=(3, 3), crop=np.s_[100:200, :100])
    np.testing.assert_array_equal(source, np.full((3, 3, 100, 100, 3), 65535))
    with pytest.raises(errors.LimitError, match=r"a\.h5.* needs 4,860,000 bytes.* 1,048,576 free"):
        lfnf.read(path, crop=np.s_[100:200, :100])


def test_depth_scan_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr("lfnf.sources.bit_depth.MAX_SCANNED_SAMPLES", 1 << 22)
    with pytest.raises(errors.SourceError, match="--bit-depth"):
        lfnf.read(write_empty_hdf5(tmp_path / "a.h5", HUGE_SHAPE), crop=np.s_[:8, :8])


def test_oversized_chunk_is_rejected(tmp_path, forbid_decoding):
    options = {"maxshape": (None,) * 5, "chunks": (1, 1, 20000, 20000, 3)}
    with pytest.raises(errors.LimitError, match="has chunks of"):
        lfnf.read(write_empty_hdf5(tmp_path / "a.h5", (2, 2, 8, 8, 3), **options))


def test_temporary_file_needs_free_space(tmp_path):
    with open_temporary_file(tmp_path, 3) as file:
        assert file.write(b"abc") == 3
    with pytest.raises(errors.LimitError, match="free"), open_temporary_file(tmp_path, 1 << 62):
        pytest.fail("the file was created")
    assert not list(tmp_path.iterdir())


def test_oversized_zip_member_is_rejected(tmp_path, monkeypatch):
    write_views(tmp_path, create_pattern(1, 2), lambda index, row, col: f"v{index}.png")
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in tmp_path.glob("*.png"):
            archive.writestr(path.name, path.read_bytes() + bytes(1 << 20))
    monkeypatch.setattr("lfnf.sources.images.decoding.MAX_ZIP_MEMBER_BYTES", 1 << 20)
    with pytest.raises(errors.LimitError, match="unpacks to"):
        np.asarray(lfnf.read(tmp_path / "a.zip"))
