"""Scalars and vectors in registers, with numpy's types and operators.

A Python number takes the type of the other operand, and a scalar is broadcast to a vector. Other
operands must have equal types. Integers wrap, and `//` and `%` are for non-negative operands.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from lfnf.kernels.emitter.builder import current_builder, emit_expression

type DType = np.dtype[Any]
type Operand = Value | float

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)


def get_type_name(dtype: DType, lane_count: int = 1) -> str:
    """Return LLVM's name for a scalar of `dtype`, or for a vector of `lane_count` of them."""
    if dtype.kind == "f":
        name = "float" if dtype.itemsize == 4 else "double"
    else:
        name = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return name if lane_count == 1 else f"<{lane_count} x {name}>"


def _define_operator(
    signed: str, unsigned: str, floating: str = "", is_reflected: bool = False
) -> Callable[[Value, Operand], Value]:
    """Return a method that emits one of three instructions, according to its operands' type."""

    def apply_operator(first: Value, second: Operand) -> Value:
        a, b = unify_operands(*((second, first) if is_reflected else (first, second)))
        opcode = {"i": signed, "f": floating}.get(a.dtype.kind, unsigned)
        name = emit_expression(f"{opcode} {a}, {b.name}")
        return Value(name, BOOL if "cmp" in opcode else a.dtype, a.lane_count)

    return apply_operator


@dataclass(frozen=True, eq=False)
class Value:
    """A register or a constant. `str` gives it as a typed operand."""

    name: str
    dtype: DType
    lane_count: int = 1

    __add__ = __radd__ = _define_operator("add", "add", "fadd contract")
    __sub__ = _define_operator("sub", "sub", "fsub contract")
    __rsub__ = _define_operator("sub", "sub", "fsub contract", is_reflected=True)
    __mul__ = __rmul__ = _define_operator("mul", "mul", "fmul contract")
    __truediv__ = _define_operator("", "", "fdiv")
    __rtruediv__ = _define_operator("", "", "fdiv", is_reflected=True)
    __floordiv__ = _define_operator("udiv", "udiv")
    __mod__ = _define_operator("urem", "urem")
    __and__ = _define_operator("and", "and")
    __or__ = _define_operator("or", "or")
    __xor__ = _define_operator("xor", "xor")
    __lshift__ = _define_operator("shl", "shl")
    __rlshift__ = _define_operator("shl", "shl", is_reflected=True)
    __rshift__ = _define_operator("ashr", "lshr")
    __rrshift__ = _define_operator("ashr", "lshr", is_reflected=True)
    __lt__ = _define_operator("icmp slt", "icmp ult", "fcmp olt")
    __le__ = _define_operator("icmp sle", "icmp ule", "fcmp ole")
    __gt__ = _define_operator("icmp sgt", "icmp ugt", "fcmp ogt")
    __ge__ = _define_operator("icmp sge", "icmp uge", "fcmp oge")
    __eq__ = _define_operator("icmp eq", "icmp eq", "fcmp oeq")  # type: ignore[assignment]
    __ne__ = _define_operator("icmp ne", "icmp ne", "fcmp une")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return call_intrinsic("fabs", self) if self.dtype.kind == "f" else maximum(self, -self)

    def __bool__(self) -> NoReturn:
        raise TypeError("a Value is not known until the kernel runs: use `when` or `where`")

    def __str__(self) -> str:
        return f"{self.type_name} {self.name}"

    @property
    def type_name(self) -> str:
        return get_type_name(self.dtype, self.lane_count)

    def astype(self, dtype: DTypeLike) -> Value:
        """Convert each element. A float must be within the range of an integer `dtype`."""
        source, target = self.dtype, np.dtype(dtype)
        type_name = get_type_name(target, self.lane_count)
        if type_name == self.type_name:
            return Value(self.name, target, self.lane_count)
        if source.kind == target.kind == "f":
            opcode = "fpext" if target.itemsize > source.itemsize else "fptrunc"
        elif "f" in (source.kind, target.kind):
            opcode = {"f": "fptosi", "i": "sitofp"}.get(source.kind, "uitofp")
        elif target.itemsize < source.itemsize:
            opcode = "trunc"
        else:
            opcode = "sext" if source.kind == "i" else "zext"
        return Value(emit_expression(f"{opcode} {self} to {type_name}"), target, self.lane_count)

    def view(self, dtype: DTypeLike) -> Value:
        """Reinterpret the bits as elements of `dtype`. A boolean is one bit."""
        target = np.dtype(dtype)
        bit_count = self.lane_count * (1 if self.dtype == BOOL else 8 * self.dtype.itemsize)
        lane_count = bit_count // (8 * target.itemsize)
        name = emit_expression(f"bitcast {self} to {get_type_name(target, lane_count)}")
        return Value(name, target, lane_count)

    def broadcast(self, lane_count: int) -> Value:
        """Return a vector of `lane_count` copies of a scalar. A vector is returned as it is."""
        if self.lane_count == lane_count:
            return self
        type_name = get_type_name(self.dtype, 2)
        pair = emit_expression(f"insertelement {type_name} poison, {self}, i32 0")
        return shuffle([Value(pair, self.dtype, 2)], [0] * lane_count)


