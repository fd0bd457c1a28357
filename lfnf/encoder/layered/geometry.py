"""Fitting flow and coverage by Adam, while a few *proxy* planes approximate colour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import cycle, repeat

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lfnf.common.array_types import Ints
from lfnf.common.progress import ProgressTracker
from lfnf.encoder.layered.geometry_loss import GeometryTensors, KernelLoss, TorchLoss
from lfnf.encoder.layered.model import COVERAGE_SPACING, Layer, PlaneFrame, PlaneStack
from lfnf.encoder.training.checkpoint import Checkpoint
from lfnf.encoder.training.cpu_kernels import has_kernels
from lfnf.encoder.training.optimisation import (
    ParameterGroup,
    WaveletParameter,
    get_trapezoid_factor,
    run_adam,
)
from lfnf.encoder.training.pixel_grids import PixelGrids
from lfnf.encoder.training.quantiser import RATE_LAMBDA
from lfnf.encoder.training.task_threads import get_task_thread_count, map_tasks
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.kernels.fitting.geometry import LossRecord

VIEWS_PER_STEP = 8
MIN_GROUP_RAYS = 20_000  # of a step, for each thread; fewer only contend for the interpreter lock
FULL_SIZE_PIXEL_STRIDE = 3
PROXY_UPDATE_PERIOD = 2  # in steps; an update of the proxies takes longer than a step's rays
COVERAGE_SNAP_STEPS = 0.02  # in colour steps; a layer with less opacity is skipped
MAX_COVERAGE_SNAP = 0.02
# Quantiser steps, as multiples of the colour step.
FLOW_STEP_RATIO = 1.55
COVERAGE_STEP_RATIO = 9.0
FLOW_LEARNING_RATE = 0.06  # pixels
COVERAGE_LEARNING_RATE = 0.35  # logits
PROXY_LEARNING_RATE = 0.012  # of full scale
FLOW_WEIGHT_LEARNING_RATE = 0.01  # pixels
PROXY_WEIGHT_LEARNING_RATE = 0.003
GEOMETRY_LEVEL_GAIN = 1.8
PROXY_LEVEL_GAIN = 1.4
ADAM_BETAS = (0.8, 0.95)
GEOMETRY_BITS_PER_OCTAVE = 6.0  # above its true rate, as detail in geometry also costs colour bits
PROXY_BITS_PER_OCTAVE = 2.0
LOSS_KNEE_STEPS = 0.15  # in colour steps; a larger error will be coded, so its loss is linear
# Shading and a small shift explain the same change, and whichever is fitted first remains. Flow
# costs fewer bytes, so the rate of shading is multiplied by this at first.
INITIAL_SHADING_PENALTY = 8.0
QUANTISED_STEP_FRACTION = 0.2  # of the steps, at the end, that use the geometry as it is stored


@dataclass(frozen=True)
class GeometrySchedule:
    step_count: int
    shrink: int  # the views are fitted this many times smaller
    seed: int
    is_final: bool = False  # whether it ends on quantised coefficients, with no shading penalty
    has_fitted_colour: bool = False  # whether the proxies come from a colour fit, and need none

    @property
    def pixel_stride(self) -> int:
        return FULL_SIZE_PIXEL_STRIDE if self.shrink == 1 else 2 * self.shrink


def resample_colour(layer: Layer, frame: PlaneFrame, spacing: int) -> Layer:
    """Change the spacing of the colour planes from 1 to 2, or back."""
    planes, (height, width) = layer.colour.planes, frame.get_plane_shape(spacing)
    if spacing > layer.colour.spacing:
        planes = F.avg_pool2d(F.pad(planes, (1, 3, 1, 3), mode="replicate"), 3, 2)
    elif spacing < layer.colour.spacing:
        size = [2 * length - 1 for length in planes.shape[1:]]
        planes = F.interpolate(planes[None], size, mode="bicubic", align_corners=True)[0]
    planes = planes[:, :height, :width].contiguous()
    return replace(layer, colour=PlaneStack(planes, layer.colour.weights, spacing))


def _choose_grids(
    views: TrainingViews, view_indices: Ints, schedule: GeometrySchedule, step_index: int
) -> PixelGrids:
    """Return a grid at a random offset in each view."""
    stride, shrink = schedule.pixel_stride, schedule.shrink
    height, width = (size // stride for size in views.view_size)
    stops = views.view_size - (np.array([height, width]) - 1) * stride - shrink + 1
    corners = np.random.default_rng([schedule.seed, step_index]).integers(
        stops, size=(views.view_count, 2)
    )
    return PixelGrids(view_indices, corners[view_indices], (height, width), stride, shrink)


def _stack_padded(tensors: Sequence[Tensor]) -> Tensor:
    """Stack `tensors`, each extended with zeros to the length of the longest."""
    return torch.nn.utils.rnn.pad_sequence(list(tensors), batch_first=True).contiguous()


class _GeometryParameters:
    """The trainable form of layers that all have flow."""

    def __init__(
        self,
        views: TrainingViews,
        frame: PlaneFrame,
        layers: Sequence[Layer],
        colour_step: float,
        shrink: int,
    ) -> None:
        flows = [layer.flow for layer in layers if layer.flow]
        coverages = [layer.coverage.planes[None] for layer in layers if layer.coverage]
        no_coverage = flows[0].planes.new_empty(0, 1, *frame.get_plane_shape(COVERAGE_SPACING))
        self.values = values = GeometryTensors(
            colours=_stack_padded([layer.colour.planes for layer in layers]),
            flows=torch.stack([flow.planes for flow in flows]),
            coverages=torch.cat([no_coverage, *coverages]),
            colour_weights=_stack_padded([layer.colour.weights for layer in layers]),
            # The fused Adam step assumes that a gradient has the strides of its parameter.
            flow_weights=flows[0].weights.clone(memory_format=torch.contiguous_format),
        )
        view_count = len(views.fitted_indices)
        proxy_step = 0.75 * colour_step / math.sqrt(view_count) / shrink
        self.proxies = WaveletParameter(
            values.colours.flatten(0, 1), proxy_step, PROXY_BITS_PER_OCTAVE, PROXY_LEVEL_GAIN
        )
        kinds = (
            ("flows", FLOW_STEP_RATIO, FLOW_LEARNING_RATE * shrink),
            ("coverages", COVERAGE_STEP_RATIO, COVERAGE_LEARNING_RATE),
        )
        max_flow = float(values.flows.abs().max()) + 1
        # Adam would move a hidden texel as fast as a visible one; a large epsilon prevents that.
        epsilon = LOSS_KNEE_STEPS * colour_step * view_count * PROXY_UPDATE_PERIOD
        self.groups: list[ParameterGroup] = [
            {"params": [self.proxies.parameter], "lr": PROXY_LEARNING_RATE, "eps": epsilon},
            {"params": [values.flow_weights], "lr": FLOW_WEIGHT_LEARNING_RATE * shrink / max_flow},
            {"params": [values.colour_weights], "lr": PROXY_WEIGHT_LEARNING_RATE},
        ]
        self.geometry: dict[str, WaveletParameter] = {}  # by the field of `values`
        for name, step_ratio, learning_rate in kinds[: len(layers)]:
            planes, step = getattr(values, name).flatten(0, 1), step_ratio * colour_step
            self.geometry[name] = WaveletParameter(
                planes, step, GEOMETRY_BITS_PER_OCTAVE, GEOMETRY_LEVEL_GAIN
            )
            self.groups.append({"params": [self.geometry[name].parameter], "lr": learning_rate})

    def synthesise_geometry(self, is_quantised: bool) -> None:
        for name, each in self.geometry.items():
            each.synthesise_planes(getattr(self.values, name).flatten(0, 1), is_quantised)

    def synthesise_proxies(self) -> None:
        self.proxies.synthesise_planes(self.values.colours.flatten(0, 1))


def _merge_sums(sums: Sequence[GeometryTensors], name: str) -> Tensor:
    """Add the field `name` of the other `sums` to that of the first, and return it."""
    first, *others = (getattr(each, name) for each in sums)
    return reduce(Tensor.add_, others, first)


def fit_geometry(
    views: TrainingViews,
    frame: PlaneFrame,
    layers: Sequence[Layer],
    colour_step: float,
    schedule: GeometrySchedule,
    progress: ProgressTracker,
    checkpoint_entry: tuple[Checkpoint, str] | None,
) -> tuple[Layer, ...]:
    """Return the fitted layers. `colour_step`, the quantiser's, sets the weight of the rate."""
    layers = [resample_colour(layer, frame, schedule.shrink) for layer in layers]
    parameters = _GeometryParameters(views, frame, layers, colour_step, schedule.shrink)
    loss = (KernelLoss if has_kernels(parameters.values.flows) else TorchLoss)(views, frame)
    rng, fitted = np.random.default_rng(schedule.seed), views.fitted_indices
    batch_size = min(VIEWS_PER_STEP, len(fitted))
    epoch_count = schedule.step_count * batch_size // len(fitted) + 1
    view_order = np.concatenate([rng.permutation(fitted) for _ in range(epoch_count)])
    ray_count = batch_size * math.prod(size // schedule.pixel_stride for size in views.view_size)
    record = LossRecord(
        knee=LOSS_KNEE_STEPS * colour_step,
        scale=views.fitted_ray_count / ray_count,
        snap=min(COVERAGE_SNAP_STEPS * colour_step, MAX_COVERAGE_SNAP),
    )
    group_count = min(get_task_thread_count(views.device), batch_size, ray_count // MIN_GROUP_RAYS)
    sums = [
        GeometryTensors(*map(torch.zeros_like, parameters.values))
        for _ in range(max(group_count, 1))
    ]
    rate_lambda = RATE_LAMBDA * colour_step**2

    def compute_gradients(step_index: int) -> None:
        annealing: float = 1  # falls to 0, from where on the geometry is quantised
        if schedule.is_final:
            annealing = max(1 - step_index / schedule.step_count / (1 - QUANTISED_STEP_FRACTION), 0)
        parameters.synthesise_geometry(is_quantised=not annealing)
        if starts_period := step_index % PROXY_UPDATE_PERIOD == 0:
            parameters.synthesise_proxies()
            loss.filter_colours(parameters.values.colours)

        def add_gradients(view_indices: Ints, gradients: GeometryTensors) -> None:
            for tensor in gradients[not starts_period :]:  # that of the proxies is the first
                tensor.zero_()
            grids = _choose_grids(views, view_indices, schedule, step_index)
            loss.add_gradients(grids, record, parameters.values, gradients)

        batch = view_order[step_index * batch_size :][:batch_size]
        map_tasks(views.device, add_gradients, np.array_split(batch, len(sums)), sums)
        for name, each in parameters.geometry.items():
            each.set_gradient(_merge_sums(sums, name).flatten(0, 1), repeat(rate_lambda))
        for name in "colour_weights", "flow_weights":
            getattr(parameters.values, name).grad = _merge_sums(sums, name)
        if (step_index + 1) % PROXY_UPDATE_PERIOD == 0:
            gradient = _merge_sums(sums, "colours")
            loss.filter_colours(gradient)
            penalty = 1 if schedule.has_fitted_colour else INITIAL_SHADING_PENALTY**annealing
            is_shading = np.arange(gradient.shape[1]) >= views.component_count
            lambdas = cycle(PROXY_UPDATE_PERIOD * rate_lambda * np.where(is_shading, penalty, 1))
            parameters.proxies.set_gradient(gradient.flatten(0, 1), lambdas)

    run_adam(
        parameters.groups,
        compute_gradients,
        schedule.step_count,
        get_trapezoid_factor,
        ADAM_BETAS,
        progress,
        checkpoint_entry,
        PROXY_UPDATE_PERIOD,
    )
    parameters.synthesise_geometry(schedule.is_final)
    parameters.synthesise_proxies()
    return parameters.values.create_layers(schedule.shrink)
