"""One-dimensional arrays in memory, each with its length."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from lfnf.kernels.emitter.builder import (
    allocate_stack,
    current_builder,
    emit_expression,
    emit_line,
    get_lane_count,
)
from lfnf.kernels.emitter.control import Status, Variable, require
from lfnf.kernels.emitter.values import (
    INT64,
    DType,
    Operand,
    Value,
    create_constant,
    get_type_name,
    maximum,
    unify_operands,
)

ALIGNMENT_BYTES = 64  # of a workspace and of each allocation in it: one cache line


@dataclass(frozen=True, eq=False)
class Buffer:
    """An allocation of `length` elements, whose index 0 is its element `offset`.

    `buffer + n` moves index 0, like pointer arithmetic, and keeps the bounds. `buffer[i]` widens an
    integer to int64. Assignment converts to `dtype`, and stores every element of a vector.
    """

    dtype: ClassVar[DType]
    pointer: str
    length: Value
    offset: Value

    @classmethod
    def from_address(cls, address: Value, length: Value) -> Self:
        """Return the array that the caller described by its `address` and `length`."""
        return cls(emit_expression(f"inttoptr {address} to ptr"), length, create_constant(0))

    @classmethod
    def from_constants(cls, values: ArrayLike) -> Self:
        """Return a read-only copy of `values`, flattened."""
        array = np.asarray(values, cls.dtype)
        definitions = current_builder.get().module.definitions
        name, text = f"@constants{len(definitions)}", array.tobytes().hex("\\")
        definitions[name] = f'{name} = private constant [{array.nbytes} x i8] c"\\{text}", align 64'
        return cls(name, create_constant(array.size), create_constant(0))

    @classmethod
    def allocate(cls, length: int) -> Self:
        """Return `length` uninitialised elements on the stack."""
        pointer = allocate_stack(get_type_name(cls.dtype), length)
        return cls(pointer, create_constant(length), create_constant(0))

    def __add__(self, element_count: Operand) -> Self:
        return replace(self, offset=self.offset + element_count)

    def _get_pointer(self, index: Operand, element_count: Operand) -> str:
        """Return a pointer to `element_count` elements. A checked function verifies the range."""
        index, type_name = unify_operands(index)[0], get_type_name(self.dtype)
        if current_builder.get().is_checked:
            is_single = isinstance(element_count, int) and element_count == 1
            limit = self.length if is_single else maximum(self.length - element_count + 1, 0)
            position = (self.offset + index).astype(np.uint64)
            require(position < limit.astype(np.uint64), Status.OUT_OF_BOUNDS)
        origin = emit_expression(f"getelementptr {type_name}, ptr {self.pointer}, {self.offset}")
        return emit_expression(f"getelementptr {type_name}, ptr {origin}, {index}")

    def take[B: Buffer](self, kind: type[B], start: Operand, length: Operand) -> B:
        """Return `length` elements of another `kind`, from this buffer's index `start`."""
        byte_count = maximum(length, 0) * kind.dtype.itemsize
        element_count = (byte_count + (self.dtype.itemsize - 1)) // self.dtype.itemsize
        pointer = self._get_pointer(start, element_count)
        return kind(pointer, maximum(length, 0), create_constant(0))

    def load(self, index: Operand, lane_count: int | None = None) -> Value:
        """Return `lane_count` elements from `index` on; by default a vector register of them."""
        lane_count = lane_count or get_lane_count() * 4 // self.dtype.itemsize
        pointer = self._get_pointer(index, lane_count)
        type_name = get_type_name(self.dtype, lane_count)
        name = emit_expression(f"load {type_name}, ptr {pointer}, align 1")
        return Value(name, self.dtype, lane_count)

    def __getitem__(self, index: Operand) -> Value:
        element = self.load(index, 1)
        return element if self.dtype.kind == "f" else element.astype(INT64)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        value = value if isinstance(value, Value) else create_constant(value, self.dtype)
        pointer = self._get_pointer(index, value.lane_count)
        emit_line(f"store {value.astype(self.dtype)}, ptr {pointer}, align 1")


class UInt8Buffer(Buffer):
    dtype = np.dtype(np.uint8)


class UInt16Buffer(Buffer):
    dtype = np.dtype(np.uint16)


class Int32Buffer(Buffer):
    dtype = np.dtype(np.int32)


class Float32Buffer(Buffer):
    dtype = np.dtype(np.float32)


class Float64Buffer(Buffer):
    dtype = np.dtype(np.float64)


class Int64Buffer(Buffer):
    dtype = INT64

    def read_record[R](self, record_type: Callable[..., R], index: Operand = 0) -> R:
        """Return record `index` of an array of the named tuple `record_type`."""
        field_count = len(record_type._fields)  # type: ignore[attr-defined]
        return record_type(*(self[index * field_count + i] for i in range(field_count)))

    def write_record(self, record: tuple[Any, ...], index: Operand = 0) -> None:
        """Store record `index` of an array of named tuples."""
        for field_index, value in enumerate(record):
            self[index * len(record) + field_index] = value


class Allocator:
    """Divides a workspace into buffers. If it is too small, the kernel returns a status."""

    def __init__(self, workspace: Float32Buffer, start: Operand = 0) -> None:
        self._workspace = workspace
        self.next_index = Variable(start)  # restoring an earlier value frees later buffers

    def allocate[B: Buffer](self, kind: type[B], length: Operand) -> B:
        """Return `length` uninitialised elements of `kind`."""
        byte_count = maximum(length, 0) * kind.dtype.itemsize
        start = self.next_index.value
        self.next_index.value = start + ((byte_count + ALIGNMENT_BYTES) & -ALIGNMENT_BYTES) // 4
        require(self.next_index.value <= self._workspace.length, Status.WORKSPACE_EXHAUSTED)
        return self._workspace.take(kind, start, length)
