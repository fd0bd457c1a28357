"""Building ONNX graphs."""

import importlib.machinery
import importlib.util
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

OPSET_VERSION = 18  # the newest that onnxruntime-web is known to run
IR_VERSION = 8  # of the ONNX release that introduced that opset
_ELEMENT_TYPES = {
    "float32": 1,
    "uint8": 2,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
}

DeclaredShape = tuple[int | str, ...]  # a string names a dimension of variable size


def _load_protobuf_module() -> Any:
    """Return ONNX's generated protobuf classes, without the half second of `import onnx`."""
    name = "onnx.onnx_ml_pb2"
    if name in sys.modules:
        return sys.modules[name]
    package: Any = importlib.util.find_spec("onnx")
    spec: Any = importlib.machinery.PathFinder.find_spec(name, package.submodule_search_locations)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_protobuf = _load_protobuf_module()


@dataclass(frozen=True, eq=False)
class Node:
    """A value in a graph, with numpy's methods. `shape` is set only where later nodes need it."""

    graph: GraphBuilder
    name: str
    shape: tuple[int, ...] = ()

    def __add__(self, other: object) -> Node:
        return self.graph.add_op("Add", self, other)

    def __sub__(self, other: object) -> Node:
        return self.graph.add_op("Sub", self, other)

    def __mul__(self, other: object) -> Node:
        return self.graph.add_op("Mul", self, other)

    def __matmul__(self, other: object) -> Node:
        return self.graph.add_op("MatMul", self, other)

    def annotate_shape(self, *shape: int) -> Node:
        """Return the same value with `shape` recorded. This adds no node."""
        return Node(self.graph, self.name, shape)

    def reshape(self, *shape: int) -> Node:
        return self.graph.add_op("Reshape", self, np.array(shape, np.int64))

    def transpose(self, *axes: int) -> Node:
        return self.graph.add_op("Transpose", self, perm=axes)

    def astype(self, dtype: DTypeLike) -> Node:
        return self.graph.add_op("Cast", self, to=_ELEMENT_TYPES[np.dtype(dtype).name])

    def slice_axis(self, axis: int, start: int, stop: int, step: int = 1) -> Node:
        parameters = np.array([[start], [stop], [axis], [step]], np.int64)
        return self.graph.add_op("Slice", self, *parameters)

    def take(self, indices: object, axis: int = 0) -> Node:
        return self.graph.add_op("Gather", self, indices, axis=axis)


def _declare_value(declarations: Any, name: str, dtype: DTypeLike, shape: DeclaredShape) -> None:
    tensor_type = declarations.add(name=name).type.tensor_type
    tensor_type.elem_type = _ELEMENT_TYPES[np.dtype(dtype).name]
    for size in shape:
        tensor_type.shape.dim.add(**{"dim_param" if isinstance(size, str) else "dim_value": size})


class GraphBuilder:
    """An ONNX model under construction. Equal nodes and constants are written once."""

    def __init__(self) -> None:
        self._model = _protobuf.ModelProto(ir_version=IR_VERSION, producer_name="lfnf")
        self._model.opset_import.add(domain="", version=OPSET_VERSION)
        self._graph = self._model.graph
        self._graph.name = "lfnf"
        self._nodes: dict[object, Node] = {}
        # The values that the caller marks as having an entry for each ray, and their dependants.
        self.per_ray_names: set[str] = set()

    def add_input(
        self, name: str, dtype: DTypeLike = np.float32, shape: DeclaredShape = ()
    ) -> Node:
        """Return the input called `name`, and declare it on first use."""
        if name not in self._nodes:
            _declare_value(self._graph.input, name, dtype, shape)
            self._nodes[name] = Node(self, name)
        return self._nodes[name]

    def add_output(
        self, name: str, node: Node, dtype: DTypeLike = np.float32, shape: DeclaredShape = ()
    ) -> None:
        """Declare `node` as the output called `name`."""
        nodes = self._graph.node
        if nodes and nodes[-1].output[0] == node.name:  # an Identity would copy it
            nodes[-1].output[0] = name
        else:
            nodes.add(op_type="Identity", input=[node.name], output=[name])
        _declare_value(self._graph.output, name, dtype, shape)

    @np.errstate(over="ignore")  # a valid file may overflow
    def add_constant(self, value: ArrayLike) -> Node:
        """Return a constant. It is float32 unless `value` is an integer or boolean array."""
        keeps_dtype = isinstance(value, np.ndarray) and value.dtype.kind != "f"
        array = np.asarray(value) if keeps_dtype else np.asarray(value, np.float32)
        data = array.astype(array.dtype.newbyteorder("<")).tobytes()
        key = array.dtype.char, array.shape, data
        if key not in self._nodes:
            node = self._nodes[key] = Node(self, f"c{len(self._nodes)}", array.shape)
            element_type = _ELEMENT_TYPES[array.dtype.name]
            self._graph.initializer.add(
                name=node.name, data_type=element_type, dims=array.shape, raw_data=data
            )
        return self._nodes[key]

    def add_op(self, op_type: str, *inputs: Any, **attributes: int | str | tuple[int, ...]) -> Node:
        """Return the result of an ONNX operator. An input that is not a `Node` is a constant."""
        names = tuple((x if isinstance(x, Node) else self.add_constant(x)).name for x in inputs)
        key = op_type, names, tuple(attributes.items())
        if key not in self._nodes:
            result = self._nodes[key] = Node(self, f"n{len(self._nodes)}")
            if not self.per_ray_names.isdisjoint(names):
                self.per_ray_names.add(result.name)
            node = self._graph.node.add(op_type=op_type, input=names, output=[result.name])
            attribute_types = _protobuf.AttributeProto
            for name, value in attributes.items():
                if isinstance(value, tuple):
                    node.attribute.add(name=name, type=attribute_types.INTS, ints=value)
                elif isinstance(value, str):
                    node.attribute.add(name=name, type=attribute_types.STRING, s=value.encode())
                else:
                    node.attribute.add(name=name, type=attribute_types.INT, i=value)
        return self._nodes[key]

    def serialise_model(self) -> bytes:
        """Return the bytes of an .onnx file."""
        return self._model.SerializeToString()
