"""Every build of the metrics' kernels, against scipy and against the path without kernels."""

import numpy as np
import pytest
from scipy import ndimage

from lfnf.kernels import calls, library
from lfnf.metrics import canny, edges, filters, similarity

SHAPES = (1, 1, 1), (3, 9, 64), (2, 33, 97), (2, 40, 13)


@pytest.fixture(autouse=True)
def use_build(build, monkeypatch):
    monkeypatch.setattr(calls, "find_library", library.get_library)


@pytest.mark.parametrize("tap_counts", [(1, 5), (11, 11), (65, 131)])
def test_filter_matches_ndimage(tap_counts):
    rng = np.random.default_rng(1)
    vertical, horizontal = map(rng.random, tap_counts)
    for shape in SHAPES:
        planes = rng.random(shape)
        expected = ndimage.correlate1d(planes, vertical, 1, mode="nearest")
        expected = ndimage.correlate1d(expected, horizontal, 2, mode="nearest")
        actual = filters.filter_planes(np.asfortranarray(planes, np.float32), vertical, horizontal)
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("density", [0, 0.2, 0.4, 1])
def test_hysteresis_matches_the_path_without_kernels(density, monkeypatch):
    values = np.random.default_rng(1).random((3, 40, 9))
    candidates, is_strong = (
        filters.pad_planes(values < fraction * density, repeat_border=False)
        for fraction in (1, 0.1)
    )
    actual = canny.apply_hysteresis(candidates, is_strong)
    assert (actual.sum() > is_strong.sum()) == (density > 0)
    monkeypatch.setattr(calls, "find_library", lambda: None)
    np.testing.assert_array_equal(actual, canny.apply_hysteresis(candidates, is_strong))


@pytest.mark.parametrize("shape", SHAPES)
def test_stencils_match_numpy_in_float64(shape):
    reference, test = 255 * np.random.default_rng(2).random((2, *shape))
    for detector in edges.DETECTORS:
        actual = edges.compute_edge_maps(np.float32(reference), detector)
        np.testing.assert_array_equal(actual, edges.compute_edge_maps(reference, detector))
    for is_epi in False, True:
        actual = similarity.compute_gms_maps(np.float32(reference), np.float32(test), is_epi)
        expected = similarity.compute_gms_maps(reference, test, is_epi)
        np.testing.assert_allclose(actual, expected, atol=1e-5)
        assert (similarity.compute_gms_maps(*np.float32([test, test]), is_epi) == 1).all()
