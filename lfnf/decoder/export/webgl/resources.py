"""What the shaders read: the layout of their textures, and the limits on it."""

import math
from dataclasses import dataclass, field

from lfnf.common.array_types import Floats
from lfnf.decoder.export.webgl.glsl import count_texels
from lfnf.decoder.tensors.mixtures import get_mixture_key
from lfnf.errors import LimitError
from lfnf.program.ops import Sample, SmallTensorIndex

TEXTURE_ROW_TEXELS = 2048  # of a texture that holds a 1-D array; every device supports this width


def check_shader_limit(description: str, count: int, maximum: int) -> None:
    """Raise `LimitError` if `count`, of what `description` names, is above `maximum`."""
    if count > maximum:
        raise LimitError(
            f"too large for a web page's shader: it has {count:,} {description}, "
            f"and the maximum is {maximum:,}"
        )


@dataclass(frozen=True)
class PlaneTexture:
    """Up to four channels of a mixture."""

    mixture: Sample
    first_channel: int


@dataclass
class ShaderResources:
    """The contents of the textures, which all of a file's shaders share.

    The constants texture holds tensors with their first axis in the lanes: element `[c, i]`, where
    `i` is a flat index below `n`, is lane `c % 4` of texel `offset + c // 4 * n + i`. The view
    texture holds the current view's entry of each table, as a flat vector.
    """

    matrices: list[Floats] = field(default_factory=list)  # constants that the file does not have
    constant_offsets: dict[int, int] = field(default_factory=dict)  # by tensor index
    constant_texel_count: int = 0
    table_offsets: dict[int, int] = field(default_factory=dict)  # by tensor index
    table_texel_count: int = 0
    plane_textures: list[PlaneTexture] = field(default_factory=list)

    def add_constant(self, tensor_index: int, shape: tuple[int, ...]) -> int:
        """Return the offset of a tensor in the constants texture."""
        if tensor_index not in self.constant_offsets:
            self.constant_offsets[tensor_index] = self.constant_texel_count
            self.constant_texel_count += count_texels(shape[0]) * math.prod(shape[1:])
        return self.constant_offsets[tensor_index]

    def add_matrix(self, matrix: Floats) -> int:
        """Return the offset of `matrix` in the constants texture. Its tensor index is negative."""
        contents = [(other.shape, other.tobytes()) for other in (*self.matrices, matrix)]
        if (index := contents.index(contents[-1])) == len(self.matrices):
            self.matrices.append(matrix)
        return self.add_constant(~index, matrix.shape)

    def add_table(self, tensor_index: SmallTensorIndex, width: int) -> int:
        """Return the offset of a table's entry in the view texture."""
        if tensor_index not in self.table_offsets:
            self.table_offsets[tensor_index] = self.table_texel_count
            self.table_texel_count += count_texels(width)
        return self.table_offsets[tensor_index]

    def add_plane_texture(self, op: Sample, first_channel: int) -> int:
        """Return the index of the texture with the mixture of `op`, from `first_channel` on."""
        if (texture := PlaneTexture(get_mixture_key(op), first_channel)) not in self.plane_textures:
            self.plane_textures.append(texture)
        return self.plane_textures.index(texture)
