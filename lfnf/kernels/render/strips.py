"""What the kernels of instructions share.

Each takes an `Instruction`, the workspace and the strip's number of rays, which is a multiple of
`get_strip_unit()`.
"""

from collections.abc import Iterator

from lfnf.kernels.emitter.buffers import Float32Buffer, Int64Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import loop
from lfnf.kernels.emitter.values import Operand, Value
from lfnf.kernels.render.records import STRIP_UNIT_VECTORS, Instruction


def get_strip_unit() -> int:
    """Return the number of rays that every strip is a multiple of."""
    return STRIP_UNIT_VECTORS * get_lane_count()


class Strip:
    """The operands of one instruction."""

    def __init__(self, record: Int64Buffer, workspace: Float32Buffer, ray_count: Value) -> None:
        self.instruction = instruction = record.read_record(Instruction)
        self.workspace, self.ray_count = workspace, ray_count
        self.constants = Float32Buffer.from_address(
            instruction.constants_address, instruction.constants_length
        )

    def get_out(self, element: Operand) -> Float32Buffer:
        return self.workspace + (self.instruction.out + self.instruction.out_stride * element)

    def get_a(self, element: Operand) -> Float32Buffer:
        return self.workspace + (self.instruction.a + self.instruction.a_stride * element)

    def get_b(self, element: Operand) -> Float32Buffer:
        return self.workspace + (self.instruction.b + self.instruction.b_stride * element)

    def iterate_vectors(self) -> Iterator[Value]:
        """Yield the index of the first ray of each vector."""
        return loop(0, self.ray_count, get_lane_count())

    def iterate_unrolled(self) -> Iterator[Value]:
        """Do as `iterate_vectors`, with the body emitted STRIP_UNIT_VECTORS times."""
        for first_ray in loop(0, self.ray_count, get_strip_unit()):
            yield from (first_ray + n for n in range(0, get_strip_unit(), get_lane_count()))
