"""The text of the module and of the function that are being emitted."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count


@dataclass
class ModuleBuilder:
    """The definitions of one kernel."""

    lane_count: int  # float32 elements in a vector register
    definitions: dict[str, str] = field(default_factory=dict)  # by global name


class FunctionBuilder:
    """The instructions of one function of `module`."""

    def __init__(self, module: ModuleBuilder, is_checked: bool) -> None:
        """With `is_checked`, every access to a buffer is compared with its length."""
        self.module, self.is_checked = module, is_checked
        self.allocations: list[str] = []  # on the stack; they precede `lines`
        self.lines: list[str] = []
        self._numbers = count()

    def create_name(self) -> str:
        """Return an unused name for a register or a label."""
        return f"%n{next(self._numbers)}"


current_builder: ContextVar[FunctionBuilder] = ContextVar("current_builder")


def get_lane_count() -> int:
    """Return the number of float32 elements in a vector register of the target."""
    return current_builder.get().module.lane_count


def emit_line(line: str) -> None:
    """Append an instruction that has no result."""
    current_builder.get().lines.append(line)


def emit_expression(expression: str) -> str:
    """Append an instruction, and return the name of its result."""
    name = current_builder.get().create_name()
    emit_line(f"{name} = {expression}")
    return name


def allocate_stack(type_name: str, element_count: int = 1) -> str:
    """Return a pointer to `element_count` elements of `type_name` in the function's frame."""
    builder = current_builder.get()
    name = builder.create_name()
    builder.allocations.append(f"{name} = alloca {type_name}, i64 {element_count}")
    return name
