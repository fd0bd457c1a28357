"""Tensors whose entries are symbols for the values of a few rays.

A *symbol* is a float64 far above any float32, whose low bits name an element and a ray. So torch
itself carries out every operation that only moves entries, whatever the axis of the rays.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lfnf.common.array_types import Ints
from lfnf.encoder.importers.tracing.graph import Doubles, NetworkGraph, Node

_FIRST_SYMBOL = int(np.float64(2.0**1000).view(np.int64))
_MAX_SYMBOL_COUNT = 1 << 52
MAX_SLICE_COUNT = 8  # that form a value; more are selected by a matrix
MAX_SELECTED_WIDTH = 8  # of a value that a matrix scales and shifts, which is then one operation


class UnsupportedOperationError(Exception):
    """An operation has no form in a ray program. The message, if any, says why."""


class Elements(NamedTuple):
    """Each is `scale` times a column of a node, plus `offset`. A constant has a scale of 0."""

    nodes: Ints
    columns: Ints
    scales: Doubles
    offsets: Doubles

    def select(self, key: Any) -> Elements:
        return Elements(*(array[key] for array in self))

    def transform(self, scale: Doubles | float, offset: Doubles | float) -> Elements:
        return self._replace(scales=self.scales * scale, offsets=self.offsets * scale + offset)


def _get_symbol_indices(tensor: Tensor) -> Ints:
    """Return the index of each symbol, and -1 for each constant."""
    indices = tensor.double().numpy().view(np.int64) - np.int64(_FIRST_SYMBOL)
    return np.where((indices >= 0) & (indices < _MAX_SYMBOL_COUNT), indices, -1)


def has_symbols(value: object) -> bool:
    """Return whether `value`, or an item of that list, is a tensor that depends on the rays."""
    if isinstance(value, list | tuple):
        return any(map(has_symbols, value))
    is_double = isinstance(value, Tensor) and value.dtype == torch.float64
    return is_double and bool((_get_symbol_indices(value) >= 0).any())  # type: ignore[arg-type]


class Tracer:
    """Builds `graph`. `rays` is the network's input, of (`ray_count`, 4) symbols."""

    def __init__(self, ray_count: int) -> None:
        self.graph, self.location = NetworkGraph(), ""
        self._ray_count = ray_count  # as the ray of a symbol, it stands for any ray
        self._elements = Elements(*np.zeros((2, 0), np.int64), *np.zeros((2, 0)))
        self._first_indices: dict[bytes, int] = {}
        rays = np.arange(ray_count)
        self.rays = self._create_symbols([self.get_elements(0)], 0 * rays, rays)

    def get_elements(self, node: int) -> Elements:
        width = self.graph.nodes[node].width
        return Elements(np.full(width, node), np.arange(width), np.ones(width), np.zeros(width))

    def add_node(self, kind: str, width: int, inputs: Sequence[int], **fields: Any) -> int:
        return self.graph.add_node(
            Node(kind, width, tuple(inputs), location=self.location, **fields)
        )

    def _register_elements(self, elements: Elements) -> Ints:
        if (key := b"".join(array.tobytes() for array in elements)) not in self._first_indices:
            self._first_indices[key] = len(self._elements.nodes)
            self._elements = Elements(
                *map(np.concatenate, zip(self._elements, elements, strict=True))
            )
        return self._first_indices[key] + np.arange(len(elements.nodes))

    def _create_symbols(
        self, groups: Sequence[Elements], group_indices: Ints, rays: Ints
    ) -> Tensor:
        """Return (rows, width) symbols: of each row's group of elements, for its ray."""
        indices = np.stack([self._register_elements(group) for group in groups])[group_indices]
        return self._encode_symbols(indices, rays[:, None])

    def _encode_symbols(self, indices: Ints, rays: Ints) -> Tensor:
        bits = _FIRST_SYMBOL + indices * (self._ray_count + 1) + rays
        return torch.from_numpy(bits.view(np.float64))

    def group_rows(self, rows: Tensor) -> tuple[Elements, Ints, Ints]:
        """Return the (groups, width) distinct rows, and each row's group and ray."""
        values, symbols = rows.double().numpy(), _get_symbol_indices(rows)
        indices, rays = np.divmod(symbols, self._ray_count + 1)  # a constant's ray is any
        row_rays = rays.min(1)
        if ((rays != row_rays[:, None]) & (rays != self._ray_count)).any():
            raise UnsupportedOperationError("it combines different rays")
        keys = np.where(is_constant := symbols < 0, values.view(np.int64), _FIRST_SYMBOL + indices)
        factors = np.random.default_rng(0).integers(1 << 62, size=(2, keys.shape[1])) * 2 + 1
        hashes = (keys >> 32) @ factors[0] + (keys & 0xFFFFFFFF) @ factors[1]
        _, first_rows, groups = np.unique(hashes, return_index=True, return_inverse=True)
        # In the order of their sources, the elements of a value are slices of other values.
        elements = self._elements.select(indices[first_rows].clip(0))
        elements = elements.transform(
            np.where(is_constant, 0.0, 1.0)[first_rows],
            np.where(is_constant, values, 0)[first_rows],
        )
        order = np.lexsort((first_rows, elements.columns[:, 0], elements.nodes[:, 0]))
        return elements.select(order), np.argsort(order)[groups], row_rays

    def map_entries(self, function: Callable[..., Elements], *operands: Tensor) -> Tensor:
        """Apply an element-wise `function`, which takes the distinct `Elements` of each operand."""
        stacked = torch.stack(torch.broadcast_tensors(*(each.double() for each in operands)), -1)
        elements, groups, rays = self.group_rows(stacked.view(-1, len(operands)))
        result = function(*(elements.select(np.s_[:, index]) for index in range(len(operands))))
        return self._encode_symbols(self._register_elements(result)[groups], rays).view(
            stacked.shape[:-1]
        )

    def map_vectors(self, function: Callable[[Elements], int], x: Tensor) -> Tensor:
        """Apply `function`, which returns a node, to each distinct vector on the last axis."""
        elements, groups, rays = self.group_rows(x.reshape(-1, x.shape[-1]))
        nodes = (function(elements.select(index)) for index in range(len(elements.nodes)))
        symbols = self._create_symbols([self.get_elements(node) for node in nodes], groups, rays)
        return symbols.view(*x.shape[:-1], -1)

    def _concatenate_nodes(self, nodes: Sequence[int]) -> int:
        width = sum(self.graph.nodes[node].width for node in nodes)
        return self.add_node("concatenate", width, nodes) if len(nodes) > 1 else nodes[0]

    def _slice_node(self, node: int, first: int, count: int) -> int:
        if count == self.graph.nodes[node].width:
            return node
        return self.add_node("slice", count, [node], options=(first, count))

    def create_value(self, elements: Elements) -> int:
        """Return a node whose columns are `elements`."""
        nodes, columns, scales, offsets = elements
        width, is_scaled = len(nodes), bool((scales != 1).any() or offsets.any())
        starts = np.flatnonzero([True, *((np.diff(nodes) != 0) | (np.diff(columns) != 1))])
        sources, source_indices = np.unique(nodes, return_inverse=True)
        first_columns = np.cumsum([0, *(self.graph.nodes[node].width for node in sources)])
        if len(starts) > MAX_SLICE_COUNT or (
            is_scaled
            and first_columns[-1] <= MAX_SELECTED_WIDTH
            and self.graph.nodes[sources[0]].kind != "dense"
        ):
            matrix = np.zeros((width, first_columns[-1]))
            matrix[np.arange(width), first_columns[source_indices] + columns] = scales
            inputs = [self._concatenate_nodes(sources.tolist())]
            return self.add_node("dense", width, inputs, arrays=(matrix, offsets))
        runs = nodes[starts], columns[starts], np.diff([*starts, width])
        node = self._concatenate_nodes(
            [self._slice_node(*run) for run in np.transpose(runs).tolist()]
        )
        return (
            self.add_node("affine", width, [node], arrays=(scales, offsets)) if is_scaled else node
        )
