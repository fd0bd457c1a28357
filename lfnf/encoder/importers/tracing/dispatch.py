"""Running operations of torch's `aten` library by name, on symbols or on numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lfnf.encoder.importers.tracing.operations import SymbolicOperations
from lfnf.encoder.importers.tracing.tracer import Tracer, UnsupportedOperationError, has_symbols

# These only move entries, or read a shape.
_MOVING_NAMES = (
    "_unsafe_view", "alias", "broadcast_tensors", "broadcast_to", "cat", "chunk", "clone",
    "column_stack", "concat", "concatenate", "constant_pad_nd", "contiguous", "copy", "detach",
    "empty_like", "expand", "expand_as", "fill", "flatten", "flip", "full_like", "gather",
    "hstack", "index", "index_put", "index_select", "lift_fresh_copy", "mT", "movedim", "narrow",
    "new_empty", "new_full", "new_ones", "new_zeros", "numpy_T", "ones_like", "permute", "repeat",
    "repeat_interleave", "reshape", "reshape_as", "roll", "select", "select_scatter", "slice",
    "slice_scatter", "split", "split_with_sizes", "squeeze", "stack", "swapaxes", "sym_numel",
    "sym_size", "t", "tensor_split", "tile", "transpose", "unbind", "unflatten", "unsqueeze",
    "view", "view_as", "vstack", "where", "zeros_like",
)  # fmt: skip
_CONVERTING_NAMES = "to", "_to_copy", "type_as"
# With those above, the element-wise ones and `SymbolicOperations`, nothing else runs on constants.
# A file could otherwise name an operation that reads another file.
_CONSTANT_NAMES = (
    "_weight_norm", "arange", "cumsum", "einsum", "empty", "eye", "full", "linspace", "logspace",
    "norm_except_dim", "ones", "outer", "scalar_tensor", "zeros",
)  # fmt: skip


def _widen_floats(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.double() if value.is_floating_point() else value
    if isinstance(value, list | tuple):
        return type(value)(map(_widen_floats, value))
    return torch.float64 if isinstance(value, torch.dtype) and value.is_floating_point else value


class Dispatcher:
    """`dispatcher.add(a, b)` runs that operation. All floats are float64.

    With a `tracer`, an operation on symbols adds to its graph. Raises `UnsupportedOperationError`.
    """

    def __init__(self, tracer: Tracer | None = None) -> None:
        self._tracer, self._symbolic = tracer, tracer and SymbolicOperations(tracer)

    def set_location(self, path: str) -> None:
        """Name the layer of the next operations."""
        if self._tracer:
            self._tracer.location = path

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self.call_operation, name)

    def call_operation(self, full_name: str, /, *arguments: Any, **keywords: Any) -> Any:
        """`full_name` may end in a dot and the name of an overload."""
        name, _, overload = full_name.partition(".")
        if not name.isidentifier() or (packet := getattr(torch.ops.aten, name, None)) is None:
            raise UnsupportedOperationError
        base_name, operation = (
            name.removesuffix("_"),
            getattr(packet, overload) if overload else packet,
        )
        arguments = _widen_floats(arguments)
        keywords = {key: _widen_floats(value) for key, value in keywords.items()}
        is_symbolic = has_symbols([arguments, list(keywords.values())])
        is_supported = hasattr(SymbolicOperations, method_name := base_name.lstrip("_"))
        if is_symbolic and is_supported:
            result = getattr(self._symbolic, method_name)(*arguments, **keywords)
            return result if name == base_name else arguments[0].copy_(result)
        is_allowed = base_name in _MOVING_NAMES + _CONVERTING_NAMES
        if not is_allowed and not is_symbolic:
            tags = (tag for each in packet.overloads() for tag in getattr(packet, each).tags)
            is_allowed = is_supported or name in _CONSTANT_NAMES or torch.Tag.pointwise in tags
        if not is_allowed:
            raise UnsupportedOperationError
        result = _widen_floats(operation(*arguments, **keywords))
        if is_symbolic and name in _CONVERTING_NAMES and not result.is_floating_point():
            raise UnsupportedOperationError("it converts the rays to integers")
        return result
