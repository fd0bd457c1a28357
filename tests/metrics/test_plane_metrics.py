import csv

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import feature
from skimage.metrics import structural_similarity

from lfnf import errors, metrics
from lfnf.metrics import edges, morphology

RNG = np.random.default_rng(0)
IMAGE = 128 + 600 * ndimage.gaussian_filter(RNG.standard_normal((61, 75)), 3)
NOISY_IMAGE = IMAGE + 6 * RNG.standard_normal(IMAGE.shape)


def test_gmsd_and_ssim_match_published_values(benchmark_directory):
    directory = benchmark_directory / "image-pairs"
    weights = [0.298936021293775, 0.587043074451121, 0.114020904255103]
    luma_functions = {
        "matlab_rounded": lambda rgb: np.floor(rgb @ weights + 0.5),
        "bt601_unrounded": metrics.luma,
        "grey": lambda rgb: rgb[..., 0],
    }
    with (directory / "scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 7
    for row in rows:
        images = (
            np.asarray(Image.open(directory / row[key]).convert("RGB")) for key in ("ref", "dist")
        )
        planes = list(map(luma_functions[row["gmsd_luma"]], images))
        assert metrics.gmsd(*planes) == pytest.approx(float(row["gmsd"]), abs=1e-12)
        if published := row["ssim_no_downsample"]:
            assert metrics.ssim(*planes) == pytest.approx(float(published), abs=5e-5)


def test_ssim_matches_scikit_image():
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}
    expected = structural_similarity(IMAGE, NOISY_IMAGE, **options)
    assert metrics.ssim(IMAGE, NOISY_IMAGE) == pytest.approx(expected, abs=1e-10)
    assert metrics.ssim(np.float32(IMAGE), np.float32(NOISY_IMAGE)) == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize("is_epi", [False, True])
def test_gmsd_follows_its_definition(is_epi):
    def compute_magnitude(plane):
        if not is_epi:
            plane = np.pad(plane, ((0, 1), (0, 1))).reshape(31, 2, 38, 2).mean((1, 3))
        mode = "nearest" if is_epi else "constant"
        return np.hypot(*(ndimage.prewitt(plane, axis, mode=mode) for axis in (0, 1))) / 3

    a, b = compute_magnitude(IMAGE), compute_magnitude(NOISY_IMAGE)
    expected = np.std((2 * a * b + 170) / (a * a + b * b + 170), ddof=1)
    assert (metrics.epi_gmsd if is_epi else metrics.gmsd)(IMAGE, NOISY_IMAGE) == pytest.approx(
        expected
    )


def test_mw_psnr_matches_worked_examples():
    signal = np.array([5, 3, 8, 9, 4, 1, 7, 2.0])
    assert np.array_equal(
        morphology.split_bands(signal, "minhaar"), [[3, 8, 1, 2], [-2, 1, -3, -5]]
    )
    assert np.array_equal(
        morphology.split_bands(signal, "minlift"), [[3, 6, 1, 2], [-2, 5, -3, -5]]
    )
    reference = np.array([[5, 3, 8, 9], [4, 1, 7, 2], [6, 6, 0, 3], [9, 2, 5, 5]])
    assert metrics.mw_psnr(reference, np.where(reference == 1, 5, reference)) == pytest.approx(
        45.975, abs=1e-3
    )


def test_reduced_mw_psnr_ignores_the_finest_levels_and_the_mean():
    zeros, checkerboard = np.zeros((128, 131)), np.indices((128, 131)).sum(0) % 2
    assert metrics.mw_psnr(zeros, 9 + checkerboard, "minLift") < 50
    assert metrics.mw_psnr(zeros, 9 + checkerboard, reduced=True) == 100


@pytest.mark.parametrize("detector", edges.DETECTORS)
def test_nice_counts_missing_and_shifted_edges(detector):
    reference, shifted = (
        np.tile(np.clip(50 * (np.arange(40) - x + 1), 0, 100), (9, 1)) for x in (10, 30)
    )
    scores = [
        metrics.nice(reference, test, detector) for test in (reference, 0 * reference, shifted)
    ]
    assert scores == [0, 1, 2]
    assert np.isnan(metrics.nice(0 * reference + 7.3, reference, detector))


def test_canny_edges_match_scikit_image():
    magnitude = ndimage.gaussian_gradient_magnitude(IMAGE, 2**0.5)
    low_quantile = (magnitude < 0.4 * np.quantile(magnitude, 0.7)).mean()
    expected_edges = feature.canny(
        IMAGE, 2**0.5, low_quantile, 0.7, use_quantiles=True, mode="nearest"
    )
    actual, expected = (
        edges.compute_edge_maps(IMAGE[None], "canny")[0],
        ndimage.binary_dilation(expected_edges),
    )
    assert (actual & expected).sum() > 0.8 * (actual | expected).sum()


def test_nser_decreases_with_edge_shifts_and_omits_oversized_scales():
    identical_score, noisy_score, flipped_score = (
        metrics.nser(IMAGE, test) for test in (IMAGE, NOISY_IMAGE, IMAGE[::-1])
    )
    assert identical_score == pytest.approx(4 * 5)
    assert identical_score > noisy_score > 4 * flipped_score > 0
    assert metrics.nser(IMAGE[:9], IMAGE[:9]) == pytest.approx(2 * 5)


def test_invalid_plane_shapes_are_rejected():
    for reference, test in ((IMAGE, IMAGE.T), (IMAGE[:9], IMAGE[:9]), ([IMAGE], [IMAGE])):
        with pytest.raises(errors.ArgumentError):
            metrics.ssim(reference, test)
