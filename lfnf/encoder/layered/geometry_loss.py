"""The gradient of the geometry fit's loss: by one kernel on the CPU, and otherwise by autograd.

A ray's loss is `2 * knee * (hypot(error, knee) - knee)`, times 1 plus the squared gradient of the
visible layer's flow. The residual is coded on the layers, where it costs more the more they are
stretched. That factor changes only the flow.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lfnf.encoder.layered import kernel_arguments, model
from lfnf.encoder.layered.model import Layer, PlaneFrame, PlaneStack
from lfnf.encoder.layered.program import build_program, compute_opacities
from lfnf.encoder.training.cpu_kernels import run_kernel
from lfnf.encoder.training.pixel_grids import PixelGrids
from lfnf.encoder.training.products import combine_planes, compute_inner_products
from lfnf.encoder.training.torch_evaluator import TorchEvaluator
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.kernels.fitting.geometry import LossRecord, add_loss_gradients
from lfnf.kernels.fitting.planes import prefilter_planes
from lfnf.kernels.render.records import MAX_LANE_COUNT
from lfnf.program.ops import PlaneTensorIndex, Sample


class GeometryTensors(NamedTuple):
    """The trainable tensors of all layers, or their gradients. The back layer has no coverage."""

    colours: Tensor  # (layers, planes, h, w) of proxies
    flows: Tensor  # (layers, rank, h, w)
    coverages: Tensor  # (layers - 1, 1, h, w)
    colour_weights: Tensor  # (layers, planes, components, rows, cols)
    flow_weights: Tensor  # (rank, 2, rows, cols)

    def create_layers(self, colour_spacing: int) -> tuple[Layer, ...]:
        unit = self.flow_weights.new_ones(1, 1, 1, 1)
        coverages = (PlaneStack(each, unit, model.COVERAGE_SPACING) for each in self.coverages)
        stacks = self.colours, self.colour_weights, self.flows, (None, *coverages)
        return tuple(
            Layer(
                PlaneStack(colour, weights, colour_spacing),
                PlaneStack(flow, self.flow_weights, model.FLOW_SPACING),
                coverage,
            )
            for colour, weights, flow, coverage in zip(*stacks, strict=True)
        )


class _ProxyColourEvaluator(TorchEvaluator):
    """For speed, samples proxy planes before it mixes them, and upsamples only the first."""

    def __init__(
        self,
        tensors: Sequence[Tensor],
        view_positions: Tensor,
        pixel_positions: Tensor,
        proxy_planes: Collection[PlaneTensorIndex],
    ) -> None:
        super().__init__(tensors, view_positions, pixel_positions)
        self._proxy_planes = proxy_planes
        self.positions: dict[Sample, Tensor] = {}

    def sample_planes(self, op: Sample, position: Tensor) -> Tensor:
        self.positions[op] = position.detach()
        if op.planes not in self._proxy_planes:
            return super().sample_planes(op, position)
        planes = self.tensors[op.planes][None]
        if op.spacing > 1:
            samples = self.interpolate_planes(planes, op, position)
        else:
            first, others = planes.split([1, planes.shape[1] - 1], 1)
            groups = [self.interpolate_planes(first, op, position, is_filtered=True)]
            if others.numel():
                groups.append(self.interpolate_planes(others, op, position))
            samples = torch.cat(groups, 1)
        weights = self.get_table_entries(op.weights).mT
        return (weights @ samples.flatten(2)).unflatten(2, samples.shape[2:])

    def compute_strain(self, op: Sample) -> Tensor:
        """Return the squared gradient of the flow that `op` has sampled."""
        position, flows, squares = self.positions[op], self.mix_planes(op), []
        origin = self.create_constant(op.origin)
        corner = ((position - origin) / op.spacing).floor() * op.spacing + origin
        for axis in (0, 1):
            slope_position = position.lerp(corner, self.create_constant(np.eye(2)[axis]))
            slopes = self.interpolate_planes(flows.diff(dim=2 + axis), op, slope_position)
            squares.append(slopes.square().sum(1, keepdim=True))
        return (squares[0] + squares[1]) / op.spacing**2


class TorchLoss:
    """Evaluates the layered program on any device."""

    def __init__(self, views: TrainingViews, frame: PlaneFrame) -> None:
        self._views, self._frame = views, frame

    def filter_colours(self, colours: Tensor) -> None:
        """Prepare the proxies for `add_gradients`, in place. This is its own adjoint."""

    def add_gradients(
        self,
        grids: PixelGrids,
        loss: LossRecord[float],
        values: GeometryTensors,
        gradients: GeometryTensors,
    ) -> None:
        """Add to `gradients` those of the loss of the rays of `grids`."""
        views, targets = self._views, grids.load_components(self._views)[..., : grids.size[1]]
        positions = views.get_view_positions(grids.view_indices), grids.create_positions(views)
        leaves = GeometryTensors(*(tensor.detach().requires_grad_() for tensor in values))
        layers = leaves.create_layers(grids.shrink)
        layered = build_program([x.layout for x in layers], self._frame, views.transform)
        proxy_planes = {op.planes for op in layered.colour_ops}
        evaluator = _ProxyColourEvaluator(layered.bind_tensors(layers), *positions, proxy_planes)
        results = layered.program.evaluate(evaluator, layered.blend)
        error = results[layered.blend] - targets
        ray_losses = (error.square().sum(1, keepdim=True) + loss.knee**2).sqrt() - loss.knee
        total = ray_losses.sum()
        for op, opacity in zip(layered.flow_ops, compute_opacities(layered, results), strict=True):
            total = total + ((ray_losses * opacity).detach() * evaluator.compute_strain(op)).sum()
        terms = torch.autograd.grad(2 * loss.knee * loss.scale * total, leaves, allow_unused=True)
        for gradient, term in zip(gradients, terms, strict=True):
            if term is not None:
                gradient += term


class KernelLoss(TorchLoss):
    """Also skips the layers that a coverage within `LossRecord.snap` of 0 or 1 hides."""

    def filter_colours(self, colours: Tensor) -> None:
        if colours.shape[2:] == self._frame.get_plane_shape(1):
            for plane in colours[:, 0]:
                taps = kernel_arguments.PREFILTER_TAPS
                run_kernel(prefilter_planes, plane, plane, *plane.shape, taps)

    def add_gradients(
        self,
        grids: PixelGrids,
        loss: LossRecord[float],
        values: GeometryTensors,
        gradients: GeometryTensors,
    ) -> None:
        views, indices = self._views, torch.from_numpy(grids.view_indices)
        flow_weights = values.flow_weights.flatten(2)[..., indices].permute(2, 1, 0).flatten(0, 1)
        flows = torch.empty(len(values.flows), len(flow_weights), *values.flows.shape[2:])
        for planes, out in zip(values.flows, flows, strict=True):
            combine_planes(flow_weights, planes, out)
        weights = values.colour_weights.flatten(3)[..., indices].movedim(3, 0).contiguous()
        flow_gradients = torch.zeros_like(flows)
        weight_gradients = torch.zeros(*weights.shape, MAX_LANE_COUNT)
        run_kernel(
            add_loss_gradients,
            kernel_arguments.create_scene_record(
                self._frame, len(flows), views.component_count, grids
            ),
            np.array(loss, np.float32),
            kernel_arguments.COLOUR_KNOTS[: None if grids.shrink == 1 else 0],
            grids.origins.astype(np.float32),
            grids.load_components(views),
            *(flows, values.coverages, values.colours, weights),
            *(flow_gradients, gradients.coverages, gradients.colours, weight_gradients),
            component_count=views.component_count,
        )
        for mixed, planes, out in zip(flow_gradients, values.flows, gradients.flows, strict=True):
            combine_planes(flow_weights.T, mixed, out, accumulates=True)
            products = compute_inner_products(mixed, planes).unflatten(0, (-1, 2))
            gradients.flow_weights.flatten(2).index_add_(2, indices, products.permute(2, 1, 0))
        sums = weight_gradients.sum(4).movedim(0, 3)
        gradients.colour_weights.flatten(3).index_add_(3, indices, sums)
