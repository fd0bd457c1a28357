"""Network I/O on worker threads, which the caller can abandon at any time.

A socket's own timeout restarts with every byte, and a blocked call cannot poll `cancel`. So the
caller's thread enforces both, and then shuts down the sockets that the workers are blocked on.
"""

import math
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar

from lfnf.container.cancellation import POLL_SECONDS, raise_if_cancelled
from lfnf.errors import CLOSED_MESSAGE, AccessError, CancelledError

MAX_CONNECTIONS = 8  # concurrent requests of one transfer
MIN_BYTES_PER_TIMEOUT = 1 << 14  # less progress than this does not extend the deadline
REMOTE_MAX_GAP_BYTES = 2048  # fetching a gap of this size is cheaper than another request
REMOTE_INITIAL_READ_BYTES = 4096  # the first request, which may hold the entire head

current_transfer: ContextVar[Transfer] = ContextVar("transfer")  # set on worker threads


class Transfer:
    """One batch of requests. It fails once `timeout` passes without MIN_BYTES_PER_TIMEOUT more."""

    def __init__(self, is_closed: Callable[[], bool], timeout: float = math.inf) -> None:
        self._is_closed, self._timeout = is_closed, timeout
        self._deadline, self._byte_count = time.monotonic() + timeout, 0
        self._sockets: set[socket.socket] = set()
        self._aborted, self._lock = threading.Event(), threading.Lock()

    def _raise_if_aborted(self) -> None:
        if self._aborted.is_set():
            raise CancelledError("cancelled")

    def _raise_if_interrupted(self) -> None:
        raise_if_cancelled()
        if self._is_closed():
            raise AccessError(CLOSED_MESSAGE)

    def register_socket(self, connection: socket.socket) -> None:
        with self._lock:
            self._raise_if_aborted()
            self._sockets.add(connection)

    def record_progress(self, byte_count: int) -> None:
        with self._lock:
            self._raise_if_aborted()
            self._byte_count += byte_count
            if self._byte_count >= MIN_BYTES_PER_TIMEOUT:
                self._byte_count = 0
                self._deadline = max(self._deadline, time.monotonic() + self._timeout)

    def wait_before_retry(self, seconds: float) -> None:
        """Sleep, and give the next attempt a full `timeout`."""
        with self._lock:
            self._deadline = max(self._deadline, time.monotonic() + seconds + self._timeout)
        self._aborted.wait(seconds)
        self._raise_if_aborted()

    def create_timeout_error(self) -> AccessError:
        return AccessError(
            f"no answer in {self._timeout:g} s: the server sent less than "
            f"{MIN_BYTES_PER_TIMEOUT >> 10} KiB within the timeout"
        )

    def _abort(self) -> None:
        with self._lock:
            self._aborted.set()
            for connection in self._sockets:
                # SSLSocket.shutdown would also drop the TLS state that a worker is using.
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> list[Result]:
        """Return the results in order, or raise the first error."""
        self._raise_if_interrupted()
        pending = deque(enumerate(tasks))
        results: dict[int, Result] = {}
        errors: list[BaseException] = []

        def run_tasks() -> None:
            current_transfer.set(self)
            while not errors and not self._aborted.is_set():
                try:
                    index, task = pending.popleft()
                except IndexError:
                    return
                try:
                    results[index] = function(task)
                except BaseException as error:
                    errors.append(error)

        # Daemon threads, unlike an executor's, do not delay exit while blocked in connect().
        workers = [
            threading.Thread(target=run_tasks, name="lfnf-transfer", daemon=True)
            for _ in tasks[:MAX_CONNECTIONS]
        ]
        try:
            for worker in workers:
                worker.start()
            while len(results) < len(tasks):
                self._raise_if_interrupted()
                if errors:
                    raise errors[0]
                if time.monotonic() > self._deadline:
                    raise self.create_timeout_error()
                if running := [worker for worker in workers if worker.is_alive()]:
                    running[0].join(POLL_SECONDS)
        except BaseException:
            self._abort()
            raise
        return [results[index] for index in range(len(tasks))]
