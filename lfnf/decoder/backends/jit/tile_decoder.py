"""Entropy decoding of blocks into packed tiles, by the entropy kernel."""

from collections.abc import Mapping

import numpy as np

from lfnf.coding.huffman import SYMBOLS_PER_ROW
from lfnf.coding.tiles import Model
from lfnf.common.array_types import Floats
from lfnf.common.worker_pool import WorkerPool
from lfnf.container.header import Header
from lfnf.decoder.tensors.tile_store import Blocks, TileKey
from lfnf.errors import locate_errors, require
from lfnf.kernels.entropy.records import (
    BLOCK_PADDING_BYTES,
    RULES_BY_STATUS,
    ModelRecord,
    PassRecord,
    TileRecord,
)
from lfnf.kernels.entropy.tiles import decode_tile
from lfnf.kernels.library import HostBuffer, KernelLibrary
from lfnf.kernels.workspaces import Workspace

MIN_TASK_BYTES = 2000  # of blocks; a smaller task does not repay its dispatch to another thread


class _ModelTables:
    """The `record` of an entropy model, and the arrays that it refers to."""

    def __init__(self, model: Model) -> None:
        row_count = max(len(code.rows) for code in model.codes)
        word_lengths = np.zeros((len(model.codes), row_count * SYMBOLS_PER_ROW), np.uint8)
        for lengths, code in zip(word_lengths, model.codes, strict=True):
            lengths[: len(code.lengths)] = code.lengths
        self._buffers = HostBuffer(model.class_table), HostBuffer(word_lengths)
        self.record = ModelRecord(
            len(model.thresholds) + 1,
            min(int(model.class_table.searchsorted(np.uint8(1))), len(model.class_table) - 1),
            *(number for buffer in self._buffers for number in (buffer.address, buffer.length)),
        )


class KernelTileDecoder:
    """A `TileDecoder` whose tiles are the `HostBuffer` of a packed tile."""

    def __init__(self, kernels: KernelLibrary, header: Header, pool: WorkerPool) -> None:
        self._kernels, self._header, self._pool = kernels, header, pool
        self._model_tables: dict[int, _ModelTables] = {}
        self._steps: dict[int, HostBuffer] = {}

    def _get_model_record(self, model_index: int) -> ModelRecord[int]:
        if model_index not in self._model_tables:
            tables = _ModelTables(self._header.models[model_index])
            self._model_tables.setdefault(model_index, tables)
        return self._model_tables[model_index].record

    def _get_steps(self, tensor_index: int) -> HostBuffer:
        if tensor_index not in self._steps:
            tensor = self._header.plane_tensors[tensor_index]
            steps = np.full(tensor.shape[0], tensor.codebook.get_steps(1))
            self._steps[tensor_index] = HostBuffer(steps)
        return self._steps[tensor_index]

    def _decode_tile(
        self, key: TileKey, pass_blocks: list[bytes | None], workspace: Workspace
    ) -> HostBuffer:
        tensor, data = self._header.plane_tensors[key[0]], bytearray()
        shape, plans = tensor.get_tiling(key[1]).tile_shape, tensor.passes[: len(pass_blocks)]
        divisor, rank = plans[-1].divisor if plans else 1, tensor.shape[0]
        records = [
            *TileRecord(*shape.size, shape.levels, shape.has_low_band, rank, len(plans), divisor)
        ]
        for index, (plan, block) in enumerate(zip(plans, pass_blocks, strict=True)):
            if block is None:
                block = self._header.models[plan.coding].empty_block
            ratio = plans[max(index - 1, 0)].divisor // plan.divisor
            records += (
                *PassRecord(len(data), len(block), ratio),
                *self._get_model_record(plan.coding),
            )
            data += block
        data += bytes(BLOCK_PADDING_BYTES)
        inputs = HostBuffer(np.array(records, np.int64)), HostBuffer(np.frombuffer(data, np.uint8))
        kernel = self._kernels.get_kernel(decode_tile)
        if status := workspace.run_kernel(kernel, *inputs, self._get_steps(key[0])):
            with locate_errors("tensor {}, tile {}".format(*key)):
                require(False, RULES_BY_STATUS[status])
        words = workspace.buffer.array.view(np.int32)
        start, length = words[:4].view(np.int64).tolist()
        return HostBuffer(words[start : start + length].copy())

    def _decode_batch(self, batch: dict[TileKey, list[bytes | None]]) -> dict[TileKey, HostBuffer]:
        with Workspace() as workspace:
            return {key: self._decode_tile(key, blocks, workspace) for key, blocks in batch.items()}

    def decode_tiles(
        self, pass_counts: Mapping[TileKey, int], blocks: Blocks
    ) -> dict[TileKey, HostBuffer]:
        batches: list[dict[TileKey, list[bytes | None]]] = []
        batch_bytes = MIN_TASK_BYTES
        for key, pass_count in sorted(pass_counts.items()):
            if batch_bytes >= MIN_TASK_BYTES:
                batches.append({})
                batch_bytes = 0
            first_slot = self._header.get_slot(*key[:2])
            batches[-1][key] = [blocks.get(first_slot + index) for index in range(pass_count)]
            batch_bytes += sum(len(block or b"") for block in batches[-1][key])
        decoded_batches = self._pool.map(self._decode_batch, batches)
        return {key: tile for batch in decoded_batches for key, tile in batch.items()}

    def wrap_corrections(self, block: Floats) -> HostBuffer:
        return HostBuffer(block)

    def count_tile_bytes(self, tile: HostBuffer) -> int:
        return tile.array.nbytes
