"""Choosing the codebook bits of each layer to meet a target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lfnf.common.progress import ProgressTracker
from lfnf.encoder.network.weight_sharing import CODEBOOK_BITS, LayerBits, WeightSharing
from lfnf.encoder.training.quality import Measurement, measure_file
from lfnf.encoder.training.rate_target import RateTarget
from lfnf.writer.model_file import write_model

TRIALS_PER_TARGET = 3  # each is one fine-tuning
PLATEAU_DB = 0.1  # a smaller gain does not justify more bits

type RatePoint = tuple[float, float]  # bytes and PSNR


@dataclass(frozen=True)
class Candidate:
    bits: LayerBits
    data: bytes
    measurement: Measurement
    tensor_bytes: dict[str, int]

    @property
    def rate_point(self) -> RatePoint:
        return len(self.data), self.measurement.constraint_psnr


def encode_candidate(
    sharing: WeightSharing, bits: LayerBits, fine_tuning_steps: int, progress: ProgressTracker
) -> Candidate:
    """`progress` advances by one for each step, and for each decoded view."""
    file = write_model(sharing.quantise_model(bits, fine_tuning_steps, progress))
    return Candidate(
        bits, file.data, measure_file(sharing.views, file.data, progress), file.tensor_bytes
    )


def estimate_rate_point(sharing: WeightSharing, bits: LayerBits) -> RatePoint:
    """Return the bytes of the matrices alone, and the PSNR before fine-tuning."""
    matrices = sharing.cluster_matrices(bits)
    return sum(matrix.byte_count for matrix in matrices.values()), sharing.estimate_psnr(matrices)


def list_allocations(sharing: WeightSharing) -> list[LayerBits]:
    """Return each equal allocation, then greedy ones that add the bit of most gain per byte."""
    shared_indices = sharing.model.network.shared_indices
    layer_count = len(shared_indices)
    errors, byte_counts = np.zeros((2, layer_count, len(CODEBOOK_BITS)))
    for layer, option in np.ndindex(errors.shape):
        matrix = sharing.cluster_matrix(shared_indices[layer], CODEBOOK_BITS[option])
        errors[layer, option] = 10 ** (-sharing.estimate_psnr({shared_indices[layer]: matrix}) / 10)
        byte_counts[layer, option] = matrix.byte_count
    gain_per_byte = -np.diff(errors) / np.maximum(np.diff(byte_counts), 1)
    order = np.minimum.accumulate(gain_per_byte, 1).ravel().argsort(kind="stable")[::-1]
    increments = np.eye(layer_count, dtype=int)[order // (len(CODEBOOK_BITS) - 1)]
    greedy = (increments.cumsum(0) + CODEBOOK_BITS[0]).tolist()
    equal = ((bits,) * layer_count for bits in CODEBOOK_BITS)
    return list(dict.fromkeys([*equal, *map(tuple, greedy)]))


def select_rate_point(target: RateTarget, points: Sequence[RatePoint]) -> int:
    """Return the index of the best point that meets `target`, or else of the nearest to it."""
    indices = range(len(points))
    if target.max_bytes is not None:
        fitting = [index for index in indices if points[index][0] <= target.max_bytes]
        smallest = min(indices, key=points.__getitem__)
        return max(fitting, key=lambda index: points[index][1], default=smallest)
    max_psnr, min_psnr = max(psnr for _, psnr in points), target.min_psnr_db
    if max_psnr < min_psnr:
        min_psnr = max_psnr if target.is_strict else max_psnr - PLATEAU_DB
    return min((index for index in indices if points[index][1] >= min_psnr), key=points.__getitem__)


def search_allocations(
    sharing: WeightSharing,
    targets: Sequence[RateTarget],
    fine_tuning_steps: int,
    progress: ProgressTracker,
) -> list[Candidate]:
    """Return files near each target, chosen by estimates that each real file then corrects."""
    allocations = list_allocations(sharing)
    estimates = [estimate_rate_point(sharing, bits) for bits in allocations]
    untuned_data = write_model(sharing.quantise_model(allocations[2], 0, progress)).data
    overhead_bytes, tuning_gain_db = len(untuned_data) - estimates[2][0], 0.0
    candidates: dict[int, Candidate] = {}

    def get_points() -> list[RatePoint]:
        return [
            candidates[index].rate_point
            if index in candidates
            else (byte_count + overhead_bytes, psnr + tuning_gain_db)
            for index, (byte_count, psnr) in enumerate(estimates)
        ]

    def try_allocation(index: int) -> None:
        nonlocal overhead_bytes, tuning_gain_db
        if index not in candidates:
            candidates[index] = encode_candidate(
                sharing, allocations[index], fine_tuning_steps, progress
            )
            byte_count, psnr = candidates[index].rate_point
            overhead_bytes = byte_count - estimates[index][0]
            tuning_gain_db = psnr - estimates[index][1]

    for target in targets:
        for _ in range(TRIALS_PER_TARGET):
            try_allocation(select_rate_point(target, get_points()))
        margins = (target.compute_margin_db(*each.rate_point) for each in candidates.values())
        if target.is_strict and all(margin < 0 for margin in margins):
            try_allocation(len(CODEBOOK_BITS) - 1 if target.max_bytes is None else 0)
    return list(candidates.values())
