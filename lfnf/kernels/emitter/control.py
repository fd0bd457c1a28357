"""Variables, branches, loops and exits. The body of a loop or a branch is emitted once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum

from lfnf.kernels.emitter.builder import allocate_stack, current_builder, emit_expression, emit_line
from lfnf.kernels.emitter.values import Operand, Value, unify_operands


class Status(IntEnum):
    """What a kernel returns. Each kernel gives positive values its own meaning."""

    SUCCESS = 0
    OUT_OF_BOUNDS = -1
    WORKSPACE_EXHAUSTED = -2


class Variable:
    """A mutable value, with the type of its initial one."""

    def __init__(self, initial_value: Operand) -> None:
        [self._prototype] = unify_operands(initial_value)
        self._pointer = allocate_stack(self._prototype.type_name)
        self.value = self._prototype

    @property
    def value(self) -> Value:
        name = emit_expression(f"load {self._prototype.type_name}, ptr {self._pointer}")
        return Value(name, self._prototype.dtype, self._prototype.lane_count)

    @value.setter
    def value(self, new_value: Operand) -> None:
        emit_line(f"store {unify_operands(self._prototype, new_value)[1]}, ptr {self._pointer}")


def _create_labels(label_count: int) -> list[str]:
    return [current_builder.get().create_name() for _ in range(label_count)]


def _start_block(label: str) -> None:
    emit_line(f"{label.removeprefix('%')}:")


def _continue_at(label: str) -> None:
    emit_line(f"br label {label}")
    _start_block(label)


@contextmanager
def when(condition: Value) -> Iterator[None]:
    """Run the block if the scalar `condition` is true."""
    body, end = _create_labels(2)
    emit_line(f"br {condition}, label {body}, label {end}")
    _start_block(body)
    yield
    _continue_at(end)


@contextmanager
def repeat_while(get_condition: Callable[[], Value]) -> Iterator[None]:
    """Run the block until `get_condition` gives false."""
    head, body, end = _create_labels(3)
    _continue_at(head)
    emit_line(f"br {get_condition()}, label {body}, label {end}")
    _start_block(body)
    yield
    emit_line(f"br label {head}")
    _start_block(end)


def loop(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
    """Yield the index of a loop over `range(start, stop, step)`, for a positive `step`."""
    start, stop, step = unify_operands(start, stop, step)
    head, body, latch, end, next_name = _create_labels(5)
    _continue_at(head)
    emit_line(f"br {start < stop}, label {body}, label {end}")
    _start_block(body)
    incoming = f"[{start.name}, {head}], [{next_name}, {latch}]"
    index = Value(emit_expression(f"phi {start.type_name} {incoming}"), start.dtype)
    yield index
    _continue_at(latch)
    emit_line(f"{next_name} = add {index}, {step.name}")
    emit_line(f"br {Value(next_name, start.dtype) < stop}, label {body}, label {end}")
    _start_block(end)


def require(condition: Value, status: Operand) -> None:
    """Return `status` from the kernel unless `condition` is true, which it is expected to be."""
    success, failure = _create_labels(2)
    weights = '!prof !{!"branch_weights", i32 1000000, i32 1}'
    emit_line(f"br {condition}, label {success}, label {failure}, {weights}")
    _start_block(failure)
    emit_line(f"ret {unify_operands(status)[0]}")
    _start_block(success)


def enable_bounds_checks() -> None:
    """Check every later access of this function and of its subroutines, in any build."""
    current_builder.get().is_checked = True
