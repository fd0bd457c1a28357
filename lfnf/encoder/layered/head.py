"""Training and quantisation of the head, on the error that the layers leave."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, repeat

import numpy as np
import torch
from torch import Tensor

from lfnf.coding.codebooks import Centroids
from lfnf.common.progress import ProgressTracker
from lfnf.encoder.layered import model
from lfnf.encoder.layered.head_loss import NormalisedHead, RayPool
from lfnf.encoder.layered.model import FEATURE_COUNT, FEATURE_SPACING, HeadParameters, LayeredModel
from lfnf.encoder.settings import Effort
from lfnf.encoder.training.optimisation import (
    ParameterGroup,
    WaveletParameter,
    get_trapezoid_factor,
    require_finite,
    run_adam,
)
from lfnf.encoder.training.quantiser import RATE_LAMBDA, dequantise_tensor, quantise_planes
from lfnf.encoder.training.soap import SoapOptimiser
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.encoder.training.wavelet import analyse_planes
from lfnf.writer.kmeans import cluster_weights
from lfnf.writer.quantised_model import (
    QuantisedPlanes,
    QuantisedSmall,
    QuantisedTensor,
    quantise_uniform,
)

FEATURE_STEP = 1.5
FEATURE_BITS_PER_OCTAVE = 3.5
FEATURE_LEVEL_GAIN = 1.8
FEATURE_LEARNING_RATE = 0.045
WEIGHT_LEARNING_RATE = 0.025
BATCH_STRIP_COUNT = 32
PROBE_STRIP_COUNT = 512  # on which the error of a head is estimated
# Fractions of the steps: from which the features are quantised, and at which the first and the
# last matrix are.
FEATURE_QUANTISATION_FRACTION = 0.5
MATRIX_QUANTISATION_FRACTIONS = (0.75, 0.95)
CODEBOOK_BITS = range(3, 8)
REMAINING_ERROR_FRACTION = 0.3  # of a matrix's quantisation error, once later layers have adapted
BIAS_STEP = 1 / 64  # of the standard deviation of a layer's outputs
TENSOR_OVERHEAD_BYTES = 20  # to describe and index a tensor, and for its operation
# Decoding time is charged as a fraction of the file: for any head, and for each multiply-add.
HEAD_SIZE_PENALTY = 0.01
MULTIPLY_ADD_SIZE_PENALTY = 2e-5


@dataclass(frozen=True)
class QuantisedHead:
    dense_count: int
    tensors: dict[str, QuantisedTensor]  # by the names of `HeadParameters.name_tensors`

    def dequantise_parameters(self, device: torch.device) -> HeadParameters:
        tensors = {name: dequantise_tensor(each, device) for name, each in self.tensors.items()}
        names = [model.get_dense_names(index) for index in range(self.dense_count)]
        return HeadParameters(
            features=tensors[model.HEAD_FEATURES],
            feature_weights=tensors[model.HEAD_FEATURE_WEIGHTS],
            input_gains=tensors[model.HEAD_INPUT_GAINS],
            matrices=tuple(tensors[matrix] for matrix, _ in names),
            biases=tuple(tensors[bias] for _, bias in names),
        )


def _estimate_bytes(tensor: QuantisedTensor) -> float:
    if isinstance(tensor, QuantisedPlanes):
        return TENSOR_OVERHEAD_BYTES + len(tensor.values)
    counts = np.unique(tensor.indices, return_counts=True)[1]
    codebook_bytes = 1.5 * len(counts) if isinstance(tensor.codebook, Centroids) else 0
    index_bytes = -counts @ np.log2(counts / counts.sum()) / 8
    return float(TENSOR_OVERHEAD_BYTES + codebook_bytes + index_bytes)


class HeadTrainer:
    """`colour_step` is the quantiser's, which sets the weight of the rate."""

    def __init__(
        self,
        views: TrainingViews,
        layered_model: LayeredModel,
        colour_step: float,
        seed: Sequence[int],
    ) -> None:
        self._views = views
        self._model = layered_model
        self._rate_lambda = RATE_LAMBDA * colour_step**2
        self._rng = np.random.default_rng(seed)
        self._pool = RayPool(views, layered_model, self._rng)

    def _compute_error_bytes(self, head: NormalisedHead | None) -> float:
        """Return the error as the number of bytes that has an equal cost."""
        error = self._pool.compute_error(head, slice(-PROBE_STRIP_COUNT, None))
        return error / (8 * self._rate_lambda)

    def _initialise_head(self, hidden_widths: Sequence[int]) -> NormalisedHead:
        views = self._views
        widths = np.array([self._pool.input_count, *hidden_widths, views.component_count])
        parts = [self._rng.uniform(-1, 1, (n + 1) * m) / math.sqrt(n) for n, m in pairwise(widths)]
        parts[-1] *= 0.1
        feature_shape = FEATURE_COUNT, *self._model.frame.get_plane_shape(FEATURE_SPACING)
        return NormalisedHead(
            widths, views.upload(np.concatenate(parts)), views.upload(np.zeros(feature_shape))
        )

    def _quantise_matrix(self, head: NormalisedHead, index: int) -> tuple[QuantisedSmall, Tensor]:
        """Return a matrix with the k-means codebook that minimises bytes plus error.

        The second result is its normalised value.
        """
        require_finite(head.parameters, head.features)
        trial = replace(head, parameters=head.parameters.clone())
        matrix, is_last = trial.get_dense_layers()[0][index], index == len(head.widths) - 2
        scale = self._pool.residual_deviation if is_last else 1
        weights, candidates = scale * matrix.cpu().numpy(), []
        for bits in CODEBOOK_BITS:
            step = float(np.float32(np.abs(weights).max() / 2 ** (bits + 1) + 1e-30))
            codebook, indices = cluster_weights(weights, bits, step)
            quantised = QuantisedSmall(indices, codebook)
            matrix.copy_(values := dequantise_tensor(quantised, self._views.device) / scale)
            error_bytes = (1 if is_last else REMAINING_ERROR_FRACTION) * self._compute_error_bytes(
                trial
            )
            candidates.append((_estimate_bytes(quantised) + error_bytes, quantised, values))
        return min(candidates, key=lambda candidate: candidate[0])[1:]

    def _train_head(self, head: NormalisedHead, max_step_count: int) -> QuantisedHead:
        """The matrices are quantised one by one, while the other parameters continue to learn."""
        strip_count, matrices = self._pool.strip_count, head.get_dense_layers()[0]
        step_count = min(max_step_count, 20 * math.ceil(strip_count / BATCH_STRIP_COUNT) + 50)
        features = WaveletParameter(
            head.features, FEATURE_STEP, FEATURE_BITS_PER_OCTAVE, FEATURE_LEVEL_GAIN
        )
        head = replace(head, features=head.features.clone())
        groups: list[ParameterGroup] = [
            {"params": [features.parameter], "lr": FEATURE_LEARNING_RATE}
        ]
        indices = replace(head, parameters=torch.arange(len(head.parameters))).get_dense_layers()
        optimiser = SoapOptimiser(
            head.parameters, list(map(np.column_stack, zip(*indices, strict=True)))
        )
        fractions = np.linspace(*MATRIX_QUANTISATION_FRACTIONS, len(matrices))
        quantisation_steps = (fractions * step_count).astype(int).tolist()
        quantised: dict[str, QuantisedTensor] = {}
        fixed_values: list[Tensor] = []  # of the first matrices

        def compute_gradients(step_index: int) -> None:
            is_quantised = step_index > FEATURE_QUANTISATION_FRACTION * step_count
            features.synthesise_planes(head.features, is_quantised)
            for index, matrix in enumerate(matrices):
                if step_index == quantisation_steps[index]:
                    quantised[model.get_dense_names(index)[0]], values = self._quantise_matrix(
                        head, index
                    )
                    fixed_values.append(values)
                if index < len(fixed_values):
                    matrix.copy_(fixed_values[index])
            start = step_index * BATCH_STRIP_COUNT % max(strip_count - BATCH_STRIP_COUNT, 1)
            weight_gradient, gradient = self._pool.compute_gradients(
                head, slice(start, start + BATCH_STRIP_COUNT)
            )
            features.set_gradient(gradient, repeat(self._rate_lambda))
            rate = WEIGHT_LEARNING_RATE * get_trapezoid_factor(step_index, step_count)
            optimiser.take_step(weight_gradient, rate)

        progress = ProgressTracker(step_count)
        run_adam(groups, compute_gradients, step_count, get_trapezoid_factor, (0.9, 0.99), progress)
        for matrix, values in zip(matrices, fixed_values, strict=True):
            matrix.copy_(values)
        features.synthesise_planes(head.features, is_quantised=True)
        tensors = self._pool.restore_head(head).name_tensors()
        quantised[model.HEAD_FEATURES] = quantise_planes(
            analyse_planes(head.features), FEATURE_STEP
        )
        steps = {
            model.HEAD_FEATURE_WEIGHTS: 1,
            model.HEAD_INPUT_GAINS: 1,
            model.get_dense_names(len(matrices) - 1)[1]: BIAS_STEP * self._pool.residual_deviation,
        }
        for name in tensors.keys() - quantised.keys():
            quantised[name] = quantise_uniform(
                tensors[name].cpu().numpy(), steps.get(name, BIAS_STEP)
            )
        return QuantisedHead(len(matrices), {name: quantised[name] for name in tensors})

    def refine_head(self, head: HeadParameters, effort: Effort) -> QuantisedHead:
        return self._train_head(self._pool.normalise_head(head), effort.head_steps)

    def select_head(self, effort: Effort, file_bytes: float) -> QuantisedHead | None:
        """Return the head that saves most, net of its bytes and decoding time, if any saves."""
        baseline_bytes = self._compute_error_bytes(None)
        best_saving, best_head = 0.0, None
        for hidden_widths in effort.head_sizes:
            initial = self._initialise_head(hidden_widths)
            multiply_adds = sum(matrix.numel() for matrix in initial.get_dense_layers()[0])
            penalty = file_bytes * (HEAD_SIZE_PENALTY + MULTIPLY_ADD_SIZE_PENALTY * multiply_adds)
            overhead = TENSOR_OVERHEAD_BYTES * len(self._pool.restore_head(initial).name_tensors())
            if multiply_adds / 2 + overhead + penalty > effort.head_gain * baseline_bytes / 4:
                break  # it would have to remove a quarter of the error
            head = self._train_head(initial, effort.head_steps)
            stored = head.dequantise_parameters(self._views.device)
            error_bytes = self._compute_error_bytes(self._pool.normalise_head(stored))
            saving = effort.head_gain * (baseline_bytes - error_bytes)
            saving = saving - sum(map(_estimate_bytes, head.tensors.values())) - penalty
            if saving > best_saving:
                best_saving, best_head = saving, head
        return best_head
