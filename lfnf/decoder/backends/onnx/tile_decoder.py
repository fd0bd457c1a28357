"""Entropy decoding of blocks into sparse tiles, by numpy."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import coo_array

from lfnf.coding import tiles
from lfnf.coding.contexts import NO_COEFFICIENTS, TileShape
from lfnf.coding.passes import PassPlan
from lfnf.coding.plane_tensors import PlaneTensor
from lfnf.common.array_types import Floats, Ints
from lfnf.common.worker_pool import WorkerPool
from lfnf.container.header import Header
from lfnf.decoder.tensors.tile_store import Blocks, TileKey, TileStore
from lfnf.errors import MalformedError, locate_errors

# With smaller batches, threads only contend for the interpreter lock.
MIN_PARALLEL_BATCH_BYTES = 20_000
COEFFICIENT_BYTES = 12  # in a sparse tile: an int32 position, an int32 plane and a float32 value

type SparseTile = coo_array | None  # coefficients by (position, plane); None if all are zero
SparseTiles = Mapping[TileKey, SparseTile]


@dataclass(frozen=True)
class TileBatch:
    """Tiles of one shape and the same passes, which decode together whatever their tensors."""

    tile_shape: TileShape
    pass_plans: tuple[PassPlan, ...]
    keys: list[TileKey]


def _plan_batches(header: Header, pass_counts: Mapping[TileKey, int]) -> list[TileBatch]:
    """Group the tiles in `pass_counts`, each with the number of passes to decode, into batches."""
    groups: dict[tuple[TileShape, tuple[PassPlan, ...]], list[TileKey]] = defaultdict(list)
    for key, pass_count in sorted(pass_counts.items()):
        tensor = header.plane_tensors[key[0]]
        groups[tensor.get_tiling(key[1]).tile_shape, tensor.passes[:pass_count]].append(key)
    batches = []
    for (tile_shape, pass_plans), keys in groups.items():
        max_rank = max(header.plane_tensors[tensor_index].shape[0] for tensor_index, *_ in keys)
        batch_count = -(-len(keys) // tiles.get_batch_size(tile_shape, max_rank))
        batches += [
            TileBatch(tile_shape, pass_plans, keys[i::batch_count]) for i in range(batch_count)
        ]
    return batches


def _decode_located_batch(header: Header, batch: TileBatch, blocks: Blocks) -> list[SparseTile]:
    """Return a tile for each key of `batch`. A block that is not in `blocks` is all zeros.

    Raises `MalformedError`, which names the first tile that breaks a rule.
    """
    try:
        return _decode_batch(header, batch, blocks)
    except MalformedError:
        for key in batch.keys:
            with locate_errors("tensor {}, tile {}".format(*key)):
                _decode_batch(header, replace(batch, keys=[key]), blocks)
        raise


def _decode_batch(header: Header, batch: TileBatch, blocks: Blocks) -> list[SparseTile]:
    tile_shape, pass_plans = batch.tile_shape, batch.pass_plans
    tensors = [header.plane_tensors[tensor_index] for tensor_index, *_ in batch.keys]
    ranks = np.array([tensor.shape[0] for tensor in tensors])
    coefficients = NO_COEFFICIENTS
    for pass_index, plan in enumerate(pass_plans):
        model = header.models[plan.coding]
        pass_blocks = [blocks.get(header.get_slot(*key[:2], pass_index)) for key in batch.keys]
        if len(coefficients.values) or pass_blocks.count(None) < len(pass_blocks):
            data = [model.empty_block if block is None else block for block in pass_blocks]
            ratio = pass_plans[pass_index - 1].divisor // plan.divisor if pass_index else None
            coefficients = tiles.read_pass(tile_shape, ranks, data, model, coefficients, ratio)

    def create_tile(tensor: PlaneTensor, member_indices: Ints) -> SparseTile:
        if not len(member_indices):
            return None
        plane_indices = coefficients.plane_indices.take(member_indices)
        positions = coefficients.positions.take(member_indices)
        quantised = coefficients.values.take(member_indices)
        values = tensor.dequantise(plane_indices, quantised, len(pass_plans))
        shape = tile_shape.size[0] * tile_shape.size[1], tensor.shape[0]
        coordinates = positions.astype(np.int32), plane_indices.astype(np.int32)
        return coo_array((values, coordinates), shape)

    order = coefficients.tile_indices.astype(np.uint16).argsort(kind="stable")
    counts = np.bincount(coefficients.tile_indices, minlength=len(tensors))
    return list(map(create_tile, tensors, np.split(order, counts.cumsum()[:-1]), strict=True))


class ArrayTileDecoder:
    """A `TileDecoder` whose tiles are a `SparseTile`."""

    def __init__(self, header: Header, pool: WorkerPool) -> None:
        self._header, self._pool = header, pool

    def decode_tiles(self, pass_counts: Mapping[TileKey, int], blocks: Blocks) -> SparseTiles:
        batches = _plan_batches(self._header, pass_counts)
        is_parallel = sum(map(len, blocks.values())) > MIN_PARALLEL_BATCH_BYTES * len(batches)
        decode_batch = partial(_decode_located_batch, self._header, blocks=blocks)
        results = (
            self._pool.map(decode_batch, batches) if is_parallel else map(decode_batch, batches)
        )
        return {
            key: tile
            for batch, batch_tiles in zip(batches, results, strict=True)
            for key, tile in zip(batch.keys, batch_tiles, strict=True)
        }

    def wrap_corrections(self, block: Floats) -> Floats:
        return block

    def count_tile_bytes(self, tile: SparseTile) -> int:
        return 0 if tile is None else COEFFICIENT_BYTES * tile.nnz


def load_coefficients(store: TileStore, tensor_index: int) -> tuple[Ints, Ints, Ints, Floats]:
    """Return the plane, y, x and value, each (n,), of a plane tensor's non-zero coefficients.

    `store` must use an `ArrayTileDecoder`. Raises as `load_tiles` does.
    """
    tensor = store.header.plane_tensors[tensor_index]
    last_pass = len(tensor.passes) - 1
    tiles = store.load_tiles((tensor_index, index, last_pass) for index in range(tensor.tile_count))
    chunks = [np.zeros((4, 0))]
    for tiling in tensor.tilings:
        for tile_index in tiling.tile_indices:
            if (tile := tiles[tensor_index, tile_index, last_pass]) is None:
                continue
            offsets = np.divmod(tile.row, tiling.tile_shape.size[1])
            origin = tiling.get_tile_origin(tile_index)
            y, x = (
                (offset + start) << tiling.finest_level
                for offset, start in zip(offsets, origin, strict=True)
            )
            is_inside = (y < tensor.shape[1]) & (x < tensor.shape[2])
            chunks.append(np.array([tile.col, y, x, tile.data])[:, is_inside])
    table = np.concatenate(chunks, 1)
    plane_indices, y, x = table[:3].astype(np.int64)
    return plane_indices, y, x, table[3].astype(np.float32)
