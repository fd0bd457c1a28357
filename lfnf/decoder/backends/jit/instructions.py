"""Recording calls of strip kernels, and assigning rows to their values."""

from bisect import insort
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from lfnf.kernels.emitter.functions import Kernel
from lfnf.kernels.library import HostBuffer, KernelLibrary
from lfnf.kernels.render import arithmetic
from lfnf.kernels.render.records import COORDINATE_COUNT, COORDINATE_ROW_STEP, Instruction

_COORDINATES = 0  # the allocation that holds the rays


@dataclass(frozen=True)
class Rows:
    """A value: `width` consecutive rows of an allocation, from its row `first`."""

    recorder: InstructionRecorder = field(compare=False)
    allocation: int
    first: int
    width: int

    def __add__(self, other: Rows) -> Rows:
        return self.recorder.record_operator("add", self, other)

    def __sub__(self, other: Rows) -> Rows:
        return self.recorder.record_operator("sub", self, other)

    def __mul__(self, other: Rows) -> Rows:
        return self.recorder.record_operator("mul", self, other)

    def get_slice(self, first: int, width: int) -> Rows:
        """Return `width` of these rows, from index `first`."""
        return replace(self, first=self.first + first, width=width)


@dataclass
class Call:
    """An instruction whose values have no rows yet."""

    kernel_address: int
    out: Rows
    inputs: tuple[Rows, ...]
    operand: int
    constants: HostBuffer


class InstructionRecorder:
    """Collects `calls` of the `kernels`, in order."""

    def __init__(self, kernels: KernelLibrary) -> None:
        self._kernels, self._allocation_numbers = kernels, count(_COORDINATES + 1)
        self._row_counts = {_COORDINATES: COORDINATE_COUNT * COORDINATE_ROW_STEP}
        self._operator_results: dict[tuple[str, Rows, Rows], Rows] = {}
        self._no_constants = HostBuffer(np.zeros(0, np.float32))
        self.coordinates = Rows(self, _COORDINATES, 0, COORDINATE_COUNT)
        self.calls: list[Call] = []

    def allocate_rows(self, width: int, spare_count: int = 0) -> Rows:
        """Return a new value, followed by `spare_count` rows that a kernel may overwrite."""
        allocation = next(self._allocation_numbers)
        self._row_counts[allocation] = width + spare_count
        return Rows(self, allocation, 0, width)

    def record_call(
        self,
        kernel: Kernel,
        out: Rows,
        *inputs: Rows,
        operand: int = 0,
        constants: ArrayLike | None = None,
        **options: object,
    ) -> Rows:
        """Append a call of `kernel`, specialised by `options`, and return `out`."""
        buffer = self._no_constants
        if constants is not None:
            buffer = HostBuffer(np.array(constants, np.float32, order="C").ravel())
        address = self._kernels.get_kernel(kernel, **options).address
        self.calls.append(Call(address, out, inputs, operand, buffer))
        return out

    def record_operator(self, name: str, a: Rows, b: Rows) -> Rows:
        """Return the result of the operator `name`, which is computed only once."""
        if (name, a, b) not in self._operator_results:
            out = self.allocate_rows(max(a.width, b.width))
            self.record_call(arithmetic.apply_operator, out, a, b, name=name)
            self._operator_results[name, a, b] = out
        return self._operator_results[name, a, b]

    def count_uses(self) -> Counter[int]:
        """Return how many inputs of calls refer to each allocation."""
        return Counter(rows.allocation for call in self.calls for rows in call.inputs)

    def assign_rows(self) -> tuple[dict[int, int], int]:
        """Return the first row of each allocation, and the row count. Dead rows are reused."""
        last_uses = {
            rows.allocation: index
            for index, call in enumerate(self.calls)
            for rows in (call.out, *call.inputs)
        }
        first_rows, row_count = {_COORDINATES: 0}, self._row_counts[_COORDINATES]
        live_ranges = [(0, row_count, len(self.calls))]  # start, stop and last use, ascending
        for index, call in enumerate(self.calls):
            if (allocation := call.out.allocation) in first_rows:
                continue
            live_ranges = [live for live in live_ranges if live[2] >= index]
            start, size = 0, self._row_counts[allocation]
            for live_start, live_stop, _ in live_ranges:
                if start + size <= live_start:
                    break
                start = live_stop
            insort(live_ranges, (start, start + size, last_uses[allocation]))
            first_rows[allocation], row_count = start, max(row_count, start + size)
        return first_rows, row_count

    def create_instructions(
        self, first_rows: dict[int, int], row_offset: int, row_stride: int
    ) -> list[Instruction[int]]:
        """Return the calls, for rows of `row_stride` floats from `row_offset` on."""

        def locate_rows(rows: Rows) -> tuple[int, int]:
            step = COORDINATE_ROW_STEP if rows.allocation == _COORDINATES else 1
            offset = row_offset + (first_rows[rows.allocation] + rows.first * step) * row_stride
            return offset, step * row_stride if rows.width > 1 else 0

        instructions = []
        for call in self.calls:
            a, b = (*map(locate_rows, call.inputs), (0, 0), (0, 0))[:2]
            constants = call.constants.address, call.constants.length
            out = locate_rows(call.out)[0], row_stride
            instructions.append(
                Instruction(
                    call.kernel_address, call.out.width, *out, *a, *b, call.operand, *constants
                )
            )
        return instructions
