"""Assembling the plan that the render kernels follow for one output."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, chain

import numpy as np

from lfnf.common.colour_spaces import get_peak
from lfnf.container.header import Header
from lfnf.decoder.backends.jit.instructions import InstructionRecorder, Rows
from lfnf.decoder.backends.jit.lowering import KernelLowering
from lfnf.decoder.backends.jit.view_records import TableArrays, ViewRecords
from lfnf.decoder.backends.protocol import RenderOutput
from lfnf.kernels.library import HostBuffer, KernelLibrary
from lfnf.kernels.render.corrections import add_corrections
from lfnf.kernels.render.pixels import pack_pixels
from lfnf.kernels.render.records import (
    MAX_LANE_COUNT,
    MAX_STRIP_RAYS,
    STRIP_UNIT_VECTORS,
    VIEW_OFFSET,
    PlanHeader,
)
from lfnf.kernels.render.views import prepare_view
from lfnf.program.ops import Sample

MAX_ROW_FLOATS = 1 << 17  # a program with more in a full strip gets the shortest strips


@dataclass(frozen=True)
class Plan:
    """The `records` for the kernels. They are valid while this keeps the arrays they refer to."""

    records: HostBuffer
    referenced_buffers: list[HostBuffer]


def _record_output(
    recorder: InstructionRecorder, header: Header, output: RenderOutput, value: Rows
) -> Rows:
    is_colour = output.value_index == header.program.colour
    return recorder.record_call(
        pack_pixels,
        recorder.allocate_rows(output.channel_count, 1),
        value,
        constants=[*((0, 1) if is_colour else (-np.inf, np.inf)), get_peak(header.bit_depth)],
        channel_count=output.channel_count,
        dtype=output.dtype.name,
    )


@np.errstate(all="ignore")  # a valid file's constants may overflow
def create_plan(
    kernels: KernelLibrary,
    header: Header,
    arrays: TableArrays,
    output: RenderOutput,
    levels: Mapping[Sample, int],
    is_between_views: bool,
) -> Plan:
    """Lower the operations of `output`. The last two arguments are those of `KernelLowering`."""
    recorder = InstructionRecorder(kernels)
    records = ViewRecords(header, arrays, VIEW_OFFSET + MAX_LANE_COUNT)
    lowering = KernelLowering(
        header, arrays.small_tensors, recorder, records, levels, is_between_views
    )
    value = header.program.evaluate(lowering, output.value_index)[output.value_index]
    pixels = _record_output(recorder, header, output, value)
    lowering.fuse_rectifiers()
    first_rows, row_count = recorder.assign_rows()
    row_offset, row_stride = records.next_offset, MAX_STRIP_RAYS
    if row_count * row_stride > MAX_ROW_FLOATS:
        row_stride = STRIP_UNIT_VECTORS * kernels.target.lane_count
    instructions = recorder.create_instructions(first_rows, row_offset, row_stride)
    sections = records.tables, records.levels, records.windows, instructions
    numbers = [list(chain.from_iterable(section)) for section in sections]
    starts = list(accumulate(map(len, numbers), initial=len(PlanHeader._fields)))
    has_filter = any(window.filter_address for window in records.windows)
    plan_header = PlanHeader(
        prepare_view_address=kernels.get_kernel(prepare_view).address,
        add_corrections_address=kernels.get_kernel(add_corrections).address if has_filter else 0,
        is_between_views=int(is_between_views),
        table_start=starts[0],
        table_count=len(records.tables),
        level_start=starts[1],
        window_start=starts[2],
        window_count=len(records.windows),
        instruction_start=starts[3],
        instruction_count=len(instructions),
        row_offset=row_offset,
        row_stride=row_stride,
        plane_offset=row_offset + row_count * row_stride,
        pixel_offset=row_offset + first_rows[pixels.allocation] * row_stride,
        pixel_bytes=output.channel_count * output.dtype.itemsize,
    )
    return Plan(
        HostBuffer(np.array([*plan_header, *chain.from_iterable(numbers)], np.int64)),
        [*records.buffers, *(call.constants for call in recorder.calls)],
    )
