"""The tables and the windows of a plan, which the kernels prepare once for each view."""

import numpy as np

from lfnf.coding import wavelet
from lfnf.common.array_types import Floats
from lfnf.container.header import Header
from lfnf.decoder.backends.jit.tile_table import TableSlots
from lfnf.decoder.tensors.tile_store import SmallTensors
from lfnf.decoder.tensors.windows import get_last_pass
from lfnf.kernels.entropy.records import get_row_index
from lfnf.kernels.library import HostBuffer
from lfnf.kernels.render.convolution import create_filter_arguments
from lfnf.kernels.render.filters import pad_prefilter_taps
from lfnf.kernels.render.records import (
    MAX_CHANNELS,
    MAX_LANE_COUNT,
    FilterRecord,
    LevelRecord,
    TableRecord,
    WindowRecord,
    WindowState,
)
from lfnf.program.ops import Sample

type Corner = tuple[int, int]  # added to a view's row and col
_STATE_FLOATS = 2 * len(WindowState._fields)


class TableArrays:
    """A file's tables, with each view's entry contiguous. All its plans share them."""

    def __init__(self, small_tensors: SmallTensors) -> None:
        self.small_tensors = small_tensors
        self._buffers: dict[tuple[int, int | None, int], HostBuffer] = {}

    def get_buffer(self, tensor_index: int, first_channel: int | None, level: int) -> HostBuffer:
        """Return a whole table, or from `first_channel` on the weights of a window at `level`."""
        key = tensor_index, first_channel, level
        if key not in self._buffers:
            table = self.small_tensors[tensor_index]
            entries: Floats = table.reshape(-1, table.shape[-2] * table.shape[-1]).T
            if first_channel is not None:
                weights = table[:, first_channel : first_channel + MAX_CHANNELS] / (1 << level)
                entries = np.zeros((*table.shape[2:], len(table), MAX_CHANNELS), np.float32)
                entries[..., : weights.shape[1]] = weights.transpose(2, 3, 0, 1)
            padded = np.concatenate([entries.ravel(), np.zeros(MAX_LANE_COUNT, np.float32)])
            self._buffers.setdefault(key, HostBuffer(padded))
        return self._buffers[key]


class ViewRecords:
    """Collects the records, and lays out their results in the workspace from `offset` on."""

    def __init__(self, header: Header, arrays: TableArrays, offset: int) -> None:
        self._header, self._arrays, self.next_offset = header, arrays, offset
        self._table_offsets: dict[tuple[int, Corner], int] = {}
        self.tables: list[TableRecord[int]] = []
        self.levels: list[LevelRecord[int]] = []
        self.windows: list[WindowRecord[int]] = []
        self.buffers: list[HostBuffer] = []  # that the records refer to

    def _allocate_floats(self, count: int) -> int:
        offset = self.next_offset
        self.next_offset += -(-count // MAX_LANE_COUNT) * MAX_LANE_COUNT
        return offset

    def add_table(
        self, tensor_index: int, corner: Corner, first_channel: int | None = None, level: int = 0
    ) -> int:
        """Return the offset of a view's entry. The last arguments are those of `get_buffer`."""
        buffer = self._arrays.get_buffer(tensor_index, first_channel, level)
        if (key := (buffer.address, corner)) not in self._table_offsets:
            rows, cols = self._header.tensors[tensor_index].shape[-2:]
            entry_length = (buffer.length - MAX_LANE_COUNT) // (rows * cols)
            offset = self._table_offsets[key] = self._allocate_floats(entry_length)
            self.tables.append(
                TableRecord(buffer.address, rows, cols, entry_length, *corner, offset)
            )
            self.buffers.append(buffer)
        return self._table_offsets[key]

    def _add_levels(self, tensor_index: int, first_level: int) -> None:
        tensor = self._header.plane_tensors[tensor_index]
        last_pass = get_last_pass(tensor, first_level)
        for tiling in tensor.tilings:
            tile_size = tiling.tile_shape.size
            first_slot = self._header.get_slot(tensor_index, tiling.first_tile, last_pass)
            self.levels += [
                LevelRecord(
                    *wavelet.get_level_shape(tensor.shape, level),
                    *wavelet.get_level_shape(tile_size, depth),
                    tiling.grid[1],
                    first_slot,
                    len(tensor.passes),
                    get_row_index(tile_size[0], depth),
                )
                for depth, level in enumerate(tiling.levels)
                if level >= first_level
            ]

    def _add_filter(self, tensor_index: int) -> int:
        """Return the address of the tensor's `FilterRecord`, or 0 if it has no filter."""
        if (tensor := self._header.filtered_tensors.get(tensor_index)) is None:
            return 0
        values = self._arrays.small_tensors[tensor.parameters]
        arguments = create_filter_arguments(tensor.filter.unpack_parameters(values))
        convolutions, parameters = HostBuffer(arguments[0]), HostBuffer(arguments[1])
        record = FilterRecord(
            *(convolutions.address, convolutions.length, parameters.address, parameters.length),
            reach=tensor.filter.reach,
            output_count=tensor.filter.outputs,
            rank=tensor.shape[0],
            level_count=tensor.level_count,
            first_slot=TableSlots(self._header).get_slot((tensor_index, tensor.tile_count, 0)),
        )
        self.buffers += convolutions, parameters, HostBuffer(np.array(record, np.int64))
        return self.buffers[-1].address

    def add_window(
        self, op: Sample, level: int, first_channel: int, corner: Corner, sources: range
    ) -> WindowRecord[int]:
        """Add the window of some channels of `op`, displaced within the ranges of `sources`."""
        prefilter_address, first_level_index = 0, len(self.levels)
        if op.prefilter and not level:
            self.buffers.append(HostBuffer(pad_prefilter_taps(op.filter_stages[0])))
            prefilter_address = self.buffers[-1].address
        self._add_levels(op.planes, level)
        for index in sources:
            self.windows[index] = self.windows[index]._replace(is_source=True)
        reach_y, reach_x = (0, 0) if op.displacement is None else op.reach
        record = WindowRecord[int](
            first_level=first_level_index,
            level_count=len(self.levels) - first_level_index,
            channel_count=min(
                self._header.tensors[op.weights].shape[1] - first_channel, MAX_CHANNELS
            ),
            weight_offset=self.add_table(op.weights, corner, first_channel, level),
            state_offset=self._allocate_floats(_STATE_FLOATS),
            origin_y=op.origin[0],
            origin_x=op.origin[1],
            spacing=op.spacing << level,
            reach_y=reach_y,
            reach_x=reach_x,
            kernel_edge=2 if level else max(len(op.taps), 2),
            prefilter_address=prefilter_address,
            filter_address=0 if level else self._add_filter(op.planes),
            source_start=sources.start,
            source_count=len(sources),
            is_source=False,
        )
        self.windows.append(record)
        return record
