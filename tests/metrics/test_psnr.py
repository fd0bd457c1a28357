import numpy as np
import pytest

from lfnf.metrics.psnr import measure_quality

GREY = np.full((4, 4, 3), 100, np.uint8)


def test_red_error_is_weighted_by_bt709():
    y, cb, cr = (20 * np.log10(255 / (10 * weight)) for weight in (0.2126, 0.114572, 0.5))
    quality = measure_quality([(GREY, GREY + np.uint8([10, 0, 0]))], 8)
    assert (quality.psnr_y, quality.psnr_ycbcr) == pytest.approx(
        (y, (6 * y + cb + cr) / 8), abs=1e-3
    )


def test_nonblack_views_are_averaged_in_decibels():
    grey = GREY[..., :1].astype(np.uint16)
    quality = measure_quality([(grey, grey + 1), (grey, grey - 10), (0 * grey, grey)], 10)
    assert (quality.psnr_ycbcr, quality.worst_view) == pytest.approx((50.1975, 40.1975), abs=1e-3)


def test_alpha_is_scored_separately_and_limits_psnr():
    rgba = np.full((4, 4, 4), 100, np.uint8)
    quality = measure_quality([(rgba, rgba + np.uint8([0, 0, 0, 1]))], 8)
    assert (quality.psnr_ycbcr, quality.psnr) == pytest.approx((100, 48.1308), abs=1e-3)


def test_exact_chroma_does_not_raise_psnr():
    quality = measure_quality([(GREY, GREY + 18)], 8)
    assert quality.psnr == pytest.approx(20 * np.log10(255 / 18), abs=1e-3)
    assert quality.psnr_ycbcr > 42


def test_error_in_one_chroma_component_lowers_psnr():
    test = GREY + np.array([0, -9, 90])  # Cb alone, to within rounding
    quality = measure_quality([(GREY, test.astype(np.uint8))], 8)
    assert quality.psnr < 20 < 50 < quality.psnr_ycbcr


def test_exact_blank_views_do_not_change_psnr():
    ramp = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    pairs = [(ramp, ramp + np.uint8([3, 1, 2]))]
    assert measure_quality([*pairs, (GREY, GREY)], 8).psnr == measure_quality(pairs, 8).psnr
