"""A summary of a file, in values that convert to JSON."""

import json
import math
from dataclasses import dataclass, fields
from enum import Enum
from typing import Any, get_args

from lfnf.coding.plane_tensors import FilteredPlaneTensor, PlaneTensor
from lfnf.container.file_index import FORMAT_VERSION, FileIndex
from lfnf.container.header import Header, Transfer
from lfnf.container.limits import get_level
from lfnf.program.ops import (
    Activate,
    Function,
    Lookup,
    Op,
    PlaneTensorIndex,
    SmallTensorIndex,
    ValueIndex,
)

FIRST_RELEASE = "1.0.0"
EXTENDED_RELEASE = "1.1.0"  # the first with the extensions


@dataclass(frozen=True)
class TensorSummary:
    """One tensor of a file. The field names are keys of `lfnf-info --json`."""

    shape: tuple[int, ...]
    transform: str
    filter: str | None  # the tensor that holds the parameters of its filter
    codebook: str
    blocks: int
    bytes: int
    required: bool  # whether the shortest prefix that renders includes some of it


@dataclass(frozen=True)
class Summary:
    """A file's header and index. The field names are keys of `lfnf-info --json`."""

    version: int
    level: int | None  # the lowest level whose limits the file meets
    extensions: list[str]  # of the format, that the file uses
    min_release: str  # the first release of lfnf that opens it
    shape: tuple[int, ...]
    bit_depth: int
    transfer: str
    alpha: str
    disparity_range: tuple[float, float] | None
    meta: dict[str, Any]
    bytes: int
    bpp: float
    header_bytes: int  # including the index
    required_bytes: int  # the shortest prefix that renders
    operations_per_pixel: int  # multiply-adds for a single ray
    program: list[str]
    outputs: dict[str, str]
    tensors: list[TensorSummary]


def _get_reference_prefix(field_type: Any) -> str:
    """Return "v" for a field that indexes values, "t" for one that indexes tensors, else ""."""
    types = {field_type, *get_args(field_type)}
    if ValueIndex in types:
        return "v"
    return "t" if types & {SmallTensorIndex, PlaneTensorIndex} else ""


def _format_op(op: Op) -> str:
    """Return `op` as a call, such as `dense(x=v3, weight=t4)`."""
    parameters = []
    for field in fields(op):  # type: ignore[arg-type]
        value, prefix = getattr(op, field.name), _get_reference_prefix(field.type)
        if isinstance(value, tuple):
            parameters.append(f"{field.name}=({', '.join(f'{prefix}{item}' for item in value)})")
        elif isinstance(value, Enum):
            parameters.append(f"{field.name}={value.name.lower()}")
        elif value is not None:
            parameters.append(f"{field.name}={prefix}{value:g}")
    return f"{type(op).__name__.lower()}({', '.join(parameters)})"


def _summarise_tensor(file_index: FileIndex, tensor_index: int) -> TensorSummary:
    tensor = file_index.header.tensors[tensor_index]
    extents = file_index.get_tensor_extents(tensor_index)
    transform = "wavelet" if isinstance(tensor, PlaneTensor) else tensor.transform.name.lower()
    return TensorSummary(
        shape=tensor.shape,
        transform=transform,
        filter=f"t{tensor.parameters}" if isinstance(tensor, FilteredPlaneTensor) else None,
        codebook=str(tensor.codebook),
        blocks=len(extents),
        bytes=sum(extent.stop - extent.start for extent in extents),
        required=bool(tensor.required),
    )


def _list_extensions(header: Header) -> list[str]:
    operations = header.program.ops
    functions = {op.function for op in operations if isinstance(op, Activate)}
    is_used = {
        "lookup": any(isinstance(op, Lookup) for op in operations),
        "erf": Function.ERF in functions,
        "softplus": Function.SOFTPLUS in functions,
        "filter": bool(header.filtered_tensors),
    }
    return [name for name in is_used if is_used[name]]


def summarise_file(file_index: FileIndex) -> Summary:
    """Return the summary of the file that `file_index` describes."""
    header, program = file_index.header, file_index.header.program
    outputs = {"colour": program.colour, "disparity": program.disparity}
    extensions = _list_extensions(header)
    transfer_names = {int(transfer): transfer.name.lower() for transfer in Transfer}
    return Summary(
        version=FORMAT_VERSION,
        level=get_level(file_index.resource_requirements),
        extensions=extensions,
        min_release=EXTENDED_RELEASE if extensions else FIRST_RELEASE,
        shape=header.shape,
        bit_depth=header.bit_depth,
        transfer=transfer_names.get(header.transfer, "unknown"),
        alpha=header.alpha.name.lower(),
        disparity_range=header.rig.disparity if header.rig else None,
        meta=json.loads(header.meta or "{}"),
        bytes=file_index.file_bytes,
        bpp=8 * file_index.file_bytes / math.prod(header.shape[:4]),
        header_bytes=file_index.header_bytes,
        required_bytes=file_index.required_bytes,
        operations_per_pixel=program.count_multiply_adds(header.shape_context),
        program=[f"v{index} = {_format_op(op)}" for index, op in enumerate(program.ops)],
        outputs={name: f"v{index}" for name, index in outputs.items() if index is not None},
        tensors=[_summarise_tensor(file_index, index) for index in range(len(header.tensors))],
    )