def _format_number(number: float, dtype: DType) -> str:
    if dtype.kind != "f":
        return str(int(number))
    return "0x" + struct.pack(">d", dtype.type(number)).hex()


def create_constant(numbers: float | Sequence[float], dtype: DTypeLike = INT64) -> Value:
    """Return a scalar of one number, or a vector of a sequence of them."""
    dtype = np.dtype(dtype)
    if not isinstance(numbers, Sequence):
        return Value(_format_number(numbers, dtype), dtype)
    elements = ", ".join(f"{get_type_name(dtype)} {_format_number(n, dtype)}" for n in numbers)
    return Value(f"<{elements}>", dtype, len(numbers))


def unify_operands(*operands: Operand) -> list[Value]:
    """Return `operands` with one type and one lane count. Numbers alone become int64."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    dtype = values[0].dtype if values else INT64
    lane_count = max((value.lane_count for value in values), default=1)
    if any(value.dtype != dtype or value.lane_count not in (1, lane_count) for value in values):
        raise TypeError(f"operands of different types: {', '.join(map(str, values))}")

    def convert_number(number: float) -> Value:
        constant = create_constant(number, dtype)
        return constant if lane_count == 1 else Value(f"splat ({constant})", dtype, lane_count)

    return [
        operand.broadcast(lane_count) if isinstance(operand, Value) else convert_number(operand)
        for operand in operands
    ]


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """Select by element, without a branch."""
    a, b = unify_operands(if_true, if_false)
    return Value(emit_expression(f"select {condition}, {a}, {b}"), a.dtype, a.lane_count)


def maximum(a: Operand, b: Operand) -> Value:
    """Return the larger operand, or `b` if either is NaN."""
    a, b = unify_operands(a, b)
    return where(a > b, a, b)


def minimum(a: Operand, b: Operand) -> Value:
    """Return the smaller operand, or `b` if either is NaN."""
    a, b = unify_operands(a, b)
    return where(a < b, a, b)


def clip(value: Value, low: Operand, high: Operand) -> Value:
    """Return `value` within `low` and `high`. NaN becomes `low`."""
    return minimum(maximum(value, low), high)


def shuffle(vectors: Sequence[Value], indices: Sequence[int]) -> Value:
    """Return the elements at `indices` of one or two concatenated `vectors` of equal length."""
    mask = create_constant(indices, np.int32)
    name = emit_expression(f"shufflevector {vectors[0]}, {vectors[-1]}, {mask}")
    return Value(name, vectors[0].dtype, len(indices))


def concatenate(vectors: Sequence[Value]) -> Value:
    """Join a power of two of `vectors` of equal length."""
    if len(vectors) == 1:
        return vectors[0]
    halves = concatenate(vectors[: len(vectors) // 2]), concatenate(vectors[len(vectors) // 2 :])
    return shuffle(halves, range(2 * halves[0].lane_count))


def call_intrinsic(name: str, *arguments: Value) -> Value:
    """Call `llvm.<name>`, whose result has the type of its first argument."""
    first = arguments[0]
    suffix = f"v{first.lane_count}" if first.lane_count > 1 else ""
    suffix += f"{'f' if first.dtype.kind == 'f' else 'i'}{8 * first.dtype.itemsize}"
    function = f"{first.type_name} @llvm.{name}.{suffix}"
    parameters = ", ".join(argument.type_name for argument in arguments)
    current_builder.get().module.definitions[function] = f"declare {function}({parameters})"
    result = emit_expression(f"call {function}({', '.join(map(str, arguments))})")
    return Value(result, first.dtype, first.lane_count)


def count_trailing_zeros(value: Value) -> Value:
    """Return the number of zero bits below the lowest set bit of an integer."""
    return call_intrinsic("cttz", value, create_constant(False, BOOL))
