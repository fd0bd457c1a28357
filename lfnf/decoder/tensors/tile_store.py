"""Fetching tiles and small tensors on first use, and caching them."""

import logging
import math
import threading
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any, Protocol

from lfnf.coding import small_tensors
from lfnf.common.array_types import Floats
from lfnf.container.cancellation import acquire_unless_cancelled
from lfnf.container.file_index import FileIndex
from lfnf.container.reader import BlockReader
from lfnf.decoder.cache import CachePartition
from lfnf.decoder.tensors import corrections
from lfnf.errors import CorruptError, locate_errors

type TileKey = tuple[int, int, int]  # tensor index, tile index, index of the last pass to use
type Tile = Any  # only the back end that decoded it knows its type
type Blocks = Mapping[int, bytes]  # by slot
type SmallTensors = Mapping[int, Floats]  # by tensor index

logger = logging.getLogger(__name__)


class TileDecoder(Protocol):
    """A back end's entropy decoder for one file. It does no I/O."""

    def decode_tiles(
        self, pass_counts: Mapping[TileKey, int], blocks: Blocks
    ) -> Mapping[TileKey, Tile]:
        """Decode that many passes of each tile. A block that is not in `blocks` is all zeros.

        Raises `MalformedError`, which names a tile that breaks a rule.
        """

    def wrap_corrections(self, block: Floats) -> Tile:
        """Return a block of corrections in the form in which the back end takes tiles."""

    def count_tile_bytes(self, tile: Tile) -> int:
        """Return the memory that `tile` occupies."""


def _decode_small_tensor(
    file_index: FileIndex, tensor_index: int, slots: range, blocks: Blocks
) -> Floats:
    """Return the values of a small tensor after the passes in `slots`.

    Raises `MalformedError`, which names the tensor and its byte ranges.
    """
    header = file_index.header
    tensor = header.small_tensors[tensor_index]
    extents = (file_index.block_extents[slot] for slot in slots)
    with locate_errors(f"tensor {tensor_index}, " + ", ".join(map(str, extents))):
        indices = small_tensors.read_indices(tensor, header.codes, [blocks[slot] for slot in slots])
        return small_tensors.dequantise_tensor(indices, tensor.transform, tensor.codebook)


