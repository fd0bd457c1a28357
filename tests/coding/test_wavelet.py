import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from lfnf.coding import wavelet
from lfnf.encoder.training.wavelet import TORCH_FILTERS
from tests.synthetic import synthesise_by_lifting

sizes, level_counts = st.integers(1, 80), st.integers(1, 6)


@given(sizes, sizes, level_counts, st.data())
def test_window_synthesis_matches_the_lifting_implementation(height, width, levels, data):
    coefficients = np.random.default_rng(0).standard_normal((2, height, width), np.float32)
    window = tuple(
        (start := data.draw(st.integers(0, n - 1)), data.draw(st.integers(start + 1, n)))
        for n in (height, width)
    )

    def get_coefficients(level, support):
        return torch.tensor(coefficients)[:, :: 1 << level, :: 1 << level][
            :, slice(*support[0]), slice(*support[1])
        ]

    samples = wavelet.synthesise_window(
        TORCH_FILTERS, get_coefficients, coefficients.shape, range(levels), window
    )
    np.testing.assert_allclose(
        samples,
        synthesise_by_lifting(coefficients, levels)[:, slice(*window[0]), slice(*window[1])],
        atol=2e-5,
    )


@given(sizes, sizes, level_counts)
def test_synthesis_inverts_analysis(height, width, levels):
    planes = torch.tensor(np.random.default_rng(0).random((2, height, width), np.float32))
    reconstructed = wavelet.synthesise_planes(
        TORCH_FILTERS, wavelet.analyse_planes(TORCH_FILTERS, planes, levels), levels
    )
    np.testing.assert_allclose(reconstructed, planes, atol=2e-5)
