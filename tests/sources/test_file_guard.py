import os

import h5py
import numpy as np
import pytest
import scipy.io
from PIL import Image

import lfnf
from lfnf import errors
from tests.sources.patterns import create_pattern


def write_external_hdf5(path, views):
    path.write_bytes(views.tobytes())
    if not path.with_suffix(".h5").exists():
        with h5py.File(path.with_suffix(".h5"), "w") as file:
            file.create_dataset("LF", views.shape, np.uint8, external=[(path.name, 0, views.size)])


@pytest.mark.parametrize("is_replaced", [False, True])
@pytest.mark.parametrize(
    ("name", "source_name", "write_source"),
    [
        ("a.npy", "a.npy", np.save),
        ("a.npz", "a.npz", np.savez),
        ("a.mat", "a.mat", lambda path, views: scipy.io.savemat(path, {"LF": views})),
        ("a.h5", "a.h5", lambda path, views: lfnf.write(views, path)),
        ("a.raw", "a.h5", write_external_hdf5),
        ("a.png", "a.png", lambda path, views: lfnf.write(views, path, layout="mosaic")),
        ("a.bmp", ".", lambda path, views: Image.fromarray(views[0, 0]).save(path)),
    ],
)
def test_file_that_changes_while_open_is_an_error(
    tmp_path, name, source_name, write_source, is_replaced
):
    write_source(path := tmp_path / name, create_pattern(2, 2))
    (tmp_path / ".new").mkdir()
    write_source(replacement := tmp_path / ".new" / name, 255 - create_pattern(2, 2))
    os.utime(path, (0, 0))
    os.utime(replacement, (0, 0))
    source = lfnf.read(tmp_path / source_name)
    try:
        if is_replaced:
            replacement.replace(path)
        else:
            path.write_bytes(replacement.read_bytes())
    except PermissionError:
        pytest.skip("Windows protects an open file")
    with pytest.raises(errors.SourceError, match=f"{name} was changed"):
        source[0, 0]
