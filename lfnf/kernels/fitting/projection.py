"""Rendering one view, and projecting its error back onto the layers."""

from typing import NamedTuple

import numpy as np

from lfnf.kernels.emitter.buffers import Allocator, Float32Buffer, Int32Buffer, Int64Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import loop, when
from lfnf.kernels.emitter.functions import call_subroutine
from lfnf.kernels.emitter.values import Value, create_constant, maximum, minimum, where
from lfnf.kernels.fitting.head import HeadEvaluator
from lfnf.kernels.fitting.layers import LayerTracer
from lfnf.kernels.fitting.sampling import (
    create_zeros,
    get_row,
    iterate_selection,
    sample_filtered,
    scatter_bilinear,
    scatter_filtered,
    select_vectors,
)
from lfnf.kernels.render.filters import PREFILTER_RADIUS, ROWS_PER_STEP, apply_prefilter
from lfnf.kernels.render.records import MAX_CHANNELS, MAX_LANE_COUNT, MAX_STRIP_RAYS

PADDING_ROWS = PREFILTER_RADIUS + ROWS_PER_STEP + 1  # that the prefilter reads or writes


class ProjectionRecord[T](NamedTuple):
    density_gain: T
    min_opacity: T  # below it, a vector of rays is not projected onto a layer


class _Planes:
    """Colour planes in the workspace, with padding before and after them."""

    def __init__(self, allocator: Allocator, tracer: LayerTracer, count: Value) -> None:
        padding = PADDING_ROWS * tracer.colour.width + MAX_LANE_COUNT
        self.area = tracer.colour.height * tracer.colour.width
        self._memory = allocator.allocate(
            Float32Buffer, count * self.area + 2 * padding + MAX_LANE_COUNT
        )
        self.samples = self._memory + padding

    def clear(self) -> None:
        for index in loop(0, self._memory.length - MAX_LANE_COUNT, get_lane_count()):
            self._memory[index] = create_zeros()


class _ViewProjector:
    """Emits the stages of one view."""

    def __init__(
        self, tracer: LayerTracer, allocator: Allocator, knots: Float32Buffer, taps: Float32Buffer
    ) -> None:
        self._tracer, self._knots, self._taps = tracer, knots, taps
        self._count = tracer.scene.component_count
        self._sharp = _Planes(allocator, tracer, tracer.scene.layer_count * self._count)
        self._sums = _Planes(allocator, tracer, tracer.scene.layer_count * self._count)
        self._densities = _Planes(allocator, tracer, tracer.scene.layer_count)
        self._area, line_length = self._sharp.area, tracer.colour.width + 2 * MAX_LANE_COUNT
        self._lines = allocator.allocate(Float32Buffer, (ROWS_PER_STEP + 1) * line_length)
        self._gain, self._gradient = tracer.allocate_rows(1), tracer.allocate_rows(MAX_CHANNELS)
        self._selection = allocator.allocate(Int32Buffer, MAX_STRIP_RAYS)

    def _apply_prefilter(self, source: Float32Buffer, target: Float32Buffer, height: Value) -> None:
        """Adjacent rows and planes leak into each other's edges, which no ray samples."""
        width = self._tracer.colour.width
        call_subroutine(
            apply_prefilter, source, target, self._lines, width, 1, height, width, self._taps
        )

    def prefilter_mixtures(self, mixtures: Float32Buffer, layer_stride: Value) -> None:
        for layer in loop(0, self._tracer.scene.layer_count):
            height = self._count * self._tracer.colour.height
            target = self._sharp.samples + layer * self._count * self._area
            self._apply_prefilter(mixtures + layer * layer_stride, target, height)

    def render_strip(self, blend: Float32Buffer) -> None:
        """Add each layer's colour to the rows of `blend`."""
        for layer in loop(0, self._tracer.scene.layer_count):
            rows = self._tracer.get_layer(layer)
            for component in loop(0, self._count):
                plane = self._sharp.samples + (layer * self._count + component) * self._area
                inputs = plane, self._tracer.colour.width, rows.colour_cells, rows.visible
                call_subroutine(
                    sample_filtered, *inputs, rows.colour, self._knots, has_slopes=False
                )
                total = get_row(blend, component)
                for ray in iterate_selection(rows.visible):
                    total[ray] = total.load(ray) + rows.colour.load(ray) * rows.opacity.load(ray)

    def clear_sums(self) -> None:
        self._sums.clear()
        self._densities.clear()

    def scatter_strip(
        self, errors: Float32Buffer, component_stride: Value, ray_count: Value, min_opacity: Value
    ) -> None:
        tracer, width = self._tracer, self._tracer.colour.width
        # Where layers show through each other, each must change more for the blend to follow.
        for ray in iterate_selection(tracer.selection):
            self._gain[ray] = create_zeros() + 1e-20
        for layer in loop(0, tracer.scene.layer_count):
            opacities = tracer.get_layer(layer).opacity
            for ray in iterate_selection(tracer.selection):
                self._gain[ray] = self._gain.load(ray) + opacities.load(ray) * opacities.load(ray)
        for layer in loop(0, tracer.scene.layer_count):
            rows = tracer.get_layer(layer)
            select_vectors(rows.opacity, min_opacity, ray_count, self._selection)
            for ray in iterate_selection(self._selection):
                factor = rows.opacity.load(ray) * (1 / self._gain.load(ray))
                for component in loop(0, self._count):
                    error = (errors + component * component_stride).load(ray)
                    get_row(self._gradient, component)[ray] = error * factor
            sums = self._sums.samples + layer * self._count * self._area
            arguments = width, rows.colour_cells, self._selection
            call_subroutine(
                scatter_filtered,
                sums,
                *arguments,
                self._gradient,
                self._knots,
                self._count,
                self._area,
            )
            densities = self._densities.samples + layer * self._area
            call_subroutine(scatter_bilinear, densities, *arguments, rows.opacity, has_slopes=False)

    def store_gradients(
        self, out: Float32Buffer, layer_stride: Value, densities: Float32Buffer, gain: Value
    ) -> None:
        area, lane_count = self._area, get_lane_count()
        for layer in loop(0, self._tracer.scene.layer_count):
            sums = self._sums.samples + layer * self._count * area
            self._apply_prefilter(
                sums, self._sharp.samples, self._count * self._tracer.colour.height
            )
            source, totals = self._densities.samples + layer * area, densities + layer * area
            for start, stop, size in (
                (0, area & -lane_count, lane_count),
                (area & -lane_count, area, 1),
            ):
                for index in loop(start, stop, size):
                    density = source.load(index, size)
                    with when(densities.length > 0):
                        totals[index] = minimum(density, 1)
                    factor = 1 / maximum((density - 1) * gain + 1, 1)
                    for component in loop(0, self._count):
                        gradient = (self._sharp.samples + component * area).load(index, size)
                        (out + (layer * layer_stride + component * area))[index] = gradient * factor


