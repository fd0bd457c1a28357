"""An ONNX model, as a function of torch's operations."""

from collections.abc import Callable
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor

from lfnf.encoder.importers.tracing.dispatch import Dispatcher
from lfnf.encoder.importers.tracing.tracer import UnsupportedOperationError
from lfnf.encoder.importers.untraced import check_signature, create_layer_error
from lfnf.errors import SourceError

MIN_OPSET_VERSION = 13  # from which axes and sizes are inputs
_PADDING_MODES = {"zeros": 0, "border": 1, "reflection": 2}
# The operators whose inputs and attributes are those of an operation of `aten`.
_ATEN_OPERATORS = (
    "Abs", "Add", "Cos", "Erf", "Exp", "Log", "MatMul", "Mul", "Neg", "Pow", "Reciprocal", "Relu",
    "Sigmoid", "Sin", "Softplus", "Sqrt", "Sub", "Tanh", "Where",
)  # fmt: skip
_ATEN_NAMES = {name: name.lower() for name in _ATEN_OPERATORS} | {
    "Equal": "eq",
    "Identity": "alias",
    "Range": "arange",
    "Clip": "clamp",
}


def _slice_axes(
    aten: Dispatcher,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    for index, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis, step = (
            index if axes is None else int(axes[index]),
            1 if steps is None else int(steps[index]),
        )
        x = x.index_select(
            axis, torch.tensor(range(x.shape[axis])[start:end:step], dtype=torch.int64)
        )
    return x


def _split_axis(
    aten: Dispatcher, x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, num_outputs: int
) -> Any:
    return x.chunk(num_outputs, axis) if sizes is None else x.split(sizes.tolist(), axis)


def _apply_gemm(aten: Dispatcher, a: Tensor, b: Tensor, c: Any = None, **options: Any) -> Tensor:
    a, b = (x.T if options.get(key) else x for x, key in ((a, "transA"), (b, "transB")))
    product = aten.mul(aten.matmul(a, b), options.get("alpha", 1))
    return product if c is None else aten.add(product, c, alpha=options.get("beta", 1))


def _create_reduction(name: str) -> Callable[..., Tensor]:
    def reduce_axes(
        aten: Dispatcher, x: Tensor, axes: Any = None, keepdims: int = 1, **_: int
    ) -> Tensor:
        indices = range(x.ndim) if axes is None else torch.as_tensor(axes).tolist()
        for axis in sorted((index % x.ndim for index in indices), reverse=True):
            x = aten.call_operation(name, x, axis if name == "prod" else [axis], bool(keepdims))
        return x

    return reduce_axes


def _unsqueeze_axes(aten: Dispatcher, x: Tensor, axes: Tensor) -> Tensor:
    indices = sorted(axis % (x.ndim + axes.numel()) for axis in axes.flatten().tolist())
    return reduce(torch.unsqueeze, indices, x)


def _reshape(aten: Dispatcher, x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape(
        [size or (0 if allowzero else x.shape[i]) for i, size in enumerate(shape.tolist())]
    )


def _gather_entries(aten: Dispatcher, x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    if batch_dims:
        raise UnsupportedOperationError("it has batch_dims")
    return x[indices.unbind(-1)]


def _scatter_entries(
    aten: Dispatcher, x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none"
) -> Tensor:
    if reduction != "none":
        raise UnsupportedOperationError(f"it has the reduction {reduction}")
    return x.index_put(indices.unbind(-1), updates)


def _cast(aten: Dispatcher, x: Tensor, to: int, **_: int) -> Tensor:
    dtype = torch.from_numpy(
        x.new_empty(0).numpy().astype(onnx.helper.tensor_dtype_to_np_dtype(to))
    ).dtype
    return aten.call_operation("to.dtype", x, dtype)


_OPERATORS: dict[str, Callable[..., Any]] = {
    "BatchNormalization": lambda aten, *inputs, epsilon=1e-5, training_mode=0, **_: aten.batch_norm(
        *inputs, bool(training_mode), 0, epsilon, False
    ),
    "Cast": _cast,
    "CastLike": lambda aten, x, other, **_: aten.type_as(x, other),
    "Concat": lambda aten, *parts, axis: aten.cat(parts, axis),
    "Constant": lambda aten, **values: aten.alias(torch.as_tensor(*values.values())),
    "ConstantOfShape": lambda aten, shape, value=None: aten.clone(
        (torch.zeros(1) if value is None else value).reshape(()).expand(shape.tolist())
    ),
    "Div": lambda aten, a, b: aten.div(
        a, b, rounding_mode=None if a.is_floating_point() else "trunc"
    ),
    "Expand": lambda aten, x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": lambda aten, x, axis=1: x.reshape(x.shape[:axis].numel(), -1),
    "Gather": lambda aten, x, indices, axis=0: x[
        (slice(None),) * (axis % x.ndim) + (indices.long(),)
    ],
    "GatherND": _gather_entries,
    "Gelu": lambda aten, x, approximate="none": aten.gelu(x, approximate=approximate),
    "Gemm": _apply_gemm,
    "GridSample": lambda aten, planes, grid, align_corners=0, mode="linear", padding_mode="zeros": (
        aten.grid_sampler(
            planes,
            grid,
            int(not mode.endswith("linear")),
            _PADDING_MODES[padding_mode],
            bool(align_corners),
        )
    ),
    "LayerNormalization": lambda aten, x, gain, shift=None, axis=-1, epsilon=1e-5, **_: (
        aten.layer_norm(x, x.shape[axis:], gain, shift, epsilon)
    ),
    "LeakyRelu": lambda aten, x, alpha=0.01: aten.leaky_relu(x, alpha),
    "ReduceMean": _create_reduction("mean"),
    "ReduceProd": _create_reduction("prod"),
    "ReduceSum": _create_reduction("sum"),
    "Reshape": _reshape,
    "ScatterND": _scatter_entries,
    "Shape": lambda aten, x, start=0, end=None: torch.tensor(
        tuple(x.shape)[start:end], dtype=torch.int64
    ),
    "Slice": _slice_axes,
    "Split": _split_axis,
    "Squeeze": lambda aten, x, axes=None: x.squeeze() if axes is None else x.squeeze(axes.tolist()),
    "Swish": lambda aten, x, alpha=1: aten.mul(x, aten.sigmoid(aten.mul(x, alpha))),
    "Tile": lambda aten, x, repeats: x.repeat(repeats.tolist()),
    "Transpose": lambda aten, x, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Unsqueeze": _unsqueeze_axes,
}


def _convert_attribute(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return torch.tensor(onnx.numpy_helper.to_array(value))
    return value.decode() if isinstance(value, bytes) else value


def _run_node(aten: Dispatcher, node: Any, inputs: list[Any]) -> Any:
    if node.domain not in ("", "ai.onnx") or node.op_type not in _ATEN_NAMES | _OPERATORS:
        raise UnsupportedOperationError
    if node.op_type in _ATEN_NAMES:
        return aten.call_operation(_ATEN_NAMES[node.op_type], *inputs)
    attributes = {
        a.name: _convert_attribute(onnx.helper.get_attribute_value(a)) for a in node.attribute
    }
    if node.op_type == "Split":
        attributes["num_outputs"] = len(node.output)
    return _OPERATORS[node.op_type](aten, *inputs, **attributes)


def _list_nodes(graph: Any) -> list[Any]:
    """Return the nodes that the output needs, less the threshold that torch gives each softplus."""
    producers = {name: node for node in graph.node for name in node.output}

    def is_result_of(name: str, *op_types: str) -> bool:
        if (node := producers.get(name)) is None or node.op_type != op_types[0]:
            return False
        return len(op_types) == 1 or is_result_of(node.input[0], *op_types[1:])

    nodes, needed_names = [], {graph.output[0].name}
    for node in reversed(graph.node):
        if node.op_type == "Where" and is_result_of(node.input[0], "Greater"):
            value = node.input[2]
            if is_result_of(value, "Softplus") or is_result_of(value, "Div", "Softplus"):
                node = onnx.helper.make_node("Identity", [value], node.output)
        if needed_names.intersection(node.output):
            needed_names.update(node.input)
            nodes.append(node)
    return nodes[::-1]


class OnnxNetwork:
    """An `UntracedNetwork`. Its colours are those of ONNX Runtime."""

    def __init__(self, path: Path) -> None:
        self._model = onnx.load(path)
        graph, versions = (
            self._model.graph,
            {each.domain: each.version for each in self._model.opset_import},
        )
        if (version := versions.get("", 0)) < MIN_OPSET_VERSION:
            raise SourceError(
                f"the model has opset {version}; export it with at least {MIN_OPSET_VERSION}"
            )
        self._constants = {each.name: _convert_attribute(each) for each in graph.initializer}
        inputs = [each for each in graph.input if each.name not in self._constants]
        check_signature(len(inputs), len(graph.output))
        self._input_name, sizes = inputs[0].name, inputs[0].type.tensor_type.shape.dim
        self.ray_count: int | None = (sizes and sizes[0].dim_value) or None

    def run_operations(self, dispatcher: Dispatcher, rays: Tensor) -> Tensor:
        values = {name: dispatcher.alias(tensor) for name, tensor in self._constants.items()}
        values |= {self._input_name: rays, "": None}
        for node in _list_nodes(self._model.graph):
            dispatcher.set_location(path := node.name.strip("/"))
            try:
                result = _run_node(dispatcher, node, [values[name] for name in node.input])
            except UnsupportedOperationError as error:
                raise create_layer_error(node.op_type, path, "", error) from error
            values.update(
                zip(node.output, [result] if isinstance(result, Tensor) else result, strict=False)
            )
        output: Tensor = values[self._model.graph.output[0].name]
        return output

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        return onnxruntime.InferenceSession(
            self._model.SerializeToString(), options, ["CPUExecutionProvider"]
        )

    def compute_colours(self, rays: Tensor) -> Tensor:
        return torch.from_numpy(self._session.run(None, {self._input_name: rays.numpy()})[0])
