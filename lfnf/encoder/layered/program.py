"""The ray program of the layered model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lfnf.coding.codebooks import Signed
from lfnf.common.array_types import Array, Floats
from lfnf.encoder.layered import model
from lfnf.encoder.layered.model import HeadParameters, Layer, LayerLayout, PlaneFrame
from lfnf.encoder.training.colour_transform import ColourTransform
from lfnf.encoder.training.devices import upload_floats
from lfnf.program import ops
from lfnf.program.builder import ProgramBuilder
from lfnf.program.graph import Program

FIXED_POINT_ITERATIONS = 2  # a third costs the decoder a fifth more, and flow adapts to two


@dataclass(frozen=True)
class LayeredProgram:
    """A program, with the values that the fits read. Tuples of layers run from back to front."""

    program: Program
    tensor_names: tuple[str, ...]
    constants: dict[str, Floats]  # the tensors that are not fitted
    colour_ops: tuple[ops.Sample, ...]
    flow_ops: tuple[ops.Sample, ...]  # the last iteration of each layer that has flow
    coverages: tuple[ops.ValueIndex | None, ...]
    blend: ops.ValueIndex
    head_inputs: tuple[ops.ValueIndex, ...]  # the blend and the coverages
    components: ops.ValueIndex  # the blend plus the head's correction, before the colour transform

    def bind_tensors(
        self, layers: Sequence[Layer], head: HeadParameters | None = None
    ) -> list[Tensor]:
        """Return the program's tensors in order, for `TorchEvaluator`."""
        device = layers[0].colour.planes.device
        tensors = model.name_layer_tensors(layers) | (head.name_tensors() if head else {})
        tensors |= {name: upload_floats(array, device) for name, array in self.constants.items()}
        return [tensors[name] for name in self.tensor_names]


def compute_opacities(layered: LayeredProgram, values: Sequence[Tensor]) -> list[Tensor]:
    """Return each layer's (views, 1, h, w) factor in the blend, from the program's `values`."""
    transmission, opacities = torch.ones_like(values[layered.blend][:, :1]), list[Tensor]()
    for coverage in reversed(layered.coverages):
        opacities.append(transmission if coverage is None else transmission * values[coverage])
        if coverage is not None:
            transmission = transmission - opacities[-1]
    return opacities[::-1]


class _LayeredBuilder(ProgramBuilder):
    def __init__(self, frame: PlaneFrame) -> None:
        super().__init__()
        self._frame = frame
        self.constants: dict[str, Floats] = {}

    def define_constant(self, name: str, values: ArrayLike) -> str:
        self.constants[name] = np.asarray(values, np.float32)
        return name

    def create_sample(
        self,
        planes: str,
        weights: str,
        spacing: int,
        displacement: ops.ValueIndex | None,
        is_filtered: bool = False,
    ) -> ops.Sample:
        top, left = self._frame.margin
        return ops.Sample(
            planes=self.reference_planes(planes),
            weights=self.reference_small(weights),
            displacement=displacement,
            reach=(0, 0) if displacement is None else self._frame.reach,
            origin=(Signed(-top), Signed(-left)),
            spacing=spacing,
            taps=tuple(map(Signed, model.COLOUR_TAPS)) if is_filtered else (),
            prefilter=tuple(map(Signed, model.COLOUR_PREFILTER)) if is_filtered else (),
        )

    def add_sample(
        self, planes: str, weights: str, spacing: int, displacement: ops.ValueIndex | None
    ) -> ops.ValueIndex:
        return self.add_op(self.create_sample(planes, weights, spacing, displacement))

    def add_composite(
        self, back: ops.ValueIndex | None, front: ops.ValueIndex, coverage: ops.ValueIndex | None
    ) -> ops.ValueIndex:
        if back is None:
            return front
        if coverage is None:
            return self.add_op(ops.Add(back, front))
        return self.add_op(ops.Blend(back, front, coverage))

    def add_table(self, name: str) -> ops.ValueIndex:
        return self.add_op(ops.Table(self.reference_small(name)))

    def add_dense(self, x: ops.ValueIndex, matrix: str, bias: str | None) -> ops.ValueIndex:
        bias_index = None if bias is None else self.reference_small(bias)
        return self.add_op(ops.Dense(x, self.reference_small(matrix), bias_index))


