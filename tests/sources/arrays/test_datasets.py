import h5py
import numpy as np
import pytest
import scipy.io

import lfnf
from lfnf import errors
from tests.sources.patterns import create_pattern


def write_matlab_73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            dataset = file.create_dataset(name, data=array.T, chunks=True, compression="gzip")
            dataset.attrs["MATLAB_class"] = np.bytes_(array.dtype.name)
    with path.open("r+b") as raw_file:
        raw_file.write(b"MATLAB 7.3 MAT-file")


def write_matlab_5(path, **arrays):
    scipy.io.savemat(path, arrays, do_compression=True)


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, chunks=True)


@pytest.mark.parametrize("write_arrays", [write_matlab_5, write_matlab_73])
@pytest.mark.parametrize("channels", [2, 4])
def test_matlab_weight_channel_is_omitted(tmp_path, write_arrays, channels):
    stored = create_pattern(2, 3, np.uint16, channels) * 50
    write_arrays(tmp_path / "a.mat", LF=stored, RectOptions=np.eye(3))
    np.testing.assert_array_equal(source := lfnf.read(tmp_path / "a.mat"), stored[..., :-1])
    assert source.bit_depth == 16


@pytest.mark.parametrize(
    ("name", "write_arrays"),
    [
        ("a.mat", write_matlab_5),
        ("a.mat", write_matlab_73),
        ("a.h5", write_hdf5),
        ("a.npz", np.savez_compressed),
    ],
)
def test_several_arrays_require_dataset_and_truncation_names_the_file(tmp_path, name, write_arrays):
    expected, path = create_pattern(2, 3), tmp_path / name
    write_arrays(path, left=np.asfortranarray(expected / 255), right=expected[::-1])
    with pytest.raises(errors.SourceError, match="--dataset"):
        lfnf.read(path)
    with pytest.raises(errors.SourceError, match="no array named middle"):
        lfnf.read(path, dataset="middle")
    np.testing.assert_array_equal(lfnf.read(path, dataset="left", bit_depth=8), expected)
    np.testing.assert_array_equal(lfnf.read(path, dataset="right"), expected[::-1])
    (truncated_path := tmp_path / f"truncated{path.suffix}").write_bytes(path.read_bytes()[:700])
    with pytest.raises(errors.SourceError, match=r"truncated\."):
        np.asarray(lfnf.read(truncated_path, dataset="left"))


def test_hci_2013_columns_are_reversed(tmp_path):
    expected = create_pattern(2, 3)
    write_hdf5(tmp_path / "lf.h5", LF=expected[:, ::-1], GT_DEPTH=np.ones(expected.shape[:4]))
    with h5py.File(tmp_path / "lf.h5", "a") as file:
        file.attrs.update(dH=0.5, made_in="/home/someone")
    np.testing.assert_array_equal(source := lfnf.read(tmp_path / "lf.h5"), expected)
    assert source.meta == {"camera": {"dH": 0.5}}


def create_cells(views):
    cells = np.empty(views.shape[:2], object)
    for position in np.ndindex(cells.shape):
        cells[position] = views[position]
    return cells


def write_cells_73(path, views):
    with h5py.File(path, "w") as file:
        references = np.empty(views.shape[1::-1], h5py.ref_dtype)
        for row, col in np.ndindex(views.shape[:2]):
            references[col, row] = file.create_dataset(
                f"#refs#/{row}{col}", data=views[row, col].T
            ).ref
        file.create_dataset("views", data=references).attrs["MATLAB_class"] = np.bytes_("cell")


@pytest.mark.parametrize(
    "write_cells",
    [
        lambda path, cells: write_matlab_5(
            path, views=cells, poses=create_cells(np.ones((2, 3, 4, 4)))
        ),
        lambda path, cells: write_matlab_5(path, data={"name": "a", "rig": {"views": cells}}),
        write_cells_73,
    ],
)
def test_matlab_cell_array_is_a_grid_of_views(tmp_path, write_cells):
    write_cells(path := tmp_path / "a.mat", cells := create_cells(expected := create_pattern(2, 3)))
    np.testing.assert_array_equal(lfnf.read(path, crop=np.s_[1:, 2:]), expected[:, :, 1:, 2:])
    cells[1, 2] = cells[1, 2][:4]
    write_cells(path := tmp_path / "b.mat", cells)
    with pytest.raises(errors.SourceError, match=r"views\{2,3\} is \(4, 7, 3\)"):
        lfnf.read(path)[...]


def test_matlab_5_struct_fields_are_datasets(tmp_path):
    expected = create_pattern(2, 3)
    write_matlab_5(path := tmp_path / "a.mat", scene={"left": expected, "right": 255 - expected})
    with pytest.raises(errors.SourceError, match=r"scene/left.*scene/right.*--dataset"):
        lfnf.read(path)
    np.testing.assert_array_equal(lfnf.read(path, dataset="scene/left"), expected)


def test_hdf5_links_are_followed_under_any_name(tmp_path):
    write_hdf5(tmp_path / "b.h5", data=(expected := create_pattern(2, 3)))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["scene/views"] = h5py.ExternalLink("b.h5", "data")
        file["alias"], file["broken"] = h5py.SoftLink("/scene"), h5py.SoftLink("/missing")
    for dataset in (None, "alias/views"):
        np.testing.assert_array_equal(lfnf.read(tmp_path / "a.h5", dataset=dataset), expected)


def test_missing_hdf5_filter_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"compression": 32001, "allow_unknown_filter": True, "chunks": True}
        file.create_dataset("LF", (2, 2, 5, 7, 3), np.uint8, **options)
    with pytest.raises(errors.SourceError, match=r"filter 32001 \(Blosc\).*HDF5_PLUGIN_PATH"):
        lfnf.read(tmp_path / "a.h5")
