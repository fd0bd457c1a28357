"""Checking every byte of a file."""

from itertools import batched

from lfnf.common.progress import CancelEvent, ProgressCallback, ProgressTracker
from lfnf.container.file_index import PREAMBLE_BYTES, get_header_extent
from lfnf.container.reader import BlockReader
from lfnf.decoder.cache import Cache, CachePartition
from lfnf.decoder.tensors.tile_store import TileDecoder, TileStore

TILE_BATCH_SIZE = 16  # bounds the memory in use, and the time between progress reports


def verify_file(
    reader: BlockReader,
    decoder: TileDecoder,
    progress: ProgressCallback | None,
    cancel: CancelEvent | None,
) -> None:
    """Read, check and decode every chunk, bypassing the cache. Progress counts tiles.

    Raises `CorruptError` or `MalformedError` for the first chunk that fails.
    """
    reader.require_complete()
    [prefix] = reader.source.read([(0, reader.file_index.header_bytes)])
    get_header_extent(prefix, reader.limits).verify(prefix[PREAMBLE_BYTES:])
    tile_store = TileStore(reader, CachePartition(Cache(0)), decoder)
    block_keys = {reader.header.locate_slot(slot)[:2] for slot in reader.file_index.block_extents}
    tensors = reader.header.plane_tensors
    tile_keys = sorted(
        (index, tile, len(tensors[index].passes) - 1)
        for index, tile in block_keys
        if index in tensors
    )
    tracker = ProgressTracker(len(tile_keys), progress, cancel)
    tile_store.get_small_tensors()
    for batch in batched(tile_keys, TILE_BATCH_SIZE, strict=False):
        tracker.advance(len(tile_store.load_tiles(batch)))
    for extent in reader.file_index.skipped_extents:
        reader.read_chunks([extent])
