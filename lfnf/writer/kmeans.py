"""Clustering weights into a codebook of centroids."""

import numpy as np

from lfnf.coding.codebooks import Centroids, Signed
from lfnf.common.array_types import Array, Ints


def _assign_clusters(centroids: Array, values: Array) -> Ints:
    """Return the index of the nearest of the sorted `centroids`, for each of `values`."""
    return np.searchsorted((centroids[1:] + centroids[:-1]) / 2, values)


def cluster_weights(
    weights: Array, bits: float, step: float, iteration_count: int = 50
) -> tuple[Centroids, Ints]:
    """Return at most `2**bits` centroids that are multiples of `step`, and each weight's index.

    This is Lloyd's algorithm from linearly spaced centroids. Unused centroids are dropped.
    """
    values = weights.ravel().astype(np.float64)
    centroids = np.unique(values)
    if len(centroids) > (max_count := int(2**bits)):
        centroids = np.linspace(centroids[0], centroids[-1], max_count)
        for _ in range(iteration_count):
            clusters = _assign_clusters(centroids, values)
            counts = np.bincount(clusters, minlength=len(centroids))
            sums = np.bincount(clusters, values, len(centroids))
            centroids = np.where(counts > 0, sums / np.maximum(counts, 1), centroids)
    entries = np.unique(np.round(centroids / step)).astype(np.int64)
    used, indices = np.unique(_assign_clusters(entries * step, values), return_inverse=True)
    codebook = Centroids(step, tuple(map(Signed, entries[used].tolist())))
    return codebook, indices.reshape(weights.shape)
