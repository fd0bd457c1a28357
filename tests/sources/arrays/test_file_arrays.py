import itertools

import h5py
import numpy as np
import pytest

import lfnf
from lfnf.sources.arrays import file_arrays
from tests.sources.patterns import create_pattern


@pytest.mark.parametrize("name", ["a.h5", "a.mat"])
def test_window_copy_matches_numpy_for_every_order_and_flip(tmp_path, monkeypatch, name):
    monkeypatch.setattr(file_arrays, "COPY_BLOCK_BYTES", 64)
    stored = create_pattern(5, 4)
    with h5py.File(tmp_path / name, "w") as file:
        file.create_dataset("LF", data=stored.T if name == "a.mat" else stored, chunks=(2,) * 5)
    serpentine = stored.copy()
    serpentine[1::2] = stored[1::2, ::-1]
    orders = {"rows": stored, "columns": stored.swapaxes(0, 1), "serpentine": serpentine}
    flips = {None: (), "rows": 0, "cols": 1, "both": (0, 1)}
    crop = np.s_[1:4, 3:]
    for order, flip, views in itertools.product(orders, flips, [np.s_[1:4, :1], np.s_[::2, 1:3]]):
        source = lfnf.read(tmp_path / name, order=order, flip=flip, views=views, crop=crop)
        np.testing.assert_array_equal(source, np.flip(orders[order], flips[flip])[*views, *crop])
