"""Weight sharing: a k-means codebook for each layer's matrix, and fine-tuning of the centroids."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lfnf.coding.codebooks import Centroids, Signed
from lfnf.coding.huffman import Code
from lfnf.common.array_types import Ints
from lfnf.common.progress import ProgressTracker
from lfnf.encoder.network.float_model import FloatModel, measure_sensitivities
from lfnf.encoder.network.training import NetworkTrainer, sample_rays
from lfnf.encoder.training.devices import gather_entries
from lfnf.metrics.psnr import get_component_matrix, pool_psnr
from lfnf.writer.kmeans import cluster_weights
from lfnf.writer.quantised_model import (
    QuantisedModel,
    QuantisedSmall,
    QuantisedTensor,
    quantise_uniform,
)

CODEBOOK_BITS = range(3, 10)
CENTROID_EXTRA_BITS = 4  # a centroid is stored this much finer than the centroids are spaced
# The error that an element with a uniform step may cause, as a fraction of a shared weight's. It is
# rounded after fine-tuning, and costs one more bit for each factor of four.
UNIFORM_ERROR_FRACTION = 1 / 8
PROBE_RAY_COUNT = 1 << 13  # on which PSNR is estimated
CENTROID_LEARNING_RATE_FACTOR = 0.1  # in fine-tuning, of the rate of training

type LayerBits = tuple[int, ...]  # the codebook bits of each layer


@dataclass(frozen=True)
class ClusteredMatrix:
    centroids: Tensor
    indices: Ints
    byte_count: float  # of the indices' Huffman code words and of the codebook


class WeightSharing:
    """The quantised forms of one trained model."""

    def __init__(self, trainer: NetworkTrainer, model: FloatModel) -> None:
        self.model = model
        self.views = trainer.views
        self._trainer = trainer
        self._clusterings: dict[tuple[int, int], ClusteredMatrix] = {}

    def _get_centroid_step(self, tensor_index: int, bits: int) -> float:
        max_weight = float(self.model.tensors[tensor_index].abs().max()) + 1e-9
        return float(np.float32(2 * max_weight / 2 ** (bits + CENTROID_EXTRA_BITS)))

    def cluster_matrix(self, tensor_index: int, bits: int) -> ClusteredMatrix:
        if (key := (tensor_index, bits)) not in self._clusterings:
            weights = self.model.tensors[tensor_index].cpu().numpy()
            max_bytes = self.model.network.max_stored_fraction * bits * weights.size / 8
            for index_bits in np.arange(bits, bits - 1.1, -0.25).tolist():
                codebook, indices = cluster_weights(
                    weights, index_bits, self._get_centroid_step(*key)
                )
                index_bytes = Code.from_symbols(indices.ravel()).lengths[indices].sum() / 8
                byte_count = index_bytes + 2 * len(codebook.entries)
                if byte_count <= max_bytes:
                    break
            centroids = self.views.upload(codebook.dequantise(np.arange(len(codebook.entries))))
            self._clusterings[key] = ClusteredMatrix(centroids, indices, byte_count)
        return self._clusterings[key]

    def cluster_matrices(self, bits: LayerBits) -> dict[int, ClusteredMatrix]:
        """Return each layer's matrix by its tensor index."""
        pairs = zip(self.model.network.shared_indices, bits, strict=True)
        return {index: self.cluster_matrix(index, layer_bits) for index, layer_bits in pairs}

    @cached_property
    def _probe(self) -> tuple[Tensor, Tensor]:
        return sample_rays(self.views, PROBE_RAY_COUNT, (self._trainer.seed,))

    @cached_property
    def _sensitivities(self) -> list[float]:
        return measure_sensitivities(self.model, self._probe[0])

    def _choose_uniform_steps(self, matrices: Mapping[int, ClusteredMatrix]) -> list[float]:
        """Return a step for each tensor that matches its precision to that of `matrices`.

        So frequencies get fine steps. Each is a power of two, which keeps small integers exact.
        """
        tensors, sensitivities = self.model.tensors, self._sensitivities
        total_error = sum(
            float((matrix.centroids[matrix.indices] - tensors[index]).square().mean())
            * sensitivities[index]
            for index, matrix in matrices.items()
        )
        error = UNIFORM_ERROR_FRACTION * total_error / sum(tensors[i].numel() for i in matrices)
        steps = (
            min(
                math.sqrt(12 * error * tensor.numel() / (sensitivity + 1e-30)),
                float(tensor.abs().max()) / 4,
            )
            for tensor, sensitivity in zip(tensors, sensitivities, strict=True)
        )
        return [2.0 ** math.floor(math.log2(step + 1e-30)) for step in steps]

    def _estimate_tensors_psnr(self, tensors: Sequence[Tensor]) -> float:
        rays, target_colours = self._probe
        colours = self.model.network.evaluate_rays(tensors, rays).clamp(0, 1)
        errors = (colours - target_colours).cpu().numpy()
        components = errors @ get_component_matrix(errors.shape[1]).T
        return pool_psnr(np.square(components).mean(0, keepdims=True))

    def estimate_psnr(self, matrices: Mapping[int, ClusteredMatrix]) -> float:
        """Return the PSNR of a few rays with these matrices replaced, before fine-tuning."""
        tensors = list(self.model.tensors)
        for index, matrix in matrices.items():
            tensors[index] = matrix.centroids[matrix.indices]
        return self._estimate_tensors_psnr(tensors)

    def _fine_tune_parameters(
        self, bits: LayerBits, step_count: int, progress: ProgressTracker
    ) -> Sequence[Tensor]:
        """Return the tensors, with centroids in place of each matrix. Clusters stay fixed."""
        network, matrices = self.model.network, self.cluster_matrices(bits)
        assignments = {
            index: torch.as_tensor(matrix.indices, device=self.views.device)
            for index, matrix in matrices.items()
        }

        def expand_parameters(parameters: Sequence[Tensor]) -> list[Tensor]:
            return [
                gather_entries(parameter, assignments[index]) if index in matrices else parameter
                for index, parameter in enumerate(parameters)
            ]

        def predict_colours(parameters: Sequence[Tensor], rays: Tensor) -> Tensor:
            return network.evaluate_rays(expand_parameters(parameters), rays)

        initial = tuple(
            matrices[index].centroids if index in matrices else tensor
            for index, tensor in enumerate(self.model.tensors)
        )
        if not step_count:
            return initial
        rates = [
            spec.learning_rate * (CENTROID_LEARNING_RATE_FACTOR if spec.is_shared else 1)
            for spec in network.tensor_specs
        ]
        digests = [zlib.crc32(matrix.indices.tobytes()) for matrix in matrices.values()]
        name = f"{network.name}/{bits}/{digests}"
        tuned = self._trainer.train_parameters(
            name, initial, rates, predict_colours, step_count, progress
        )
        return max(tuned, initial, key=lambda p: self._estimate_tensors_psnr(expand_parameters(p)))

    def quantise_model(
        self, bits: LayerBits, fine_tuning_steps: int, progress: ProgressTracker
    ) -> QuantisedModel:
        """`progress` advances by one for each step of fine-tuning."""
        network, matrices = self.model.network, self.cluster_matrices(bits)
        parameters = self._fine_tune_parameters(bits, fine_tuning_steps, progress)
        tensors: dict[str, QuantisedTensor] = {}
        layer_bits, uniform_steps = (
            dict(zip(matrices, bits, strict=True)),
            self._choose_uniform_steps(matrices),
        )
        for index, (spec, parameter) in enumerate(
            zip(network.tensor_specs, parameters, strict=True)
        ):
            values = parameter.cpu().numpy()
            if spec.is_shared:
                step = self._get_centroid_step(index, layer_bits[index])
                entries = tuple(map(Signed, np.rint(values / step).astype(int).tolist()))
                tensors[spec.name] = QuantisedSmall(
                    matrices[index].indices, Centroids(step, entries)
                )
            else:
                tensors[spec.name] = quantise_uniform(values, uniform_steps[index])
        return QuantisedModel(self.views.field, network.program, tensors)
