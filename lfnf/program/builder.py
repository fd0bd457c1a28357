"""Building a ray program whose tensors have names."""

from lfnf.program.graph import Program
from lfnf.program.ops import Op, PlaneTensorIndex, SmallTensorIndex, ValueIndex


class ProgramBuilder:
    """Collects operations, and gives each tensor name an index when it is first used."""

    def __init__(self) -> None:
        self._ops: list[Op] = []
        self._tensor_indices: dict[str, int] = {}

    @property
    def tensor_names(self) -> tuple[str, ...]:
        """The names in the order of the file's tensors."""
        return tuple(self._tensor_indices)

    def add_op(self, op: Op) -> ValueIndex:
        self._ops.append(op)
        return ValueIndex(len(self._ops) - 1)

    def reference_small(self, name: str) -> SmallTensorIndex:
        return SmallTensorIndex(self._tensor_indices.setdefault(name, len(self._tensor_indices)))

    def reference_planes(self, name: str) -> PlaneTensorIndex:
        return PlaneTensorIndex(self.reference_small(name))

    def build_program(self, colour: ValueIndex, disparity: ValueIndex | None = None) -> Program:
        return Program(tuple(self._ops), colour, disparity)
