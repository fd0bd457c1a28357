"""The cache of decoded tiles, which open files may share."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from lfnf.common.cache import LruCache
from lfnf.common.validation import check_number

DEFAULT_CACHE_BYTES = 320 << 20


@dataclass(eq=False)
class _Usage:
    """The entries of one file. It has no reference to the cache, so the two form no cycle."""

    keys: set[Hashable] = field(default_factory=set)
    byte_count: int = 0
    removal_count: int = 0
    derived_value: Any = None


def _record_resize(entry_key: tuple[_Usage, Hashable], byte_count: int) -> None:
    usage, key = entry_key
    usage.byte_count += byte_count
    if byte_count > 0:
        usage.keys.add(key)
    else:
        usage.keys.discard(key)
        usage.removal_count += 1
        usage.derived_value = None


class Cache:
    """One budget of `capacity_bytes` for all the files that are opened with `cache=` this object.

    It evicts the least recently used tiles, of any file. It is safe to share between threads. A
    fork or a pickle gives another process an empty cache of the same capacity.
    """

    def __init__(self, capacity_bytes: int = DEFAULT_CACHE_BYTES) -> None:
        """Raise `ArgumentError` unless `capacity_bytes` is a non-negative integer."""
        self._capacity_bytes = int(
            check_number("capacity_bytes", capacity_bytes, 0, is_integer=True)
        )
        self._entries_by_process: dict[int, LruCache] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self._capacity_bytes,)

    def _get_entries(self) -> LruCache:
        """Return this process's entries. A lock that was held during a fork is never released."""
        if (process_id := os.getpid()) not in self._entries_by_process:
            entries = LruCache(self._capacity_bytes, _record_resize)
            self._entries_by_process.setdefault(process_id, entries)
        return self._entries_by_process[process_id]

    @property
    def capacity_bytes(self) -> int:
        return self._capacity_bytes

    @property
    def bytes_cached(self) -> int:
        """The part of `capacity_bytes` that is in use."""
        return self._get_entries().cached_bytes


class CachePartition:
    """The entries of one open file in `cache`, in one process."""

    def __init__(self, cache: Cache) -> None:
        self._entries, self._usage = cache._get_entries(), _Usage()

    def get(self, key: Hashable) -> Any:
        """Return the value for `key`, or None."""
        return self._entries.get((self._usage, key))

    def put(self, key: Hashable, value: Any, byte_count: int) -> None:
        """Store `value`, which occupies `byte_count` bytes."""
        self._entries.put((self._usage, key), value, byte_count)

    def clear(self) -> None:
        """Remove every entry."""
        for key in self._usage.keys.copy():
            self._entries.remove((self._usage, key))

    @property
    def cached_bytes(self) -> int:
        return self._usage.byte_count

    @property
    def removal_count(self) -> int:
        """How many values have left the partition, or were too large to enter it."""
        return self._usage.removal_count

    @property
    def derived_value(self) -> Any:
        """The value of `keep_until_removal`, or None."""
        return self._usage.derived_value

    def keep_until_removal(self, value: Any, removal_count: int) -> None:
        """Keep a `value` that refers to entries, for as long as `removal_count` stays as given."""
        self._usage.derived_value = value
        if self._usage.removal_count != removal_count:
            self._usage.derived_value = None
