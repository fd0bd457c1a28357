"""The gradient of the loss of the geometry fit. A strip goes forward and back within the cache."""

from typing import NamedTuple

import numpy as np

from lfnf.kernels.emitter.buffers import Allocator, Float32Buffer, Int64Buffer
from lfnf.kernels.emitter.control import Variable, loop, when
from lfnf.kernels.emitter.functions import call_subroutine
from lfnf.kernels.emitter.values import Value, call_intrinsic, create_constant, where
from lfnf.kernels.fitting.layers import LayerRows, LayerTracer
from lfnf.kernels.fitting.sampling import (
    create_zeros,
    get_row,
    iterate_selection,
    load_rows,
    sample_bilinear,
    sample_filtered,
    scatter_bilinear,
    scatter_filtered,
    store_rows,
)
from lfnf.kernels.render.records import MAX_LANE_COUNT
from lfnf.kernels.render.sampling import sum_products


class LossRecord[T](NamedTuple):
    knee: T  # the error at which the loss turns from quadratic to linear
    scale: T  # of each ray's loss
    snap: T  # a coverage this near to 0 or 1 becomes that, so that hidden layers are skipped


class _LossEmitter:
    """Emits the stages of one strip."""

    def __init__(
        self,
        tracer: LayerTracer,
        loss: LossRecord[Value],
        knots: Float32Buffer,
        plane_count: Value,
        component_count: int,
    ) -> None:
        self._tracer, self._loss, self._knots = tracer, loss, knots
        self._plane_count, self._component_count = plane_count, component_count
        self._samples = tracer.allocate_rows(3 * tracer.scene.layer_count * plane_count)
        self._error = tracer.allocate_rows(component_count)  # later the loss's gradient
        self._strain_weight = tracer.allocate_rows(1)
        self._behind = tracer.allocate_rows(1)  # the gradient times the blend of farther layers
        self._position_gradient = tracer.allocate_rows(2)  # later that of the first iteration
        self._gradient = tracer.allocate_rows(3)  # of the sample that is being scattered

    def _get_sample(self, layer: Value, plane: Value) -> Float32Buffer:
        return get_row(self._samples, 3 * (layer * self._plane_count + plane))

    def _get_colour_plane(
        self, colours: Float32Buffer, layer: Value, plane: Value
    ) -> Float32Buffer:
        lattice = self._tracer.colour
        return colours + (layer * self._plane_count + plane) * lattice.height * lattice.width

    def _load_weights(self, weights: Float32Buffer, layer: Value, plane: Value) -> list[Value]:
        first = (layer * self._plane_count + plane) * self._component_count
        return [weights[first + index] for index in range(self._component_count)]

    def _is_filtered(self, plane: Value) -> Value:
        return (plane == 0) & (self._knots.length > 0)

    def load_targets(self, targets: Float32Buffer, component_stride: Value) -> None:
        for ray in iterate_selection(self._tracer.selection):
            planes = (targets + n * component_stride for n in range(self._component_count))
            store_rows(self._error, ray, [-plane.load(ray) for plane in planes])

    def add_colour(self, layer: Value, colours: Float32Buffer, weights: Float32Buffer) -> None:
        rows, count = self._tracer.get_layer(layer), self._component_count
        for ray in iterate_selection(rows.visible):
            store_rows(rows.colour, ray, [create_zeros()] * count)
        for plane in loop(0, self._plane_count):
            sample, source = (
                self._get_sample(layer, plane),
                self._get_colour_plane(colours, layer, plane),
            )
            arguments = source, self._tracer.colour.width, rows.colour_cells, rows.visible, sample
            with when(self._is_filtered(plane)):
                call_subroutine(sample_filtered, *arguments, self._knots, has_slopes=True)
            with when(~self._is_filtered(plane)):
                call_subroutine(sample_bilinear, *arguments, has_slopes=True)
            factors = self._load_weights(weights, layer, plane)
            for ray in iterate_selection(rows.visible):
                value = sample.load(ray)
                pairs = zip(load_rows(rows.colour, ray, count), factors, strict=True)
                store_rows(rows.colour, ray, [total + value * factor for total, factor in pairs])
        for ray in iterate_selection(rows.visible):
            opacity, colour = rows.opacity.load(ray), load_rows(rows.colour, ray, count)
            pairs = zip(load_rows(self._error, ray, count), colour, strict=True)
            store_rows(self._error, ray, [error + opacity * value for error, value in pairs])

    def differentiate_error(self) -> None:
        knee, scale = self._loss.knee, 2 * self._loss.knee * self._loss.scale
        spacing = self._tracer.flow.spacing.astype(np.float32)
        strain_scale = 2 * scale * (1 / (spacing * spacing))
        for ray in iterate_selection(self._tracer.selection):
            errors = load_rows(self._error, ray, self._component_count)
            length = call_intrinsic("sqrt", sum_products(errors, errors) + knee * knee)
            factor = scale * (1 / length)
            store_rows(self._error, ray, [error * factor for error in errors])
            self._strain_weight[ray] = (length - knee) * strain_scale
            self._behind[ray] = create_zeros()

    def _add_position_gradient(
        self, ray: Value, gradient: Value, sample: Float32Buffer, scale: Value
    ) -> None:
        totals, slopes = load_rows(self._position_gradient, ray, 2), load_rows(sample, ray, 3)[1:]
        pairs = zip(totals, slopes, strict=True)
        store_rows(self._position_gradient, ray, [t + gradient * scale * s for t, s in pairs])

    def differentiate_colour(
        self,
        layer: Value,
        weights: Float32Buffer,
        colour_gradients: Float32Buffer,
        weight_gradients: Float32Buffer,
    ) -> None:
        rows, lattice, zeros = self._tracer.get_layer(layer), self._tracer.colour, create_zeros()
        scale = 1 / lattice.spacing.astype(np.float32)
        for ray in iterate_selection(rows.visible):
            store_rows(self._position_gradient, ray, [zeros] * 2)
        for plane in loop(0, self._plane_count):
            sample, factors = (
                self._get_sample(layer, plane),
                self._load_weights(weights, layer, plane),
            )
            totals = [Variable(zeros) for _ in factors]
            for ray in iterate_selection(rows.visible):
                errors, opacity = load_rows(self._error, ray, len(factors)), rows.opacity.load(ray)
                self._gradient[ray] = gradient = sum_products(errors, factors) * opacity
                self._add_position_gradient(ray, gradient, sample, scale)
                value = sample.load(ray) * opacity
                for total, error in zip(totals, errors, strict=True):
                    total.value += value * error
            first = (layer * self._plane_count + plane) * len(factors)
            for index, total in enumerate(totals):
                sums = weight_gradients + (first + index) * MAX_LANE_COUNT
                sums[0] = sums.load(0) + total.value
            target = self._get_colour_plane(colour_gradients, layer, plane)
            arguments = target, lattice.width, rows.colour_cells, rows.visible, self._gradient
            with when(self._is_filtered(plane)):
                call_subroutine(scatter_filtered, *arguments, self._knots, 1, 0)
            with when(~self._is_filtered(plane)):
                call_subroutine(scatter_bilinear, *arguments, has_slopes=False)

    def differentiate_coverage(self, layer: Value, gradients: Float32Buffer) -> None:
        """Call this for each layer from back to front, after `differentiate_colour`."""
        rows, lattice = self._tracer.get_layer(layer), self._tracer.coverage
        for ray in iterate_selection(rows.visible):
            pair = (load_rows(x, ray, self._component_count) for x in (self._error, rows.colour))
            own, behind = sum_products(*pair) * rows.opacity.load(ray), self._behind.load(ray)
            self._gradient[ray] = own - rows.coverage.load(ray) * (own + behind)
            self._behind[ray] = own + behind
        with when(layer > 0):
            scale = 1 / lattice.spacing.astype(np.float32)
            for ray in iterate_selection(rows.visible):
                self._add_position_gradient(ray, self._gradient.load(ray), rows.logit, scale)
            target = gradients + (layer - 1) * lattice.height * lattice.width
            arguments = target, lattice.width, rows.coverage_cells, rows.visible, self._gradient
            call_subroutine(scatter_bilinear, *arguments, has_slopes=False)

    def _mask_clamped(self, gradient: Value, displacement: Value, axis: int) -> Value:
        return where(abs(displacement) < self._tracer.reach[axis], gradient, 0)

    def differentiate_flow(self, rows: LayerRows, gradients: Float32Buffer) -> None:
        lattice = self._tracer.flow
        planes = gradients, gradients + lattice.height * lattice.width
        for axis, plane in enumerate(planes):
            totals = get_row(self._position_gradient, axis)
            for ray in iterate_selection(rows.visible):
                value, *slopes = load_rows(get_row(rows.flow, 3 * axis), ray, 3)
                totals[ray] = gradient = self._mask_clamped(totals.load(ray), value, axis)
                weight = self._strain_weight.load(ray) * rows.opacity.load(ray)
                store_rows(self._gradient, ray, [gradient, *(weight * slope for slope in slopes)])
            arguments = plane, lattice.width, rows.flow_cells, rows.visible, self._gradient
            call_subroutine(scatter_bilinear, *arguments, has_slopes=True)
        scale = 1 / lattice.spacing.astype(np.float32)
        for ray in iterate_selection(rows.visible):
            second, flow = load_rows(self._position_gradient, ray, 2), load_rows(rows.flow, ray, 6)
            first = [
                self._mask_clamped(sum_products(second, flow[1 + axis :: 3]) * scale, value, axis)
                for axis, value in enumerate(load_rows(rows.first_flow, ray, 2))
            ]
            store_rows(self._position_gradient, ray, first)
        for axis, plane in enumerate(planes):
            arguments = (
                plane,
                lattice.width,
                self._tracer.pixel_cells,
                rows.visible,
                get_row(self._position_gradient, axis),
            )
            call_subroutine(scatter_bilinear, *arguments, has_slopes=False)


