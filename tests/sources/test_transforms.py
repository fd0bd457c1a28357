import numpy as np

import lfnf
from lfnf.sources import scaling
from tests.sources.patterns import create_pattern


def test_transforms_apply_in_the_order_flip_views_crop_scale():
    views = create_pattern(5, 4)
    np.testing.assert_array_equal(lfnf.read(views, views=(3, 2)), views[1:4, 1:3])
    selection = lfnf.read(views, flip="rows", views=np.s_[::2, :2], crop=np.s_[1:, :6], scale=0.5)
    blocks = views[::-2, :2, 1:, :6].reshape(3, 2, 2, 2, 3, 2, 3)
    np.testing.assert_allclose(selection, blocks.mean((3, 5)), atol=0.501)


def test_scaling_is_independent_of_band_size(monkeypatch):
    views = np.random.default_rng(0).integers(256, size=(1, 1, 37, 23, 4), dtype=np.uint8)
    expected = lfnf.read(views, scale=0.3)[...]
    monkeypatch.setattr(scaling, "SCALING_BAND_PIXELS", 200)
    np.testing.assert_array_equal(lfnf.read(views, scale=0.3), expected)