class TileStore:
    """The decoded tensors of a file. Safe to share between threads.

    Back ends use small tensors as constants, so a store keeps the passes of them that had arrived
    when it was created. Once the file has `outdated_at_bytes`, a new store gives finer ones.
    """

    def __init__(self, reader: BlockReader, cache: CachePartition, decoder: TileDecoder) -> None:
        self.header = reader.header
        self._reader, self.cache, self._decoder = reader, cache, decoder
        self._load_lock = threading.Lock()
        self._small_tensors: dict[int, Floats] = {}
        self._small_tensor_slots = {
            key[0]: self._get_slots(key, max(self._count_available_passes(key), 1))
            for key in ((i, 0, len(t.passes) - 1) for i, t in self.header.small_tensors.items())
        }
        next_pass_ends = (
            reader.file_index.block_extents[slots.stop].stop
            for index, slots in self._small_tensor_slots.items()
            if slots.stop in self.header.get_slots(index)
        )
        self.outdated_at_bytes = min(next_pass_ends, default=math.inf)

    @property
    def available_bytes(self) -> int:
        """The length of the prefix of the file that has arrived."""
        return self._reader.source.size

    def _count_available_passes(self, key: TileKey) -> int:
        pass_count = key[2] + 1
        if not self._reader.partial:
            return pass_count
        return len(list(takewhile(self._reader.has_block, self._get_slots(key, pass_count))))

    def _get_slots(self, key: TileKey, pass_count: int) -> range:
        first_slot = self.header.get_slot(*key[:2])
        return range(first_slot, first_slot + pass_count)

    def _look_up_tiles(
        self, pass_counts: Mapping[TileKey, int]
    ) -> tuple[dict[TileKey, Tile], dict[TileKey, int]]:
        """Return the cached tiles that have enough passes, and the pass counts of the others."""
        cached_tiles, missing_pass_counts = {}, {}
        for key, pass_count in pass_counts.items():
            entry: tuple[int, Tile] | None = self.cache.get(key)
            if entry is not None and entry[0] >= pass_count:
                cached_tiles[key] = entry[1]
            else:
                missing_pass_counts[key] = pass_count
        return cached_tiles, missing_pass_counts

    def _get_pass_counts(self, keys: Iterable[TileKey]) -> dict[TileKey, int]:
        """Omits the keys of corrections."""
        tensors = self.header.tensors
        return {k: self._count_available_passes(k) for k in keys if k[1] < tensors[k[0]].tile_count}

    def _get_corrections(self, key: TileKey, available_bytes: int) -> Tile:
        """Return the block for the tiles of a prefix of at least `available_bytes`."""
        entry: tuple[int, Tile] | None = self.cache.get(key)
        if entry is None or entry[0] != available_bytes:
            block = corrections.create_block(self.header.filtered_tensors[key[0]], key[1])
            entry = available_bytes, self._decoder.wrap_corrections(block)
            self.cache.put(key, entry, block.nbytes)
        return entry[1]

    def _list_slots(self, pass_counts: Mapping[TileKey, int]) -> list[int]:
        return [slot for key, count in pass_counts.items() for slot in self._get_slots(key, count)]

    def count_missing_bytes(self, keys: Iterable[TileKey]) -> int:
        """Return how many bytes `load_tiles` would fetch for the tiles in `keys`."""
        _, missing = self._look_up_tiles(self._get_pass_counts(keys))
        extents = map(self._reader.file_index.block_extents.get, self._list_slots(missing))
        return sum(extent.stop - extent.start for extent in extents if extent is not None)

    def load_tiles(
        self, keys: Iterable[TileKey], earlier_bytes: int | None = None
    ) -> Mapping[TileKey, Tile]:
        """Return the tiles in `keys`, which stay valid whatever the cache evicts.

        To compute corrections from tiles of an earlier call too, give the `available_bytes` before
        it as `earlier_bytes`. Raises `CorruptError` if a checksum fails or the required prefix has
        not arrived, `MalformedError` if a block breaks a rule, and `AccessError` if a read fails.
        """
        keys, prefix_bytes = set(keys), earlier_bytes or self.available_bytes
        tiles, missing = self._look_up_tiles(pass_counts := self._get_pass_counts(keys))
        tiles |= {
            key: self._get_corrections(key, prefix_bytes) for key in keys - pass_counts.keys()
        }
        if not missing and len(self._small_tensors) == len(self._small_tensor_slots):
            return tiles
        available_bytes = self.available_bytes
        if available_bytes < (required_bytes := self._reader.file_index.required_bytes):
            raise CorruptError(
                f"too little of the file to render: {available_bytes:,} bytes, "
                f"and {required_bytes:,} are needed"
            )
        with acquire_unless_cancelled(self._load_lock):
            concurrently_loaded_tiles, missing = self._look_up_tiles(missing)
            return tiles | concurrently_loaded_tiles | self._fetch_tiles(missing)

    def _fetch_tiles(self, pass_counts: Mapping[TileKey, int]) -> dict[TileKey, Tile]:
        """Read, decode and cache tiles. Small tensors join the first read, to save a request."""
        small_tensor_slots = {
            index: slots
            for index, slots in self._small_tensor_slots.items()
            if index not in self._small_tensors
        }
        blocks = self._reader.read_blocks(
            self._list_slots(pass_counts)
            + [slot for slots in small_tensor_slots.values() for slot in slots]
        )
        byte_count = sum(map(len, blocks.values()))
        logger.debug("read %d blocks of %d bytes in total", len(blocks), byte_count)
        self._small_tensors |= {
            index: _decode_small_tensor(self._reader.file_index, index, slots, blocks)
            for index, slots in small_tensor_slots.items()
        }
        tiles = dict(self._decoder.decode_tiles(pass_counts, blocks))
        for key, tile in tiles.items():
            self.cache.put(key, (pass_counts[key], tile), self._decoder.count_tile_bytes(tile))
        return tiles

    def get_small_tensors(self) -> SmallTensors:
        """Return every small tensor, loading them on first use. Raises as `load_tiles` does."""
        if len(self._small_tensors) < len(self._small_tensor_slots):
            self.load_tiles(())
        return self._small_tensors
