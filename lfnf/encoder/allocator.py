"""Settings of the memory allocators and of OpenMP that matter for a pack. Imports no torch."""

import ctypes
import os
import platform


def enable_huge_pages() -> None:
    """Call before torch is imported. Page faults otherwise take a third of each pass."""
    if os.path.exists("/sys/kernel/mm/transparent_hugepage"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def shorten_spin_waits() -> None:
    """Call before torch is imported. Its idle threads otherwise keep other tasks off the cores."""
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def trim_heap() -> None:
    """Return freed memory to the system. On large views, glibc retains gigabytes of it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
