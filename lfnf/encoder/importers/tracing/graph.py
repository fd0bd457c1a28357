"""The graph that tracing builds, and its conversion to a ray program with float tensors."""

import hashlib
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfnf.program import ops
from lfnf.program.builder import ProgramBuilder
from lfnf.program.graph import Program

MAX_FOLDED_SCALE_RATIO = 8  # between the rows of a matrix; with more, one codebook would fit none

type Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class Node:
    """An operation on other nodes. `kind` is a key of `_OP_TYPES`, or else one of those below.

    "coordinates" is the ray. "affine" multiplies by its first array, and adds the second.
    """

    kind: str
    width: int
    inputs: tuple[int, ...] = ()
    arrays: tuple[Doubles, ...] = ()
    options: tuple[Any, ...] = ()
    location: str = ""  # the path of the layer in the module
    is_learned: bool = False  # whether fine-tuning may change the arrays


@dataclass(frozen=True)
class NamedTensor:
    name: str
    values: NDArray[np.float32]
    role: str
    is_learned: bool


# Each kind's operation, and the role of each of its arrays.
_OP_TYPES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "activate": (ops.Activate, ()),
    "add": (ops.Add, ()),
    "dense": (ops.Dense, ("matrix", "bias")),
    "layer_norm": (ops.LayerNorm, ("gain", "shift")),
    "multiply": (ops.Multiply, ()),
    "slice": (ops.Slice, ()),
}


def _compute_digest(array: NDArray[Any]) -> tuple[object, ...]:
    return array.shape, hashlib.sha256(np.ascontiguousarray(array)).digest()


class NetworkGraph:
    """Nodes in evaluation order. Node 0 is the ray, and equal nodes are added once."""

    def __init__(self) -> None:
        self.nodes = [Node("coordinates", 4)]
        self._indices: dict[object, int] = {}

    def add_node(self, node: Node) -> int:
        key = node.kind, node.inputs, node.options, *map(_compute_digest, node.arrays)
        if key not in self._indices:
            self._indices[key] = len(self.nodes)
            self.nodes.append(node)
        return self._indices[key]


def _fold_affine_nodes(all_nodes: list[Node], output: int) -> dict[int, Node]:
    """Return the nodes that `output` needs, with a scale and an offset merged into a dense node."""
    use_counts = Counter([output])
    for index in range(output, -1, -1):
        if index in use_counts:
            use_counts.update(all_nodes[index].inputs)
    nodes = {index: all_nodes[index] for index in sorted(use_counts)}
    for index, node in list(nodes.items()):
        if node.kind != "affine" or use_counts[node.inputs[0]] > 1:
            continue
        source, (scale, offset) = nodes[node.inputs[0]], node.arrays
        if source.kind == "dense" and abs(scale).max() <= MAX_FOLDED_SCALE_RATIO * abs(scale).min():
            matrix, bias = nodes.pop(node.inputs[0]).arrays
            nodes[index] = replace(source, arrays=(matrix * scale[:, None], bias * scale + offset))
    return nodes


class _ProgramConverter(ProgramBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[object, NamedTensor] = {}  # by content, so that tied weights stay so
        self._name_counts = Counter[str]()

    def _reference_array(self, node: Node, role: str, array: Doubles) -> ops.SmallTensorIndex:
        values = array.astype(np.float32)
        if (key := (role, *_compute_digest(values))) not in self.tensors:
            name = f"{node.location}.{'' if node.is_learned else 'constant_'}{role}".lstrip(".")
            self._name_counts[name] += 1
            suffix = f".{count}" if (count := self._name_counts[name]) > 1 else ""
            self.tensors[key] = NamedTensor(name + suffix, values, role, node.is_learned)
        return self.reference_small(self.tensors[key].name)

    def _add_affine(self, node: Node, x: ops.ValueIndex) -> ops.ValueIndex:
        terms = (ops.Multiply, "scale", 1), (ops.Add, "offset", 0)
        for (op_type, role, identity), array in zip(terms, node.arrays, strict=True):
            if (array != identity).any():
                entry = array[:1] if (array == array[0]).all() else array
                table = ops.Table(self._reference_array(node, role, entry[:, None, None]))
                x = self.add_op(op_type(x, self.add_op(table)))
        return x

    def add_node(self, node: Node, inputs: list[ops.ValueIndex]) -> ops.ValueIndex:
        match node.kind:
            case "coordinates":
                parts = (self.add_op(ops.Embed(axis, 1, 0.5, 1.0, 0.0)) for axis in range(4))
                return self.add_op(ops.Concatenate(tuple(parts)))
            case "concatenate":
                return self.add_op(ops.Concatenate(tuple(inputs)))
            case "lookup":
                grid = self._reference_array(node, "grid", node.arrays[0])
                return self.add_op(ops.Lookup(grid, inputs[0]))
            case "affine":
                return self._add_affine(node, inputs[0])
        op_type, roles = _OP_TYPES[node.kind]
        tensors = (
            None if role == "bias" and not array.any() else self._reference_array(node, role, array)
            for role, array in zip(roles, node.arrays, strict=True)
        )
        return self.add_op(op_type(*inputs, *tensors, *node.options))


def convert_graph(graph: NetworkGraph, output: int) -> tuple[Program, list[NamedTensor]]:
    """Return the program whose colour is the node `output`, and its tensors in order."""
    converter, values = _ProgramConverter(), dict[int, ops.ValueIndex]()
    for index, node in _fold_affine_nodes(graph.nodes, output).items():
        values[index] = converter.add_node(node, [values[each] for each in node.inputs])
    return converter.build_program(values[output]), list(converter.tensors.values())
