"""A pool of random rays with the layers' output for each, and a head's error on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lfnf.common.array_types import Ints
from lfnf.common.progress import ProgressTracker
from lfnf.encoder.layered import kernel_arguments
from lfnf.encoder.layered.back_projection import back_project_views
from lfnf.encoder.layered.model import FEATURE_COUNT, FEATURE_SPACING, HeadParameters, LayeredModel
from lfnf.encoder.layered.program import build_program
from lfnf.encoder.training.cpu_kernels import has_kernels, run_kernel
from lfnf.encoder.training.devices import upload_array
from lfnf.encoder.training.torch_evaluator import TorchEvaluator
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.kernels.fitting.head import add_head_gradients
from lfnf.kernels.render.records import MAX_LANE_COUNT, MAX_STRIP_RAYS

POOL_VIEW_COUNT = 16
POOL_RAY_COUNT = 1 << 19
CHROMA_WEIGHT_RANGE = (0.7, 2.0)  # of an error in chroma, relative to one in luma


def _sample_rays(views: TrainingViews, model: LayeredModel, rng: np.random.Generator) -> Tensor:
    """Return (elements, rays) of y, x, the error and the head's inputs, in random order."""
    view_indices, pixel_count = (
        views.select_view_subset(POOL_VIEW_COUNT),
        math.prod(views.view_size),
    )
    count, columns = min(POOL_RAY_COUNT // len(view_indices), pixel_count), []
    layers_only = replace(model, head=None)
    for batch in back_project_views(
        views, layers_only, view_indices, ProgressTracker(0), "head_inputs"
    ):
        for error, inputs in zip(batch.errors, batch.head_inputs, strict=True):
            pixels = np.sort(rng.choice(pixel_count, count, replace=False, shuffle=False))
            y, x = position = upload_array(
                np.stack(np.divmod(pixels, views.view_size[1])), views.device
            )
            columns.append(torch.cat([position.float(), error[:, y, x], inputs[:, y, x]]))
    order = upload_array(rng.permutation(len(columns) * count), views.device)
    return torch.cat(columns, 1)[:, order]


@dataclass(frozen=True)
class NormalisedHead:
    """A head on centred inputs, whose output is in standard deviations of the layers' error.

    In this form it converges far faster, and one learning rate suits all its parameters.
    """

    widths: Ints  # of the inputs, and of each dense layer's outputs
    parameters: Tensor  # each layer's matrix and then its bias, flattened
    features: Tensor

    def get_dense_layers(self) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """Return the matrices and the biases, as views of `parameters`."""
        pairs = list(pairwise(self.widths.tolist()))
        parts = self.parameters.split([size for n, m in pairs for size in (m * n, m)])
        matrices = (part.view(m, n) for part, (n, m) in zip(parts[::2], pairs, strict=True))
        return tuple(matrices), parts[1::2]


class RayPool:
    """Holds normalised rays in strips, and weights their errors as PSNR-YCbCr does."""

    def __init__(self, views: TrainingViews, model: LayeredModel, rng: np.random.Generator) -> None:
        self._views, self._model, count = views, model, views.component_count
        rays = _sample_rays(views, model, rng)
        residual, inputs = rays[2 : 2 + count], rays[2 + count :]
        self.residual_deviation = float(residual.std()) + 1e-9
        gains = (1 / inputs.std(1).clamp(min=0.01)).round().clamp(min=1)
        gains = F.pad(gains, (0, FEATURE_COUNT), value=1)[:, None, None]
        self._gains = model.head.input_gains if model.head else gains
        residual /= self.residual_deviation
        inputs *= self._gains[:-FEATURE_COUNT, 0]
        inputs -= (means := inputs.mean(1, keepdim=True))
        self._means = F.pad(means[:, 0], (0, FEATURE_COUNT))
        self.input_count, self.strip_count = len(self._means), rays.shape[1] // MAX_STRIP_RAYS
        strips = rays[:, : self.strip_count * MAX_STRIP_RAYS].unflatten(1, (self.strip_count, -1))
        self._strips = strips.transpose(0, 1).contiguous()
        mean_squares = residual.square().mean(1)
        self._error_weights = torch.ones_like(mean_squares)
        if count >= 3:
            ratio = mean_squares[0] / (6 * mean_squares[1:3] + 1e-20)
            self._error_weights[1:3] = ratio.clamp(*CHROMA_WEIGHT_RANGE)
        self._lattice = kernel_arguments.create_lattice_record(model.frame, FEATURE_SPACING)

    def normalise_head(self, head: HeadParameters) -> NormalisedHead:
        widths, parameters = kernel_arguments.flatten_head(
            replace(head, input_gains=torch.ones_like(head.input_gains))
        )
        matrices, biases = (
            result := NormalisedHead(widths, parameters, head.features)
        ).get_dense_layers()
        biases[0].add_(matrices[0] @ self._means)
        for tensor in matrices[-1], biases[-1]:
            tensor /= self.residual_deviation
        return result

    def restore_head(self, head: NormalisedHead) -> HeadParameters:
        """Invert `normalise_head`."""
        matrices, biases = replace(head, parameters=head.parameters.clone()).get_dense_layers()
        biases[0].sub_(matrices[0] @ self._means)
        for tensor in matrices[-1], biases[-1]:
            tensor *= self.residual_deviation
        return self._create_parameters(head.features, self._gains, matrices, biases)

    def _create_parameters(
        self,
        features: Tensor,
        gains: Tensor,
        matrices: tuple[Tensor, ...],
        biases: tuple[Tensor, ...],
    ) -> HeadParameters:
        feature_weights = torch.eye(FEATURE_COUNT, device=features.device)[..., None, None]
        return HeadParameters(features, feature_weights, gains, matrices, biases)

    def _get_strips(self, strip_range: slice) -> tuple[Tensor, float]:
        """Return these strips, and the factor from their error to that of the light field."""
        strips = self._strips[strip_range]
        ray_count = len(strips) * MAX_STRIP_RAYS
        return strips, self._views.fitted_ray_count / ray_count * self.residual_deviation**2

    def compute_error(self, head: NormalisedHead | None, strip_range: slice) -> float:
        """Return the squared error of the whole light field, estimated from these strips."""
        strips, scale = self._get_strips(strip_range)
        if head is None or not has_kernels(strips):
            return scale * float(self._compute_by_torch(head, strips))
        empty = strips.new_empty(0)
        return scale * float(self._compute_by_kernel(head, strips, empty, empty))

    def compute_gradients(self, head: NormalisedHead, strip_range: slice) -> Sequence[Tensor]:
        """Return the gradients of `compute_error`, of the parameters and of the features."""
        strips, scale = self._get_strips(strip_range)
        if not has_kernels(strips):
            leaves = [each.detach().requires_grad_() for each in (head.parameters, head.features)]
            error = self._compute_by_torch(NormalisedHead(head.widths, *leaves), strips)
            return [each.contiguous() for each in torch.autograd.grad(scale * error, leaves)]
        sums, features = (
            torch.zeros(len(head.parameters), MAX_LANE_COUNT),
            torch.zeros_like(head.features),
        )
        self._compute_by_kernel(head, strips, sums, features)
        return sums.sum(1).mul_(2 * scale), features.mul_(2 * scale)

    def _compute_by_kernel(
        self, head: NormalisedHead, strips: Tensor, *gradients: Tensor
    ) -> Tensor:
        inputs = self._lattice, head.widths, head.parameters, head.features, strips
        run_kernel(
            add_head_gradients,
            *inputs,
            self._error_weights,
            sums := torch.zeros(MAX_LANE_COUNT),
            *gradients,
        )
        return sums.sum()

    def _compute_by_torch(self, head: NormalisedHead | None, strips: Tensor) -> Tensor:
        views, layers, count = self._views, self._model.layers, self._views.component_count
        rays = strips.transpose(0, 1)[None]
        positions, errors, *inputs = rays.split([2, count, count, *[1] * (len(layers) - 1)], 1)
        if head is not None:
            layouts = [layer.layout for layer in layers]
            layered = build_program(
                layouts, self._model.frame, views.transform, len(head.widths) - 1
            )
            gains = torch.ones_like(self._gains)
            tensors = layered.bind_tensors(
                layers, self._create_parameters(head.features, gains, *head.get_dense_layers())
            )
            view_position = strips.new_zeros(1, 2, dtype=torch.int64)  # has no effect
            known = dict(zip(layered.head_inputs, inputs, strict=True))
            values = layered.program.evaluate(
                TorchEvaluator(tensors, view_position, positions), layered.components, known
            )
            errors = errors - (values[layered.components] - inputs[0])
        return errors.square().sum((0, 2, 3)) @ self._error_weights
