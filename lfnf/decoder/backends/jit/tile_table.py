"""The table through which kernels find a file's packed tiles."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from lfnf.container.header import Header
from lfnf.decoder.tensors.tile_store import TileKey, TileStore
from lfnf.kernels.library import HostBuffer


class TableSlots:
    """The index of each key in a table: the file's slots, and then those of corrections."""

    def __init__(self, header: Header) -> None:
        self._header, self._first_slots, self.count = header, {}, header.first_slots[-1]
        for index, tensor in header.filtered_tensors.items():
            self._first_slots[index] = self.count
            self.count += len(tensor.correction_tiling.tile_indices)

    def get_slot(self, key: TileKey) -> int:
        block_index = key[1] - self._header.tensors[key[0]].tile_count
        if block_index < 0:
            return self._header.get_slot(*key)
        return self._first_slots[key[0]] + block_index

    def get_key(self, slot: int) -> TileKey:
        for index, first_slot in reversed(self._first_slots.items()):
            if slot >= first_slot:
                return index, self._header.tensors[index].tile_count + slot - first_slot, 0
        return self._header.locate_slot(slot)


@dataclass(frozen=True)
class TileTable:
    """An immutable set of tiles. Holding it keeps them valid, whatever the cache evicts.

    The latest one stays in the cache until a tile is evicted, so a warm render needs no look-ups.
    """

    tiles: Mapping[TileKey, HostBuffer]
    locations: HostBuffer  # (slots, 2): the address, or 0, and the length of each tile
    removal_count: int  # of the cache, before any of the tiles was loaded
    available_bytes: int  # of the file, likewise

    @staticmethod
    def get_latest(store: TileStore) -> TileTable:
        """Return the table that the cache of `store` holds, or else an empty one."""
        table: TileTable | None = store.cache.derived_value
        if table is not None and table.available_bytes == store.available_bytes:
            return table
        locations = HostBuffer(np.zeros((TableSlots(store.header).count, 2), np.int64))
        table = TileTable({}, locations, store.cache.removal_count, store.available_bytes)
        store.cache.keep_until_removal(table, table.removal_count)
        return table

    def add_tiles(self, store: TileStore, keys: Iterable[TileKey]) -> TileTable:
        """Return a table that also has the tiles in `keys`. Raises as `load_tiles` does."""
        new_tiles = store.load_tiles(keys, self.available_bytes)
        slots, locations = TableSlots(store.header), self.locations.array.copy()
        for key, tile in new_tiles.items():
            locations[slots.get_slot(key)] = tile.address, tile.length
        tiles = {**self.tiles, **new_tiles}
        table = TileTable(tiles, HostBuffer(locations), self.removal_count, self.available_bytes)
        store.cache.keep_until_removal(table, table.removal_count)
        return table
