"""Lowering a program's operations to a GLSL function of one ray."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lfnf.common.array_types import Array
from lfnf.decoder.export.webgl.functions import (
    BILINEAR_TAPS,
    FUNCTION_BODIES,
    format_interpolation,
)
from lfnf.decoder.export.webgl.glsl import (
    LANE_COUNT,
    MAX_FLOAT,
    MAX_UNROLLED_WIDTH,
    FunctionBody,
    Vector,
    count_texels,
    format_float,
    format_vec4,
)
from lfnf.decoder.export.webgl.resources import ShaderResources, check_shader_limit
from lfnf.decoder.tensors.tile_store import SmallTensors
from lfnf.program.evaluator import OpEvaluator
from lfnf.program.graph import Program
from lfnf.program.ops import Sample, SmallTensorIndex, ValueIndex

# Literals are faster than texture fetches, but slow to compile. These fit the largest head.
MAX_LITERAL_COUNT = 2048
MAX_STATEMENT_COUNT = 1 << 12  # a longer shader takes a browser too long to compile
MAX_ARRAY_ELEMENTS = 1 << 12  # each pixel has its own; more overflow a driver's stack
MAX_PLANE_TEXTURES = 13  # of the 16 texture units that WebGL2 guarantees
# Four columns of a matrix. Any beyond its last are other constants, which zeros then multiply.
_FETCH_BLOCK = """mat4 fetchBlock(int k) {
return mat4(fetchConstant(k), fetchConstant(k + 1), fetchConstant(k + 2), fetchConstant(k + 3));
}"""


@dataclass(frozen=True)
class RayShader:
    """GLSL that defines `vec4 evaluateRay(vec4 ray)`, and the plane textures that it reads.

    It calls `fetchConstant(int)`, `fetchViewData(int)` and `fetchFloats(usampler2D, ivec2)`, which
    the page defines. For texture `i` it declares the sampler `planes{i}`, and `scale{i}`: the
    texture's samples per sample of the full-size planes.
    """

    source: str
    plane_texture_indices: list[int]


class ShaderLowering(OpEvaluator[Vector]):
    """Appends to `body` and `declarations`, and adds what they read to `resources`."""

    def __init__(self, small_tensors: SmallTensors, resources: ShaderResources) -> None:
        self._small_tensors, self._resources = small_tensors, resources
        self.body = FunctionBody()
        self.declarations: dict[str, None] = {}  # an ordered set
        self.plane_texture_indices: set[int] = set()
        self._literal_count = 0

    def _reserve_literals(self, count: int) -> bool:
        if self._literal_count + count > MAX_LITERAL_COUNT:
            return False
        self._literal_count += count
        return True

    def _declare_function(self, name: str, parameters: str, statements: str) -> str:
        self.declarations[f"vec4 {name}({parameters}) {{\n{statements}\n}}"] = None
        return name

    def _fetch_vector(self, function: str, offset: int, width: int) -> Vector:
        if width > MAX_UNROLLED_WIDTH:
            return self.body.wrap_array(f"{function}({offset} + {{}})", width)
        texels = (f"{function}({offset + index})" for index in range(count_texels(width)))
        return self.body.define_vector(texels, width)

    def get_coordinates(self, first: int, count: int) -> Vector:
        return self.slice_elements(self.body.wrap_variables(["ray"], LANE_COUNT), first, count)

    def create_constant(self, vector: ArrayLike) -> Vector:
        return Vector(self.body, tuple(map(format_float, np.asarray(vector, float).tolist())))

    def load_vector(self, tensor: SmallTensorIndex) -> Vector:
        vector = self._small_tensors[tensor]
        if vector.size <= MAX_UNROLLED_WIDTH and self._reserve_literals(vector.size):
            return self.create_constant(vector)
        offset = self._resources.add_constant(tensor, vector.shape)
        return self._fetch_vector("fetchConstant", offset, vector.size)

    def interpolate_table(self, tensor: SmallTensorIndex) -> Vector:
        width = math.prod(self._small_tensors[tensor].shape[:-2])
        return self._fetch_vector("fetchViewData", self._resources.add_table(tensor, width), width)

    def interpolate_grid(self, tensor: SmallTensorIndex, position: Vector) -> Vector:
        width, rows, columns = shape = self._small_tensors[tensor].shape
        offset = self._resources.add_constant(tensor, shape)
        texel_format = "fetchConstant(offset + {y} * int(size.y) + {x})"
        function = self._declare_function(
            "interpolateGrid",
            "int offset, vec2 size, vec2 at",
            format_interpolation(BILINEAR_TAPS, texel_format),
        )
        texels = (
            f"{function}({offset + index * rows * columns}, vec2({rows}, {columns}), "
            f"vec2({', '.join(position.elements)}))"
            for index in range(count_texels(width))
        )
        return self.body.define_vector(texels, width)

    def sample_planes(self, op: Sample, position: Vector) -> Vector:
        width, texels = self._small_tensors[op.weights].shape[1], []
        for first_channel in range(0, width, LANE_COUNT):
            index = self._resources.add_plane_texture(op, first_channel)
            self.plane_texture_indices.add(index)
            self.declarations[f"uniform usampler2D planes{index};"] = None
            self.declarations[f"uniform float scale{index};"] = None
            padding = max(len(op.prefilter) - 1, 0)  # samples that the prefilter adds at each edge
            statements = (
                f"vec2 size = vec2(textureSize(planes{index}, 0).yx);",
                f"vec2 at = (position - vec2{op.origin}) / {op.spacing}.;",
                f"at = at * scale{index} + {padding}.;",
                format_interpolation(
                    op.filter_stages[1] or BILINEAR_TAPS,
                    f"fetchFloats(planes{index}, ivec2({{x}}, {{y}}))",
                ),
            )
            name = self._declare_function(f"sample{index}", "vec2 position", "\n".join(statements))
            texels.append(f"{name}(vec2({', '.join(position.elements)}))")
        return self.body.define_vector(texels, width)

    def _multiply_by_literals(self, x: Vector, matrix: Array) -> Vector:
        padded = np.pad(matrix, [(0, -size % LANE_COUNT) for size in matrix.shape])
        inputs, variables = list(map(self.body.define_variable, x.pack_elements())), []
        for rows in np.split(padded, len(padded) // LANE_COUNT):
            total = ""
            for block, texel in zip(np.split(rows, len(inputs), 1), inputs, strict=True):
                literals = ", ".join(map(format_float, block.T.ravel().tolist()))
                product = f"mat4({literals}) * {texel}"
                total = self.body.define_variable(f"{total} + {product}" if total else product)
            variables.append(total)
        return self.body.wrap_variables(variables, len(matrix))

    def _multiply_by_texture(self, x: Vector, offset: int, output_count: int) -> Vector:
        """Emit loops, so that the code does not grow with the work."""
        input_count, texel = len(x.elements), x.format_texel("j", has_zero_padding=True)
        self.declarations[_FETCH_BLOCK] = None
        loops = (
            f"for (int i = 0; i < {count_texels(output_count)}; i++) {{ vec4 sum = vec4(0); "
            f"for (int j = 0; j < {count_texels(input_count)}; j++) "
            f"sum += fetchBlock({offset} + i * {input_count} + 4 * j) * {texel}; {{0}}[i] = sum; }}"
        )
        return self.body.compute_array(loops, output_count)

    def apply_matrix(self, x: Vector, matrix: Array) -> Vector:
        offset = self._resources.add_matrix(matrix.clip(-MAX_FLOAT, MAX_FLOAT).astype(np.float32))
        return self._multiply_by_texture(x, offset, len(matrix))

    def apply_affine(
        self, x: Vector, weight: SmallTensorIndex, bias: SmallTensorIndex | None
    ) -> Vector:
        matrix = self._small_tensors[weight]
        if self._reserve_literals(matrix.size):
            product = self._multiply_by_literals(x, matrix)
        else:
            offset = self._resources.add_constant(weight, matrix.shape)
            product = self._multiply_by_texture(x, offset, len(matrix))
        return product if bias is None else product + self.load_vector(bias)

    def apply_function(self, name: str, x: Vector) -> Vector:
        function = self._declare_function(f"apply{name}", "vec4 x", FUNCTION_BODIES[name])
        return x.map_texels(lambda texel: f"{function}({texel})")

    def compute_mean(self, x: Vector) -> Vector:
        width, texel = len(x.elements), x.format_texel("i", has_zero_padding=True)
        loop = f"for (int i = 0; i < {count_texels(width)}; i++) {{0}}[0] += {texel};"
        [sums] = self.body.compute_array(f"{{0}}[0] = vec4(0); {loop}", LANE_COUNT).pack_elements()
        return self.body.define_vector([f"vec4(dot({sums}, vec4({format_float(1 / width)})))"], 1)

    def clamp_elements(self, x: Vector, bounds: tuple[int, ...]) -> Vector:
        return x.map_texels("clamp({0}, -{1}, {1})".format, self.create_constant(bounds))

    def slice_elements(self, x: Vector, first: int, count: int) -> Vector:
        return Vector(self.body, x.elements[first : first + count])

    def concatenate_values(self, parts: Sequence[Vector]) -> Vector:
        return Vector(self.body, tuple(element for part in parts for element in part.elements))


def lower_output(
    program: Program, output: ValueIndex, small_tensors: SmallTensors, resources: ShaderResources
) -> RayShader:
    """Return the shader for the value `output`. Raises `LimitError` if it is too large."""
    lowering = ShaderLowering(small_tensors, resources)
    result = format_vec4(program.evaluate(lowering, output)[output].elements)
    statements, texture_indices = lowering.body.statements, sorted(lowering.plane_texture_indices)
    check_shader_limit("statements", len(statements), MAX_STATEMENT_COUNT)
    check_shader_limit("textures of mixed planes", len(texture_indices), MAX_PLANE_TEXTURES)
    source, element_count = lowering.body.format_source(result)
    check_shader_limit("elements in the arrays of wide values", element_count, MAX_ARRAY_ELEMENTS)
    function = ["vec4 evaluateRay(vec4 ray) {", source, "}"]
    return RayShader("\n".join([*lowering.declarations, *function]), texture_indices)
