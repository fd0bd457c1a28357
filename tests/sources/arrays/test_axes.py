import numpy as np
import pytest

import lfnf
from lfnf import errors
from tests.sources.arrays.test_datasets import write_hdf5, write_matlab_5, write_matlab_73
from tests.sources.patterns import render_scene

NAMES = ["row", "col", "y", "x", "channel"]


def get_views():
    return render_scene(5, 5)[:3, :4, :24, :32]


def transpose_views(axes):
    views = get_views() if "channel" in axes else get_views()[..., 0]
    return views.transpose([NAMES.index(name) for name in axes.split(",")])


@pytest.mark.parametrize(
    "axes",
    [
        "y,x,row,col,channel",
        "y,x,channel,row,col",
        "row,col,channel,y,x",
        "channel,x,y,col,row",
        "row,y,col,x,channel",
        "y,row,x,col,channel",
        "y,x,row,col",
        "x,y,col,row",
    ],
)
def test_other_axis_orders_are_refused_with_the_flag_that_reads_them(axes):
    with pytest.raises(errors.SourceError, match=f"--axes.* {axes}( |$)"):
        lfnf.read(transpose_views(axes))
    source = lfnf.read(transpose_views(axes), axes=axes)
    np.testing.assert_array_equal(source, get_views()[..., : source.shape[4]])


@pytest.mark.parametrize(
    ("name", "write_arrays"),
    [
        ("a.mat", write_matlab_5),
        ("a.mat", write_matlab_73),
        ("a.h5", write_hdf5),
        ("a.npz", np.savez),
        ("a.npy", lambda path, LF: np.save(path, LF)),
    ],
)
def test_axes_apply_to_every_array_file(tmp_path, name, write_arrays):
    write_arrays(path := tmp_path / name, LF=transpose_views(axes := "y,channel,x,col,row"))
    source = lfnf.read(path, axes=axes, views=np.s_[1:, 1:3], crop=np.s_[2:, :30])
    np.testing.assert_array_equal(source, get_views()[1:, 1:3, 2:, :30])


def test_list_of_views_with_channels_first_is_not_read_as_a_grey_grid():
    stored = (expected := render_scene(1, 16))[0].transpose(0, 3, 1, 2)
    with pytest.raises(errors.SourceError, match="--axes view,channel,y,x"):
        lfnf.read(stored)
    source = lfnf.read(stored, axes="view,channel,y,x", grid=(1, 16))
    np.testing.assert_array_equal(source, expected)


@pytest.mark.parametrize(
    "axes", ["row,col,y", "row,row,y,x", "view,col,y,x", "row,col,y,x", "u,v,s,t"]
)
def test_invalid_axes_are_rejected(axes):
    with pytest.raises(errors.LfnfError, match="--axes"):
        lfnf.read(get_views(), axes=axes)
