"""Rendering a batch of views, and projecting their errors back onto the layers.

One kernel does that for each view on the CPU. Otherwise autograd does, on the layered program.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from lfnf.common.array_types import Ints
from lfnf.encoder.layered import kernel_arguments
from lfnf.encoder.layered.model import FEATURE_SPACING, LayeredModel, replace_items
from lfnf.encoder.layered.program import build_program, compute_opacities
from lfnf.encoder.training.cpu_kernels import has_kernels, run_kernel
from lfnf.encoder.training.pixel_grids import create_full_grids, get_row_stride
from lfnf.encoder.training.products import combine_planes
from lfnf.encoder.training.task_threads import map_tasks
from lfnf.encoder.training.torch_evaluator import TorchEvaluator
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.kernels.fitting.projection import PADDING_ROWS, ProjectionRecord, project_view
from lfnf.program.ops import Sample

DENSITY_GAIN = 1.5  # density is measured bilinearly, and is higher under the sharper colour filter
MIN_PROJECTED_OPACITY = 0.003  # the kernel projects no error onto a layer that shows less

type Result = Literal["gradients", "densities", "head_inputs"]  # the others are undefined


@dataclass(frozen=True)
class ProjectedBatch:
    view_indices: Ints
    errors: Tensor  # (views, components, height, width); undefined with the densities
    gradients: list[Tensor]  # for each fitted layer, (views, components, h, w)
    densities: Tensor  # (views, fitted layers, h, w): how much each texel shows, up to 1
    head_inputs: Tensor  # (views, inputs, height, width)


class _RecordingEvaluator(TorchEvaluator):
    """Keeps the position and the result of each sample, and keeps gradients out of the program."""

    def __init__(
        self,
        tensors: Sequence[Tensor],
        view_positions: Tensor,
        pixel_positions: Tensor,
        mixtures: Mapping[Sample, Tensor],
    ) -> None:
        super().__init__(tensors, view_positions, pixel_positions, mixtures)
        self.samples: dict[Sample, tuple[Tensor, Tensor]] = {}

    def sample_planes(self, op: Sample, position: Tensor) -> Tensor:
        self.samples[op] = position, super().sample_planes(op, position)
        return self.samples[op][1].detach()


class TorchProjector:
    """Holds the buffers for `batch_size` views. New ones would take a fifth more time."""

    def __init__(
        self, views: TrainingViews, model: LayeredModel, batch_size: int, result: Result
    ) -> None:
        self._views, self._model, self._result = views, model, result
        (height, width), count = views.view_size, views.component_count
        plane_shape, planes = model.frame.get_plane_shape(1), model.layers[0].colour.planes
        shape, self._padding = (
            (len(model.layers), batch_size, count, *plane_shape),
            PADDING_ROWS * plane_shape[1],
        )
        self._memory = planes.new_zeros(math.prod(shape) + 2 * self._padding)
        self._mixtures = self._memory[self._padding : -self._padding].view(shape)
        self._errors = planes.new_empty(batch_size, count, height, get_row_stride(width))
        density_count = len(model.fitted_layers) if result == "densities" else 0
        self._densities = planes.new_empty(batch_size, density_count, *plane_shape)
        input_count = count + sum(layer.coverage is not None for layer in model.layers)
        input_count = input_count if result == "head_inputs" else 0
        self._head_inputs = planes.new_empty(batch_size, input_count, *self._errors.shape[2:])

    def project_batch(self, view_indices: Ints) -> ProjectedBatch:
        """The result is valid until the next call."""
        count, width = len(view_indices), self._views.view_size[1]
        for layer, out in zip(self._model.layers, self._mixtures, strict=True):
            weights = layer.colour.basis[view_indices].flatten(0, 1)
            combine_planes(weights, layer.colour.planes, out[:count])
        self._project_views(view_indices)
        return ProjectedBatch(
            view_indices,
            self._errors[:count, ..., :width],
            list(self._mixtures[self._model.fitted, :count]),
            self._densities[:count],
            self._head_inputs[:count, ..., :width],
        )

    def _project_views(self, view_indices: Ints) -> None:
        """Fill the buffers, and replace each fitted mixture by its gradient."""
        views, model, fitted = self._views, self._model, self._model.fitted
        count, width = len(view_indices), views.view_size[1]
        dense_count = len(model.head.matrices) if model.head else 0
        layouts = [layer.layout for layer in model.layers]
        layered = build_program(layouts, model.frame, views.transform, dense_count)
        grids, mixtures = create_full_grids(views, view_indices), self._mixtures[:, :count]
        leaves = [mixture.detach().requires_grad_() for mixture in mixtures[fitted]]
        evaluator = _RecordingEvaluator(
            layered.bind_tensors(model.layers, model.head),
            views.get_view_positions(view_indices),
            grids.create_positions(views),
            dict(
                zip(
                    layered.colour_ops,
                    replace_items(mixtures.unbind(), fitted, leaves),
                    strict=True,
                )
            ),
        )
        values = layered.program.evaluate(evaluator, layered.components)
        # The head's correction is small, so its error is passed straight to the blend.
        error = grids.load_components(views, self._errors[:count])[..., :width]
        error -= values[layered.components]
        if self._result == "head_inputs":
            inputs = [values[index] for index in layered.head_inputs]
            self._head_inputs[:count, ..., :width] = torch.cat(inputs, 1)
            return
        # Where layers show through each other, each must change more for the blend to follow.
        opacities = compute_opacities(layered, values)[fitted]
        gain = reduce(Tensor.add_, map(torch.square, opacities)).reciprocal_()
        terms = zip(layered.colour_ops[fitted], leaves, opacities, strict=True)
        for index, (op, leaf, opacity) in enumerate(terms):
            position, samples = evaluator.samples[op]
            probe = torch.zeros_like(leaf[:, :1], requires_grad=True)
            gradient, density = torch.autograd.grad(
                (samples, evaluator.interpolate_planes(probe, op, position)),
                (leaf, probe),
                (error * (opacity * gain), opacity),
            )
            divisor = (density * DENSITY_GAIN).add_(1 - DENSITY_GAIN).clamp_(min=1)
            torch.div(gradient, divisor, out=leaf.detach())
            if self._result == "densities":
                self._densities[:count, index] = density[:, 0].clamp_(max=1)


class KernelProjector(TorchProjector):
    """The kernel takes the layers that have flow. A flat one needs no sampling."""

    def _project_views(self, view_indices: Ints) -> None:
        views, model, frame = self._views, self._model, self._model.frame
        warped = [layer for layer in model.layers if layer.flow]
        empty, has_flat_layer = torch.empty(0), len(warped) < len(model.layers)
        fits_flat_layer = model.fitted_layers[0].flow is None
        logits = [layer.coverage.planes for layer in warped if layer.coverage]
        coverages = torch.cat(logits) if logits else empty
        head_arguments = np.array([views.component_count + len(logits)]), empty, empty
        if model.head:
            head_arguments = *kernel_arguments.flatten_head(model.head), model.head.features
        (top, left), (height, width) = frame.margin, views.view_size
        component_count = 0 if self._result == "densities" else views.component_count
        window = np.s_[..., top : top + height, left : left + width]

        def project_by_kernel(index: int) -> None:
            grids = create_full_grids(views, view_indices[index : index + 1])
            errors = grids.load_components(views, self._errors[index : index + 1])[0]
            flat_colour, flat_mixture = empty, self._mixtures[-1, index]
            if has_flat_layer:
                flat_colour = torch.zeros_like(errors)
                flat_colour[..., :width] = flat_mixture[window]
            flows = (layer.flow for layer in warped if layer.flow)
            run_kernel(
                project_view,
                kernel_arguments.create_scene_record(frame, len(warped), component_count, grids),
                np.array(ProjectionRecord(DENSITY_GAIN, MIN_PROJECTED_OPACITY), np.float32),
                kernel_arguments.COLOUR_KNOTS,
                kernel_arguments.PREFILTER_TAPS,
                torch.stack([f.basis[view_indices[index]] @ f.planes.flatten(1) for f in flows]),
                coverages,
                self._memory,
                self._padding + index * self._mixtures.stride(1),
                self._mixtures.stride(0),
                flat_colour,
                kernel_arguments.create_lattice_record(frame, FEATURE_SPACING),
                *head_arguments,
                errors,
                self._head_inputs[index],
                self._densities[index],
                int(not fits_flat_layer and self._result != "head_inputs"),
            )
            if fits_flat_layer:
                flat_mixture.zero_()[window] = errors[..., :width]

        map_tasks(views.device, project_by_kernel, range(len(view_indices)))


def create_projector(
    views: TrainingViews, model: LayeredModel, batch_size: int, result: Result
) -> TorchProjector:
    back_layer = model.layers[0]
    uses_kernel = back_layer.flow is not None and has_kernels(back_layer.flow.planes)
    projector_type = KernelProjector if uses_kernel else TorchProjector
    return projector_type(views, model, batch_size, result)
