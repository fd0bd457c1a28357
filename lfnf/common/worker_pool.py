"""Running tasks on the threads of the process."""

import contextvars
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from lfnf.errors import CLOSED_MESSAGE, AccessError

_executors: dict[tuple[int, int], ThreadPoolExecutor] = {}  # by process ID and worker count


def _get_executor(worker_count: int) -> ThreadPoolExecutor:
    """Return the executor that all files share. It starts a thread only once one is needed."""
    if (key := (os.getpid(), worker_count)) not in _executors:
        _executors.setdefault(key, ThreadPoolExecutor(worker_count, "lfnf"))
    return _executors[key]


class _PendingTask[Result]:
    """A task that is queued for a worker, and that the caller may take back."""

    def __init__(self, executor: ThreadPoolExecutor | None, run: Callable[[], Result]) -> None:
        self._run = run
        self.future: Future[Result] = Future() if executor is None else executor.submit(run)

    def run_if_queued(self) -> bool:
        """Run the task on this thread, unless a worker has started it. Return whether it ran."""
        if not self.future.cancel():
            return False
        result, self.future = self._run(), Future()
        self.future.set_result(result)
        return True


class WorkerPool:
    """Runs tasks on `thread_count` threads, one of which is the caller's."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count, self._is_closed = thread_count, False
        self._executor = _get_executor(thread_count - 1) if thread_count > 1 else None

    def map[Task, Result](
        self, task_function: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Generator[Result]:
        """Yield the results in order, with a bounded number of tasks pending.

        Tasks see the caller's context variables, and so its `cancel`. They must not wait for I/O.
        Ending early waits for the running tasks. Raises `AccessError` once the pool is closed.
        """
        context, pending = contextvars.copy_context(), deque[_PendingTask[Result]]()

        def run_task(task: Task) -> Result:
            if self._is_closed:
                raise AccessError(CLOSED_MESSAGE)
            return context.copy().run(task_function, task)

        def take_first_result() -> Result:
            while not pending[0].future.done() and any(p.run_if_queued() for p in pending):
                pass
            result = pending[0].future.result()
            pending.popleft()
            return result

        try:
            for index, task in enumerate(tasks):
                executor = self._executor if index else None  # the caller starts on the first
                pending.append(_PendingTask(executor, partial(run_task, task)))
                if len(pending) > 3 * (self.thread_count - 1):
                    yield take_first_result()
            while pending:
                yield take_first_result()
        finally:
            for future in [p.future for p in pending if not p.future.cancel()]:
                future.exception()

    def close(self) -> None:
        """Refuse further tasks."""
        self._is_closed = True
