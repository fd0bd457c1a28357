"""Mutation operators: the replacements for one node of a syntax tree."""

import ast
import copy
import re
from collections.abc import Iterator
from typing import Any

FLOAT_FACTORS = (0.75, 1.25)
COMPARISONS = {
    ast.Lt: [ast.LtE],
    ast.LtE: [ast.Lt],
    ast.Gt: [ast.GtE],
    ast.GtE: [ast.Gt],
    ast.Eq: [ast.NotEq, ast.LtE, ast.GtE],
    ast.NotEq: [ast.Eq, ast.Lt, ast.Gt],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
}
# By comparison: the change to its right operand that moves the bound opposite to COMPARISONS.
BOUND_SHIFTS = {ast.Lt: ast.Sub, ast.LtE: ast.Add, ast.Gt: ast.Add, ast.GtE: ast.Sub}
ARITHMETIC = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Div: ast.FloorDiv}
NAMES = {
    "min": "max",
    "max": "min",
    "all": "any",
    "any": "all",
    "sum": "max",
    "floor": "ceil",
    "minimum": "maximum",
    "int64": "int32",
    "int32": "int16",
    "int16": "int8",
    "uint16": "int16",
    "uint8": "int8",
}
STRINGS = {
    "big": ["little"],
    "right": ["left"],
    "F": ["C"],
    "<f": [">f"],
    "<II": [">II", "<Ii"],
    "<BIII": [">BIII", "<bIII", "<BiII", "<BIIi"],
}
OPTIONAL_CALLS = {"abs", "reversed", "sorted", "np.nan_to_num", "np.clip"}  # of the first argument
FIELD_TYPES = {"uint": "int", "int": "uint"}  # in the strings of the grammar


def _copy_node[T: ast.AST](node: T, **fields: Any) -> T:
    clone = copy.copy(node)
    vars(clone).update(fields)
    return clone


def _replace_item[T](items: list[T], index: int, *replacement: T) -> list[T]:
    return [*items[:index], *replacement, *items[index + 1 :]]


def _mutate_constant(value: object) -> Iterator[object]:
    match value:
        case bool():
            yield not value
        case int():
            yield from (value - 1, value + 1)
        case float() | complex():
            yield from (
                float(f"{value * f:.6g}") if value.real else value * f for f in FLOAT_FACTORS
            )
        case bytes():
            for index, byte in enumerate(value):
                yield bytes(_replace_item(list(value), index, byte ^ 1))
        case str():
            yield from STRINGS.get(value, ())
            for match in re.finditer(r"(?<=:)u?int\b", value):
                yield value[: match.start()] + FIELD_TYPES[match[0]] + value[match.end() :]


def _is_constant(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant)


def _mutate_comparison(node: ast.Compare) -> Iterator[ast.expr]:
    operands = [node.left, *node.comparators]
    for index, operator in enumerate(node.ops):
        pair = operands[index : index + 2]
        replacements = COMPARISONS[type(operator)]
        if any(_is_constant(operand) and isinstance(operand.value, str) for operand in pair):
            replacements = replacements[:1]  # names have no meaningful order
        for replacement in replacements:
            yield _copy_node(node, ops=_replace_item(node.ops, index, replacement()))
        # A literal bound is moved by the mutation of its constant.
        if type(operator) in BOUND_SHIFTS and not any(map(_is_constant, pair)):
            bound = ast.BinOp(pair[1], BOUND_SHIFTS[type(operator)](), ast.Constant(1))
            yield _copy_node(node, comparators=_replace_item(node.comparators, index, bound))
    if len(node.ops) > 1:
        yield ast.Compare(operands[0], node.ops[:-1], operands[1:-1])
        yield ast.Compare(operands[1], node.ops[1:], operands[2:])


def get_replacements(node: ast.AST) -> Iterator[ast.expr]:
    """Yield each expression that replaces `node` in a mutant. `node` is not modified."""
    match node:
        case ast.Constant(value):
            yield from map(ast.Constant, _mutate_constant(value))
        case ast.Compare():
            yield from _mutate_comparison(node)
        case ast.BoolOp(values=clauses):
            for index in range(len(clauses)):
                rest = _replace_item(clauses, index)
                yield _copy_node(node, values=rest) if len(rest) > 1 else rest[0]
        case ast.UnaryOp(ast.Not() | ast.USub(), operand):
            yield operand
        case ast.BinOp(left, ast.BitAnd() | ast.BitOr(), right):
            yield from (left, right)
        case ast.BinOp(op=operator) if type(operator) in ARITHMETIC:
            yield _copy_node(node, op=ARITHMETIC[type(operator)]())
        case ast.IfExp(body=body, orelse=orelse):
            yield from (body, orelse)
        case ast.Name(name) if name in NAMES:
            yield _copy_node(node, id=NAMES[name])
        case ast.Attribute(attr=name) if name in NAMES:
            yield _copy_node(node, attr=NAMES[name])
        case ast.Tuple(items) if all(_is_constant(i) and isinstance(i.value, str) for i in items):
            for index in range(len(items)):
                yield _copy_node(node, elts=_replace_item(items, index))
        case ast.Call(function, [argument, *_]) if ast.unparse(function) in OPTIONAL_CALLS:
            yield argument
        case ast.Call(ast.Name("check_limit")):
            yield ast.Constant(1)  # the lowest level
        case ast.Call(ast.Name(name)) if name.startswith(("require", "check_")):
            yield ast.Constant(None)
