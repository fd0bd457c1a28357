"""Propagates the current call's `cancel` argument to the blocking waits within that call."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lfnf.errors import CancelledError

POLL_SECONDS = 0.05  # `cancel` has only `is_set()`, so a wait must poll it

cancel_predicate: ContextVar[Callable[[], bool] | None] = ContextVar("cancel", default=None)


def raise_if_cancelled() -> None:
    """Raise CancelledError if the current call has been cancelled."""
    if (is_cancelled := cancel_predicate.get()) is not None and is_cancelled():
        raise CancelledError("cancelled")


@contextmanager
def acquire_unless_cancelled(lock: threading.Lock) -> Iterator[None]:
    """Hold `lock` for the block. Raises CancelledError if the call is cancelled while waiting."""
    while not lock.acquire(timeout=POLL_SECONDS):
        raise_if_cancelled()
    try:
        yield
    finally:
        lock.release()
