"""Symbolic vectors, whose arithmetic appends GLSL statements to a function's body."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

LANES = "xyzw"  # of a vec4, which is what holds the elements of every value
LANE_COUNT = len(LANES)
MAX_UNROLLED_WIDTH = 32  # wider values are computed in loops, which compile far sooner
_ARRAY_NAME = re.compile(r"\barray\d+")
MAX_FLOAT = float(np.finfo(np.float32).max)


def format_float(value: float) -> str:
    """Return the shortest GLSL expression for `value` as a float32."""
    with np.errstate(over="ignore"):
        rounded = np.float32(value)
    return str(rounded) if np.isfinite(rounded) else f"uintBitsToFloat({rounded.view(np.uint32)}u)"


def count_texels(width: int) -> int:
    """Return the number of vec4 that hold `width` elements."""
    return -(-width // LANE_COUNT)


def format_vec4(elements: Sequence[str]) -> str:
    """Return a vec4 expression of one to four scalar `elements`, padded with zeros."""
    variable = elements[0].removesuffix(".x")
    if list(elements) == [f"{variable}.{lane}" for lane in LANES]:
        return variable
    return f"vec4({', '.join([*elements, *['0.'] * (LANE_COUNT - len(elements))])})"


@dataclass(frozen=True)
class Vector:
    """A value of the ray program. Slicing and concatenating it emit no code."""

    body: FunctionBody
    elements: tuple[str, ...]  # scalar expressions without operators
    texel_format: str | None = None  # if a loop can read it: the vec4 at the index `{}`

    def pack_elements(self) -> list[str]:
        """Return the elements as vec4 expressions, whose spare lanes are 0."""
        return [format_vec4(chunk) for chunk in batched(self.elements, LANE_COUNT, strict=False)]

    def format_texel(self, index: str, has_zero_padding: bool = False) -> str:
        """Return the vec4 at the GLSL variable `index`. Its spare lanes are 0 only if requested."""
        width = len(self.elements)
        if self.texel_format and not (has_zero_padding and width % LANE_COUNT):
            return self.texel_format.format(index)
        if width <= LANE_COUNT:
            is_broadcast = width == 1 and not has_zero_padding
            return f"vec4({self.elements[0]})" if is_broadcast else format_vec4(self.elements)
        copies = (f"{{0}}[{i}] = {texel};" for i, texel in enumerate(self.pack_elements()))
        return self.body.compute_array(" ".join(copies), width).format_texel(index)

    def map_texels(self, format_expression: Callable[..., str], *others: Vector) -> Vector:
        """Apply an element-wise vec4 expression to this and `others`, which broadcast."""
        operands = self, *others
        width = max(len(operand.elements) for operand in operands)
        if width > MAX_UNROLLED_WIDTH:
            expression = format_expression(*(operand.format_texel("i") for operand in operands))
            loop = f"for (int i = 0; i < {count_texels(width)}; i++) {{0}}[i] = {expression};"
            return self.body.compute_array(loop, width)
        columns = [
            Vector(self.body, operand.elements * (width // len(operand.elements))).pack_elements()
            for operand in operands
        ]
        return self.body.define_vector(map(format_expression, *columns, strict=True), width)

    def __add__(self, other: Vector) -> Vector:
        return self.map_texels("{} + {}".format, other)

    def __sub__(self, other: Vector) -> Vector:
        return self.map_texels("{} - {}".format, other)

    def __mul__(self, other: Vector) -> Vector:
        return self.map_texels("{} * {}".format, other)


class FunctionBody:
    """The statements of one GLSL function. Equal statements share their result."""

    def __init__(self) -> None:
        self.statements: list[str] = []
        self._names: dict[str, str] = {}  # by the expression or statement that computes them
        self._array_lengths: dict[str, int] = {}  # by name

    def define_variable(self, expression: str) -> str:
        """Return the name of a vec4 that holds `expression`."""
        if expression not in self._names:
            self._names[expression] = name = f"v{len(self.statements)}"
            self.statements.append(f"vec4 {name} = {expression};")
        return self._names[expression]

    def wrap_variables(self, variables: Iterable[str], width: int) -> Vector:
        """Return the first `width` elements of the vec4 `variables`."""
        elements = [f"{variable}.{lane}" for variable in variables for lane in LANES]
        return Vector(self, tuple(elements[:width]))

    def wrap_array(self, texel_format: str, width: int) -> Vector:
        """Return `width` elements, where `texel_format` gives the vec4 at the index `{}`."""
        vector = self.wrap_variables(map(texel_format.format, range(count_texels(width))), width)
        return replace(vector, texel_format=texel_format)

    def compute_array(self, statement_format: str, width: int) -> Vector:
        """Return `width` elements that a statement writes to the vec4 array `{0}`."""
        if statement_format not in self._names:
            self._names[statement_format] = name = f"array{len(self.statements)}"
            self._array_lengths[name] = count_texels(width)
            self.statements.append(statement_format.replace("{0}", name))
        return self.wrap_array(f"{self._names[statement_format]}[{{}}]", width)

    def define_vector(self, expressions: Iterable[str], width: int) -> Vector:
        """Return the first `width` elements of the vec4 `expressions`."""
        return self.wrap_variables(map(self.define_variable, expressions), width)

    def format_source(self, result: str) -> tuple[str, int]:
        """Return the body, which returns `result`, and the number of elements in its arrays.

        An array is reused once it is dead. Compilers do not, and run out of time or of stack.
        """
        statements = [*self.statements, f"return {result};"]
        last_uses = {name: i for i, s in enumerate(statements) for name in _ARRAY_NAME.findall(s)}
        storage_names: dict[str, str] = {}
        free_names, lines = defaultdict[int, list[str]](list), []  # the former by length
        for index, statement in enumerate(statements):
            names = dict.fromkeys(_ARRAY_NAME.findall(statement))
            for name in names.keys() - storage_names.keys():  # the one that the statement writes
                length = self._array_lengths[name]
                storage_names[name] = free_names[length].pop() if free_names[length] else name
                if storage_names[name] == name:
                    lines.append(f"vec4 {name}[{length}];")
            lines.append(_ARRAY_NAME.sub(lambda match: storage_names[match[0]], statement))
            for name in names:
                if last_uses[name] == index:
                    free_names[self._array_lengths[name]].append(storage_names[name])
        texel_count = sum(self._array_lengths[name] for name in set(storage_names.values()))
        return "\n".join(lines), LANE_COUNT * texel_count
