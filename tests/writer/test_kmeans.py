import numpy as np
import pytest

from lfnf.writer.kmeans import cluster_weights


def test_kmeans_reaches_the_lloyd_max_error_of_a_gaussian():
    weights = np.random.default_rng(0).standard_normal(50_000)
    codebook, indices = cluster_weights(weights, bits=3, step=2.0**-12)
    assert len(codebook.entries) == 8
    assert np.mean((codebook.dequantise(indices) - weights) ** 2) == pytest.approx(
        0.03454, rel=0.04
    )
