"""Progress reports and cancellation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from lfnf.errors import CancelledError

ProgressCallback = Callable[[int, int], object]  # (done, total), called on the caller's thread


class CancelEvent(Protocol):
    """Such as a `threading.Event`."""

    def is_set(self) -> bool: ...


class ProgressTracker:
    """Counts units of work towards `total`, and reports each change to `progress`."""

    def __init__(
        self,
        total: int,
        progress: ProgressCallback | None = None,
        cancel: CancelEvent | None = None,
    ) -> None:
        self.done, self.total, self._progress, self._cancel = 0, total, progress, cancel
        self.advance(0)

    @property
    def remaining(self) -> int:
        return self.total - self.done

    def advance(self, amount: int) -> None:
        """Add `amount` units. Raises `CancelledError` if the cancel event is set."""
        self.done += amount
        if self._progress is not None:
            self._progress(self.done, self.total)
        if self._cancel is not None and self._cancel.is_set():
            raise CancelledError("cancelled")

    @contextmanager
    def create_child(self, amount: int, total: int) -> Iterator[ProgressTracker]:
        """Yield a tracker whose `total` units make up the next `amount` of this one.

        Units beyond `total` are ignored, and all of `amount` is done when the context ends.
        """
        start = self.done

        def report_fraction(done: int, _: int) -> None:
            self.advance(start + amount * min(done, total) // max(total, 1) - self.done)

        yield ProgressTracker(total, report_fraction)
        self.advance(start + amount - self.done)
