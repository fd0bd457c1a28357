"""The operations on symbols, with the names and the parameters of torch's `aten` library."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfnf.encoder.importers.tracing.tracer import (
    Elements,
    Tracer,
    UnsupportedOperationError,
    has_symbols,
)
from lfnf.program.ops import Function

MAX_ADDED_TERMS = 8  # of a sum; more are added by a matrix
MAX_EXPONENT = 16
_BILINEAR, _ZEROS, _BORDER = 0, 0, 1  # the modes of `grid_sampler`

type Operand = Tensor | float


def _require_constant(*values: object) -> None:
    if has_symbols(values):
        raise UnsupportedOperationError("an operand that must be constant depends on the rays")


def _to_array(constant: Tensor | None, default: float, length: int) -> Any:
    _require_constant(constant)
    return np.full(length, float(default)) if constant is None else constant.double().numpy()


class SymbolicOperations:
    """Each public method is an operation of which at least one operand has symbols."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def _apply_node(self, kind: str, operands: Sequence[Tensor], *options: object) -> Tensor:
        def add_node(*elements: Elements) -> Elements:
            inputs = [self._tracer.create_value(each) for each in elements]
            node = self._tracer.add_node(kind, len(elements[0].nodes), inputs, options=options)
            return self._tracer.get_elements(node)

        return self._tracer.map_entries(add_node, *operands)

    def _transform(self, x: Tensor, scale: Operand, offset: Operand) -> Tensor:
        """Return `x * scale + offset`. That adds no node until the result is needed."""
        constants = (torch.as_tensor(each, dtype=torch.float64) for each in (scale, offset))
        return self._tracer.map_entries(
            lambda a, b, c: a.transform(b.offsets, c.offsets), x, *constants
        )

    def _combine(self, kind: str, a: Any, b: Any) -> Tensor:
        if has_symbols(a) and has_symbols(b):
            return self._apply_node(kind, (a, b))
        x, constant = (a, b) if has_symbols(a) else (b, a)
        return self._transform(x, *((1, constant) if kind == "add" else (constant, 0)))

    def mul(self, x: Operand, other: Operand) -> Any:
        return self._combine("multiply", x, other) if has_symbols([x, other]) else x * other

    def add(self, x: Operand, other: Operand, alpha: float = 1) -> Tensor:
        return self._combine("add", x, self.mul(other, alpha))

    def sub(self, x: Operand, other: Operand, alpha: float = 1) -> Tensor:
        return self.add(x, other, -alpha)

    def rsub(self, x: Operand, other: Operand, alpha: float = 1) -> Tensor:
        return self.add(other, x, -alpha)

    def neg(self, x: Tensor) -> Tensor:
        return self.mul(x, -1)

    def div(self, x: Tensor, other: Operand, rounding_mode: str | None = None) -> Tensor:
        _require_constant(other)
        if rounding_mode:
            raise UnsupportedOperationError("it rounds")
        return self.mul(x, 1 / torch.as_tensor(other, dtype=torch.float64))

    def pow(self, x: Tensor, exponent: Operand) -> Tensor:
        if torch.as_tensor(exponent).numel() > 1 or float(exponent) not in range(
            1, MAX_EXPONENT + 1
        ):
            raise UnsupportedOperationError(
                f"the exponent must be an integer from 1 to {MAX_EXPONENT}"
            )
        return reduce(self.mul, [x] * int(exponent))

    def square(self, x: Tensor) -> Tensor:
        return self.mul(x, x)

    def lerp(self, start: Tensor, end: Tensor, weight: Operand) -> Tensor:
        _require_constant(weight)
        return self.add(self.mul(start, 1 - weight), self.mul(end, weight))

    def relu(self, x: Tensor) -> Tensor:
        return self._apply_node("activate", [x], Function.RELU)

    def sin(self, x: Tensor) -> Tensor:
        return self._apply_node("activate", [x], Function.SIN)

    def sigmoid(self, x: Tensor) -> Tensor:
        return self._apply_node("activate", [x], Function.SIGMOID)

    def erf(self, x: Tensor) -> Tensor:
        return self._apply_node("activate", [x], Function.ERF)

    def softplus(self, x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
        return self.div(self._apply_node("activate", [self.mul(x, beta)], Function.SOFTPLUS), beta)

    def cos(self, x: Tensor) -> Tensor:
        return self.sin(self.add(x, math.pi / 2))

    def tanh(self, x: Tensor) -> Tensor:
        return self._transform(self.sigmoid(self.mul(x, 2)), 2, -1)

    def silu(self, x: Tensor) -> Tensor:
        return self.mul(x, self.sigmoid(x))

    def gelu(self, x: Tensor, approximate: str = "none") -> Tensor:
        if approximate == "none":
            return self.mul(x, self._transform(self.erf(self.div(x, math.sqrt(2))), 0.5, 0.5))
        gain = math.sqrt(8 / math.pi)
        factor = self._transform(self.square(x), 0.044715 * gain, gain)
        return self.mul(x, self.sigmoid(self.mul(x, factor)))

    def leaky_relu(self, x: Tensor, negative_slope: float = 0.01) -> Tensor:
        return self.add(x, self.relu(self.mul(x, -1)), 1 - negative_slope)

    def abs(self, x: Tensor) -> Tensor:
        return self.leaky_relu(x, -1)

    def clamp(self, x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        _require_constant(min, max)
        if min is not None:
            x = self.add(self.relu(self.sub(x, min)), min)
        return x if max is None else self.sub(x, self.relu(self.sub(x, max)))

    def hardtanh(self, x: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
        return self.clamp(x, min_val, max_val)

    def dropout(self, x: Tensor, p: float, train: bool) -> Tensor:
        if train and p:
            raise UnsupportedOperationError("it is in training mode")
        return x

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        matrix, biases = _to_array(weight, 0, 0), _to_array(bias, 0, len(weight))
        if matrix.ndim != 2:
            raise UnsupportedOperationError(f"its matrix has {matrix.ndim} axes")

        def add_node(elements: Elements) -> int:
            order = np.lexsort((elements.columns, elements.nodes))
            inputs, arrays = (
                [self._tracer.create_value(elements.select(order))],
                (matrix[:, order], biases),
            )
            return self._tracer.add_node(
                "dense", len(matrix), inputs, arrays=arrays, is_learned=True
            )

        return self._tracer.map_vectors(add_node, x)

    def matmul(self, x: Tensor, other: Tensor) -> Tensor:
        if not has_symbols(x):
            return self.matmul(other.mT, x.mT).mT if x.ndim > 1 else self.matmul(other.mT, x)
        return self.linear(x, other.mT) if other.ndim > 1 else self.linear(x, other[None])[..., 0]

    mm = matmul

    def addmm(
        self, bias: Tensor, x: Tensor, other: Tensor, beta: float = 1, alpha: float = 1
    ) -> Tensor:
        return self.add(self.mul(self.matmul(x, other), alpha), bias, beta)

    def _reduce(
        self,
        reduce_terms: Callable[[Tensor], Tensor],
        x: Tensor,
        dim: int | Sequence[int] | None,
        keepdim: bool,
    ) -> Tensor:
        axes = [
            axis % x.ndim
            for axis in np.ravel(dim if dim not in (None, []) else range(x.ndim)).tolist()
        ]
        result = reduce_terms(x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes)))
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return result.reshape(shape) if keepdim else result

    def sum(self, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
        def add_terms(terms: Tensor) -> Tensor:
            if terms.shape[-1] > MAX_ADDED_TERMS:
                return self.matmul(terms, torch.ones(terms.shape[-1]))
            return reduce(self.add, terms.unbind(-1))

        return self._reduce(add_terms, x, dim, keepdim)

    def mean(self, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
        total = self.sum(x, dim, keepdim)
        return self.mul(total, total.numel() / x.numel())

    def prod(self, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
        return self._reduce(lambda terms: reduce(self.mul, terms.unbind(-1)), x, dim, keepdim)

    def layer_norm(
        self,
        x: Tensor,
        normalized_shape: Sequence[int],
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
        cudnn_enable: bool = True,
    ) -> Tensor:
        width = math.prod(normalized_shape)
        arrays = _to_array(weight, 1, width).ravel(), _to_array(bias, 0, width).ravel()

        def add_node(elements: Elements) -> int:
            inputs = [self._tracer.create_value(elements)]
            return self._tracer.add_node(
                "layer_norm", width, inputs, arrays=arrays, options=(eps,), is_learned=True
            )

        return self._tracer.map_vectors(add_node, x.flatten(-len(normalized_shape))).view(x.shape)

    def batch_norm(
        self,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
        cudnn_enabled: bool = True,
    ) -> Tensor:
        if training:
            raise UnsupportedOperationError("it uses the statistics of a batch")
        pairs = (weight, 1), (bias, 0), (running_mean, 0), (running_var, 1)
        gain, shift, mean, variance = (
            _to_array(*pair, x.shape[1]).reshape(-1, *[1] * (x.ndim - 2)) for pair in pairs
        )
        scale = gain / np.sqrt(variance + eps)
        return self._transform(x, scale, shift - mean * scale)

    def native_layer_norm(self, x: Tensor, *arguments: Any) -> tuple[Tensor, None, None]:
        return self.layer_norm(x, *arguments), None, None

    def native_batch_norm_legit_no_training(self, *arguments: Any) -> tuple[Tensor, None, None]:
        x, weight, bias, mean, variance, momentum, eps = arguments
        return self.batch_norm(x, weight, bias, mean, variance, False, momentum, eps), None, None

    def grid_sampler(
        self,
        planes: Tensor,
        grid: Tensor,
        interpolation_mode: int,
        padding_mode: int,
        align_corners: bool,
    ) -> Tensor:
        _require_constant(planes)
        if planes.ndim != 4 or interpolation_mode != _BILINEAR or padding_mode > _BORDER:
            raise UnsupportedOperationError(
                'it must be bilinear in two dimensions, and pad with "zeros" or "border"'
            )
        last = torch.tensor(planes.shape[2:], dtype=torch.float64) - 1
        positions = self._transform(grid.flip(-1), (last + (not align_corners)) / 2, last / 2)
        if padding_mode != _ZEROS:
            positions = self.clamp(positions, 0, last)

        def sample_stack(stack: Tensor, stack_positions: Tensor) -> Tensor:
            def add_node(elements: Elements) -> int:
                inputs, arrays = [self._tracer.create_value(elements)], (stack.double().numpy(),)
                return self._tracer.add_node(
                    "lookup", len(stack), inputs, arrays=arrays, is_learned=True
                )

            return self._tracer.map_vectors(add_node, stack_positions).movedim(-1, 0)

        return torch.stack([sample_stack(*pair) for pair in zip(planes, positions, strict=True)])

    grid_sampler_2d = grid_sampler