def add_loss_gradients(
    record: Int64Buffer,
    loss_record: Float32Buffer,
    knots: Float32Buffer,
    origins: Float32Buffer,
    targets: Float32Buffer,
    flows: Float32Buffer,
    coverages: Float32Buffer,
    colours: Float32Buffer,
    weights: Float32Buffer,
    flow_gradients: Float32Buffer,
    coverage_gradients: Float32Buffer,
    colour_gradients: Float32Buffer,
    weight_gradients: Float32Buffer,
    workspace: Float32Buffer,
    *,
    component_count: int,
) -> None:
    """Add the gradients for a grid of rays in each view, from its (y, x) in `origins` on.

    `targets` is (views, components, height, row stride), `flows` is (layers, views, 2, h, w),
    `colours` is (layers, planes, h, w), and `weights` is (views, layers, planes, components). A
    weight's gradient is the sum of MAX_LANE_COUNT elements. Plane 0 is filtered if there are
    `knots`. Views are the inner loop, as their rays are near each other on the planes.
    """
    tracer = LayerTracer(record, Allocator(workspace), has_slopes=True)
    loss = LossRecord(*(loss_record[index] for index in range(len(LossRecord._fields))))
    scene, view_count = tracer.scene, origins.length // 2
    flow_area, zero = tracer.flow.height * tracer.flow.width, create_constant(0, np.float32)
    weight_count = weights.length // view_count
    plane_count = weight_count // (scene.layer_count * component_count)
    emitter = _LossEmitter(tracer, loss, knots, plane_count, component_count)
    for row in loop(0, scene.height):
        for first, ray_count in tracer.iterate_strips():
            for view in loop(0, view_count):
                y, x = (
                    origins[2 * view + axis] + (index * scene.pixel_stride).astype(np.float32)
                    for axis, index in enumerate((row, first))
                )
                first_flow, view_weights = view * 2 * flow_area, weights + view * weight_count
                tracer.trace_strip(y, x, ray_count, flows + first_flow, coverages, loss.snap, zero)
                first_target = (
                    view * component_count * scene.height + row
                ) * tracer.row_stride + first
                emitter.load_targets(targets + first_target, scene.height * tracer.row_stride)
                for layer in loop(0, scene.layer_count):
                    emitter.add_colour(layer, colours, view_weights)
                emitter.differentiate_error()
                for layer in loop(0, scene.layer_count):
                    sums = weight_gradients + view * weight_count * MAX_LANE_COUNT
                    emitter.differentiate_colour(layer, view_weights, colour_gradients, sums)
                    emitter.differentiate_coverage(layer, coverage_gradients)
                    layer_gradients = flow_gradients + (
                        first_flow + layer * view_count * 2 * flow_area
                    )
                    emitter.differentiate_flow(tracer.get_layer(layer), layer_gradients)
