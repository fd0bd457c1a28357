"""A least-recently-used cache with a capacity in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

ENTRY_BYTES = 1000  # the approximate overhead of an entry, beside its arrays


class LruCache:
    """Safe to share between threads.

    `on_resize(key, byte_count)` is called, under the lock, for each entry that is added. It gets a
    negative count for one that is removed, and 0 for one that is too large to add.
    """

    def __init__(
        self, capacity_bytes: int, on_resize: Callable[[Any, int], object] = lambda *_: None
    ) -> None:
        self.capacity_bytes, self.cached_bytes = capacity_bytes, 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock, self._on_resize = threading.Lock(), on_resize

    def get(self, key: Hashable) -> Any:
        """Return the value for `key`, or None, and mark it as the most recently used."""
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def _remove_entry(self, key: Hashable) -> None:
        if (entry := self._entries.pop(key, None)) is not None:
            self.cached_bytes -= entry[1]
            self._on_resize(key, -entry[1])

    def remove(self, key: Hashable) -> None:
        """Remove the entry for `key`, if there is one."""
        with self._lock:
            self._remove_entry(key)

    def put(self, key: Hashable, value: Any, byte_count: int) -> None:
        """Store `value`, which occupies `byte_count` bytes, unless it exceeds the capacity."""
        byte_count += ENTRY_BYTES
        with self._lock:
            self._remove_entry(key)
            if byte_count > self.capacity_bytes:
                self._on_resize(key, 0)
                return
            while self.cached_bytes + byte_count > self.capacity_bytes:
                self._remove_entry(next(iter(self._entries)))
            self._entries[key] = value, byte_count
            self.cached_bytes += byte_count
            self._on_resize(key, byte_count)