def _add_head(
    builder: _LayeredBuilder, inputs: Sequence[ops.ValueIndex], dense_count: int
) -> ops.ValueIndex:
    """Add the head, and return the first of `inputs`, the blend, with its correction."""
    features = builder.add_sample(
        model.HEAD_FEATURES, model.HEAD_FEATURE_WEIGHTS, model.FEATURE_SPACING, None
    )
    x = builder.add_op(ops.Concatenate((*inputs, features)))
    x = builder.add_op(ops.Multiply(x, builder.add_table(model.HEAD_INPUT_GAINS)))
    for index in range(dense_count):
        if index:
            x = builder.add_op(ops.Activate(x, ops.Function.RELU))
        matrix, bias = map(builder.reference_small, model.get_dense_names(index))
        x = builder.add_op(ops.Dense(x, matrix, bias))
    return builder.add_op(ops.Add(inputs[0], x))


def _add_output_transform(
    builder: _LayeredBuilder, components: ops.ValueIndex, transform: ColourTransform
) -> ops.ValueIndex:
    """Add the operations from `components` to the source's channels, and return those."""

    def add_dense(name: str, matrix: Array, bias: Array) -> ops.ValueIndex:
        bias_name = builder.define_constant(f"{name}.bias", bias) if bias.any() else None
        matrix_name = builder.define_constant(f"{name}.matrix", matrix)
        return builder.add_dense(components, matrix_name, bias_name)

    colour, curve = components, transform.tone.working
    is_alpha = np.arange(len(transform.to_channels)) >= transform.colour_channel_count
    gains = np.where(is_alpha, 1, curve.white ** (1 / curve.gamma))
    matrix = transform.to_channels * gains[:, None]
    if len(matrix) > 1 or curve.white != 1:
        colour = add_dense("output", matrix, is_alpha & transform.is_opaque)
    if curve.gamma == 2:
        factor = colour
        if is_alpha.any():
            factor = add_dense("output_factor", matrix * ~is_alpha[:, None], is_alpha)
        colour = builder.add_op(ops.Multiply(colour, factor))
    if transform.is_blank.any():
        mask = builder.add_table(builder.define_constant("blank.mask", ~transform.is_blank[None]))
        colour = builder.add_op(ops.Multiply(colour, mask))
    if transform.blank_colours.any():
        name = builder.define_constant("blank.colours", transform.blank_colours)
        colour = builder.add_op(ops.Add(colour, builder.add_table(name)))
    return colour


def build_program(
    layouts: Sequence[LayerLayout],
    frame: PlaneFrame,
    transform: ColourTransform,
    head_dense_count: int = 0,
    disparity_scale: float = 1.0,
) -> LayeredProgram:
    """Return the program for layers that run from back to front.

    There is no head if `head_dense_count` is 0. `disparity_scale` converts plane 0 of the flow to
    pixels per view.
    """
    builder = _LayeredBuilder(frame)
    colour_ops, flow_ops, coverages = [], [], []
    blend = disparity = None
    for index, layout in enumerate(layouts):
        names, has_flow = model.get_layer_names(index), layout.flow_rank > 0
        displacement = coverage = None
        for _ in range(FIXED_POINT_ITERATIONS if has_flow else 0):
            flow_op = builder.create_sample(
                names.flow_planes, model.FLOW_WEIGHTS, model.FLOW_SPACING, displacement
            )
            displacement = builder.add_op(flow_op)
        if layout.has_coverage:
            logit = builder.add_sample(
                names.coverage_planes, model.COVERAGE_WEIGHTS, model.COVERAGE_SPACING, displacement
            )
            coverage = builder.add_op(ops.Activate(logit, ops.Function.SIGMOID))
        colour_op = builder.create_sample(
            names.colour_planes, names.colour_weights, layout.colour_spacing, displacement, has_flow
        )
        blend = builder.add_composite(blend, builder.add_op(colour_op), coverage)
        if has_flow:
            flow_ops.append(flow_op)
            selector = disparity_scale * np.eye(layout.flow_rank, 1)[..., None, None]
            weights = builder.define_constant("disparity.weights", selector)
            plane = builder.add_sample(names.flow_planes, weights, model.FLOW_SPACING, displacement)
            disparity = builder.add_composite(disparity, plane, coverage)
        colour_ops.append(colour_op)
        coverages.append(coverage)
    assert blend is not None

    head_inputs = (blend, *(coverage for coverage in coverages if coverage is not None))
    components = _add_head(builder, head_inputs, head_dense_count) if head_dense_count else blend
    colour = _add_output_transform(builder, components, transform)
    return LayeredProgram(
        program=builder.build_program(colour, disparity),
        tensor_names=builder.tensor_names,
        constants=builder.constants,
        colour_ops=tuple(colour_ops),
        flow_ops=tuple(flow_ops),
        coverages=tuple(coverages),
        blend=blend,
        head_inputs=head_inputs,
        components=components,
    )
