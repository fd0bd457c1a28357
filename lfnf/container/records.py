"""The grammar of the header. Each record's bytes follow from the fields of its dataclass.

int: unsigned LEB128      Signed: zigzag LEB128       float: IEEE 754 binary32, little-endian
enum: one byte            str, bytes: length first    tuple[X, ...]: count first
X | None: a flag first    X | Y, operations: the tag in TAGS first
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import fields
from enum import IntEnum
from functools import cache
from io import BytesIO
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import construct as c

from lfnf.coding.codebooks import FINITE_NUMBERS_RULE, Centroids, Signed, Uniform
from lfnf.coding.plane_tensors import FilteredPlaneTensor, PlaneTensor
from lfnf.coding.run_length import UINT
from lfnf.coding.small_tensors import SmallTensor
from lfnf.errors import UnsupportedError, require
from lfnf.program.ops import OPCODES, Op

# For each tagged type: its name in messages, and the record type of each tag.
TAGS: dict[Any, tuple[str, dict[int, Any]]] = {
    Op: ("operation", OPCODES),
    Uniform | Centroids: ("codebook", {0: Uniform, 1: Centroids}),
    SmallTensor | PlaneTensor: (
        "kind of tensor",
        {0: SmallTensor, 1: PlaneTensor, 2: FilteredPlaneTensor},
    ),
}


def _create_adapter(grammar: Any, decode: Any, encode: Any = lambda value: value) -> Any:
    return c.ExprAdapter(grammar, lambda raw, _: decode(raw), lambda value, _: encode(value))


def _look_up_tag(name: str, table: dict[int, Any], tag: int) -> Any:
    if tag not in table:
        raise UnsupportedError(f"the file uses {name} {tag}, which needs a newer lfnf")
    return table[tag]


def _require_finite(value: float) -> float:
    require(math.isfinite(value), FINITE_NUMBERS_RULE)
    return value


def _decode_zigzag(value: int) -> int:
    return -(value + 1) // 2 if value % 2 else value // 2


class _Record(c.Construct):  # type: ignore[misc]
    """Fields in order. `Sequence` copies its context each time, which doubles a file's opening."""

    def __init__(self, field_types: Iterable[Any]) -> None:
        super().__init__()
        self._grammars = list(map(get_grammar, field_types))

    def _parse(self, stream: BytesIO, context: Any, path: str) -> tuple[Any, ...]:
        return tuple([grammar._parse(stream, context, path) for grammar in self._grammars])

    def _build(self, values: Sequence[Any], stream: BytesIO, context: Any, path: str) -> None:
        for grammar, value in zip(self._grammars, values, strict=True):
            grammar._build(value, stream, context, path)


class _List(c.Subconstruct):  # type: ignore[misc]
    """A count and its items. The count is reported first, so that the caller can limit it."""

    def _parse(self, stream: BytesIO, context: Any, path: str) -> tuple[Any, ...]:
        context._params.record_items(count := UINT._parse(stream, context, path))
        return tuple([self.subcon._parse(stream, context, path) for _ in range(count)])

    def _build(self, items: Sequence[Any], stream: BytesIO, context: Any, path: str) -> None:
        UINT._build(len(items), stream, context, path)
        for item in items:
            self.subcon._build(item, stream, context, path)


def _create_tagged_grammar(name: str, table: dict[int, Any]) -> Any:
    tags = {record_type: tag for tag, record_type in table.items()}
    tag = _create_adapter(c.Byte, lambda tag: tags[_look_up_tag(name, table, tag)])
    body = c.Switch(
        c.this.tag, {tag: get_grammar(record_type) for tag, record_type in table.items()}
    )
    return _create_adapter(
        c.Sequence("tag" / tag, body), lambda raw: raw[1], lambda value: [tags[type(value)], value]
    )


def _create_optional_grammar(value_type: Any) -> Any:
    pair = c.Sequence("present" / c.Flag, c.If(c.this.present, get_grammar(value_type)))
    return _create_adapter(pair, lambda raw: raw[1], lambda value: [value is not None, value])


_PRIMITIVE_GRAMMARS = {
    int: UINT,
    Signed: _create_adapter(UINT, _decode_zigzag, lambda n: 2 * n if n >= 0 else -2 * n - 1),
    float: _create_adapter(c.Float32l, _require_finite),
    str: c.PascalString(UINT, "utf8"),
    bytes: c.Prefixed(UINT, c.GreedyBytes),
}


@cache
def get_grammar(value_type: Any) -> Any:
    """Return the `construct` that parses and builds values of `value_type`.

    To parse a list, pass it `record_items=`, which is called with each list's length.
    """
    type_arguments = get_args(value_type)
    if value_type in _PRIMITIVE_GRAMMARS:
        return _PRIMITIVE_GRAMMARS[value_type]
    if value_type in TAGS:
        return _create_tagged_grammar(*TAGS[value_type])
    if hasattr(value_type, "__supertype__"):
        return get_grammar(value_type.__supertype__)
    if get_origin(value_type) in (Union, UnionType):
        assert type_arguments[1:] == (NoneType,)
        return _create_optional_grammar(type_arguments[0])
    if get_origin(value_type) is tuple:
        if type_arguments[-1] is Ellipsis:
            return _List(get_grammar(type_arguments[0]))
        return _Record(type_arguments)
    if issubclass(value_type, IntEnum):
        members = {int(member): member for member in value_type}
        return _create_adapter(
            c.Byte, lambda tag: _look_up_tag(value_type.__name__.lower(), members, tag), int
        )
    field_names = [field.name for field in fields(value_type)]
    return _create_adapter(
        _Record(field.type for field in fields(value_type)),
        lambda raw: value_type(*raw),
        lambda value: [getattr(value, name) for name in field_names],
    )
