"""The fura network as a ray program, its initial tensors, and its evaluation in torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched

import torch
import torch.nn.functional as F
from torch import Tensor

from lfnf.encoder.network.float_model import FloatModel, Network, TensorSpec
from lfnf.encoder.training.torch_evaluator import TorchEvaluator
from lfnf.program import ops
from lfnf.program.builder import ProgramBuilder
from lfnf.program.graph import Program

GEGENBAUER_ALPHA = 0.5
ANGULAR_ORDERS = 16
SPATIAL_ORDERS = 240
OMEGA = 30.0  # multiplies the input of each sine; it is folded into the weights and the biases
LAYER_NORM_EPSILON = 1e-5
INPUT_AXES = (1, 0, 2, 3)  # col, row, y, x
MULTIPLY_ADDS_PER_UNIT = 150  # the equivalent cost of a unit's sine and normalisation
# Adam's rate for a network of this size. Larger networks need a lower one.
REFERENCE_LEARNING_RATE = 2e-3
REFERENCE_WIDTH = 64
REFERENCE_DEPTH = 4
SINE_LAYER_ROLES = ("matrix", "bias", "gain", "shift")


def create_embedding(
    axis: int, scale: float, offset: float, orders: int | None = None
) -> ops.Embed:
    default_orders = ANGULAR_ORDERS if axis < 2 else SPATIAL_ORDERS
    return ops.Embed(axis, orders or default_orders, GEGENBAUER_ALPHA, scale, offset)


def create_embeddings(shape: Sequence[int]) -> tuple[ops.Embed, ...]:
    """Map each coordinate to -0.5..0.5. An axis of size 1 is omitted."""
    axes = [axis for axis in INPUT_AXES if shape[axis] > 1] or [0]
    return tuple(create_embedding(axis, 1 / max(shape[axis] - 1, 1), -0.5) for axis in axes)


def _get_tensor_name(layer_index: int, role: str) -> str:
    return f"layer{layer_index}.{role}"


@dataclass(frozen=True)
class Architecture:
    """Sine layers, each with a LayerNorm and all but the first residual, then a linear layer."""

    shape: tuple[int, ...]  # of the light field
    embeddings: tuple[ops.Embed, ...]
    width: int
    depth: int  # the number of sine layers
    is_residual: bool = True

    @cached_property
    def tensor_specs(self) -> tuple[TensorSpec, ...]:
        rate = REFERENCE_LEARNING_RATE * min(REFERENCE_WIDTH / self.width, 1.5)
        rate *= min(REFERENCE_DEPTH / self.depth, 1.5)
        specs = []
        for index in range(self.depth + 1):
            is_sine = index < self.depth
            input_count = self.width if index else sum(op.orders for op in self.embeddings)
            output_count = self.width if is_sine else self.shape[4]
            for role in SINE_LAYER_ROLES if is_sine else ("matrix", "bias"):
                is_matrix = role == "matrix"
                shape = (output_count, input_count) if is_matrix else (output_count,)
                gain = OMEGA if is_sine and role in ("matrix", "bias") else 1
                name = _get_tensor_name(index, role)
                specs.append(TensorSpec(name, shape, is_matrix, gain * rate))
        return tuple(specs)

    @property
    def weight_count(self) -> int:
        return sum(math.prod(spec.shape) for spec in self.tensor_specs)

    @property
    def training_multiply_adds(self) -> int:
        """For one ray's forward pass."""
        return self.width * ((self.depth - 1) * self.width + self.depth * MULTIPLY_ADDS_PER_UNIT)

    @cached_property
    def program(self) -> Program:
        builder = ProgramBuilder()
        x = builder.add_op(ops.Concatenate(tuple(map(builder.add_op, self.embeddings))))

        def reference_tensors(layer_index: int, roles: Sequence[str]) -> list[ops.SmallTensorIndex]:
            return [builder.reference_small(_get_tensor_name(layer_index, role)) for role in roles]

        for index in range(self.depth):
            matrix, bias, gain, shift = reference_tensors(index, SINE_LAYER_ROLES)
            phase = builder.add_op(ops.Dense(x, matrix, bias))
            sine = builder.add_op(ops.Activate(phase, ops.Function.SIN))
            x = builder.add_op(ops.Add(x, sine)) if index and self.is_residual else sine
            x = builder.add_op(ops.LayerNorm(x, gain, shift, LAYER_NORM_EPSILON))
        matrix, bias = reference_tensors(self.depth, ("matrix", "bias"))
        return builder.build_program(builder.add_op(ops.Dense(x, matrix, bias)))

    def create_initial_tensors(self, seed: int) -> list[Tensor]:
        generator, tensors = torch.Generator().manual_seed(seed), []

        def sample_uniform(shape: tuple[int, ...], bound: float) -> Tensor:
            return (2 * torch.rand(shape, generator=generator) - 1) * bound

        for index, spec in enumerate(spec for spec in self.tensor_specs if spec.is_shared):
            output_count, input_count = spec.shape
            bound = math.sqrt(6 / input_count) if index else OMEGA / input_count
            if index == self.depth:
                tensors.append(sample_uniform(spec.shape, bound / OMEGA))
                tensors.append(torch.full((output_count,), 0.5))
            else:
                tensors.append(sample_uniform(spec.shape, bound))
                tensors.append(sample_uniform((output_count,), math.pi))
                tensors += [torch.ones(output_count), torch.zeros(output_count)]
        return tensors

    def create_model(self, tensors: Sequence[Tensor], device: torch.device) -> FloatModel:
        name, evaluator = f"{self.width}x{self.depth}", RayEvaluator(self, device)
        network = Network(
            name, self.program, self.tensor_specs, evaluator, self.training_multiply_adds
        )
        return FloatModel(network, tuple(tensor.to(device) for tensor in tensors))


class RayEvaluator:
    """Evaluates the network on (n, 4) integer rays, to give (n, channels), by fused operations."""

    def __init__(self, architecture: Architecture, device: torch.device) -> None:
        self._architecture = architecture
        self._embedding_tables = []
        for op in architecture.embeddings:
            coordinates = torch.arange(architecture.shape[op.axis], device=device)
            pairs = coordinates[:, None].expand(-1, 2)
            evaluator = TorchEvaluator([], pairs, pairs.float()[..., None, None])
            self._embedding_tables.append(op.evaluate(evaluator, []).flatten(1))

    def __call__(self, tensors: Sequence[Tensor], rays: Tensor) -> Tensor:
        # The first layer is linear in each coordinate's embedding, so it is a sum of table rows.
        architecture, embeddings = self._architecture, self._architecture.embeddings
        matrices, phase = tensors[0].split([op.orders for op in embeddings], 1), tensors[1]
        for op, table, matrix in zip(embeddings, self._embedding_tables, matrices, strict=True):
            phase = phase + F.embedding(rays[:, op.axis], table @ matrix.T)
        x = None
        for gain, shift, matrix, bias in batched(tensors[2:], len(SINE_LAYER_ROLES), strict=True):
            x = x + phase.sin() if x is not None and architecture.is_residual else phase.sin()
            x = F.layer_norm(x, gain.shape, gain, shift, LAYER_NORM_EPSILON)
            phase = F.linear(x, matrix, bias)
        return phase