def project_view(
    record: Int64Buffer,
    projection_record: Float32Buffer,
    knots: Float32Buffer,
    prefilter_taps: Float32Buffer,
    flows: Float32Buffer,
    coverages: Float32Buffer,
    mixtures: Float32Buffer,
    first_mixture: Value,
    layer_stride: Value,
    flat_colour: Float32Buffer,
    feature_lattice: Int64Buffer,
    head_widths: Int64Buffer,
    head_parameters: Float32Buffer,
    head_features: Float32Buffer,
    errors: Float32Buffer,
    head_inputs: Float32Buffer,
    densities: Float32Buffer,
    is_fitted: Value,
    workspace: Float32Buffer,
) -> None:
    """Subtract the rendered view from `errors`, which is (components, height, row stride).

    Each layer's (components, h, w) lie `layer_stride` apart in `mixtures`, which has room for the
    prefilter around them. If `is_fitted`, they are replaced by the projections. `flat_colour`, in
    the layout of `errors`, is added to the blend. `head_inputs` receives the blend and the
    coverages, and `densities` each texel's density, up to 1. Each of these three may be empty.
    """
    allocator = Allocator(workspace)
    tracer = LayerTracer(record, allocator, has_slopes=False)
    head = HeadEvaluator(feature_lattice, head_widths, head_parameters, head_features, allocator)
    projector = _ViewProjector(tracer, allocator, knots, prefilter_taps)
    settings = ProjectionRecord(projection_record[0], projection_record[1])
    scene, inputs, zero = tracer.scene, head.activations, create_constant(0, np.float32)
    count, stride = scene.component_count, scene.height * tracer.row_stride
    projector.prefilter_mixtures(mixtures + first_mixture, layer_stride)
    with when(is_fitted != 0):
        projector.clear_sums()
    for y in loop(0, scene.height):
        for x, ray_count in tracer.iterate_strips():
            pixel, first = (y.astype(np.float32), x.astype(np.float32)), y * tracer.row_stride + x
            tracer.trace_strip(*pixel, ray_count, flows, coverages, zero, zero - 1)
            for component in loop(0, count):
                row = get_row(inputs, component)
                for ray in iterate_selection(tracer.selection):
                    row[ray] = create_zeros()
                for ray in loop(0, where(flat_colour.length > 0, ray_count, 0), get_lane_count()):
                    row[ray] = (flat_colour + (component * stride + first)).load(ray)
            projector.render_strip(inputs)
            for layer in loop(1, scene.layer_count):
                coverage, row = tracer.get_layer(layer).coverage, get_row(inputs, count + layer - 1)
                for ray in iterate_selection(tracer.selection):
                    row[ray] = coverage.load(ray)
            for index in loop(0, head_inputs.length // stride):
                for ray in iterate_selection(tracer.selection):
                    (head_inputs + (index * stride + first))[ray] = get_row(inputs, index).load(ray)
            with when(head.dense_count > 0):
                head.evaluate_strip(tracer.pixels, tracer.selection)
            for component in loop(0, count):
                line = errors + (component * stride + first)
                for ray in iterate_selection(tracer.selection):
                    correction = where(
                        head.dense_count > 0, get_row(head.output, component).load(ray), 0
                    )
                    line[ray] = line.load(ray) - get_row(inputs, component).load(ray) - correction
            with when(is_fitted != 0):
                projector.scatter_strip(errors + first, stride, ray_count, settings.min_opacity)
    with when(is_fitted != 0):
        out = mixtures + first_mixture
        projector.store_gradients(out, layer_stride, densities, settings.density_gain)
