"""The resources of an open file that belong to one process: threads, caches and the back end."""

import logging
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lfnf.common.validation import check_number
from lfnf.common.worker_pool import WorkerPool
from lfnf.container.reader import BlockReader
from lfnf.decoder.backends.protocol import RenderOutput
from lfnf.decoder.backends.selection import create_backend
from lfnf.decoder.cache import DEFAULT_CACHE_BYTES, Cache, CachePartition
from lfnf.decoder.rendering.patches import Renderer
from lfnf.decoder.tensors.tile_store import TileStore
from lfnf.errors import ArgumentError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DecoderSettings:
    """The keywords of `lfnf.open` that configure a `ProcessContext`."""

    cache_bytes: int | None = None
    cache: Cache | None = None
    threads: int | None = None
    backend: str = "auto"
    providers: Sequence[Any] | None = None

    def get_cache(self) -> Cache:
        """Return `cache`, or else a new one of `cache_bytes`. Raises `ArgumentError`."""
        if self.cache is None:
            cache_bytes = DEFAULT_CACHE_BYTES if self.cache_bytes is None else self.cache_bytes
            return Cache(int(check_number("cache_bytes", cache_bytes, 0, is_integer=True)))
        if not isinstance(self.cache, Cache):
            raise ArgumentError(f"cache must be an lfnf.Cache, not {self.cache!r}")
        if self.cache_bytes is not None:
            raise ArgumentError("cache has its own capacity, so cache_bytes cannot be given too")
        return self.cache


class ProcessContext:
    """Creates and replaces the resources of one open file. Safe to share between threads."""

    def __init__(self, reader: BlockReader, settings: DecoderSettings) -> None:
        """Raise `ArgumentError` if a field of `settings` is invalid."""
        self._reader, self._cache = reader, settings.get_cache()
        self.backend = create_backend(reader.header, settings.backend, settings.providers)
        threads = (
            self.backend.default_thread_count if settings.threads is None else settings.threads
        )
        self._thread_count = int(check_number("threads", threads, 1, is_integer=True))
        self._locks: dict[int, threading.Lock] = {}
        self._create_process_resources()

    def _get_lock(self) -> threading.Lock:
        """Return this process's lock. One that was held during a fork is never released."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _create_process_resources(self) -> None:
        self.pool, self.cache = WorkerPool(self._thread_count), CachePartition(self._cache)
        self.tile_decoder = self.backend.create_tile_decoder(self._reader.header, self.pool)
        self._create_rendering_resources()
        self._process_id = os.getpid()  # last: other threads read it without the lock

    def _create_rendering_resources(self) -> None:
        """Create everything that depends on the values of the small tensors."""
        tile_store = TileStore(self._reader, self.cache, self.tile_decoder)
        self._renderers: dict[RenderOutput, Renderer] = {}
        self._tile_store = tile_store  # last: other threads read it without the lock

    def _has_finer_small_tensors(self) -> bool:
        reader = self._reader
        return reader.partial and reader.source.size >= self._tile_store.outdated_at_bytes

    def refresh_context(self) -> None:
        """Replace the resources that are out of date. Call this before each use of the context.

        Threads and locks do not survive a fork, so a child process replaces everything. When
        another pass of a small tensor arrives, the pool and the cached tiles stay. A call in
        progress keeps the `Renderer` that it started with.
        """
        if self._process_id == os.getpid() and not self._has_finer_small_tensors():
            return
        with self._get_lock():
            if self._process_id != os.getpid():
                logger.debug("replacing threads and caches after a fork")
                self._reader.reset_after_fork()
                self._create_process_resources()
            elif self._has_finer_small_tensors():
                logger.debug("replacing the renderers: another pass of a small tensor has arrived")
                self._create_rendering_resources()

    def get_renderer(self, output: RenderOutput) -> Renderer:
        """Return the renderer of `output`, which is created on first use."""
        if (renderer := self._renderers.get(output)) is not None:
            return renderer
        with self._get_lock():
            renderer = Renderer(output, self._tile_store, self.backend, self.pool)
            return self._renderers.setdefault(output, renderer)

    def close(self) -> None:
        """End the running calls and free the cached tiles, unless they are a parent process's."""
        if self._process_id == os.getpid():
            self.pool.close()
            self.cache.clear()
